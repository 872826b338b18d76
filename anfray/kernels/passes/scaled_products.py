"""Gives `c[...] = x * (a @ b) + y * c` to the backend whole, so that the product needs no temporary."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from anfray.kernels import arrays, loop_ir
from anfray.kernels.builder import LoopBuilder
from anfray.kernels.facts import INT64
from anfray.kernels.loop_ir import Block, Compute, Value
from anfray.kernels.nests import Nest, defines
from anfray.kernels.passes.loops import handles, items
from anfray.ops.scalar import Real

_FEWEST_ELEMENTS = 1 << 16  # A smaller temporary stays in the cache.


def fold_into_products(b: LoopBuilder, block: Block) -> None:
    products = [s for s in block.statements if isinstance(s, loop_ir.Routine) and s.name == "matmul"]
    for product in products if b.has_routine("add_product") else ():
        out, left, right = product.views
        if len(out.shape) != 2 or out.dtype.kind != "f" or b.one in out.shape or left.pointer is right.pointer:
            continue
        statements: list[Any] = block.statements
        later = statements[statements.index(product) + 1 :]
        nest = next((each for each in later if not isinstance(each, Compute | loop_ir.Check)), None)
        made = [each for each in statements if isinstance(each, loop_ir.Allocate) and each.pointer is out.pointer]
        if not isinstance(nest, Nest) or not made or (found := _update_in(b, nest, out)) is None:
            continue
        if any(b.buffers[found[0].pointer].may_overlap(b.buffers[each.pointer]) for each in (left, right)):
            continue
        others = (item for each in (*statements, block.exit) if each not in (product, nest) for item in items(each))
        if not any(handle in (out.owner, out.pointer) for item in others for handle in handles(item)):
            with b.scope() as choice:
                b.location = product.location
                _choose(b, product, found, [made[0], product, nest])
            statements.remove(made[0])
            statements.remove(product)
            place = statements.index(nest)
            statements[place : place + 1] = choice.statements


def _update_in(b: LoopBuilder, nest: Nest, product: loop_ir.View) -> tuple[loop_ir.View, list[Any]] | None:
    """The matrix that the nest updates, and the sign and the factor of the product and of that matrix."""
    *computing, write = nest.elements()
    if not isinstance(write, loop_ir.Write) or write.combine or len(nest.sweeps) > 1 or nest.sweeps[0].after:
        return None
    if not all(isinstance(each, Compute | loop_ir.Read) for each in computing) or len(nest.extents) != 2:
        return None
    definitions = {value: each for each in computing for value in defines(each)}
    total = definitions.get(write.value)
    if not isinstance(total, Compute) or total.op not in ("add", "sub"):
        return None
    terms = {}
    for term, sign in zip(total.args, (1, -1 if total.op == "sub" else 1), strict=True):
        factor: Value = b.constant(1, product.dtype)
        if isinstance(scaling := definitions.get(term), Compute) and scaling.op == "mul":
            factor, term = sorted(scaling.args, key=definitions.__contains__)
        read = definitions.get(term)
        if not isinstance(read, loop_ir.Read) or factor in definitions or term.kind != product.dtype:
            return None
        terms[read.access.pointer, read.access.strides] = sign, factor
    target = write.access
    for way in (1, -1):
        places = (product.pointer, product.strides[::way]), (target.pointer, target.strides)
        if nest.extents == product.shape[::way] and set(terms) == set(places) and len(terms) == 2:
            owner = b.buffers[target.pointer].owner
            view = replace(product, owner=owner, pointer=target.pointer, strides=target.strides[::way])
            return view, [terms[place] for place in places]
    return None


def _choose(b: LoopBuilder, product: loop_ir.Routine, update: tuple[loop_ir.View, list[Any]], plain: list[Any]) -> None:
    """BLAS does not read what it multiplies by 0, so NaNs would be lost. A matrix times itself has a faster routine."""
    (target, terms), (_, left, right) = update, product.views
    factors = [Real(b, factor) * sign for sign, factor in terms]
    suits = [(factor.isfinite() & factor.ne(0)).value for factor in factors]
    suits += [b.all(b.lt(1, dim), b.lt(dim, 2**31)) for dim in (*target.shape, left.shape[1])]
    suits.append(b.ne(*(b.compute("address", each.pointer, kind=INT64) for each in (left, right))))

    def whole() -> list[Value]:
        cells = [arrays.allocate(b, target.dtype, (), (), arrays.TEMPORARY) for _ in factors]
        for cell, factor in zip(cells, factors, strict=True):
            arrays.initialize(b, cell, [(factor.value,)])
        views = target, left, right, *(arrays.view_of(b, cell) for cell in cells)
        b.statements.append(loop_ir.Routine("add_product", views, product.location))
        return []

    def in_steps() -> list[Value]:
        b.statements += plain
        return []

    b.branch(b.all(*suits, b.lt(_FEWEST_ELEMENTS, b.mul(*target.shape))), whole, in_steps)

"""Matrix products."""

from __future__ import annotations

import functools
import operator

import numpy as np

from anfray.ir.dimensions import Names
from anfray.ir.operation import Operation, Signature, Takes
from anfray.ir.terms import Term
from anfray.ir.types import ArrayType, Numeric, ScalarType, array_type
from anfray.ops.backward import BackwardStep, all_zero, finite_where, from_result, scaled
from anfray.ops.shapes import alike, broadcast, broadcast_axes, has_run_time_dims


def _infer_matmul(a: ArrayType, b: ArrayType) -> Numeric:
    left, right = a.shape[-1], b.shape[-2 if b.ndim > 1 else 0]
    if None not in (left, right) and left != right:
        raise ValueError(
            f"matmul: Input operand 1 has a mismatch in its core dimension 0 (size {right} is different from {left})"
        )
    shape = (*broadcast(a.shape[:-2], b.shape[:-2]), *a.shape[-2:-1], *(b.shape[-1:] if b.ndim > 1 else ()))
    return array_type(a.dtype, shape) if shape else ScalarType(a.dtype)


def _matmul_axes(a: Names, b: Names) -> Names:
    return (*broadcast_axes(a[:-2], b[:-2]), *a[-2:-1], *(b[-1:] if len(b) > 1 else ()))


def swapped(x: Term) -> Term:
    return x.transpose([*range(x.ndim - 2), x.ndim - 1, x.ndim - 2])


def hermitian(x: Term) -> Term:
    return swapped(x.conj())


def as_column(x: Term) -> Term:
    return x.along(x.ndim, None) if x.ndim else x


def as_row(x: Term) -> Term:
    return x.along(x.ndim - 1, None)


def product_of_adjoint(step: BackwardStep, left: Term, right: Term, can_silence: tuple[bool, bool]) -> Term:
    """`left @ right`, of which one is an adjoint.

    A factor can silence if it is the adjoint, or does not vary. Where all of a column of the left is zero, the row
    of the right that it meets then has no say, and likewise the other way.
    """

    def carefully() -> Term:
        rows = right if right.ndim > 1 else as_column(right)
        of_left, of_right = swapped(all_zero(left, [left.ndim - 2])), all_zero(rows, [rows.ndim - 1])
        is_void = of_left | of_right if all(can_silence) else of_left if can_silence[0] else of_right
        product: Term = finite_where(swapped(is_void), left) @ finite_where(is_void, rows)
        return product if right.ndim > 1 else product.along(product.ndim - 1, 0)

    # What is not finite in a factor spoils a whole row or column, so it shows in the first of the others.
    found = left @ right
    edges = (
        [found]
        if right.ndim == 1
        else [found.along(found.ndim - 2 + side, slice(1)) for side in (0, 1) if can_silence[side]]
    )
    total = functools.reduce(operator.add, (edge.reduce() for edge in edges))
    return step.replaced_if(np.isnan(total - total), found, carefully)  # LLVM takes this test to fail seldom.


@from_result
def _matmul_gradient(step: BackwardStep, g: Term) -> None:
    a, b = step.args
    rows, columns = (step.builder.term(operand).ndim > 1 for operand in step.args)

    def outer(adjoint: Term, other: Term, is_fixed: bool) -> Term:
        return scaled(adjoint, other, other == 0 if is_fixed else None)

    def times_g(matrix: Term, is_fixed: bool) -> Term:
        """Where `g` stands for vectors."""
        found = product_of_adjoint(step, matrix, g if g.ndim == 1 else as_column(g), (is_fixed, True))
        return found if g.ndim == 1 else found.along(g.ndim, 0)

    if step.wants(a):
        other, is_fixed = step.value(b).conj(), not step.varies(b)
        if not columns:
            found = outer(as_column(g), other, is_fixed)
        else:
            found = product_of_adjoint(step, g, swapped(other), (True, is_fixed)) if rows else times_g(other, is_fixed)
        step.add_broadcast(a, found, core=1 + rows)
    if step.wants(b):
        other, is_fixed = step.value(a).conj(), not step.varies(a)
        if not rows:
            found = outer(as_row(g), as_column(other), is_fixed) if columns else outer(g, other, is_fixed)
        elif columns:
            found = product_of_adjoint(step, swapped(other), g, (is_fixed, True))
        else:
            found = times_g(swapped(other), is_fixed)
        step.add_broadcast(b, found, core=1 + columns)


matmul = Operation(
    "matmul",
    Signature(Takes.ARRAY, Takes.ARRAY, requires=alike),
    _infer_matmul,
    lambda a, b: np.matmul(a, b, order="C"),
    has_run_time_dims,
    axes=_matmul_axes,
    gradient=_matmul_gradient,
)

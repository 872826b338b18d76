"""The backward step of each operation."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from anfray.gradients.adjoints import Adjoints, numeric_type
from anfray.gradients.memory import is_opaque
from anfray.gradients.rules import ELEMENTWISE, Rule
from anfray.gradients.terms import Int, Term, inverse, size, where
from anfray.gradients.variables import Variable, for_each_below, when
from anfray.ir.nodes import Apply, Constant, Node
from anfray.ir.primitive import Primitive
from anfray.ir.types import array_type
from anfray.ops import arrays, elementwise, reductions, views


class Step:
    """What a rule sees of one forward apply."""

    def __init__(self, node: Apply, adjoints: Adjoints) -> None:
        self.node, self.args, self.attrs = node, node.args, node.attrs
        self.adjoints, self.primals, self.w = adjoints, adjoints.primals, adjoints.w
        self.add, self.wants, self.dims = adjoints.add, adjoints.activity.has, adjoints.primals.dims

    def value(self, node: Node) -> Term:
        return self.primals.value(node, self.node).operand()

    def add_broadcast(self, operand: Node, g: Term, like: Node | None = None, core: int = 0) -> None:
        """Add `g`, summed over wherever the operand was broadcast to the shape of `like`, but for the last axes."""
        type_, sizes = numeric_type(operand), self.primals.sizes
        extra, axes = g.ndim - type_.ndim, range(type_.ndim - core)
        g = g.reduce(
            [extra + axis for axis in axes if type_.shape[axis] == 1 != g.type.shape[extra + axis]], keepdims=True
        )
        g = g.reduce(range(extra))
        for axis in (axis for axis in axes if type_.shape[axis] is None):
            back = None if like is None else numeric_type(like).ndim - type_.ndim + axis
            if like is None or back is None or sizes.of(operand, axis) != sizes.of(like, back):
                g = self._summed_unless(g, axis, self.primals.dim(operand, axis))
        self.add(operand, g.astype(type_.dtype))

    def _summed_unless(self, g: Term, axis: int, dim: Term) -> Term:
        """Only the run time knows whether this axis had length 1."""
        shape = [None if each == axis else known for each, known in enumerate(g.type.shape)]
        result = Variable(self.w, array_type(g.dtype, shape, g.order), self.w.block.graph)
        result.set(g)
        when(self.w, dim != g.dim(axis), lambda: result.set(g.reduce([axis], keepdims=True)))
        return result.get()


RULES: dict[Primitive, Callable[[Step], None]] = {}


def _for_result(*ops: Primitive) -> Callable[[Callable[[Step, Term], None]], None]:
    """Registers a rule that takes the adjoint of the result, unless that is zero."""

    def register(rule: Callable[[Step, Term], None]) -> None:
        def reverse(step: Step) -> None:
            if (g := step.adjoints.take(step.node)) is not None:
                rule(step, g)

        RULES.update(dict.fromkeys(ops, reverse))

    return register


def _for_write(op: Primitive) -> Callable[[Callable[[Step], None]], None]:
    return functools.partial(RULES.__setitem__, op)


@functools.cache
def _needs(rule: Rule) -> list[str]:
    return list(inspect.signature(rule).parameters)


def _chain(rule: Rule, g: Term, values: Mapping[str, Callable[[], Term]]) -> Term:
    found: Term = rule(*(g if name == "g" else values[name]() for name in _needs(rule)))
    if "g" in _needs(rule):
        return found
    product: Term = g * found.conj()
    if isinstance(found.node, Constant) and np.isfinite(found.node.value):
        return product
    # A value that was not chosen has no say, even where its derivative is infinite or undefined. Testing `g` alone
    # would do for this gradient, but would make the next one wrong wherever `g` is zero.
    return where(np.isnan(product) & (g == 0), 0, product)


@_for_result(*ELEMENTWISE)
def _elementwise(step: Step, g: Term) -> None:
    assert step.node.primitive is not None
    nodes = dict(zip("xy", step.args, strict=False)) | {"out": step.node}
    values = {name: functools.partial(step.value, node) for name, node in nodes.items()}
    for operand, rule in zip(step.args, ELEMENTWISE[step.node.primitive], strict=True):
        if rule is not None and step.wants(operand):
            step.add_broadcast(operand, _chain(rule, g, values), step.node)


# Views, reads and writes


@_for_result(arrays.copy, views.transpose, views.reshape)
def _rearranged(step: Step, g: Term) -> None:
    source = step.args[0]
    if step.node.primitive is views.transpose:
        g = g.transpose(inverse(step.attrs["axes"]))
    elif step.node.primitive is views.reshape:
        g = g.reshape(step.dims(source)).operand()
    step.add(source, g)


@_for_result(arrays.full, views.broadcast_to)
def _repeated(step: Step, g: Term) -> None:
    step.add_broadcast(step.args[0], g)


@_for_result(views.view, views.diagonal, views.part, views.strided)
def _window(step: Step, g: Term) -> None:
    assert not is_opaque(step.node)
    index = step.attrs.get("index", [0])
    if all(entry is None or entry == views.WHOLE for entry in index):
        step.add(step.args[0], g.view([0 if entry is None else slice(None) for entry in index]).operand())
    else:
        window = step.adjoints.window(step.node)
        window.assign(window + g)


def _element(step: Step, array: Node, positions: Sequence[Node]) -> Term:
    window, index = step.adjoints.window(array), step.attrs["index"]
    return step.w.emit(views.view, window, *map(step.primals.unchanged, positions), index=index)


@_for_result(views.item)
def _item(step: Step, g: Term) -> None:
    if not step.attrs["index"]:
        step.add(step.args[0], g)
        return
    element = _element(step, step.args[0], step.args[1:])
    element.assign(element + g)


def _overwritten(step: Step, window: Term, source: Node, like: Node | None) -> None:
    g = window.copy() if step.wants(source) else None
    window.assign(0)
    if g is not None:
        step.add_broadcast(source, g, like)


@_for_write(views.set_item)
def _set_item(step: Step) -> None:
    _overwritten(step, _element(step, step.args[0], step.args[2:]), step.args[1], None)


@_for_write(views.assign)
def _assign(step: Step) -> None:
    _overwritten(step, step.adjoints.window(step.args[0]), step.args[1], step.args[0])


@_for_result(arrays.pack)
def _pack(step: Step, g: Term) -> None:
    for index, element in zip(np.ndindex(*step.attrs["shape"]), step.args, strict=True):
        if step.wants(element):
            step.add(element, step.w.emit(views.item, g, index=index) if index else g)


@_for_result(arrays.concatenate)
def _concatenate(step: Step, g: Term) -> None:
    axis, start = step.attrs["axis"], 0
    for part in step.args[: 1 + max(i for i, part in enumerate(step.args) if step.wants(part))]:
        stop = start + step.primals.dim(part, axis)
        if step.wants(part):
            step.add(part, g.along(axis, slice(start, stop)))
        start = stop


@_for_result(arrays.gather)
def _gather(step: Step, g: Term) -> None:
    array, *indices = step.args
    step.w.emit(arrays.scatter, step.adjoints.window(array), g, *map(step.value, indices), combine="add")


@_for_write(arrays.scatter)
def _scatter(step: Step) -> None:
    w, (array, values, *rest), combine = step.w, step.args, step.attrs["combine"]
    if combine in ("add", "subtract") and not step.wants(values):
        return
    window, indices = step.adjoints.window(array), list(map(step.value, rest))
    g = w.emit(arrays.gather, window, *indices)
    if combine is None:
        w.emit(arrays.scatter, window, window.dtype.type(0), *indices, combine=None)
        if not step.wants(values):
            return
        # Of repeated indices, only the last one wrote. Writing their positions in the same way tells which.
        positions = w.iota(g.dims[: g.ndim - window.ndim + len(indices)])
        winners = w.empty(positions.dtype, window.dims[: len(indices)])
        w.emit(arrays.scatter, winners, positions, *indices, combine=None)
        won = w.emit(arrays.gather, winners, *indices) == positions
        g = where(won.view([*[slice(None)] * won.ndim, *[None] * (g.ndim - won.ndim)]), g, 0)
    elif combine == "subtract":
        g = -g
    elif combine != "add":
        g = _combined_in_turn(step, window, indices, g.dims)
    if step.wants(values):
        step.add_broadcast(values, g)


def _combined_in_turn(step: Step, window: Term, indices: Sequence[Term], dims: list[Int]) -> Term:
    """`ufunc.at`, done again one index at a time, and then undone."""
    w, op = step.w, elementwise.UFUNCS[getattr(np, step.attrs["combine"])]
    leading, rest = dims[: len(dims) - window.ndim + len(indices)], window.dims[len(indices) :]
    count = size(leading)
    flat = [index.broadcast_to(leading).copy(range(len(leading))).reshape([count]) for index in indices]
    values = step.value(step.args[1]).broadcast_to(dims).copy(range(len(dims))).reshape([count, *rest])
    state = step.value(step.args[0]).copy()
    before, adjoint = w.empty(state.dtype, [count, *rest]), w.empty(state.dtype, [count, *rest])

    def place(array: Term, turn: Term) -> Term:
        return array.view([index[turn].converted(turn.type) for index in flat])  # type: ignore[arg-type]

    def redo(left: Term) -> None:
        turn = count - 1 - left
        before.view([turn]).assign(place(state, turn))
        place(state, turn).assign(w.emit(op, before[turn], values[turn]))

    def undo(turn: Term) -> None:
        to_old, to_value = _both_adjoints(op, place(window, turn).copy(), before[turn], values[turn])
        place(window, turn).assign(to_old)
        adjoint.view([turn]).assign(to_value)

    for_each_below(w, count, redo)
    for_each_below(w, count, undo)
    return adjoint.copy().reshape(dims)


def _both_adjoints(op: Any, g: Term, x: Term, y: Term) -> list[Any]:
    values = {"x": lambda: x, "y": lambda: y, "out": lambda: g.writer.emit(op, x, y)}
    return [0 if rule is None else _chain(rule, g, values) for rule in ELEMENTWISE.get(op, (None, None))]


# Along axes


def _flipped(x: Term, axis: int) -> Term:
    return x.along(axis, slice(None, None, -1))


def _scanned(x: Term, axis: int, combine: str) -> Term:
    return x.writer.emit(reductions.scan, x, combine=combine, axis=axis)


def _product_of_others(x: Term, axes: Sequence[int]) -> Term:
    """Without dividing, so that zeros are no special case."""
    order = [*(axis for axis in range(x.ndim) if axis not in axes), *axes]
    moved, last = x.transpose(order), x.ndim - len(axes)
    rows = moved.reshape([*moved.dims[:last], size(moved.dims[last:])])

    def of_earlier(rows: Term) -> Term:
        ones = x.writer.full(x.dtype.type(1), [*rows.dims[:last], 1])
        padded = x.writer.emit(arrays.concatenate, ones, rows, axis=last)
        return _scanned(padded, last, "multiply").along(last, slice(None, -1))

    others: Term = of_earlier(rows) * _flipped(of_earlier(_flipped(rows, last)), last)
    return others.reshape(moved.dims).transpose(inverse(order))


@_for_result(reductions.reduce)
def _reduce(step: Step, g: Term) -> None:
    (array,), axes, combine = step.args, step.attrs["axes"], step.attrs["combine"]
    type_: Any = array.type

    def spread(reduced: Term) -> Term:
        if step.attrs["keepdims"] or not reduced.ndim:
            return reduced
        return reduced.view([None if axis in axes else slice(None) for axis in range(type_.ndim)])

    if combine == "add":
        step.add(array, spread(g).broadcast_to(step.dims(array), type_.order))
    elif combine == "multiply":
        step.add(array, spread(g) * _product_of_others(step.value(array), axes).conj())
    else:
        chosen = step.value(array) == spread(step.value(step.node))
        ties = chosen.astype(np.result_type(g.dtype, np.float32)).reduce(axes, keepdims=step.attrs["keepdims"])
        step.add(array, where(chosen, spread((g / ties).astype(g.dtype)), 0))


@_for_result(reductions.scan)
def _scan(step: Step, g: Term) -> None:
    (array,), axis, combine = step.args, step.attrs["axis"], step.attrs["combine"]
    if combine == "add":
        step.add(array, _flipped(_scanned(_flipped(g, axis), axis, "add"), axis))
        return
    x, out, adjoint = step.value(array), step.value(step.node), g.copy()

    def undo(before: Term) -> None:
        here, earlier = adjoint.along(axis, before + 1), adjoint.along(axis, before)
        operands = out.along(axis, before).operand(), x.along(axis, before + 1).operand()
        to_earlier, to_x = _both_adjoints(elementwise.UFUNCS[getattr(np, combine)], here.copy(), *operands)
        earlier.assign(earlier + to_earlier)
        here.assign(to_x)

    for_each_below(step.w, x.dim(axis) - 1, undo)
    step.add(array, adjoint.copy())


@_for_result(reductions.sort)
def _sort(step: Step, g: Term) -> None:
    w, axis, dims = step.w, step.attrs["axis"], g.dims
    ranks = w.emit(reductions.argsort, w.emit(reductions.argsort, step.value(step.args[0]), axis=axis), axis=axis)
    others = (w.iota([dim]).view([slice(None), *[None] * (g.ndim - 1 - each)]) for each, dim in enumerate(dims))
    step.add(step.args[0], w.emit(arrays.gather, g, *(ranks if i == axis else at for i, at in enumerate(others))))


@_for_result(reductions.matmul)
def _matmul(step: Step, g: Term) -> None:
    a, b = step.args
    rows, columns = (numeric_type(operand).ndim > 1 for operand in step.args)

    def swapped(x: Term) -> Term:
        return x.transpose([*range(x.ndim - 2), x.ndim - 1, x.ndim - 2])

    def as_column(x: Term) -> Term:
        return x.along(x.ndim, None) if x.ndim else x

    def as_row(x: Term) -> Term:
        return x.along(x.ndim - 1, None)

    def times_vector(matrix: Term, vector: Term) -> Any:
        return matrix @ vector if vector.ndim == 1 else (matrix @ as_column(vector)).along(vector.ndim, 0)

    if step.wants(a):
        other = step.value(b).conj()
        found = as_column(g) * other if not columns else g @ swapped(other) if rows else times_vector(other, g)
        step.add_broadcast(a, found, core=1 + rows)
    if step.wants(b):
        other = step.value(a).conj()
        if not rows:
            found = as_column(other) * as_row(g) if columns else other * g
        else:
            found = swapped(other) @ g if columns else times_vector(swapped(other), g)
        step.add_broadcast(b, found, core=1 + columns)

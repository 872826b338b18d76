"""Making, joining, gathering and scattering arrays."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from anfray.ir.indices import fill
from anfray.ir.operation import Operation, Role, Signature, Takes, always
from anfray.ir.terms import Int, Term, size_of, where
from anfray.ir.types import (
    NOTHING,
    ArrayType,
    Dim,
    DType,
    Numeric,
    Packing,
    ScalarType,
    Shape,
    Type,
    array_type,
    memory_order,
)
from anfray.ops import elementwise, views
from anfray.ops.backward import BackwardStep, both_adjoints, from_result
from anfray.ops.shapes import alike, broadcast, check_fits, given_axes, has_run_time_dims, is_order, same_axes

Order = tuple[int, ...]


def empty_in_order(shape: Sequence[int], dtype: DType, order: Order) -> Any:
    return np.empty([shape[axis] for axis in order], dtype).transpose([order.index(axis) for axis in range(len(order))])


def _infer_empty(*dims: ScalarType, dtype: DType, shape: Shape, order: Order) -> ArrayType:
    if any(dim is not None and dim < 0 for dim in shape):
        raise ValueError("negative dimensions are not allowed")
    return array_type(dtype, shape, order)


def _dims_may_be_negative(*args: Type, shape: Shape, **attrs: Any) -> bool:
    return None in shape


empty = Operation(
    "empty",
    Signature(attributes="dtype shape order", requires=lambda dtype, shape, order: is_order(order, len(shape))),
    _infer_empty,
    lambda *dims, dtype, shape, order: empty_in_order(fill(shape, dims), dtype, order),
    _dims_may_be_negative,
    axes=given_axes,
)


def _filled(shape: Sequence[int], order: Order, source: Any) -> Any:
    result = empty_in_order(shape, source.dtype, order)
    result[...] = source
    return result


full = Operation(
    "full",
    Signature(
        Takes.NUMPY_SCALAR, attributes="shape order", requires=lambda x, shape, order: is_order(order, len(shape))
    ),
    lambda value, *dims, shape, order: _infer_empty(dtype=value.dtype, shape=shape, order=order),
    lambda value, *dims, shape, order: _filled(fill(shape, dims), order, value),
    _dims_may_be_negative,
    axes=given_axes,
    gradient=views.broadcast_to.gradient,
)

copy = Operation(
    "copy",
    Signature(Takes.ANY_ARRAY, attributes="order", requires=lambda array, order: is_order(order, array.ndim)),
    lambda array, *, order: array_type(array.dtype, array.shape, order),
    lambda array, *, order: _filled(array.shape, order, array),
    axes=same_axes,
    gradient=from_result(lambda step, g: step.add(step.args[0], g)),
)


def _infer_arrange(array: ArrayType, *ranks: ScalarType, if_needed: bool = False) -> ArrayType:
    return array if if_needed else array_type(array.dtype, array.shape, array.order, Packing.STRIDED)


def _run_arrange(array: Any, *ranks: int) -> Any:
    return _filled(array.shape, tuple(sorted(range(array.ndim), key=lambda axis: -ranks[axis])), array)


# arrange(array, *ranks): a copy without gaps, in which an axis is slower than those of a lower rank, and than later
# ones of its own. The result's type keeps the array's order, which is the usual one.
# With `if_needed` it is only a step of a saved program, which is left out for inputs that lie like the examples.
arrange = Operation(
    "arrange",
    Signature(
        Takes.ARRAY,
        rest=Takes.INT,
        optional="if_needed",
        requires=lambda array, *ranks, **attrs: len(ranks) == array.ndim,
    ),
    _infer_arrange,
    _run_arrange,
    axes=same_axes,
    gradient=copy.gradient,
    title=lambda: "copy",
)

# 0, 1, 2, ... as int64.
iota = Operation(
    "iota",
    Signature(attributes="shape", requires=lambda shape: len(shape) == 1 and (shape[0] or 0) >= 0),
    lambda *dims, shape: array_type(np.dtype("int64"), shape),
    lambda *dims, shape: np.arange(*fill(shape, dims), dtype=np.int64),
    axes=given_axes,
)


def _packs(*items: Any, dtype: Any, shape: Sequence[Any]) -> bool:
    is_sized = all(dim is not None and dim >= 0 for dim in shape)
    return is_sized and len(items) == math.prod(shape) and all(item.dtype == dtype for item in items)


@from_result
def _pack_gradient(step: BackwardStep, g: Term) -> None:
    for index, element in zip(np.ndindex(*step.attrs["shape"]), step.args, strict=True):
        if step.wants(element):
            step.add(element, step.builder.emit(views.item, g, index=index) if index else g)


# An array of constant shape from its elements, in C order.
pack = Operation(
    "pack",
    Signature(rest=Takes.NUMPY_SCALAR, attributes="dtype shape", requires=_packs),
    lambda *elements, dtype, shape: array_type(dtype, shape),
    lambda *elements, dtype, shape: np.array(elements, dtype).reshape(shape),
    gradient=_pack_gradient,
)


def _infer_concatenate(*arrays: ArrayType, axis: int) -> ArrayType:
    shape: list[Dim] = []
    for position, dims in enumerate(zip(*(array.shape for array in arrays), strict=True)):
        known = [dim for dim in dims if dim is not None]
        if position == axis:
            shape.append(sum(known) if len(known) == len(dims) else None)
        elif len(set(known)) > 1:
            raise ValueError("all the input array dimensions except for the concatenation axis must match exactly")
        else:
            shape.append(known[0] if known else None)
    return array_type(arrays[0].dtype, shape, _joined_order(arrays))


def _joined_order(arrays: Sequence[ArrayType]) -> Order:
    """Unlike a ufunc, this sorts the axes from the slowest, and a repeated one counts as the fastest."""
    ndim = arrays[0].ndim
    mirrored = [
        [(x.shape[axis] != 1) * (1 + x.copy_order.index(axis)) for axis in reversed(range(ndim))] for x in arrays
    ]
    return tuple(ndim - 1 - axis for axis in reversed(memory_order(ndim, mirrored)))


def _can_join(*arrays: ArrayType, axis: int) -> bool:
    return len({(array.dtype, array.ndim) for array in arrays}) == 1 and axis < arrays[0].ndim


@from_result
def _concatenate_gradient(step: BackwardStep, g: Term) -> None:
    axis = step.attrs["axis"]
    start: Int = 0
    for part in step.args[: 1 + max(i for i, part in enumerate(step.args) if step.wants(part))]:
        stop = start + step.dim(part, axis)
        if step.wants(part):
            step.add(part, g.along(axis, slice(start, stop)))
        start = stop


concatenate = Operation(
    "concatenate",
    Signature(Takes.ARRAY, rest=Takes.ARRAY, attributes="axis", requires=_can_join),
    _infer_concatenate,
    lambda *arrays, axis: np.concatenate(arrays, axis),
    lambda *arrays, axis: arrays[0].ndim > 1 and has_run_time_dims(*arrays),
    gradient=_concatenate_gradient,
)


def _selected_shape(array: ArrayType, indices: Sequence[ArrayType]) -> Shape:
    try:
        return (*broadcast(*(index.shape for index in indices)), *array.shape[len(indices) :])
    except ValueError:
        raise IndexError("shape mismatch: indexing arrays could not be broadcast together") from None


def _indexes(array: Any, *indices: Any) -> bool:
    return len(indices) <= array.ndim and all(index.dtype == np.int64 for index in indices)


@from_result
def _gather_gradient(step: BackwardStep, g: Term) -> None:
    array, *indices = step.args
    step.builder.emit(scatter, step.window(array), g, *map(step.value, indices), combine="add")


# array[indices]: int64 arrays of one or more axes, which broadcast together and index the leading axes.
gather = Operation(
    "gather",
    Signature(Takes.ARRAY, Takes.ARRAY, rest=Takes.ARRAY, requires=_indexes),
    lambda array, *indices: array_type(array.dtype, _selected_shape(array, indices)),
    lambda array, *indices: np.ascontiguousarray(array[indices]),
    always,
    gradient=_gather_gradient,
)


def _infer_scatter(array: ArrayType, values: Numeric, *indices: ArrayType, **attrs: Any) -> Type:
    check_fits(values.shape, _selected_shape(array, indices))
    return NOTHING


def _run_scatter(array: Any, values: Any, *indices: Any, combine: str | None, tally: bool = False) -> tuple[()]:
    values, indices = values.copy(), tuple(index.copy() for index in indices)
    if combine is None:
        array[indices] = values
    else:
        getattr(np, combine).at(array, indices, values)
    return ()


def _can_scatter(
    array: ArrayType, values: Numeric, *indices: ArrayType, combine: str | None, tally: bool = False
) -> bool:
    may_tally = combine == "add" and array.dtype.name in ("int64", "float64") and array.ndim == indices[0].ndim == 1
    return alike(array, values) and _indexes(array, *indices) and (may_tally or not tally)


def _scatter_gradient(step: BackwardStep) -> None:
    b, (array, values, *rest), combine = step.builder, step.args, step.attrs["combine"]
    if combine in ("add", "subtract") and not step.wants(values):
        return
    window, indices = step.window(array), list(map(step.value, rest))
    g = b.emit(gather, window, *indices)
    if combine is None:
        b.emit(scatter, window, window.dtype.type(0), *indices, combine=None)
        if not step.wants(values):
            return
        # Of repeated indices, only the last one wrote. Writing their positions in the same way tells which.
        selected = g.shape[: g.ndim - window.ndim + len(indices)]
        positions = b.iota(size_of(selected)).reshape(selected)
        winners = b.empty(positions.dtype, window.shape[: len(indices)])
        b.emit(scatter, winners, positions, *indices, combine=None)
        won = b.emit(gather, winners, *indices) == positions
        g = where(won.view([*[slice(None)] * won.ndim, *[None] * (g.ndim - won.ndim)]), g, 0)
    elif combine == "subtract":
        g = -g
    elif combine != "add":
        g = _combined_in_turn(step, window, indices, g.shape)
    if step.wants(values):
        step.add_broadcast(values, g)


def _combined_in_turn(step: BackwardStep, window: Term, indices: Sequence[Term], dims: Sequence[Int]) -> Term:
    """`ufunc.at`, done again one index at a time, and then undone."""
    b, op = step.builder, elementwise.UFUNCS[getattr(np, step.attrs["combine"])]
    leading, rest = dims[: len(dims) - window.ndim + len(indices)], window.shape[len(indices) :]
    count = size_of(leading)
    flat = [index.repeated_to(leading).snapshot(range(len(leading))).reshape([count]) for index in indices]
    values = step.value(step.args[1]).repeated_to(dims).snapshot(range(len(dims))).reshape([count, *rest])
    state = step.value(step.args[0]).snapshot()
    before, adjoint = b.empty(state.dtype, [count, *rest]), b.empty(state.dtype, [count, *rest])

    def place(array: Term, turn: Term) -> Term:
        return array.view([index[turn].converted(turn.type) for index in flat])  # type: ignore[arg-type]

    def redo(left: Term) -> None:
        turn = count - 1 - left
        before.view([turn]).assign(place(state, turn))
        place(state, turn).assign(b.emit(op, before[turn], values[turn]))

    def undo(turn: Term) -> None:
        to_old, to_value = both_adjoints(op, place(window, turn).snapshot(), before[turn], values[turn])
        place(window, turn).assign(to_old)
        adjoint.view([turn]).assign(to_value)

    step.count_down(count, redo)
    step.count_down(count, undo)
    return adjoint.snapshot().reshape(dims)


# array[indices] = values, where the last of repeated indices wins; or `ufunc.at`, if `combine` names a ufunc.
# Every index is checked, and the values and indices are read, before anything is written.
# A `tally`, as a histogram is, may add in any order, and has no negative indices.
scatter = Operation(
    "scatter",
    Signature(
        Takes.ARRAY,
        Takes.NUMPY,
        Takes.ARRAY,
        rest=Takes.ARRAY,
        attributes="combine",
        optional="tally",
        requires=_can_scatter,
    ),
    _infer_scatter,
    _run_scatter,
    always,
    Role.WRITE,
    gradient=_scatter_gradient,
    title=lambda combine, tally=False: f"{combine}.at" if combine else "scatter",
)

# The positions of the true elements of a bool array with one axis.
nonzero = Operation(
    "nonzero",
    Signature(Takes.ARRAY, requires=lambda mask: mask.ndim == 1 and mask.dtype.kind == "b"),
    lambda mask: array_type(np.dtype("int64"), (None,)),
    np.flatnonzero,
    title=lambda: "nonzero or indexing by a mask",
)

"""Views, dimensions, and reads and writes through them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from anfray.ir import types
from anfray.ir.dimensions import UNNAMED, Name, Names
from anfray.ir.indices import RUN_TIME, WHOLE, Index, Slice, fill, inverse, numpy_index
from anfray.ir.nodes import Node
from anfray.ir.operation import Operation, Role, Signature, Takes, always
from anfray.ir.terms import Term
from anfray.ops.backward import BackwardStep, from_result
from anfray.ops.shapes import alike, check_fits, describe, fit_may_fail, given_axes, has_axis, is_order, same_axes


def _check_index(array: types.ArrayType, index: Index) -> None:
    for axis, (entry, dim) in enumerate(zip((e for e in index if e is not None), array.shape, strict=True)):
        if isinstance(entry, int) and dim is not None and not -dim <= entry < dim:
            raise IndexError(f"index {entry} is out of bounds for axis {axis} with size {dim}")
        if isinstance(entry, Slice) and entry.step == 0:
            raise ValueError("slice step cannot be zero")


def _index_may_raise(array: types.ArrayType, *others: types.Type, index: Index) -> bool:
    return any(
        entry.step is RUN_TIME if isinstance(entry, Slice) else entry is RUN_TIME or dim is None
        for entry, dim in zip((e for e in index if e is not None), array.shape, strict=True)
    )


def _infer_view(array: types.ArrayType, *bounds: types.ScalarType, index: Index) -> types.ArrayType:
    _check_index(array, index)
    shape: list[types.Dim] = []
    kept: dict[int, tuple[int, Slice]] = {}  # Axis of the array -> its axis in the view, if that may be longer than 1.
    axes = iter(range(array.ndim))
    for entry in index:
        if entry is None:
            shape.append(1)
            continue
        axis = next(axes)
        if isinstance(entry, Slice):
            shape.append(entry.length(array.shape[axis]))
            if shape[-1] != 1:
                kept[axis] = (len(shape) - 1, entry)
    long_axes = [axis for axis in array.order if array.shape[axis] != 1]
    first = next((position for position, axis in enumerate(long_axes) if axis in kept), len(long_axes))

    def steps_by_one(axis: int | None) -> bool:
        return axis in kept and kept[axis][1].step == 1

    def is_whole(axis: int) -> bool:
        dim = array.shape[axis]
        return steps_by_one(axis) and (kept[axis][1] == WHOLE or (dim is not None and shape[kept[axis][0]] == dim))

    packing = min(array.packing, types.Packing.UNIT) if steps_by_one(array.inner) else types.Packing.STRIDED
    if packing and steps_by_one(long_axes[first]) and all(map(is_whole, long_axes[first + 1 :])):
        packing = array.packing
    # An axis of length 1 that is sliced at run time stays short, so it counts as the slowest.
    order = [kept[axis][0] for axis in sorted(array.order, key=lambda axis: array.shape[axis] != 1) if axis in kept]
    repeated = (kept[axis][0] for axis in array.repeated if axis in kept)
    return types.array_type(array.dtype, shape, order, packing, array.writable, repeated)


def _view_axes(array: Names, *bounds: Name, index: Index) -> Names:
    own = iter(array)
    entries = [(entry, UNNAMED if entry is None else next(own)) for entry in index]
    return tuple(name if e == WHOLE else UNNAMED for e, name in entries if e is None or isinstance(e, Slice))


@from_result
def _window_gradient(step: BackwardStep, g: Term) -> None:
    """Serves every view that shows each element of its array at most once."""
    index = step.attrs.get("index", [0])
    if all(entry is None or entry == WHOLE for entry in index):
        step.add(step.args[0], g.view([0 if entry is None else slice(None) for entry in index]).operand())
    else:
        step.add_to_window(step.node, g)


# Basic indexing. The result is an array even if it has no axes.
view = Operation(
    "view",
    Signature(Takes.ANY_ARRAY, attributes="index", requires=lambda a, index: len(index) - index.count(None) == a.ndim),
    _infer_view,
    lambda array, *bounds, index: array[(*numpy_index(index, bounds), ...)],
    _index_may_raise,
    Role.VIEW,
    axes=_view_axes,
    gradient=_window_gradient,
)


def _infer_item(array: types.ArrayType, *positions: types.ScalarType, index: Index) -> types.ScalarType:
    _check_index(array, index)
    return types.ScalarType(array.dtype)


def _is_element(array: Any, *value: Any, index: Sequence[Any]) -> bool:
    is_plain = not any(entry is None or isinstance(entry, Slice) for entry in index)
    return is_plain and len(index) == array.ndim and alike(array, *value)


def _element(step: BackwardStep, array: Node, positions: Sequence[Node]) -> Term:
    window, index = step.window(array), step.attrs["index"]
    return step.builder.emit(view, window, *map(step.unchanged, positions), index=index)


@from_result
def _item_gradient(step: BackwardStep, g: Term) -> None:
    if not step.attrs["index"]:
        step.add(step.args[0], g)
        return
    element = _element(step, step.args[0], step.args[1:])
    element.assign(element + g)


# One element. The index has an integer for every axis.
item = Operation(
    "item",
    Signature(Takes.ANY_ARRAY, attributes="index", requires=_is_element),
    _infer_item,
    lambda array, *positions, index: array[fill(index, positions)],
    _index_may_raise,
    gradient=_item_gradient,
)


def _infer_set_item(
    array: types.ArrayType, value: types.ScalarType, *positions: types.ScalarType, index: Index
) -> types.Type:
    _check_index(array, index)
    return types.NOTHING


def _run_set_item(array: Any, value: Any, *positions: int, index: Index) -> tuple[()]:
    array[fill(index, positions)] = value
    return ()


def _overwritten(step: BackwardStep, window: Term, source: Node, like: Node | None) -> None:
    g = window.snapshot() if step.wants(source) else None
    window.assign(0)
    if g is not None:
        step.add_broadcast(source, g, like)


def _set_item_gradient(step: BackwardStep) -> None:
    _overwritten(step, _element(step, step.args[0], step.args[2:]), step.args[1], None)


set_item = Operation(
    "set_item",
    Signature(Takes.ANY_ARRAY, Takes.NUMPY_SCALAR, attributes="index", requires=_is_element),
    _infer_set_item,
    _run_set_item,
    _index_may_raise,
    Role.WRITE,
    gradient=_set_item_gradient,
)


def _infer_assign(destination: types.ArrayType, source: types.Numeric) -> types.Type:
    check_fits(source.shape, destination.shape)
    return types.NOTHING


def _run_assign(destination: Any, source: Any) -> tuple[()]:
    # NumPy itself misses some overlaps of one-axis arrays whose strides differ.
    destination[...] = source.copy() if np.may_share_memory(destination, source) else source
    return ()


# destination[...] = source, of one dtype. All of the source is read before anything is written.
assign = Operation(
    "assign",
    Signature(Takes.ANY_ARRAY, Takes.NUMPY, requires=alike),
    _infer_assign,
    _run_assign,
    lambda to, source: fit_may_fail(source.shape, to.shape),
    Role.WRITE,
    gradient=lambda step: _overwritten(step, step.window(step.args[0]), step.args[1], step.args[0]),
)

dim = Operation(
    "dim",
    Signature(Takes.ARRAY, attributes="axis", requires=has_axis),
    lambda array, *, axis: types.INT,
    lambda array, *, axis: array.shape[axis],
    role=Role.SHAPE,
    axes=lambda array, *, axis: [array[axis]],
)

# In bytes. It is 0 for an axis of length 1.
stride = Operation(
    "stride",
    dim.signature,
    dim.infer,
    lambda array, *, axis: 0 if array.shape[axis] == 1 else array.strides[axis],
    role=Role.SHAPE,
)


def _infer_transpose(array: types.ArrayType, *, axes: tuple[int, ...]) -> types.ArrayType:
    shape = [array.shape[axis] for axis in axes]
    order, repeated = (list(map(axes.index, each)) for each in (array.order, array.repeated))
    return types.array_type(array.dtype, shape, order, array.packing, array.writable, repeated)


transpose = Operation(
    "transpose",
    Signature(Takes.ANY_ARRAY, attributes="axes", requires=lambda array, axes: is_order(axes, array.ndim)),
    _infer_transpose,
    lambda array, *, axes: array.transpose(axes),
    role=Role.VIEW,
    axes=lambda array, *, axes: [array[axis] for axis in axes],
    gradient=from_result(lambda step, g: step.add(step.args[0], g.transpose(inverse(step.attrs["axes"])))),
)


def _infer_reshape(
    array: types.ArrayType, *dims: types.ScalarType, shape: types.Shape, dense: bool = False
) -> types.ArrayType:
    unknown = [axis for axis, dim in enumerate(shape) if dim is not None and dim < 0]
    if len(unknown) > 1:
        raise ValueError("can only specify one unknown dimension")
    result = [None if axis in unknown else dim for axis, dim in enumerate(shape)]
    rest = types.product(dim for axis, dim in enumerate(shape) if axis not in unknown)
    if array.size is not None and rest is not None and None not in shape:
        if (rest == 0 or array.size % rest) if unknown else rest != array.size:
            raise ValueError(f"cannot reshape array of size {array.size} into shape {describe(shape)}")
        if unknown:
            result[unknown[0]] = array.size // rest
    if array.c_contiguous:
        return types.array_type(array.dtype, result, writable=array.writable)
    if array.packing is types.Packing.DENSE and None not in (*array.shape, *result):
        exact = None if dense and array.size else _view_of_layout(array, result, gap=1)
        return exact or types.array_type(array.dtype, result)
    if dense:
        return types.array_type(array.dtype, result, writable=array.writable or None)
    if array.ndim <= 1:
        return types.array_type(array.dtype, result, packing=types.Packing.STRIDED, writable=array.writable)
    split = None if None in (*array.shape, *result) else _view_of_layout(array, result, gap=2)
    order, repeated = (split.order, split.repeated) if split else (None, ())
    return types.array_type(array.dtype, result, order, types.Packing.STRIDED, array.writable or None, repeated)


def _view_of_layout(array: types.ArrayType, shape: Sequence[Any], gap: int) -> types.ArrayType | None:
    """Asks NumPy, with an array whose memory is never touched. With gaps, only axes that are split give a view."""
    dims: tuple[Any, ...] = array.shape
    faster = [array.order[array.order.index(axis) + 1 :] for axis in range(array.ndim)]
    strides = [array.dtype.itemsize * math.prod(gap * dims[axis] for axis in axes) for axes in faster]
    if array.packing is not types.Packing.DENSE:
        strides = [0 if axis in array.repeated else stride for axis, stride in enumerate(strides)]
    with suppress(ValueError):
        reshaped = as_strided(np.empty(1, array.dtype), dims, strides).reshape(shape, copy=False)
        return replace(types.type_of_array(reshaped), writable=array.writable)
    return None


def _run_reshape(array: Any, *dims: int, shape: types.Shape, dense: bool = False) -> Any:
    return (array.ravel() if dense else array).reshape(fill(shape, dims))


# In C order. A view where NumPy makes one, else a copy. One dimension may be negative, at run time too.
# With `dense`, it is a view only of a C-contiguous array, like `ravel`.
reshape = Operation(
    "reshape",
    Signature(Takes.ANY_ARRAY, attributes="shape", optional="dense"),
    _infer_reshape,
    _run_reshape,
    lambda array, *dims, shape, dense=False: shape != (-1,) and (None in shape or array.size is None),
    Role.VIEW,
    gradient=from_result(lambda step, g: step.add(step.args[0], g.reshape(step.dims(step.args[0])).operand())),
)


def _infer_broadcast_to(array: types.ArrayType, *dims: types.ScalarType, shape: types.Shape) -> types.ArrayType:
    if any(dim is not None and dim < 0 for dim in shape):
        raise ValueError("all elements of broadcast shape must be non-negative")
    check_fits(array.shape, shape)
    added = len(shape) - array.ndim
    order = [*range(added), *(added + axis for axis in array.order)]
    stretched = (added + axis for axis, dim in enumerate(array.shape) if dim == 1 or axis in array.repeated)
    return types.array_type(array.dtype, shape, order, types.Packing.STRIDED, False, (*range(added), *stretched))


broadcast_to = Operation(
    "broadcast_to",
    Signature(Takes.ANY_ARRAY, attributes="shape"),
    _infer_broadcast_to,
    lambda array, *dims, shape: np.broadcast_to(array, fill(shape, dims)),
    lambda array, *dims, shape: None in shape or fit_may_fail(array.shape, shape),
    Role.VIEW,
    axes=given_axes,
    gradient=from_result(lambda step, g: step.add_broadcast(step.args[0], g)),
)


def _infer_diagonal(array: types.ArrayType, *, writable: bool) -> types.ArrayType:
    *batch, rows, columns = array.shape
    length = None if rows is None or columns is None else min(rows, columns)
    return types.array_type(
        array.dtype, (*batch, length), packing=types.Packing.STRIDED, writable=writable and array.writable
    )


def _run_diagonal(array: Any, *, writable: bool) -> Any:
    result = array.diagonal(0, -2, -1)
    result.flags.writeable = writable and array.flags.writeable
    return result


# The main diagonal of the last two axes.
diagonal = Operation(
    "diagonal",
    Signature(Takes.ARRAY, attributes="writable", requires=lambda array, writable: array.ndim > 1),
    _infer_diagonal,
    _run_diagonal,
    role=Role.VIEW,
    gradient=_window_gradient,
)


def _run_strided(array: Any, offset: int, *numbers: int, shape: types.Shape) -> Any:
    strides, dims = numbers[: len(shape)], fill(shape, numbers[len(shape) :])
    reaches = [(dim - 1) * stride for dim, stride in zip(dims, strides, strict=True)]
    lowest, highest = (offset + sum(end(reach, 0) for reach in reaches) for end in (min, max))
    if min(dims, default=0) < 0 or (0 not in dims and (lowest < 0 or highest >= len(array))):
        raise IndexError(OUTSIDE_ITS_ARRAY)
    # A stride that is never taken may be too large to count in bytes.
    taken = [stride if reach and 0 not in dims else 0 for stride, reach in zip(strides, reaches, strict=True)]
    return as_strided(array[offset:], dims, [stride * array.strides[0] for stride in taken])


def _is_window(array: Any, offset: Any, *strides: Any, shape: Sequence[int | None]) -> bool:
    """Whether it stays inside the array is checked each time it runs."""
    return array.ndim == 1 and len(strides) == len(shape) and all(dim is None or dim >= 0 for dim in shape)


OUTSIDE_ITS_ARRAY = "a strided view reaches outside its array"

# strided(array of one axis, offset, *strides, *dims): any window of it. The offset and the strides count elements.
strided = Operation(
    "strided",
    Signature(Takes.ARRAY, Takes.INT, rest=Takes.INT, attributes="shape", requires=_is_window),
    lambda array, *numbers, shape: types.array_type(array.dtype, shape, None, types.Packing.STRIDED, array.writable),
    _run_strided,
    always,
    Role.VIEW,
    gradient=_window_gradient,
)


def _infer_part(array: types.ArrayType, *, name: str) -> types.ArrayType:
    dtype = np.finfo(array.dtype).dtype
    return types.array_type(dtype, array.shape, array.order, types.Packing.STRIDED, array.writable, array.repeated)


# The "real" or "imag" part of a complex array.
part = Operation(
    "part",
    Signature(Takes.ANY_ARRAY, attributes="name", requires=lambda array, name: array.dtype.kind == "c"),
    _infer_part,
    lambda array, *, name: getattr(array, name),
    role=Role.VIEW,
    axes=same_axes,
    gradient=_window_gradient,
)

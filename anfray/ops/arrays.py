"""Making, joining, gathering and scattering arrays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from anfray.ir.types import NOTHING, ArrayType, Dim, DType, Numeric, ScalarType, Shape, Type, array_type, result_order
from anfray.ops.operation import Operation, Role, always, broadcast, check_fits, fill, has_run_time_dims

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
    None,
    _infer_empty,
    lambda *dims, dtype, shape, order: empty_in_order(fill(shape, dims), dtype, order),
    _dims_may_be_negative,
)


def _filled(shape: Sequence[int], order: Order, source: Any) -> Any:
    result = empty_in_order(shape, source.dtype, order)
    result[...] = source
    return result


# full(NumPy scalar, *dims)
full = Operation(
    "full",
    None,
    lambda value, *dims, shape, order: _infer_empty(dtype=value.dtype, shape=shape, order=order),
    lambda value, *dims, shape, order: _filled(fill(shape, dims), order, value),
    _dims_may_be_negative,
)

copy = Operation(
    "copy",
    1,
    lambda array, *, order: array_type(array.dtype, array.shape, order),
    lambda array, *, order: _filled(array.shape, order, array),
)

# 0, 1, 2, ... as int64. The shape has one dimension, which is not negative.
iota = Operation(
    "iota",
    None,
    lambda *dims, shape: array_type(np.dtype("int64"), shape),
    lambda *dims, shape: np.arange(*fill(shape, dims), dtype=np.int64),
)

# An array of constant shape from its elements, in C order: NumPy scalars of this dtype.
pack = Operation(
    "pack",
    None,
    lambda *elements, dtype, shape: array_type(dtype, shape),
    lambda *elements, dtype, shape: np.array(elements, dtype).reshape(shape),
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
    return array_type(arrays[0].dtype, shape, result_order(len(shape), map(_as_joined, arrays)))


def _as_joined(array: ArrayType) -> ArrayType:
    """Here a repeated axis counts as the fastest, if it is surely longer than 1."""
    is_sure = all(array.shape[axis] is not None for axis in array.repeated)
    return array_type(array.dtype, array.shape, array.copy_order if is_sure else array.order)


# The arrays share a dtype and a number of axes.
concatenate = Operation(
    "concatenate",
    None,
    _infer_concatenate,
    lambda *arrays, axis: np.concatenate(arrays, axis),
    lambda *arrays, axis: arrays[0].ndim > 1 and has_run_time_dims(*arrays),
)


def _selected_shape(array: ArrayType, indices: Sequence[ArrayType]) -> Shape:
    try:
        return (*broadcast(*(index.shape for index in indices)), *array.shape[len(indices) :])
    except ValueError:
        raise IndexError("shape mismatch: indexing arrays could not be broadcast together") from None


# array[indices]: int64 arrays of one or more axes, which broadcast together and index the leading axes.
gather = Operation(
    "gather",
    None,
    lambda array, *indices: array_type(array.dtype, _selected_shape(array, indices)),
    lambda array, *indices: np.ascontiguousarray(array[indices]),
    always,
)


def _infer_scatter(array: ArrayType, values: Numeric, *indices: ArrayType, combine: str | None) -> Type:
    check_fits(values.shape, _selected_shape(array, indices))
    return NOTHING


def _run_scatter(array: Any, values: Any, *indices: Any, combine: str | None) -> tuple[()]:
    values, indices = values.copy(), tuple(index.copy() for index in indices)
    if combine is None:
        array[indices] = values
    else:
        getattr(np, combine).at(array, indices, values)
    return ()


# array[indices] = values, where the last of repeated indices wins; or `ufunc.at`, if `combine` names a ufunc.
# Every index is checked, and the values and indices are read, before anything is written.
scatter = Operation("scatter", None, _infer_scatter, _run_scatter, always, Role.WRITE)

# The positions of the true elements of a bool array with one axis.
nonzero = Operation("nonzero", 1, lambda mask: array_type(np.dtype("int64"), (None,)), np.flatnonzero)

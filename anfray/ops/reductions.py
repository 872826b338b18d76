"""Operations along axes: reductions, scans, sorting and matrix products. Axes are never negative."""

from __future__ import annotations

from typing import Any

import numpy as np

from anfray.ir.types import ArrayType, DType, Numeric, ScalarType, array_type
from anfray.ops.operation import Operation, broadcast, has_run_time_dims

_INT64 = np.dtype("int64")

# The ufuncs that `reduce` and `scan` may combine with. Input and result have one dtype.
COMBINERS = ("add", "multiply", "maximum", "minimum", "logical_and", "logical_or")
_NO_IDENTITY = ("maximum", "minimum")


def _without_axes(array: ArrayType, dtype: DType, axes: tuple[int, ...], keepdims: bool) -> Numeric:
    if keepdims:
        return array_type(dtype, [1 if axis in axes else dim for axis, dim in enumerate(array.shape)], array.order)
    kept = [axis for axis in range(array.ndim) if axis not in axes]
    if not kept:
        return ScalarType(dtype)
    return array_type(dtype, [array.shape[axis] for axis in kept], [kept.index(a) for a in array.order if a in kept])


def _infer_reduce(array: ArrayType, *, combine: str, axes: tuple[int, ...], keepdims: bool) -> Numeric:
    if combine in _NO_IDENTITY and any(array.shape[axis] == 0 for axis in axes):
        raise ValueError(f"zero-size array to reduction operation {combine} which has no identity")
    return _without_axes(array, array.dtype, axes, keepdims)


def _run_reduce(array: Any, *, combine: str, axes: tuple[int, ...], keepdims: bool) -> Any:
    return getattr(np, combine).reduce(array, axes, array.dtype, keepdims=keepdims)


# `axes` is sorted and not empty.
reduce = Operation(
    "reduce",
    1,
    _infer_reduce,
    _run_reduce,
    lambda array, *, combine, axes, keepdims: combine in _NO_IDENTITY and any(array.shape[a] is None for a in axes),
)


def _infer_arg_reduce(array: ArrayType, *, function: str) -> Numeric:
    if array.shape[-1] == 0:
        raise ValueError(f"attempt to get {function} of an empty sequence")
    return array_type(_INT64, array.shape[:-1]) if array.ndim > 1 else ScalarType(_INT64)


# "argmax" or "argmin" along the last axis: the first extreme, or the first NaN.
arg_reduce = Operation(
    "arg_reduce",
    1,
    _infer_arg_reduce,
    lambda array, *, function: getattr(array, function)(-1),
    lambda array, *, function: array.shape[-1] is None,
)

# `ufunc.accumulate`, strictly in sequence.
scan = Operation(
    "scan",
    1,
    lambda array, *, combine, axis: array_type(array.dtype, array.shape, array.order),
    lambda array, *, combine, axis: getattr(np, combine).accumulate(array, axis, array.dtype),
)

# Both are stable, and put NaN last.
sort = Operation(
    "sort",
    1,
    lambda array, *, axis: array_type(array.dtype, array.shape, array.copy_order),
    lambda array, *, axis: np.sort(array, axis, stable=True),
)
argsort = Operation(
    "argsort",
    1,
    lambda array, *, axis: array_type(_INT64, array.shape),
    lambda array, *, axis: np.argsort(array, axis, stable=True),
)


def _infer_matmul(a: ArrayType, b: ArrayType) -> Numeric:
    left, right = a.shape[-1], b.shape[-2 if b.ndim > 1 else 0]
    if None not in (left, right) and left != right:
        raise ValueError(
            f"matmul: Input operand 1 has a mismatch in its core dimension 0 (size {right} is different from {left})"
        )
    shape = (*broadcast(a.shape[:-2], b.shape[:-2]), *a.shape[-2:-1], *(b.shape[-1:] if b.ndim > 1 else ()))
    return array_type(a.dtype, shape) if shape else ScalarType(a.dtype)


# `a @ b` for arrays of one dtype and one or more axes.
matmul = Operation("matmul", 2, _infer_matmul, lambda a, b: np.matmul(a, b, order="C"), has_run_time_dims)

"""Sorting and searching. Axes are never negative."""

from __future__ import annotations

import numpy as np

from anfray.ir.operation import Operation, Signature, Takes
from anfray.ir.terms import Term
from anfray.ir.types import ArrayType, Numeric, ScalarType, array_type
from anfray.ops import arrays
from anfray.ops.backward import BackwardStep, from_result
from anfray.ops.shapes import has_axis, same_axes

_INT64 = np.dtype("int64")


def _infer_arg_reduce(array: ArrayType, *, function: str) -> Numeric:
    if array.shape[-1] == 0:
        raise ValueError(f"attempt to get {function} of an empty sequence")
    return array_type(_INT64, array.shape[:-1]) if array.ndim > 1 else ScalarType(_INT64)


# "argmax" or "argmin" along the last axis: the first extreme, or the first NaN.
arg_reduce = Operation(
    "arg_reduce",
    Signature(Takes.ARRAY, attributes="function"),
    _infer_arg_reduce,
    lambda array, *, function: getattr(array, function)(-1),
    lambda array, *, function: array.shape[-1] is None,
    axes=lambda array, *, function: array[:-1],
    title=lambda function: function,
)


@from_result
def _sort_gradient(step: BackwardStep, g: Term) -> None:
    b, axis, dims = step.builder, step.attrs["axis"], g.shape
    ranks = b.emit(argsort, b.emit(argsort, step.value(step.args[0]), axis=axis), axis=axis)
    others = (b.iota(dim).on_axis(0, g.ndim - each) for each, dim in enumerate(dims))
    step.add(step.args[0], b.emit(arrays.gather, g, *(ranks if i == axis else at for i, at in enumerate(others))))


# Both are stable, and put NaN last.
sort = Operation(
    "sort",
    Signature(Takes.ARRAY, attributes="axis", requires=has_axis),
    lambda array, *, axis: array_type(array.dtype, array.shape, array.copy_order),
    lambda array, *, axis: np.sort(array, axis, stable=True),
    axes=same_axes,
    gradient=_sort_gradient,
)
argsort = Operation(
    "argsort",
    Signature(Takes.ARRAY, attributes="axis", requires=has_axis),
    lambda array, *, axis: array_type(_INT64, array.shape),
    lambda array, *, axis: np.argsort(array, axis, stable=True),
    axes=same_axes,
)

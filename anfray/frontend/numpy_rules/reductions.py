"""Reductions, statistics, scans and sorting."""

from __future__ import annotations

import operator
from collections.abc import Callable

import numpy as np

from anfray.frontend import indexing, numeric
from anfray.frontend.builder import Builder
from anfray.frontend.hints import NoRule
from anfray.frontend.numeric import FLOAT64, apply_ufunc, as_array, as_axis, as_dtype, dtype_of, ndim, to_dtype
from anfray.frontend.registry import method, rule
from anfray.frontend.values import Value, is_array
from anfray.ir.types import DType
from anfray.ops import reductions, views


def _accumulator(b: Builder, ufunc: np.ufunc, array: Value, dtype: Value) -> DType:
    if dtype is not None:
        return as_dtype(b, dtype)
    return as_dtype(b, ufunc.reduce(np.ones(1, dtype_of(array))).dtype)


def _axes(b: Builder, array: Value, axis: Value) -> tuple[int, ...]:
    return tuple(range(ndim(array))) if axis is None else tuple(sorted(numeric.as_axes(b, axis, ndim(array))))


def _flag(b: Builder, value: Value) -> bool:
    return bool(b.require_known(value, "keepdims"))


def reduce(
    b: Builder,
    ufunc: np.ufunc,
    a: Value,
    axis: Value = None,
    dtype: Value = None,
    out: Value = None,
    keepdims: Value = False,
) -> Value:
    array = as_array(b, a)
    if out is not None or (ndim(array) == 0 and axis is not None):
        raise NoRule
    axes = _axes(b, array, axis)
    array = to_dtype(b, array, _accumulator(b, ufunc, array, dtype))
    if not axes:
        return numeric.copy(b, array, array.type.order) if ndim(array) else numeric.unwrap(b, array)
    return b.emit(reductions.reduce, array, combine=ufunc.__name__, axes=axes, keepdims=_flag(b, keepdims))


def _reduction(ufunc: np.ufunc, name: str, *functions: Callable[..., object]) -> None:
    def with_dtype(
        b: Builder, a: Value, axis: Value = None, dtype: Value = None, out: Value = None, keepdims: Value = False
    ) -> Value:
        return reduce(b, ufunc, a, axis, dtype, out, keepdims)

    def plain(b: Builder, a: Value, axis: Value = None, out: Value = None, keepdims: Value = False) -> Value:
        return reduce(b, ufunc, a, axis, None, out, keepdims)

    rule(*functions)(method(np.ndarray, name)(with_dtype if ufunc in (np.add, np.multiply) else plain))


_reduction(np.add, "sum", np.sum)
_reduction(np.multiply, "prod", np.prod)
_reduction(np.maximum, "max", np.max, np.amax)
_reduction(np.minimum, "min", np.min, np.amin)
_reduction(np.logical_or, "any", np.any)
_reduction(np.logical_and, "all", np.all)


def _count(b: Builder, array: Value, axis: Value) -> Value:
    return numeric.product(b, [numeric.dim(b, array, each) for each in _axes(b, array, axis)])


def _inexact(b: Builder, array: Value, dtype: Value) -> DType:
    chosen = as_dtype(b, dtype) if dtype is not None else FLOAT64 if dtype_of(array).kind in "biu" else dtype_of(array)
    if chosen.kind not in "fc" or chosen == np.float16:
        raise NoRule
    return chosen


@rule(np.mean)
@method(np.ndarray, "mean")
def _mean(
    b: Builder, a: Value, axis: Value = None, dtype: Value = None, out: Value = None, keepdims: Value = False
) -> Value:
    array = as_array(b, a)
    if dtype is None and dtype_of(array) == np.float16:
        return to_dtype(b, _mean(b, array, axis, np.float32, out, keepdims), dtype_of(array))
    total = reduce(b, np.add, array, axis, _inexact(b, array, dtype), out, keepdims)
    return apply_ufunc(b, np.divide, total, _count(b, array, axis))


@rule(np.var)
@method(np.ndarray, "var")
def _var(
    b: Builder,
    a: Value,
    axis: Value = None,
    dtype: Value = None,
    out: Value = None,
    ddof: Value = 0,
    keepdims: Value = False,
) -> Value:
    array = as_array(b, a)
    if dtype is not None or out is not None or ndim(array) == 0:
        raise NoRule
    _inexact(b, array, None)
    deviations = apply_ufunc(b, np.subtract, array, _mean(b, array, axis, keepdims=axis is not None))
    total = reduce(b, np.add, squared_magnitude(b, deviations), axis, keepdims=keepdims)
    count = _count(b, array, axis)
    if not isinstance(ddof, int) or ddof != 0:
        count = b.call(max, b.call(operator.sub, count, b.call(float, ddof)), 0.0)
    return apply_ufunc(b, np.divide, total, count)


def squared_magnitude(b: Builder, array: Value) -> Value:
    if dtype_of(array).kind != "c":
        return apply_ufunc(b, np.square, array)
    return apply_ufunc(b, np.add, *(apply_ufunc(b, np.square, b.call(part, array)) for part in (np.real, np.imag)))


@rule(np.std)
@method(np.ndarray, "std")
def _std(
    b: Builder,
    a: Value,
    axis: Value = None,
    dtype: Value = None,
    out: Value = None,
    ddof: Value = 0,
    keepdims: Value = False,
) -> Value:
    return apply_ufunc(b, np.sqrt, _var(b, a, axis, dtype, out, ddof, keepdims))


def _axis_last(b: Builder, array: Value, axis: int) -> Value:
    return numeric.transpose(b, array, [*(other for other in range(ndim(array)) if other != axis), axis])


def _arg_reduction(name: str) -> None:
    @rule(getattr(np, name))
    @method(np.ndarray, name)
    def position(b: Builder, a: Value, axis: Value = None, *, keepdims: Value = False) -> Value:
        array = as_array(b, a)
        if ndim(array) == 0:
            raise NoRule
        along = None if axis is None else as_axis(b, axis, ndim(array))
        rows = numeric.flatten(b, array) if along is None else _axis_last(b, array, along)
        result = b.emit(reductions.arg_reduce, rows, function=name)
        if not _flag(b, keepdims):
            return result
        index = [None if along in (None, each) else slice(None) for each in range(ndim(array))]
        return numeric.view(b, as_array(b, result), index)


_arg_reduction("argmax")
_arg_reduction("argmin")


def scan(b: Builder, ufunc: np.ufunc, a: Value, axis: Value = None, dtype: Value = None) -> Value:
    array = as_array(b, a)
    if axis is None:
        array, axis = numeric.flatten(b, array), 0
    if ndim(array) == 0:
        raise NoRule
    array = to_dtype(b, array, _accumulator(b, ufunc, array, dtype))
    return b.emit(reductions.scan, array, combine=ufunc.__name__, axis=as_axis(b, axis, ndim(array)))


rule(np.cumsum)(method(np.ndarray, "cumsum")(lambda b, a, axis=None, dtype=None: scan(b, np.add, a, axis, dtype)))
rule(np.cumprod)(
    method(np.ndarray, "cumprod")(lambda b, a, axis=None, dtype=None: scan(b, np.multiply, a, axis, dtype))
)


def _along(b: Builder, a: Value, axis: Value) -> tuple[Value, int]:
    array = as_array(b, a)
    if axis is None:
        return numeric.flatten(b, array), 0
    if ndim(array) == 0:
        raise NoRule
    return array, as_axis(b, axis, ndim(array))


@rule(np.sort)
def _sort(b: Builder, a: Value, axis: Value = -1, kind: Value = None, *, stable: Value = None) -> Value:
    array, along = _along(b, a, axis)
    return b.emit(reductions.sort, array, axis=along)


@method(np.ndarray, "sort")
def _sort_in_place(b: Builder, a: Value, axis: Value = -1, kind: Value = None, *, stable: Value = None) -> None:
    if axis is None or not is_array(a):
        raise NoRule
    numeric.check_writable(b, a)
    b.emit(views.assign, a, _sort(b, a, axis))


@rule(np.argsort)
@method(np.ndarray, "argsort")
def _argsort(b: Builder, a: Value, axis: Value = -1, kind: Value = None, *, stable: Value = None) -> Value:
    array, along = _along(b, a, axis)
    return b.emit(reductions.argsort, array, axis=along)


@rule(np.nonzero)
@method(np.ndarray, "nonzero")
def _nonzero(b: Builder, a: Value) -> Value:
    array = as_array(b, a)
    if ndim(array) == 0:
        raise NoRule
    return tuple(indexing.nonzero(b, array))


rule(np.flatnonzero)(lambda b, a: indexing.nonzero(b, numeric.flatten(b, as_array(b, a)))[0])

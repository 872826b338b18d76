"""Reductions and scans."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from anfray.frontend import numeric
from anfray.frontend.builder import Builder
from anfray.frontend.control import branch
from anfray.frontend.hints import NoRule
from anfray.frontend.numeric import (
    BOOL_DTYPE,
    INT64,
    apply_ufunc,
    array_type_of,
    as_array,
    as_axis,
    as_dtype,
    dtype_of,
    ndim,
    to_dtype,
)
from anfray.frontend.numpy_rules.common import along, count, dtype_or, flag, function_and_method
from anfray.frontend.registry import apply_rule, method, rule
from anfray.frontend.values import MISSING, Value, is_array, is_scalar, is_tuple
from anfray.ir.types import DType
from anfray.ops import reductions


def _accumulator(b: Builder, ufunc: np.ufunc, array: Value, dtype: Value) -> DType:
    chosen = dtype_or(b, dtype, as_dtype(b, ufunc.reduce(np.ones(1, dtype_of(array))).dtype))
    if ufunc in (np.logical_and, np.logical_or) and chosen != BOOL_DTYPE:
        raise NoRule
    return chosen


def reduced_axes(b: Builder, array: Value, axis: Value) -> tuple[int, ...]:
    if axis is None:
        return tuple(range(ndim(array)))
    if not is_tuple(axis):
        axis = numeric.as_index(b, axis)
    return tuple(sorted(numeric.as_axes(b, axis, ndim(array))))


def into(b: Builder, out: Value, result: Value) -> Value:
    """Unlike an elementwise result, a reduction's is not broadcast."""
    if out is None:
        return result
    if not is_array(out) or dtype_of(out) != dtype_of(result) or ndim(out) != ndim(result):
        raise NoRule
    for dims in zip(numeric.shape_of(b, out), numeric.shape_of(b, result), strict=True):
        b.check(count(b, "==", *dims), ValueError, "output parameter has a dimension of {} instead of {}", *dims)
    return numeric.write_result(b, "reduce", out, result)


def reduce(
    b: Builder,
    ufunc: np.ufunc,
    a: Value,
    axis: Value = None,
    dtype: Value = None,
    out: Value = None,
    keepdims: Value = False,
    initial: Value = MISSING,
    where: Value = True,
) -> Value:
    array = as_array(b, a)
    if (ndim(array) == 0 and axis is not None) or not (initial is MISSING or is_scalar(initial)):
        raise NoRule
    axes, keeps = reduced_axes(b, array, axis), flag(b, keepdims, "keepdims")
    chosen = _accumulator(b, ufunc, array, dtype)
    array = to_dtype(b, array, chosen)
    start = None if initial is MISSING else numeric.to_element(b, initial, chosen)
    if where is not True:
        if ufunc.identity is None and start is None:
            raise NoRule
        neutral = start if ufunc.identity is None else chosen.type(ufunc.identity)
        mask = numeric.broadcast_to(b, as_array(b, numeric.as_mask(b, where)), numeric.shape_of(b, array))
        array = as_array(b, numeric.where(b, mask, array, neutral))

    def combined(source: Value = array, combine: np.ufunc = ufunc) -> Value:
        if axes:
            return b.emit(reductions.reduce, source, combine=combine.__name__, axes=axes, keepdims=keeps)
        if ufunc is np.add:  # The sum of -0.0 alone is 0.0.
            return apply_ufunc(b, np.add, source, chosen.type(0))
        return numeric.copy(b, source, array_type_of(source).order) if ndim(source) else numeric.unwrap(b, source)

    if start is None:
        return into(b, out, combined())
    is_empty = ufunc.identity is None and count(b, "==", reduced_count(b, array, axis), 0)
    result = branch(
        b,
        is_empty,
        lambda: numeric.where(b, to_dtype(b, combined(array, np.add), BOOL_DTYPE), start, start),
        lambda: apply_ufunc(b, ufunc, start, combined()),
    )
    return into(b, out, result)


def reduced_count(b: Builder, array: Value, axis: Value) -> Value:
    return numeric.product(b, [numeric.dim(b, array, each) for each in reduced_axes(b, array, axis)])


def _with_dtype(ufunc: np.ufunc) -> Callable[..., Value]:
    return lambda b, a, *args, **kwargs: apply_rule(reduce, b, ufunc, a, *args, **kwargs)


def _extreme(ufunc: np.ufunc) -> Callable[..., Value]:
    return lambda b, a, axis=None, out=None, keepdims=False, initial=MISSING, where=True: reduce(
        b, ufunc, a, axis, None, out, keepdims, initial, where
    )


def _logical(ufunc: np.ufunc) -> Callable[..., Value]:
    return lambda b, a, axis=None, out=None, keepdims=False, *, where=True: reduce(
        b, ufunc, a, axis, None, out, keepdims, MISSING, where
    )


function_and_method("sum")(_with_dtype(np.add))
function_and_method("prod")(_with_dtype(np.multiply))
rule(np.max, np.amax)(method(np.ndarray, "max")(_extreme(np.maximum)))
rule(np.min, np.amin)(method(np.ndarray, "min")(_extreme(np.minimum)))
function_and_method("any")(_logical(np.logical_or))
function_and_method("all")(_logical(np.logical_and))


@rule(np.nansum)
def _nansum(b: Builder, a: Value, axis: Value = None, dtype: Value = None, *, keepdims: Value = False) -> Value:
    array = as_array(b, a)
    numbers = numeric.where(b, apply_ufunc(b, np.isnan, array), dtype_of(array).type(0), array)
    return reduce(b, np.add, numbers, axis, dtype, keepdims=keepdims)


@rule(np.ptp)
def _ptp(b: Builder, a: Value, axis: Value = None, *, keepdims: Value = False) -> Value:
    array = as_array(b, a)
    extremes = (reduce(b, ufunc, array, axis, keepdims=keepdims) for ufunc in (np.maximum, np.minimum))
    return apply_ufunc(b, np.subtract, *extremes)


@rule(np.count_nonzero)
def _count_nonzero(b: Builder, a: Value, axis: Value = None, *, keepdims: Value = False) -> Value:
    total = reduce(b, np.add, to_dtype(b, as_array(b, a), BOOL_DTYPE), axis, INT64, keepdims=keepdims)
    # Before NumPy 2.3, the count of a whole array is a Python int.
    is_python = axis is None and not flag(b, keepdims, "keepdims") and not hasattr(np.count_nonzero([0]), "dtype")
    return numeric.as_index(b, total) if is_python else total


def scan(b: Builder, ufunc: np.ufunc, a: Value, axis: Value = None, dtype: Value = None, out: Value = None) -> Value:
    array = as_array(b, a)
    if axis is None:
        array, axis = numeric.flatten(b, array), 0
    if ndim(array) == 0:
        raise NoRule
    array = to_dtype(b, array, _accumulator(b, ufunc, array, dtype))
    return into(b, out, b.emit(reductions.scan, array, combine=ufunc.__name__, axis=as_axis(b, axis, ndim(array))))


function_and_method("cumsum")(lambda b, a, axis=None, dtype=None, out=None: scan(b, np.add, a, axis, dtype, out))
function_and_method("cumprod")(lambda b, a, axis=None, dtype=None, out=None: scan(b, np.multiply, a, axis, dtype, out))


@rule(np.diff)
def _diff(
    b: Builder, a: Value, n: Value = 1, axis: Value = -1, prepend: Value = MISSING, append: Value = MISSING
) -> Value:
    array, times = as_array(b, a), numeric.known_index(b, n, "the order of a difference")
    if times < 1 or ndim(array) == 0:
        raise NoRule
    chosen = as_axis(b, axis, ndim(array))
    if prepend is not MISSING or append is not MISSING:
        slab = [1 if each == chosen else dim for each, dim in enumerate(numeric.shape_of(b, array))]
        parts = [as_array(b, part) for part in (prepend, array, append) if part is not MISSING]
        parts = [part if ndim(part) else numeric.broadcast_to(b, part, slab) for part in parts]
        array = b.call(np.concatenate, tuple(parts), chosen)
    ufunc = np.not_equal if dtype_of(array) == BOOL_DTYPE else np.subtract
    for _ in range(times):
        array = apply_ufunc(b, ufunc, along(b, array, chosen, slice(1, None)), along(b, array, chosen, slice(-1)))
    return array

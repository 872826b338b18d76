"""Reductions and scans."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, cast

import numpy as np

from anfray.boundary.structure import MISSING
from anfray.frontend.arranging import like_a_ufunc
from anfray.frontend.builder import Builder
from anfray.frontend.flow.control import branch
from anfray.frontend.guesses import NoRule
from anfray.frontend.library import numeric
from anfray.frontend.library.numeric import BOOL_DTYPE, INT64, apply_ufunc, as_array, as_axis, as_dtype, to_dtype
from anfray.frontend.library.numpy.common import dtype_or, flag, function_and_method
from anfray.frontend.library.registry import apply_rule, method, rule
from anfray.frontend.values.base import Operand, Value
from anfray.frontend.values.queries import is_array, is_scalar, is_tuple
from anfray.frontend.values.types import dtype_of, ndim, shape_of
from anfray.ir.terms import Int, Term, size_of
from anfray.ir.types import DType
from anfray.ops import installed, reductions


def _accumulator(b: Builder, ufunc: np.ufunc, array: Term, dtype: Value) -> DType:
    chosen = dtype_or(b, dtype, as_dtype(b, ufunc.reduce(np.ones(1, array.dtype)).dtype))
    if ufunc in (np.logical_and, np.logical_or) and chosen != BOOL_DTYPE:
        raise NoRule
    return chosen


def reduced_axes(b: Builder, array: Term, axis: Value) -> tuple[int, ...]:
    if axis is None:
        return tuple(range(array.ndim))
    if not is_tuple(axis):
        axis = numeric.as_index(b, axis)
    return tuple(sorted(numeric.as_axes(b, axis, array.ndim)))


def into(b: Builder, out: Value, result: Operand) -> Any:
    """Unlike an elementwise result, a reduction's is not broadcast."""
    if out is None:
        return result
    if not is_array(out) or out.dtype != dtype_of(result) or out.ndim != ndim(result):
        raise NoRule
    for found, wanted in zip(out.shape, shape_of(result), strict=True):
        b.check(found == wanted, ValueError, "output parameter has a dimension of {} instead of {}", found, wanted)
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
) -> Any:
    array = as_array(b, a)
    if (array.ndim == 0 and axis is not None) or not (initial is MISSING or is_scalar(initial)):
        raise NoRule
    axes, keeps = reduced_axes(b, array, axis), flag(b, keepdims, "keepdims")
    chosen = _accumulator(b, ufunc, array, dtype)
    array = to_dtype(b, array, chosen)
    start = None if initial is MISSING else numeric.to_element(b, initial, chosen)
    if where is not True:
        if ufunc.identity is None and start is None:
            raise NoRule
        neutral = start if ufunc.identity is None else chosen.type(ufunc.identity)
        mask = as_array(b, numeric.as_mask(b, where)).broadcast_to(array.shape)
        array = as_array(b, numeric.where(b, mask, array, neutral))

    def combined(source: Term = array, combine: np.ufunc = ufunc) -> Operand:
        if axes:
            return b.emit(reductions.reduce, source, combine=combine.__name__, axes=axes, keepdims=keeps)
        if ufunc is np.add:  # The sum of -0.0 alone is 0.0.
            return cast(Operand, source + chosen.type(0))
        if not source.ndim:
            return numeric.unwrap(b, source)
        return cast(Term, like_a_ufunc(b, source.copy(source.order), source))

    if start is None:
        return into(b, out, combined())
    is_empty = ufunc.identity is None and reduced_count(b, array, axis) == 0

    def start_alone() -> Value:
        return numeric.where(b, to_dtype(b, combined(array, np.add), BOOL_DTYPE), start, start)

    result = branch(b, is_empty, start_alone, lambda: apply_ufunc(b, ufunc, start, combined()))
    return into(b, out, result)


def reduced_count(b: Builder, array: Term, axis: Value) -> Int:
    return size_of([array.dim(each) for each in reduced_axes(b, array, axis)])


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
    numbers = numeric.where(b, np.isnan(array), array.dtype.type(0), array)
    return reduce(b, np.add, numbers, axis, dtype, keepdims=keepdims)


@rule(np.ptp)
def _ptp(b: Builder, a: Value, axis: Value = None, *, keepdims: Value = False) -> Value:
    array = as_array(b, a)
    extremes = (reduce(b, ufunc, array, axis, keepdims=keepdims) for ufunc in (np.maximum, np.minimum))
    return np.subtract(*extremes)


@rule(np.count_nonzero)
def _count_nonzero(b: Builder, a: Value, axis: Value = None, *, keepdims: Value = False) -> Value:
    total = reduce(b, np.add, to_dtype(b, as_array(b, a), BOOL_DTYPE), axis, INT64, keepdims=keepdims)
    is_python = axis is None and not flag(b, keepdims, "keepdims") and installed.counts_in_python_ints()
    return numeric.as_index(b, total) if is_python else total


def scan(b: Builder, ufunc: np.ufunc, a: Value, axis: Value = None, dtype: Value = None, out: Value = None) -> Value:
    array = as_array(b, a)
    if axis is None:
        array, axis = array.flat(), 0
    if array.ndim == 0:
        raise NoRule
    array = to_dtype(b, array, _accumulator(b, ufunc, array, dtype))
    return into(b, out, b.emit(reductions.scan, array, combine=ufunc.__name__, axis=as_axis(b, axis, array.ndim)))


function_and_method("cumsum")(lambda b, a, axis=None, dtype=None, out=None: scan(b, np.add, a, axis, dtype, out))
function_and_method("cumprod")(lambda b, a, axis=None, dtype=None, out=None: scan(b, np.multiply, a, axis, dtype, out))


@rule(np.diff)
def _diff(
    b: Builder, a: Value, n: Value = 1, axis: Value = -1, prepend: Value = MISSING, append: Value = MISSING
) -> Value:
    array, times = as_array(b, a), numeric.known_index(b, n, "the order of a difference")
    if times < 1 or array.ndim == 0:
        raise NoRule
    chosen = as_axis(b, axis, array.ndim)
    if prepend is not MISSING or append is not MISSING:
        slab = [1 if each == chosen else dim for each, dim in enumerate(array.shape)]
        parts = [as_array(b, part) for part in (prepend, array, append) if part is not MISSING]
        parts = [part if part.ndim else part.broadcast_to(slab) for part in parts]
        array = b.call(np.concatenate, tuple(parts), chosen)
    ufunc = np.not_equal if array.dtype == BOOL_DTYPE else np.subtract
    for _ in range(times):
        array = apply_ufunc(b, ufunc, array.along(chosen, slice(1, None)), array.along(chosen, slice(-1)))
    return array

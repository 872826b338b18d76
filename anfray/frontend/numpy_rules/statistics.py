"""Means, variances and histograms."""

from __future__ import annotations

import numpy as np

from anfray.frontend import indexing, numeric
from anfray.frontend.builder import Builder
from anfray.frontend.control import branch
from anfray.frontend.hints import NoRule
from anfray.frontend.numeric import FLOAT64, INT64, apply_ufunc, as_array, dtype_of, ndim, to_dtype
from anfray.frontend.numpy_rules.common import (
    along,
    as_length,
    count,
    dtype_or,
    flag,
    function_and_method,
    on_axis,
    require,
    size_of,
)
from anfray.frontend.numpy_rules.ranges import linspace
from anfray.frontend.numpy_rules.reductions import reduce, reduced_axes, reduced_count
from anfray.frontend.operators import operate, truth
from anfray.frontend.registry import rule
from anfray.frontend.values import Value, is_scalar
from anfray.ir.types import DType
from anfray.ops import arrays


def _inexact(b: Builder, array: Value, dtype: Value) -> DType:
    chosen = dtype_or(b, dtype, FLOAT64 if dtype_of(array).kind in "biu" else dtype_of(array))
    if chosen.kind not in "fc" or chosen == np.float16:
        raise NoRule
    return chosen


@function_and_method("mean")
def _mean(b: Builder, a: Value, axis: Value = None, dtype: Value = None, *, keepdims: Value = False) -> Value:
    array = as_array(b, a)
    if dtype is None and dtype_of(array) == np.float16:
        return to_dtype(b, _mean(b, array, axis, np.float32, keepdims=keepdims), dtype_of(array))
    total = reduce(b, np.add, array, axis, _inexact(b, array, dtype), keepdims=keepdims)
    return apply_ufunc(b, np.divide, total, reduced_count(b, array, axis))


def squared_magnitude(b: Builder, array: Value) -> Value:
    if dtype_of(array).kind != "c":
        return apply_ufunc(b, np.square, array)
    return apply_ufunc(b, np.add, *(apply_ufunc(b, np.square, b.call(part, array)) for part in (np.real, np.imag)))


@function_and_method("var")
def _var(b: Builder, a: Value, axis: Value = None, *, ddof: Value = 0, keepdims: Value = False) -> Value:
    array = as_array(b, a)
    _inexact(b, array, None)
    deviations = apply_ufunc(b, np.subtract, array, _mean(b, array, axis, keepdims=axis is not None))
    total = reduce(b, np.add, squared_magnitude(b, deviations), axis, keepdims=keepdims)
    freedom = reduced_count(b, array, axis)
    if not isinstance(ddof, int) or ddof != 0:
        freedom = b.call(max, operate(b, "-", freedom, b.call(float, ddof)), 0.0)
    return apply_ufunc(b, np.divide, total, freedom)


@function_and_method("std")
def _std(b: Builder, a: Value, axis: Value = None, *, ddof: Value = 0, keepdims: Value = False) -> Value:
    return apply_ufunc(b, np.sqrt, _var(b, a, axis, ddof=ddof, keepdims=keepdims))


@rule(np.average)
def _average(b: Builder, a: Value, axis: Value = None, weights: Value = None, *, keepdims: Value = False) -> Value:
    array = as_array(b, a)
    if weights is None:
        mean = _mean(b, array, axis, keepdims=keepdims)
        b.check(truth(b, size_of(b, mean)), ZeroDivisionError, "division by zero")
        return mean
    weights, axes = as_array(b, weights), reduced_axes(b, array, axis)
    dims = numeric.shape_of(b, array)
    if ndim(weights) != ndim(array):
        if ndim(weights) != 1 or len(axes) != 1:
            raise NoRule
        dims = tuple(dim if each in axes else 1 for each, dim in enumerate(dims))
        weights = on_axis(b, weights, axes[0], ndim(array))
    error = TypeError if axis is None else ValueError
    for pair in zip(dims, numeric.shape_of(b, weights), strict=True):
        b.check(count(b, "==", *pair), error, "Shape of weights must be consistent with shape of a")
    dtype = np.result_type(dtype_of(array), dtype_of(weights), *[FLOAT64] * (dtype_of(array).kind in "biu"))
    total = reduce(b, np.add, weights, axis, dtype, keepdims=keepdims)
    require(b, operate(b, "!=", total, 0), ZeroDivisionError, "Weights sum to zero, can't be normalized")
    weighted = apply_ufunc(b, np.multiply, array, weights, dtype=dtype)
    return operate(b, "/", reduce(b, np.add, weighted, axis, keepdims=keepdims), total)


def _tally(b: Builder, positions: Value, weights: Value, length: Value) -> Value:
    totals = numeric.full(b, dtype_of(weights).type(0), [length])
    b.emit(arrays.scatter, totals, weights, positions, combine="add")
    return totals


@rule(np.bincount)
def _bincount(b: Builder, x: Value, /, weights: Value = None, minlength: Value = 0) -> Value:
    positions, amounts = as_array(b, x), np.int64(1) if weights is None else as_array(b, weights)
    if ndim(positions) != 1 or not np.can_cast(dtype_of(positions), INT64):
        raise NoRule
    if weights is not None:
        if ndim(amounts) != 1 or dtype_of(amounts).kind == "c":
            raise NoRule
        is_matched = count(b, "==", size_of(b, amounts), size_of(b, positions))
        b.check(is_matched, ValueError, "The weights and list don't have the same length.")
        amounts = to_dtype(b, amounts, FLOAT64)
    positions, least = to_dtype(b, positions, INT64), as_length(b, minlength, "'minlength' must not be negative")
    require(b, operate(b, ">=", positions, 0), ValueError, "'list' argument must have no negative elements")

    def tally() -> Value:
        needed = count(b, "+", numeric.as_index(b, numeric.reduce_all(b, positions, "maximum")), 1)
        return _tally(b, positions, amounts, count(b, max, needed, least))

    # NumPy's result for no elements is of ints, even with weights.
    return branch(b, truth(b, size_of(b, positions)), tally, lambda: numeric.full(b, np.int64(0), [least]))


def _even_edges(b: Builder, samples: Value, bins: Value, limits: Value) -> Value:
    points = count(b, "+", bins, 1)

    def between(first: Value, last: Value) -> Value:
        is_finite = operate(b, "&", *(apply_ufunc(b, np.isfinite, end) for end in (first, last)))
        require(b, is_finite, ValueError, "the range of the histogram is not finite")
        require(b, operate(b, "<=", first, last), ValueError, "max must be larger than min in range parameter.")
        dtype = numeric.result_dtype(b, first, last, samples, 1.0)
        margin = operate(b, "*", truth(b, operate(b, "==", first, last)), 0.5)
        return linspace(b, operate(b, "-", first, margin), operate(b, "+", last, margin), points, dtype=dtype)

    if limits is not None:
        return between(*limits)
    return branch(
        b,
        truth(b, size_of(b, samples)),
        lambda: between(*(numeric.reduce_all(b, samples, extreme) for extreme in ("minimum", "maximum"))),
        lambda: between(0, 1),
    )


def _even_bin_of(b: Builder, samples: Value, edges: Value, bins: Value) -> Value:
    """The bins of samples that lie within the edges: a guess, which rounding may have put one bin off."""
    first, last, top = indexing.read(b, edges, 0), indexing.read(b, edges, -1), count(b, "-", bins, 1)
    share = operate(b, "/", operate(b, "-", samples, first), operate(b, "-", last, first))
    guess = b.call(np.clip, to_dtype(b, operate(b, "*", share, bins), INT64), 0, top)
    guess = operate(b, "-", guess, operate(b, "<", samples, indexing.read(b, edges, guess)))
    return operate(b, "+", guess, operate(b, ">=", samples, indexing.read(b, edges, operate(b, "+", guess, 1))))


@rule(np.histogram)
def _histogram(
    b: Builder, a: Value, bins: Value = 10, range: Value = None, density: Value = None, weights: Value = None
) -> Value:
    array, bins = as_array(b, a), numeric.as_operand(b, bins)
    amounts = np.int64(1) if weights is None else as_array(b, weights)
    limits = None if range is None else numeric.items_of(b, range) or ()
    if dtype_of(array).char in "?eFD" or dtype_of(bins).kind not in "iuf" or ndim(bins) > 1:
        raise NoRule
    if limits is not None and not (len(limits) == 2 and all(is_scalar(x) and dtype_of(x).kind != "c" for x in limits)):
        raise NoRule
    if weights is not None:
        if ndim(amounts) != ndim(array) or dtype_of(amounts) not in (FLOAT64, INT64):
            raise NoRule
        for pair in zip(numeric.shape_of(b, amounts), numeric.shape_of(b, array), strict=True):
            b.check(count(b, "==", *pair), ValueError, "weights should have the same shape as a.")
        amounts = numeric.flatten(b, amounts)
    samples = numeric.flatten(b, array)
    if is_even := is_scalar(bins):
        bins = numeric.as_index(b, bins)
        b.check(count(b, ">", bins, 0), ValueError, "`bins` must be positive, when an integer")
        edges = _even_edges(b, samples, bins, limits)
    else:
        edges, bins = bins, count(b, "-", size_of(b, bins), 1)
    lower, upper = along(b, edges, 0, slice(-1)), along(b, edges, 0, slice(1, None))
    if is_even:
        require(b, operate(b, "<", lower, upper), ValueError, "Too many bins for data range.")
    else:
        require(b, operate(b, "~", operate(b, ">", lower, upper)), ValueError, "`bins` must increase monotonically")
    first, last = indexing.read(b, edges, 0), indexing.read(b, edges, -1)
    is_inside = operate(b, "&", operate(b, ">=", samples, first), operate(b, "<=", samples, last))
    if is_even:
        found = _even_bin_of(b, numeric.where(b, is_inside, to_dtype(b, samples, dtype_of(edges)), first), edges, bins)
    else:
        found = operate(b, "-", b.call(np.searchsorted, edges, samples, "right"), 1)
    # The last bin includes its upper edge. What lies outside goes to a spare one.
    found = numeric.where(b, is_inside, apply_ufunc(b, np.minimum, found, count(b, "-", bins, 1)), bins)
    totals = along(b, _tally(b, found, amounts, count(b, "+", bins, 1)), 0, slice(bins))
    if flag(b, density, "density"):
        widths = to_dtype(b, operate(b, "-", upper, lower), FLOAT64)
        totals = operate(b, "/", operate(b, "/", totals, widths), numeric.reduce_all(b, totals, "add"))
    return totals, edges

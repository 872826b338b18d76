"""Means, medians, variances and histograms."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from anfray.frontend.arranging import distances, following
from anfray.frontend.builder import Builder
from anfray.frontend.flow.control import branch
from anfray.frontend.guesses import NoRule
from anfray.frontend.library import numeric
from anfray.frontend.library.numeric import FLOAT64, INT64, apply_ufunc, as_array, to_dtype
from anfray.frontend.library.numpy import common
from anfray.frontend.library.numpy.ranges import linspace
from anfray.frontend.library.numpy.reductions import reduce, reduced_axes, reduced_count
from anfray.frontend.library.registry import rule
from anfray.frontend.values.base import Value
from anfray.frontend.values.operators import operate
from anfray.frontend.values.protocols import truth
from anfray.frontend.values.queries import is_scalar
from anfray.frontend.values.types import array_type_of, dtype_of, ndim, shape_of
from anfray.ir.indices import inverse
from anfray.ir.terms import Int, Term, size_of
from anfray.ir.types import DType
from anfray.ops import arrays, searching


def _inexact(b: Builder, array: Term, dtype: Value) -> DType:
    chosen = common.dtype_or(b, dtype, FLOAT64 if array.dtype.kind in "biu" else array.dtype)
    if chosen.kind not in "fc" or chosen == np.float16:
        raise NoRule
    return chosen


@common.function_and_method("mean")
def _mean(b: Builder, a: Value, axis: Value = None, dtype: Value = None, *, keepdims: Value = False) -> Any:
    array = as_array(b, a)
    if dtype is None and array.dtype == np.float16:
        return to_dtype(b, _mean(b, array, axis, np.float32, keepdims=keepdims), array.dtype)
    total = reduce(b, np.add, array, axis, _inexact(b, array, dtype), keepdims=keepdims)
    return total / reduced_count(b, array, axis)


def squared_magnitude(b: Builder, array: Term) -> Term:
    if array.dtype.kind != "c":
        return cast(Term, np.square(array))
    return cast(Term, np.square(b.call(np.real, array)) + np.square(b.call(np.imag, array)))


@common.function_and_method("var")
def _var(b: Builder, a: Value, axis: Value = None, *, ddof: Value = 0, keepdims: Value = False) -> Any:
    array = as_array(b, a)
    _inexact(b, array, None)
    deviations = array - _mean(b, array, axis, keepdims=axis is not None)
    total = reduce(b, np.add, squared_magnitude(b, deviations), axis, keepdims=keepdims)
    freedom = reduced_count(b, array, axis)
    if not isinstance(ddof, int) or ddof != 0:
        freedom = b.call(max, operate(b, "-", freedom, b.call(float, ddof)), 0.0)
    return total / freedom


@common.function_and_method("std")
def _std(b: Builder, a: Value, axis: Value = None, *, ddof: Value = 0, keepdims: Value = False) -> Value:
    return np.sqrt(_var(b, a, axis, ddof=ddof, keepdims=keepdims))


@rule(np.average)
def _average(b: Builder, a: Value, axis: Value = None, weights: Value = None, *, keepdims: Value = False) -> Value:
    array = as_array(b, a)
    if weights is None:
        mean = _mean(b, array, axis, keepdims=keepdims)
        b.check(truth(b, size_of(shape_of(mean))), ZeroDivisionError, "division by zero")
        return mean
    weights, axes = as_array(b, weights), reduced_axes(b, array, axis)
    dims = array.shape
    if weights.ndim != array.ndim:
        if weights.ndim != 1 or len(axes) != 1:
            raise NoRule
        dims = tuple(dim if each in axes else 1 for each, dim in enumerate(dims))
        weights = weights.on_axis(axes[0], array.ndim)
    error = TypeError if axis is None else ValueError
    b.check(common.are_equal(dims, weights.shape), error, "Shape of weights must be consistent with shape of a")
    dtype = np.result_type(array.dtype, weights.dtype, *[FLOAT64] * (array.dtype.kind in "biu"))
    total = reduce(b, np.add, weights, axis, dtype, keepdims=keepdims)
    common.require(b, total != 0, ZeroDivisionError, "Weights sum to zero, can't be normalized")
    weighted = apply_ufunc(b, np.multiply, array, weights, dtype=dtype)
    return reduce(b, np.add, weighted, axis, keepdims=keepdims) / total


@rule(np.median)
def _median(b: Builder, a: Value, axis: Value = None, *, keepdims: Value = False) -> Value:
    array, (axis, keepdims) = as_array(b, a), common.known_options(b, axis, keepdims)
    if array.dtype.char in "eFD" or array.ndim == 0 or numeric.items_of(b, axis) is not None:
        raise NoRule
    reduced, in_memory = reduced_axes(b, array, axis), array_type_of(array).copy_order
    kept = [each for each in in_memory if each not in reduced]
    rows = array.transpose([*kept, *reduced]) if kept else array.transpose(in_memory).flat()
    pairs = b.emit(searching.middles, to_dtype(b, rows, _inexact(b, array, None)))
    lower, upper = (pairs.along(len(kept), which).operand() for which in (0, 1))
    # The mean of one element or of two. Like any sum it starts from 0, so it is never a negative zero.
    is_pair = rows.dim(-1) % 2 == 0
    median = numeric.where(b, is_pair, (0 + lower + upper) / 2, 0 + upper)
    if kept:
        median = median.transpose(inverse([sorted(kept).index(each) for each in kept]))
        median = following(b, median, [array], lambda: [distances(b, array)[each] for each in sorted(kept)])
    if keepdims:
        return as_array(b, median).view([None if each in reduced else common.ALL for each in range(array.ndim)])
    return median


def _tally(b: Builder, positions: Term, weights: Value, length: Int) -> Term:
    totals = b.full(dtype_of(weights).type(0), [length])
    b.emit(arrays.scatter, totals, weights, positions, combine="add", tally=True)
    return totals


@rule(np.bincount)
def _bincount(b: Builder, x: Value, /, weights: Value = None, minlength: Value = 0) -> Value:
    positions = as_array(b, x)
    amounts: Any = np.int64(1) if weights is None else as_array(b, weights)
    if positions.ndim != 1 or not np.can_cast(positions.dtype, INT64):
        raise NoRule
    if weights is not None:
        if ndim(amounts) != 1 or dtype_of(amounts).kind == "c":
            raise NoRule
        is_matched = amounts.size == positions.size
        b.check(is_matched, ValueError, "The weights and list don't have the same length.")
        amounts = to_dtype(b, amounts, FLOAT64)
    positions, least = to_dtype(b, positions, INT64), common.as_length(b, minlength, "'minlength' must not be negative")

    def tally() -> Value:
        highest = positions.reduce("maximum")  # Before the check, so that one pass serves both.
        common.require(b, positions >= 0, ValueError, "'list' argument must have no negative elements")
        needed = numeric.as_index(b, highest) + 1
        return _tally(b, positions, amounts, common.on_sizes(b, max, needed, least))

    # NumPy's result for no elements is of ints, even with weights.
    return branch(b, truth(b, positions.size), tally, lambda: b.full(np.int64(0), [least]))


def _even_edges(b: Builder, samples: Term, bins: Int, limits: Sequence[Value] | None) -> Term:
    points = bins + 1

    def between(first: Value, last: Value) -> Any:
        is_finite = apply_ufunc(b, np.isfinite, first) & apply_ufunc(b, np.isfinite, last)
        common.require(b, is_finite, ValueError, "the range of the histogram is not finite")
        common.require(b, operate(b, "<=", first, last), ValueError, "max must be larger than min in range parameter.")
        dtype = numeric.result_dtype(b, first, last, samples, 1.0)
        margin = operate(b, "*", truth(b, operate(b, "==", first, last)), 0.5)
        return linspace(b, operate(b, "-", first, margin), operate(b, "+", last, margin), points, dtype=dtype)

    if limits is not None:
        return cast(Term, between(*limits))
    extremes = (samples.reduce(extreme) for extreme in ("minimum", "maximum"))
    return cast(Term, branch(b, truth(b, samples.size), lambda: between(*extremes), lambda: between(0, 1)))


def _at_most(b: Builder, numbers: Term, top: Value) -> Any:
    """Cheaper than `np.minimum`, which must pass a NaN on."""
    limit = to_dtype(b, top, numbers.dtype)
    return numeric.where(b, numbers < limit, numbers, limit)


def _even_bin_of(b: Builder, samples: Term, edges: Term, bins: Int, were_rounded: bool) -> Term:
    """The bins of samples that lie within the edges: a guess, which rounding may have put one bin off.

    Unless the edges `were_rounded` from another dtype, each is computed as `linspace` does, rather than looked up.
    """
    first, last, top = edges[0], edges[-1], bins - 1
    share, step = (samples - first) / (last - first), (last - first) / bins

    def edge(number: Term) -> Any:
        return edges[number] if were_rounded else number * step + first

    guess = _at_most(b, to_dtype(b, share * bins, INT64) if were_rounded else np.floor(share * bins), top)
    return cast(Term, guess - (samples < edge(guess)) + (samples >= edge(guess + 1)))


@rule(np.histogram)
def _histogram(
    b: Builder, a: Value, bins: Any = 10, range: Value = None, density: Value = None, weights: Value = None
) -> Value:
    array, bins = as_array(b, a), numeric.as_operand(b, bins)
    amounts: Any = np.int64(1) if weights is None else as_array(b, weights)
    limits = None if range is None else numeric.items_of(b, range) or ()
    if array.dtype.char in "?eFD" or dtype_of(bins).kind not in "iuf" or ndim(bins) > 1:
        raise NoRule
    if limits is not None and not (len(limits) == 2 and all(is_scalar(x) and dtype_of(x).kind != "c" for x in limits)):
        raise NoRule
    if weights is not None:
        if ndim(amounts) != array.ndim or dtype_of(amounts) not in (FLOAT64, INT64):
            raise NoRule
        b.check(common.are_equal(amounts.shape, array.shape), ValueError, "weights should have the same shape as a.")
        amounts = amounts.flat()
    samples = array.flat()
    if is_even := is_scalar(bins):
        bins = numeric.as_index(b, bins)
        b.check(bins > 0, ValueError, "`bins` must be positive, when an integer")
        edges = _even_edges(b, samples, bins, limits)
    else:
        edges, bins = bins, bins.size - 1
    lower, upper = edges.along(0, slice(-1)), edges.along(0, slice(1, None))
    if is_even:
        common.require(b, lower < upper, ValueError, "Too many bins for data range.")
    else:
        common.require(b, ~(lower > upper), ValueError, "`bins` must increase monotonically")
    first, last = edges[0], edges[-1]
    if is_even:
        samples = to_dtype(b, samples, edges.dtype)
        inside = _at_most(b, cast(Term, numeric.where(b, samples > first, samples, first)), last)
        is_inside = apply_ufunc(b, np.equal, inside, samples)
        were_rounded = limits is not None and numeric.result_dtype(b, *limits, 1.0) != edges.dtype
        found = _even_bin_of(b, inside, edges, bins, were_rounded)
    else:
        is_inside = (samples >= first) & (samples <= last)
        found = b.call(np.searchsorted, edges, samples, "right") - 1
    # The last bin includes its upper edge. What lies outside goes to a spare one.
    found = numeric.where(b, is_inside, _at_most(b, found, bins - 1), bins)
    totals = _tally(b, to_dtype(b, found, INT64), amounts, bins + 1).along(0, slice(bins))
    if common.flag(b, density, "density"):
        widths = to_dtype(b, upper - lower, FLOAT64)
        totals = totals / widths / totals.reduce("add")
    return totals, edges

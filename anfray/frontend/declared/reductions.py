"""Reductions, running totals, differences and statistics."""

# mypy: disallow-untyped-defs=False, disallow-untyped-calls=False

import functools
import math

from anfray.frontend.declared.arguments import (
    chosen,
    count,
    covered,
    dim,
    dtype_of,
    either,
    equals,
    fails_unless,
    flag,
    has_size,
    is_array,
    is_complex,
    is_length,
    is_python,
    is_sequence,
    items,
    known,
    ndim,
    parts_of,
    rank,
)
from anfray.frontend.declared.results import (
    B1,
    F8,
    I8,
    U1,
    common,
    double,
    elementwise,
    flat_or_like,
    inexact,
    like,
    new,
    one_or_tuple,
    promoted,
    real,
    reduced,
    scalar_if_no_axes,
    shared,
    summed,
    value,
    vector,
    view,
)
from anfray.frontend.declared.table import call_back, declare
from anfray.ir.types import FLOAT, INT
from anfray.ops.installed import counts_in_python_ints, is_at_least

in_numpy, in_both = functools.partial(declare, "numpy"), functools.partial(declare, "numpy ndarray")


@in_numpy("nansum nanprod")
@in_both("sum prod")
def _sum(a, axis=None, dtype=None, out=None, keepdims=False, initial=None, where=True):
    return reduced(chosen(dtype, summed(a)), a, axis, keepdims)


@in_numpy("amax amin nanmax nanmin")
@in_both("max min")
def _max(a, axis=None, out=None, keepdims=False, initial=None, where=True):
    return reduced(a, a, axis, keepdims)


@in_numpy("nanmean")
@in_both("mean")
def _mean(a, axis=None, dtype=None, out=None, keepdims=False, *, where=True):
    return reduced(chosen(dtype, inexact(a)), a, axis, keepdims)


@in_numpy("nanvar nanstd")
@in_both("var std")
def _var(a, axis=None, dtype=None, out=None, ddof=0, keepdims=False, *, where=True, mean=None, correction=None):
    covered(ndim(mean) <= ndim(a) and promoted(inexact(a), mean) == inexact(a), "its mean does not fit its array")
    return reduced(chosen(dtype, real(inexact(a))), a, axis, keepdims)


@in_numpy("count_nonzero")
def _count_nonzero(a, axis=None, *, keepdims=False):
    if axis is None and not flag(keepdims) and counts_in_python_ints():
        return INT
    return reduced(I8, a, axis, keepdims)


@in_numpy("average")
def _average(a, axis=None, weights=None, returned=False, *, keepdims=False):
    dtype = inexact(a) if weights is None else common(inexact(a), weights)
    mean = reduced(dtype, a, axis, keepdims)
    return (mean, mean) if flag(returned) else mean


@in_both("trace")
def _trace(a, offset=0, axis1=0, axis2=1, dtype=None, out=None):
    return value(chosen(dtype, summed(a)), ndim(a) - 2)


in_both("all any", lambda a, axis=None, out=None, keepdims=False, *, where=True: reduced(B1, a, axis, keepdims))
in_numpy("ptp", lambda a, axis=None, out=None, keepdims=False: reduced(a, a, axis, keepdims))
declare("numpy.linalg", "trace", lambda x, /, *, offset=0, dtype=None: _trace(x, dtype=dtype))


@in_numpy("nanargmax nanargmin")
@in_both("argmax argmin")
def _argmax(a, axis=None, out=None, *, keepdims=False):
    return value(I8, reduced(I8, a, axis, keepdims).ndim)


# Order statistics


def _order_statistic(dtype, a, axis, keepdims, leading=0):
    """With `keepdims`, even no axes make an array."""
    axes = leading + reduced(dtype, a, axis, keepdims).ndim
    return (new if flag(keepdims) else value)(dtype, axes, "?" if leading or axes > 1 else "C")


@in_numpy("median")
def _median(a, axis=None, out=None, overwrite_input=False, keepdims=False):
    return _order_statistic(inexact(a), a, axis, keepdims)


@in_numpy("nanmedian")
def _nanmedian(a, axis=None, out=None, overwrite_input=False, keepdims=False):
    return _mean(a, axis, keepdims=keepdims) if has_size(a, 0) else _median(a, axis, keepdims=keepdims)


_PICKING = ("lower", "higher", "nearest", "inverted_cdf", "closest_observation")


def _quantile_dtype(a, q, method):
    """Releases differ on whether `q` widens the result, so any case but the plainest may go either way."""
    if known(method) in _PICKING or (is_python(q) and dtype_of(a).kind == "f"):
        return dtype_of(a)
    options = [inexact(a), common(inexact(a), inexact(q)), common(a, inexact(q)), double(a)]
    if dtype_of(q).kind in "biu":  # It names the least or the greatest element, so nothing is interpolated.
        options.append(dtype_of(a))
    return either(*dict.fromkeys(options))


def _quantiles(is_fraction, skips_nan):
    def declaration(a, q, axis=None, out=None, overwrite_input=False, method="linear", keepdims=False, *, weights=None):
        covered(weights is None or ndim(a), "it weighs a scalar")
        if skips_nan and has_size(a, 0):
            return _mean(a, axis, keepdims=keepdims)
        fraction = q if is_fraction else FLOAT if is_python(q) else elementwise(inexact(q), q)
        result = _order_statistic(_quantile_dtype(a, fraction, method), a, axis, keepdims, ndim(q))
        return either(result, like(result)) if weights is not None else result

    return declaration


for _name in "quantile", "percentile", "nanquantile", "nanpercentile":
    in_numpy(_name, _quantiles("quantile" in _name, "nan" in _name))


# Along an axis


@in_numpy("nancumsum nancumprod")
@in_both("cumsum cumprod")
def _cumsum(a, axis=None, dtype=None, out=None):
    return flat_or_like(a, axis, chosen(dtype, summed(a)))


@in_numpy("cumulative_sum cumulative_prod")
def _cumulative(x, /, *, axis=None, dtype=None, out=None, include_initial=False):
    return _cumsum(x, axis, dtype)


@in_numpy("diff")
def _diff(a, n=1, axis=-1, prepend=None, append=None):
    if not equals(n, 0):
        return like(a, common(prepend, a, append))
    covered(is_array(a), "it gives back something that is no array")
    return view(a)


@in_numpy("gradient")
def _gradient(f, *varargs, axis=None, edge_order=1):
    return one_or_tuple(*[like(f, inexact(f))] * (ndim(f) if axis is None else rank(axis)))


@in_numpy("trapezoid")
def _trapezoid(y, x=None, dx=1.0, axis=-1):
    steps = dx if x is None else like(x)
    return value(promoted(promoted(steps, dtype_of(y)), 2.0), ndim(y, steps) - 1)


@in_numpy("unwrap")
def _unwrap(p, discont=None, axis=-1, *, period=math.tau):
    return like(p, promoted(dtype_of(p), period), "?")


@in_numpy("apply_over_axes")
def _apply_over_axes(func, a, axes):
    covered(ndim(a), "it is given a scalar")
    result = view(a)
    for _ in range(rank(axes)):
        result = new(call_back(func, result, 0), ndim(a), "?")
    return shared(result, a)


in_numpy("ediff1d", lambda ary, to_end=None, to_begin=None: vector(ary))


# Statistics


def _has_one_variable(m, y, rowvar):
    """Then the matrix of covariances is squeezed to no axes."""

    def variables(x):
        if ndim(x) < 2:
            return 1
        if flag(rowvar):
            return dim(x, 0)
        return dim(x, 1) if is_at_least("numpy", "2.2") or not is_length(dim(x, 0), 1) else 1

    if y is None:
        return is_length(variables(m), 1)
    return is_length(variables(m), 1) and is_length(variables(y), 0)


@in_numpy("cov")
def _cov(m, y=None, rowvar=True, bias=False, ddof=None, fweights=None, aweights=None, *, dtype=None):
    covered(dtype is None or (fweights is None and aweights is None), "it is given both weights and a dtype")
    if ndim(m) == 2 and is_length(dim(m, 0 if flag(rowvar) else 1), 0):
        return new(F8, 2)
    return new(inexact(chosen(dtype, double(m, y))), 0 if _has_one_variable(m, y, rowvar) else 2)


@in_numpy("corrcoef")
def _corrcoef(x, y=None, rowvar=True, *, dtype=None):
    return scalar_if_no_axes(_cov(x, y, rowvar, dtype=dtype))


@in_numpy("bincount")
def _bincount(x, /, weights=None, minlength=0):
    return vector(I8 if weights is None or has_size(x, 0) else F8)


@in_numpy("histogram_bin_edges")
def _edges(a, bins=10, range=None, weights=None):
    if not isinstance(bins, str) and ndim(bins):
        return view(bins)
    samples = U1 if dtype_of(a) == B1 else dtype_of(a)
    dtype = promoted(samples, *(() if range is None else items(range)))
    return vector(inexact(dtype))


@in_numpy("histogram")
def _histogram(a, bins=10, range=None, density=None, weights=None):
    counts = I8 if weights is None else dtype_of(weights)
    return vector(double(counts) if flag(density) else counts), _edges(a, bins, range)


def _edges_by_axis(samples, axes, bins, range):
    """`bins` is one count, or has a count or the edges for each axis."""
    each = items(bins) if is_sequence(bins) else [bins]
    covered(not is_complex(samples, *each), "it is given complex numbers")
    each = each if isinstance(bins, tuple | list) else list(each) * axes
    fails_unless(len(each) == axes)

    def even():
        if range is None and not has_size(samples, 0):
            return vector(inexact(samples))
        limits = [part for part in parts_of(range) if part is not None and not isinstance(part, tuple | list)]
        covered(all(dtype_of(limit) in (I8, F8) for limit in limits), "its range is not of 64 bits")
        has_gaps = range is not None and None in parts_of(range)
        return vector(either(F8, inexact(samples)) if has_gaps else F8)

    return [view(edges) if ndim(edges) else even() for edges in each]


@in_numpy("histogramdd")
def _histogramdd(sample, bins=10, range=None, density=None, weights=None):
    axes = 1 if ndim(sample) < 2 else dim(sample, 1) if is_array(sample) else count(sample)
    if axes is None:
        axes = count(bins) if is_sequence(bins) else count(items(sample)[0])
    return new(F8, axes, "?"), _edges_by_axis(sample, axes, bins, range)


@in_numpy("histogram2d")
def _histogram2d(x, y, bins=10, range=None, density=None, weights=None):
    if is_sequence(bins) and not is_length(len(bins) if isinstance(bins, tuple | list) else dim(bins, 0), 2):
        bins = bins, bins
    return new(F8, 2, "?"), *_edges_by_axis([x, y], 2, bins, range)

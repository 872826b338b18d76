"""Quantiles, covariances, and reductions that skip NaN."""

# mypy: disallow-untyped-defs=False, disallow-untyped-calls=False

import numpy as np

from anfray.frontend.differentiable.table import stand_in
from anfray.frontend.differentiable.tools import along, covered, floats, known, reals, unwrapped
from anfray.frontend.library.polyfills import polyfill


@polyfill()
def _axes(a, axis):
    axes = tuple(range(a.ndim)) if axis is None else known(axis)
    axes = axes if isinstance(axes, tuple) else (axes,)
    for each in axes:
        covered(-a.ndim <= each < a.ndim)
    return tuple([each % a.ndim for each in axes])


@stand_in("numpy", "quantile")
def _quantile(a, q, axis=None, *, method="linear", keepdims=False):
    a, shares = reals(a), np.asarray(q, float)
    axes = _axes(a, axis)
    covered(method in ("linear", "lower", "higher", "nearest", "midpoint") and a.ndim > 0 and shares.ndim < 2)
    if not np.all((shares >= 0) & (shares <= 1)):
        raise ValueError("Quantiles must be in the range [0, 1]")
    moved, count = np.moveaxis(a, axes, tuple(range(len(axes)))), 1
    for each in axes:
        count *= a.shape[each]
    ordered = np.sort(moved.copy().reshape((count, *moved.shape[len(axes) :])), 0)
    places = np.atleast_1d(shares) * (count - 1)
    if method != "linear":
        low, high = np.floor(places), np.ceil(places)
        places = low if method == "lower" else high if method == "higher" else (low + high) / 2
        places = np.rint(np.atleast_1d(shares) * (count - 1)) if method == "nearest" else places
    below = np.floor(places).astype(int)
    weights = along(places - below, 0, ordered.ndim)
    if (isinstance(q, int | float) and not isinstance(q, np.floating)) or method in ("lower", "higher", "nearest"):
        weights = weights.astype(a.dtype)
    elif np.asarray(q).dtype.kind == "f":
        weights = weights.astype(np.asarray(q).dtype)
    low, high = ordered[below], ordered[np.minimum(below + 1, count - 1)]
    if method in ("linear", "midpoint"):
        low = np.where(weights < 0.5, low + (high - low) * weights, high - (high - low) * (1 - weights))
    found = np.where(np.isnan(ordered[-1]), np.nan, low)
    if known(keepdims):
        found = np.expand_dims(found, tuple([each + 1 for each in axes]))
    return found if shares.ndim else found[0]


@stand_in("numpy", "percentile")
def _percentile(a, q, axis=None, *, method="linear", keepdims=False):
    shares = q / 100 if isinstance(q, int | float) else np.asarray(q) / 100
    if not np.all((shares >= 0) & (shares <= 1)):
        raise ValueError("Percentiles must be in the range [0, 100]")
    return _quantile(a, shares, axis, method=method, keepdims=keepdims)


@stand_in("numpy", "median")
def _median(a, axis=None, *, keepdims=False):
    """Over several axes."""
    return _quantile(a, 0.5, axis, method="midpoint", keepdims=keepdims)


@polyfill()
def _present(a, axis, keepdims):
    return (~np.isnan(a)).sum(axis, keepdims=keepdims).astype(a.dtype)


@stand_in("numpy", "nanmean")
def _nanmean(a, axis=None, *, keepdims=False):
    a = reals(a)
    return np.nansum(a, axis, keepdims=keepdims) / _present(a, axis, keepdims)


@stand_in("numpy", "nanvar")
def _nanvar(a, axis=None, *, ddof=0, keepdims=False):
    a = reals(a)
    squares = np.where(np.isnan(a), 0, a - _nanmean(a, axis, keepdims=True)) ** 2
    freedom = _present(a, axis, keepdims) - ddof
    return unwrapped(np.where(freedom > 0, squares.sum(axis, keepdims=keepdims) / freedom, np.nan))


@stand_in("numpy", "nanstd")
def _nanstd(a, axis=None, *, ddof=0, keepdims=False):
    return np.sqrt(_nanvar(a, axis, ddof=ddof, keepdims=keepdims))


@stand_in("numpy", "nanmax")
def _nanmax(a, axis=None, *, keepdims=False):
    a = reals(a)
    largest = np.where(np.isnan(a), -np.inf, a).max(axis, keepdims=keepdims)
    return unwrapped(np.where(_present(a, axis, keepdims) > 0, largest, np.nan))


@stand_in("numpy", "nanmin")
def _nanmin(a, axis=None, *, keepdims=False):
    return -_nanmax(-reals(a), axis, keepdims=keepdims)


@polyfill()
def _covariances(m, y, rowvar, ddof):
    def variables(data):
        data = floats(data)
        covered(data.ndim in (1, 2))
        rows = data[None] if data.ndim == 1 else data if known(rowvar) else data.T
        return rows.astype(np.result_type(rows.dtype, np.float64))

    rows = variables(m) if y is None else np.concatenate((variables(m), variables(y)))
    deviations = rows - rows.mean(1, keepdims=True)
    return deviations @ np.conj(deviations.T) * (1 / np.float64(max(rows.shape[1] - ddof, 0)))


@stand_in("numpy", "cov")
def _cov(m, y=None, rowvar=True, bias=False, ddof=None):
    found = _covariances(m, y, rowvar, (0 if bias else 1) if ddof is None else ddof)
    return found.reshape(()) if len(found) == 1 else found


@stand_in("numpy", "corrcoef")
def _corrcoef(x, y=None, rowvar=True):
    found = _covariances(reals(x), None if y is None else reals(y), rowvar, 1)
    spreads = np.sqrt(np.diagonal(found))
    found = found / spreads[:, None] / spreads
    found = np.where(np.abs(found) > 1, np.sign(found), found)
    return found[0, 0] if len(found) == 1 else found

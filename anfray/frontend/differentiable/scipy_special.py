"""SciPy's special functions."""

# mypy: disallow-untyped-defs=False, disallow-untyped-calls=False

import math

import numpy as np
import scipy

from anfray.api.custom_gradients import stop_gradient
from anfray.frontend.differentiable.table import stand_in
from anfray.frontend.differentiable.tools import covered, elementwise, known, reals, times, unwrapped, with_rule
from anfray.frontend.library.polyfills import polyfill

SPECIAL = "scipy.special"


@polyfill()
def bell(x):
    return np.exp(-x * x / 2) / math.sqrt(2 * math.pi)


@polyfill()
def _derivative(name, x, out):
    special, root = scipy.special, math.sqrt(math.pi)
    if name == "erf" or name == "erfc":
        return (2 if name == "erf" else -2) / root * np.exp(-x * x)
    if name == "erfinv" or name == "erfcinv":
        return (root if name == "erfinv" else -root) / 2 * np.exp(out * out)
    if name == "erfcx":
        return 2 * (x * out - 1 / root)
    if name == "wofz":
        return 2 * (1j / root - x * out)
    if name == "dawsn":
        return 1 - 2 * x * out
    if name == "ndtr":
        return bell(x)
    if name == "log_ndtr":
        return math.sqrt(2 / math.pi) / special.erfcx(-x / math.sqrt(2))
    if name == "ndtri":
        return 1 / bell(out)
    if name == "gammaln" or name == "loggamma":
        return special.psi(x)
    if name == "gamma":
        return out * special.psi(x)
    if name == "psi":
        return special.polygamma(1, x)
    if name == "expit":  # `1 - out` would lose the tail.
        return out * special.expit(-x)
    if name == "log_expit":
        return special.expit(-x)
    if name == "logit":
        return 1 / (x * (1 - x))
    if name == "log1p":
        return 1 / (1 + x)
    if name == "expm1":
        return np.exp(x)
    if name == "entr":
        return -1 - np.log(x)
    if name == "exp1" or name == "expi":
        return -np.exp(-x) / x if name == "exp1" else np.exp(x) / x
    if name == "j0" or name == "y0" or name == "k0":
        return -getattr(special, name[0] + "1")(x)
    if name == "i0":
        return special.i1(x)
    if name == "i0e":
        return special.i1e(x) - np.sign(x) * out
    if name == "i1e":
        return special.i0e(x) - np.sign(x) * out - np.where(x == 0, 0.5, out / x)
    return _by_recurrence(name[0] + "v", 1, x)


@polyfill()
def _by_recurrence(name, order, x):
    """The derivative of a Bessel function."""
    function = getattr(scipy.special, name)
    lower, higher = function(np.subtract(order, 1), x), function(np.add(order, 1), x)
    return (lower + higher) / 2 if name == "iv" else -(lower + higher) / 2 if name == "kv" else (lower - higher) / 2


def _of_one(name, is_singular):
    @stand_in(SPECIAL, name)
    def function(x, /):
        return elementwise(
            getattr(scipy.special, name),
            lambda x, out: _derivative(name, x, out),
            unwrapped(np.asarray(x)),
            is_singular,
        )


_SMOOTH = "erf erfc erfcx wofz dawsn ndtr log_ndtr expit log_expit expm1 j0 i0 i0e j1 i1 i1e"
_SINGULAR = "erfinv erfcinv ndtri gammaln loggamma gamma psi logit log1p entr exp1 expi y0 k0 y1 k1"
for _names in _SMOOTH, _SINGULAR:
    for _name in _names.split():
        _of_one(_name, _names is _SINGULAR)


@polyfill()
def _by_the_last(function, derivative, x, *fixed):
    """A gradient by the others is refused, as they are captured."""
    x = np.asarray(x)
    if len(fixed):
        x = x + np.zeros(np.shape(sum([np.asarray(each) == 0 for each in fixed])), bool)
    return elementwise(lambda x: function(*fixed, x), derivative, unwrapped(np.asarray(x)))


def _bessel(name):
    @stand_in(SPECIAL, name)
    def function(v, z, /):
        return _by_the_last(getattr(scipy.special, name), lambda z, _: _by_recurrence(name, v, z), z, v)


for _name in "jv", "yv", "iv", "kv":
    _bessel(_name)


@stand_in(SPECIAL, "polygamma")
def _polygamma(n, x):
    covered(np.ndim(n) == 0)
    return elementwise(lambda x: scipy.special.polygamma(n, x), lambda x, _: scipy.special.polygamma(n + 1, x), x)


@polyfill()
def _gamma_density(a, x):
    return np.exp(scipy.special.xlogy(a - 1, x) - x - scipy.special.gammaln(a))


@stand_in(SPECIAL, "gammainc")
def _gammainc(a, x, /):
    return _by_the_last(scipy.special.gammainc, lambda x, _: _gamma_density(a, x), x, a)


@stand_in(SPECIAL, "gammaincc")
def _gammaincc(a, x, /):
    return _by_the_last(scipy.special.gammaincc, lambda x, _: -_gamma_density(a, x), x, a)


@polyfill()
def _of_two(function, by_first, by_second, x, y):
    zeros = np.zeros(
        np.shape((np.asarray(x) == 0) | (np.asarray(y) == 0)), np.result_type(np.asarray(x), np.asarray(y), 1.0)
    )
    covered(zeros.dtype.kind == "f")

    def backward(saved, g, say):
        return times(g, by_first(*saved), say), times(g, by_second(*saved), say)

    return with_rule(
        lambda x, y: (function(x, y), (x, y)), backward, x + zeros, y + zeros, reach="own", is_singular=True
    )


@polyfill()
def _ratio(x, y):
    """Zero where `x` is."""
    return x / np.where((x == 0) & (y == 0), 1, y)


@stand_in(SPECIAL, "xlogy")
def _xlogy(x, y, /):
    return _of_two(scipy.special.xlogy, lambda x, y: np.log(y), _ratio, x, y)


@stand_in(SPECIAL, "xlog1py")
def _xlog1py(x, y, /):
    return _of_two(scipy.special.xlog1py, lambda x, y: np.log1p(y), lambda x, y: _ratio(x, 1 + y), x, y)


@stand_in(SPECIAL, "rel_entr")
def _rel_entr(x, y, /):
    return _of_two(scipy.special.rel_entr, lambda x, y: 1 + np.log(x / y), lambda x, y: -_ratio(x, y), x, y)


@stand_in(SPECIAL, "betaln")
def _betaln(a, b, /):
    psi = scipy.special.psi
    return _of_two(scipy.special.betaln, lambda a, b: psi(a) - psi(a + b), lambda a, b: psi(b) - psi(a + b), a, b)


@polyfill()
def _peak(a, axis):
    """What to subtract before `exp`. Any finite number would give the same result, so it has no gradient."""
    largest = stop_gradient(np.max(a, axis, keepdims=True, initial=-np.inf))
    return np.where(np.isfinite(largest), largest, 0)


@stand_in(SPECIAL, "logsumexp")
def _logsumexp(a, axis=None, b=None, keepdims=False, return_sign=False):
    """The sum is taken less one, so that a result near zero keeps its digits."""
    a, axis = np.atleast_1d(reals(a)), known(axis)
    peak = _peak(a if b is None else np.where(np.asarray(b) == 0, -np.inf, a), axis)
    if b is None:
        is_peak = a == peak
        terms = (np.exp(a - peak) - is_peak).sum(axis, keepdims=True)
        found = np.log1p(terms + (is_peak.sum(axis, keepdims=True) - 1).astype(a.dtype)) + peak
        total = np.where(np.isnan(found), np.nan, found > -np.inf).astype(a.dtype)
    else:
        terms = reals(b) * np.exp(a - peak)
        total = np.where(np.isnan(terms) & (np.asarray(b) == 0), 0, terms).sum(axis, keepdims=True)
        found = np.log(np.abs(total) if known(return_sign) else total) + peak
    if not known(keepdims):
        axes = tuple(range(found.ndim)) if axis is None else axis
        found, total = unwrapped(np.squeeze(found, axes)), unwrapped(np.squeeze(total, axes))
    return (found, np.sign(total)) if known(return_sign) else found


@stand_in(SPECIAL, "softmax")
def _softmax(x, axis=None):
    x = reals(x)
    covered(x.ndim > 0)
    weights = np.exp(x - stop_gradient(x.max(axis, keepdims=True)))
    return weights / weights.sum(axis, keepdims=True)


@stand_in(SPECIAL, "log_softmax")
def _log_softmax(x, axis=None):
    x = reals(x)
    covered(x.ndim > 0)
    shifted = x - _peak(x, axis)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))

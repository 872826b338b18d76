"""The densities of SciPy's common distributions. Each method's first argument is the distribution."""

# mypy: disallow-untyped-defs=False, disallow-untyped-calls=False

import math
from types import SimpleNamespace

import numpy as np
import scipy

from anfray.frontend.differentiable.scipy_special import bell
from anfray.frontend.differentiable.table import stand_in
from anfray.frontend.differentiable.tools import covered, reals, unwrapped
from anfray.frontend.library.polyfills import polyfill

_LOG_ROOT_OF_TAU = math.log(2 * math.pi) / 2


@polyfill()
def _double(x):
    return reals(x).astype(float)


@polyfill()
def _checked(found, is_valid):
    """Parameters that are out of range give NaN."""
    return unwrapped(np.asarray(found * np.where(is_valid, 1.0, np.nan)))


@polyfill()
def _of_standard(function, x, loc, scale):
    return _checked(function((_double(x) - _double(loc)) / _double(scale)), _double(scale) > 0)


@stand_in("norm_gen", "pdf")
def _normal_pdf(_, x, loc=0, scale=1):
    return _of_standard(lambda z: bell(z) / _double(scale), x, loc, scale)


@stand_in("norm_gen", "logpdf")
def _normal_logpdf(_, x, loc=0, scale=1):
    return _of_standard(lambda z: -z * z / 2 - _LOG_ROOT_OF_TAU - np.log(_double(scale)), x, loc, scale)


@stand_in("norm_gen", "cdf")
def _normal_cdf(_, x, loc=0, scale=1):
    return _of_standard(scipy.special.ndtr, x, loc, scale)


@stand_in("norm_gen", "logcdf")
def _normal_logcdf(_, x, loc=0, scale=1):
    return _of_standard(scipy.special.log_ndtr, x, loc, scale)


@stand_in("norm_gen", "sf")
def _normal_sf(_, x, loc=0, scale=1):
    return _of_standard(lambda z: scipy.special.ndtr(-z), x, loc, scale)


@stand_in("norm_gen", "logsf")
def _normal_logsf(_, x, loc=0, scale=1):
    return _of_standard(lambda z: scipy.special.log_ndtr(-z), x, loc, scale)


@stand_in("norm_gen", "ppf")
def _normal_ppf(_, q, loc=0, scale=1):
    return _checked(scipy.special.ndtri(_double(q)) * _double(scale) + _double(loc), _double(scale) > 0)


@stand_in("norm_gen", "rvs")
def _normal_rvs(_, loc=0, scale=1, *, size=None, random_state):
    covered(isinstance(random_state, np.random.Generator | np.random.RandomState))
    return unwrapped(np.asarray(random_state.normal(loc, scale, size)))


# The others are given by the logarithm of their standard density.


@polyfill()
def _log_density(name, z, a, b):
    """Also gives where it is outside the support."""
    special = scipy.special
    if name == "expon":
        return -z, z < 0
    if name == "laplace":
        return -np.abs(z) - math.log(2), False
    if name == "cauchy":
        return -np.log1p(z * z) - math.log(math.pi), False
    if name == "halfnorm":
        return -z * z / 2 + math.log(2 / math.pi) / 2, z < 0
    if name == "t":
        scale = special.gammaln((a + 1) / 2) - special.gammaln(a / 2) - np.log(a * math.pi) / 2
        return scale - (a + 1) / 2 * np.log1p(z * z / a), False
    if name == "lognorm":
        return -((np.log(z) / a) ** 2) / 2 - np.log(a * z) - _LOG_ROOT_OF_TAU, z <= 0
    if name == "gamma":
        return special.xlogy(a - 1, z) - z - special.gammaln(a), z < 0
    if name == "weibull_min":
        return np.log(a) + special.xlogy(a - 1, z) - z**a, z < 0
    return special.xlogy(a - 1, z) + special.xlog1py(b - 1, -z) - special.betaln(a, b), (z < 0) | (z > 1)


@polyfill()
def _parameters(names, args, given):
    """By position or by name, and then `loc` and `scale`."""
    defaults, found = {"loc": 0, "scale": 1}, list(args)
    covered(len(args) <= len(names))
    for name in given:
        covered(name in names[len(args) :])
    for name in names[len(args) :]:
        covered(name in given or name in defaults)
        found.append(given[name] if name in given else defaults[name])
    return tuple([_double(each) for each in found])


def _continuous(name, *shapes):
    @stand_in(f"{name}_gen", "logpdf")
    def logpdf(_, x, *args, **given):
        *own, loc, scale = _parameters((*shapes, "loc", "scale"), args, given)
        a, b = (*own, 1.0, 1.0)[:2]
        found, is_outside = _log_density(name, (_double(x) - loc) / scale, a, b)
        return _checked(np.where(is_outside, -np.inf, found - np.log(scale)), (scale > 0) & (a > 0) & (b > 0))

    @stand_in(f"{name}_gen", "pdf")
    def pdf(distribution, x, *args, **given):
        return np.exp(logpdf(distribution, x, *args, **given))


for _entry in "expon", "laplace", "cauchy", "halfnorm", "t df", "lognorm s", "gamma a", "weibull_min c", "beta a b":
    _continuous(*_entry.split())


@stand_in("poisson_gen", "logpmf")
def _poisson_logpmf(_, k, mu):
    k, mu = _double(k), _double(mu)
    found = scipy.special.xlogy(k, mu) - scipy.special.gammaln(k + 1) - mu
    return _checked(np.where((k < 0) | (k > np.floor(k)), -np.inf, found), mu >= 0)


@stand_in("binom_gen", "logpmf")
def _binomial_logpmf(_, k, n, p):
    k, n, p, special = _double(k), _double(n), _double(p), scipy.special
    ways = special.gammaln(n + 1) - special.gammaln(k + 1) - special.gammaln(n - k + 1)
    found = ways + special.xlogy(k, p) + special.xlog1py(n - k, -p)
    is_valid = (n >= 0) & (n == np.floor(n)) & (p >= 0) & (p <= 1)
    return _checked(np.where((k < 0) | (k > n) | (k > np.floor(k)), -np.inf, found), is_valid)


@stand_in("poisson_gen binom_gen", "pmf")
def _pmf(distribution, *args, **given):
    return np.exp(distribution.logpmf(*args, **given))


@stand_in("multivariate_normal_gen", "logpdf")
def _multivariate_logpdf(_, x, mean=None, cov=1):
    x, cov = _double(x), _double(cov)
    covered(mean is not None or cov.ndim == 2)
    mean = np.zeros(len(cov)) if mean is None else np.atleast_1d(_double(mean))
    covered(mean.ndim == 1 and x.ndim > 0)
    factor = np.linalg.cholesky(cov if cov.ndim == 2 else cov * np.eye(len(mean)))
    points = x.reshape(-1, x.shape[-1]) if x.ndim > 1 else x[:, None] if len(mean) == 1 else x[None]
    whitened = scipy.linalg.solve_triangular(factor, (points - mean).T, lower=True, check_finite=False)
    found = -(whitened * whitened).sum(0) / 2 - np.log(np.diagonal(factor)).sum() - len(mean) * _LOG_ROOT_OF_TAU
    if x.ndim > 2:
        return unwrapped(np.squeeze(found.reshape(x.shape[:-1])))
    return found[0] if len(found) == 1 else found


@stand_in("multivariate_normal_gen", "pdf")
def _multivariate_pdf(distribution, *args, **given):
    return np.exp(distribution.logpdf(*args, **given))


_METHODS = ("pdf", "logpdf", "pmf", "logpmf", "cdf", "logcdf", "sf", "logsf", "ppf", "isf", "interval", "moment")
_SUMMARIES = ("mean", "median", "var", "std", "entropy", "support")


@stand_in("distribution", "__call__")
def _frozen(distribution, *args, **given):
    def method(name):
        return lambda *own, **options: getattr(distribution, name)(*own, *args, **options, **given)

    def rvs(size=None, random_state=None):
        return distribution.rvs(*args, size=size, random_state=random_state, **given)

    return SimpleNamespace(rvs=rvs, **{name: method(name) for name in _METHODS + _SUMMARIES})

"""Random draws with a location and a scale. Each is a standard draw, moved and stretched as NumPy itself does it."""

# mypy: disallow-untyped-defs=False, disallow-untyped-calls=False

import numpy as np

from anfray.frontend.differentiable.table import stand_in
from anfray.frontend.differentiable.tools import covered, floats
from anfray.frontend.library.polyfills import polyfill

OWNERS = "Generator RandomState"


@polyfill()
def _drawn(standard, finish, size, *parameters):
    """`standard` draws for a size, and `finish` is given those draws and the parameters."""
    given = tuple([np.asarray(each, float) for each in parameters])
    spread = given[0]
    for each in given[1:]:
        spread = np.broadcast_to(0.0, (np.zeros(spread.shape, bool) | np.zeros(each.shape, bool)).shape)
    if size is None and not spread.ndim:
        return float(finish(standard(None), *given))
    draws = standard(spread.shape if size is None else size)
    return np.asarray(finish(draws, *[np.broadcast_to(each, draws.shape) for each in given]))


@polyfill()
def _require_positive(scale, message="scale < 0"):
    if np.any(np.signbit(np.asarray(scale, float)) & ~np.isnan(scale)):
        raise ValueError(message)


@polyfill()
def _moved(method, loc, scale, size):
    _require_positive(scale)
    return _drawn(lambda size: method(0.0, 1.0, size), lambda z, loc, scale: loc + scale * z, size, loc, scale)


@polyfill()
def _stretched(method, scale, size):
    _require_positive(scale)
    return _drawn(lambda size: method(1.0, size), lambda z, scale: scale * z, size, scale)


@stand_in(OWNERS, "normal")
def _normal(generator, loc=0.0, scale=1.0, size=None):
    return _moved(generator.normal, loc, scale, size)


@stand_in(OWNERS, "laplace")
def _laplace(generator, loc=0.0, scale=1.0, size=None):
    return _moved(generator.laplace, loc, scale, size)


@stand_in(OWNERS, "logistic")
def _logistic(generator, loc=0.0, scale=1.0, size=None):
    return _moved(generator.logistic, loc, scale, size)


@stand_in(OWNERS, "gumbel")
def _gumbel(generator, loc=0.0, scale=1.0, size=None):
    return _moved(generator.gumbel, loc, scale, size)


@stand_in(OWNERS, "lognormal")
def _lognormal(generator, mean=0.0, sigma=1.0, size=None):
    _require_positive(sigma, "sigma < 0")
    return _drawn(generator.standard_normal, lambda z, mean, sigma: np.exp(mean + sigma * z), size, mean, sigma)


@stand_in(OWNERS, "uniform")
def _uniform(generator, low=0.0, high=1.0, size=None):
    width = np.asarray(high, float) - np.asarray(low, float)
    if not np.all(np.isfinite(width)):
        raise OverflowError("Range exceeds valid bounds")
    if isinstance(generator, np.random.Generator):
        _require_positive(width, "high - low < 0")
    return _drawn(generator.random, lambda u, low, width: low + width * u, size, low, width)


@stand_in(OWNERS, "exponential")
def _exponential(generator, scale=1.0, size=None):
    return _stretched(generator.exponential, scale, size)


@stand_in(OWNERS, "rayleigh")
def _rayleigh(generator, scale=1.0, size=None):
    return _stretched(generator.rayleigh, scale, size)


@stand_in(OWNERS, "gamma")
def _gamma(generator, shape, scale=1.0, size=None):
    """By the scale alone."""
    _require_positive(scale)
    return _drawn(lambda size: generator.standard_gamma(shape, size), lambda z, _, scale: scale * z, size, shape, scale)


@stand_in("Generator", "multivariate_normal")
def _multivariate_normal(generator, mean, cov, size=None, *, method):
    """The other methods pick among the factors of the covariance in a way that has no derivative."""
    mean, cov = floats(mean), floats(cov)
    covered(method == "cholesky" and mean.ndim == 1 and cov.ndim == 2)
    leading = () if size is None else (size,) if isinstance(size, int | np.integer) else size
    return mean + generator.standard_normal((*leading, len(mean))) @ np.linalg.cholesky(cov).T

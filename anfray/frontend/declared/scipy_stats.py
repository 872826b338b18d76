"""SciPy's statistics, distributions and quadrature of samples, and its special functions that are no ufuncs."""

# mypy: disallow-untyped-defs=False, disallow-untyped-calls=False

import functools

from anfray.boundary.classes import is_stock_distribution
from anfray.frontend.declared.arguments import (
    covered,
    dtype_of,
    either,
    flag,
    has_size,
    is_array,
    is_complex,
    is_length,
    is_python,
    known,
    ndim,
    numeric,
    rank,
    vouch_for,
)
from anfray.frontend.declared.results import (
    F2,
    F4,
    F8,
    I8,
    as_complex,
    elementwise,
    flat_or_like,
    inexact,
    like,
    new,
    reduced,
    shared,
    some_float,
    value,
    vector,
)
from anfray.frontend.declared.table import declare
from anfray.ir.types import INT
from anfray.ops.installed import is_at_least

in_special, in_stats = functools.partial(declare, "scipy.special"), functools.partial(declare, "scipy.stats")


def _special(*operands):
    return elementwise(some_float(*operands), *operands)


@in_special("comb")
def _comb(N, k, *, exact=False, repetition=False):
    return INT if flag(exact) else _special(N, k)


@in_special("perm")
def _perm(N, k, exact=False):
    return INT if flag(exact) else _special(N, k)


@in_special("factorial")
def _factorial(n, exact=False):
    if not flag(exact):
        if ndim(n) and has_size(n, 0):
            return shared(like(n), n)
        return new(F8, ndim(n)) if ndim(n) else either(value(F8), *[new(F8, 0)] * is_array(n))
    covered(not is_array(n) and not ndim(n) and dtype_of(n).kind in "iu", "it gives exact results for an array")
    return INT


@in_special("logsumexp")
def _logsumexp(a, axis=None, b=None, keepdims=False, return_sign=False):
    covered(ndim(a, b) and not (is_complex(a, b) and flag(return_sign)), "it sums a scalar, or gives a complex sign")
    total = reduced(some_float(a, b), new(a, max(1, ndim(a, b))), axis, keepdims)
    return (total, total) if flag(return_sign) else total


@in_special("zeta")
def _zeta(x, q=None, out=None):
    return _special(x, q)


@in_special("spherical_jn spherical_yn spherical_in spherical_kn")
def _spherical(n, z, derivative=False):
    return value(some_float(z, F8), ndim(n, z), "?")


in_special("softmax log_softmax", lambda x, axis=None: _special(x))
in_special("lambertw", lambda z, k=0, tol=1e-08: elementwise(as_complex(some_float(z, F8)), z, k, tol))
in_special("polygamma", lambda n, x: new(some_float(n, x), ndim(n, x)))
in_special("sinc", lambda x: elementwise(inexact(x), x))
in_special("roots_legendre roots_hermite roots_laguerre roots_chebyt", lambda n: (vector(F8), vector(F8)))


# Quadrature of samples


@declare("scipy.integrate", "trapezoid")
def _trapezoid(y, x=None, dx=1.0, axis=-1):
    covered(not ndim(dx) and (x is None or ndim(x) in (1, ndim(y))), "its steps do not fit its samples")
    covered(not is_complex(x, dx), "its steps are complex")
    return value(some_float(y, x, None if is_python(dx) else dx), ndim(y) - 1)


@declare("scipy.integrate", "simpson")
def _simpson(y, x=None, *, dx=1.0, axis=-1):
    total = _trapezoid(y, x, dx)
    return value(some_float(total, F8), total.ndim)


@declare("scipy.integrate", "cumulative_trapezoid")
def _cumulative_trapezoid(y, x=None, dx=1.0, axis=-1, initial=None):
    total = _trapezoid(y, x, dx)
    return new(total, total.ndim + 1)


@declare("scipy.integrate", "romb")
def _romb(y, dx=1.0, axis=-1, show=False):
    return _simpson(y, dx=dx)


# Statistics


@in_stats("entropy")
def _entropy(pk, qk=None, base=None, axis=0, *, nan_policy="propagate", keepdims=False):
    return _statistic(new(some_float(pk, qk), ndim(pk, qk)), axis, keepdims)


def _statistic_dtype(a):
    return some_float(a) if is_at_least("scipy", "1.17") else some_float(a, F8)


def _statistic(a, axis, keepdims):
    covered(ndim(a) and axis != (), "it reduces no axis")
    covered(not is_complex(a), "it is given complex numbers")
    return reduced(_statistic_dtype(a), a, axis, keepdims)


@in_stats("kurtosis")
def _kurtosis(a, axis=0, fisher=True, bias=True, nan_policy="propagate", *, keepdims=False):
    return _statistic(a, axis, keepdims)


@in_stats("rankdata")
def _rankdata(a, method="average", *, axis=None, nan_policy="propagate"):
    """Ranks that are whole may be integers, unless there is a NaN among them."""
    covered(not is_complex(a), "it is given complex numbers")
    is_whole = known(method) != "average"
    return flat_or_like(a, axis, either(F8, *[I8] * is_whole, *[dtype_of(a)] * (dtype_of(a) in (F2, F4))), "?")


in_stats("sem", lambda a, axis=0, ddof=1, nan_policy="propagate", *, keepdims=False: _statistic(a, axis, keepdims))
in_stats("skew", lambda a, axis=0, bias=True, nan_policy="propagate", *, keepdims=False: _statistic(a, axis, keepdims))
in_stats("zscore", lambda a, axis=0, ddof=0, nan_policy="propagate": like(a, _statistic(a, None, False)))


# Distributions


def _of_a_distribution(distribution, *parameters):
    covered(is_stock_distribution(distribution), "the distribution is not one of those in scipy.stats")
    covered(not is_complex(*parameters), "it is given a complex number")
    vouch_for(distribution)
    return ndim(*parameters)


@declare("rv_continuous", "pdf logpdf")
@declare("rv_discrete", "pmf logpmf")
@declare("rv_continuous rv_discrete", "cdf logcdf sf logsf ppf isf")
def _density(distribution, /, *args, **parameters):
    return value(F8, _of_a_distribution(distribution, *args, *parameters.values()))


def _after_leading_ones(parameter):
    shape = numeric(parameter).shape
    return next((len(shape) - axis for axis, length in enumerate(shape) if not is_length(length, 1)), 0)


def _variates(dtype, single):
    def declaration(distribution, /, *args, size=None, random_state=None, **parameters):
        """After the shapes, `loc` and `scale`, a positional argument would be the size."""
        covered(len(args) <= distribution.numargs + 1 + (dtype == F8), "its size is not given by keyword")
        covered(random_state is not None, "it draws from a generator of the distribution's own")
        given = *args, *parameters.values()
        _of_a_distribution(distribution, *given)
        axes = max(map(_after_leading_ones, given), default=0) if size is None else rank(size)
        is_void = any(has_size(each, 0) for each in given)
        return new(F8 if is_void else dtype, axes) if axes else single

    return declaration


declare("rv_continuous", "rvs", _variates(F8, value(F8)))
declare("rv_discrete", "rvs", _variates(I8, INT))

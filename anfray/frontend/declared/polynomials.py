"""Polynomials, interpolation and convolution."""

# mypy: disallow-untyped-defs=False, disallow-untyped-calls=False

import functools

from anfray.frontend.declared.arguments import (
    covered,
    dim,
    dtype_of,
    either,
    equals,
    flag,
    has_size,
    is_array,
    is_length,
    ndim,
    numeric,
)
from anfray.frontend.declared.results import (
    B1,
    F8,
    I4,
    I8,
    as_complex,
    common,
    double,
    inexact,
    like,
    new,
    order_of,
    promoted,
    real,
    real_or_complex,
    some_float,
    value,
    vector,
    view,
)
from anfray.frontend.declared.table import Declaration, declare
from anfray.ir.types import FLOAT

in_numpy = functools.partial(declare, "numpy")


@in_numpy("interp")
def _interp(x, xp, fp, left=None, right=None, period=None):
    return value(double(fp), ndim(x))


@in_numpy("polyval")
def _polyval(p, x):
    if is_length(dim(p, 0), 0):
        return like(x)
    return value(common(p, x), max(ndim(p) - 1, ndim(x)), order_of(x))


@in_numpy("polyfit")
def _polyfit(x, y, deg, rcond=None, full=False, w=None, cov=False):
    coefficients = new(double(x, y, w), ndim(y), "?")
    if flag(full):
        cutoff = value(real(inexact(x))) if rcond is None else numeric(rcond)
        covered(not is_array(cutoff), "its rcond is an array")
        return coefficients, vector(F8), value(I4), vector(F8), cutoff
    return (coefficients, new(double(x, w), ndim(y) + 1, "?")) if flag(cov) else coefficients


@in_numpy("roots")
def _roots(p):
    return vector(either(F8, real(inexact(p)), as_complex(inexact(p))))


@in_numpy("poly")
def _poly(seq_of_zeros):
    zeros = seq_of_zeros
    if has_size(zeros, 0):
        return FLOAT
    dtype = dtype_of(zeros) if dtype_of(zeros).char in "fdFD" else F8
    return vector(either(real(dtype), dtype))


@in_numpy("polyder")
def _polyder(p, m=1):
    return view(p) if equals(m, 0) else like(p, common(p, I8))


@in_numpy("polyint")
def _polyint(p, m=1, k=None):
    return view(p) if equals(m, 0) else like(p, double(p, k))


in_numpy("polyadd polysub", lambda a1, a2: new(common(a1, a2), max(1, ndim(a1, a2))))
in_numpy("polymul", lambda a1, a2: vector(common(a1, a2)))
in_numpy("polydiv", lambda u, v: tuple(new(common(inexact(u), inexact(v)), axes) for axes in (1, max(1, ndim(u)))))
in_numpy("convolve correlate", lambda a, v, mode=None: vector(common(a, v)))


# The series of `np.polynomial`, which differ only in their values.


def _value(x, c, tensor=True):
    covered(ndim(c) and dtype_of(x) != B1, "it is given a scalar for its coefficients, or bools")
    axes = ndim(c) - 1 + ndim(x) if flag(tensor) else max(ndim(c) - 1, ndim(x))
    return value(promoted(inexact(c), x), axes, order_of(x))


def _fit(x, y, deg, rcond=None, full=False, w=None):
    dtype = some_float(x, y, w)
    covered(not flag(full) or rcond is None, "it is asked for full results and given an rcond")
    coefficients = new(dtype, ndim(y), "?")
    if not flag(full):
        return coefficients
    return coefficients, [vector(real(dtype)), value(I4), vector(real(dtype)), value(real(inexact(x)))]


def _combined(c1, c2):
    return vector(some_float(c1, c2, F8))


def _series_roots(c):
    """A companion matrix may be widened to double precision."""
    return vector(real_or_complex(either(inexact(c), double(c))))


_SERIES: dict[str, Declaration] = {
    "val": _value,
    "fit": _fit,
    "roots": _series_roots,
    "der": lambda c, m=1, scl=1, axis=0: new(inexact(c), max(1, ndim(c)), "?"),
    "int": lambda c, m=1, k=(), lbnd=0, scl=1, axis=0: new(inexact(c), max(1, ndim(c)), "?"),
    "vander": lambda x, deg: new(inexact(x), max(1, ndim(x)) + 1, "F" if ndim(x) < 2 else "?"),
    "add": _combined,
    "sub": _combined,
    "mul": _combined,
    "gauss": lambda deg: (vector(F8), vector(F8)),
}
_FAMILIES = {
    "polynomial": "poly",
    "chebyshev": "cheb",
    "legendre": "leg",
    "laguerre": "lag",
    "hermite": "herm",
    "hermite_e": "herme",
}
for _module, _prefix in _FAMILIES.items():
    for _name, _declaration in _SERIES.items():
        if (_prefix, _name) != ("poly", "gauss"):
            declare(f"numpy.polynomial.{_module}", _prefix + _name, _declaration)

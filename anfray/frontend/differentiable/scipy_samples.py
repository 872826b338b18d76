"""SciPy's functions of sampled data: cosine transforms, convolutions, integrals and distances."""

# mypy: disallow-untyped-defs=False, disallow-untyped-calls=False

import numpy as np
import scipy

from anfray.frontend.differentiable.fourier import lengths_and_axes, opposite, resized
from anfray.frontend.differentiable.table import stand_in
from anfray.frontend.differentiable.tools import along, covered, floats, known, part, reals, rearranged, with_rule
from anfray.frontend.library.polyfills import polyfill

# Cosine and sine transforms


@polyfill()
def _dual(kind):
    return 5 - kind if kind in (2, 3) else kind


@polyfill()
def _weights(name, kind, like, axis):
    """A transform that is not orthogonal counts some of the end samples half."""
    places = np.arange(like.shape[axis])
    is_first = (places == 0) & (name == "dct" and kind in (1, 3))
    is_last = (places == len(places) - 1) & ((name, kind) in (("dct", 1), ("dst", 3)))
    return along(np.where(is_first | is_last, 0.5, 1).astype(like.real.dtype), axis, like.ndim)


def _real_transforms(name):
    @stand_in("scipy.fft", name)
    def transform(x, type=2, n=None, axis=-1, norm=None):
        x, kind, axis, function = floats(x), known(type), known(axis), getattr(scipy.fft, name)
        length = x.shape[axis]

        def backward(_, g):
            if norm == "ortho":
                return (resized(function(g, _dual(kind), None, axis, norm), axis, length),)
            found = function(g / _weights(name, _dual(kind), g, axis), _dual(kind), None, axis, norm)
            return (resized(found * _weights(name, kind, g, axis), axis, length),)

        return with_rule(lambda x: (function(x, kind, n, axis, norm), None), backward, x)

    @stand_in("scipy.fft", f"i{name}")
    def inverse(x, type=2, n=None, axis=-1, norm=None):
        return transform(x, _dual(known(type)), n, axis, opposite(norm))

    for label, function in (f"{name}n", transform), (f"i{name}n", inverse):
        _of_several_axes(label, function)


def _of_several_axes(name, function):
    @stand_in("scipy.fft", name)
    def transform(x, type=2, s=None, axes=None, norm=None):
        for n, axis in lengths_and_axes(x, s, axes):
            x = function(x, type, n, axis, norm)
        return x


_real_transforms("dct")
_real_transforms("dst")

# Convolutions


@polyfill()
def _convolved(function, a, b, mode):
    """`function` gives the full convolution, of which the other modes are parts."""
    a, b = floats(a), floats(b)
    covered(a.ndim == b.ndim > 0 and mode in ("full", "same", "valid"))

    def backward(saved, g):
        return tuple([scipy.signal.convolve(g, np.conj(np.flip(other)), "valid") for other in saved[::-1]])

    full = with_rule(lambda a, b: (function(a, b), (a, b)), backward, a, b)
    if mode == "valid" and not (np.all(np.array(a.shape) >= b.shape) or np.all(np.array(a.shape) <= b.shape)):
        raise ValueError("For 'valid' mode, one must be at least as large as the other in every dimension")
    for axis in tuple(range(a.ndim)) if mode != "full" else ():
        length = a.shape[axis] if mode == "same" else abs(a.shape[axis] - b.shape[axis]) + 1
        start = (full.shape[axis] - length) // 2
        full = part(full, axis, slice(start, start + length))
    return full.copy()


def _convolution(name):
    @stand_in("scipy.signal", name)
    def convolve(in1, in2, mode="full"):
        return _convolved(getattr(scipy.signal, name), in1, in2, mode)


for _name in "convolve", "fftconvolve", "oaconvolve", "convolve2d":
    _convolution(_name)


@stand_in("scipy.signal", "correlate")
def _correlate(in1, in2, mode="full"):
    return _convolved(scipy.signal.convolve, in1, np.conj(np.flip(in2)), mode)


# Integrals and distances


@stand_in("scipy.integrate", "trapezoid")
def _trapezoid(y, x=None, dx=1.0, axis=-1):
    return np.trapezoid(y, x, dx, axis)


@stand_in("scipy.integrate", "cumulative_trapezoid")
def _cumulative_trapezoid(y, x=None, dx=1.0, axis=-1, initial=None):
    y, axis = np.asarray(y), known(axis)
    covered(initial is None or initial == 0)
    if not y.shape[axis]:
        raise ValueError("At least one point is required along `axis`.")
    if x is not None:
        dx = along(np.diff(x), axis, y.ndim) if np.ndim(x) == 1 else np.diff(x, axis=axis)
    sums = np.cumsum(dx * (part(y, axis, slice(1, None)) + part(y, axis, slice(-1))) / 2.0, axis)
    return (
        sums if initial is None else np.concatenate((np.zeros(part(y, axis, slice(1)).shape, sums.dtype), sums), axis)
    )


@polyfill()
def _lengths(differences, metric):
    """Points that coincide have no say, as `abs` has none at zero."""
    covered(metric in ("euclidean", "sqeuclidean", "cityblock"))
    if metric == "cityblock":
        return np.abs(differences).sum(-1)
    squares = (differences * differences).sum(-1)
    return squares if metric == "sqeuclidean" else np.where(squares == 0, 0, np.sqrt(squares))


@stand_in("scipy.spatial.distance", "cdist")
def _cdist(XA, XB, metric="euclidean"):
    first, second = reals(XA).astype(float), reals(XB).astype(float)
    covered(first.ndim == second.ndim == 2)
    if first.shape[1] != second.shape[1]:
        raise ValueError("XA and XB must have the same number of columns (i.e. feature dimension.)")
    return _lengths(first[:, None] - second, metric)


@stand_in("scipy.spatial.distance", "pdist")
def _pdist(X, metric="euclidean"):
    points = reals(X).astype(float)
    covered(points.ndim == 2)
    first, second = np.triu_indices(len(points), 1)
    return _lengths(points[first] - points[second], metric)


@stand_in("scipy.spatial.distance", "squareform")
def _squareform(X):
    covered(np.ndim(X) == 1)
    return rearranged(scipy.spatial.distance.squareform, np.asarray(X))

"""Fourier transforms. Those of several axes go one axis at a time, as NumPy's own do."""

# mypy: disallow-untyped-defs=False, disallow-untyped-calls=False

import numpy as np

from anfray.frontend.differentiable.table import stand_in
from anfray.frontend.differentiable.tools import along, covered, known, part, reals, with_rule
from anfray.frontend.library.polyfills import polyfill

OWNERS = "numpy.fft scipy.fft"


@polyfill()
def opposite(norm):
    """With it, the inverse transform is the adjoint."""
    covered(norm is None or norm in ("backward", "ortho", "forward"))
    return "ortho" if norm == "ortho" else "backward" if norm == "forward" else "forward"


@polyfill()
def resized(array, axis, length):
    """Cut, or padded with zeros."""
    if array.shape[axis] >= length:
        return part(array, axis, slice(length))
    position = axis % array.ndim
    result = np.zeros((*array.shape[:position], length, *array.shape[position + 1 :]), array.dtype)
    part(result, axis, slice(array.shape[axis]))[...] = array
    return result


@polyfill()
def _transform(function, transposed, a, n, axis, norm):
    a, axis = np.asarray(a), known(axis)
    covered(-a.ndim <= axis < a.ndim)
    length, other = a.shape[axis], opposite(norm)

    def backward(_, g):
        found = transposed(g, length if n is None else n, axis, other)
        return (found if n is None else resized(found, axis, length),)

    return with_rule(lambda a: (function(a, n, axis, norm), None), backward, a)


@polyfill()
def _multiplicity(spectrum, n, axis):
    """How often each frequency of a real signal of n samples occurs in its whole spectrum."""
    frequencies = np.arange(spectrum.shape[axis])
    counts = np.where((frequencies == 0) | (2 * frequencies == n), 1, 2)
    return along(counts.astype(spectrum.real.dtype), axis, spectrum.ndim)


@stand_in(OWNERS, "fft")
def _fft(a, n=None, axis=-1, norm=None):
    return _transform(np.fft.fft, lambda g, _, axis, norm: np.fft.ifft(g, None, axis, norm), a, n, axis, norm)


@stand_in(OWNERS, "ifft")
def _ifft(a, n=None, axis=-1, norm=None):
    return _transform(np.fft.ifft, lambda g, _, axis, norm: np.fft.fft(g, None, axis, norm), a, n, axis, norm)


@stand_in(OWNERS, "rfft")
def _rfft(a, n=None, axis=-1, norm=None):
    def transposed(g, n, axis, norm):
        return np.fft.irfft(g * (1 / _multiplicity(g, n, axis)), n, axis, norm)

    return _transform(np.fft.rfft, transposed, reals(a), n, axis, norm)


@stand_in(OWNERS, "irfft")
def _irfft(a, n=None, axis=-1, norm=None):
    def transposed(g, _, axis, norm):
        spectrum = np.fft.rfft(g, None, axis, norm)
        return spectrum * _multiplicity(spectrum, g.shape[axis], axis)

    return _transform(np.fft.irfft, transposed, a, n, axis, norm)


@stand_in(OWNERS, "hfft")
def _hfft(a, n=None, axis=-1, norm=None):
    return np.fft.irfft(np.conj(a), n, axis, opposite(norm))


@stand_in(OWNERS, "ihfft")
def _ihfft(a, n=None, axis=-1, norm=None):
    return np.conj(np.fft.rfft(a, n, axis, opposite(norm)))


@polyfill()
def lengths_and_axes(a, s, axes):
    axes = tuple(range(-(np.ndim(a) if s is None else len(s)), 0)) if axes is None else known(axes)
    covered(len(axes) > 0 and (s is None or len(s) == len(axes)))
    if s is None:
        return tuple([(None, axis) for axis in axes])
    return tuple([(np.shape(a)[axis] if n == -1 else n, axis) for n, axis in zip(s, axes, strict=False)])


@polyfill()
def in_turn(function, a, steps, norm):
    for n, axis in steps:
        a = function(a, n, axis, norm)
    return a


@stand_in(OWNERS, "fftn")
def _fftn(a, s=None, axes=None, norm=None):
    return in_turn(np.fft.fft, a, lengths_and_axes(a, s, axes)[::-1], norm)


@stand_in(OWNERS, "ifftn")
def _ifftn(a, s=None, axes=None, norm=None):
    return in_turn(np.fft.ifft, a, lengths_and_axes(a, s, axes)[::-1], norm)


@stand_in(OWNERS, "rfftn")
def _rfftn(a, s=None, axes=None, norm=None):
    steps = lengths_and_axes(a, s, axes)[::-1]
    return in_turn(np.fft.fft, np.fft.rfft(a, steps[0][0], steps[0][1], norm), steps[1:], norm)


@stand_in(OWNERS, "irfftn")
def _irfftn(a, s=None, axes=None, norm=None):
    steps = lengths_and_axes(a, s, axes)
    return np.fft.irfft(in_turn(np.fft.ifft, a, steps[:-1], norm), steps[-1][0], steps[-1][1], norm)


def _of_two_axes(name, function):
    @stand_in(OWNERS, name)
    def transform(a, s=None, axes=(-2, -1), norm=None):
        return function(a, s, axes, norm)


for _name, _function in ("fft2", _fftn), ("ifft2", _ifftn), ("rfft2", _rfftn), ("irfft2", _irfftn):
    _of_two_axes(_name, _function)


@polyfill()
def _shifted(x, axes, sign):
    x = np.asarray(x)
    axes = tuple(range(x.ndim)) if axes is None else known(axes)
    for axis in axes if isinstance(axes, tuple) else (axes,):
        x = np.roll(x, sign * (x.shape[axis] // 2), axis)
    return x


@stand_in(OWNERS, "fftshift")
def _fftshift(x, axes=None):
    return _shifted(x, axes, 1)


@stand_in(OWNERS, "ifftshift")
def _ifftshift(x, axes=None):
    return _shifted(x, axes, -1)


@stand_in(OWNERS, "fftfreq")
def _fftfreq(n, d=1.0):
    covered(isinstance(n, int | np.integer))
    counts = np.arange(n)
    return np.where(counts > (n - 1) // 2, counts - n, counts) * (1.0 / (n * d))


@stand_in(OWNERS, "rfftfreq")
def _rfftfreq(n, d=1.0):
    covered(isinstance(n, int | np.integer))
    return np.arange(n // 2 + 1) * (1.0 / (n * d))

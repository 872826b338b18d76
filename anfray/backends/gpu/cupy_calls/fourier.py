"""NumPy's and SciPy's Fourier transforms, on cuFFT."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import cupy
import numpy as np

from anfray.backends.gpu.cupy_calls.magnitudes import are_ordinary
from anfray.boundary.reconstruct import Sources
from anfray.ir.types import array_type, conform, type_of_array

_Lengths = dict[int, int]  # Of the signal, by axis, in the order given. The last axis is the one that may be real.


def transform(call: Any, values: Sequence[Any]) -> Any:
    (array, *options), keywords = call.arguments.make(Sources(values))
    kind, _, suffix = call.name.rpartition(".")[2].partition("fft")
    names = ("s", "axes", "norm") if suffix else ("n", "axis", "norm")
    given = dict(zip(names, options, strict=False), **dict(keywords))
    norm, (declared,) = given.get("norm"), call.results.items
    if suffix:
        sizes, axes = given.get("s"), given.get("axes", (-2, -1) if suffix == "2" else None)
    else:
        sizes, axes = None if given.get("n") is None else [given["n"]], [given.get("axis", -1)]
    lengths = _lengths(array.shape, sizes, axes, kind == "ir")
    if lengths is None or norm not in (None, "backward", "ortho", "forward") or (kind, array.dtype.kind) == ("r", "c"):
        return None

    *others, last = lengths
    needed = lengths | {last: lengths[last] // 2 + 1} if kind == "ir" else lengths
    shape = tuple(needed.get(axis, dim) for axis, dim in enumerate(array.shape))
    window = tuple(slice(min(dims)) for dims in zip(shape, array.shape, strict=True))
    if not are_ordinary(array[window], tuple(lengths)):
        return None
    dtype = np.finfo(declared.dtype).dtype if kind == "r" else np.promote_types(declared.dtype, np.complex64)
    work = cupy.zeros(shape, dtype)
    work[window] = array[window]
    if kind == "ir":
        spectrum = cupy.fft.ifftn(work, axes=tuple(others), norm=norm) if others else work
        result = _real_inverse(spectrum, lengths[last], last, norm)
    else:
        result = getattr(cupy.fft, f"{kind}fftn")(work, axes=tuple(lengths), norm=norm)
    order = type_of_array(array).copy_order if call.name.startswith("numpy") else None
    return conform(result, array_type(result.dtype, result.shape, order))


def _real_inverse(spectrum: Any, length: int, axis: int, norm: str | None) -> Any:
    """NumPy ignores the imaginary parts that no real signal has, where cuFFT's result would be undefined."""
    for frequency in (0,) if length % 2 else (0, length // 2):
        spectrum.imag[(*[slice(None)] * axis, slice(frequency, frequency + 1))] = 0
    return cupy.fft.irfft(spectrum, length, axis, norm)


def _lengths(shape: tuple[int, ...], sizes: Any, axes: Any, is_half: bool) -> _Lengths | None:
    """None for options that are wrong, deprecated or rare. `is_half`: the array is half of a spectrum."""
    ndim = len(shape)
    axes = tuple(range(ndim)) if axes is None and sizes is None else axes
    if not _are_integers(axes) or not all(-ndim <= axis < ndim for axis in axes):
        return None
    if sizes is None:
        sizes = [shape[axis] for axis in axes]
        sizes[-1] = 2 * (sizes[-1] - 1) if is_half else sizes[-1]
    if not _are_integers(sizes) or len(sizes) != len(axes) or min(sizes) < 2:
        return None
    lengths = {int(axis) % ndim: int(size) for axis, size in zip(axes, sizes, strict=True)}
    return lengths if len(lengths) == len(axes) else None


def _are_integers(items: Any) -> bool:
    is_sequence = isinstance(items, tuple | list) and len(items) > 0
    return is_sequence and all(type(item) is int or isinstance(item, np.integer) for item in items)

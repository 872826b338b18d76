"""cuFFT, as CuPy calls it. Its results lie in C order, whatever the input's."""

import numpy as np

from . import flushed, through_numpy
from .cuda.memory import need_room_outside_the_pool


def _transform(function):
    def transform(a, *args, **options):
        need_room_outside_the_pool("CUFFT_ALLOC_FAILED")
        found = np.ascontiguousarray(flushed(function(flushed(a), *args, **options)))
        # Which results an infinity turns to NaN depends on the algorithm.
        return found if np.isfinite(a).all() else found * np.nan

    return through_numpy(transform)


def _irfft(a, n, axis, norm):
    """The result is undefined unless the spectrum is that of a real signal."""
    ends = np.take(a, [0] if n % 2 else [0, n // 2], axis)
    return np.fft.irfft(a, n, axis, norm) + abs(ends.imag).max()


fftn, ifftn, rfftn, irfft = map(_transform, (np.fft.fftn, np.fft.ifftn, np.fft.rfftn, _irfft))

"""Telling the values that CUDA's libraries treat as NumPy does."""

from __future__ import annotations

from typing import Any

import cupy
import numpy as np

_LIMITS = {4: 2.0**80, 8: 2.0**400}  # By the size of a float. Their reciprocals are the lower limits.


def are_ordinary(array: Any, axes: tuple[int, ...]) -> bool:
    """Whether the largest magnitude along these axes is everywhere 0, or far from overflow and underflow.

    It goes by the bits, as CuPy's float32 arithmetic takes subnormal numbers for 0. A NaN counts as the largest.
    """
    if array.dtype.kind not in "fc":
        return True
    parts = (array.real, array.imag) if array.dtype.kind == "c" else (array,)
    real = parts[0].dtype
    integer, limit = np.dtype(f"i{real.itemsize}"), _LIMITS[real.itemsize]
    low, high = np.array([1 / limit, limit], real).view(integer).tolist()
    peaks, *others = ((part.view(integer) & np.iinfo(integer).max).max(axis=axes) for part in parts)
    peaks = cupy.maximum(peaks, *others) if others else peaks
    return bool((((peaks > low) & (peaks < high)) | (peaks == 0)).all())

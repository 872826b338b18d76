"""The routines that are too large for the kernel's own code, on CuPy and cuBLAS."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import cupy
import numpy as np

_FULL_PRECISION = 1  # CuPy's default compute type. CUPY_TF32=1 sets another.


def run(name: str, views: Sequence[Any]) -> Any:
    """Queues the routine's work. For a scatter, it only returns the order of the offsets."""
    if name == "scatter":
        return cupy.argsort(views[1].ravel())
    if name == "matmul":
        _multiply(*views)
        return None
    out, values = views
    if name == "scan":  # A sum of integers.
        out[...] = cupy.cumsum(values, -1, values.dtype)
        return None
    # CuPy's argsort is stable and puts NaN last. Adding 0 makes equals of the two zeros.
    order = cupy.argsort(values + 0 if values.dtype.kind == "f" else values, axis=-1)
    out[...] = order if name == "argsort" else cupy.take_along_axis(values, order, -1)
    return None


def _multiply(out: Any, a: Any, b: Any) -> None:
    if out.dtype.char in "fF" and cupy._core.get_compute_type(out.dtype) != _FULL_PRECISION:
        wide = np.promote_types(out.dtype, np.float64)
        out[...] = cupy.matmul(a.astype(wide), b.astype(wide))
    elif out.flags.c_contiguous:
        cupy.matmul(a, b, out=out)
    else:
        out[...] = cupy.matmul(a, b)

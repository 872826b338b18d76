"""What the compiler knows of arrays that stay on a device between calls."""

from __future__ import annotations

from typing import Any

import numpy as np

from anfray.api.targets import Target


class Resident:
    """The base of `DeviceArray` and `Parameter`: a dense, writable array that a runtime holds."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    _order: tuple[int, ...]  # Axes from the slowest in memory to the fastest.
    _target: Target | None  # Where it lies, or None while no device has it.

    def _shared_memory(self) -> np.ndarray[Any, Any] | None:
        """Its memory in this process, if NumPy arrays that are views of it are about."""
        return None


class ResidentSparse:
    """The base of `DeviceSparse`: a sparse matrix of resident arrays, which it keeps under SciPy's names."""

    _cls: type  # The class of SciPy's that it stands for.
    data: Any
    indices: Any
    indptr: Any
    _shape: tuple[int, ...]

"""What the compiler knows of arrays that stay on a device between calls."""

from __future__ import annotations

from typing import Any, NamedTuple, TypeAlias

import numpy as np

from anfray.api.targets import Target

Bounds: TypeAlias = tuple[int, ...]


def even_bounds(length: int, parts: int) -> Bounds:
    return tuple(length * part // parts for part in range(parts + 1))


class Split(NamedTuple):
    """How an array is spread: device `i` has the indices from `bounds[i]` up to `bounds[i + 1]` along the axis."""

    devices: tuple[Target, ...]
    axis: int
    bounds: Bounds
    entries: Bounds | None = None  # For a sparse matrix's `indptr`: its values where each device's lines begin.
    reach: tuple[Bounds, Bounds] | None = None  # For its `indices`: each device's least, and one past its greatest.

    def rows_of(self, rank: int) -> tuple[slice, ...]:
        return (*[slice(None)] * self.axis, slice(*self.bounds[rank : rank + 2]))


class Resident:
    """The base of `DeviceArray` and `Parameter`: a dense, writable array that a runtime holds."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    _order: tuple[int, ...]  # Axes from the slowest in memory to the fastest.
    _target: Target | None  # Where it lies, or None while no one device has it.

    @property
    def _split(self) -> Split | None:
        return None

    def _shared_memory(self) -> np.ndarray[Any, Any] | None:
        """Its memory in this process, if NumPy arrays that are views of it are about."""
        return None

    def _check_for_lost_writes(self) -> None:
        """Raises if one has gone to a copy of it since it was last used."""


class ResidentSparse:
    """The base of `DeviceSparse`: a sparse matrix of resident arrays, which it keeps under SciPy's names."""

    _cls: type  # The class of SciPy's that it stands for.
    data: Any
    indices: Any
    indptr: Any
    _shape: tuple[int, ...]

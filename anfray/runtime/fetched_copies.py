"""Catching `np.add.at(w[0], ...)` on the read-only copy of a resident array, which would lose the write.

Older releases of NumPy let a ufunc's `at` write a read-only array, and ask no hook of a plain one. So the copy is
looked at when its last view goes, and the next use of the resident array raises.
"""

from __future__ import annotations

import zlib

import numpy as np

from anfray.ops import installed
from anfray.runtime.layout import Array


class FetchedCopies:
    def __init__(self) -> None:
        self.was_written = False

    def watched(self, copy: Array) -> Array:
        return np.asarray(_Watched(copy, self)) if installed.at_writes_read_only_arrays() else copy

    def check(self) -> None:
        if self.was_written:
            self.was_written = False
            advice = "give it the array itself, as in np.add.at(w, (0, indices), x)"
            raise ValueError(f"a ufunc's at() wrote a read-only copy of this array, which is unchanged: {advice}")


class _Watched:
    """The base of all views of a copy."""

    def __init__(self, copy: Array, copies: FetchedCopies) -> None:
        self.__array_interface__ = copy.__array_interface__
        self._bytes, self._copies = copy.ravel("K").view("u1").data, copies
        self._checksum = zlib.crc32(self._bytes)
        self._copy = copy

    def __del__(self) -> None:
        if zlib.crc32(self._bytes) != self._checksum:
            self._copies.was_written = True

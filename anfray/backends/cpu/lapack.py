"""Finds the LAPACK that NumPy itself calls. With another, rounding could make a different matrix singular."""

from __future__ import annotations

import ctypes
import functools
import importlib
from typing import NamedTuple

from anfray.backends.cpu import linker

_SPELLINGS = ("scipy_{}_64_", "{}_64_", "{}_64", "{}$NEWLAPACK$ILP64", "{}$NEWLAPACK", "scipy_{}_", "{}_")
_NEEDED = (
    "ilaver",
    "dsyevd",
    "zheevd",
    *(letter + name for letter in "dz" for name in ("gesv", "getrf", "potrf", "gelsd")),
    *(letter + name for letter in "sdcz" for name in ("trsm", "trsv")),
)


class Lapack(NamedTuple):
    library: ctypes.CDLL
    spelling: str
    bits: int  # Of its integers.

    @property
    def longest(self) -> int:
        """Of the axes that native code hands it. Then no size of a matrix or of a workspace overflows."""
        return 1 << (28 if self.bits == 64 else 14)

    def symbol(self, routine: str) -> str:
        """What compiled code calls it. That code suits any LAPACK whose integers are as wide."""
        return f"anfray.lapack{self.bits}.{routine}"


def address(symbol: str) -> int:
    lapack, routine = find(), symbol.rpartition(".")[2]
    if lapack is None or lapack.symbol(routine) != symbol:
        raise linker.Missing(symbol)
    return ctypes.addressof(ctypes.c_char.in_dll(lapack.library, lapack.spelling.format(routine)))


@functools.cache
def find() -> Lapack | None:
    try:  # A search of NumPy's extension module also covers the libraries that it links.
        library = ctypes.CDLL(importlib.import_module("numpy.linalg._umath_linalg").__file__)
    except (ImportError, OSError):
        return None
    for spelling in _SPELLINGS:
        if all(hasattr(library, spelling.format(name)) for name in _NEEDED):
            return Lapack(library, spelling, _integer_bits(library, spelling))
    return None


def _integer_bits(library: ctypes.CDLL, spelling: str) -> int:
    """A name does not always tell, so see how much of a wide integer it fills with its version."""
    version = [ctypes.c_int64(-1) for _ in range(3)]
    library[spelling.format("ilaver")](*map(ctypes.byref, version))
    return 64 if 0 <= version[0].value < 1 << 31 else 32

"""Finds a BLAS, preferring the one that NumPy has loaded: it costs no import, and there is one pool of its threads."""

from __future__ import annotations

import ctypes
import functools
import importlib
import os
from collections.abc import Iterator
from typing import NamedTuple

from anfray.backends.cpu import linker

# How builds spell their names, and the width of their integers.
_SPELLINGS = (
    ("scipy_cblas_{}64_", 64),  # NumPy's wheels, and scipy-openblas64.
    ("cblas_{}64_", 64),
    ("cblas_{}_64", 64),  # MKL.
    ("cblas_{}$NEWLAPACK$ILP64", 64),  # Accelerate.
    ("scipy_cblas_{}", 32),
    ("cblas_{}", 32),
)
_NEEDED = ("sgemm", "dgemm", "cgemm", "zgemm", "ssyrk", "dsyrk", "cgemv", "zgemv", "cdotu_sub", "zdotu_sub")
_THREAD_SETTERS = (
    "scipy_openblas_set_num_threads64_",
    "scipy_openblas_set_num_threads",
    "openblas_set_num_threads64_",
    "openblas_set_num_threads",
    "MKL_Set_Num_Threads",
)


class Blas(NamedTuple):
    library: ctypes.CDLL
    spelling: str
    bits: int

    @property
    def largest(self) -> int:
        """Of the sizes and strides that it takes."""
        return (1 << (self.bits - 1)) - 1

    def symbol(self, routine: str) -> str:
        """What compiled code calls it. That code suits any BLAS whose integers are as wide."""
        return f"anfray.blas{self.bits}.{routine}"


def address(symbol: str) -> int:
    blas, routine = find(), symbol.rpartition(".")[2]
    if blas is None or blas.symbol(routine) != symbol:
        raise linker.Missing(symbol)
    return ctypes.addressof(ctypes.c_char.in_dll(blas.library, blas.spelling.format(routine)))


@functools.cache
def find() -> Blas | None:
    for library in _libraries():
        for spelling, bits in _SPELLINGS:
            if all(hasattr(library, spelling.format(name)) for name in _NEEDED):
                return Blas(library, spelling, bits)
    return None


def limit_threads(cores: int) -> None:
    """Size the threads of BLAS, for the whole process and so for NumPy too. One with no such setting is left alone."""
    blas = find()
    for name in _THREAD_SETTERS:
        if blas is not None and hasattr(blas.library, name):
            blas.library[name](ctypes.c_int(cores))
            return


def _numpys_library() -> ctypes.CDLL | None:
    """A search of NumPy's extension module also covers the libraries that it links."""
    try:
        return ctypes.CDLL(importlib.import_module("numpy._core._multiarray_umath").__file__)
    except (ImportError, OSError):
        return None


def _libraries() -> Iterator[ctypes.CDLL]:
    if (library := _numpys_library()) is not None:
        yield library
    try:
        package = importlib.import_module("scipy_openblas64")
    except (ImportError, OSError):
        return
    folder = package.get_lib_dir()
    for name in sorted(os.listdir(folder)):
        if name.startswith("libscipy_openblas") and name.endswith((".so", ".dylib", ".dll")):
            yield ctypes.CDLL(os.path.join(folder, name))

"""Finds a BLAS, preferring the one that NumPy has loaded: it costs no import, and there is one pool of its threads."""

from __future__ import annotations

import ctypes
import functools
import importlib
import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass

from anfray.backends.cpu.emitter import I32, I64, VOID, Function, Value
from anfray.ir.types import DType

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
_LETTERS = {"f": "s", "d": "d", "F": "c", "D": "z"}

ROW_MAJOR, AS_IT_IS, TRANSPOSED, UPPER = 101, 111, 112, 121


@dataclass(frozen=True)
class Blas:
    library: ctypes.CDLL
    spelling: str
    bits: int

    @property
    def largest(self) -> int:
        """Of the sizes and strides that it takes."""
        return (1 << (self.bits - 1)) - 1

    def call(self, f: Function, routine: str, dtype: DType, *args: Value) -> None:
        """Call a routine, named without its letter. Sizes are int64, and flags int32."""
        name = _LETTERS[dtype.char] + routine
        address = ctypes.cast(self.library[self.spelling.format(name)], ctypes.c_void_p).value
        assert address is not None
        f.module.addresses[f"anfray.blas.{name}"] = address
        # A plain name does not prove that integers are narrow. Wide ones suit either kind of library, since every
        # argument has eight bytes to itself, except on Apple's systems.
        narrow = self.bits == 32 and sys.platform == "darwin"
        f.call(f"anfray.blas.{name}", VOID, *(arg.to(I32) if narrow and arg.type == I64 else arg for arg in args))


@functools.cache
def find() -> Blas | None:
    for library in _libraries():
        for spelling, bits in _SPELLINGS:
            if all(hasattr(library, spelling.format(name)) for name in _NEEDED):
                return Blas(library, spelling, bits)
    return None


def limit_threads(cores: int) -> None:
    """Size the threads of NumPy's BLAS, for the whole process. One that has no such setting is left alone."""
    library = _numpys_library()
    for name in _THREAD_SETTERS:
        if library is not None and hasattr(library, name):
            library[name](ctypes.c_int(cores))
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

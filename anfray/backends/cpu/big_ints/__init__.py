"""Python's ints past 64 bits: a library of its own, so that no program waits for it until it has such an int."""

from __future__ import annotations

import ctypes
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from anfray.backends.cpu import linker

_on_objects = ctypes.c_int64()


def address() -> int:
    """Of the function that `support.ints.exactly` calls."""
    from anfray.backends.cpu import linker

    global _on_objects
    code = linker.library("big ints", _build)
    _on_objects = ctypes.c_int64.from_address(code["anfray.on_objects"])
    return code["anfray.big_ints"]


def operations_on_objects() -> int:
    """How many this process has had CPython do, at a little more than the interpreter would have paid."""
    return _on_objects.value


def _build() -> linker.Image:
    from anfray.backends.cpu import engine
    from anfray.backends.cpu.big_ints.arithmetic import write_library

    return engine.build_library(write_library)

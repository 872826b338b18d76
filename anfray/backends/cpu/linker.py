"""Turns object code into callable addresses. With a warm cache, this needs neither LLVM nor the code's text."""

from __future__ import annotations

import ctypes
import os
import sys
import threading
from collections.abc import Callable
from typing import NamedTuple

from anfray.backends import cache
from anfray.backends.cpu import elf, host

# Held while compiling or loading, and across a fork, so that a child never finds either half done.
lock = threading.RLock()
os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)

# A library may export functions of these names, which take and return nothing.
ON_LOAD, ON_FORK = "anfray.on_load", "anfray.on_fork"


class Image(NamedTuple):
    """Object code, and how to link it in any process. Other names that it uses are the process's own."""

    code: bytes
    exports: tuple[str, ...]
    libraries: tuple[str, ...]
    imports: dict[str, Callable[[str], int]]  # For a name, a function that finds its address and can be pickled.


class LoadedCode:
    """Loaded machine code. `code[name]` is the address of an exported function, valid while this object lives."""

    def __init__(self, memory: object, addresses: dict[str, int]) -> None:
        self._memory = memory
        self.addresses = addresses

    def __getitem__(self, name: str) -> int:
        return self.addresses[name]


class Missing(LookupError):
    """Cached code needs something that is no longer there, so it has to be compiled again."""


_libraries: dict[str, LoadedCode] = {}


def load(image: Image) -> LoadedCode:
    with lock:
        addresses = {name: find(name) for name, find in image.imports.items()}
        for name in image.libraries:
            addresses |= library(name).addresses
        if sys.platform == "linux" and host.processor().x86:
            return LoadedCode(*elf.load(image.code, lambda name: addresses.get(name) or _in_process(name)))
        from anfray.backends.cpu import engine

        return engine.link(image, addresses)


def _in_process(name: str) -> int:
    return ctypes.addressof(ctypes.c_char.in_dll(ctypes.pythonapi, name))


def library(name: str, build: Callable[[], Image] | None = None) -> LoadedCode:
    """LoadedCode that is compiled once per machine, and stays loaded for the life of the process."""
    with lock:
        if name in _libraries:
            return _libraries[name]
        key = cache.key_of(host.compiler_key(), name)
        code = load_cached(key)[0]
        if code is None:
            if build is None:
                raise Missing(name)
            image = build()
            code = load(image)
            cache.write(key, (image, None))
        # Threads may still run it, and arrays call it to be freed, after the interpreter has cleared this module.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(code))
        if ON_LOAD in code.addresses:
            ctypes.PYFUNCTYPE(None)(code[ON_LOAD])()
        if ON_FORK in code.addresses:
            os.register_at_fork(after_in_child=ctypes.PYFUNCTYPE(None)(code[ON_FORK]))
        _libraries[name] = code
        return code


def has_library(name: str) -> bool:
    """Whether it needs no compiling. If so, it is now loaded."""
    try:
        return bool(library(name))
    except Missing:
        return False


def load_cached(key: str) -> tuple[LoadedCode | None, object]:
    """For an entry that is an Image and something else: the loaded image, and that."""
    entry = cache.read(key)
    if entry is None:
        return None, None
    try:
        return load(entry[0]), entry[1]
    except Missing:
        return None, None

"""The support library that every program links to. It is compiled once per machine and loaded once per process."""

from __future__ import annotations

import ctypes

from anfray.backends.cpu import engine, linker
from anfray.backends.cpu.emitter import VOID, Function, Module
from anfray.backends.cpu.support.boxing import write_boxing
from anfray.backends.cpu.support.buffers import write_owners, write_pool
from anfray.backends.cpu.support.calls import write_calls
from anfray.backends.cpu.support.threads import write_threads


def link(module: Module) -> None:
    """Let `module` call the library's functions, whose names start with "anfray."."""
    module.libraries["support"] = _write


def _write(module: Module) -> None:
    module.hurried = True  # Every first call on a machine waits for it, and its time goes to atomics and to Python.
    for part in (write_pool, write_owners, write_threads, write_boxing, write_calls):
        part(module)

    def on_load(f: Function) -> None:
        f.call("anfray.start_allocator", VOID)
        f.call("anfray.reset_threads", VOID)

    def on_fork(f: Function) -> None:
        f.call("anfray.reset_pool", VOID)
        f.call("anfray.reset_threads", VOID)

    module.shared(linker.ON_LOAD, VOID, [], on_load).exported = True
    module.shared(linker.ON_FORK, VOID, [], on_fork).exported = True


def _count(name: str) -> int:
    code = linker.library("support", lambda: engine.build_library(_write))
    return int(ctypes.PYFUNCTYPE(ctypes.c_int64)(code[name])())


def live_buffers() -> int:
    """How many blocks calls and arrays hold now."""
    return _count("anfray.live_blocks")


def pooled_bytes() -> int:
    return _count("anfray.pooled_bytes")

"""The support library that every program links to. It is compiled once per machine and loaded once per process."""

from __future__ import annotations

import ctypes
import functools
import os
from collections.abc import Callable
from typing import Any

from anfray.backends.cpu import engine
from anfray.backends.cpu.emitter import Module
from anfray.backends.cpu.support.boxing import write_boxing
from anfray.backends.cpu.support.buffers import write_owners, write_pool
from anfray.backends.cpu.support.calls import write_calls
from anfray.backends.cpu.support.threads import write_threads


def _write(module: Module) -> None:
    for part in (write_pool, write_owners, write_threads, write_boxing, write_calls):
        part(module)


def _started(code: engine.Code) -> None:
    for name in ("start_allocator", "reset_threads"):
        ctypes.PYFUNCTYPE(None)(code[f"anfray.{name}"])()
    for name in ("reset_pool", "reset_threads"):
        os.register_at_fork(after_in_child=ctypes.PYFUNCTYPE(None)(code[f"anfray.{name}"]))


def _code() -> engine.Code:
    return engine.library("support", _write, _started)


def link(module: Module) -> None:
    """Let `module` call the library's functions, whose names start with "anfray."."""
    module.addresses |= _code().addresses


@functools.cache
def _function(name: str, result: Any, *parameters: Any) -> Callable[..., Any]:
    return ctypes.PYFUNCTYPE(result, *parameters)(_code()[f"anfray.{name}"])


def new_runner(plan: int, kept: object) -> Callable[..., tuple[Any, ...]]:
    """The built-in function that runs the plan at this address. It keeps `kept` alive."""
    runner: Callable[..., Any] = _function("new_runner", ctypes.py_object, ctypes.py_object)((plan, kept))
    return runner


def live_buffers() -> int:
    """How many blocks calls and arrays hold now."""
    return int(_function("live_blocks", ctypes.c_int64)())


def pooled_bytes() -> int:
    return int(_function("pooled_bytes", ctypes.c_int64)())

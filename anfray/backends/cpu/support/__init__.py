"""The support library that every program links to. It is compiled once per machine and loaded once per process."""

from __future__ import annotations

import threading
from contextlib import suppress
from functools import partial

from anfray.backends.cpu import linker, numpy_api
from anfray.backends.cpu.codegen.emitter import Effort, LlvmFunction, LlvmModule
from anfray.backends.cpu.codegen.types import VOID
from anfray.backends.cpu.support.boxing import write_boxing
from anfray.backends.cpu.support.buffers import write_owners, write_pool
from anfray.backends.cpu.support.calls import write_calls
from anfray.backends.cpu.support.ints import write_ints
from anfray.backends.cpu.support.launches import write_launches
from anfray.backends.cpu.support.objects import write_objects
from anfray.backends.cpu.support.threads import write_threads
from anfray.backends.cpu.support.trips import write_trips
from anfray.backends.cpu.support.zeros import write_zeros


def link(module: LlvmModule) -> None:
    """Let `module` call the library's functions, whose names start with "anfray."."""
    module.libraries["support"] = _write


def start_compiling() -> None:
    """LLVM needs no GIL, so it can compile the library while a process's first program is being lowered."""
    from anfray.backends.cpu import engine

    if linker.has_library("support"):
        return
    _write(module := LlvmModule())

    def compile_it() -> None:
        with suppress(Exception):  # The program that needs the library tries again, and raises.
            linker.library("support", partial(engine.build, module))

    threading.Thread(target=compile_it, name="anfray support library").start()


def _write(module: LlvmModule) -> None:
    # Every first call on a machine waits for it, and its time goes to atomics and to Python.
    module.effort = Effort.HURRIED
    for part in (
        write_pool,
        write_owners,
        write_threads,
        write_zeros,
        write_objects,
        write_ints,
        write_boxing,
        write_calls,
        write_launches,
        write_trips,
    ):
        part(module)

    def on_load(f: LlvmFunction) -> None:
        f.call("anfray.start_allocator", VOID)
        f.call("anfray.reset_threads", VOID)

    def on_fork(f: LlvmFunction) -> None:
        f.call("anfray.reset_pool", VOID)
        f.call("anfray.reset_threads", VOID)

    module.shared(linker.ON_LOAD, VOID, [], on_load).exported = True
    module.shared(linker.ON_FORK, VOID, [], on_fork).exported = True


def write_entry_library(module: LlvmModule) -> None:
    """What entries need. It is a library of its own so that no first call waits for it."""
    from anfray.backends.cpu.support.entry import write_entry
    from anfray.backends.cpu.support.steps import write_steps

    # Optimising it would take four times as long, and save about a tenth of a call at most.
    module.effort = Effort.HURRIED
    link(module)
    module.imports["PyArray_Type"] = numpy_api.address
    for part in (write_objects, write_steps, write_entry):
        part(module)

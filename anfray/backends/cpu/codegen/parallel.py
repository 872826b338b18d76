"""Hands numbered tasks to the thread pool of `support/threads.py`."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from anfray.backends.cpu import support
from anfray.backends.cpu.codegen.emitter import LlvmFunction, LlvmValue
from anfray.backends.cpu.codegen.types import I64, PTR, VOID

_SLOT = 8


def parallel_for(
    f: LlvmFunction, threads: LlvmValue, tasks: LlvmValue, captures: Sequence[LlvmValue], body: Callable[..., object]
) -> None:
    """Run `body(function, task, *captures)` for each task in range(tasks), on at most `threads` threads.

    The body is written into a function of its own, so it may use no value of `f` but the captures, which are scalars.
    """
    task = f.module.function(f.module.fresh("task"), VOID, [PTR, I64])
    environment = f.stack(_SLOT * len(captures))
    inner = []
    for number, capture in enumerate(captures):
        if capture.constant is None:
            f.store(environment + _SLOT * number, capture)
            inner.append(task.load(capture.type, task.args[0] + _SLOT * number))
        else:
            inner.append(task.const(capture.type, capture.constant))
    body(task, task.args[1], *inner)
    support.link(f.module)
    f.call("anfray.parallel", VOID, threads, tasks, f.symbol(task.name), environment)

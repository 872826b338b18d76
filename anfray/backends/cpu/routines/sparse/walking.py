"""Going through a matrix's lines and entries, and sharing them among threads."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from anfray.backends.cpu.codegen.emitter import LlvmFunction, LlvmValue, Operand
from anfray.backends.cpu.codegen.types import BOOL, I64, Type
from anfray.backends.cpu.routines import views
from anfray.backends.cpu.routines.views import Argument, LlvmView

TASK_WORK = 1 << 14  # Multiplications, which take about 10 µs.
MOST_TASKS = 128
_UNSIGNED = Type("u", 64)


def index_at(array: LlvmView, position: Operand) -> LlvmValue:
    pointer = array.pointer + position * array.dtype.itemsize
    return pointer.function.load(array.element, pointer).to(I64)


def is_within(index: LlvmValue, limit: LlvmValue) -> LlvmValue:
    return index.to(_UNSIGNED) < limit.to(_UNSIGNED)


def require(holds: LlvmValue) -> None:
    with holds.function.when(~holds, likely=False):
        holds.function.ret(True)


@contextmanager
def each_line(indices: LlvmView, indptr: LlvmView, first: LlvmValue, stop: LlvmValue) -> Iterator[list[LlvmValue]]:
    """Gives the line, and where its entries start and end."""
    f = indptr.pointer.function
    previous = f.variable(I64, index_at(indptr, first))
    require(previous.get() >= 0)
    with f.range(first, stop) as line:
        start, end = previous.get(), index_at(indptr, line + 1)
        require((start <= end) & (end <= indices.shape[0]))
        previous.set(end)
        yield [line, start, end]


@contextmanager
def each_entry(indices: LlvmView, start: LlvmValue, end: LlvmValue, length: LlvmValue) -> Iterator[list[LlvmValue]]:
    """Gives the entry, and where it lies along a line of this length."""
    with indices.pointer.function.range(start, end) as entry:
        place = index_at(indices, entry)
        require(is_within(place, length))
        yield [entry, place]


def call(f: LlvmFunction, body: Callable[..., LlvmValue], *args: Argument) -> LlvmValue:
    return views.call_helper(f, BOOL, body, *args)


def in_tasks(
    f: LlvmFunction, threads: LlvmValue, tasks: LlvmValue, args: Sequence[Argument], body: Callable[..., LlvmValue]
) -> LlvmValue:
    """Whether any `body(function, task, tasks, *args)` met a bad index."""
    failed = f.stack(1, 1)
    f.store(failed, f.const(BOOL, False))

    def task(g: LlvmFunction, number: LlvmValue, failed: LlvmValue, *rest: Any) -> None:
        with g.when(call(g, body, number, *rest), likely=False):
            g.store(failed, g.const(BOOL, True))

    views.in_tasks(f, threads, tasks, [failed, tasks, *args], task)
    return f.load(BOOL, failed)


def share(count: LlvmValue, task: LlvmValue, tasks: LlvmValue) -> list[LlvmValue]:
    """The bounds of one task's part of a range."""
    size = views.ceiling(count, tasks)
    return [count.function.intrinsic("smin", size * each, count) for each in (task, task + 1)]


def over_lines(
    f: LlvmFunction, body: Callable[..., LlvmValue], lines: LlvmValue, work: LlvmValue, threads: LlvmValue, *args: Any
) -> LlvmValue:
    """`body(function, first, stop, *args)`, where each line has its own results, so threads may share them anyhow."""
    tasks = f.intrinsic("umin", work // TASK_WORK, MOST_TASKS)
    with f.when((tasks < 2) | (threads < 2)):
        f.ret(call(f, body, f.const(I64, 0), lines, *args))

    def some_lines(g: LlvmFunction, task: LlvmValue, tasks: LlvmValue, lines: LlvmValue, *args: Any) -> LlvmValue:
        return call(g, body, *share(lines, task, tasks), *args)

    return in_tasks(f, threads, tasks, [lines, *args], some_lines)

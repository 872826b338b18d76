"""Runs a ufunc's C loop over arrays of one shape, in stretches that are as long as their strides allow."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any

from anfray.backends.cpu.codegen.emitter import LlvmFunction, LlvmValue
from anfray.backends.cpu.codegen.types import BOOL, I64, PTR, VOID
from anfray.backends.cpu.routines import views
from anfray.backends.cpu.routines.views import LlvmView
from anfray.backends.cpu.signature import WORD

_SHORT = 12
_PIECE = 2048  # The elements of one thread's task.


def call_loop(
    f: LlvmFunction, loop: LlvmValue, pointers: Sequence[LlvmValue], count: LlvmValue, strides: Sequence[LlvmValue]
) -> None:
    """`loop` points to the function and its data."""
    tables = []
    for values in pointers, [count], strides:
        tables.append(f.stack(WORD * len(values), WORD))
        for number, value in enumerate(values):
            f.store(tables[-1] + number * WORD, value)
    f.call(f.load(PTR, loop), VOID, *tables, f.load(PTR, loop + WORD))


def emit(f: LlvmFunction, loop: LlvmValue, threads: LlvmValue, operands: Sequence[LlvmView]) -> None:
    """The operands' last axis should be the fastest in memory."""
    views.call_core(f, f"ufunc_loop.{len(operands[0].shape)}", VOID, _run, loop, threads, *operands)


def _run(f: LlvmFunction, loop: LlvmValue, threads: LlvmValue, *operands: LlvmView) -> None:
    size = functools.reduce(operator.mul, operands[0].shape)
    piece = (threads > 1).select(_PIECE, f.intrinsic("smax", size, 1))

    def task(
        g: LlvmFunction, number: LlvmValue, loop: LlvmValue, piece: LlvmValue, size: LlvmValue, *rest: Any
    ) -> None:
        _run_between(g, loop, rest, number * piece, g.intrinsic("smin", (number + 1) * piece, size))

    views.in_tasks(
        f, threads, views.ceiling(size, piece), [loop, piece, size, *_lengthened(_joined(f, operands))], task
    )


def _joined(f: LlvmFunction, operands: Sequence[LlvmView]) -> list[LlvmView]:
    """The last axis takes in those before it, for as long as every operand steps evenly across them."""
    *outer, length = operands[0].shape
    steps, is_even = [each.strides[-1] for each in operands], f.const(BOOL, True)
    for axis in reversed(range(len(outer))):
        strides = [each.strides[axis] for each in operands]
        follows = functools.reduce(operator.and_, (x.eq(step * length) for x, step in zip(strides, steps, strict=True)))
        is_even &= follows | length.eq(1) | outer[axis].eq(1)
        steps = [length.eq(1).select(stride, step) for stride, step in zip(strides, steps, strict=True)]
        length, outer[axis] = is_even.select(length * outer[axis], length), is_even.select(1, outer[axis])
    pairs = zip(operands, steps, strict=True)
    return [each._replace(shape=(*outer, length), strides=(*each.strides[:-1], step)) for each, step in pairs]


def _lengthened(operands: list[LlvmView]) -> list[LlvmView]:
    """A call of the loop costs as much as a few elements, so a short last axis changes places with a longer one."""
    for axis in reversed(range(len(operands[0].shape) - 1)):
        shape = operands[0].shape
        swaps = (shape[-1] < _SHORT) & (shape[axis] > shape[-1])

        def swapped(values: Sequence[LlvmValue], axis: int = axis, swaps: LlvmValue = swaps) -> tuple[LlvmValue, ...]:
            outer, last = swaps.select(values[-1], values[axis]), swaps.select(values[axis], values[-1])
            return (*values[:axis], outer, *values[axis + 1 : -1], last)

        operands = [each._replace(shape=swapped(shape), strides=swapped(each.strides)) for each in operands]
    return operands


def _run_between(
    f: LlvmFunction, loop: LlvmValue, operands: Sequence[LlvmView], start: LlvmValue, stop: LlvmValue
) -> None:
    """Positions count the elements in C's order."""
    shape, position = operands[0].shape, f.variable(I64, start)
    with f.loop() as stretches:
        f.jump_if(position.get() >= stop, stretches.done)
        indices = [position.get()]
        for length in shape[:0:-1]:
            indices[:1] = indices[0] // length, indices[0] % length
        count = f.intrinsic("smin", shape[-1] - indices[-1], stop - position.get())
        call_loop(f, loop, [each.at(*indices) for each in operands], count, [each.strides[-1] for each in operands])
        position.set(position.get() + count)

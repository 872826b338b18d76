"""The address ranges of a call's arrays. Once they are sorted, one sweep finds whether any two clash."""

from __future__ import annotations

from collections.abc import Callable

from anfray.backends.cpu.codegen.emitter import LlvmFunction, LlvmValue
from anfray.backends.cpu.codegen.types import I64, PTR, VOID
from anfray.backends.cpu.entry import SPAN_WORDS
from anfray.backends.cpu.signature import WORD
from anfray.backends.cpu.support.objects import Array, DType
from anfray.backends.cpu.support.records import Field


class Span:
    start = Field(0)
    end = Field(8)  # 0 for an empty array.
    claim = Field(16)  # Twice the array's group, plus whether it is written.
    BYTES = SPAN_WORDS * WORD


def measure(f: LlvmFunction, span: LlvmValue, array: LlvmValue) -> None:
    data, size = Array.data.get(array).to(I64), f.variable(I64, 1)
    low, high = f.variable(I64, data), f.variable(I64, data + DType.itemsize.get(Array.dtype.get(array)))
    with f.range(0, Array.ndim.get(array).to(I64) * WORD, WORD) as axis:
        dim = f.load(I64, Array.shape.get(array) + axis)
        reach = (dim - 1) * f.load(I64, Array.strides.get(array) + axis)
        low.set(low.get() + f.intrinsic("smin", reach, 0))
        high.set(high.get() + f.intrinsic("smax", reach, 0))
        size.set(size.get() * dim)
    Span.start.set(span, low.get())
    Span.end.set(span, size.get().eq(0).select(0, high.get()))


def sort(f: LlvmFunction, first: LlvmValue, count: LlvmValue) -> None:
    """By their starts."""
    f.call(f.module.shared("sort_spans", VOID, [PTR, I64], _shell_sort), VOID, first, count)


def _shell_sort(f: LlvmFunction, first: LlvmValue, count: LlvmValue) -> None:
    """It needs no more room, and for the usual two or three it is an insertion sort."""
    fields, gap = (Span.start, Span.end, Span.claim), f.variable(I64, count)
    with f.loop() as passes:
        gap.set((gap.get() < 12).select(1, gap.get() * 3 >> 3 | 1))
        distance = gap.get() * Span.BYTES
        with f.range(distance, count * Span.BYTES, Span.BYTES) as offset:
            moving, hole = [field.get(first + offset) for field in fields], f.variable(I64, offset)
            with f.loop() as shifts:
                f.jump_if(hole.get() < distance, shifts.done)
                before = first + (hole.get() - distance)
                f.jump_if(Span.start.get(before) <= moving[0], shifts.done)
                for field in fields:
                    field.set(first + hole.get(), field.get(before))
                hole.set(hole.get() - distance)
            for field, value in zip(fields, moving, strict=True):
                field.set(first + hole.get(), value)
        f.jump_if(gap.get().eq(1), passes.done)


def sweep(f: LlvmFunction, first: LlvmValue, count: LlvmValue, fail_if: Callable[[LlvmValue], None]) -> None:
    """`boundary.overlaps.are_apart`, on sorted spans."""
    reach, written_reach, mixed_reach = (f.variable(I64, 0) for _ in range(3))
    leader, writer = (f.variable(I64, -1) for _ in range(2))
    with f.range(0, count * Span.BYTES, Span.BYTES) as offset, f.when(Span.end.get(first + offset).ne(0)):
        start, end, claim = (field.get(first + offset) for field in (Span.start, Span.end, Span.claim))
        group, written = claim >> 1, (claim & 1).ne(0)
        fail_if((start < written_reach.get()) & group.ne(writer.get()))
        shared = group.ne(leader.get()).select(f.intrinsic("smin", end, reach.get()), 0)
        mixed_reach.set(f.intrinsic("smax", mixed_reach.get(), shared))
        fail_if(written & (start < mixed_reach.get()))
        for furthest, its_group, counts in (reach, leader, True), (written_reach, writer, written):
            goes_further = (end > furthest.get()) & counts
            furthest.set(goes_further.select(end, furthest.get()))
            its_group.set(goes_further.select(group, its_group.get()))

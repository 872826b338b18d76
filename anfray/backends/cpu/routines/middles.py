"""The two middle values of each row of floats, by selection.

A long row is not even copied: a sample gives two values that almost surely enclose the middle, and only the elements
between them are kept.
"""

from __future__ import annotations

from collections.abc import Callable
from math import inf, nan

from anfray.backends.cpu.codegen.emitter import LlvmFunction, LlvmValue
from anfray.backends.cpu.codegen.types import BOOL, I64, U64
from anfray.backends.cpu.routines import views
from anfray.backends.cpu.routines.sort import each_row
from anfray.backends.cpu.routines.views import LlvmView

_SAMPLED_FROM = 2048
_ELEMENTS_PER_SAMPLE = 64


def emit(f: LlvmFunction, out: LlvmView, a: LlvmView, threads: LlvmValue) -> LlvmValue:
    """Returns whether memory ran out."""
    return each_row(f, "middles", _middles, [out, a], threads, uses_threads=False)


def _middles(f: LlvmFunction, out: LlvmView, a: LlvmView, threads: LlvmValue) -> LlvmValue:
    (n,), size = a.shape, a.dtype.itemsize
    lower, upper = (f.variable(a.element, nan) for _ in range(2))
    with f.when(n > 0), views.scratch(f, f.intrinsic("smin", n, 1 << 56) * size) as memory:
        low, high = f.variable(a.element, -inf), f.variable(a.element, inf)
        with f.when(n >= _SAMPLED_FROM):
            for bound, value in zip((low, high), _enclosing(f, a, memory), strict=True):
                bound.set(value)
        with f.loop() as attempts:
            below, kept, has_nan = _keep_between(f, a, memory, low.get(), high.get())
            f.jump_if(has_nan, attempts.done)
            ranks = ((n - 1) >> 1) - below, (n >> 1) - below
            with f.when((ranks[0] >= 0) & (ranks[1] < kept)):
                for each in lower, upper:
                    each.set(low.get())
                f.jump_if(low.get().eq(high.get()), attempts.done)
                band = views.dense(memory, a.dtype, kept)
                upper.set(views.call_helper(f, a.element, _select, band, ranks[1]))
                lower.set(ranks[0].eq(ranks[1]).select(upper.get(), -inf))
                with f.range(0, ranks[0].eq(ranks[1]).select(0, ranks[1])) as index:
                    value = f.load(a.element, band.at(index))
                    lower.set((value > lower.get()).select(value, lower.get()))
                f.jump(attempts.done)
            low.set(-inf)  # The sample misled. Nothing can lie outside these.
            high.set(inf)
    f.store(out.pointer, lower.get())
    f.store(out.pointer + out.strides[0], upper.get())
    return f.const(BOOL, False)


def _scrambler(f: LlvmFunction) -> Callable[[LlvmValue], LlvmValue]:
    """It gives numbers below a limit, in no order that data is likely to follow."""
    state = f.variable(U64, 1)

    def below(limit: LlvmValue) -> LlvmValue:
        state.set(state.get() * 6364136223846793005 + 1442695040888963407)
        return ((state.get() >> 16) % limit.to(U64)).to(I64)

    return below


def _enclosing(f: LlvmFunction, a: LlvmView, memory: LlvmValue) -> list[LlvmValue]:
    count, below = a.shape[0] // _ELEMENTS_PER_SAMPLE, _scrambler(f)
    sample = views.dense(memory, a.dtype, count)
    with f.range(0, count) as index:
        value = f.load(a.element, a.at(index * _ELEMENTS_PER_SAMPLE + below(f.const(I64, _ELEMENTS_PER_SAMPLE))))
        f.store(sample.at(index), value.eq(value).select(value, 0))
    margin = f.intrinsic("sqrt", count.to(a.element)).to(I64) * 2  # Four standard deviations of the middle's rank.
    return [views.call_helper(f, a.element, _select, sample, (count >> 1) + side) for side in (-margin, margin)]


def _keep_between(
    f: LlvmFunction, a: LlvmView, memory: LlvmValue, low: LlvmValue, high: LlvmValue
) -> tuple[LlvmValue, LlvmValue, LlvmValue]:
    """How many are below the bounds, how many were kept, and whether any is NaN."""
    below, kept, has_nan = f.variable(I64, 0), f.variable(I64, 0), f.variable(BOOL, False)
    with f.range(0, a.shape[0]) as index:
        value = f.load(a.element, a.at(index))
        f.store(memory + kept.get() * a.dtype.itemsize, value)  # The next one overwrites it if it is not kept.
        below.set(below.get() + (value < low).to(I64))
        kept.set(kept.get() + ((value >= low) & (value <= high)).to(I64))
        has_nan.set(has_nan.get() | value.ne(value))
    return below.get(), kept.get(), has_nan.get()


def _select(f: LlvmFunction, items: LlvmView, rank: LlvmValue) -> LlvmValue:
    """The value of this rank, with none greater left before its place. Quickselect, of dense items that hold no NaN."""
    start, stop, below = f.variable(I64, 0), f.variable(I64, items.shape[0]), _scrambler(f)

    def at(index: LlvmValue) -> LlvmValue:
        return items.pointer + index * items.dtype.itemsize

    def move_forward(first: LlvmValue, is_wanted: Callable[[LlvmValue], LlvmValue]) -> LlvmValue:
        """Gives the end of the wanted ones. Every element is swapped, so that no branch depends on the data."""
        end = f.variable(I64, first)
        with f.range(first, stop.get()) as index:
            value = f.load(items.element, at(index))
            f.store(at(index), f.load(items.element, at(end.get())))
            f.store(at(end.get()), value)
            end.set(end.get() + is_wanted(value).to(I64))
        return end.get()

    with f.loop():
        x, y, z = (f.load(items.element, at(start.get() + below(stop.get() - start.get()))) for _ in range(3))
        least, greatest = (x < y).select(x, y), (x < y).select(y, x)
        pivot = (z < least).select(least, (z > greatest).select(greatest, z))
        smaller = move_forward(start.get(), lambda value: value < pivot)
        with f.when(smaller.eq(start.get())) as otherwise:  # The pivot is the least, so split off its equals.
            start.set(move_forward(smaller, lambda value: value <= pivot))
            with f.when(rank < start.get()):
                f.ret(pivot)
            otherwise()
            start.set((rank < smaller).select(start.get(), smaller))
            stop.set((rank < smaller).select(smaller, stop.get()))
    return f.const(items.element, nan)

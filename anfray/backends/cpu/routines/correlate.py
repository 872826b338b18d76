"""The sums of `ops.signals.correlate`, for vectors that have no gaps."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

from anfray.backends.cpu.codegen.emitter import LlvmFunction, LlvmValue, StackSlot
from anfray.backends.cpu.codegen.types import I64, U64, VOID, Type
from anfray.backends.cpu.routines import views
from anfray.backends.cpu.routines.views import LlvmView

_CHAINS = 4  # Independent sums in flight.
_TERMS = 128  # So many are added up before they join the total, which keeps a long sum's error small.
_TASK_WORK = 1 << 18  # Products.


def emit(
    f: LlvmFunction, out: LlvmView, signal: LlvmView, taps: LlvmView, start: LlvmValue, threads: LlvmValue
) -> None:
    """`start` must be near enough to 0 that no index overflows."""
    views.call_core(f, "correlate", VOID, _correlate, out, signal, taps, start, threads)


def _correlate(
    f: LlvmFunction, out: LlvmView, signal: LlvmView, taps: LlvmView, start: LlvmValue, threads: LlvmValue
) -> None:
    (count,), width = out.shape, _CHAINS * _vector(out).lanes

    def one_sum(g: LlvmFunction, index: LlvmValue, start: LlvmValue, out: LlvmView, *inputs: Any) -> None:
        g.store(out.at(index), _one_sum(g, start + index, *inputs))

    with f.when((count < width // 2) & (taps.shape[0] > count)):
        sharers = (taps.shape[0] < _TASK_WORK // width).select(1, threads)
        views.in_tasks(f, sharers, count, [start, out, signal, taps], one_sum)
        f.ret()

    def task(g: LlvmFunction, number: LlvmValue, per_task: LlvmValue, start: LlvmValue, out: Any, *inputs: Any) -> None:
        with g.range(number * per_task, g.intrinsic("smin", (number + 1) * per_task, out.shape[0]), width) as index:
            _adjacent_sums(g, out.part(0, index, width), start + index, *inputs)

    per_task = views.ceiling(f.const(I64, _TASK_WORK // width), taps.shape[0] + _CHAINS) * width
    views.in_tasks(f, threads, views.ceiling(count, per_task), [per_task, start, out, signal, taps], task)


def _vector(view: LlvmView) -> Type:
    return views.vector_of(view.element, 16)


def _load(view: LlvmView, index: LlvmValue, mask: LlvmValue | None = None) -> LlvmValue:
    return index.function.load(_vector(view), view.pointer + index * view.dtype.itemsize, mask)


def _plus_product(total: LlvmValue, x: LlvmValue, y: LlvmValue) -> LlvmValue:
    return total.function.intrinsic("fmuladd", x, y, total) if total.type.kind == "f" else total + x * y


def _sums(
    f: LlvmFunction,
    wide: Type,
    first: LlvmValue,
    stop: LlvmValue,
    step: int,
    add: Callable[[LlvmValue, list[StackSlot]], None],
) -> list[LlvmValue]:
    """The total of each chain, to which `add(k, chains)` adds the terms for each k of the range."""
    totals = [f.variable(wide, 0) for _ in range(_CHAINS)]
    with f.range(first, stop, _TERMS * step) as batch:
        chains = [f.variable(wide, 0) for _ in totals]
        with f.range(batch, f.intrinsic("smin", batch + _TERMS * step, stop), step) as k:
            add(k, chains)
        for total, chain in zip(totals, chains, strict=True):
            total.set(total.get() + chain.get())
    return [total.get() for total in totals]


def _adjacent_sums(f: LlvmFunction, out: LlvmView, start: LlvmValue, signal: LlvmView, taps: LlvmView) -> None:
    """Each lane is one element of the result."""
    wide, (n,) = _vector(out), signal.shape
    offsets = range(0, _CHAINS * wide.lanes, wide.lanes)
    places_inside = f.intrinsic("smax", n - offsets.stop + 1, 0).to(U64)

    def add(k: LlvmValue, chains: list[StackSlot]) -> None:
        at, tap = start + k, f.load(wide.scalar, taps.pointer + k * wide.size).splat(wide.lanes)
        with f.when(at.to(U64) < places_inside, likely=True) as otherwise:
            for chain, offset in zip(chains, offsets, strict=True):
                chain.set(_plus_product(chain.get(), _load(signal, at + offset), tap))
            otherwise()
            for chain, offset in zip(chains, offsets, strict=True):
                exists = (f.lanes_of(I64, range(offset, offset + wide.lanes)) + at).to(U64) < n.to(U64)
                added = _plus_product(chain.get(), _load(signal, at + offset, exists), tap)
                chain.set(exists.select(added, chain.get()))

    first, stop = f.intrinsic("smax", 1 - offsets.stop - start, 0), f.intrinsic("smin", n - start, taps.shape[0])
    totals = list(zip(offsets, _sums(f, wide, first, stop, 1, add), strict=True))
    with f.when(out.shape[0].eq(offsets.stop), likely=True) as otherwise:
        for offset, total in totals:
            f.store(out.pointer + offset * wide.size, total)
        otherwise()
        for offset, total in totals:
            f.store(out.pointer + offset * wide.size, total, views.first_lanes(out.shape[0] - offset, wide.lanes))


def _one_sum(f: LlvmFunction, start: LlvmValue, signal: LlvmView, taps: LlvmView) -> LlvmValue:
    """The lanes share the terms, for a result that is too short to fill them."""
    wide = _vector(signal)
    offsets = range(0, _CHAINS * wide.lanes, wide.lanes)
    first, stop = f.intrinsic("smax", -start, 0), f.intrinsic("smin", signal.shape[0] - start, taps.shape[0])

    def add(k: LlvmValue, chains: list[StackSlot]) -> None:
        def add_products(mask_of: Callable[[int], LlvmValue | None]) -> None:
            for chain, offset in zip(chains, offsets, strict=True):
                mask = mask_of(offset)
                x, y = _load(signal, start + k + offset, mask), _load(taps, k + offset, mask)
                chain.set(_plus_product(chain.get(), x, y))

        with f.when(stop - k >= offsets.stop, likely=True) as otherwise:
            add_products(lambda offset: None)
            otherwise()
            add_products(lambda offset: views.first_lanes(stop - k - offset, wide.lanes))

    total = functools.reduce(operator.add, _sums(f, wide, first, stop, offsets.stop, add))
    while (half := total.type.lanes // 2) > 0:
        total = total.shuffle(range(half)) + total.shuffle(range(half, 2 * half))
    return total

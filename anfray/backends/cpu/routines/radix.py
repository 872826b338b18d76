"""A stable radix sort of unsigned keys, from the most significant digit down.

Each level spreads a run over buckets that span only the keys present, so common leading bits cost nothing, and takes at
least three bits off their range: no input is slow. A short run is finished by counting, in vectors, how many keys are
below each. That is quadratic, but has no branch to mispredict.
"""

from __future__ import annotations

import functools
from typing import NamedTuple

from anfray.backends.cpu import host
from anfray.backends.cpu.codegen.emitter import LlvmFunction, LlvmValue
from anfray.backends.cpu.codegen.parallel import parallel_for
from anfray.backends.cpu.codegen.types import BOOL, I32, I64, PTR, U8, U64, VOID, Type
from anfray.backends.cpu.routines.views import first_lanes, vector_of

_DIGIT_BITS = 11
_RANKED_AT_ONCE = 32
THREADED = 1 << 15


class Records(NamedTuple):
    """The address of keys. If they are `indexed`, each has 64 bits and is followed by an int64."""

    pointer: LlvmValue
    key: Type
    indexed: bool

    @property
    def size(self) -> int:
        return 16 if self.indexed else self.key.size

    @property
    def lanes(self) -> int:
        return vector_of(self.key, _RANKED_AT_ONCE).lanes

    @property
    def short(self) -> int:
        """The longest run that is cheaper to rank than to spread."""
        return 2 * host.processor().vector_bytes

    def at(self, index: LlvmValue) -> LlvmValue:
        return self.pointer + index * self.size

    def key_at(self, index: LlvmValue) -> LlvmValue:
        return index.function.load(self.key, self.at(index))

    def keys_at(self, index: LlvmValue, count: LlvmValue | None = None) -> LlvmValue:
        """A vector of keys, of which only `count` may exist."""
        step = 1 + self.indexed
        mask = None if count is None else first_lanes(count * step, self.lanes * step)
        words = index.function.load(self.key.vector(self.lanes * step), self.at(index), mask)
        return words.shuffle(range(0, self.lanes * step, step))

    def get(self, index: LlvmValue) -> LlvmValue:
        return index.function.load(U64.vector(2) if self.indexed else self.key, self.at(index))


def sort(
    f: LlvmFunction, records: Records, spare: LlvmValue, target: LlvmValue, n: LlvmValue, threads: LlvmValue
) -> None:
    """Sort n records into `target`, which is either where they are or `spare`. Both are overwritten."""
    name = f"anfray.radix.{records.key.bits}{'.indexed' * records.indexed}"
    if name not in f.module.functions:
        f.module.separate(name, VOID, [PTR, PTR, PTR, I64, I64], functools.partial(_sort, records))
    f.call(name, VOID, records.pointer, spare, target, n, threads)


def _sort(
    model: Records,
    f: LlvmFunction,
    source: LlvmValue,
    spare: LlvmValue,
    target: LlvmValue,
    n: LlvmValue,
    threads: LlvmValue,
) -> None:
    given, spread = model._replace(pointer=source), model._replace(pointer=spare)
    with f.when(n <= model.short):
        _rank(f, given, spare, target, n)
        f.ret()

    least, greatest, ordered = _survey(f, given, n)
    with f.when(ordered):
        with f.when(source.ne(target)):
            f.call("memcpy", PTR, target, source, n * model.size)
        f.ret()

    span = greatest - least
    digit_bits = f.intrinsic("smin", bit_length(n) - 3, _DIGIT_BITS)
    shift = f.intrinsic("smax", bit_length(span) - digit_bits, 0).to(model.key)
    buckets = (span >> shift).to(I64) + 1
    bounds = f.emit(PTR, f"alloca i64, {buckets + 1}")  # No more than is used, since only narrow digits recurse deeply.
    f.call("memset", PTR, bounds, f.const(I32, 0), (buckets + 1) * 8)

    def take_slot(index: LlvmValue) -> LlvmValue:
        counter = bounds + 8 + ((given.key_at(index) - least) >> shift).to(I64) * 8
        slot = f.load(I64, counter)
        f.store(counter, slot + 1)
        return slot

    with f.range(0, n) as index:
        take_slot(index)
    total = f.variable(I64, 0)
    with f.range(8, (buckets + 1) * 8, 8) as offset:
        count = f.load(I64, bounds + offset)
        f.store(bounds + offset, total.get())
        total.set(total.get() + count)
    with f.range(0, n) as index:
        f.store(spread.at(take_slot(index)), given.get(index))

    def finish(
        g: LlvmFunction, run: LlvmValue, bounds: LlvmValue, source: LlvmValue, spare: LlvmValue, target: LlvmValue
    ) -> None:
        start = g.load(I64, bounds + run * 8)
        offset, count = start * model.size, g.load(I64, bounds + run * 8 + 8) - start
        sort(g, model._replace(pointer=spare + offset), source + offset, target + offset, count, g.const(I64, 1))

    runs = _join_small_buckets(f, bounds, buckets)
    parallel_for(f, (n < THREADED).select(1, threads), runs, [bounds, source, spare, target], finish)


def _survey(f: LlvmFunction, records: Records, n: LlvmValue) -> tuple[LlvmValue, LlvmValue, LlvmValue]:
    """The least key, the greatest, and whether they are in order."""
    wide = records.key.vector(records.lanes)
    least, greatest = (f.variable(wide, records.key_at(n - 1)) for _ in range(2))
    descents = f.variable(BOOL.vector(wide.lanes), False)
    with f.range(0, n - 1, wide.lanes) as index:
        start = f.intrinsic("smin", index, n - 1 - wide.lanes)
        keys = records.keys_at(start)
        descents.set(descents.get() | (keys > records.keys_at(start + 1)))
        least.set(f.intrinsic("umin", least.get(), keys))
        greatest.set(f.intrinsic("umax", greatest.get(), keys))
    return (
        f.call(f"llvm.vector.reduce.umin.{wide.suffix}", records.key, least.get()),
        f.call(f"llvm.vector.reduce.umax.{wide.suffix}", records.key, greatest.get()),
        ~descents.get().any(),
    )


def _join_small_buckets(f: LlvmFunction, bounds: LlvmValue, buckets: LlvmValue) -> LlvmValue:
    """Rewrite the bounds so that neighbours which can be ranked at once are one run. Returns the number of runs."""
    runs, start, previous = (f.variable(I64, 0) for _ in range(3))
    with f.range(1, buckets + 1) as bucket:
        end = f.load(I64, bounds + bucket * 8)
        closes = (end - start.get() > _RANKED_AT_ONCE) & (previous.get() > start.get())
        runs.set(runs.get() + closes.to(I64))
        start.set(closes.select(previous.get(), start.get()))
        f.store(bounds + runs.get() * 8 + 8, end)
        previous.set(end)
    return runs.get() + 1


def _rank(f: LlvmFunction, records: Records, spare: LlvmValue, target: LlvmValue, n: LlvmValue) -> None:
    wide, size = records.key.vector(records.lanes), records.key.size
    at_once = min(_RANKED_AT_ONCE, 4 * wide.lanes)
    ranks, ties = f.stack(records.short * size), f.stack(records.short)
    f.store(ties, f.const(U8.vector(records.short), 0))
    with f.range(0, n, at_once) as group:
        starts = [group + offset for offset in range(0, at_once, wide.lanes)]
        vectors = [records.keys_at(start, n - start) for start in starts]
        counts = [f.variable(wide, 0) for _ in starts]
        with f.range(0, n) as index:
            key = records.key_at(index)
            for keys, count in zip(vectors, counts, strict=True):
                count.set(count.get() + (key < keys).to(wide))
        for start, count in zip(starts, counts, strict=True):
            f.store(ranks + start * size, count.get())
    with f.range(0, n) as index:
        rank = f.load(records.key, ranks + index * size).to(I64)
        earlier = f.load(U8, ties + rank)
        f.store(ties + rank, earlier + 1)
        f.store(spare + (rank + earlier.to(I64)) * records.size, records.get(index))
    with f.when(spare.ne(target)):
        f.call("memcpy", PTR, target, spare, n * records.size)


def bit_length(x: LlvmValue) -> LlvmValue:
    f = x.function
    return 64 - f.call("llvm.ctlz.i64", I64, x.to(I64), f.const(BOOL, False))

"""sort and argsort: a stable radix sort of unsigned keys, from the most significant digit down.

Each level spreads a run over buckets that span only the keys present, so common leading bits cost nothing, and each
takes at least four bits off their range: no input is slow. Short runs are finished by insertion.
"""

from __future__ import annotations

import functools
from typing import NamedTuple

from anfray.backends.cpu.emitter import BOOL, I64, PTR, U8, VOID, Function, Type, Value
from anfray.backends.cpu.routines.views import View, allocate, call_core, each_batch, free

_SHORT = 24
_DIGIT_BITS = 11
_STACK_BYTES = 8192


class _Records(NamedTuple):
    """The address of keys, each followed by its int64 index in an argsort."""

    pointer: Value
    key: Type
    indexed: bool

    @property
    def size(self) -> int:
        return 16 if self.indexed else self.key.size

    @property
    def whole(self) -> Type:
        return I64.vector(2) if self.indexed else self.key

    def at(self, index: Value) -> Value:
        return self.pointer + index * self.size

    def key_at(self, index: Value) -> Value:
        return index.function.load(self.key, self.at(index))

    def get(self, index: Value) -> Value:
        return index.function.load(self.whole, self.at(index))

    def after(self, count: Value) -> _Records:
        return self._replace(pointer=self.at(count))


def emit(f: Function, name: str, out: View, a: View) -> Value:
    build = functools.partial(_sort_row, name == "argsort")
    return each_batch(f, out.shape[:-1], [out, a], lambda out, a: call_core(f, name, BOOL, build, out, a))


def _key_of(value: Value) -> Value:
    """Keys are in the values' order. Both zeros share one, and all NaNs the last."""
    type_ = value.type
    if type_.kind in "bu":
        return value.to(U8) if type_.kind == "b" else value
    top = 1 << (type_.bits - 1)
    if type_.kind == "i":
        return value.to(type_.unsigned) ^ top
    bits = (value + 0.0).bitcast(type_.integer)
    return value.ne(value).select(-1, bits ^ ((bits >> (type_.bits - 1)) | top)).to(type_.unsigned)


def _value_of(key: Value, type_: Type) -> Value:
    if type_.kind in "bu":
        return key.to(type_)
    top = 1 << (type_.bits - 1)
    bits = key.to(type_.integer)
    return bits ^ top if type_.kind == "i" else (bits ^ ((~bits >> (type_.bits - 1)) | top)).bitcast(type_)


def _sort_row(indexed: bool, f: Function, out: View, a: View) -> Value:
    (n,) = a.shape
    stack = f.stack(_STACK_BYTES)
    records = _Records(stack, Type("u", 8 * a.dtype.itemsize), indexed)
    heap = f.variable(PTR, 0)
    with f.when(n > _STACK_BYTES // (2 * records.size)):
        heap.set(allocate(f, n * (2 * records.size)))
        with f.when(heap.get().eq(0), likely=False):
            f.ret(True)
    records = records._replace(pointer=heap.get().eq(0).select(stack, heap.get()))

    with f.range(0, n) as index:
        f.store(records.at(index), _key_of(f.load(a.element, a.at(index))))
        if indexed:
            f.store(records.at(index) + 8, index)
    name = f"anfray.radix.{records.key.bits}{'.indexed' * indexed}"
    f.module.separate(name, VOID, [PTR, PTR, PTR, I64], functools.partial(_radix_sort, records))
    f.call(name, VOID, records.pointer, records.at(n), records.pointer, n)
    with f.range(0, n) as index:
        result = f.load(I64, records.at(index) + 8) if indexed else _value_of(records.key_at(index), a.element)
        f.store(out.at(index), result)
    if not indexed and a.element.kind == "f":
        _restore_ties(f, out, a, records)
    free(f, heap.get())
    return f.const(BOOL, False)


def _restore_ties(f: Function, out: View, a: View, records: _Records) -> None:
    """Zeros and NaNs have lost their signs as keys. They are copied again, in their order."""
    (n,) = a.shape
    for special in (0.0, float("nan")):
        key = _key_of(f.const(a.element, special))
        low, high = f.variable(I64, 0), f.variable(I64, n)
        with f.loop() as bisection:
            f.jump_if(low.get() >= high.get(), bisection.done)
            middle = (low.get() + high.get()) >> 1
            below = records.key_at(middle) < key
            low.set(below.select(middle + 1, low.get()))
            high.set(below.select(high.get(), middle))
        index = f.variable(I64, 0)
        with f.loop() as scan:
            f.jump_if((low.get() >= n) | (index.get() >= n), scan.done)
            f.jump_if(records.key_at(low.get()).ne(key), scan.done)
            value = f.load(a.element, a.at(index.get()))
            f.store(out.at(low.get()), value)  # The next one overwrites it unless it belongs.
            low.set(low.get() + (value.eq(0) if special == 0 else value.ne(value)).to(I64))
            index.set(index.get() + 1)


def _radix_sort(model: _Records, f: Function, source: Value, spare: Value, target: Value, n: Value) -> None:
    """Sort `source` into `target`, which is either it or `spare`."""
    given, spread, result = (model._replace(pointer=pointer) for pointer in (source, spare, target))
    zero = f.const(I64, 0)
    with f.when(n <= _SHORT):
        _insertion_sort(f, result, given, zero, n)
        f.ret()

    least, greatest, ordered = f.variable(model.key, -1), f.variable(model.key, 0), f.variable(BOOL, True)
    with f.range(0, n) as index:
        key = given.key_at(index)
        ordered.set(ordered.get() & (key >= greatest.get()))
        least.set(f.intrinsic("umin", least.get(), key))
        greatest.set(f.intrinsic("umax", greatest.get(), key))
    with f.when(ordered.get()):
        with f.when(source.ne(target)):
            f.call("memcpy", PTR, target, source, n * model.size)
        f.ret()

    span = greatest.get() - least.get()
    shift = f.intrinsic("smax", _bit_length(span) - f.intrinsic("smin", _bit_length(n), _DIGIT_BITS), 0).to(model.key)
    buckets = (span >> shift).to(I64) + 1
    ends = f.stack(8 << _DIGIT_BITS)
    f.call("memset", PTR, ends, f.const(Type("i", 32), 0), buckets * 8)

    def take_slot(index: Value) -> Value:
        counter = ends + ((given.key_at(index) - least.get()) >> shift).to(I64) * 8
        slot = f.load(I64, counter)
        f.store(counter, slot + 1)
        return slot

    with f.range(0, n) as index:
        take_slot(index)
    total, largest = f.variable(I64, 0), f.variable(I64, 0)
    with f.range(0, buckets) as bucket:
        count = f.load(I64, ends + bucket * 8)
        f.store(ends + bucket * 8, total.get())
        total.set(total.get() + count)
        largest.set(f.intrinsic("smax", largest.get(), count))
    with f.range(0, n) as index:
        f.store(spread.at(take_slot(index)), given.get(index))

    # Neighbouring short buckets are finished in one go: no record moves out of its own.
    start, finished = f.variable(I64, 0), f.variable(I64, 0)
    with f.range(0, (largest.get() > _SHORT).select(buckets, 0)) as bucket:
        first, end = start.get(), f.load(I64, ends + bucket * 8)
        with f.when(end - first > _SHORT):
            _insertion_sort(f, result, spread, finished.get(), first)
            f.call(f, VOID, spread.at(first), given.at(first), result.at(first), end - first)
            finished.set(end)
        start.set(end)
    _insertion_sort(f, result, spread, finished.get(), n)


def _insertion_sort(f: Function, target: _Records, source: _Records, start: Value, stop: Value) -> None:
    with f.range(start, stop) as index:
        key, record = source.key_at(index), source.get(index)
        gap = f.variable(I64, index)
        with f.loop() as search:
            f.jump_if(gap.get().eq(start), search.done)
            before = gap.get() - 1
            f.jump_if(target.key_at(before) <= key, search.done)
            f.store(target.at(gap.get()), target.get(before))
            gap.set(before)
        f.store(target.at(gap.get()), record)


def _bit_length(x: Value) -> Value:
    f = x.function
    return 64 - f.call("llvm.ctlz.i64", I64, x.to(I64), f.const(BOOL, False))

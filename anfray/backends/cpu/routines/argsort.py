"""argsort. The stable kind takes one look at the keys, and picks the method that suits them.

Only NumPy's own code can tell in what order its unstable kind leaves equal elements, so that one calls it.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from anfray.backends.cpu import numpy_api
from anfray.backends.cpu.codegen.emitter import LlvmFunction, LlvmValue, Operand
from anfray.backends.cpu.codegen.types import BOOL, I32, I64, PTR, U64
from anfray.backends.cpu.routines import distinct_keys, radix, views
from anfray.backends.cpu.routines.sort import each_row, key_of
from anfray.backends.cpu.routines.views import LlvmView

_RANKED = 32  # So few are quickest to rank against each other, whatever their keys.
_DIGIT_BITS = 11
_LONG_RUN = 64  # From this mean length on, merging the runs that are there beats sorting afresh.
_INDEX_BITS = 64 - _DIGIT_BITS


class _Survey(NamedTuple):
    least: LlvmValue
    span: LlvmValue  # Of the keys.
    descents: LlvmValue  # How many keys are below the one before.


def emit(f: LlvmFunction, out: LlvmView, a: LlvmView, threads: LlvmValue, *, stable: bool) -> LlvmValue:
    """Along the last axis. Returns whether memory ran out."""
    if stable:
        return each_row(f, "argsort", _made_dense(_stable), [out, a], threads)
    if len(a.shape) == 1 or not distinct_keys.suits(a.dtype):
        return each_row(f, "quick_argsort", _made_dense(_quick), [out, a], threads, uses_threads=False)
    arrays = [out, a, distinct_keys.new_credit(out)]
    return each_row(f, "argsort_rows", _made_dense(_quick_unless_distinct), arrays, threads, uses_threads=False)


def _made_dense(build: Callable[..., LlvmValue]) -> Callable[..., LlvmValue]:
    """`build` is given rows that are aligned and have no gaps, and at least one element."""

    def on_any_rows(f: LlvmFunction, out: LlvmView, a: LlvmView, *rest: views.Argument) -> LlvmValue:
        (n,) = a.shape
        with f.when(n.eq(0)):
            f.ret(False)
        is_dense = out.is_unit(0) & a.is_unit(0) & (a.pointer.to(I64) & (a.dtype.alignment - 1)).eq(0)
        with f.when(is_dense):
            f.ret(views.call_helper(f, BOOL, build, out, a, *rest))
        with views.scratch(f, n * (8 + a.dtype.itemsize)) as memory:
            order, values = views.dense(memory, out.dtype, n), views.dense(memory + n * 8, a.dtype, n)
            views.copy(f, values, a)
            failed = views.call_helper(f, BOOL, build, order, values, *rest)
            views.copy(f, out, order)
        return failed

    return on_any_rows


def _count_from(f: LlvmFunction, out: LlvmView, first: Operand, step: int) -> None:
    lanes = views.vector_of(I64).lanes
    numbers = f.lanes_of(I64, range(0, lanes * step, step)) + first
    views.each_vector(f, out.shape[0], lanes, lambda i, mask: f.store(out.pointer + i * 8, numbers + i * step, mask))


def _by_numpy(f: LlvmFunction, kind: str, out: LlvmView, a: LlvmView) -> LlvmValue:
    symbol = numpy_api.sorter_symbol(kind, a.dtype)
    f.module.imports[symbol] = numpy_api.sorter
    _count_from(f, out, 0, 1)
    return f.call(symbol, I32, a.pointer, out.pointer, a.shape[0], f.const(PTR, 0)) < 0


def _quick(f: LlvmFunction, out: LlvmView, a: LlvmView, threads: LlvmValue) -> LlvmValue:
    return _by_numpy(f, "argsort", out, a)


def _quick_unless_distinct(
    f: LlvmFunction, out: LlvmView, a: LlvmView, credit: LlvmView, threads: LlvmValue
) -> LlvmValue:
    distinct_keys.return_if_sorted(f, out, a, credit.pointer)
    return _quick(f, out, a, threads)


def _stable(f: LlvmFunction, out: LlvmView, a: LlvmView, threads: LlvmValue) -> LlvmValue:
    (n,) = a.shape
    with f.when(n > _RANKED):
        keys = _survey(f, a)
        for descents, first, step in (0, 0, 1), (n - 1, n - 1, -1):
            with f.when(keys.descents.eq(descents)):
                _count_from(f, out, first, step)
                f.ret(False)
        if a.dtype.itemsize > 2 and numpy_api.has_sorter("stable_argsort", a.dtype):
            fewer = f.intrinsic("smin", keys.descents, n - 1 - keys.descents)
            with f.when((fewer <= n // _LONG_RUN) & (keys.span > 0xFF)):
                f.ret(_by_numpy(f, "stable_argsort", out, a))
        if a.element.kind != "f":
            _by_digits(f, out, a, keys)
    if a.dtype.itemsize > 2:
        return _by_radix(f, out, a, threads)
    return _by_ranks(f, out, a)


def _key_at(a: LlvmView, index: LlvmValue, lanes: int = 1) -> LlvmValue:
    return key_of(index.function.load(a.element.vector(lanes), a.pointer + index * a.dtype.itemsize))


def _survey(f: LlvmFunction, a: LlvmView) -> _Survey:
    """The keys of floats are seldom close together, so they are taken to span everything."""
    (n,) = a.shape
    last, wide = _key_at(a, n - 1), views.vector_of(a.element, _RANKED)
    least, greatest = (f.variable(last.type.vector(wide.lanes), last) for _ in range(2))
    descents = f.variable(I64, 0)

    def look_at(start: LlvmValue, is_new: LlvmValue | bool) -> None:
        if wide.kind == "f":
            values, following = (f.load(wide, a.pointer + (start + step) * wide.size) for step in (0, 1))
            descends = ~(values <= following) & following.eq(following)
        else:
            keys = _key_at(a, start, wide.lanes)
            descends = keys > _key_at(a, start + 1, wide.lanes)
            least.set(f.intrinsic("umin", least.get(), keys))
            greatest.set(f.intrinsic("umax", greatest.get(), keys))
        descents.set(descents.get() + (descends & is_new).count())

    whole, final = (n - 1) & -wide.lanes, n - 1 - wide.lanes
    with f.range(0, whole, wide.lanes) as index:
        look_at(index, True)
    look_at(final, ~views.first_lanes(whole - final, wide.lanes))  # It overlaps the vector before.
    if wide.kind == "f":
        return _Survey(f.const(U64, 0), f.const(U64, -1), descents.get())
    low, high = (
        f.call(f"llvm.vector.reduce.{name}.{each.type.suffix}", last.type, each.get()).to(U64)
        for name, each in (("umin", least), ("umax", greatest))
    )
    return _Survey(low, high - low, descents.get())


def _by_digits(f: LlvmFunction, out: LlvmView, a: LlvmView, keys: _Survey) -> None:
    """A counting sort, which returns from the function, if the keys span only one digit or two.

    Another thread may be writing the array, so digits and slots are held in bounds rather than trusted.
    """
    (n,) = a.shape
    counters, high_counters = (f.stack(8 << _DIGIT_BITS) for _ in range(2))
    bits = radix.bit_length(keys.span)
    # Clearing and summing a counter costs about as much as moving an element.
    widest = f.intrinsic("smax", f.intrinsic("smin", radix.bit_length(n), _DIGIT_BITS), 8)

    def key_at(index: LlvmValue) -> LlvmValue:
        return f.intrinsic("umin", _key_at(a, index).to(U64) - keys.least, keys.span).to(I64)

    def take_slot(table: LlvmValue, digit: LlvmValue) -> LlvmValue:
        slot = f.load(I64, table + digit * 8)
        f.store(table + digit * 8, slot + 1)
        return f.intrinsic("umin", slot, n - 1)

    def count(*digits: tuple[LlvmValue, Callable[[LlvmValue], LlvmValue], LlvmValue]) -> None:
        """Given tables, how to find each one's digit, and its greatest: leaves the first slot of each digit."""
        for table, _, greatest in digits:
            f.call("memset", PTR, table, f.const(I32, 0), (greatest + 1) * 8)
        with f.range(0, n) as index:
            key = key_at(index)
            for table, digit_of, _ in digits:
                take_slot(table, digit_of(key))
        for table, _, greatest in digits:
            total = f.variable(I64, 0)
            with f.range(0, (greatest + 1) * 8, 8) as offset:
                found = f.load(I64, table + offset)
                f.store(table + offset, total.get())
                total.set(total.get() + found)

    with f.when(bits <= widest):
        count((counters, lambda key: key, keys.span.to(I64)))
        with f.range(0, n) as index:
            f.store(out.pointer + take_slot(counters, key_at(index)) * 8, index)
        f.ret(False)
    if a.dtype.itemsize == 1:
        return
    with f.when(bits <= 2 * widest):
        shift = bits >> 1
        mask = (f.const(I64, 1) << shift) - 1
        count(
            (counters, lambda key: key & mask, mask),
            (high_counters, lambda key: key >> shift, keys.span.to(I64) >> shift),
        )
        with views.scratch(f, n * 8) as memory:
            with f.range(0, n) as index:  # Each index carries its high digit, which saves reading the key again.
                key = key_at(index)
                f.store(memory + take_slot(counters, key & mask) * 8, (key >> shift) << _INDEX_BITS | index)
            with f.range(0, n) as index:
                record = f.load(U64, memory + index * 8)
                slot = take_slot(high_counters, (record >> _INDEX_BITS).to(I64))
                f.store(out.pointer + slot * 8, record & ((1 << _INDEX_BITS) - 1))
        f.ret(False)


def _by_ranks(f: LlvmFunction, out: LlvmView, a: LlvmView) -> LlvmValue:
    """For a few narrow keys. With its index below it, each is distinct, and its place is the count of smaller ones."""
    n, records = f.intrinsic("smin", a.shape[0], _RANKED), f.stack(4 * _RANKED)
    f.store(records, f.const(I32.vector(_RANKED), 2**31 - 1))
    with f.range(0, n) as index:
        f.store(records + index * 4, _key_at(a, index).to(I32) * _RANKED + index.to(I32))
    everything = f.load(I32.vector(_RANKED), records)
    with f.range(0, n) as index:
        f.store(out.pointer + (everything < f.load(I32, records + index * 4)).count() * 8, index)
    return f.const(BOOL, False)


def _by_radix(f: LlvmFunction, out: LlvmView, a: LlvmView, threads: LlvmValue) -> LlvmValue:
    (n,) = a.shape
    with views.scratch(f, n * 32) as memory:
        records = radix.Records(memory, U64, indexed=True)
        spare = records.at(n)
        with f.range(0, n) as index:
            f.store(records.at(index), _key_at(a, index).to(U64).splat(2).with_lane(1, index))
        radix.sort(f, records, spare, spare, n, threads)
        with f.range(0, n) as index:
            f.store(out.pointer + index * 8, f.load(I64, spare + index * records.size + 8))
    return f.const(BOOL, False)

"""argmax, argmin, nonzero and interp."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from anfray.backends.cpu.codegen import strides
from anfray.backends.cpu.codegen.emitter import LlvmFunction, LlvmValue
from anfray.backends.cpu.codegen.types import BOOL, I64, U8, U64, VOID, Type
from anfray.backends.cpu.routines.views import (
    ROUTINES,
    LlvmView,
    call_core,
    call_helper,
    ceiling,
    each_index,
    in_tasks,
    vector_of,
)

_CHAINS = 4  # Independent comparisons in flight.
_BLOCK = 64  # Vectors between looks at the best so far.
_BAND_ELEMENTS = 1 << 15
_SHORT_ROW = 24
_NEAR = 8  # Knots on either side of the last answer that are searched before the rest.


def emit_extreme(f: LlvmFunction, name: str, out: LlvmView, a: LlvmView, threads: LlvmValue) -> None:
    if not out.shape:
        f.store(out.pointer, call_core(f, name, I64, functools.partial(_extreme, name), a))
        return
    with each_index(f, out.shape[:-1]) as indices:
        rows = out.row(*indices), a.row(*indices)
        call_core(f, f"{name}.rows", VOID, functools.partial(_extremes_in_bands, name), *rows, threads)


def emit_nonzero(f: LlvmFunction, out: LlvmView, mask: LlvmView) -> None:
    call_core(f, "nonzero", VOID, _nonzero, out, mask)


def _beats(name: str, x: LlvmValue, y: LlvmValue) -> LlvmValue:
    return x > y if name == "argmax" else x < y


def _extremes_in_bands(name: str, f: LlvmFunction, out: LlvmView, a: LlvmView, threads: LlvmValue) -> None:
    def task(g: LlvmFunction, number: LlvmValue, out: LlvmView, a: LlvmView, height: LlvmValue) -> None:
        _extremes(name, g, out.part(0, number * height, height), a.part(0, number * height, height))

    height = ceiling(f.const(I64, _BAND_ELEMENTS), f.intrinsic("smax", a.shape[1], 1))
    height = a.is_unit(0).select((height + 63) & -64, height)
    in_tasks(f, threads, ceiling(a.shape[0], height), [out, a, height], task)


def _extremes(name: str, f: LlvmFunction, out: LlvmView, a: LlvmView) -> None:
    """Rows that are short, or lie side by side in memory, take one lane each."""
    rows, n = a.shape
    wide = a.element.vector(2 * vector_of(I64).lanes)

    def across(first: LlvmValue) -> LlvmValue:
        return strides.read(first, a.strides[0], wide, None)

    with f.when((a.is_unit(0) | (n <= _SHORT_ROW)) & (rows >= wide.lanes)) as otherwise:
        with f.range(0, rows, wide.lanes) as row:
            top = f.intrinsic("smin", row, rows - wide.lanes)
            best, places = f.variable(wide, across(a.at(top))), f.variable(I64.vector(wide.lanes), 0)
            with f.range(1, n) as index:
                values, leader = across(a.at(top, index)), best.get()
                better = _beats(name, values, leader)
                if wide.kind == "f":
                    better = (better | values.ne(values)) & leader.eq(leader)
                best.set(better.select(values, leader))
                places.set(better.select(index, places.get()))
            for lane in range(wide.lanes):
                f.store(out.at(top + lane), places.get().lane(lane))
        otherwise()
        with f.range(0, rows) as row:
            f.store(out.at(row), call_core(f, name, I64, functools.partial(_extreme, name), a.row(row)))


def _extreme(name: str, f: LlvmFunction, a: LlvmView) -> LlvmValue:
    beats = functools.partial(_beats, name)

    def load(pointer: LlvmValue, lanes: int = 1) -> LlvmValue:
        value = f.load(a.element.vector(lanes), pointer)
        return value.to(U8) if a.element == BOOL else value

    (n,) = a.shape
    lanes = vector_of(a.element).lanes
    first = load(a.pointer)
    best, place = f.variable(first.type, first), f.variable(I64, 0)
    with f.when(~a.is_unit(0) | (n < lanes)):
        with f.range(0, n) as index:
            value = load(a.at(index))
            if value.type.kind == "f":
                with f.when(value.ne(value), likely=False):
                    f.ret(index)
            better = beats(value, best.get())
            best.set(better.select(value, best.get()))
            place.set(better.select(index, place.get()))
        f.ret(place.get())

    def vector_at(index: LlvmValue) -> tuple[LlvmValue, LlvmValue]:
        """One that would pass the end starts earlier instead. To see an element twice does no harm."""
        start = f.intrinsic("smin", index, n - lanes)
        return start, load(a.pointer + start * a.dtype.itemsize, lanes)

    def return_first(start: LlvmValue, matches: Callable[[LlvmValue], LlvmValue]) -> None:
        with f.range(start, n, lanes) as index:
            start, values = vector_at(index)
            found = matches(values)
            with f.when(found.any()):
                f.ret(start + _lowest_bit(_as_bits(found)))

    def better_of(x: LlvmValue, y: LlvmValue) -> LlvmValue:
        return beats(x, y).select(x, y)

    # First find the block that holds the extreme, which needs no indices, and then look for it there.
    with f.range(0, n, _BLOCK * lanes) as block:
        leaders = [f.variable(first.type.vector(lanes), best.get()) for _ in range(_CHAINS)]
        unordered = f.variable(BOOL.vector(lanes), False)
        with f.range(block, f.intrinsic("smin", block + _BLOCK * lanes, n), _CHAINS * lanes) as index:
            vectors = [vector_at(index + chain * lanes)[1] for chain in range(_CHAINS)]
            for leader, values in zip(leaders, vectors, strict=True):
                leader.set(better_of(leader.get(), values))
            if first.type.kind == "f":
                for x, y in zip(vectors[::2], vectors[1::2], strict=True):
                    unordered.set(unordered.get() | x.ne(x) | y.ne(y))
        with f.when(unordered.get().any(), likely=False):
            return_first(block, lambda values: values.ne(values))
        winner = functools.reduce(better_of, [leader.get() for leader in leaders])
        with f.when(beats(winner, best.get()).any()):
            while (half := winner.type.lanes // 2) > 0:
                winner = better_of(winner.shuffle(range(half)), winner.shuffle(range(half, 2 * half)))
            best.set(winner)
            place.set(block)
        if a.element == BOOL:  # A search for the first true element is a common idiom, and ends early.
            with f.when(best.get().eq(int(name == "argmax"))):
                return_first(block, lambda values: values.eq(best.get()))
    return_first(place.get(), lambda values: values.eq(best.get()))
    return place.get()  # Only if another thread is writing the array.


def _nonzero(f: LlvmFunction, out: LlvmView, mask: LlvmView) -> None:
    """It fills `out` exactly, with positions in the mask, even if another thread is writing the mask."""
    (count,), (n,) = out.shape, mask.shape
    written = f.variable(I64, 0)
    whole = mask.is_unit(0).select(n & -64, 0)
    with f.range(0, whole, 64) as start:
        bits = f.variable(U64, _as_bits(f.load(mask.element.vector(64), mask.at(start)).to(BOOL)))
        end = f.intrinsic("smin", written.get() + f.intrinsic("ctpop", bits.get()).to(I64), count)
        with f.range(written.get(), end) as slot:
            f.store(out.at(slot), start + _lowest_bit(bits.get()))
            bits.set(bits.get() & (bits.get() - 1))
        written.set(end)
    with f.range(whole, n) as index:
        with f.when(written.get() >= count):
            f.ret()
        f.store(out.at(written.get()), index)  # A later one overwrites it if this element is zero: no branch.
        written.set(written.get() + f.load(mask.element, mask.at(index)).to(BOOL).to(I64))
    with f.range(written.get(), count) as slot:
        f.store(out.at(slot), f.const(I64, 0))


def _as_bits(mask: LlvmValue) -> LlvmValue:
    return mask.bitcast(Type("u", mask.type.lanes)).to(U64)


def _lowest_bit(bits: LlvmValue) -> LlvmValue:
    f = bits.function
    return f.call("llvm.cttz.i64", U64, bits, f.const(BOOL, True)).to(I64)


def _emit_interp(f: LlvmFunction, *views_and_threads: Any) -> None:
    call_core(f, "interp", VOID, _interp, *views_and_threads[:-1])


ROUTINES["interp"] = _emit_interp


def _interp(f: LlvmFunction, out: LlvmView, x: LlvmView, knots: LlvmView, values: LlvmView, ends: LlvmView) -> None:
    def read(view: LlvmView, index: LlvmValue | int) -> LlvmValue:
        return f.load(view.element, view.at(f.coerce(index, I64)))

    count, piece = f.intrinsic("smin", knots.shape[0], values.shape[0]), f.variable(I64, 0)
    with f.range(0, out.shape[0]) as index:
        key, place = read(x, index), out.at(index)
        with f.when(key.ne(key) & (count > 1)) as otherwise:
            f.store(place, key)
            otherwise()
            piece.set(low := call_helper(f, I64, _find_piece, knots.part(0, f.const(I64, 0), count), key, piece.get()))
            with f.when((low < 0) | (low >= count)) as inside:
                f.store(place, read(ends, (low >= 0).to(I64)))
                inside()
                high = f.intrinsic("smin", low + 1, count - 1)
                x0, x1, y0, y1 = (read(view, at) for view in (knots, values) for at in (low, high))
                slope = (y1 - y0) / (x1 - x0)
                # An infinity spoils the line from one end, and perhaps not that from the other.
                y, from_the_right = slope * (key - x0) + y0, slope * (key - x1) + y1
                y = y.eq(y).select(y, (from_the_right.ne(from_the_right) & y0.eq(y1)).select(y0, from_the_right))
                f.store(place, (low.eq(high) | x0.eq(key)).select(y0, y))


def _find_piece(f: LlvmFunction, knots: LlvmView, key: LlvmValue, last: LlvmValue) -> LlvmValue:
    """The last knot that is not above the key: -1 if it is below them all, and their count if it is above.

    It looks near the `last` answer first, at the same knots as NumPy, so that even unsorted ones give NumPy's result.
    """
    (count,) = knots.shape

    def knot(index: LlvmValue) -> LlvmValue:
        return f.load(knots.element, knots.at(f.intrinsic("smax", f.intrinsic("smin", index, count - 1), 0)))

    def answer_if(condition: LlvmValue, answer: LlvmValue | int) -> None:
        with f.when(condition):
            f.ret(answer)

    answer_if(count.eq(0), -1)
    answer_if(key > knot(count - 1), count)
    answer_if(key < knot(count * 0), -1)
    with f.when(count <= 4):
        with f.range(1, count) as index:
            answer_if(~(key >= knot(index)), index - 1)
        f.ret(count - 1)
    near = f.intrinsic("smax", f.intrinsic("smin", last, count - 3), 1)
    low, high = f.variable(I64), f.variable(I64)
    with f.when(key < knot(near)) as otherwise:
        answer_if(~(key < knot(near - 1)), near - 1)
        low.set(((near > _NEAR) & (key >= knot(near - _NEAR))).select(near - _NEAR, 0))
        high.set(near - 1)
        otherwise()
        answer_if(key < knot(near + 1), near)
        answer_if(key < knot(near + 2), near + 1)
        low.set(near + 2)
        high.set(((near + _NEAR < count - 1) & (key < knot(near + _NEAR))).select(near + _NEAR, count))
    with f.loop() as loop:
        f.jump_if(low.get() >= high.get(), loop.done)
        middle = (low.get() + high.get()) >> 1
        is_passed = key >= f.load(knots.element, knots.at(middle))
        low.set(is_passed.select(middle + 1, low.get()))
        high.set(is_passed.select(high.get(), middle))
    return low.get() - 1

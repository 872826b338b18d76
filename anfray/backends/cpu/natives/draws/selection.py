"""Integers, choices and shuffles from NumPy's generators."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from anfray.backends.cpu.codegen.emitter import LlvmFunction, LlvmValue
from anfray.backends.cpu.codegen.types import BOOL, F64, I32, I64, U8, U64, VOID, Type, type_of
from anfray.backends.cpu.natives.draws.site import WIDE, Site
from anfray.backends.cpu.natives.draws.sources import Source, compiled_once, long_draw, open_source
from anfray.backends.cpu.natives.step import Parts
from anfray.backends.cpu.routines.views import LlvmView, dense, each_index
from anfray.backends.cpu.signature import WORD
from anfray.backends.cpu.support.records import Owner

_DRAW_WORK = 20  # Cycles.
_INDEX = np.dtype(np.int64)
_LOW_HALF = 0xFFFFFFFF
_MOST_ITEMS = 1 << 48  # Of a population that may have to be written out.
# Without replacement, Generator shuffles a part of the population if that is larger than the first, and if more than
# one in so many as the second are wanted.
_LARGE_POPULATION, _LARGE_SHARE = 10_000, 50
_TOLERANCE = 1.4e-8  # NumPy lets probabilities miss a sum of 1 by a little more than this.


def _leading_zeros(x: LlvmValue) -> LlvmValue:
    return x.function.call("llvm.ctlz.i64", U64, x, x.function.const(BOOL, False))


def _by_masking(source: Source, top: LlvmValue) -> LlvmValue:
    """From 0 to `top`: draws as many bits as that has until they are small enough. Both generators shuffle so."""
    f = source.f
    found = f.variable(U64, 0)
    with f.when(top.ne(0), likely=True):
        mask = f.const(U64, -1) >> _leading_zeros(top)
        with f.loop() as loop:
            with f.when(top <= _LOW_HALF, likely=True) as otherwise:
                found.set(source.half_word() & mask)
                otherwise()
                found.set(source.word() & mask)
            f.jump_if(found.get() <= top, loop.done)
    return found.get()


def _by_scaling(source: Source, top: LlvmValue) -> LlvmValue:
    """From 0 to `top`, by Lemire's method: the high half of a product, unless its low half shows a bias."""
    f = source.f
    found = f.variable(U64)
    with f.when(top - 1 < _LOW_HALF - 1, likely=True) as otherwise:
        with f.loop() as loop:
            product = source.half_word() * (top + 1)
            f.jump_if((product & _LOW_HALF) > top, loop.done, likely=True)
            f.jump_if((product & _LOW_HALF) >= (_LOW_HALF - top) % (top + 1), loop.done)
        found.set(product >> 32)
        otherwise()
        zero = f.const(U64, 0)
        found.set(source.in_numpy("random_bounded_uint64", U64, zero, top, zero, f.const(I32, 0)))
    return found.get()


def _at_most(source: Source, top: LlvmValue) -> LlvmValue:
    """As the generator's `integers` or `randint` draws an int64."""
    return (_by_masking if source.is_legacy else _by_scaling)(source, top.to(U64)).to(I64)


def _fill_integers(source: Source, low: LlvmValue, top: LlvmValue, count: LlvmValue, into: LlvmValue) -> None:
    """From `low` to `low + top`, in their type. Several short integers share one draw."""
    name = "bool" if low.type == BOOL else f"uint{low.type.bits}"
    wide = U64 if low.type.bits == 64 else I32  # C passes shorter ones extended.
    bounds = (x.to(U8 if x.type == BOOL else x.type.unsigned).to(wide) for x in (low, top))
    masks = source.f.const(I32, source.is_legacy)
    source.in_numpy(f"random_bounded_{name}_fill", VOID, *bounds, count, masks, into)


def _integers(site: Site) -> list[Parts]:
    f, draw = site.f, site.draw
    assert draw.dtype is not None
    element = type_of(draw.dtype)
    least, most = (0, 1) if element == BOOL else (int(np.iinfo(draw.dtype).min), int(np.iinfo(draw.dtype).max))
    first, last = (site.number(bound, WIDE) for bound in draw.operands)
    last -= int(not draw.option)
    site.s.python_if((first < least) | (last < first) | (last > most))
    low, top = first.to(element), (last - first).to(element)
    if site.gives_array:
        shape, count = site.size()
        source, result = open_source(site, count * _DRAW_WORK), site.new_array(shape)
        with long_draw(site, source, count * _DRAW_WORK):
            _fill_integers(source, low, top, count, result.view.pointer)
        return [result]
    source = open_source(site)
    if element.bits == 64:
        return [site.scalar(low + _at_most(source, top).to(element))]
    _fill_integers(source, low, top, f.const(I64, 1), slot := f.stack(WORD, WORD))
    return [site.scalar(f.load(element, slot))]


# Shuffles


def _raw(view: LlvmView) -> Type:
    return Type("u", 8 * view.dtype.itemsize)


def _shuffle_rows(view: LlvmView, partner: Callable[[LlvmValue], LlvmValue], moved: LlvmValue | None = None) -> None:
    """Fisher and Yates, from the last row backwards. It stops when so many have been `moved`."""
    f, length = view.pointer.function, view.shape[0]
    with f.range(1, length if moved is None else f.intrinsic("smin", moved + 1, length)) as trip:
        last = length - trip
        rows = view.row(last), view.row(partner(last.to(U64)).to(I64))
        with each_index(f, view.shape[1:]) as indices:
            places = [row.at(*indices) for row in rows]
            for place, item in zip(places[::-1], [f.load(_raw(view), each) for each in places], strict=True):
                f.store(place, item)


def _shuffle(site: Site) -> list[Parts]:
    view = site.view(site.draw.operands[0])
    assert view is not None
    work = site.f.const(I64, _DRAW_WORK)
    for dim in view.shape:
        work *= dim
    if len(view.shape) > 1:
        site.s.python_if(work.eq(0))  # The two generators differ in whether they draw for rows that are empty.
    source = open_source(site, work)
    with long_draw(site, source, work):
        _shuffle_rows(view, lambda last: _by_masking(source, last))
    return []


def _population(site: Site) -> tuple[LlvmView | None, LlvmValue]:
    """Its items, unless they are 0, 1, 2..., and how many there are."""
    items = site.view(site.draw.operands[0])
    return items, items.shape[0] if items else site.number(site.draw.operands[0])


def _copy_item(items: LlvmView | None, index: LlvmValue, to: LlvmValue) -> None:
    to.function.store(to, to.function.load(_raw(items), items.at(index)) if items else index)


def _permutation(site: Site) -> list[Parts]:
    items, length = _population(site)
    shape, count = site.shape([length])
    source, result = open_source(site, count * _DRAW_WORK), site.new_array(shape)
    with long_draw(site, source, count * _DRAW_WORK):
        with site.f.range(0, count) as index:
            _copy_item(items, index, result.view.at(index))
        _shuffle_rows(result.view, lambda last: _by_masking(source, last))
    return [result]


# Choices


def _checked_total(site: Site, chances: LlvmView, length: LlvmValue) -> LlvmValue:
    """Summed in order, as NumPy's `cumsum` does."""
    f, s = site.f, site.s
    s.python_if(chances.shape[0].ne(length))
    total = f.variable(F64, 0)
    with f.range(0, length) as index:
        chance = f.load(F64, chances.at(index))
        s.python_if(chance < 0.0)
        total.set(total.get() + chance)
    # NumPy checks a sum that is more exact, so this one's rounding must not be able to matter.
    s.python_if(~(f.intrinsic("fabs", total.get() - 1.0) + length.to(F64) * 2.0**-52 < _TOLERANCE))
    return total.get()


def _scan_chances(f: LlvmFunction, chances: LlvmView, total: LlvmValue, u: LlvmValue) -> LlvmValue:
    """How many running totals, as shares of the whole, are at most `u`. The last is 1, so it is not looked at."""
    running, passed = f.variable(F64, 0), f.variable(I64, 0)
    with f.range(0, chances.shape[0] - 1) as index:
        running.set(running.get() + f.load(F64, chances.at(index)))
        passed.set(passed.get() + (running.get() / total <= u).to(I64))
    return passed.get()


@compiled_once(VOID)
def _fill_by_chances(
    source: Source, shares: LlvmValue, length: LlvmValue, indices: LlvmValue, count: LlvmValue
) -> None:
    """`_scan_chances` many times, by halving the `shares`."""
    f = source.f
    with f.range(0, count) as place:
        u, first, left = source.uniform(), f.variable(I64, 0), f.variable(I64, length)
        with f.loop() as loop:
            f.jump_if(left.get() <= 1, loop.done)
            half = left.get() >> 1
            is_passed = f.load(F64, shares + (first.get() + half - 1) * WORD) <= u
            first.set(first.get() + (half & -is_passed.to(I64)))
            left.set(left.get() - half)
        f.store(indices + place * WORD, first.get())


def _shuffles_population(source: Source, length: LlvmValue, count: LlvmValue) -> LlvmValue:
    is_large_share = (length > _LARGE_POPULATION) & (count > length // _LARGE_SHARE)
    return is_large_share | source.is_legacy


def _room_for_distinct(source: Source, length: LlvmValue, count: LlvmValue) -> LlvmValue:
    """In words: for the population, or else for a hash table that stays under half full."""
    slots = source.f.const(U64, 2) << (64 - _leading_zeros(count.to(U64)))
    return _shuffles_population(source, length, count).select(length, slots.to(I64))


@compiled_once(VOID)
def _fill_distinct(source: Source, room: LlvmValue, length: LlvmValue, indices: LlvmValue, count: LlvmValue) -> None:
    f, words = source.f, _room_for_distinct(source, length, count)
    table, chosen = dense(room, _INDEX, words), dense(indices, _INDEX, count)
    with f.when(_shuffles_population(source, length, count)):
        with f.range(0, length) as index:
            f.store(table.at(index), index)
        _shuffle_rows(table, lambda last: _at_most(source, last), None if source.is_legacy else count)
        start = table.at(f.const(I64, 0) if source.is_legacy else length - count)
        f.call("memcpy", indices.type, indices, start, count * WORD)
        f.ret()

    def add(index: LlvmValue) -> LlvmValue:
        """Gives whether it was there already."""
        slot = f.variable(I64, index)
        with f.loop() as loop:
            place = table.at(slot.get() & (words - 1))
            held = f.load(I64, place)
            f.jump_if((held < 0) | held.eq(index), loop.done)
            slot.set(slot.get() + 1)
        f.store(place, index)
        return held >= 0

    f.call("memset", room.type, room, f.const(I32, -1), words * WORD)
    with f.range(0, count) as place:  # Floyd's method: a repeat gives way to the newest candidate.
        newest = length - count + place
        index = _at_most(source, newest)
        with f.when(is_repeat := add(index)):
            add(newest)
        f.store(chosen.at(place), is_repeat.select(newest, index))
    _shuffle_rows(chosen, lambda last: _at_most(source, last))


def _choose_one(site: Site, items: LlvmView | None, length: LlvmValue, chances: LlvmView | None) -> Parts:
    if chances is None:
        index = _at_most(open_source(site), length - 1)
    else:
        total = _checked_total(site, chances, length)
        index = _scan_chances(site.f, chances, total, open_source(site, length * 8).uniform())
    return site.scalar(site.f.load(items.element, items.at(index)) if items else index)


def _choice(site: Site) -> list[Parts]:
    f, s, replaces = site.f, site.s, site.draw.option
    (items, length), chances = _population(site), site.view(site.draw.operands[1])
    s.python_if(length <= 0)
    if not site.gives_array:
        return [_choose_one(site, items, length, chances)]
    shape, count = site.size()
    words = length if chances else f.const(I64, 0)
    total = _checked_total(site, chances, length) if chances else None
    if not replaces:
        words = _room_for_distinct(Source(site.cls, site.generator), length, count)
        s.python_if((count > length) | (words > _MOST_ITEMS))
    work = (count + words) * _DRAW_WORK
    source, result = open_source(site, work), site.new_array(shape)
    scratch = s.new_buffer((words + (count if items else 0)) * WORD)
    room = scratch + Owner.BYTES
    indices = room + words * WORD if items else result.view.pointer
    with long_draw(site, source, work):
        if chances and total is not None:
            running = f.variable(F64, 0)
            with f.range(0, length) as index:
                running.set(running.get() + f.load(F64, chances.at(index)))
                f.store(room + index * WORD, running.get() / total)
            _fill_by_chances(source, room, length, indices, count)
        elif replaces:
            _fill_integers(source, f.const(I64, 0), length - 1, count, indices)
        else:
            _fill_distinct(source, room, length, indices, count)
        if items:
            with f.range(0, count) as place:
                to = result.view.pointer + place * items.dtype.itemsize
                _copy_item(items, f.load(I64, indices + place * WORD), to)
    s.release(scratch)
    return [result]


WRITERS = {"integers": _integers, "shuffle": _shuffle, "permutation": _permutation, "choice": _choice}
# All of NumPy's that these call.
C_FUNCTIONS = (
    "random_bounded_uint64",
    *(f"random_bounded_{name}_fill" for name in ("bool", "uint8", "uint16", "uint32", "uint64")),
)

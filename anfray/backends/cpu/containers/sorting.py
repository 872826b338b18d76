"""Sorting a list of numbers, or of tuples of them, that lies in memory of its own.

Each item becomes a record of unsigned words that are in the items' order, and then its position. A stable merge sort
orders those. With a NaN the order depends on the algorithm, and a big int's word does not tell it: Python is asked.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence

import numpy as np

from anfray.backends.cpu.codegen.emitter import LlvmFunction, LlvmValue
from anfray.backends.cpu.codegen.types import BOOL, F64, I64, PTR, U64, VOID
from anfray.backends.cpu.containers import memory
from anfray.backends.cpu.containers.requests import Request, leaves_in
from anfray.backends.cpu.containers.sequences import Row
from anfray.backends.cpu.interop.making import Maker
from anfray.backends.cpu.natives.step import NativeStep, Parts
from anfray.backends.cpu.signature import WORD
from anfray.backends.cpu.support.ints import looks_like_a_handle
from anfray.backends.cpu.support.objects import Object
from anfray.backends.cpu.support.records import Header, Owner, call
from anfray.boundary.callbacks import order_of
from anfray.boundary.classes import has_own
from anfray.boundary.reconstruct import Reconstruction
from anfray.boundary.schema import Form
from anfray.boundary.structure import Compound, Fixed, leaves_of
from anfray.ir import types
from anfray.ir.types import ScalarType

_RUN = 8  # Records that are sorted by insertion before merging begins.
_TOP_BIT = -(2**63)


def _outline(form: Form) -> Hashable:
    if isinstance(form, Compound) and issubclass(form.cls, tuple) and not has_own(form.cls, "__lt__", "__gt__"):
        parts = tuple(map(_outline, form.items))
        return None if None in parts else parts
    if not isinstance(form, ScalarType):
        return None
    return "integer" if np.can_cast(form.dtype, np.int64) else {"d": "double", "f": "single"}.get(form.dtype.char)


def _reverse_of(request: Request) -> Reconstruction:
    return next(iter((*request.args, *request.keywords.values())), Fixed(False))


def is_possible(request: Request, row: Row) -> bool:
    outlines = set(map(_outline, row.cells.forms))
    is_plain = (len(request.args), set(request.keywords) - {"reverse"}) == (request.name == "order", set())
    return (
        is_plain and len(outlines) == 1 and None not in outlines and request.form_of(_reverse_of(request)) == types.BOOL
    )


def write(s: NativeStep, request: Request, row: Row, values: Sequence[Parts], positions: Row | None) -> list[Parts]:
    """In place, or else into a new list of `positions`."""
    f, header, size = s.f, values[0].owner, row.cells.size
    count, words = Header.length.get(header), 1 + len(leaves_of(row.cells.forms[0]))
    (reverse,) = leaves_in(f, _reverse_of(request), values)
    s.spend(count * 50)
    scratch = s.new_buffer(count * (WORD * words + max(WORD * words, size)))
    records = scratch + Owner.BYTES
    spare = records + count * (WORD * words)

    def position_at(rank: LlvmValue) -> LlvmValue:
        return records + (rank * words + words - 1) * WORD

    with f.when(_write_records(row, header, records, reverse.value), likely=False) as otherwise:
        _ask_python(s, row, header, reverse, position_at)
        otherwise()
        sort = f.module.separate(f"anfray.merge_sort.{words}", VOID, [PTR, PTR, I64], functools.partial(_sort, words))
        f.call(sort, VOID, records, spare, count)
    if positions is None:
        memory.move(spare, Header.items.get(header), count * size)
        with f.range(0, count) as rank:
            f.store(row.cell(header, rank), row.cells.load_whole(spare + f.load(I64, position_at(rank)) * size))
        s.release(scratch)
        return []
    made = positions.new(s)
    memory.splice(s, made, positions.cells.size, 0, 0, count)
    with f.range(0, count) as rank:
        positions.cells.store(
            positions.cell(made, rank), types.INT, [Parts(types.INT, (f.load(I64, position_at(rank)),))]
        )
    s.release(scratch)
    return [Parts(s.result_types[0], (made,))]


def _write_records(row: Row, header: LlvmValue, records: LlvmValue, reverse: LlvmValue) -> LlvmValue:
    """Gives whether there is a NaN or a big int."""
    f = header.function
    needs_python, place = f.variable(BOOL, False), f.variable(PTR, records)
    with f.range(0, Header.length.get(header)) as position:
        for _, leaves in row.cells.cases(row.cell(header, position)):
            for number, leaf in enumerate(leaves):
                if leaf.value.type.kind == "f":
                    needs_python.set(needs_python.get() | leaf.value.ne(leaf.value))
                    bits = (leaf.value.to(F64) + 0.0).bitcast(I64)  # The zeros are equal.
                    word = bits ^ ((bits >> 63) | _TOP_BIT)
                else:
                    word = leaf.value.to(I64) ^ _TOP_BIT
                if leaf.type == types.INT:
                    needs_python.set(needs_python.get() | looks_like_a_handle(leaf.value))
                f.store(place.get() + WORD * number, word ^ -reverse.to(I64))
        last = place.get() + WORD * len(leaves_of(row.cells.forms[0]))
        f.store(last, position)
        place.set(last + WORD)
    return needs_python.get()


def _ask_python(
    s: NativeStep, row: Row, header: LlvmValue, reverse: Parts, position_at: Callable[[LlvmValue], LlvmValue]
) -> None:
    f, maker, count = s.f, Maker(s.state, s.around.constant), Header.length.get(header)
    s.take_gil()
    keys = maker.new("PyList_New", count)
    with f.range(0, count) as position:
        for form, leaves in row.cells.cases(row.cell(header, position)):
            f.store(Object.list_items.get(keys) + position * WORD, maker.of_form(form, leaves))
    order = maker.called(maker.constant(order_of), [keys, maker.leaf(reverse)])
    with f.range(0, count) as rank:
        position = f.load(PTR, Object.list_items.get(order) + rank * WORD)
        f.store(position_at(rank), call(f, "PyLong_AsLongLong", I64, position))
    maker.drop(order)


def _sort(words: int, f: LlvmFunction, records: LlvmValue, spare: LlvmValue, count: LlvmValue) -> None:
    size = WORD * words

    def load(address: LlvmValue) -> list[LlvmValue]:
        return [f.load(U64, address + WORD * number) for number in range(words)]

    def store(address: LlvmValue, record: Sequence[LlvmValue]) -> None:
        for number, word in enumerate(record):
            f.store(address + WORD * number, word)

    def is_before(first: Sequence[LlvmValue], second: Sequence[LlvmValue]) -> LlvmValue:
        """By their keys alone, as the first always comes later in the list."""
        holds = f.const(BOOL, False)
        for x, y in zip(first[-2::-1], second[-2::-1], strict=True):
            holds = (x < y) | (x.eq(y) & holds)
        return holds

    with f.range(1, count) as position:
        record, hole = load(records + position * size), f.variable(I64, position)
        with f.loop() as insertion:
            f.jump_if((hole.get() & (_RUN - 1)).eq(0), insertion.done)
            f.jump_if(~is_before(record, other := load(records + (hole.get() - 1) * size)), insertion.done)
            store(records + hole.get() * size, other)
            hole.set(hole.get() - 1)
        store(records + hole.get() * size, record)
    width = f.variable(I64, _RUN * size)
    with f.loop() as rounds:
        f.jump_if(width.get() >= count * size, rounds.done)
        with f.range(0, count * size - width.get(), 2 * width.get()) as start:
            middle, end = (
                records + start + width.get(),
                records + f.intrinsic("smin", start + 2 * width.get(), count * size),
            )
            with f.when(is_before(load(middle), load(middle + -size))):
                memory.move(spare, records + start, width.get())
                left, right, out = (f.variable(PTR, each) for each in (spare, middle, records + start))
                with f.loop() as merging:
                    f.jump_if(out.get().eq(right.get()) | right.get().eq(end), merging.done)
                    first, second = load(left.get()), load(right.get())
                    takes_right = is_before(second, first)
                    store(out.get(), [takes_right.select(y, x) for x, y in zip(first, second, strict=True)])
                    out.set(out.get() + size)
                    right.set(right.get() + takes_right.to(I64) * size)
                    left.set(left.get() + (~takes_right).to(I64) * size)
                memory.move(out.get(), left.get(), right.get().to(I64) - out.get().to(I64))
        width.set(2 * width.get())

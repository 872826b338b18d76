"""The table of a call's big ints, which its handles are positions in. All of this needs the GIL.

A handle is a plain number that registers, loops and containers copy freely, so nothing counts its holders. Once enough
has been added, the memory that can hold handles is searched for their mark, and the ints not found are dropped.
"""

from __future__ import annotations

import sys

from anfray.backends.cpu.codegen.emitter import LlvmFunction, LlvmModule, LlvmValue
from anfray.backends.cpu.codegen.types import BOOL, I8, I32, I64, PTR, U32, VOID
from anfray.backends.cpu.signature import WORD
from anfray.backends.cpu.support.ints import looks_like_a_handle
from anfray.backends.cpu.support.records import Field, Header, Owner, State, call
from anfray.ir.conventions import HANDLE_MARK

_LEAST_ALLOWANCE = 1 << 18  # Bytes. What is dropped this soon is still in the cache for the next ints.
_MOST_ENTRIES = 2**30
_SIZE_OF_A_BLOCK = "malloc_size" if sys.platform == "darwin" else "malloc_usable_size"


class _Table:
    entries = Field(0, PTR)
    count = Field(8)
    room = Field(16)
    free = Field(24)  # One more than the position of a free entry, or 0.
    words = Field(32, PTR)  # A dict of the positions of the ints that have a word, so that equal ints have equal words.
    allowance = Field(40)  # The bytes that may be added before the next search.
    BYTES = 48


class Entry:
    object = Field(0, PTR)  # Null if it is free.
    low = Field(8)  # If it is free: as the table's `free`, for the next one.
    excess = Field(16)
    weight = Field(24, U32)  # In bytes.
    has_word = Field(28, BOOL)
    is_found = Field(29, BOOL)
    BYTES = 32


def handle_of(position: LlvmValue) -> LlvmValue:
    """That of a positive int. A negative one's differs in its two top bits."""
    return (position << 32) | (2**62 + HANDLE_MARK)


def position_of(handle: LlvmValue) -> LlvmValue:
    return (handle >> 32) & (_MOST_ENTRIES - 1)


def _entry_at(table: LlvmValue, position: LlvmValue) -> LlvmValue:
    return _Table.entries.get(table) + position * Entry.BYTES


def entry_of(state: LlvmValue, handle: LlvmValue) -> LlvmValue:
    return _entry_at(State.big_ints.get(state), position_of(handle))


def words_of(state: LlvmValue) -> LlvmValue:
    return _Table.words.get(State.big_ints.get(state))


def is_due(state: LlvmValue) -> LlvmValue:
    return _Table.allowance.get(State.big_ints.get(state)) < 0


def _open(f: LlvmFunction, state: LlvmValue) -> None:
    """Returns whether it has failed."""
    with f.when((table := call(f, "calloc", PTR, 1, _Table.BYTES)).eq(0)):
        call(f, "PyErr_NoMemory", PTR)
        f.ret(True)
    State.big_ints.set(state, table)
    _Table.allowance.set(table, _LEAST_ALLOWANCE)
    _Table.words.set(table, words := call(f, "PyDict_New", PTR))
    f.ret(words.eq(0))


def _add(f: LlvmFunction, state: LlvmValue, number: LlvmValue, bits: LlvmValue) -> LlvmValue:
    """Takes over the reference. Gives its position, or -1 with an exception set."""
    table = State.big_ints.get(state)
    position = f.variable(I64, _Table.free.get(table) - 1)
    with f.when(position.get() >= 0, likely=True) as otherwise:
        _Table.free.set(table, Entry.low.get(_entry_at(table, position.get())))
        otherwise()
        position.set(_Table.count.get(table))
        with f.when(position.get().eq(_Table.room.get(table))):
            room = 2 * position.get() + 64
            entries = call(
                f, "realloc", PTR, _Table.entries.get(table), (room < _MOST_ENTRIES).select(room * Entry.BYTES, -1)
            )
            with f.when(entries.eq(0)):
                call(f, "Py_DecRef", VOID, number)
                call(f, "PyErr_NoMemory", PTR)
                f.ret(-1)
            _Table.entries.set(table, entries)
            _Table.room.set(table, room)
        _Table.count.add(table, 1)
    entry, weight = _entry_at(table, position.get()), f.intrinsic("smin", (bits >> 3) + 128, 2**31)
    Entry.object.set(entry, number)
    f.store(entry + Entry.weight.offset, weight)  # With both flags clear.
    _Table.allowance.add(table, -weight)
    return position.get()


def _search(f: LlvmFunction, table: LlvmValue, start: LlvmValue, size: LlvmValue) -> None:
    """Note the handles in so many bytes, at any alignment."""
    mark = f.symbol(f.module.table("mark", I8, list(HANDLE_MARK.to_bytes(4, "little"))))
    place, last = f.variable(PTR, start), start + (size - 4)
    _Table.allowance.add(table, size >> 1)
    with f.loop() as loop:
        f.jump_if(place.get() >= last, loop.done)
        found = call(f, "memmem", PTR, place.get(), last.to(I64) - place.get().to(I64), mark, 4)
        f.jump_if(found.eq(0), loop.done)
        word = f.load(I64, found)
        with f.when(looks_like_a_handle(word) & (position_of(word) < _Table.count.get(table))):
            Entry.is_found.set(_entry_at(table, position_of(word)), True)
        place.set(found + 1)


def _search_everywhere(f: LlvmFunction, state: LlvmValue) -> None:
    """The call's stack, its inputs and outputs, its deferred arguments, and its containers. Arrays hold no handles."""
    table, top = State.big_ints.get(state), f.stack(WORD, WORD)
    call(f, "search", VOID, table, top, state.to(I64) + State.BYTES - top.to(I64))
    call(f, "search", VOID, table, State.slots.get(state), State.slot_bytes.get(state))
    with f.when(State.deferred.get(state).ne(0)):
        records = State.deferred.get(state)
        call(f, "search", VOID, table, records, Owner.size.get(records + -Owner.BYTES))
    owner = f.variable(PTR, Owner.next.get(state))
    with f.loop() as ring:
        f.jump_if(owner.get().eq(state), ring.done)
        with f.when(Owner.size.get(header := owner.get()).eq(Owner.CONTAINER)):
            call(f, "search", VOID, table, header + Owner.BYTES, Owner.capacity.get(header))
            with f.when((memory := Header.memory.get(header)).ne(0)):
                call(f, "search", VOID, table, memory, call(f, _SIZE_OF_A_BLOCK, I64, memory))
        _Table.allowance.add(table, 16)
        owner.set(Owner.next.get(header))


def _collect(f: LlvmFunction, state: LlvmValue) -> None:
    """The next allowance grows with what is searched and what is kept, so the time stays linear."""
    table = State.big_ints.get(state)
    _Table.allowance.set(table, _LEAST_ALLOWANCE)
    f.call("llvm.eh.unwind.init", VOID)  # Puts on the stack the registers that the callers still have handles in.
    call(f, "search_everywhere", VOID, state)
    with f.range(0, _Table.count.get(table)) as position:
        entry = _entry_at(table, position)
        with f.when((number := Entry.object.get(entry)).ne(0)), f.when(Entry.is_found.get(entry)) as otherwise:
            Entry.is_found.set(entry, False)
            _Table.allowance.add(table, Entry.weight.get(entry).to(I64))
            otherwise()
            with f.when(Entry.has_word.get(entry)):
                call(f, "PyDict_DelItem", I32, _Table.words.get(table), number)
            call(f, "Py_DecRef", VOID, number)
            Entry.object.set(entry, 0)
            Entry.low.set(entry, _Table.free.get(table))
            _Table.free.set(table, position + 1)
    _Table.allowance.add(table, _Table.count.get(table) * 16)


def _close(f: LlvmFunction, state: LlvmValue) -> None:
    table = State.big_ints.get(state)
    with f.range(0, _Table.count.get(table)) as position:
        call(f, "Py_DecRef", VOID, Entry.object.get(_entry_at(table, position)))
    call(f, "Py_DecRef", VOID, _Table.words.get(table))
    call(f, "free", VOID, _Table.entries.get(table))
    call(f, "free", VOID, table)


def write_table(module: LlvmModule) -> None:
    module.shared("open_table", BOOL, [PTR], _open)
    module.shared("add_entry", I64, [PTR, PTR, I64], _add, "alwaysinline")
    module.shared("search", VOID, [PTR, PTR, I64], _search)
    module.shared("search_everywhere", VOID, [PTR], _search_everywhere, "noinline")
    module.shared("collect", VOID, [PTR], _collect, "noinline")
    module.shared("close_table", VOID, [PTR], _close)

"""The memory of lists and tables. These functions know only the size of a cell, so all programs share them."""

from __future__ import annotations

from anfray.backends.cpu.codegen.emitter import LlvmFunction, LlvmValue, Operand
from anfray.backends.cpu.codegen.types import BOOL, I32, I64, PTR, U64, VOID
from anfray.backends.cpu.natives.step import NativeStep
from anfray.backends.cpu.signature import WORD
from anfray.backends.cpu.support.buffers import advise_huge_pages
from anfray.backends.cpu.support.records import Header, Owner, call

_MOST_BYTES = 1 << 56
_MOST_ENTRIES = 1 << 30  # The index numbers them with 32 bits.
_GOLDEN = 0x9E3779B97F4A7C15  # 2**64 over the golden ratio. Multiplying by it spreads neighbours evenly.

REMOVED = -1  # In place of the first word of a table's entry, which says what form its key has.


def new_header(s: NativeStep, release_items: LlvmFunction | None, size: int = Header.BYTES) -> LlvmValue:
    f, header = s.f, s.new_buffer(size)
    Owner.size.set(header, Owner.CONTAINER)
    f.store(header + Owner.BYTES, f.const(I64.vector(size // WORD), 0))
    if release_items is not None:
        Header.release_items.set(header, f.symbol(release_items.name))
    return header


def move(to: LlvmValue, source: LlvmValue, size: LlvmValue) -> None:
    call(to.function, "memmove", PTR, to, source, size)


def splice(s: NativeStep, header: LlvmValue, size: int, at: Operand, removed: Operand, added: Operand) -> None:
    """Replace cells of a list by so many that hold nothing yet."""
    args = [header, *(s.f.coerce(each, I64) for each in (size, at, removed, added))]
    name = s.f.module.separate("anfray.splice", BOOL, [arg.type for arg in args], _splice)
    s.fail_for_memory_if(s.f.call(name, BOOL, *args))


def _splice(
    f: LlvmFunction, header: LlvmValue, size: LlvmValue, at: LlvmValue, removed: LlvmValue, added: LlvmValue
) -> LlvmValue:
    """The shorter side moves. There is room before the first item too, so both ends take constant time."""
    items, memory, length = Header.items.get(header), Header.memory.get(header), Header.length.get(header)
    with f.when(added > f.const(I64, _MOST_BYTES) // size):
        f.ret(True)
    growth, tail = added - removed, length - at - removed
    wanted, before = length + growth, items.to(I64) - memory.to(I64)
    with f.when((at < tail) & (growth * size <= before)):
        move(items + -growth * size, items, at * size)
        Header.items.set(header, items + -growth * size)
        Header.room.add(header, growth)
        Header.length.set(header, wanted)
        f.ret(False)
    needs_front = at.eq(0) & (tail > 0)
    with f.when((wanted > Header.room.get(header)) | needs_front):
        front = needs_front.select(length // 2 + 4, 0) * size
        room = f.intrinsic("smax", wanted, length + length // 2 + before.eq(0).select(f.const(I64, 4), 32))
        is_at_the_start = before.eq(0) & front.eq(0)
        fresh = call(f, "realloc", PTR, is_at_the_start.select(memory, f.const(PTR, 0)), front + room * size)
        with f.when(fresh.eq(0)):
            f.ret(True)
        with f.when(~is_at_the_start):
            move(fresh + front, items, length * size)
            call(f, "free", VOID, memory)
        Header.memory.set(header, fresh)
        Header.items.set(header, fresh + front)
        Header.room.set(header, room)
    gap = Header.items.get(header) + at * size
    move(gap + added * size, gap + removed * size, tail * size)
    Header.length.set(header, wanted)
    return f.const(BOOL, False)


def mixed(so_far: LlvmValue, word: LlvmValue) -> LlvmValue:
    """A hash with one more word of the key. Its top bits are the good ones."""
    return ((so_far ^ (so_far >> 29)) + word.to(U64)) * _GOLDEN


def rebuild(s: NativeStep, table: LlvmValue, source: LlvmValue, size: int, words: int) -> None:
    """Give a table the entries that `source` has not removed, which may be its own, and room for more."""
    args = [table, source, s.f.const(I64, size), s.f.const(I64, words)]
    name = s.f.module.separate("anfray.rebuild", BOOL, [arg.type for arg in args], _rebuild)
    s.fail_for_memory_if(s.f.call(name, BOOL, *args))


def _rebuild(f: LlvmFunction, table: LlvmValue, source: LlvmValue, size: LlvmValue, words: LlvmValue) -> LlvmValue:
    length = Header.length.get(source)
    shift = f.call("llvm.ctlz.i64", I64, (length + length // 2) | 7, f.const(BOOL, True)) - 1
    places = f.const(I64, 1) << (64 - shift)  # Twice as many as there is room for entries.
    with f.when(places > 2 * _MOST_ENTRIES):
        f.ret(True)
    entries, index = call(f, "malloc", PTR, places // 2 * size), call(f, "calloc", PTR, places, 4)
    with f.when(entries.eq(0) | index.eq(0)):
        call(f, "free", VOID, entries)
        call(f, "free", VOID, index)
        f.ret(True)
    advise_huge_pages(f, index, places * 4)  # It is read at random.
    advise_huge_pages(f, entries, places // 2 * size)
    count = f.variable(I64, 0)
    with f.range(0, Header.used.get(source)) as number:
        entry = Header.items.get(source) + number * size
        with f.when(f.load(I64, entry).ne(REMOVED)):
            digest = f.variable(U64, 0)
            with f.range(0, size, WORD) as at:
                f.store(entries + count.get() * size + at, f.load(I64, entry + at))
            with f.range(1, words + 1) as word:
                digest.set(mixed(digest.get(), f.load(I64, entry + word * WORD)))
            place = f.variable(I64, (digest.get() >> shift.to(U64)).to(I64))
            with f.loop() as probe:
                f.jump_if(f.load(I32, index + place.get() * 4).eq(0), probe.done)
                place.set((place.get() + 1) & (places - 1))
            count.set(count.get() + 1)
            f.store(index + place.get() * 4, count.get().to(I32))
    for field, memory in (Header.memory, entries), (Header.index, index):
        call(f, "free", VOID, field.get(table))
        field.set(table, memory)
    Header.items.set(table, entries)
    for field, value in (
        (Header.length, length),
        (Header.used, length),
        (Header.room, places // 2),
        (Header.shift, shift),
    ):
        field.set(table, value)
    return f.const(BOOL, False)

"""Dicts and sets in memory of their own: entries in the order of their insertion, and a hash index.

An entry is the number of its key's form, the key as words, and a cell with the value. Each integer in a key is one
word, whatever its class, so that 1, True and np.int32(1) are one key. So is each constant, such as a string.
"""

from __future__ import annotations

import enum
import functools
import operator
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from types import NoneType
from typing import Any, NamedTuple

import numpy as np

from anfray.backends.cpu.codegen.emitter import LlvmFunction, LlvmValue
from anfray.backends.cpu.codegen.types import I32, I64, PTR, U32, U64, VOID
from anfray.backends.cpu.containers import memory
from anfray.backends.cpu.containers.cells import Cells, give
from anfray.backends.cpu.containers.memory import REMOVED
from anfray.backends.cpu.containers.requests import Request, int_in, leaves_in
from anfray.backends.cpu.interop.outcome import Outcome
from anfray.backends.cpu.natives.step import NativeStep, Parts, part_types
from anfray.backends.cpu.signature import WORD
from anfray.backends.cpu.support import counting, ints
from anfray.backends.cpu.support.records import Header
from anfray.boundary.containers import ABSENT, pair, pairs_in
from anfray.boundary.schema import Form
from anfray.boundary.structure import Compound, Fixed, leaves_of
from anfray.ir.types import BOOL, INT, ScalarType
from anfray.ops.scalar import Message


def outline_of(key: Form | None) -> Hashable:
    """Keys with one outline are equal just if their words are. None for a key that only Python can compare."""
    if isinstance(key, Compound) and issubclass(key.cls, tuple):
        parts = tuple(map(outline_of, key.items))
        return None if None in parts else parts
    if isinstance(key, ScalarType):
        return "integer" if np.can_cast(key.dtype, np.int64) else None
    return "constant" if isinstance(key, Fixed) and isinstance(key.value, str | enum.Enum | NoneType) else None


def _atoms(key: Form) -> list[Any]:
    return [atom for item in key.items for atom in _atoms(item)] if isinstance(key, Compound) else [key]


class Table:
    """The layout of one kind of them. A set's values are None."""

    def __init__(self, name: str, keys: Iterable[Form], entries: Iterable[Form]) -> None:
        self.name = name
        self._pairs = pairs = pairs_in(entries)
        self.keys = list(dict.fromkeys(key for key, _ in pairs))
        self.cells = Cells(value for _, value in pairs)
        self.words = len(_atoms(next(iter(keys), pair(INT, INT))))
        self._cell = WORD * (1 + self.words)
        has_values = len(self.cells.forms) > 1 or any(map(leaves_of, self.cells.forms))
        self.size = self._cell + (self.cells.size + -self.cells.size % WORD) * has_values
        self._constants: dict[Any, int] = {}

    def words_of(self, state: LlvmValue, key: Form, leaves: Sequence[Parts]) -> list[LlvmValue]:
        f = state.function
        numbers = (ints.word_of_int64(state, x.value) if x.type.cls is np.int64 else x.value.to(I64) for x in leaves)  # type: ignore[union-attr]
        return [
            f.const(I64, self._constants.setdefault(atom.value, len(self._constants)))
            if isinstance(atom, Fixed)
            else next(numbers)
            for atom in _atoms(key)
        ]

    def values_for(self, key: Form) -> list[Form]:
        """The forms that the value of such a key may have."""
        return [value for own, value in self._pairs if not isinstance(key, Fixed) or own.value == key.value]

    def cell(self, entry: LlvmValue) -> LlvmValue:
        return entry + self._cell

    def key_cases(self, state: LlvmValue, entry: LlvmValue) -> Iterator[tuple[Form, list[Parts]]]:
        f = entry.function

        def number(type_: ScalarType, word: LlvmValue) -> LlvmValue:
            return ints.int64_of_word(state, word) if type_.cls is np.int64 else word.to(*part_types(type_))

        for case, key in enumerate(self.keys):
            with f.when(f.load(I64, entry).eq(case)) if len(self.keys) > 1 else nullcontext():
                places = [(n, atom) for n, atom in enumerate(_atoms(key), 1) if not isinstance(atom, Fixed)]
                yield key, [Parts(x, (number(x, f.load(I64, entry + WORD * n)),)) for n, x in places]

    def each_entry(self, header: LlvmValue) -> Iterator[LlvmValue]:
        f = header.function
        with f.range(0, Header.used.get(header)) as number:
            entry = Header.items.get(header) + number * self.size
            with f.when(f.load(I64, entry).ne(REMOVED)):
                yield entry

    def new(self, s: NativeStep) -> LlvmValue:
        def release_items(f: LlvmFunction, state: LlvmValue, header: LlvmValue) -> None:
            for entry in self.each_entry(header):
                self.cells.release(state, self.cell(entry))

        has_owners, name = self.cells.has_owners, f"release.{self.name}"
        return memory.new_header(s, s.f.module.shared(name, VOID, [PTR, PTR], release_items) if has_owners else None)

    def find(self, header: LlvmValue, words: Sequence[LlvmValue]) -> LlvmValue:
        """The entry with this key, or null."""
        f = header.function
        finder = f.module.shared(f"find.{self.size}.{self.words}", PTR, [PTR, *[I64] * self.words], self._find)
        return f.call(finder, PTR, header, *words)

    def _find(self, f: LlvmFunction, header: LlvmValue, *words: LlvmValue) -> None:
        with f.when(Header.length.get(header).eq(0), likely=False):
            f.ret(0)
        for _, entry in self.probe(header, words):
            with f.when(entry.eq(0)):
                f.ret(0)
            same = [f.load(I64, entry + WORD * n).eq(word) for n, word in enumerate(words, 1)]
            with f.when(functools.reduce(operator.and_, same, f.load(I64, entry).ne(REMOVED))):
                f.ret(entry)

    def probe(self, header: LlvmValue, words: Sequence[LlvmValue]) -> Iterator[tuple[LlvmValue, LlvmValue]]:
        """An endless loop over the places in the index where a key may be, each with its entry or null."""
        f = header.function
        digest = functools.reduce(memory.mixed, words, f.const(U64, 0))
        place = f.variable(I64, (digest >> Header.shift.get(header).to(U64)).to(I64))
        with f.loop():
            address = Header.index.get(header) + place.get() * 4
            number = f.load(U32, address).to(I64)
            yield address, number.eq(0).select(f.const(PTR, 0), Header.items.get(header) + (number - 1) * self.size)
            place.set((place.get() + 1) & (2 * Header.room.get(header) - 1))


class _Use:
    def __init__(self, s: NativeStep, table: Table, request: Request, values: Sequence[Parts]) -> None:
        self.s, self.f, self.table, self.request, self.values = s, s.f, table, request, values
        self.header = table.new(s) if request.name == "new" else values[0].owner

    def item(self, position: int) -> tuple[Form, list[Parts]]:
        item = self.request.args[position] if position < len(self.request.args) else Fixed(None)
        form = self.request.form_of(item)
        assert form is not None
        return form, leaves_in(self.f, item, self.values)

    def find(self) -> LlvmValue:
        return self.table.find(self.header, self.table.words_of(self.s.state, *self.item(0)))

    def rebuild(self, header: LlvmValue) -> None:
        self.s.around.use_fuel(Header.used.get(self.header))
        memory.rebuild(self.s, header, self.header, self.table.size, self.table.words)

    def remove(self, entry: LlvmValue) -> None:
        self.f.store(entry, self.f.const(I64, REMOVED))
        Header.length.add(self.header, -1)


def _new(use: _Use) -> list[Parts]:
    return [Parts(use.request.subject, (use.header,))]


def _store(use: _Use) -> None:
    f, table, header = use.f, use.table, use.header
    entry = f.variable(PTR, use.find())
    with f.when(entry.get().ne(0)) as otherwise:
        table.cells.release(use.s.state, table.cell(entry.get()))
        otherwise()
        with f.when(Header.used.get(header).eq(Header.room.get(header)), likely=False):
            use.rebuild(header)
        key, leaves = use.item(0)
        words, number, placed = table.words_of(use.s.state, key, leaves), Header.used.add(header, 1), f.label()
        for address, other in table.probe(header, words):
            # The place of a removed entry is taken over, or a key that comes and goes would make a long chain.
            f.jump_if(other.eq(0), free := f.label())
            with f.when(f.load(I64, other).eq(REMOVED)):
                f.place(free)
                f.store(address, number.to(I32))
                f.jump(placed)
        f.place(placed)
        Header.length.add(header, 1)
        entry.set(Header.items.get(header) + (number - 1) * table.size)
        for offset, word in enumerate((f.const(I64, table.keys.index(key)), *words)):
            f.store(entry.get() + WORD * offset, word)
    table.cells.store(table.cell(entry.get()), *use.item(1))


def _look_up(use: _Use) -> list[Parts]:
    entry, outcome, removes = use.find(), Outcome(use.s), use.request.name == "pop"
    with use.f.when(entry.eq(0)):
        give(use.s, outcome, Fixed(ABSENT), [])
    if removes:
        use.remove(entry)
    for form, leaves in use.table.cells.cases(use.table.cell(entry), use.table.values_for(use.item(0)[0])):
        give(use.s, outcome, form, leaves, is_taken=removes)
    return outcome.results()


def _discard(use: _Use) -> None:
    with use.f.when((entry := use.find()).ne(0)):
        use.remove(entry)


def _entry_at(use: _Use) -> list[Parts]:
    """Where entries have been removed, each step remembers where in which table it was."""
    f, table, header = use.f, use.table, use.header
    position, used = int_in(f, use.request.args[0], use.values), Header.used.get(header)
    changed = Message(RuntimeError, "dictionary changed size during iteration")
    use.s.fail_if(position.to(U64) >= Header.length.get(header).to(U64), changed)
    number = f.variable(I64, position)
    with f.when(used.ne(Header.length.get(header))):
        saved = use.s.around.zeroed(3 * WORD)
        goes_on = f.load(PTR, saved).eq(header) & f.load(I64, saved + WORD).eq(position) & (position > 0)
        to_skip = f.variable(I64, goes_on.select(f.const(I64, 0), position))
        number.set(goes_on.select(f.load(I64, saved + 2 * WORD), 0))
        with f.loop() as search:
            use.s.fail_if(number.get() >= used, changed)
            is_there = f.load(I64, Header.items.get(header) + number.get() * table.size).ne(REMOVED)
            f.jump_if(is_there & to_skip.get().eq(0), search.done)
            to_skip.set(to_skip.get() - is_there.to(I64))
            number.set(number.get() + 1)
        for offset, value in enumerate((header, position + 1, number.get() + 1)):
            f.store(saved + WORD * offset, value)
    entry, outcome = Header.items.get(header) + number.get() * table.size, Outcome(use.s)
    for key, key_leaves in table.key_cases(use.s.state, entry):
        for form, leaves in table.cells.cases(table.cell(entry)):
            give(use.s, outcome, pair(key, form), [*key_leaves, *leaves])
    return outcome.results()


def _copy(use: _Use) -> list[Parts]:
    table, made = use.table, use.table.new(use.s)
    use.rebuild(made)
    for entry in table.each_entry(made) if table.cells.has_owners else ():
        for owner in table.cells.owners(table.cell(entry)):
            counting.retain(owner)
    return [Parts(use.request.subject, (made,))]


def _clear(use: _Use) -> None:
    for entry in use.table.each_entry(use.header) if use.table.cells.has_owners else ():
        use.table.cells.release(use.s.state, use.table.cell(entry))
    for field in Header.length, Header.used, Header.room:  # The next store finds it full, and so rebuilds it.
        field.set(use.header, 0)


class _Way(NamedTuple):
    write: Callable[[_Use], list[Parts] | None]
    takes: str  # See `Request.is_like`.
    gives: Any  # A form, _ITSELF for a container of the same kind, or None for an item.


_ITSELF, _NOTHING = object(), Fixed(None)
_OF_BOTH = {
    "new": _Way(_new, "", _ITSELF),
    "__len__": _Way(lambda use: [Parts(INT, (Header.length.get(use.header),))], "", INT),
    "__contains__": _Way(lambda use: [Parts(BOOL, (use.find().ne(0),))], "v", BOOL),
    "clear": _Way(_clear, "", _NOTHING),
    "copy": _Way(_copy, "", _ITSELF),
}
_OF_SETS = {**_OF_BOTH, "add": _Way(_store, "v", _NOTHING), "discard": _Way(_discard, "v", _NOTHING)}
_OF_DICTS = {
    **_OF_BOTH,
    "__setitem__": _Way(_store, "vv", _NOTHING),
    "get": _Way(_look_up, "va", None),
    "pop": _Way(_look_up, "va", None),
    "entry_at": _Way(_entry_at, "i", None),
}


def _way(request: Request) -> _Way | None:
    way = (_OF_SETS if request.subject.cls is set else _OF_DICTS).get(request.name)
    if request.name == "new" and request.subject.cls is defaultdict and len(request.args) == 1:
        request = request._replace(args=()) if type(request.args[0]) is Fixed else request  # Its factory.
    return way if way and request.is_like(way.takes, request.subject if way.gives is _ITSELF else way.gives) else None


def key_of(request: Request) -> Form | None:
    way = _way(request)
    return request.form_of(request.args[0]) if way and way.takes.startswith("v") else None


def stored_by(request: Request) -> list[Form] | None:
    """The form of the entry that it puts in, if any. None if only a real dict or set can do what it asks."""
    if (way := _way(request)) is None:
        return None
    forms = [*map(request.form_of, request.args), _NOTHING]
    return [pair(*forms[:2])] if way.write is _store else []


def write(s: NativeStep, table: Table, request: Request, values: Sequence[Parts]) -> list[Parts]:
    way = _way(request)
    assert way is not None
    return way.write(_Use(s, table, request, values)) or []

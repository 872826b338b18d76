"""Lists and deques in memory of their own: a row of cells."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, cast

from anfray.backends.cpu.codegen.emitter import LlvmFunction, LlvmValue, Operand
from anfray.backends.cpu.codegen.types import I64, PTR, U64, VOID
from anfray.backends.cpu.containers import memory
from anfray.backends.cpu.containers.cells import Cells, give
from anfray.backends.cpu.containers.requests import Request, int_in, leaves_in
from anfray.backends.cpu.interop.outcome import Outcome
from anfray.backends.cpu.natives.step import NativeStep, Parts
from anfray.backends.cpu.signature import WORD
from anfray.backends.cpu.support import counting
from anfray.backends.cpu.support.records import Header, call
from anfray.boundary.reconstruct import Reconstruction
from anfray.boundary.schema import Form
from anfray.boundary.structure import Compound, Fixed
from anfray.ir.types import INT, ObjectType
from anfray.ops.scalar import Message

_LARGEST = 2**63 - 1


class Row:
    """The layout of one kind of them."""

    def __init__(self, name: str, forms: Iterable[Form]) -> None:
        self.name, self.cells = name, Cells(forms)

    def cell(self, header: LlvmValue, position: Operand) -> LlvmValue:
        return Header.items.get(header) + position * self.cells.size

    def each_cell(self, header: LlvmValue, start: Operand = 0, stop: Operand | None = None) -> Iterator[LlvmValue]:
        with header.function.range(start, Header.length.get(header) if stop is None else stop) as position:
            yield self.cell(header, position)

    def new(self, s: NativeStep) -> LlvmValue:
        def release_items(f: LlvmFunction, state: LlvmValue, header: LlvmValue) -> None:
            for cell in self.each_cell(header):
                self.cells.release(state, cell)

        if not self.cells.has_owners:
            return memory.new_header(s, None)
        return memory.new_header(s, s.f.module.shared(f"release.{self.name}", VOID, [PTR, PTR], release_items))


class _Use:
    def __init__(self, s: NativeStep, row: Row, request: Request, values: Sequence[Parts]) -> None:
        self.s, self.f, self.row, self.cells, self.request, self.values = s, s.f, row, row.cells, request, values
        self.header = row.new(s) if request.name == "new" else values[0].owner
        self.what = request.subject.cls.__name__

    @property
    def length(self) -> LlvmValue:
        return Header.length.get(self.header)

    def int_at(self, position: int) -> LlvmValue:
        return int_in(self.f, self.request.args[position], self.values)

    def checked(self, index: LlvmValue, problem: str) -> LlvmValue:
        length = self.length
        if index.constant is None or index.constant < 0:
            index = (index < 0).select(index + length, index)
        self.s.fail_if(index.to(U64) >= length.to(U64), Message(IndexError, problem))
        return index

    def store(self, cell: LlvmValue, item: Reconstruction) -> None:
        form = self.request.form_of(item)
        assert form is not None
        self.cells.store(cell, form, leaves_in(self.f, item, self.values))

    def replace(self, at: Operand, removed: Operand, added: Operand) -> None:
        """Cells that have been emptied, by some that hold nothing yet."""
        memory.splice(self.s, self.header, self.cells.size, at, removed, added)

    def release(self, start: Operand, stop: Operand) -> None:
        for cell in self.row.each_cell(self.header, start, stop) if self.cells.has_owners else ():
            self.cells.release(self.s.state, cell)

    def retain(self, header: LlvmValue, start: Operand, stop: Operand) -> None:
        for cell in self.row.each_cell(header, start, stop) if self.cells.has_owners else ():
            for owner in self.cells.owners(cell):
                counting.retain(owner)

    def close_gap(self, index: LlvmValue) -> None:
        with self.f.when(index.eq(self.length - 1)) as otherwise:
            Header.length.add(self.header, -1)
            otherwise()
            with self.f.when(index.eq(0)) as in_the_middle:
                Header.items.set(self.header, self.row.cell(self.header, 1))
                Header.room.add(self.header, -1)
                Header.length.add(self.header, -1)
                in_the_middle()
                self.s.around.use_fuel(self.length)
                self.replace(index, 1, 0)

    def bounds(self) -> tuple[LlvmValue, LlvmValue, LlvmValue]:
        """Of the slice that is the first argument: its start, its step and its length."""
        f, bounds = self.f, self.request.slice_at(0) or ()
        start, stop, step = (None if bound == Fixed(None) else int_in(f, bound, self.values) for bound in bounds)
        if step is None:
            step = f.const(I64, 1)
        else:
            self.s.fail_if(step.eq(0), Message(ValueError, "slice step cannot be zero"))
            step = f.intrinsic("smax", step, -_LARGEST)
        ends, most = f.stack(2 * WORD, WORD), f.const(I64, _LARGEST)
        f.store(ends, (step < 0).select(most, 0) if start is None else start)
        f.store(ends + WORD, (step < 0).select(~most, most) if stop is None else stop)
        count = call(f, "PySlice_AdjustIndices", I64, self.length, ends, ends + WORD, step)  # It needs no GIL.
        self.s.around.use_fuel(count)
        return f.load(I64, ends), step, count

    def copied(self, start: Operand, step: LlvmValue, count: LlvmValue) -> list[Parts]:
        made, size = self.row.new(self.s), self.cells.size
        Header.limit.set(made, Header.limit.get(self.header))
        memory.splice(self.s, made, size, 0, 0, count)
        with self.f.when(step.eq(1)) as otherwise:
            memory.move(Header.items.get(made), self.row.cell(self.header, start), count * size)
            otherwise()
            with self.f.range(0, count) as at:
                self.f.store(
                    self.row.cell(made, at), self.cells.load_whole(self.row.cell(self.header, start + at * step))
                )
        self.retain(made, 0, count)
        return [Parts(self.request.subject, (made,))]

    def exchange(self, first: LlvmValue, second: LlvmValue) -> None:
        cells = [self.row.cell(self.header, each) for each in (first, second)]
        for cell, contents in zip(cells, list(map(self.cells.load_whole, cells[::-1])), strict=True):
            self.f.store(cell, contents)

    def results(self, cell: LlvmValue, taken_from: LlvmValue | None = None) -> list[Parts]:
        outcome = Outcome(self.s)
        for form, leaves in self.cells.cases(cell):
            if taken_from is not None:
                self.close_gap(taken_from)
            give(self.s, outcome, form, leaves, is_taken=taken_from is not None)
        return outcome.results()


def _new(use: _Use) -> list[Parts]:
    args = use.request.args
    has_limit = len(args) == 2 and args[1] != Fixed(None)
    Header.limit.set(use.header, use.int_at(1) if has_limit else -1)
    for item in cast(Compound, args[0]).items:
        _push(use, item)
    return [Parts(use.request.subject, (use.header,))]


def _push(use: _Use, item: Reconstruction) -> None:
    length = use.length
    with use.f.when(length < Header.room.get(use.header), likely=True) as otherwise:
        Header.length.set(use.header, length + 1)
        otherwise()
        use.replace(length, 0, 1)
    use.store(use.row.cell(use.header, length), item)


def _drop_surplus(use: _Use, index: LlvmValue) -> None:
    """From a deque that has grown past its limit."""
    if use.request.subject.cls is deque:
        with use.f.when(use.length.to(U64) > Header.limit.get(use.header).to(U64)):
            use.cells.release(use.s.state, use.row.cell(use.header, index))
            use.close_gap(index)


def _append(use: _Use) -> None:
    _push(use, use.request.args[0])
    _drop_surplus(use, use.f.const(I64, 0))


def _append_left(use: _Use) -> None:
    use.replace(0, 0, 1)
    use.store(use.row.cell(use.header, 0), use.request.args[0])
    _drop_surplus(use, use.length - 1)


def _insert(use: _Use) -> None:
    f, index = use.f, use.int_at(0)
    index = f.intrinsic("smin", (index < 0).select(f.intrinsic("smax", index + use.length, 0), index), use.length)
    use.s.around.use_fuel(f.intrinsic("smin", index, use.length - index))
    use.replace(index, 0, 1)
    use.store(use.row.cell(use.header, index), use.request.args[1])


def _get(use: _Use) -> list[Parts]:
    return use.results(use.row.cell(use.header, use.checked(use.int_at(0), f"{use.what} index out of range")))


def _set(use: _Use) -> None:
    cell = use.row.cell(use.header, use.checked(use.int_at(0), f"{use.what} assignment index out of range"))
    use.cells.release(use.s.state, cell)  # The step's caller holds the new item, even if it is this one.
    use.store(cell, use.request.args[1])


def _pop(use: _Use) -> list[Parts]:
    use.s.fail_if(use.length.eq(0), Message(IndexError, f"pop from {'an ' * (use.what == 'deque')}empty {use.what}"))
    index = use.f.const(I64, 0) if use.request.name == "popleft" else use.length - 1
    index = use.checked(use.int_at(0), "pop index out of range") if use.request.args else index
    return use.results(use.row.cell(use.header, index), taken_from=index)


def _delete(use: _Use) -> None:
    index = use.checked(use.int_at(0), f"{use.what} assignment index out of range")
    use.cells.release(use.s.state, use.row.cell(use.header, index))
    use.close_gap(index)


def _put_items(use: _Use, start: LlvmValue, removed: Operand, source: LlvmValue | None) -> None:
    """In place of some. The source may be the list itself only if they go at its end."""
    added = use.f.const(I64, 0) if source is None else Header.length.get(source)
    use.release(start, start + removed)
    use.replace(start, removed, added)
    if source is not None:
        use.s.around.use_fuel(added)
        memory.move(use.row.cell(use.header, start), Header.items.get(source), added * use.cells.size)
        use.retain(use.header, start, start + added)


def _set_slice(use: _Use) -> None:
    source = leaves_in(use.f, use.request.args[1], use.values)[0].owner if len(use.request.args) > 1 else None
    if source is not None:
        use.s.fail_if(source.eq(use.header), Message(SystemError, "a list is assigned to a slice of itself"))
    start, _, count = use.bounds()
    _put_items(use, start, count, source)


def _repeat(use: _Use) -> list[Parts]:
    f, length, times = use.f, use.length, use.int_at(0)
    with f.when((times <= 0) | length.eq(0)) as otherwise:
        _put_items(use, f.const(I64, 0), length, None)
        otherwise()
        use.s.fail_for_memory_if(times > f.const(I64, _LARGEST) // length)
        total, filled = length * times, f.variable(I64, length)
        use.replace(length, 0, total - length)
        use.s.spend(total)
        with f.loop() as doubling:
            f.jump_if(filled.get() >= total, doubling.done)
            count = f.intrinsic("smin", filled.get(), total - filled.get())
            memory.move(use.row.cell(use.header, filled.get()), Header.items.get(use.header), count * use.cells.size)
            filled.set(filled.get() + count)
        use.retain(use.header, length, total)
    counting.retain(use.header)
    return [use.values[0]]


def _reverse(use: _Use) -> None:
    use.s.around.use_fuel(use.length)
    with use.f.range(0, use.length >> 1) as position:
        use.exchange(position, use.length - 1 - position)


class Way(NamedTuple):
    write: Callable[[_Use], list[Parts] | None]
    takes: str  # See `Request.is_like`.
    gives: Any  # A form, ITSELF for a container of the same kind, or None for an item.
    stores: int | None = None  # The argument that becomes an item.


ITSELF, _NOTHING = object(), Fixed(None)
_OF_BOTH: dict[str, list[Way]] = {
    "__len__": [Way(lambda use: [Parts(INT, (use.length,))], "", INT)],
    "__getitem__": [Way(_get, "i", None), Way(lambda use: use.copied(*use.bounds()), "s", ITSELF)],
    "__setitem__": [Way(_set, "iv", _NOTHING, 1), Way(_set_slice, "rc", _NOTHING)],
    "__delitem__": [Way(_delete, "i", _NOTHING), Way(_set_slice, "r", _NOTHING)],
    "append": [Way(_append, "v", _NOTHING, 0)],
    "pop": [Way(_pop, "", None), Way(_pop, "i", None)],
    "clear": [Way(lambda use: _put_items(use, use.f.const(I64, 0), use.length, None), "", _NOTHING)],
    "copy": [Way(lambda use: use.copied(0, use.f.const(I64, 1), use.length), "", ITSELF)],
    "reverse": [Way(_reverse, "", _NOTHING)],
}
_WAYS: dict[type, dict[str, list[Way]]] = {
    list: {
        **_OF_BOTH,
        "new": [Way(_new, "v", ITSELF)],
        "insert": [Way(_insert, "iv", _NOTHING, 1)],
        "extend": [Way(lambda use: _put_items(use, use.length, 0, use.values[-1].owner), "c", _NOTHING)],
        "__imul__": [Way(_repeat, "i", ITSELF)],
        "swap": [
            Way(
                lambda use: use.exchange(*(use.checked(use.int_at(n), "index out of range") for n in (0, 1))),
                "ii",
                _NOTHING,
            )
        ],
    },
    deque: {
        **_OF_BOTH,
        "new": [Way(_new, "vv", ITSELF)],
        "appendleft": [Way(_append_left, "v", _NOTHING, 0)],
        "popleft": [Way(_pop, "", None)],
    },
}


def _way(request: Request) -> Way | None:
    ways = _WAYS[request.subject.cls].get(request.name, ())
    return next((x for x in ways if request.is_like(x.takes, request.subject if x.gives is ITSELF else x.gives)), None)


def stored_by(request: Request) -> list[Form] | None:
    """The forms of the items that it puts in. None if only a real list or deque can do what it asks."""
    if (way := _way(request)) is None:
        return None
    items = [] if way.stores is None else [request.args[way.stores]]
    if request.name == "new":
        source, *limit = request.args
        if not isinstance(source, Compound) or source.cls is not tuple:
            return None
        if limit and (source.items or request.form_of(limit[0]) not in (INT, _NOTHING)):
            return None
        items = list(source.items)
    return [form for form in map(request.form_of, items) if form is not None]


def source_of(request: Request) -> ObjectType | None:
    """The container whose cells it copies, which must be laid out alike."""
    way = _way(request)
    return request.container_at(way.takes.index("c")) if way and "c" in way.takes else None


def write(s: NativeStep, row: Row, request: Request, values: Sequence[Parts]) -> list[Parts]:
    way = _way(request)
    assert way is not None
    return way.write(_Use(s, row, request, values)) or []

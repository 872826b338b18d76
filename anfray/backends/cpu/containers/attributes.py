"""Objects in memory of their own: a cell for each attribute that any of the kind may have, straight after the header.

Each cell has a byte too, which is its place in the order of the object's attributes, or 0 while it has none.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from anfray.backends.cpu.codegen.emitter import LlvmFunction, LlvmValue
from anfray.backends.cpu.codegen.types import I8, PTR, VOID
from anfray.backends.cpu.containers import memory
from anfray.backends.cpu.containers.cells import Cells, give
from anfray.backends.cpu.containers.requests import Request, leaves_in
from anfray.backends.cpu.interop.outcome import Outcome
from anfray.backends.cpu.natives.step import NativeStep, Parts
from anfray.backends.cpu.signature import WORD
from anfray.backends.cpu.support.records import Header, Owner
from anfray.boundary.containers import ABSENT, pair, pairs_in
from anfray.boundary.schema import Form
from anfray.boundary.structure import Fixed

MOST = 127


class _Place(NamedTuple):
    cells: Cells
    cell: int  # These two are offsets from the header.
    rank: int


class Attributes:
    """The layout of one kind of them."""

    def __init__(self, name: str, entries: Iterable[Form]) -> None:
        forms: dict[str, list[Form]] = {}
        for key, form in pairs_in(entries):
            forms.setdefault(key.value, []).append(form)
        self.name, self.places = name, dict[str, _Place]()
        offset = Header.ATTRIBUTES + len(forms)
        for number, (attribute, own) in enumerate(forms.items()):
            offset += -offset % WORD
            self.places[attribute] = _Place(cells := Cells(own), offset, Header.ATTRIBUTES + number)
            offset += cells.size
        self._size = offset + -offset % WORD - Owner.BYTES

    def new(self, s: NativeStep) -> LlvmValue:
        holding = [place for place in self.places.values() if place.cells.has_owners]

        def release_items(f: LlvmFunction, state: LlvmValue, header: LlvmValue) -> None:
            for place in holding:
                with f.when(f.load(I8, header + place.rank).ne(0)):
                    place.cells.release(state, header + place.cell)

        release = s.f.module.shared(f"release.{self.name}", VOID, [PTR, PTR], release_items) if holding else None
        return memory.new_header(s, release, self._size)

    def in_order(self, header: LlvmValue) -> Iterator[tuple[str, Iterator[tuple[Form, list[Parts]]]]]:
        """Each name with the cases of its cell. What is written meanwhile runs if the object has that attribute."""
        f = header.function
        with f.range(1, Header.length.get(header) + 1) as rank:
            for name, place in self.places.items():
                with f.when(f.load(I8, header + place.rank).eq(rank.to(I8))):
                    yield name, place.cells.cases(header + place.cell)


def stored_by(request: Request) -> list[Form] | None:
    """The pair of a name and a value that it puts in, if any. None if only a real object can do what it asks."""
    if request.name == "set" and request.is_like("nv", Fixed(None)):
        return [pair(*map(request.form_of, request.args))]
    is_new = request.name == "new" and request.is_like("", request.subject)
    return [] if is_new or (request.name == "get" and request.is_like("n", None)) else None


def write(s: NativeStep, layout: Attributes, request: Request, values: Sequence[Parts]) -> list[Parts]:
    if request.name == "new":
        return [Parts(request.subject, (layout.new(s),))]
    name: Any = request.args[0]
    f, header, place = s.f, values[0].owner, layout.places.get(name.value)
    if request.name == "get":
        outcome = Outcome(s)
        if place is not None:
            with f.when(f.load(I8, header + place.rank).ne(0), likely=True):
                for form, leaves in place.cells.cases(header + place.cell):
                    give(s, outcome, form, leaves)
        give(s, outcome, Fixed(ABSENT), [])
        return outcome.results()
    stored = request.form_of(request.args[1])
    assert place is not None and stored is not None
    with f.when(f.load(I8, header + place.rank).ne(0)) as otherwise:
        place.cells.release(s.state, header + place.cell)
        otherwise()
        f.store(header + place.rank, Header.length.add(header, 1).to(I8))
    place.cells.store(header + place.cell, stored, leaves_in(f, request.args[1], values))
    return []

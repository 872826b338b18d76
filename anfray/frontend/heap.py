"""The mutable objects that the program makes or is given, as they are at this point of the path."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Collection, Hashable, Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from anfray.api.errors import Refusal
from anfray.boundary.structure import Cell, Identity
from anfray.frontend.guesses import RetryStatement
from anfray.frontend.identities import Identities
from anfray.frontend.values.base import Ref, Structure, Union, Value, reference
from anfray.frontend.values.queries import is_array, is_numeric, is_scalar, parts_of
from anfray.frontend.values.types import class_of
from anfray.ir.nodes import Node
from anfray.ir.terms import Handle
from anfray.ir.types import ObjectType

if TYPE_CHECKING:
    from anfray.frontend.builder import Builder

_FEW_NUMBERS = 32


class Change(NamedTuple):
    ref: Ref
    old: Structure
    new: Structure
    keys: Collection[Any]  # Those that were set, even if to what they held.


def copied_record(b: Builder) -> Refusal:
    b.guesses.hold_uncopied(dict)
    problem = "a dict from a long or growing list of the caller's would be replaced by a copy"
    return Refusal(problem, "work with its position in the list")


def entries_of(contents: Structure) -> dict[Any, Value]:
    """A list's items and a cell's are keyed by position."""
    return dict(enumerate(contents.items)) if contents.detail is None else contents.as_dict()


class Heap:
    def __init__(self, b: Builder) -> None:
        self._b = b
        self.objects: dict[int, Value] = {}  # The contents of each, by id. Every path has its own.
        self.imported: dict[int, Structure] = {}  # Those of the caller's objects, as they are when it calls.
        self.sites: dict[int, tuple[Hashable, ...]] = {}  # Where each may have been made.
        self.newly_growing: set[Hashable] = set()  # The sites whose lists this translation took to be fixed, wrongly.
        self.ids = itertools.count(1)
        # The keys of the dicts in the caller's run-time lists, of which the program only has copies.
        self.records: set[tuple[str, ...]] = set()
        self.callers_containers: set[ObjectType] = set()
        self.has_listed_records = False  # Whether such a copy has been put in a run-time list.
        self.copies: set[int] = set()  # The objects that stand for an item of a run-time container.
        self.identities = Identities(b)
        self.factories: dict[int, Structure] = {}  # Of each kind of defaultdict, if it is a function.
        self.changes: Counter[tuple[int, str]] = Counter()  # How many of each, to each kind of container.
        self.reads: list[Ref] | None = None  # Of the caller's objects, while a trial wants to know.

    def allocate(self, contents: Structure) -> Ref:
        ref = reference(next(self.ids), contents.cls)
        self.objects[ref.id], self.sites[ref.id] = contents, (self._b.site,)
        return ref

    def contents(self, ref: Ref) -> Value:
        if self.reads is not None and ref.is_callers:
            self.reads.append(ref)
        return self._b.narrow(self.objects[ref.id] if ref.id in self.objects else self.imported[ref.id])

    def parts_in(self, value: Value) -> list[Value]:
        """At any depth."""
        parts, seen = [value], set()
        for part in parts:
            if isinstance(part, Ref) and part not in seen:
                seen.add(part)
                parts.append(self.contents(part))
            parts += parts_of(part)
        return parts

    def nodes_in(self, value: Value) -> list[Node]:
        """Its arrays and other run-time objects, at any depth."""
        return [part.node for part in self.parts_in(value) if isinstance(part, Handle) and not is_scalar(part)]

    def is_copied(self, ref: Ref) -> bool:
        """Whether a run-time container may hold a copy of it."""
        contents = self.contents(ref)
        return any(getattr(form, "frozen", False) for form in getattr(contents, "options", [contents]))

    def is_record(self, ref: Ref) -> bool:
        """Whether it may be a copy of a dict in one of the caller's run-time lists."""
        if ref.cls is not dict or not self.records:
            return False
        forms = getattr(contents := self.contents(ref), "options", [contents])
        return any(form.frozen and form.detail in self.records for form in forms)

    def only_contents(self, ref: Ref) -> Structure:
        """Where paths have been parted so that no Union is left: see `control.without_unions`."""
        contents = self.contents(ref)
        assert isinstance(contents, Structure)
        return contents

    def update(self, ref: Ref, old: Structure, new: Structure, keys: Collection[Any] = ()) -> None:
        """Setting `keys` to what they hold matters only in the caller's objects, which others may have changed."""
        keys = [0] if ref.cls is Cell else keys
        is_same = old.detail == new.detail and list(map(id, old.items)) == list(map(id, new.items))
        if is_same and not (keys and ref.is_callers):
            return
        if old.frozen:
            if ref.cls is not Cell:
                self._b.guesses.hold_uncopied(ref.cls)
                if ref.id not in self.copies:
                    self.make_growing([ref.id])
            what = "captured variable" if ref.cls is Cell else ref.cls.__name__
            problem = f"this {what} is changed after it was put in a growing list or passed to a recursive call"
            raise Refusal(problem, "build it completely first, or use a list or an array")
        if ref.is_callers and ref.cls is list and len(new.items) != len(old.items):
            self.prefer_growing(ref)  # Or else each call would find a new length, and be compiled again.
        self.objects[ref.id] = old if is_same else new
        self._b.changed(Change(ref, old, new, keys))

    def freeze(self, number: int) -> None:
        def frozen(contents: Value) -> Value:
            if isinstance(contents, Union):
                return contents.with_parts(map(frozen, contents.options))
            return replace(contents, frozen=True) if isinstance(contents, Structure) else contents

        self.objects[number] = frozen(self.objects.get(number) or self.imported[number])

    def make_growing(self, objects: Iterable[int]) -> None:
        """Translate again, with these as run-time containers. It returns only if there are none."""
        guesses, keys = self._b.guesses, list(objects)
        for key in self.copies.intersection(keys):
            contents = self.objects[key]
            guesses.hold_uncopied(class_of(contents.options[0] if isinstance(contents, Union) else contents))
        sites = [site for key in keys for site in self.sites[key]]
        if new := [site for site in sites if site not in guesses.kinds.by_site]:
            for site in new:
                guesses.kinds.kind(site)
            self.newly_growing.update(new)
            guesses.is_draft = True
            raise RetryStatement
        if any(isinstance(site, Identity) for site in sites):
            problem = "this container of the caller's changes at run time, but holds too many kinds of item"
            raise Refusal(problem, "keep only numbers, strings, arrays, plain objects and containers of them in it")
        if sites:
            raise Refusal("this container, made by a library call, cannot grow", "copy it first")

    def prefer_for_speed(self, ref: Ref, uses: float) -> None:
        """Make it a run-time container, if code that is compiled for each of its items would be long.

        `uses` is how often the code at hand is repeated. The items of a fixed structure can go to any device and
        be differentiated, so it stays fixed wherever that may be needed.
        """
        b, parts = self._b, self.parts_in(ref)
        if not b.is_on_the_host or b.target is not None or b.gradients or ref.id in self.copies:
            return
        if uses * max(1, sum(map(is_numeric, parts))) > _FEW_NUMBERS:
            b.guesses.has_expanded = True
            if not (b.guesses.expands_containers and any(map(is_array, parts))):
                self.prefer_growing(ref)

    def prefer_growing(self, ref: Ref) -> None:
        """Make it a run-time container, unless that has been tried."""
        guesses = self._b.guesses
        if guesses.may_prefer_growing and set(self.sites[ref.id]) - guesses.kinds.by_site.keys():
            guesses.preferred_growing = True
            self.make_growing([ref.id])

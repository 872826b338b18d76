"""Ranges, views of dicts, and iterators over other sources."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import cast

import numpy as np

from anfray.api.errors import Refusal
from anfray.boundary.reconstruct import Reconstruction
from anfray.boundary.structure import SPENT, DictView
from anfray.frontend.builder import Builder
from anfray.frontend.constants import prefer_known
from anfray.frontend.flow.control import branch, each
from anfray.frontend.library import numeric, polyfills
from anfray.frontend.reconstruct import Reconstructor
from anfray.frontend.values.base import Kind, Ref, Structure, Value, kind_of, kind_of_class
from anfray.frontend.values.operators import select
from anfray.frontend.values.protocols import element, goes_on, length, most_elements, opened
from anfray.frontend.values.queries import is_structure
from anfray.ir.terms import Int, Term
from anfray.ops import python

ITERATORS = (zip, enumerate, reversed, map, chain)


@dataclass(frozen=True)
class Generator:
    """A generator expression on its way into the built-in that consumes it. `run` calls back with each item."""

    run: Callable[[Callable[[Value], object], tuple[str, ...]], None]


@kind_of_class(*ITERATORS)
class IteratorObject(Ref):
    def open(self, b: Builder) -> Value:
        """It can be opened only once."""
        if not isinstance(contents := b.heap.contents(self), Structure):
            raise Refusal("an iterator is used again after a loop or a next() over it", "make a list of it")
        b.heap.objects[self.id] = SPENT
        return contents


def _index(value: Value) -> Int:
    assert isinstance(value, Term | int)
    return value


def checked_position(b: Builder, index: Value, count: Int, kind: str) -> Int:
    """An index into a sequence, checked and counted from the start."""
    index = numeric.as_index(b, index)
    prefer_known(b, index)
    with b.placed(None):
        position: Int = select(b, index < 0, index + count, index)
        b.check((position >= 0) & (position < count), IndexError, f"{kind} index out of range")
    return position


@kind_of_class(range)
class Range(Structure):
    """Items: start, stop and step."""

    def get_item(self, b: Builder, index: Value) -> Value:
        if is_structure(index, slice):
            return super().get_item(b, index)
        return self.element(b, checked_position(b, index, self.length(b), "range object"))

    def open(self, b: Builder) -> Value:
        return self

    def length(self, b: Builder) -> Int:
        with b.placed(None):
            return _index(b.compute(python.range_length, *self.items))

    def element(self, b: Builder, position: Int) -> Value:
        return position * _index(self.items[2]) + _index(self.items[0])


@kind_of_class(np.flatiter)
class Flat(Structure):
    """Item: the array."""

    def get_item(self, b: Builder, index: Value) -> Value:
        return b.call(polyfills.read_flat, *self.items, index)

    def set_item(self, b: Builder, index: Value, value: Value) -> None:
        b.call(polyfills.write_flat, *self.items, index, value)

    def open(self, b: Builder) -> Value:
        return opened(b, b.call(polyfills.flat_items, *self.items))


class OpenIterator(Structure):
    """It goes through some sources side by side, and ends with the shortest."""

    @property
    def sources(self) -> tuple[Value, ...]:
        return self.items[:1]

    def open(self, b: Builder) -> Value:
        return self

    def length(self, b: Builder) -> Int:
        with b.placed(None):
            lengths = [length(b, source) for source in self.sources] or [0]
            self.check_lengths(b, lengths)
            return functools.reduce(lambda x, y: select(b, y < x, y, x), lengths)

    def check_lengths(self, b: Builder, lengths: Sequence[Int]) -> None:
        pass

    def before_loop(self, b: Builder) -> None:
        for source in self.sources:
            kind_of(source).before_loop(b)

    def after_loop(self, b: Builder) -> None:
        for source in self.sources:
            kind_of(source).after_loop(b)

    def goes_on(self, b: Builder, position: Int) -> Int:
        return functools.reduce(
            lambda so_far, source: goes_on(b, source, position, so_far), self.sources, cast(Int, True)
        )

    def most_elements(self, b: Builder) -> int | None:
        return min((n for source in self.sources if (n := most_elements(b, source)) is not None), default=None)

    @property
    def may_change_length(self) -> bool:
        return self.cls in (zip, enumerate, map) and any(kind_of(each).may_change_length for each in self.sources)

    def describe(self, to: Reconstructor) -> Reconstruction:
        return Kind.describe(self, to)


@kind_of_class(zip)
class Zip(OpenIterator):
    """Items: the sources. Detail: whether it is strict."""

    @property
    def sources(self) -> tuple[Value, ...]:
        return self.items

    def check_lengths(self, b: Builder, lengths: Sequence[Int]) -> None:
        for other in lengths[1:] if self.detail else ():
            b.check(other == lengths[0], ValueError, "zip() arguments have different lengths")

    def element(self, b: Builder, position: Int) -> Value:
        return tuple(element(b, source, position) for source in self.sources)


@kind_of_class(map)
class Map(OpenIterator):
    """Items: the function, then the sources."""

    @property
    def sources(self) -> tuple[Value, ...]:
        return self.items[1:]

    def element(self, b: Builder, position: Int) -> Value:
        return b.call(self.items[0], *(element(b, source, position) for source in self.sources))


@kind_of_class(enumerate)
class Enumerate(OpenIterator):
    """Items: the source and the first number."""

    def element(self, b: Builder, position: Int) -> Value:
        return position + _index(self.items[1]), element(b, self.items[0], position)


@kind_of_class(reversed)
class Reversed(OpenIterator):
    """Items: the source and its length. Detail: a bound on that. A loop may shorten the list behind it."""

    def length(self, b: Builder) -> Int:
        return _index(self.items[1])

    def element(self, b: Builder, position: Int) -> Value:
        with b.placed(None):
            b.check(self.goes_on(b, position), RuntimeError, "the list has shrunk since reversed(): use a copy")
        return element(b, self.items[0], self.length(b) - 1 - position)

    def goes_on(self, b: Builder, position: Int) -> Int:
        source = self.items[0]
        return not kind_of(source).may_change_length or self.length(b) - 1 - position < length(b, source)

    def most_elements(self, b: Builder) -> int | None:
        return self.detail if isinstance(self.detail, int) else None


@kind_of_class(chain)
class Chain(OpenIterator):
    """Item: a source of iterables. Its elements have no positions, so only a loop can reach them."""

    def length(self, b: Builder) -> Int:
        raise Refusal("a filtered or nested iterator has no length, which is needed here", "make a list of it")

    def most_elements(self, b: Builder) -> int | None:
        return None


@kind_of_class(DictView)
class ViewOfDict(OpenIterator):
    """Detail: "keys", "values" or "items". Items: the dict, and once it is opened, its length, keys and a bound."""

    def open(self, b: Builder) -> Value:
        entries = self.items[0]
        return self.with_parts((entries, length(b, entries), self._keys(b), most_elements(b, entries)))

    def _keys(self, b: Builder) -> frozenset[tuple[Value, ...]]:
        """Those that the dict may have now."""
        owners = getattr(self.items[0], "options", self.items[:1])
        contents = [b.heap.contents(owner) for owner in owners if isinstance(owner, Ref)]
        return frozenset(form.detail for each in contents for form in getattr(each, "options", [each]))

    def check_lengths(self, b: Builder, lengths: Sequence[Int]) -> None:
        keys = self.items[2] if len(self.items) > 1 else None
        if isinstance(keys, frozenset) and set(map(len, self._keys(b) - keys)) & set(map(len, keys)):
            raise Refusal("the keys of this dict change during a loop over it", "loop over a list of them")
        for before in self.items[1:2]:
            b.check(_index(before) == lengths[0], RuntimeError, "dictionary changed size during iteration")

    def element(self, b: Builder, position: Int) -> Value:
        pair = element(b, self.items[0], position)
        return pair if self.detail == "items" else each(b, [pair], operator.itemgetter(self.detail == "values"))

    def most_elements(self, b: Builder) -> int | None:
        return most if isinstance(most := self.items[-1], int) else super().most_elements(b)  # Growth ends the loop.


def lenient(source: Value) -> Value:
    """The source without the check of a strict `zip`, which is due only when a loop runs out."""
    if isinstance(source, Enumerate) and (inner := lenient(source.items[0])) is not source.items[0]:
        return source.with_parts((inner, source.items[1]))
    return replace(source, detail=False) if isinstance(source, Zip) and source.detail else source


def _calls_functions(source: Value) -> bool:
    return isinstance(source, OpenIterator) and (source.cls is map or any(map(_calls_functions, source.sources)))


def acts_at_its_end(source: Value) -> bool:
    takes_more = isinstance(source, Zip | Map) and any(map(_calls_functions, source.sources[:-1]))
    return takes_more or lenient(source) is not source


def run_out(b: Builder, source: Value) -> None:
    """What asking for one item too many does. A `zip` takes one more from each source before its shortest."""

    def take(parts: tuple[Value, ...]) -> None:
        if any(map(_calls_functions, parts)):
            with b.placed(None):
                has_more = length(b, parts[0]) > count
            branch(b, has_more, lambda: take_first(parts), lambda: None)

    def take_first(parts: tuple[Value, ...]) -> None:
        element(b, parts[0], count)
        take(parts[1:])

    count = length(b, lenient(source))
    take(source.sources if isinstance(source, Zip | Map) and len(source.sources) > 1 else ())
    length(b, source)

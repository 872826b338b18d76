"""The position of a `for` loop that Python and a compiled piece take turns at."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from anfray.frontend.fallback.pieces import Item

_LARGEST = 2**62


class Zipped(tuple[Any, ...]):
    """Stands for a `zip` or an `enumerate` of ranges and arrays, whose own position could not be moved."""


def _has_positions(source: Any) -> bool:
    if type(source) is range:
        return max(abs(source.start), abs(source.stop), abs(source.step)) < _LARGEST
    return type(source) is Zipped or (type(source) is np.ndarray and source.ndim > 0)


def _length(source: Any) -> int:
    return min(map(_length, source)) if type(source) is Zipped else len(source)


def _from(source: Any, skipped: int) -> Iterable[Any]:
    if type(source) is Zipped:
        return zip(*(_from(part, skipped) for part in source), strict=False)
    rest: Iterable[Any] = source[skipped:]
    return rest


def combined(function: Callable[..., Any], *args: Any) -> Any:
    """`function(*args)`, where the result will only be looped over, by a cursor."""
    if function is zip and args and all(map(_has_positions, args)):
        return Zipped(args)
    if function is enumerate and len(args) in (1, 2) and _has_positions(args[0]):
        start = args[1] if len(args) == 2 else 0
        if type(start) is int and abs(start) < _LARGEST // 2:
            return Zipped((range(start, start + _length(args[0])), args[0]))
    if function is reversed and len(args) == 1 and type(args[0]) is not Zipped and _has_positions(args[0]):
        return args[0][::-1]
    return function(*(_from(arg, 0) if type(arg) is Zipped else arg for arg in args))


class Trips(itertools.chain[Any]):
    """What Python loops over, where a piece may move the position."""

    cursor: Cursor
    source: Any


class Cursor:
    """`item` and `sources` tell a piece how to make the item at a position. If nothing can, the item is None."""

    __slots__ = ("end", "item", "position", "sources")

    def __init__(self) -> None:
        self.item: Any = None
        self.sources: list[Any] = []
        self.position = self.end = 0  # Of the next trip, and after the last.

    def over(self, source: Any, is_needed: Callable[[], bool]) -> Any:
        """What Python should loop over."""
        if not _has_positions(source):
            return source
        if type(source) is range and source.step == 1:  # Its items are the positions, so loops know their bounds.
            self.item, self.position = Item.POSITION, source.start
        else:
            self.item = self._item(source)
        self.end = self.position + _length(source)
        trips: Any = Trips.from_iterable(self._stretches(source, self.position, is_needed))
        trips.cursor, trips.source = self, source
        return trips

    def _item(self, source: Any) -> Any:
        if type(source) is Zipped:
            return tuple(map(self._item, source))
        if type(source) is not range:
            self.sources.append(source)
            return Item.ELEMENT
        if (source.start, source.step) == (0, 1):
            return Item.POSITION
        self.sources += source.start, source.step
        return Item.NUMBER

    def _stretches(self, source: Any, first: int, is_needed: Callable[[], bool]) -> Iterator[Iterable[Any]]:
        while self.position < self.end and is_needed():
            self.position += 1
            yield itertools.islice(_from(source, self.position - 1 - first), 1)
        self.item, self.sources = None, []
        yield _from(source, self.position - first)

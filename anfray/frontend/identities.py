"""Whether the caller could tell that a run-time container holds copies of the program's dicts and objects.

It could if one object reaches it by two ways. The containers must then hold the objects themselves.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable
from typing import TYPE_CHECKING, Any

from anfray.frontend.values.base import Ref

if TYPE_CHECKING:
    from anfray.frontend.builder import Builder


class Identities:
    def __init__(self, b: Builder) -> None:
        self._b = b
        self._places: dict[Ref, Hashable] = {}  # Where each object was last put in a container.
        self._listed: set[Any] = set()  # The classes of those.
        self._listed_again: set[Any] = set()  # The classes of which one object may be in two places.
        self._in_containers: set[Any] = set()  # The classes that the caller gets inside containers.
        self._alone: dict[Any, set[Ref]] = defaultdict(set)  # The copied objects that it gets directly, by class.

    def note_listed(self, ref: Ref) -> None:
        """Before it is frozen. A rule may say so several times of one store, and emits nothing in between."""
        place = self._b.graph, len(self._b.graph.body)
        if self._b.heap.is_copied(ref) and self._places.get(ref) != place:
            self._listed_again.add(ref.cls)
        self._places[ref] = place
        self._listed.add(ref.cls)

    def note_handed_out(self, ref: Ref) -> None:
        if self._b.heap.is_copied(ref):
            self._alone[ref.cls].add(ref)

    def note_contents_handed_out(self, classes: Iterable[Any]) -> None:
        self._in_containers.update(classes)

    def check(self) -> None:
        """At the end of a translation, which may have to be done again."""
        for cls in self._listed:
            alone = len(self._alone[cls])
            if alone > 1 or (cls in self._in_containers and (alone or cls in self._listed_again)):
                self._b.guesses.hold_uncopied(cls)

"""Writing the program's changes to the caller's objects and variables.

Each store is made at once, so that the caller sees it even if the program then raises. An array or an object that the
program made can only be stored as it is at that moment, so it is *refreshed* when it changes and when the call ends.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Collection, Iterator
from typing import Any, cast

from anfray.api.errors import MOVE_IT_OUT, Refusal
from anfray.boundary.classes import defines
from anfray.boundary.reconstruct import Changes, Owner, Pick, Reconstruction, Refresh, Splice, Store
from anfray.boundary.structure import UNBOUND
from anfray.frontend.caller import Caller
from anfray.frontend.heap import Change, entries_of
from anfray.frontend.reconstruct import Reconstructor
from anfray.frontend.values.base import Ref, Structure, Union, Value
from anfray.frontend.values.queries import is_scalar, parts_of
from anfray.frontend.values.types import class_of
from anfray.ir.terms import Handle


class WriteBack:
    def __init__(self, caller: Caller) -> None:
        self._caller, self._heap = caller, caller.b.heap
        self._stored: dict[Ref, set[Any]] = {}  # The keys that some path has set, in each of the caller's objects.

    @property
    def is_needed(self) -> bool:
        return bool(self._stored)

    def after(self, change: Change, to: Reconstructor) -> Changes | None:
        """What shows the change to the caller, if it can be seen."""
        ref, steps, touched, done = change.ref, [], {change.ref}, set[tuple[Ref, Any]]()
        if ref.is_callers:
            store, keys = self._store(change, to)
            steps.append(store)
            self._stored.setdefault(ref, set()).update(keys)
            entries = entries_of(change.new)
            touched, done = {part for key in keys for part in self._made_in(entries[key])}, {(ref, key) for key in keys}
        steps += self._refreshes(self._sharing(touched) - done, to) if touched else ()
        is_in_place = not ref.is_callers or entries_of(change.old).keys() == entries_of(change.new).keys()
        return Changes(tuple(steps), is_in_place) if steps else None

    def at_the_end(self, to: Reconstructor) -> list[Reconstruction]:
        return self._refreshes({place for place, parts in self._places() if parts}, to)

    def _owner(self, ref: Ref) -> Owner:
        return Owner(self._caller.sources[ref], ref.id, len(self._heap.imported[ref.id].items))

    def _store(self, change: Change, to: Reconstructor) -> tuple[Reconstruction, list[Any]]:
        """With the keys that it sets."""
        old, new, owner = entries_of(change.old), entries_of(change.new), self._owner(change.ref)
        keys = [key for key, item in new.items() if key in change.keys or key not in old or old[key] is not item]
        for key, item in old.items():
            if (cls := self._finalised_in(item, set()) if new.get(key) is not item else None) is not None:
                problem = f"this may drop a {cls.__name__}, whose __del__ would run only after the call"
                raise Refusal(problem, MOVE_IT_OUT)
        if change.ref.cls is list and len(old) != len(new):
            start = min([len(new), *keys])
            before, after = change.old.items[start:], change.new.items[start:]
            moved = sum(itertools.takewhile(bool, map(operator.is_, before[::-1], after[::-1])))
            return Splice(owner, start, tuple(map(to.describe, after)), moved), list(new)[start:]
        gone = [key for key in old if key not in new]
        return Store(owner, (*gone, *keys), tuple(to.describe(new.get(key, UNBOUND)) for key in (*gone, *keys))), keys

    def _finalised_in(self, value: Value, seen: set[Ref]) -> type | None:
        """The class of a part that does something when the last reference to it goes."""
        if defines(class_of(value), "__del__") and not isinstance(value, Handle):
            return cast(type, class_of(value))
        if isinstance(value, Ref) and value not in seen:
            seen.add(value)
            value = self._heap.contents(value)
        return next(filter(None, (self._finalised_in(part, seen) for part in parts_of(value))), None)

    def _made_in(self, value: Value) -> set[Any]:
        """Its parts that have an identity, and that the caller did not give."""
        found: set[Any] = set()
        pending = [value]
        while pending:
            if isinstance(part := pending.pop(), Ref):
                if not part.is_callers and part not in found:
                    found.add(part)
                    pending.append(self._heap.objects[part.id])
            elif isinstance(part, Handle):
                found |= set() if is_scalar(part) or part.node in self._caller.parameters else {part.node}
            else:
                pending += parts_of(part)
        return found

    def _places(self) -> Iterator[tuple[tuple[Ref, Any], set[Any]]]:
        """Each object and key that may have been set, with the program's own parts in what is there."""
        for ref, keys in self._stored.items():
            contents = self._heap.objects.get(ref.id)
            for option in contents.options if isinstance(contents, Union) else [contents] * (contents is not None):
                assert isinstance(option, Structure)
                yield from (((ref, key), self._made_in(x)) for key, x in entries_of(option).items() if key in keys)

    def _sharing(self, touched: set[Any]) -> set[tuple[Ref, Any]]:
        """The places that hold one of these, and those that must be made with them to share what they share."""
        places, found = list(self._places()), set[tuple[Ref, Any]]()
        while more := [(place, parts) for place, parts in places if place not in found and parts & touched]:
            found.update(place for place, _ in more)
            touched = touched.union(*(parts for _, parts in more))
        return found

    def _refreshes(self, places: Collection[tuple[Ref, Any]], to: Reconstructor) -> list[Reconstruction]:
        def refresh(ref: Ref, contents: Value) -> Reconstruction:
            if isinstance(contents, Union):
                return Pick(to.describe(contents.tag), tuple(refresh(ref, option) for option in contents.options))
            assert isinstance(contents, Structure)
            due = {key: x for key, x in entries_of(contents).items() if (ref, key) in places and self._made_in(x)}
            return Refresh(self._owner(ref), tuple(due), tuple(map(to.describe, due.values())))

        owners = {ref for ref, _ in places}
        return [refresh(ref, self._heap.contents(ref)) for ref in self._stored if ref in owners]

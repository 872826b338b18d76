"""The arguments that all the items of a map have. They go once to each device, so no item may write them."""

from __future__ import annotations

import functools
import random
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from anfray.api.resident import Resident, ResidentSparse
from anfray.boundary.classes import is_generator_class, is_named_tuple
from anfray.boundary.digests import is_users_module
from anfray.boundary.structure import is_sparse_class
from anfray.runtime.layout import checksum

ADVICE = "copy it inside the function, and return what the item makes"
_SMALL = (type(None), bool, int, float, complex, np.generic)
_REST_RATIO = 20  # Looking for writes takes no more than this share of the time.


class Shared(NamedTuple):
    """What a map calls, and with what besides each item's own arguments."""

    function: Callable[..., Any]
    first: tuple[Any, ...]  # These two are those of a `functools.partial`.
    keywords: dict[str, Any]
    columns: dict[int, Any]  # By the position of their iterable.

    @classmethod
    def find(cls, function: Any, iterators: Sequence[Any], rows: Sequence[tuple[Any, ...]]) -> Shared:
        """From the first two rows: an iterable that gives one object twice is likely to go on so."""
        columns = {
            at: value
            for at, value in enumerate(rows[0])
            if not isinstance(value, _SMALL)
            and (rows[1][at] is value if len(rows) > 1 else type(iterators[at]).__name__ == "repeat")
        }
        if type(function) is functools.partial:
            return cls(function.func, function.args, function.keywords, columns)
        return cls(function, (), {}, columns)

    @property
    def arguments(self) -> tuple[Any, ...]:
        return self.first, self.keywords, self.columns

    def own_part(self, row: tuple[Any, ...]) -> tuple[Any, ...]:
        if not self.columns:
            return row
        return tuple([_Same if self.columns.get(at, _Same) is value else value for at, value in enumerate(row)])

    def call(self, own: tuple[Any, ...]) -> Any:
        if self.columns:
            own = tuple([self.columns[at] if value is _Same else value for at, value in enumerate(own)])
        return self.function(*self.first, *own, **self.keywords)

    def changed(self, change: Callable[[Any], Any]) -> Shared:
        """With each array among the arguments changed, inside copies of the tuples, lists and dicts that hold it."""
        done: dict[int, Any] = {}

        def copied(value: Any) -> Any:
            if id(value) in done:
                return done[id(value)]
            if isinstance(value, np.ndarray | Resident | ResidentSparse):
                done[id(value)] = change(value)
            elif type(value) is list:
                done[id(value)] = []  # First, since it may hold itself.
                done[id(value)] += map(copied, value)
            elif type(value) is dict:
                done[id(value)] = {}
                done[id(value)].update({key: copied(item) for key, item in value.items()})
            elif type(value) is tuple or (is_named_tuple(type(value)) and not hasattr(value, "__dict__")):
                return tuple.__new__(type(value), map(copied, value))
            return done.get(id(value), value)

        return Shared(self.function, *map(copied, self.arguments))


class _Same:
    """In a row, it stands for its column's shared value."""


def read_only(array: Any) -> Any:
    """One that a device holds is fetched."""
    if isinstance(array, ResidentSparse):
        return array.fetch()  # type: ignore[attr-defined]
    view = np.array(array) if isinstance(array, Resident) else array.view()
    view.flags.writeable = False
    return view


class Watch:
    """Notices writes that a read-only flag cannot stop: to containers, the user's objects and random generators."""

    def __init__(self, shared: Shared, generators: Sequence[Any]) -> None:
        numbered = {at + 1: each for at, each in enumerate(shared.first)}
        numbered |= {len(shared.first) + at + 1: each for at, each in shared.columns.items()}
        self._values = {f"the argument {name!r}": each for name, each in (numbered | shared.keywords).items()}
        self._values["a random generator outside the function"] = list(generators)
        self._states = {name: _state(value, set()) for name, value in self._values.items()}
        self._due = 0.0

    def check(self, *, now: bool = False) -> None:
        if (began := time.perf_counter()) < self._due and not now:
            return
        for name, value in self._values.items():
            if _state(value, set()) != self._states[name]:
                draws = is_generator_class(type(value)) or name.startswith("a random")
                advice = "give each item a seed, or one of rng.spawn(n)" if draws else ADVICE
                raise ValueError(f"an item of the map changed {name}, which all items share\nTry: {advice}")
        self._due = began + (time.perf_counter() - began) * _REST_RATIO


def _state(value: Any, seen: set[int]) -> Any:
    if isinstance(value, (*_SMALL, str, bytes)):
        return value  # Lists compare their items by identity first, so a NaN equals itself.
    if id(value) in seen:
        return id(value)
    seen.add(id(value))
    if isinstance(value, np.ndarray | Resident):
        can_change = isinstance(value, Resident) or (value.flags.writeable and value.dtype.kind in "biufc")
        return checksum(np.asarray(value)) if can_change else id(value)
    if isinstance(value, dict):
        return [list(value), [_state(each, seen) for each in list(value.values())]]
    if isinstance(value, list | tuple | deque):
        return [_state(each, seen) for each in list(value)]
    if isinstance(value, set | bytearray):
        return value.copy()
    if is_generator_class(type(value)):
        return value.getstate() if isinstance(value, random.Random) else repr(value._bit_generator.state)
    if is_sparse_class(type(value)) and isinstance(getattr(value, "data", None), np.ndarray):
        return checksum(np.sort(value.data, axis=None))  # SciPy itself may put the entries in order.
    if is_users_module(type(value).__module__):
        cached = functools.cached_property
        attributes = list(getattr(value, "__dict__", {}).items())
        return {k: _state(v, seen) for k, v in attributes if not isinstance(getattr(type(value), k, None), cached)}
    return id(value)

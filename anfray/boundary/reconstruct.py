"""Reconstructions: descriptions whose leaves say where to find each value, so that a real Python value can be made."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from anfray.boundary.classes import is_plain_class
from anfray.boundary.pauses import paused
from anfray.boundary.structure import Compound, Fixed, entry_of, is_sparse_class, set_entry, with_keywords


@dataclass(slots=True)
class Written:
    """What one call has done to one of the caller's objects."""

    length: int  # Of a list, were it not for other threads.
    stored: dict[Any, Any] = field(default_factory=dict)  # What it last put at each key.


@dataclass(slots=True)
class Sources:
    values: Sequence[Any]  # From the running program.
    inputs: Sequence[Any] = ()  # The call's own leaves and mutable objects. Only the caller's process has them.
    objects: Sequence[Any] = ()
    written: dict[int, Written] = field(default_factory=dict)  # By `Owner.id`. It lasts for the whole call.
    made: dict[int, Any] = field(default_factory=dict)


class FromValues(NamedTuple):
    position: int

    def make(self, using: Sources) -> Any:
        return using.values[self.position]


class FromInputs(NamedTuple):
    position: int

    def make(self, using: Sources) -> Any:
        return using.inputs[self.position]


class FromObjects(NamedTuple):
    position: int

    def make(self, using: Sources) -> Any:
        return using.objects[self.position]


class Pick(NamedTuple):
    tag: Reconstruction
    options: tuple[Reconstruction, ...]

    def make(self, using: Sources) -> Any:
        return self.options[self.tag.make(using)].make(using)


class Shared(NamedTuple):
    """A mutable object, made once however often it is referred to."""

    id: int
    contents: Reconstruction

    def make(self, using: Sources) -> Any:
        if self.id not in using.made:
            using.made[self.id] = self.contents.make(using)
        return using.made[self.id]


class Invoke(NamedTuple):
    function: Reconstruction
    args: tuple[Reconstruction, ...]
    keywords: tuple[str, ...] = ()  # The names of the last arguments.

    def make(self, using: Sources) -> Any:
        return with_keywords(self.function.make(using), self.keywords, [arg.make(using) for arg in self.args])


# Changes to the caller's objects. Each touches only the entries that the program wrote, as other threads may be using
# the rest. A resumed call makes only the last change of each place in the program, so none may rely on an earlier one.


class Owner(NamedTuple):
    source: Reconstruction
    id: int
    length: int  # When the call began.

    def open(self, using: Sources) -> tuple[Any, Written]:
        if self.id not in using.written:
            using.written[self.id] = Written(self.length)
        return self.source.make(using), using.written[self.id]


class Store(NamedTuple):
    """Sets entries, in order. UNBOUND removes one."""

    owner: Owner
    keys: tuple[Any, ...]
    items: tuple[Reconstruction, ...]

    def make(self, using: Sources) -> Any:
        owner, written = self.owner.open(using)
        for key, item in zip(self.keys, self.items, strict=True):
            if not isinstance(owner, list) or key < written.length:
                written.stored[key] = item.make(using)
                set_entry(owner, key, written.stored[key])


class Splice(NamedTuple):
    """Replaces a list's items from `start` on. Those that another thread has appended stay."""

    owner: Owner
    start: int
    items: tuple[Reconstruction, ...]
    moved: int  # How many of the last ones were there already.

    def make(self, using: Sources) -> Any:
        owner, written = self.owner.open(using)
        items = [item.make(using) for item in self.items]
        if self.start >= written.length:
            owner.extend(items)
        else:
            moved = self.moved * (len(owner) != written.length)  # If so, other items may be in their places.
            owner[self.start : written.length - moved] = items[: len(items) - moved]
        written.length = min(self.start, written.length) + len(items)
        written.stored.update(enumerate(items, self.start))


class Refresh(NamedTuple):
    """Brings up to date the arrays and objects that the call made and stored, wherever they are still in place."""

    owner: Owner
    keys: tuple[Any, ...]
    items: tuple[Reconstruction, ...]

    def make(self, using: Sources) -> Any:
        owner, written = self.owner.open(using)
        for key, item in zip(self.keys, self.items, strict=True):
            if key in written.stored and entry_of(owner, key) is written.stored[key]:
                written.stored[key] = item.make(using)
                set_entry(owner, key, written.stored[key])


class Changes(NamedTuple):
    """Some of those, in order. They only *overwrite* if they add no entry and remove none."""

    steps: tuple[Reconstruction, ...]
    overwrites: bool

    def make(self, using: Sources) -> Any:
        for step in self.steps:
            step.make(using)


Source: TypeAlias = FromValues | FromInputs | FromObjects
Reconstruction: TypeAlias = Fixed | Compound | Source | Pick | Shared | Invoke | Store | Splice | Refresh | Changes


def everything_in(part: object) -> Iterator[object]:
    """A reconstruction, and all that it is made of."""
    yield part
    for inner in part if isinstance(part, tuple) else ():
        yield from everything_in(inner)


def first_of(result: Any, *updates: Any) -> Any:
    """A call's result, once the caller's objects have been updated."""
    return result


def outputs_given_as_they_are(result: Reconstruction, *, at_a_pause: bool = False) -> set[int]:
    """Those that only go into the result's tuples, lists, dicts and plain objects. No Python code looks at them.

    With `at_a_pause`, those that go only there or into a pause's variables, and at least into those.
    """
    looked_at, in_a_pause = set[int](), set[int]()

    def visit(part: Any) -> Iterator[int]:
        if type(part) is FromValues:
            yield part.position
            return
        inner: Sequence[Any] = ()
        if type(part) is Invoke and part.function == Fixed(first_of):
            inner, part = part.args[:1], part.args[1:]
        elif type(part) is Compound and isinstance(cls := part.cls, type) and not is_sparse_class(cls):
            inner, part = (
                (part.items, ()) if issubclass(cls, tuple | list | dict) or is_plain_class(cls) else ((), part)
            )
        elif type(part) is Invoke and part.function == Fixed(paused):
            found = [position for each in part.args for position in visit(each)] if at_a_pause else []
            in_a_pause.update(found)
            return
        elif type(part) in (Pick, Shared):
            inner, part = part.options if type(part) is Pick else [part.contents], ()
        looked_at.update(each.position for each in everything_in(part) if type(each) is FromValues)
        for each in inner:
            yield from visit(each)

    given = set(visit(result))
    return (in_a_pause if at_a_pause else given) - looked_at

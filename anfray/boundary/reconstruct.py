"""Reconstructions: descriptions whose leaves say where to find each value, so that a real Python value can be made."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from anfray.boundary.structure import Compound, Fixed, overwrite, take_apart, with_keywords


@dataclass(slots=True)
class Sources:
    values: Sequence[Any]  # From the running program.
    inputs: Sequence[Any] = ()  # The call's own leaves and mutable objects. Only the caller's process has them.
    objects: Sequence[Any] = ()
    originals: dict[int, list[Any]] = field(default_factory=dict)  # What its objects held before the call changed them.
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


class Overwrite(NamedTuple):
    """Gives one of the caller's objects new contents. An int stands for the item that was there when it called."""

    owner: Reconstruction
    detail: Any
    items: tuple[Reconstruction | int, ...]
    id: int

    def make(self, using: Sources) -> Any:
        owner = self.owner.make(using)
        original = using.originals.setdefault(self.id, list(take_apart(owner)[1]))
        return overwrite(owner, self.detail, [original[i] if isinstance(i, int) else i.make(using) for i in self.items])


Source: TypeAlias = FromValues | FromInputs | FromObjects
Reconstruction: TypeAlias = Fixed | Compound | Source | Pick | Shared | Invoke | Overwrite


def everything_in(part: object) -> Iterator[object]:
    """A reconstruction, and all that it is made of."""
    yield part
    for inner in part if isinstance(part, tuple) else ():
        yield from everything_in(inner)

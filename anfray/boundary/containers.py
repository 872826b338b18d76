"""Containers whose contents only the run time knows, and what programs do to them that Python has no method for.

Such a container has the type `ObjectType(cls, kind)`. A *kind* is a number, which stands for the forms that its items
may have. Those of a dict are pairs of a key and a value, and those of an object are pairs of a name and a value.
A defaultdict has one more, which is its factory.
"""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict, deque
from collections.abc import Iterable
from types import SimpleNamespace
from typing import Any, TypeGuard

from anfray.boundary.structure import Compound, attributes_of, leaves_of
from anfray.ir.types import ObjectType

SEQUENCES = (list, deque)
MAPPINGS = (dict, defaultdict, Counter)
CONTAINERS = (*SEQUENCES, *MAPPINGS, set)
FACTORIES = (bool, int, float, list, dict, set, deque)  # Of a defaultdict that Python can be given.

ABSENT = ...  # What a lookup gives for a key or an attribute that is not there. Saved programs can name it.


def is_container(type_: object) -> TypeGuard[ObjectType]:
    return isinstance(type_, ObjectType) and type_.detail is not None


def containers_in(forms: Iterable[Any]) -> list[ObjectType]:
    return [leaf for form in forms for leaf in leaves_of(form) if is_container(leaf)]


def pair(key: Any, value: Any) -> Compound:
    return Compound(tuple, None, (key, value))


def pairs_in(forms: Iterable[Any]) -> list[tuple[Any, ...]]:
    return [form.items for form in forms if isinstance(form, Compound)]


def swap(items: list[Any], first: int, second: int) -> None:
    items[first], items[second] = items[second], items[first]


def entry_at(entries: dict[Any, Any], position: int) -> tuple[Any, Any]:
    """A step of a loop over a dict. A real iterator could not be put in a checkpoint."""
    for entry in itertools.islice(entries.items(), position, None):
        return entry
    raise RuntimeError("dictionary changed size during iteration")


def same(value: Any) -> Any:
    """Gives a number an identity, by making it an object of the program's."""
    return value


def limit_of(items: deque[Any]) -> int | None:
    return items.maxlen


def new_object(cls: Any) -> Any:
    return SimpleNamespace() if cls is SimpleNamespace else object.__new__(cls)


def own_attribute(owner: Any, name: str) -> Any:
    return attributes_of(owner).get(name, ABSENT)


def family_of(cls: type) -> str:
    """What the calls on a container are named after, as in "dict.get"."""
    return "dict" if cls in MAPPINGS else cls.__name__ if cls in CONTAINERS else "object"

"""What the interpreter computes with.

A value is a Node if only the run time knows it. A tuple of values is a Python tuple, other immutable structures are
Structs, mutable ones are Refs into the heap, and a value whose form depends on the path taken is a Union. Anything
else, from the number 3 to a module, stands for itself.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from anfray.ir.nodes import Node
from anfray.ir.types import SCALAR_TYPES, ArrayType, ObjectType, ScalarType, Type

Value: TypeAlias = Any


class Marker(enum.Enum):
    UNBOUND = "unbound"  # A variable that has no value.
    MISSING = "missing"  # An argument that was left out.
    SPENT = "spent"  # An iterator that has been looped over.


UNBOUND, MISSING, SPENT = Marker.UNBOUND, Marker.MISSING, Marker.SPENT


class Cell:
    """The class of a captured variable or a global. One item: its value."""


class Function:
    """Detail: a `Code`. Items: the defaults, the keyword-only defaults as pairs, then a cell for each free name."""


class Method:
    """Items: a function and its first argument."""


class BuiltinMethod:
    """A method of an array, a list or the like. Detail: its name. Item: its owner."""


class DictView:
    """Detail: "keys", "values" or "items". Items: the dict, and once it is opened, its length and a bound on it."""

    def __len__(self) -> int:
        raise NotImplementedError


class Text:
    """A string with run-time parts, made only when Python needs it. Items: a function that makes it, and arguments."""


class Placed:
    """A function under `af.on`. Items: the function and the target."""


@dataclass(frozen=True, eq=False, slots=True)
class Struct:
    cls: Any
    items: tuple[Value, ...]
    detail: Hashable = None  # A dict's keys, an object's attribute names, a partial's keywords.
    frozen: bool = False  # Of a heap object that has been copied, so that changing it would not reach the copy.

    def with_items(self, items: Any) -> Struct:
        return Struct(self.cls, tuple(items), self.detail, self.frozen)

    @property
    def keys(self) -> tuple[Any, ...]:
        assert isinstance(self.detail, tuple)
        return self.detail

    def as_dict(self) -> dict[Any, Value]:
        return dict(zip(self.keys, self.items, strict=True))


@dataclass(frozen=True, slots=True)
class Ref:
    """A mutable object. Its contents are a Struct, or a Union of them. The caller's own objects have negative ids."""

    id: int
    cls: Any


@dataclass(frozen=True, eq=False, slots=True)
class Union:
    tag: Node  # A Python int: which option holds. The nodes of the others are dead.
    options: tuple[Value, ...]


def with_keywords(function: Callable[..., Any], names: Sequence[str] | None, items: Sequence[Any]) -> Any:
    """Call `function`. `names` are the keywords of the last items."""
    count = len(items) - len(names or ())
    return function(*items[:count], **dict(zip(names or (), items[count:], strict=True)))


def type_of(value: Value) -> Type | None:
    """The type of a node or of a known scalar."""
    return value.type if isinstance(value, Node) else SCALAR_TYPES.get(type(value))


def is_scalar(value: Value) -> bool:
    return isinstance(type_of(value), ScalarType)


def is_array(value: Value) -> bool:
    return isinstance(value, Node) and isinstance(value.type, ArrayType)


def is_runtime_list(value: Value) -> bool:
    return isinstance(value, Node) and isinstance(value.type, ObjectType) and value.type.cls is list


def is_library_object(value: Value) -> bool:
    """Whether it is something that a library call has made, such as a sparse matrix, and only others look into."""
    return isinstance(value, Node) and isinstance(value.type, ObjectType) and value.type.cls is not list


def is_numeric(value: Value) -> bool:
    return isinstance(type_of(value), ScalarType | ArrayType)


def numeric_type(value: Value) -> ScalarType | ArrayType:
    found = type_of(value)
    assert isinstance(found, ScalarType | ArrayType), value
    return found


def scalar_type(value: Value) -> ScalarType:
    found = type_of(value)
    assert isinstance(found, ScalarType), value
    return found


def is_known(value: Value) -> bool:
    """Whether the value stands for itself, all the way down."""
    if type(value) is tuple:
        return all(map(is_known, value))
    return not isinstance(value, Node | Struct | Ref | Union)


def is_tuple(value: Value) -> bool:
    return type(value) is tuple or (isinstance(value, Struct) and issubclass(value.cls, tuple))


def class_of(value: Value) -> Any:
    """What `type(value)` would be, but for the marker classes above."""
    if isinstance(value, Struct | Ref):
        return str if value.cls is Text else value.cls
    if isinstance(value, Node):
        return value.type.cls if isinstance(value.type, ScalarType | ObjectType) else np.ndarray
    return type(value)


def class_name(value: Value) -> str:
    cls = class_of(value)
    return f"numpy.{cls.__name__}" if cls.__module__ == "numpy" else str(cls.__name__)


def fingerprint(value: Any) -> Hashable:
    """Equal for two known values only if either can stand for the other: 0.0, -0.0, 0 and False all differ."""
    cls: Any = type(value)
    if cls is tuple:
        return tuple(map(fingerprint, value))
    if cls in (int, bool, str, bytes, frozenset) or isinstance(value, np.dtype):
        return cls, value
    if cls in SCALAR_TYPES:
        return cls, np.array(value).tobytes()
    return Identity(value)


class Identity:
    """Makes any object a dict key, by identity, and keeps it alive."""

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return type(other) is Identity and other.value is self.value

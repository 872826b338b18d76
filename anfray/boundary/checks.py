"""Taking apart data that may be anything."""

from __future__ import annotations

import reprlib
from collections.abc import Collection, Sequence
from typing import Any, TypeVar

T = TypeVar("T")

MAX_AXES = 64  # NumPy's own limit.


class Invalid(ValueError):
    """A document breaks a rule of the format."""


def require(holds: object, problem: str) -> None:
    if not holds:
        raise Invalid(problem)


def unexpected(data: Any, what: str) -> Invalid:
    return Invalid(f"expected {what}, found {reprlib.repr(data)}")


def typed(data: Any, cls: type[T]) -> T:
    if type(data) is not cls:
        raise unexpected(data, f"a {cls.__name__}")
    return data


def integer(data: Any, low: int = -(2**63), high: int = 2**63) -> int:
    if type(data) is not int or not low <= data < high:
        raise unexpected(data, f"an int from {low} to {high - 1}")
    return data


def one_of(data: Any, names: Collection[str], what: str) -> str:
    if type(data) is not str or data not in names:
        raise unexpected(data, what)
    return data


def entry(data: Any, table: Sequence[T]) -> T:
    return table[integer(data, 0, len(table))]


def row(data: Any, length: int) -> list[Any]:
    if type(data) is not list or len(data) != length:
        raise unexpected(data, f"a list of {length}")
    return data


def record(data: Any, required: str, optional: str = "") -> dict[str, Any]:
    """A map with these keys and no others."""
    needed = set(required.split())
    if type(data) is not dict or not needed <= data.keys() <= needed.union(optional.split()):
        raise unexpected(data, f"a map of {', '.join(required.split())}")
    return data


def tag_of(data: Any) -> str | None:
    return data[0] if type(data) is list and data and type(data[0]) is str else None


def per_axis(data: Any) -> list[Any]:
    require(len(typed(data, list)) <= MAX_AXES, f"an array has more than {MAX_AXES} axes")
    return list(data)


def permutation(data: Any, length: int) -> tuple[int, ...]:
    axes = tuple(map(integer, per_axis(data)))
    if sorted(axes) != list(range(length)):
        raise unexpected(data, f"an order of {length} axes")
    return axes

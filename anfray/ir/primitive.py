"""Primitives: the callees that are not graphs."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

PRIMITIVES: dict[str, Primitive] = {}


@dataclass(frozen=True, eq=False, repr=False)
class Primitive:
    name: str
    arity: int | None  # Effect tokens do not count. None opts out of the check.

    def __post_init__(self) -> None:
        if PRIMITIVES.setdefault(self.name, self) is not self:
            raise ValueError(f"primitive {self.name!r} is defined twice")

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return _by_name, (type(self), self.name)


def _by_name(cls: type[Primitive], name: str) -> Primitive:
    """Unpickling `cls` imports the package that defines the primitive."""
    return PRIMITIVES[name]


RETURN = Primitive("return", 1)
PARTIAL = Primitive("partial", None)
SWITCH = Primitive("switch", 3)
SWITCH_LAYER = Primitive("switch_layer", 2)
MAKE_TUPLE = Primitive("make_tuple", None)
TUPLE_GETITEM = Primitive("tuple_getitem", 2)
LOAD = Primitive("Load", 1)
UPDATE_STATE = Primitive("UpdateState", None)
DEPEND = Primitive("Depend", None)
# One device's part in a loop that spans several. It appears only just before link, with its `unit` as an attribute.
MEMBER = Primitive("member", None)

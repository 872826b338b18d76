"""How a call leaves compiled code at the head of a loop, and is entered there again. Checkpoints are made of this."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from anfray.api.errors import Location
from anfray.boundary.structure import UNBOUND

SLICE = ".slice"  # The keyword under which a call is given its Slice. No parameter can have this name.


class Place(NamedTuple):
    """Where a function has stopped. Statements, and the expressions in each, are numbered in the source's order."""

    function: str
    line: int
    statement: int
    call: int | None  # The expression that has called the next function. None at the head of a loop.
    constants: tuple[str, ...] = ()  # The variables whose numbers the compiler knew.


class Stop(NamedTuple):
    """Besides the source's own, the variables are the trips that each loop has begun, and operands that wait."""

    place: Place
    variables: dict[str, Any]


def trips_name(loop: int) -> str:
    return f"#{loop}"


def operand_name(statement: int, expression: int) -> str:
    return f"#{statement}.{expression}"


@dataclass(frozen=True)
class Paused:
    """What a call gives in place of its result. The outermost function comes first."""

    stops: tuple[Stop, ...]


def paused(place: Place, names: Sequence[str], values: Sequence[Any], callee: Paused | None) -> Paused:
    variables = {name: value for name, value in zip(names, values, strict=True) if value is not UNBOUND}
    return Paused((Stop(place, variables), *(callee.stops if callee else ())))


@dataclass(frozen=True)
class Slice:
    """Asks a call to pause after so many seconds. It begins at the `stops`, if there are any."""

    seconds: float
    stops: tuple[Stop, ...] = ()
    # By id, for the objects in them, in a fixed order: whether the call made it, so that the caller cannot see it.
    is_own: Mapping[int, bool] | None = None

    def parts(self) -> tuple[Any, ...]:
        """What a scan looks at. The text holds all that the code depends on, apart from the types of the values."""
        form = [(stop.place, *stop.variables) for stop in self.stops], list((self.is_own or {}).values())
        return float(self.seconds), repr(form), *(tuple(stop.variables.values()) for stop in self.stops)


def is_resumed(kwargs: Mapping[str, Any]) -> bool:
    return SLICE in kwargs and bool(kwargs[SLICE].stops)


class LongLoops(NamedTuple):
    """Those of a program that was compiled with a Slice."""

    saved: tuple[Location, ...] = ()
    unsaved: tuple[tuple[Location, str], ...] = ()  # With the reason for each.
    kept: frozenset[int] = frozenset()  # The outputs that stay on their devices only for the sake of a pause.

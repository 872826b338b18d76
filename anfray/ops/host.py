"""Operations that raise, that call Python, or that act in the caller's process."""

from __future__ import annotations

import string
import time
from abc import ABC, abstractmethod
from enum import IntEnum
from typing import Any, NoReturn

from anfray.api.errors import Location, UserRaise
from anfray.ir.operation import Operation, Role, Signature, Takes, always
from anfray.ir.types import FLOAT, NOTHING, TupleType, Type


def _nothing(*args: Type, **attrs: Any) -> Type:
    return NOTHING


def _run_check(holds: bool, *details: Any, error: type[Exception], message: str) -> tuple[()]:
    if not holds:
        raise error(message.format(*details))
    return ()


def _has_room(holds: Any, *details: Any, error: Any, message: str) -> bool:
    fields = sum(field is not None for _, field, _, _ in string.Formatter().parse(message))
    return fields <= len(details) <= 4


# check(bool, *Python ints): raises a built-in error, whose message is formatted with up to four ints.
check = Operation(
    "check",
    Signature(Takes.BOOL, rest=Takes.INT, attributes="error message", requires=_has_room),
    _nothing,
    _run_check,
    always,
)


def _run_fail(*values: Any, action: int) -> NoReturn:
    raise UserRaise(action, values)


# The user's `raise`, with the run-time values that the exception is made from.
fail = Operation(
    "fail", Signature(rest=Takes.ANYTHING, attributes="action"), _nothing, _run_fail, always, saved_as=None
)


def _run_on_host(*values: Any, action: int, keeps: bool = False, overwrites: bool = False) -> NoReturn:
    raise RuntimeError("a host action runs through the call's context")


# A print, a summary, or a write to one of the caller's containers or globals. A device runs it as
# `context.host(action, values)`, with NumPy values, and needs no answer. With `keeps`, the caller keeps the arrays.
# With `overwrites`, each run undoes the one before, so a device may leave out all but the last before another action.
on_host = Operation(
    "on_host",
    Signature(rest=Takes.ANYTHING, attributes="action", optional="keeps overwrites"),
    _nothing,
    _run_on_host,
    always,
    Role.HOST,
    saved_as=None,
)


# The time in seconds, by which a long loop tells that a checkpoint is due. Its operand is an earlier reading, and only
# keeps two readings from being merged. Devices that each run a copy of a loop must all be given one reading.
clock = Operation(
    "clock", Signature(Takes.FLOAT), lambda earlier: FLOAT, lambda earlier: time.time(), always, saved_as=None
)


class Sight(IntEnum):
    """How much a library call can tell of its arguments' strides."""

    NONE = 0
    BY_RAISING = 1  # It may raise for some layouts, as with `copy=False`.
    IN_RESULTS = 2  # Its result can tell an array from its copy, as that of `ravel("K")` does.


class LibraryCall(ABC):
    """A call to Python from inside a program. It is picklable, and names no code of the user's."""

    name: str
    results: TupleType
    writes: tuple[int, ...]  # The arguments that it may change.
    aliases: tuple[int, ...]  # The arguments whose memory it may return, or keep in one another.
    listed: bool  # Whether it is NumPy's or SciPy's work, which a plan lists, rather than the language's.
    sight: Sight

    @property
    def counts(self) -> tuple[int, ...]:
        """The results that are a length or a tag, and so are small and not negative."""
        return ()

    @property
    def indices(self) -> tuple[int, ...]:
        """The arguments that a list is indexed by."""
        return ()

    @abstractmethod
    def __call__(self, *values: Any, location: Location | None = None) -> tuple[Any, ...]:
        """Returns values of exactly the types in `results`, layouts included. Warnings name the `location`."""

    def __repr__(self) -> str:
        return self.name


library = Operation(
    "library",
    Signature(rest=Takes.ANYTHING, attributes="call"),
    lambda *args, call: call.results,
    lambda *values, call: call(*values),
    always,
    Role.LIBRARY,
    title=lambda call: call.name,
    saved_as=None,
)

"""The messages that only Ray's transport needs, beside those of `calls.messages`, and how all are spelt on a link.

Segments that the VM has started, its *externals*, are numbered from 1 in program order, across devices. Each actor is
a peer with a number that is never used again.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from anfray.runtime.calls import messages
from anfray.runtime.calls.messages import Boxed
from anfray.runtime.wire import Box

# From the driver


class Open(NamedTuple):
    call: int
    program: str
    depth_limit: int
    coordinator: int
    wants_spans: bool
    stores: list[int]  # The host actions to send as Stored.
    mesh: int  # For a program that has teams.


class Synced(NamedTuple):
    """The host actions so far have run."""

    call: int


class Refused(NamedTuple):
    """A host action has raised."""

    call: int


# From the coordinator to a device. RunSegment and Free take effect in order, and all else at once.


class RunSegment(NamedTuple):
    call: int
    external: int
    segment: int
    operands: list[Any]  # Its constants are boxed.
    first_output: int
    # Peers, and the externals that they must have passed: before it runs if it is visible, else before any remark.
    after: Sequence[tuple[int, int]]


class Free(NamedTuple):
    call: int
    value: int


class Notify(NamedTuple):
    """Tell the peer Passed, once everything here up to this external has succeeded. A device may ask it too."""

    call: int
    external: int
    peer: int


# From a device to another, or to the coordinator


class Value(NamedTuple):
    call: int
    value: int
    contents: Boxed
    is_resident: bool = False


class Passed(NamedTuple):
    call: int
    external: int


class Failed(NamedTuple):
    call: int
    external: int
    team: Sequence[int] = ()  # For a member: its team's first and last externals, and the failure's precedence.


# To the driver


class Action(NamedTuple):
    call: int
    action: int
    values: Boxed


class Remarked(NamedTuple):
    """A library has warned or printed. It counts as a host action."""

    call: int
    remark: Boxed


class Sync(NamedTuple):
    """Asks for Synced."""

    call: int


class Raised(NamedTuple):
    call: int
    peer: int  # It keeps the Fault, which the driver fetches through Ray.


class Trouble(NamedTuple):
    """A value could not be sent. It may come in place of a Result or an Answer."""

    call: int
    problem: str
    is_last: bool


class LinkLost(NamedTuple):
    peer: int
    why: str


class Report(NamedTuple):
    """The work since the last one. It answers Ping, and precedes whatever ends a call."""

    instructions: int = 0
    work: Sequence[Any] = (0, 0.0, ())  # As `DeviceTally.take` gives it.
    sent: Sequence[Any] = ()  # Peers, each with its transfers and their bytes.
    totals: Boxed = None
    load: Sequence[Any] = ()  # The externals queued, the bytes in use and the loops under way. Only a Ping asks.
    exchanged: Sequence[Any] = ()  # Like `sent`, for native exchanges.
    timings: str = ""  # Of profiled segments, as `Ledger.take_as_text` gives them.


# The driver's requests outside any call. Those with a `call` number get an Answer under it.


class Ping(NamedTuple):
    pass


class Hold(NamedTuple):
    call: int
    resident: int
    array: Boxed


class Fetch(NamedTuple):
    call: int
    resident: int


class PassOn(NamedTuple):
    """Have a peer Hold a copy. That peer answers, with the size."""

    call: int
    resident: int
    peer: int
    copy: int


class LeaveMesh(NamedTuple):
    mesh: int


class Drop(NamedTuple):
    resident: int


class Unload(NamedTuple):
    program: str


class Answer(NamedTuple):
    call: int
    array: Boxed


_KINDS: dict[str, Any] = {
    name: cls
    for name, cls in (vars(messages) | globals()).items()
    if hasattr(cls, "_fields") and cls.__module__ in (messages.__name__, __name__)
}
_BOXED = {
    cls: [place for place, type_ in enumerate(cls.__annotations__.values(), 1) if "Boxed" in str(type_)]
    for cls in _KINDS.values()
}


def spell(message: Any) -> list[Any]:
    """The name of its class, then its fields."""
    spelt = [type(message).__name__, *message]
    for place in _BOXED[type(message)]:
        spelt[place] = Box(spelt[place])
    return spelt


def read(spelt: list[Any]) -> Any:
    return _KINDS[spelt[0]]._make(spelt[1:])

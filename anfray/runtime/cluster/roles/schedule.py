"""The decisions of one call: what each device is told, and how far ahead the VM may run. It does no I/O."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from anfray.ir.types import ArrayType, Type
from anfray.runtime.calls.messages import DRIVER, Send
from anfray.runtime.cluster.network.protocol import Free, Notify, RunSegment
from anfray.runtime.wire import Box
from anfray.vm.program import Program, Segment

BATCH = 48  # The weight of the Externals between two marks. At most three batches are outstanding.
_BYTES_PER_WEIGHT = 2 << 20  # An External weighs 1, and more for large outputs, which wait in memory for their users.
_GUESSED_UP_TO = 16 << 10  # Bytes. A wrong guess wastes one transfer, usually as a loop ends.


@dataclass(slots=True)
class Route:
    """What is known of one output of a segment, over all its Externals in a call."""

    size: int
    users: list[int] = field(default_factory=list)  # The other devices that used the latest such value.


class Handle:
    """A value that is, or will be, on a device. Dropping it frees the value everywhere."""

    __slots__ = ("dropped", "holders", "known", "number", "route", "source", "users")

    def __init__(self, number: int, source: int, holders: list[int], route: Route, dropped: deque[Any] | None) -> None:
        self.number, self.source, self.holders, self.route, self.dropped = number, source, holders, route, dropped
        self.users: list[int] = []
        self.known: tuple[Any, ...] = ()  # Holds a scalar that the coordinator has fetched.

    def __del__(self) -> None:
        if self.dropped is not None:
            self.dropped.append((self.number, self.holders, self.route, self.users))


class Failure(NamedTuple):
    """The least is the one to raise. A team counts as one External, all of whose members must have their say."""

    first: int
    precedence: int
    external: int
    peer: int
    last: int  # The latest External that must pass or fail before this is certain.


class _Place(NamedTuple):
    peer: int
    weight: int
    routes: list[Route]


def _size(type_: Type, largest_input: int) -> int:
    """The bytes of a value. Where only the run time knows, the largest input is the guess."""
    if not isinstance(type_, ArrayType):
        return 0
    return largest_input if type_.size is None else type_.size * type_.dtype.itemsize


class Schedule:
    def __init__(self, call: int, me: int, program: Program, peers: Mapping[str, int], largest_input: int) -> None:
        self._call, self._me, self._peers, self._largest_input = call, me, peers, largest_input
        self._places: dict[int, _Place] = {}
        self._values = len(program.inputs)
        self._externals = 0
        self._weight = 0
        self._outbox: defaultdict[int, list[Any]] = defaultdict(list)
        self._urgent: dict[int, None] = {}  # The peers whose messages are worth a frame, first needed first.
        self._dropped: deque[tuple[int, list[int], Route, list[int]]] = deque()
        self._last: dict[int, int] = {}  # The latest External of each device.
        self._last_fallible: dict[int, int] = {}
        self._told: dict[tuple[int, int], int] = {}  # (device, other): the latest PASSED that it was to wait for.
        self._passed = dict.fromkeys(peers.values(), 0)
        self._marks: deque[dict[int, int]] = deque()
        self._stopped: set[int] = set()  # The devices that have failed.
        self._teammates: list[tuple[int, int]] | None = None  # While a team is started: those so far that may fail.
        self.failure: Failure | None = None

    def input(self, number: int, holders: list[int]) -> Handle:
        """The driver supplies inputs, and they stay until the call ends."""
        return Handle(number, DRIVER, holders, Route(0), None)

    def dispatch(self, segment: Segment, inputs: Sequence[Any]) -> list[Handle]:
        peer, weight, routes = self._places.get(segment.number) or self._place(segment)
        self._free_dropped()
        operands: list[Any] = []
        for value in inputs:
            if type(value) is not Handle:
                operands.append([Box(value)])
            elif value.known:  # It travels with the External, rather than in a message of its own.
                operands.append([Box(value.known[0])])
            else:
                operands.append(value.number)
                if peer != value.source and peer not in value.users:
                    value.users.append(peer)
                    self._route(value, peer)
        after: Sequence[tuple[int, int]] = ()
        if segment.visible or segment.calls_libraries:
            after = self._earlier_checks(peer) if segment.visible else self._fallible_elsewhere(peer)
        self._externals += 1
        self._weight += weight
        self._last[peer] = self._externals
        fallible = (self._teammates or []) + [(peer, self._externals)] * segment.may_fail
        self._teammates = fallible if segment.team and segment.number != segment.team.segments[-1] else None
        if self._teammates is None:
            self._last_fallible.update(fallible)
        self._tell(peer, RunSegment(self._call, self._externals, segment.number, operands, self._values, after))
        outputs = [Handle(self._values + i, peer, [peer], route, self._dropped) for i, route in enumerate(routes)]
        self._values += len(outputs)
        for value in outputs:
            # In a loop a value goes where the one before it went. Sending it now takes a hop off the next iteration.
            if value.route.size <= _GUESSED_UP_TO:
                for user in value.route.users:
                    self._route(value, user)
        return outputs

    def _place(self, segment: Segment) -> _Place:
        routes = [Route(_size(result.type, self._largest_input)) for result in segment.unit.entry.results]
        weight = min(1 + sum(route.size for route in routes) // _BYTES_PER_WEIGHT, BATCH // 2)
        self._places[segment.number] = _Place(self._peers[str(segment.target)], weight, routes)
        return self._places[segment.number]

    def _route(self, value: Handle, peer: int) -> None:
        if peer not in value.holders:
            value.holders.append(peer)
            self._tell(value.source, Send(self._call, value.number, peer))

    def fetch(self, value: Handle) -> None:
        self._tell(value.source, Send(self._call, value.number, self._me))

    def _fallible_elsewhere(self, peer: int) -> list[tuple[int, int]]:
        """The earlier Externals that may yet fail, as far as this device will know."""
        return [
            (other, external)
            for other, external in self._last_fallible.items()
            if other != peer and external > max(self._told.get((peer, other), 0), self._passed[other])
        ]

    def _earlier_checks(self, peer: int) -> list[tuple[int, int]]:
        checks = self._fallible_elsewhere(peer)
        for other, external in checks:
            self._told[peer, other] = external
            self._tell(other, Notify(self._call, external, peer))
        return checks

    def _tell(self, peer: int, message: tuple[Any, ...]) -> None:
        self._outbox[peer].append(message)
        self._urgent[peer] = None

    def _free_dropped(self) -> None:
        while self._dropped:
            number, holders, route, users = self._dropped.popleft()
            route.users = users
            for peer in holders:
                self._outbox[peer].append(Free(self._call, number))
                if route.size >= _BYTES_PER_WEIGHT:
                    self._urgent[peer] = None

    @property
    def batch_full(self) -> bool:
        return self._weight >= BATCH and self._teammates is None

    def take_messages(self) -> list[tuple[int, list[Any]]]:
        """What to send now. Frees of small values wait for a frame that is going their way."""
        self._free_dropped()
        peers, self._urgent = self._urgent, {}
        return [(peer, self._outbox.pop(peer)) for peer in peers]

    def end_batch(self) -> Mapping[int, int]:
        """The mark that must be reached before the next batch begins."""
        self._weight = 0
        self._marks.append(self.mark())
        self._urgent.update(dict.fromkeys(self._outbox))
        return self._marks.popleft() if len(self._marks) > 2 else {}

    def mark(self, peers: Iterable[int] | None = None) -> dict[int, int]:
        """Ask to hear when all that matters so far has passed: everything, or all that precedes the failure."""
        limit = self._externals if self.failure is None else self.failure.last
        latest = {peer: min(self._last[peer], limit) for peer in peers or self._last}
        mark = {peer: external for peer, external in latest.items() if self._passed[peer] < external}
        for peer, external in mark.items():
            self._tell(peer, Notify(self._call, external, self._me))
        return mark

    def reached(self, mark: Mapping[int, int]) -> bool:
        return all(self._passed[peer] >= external or peer in self._stopped for peer, external in mark.items())

    def passed(self, peer: int, external: int) -> None:
        self._passed[peer] = max(self._passed[peer], external)

    def failed(self, peer: int, external: int, team: Sequence[int] = ()) -> None:
        self.passed(peer, external - 1)
        self._stopped.add(peer)
        first, last, precedence = team or (external, external - 1, 0)
        failure = Failure(first, precedence, external, peer, last)
        self.failure = min(failure, self.failure or failure)

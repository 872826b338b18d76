"""The decisions of one call: what each device is told, and how far ahead the VM may run. It does no I/O."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from anfray.ir.types import ArrayType
from anfray.runtime.cluster.protocol import DRIVER, FREE, NOTIFY, RUN, SEND
from anfray.runtime.cluster.wire import Box
from anfray.vm.program import Program, Segment

BATCH = 48  # The weight of the Externals between two marks. At most three batches are outstanding.
_BYTES_PER_WEIGHT = 2 << 20  # An External weighs 1, and more for large outputs, which wait in memory for their users.


class Handle:
    """A value that is, or will be, on a device. Dropping it frees the value everywhere."""

    __slots__ = ("dropped", "holders", "known", "large", "number", "source")

    def __init__(self, number: int, source: int, holders: list[int], large: bool, dropped: deque[Any] | None) -> None:
        self.number, self.source, self.holders, self.large, self.dropped = number, source, holders, large, dropped
        self.known: tuple[Any, ...] = ()  # Holds a scalar that the coordinator has fetched.

    def __del__(self) -> None:
        if self.dropped is not None:
            self.dropped.append((self.number, self.holders, self.large))


class Failure(NamedTuple):
    external: int
    peer: int


def operands(values: Iterable[Any]) -> list[Any]:
    """In a message, an operand is the number of a value, or a list that holds a constant."""
    return [value.number if type(value) is Handle else [Box(value)] for value in values]


def weight(segment: Segment, largest_input: int) -> int:
    arrays = [result.type for result in segment.unit.entry.results if isinstance(result.type, ArrayType)]
    size = sum(largest_input if array.size is None else array.size * array.dtype.itemsize for array in arrays)
    return min(1 + size // _BYTES_PER_WEIGHT, BATCH // 2)


class Schedule:
    def __init__(self, call: int, me: int, program: Program, peers: Mapping[str, int], largest_input: int) -> None:
        self._call, self._me, self._peers, self._largest_input = call, me, peers, largest_input
        self._places: dict[int, tuple[int, int]] = {}  # The peer and the weight of each segment.
        self._values = len(program.inputs)
        self._externals = 0
        self._weight = 0
        self._outbox: defaultdict[int, list[Any]] = defaultdict(list)
        self._urgent: dict[int, None] = {}  # The peers whose messages are worth a frame, first needed first.
        self._dropped: deque[tuple[int, list[int], bool]] = deque()
        self._last: dict[int, int] = {}  # The latest External of each device.
        self._last_fallible: dict[int, int] = {}
        self._told: dict[tuple[int, int], int] = {}  # (device, other): the latest PASSED that it was to wait for.
        self._passed = dict.fromkeys(peers.values(), 0)
        self._marks: deque[dict[int, int]] = deque()
        self.failure: Failure | None = None

    def input(self, number: int, holders: list[int]) -> Handle:
        """The driver supplies inputs, and they stay until the call ends."""
        return Handle(number, DRIVER, holders, False, None)

    def dispatch(self, segment: Segment, inputs: Sequence[Any]) -> list[Handle]:
        if segment.number not in self._places:
            self._places[segment.number] = self._peers[str(segment.target)], weight(segment, self._largest_input)
        peer, cost = self._places[segment.number]
        self._free_dropped()
        # A scalar that is known here travels with the External, rather than in a message of its own.
        inputs = [value.known[0] if type(value) is Handle and value.known else value for value in inputs]
        for value in inputs:
            if type(value) is Handle and peer not in value.holders:
                value.holders.append(peer)
                self._tell(value.source, (SEND, self._call, value.number, peer))
        after = self._earlier_checks(peer) if segment.visible else ()
        self._externals += 1
        first, count = self._values, len(segment.unit.entry.results)
        self._values += count
        self._weight += cost
        self._last[peer] = self._externals
        if segment.may_fail:
            self._last_fallible[peer] = self._externals
        self._tell(peer, (RUN, self._call, self._externals, segment.number, operands(inputs), first, after))
        return [Handle(number, peer, [peer], cost > 1, self._dropped) for number in range(first, first + count)]

    def fetch(self, value: Handle) -> None:
        self._tell(value.source, (SEND, self._call, value.number, self._me))

    def _earlier_checks(self, peer: int) -> list[tuple[int, int]]:
        checks = []
        for other, external in self._last_fallible.items():
            if other != peer and external > max(self._told.get((peer, other), 0), self._passed[other]):
                self._told[peer, other] = external
                self._tell(other, (NOTIFY, self._call, external, peer))
                checks.append((other, external))
        return checks

    def _tell(self, peer: int, message: tuple[Any, ...]) -> None:
        self._outbox[peer].append(message)
        self._urgent[peer] = None

    def _free_dropped(self) -> None:
        while self._dropped:
            number, holders, large = self._dropped.popleft()
            for peer in holders:
                self._outbox[peer].append((FREE, self._call, number))
                if large:
                    self._urgent[peer] = None

    @property
    def batch_full(self) -> bool:
        return self._weight >= BATCH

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

    def mark(self) -> dict[int, int]:
        """Ask to hear when all that matters so far has passed: everything, or all that precedes the failure."""
        limit = self._externals if self.failure is None else self.failure.external - 1
        mark = {peer: min(last, limit) for peer, last in self._last.items() if self._passed[peer] < min(last, limit)}
        for peer, external in mark.items():
            self._tell(peer, (NOTIFY, self._call, external, self._me))
        return mark

    def reached(self, mark: Mapping[int, int]) -> bool:
        return all(self._passed[peer] >= external for peer, external in mark.items())

    def passed(self, peer: int, external: int) -> None:
        self._passed[peer] = max(self._passed[peer], external)

    def failed(self, peer: int, external: int) -> None:
        self.passed(peer, external - 1)
        self.failure = min(Failure(external, peer), self.failure or Failure(external, peer))

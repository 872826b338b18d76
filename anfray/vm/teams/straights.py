"""Placing messages among statements that follow each other, so that nothing deadlocks.

All members do their events in one order. The earliest that is not done can always go ahead, since a receive comes after
its send, and a send is either next to its receive or surely fits in the channel.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from anfray.api.errors import Location
from anfray.api.targets import Target
from anfray.ops.exchange import BUFFERED
from anfray.vm.sunk import Register, Statement
from anfray.vm.teams.messages import Message


class Sent(NamedTuple):
    message: Message


class Received(NamedTuple):
    message: Message


Event: TypeAlias = Statement | Sent | Received
Pair: TypeAlias = tuple[Target, Target]


@dataclass
class Knowledge:
    """Sets of statements that may fail, with a bit for each."""

    passed: int  # Those on the way here.
    known: dict[Target, int]  # Those that a member has run itself, or has heard of.

    def copy(self) -> Knowledge:
        return Knowledge(self.passed, dict(self.known))

    def doubts(self, member: Target) -> int:
        return self.passed & ~self.known[member]


class Straight:
    """The events between two loops or branches that span devices. A send may go back to any position among them."""

    def __init__(self, knowledge: Knowledge, present: list[Target]) -> None:
        self.knowledge, self._present = knowledge, present
        self.positions: list[list[Event]] = [[]]
        self._learnt = {member: [(0, known)] for member, known in knowledge.known.items()}
        self._defined: dict[Register, int] = {}
        self._last_long: dict[Target, int] = defaultdict(int)
        self._last_sent: dict[Pair, int] = defaultdict(int)
        self._last_received: dict[Pair, int] = defaultdict(int)
        self._buffered: dict[Pair, list[tuple[int, int]]] = defaultdict(list)  # Where each is received, and its size.

    @property
    def events(self) -> list[Event]:
        return [event for position in self.positions for event in position]

    @property
    def end(self) -> int:
        return len(self.positions) - 1

    def add(self, statement: Statement, long_on: Iterable[Target]) -> None:
        self.positions.append([statement])
        self._defined |= dict.fromkeys(statement.results, self.end)
        self._last_long |= dict.fromkeys(long_on, self.end)

    def learn(self, member: Target, more: int) -> None:
        self.knowledge.known[member] |= more
        self._learnt[member].append((self.end, self.knowledge.known[member]))

    def where_defined(self, value: Register) -> int:
        return self._defined.get(value, 0)

    def hear(self, member: Target, wanted: int, location: Location) -> list[Target]:
        """Settle those of its doubts, by as few messages as it takes. Gives their senders."""
        known, tellers = self.knowledge.known, []
        while doubts := self.knowledge.doubts(member) & wanted:
            teller = max(self._present, key=lambda other: (known[other] & doubts).bit_count())
            facts = known[teller] & doubts
            assert facts, "a member that is present has heard of each step"
            ready = next(position for position, then in self._learnt[teller] if not facts & ~then)
            self.deliver(Message(None, teller, member, location, location), ready)
            tellers.append(teller)
        return tellers

    def deliver(self, message: Message, ready: int) -> None:
        """Send it as soon as can be from position `ready` on, and receive it by the end."""
        pair, size = (message.source, message.destination), message.size
        at = max(ready, self._last_sent[pair])  # A channel is first in, first out.
        if size is not None and size <= BUFFERED:
            if size + sum(other for until, other in self._buffered[pair] if until > at) > BUFFERED:
                at = max(at, self._last_received[pair])
            self.positions[at].append(Sent(message))
            self.positions.append([Received(message)])
            self._buffered[pair].append((self.end, size))
            self._last_received[pair] = self.end
        else:  # The two must meet: early, unless that would hold up the receiver's long work.
            at = max(at, self._last_received[pair])
            at = self._last_received[pair] = self.end if self._last_long[message.destination] > at else at
            self.positions[at] += Sent(message), Received(message)
        self._last_sent[pair] = at
        told = next(known for position, known in reversed(self._learnt[message.source]) if position <= at)
        self.learn(message.destination, told)

"""One order for all of a team's statements and messages. Each member does its own in that order.

A member that fails stops, and the others go on until they need it. So before a member does what it may only do if all
earlier steps have succeeded, it *hears* of those: by any message sent after them, else by one of a single byte. It also
does at each back edge. So all failures lie in one trip, where the order of the steps tells the earliest.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from dataclasses import replace

from anfray.api.errors import Location
from anfray.api.targets import Target
from anfray.ir.indices import Slice
from anfray.ir.types import INT, ArrayType
from anfray.ops import arrays, views
from anfray.partition.homes import UsualSizes
from anfray.partition.work import LONG, work_of
from anfray.vm.sunk import Block, Call, Loop, Register, Repeat, Statement, Step, blocks_of
from anfray.vm.teams import StaysWithVM
from anfray.vm.teams.messages import Message
from anfray.vm.teams.shares import Need, Shares
from anfray.vm.teams.statements import gives_int64, inside, may_fail, may_not_end, speaks, writes_for_the_caller
from anfray.vm.teams.straights import Event, Knowledge, Pair, Straight

_LARGEST_TRANSFER = 256 << 10  # Bytes. An exchange copies them twice, which then costs more than the VM's trip.
_ALL = -1


class Timeline:
    def __init__(self, shares: Shares, usual: UsualSizes) -> None:
        self._shares, self._usual = shares, usual
        self.events: dict[Block, list[Event]] = {}
        self.messages: list[Message] = []  # Those that carry values.
        self._first_bits: dict[tuple[Target, Location], int] = {}  # For each place where a step may fail.
        self._count = 0  # Of the bits given out.
        self._late = 0  # The bits of statements that follow long work on their device.
        self._busy: set[Target] = set()  # Those with long work so far.
        self._reports: set[Pair] = set()  # At a back edge, the second waits to hear from the first.
        speakers = {device for statement, device in shares.placed.items() if any(map(speaks, inside(statement)))}
        if len(speakers) > 1:
            raise StaysWithVM(f"it prints or calls a library on {', '.join(map(str, sorted(speakers)))}")
        self._has_speaker = bool(speakers)
        self._block(shares.entry.body, Knowledge(0, dict.fromkeys(shares.members, 0)), set())
        self._refuse_to_stall_a_pipeline()
        self.order = {place: rank for rank, place in enumerate(self._first_bits)}  # For `Team.order`.

    def _block(self, block: Block, knowledge: Knowledge, received: set[tuple[Register, Target]]) -> None:
        """Brings `knowledge` to the block's end."""
        shares, received = self._shares, set(received)
        present, events = shares.present_in(block), self.events.setdefault(block, [])
        straight = Straight(knowledge, present)
        for statement in block.statements:
            if not (runners := sorted(shares.runners[statement])):
                continue
            self._bring(shares.needs.get(statement, ()), straight, received)
            if isinstance(statement, Step) or statement in shares.placed:
                self._add(statement, runners, straight)
                continue
            if isinstance(statement, Loop):
                for runner in runners:
                    straight.hear(runner, _ALL, statement.location)
            else:  # Inside, only those that take part can tell each other.
                unknown = functools.reduce(operator.and_, map(knowledge.doubts, runners))
                straight.hear(runners[0], unknown, statement.location)
            events += *straight.events, statement
            self._go_through(statement, runners, knowledge, received)
            straight = Straight(knowledge, present)
        self._bring(shares.needs.get(block, ()), straight, received)
        for member in present if isinstance(block.exit, Repeat) else ():
            self._reports.update((teller, member) for teller in straight.hear(member, _ALL, shares.location))
        events += straight.events

    def _bring(self, needs: Sequence[Need], straight: Straight, received: set[tuple[Register, Target]]) -> None:
        for need in sorted(needs, key=lambda need: straight.where_defined(need.value)):
            if (need.value, need.device) not in received:
                received.add((need.value, need.device))
                straight.deliver(self._message_for(need), straight.where_defined(need.value))

    def _add(self, statement: Statement, runners: list[Target], straight: Straight) -> None:
        """For one that needs no message while it runs."""
        steps, knowledge = inside(statement), straight.knowledge
        places = [(runner, each.location) for each in steps for runner in runners if may_fail(each, runner)]
        for runner in runners:
            straight.hear(runner, self._must_hear(steps, places, runner, knowledge), statement.location)
        long_on = runners if self._is_long(steps) else []
        self._busy.update(long_on)
        straight.add(statement, long_on)
        if places or (self._has_speaker and may_not_end(steps)):  # A print must also wait for a loop that may not end.
            bit = self._new_bit(places, runners, knowledge)
            for runner in runners:
                straight.learn(runner, bit)

    def _go_through(
        self, statement: Statement, runners: list[Target], knowledge: Knowledge, received: set[tuple[Register, Target]]
    ) -> None:
        first, outcomes = self._count, []
        for block in blocks_of(statement):
            self._block(block, outcome := knowledge.copy(), received)
            outcomes += [] if block.exit is None or isinstance(block.exit, Repeat) else [outcome]
        if isinstance(statement, Loop) and self._has_speaker:
            self._count += 1  # For the loop itself, which may never end.
        # A step of an earlier trip, or one that only some arms have, may lie on the way too.
        knowledge.passed |= (1 << self._count) - (1 << first)
        for member in runners:
            knowledge.known[member] = knowledge.passed
            for outcome in outcomes:
                knowledge.known[member] &= ~outcome.doubts(member)

    # Failures

    def _new_bit(self, places: list[tuple[Target, Location]], runners: list[Target], knowledge: Knowledge) -> int:
        for place in places:
            self._first_bits.setdefault(place, self._count)
        bit, self._count = 1 << self._count, self._count + 1
        knowledge.passed |= bit
        self._late |= bit if self._busy.issuperset(runners) else 0
        return bit

    def _must_hear(
        self, steps: list[Statement], places: list[tuple[Target, Location]], runner: Target, knowledge: Knowledge
    ) -> int:
        if any(speaks(each) or writes_for_the_caller(each) for each in steps):
            return _ALL
        # A line that has been met before ranks as it did then, so nothing since may be in doubt.
        wanted = _ALL << min((self._first_bits.get(place, self._count) for place in places), default=self._count)
        if any(isinstance(each, Loop | Call) for each in steps):
            # A loop that CPython would not reach may never end. But waiting for long work would undo the overlap.
            if may_not_end(steps) and knowledge.doubts(runner) & self._late:
                line = steps[0].location.line
                raise StaysWithVM(f"line {line} can then begin while another device's earlier work may still fail")
            wanted |= ~self._late
        return wanted

    def _refuse_to_stall_a_pipeline(self) -> None:
        for teller, waiter in sorted(self._reports):
            is_upstream = teller in self._fed_by(waiter) and waiter not in self._fed_by(teller)
            if is_upstream and self._busy >= {teller, waiter}:
                raise StaysWithVM(f"{waiter} can then run trips ahead of {teller}")

    def _fed_by(self, member: Target) -> list[Target]:
        found = [member]
        for each in found:
            found += {message.destination for message in self.messages if message.source == each} - set(found)
        return found

    # Sizes

    def _is_long(self, steps: list[Statement]) -> bool:
        operations = (each for each in steps if isinstance(each, Step))
        costs = (work_of(x.op, [arg.type for arg in x.args], x.result_type, self._usual.elements) for x in operations)
        return any(isinstance(each, Loop | Call) for each in steps) or sum(costs) >= LONG // 4

    def _message_for(self, need: Need) -> Message:
        value, source = need.value, self._shares.home(need.value)
        definer = self._shares.definers[value]
        assert source is not None
        size = self._likely_size(value) * value.type.dtype.itemsize if isinstance(value.type, ArrayType) else 0
        if size > _LARGEST_TRANSFER:
            raise StaysWithVM(f"it moves the large {value.type} of line {need.location.line} faster")
        is_any_int = value.type == INT and not (isinstance(definer, Step) and gives_int64(definer))
        self.messages.append(Message(value, source, need.device, definer.location, need.location, is_any_int))
        return self.messages[-1]

    def _likely_size(self, array: Register) -> int:
        """A halo is a slice with constant bounds, whose length is small whatever that of its array."""
        assert isinstance(array.type, ArrayType)
        definer = self._shares.definers.get(array)
        if isinstance(definer, Step) and definer.op is arrays.copy and isinstance(definer.args[0], Register):
            return self._likely_size(definer.args[0])
        if not isinstance(definer, Step) or definer.op is not views.view:
            return self._usual.elements(array.type)
        kept = (entry for entry in definer.attrs["index"] if entry is None or isinstance(entry, Slice))
        lengths = (1 if entry is None else entry.length(self._usual.longest) for entry in kept)
        shape = tuple(length if dim is None else dim for dim, length in zip(array.type.shape, lengths, strict=True))
        return self._usual.elements(replace(array.type, shape=shape))

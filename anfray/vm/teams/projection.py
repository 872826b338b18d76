"""One member's copy of a loop: its own statements, the control flow around them, and its ends of the messages."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TypeAlias

from anfray.api.errors import Location
from anfray.api.targets import Target
from anfray.ir.types import BOOL
from anfray.ops.exchange import PeerStopped
from anfray.ops.host import check, fail
from anfray.vm.sunk import (
    Block,
    Call,
    If,
    Literal,
    Loop,
    Operand,
    Procedure,
    Register,
    Repeat,
    Statement,
    Step,
    Unit,
    Yield,
    blocks_of,
)
from anfray.vm.teams.messages import Receiver, Sender
from anfray.vm.teams.shares import Shares
from anfray.vm.teams.statements import inside
from anfray.vm.teams.straights import Event, Received, Sent

_Copies: TypeAlias = dict[Operand, Operand]  # What the member has received, by the register that it is a copy of.


class Projection:
    def __init__(
        self, shares: Shares, events: Mapping[Block, list[Event]], ranks: Mapping[Target, int], member: Target
    ) -> None:
        self._shares, self._events, self._ranks, self._member = shares, events, ranks, member
        self._location = shares.location

    def unit(self) -> Unit:
        entry, givers = self._shares.entry, self._shares.givers
        is_given = [giver == self._member for giver in givers] or [False] * len(entry.results)
        body = self._block(entry.body, {}, is_given, [])
        results = tuple(result for result, is_own in zip(entry.results, is_given, strict=True) if is_own)
        calls = (each for statement in body.statements for each in inside(statement) if isinstance(each, Call))
        callees = tuple(dict.fromkeys(call.procedure for call in calls))
        return Unit(Procedure(entry.name, self._held(entry.parameters), results, body), callees)

    def _holds(self, registers: Iterable[Register]) -> list[bool]:
        return [self._member in self._shares.holders.get(each, [self._member]) for each in registers]

    def _held(self, registers: Sequence[Register]) -> tuple[Register, ...]:
        return tuple(each for each, is_held in zip(registers, self._holds(registers), strict=True) if is_held)

    def _block(self, block: Block, copies: _Copies, yielded: list[bool], repeated: list[bool]) -> Block:
        """The last two say which of the values at a Yield, and at a Repeat, the member holds."""
        own, copies = Block(), dict(copies)
        for event in self._events.get(block, block.statements):
            if isinstance(event, Sent):
                if (message := event.message).source == self._member:
                    location = self._location if message.is_any_int else message.made_at  # Its loop is no line's.
                    Sender(message, self._ranks, own, location).send(message.value)
            elif isinstance(event, Received):
                if (message := event.message).destination == self._member:
                    location = self._location if message.is_any_int else message.needed_at
                    copy = Receiver(message, self._ranks, own, location).receive()
                    if message.value is not None and copy is not None:
                        copies[message.value] = copy
            elif self._member in self._shares.runners.get(event, [self._member]):
                own.statements.append(self._statement(event, copies, repeated))
        if block.exit is not None:
            values = _chosen(block.exit.values, yielded if isinstance(block.exit, Yield) else repeated, copies)
            own.exit = Yield(values) if isinstance(block.exit, Yield) else Repeat(values)
        elif block in self._events and not (own.statements and _never_ends(own.statements[-1])):
            own.statements.append(_stop(self._location))
        return own

    def _statement(self, statement: Statement, copies: _Copies, repeated: list[bool]) -> Statement:
        if isinstance(statement, Step | Call):
            return replace(statement, args=tuple(copies.get(arg, arg) for arg in statement.args))
        yielded, results = self._holds(statement.results), self._held(statement.results)
        if isinstance(statement, Loop):
            repeated, parameters = self._holds(statement.parameters), self._held(statement.parameters)
            body = self._block(statement.body, copies, yielded, repeated)
            return Loop(parameters, _chosen(statement.args, repeated, copies), body, results, statement.location)
        arms = tuple(self._block(arm, copies, yielded, repeated) for arm in blocks_of(statement))
        if isinstance(statement, If):
            condition = copies.get(statement.condition, statement.condition)
            return If(condition, arms[0], arms[1], results, statement.location)
        selector = copies.get(statement.selector, statement.selector)
        return replace(statement, selector=selector, arms=arms, results=results)


def _chosen(values: Sequence[Operand], is_chosen: Sequence[bool], copies: _Copies) -> tuple[Operand, ...]:
    return tuple(copies.get(value, value) for value, chosen in zip(values, is_chosen, strict=True) if chosen)


def _never_ends(statement: Statement) -> bool:
    if isinstance(statement, Step | Call):
        return isinstance(statement, Step) and statement.op is fail
    return not any(isinstance(block.exit, Yield) for block in blocks_of(statement))


def _stop(location: Location) -> Step:
    """For a path on which another member is sure to fail."""
    return Step(check, (Literal(False, BOOL),), {"error": PeerStopped, "message": ""}, (), location)

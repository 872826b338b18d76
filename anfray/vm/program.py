"""A linked program: all that a runtime needs to run a call. It can be pickled, and holds no code of the user's."""

from __future__ import annotations

import os
from collections.abc import Mapping
from concurrent.futures import CancelledError
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from anfray.api.errors import Fault, Location
from anfray.api.resident import Split
from anfray.api.targets import Target
from anfray.ir.operation import Role
from anfray.ir.types import Type
from anfray.ops.exchange import PeerStopped
from anfray.vm.instructions import Instruction
from anfray.vm.sunk import Step, Unit


def new_key() -> str:
    """Random, so that it is unique among processes too."""
    return os.urandom(16).hex()


@dataclass(eq=False)
class Team:
    """Segments that exchange values, and so must run at once. The VM starts them in a row, one on each device.

    A member that fails stops its endpoint, and the others go on until they fail too or end.
    """

    segments: range  # Their numbers.
    # They run one unit on different shards. So all raise the same errors, and only the first one's host actions count.
    lockstep: bool = False
    order: Mapping[tuple[Target, Location], int] = field(default_factory=dict)  # Of the steps that may fail.

    def precedence(self, target: Target, fault: Fault) -> int:
        """Of its members' failures, the one with the lowest is raised, and among those the first member's."""
        if isinstance(fault.error, PeerStopped | CancelledError):
            return len(self.order) + 1
        return self.order.get((target, fault.location), len(self.order))


@dataclass(eq=False)
class Segment:
    """The work of one External. Its inputs and outputs are those of `unit.entry`."""

    number: int  # Its position in `Program.segments`.
    target: Target
    unit: Unit
    location: Location  # The first line that asks for the target.
    sunk: bool  # Whether it holds control flow, or is the whole program.
    # A device runs its Externals in the order dispatched, and memory that is written never leaves its home device.
    # So the only other order to keep is this: a visible External starts once every earlier one that may fail has
    # succeeded. Host actions count as both.
    may_fail: bool
    visible: bool
    team: Team | None = None  # Its members count as one External for that order.

    @property
    def is_muted(self) -> bool:
        """Whether its host actions only repeat those of its team's first member."""
        return self.team is not None and self.team.lockstep and self.number != self.team.segments[0]

    @cached_property
    def calls_libraries(self) -> bool:
        return any(isinstance(each, Step) and each.op.role is Role.LIBRARY for each in self.unit.statements())

    @cached_property
    def may_remark(self) -> bool:
        """Whether it calls NumPy's or SciPy's Python, which may warn or print."""
        steps = (each for each in self.unit.statements() if isinstance(each, Step))
        return any(step.op.role is Role.LIBRARY and step.attrs["call"].listed for step in steps)

    @cached_property
    def acts_on_host(self) -> bool:
        return any(isinstance(each, Step) and each.op.role is Role.HOST for each in self.unit.statements())


class Padding(NamedTuple):
    """How a shard lies in the buffer that a program works on."""

    axis: int
    before: int
    rows: int  # Its own.
    length: int  # Of the buffer.

    @property
    def own(self) -> tuple[slice, ...]:
        return (*[slice(None)] * self.axis, slice(self.before, self.before + self.rows))


@dataclass(frozen=True)
class Input:
    type: Type
    # Set if the program may write the input or another that overlaps it, or if its strides matter. Only Externals on
    # this device are then given it. A runtime that copies it there must keep the strides, and the overlaps within a
    # `group`, and copy written ones back, after a failure too. Every other array that reaches an External from another
    # device is never written.
    home: Target | None = None
    group: int | None = None
    written: bool = False
    # For a shard. The program works on a copy of a resident one, which takes its place if the input is written.
    padding: Padding | None = None


@dataclass(frozen=True)
class Spreading:
    """The inputs and outputs that a spread program's code has, in place of those that its caller sees."""

    inputs: tuple[Input, ...]
    sources: tuple[tuple[int, int | None], ...]  # Of each: the caller's input, and the rank if it is for only one.
    splits: Mapping[int, Split]  # Of the caller's inputs, where each rank is given only its rows.
    outputs: tuple[Type, ...]  # Each of the caller's in turn, once for every rank if it is split.
    results: Mapping[int, Split]
    returned: Mapping[int, int]  # The outputs that are one of the split inputs. The code gives nothing of use for them.


@dataclass(eq=False)
class Program:
    name: str
    backend: str  # "native" or "reference".
    inputs: tuple[Input, ...]
    outputs: tuple[Type, ...]
    code: tuple[Instruction, ...]
    segments: tuple[Segment, ...]
    # The code only hands the inputs to segment 0, in order, and returns its outputs. A runtime may skip the VM.
    direct: bool
    key: str = field(default_factory=new_key)
    mesh: tuple[Target, ...] = ()  # The devices of all its teams. A device's position here is its rank.
    spreading: Spreading | None = None
    resident_outputs: frozenset[int] = frozenset()  # They stay on their devices.
    split_outputs: frozenset[int] = frozenset()  # Those that are shards.
    # By output, where that is certain. The CPU devices of one process share their memory, so it would not tell.
    made_on: Mapping[int, Target] = field(default_factory=dict)

    @property
    def is_lockstep(self) -> bool:
        """Whether it is a spread program."""
        return bool(self.mesh) and (team := self.segments[0].team) is not None and team.lockstep

    @cached_property
    def by_shards(self) -> Program:
        """A spread program as the devices run it."""
        spreading = self.spreading
        assert spreading is not None
        made = [(at, x) for at in range(len(self.outputs)) for x in self.mesh[: None if at in spreading.results else 1]]
        resident = self.resident_outputs - spreading.returned.keys()
        return replace(
            self,
            inputs=spreading.inputs,
            outputs=spreading.outputs,
            spreading=None,
            resident_outputs=frozenset(place for place, (at, _) in enumerate(made) if at in resident),
            split_outputs=frozenset(place for place, (at, _) in enumerate(made) if at in spreading.results),
            made_on={place: target for place, (_, target) in enumerate(made)},
        )

"""Which device runs each statement of a loop that spans several, and what it needs from the others.

A placed step runs on its device, and so does a loop or a branch whose steps are all there. Everything else, which is
scalar work and control flow, is repeated by each device that needs it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import partial
from typing import NamedTuple, TypeAlias

from anfray.api.errors import Location
from anfray.api.targets import Target
from anfray.ir.nodes import AliasClass
from anfray.ir.operation import Role
from anfray.ir.types import ArrayType, ObjectType
from anfray.ops.host import fail
from anfray.vm.sunk import (
    Block,
    Call,
    If,
    Literal,
    Loop,
    Operand,
    Register,
    Repeat,
    Statement,
    Step,
    Switch,
    Unit,
    blocks_of,
)
from anfray.vm.teams import StaysWithVM
from anfray.vm.teams.flows import Flows
from anfray.vm.teams.statements import inside, may_raise, operands_of, repeats_outer_loop, taken_from_outside

Site: TypeAlias = Statement | Block  # Just before a statement, or before a block's exit.


class Need(NamedTuple):
    """A value that lies on another device."""

    value: Register
    device: Target
    location: Location


class _Passing(NamedTuple):
    """An operand that a loop's parameter, or a result of a loop or a branch, may be given."""

    operand: Operand
    site: Site
    is_back_edge: bool = False


class Shares:
    def __init__(
        self,
        unit: Unit,
        devices: Mapping[Step, Target | None],
        homes: Mapping[AliasClass, Target],
        maybe_dead: Collection[Register],
    ) -> None:
        """`maybe_dead` are those of the unit's inputs."""
        self.entry, self._devices, self._written_homes = unit.entry, devices, homes
        self.location = self.entry.body.statements[0].location
        self.placed: dict[Statement, Target] = {}
        self.runners: dict[Statement, set[Target]] = {}  # It has no statement that lies inside a placed one.
        self.holders: dict[Register, set[Target]] = {}  # For inputs, and for what loops and branches pass along.
        self.needs: dict[Site, list[Need]] = defaultdict(list)
        self.definers: dict[Register, Statement] = {}
        self._homes: dict[Register, Target | None] = {}
        self._block_of: dict[Statement | Register, Block] = {}
        self._owners: dict[Block, Statement] = {}
        self._passings: dict[Register, list[_Passing]] = defaultdict(list)
        self._deciding: dict[Statement, list[Statement]] = defaultdict(list)  # For a loop: the branches that repeat it.
        self._pending: list[Callable[[], None]] = []

        for parameter in self.entry.parameters:
            self.holders[parameter], self._block_of[parameter] = set(), self.entry.body
        self._survey(self.entry.body, None, [])
        self.members = sorted(set(self.placed.values()))
        self._spare = next((member for member in self.members if member.traits.is_host), self.members[0])
        self.results = self.entry.body.exit.values if self.entry.body.exit else ()
        self.givers = [(isinstance(each, Register) and self.home(each)) or self._spare for each in self.results]
        self._share_out()
        self._check_transfers(unit, maybe_dead)

    # What is where

    def _survey(self, block: Block, loop: Loop | None, branches: list[Statement]) -> None:
        for statement in block.statements:
            self._block_of[statement], self.runners[statement] = block, set()
            for result in statement.results:
                self._block_of[result], self.definers[result] = block, statement
            if (device := self._only_device(statement)) is not None:
                self.placed[statement] = device
            elif isinstance(statement, Call):
                raise StaysWithVM(f"line {statement.location.line} calls a recursion that is not on one device")
            elif not isinstance(statement, Step):
                self._survey_inside(statement, loop, branches)
        if isinstance(block.exit, Repeat):
            assert loop is not None
            self._deciding[loop] += branches
            for parameter, value in zip(loop.parameters, block.exit.values, strict=True):
                self._passings[parameter].append(_Passing(value, block, is_back_edge=True))
        elif block.exit is not None and block in self._owners:
            for result, value in zip(self._owners[block].results, block.exit.values, strict=True):
                self._passings[result].append(_Passing(value, block))

    def _survey_inside(self, statement: If | Switch | Loop, loop: Loop | None, branches: list[Statement]) -> None:
        self.holders |= {result: set() for result in statement.results}
        branches = [*branches, statement]
        if isinstance(statement, Loop):
            loop, branches = statement, []
            for parameter, arg in zip(loop.parameters, loop.args, strict=True):
                self.holders[parameter], self.definers[parameter], self._block_of[parameter] = set(), loop, loop.body
                self._passings[parameter].append(_Passing(arg, loop))
        for inner in blocks_of(statement):
            self._owners[inner] = statement
            self._survey(inner, loop, branches)

    def _only_device(self, statement: Statement) -> Target | None:
        if isinstance(statement, Step):
            return self._devices[statement]
        devices = {self._devices[each] for each in inside(statement) if isinstance(each, Step)}
        if len(devices) != 1 or repeats_outer_loop(statement):
            return None
        memories = (each.memory for each in taken_from_outside(statement))
        devices.update(self._written_homes[memory] for memory in memories if memory and memory.written)
        return devices.pop() if len(devices) == 1 else None

    def home(self, value: Register) -> Target | None:
        """The device that makes it. None if any can have it for itself."""
        if value not in self._homes:
            self._homes[value] = next(filter(None, map(self._own_home, self._origins(value))), None)
        return self._homes[value]

    def _own_home(self, value: Register) -> Target | None:
        if value.memory is not None and value.memory.written:
            return self._written_homes[value.memory]
        return self.placed.get(self.definers[value]) if value in self.definers else None

    def _origins(self, value: Register) -> Iterator[Register]:
        """Itself and all that may be passed to it, by back edges first."""
        pending, seen = [value], {value}
        while pending:
            yield (each := pending.pop())
            for passing in sorted(self._passings.get(each, ()), key=lambda passing: passing.is_back_edge):
                if isinstance(passing.operand, Register) and passing.operand not in seen:
                    seen.add(passing.operand)
                    pending.append(passing.operand)

    def block_at(self, site: Site) -> Block:
        return site if isinstance(site, Block) else self._block_of[site]

    def present_in(self, block: Block) -> list[Target]:
        return sorted(self.runners[self._owners[block]]) if block in self._owners else self.members

    # Who runs what. Each demand may make further ones, which wait in `_pending`.

    def _share_out(self) -> None:
        for statement, device in self.placed.items():
            self._run(statement, device)
        for value, giver in zip(self.results, self.givers, strict=True):
            self._need(value, giver, self.entry.body, self.location)
        self._meet_demands()
        for step, runners in self.runners.items():
            if isinstance(step, Step) and not runners and may_raise(step):
                for device in self._checkers_of(step):
                    self._run(step, device)
                self._meet_demands()

    def _checkers_of(self, step: Step) -> list[Target]:
        """For a step whose result nothing needs. If all make the check, none waits to hear of it."""
        homes = [home for arg in step.args if isinstance(arg, Register) and (home := self.home(arg))]
        block = self._block_of[step]
        while not self.present_in(block):
            block = self._block_of[self._owners[block]]
        return homes[:1] or self.present_in(block)

    def _meet_demands(self) -> None:
        while self._pending:
            self._pending.pop()()

    def _run(self, statement: Statement, device: Target) -> None:
        if device in self.runners[statement]:
            return
        self.runners[statement].add(device)
        self._join(self._block_of[statement], device)
        if statement in self.placed:
            taken: Iterable[Operand] = taken_from_outside(statement)
        else:
            taken = () if isinstance(statement, Loop) else operands_of(statement)
        for operand in taken:
            self._need(operand, device, statement, statement.location)
        self._pending += [partial(self._run, branch, device) for branch in self._deciding.get(statement, ())]

    def _join(self, block: Block, device: Target) -> None:
        if block in self._owners:
            self._pending.append(partial(self._run, self._owners[block], device))

    def _need(self, value: Operand, device: Target, site: Site, location: Location) -> None:
        if isinstance(value, Literal):
            return
        home = self.home(value) or device
        self._pending.append(partial(self._hold, value, home))
        if home != device:
            block = self.block_at(site)
            while block is not self._block_of[value]:  # It moves once for a loop that does not change it.
                owner = self._owners[block]
                site, block = owner if isinstance(owner, Loop) else site, self._block_of[owner]
            self.needs[site].append(Need(value, device, location))
            self._join(self.block_at(site), home)

    def _hold(self, value: Register, device: Target) -> None:
        definer = self.definers.get(value)
        if definer is not None:
            self._run(definer, device)
        if value in self.holders and device not in self.holders[value]:
            self.holders[value].add(device)
            for operand, site, _ in self._passings.get(value, ()):
                assert definer is not None
                self._need(operand, device, site, definer.location)

    # What cannot be sent

    def _check_transfers(self, unit: Unit, dead_inputs: Collection[Register]) -> None:
        flows = Flows(unit, dead_inputs)
        for site, needs in self.needs.items():
            for value, _, location in needs:
                if isinstance(value.type, ObjectType) or (value.memory is not None and value.memory.written):
                    raise StaysWithVM(f"line {location.line} needs a {value.type} that cannot leave its device")
                if value in flows.maybe_dead:
                    raise StaysWithVM(f"line {location.line} needs another device's variable that may be unset")
                only_reads = isinstance(site, Step) and site.op.role is Role.COMPUTE and site.op is not fail
                if isinstance(value.type, ArrayType) and not only_reads and flows.could_tell_copy(value):
                    raise StaysWithVM(f"line {location.line} needs another device's array itself, and not a copy")

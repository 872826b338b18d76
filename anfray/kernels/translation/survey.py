"""What lowering must know about a Unit before it starts."""

from __future__ import annotations

from collections import Counter, defaultdict

from anfray.ir.operation import Role
from anfray.ir.types import ArrayType
from anfray.kernels.arrays import SMALL, memory_of
from anfray.kernels.translation import small_ints
from anfray.ops import python
from anfray.ops.arrays import arrange, empty
from anfray.vm import sunk
from anfray.vm.sunk import Literal, Operand, Register, Step


class Survey:
    def __init__(self, unit: sunk.Unit) -> None:
        self.back_edges: dict[sunk.Loop, list[sunk.Repeat]] = defaultdict(list)
        self._definitions: dict[Operand, Step] = {}
        self._choices: dict[Operand, list[Operand]] = defaultdict(list)  # What the result of a branch may be.
        self._carried: dict[Operand, list[Operand]] = defaultdict(list)  # What a loop's parameter or result may be.
        self._needs_memory: set[Operand] = set()
        self._born: dict[Operand, int] = {}
        self._passed: set[Operand] = set()
        self._stretches = 0
        for procedure in (unit.entry, *unit.callees):
            self._visit(procedure.body, None)
        self._tallies, self._positions = small_ints.tallies(unit), small_ints.positions(unit)
        returned = Counter(memory_of(result).number for result in unit.entry.results)
        self.returned_inputs = {memory_of(register).number for register in unit.entry.parameters} & set(returned)
        # A copy in registers is a different array, so it will not do where the caller could see which one it has.
        self._keep_identity = {number for number, count in returned.items() if count > 1}
        arranged = (step.results[0] for step in self._definitions.values() if step.op is arrange)
        self._keep_identity |= {memory_of(register).number for register in arranged}
        for operand in self._passed:
            step = self._definitions.get(operand)
            if step is not None and step.op.role in (Role.VIEW, Role.LIBRARY) and isinstance(operand, Register):
                self._keep_identity |= {memory_of(operand).number} & self.returned_inputs

    def _visit(self, block: sunk.Block, loop: sunk.Loop | None, stretch: int | None = None) -> None:
        # A stretch is a run of steps with no write or control flow inside it, but that it goes on into a branch's arms.
        if stretch is None:
            stretch = self._stretches = self._stretches + 1
        for statement in block.statements:
            if isinstance(statement, Step):
                for arg in set(statement.args) if statement.op.role is not Role.SHAPE else ():
                    if self._born.pop(arg, None) != stretch:
                        self._needs_memory.add(arg)
                self._definitions.update(dict.fromkeys(statement.results, statement))
                self._born.update(dict.fromkeys(statement.results, stretch))
                if statement.op.role not in (Role.WRITE, Role.LIBRARY):
                    continue
            self._passed.update(statement.args if isinstance(statement, sunk.Loop | sunk.Call) else ())
            for inner in sunk.blocks_of(statement):
                if isinstance(statement, sunk.Loop):
                    self._visit(inner, statement)
                else:
                    self._visit(inner, loop, stretch)
                if isinstance(inner.exit, sunk.Yield):
                    sources = self._carried if isinstance(statement, sunk.Loop) else self._choices
                    for result, value in zip(statement.results, inner.exit.values, strict=True):
                        sources[result].append(value)
            if isinstance(statement, sunk.Loop):
                for values in statement.args, *(edge.values for edge in self.back_edges[statement]):
                    for parameter, value in zip(statement.parameters, values, strict=True):
                        self._carried[parameter].append(value)
            stretch = self._stretches = self._stretches + 1
        if block.exit is not None:
            self._passed.update(block.exit.values)
        if isinstance(block.exit, sunk.Repeat) and loop is not None:
            self.back_edges[loop].append(block.exit)

    def may_be_formula(self, register: Register) -> bool:
        """Whether the array is read by one step at most, before anything could change its operands."""
        return register not in self._needs_memory and register not in self._passed

    def in_registers(self, register: Register) -> bool:
        """Whether control flow passes the array as its elements."""
        memory, declared = memory_of(register), register.type
        small = isinstance(declared, ArrayType) and declared.size is not None and 0 < declared.size <= SMALL
        return small and not memory.written and memory.number not in self._keep_identity

    def is_small(self, operand: Operand) -> bool:
        """Whether a Python int may be required to fit 64 bits."""
        return operand in self._tallies or operand in self._positions

    def is_tally(self, operand: Operand) -> bool:
        return operand in self._tallies

    def grows(self, loop: sunk.Loop, position: int) -> bool:
        """Whether a trip may replace the array with a new one of some multiplied length, as it does a full tape."""
        seen: set[Operand] = {loop.parameters[position]}
        pending = [edge.values[position] for edge in self.back_edges[loop]]
        while pending:
            if (operand := pending.pop()) not in seen:
                seen.add(operand)
                pending += (*self._choices.get(operand, ()), *self._carried.get(operand, ()))
        made = (step for step in map(self._definitions.get, seen) if step and step.op is empty and len(step.args) == 1)
        return any((length := self._definitions.get(step.args[0])) and length.op is python.mul for step in made)

    def directions(self, loop: sunk.Loop, position: int) -> set[int]:
        """How a loop's parameter may change on a trip: -1 if it may fall, 1 if it may rise."""
        seen: set[Operand] = {loop.parameters[position]}
        pending, found = [edge.values[position] for edge in self.back_edges[loop]], set()
        while pending:
            if (operand := pending.pop()) in seen:
                continue
            seen.add(operand)
            step = self._definitions.get(operand)
            if operand in self._choices:
                pending += self._choices[operand]
            elif step is not None and step.op in (python.add, python.sub) and (change := _literal_int(step.args[1])):
                found.add(1 if (change > 0) == (step.op is python.add) else -1)
                pending.append(step.args[0])
            else:
                return {-1, 1}
        return found


def _literal_int(operand: Operand) -> int:
    return operand.value if isinstance(operand, Literal) and type(operand.value) is int else 0

"""Finds the `for` loops in which no trip uses memory that another one writes.

That is so if each array that the loop writes is always indexed, along one of its axes, by the same line in the counter,
as in `out[i, j]` or `out[:, 2 * i + 1]`. Whatever is then done with such a *slab*, bounds checks keep it inside.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from anfray.ir.indices import numpy_index
from anfray.ir.operation import Role
from anfray.kernels import loop_ir
from anfray.kernels.arrays import Array, Operand, memory_of
from anfray.kernels.builder import LoopBuilder
from anfray.kernels.facts import INT64
from anfray.kernels.loop_ir import Const, Value
from anfray.kernels.nests import Footprint
from anfray.kernels.overlap import is_harmless
from anfray.kernels.passes.counted_loops import MOST_TRIPS, STEEPEST, Line
from anfray.kernels.ranges import Range, line_of, range_of
from anfray.ops import host, views
from anfray.vm import sunk
from anfray.vm.sunk import Register, Step


class _Place(NamedTuple):
    """Memory from before the loop that an array in a trip may show."""

    array: Footprint
    slabs: frozenset[tuple[int, Line]] | None  # The axes that the counter has indexed. None for the array itself.


def independence_of(
    b: LoopBuilder, trip: sunk.Block, loop: loop_ir.Loop, operands: Mapping[Register, Operand], outside: int
) -> loop_ir.Independence | None:
    """Emits its test. `loop` is what the trip's loop has just become, and values of a lesser age are from `outside`."""
    counted = range_of(loop)
    if (
        counted is None
        or not counted.runs_to_its_end
        or any(isinstance(p.kind, loop_ir.Handle) for p in loop.parameters)
    ):
        return None
    statements = list(sunk.walk(trip))
    if not all(map(_keeps_to_itself, _steps_in(statements))):
        return None
    uses = _Uses(b, counted, operands, outside, statements)
    conditions = []
    for written in uses.written:
        shared = frozenset.intersection(*uses.slabs[written])
        if not shared:
            return None
        conditions.append(_never_wraps(b, counted, min(shared, key=lambda slab: slab[0])[1]))
        for other in uses.slabs:
            if other != written and b.buffers[other.pointer].may_overlap(b.buffers[written.pointer]):
                conditions.append(is_harmless(b, (), other, written))
    if (holds := b.all(*conditions)) is b.false:
        return None
    is_seen = any(b.buffers[array.pointer].memory.visible for array in uses.written)
    return loop_ir.Independence(holds, uses.read.isdisjoint(uses.written), is_seen)


def _steps_in(statements: Iterable[sunk.Statement]) -> list[Step]:
    """With those of the functions that they call."""
    found, called = list(statements), set()
    for statement in found:
        if isinstance(statement, sunk.Call) and statement.procedure not in called:
            called.add(statement.procedure)
            found += sunk.walk(statement.procedure.body)
    return [statement for statement in found if isinstance(statement, Step)]


def _keeps_to_itself(step: Step) -> bool:
    return step.op is host.fail or step.op.role in (Role.COMPUTE, Role.VIEW, Role.SHAPE, Role.WRITE)


def _never_wraps(b: LoopBuilder, counted: Range, index: Line) -> Value:
    """Whether each trip has another position. A negative index could name the same one as a positive."""
    count = b.sub(counted.stop, counted.start)
    last = b.add(index.first, b.mul(b.sub(count, 1), index.slope))
    is_gentle = b.all(b.ne(index.slope, 0), b.lt(-STEEPEST, index.slope), b.lt(index.slope, STEEPEST))
    return b.all(is_gentle, b.lt(0, count), b.lt(count, MOST_TRIPS), b.lt(-1, index.first), b.lt(-1, last))


class _Uses:
    """What a trip reads and writes of the arrays from before the loop."""

    def __init__(
        self,
        b: LoopBuilder,
        counted: Range,
        operands: Mapping[Register, Operand],
        outside: int,
        statements: Sequence[sunk.Statement],
    ) -> None:
        self.b, self.counted, self.operands, self.outside = b, counted, operands, outside
        self.slabs: dict[Footprint, list[frozenset[tuple[int, Line]]]] = defaultdict(list)  # Of each use.
        self.read: set[Footprint] = set()
        self.written: dict[Footprint, None] = {}
        # Dicts stand for sets, so that the same unit always gives the same code.
        self._places: dict[sunk.Operand, dict[_Place, None]] = {
            register: {} for each in statements for register in (*each.results, *getattr(each, "parameters", ()))
        }
        self._has_grown = True
        while self._has_grown:
            self._has_grown = False
            for statement in statements:
                self._follow(statement)
        for statement in statements:
            self._note_uses(statement)

    def _places_of(self, operand: sunk.Operand) -> list[_Place]:
        if operand in self._places:
            return list(self._places[operand])
        array = self.operands.get(operand) if isinstance(operand, Register) else None
        if not isinstance(operand, Register) or not isinstance(array, Array) or not memory_of(operand).written:
            return []
        axes = tuple(zip(array.shape, array.strides, strict=True))
        return [_Place(Footprint(array.pointer, (), array.dtype.itemsize, axes), None)]

    def _inside(self, operand: sunk.Operand, step: Step | None = None) -> list[_Place]:
        """The places of some part of an array: the one that the step indexes, if it does."""
        places = self._places_of(operand)
        slabs = self._slabs(step) if step and any(place.slabs is None for place in places) else frozenset()
        return [_Place(array, slabs if own is None else own) for array, own in places]

    def _flow(self, places: Iterable[_Place], target: Register) -> None:
        before = len(self._places[target])
        self._places[target] |= dict.fromkeys(places)
        self._has_grown |= len(self._places[target]) > before

    def _pass(self, values: Sequence[sunk.Operand], targets: Sequence[Register]) -> None:
        for value, target in zip(values, targets, strict=True):
            self._flow(self._places_of(value), target)

    def _follow(self, statement: sunk.Statement) -> None:
        if isinstance(statement, Step) and statement.op.role is Role.VIEW:
            self._flow(self._inside(statement.args[0], statement), statement.results[0])
        elif isinstance(statement, sunk.Call):
            for result in statement.results:
                self._flow(
                    (place for arg in _sharing_memory(statement.args, result) for place in self._inside(arg)), result
                )
        elif isinstance(statement, sunk.Loop):
            for values in (statement.args, *(edge.values for edge in _back_edges(statement.body))):
                self._pass(values, statement.parameters)
        for block in sunk.blocks_of(statement):
            if isinstance(block.exit, sunk.Yield):
                self._pass(block.exit.values, statement.results)

    def _note_uses(self, statement: sunk.Statement) -> None:
        if isinstance(statement, sunk.Call):
            written = [step.args[0] for step in _steps_in([statement]) if step.op.role is Role.WRITE]
            for arg in statement.args:
                self._use(self._inside(arg), reads=True, writes=bool(_sharing_memory(written, arg)))
        elif isinstance(statement, Step) and statement.op.role is not Role.SHAPE:
            op = statement.op
            if op.role is Role.VIEW and op is not views.reshape:  # That one may copy.
                return
            for position, arg in enumerate(statement.args):
                writes = position == 0 and op.role is Role.WRITE
                self._use(self._inside(arg, statement), not (writes and op in (views.set_item, views.assign)), writes)

    def _use(self, places: Iterable[_Place], reads: bool, writes: bool) -> None:
        for array, slabs in places:
            self.slabs[array].append(slabs or frozenset())
            self.read.update([array] * reads)
            self.written.update(dict.fromkeys([array] * writes))

    def _slabs(self, step: Step) -> frozenset[tuple[int, Line]]:
        if step.op not in (views.view, views.item, views.set_item):
            return frozenset()
        index = [entry for entry in step.attrs["index"] if entry is not None]
        entries = numpy_index(tuple(index), step.args[1 + (step.op is views.set_item) :])
        found = set()
        for axis, entry in enumerate(entries):
            parts: Any = self.operands.get(entry) if isinstance(entry, Register) else None
            line = line_of(self.b, parts[0], self._line, self.b.facts.definitions) if parts else None
            if line is not None and line.slope is not self.b.zero:
                found.add((axis, line))
        return frozenset(found)

    def _line(self, value: Value) -> Line | None:
        if value is self.counted.counter:
            return Line(self.counted.start, self.b.one)
        is_older = isinstance(value, Const) or self.b.facts.ages[value] < self.outside
        return Line(value, self.b.zero) if is_older and value.kind is INT64 else None


def _sharing_memory(operands: Iterable[sunk.Operand], other: sunk.Operand) -> list[sunk.Operand]:
    memory = getattr(other, "memory", None)
    return [x for x in operands if isinstance(x, Register) and memory and x.memory and x.memory.number == memory.number]


def _back_edges(block: sunk.Block) -> list[sunk.Repeat]:
    edges = [block.exit] if isinstance(block.exit, sunk.Repeat) else []
    for statement in block.statements:
        for arm in () if isinstance(statement, sunk.Loop) else sunk.blocks_of(statement):
            edges += _back_edges(arm)
    return edges

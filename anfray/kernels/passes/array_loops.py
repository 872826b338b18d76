"""Recognises a counted loop whose trips are nests, with no totals between them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

from anfray.kernels import loop_ir
from anfray.kernels.builder import LoopBuilder
from anfray.kernels.loop_ir import Block, Compute, Handle, Value
from anfray.kernels.nests import Nest, all_blocks, defines, may_move
from anfray.kernels.passes.counted_loops import CountedLoop, Irregular, Line
from anfray.kernels.passes.loops import without_trips

_PLAIN = Compute | loop_ir.Load | loop_ir.Store | loop_ir.Check | loop_ir.Allocate | Nest
_MOST_TURNS = 4


class ArrayLoop(CountedLoop):
    """Under its guards no check fails, and each branch in a trip takes its first arm, as an assignment usually does."""

    kinds = _PLAIN | loop_ir.If

    def __init__(self, b: LoopBuilder, loop: loop_ir.Loop) -> None:
        super().__init__(b, loop)
        conditions: list[Value] = []
        self.trip = [each for each in _first_arms(self.trip, conditions) if not _is_idle(each)]
        self._definitions |= {value: statement for statement in self.trip for value in defines(statement)}
        self.nests = [statement for statement in self.trip if isinstance(statement, Nest)]
        if not self.nests or not all(map(_is_elementwise, self.nests)):
            raise Irregular
        if any(self.changes(extent) for nest in self.nests for extent in nest.extents):
            raise Irregular
        test = next(statement for statement in loop.body.statements if isinstance(statement, loop_ir.If))
        assert test.then.exit is not None
        self.next_values = dict(zip(loop.parameters, test.then.exit.values, strict=True))
        self.first_values = dict(zip(loop.parameters, loop.args, strict=True))
        self.compares_addresses = any(isinstance(each, Compute) and each.op == "address" for each in self.trip)
        for condition in conditions:
            if self.compares_addresses:
                self.guards += [self._with_pointers(condition, dict(pointers)) for pointers in self._turns()]
            else:
                self.require(condition, True)
        self.require_checks_to_pass()

    def _turns(self) -> list[dict[Value, Value]]:
        """What the pointers among the parameters are on each trip, where they only change places."""
        turns = [{each: first for each, first in self.first_values.items() if each.kind is Handle.POINTER}]
        if any(self.next_values[each] not in turns[0] for each in turns[0]):
            raise Irregular
        while (turn := {each: turns[-1][self.next_values[each]] for each in turns[0]}) not in turns:
            if len(turns) == _MOST_TURNS:
                raise Irregular
            turns.append(turn)
        return turns

    def _with_pointers(self, value: Value, known: dict[Value, Value]) -> Value:
        """Computes a value of the trip ahead of the loop, if it depends only on what is known."""
        if value not in known and self.changes(value):
            definition = self._definitions[value]
            if not isinstance(definition, Compute) or not may_move(definition):
                raise Irregular
            known[value] = recomputed(self.b, definition, [self._with_pointers(arg, known) for arg in definition.args])
        return known.get(value, value)

    def changes(self, value: Value) -> bool:
        return self._changes(value)

    def unless_unsafe(self, faster: Callable[[], list[Value]]) -> tuple[Value, ...]:
        """What the loop starts from: the values that `faster` ends with, if the guards hold."""
        b, firsts = self.b, list(self.first_values.values())
        if (safe := b.all(*self.guards)) is b.false:
            raise Irregular
        starts = b.branch(safe, faster, firsts.copy)
        for place, (parameter, start) in enumerate(zip(self.first_values, starts, strict=True)):
            if start.kind is Handle.POINTER and start not in b.buffers:
                b.add_buffer(starts[place - 1], start, b.buffers[parameter].memory)
        return tuple(starts)

    def offset_in_trip(self, pointer: Value) -> tuple[Value, ...]:
        """The pointer and the bytes that a trip computes this one from, if it does."""
        return self._operands(pointer, "offset")

    def line(self, value: Value) -> Line:
        return self._line(value)


def run_ahead(b: LoopBuilder, body: Block, run: Callable[[ArrayLoop], tuple[Value, ...]]) -> None:
    """For each such loop, `run` emits a test and a faster form, and returns what the loop itself then starts from."""
    for block in all_blocks(body):
        done: list[Any] = []
        for statement in block.statements:
            if isinstance(statement, loop_ir.Loop):
                with suppress(Irregular):
                    with b.scope() as ahead:
                        b.location = statement.location
                        statement.args = run(loop := ArrayLoop(b, statement))
                    done += ahead.statements
                    if loop.is_certain:
                        done += without_trips(b, statement)
                        continue
            done.append(statement)
        block.statements = done


def _first_arms(statements: list[Any], conditions: list[Value]) -> Iterator[Any]:
    for statement in statements:
        if isinstance(statement, _PLAIN):
            yield statement
        elif (
            isinstance(statement, loop_ir.If)
            and isinstance(statement.then.exit, loop_ir.Yield)
            and not statement.results
        ):
            conditions.append(statement.condition)
            yield from _first_arms(statement.then.statements, conditions)
        else:
            raise Irregular


def _is_idle(statement: Any) -> bool:
    """As the copy back is, once buffers are swapped instead."""
    idle = Compute | loop_ir.Read | loop_ir.Position
    return isinstance(statement, Nest) and all(isinstance(element, idle) for element in statement.elements())


def _is_elementwise(nest: Nest) -> bool:
    kinds = Compute | loop_ir.Read | loop_ir.Write | loop_ir.Position
    is_plain = all(isinstance(each, kinds) and not getattr(each, "combine", None) for each in nest.elements())
    return is_plain and len(nest.sweeps) == 1 and not nest.sweeps[0].after and not nest.in_order


def recomputed(b: LoopBuilder, statement: Compute, args: Iterable[Value]) -> Value:
    return b.compute(statement.op, *args, kind=None if statement.op == "offset" else statement.result.kind)


def accesses_of(nest: Nest) -> list[loop_ir.Read | loop_ir.Write]:
    return [element for element in nest.elements() if isinstance(element, loop_ir.Read | loop_ir.Write)]


def kind_of(access: loop_ir.Read | loop_ir.Write | loop_ir.Load | loop_ir.Store) -> Any:
    return (access.result if isinstance(access, loop_ir.Read | loop_ir.Load) else access.value).kind

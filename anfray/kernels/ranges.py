"""The parts of a loop over a range."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple

from anfray.kernels import loop_ir
from anfray.kernels.builder import LoopBuilder
from anfray.kernels.facts import INT64
from anfray.kernels.loop_ir import Block, Compute, Const, Value
from anfray.kernels.passes.counted_loops import Line
from anfray.kernels.passes.loops import trip_statements

_DEEPEST_LINE = 12


class Range(NamedTuple):
    counter: Value
    start: Value
    stop: Value
    header: list[Compute]  # What comes before the test.
    test: loop_ir.If  # Its first arm is the trip.

    @property
    def trip(self) -> Block:
        return self.test.then

    @property
    def runs_to_its_end(self) -> bool:
        """Whether no trip breaks out."""
        return not isinstance(self.trip.exit, loop_ir.Yield)


def back_edges(block: Block) -> list[loop_ir.Repeat]:
    """Those of the loop whose body this is, or is a branch of."""
    exits = [block.exit]
    for _, statement in trip_statements(block):
        exits += (statement.then.exit, statement.otherwise.exit) if isinstance(statement, loop_ir.If) else ()
    return [each for each in exits if isinstance(each, loop_ir.Repeat)]


def range_of(loop: loop_ir.Loop) -> Range | None:
    """If each trip adds one to a counter, which is first tested to be below some value."""
    statements = loop.body.statements
    index = next((index for index, statement in enumerate(statements) if not isinstance(statement, Compute)), None)
    if index is None or not isinstance(test := statements[index], loop_ir.If):
        return None
    computes = {each.result: each for _, each in trip_statements(loop.body) if isinstance(each, Compute)}
    below = computes.get(test.condition)
    if below is None or below.op != "lt" or below.args[0] not in loop.parameters or below.args[0].kind is not INT64:
        return None
    (counter, stop), edges = below.args, back_edges(loop.body)
    position = loop.parameters.index(counter)

    def is_next(value: Value) -> bool:
        step = computes.get(value)
        is_sum = step is not None and step.op == "add" and step.args[0] is counter
        return is_sum and isinstance(one := step.args[1], Const) and one.value == 1  # type: ignore[union-attr]

    if stop in computes or stop in loop.parameters or len(edges) != len(back_edges(test.then)):
        return None
    if not edges or not all(is_next(edge.values[position]) for edge in edges):
        return None
    return Range(counter, loop.args[position], stop, statements[:index], test)  # type: ignore[arg-type]


def is_plain_range(loop: loop_ir.Loop, counted: Range) -> bool:
    """Whether the loop does nothing but its trips, and all of those."""
    leaving = counted.test.otherwise
    ends_at_once = not leaving.statements and isinstance(leaving.exit, loop_ir.Yield)
    return counted.runs_to_its_end and ends_at_once and loop.body.statements[-1] is counted.test


def line_of(
    b: LoopBuilder,
    value: Value,
    known: Callable[[Value], Line | None],
    definitions: Mapping[Value, tuple[str, tuple[Value, ...]]],
    depth: int = _DEEPEST_LINE,
) -> Line | None:
    """Emits the line of a value that is made of `known` ones, if it is one."""
    op, args = definitions.get(value, ("", ()))
    if (line := known(value)) is not None or op not in ("add", "sub", "mul", "offset") or not depth:
        return line
    x, y = (line_of(b, arg, known, definitions, depth - 1) for arg in args)
    if x is None or y is None or (op == "mul" and b.zero not in (x.slope, y.slope)):
        return None
    if op == "mul":
        return Line(b.mul(x.first, y.first), b.add(b.mul(x.slope, y.first), b.mul(x.first, y.slope)))
    return Line(b.compute(op, x.first, y.first), (b.sub if op == "sub" else b.add)(x.slope, y.slope))

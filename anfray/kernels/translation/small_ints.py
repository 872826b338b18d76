"""Finds the Python ints that need no more than 64 bits, though no range proves it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from anfray.ir.types import INT
from anfray.ops import python, views
from anfray.vm import sunk
from anfray.vm.sunk import Literal, Operand, Register, Step

# Starting within the first, and taking steps within the second, an int needs weeks to pass 64 bits.
_LARGEST_START, _LARGEST_STEP = 2**56, 1024
RING = (python.add, python.sub, python.mul)


def _is_within(operand: Operand, limit: int) -> bool:
    return isinstance(operand, Literal) and abs(operand.value or 0) <= limit


def tallies(unit: sunk.Unit) -> set[Operand]:
    """Those that start small, and then only count."""
    sources: dict[Operand, list[Operand]] = defaultdict(list)

    def flow(values: Iterable[Operand], targets: Iterable[Register]) -> None:
        for value, target in zip(values, targets, strict=True):
            sources[target].append(value)

    def visit(block: sunk.Block, results: Iterable[Register], loop: sunk.Loop | None) -> None:
        for statement in block.statements:
            if isinstance(statement, Step):
                _note_step(statement, sources)
            elif isinstance(statement, sunk.Call):
                flow(statement.args, statement.procedure.parameters)
                flow(statement.procedure.results, statement.results)
            elif isinstance(statement, sunk.Loop):
                flow(statement.args, statement.parameters)
            for inner in sunk.blocks_of(statement):
                visit(inner, statement.results, statement if isinstance(statement, sunk.Loop) else loop)
        if block.exit is not None:
            flow(block.exit.values, loop.parameters if loop and isinstance(block.exit, sunk.Repeat) else results)

    for procedure in (unit.entry, *unit.callees):
        visit(procedure.body, procedure.results, None)
    users, others = defaultdict(list), []
    for register, values in sources.items():
        for value in values if register.type == INT else ():
            users[value].append(register)
            others += [value] * (value not in sources and not _is_within(value, _LARGEST_START))
    found = {register for register in sources if register.type == INT}
    for other in others:
        others += (user for user in users.pop(other, ()))
        found.discard(other)
    return found


def _note_step(step: Step, sources: dict[Operand, list[Operand]]) -> None:
    if step.op in (python.add, python.sub) and step.args[0].type == INT:
        if len(long := [arg for arg in step.args if not _is_within(arg, _LARGEST_STEP)]) < 2:
            sources[step.results[0]] = long
    elif step.op is python.select:
        sources[step.results[0]] = list(step.args[1:])
    elif step.op is views.dim:
        sources[step.results[0]] = []
    elif "call" in step.attrs:
        sources.update({step.results[position]: [] for position in step.attrs["call"].counts})


def positions(unit: sunk.Unit) -> set[Operand]:
    """The sums and products that are about to index an array or a list. One that does not fit is an IndexError anyway.

    A loop's counter is among them if each trip begins with such a use.
    """
    found: set[Operand] = set()
    at_the_start: dict[sunk.Block, set[Operand]] = {}  # The indices that a block uses before any control flow.

    def visit(block: sunk.Block) -> None:
        indices: set[Operand] = set()
        for statement in reversed(block.statements):
            if not isinstance(statement, Step):
                for inner in sunk.blocks_of(statement):
                    visit(inner)
                if isinstance(statement, sunk.Loop) and (counting := counting_of(statement)):
                    found.update({counting.counter} & at_the_start[counting.trip])
                indices = set()
            elif "call" in statement.attrs:
                indices.update(statement.args[position] for position in statement.attrs["call"].indices)
            elif statement.op in (views.item, views.set_item):
                indices.update(arg for arg in statement.args if arg.type == INT)
            elif statement.op in (*RING, python.convert) and statement.results[0] in indices:
                found.update(statement.results)
                indices.update(statement.args if statement.op in RING else ())
        at_the_start[block] = indices

    for procedure in (unit.entry, *unit.callees):
        visit(procedure.body)
    return found


class Counting(NamedTuple):
    counter: Register
    stop: Operand
    trip: sunk.Block


def counting_of(loop: sunk.Loop) -> Counting | None:
    """If it is a `for` loop over a range, whose counter only its trips read."""
    match loop.body:
        case sunk.Block(
            [Step(python.lt, (Register() as counter, stop)) as test, sunk.If() as choice], sunk.Yield(values)
        ):
            leaving = choice.otherwise
            if (
                choice.condition is not test.results[0]
                or leaving.statements
                or not isinstance(leaving.exit, sunk.Yield)
            ):
                return None
            is_own = counter in loop.parameters and counter not in (*values, *leaving.exit.values)
            if is_own and stop not in loop.parameters and counter.type == stop.type == INT:
                return Counting(counter, stop, choice.then)
    return None

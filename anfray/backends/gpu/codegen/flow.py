"""What the renderer must know of a module's values: which to save at a pause, and which memory they point into."""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from anfray.kernels import loop_ir, nests

# Memory is divided into 64 regions, one to a bit. Pointers that share no region share no memory.
OUTSIDE, SCRATCH = 1, 2  # Whatever came from Python; the partial results of a reduction.
_MOST_SAVES, _MOST_LONG_LIVED = 300, 1000


def walk(*blocks: loop_ir.Block) -> Iterator[loop_ir.Statement]:
    for block in blocks:
        for statement in block.statements:
            yield statement
            yield from walk(*nests.inner_blocks(statement))


def statements_of(module: loop_ir.Module) -> Iterator[loop_ir.Statement]:
    return walk(module.body, *(function.body for function in module.functions))


def values_of(items: Iterable[loop_ir.Boxed]) -> tuple[loop_ir.Value, ...]:
    """The values that cross to or from the host, in the order in which they are sent."""
    values = (value for item in items for value in nests.values_of(item))
    return tuple(value for value in dict.fromkeys(values) if not isinstance(value, loop_ir.Const))


def operands_of(routine: loop_ir.Routine) -> tuple[loop_ir.Value, ...]:
    return tuple(value for value in dict.fromkeys(nests.uses(routine)) if not isinstance(value, loop_ir.Const))


def _defined_and_used(statement: loop_ir.Statement) -> tuple[Iterable[loop_ir.Value], Iterable[loop_ir.Value]]:
    if isinstance(statement, loop_ir.Retain | loop_ir.Release):
        return (), (statement.owner,)
    return nests.defines(statement), nests.uses(statement)


class Liveness:
    """The values that are still needed before and after each statement that may pause.

    Fixed values follow from the inputs alone. They are computed anew at each launch, and never saved.
    """

    def __init__(self, module: loop_ir.Module) -> None:
        self.fixed: set[loop_ir.Value] = set(values_of(module.inputs))
        self._defined = [value for function in module.functions for value in function.parameters]
        for statement in statements_of(module):
            self._defined += (*_defined_and_used(statement)[0], *getattr(statement, "parameters", ()))
            if isinstance(statement, loop_ir.Reserve):
                self.fixed.add(statement.pointer)
            elif (
                isinstance(statement, loop_ir.Compute)
                and not self._varying(statement.args)
                and nests.may_move(statement)
            ):
                self.fixed.add(statement.result)
        self.before: dict[loop_ir.Statement, set[loop_ir.Value]] = {}  # For a loop, at the start of each trip.
        self.after: dict[loop_ir.Statement, set[loop_ir.Value]] = {}
        self._block(module.body, self._varying(values_of(module.outputs)), set())
        for function in module.functions:
            self._block(function.body, set(), set())

    def long_lived(self) -> list[loop_ir.Value]:
        """The values that are best kept in memory all along, or saving them at each pause would swamp the compiler."""
        pauses = Counter(value for live in self.before.values() for value in live)
        excess = pauses.total() - _MOST_SAVES
        order = {value: number for number, value in enumerate(self._defined)}
        chosen = []
        for value in sorted(pauses, key=lambda value: (-pauses[value], order[value]))[:_MOST_LONG_LIVED]:
            if excess <= 0 or pauses[value] < 4:
                break
            chosen.append(value)
            excess -= pauses[value]
        return chosen

    def _varying(self, values: Iterable[loop_ir.Value]) -> set[loop_ir.Value]:
        return {value for value in values if not isinstance(value, loop_ir.Const) and value not in self.fixed}

    def _from_outside(self, loop: loop_ir.Loop) -> set[loop_ir.Value]:
        defined, used = set(loop.parameters), list(loop.body.exit.values if loop.body.exit else ())
        for statement in walk(loop.body):
            results, args = _defined_and_used(statement)
            defined.update(results, statement.parameters if isinstance(statement, loop_ir.Loop) else ())
            given = (block.exit.values for block in nests.inner_blocks(statement) if block.exit)
            used += itertools.chain(args, *given)
        return self._varying(used) - defined

    def _block(
        self, block: loop_ir.Block, after_yield: set[loop_ir.Value], after_repeat: set[loop_ir.Value]
    ) -> set[loop_ir.Value]:
        live: set[loop_ir.Value] = set()
        if block.exit is not None:
            after = after_repeat if isinstance(block.exit, loop_ir.Repeat) else after_yield
            live = after | self._varying(block.exit.values)
        for statement in reversed(block.statements):
            results, args = _defined_and_used(statement)
            live.difference_update(results)
            pauses = isinstance(
                statement, loop_ir.Allocate | loop_ir.Launch | loop_ir.Routine | loop_ir.Callback | loop_ir.Call
            )
            if pauses:
                self.after[statement] = set(live)
            if isinstance(statement, loop_ir.Loop):
                live |= self._from_outside(statement)
                self.before[statement] = self._block(statement.body, live, live)
            elif isinstance(statement, loop_ir.If):
                live = set().union(*(self._block(arm, live, after_repeat) for arm in nests.inner_blocks(statement)))
            live |= self._varying(args)
            if pauses:
                self.before[statement] = set(live)
        return live


def bases(module: loop_ir.Module) -> dict[loop_ir.Value, loop_ir.Value]:
    """The pointer that each offset one started from."""
    found: dict[loop_ir.Value, loop_ir.Value] = {}
    for statement in statements_of(module):
        if isinstance(statement, loop_ir.Compute) and statement.op == "offset":
            found[statement.result] = found.get(statement.args[0], statement.args[0])
    return found


def regions(module: loop_ir.Module) -> defaultdict[loop_ir.Value, int]:
    """The regions that each pointer may lie in. When a buffer is used again, the allocator keeps its uses apart."""
    found: defaultdict[loop_ir.Value, int] = defaultdict(int)
    flows: defaultdict[loop_ir.Value, list[loop_ir.Value]] = defaultdict(list)
    sources: list[tuple[loop_ir.Value, int]] = [(value, OUTSIDE) for value in values_of(module.inputs)]

    def flow(values: Iterable[loop_ir.Value], into: Iterable[loop_ir.Value]) -> None:
        for value, target in zip(values, into, strict=True):
            if value.kind is loop_ir.Handle.POINTER:
                flows[value].append(target)

    def visit(block: loop_ir.Block, results: Iterable[loop_ir.Value], parameters: Iterable[loop_ir.Value]) -> None:
        for statement in block.statements:
            match statement:
                case loop_ir.Allocate() | loop_ir.Reserve():
                    sources.append((statement.pointer, 4 << len(sources) % 62))
                case loop_ir.Callback():
                    sources.extend((value, OUTSIDE) for value in values_of(statement.results))
                case loop_ir.Compute():
                    flow(statement.args, [statement.result] * len(statement.args))
                case loop_ir.If():
                    visit(statement.then, statement.results, parameters)
                    visit(statement.otherwise, statement.results, parameters)
                case loop_ir.Loop():
                    flow(statement.args, statement.parameters)
                    visit(statement.body, statement.results, statement.parameters)
                case loop_ir.Call():
                    flow(statement.args, statement.function.parameters)
                    flow(returned[statement.function], statement.results)
        if block.exit is not None:
            flow(block.exit.values, parameters if isinstance(block.exit, loop_ir.Repeat) else results)

    returned = {function: [loop_ir.Value(kind) for kind in function.results] for function in module.functions}
    visit(module.body, (), ())
    for function, results in returned.items():
        visit(function.body, results, ())
    while sources:
        value, bits = sources.pop()
        if bits & ~found[value]:
            found[value] |= bits
            sources += [(target, bits) for target in flows[value]]
    return found

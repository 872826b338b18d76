"""What the renderer must know of a module's values: which to save at a pause, and which memory they point into."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from anfray.kernels import nests
from anfray.kernels.loop_ir import (
    Allocate,
    Block,
    Boxed,
    Call,
    Callback,
    Compute,
    Const,
    Handle,
    If,
    Launch,
    Loop,
    Module,
    Release,
    Repeat,
    Reserve,
    Retain,
    Routine,
    Statement,
    Value,
)

# Memory is divided into 64 regions, one to a bit. Pointers that share no region share no memory.
OUTSIDE, SCRATCH = 1, 2  # Whatever came from Python; the partial results of a reduction.
_MOST_SAVES, _MOST_LONG_LIVED = 300, 1000


def walk(*blocks: Block) -> Iterator[Statement]:
    for block in blocks:
        for statement in block.statements:
            yield statement
            yield from walk(*nests.inner_blocks(statement))


def statements_of(module: Module) -> Iterator[Statement]:
    return walk(module.body, *(function.body for function in module.functions))


def values_of(items: Iterable[Boxed]) -> tuple[Value, ...]:
    """The values that cross to or from the host, in the order in which they are sent."""
    values = (value for item in items for value in nests.values_of(item))
    return tuple(value for value in dict.fromkeys(values) if not isinstance(value, Const))


def operands_of(routine: Routine) -> tuple[Value, ...]:
    return tuple(value for value in dict.fromkeys(nests.uses(routine)) if not isinstance(value, Const))


def _defined_and_used(statement: Statement) -> tuple[Iterable[Value], Iterable[Value]]:
    if isinstance(statement, Retain | Release):
        return (), (statement.owner,)
    return nests.defines(statement), nests.uses(statement)


class Liveness:
    """The values that are still needed before and after each statement that may pause.

    Fixed values follow from the inputs alone. They are computed anew at each launch, and never saved.
    """

    def __init__(self, module: Module) -> None:
        self.fixed: set[Value] = set(values_of(module.inputs))
        self._defined = [value for function in module.functions for value in function.parameters]
        for statement in statements_of(module):
            self._defined += (*_defined_and_used(statement)[0], *getattr(statement, "parameters", ()))
            if isinstance(statement, Reserve):
                self.fixed.add(statement.pointer)
            elif isinstance(statement, Compute) and not self._varying(statement.args) and nests.may_move(statement):
                self.fixed.add(statement.result)
        self.before: dict[Statement, set[Value]] = {}  # For a loop, at the start of each trip.
        self.after: dict[Statement, set[Value]] = {}
        self._block(module.body, self._varying(values_of(module.outputs)), set())
        for function in module.functions:
            self._block(function.body, set(), set())

    def long_lived(self) -> list[Value]:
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

    def _varying(self, values: Iterable[Value]) -> set[Value]:
        return {value for value in values if not isinstance(value, Const) and value not in self.fixed}

    def _from_outside(self, loop: Loop) -> set[Value]:
        defined, used = set(loop.parameters), list(loop.body.exit.values if loop.body.exit else ())
        for statement in walk(loop.body):
            results, args = _defined_and_used(statement)
            defined.update(results, statement.parameters if isinstance(statement, Loop) else ())
            used += [
                *args,
                *(value for block in nests.inner_blocks(statement) if block.exit for value in block.exit.values),
            ]
        return self._varying(used) - defined

    def _block(self, block: Block, after_yield: set[Value], after_repeat: set[Value]) -> set[Value]:
        live: set[Value] = set()
        if block.exit is not None:
            live = (after_repeat if isinstance(block.exit, Repeat) else after_yield) | self._varying(block.exit.values)
        for statement in reversed(block.statements):
            results, args = _defined_and_used(statement)
            live.difference_update(results)
            pauses = isinstance(statement, Allocate | Launch | Routine | Callback | Call)
            if pauses:
                self.after[statement] = set(live)
            if isinstance(statement, Loop):
                live |= self._from_outside(statement)
                self.before[statement] = self._block(statement.body, live, live)
            elif isinstance(statement, If):
                live = set().union(*(self._block(arm, live, after_repeat) for arm in nests.inner_blocks(statement)))
            live |= self._varying(args)
            if pauses:
                self.before[statement] = set(live)
        return live


def bases(module: Module) -> dict[Value, Value]:
    """The pointer that each offset one started from."""
    found: dict[Value, Value] = {}
    for statement in statements_of(module):
        if isinstance(statement, Compute) and statement.op == "offset":
            found[statement.result] = found.get(statement.args[0], statement.args[0])
    return found


def regions(module: Module) -> defaultdict[Value, int]:
    """The regions that each pointer may lie in. When a buffer is used again, the allocator keeps its uses apart."""
    found: defaultdict[Value, int] = defaultdict(int)
    flows: defaultdict[Value, list[Value]] = defaultdict(list)
    sources: list[tuple[Value, int]] = [(value, OUTSIDE) for value in values_of(module.inputs)]

    def flow(values: Iterable[Value], into: Iterable[Value]) -> None:
        for value, target in zip(values, into, strict=True):
            if value.kind is Handle.POINTER:
                flows[value].append(target)

    def visit(block: Block, results: Iterable[Value], parameters: Iterable[Value]) -> None:
        for statement in block.statements:
            match statement:
                case Allocate() | Reserve():
                    sources.append((statement.pointer, 4 << len(sources) % 62))
                case Callback():
                    sources.extend((value, OUTSIDE) for value in values_of(statement.results))
                case Compute():
                    flow(statement.args, [statement.result] * len(statement.args))
                case If():
                    visit(statement.then, statement.results, parameters)
                    visit(statement.otherwise, statement.results, parameters)
                case Loop():
                    flow(statement.args, statement.parameters)
                    visit(statement.body, statement.results, statement.parameters)
                case Call():
                    flow(statement.args, statement.function.parameters)
                    flow(returned[statement.function], statement.results)
        if block.exit is not None:
            flow(block.exit.values, parameters if isinstance(block.exit, Repeat) else results)

    returned = {function: [Value(kind) for kind in function.results] for function in module.functions}
    visit(module.body, (), ())
    for function, results in returned.items():
        visit(function.body, results, ())
    while sources:
        value, bits = sources.pop()
        if bits & ~found[value]:
            found[value] |= bits
            sources += [(target, bits) for target in flows[value]]
    return found

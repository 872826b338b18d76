"""Emits loop IR, folding and numbering values as it goes, so that equal quantities are one Value."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from anfray.api.errors import Location
from anfray.ir.conventions import MAX_DETAILS
from anfray.ir.nodes import AliasClass
from anfray.ir.operation import never
from anfray.kernels import loop_ir
from anfray.kernels.facts import BOOL, INT64, KINDS, LIMITS, Facts, Range
from anfray.kernels.loop_ir import Block, Compute, Const, Handle, Kind, Value
from anfray.kernels.nests import Buffer, Nest, defines, may_move
from anfray.kernels.simplify import COMMUTATIVE, ON_INTEGERS, fold, simplify
from anfray.ops.scalar import Message

Int = Value | int
Arm = Callable[[], list[Value]]

_TESTS = frozenset(("eq", "lt", "le", "add_overflows", "sub_overflows", "mul_overflows"))
_CHEAP = _TESTS | {"add", "sub", "mul", "muladd", "neg", "abs", "min", "max"}
_CHEAP |= {"and", "or", "xor", "not", "select", "cast"}
_CHEAP |= {"shl", "shr", "quot", "rem"}
_MAX_SPECULATED = 16


class Diverted(Exception):
    """Control does not reach the end of the block that is being built: it fails for certain, or repeats a loop."""

    def __init__(self, exit: loop_ir.Repeat | None = None) -> None:
        self.exit = exit


@dataclass(slots=True)
class OpenNest:
    nest: Nest
    varying: set[Value] = field(default_factory=set)  # The values that depend on the position.
    computed: dict[Any, Value] = field(default_factory=dict)
    reads: dict[Any, Value] = field(default_factory=dict)  # Since the last write.

    def add(self, element: Any) -> None:
        self.nest.sweeps[0].body.append(element)
        self.varying.update(defines(element))


class LoopBuilder:
    def __init__(self, has_routine: Callable[[str], bool] = never) -> None:
        self.has_routine = has_routine  # Which of the routines, and of loop IR's optional parts, the backend has.
        self.facts = Facts()
        self.buffers: dict[Value, Buffer] = {}  # For every pointer.
        self.statements: list[Any] = []
        self.location = Location("", 0)
        self.lines: dict[Value, Location] | None = None  # Where each value comes from, if that is wanted.
        self.open: OpenNest | None = None
        self._constants: dict[Any, Const] = {}
        self.true, self.false = self.constant(True, BOOL), self.constant(False, BOOL)
        self.zero, self.one = self.int(0), self.int(1)
        self.no_owner, self.null = Const(Handle.OWNER, None), Const(Handle.POINTER, None)
        self.add_buffer(self.no_owner, self.null, AliasClass(-1, written=False, visible=False))

    # Values

    def value(self, kind: Kind, bounds: Range | None = None, cls: type[Value] = Value) -> Value:
        value = cls(KINDS.get(kind, kind))
        self.facts.ages[value] = len(self.facts.ages)
        if self.lines is not None:
            self.lines[value] = self.location
        if bounds is not None:
            self.facts.ranges[value] = bounds
        return value

    def constant(self, value: Any, kind: Any) -> Const:
        kind = KINDS[kind]
        if kind.kind == "f":
            with np.errstate(all="ignore"):
                value = float(kind.type(value))
            key = value.hex()
        elif kind is BOOL:
            key = value = bool(value)
        else:
            low, high = LIMITS[kind]
            key = value = (int(value) - low) % (high - low + 1) + low
        return self._constants.get((kind, key)) or self._constants.setdefault((kind, key), Const(kind, value))

    def known(self, value: Value) -> Any:
        value = self.facts.resolve(value)
        return value.value if isinstance(value, Const) else None

    def add_buffer(self, owner: Value, root: Value, memory: AliasClass, fresh: bool = False) -> None:
        self.buffers[root] = Buffer(owner, root, memory, fresh, len(self.buffers))

    def compute(self, op: str, *args: Value, kind: Any = None) -> Value:
        """Only eq, lt and, for floats, le are emitted: the other comparisons are written in their terms."""
        facts = self.facts
        args = tuple(map(facts.resolve, args))
        if op in ("gt", "ge"):
            op, args = "l" + op[1], args[::-1]
        if op == "ne":
            return self.not_(self.compute("eq", *args))
        if op == "le" and args[0].kind in LIMITS:
            return self.not_(self.compute("lt", *args[::-1]))
        kind = BOOL if op in _TESTS else args[op == "select"].kind if kind is None else KINDS[kind]
        if all(type(arg) is Const for arg in args) and op != "select" and (number := fold(op, args, kind)) is not None:
            return self.constant(number, kind)
        if op in COMMUTATIVE and (op not in ("min", "max") or kind in LIMITS):
            args = tuple(sorted(args, key=lambda arg: -facts.ages.get(arg, -1)))
        if (simpler := simplify(self, op, args, kind)) is not None:
            return simpler
        key, nest = (op, kind, args), self.open
        if nest is not None and nest.varying.isdisjoint(args):
            nest = None
        if (found := (nest or facts).computed.get(key)) is not None:
            return facts.resolve(found)
        result = self.value(kind, self._range(op, args, kind) if kind in LIMITS else None)
        facts.definitions[result] = (op, args)
        if nest is not None:
            nest.computed[key] = result
            nest.add(Compute(result, op, args))
            return result
        facts.learn(facts.computed, key, result)
        self.statements.append(Compute(result, op, args))
        if op == "offset":
            self.buffers[result] = self.buffers[args[0]]
        elif op == "min" and kind in LIMITS:
            facts.order(result, args[0], 0)
            facts.order(result, args[1], 0)
        return result

    def exact(self, needed: Value, op: str, args: Sequence[Value], *usual: Value) -> tuple[Value, ...]:
        if (needed := self.facts.resolve(needed)) is self.false:
            return usual
        key = (op, args := tuple(map(self.facts.resolve, args)))
        if key not in self.facts.exact:
            self.facts.learn(self.facts.exact, key, tuple(self.value(value.kind) for value in usual))
            self.statements.append(loop_ir.Exact(self.facts.exact[key], needed, op, args, usual))
        return tuple(map(self.facts.resolve, self.facts.exact[key]))

    def _range(self, op: str, args: tuple[Value, ...], kind: Kind) -> Range | None:
        bounds, (least, most) = self.facts.unwrapped_range(op, args), LIMITS[kind]
        if bounds is None or (least <= bounds[0] and bounds[1] <= most):
            return bounds
        overflows = self.facts.computed.get((f"{op}_overflows", BOOL, args))
        if overflows is not None and self.known(overflows) is False:
            return max(bounds[0], least), min(bounds[1], most)
        return None

    # Arithmetic on dimensions, strides and indices

    def _on_ints(self, op: str, x: Int, y: Int) -> Value:
        x, y = self.int(x), self.int(y)
        if type(x) is Const and type(y) is Const:  # Most are, so this shortcut shows in the time to compile.
            number = ON_INTEGERS[op](x.value, y.value)
            return (self.true if number else self.false) if op in _TESTS else self.int(number)
        return self.compute(op, x, y)

    def add(self, x: Int, y: Int) -> Value:
        return self._on_ints("add", x, y)

    def sub(self, x: Int, y: Int) -> Value:
        return self._on_ints("sub", x, y)

    def mul(self, x: Int, y: Int) -> Value:
        return self._on_ints("mul", x, y)

    def min(self, x: Int, y: Int) -> Value:
        return self._on_ints("min", x, y)

    def max(self, x: Int, y: Int) -> Value:
        return self._on_ints("max", x, y)

    def eq(self, x: Int, y: Int) -> Value:
        return self._on_ints("eq", x, y)

    def ne(self, x: Int, y: Int) -> Value:
        return self.not_(self.eq(x, y))

    def lt(self, x: Int, y: Int) -> Value:
        return self._on_ints("lt", x, y)

    def select(self, condition: Value, x: Int, y: Int) -> Value:
        if type(condition) is Const:
            return self.facts.resolve(self.int(x if condition.value else y))
        return self.compute("select", condition, self.int(x), self.int(y))

    def not_(self, condition: Value) -> Value:
        if type(condition) is Const:
            return self.false if condition.value else self.true
        return self.compute("not", condition)

    def any(self, *conditions: Value) -> Value:
        result: Value = self.false
        for condition in conditions:
            result = result if condition is self.false else self.compute("or", result, condition)
        return result

    def all(self, *conditions: Value) -> Value:
        result: Value = self.true
        for condition in conditions:
            result = result if condition is self.true else self.compute("and", result, condition)
        return result

    def offset(self, pointer: Value, size: Int) -> Value:
        return pointer if size is self.zero else self.compute("offset", pointer, self.int(size))

    def int(self, number: Int) -> Value:
        if isinstance(number, Value):
            return number
        return self._constants.get((INT64, number)) or self.constant(number, INT64)

    # Checks and control flow

    def assume(self, condition: Value, holds: bool) -> None:
        facts, pending = self.facts, [(condition, holds)]
        while pending:
            condition, holds = pending.pop()
            op, args = facts.definitions.get(condition, ("", ()))
            args = tuple(map(facts.resolve, args))
            facts.equate(condition, self.true if holds else self.false)
            if op in ("not", "and" if holds else "or"):
                pending += [(arg, holds != (op == "not")) for arg in args if not isinstance(arg, Const)]
            elif op == "lt" and args[0].kind in LIMITS:
                low_side, high_side = args if holds else args[::-1]
                facts.order(low_side, high_side, -1 if holds else 0)
            elif op == "eq" and args[0].kind in LIMITS:
                if holds:
                    facts.equate(*args)
                elif isinstance(args[1], Const):
                    low, high = facts.range(args[0])
                    facts.narrow(args[0], low + (low == args[1].value), high - (high == args[1].value))

    def check(self, failed: Value, error: Callable[..., BaseException], *details: Value) -> None:
        failed = self.facts.resolve(failed)
        if failed is not self.false:
            self.statements.append(loop_ir.Check(failed, error, details, self.location))
            if failed is self.true:
                raise Diverted
            self.assume(failed, False)

    def refuse(self, failed: Value, error: type[Exception], template: str, *details: Value | Sequence[Value]) -> None:
        """A check whose message has a `{}` for each detail: a number, or a shape."""
        if failed is self.false:
            return
        values: list[Value] = []

        def spell(detail: Value | Sequence[Value]) -> str:
            if not isinstance(detail, Value):
                return f"({','.join(map(spell, detail))}{',' if len(detail) == 1 else ''})"
            if isinstance(detail, Const) or len(values) == MAX_DETAILS:
                return str(getattr(detail, "value", "?"))
            values.append(detail)
            return "{}"

        message = Message(error, template.format(*map(spell, details)))
        self.check(failed, message, *values)

    @contextmanager
    def at(self, location: Location) -> Iterator[None]:
        outer, self.location = self.location, location
        try:
            yield
        finally:
            self.location = outer

    @contextmanager
    def scope(self) -> Iterator[Block]:
        """Collects a block, and forgets what was learnt in it."""
        block, outer, mark, location = Block(), self.statements, self.facts.mark(), self.location
        self.statements = block.statements
        try:
            yield block
        except Diverted as diverted:
            block.exit = diverted.exit
        finally:
            self.statements, self.location = outer, location
            self.facts.rewind(mark)

    def _arm(self, condition: Value, holds: bool, arm: Arm) -> tuple[Block, list[Range | None]]:
        ranges: list[Range | None] = []
        with self.scope() as block:
            self.assume(condition, holds)
            values = arm()
            ranges = [self.facts.range(value) if value.kind in LIMITS else None for value in values]
            block.exit = loop_ir.Yield(tuple(values))
        return block, ranges

    def branch(self, condition: Value, then: Arm, otherwise: Arm) -> list[Value]:
        """The values of whichever arm runs. Those that both arms share are returned as they are."""
        condition = self.facts.resolve(condition)
        if isinstance(condition, Const):
            return then() if condition.value else otherwise()
        first, first_ranges = self._arm(condition, True, then)
        if not isinstance(first.exit, loop_ir.Yield):
            self._leave_if(condition, True, first)
            return otherwise()
        second, second_ranges = self._arm(condition, False, otherwise)
        if not isinstance(second.exit, loop_ir.Yield):
            self._leave_if(condition, False, second)
            self.statements += first.statements
            return list(first.exit.values)
        pairs = list(zip(first.exit.values, second.exit.values, strict=True))
        different = [(x, y) for x, y in pairs if x is not y]
        has_handles = any(isinstance(x.kind, Handle) for x, _ in different)
        if _is_speculable(first.statements + second.statements) and not has_handles:
            self._speculate(condition, first)
            self._speculate(self.not_(condition), second)
            merged = {pair: self.select(condition, *pair) for pair in different}
        else:
            merged = {pair: self.value(pair[0].kind) for pair in different}
            first.exit, second.exit = (loop_ir.Yield(tuple(pair[side] for pair in merged)) for side in (0, 1))
            self.statements.append(loop_ir.If(condition, first, second, tuple(merged.values())))
        for pair, x, y in zip(pairs, first_ranges, second_ranges, strict=True):
            if x and y and pair in merged:
                self.facts.narrow(merged[pair], min(x[0], y[0]), max(x[1], y[1]))
        return [merged.get(pair, pair[0]) for pair in pairs]

    def _leave_if(self, condition: Value, holds: bool, arm: Block) -> None:
        """Emits an arm that control never comes back from."""
        if arm.exit is None and _is_speculable(arm.statements):
            self._speculate(condition if holds else self.not_(condition), arm)
        else:
            empty = Block([], loop_ir.Yield(()))
            self.statements.append(loop_ir.If(condition, arm if holds else empty, empty if holds else arm, ()))
        self.assume(condition, not holds)

    def _speculate(self, taken: Value, arm: Block) -> None:
        for statement in arm.statements:
            if isinstance(statement, loop_ir.Check):
                statement.failed = self.all(taken, statement.failed)
            elif isinstance(statement, loop_ir.Exact):
                statement.needed = self.all(taken, statement.needed)
            else:
                # What was derived under the arm's condition does not hold here.
                assert isinstance(statement, Compute)
                self.facts.ranges.pop(statement.result, None)
                self.facts.definitions.pop(statement.result, None)
            self.statements.append(statement)


def _is_speculable(statements: Sequence[Any]) -> bool:
    def is_cheap(statement: Any) -> bool:
        if not isinstance(statement, Compute):
            return isinstance(statement, loop_ir.Check | loop_ir.Exact)
        return statement.op in _CHEAP and may_move(statement)

    return len(statements) <= _MAX_SPECULATED * (1 + any(isinstance(s, loop_ir.Exact) for s in statements)) and all(
        map(is_cheap, statements)
    )

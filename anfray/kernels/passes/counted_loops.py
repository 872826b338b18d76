"""Recognises an innermost loop that counts up by one, and the values in it that are linear in the count."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

from anfray.kernels import loop_ir
from anfray.kernels.builder import LoopBuilder
from anfray.kernels.facts import INT64
from anfray.kernels.loop_ir import Compute, Const, Exact, Handle, Value
from anfray.kernels.nests import Footprint, defines

_LONGEST_TRIP = 200
_FEWEST_TRIPS = 8
# Within these, a line moves less than 2**63 from end to end, so one that wraps ends on the wrong side of its start.
MOST_TRIPS = 2**40
STEEPEST = 2**20


class Irregular(Exception):
    """The loop, or a value in it, is not of the kind."""


class Line(NamedTuple):
    """An integer or a pointer that changes by the same amount on each trip."""

    first: Value
    slope: Value


def _trip(loop: loop_ir.Loop, kinds: Any) -> tuple[loop_ir.If, list[Any], loop_ir.Repeat]:
    """The loop's test, the statements of a trip, and the back edge."""
    statements = loop.body.statements
    index = next((index for index, statement in enumerate(statements) if not isinstance(statement, Compute)), 0)
    test = statements[index] if statements else None
    if not isinstance(test, loop_ir.If) or not isinstance(test.then.exit, loop_ir.Repeat):
        raise Irregular
    trip = statements[:index] + test.then.statements
    if len(trip) > _LONGEST_TRIP or not all(isinstance(statement, kinds) for statement in trip):
        raise Irregular
    return test, trip, test.then.exit


def _as_usual(b: LoopBuilder, trip: list[Any]) -> list[Any]:
    """The trip of ints that fit 64 bits: what would be needed otherwise becomes a check."""
    usual: dict[Value, Value] = {}
    done: list[Any] = []

    def known(value: Value) -> Value:
        return usual.get(value, value)

    for statement in trip:
        if isinstance(statement, Exact):
            usual.update(zip(statement.results, map(known, statement.usual), strict=True))
            done.append(loop_ir.Check(known(statement.needed), OverflowError, (), b.location))
        elif isinstance(statement, Compute):
            args = tuple(map(known, statement.args))
            if all(isinstance(arg, Const) for arg in args):
                usual[statement.result] = b.compute(statement.op, *args, kind=statement.result.kind)
            else:
                done.append(replace(statement, args=args))
        else:
            names = [name for name in ("pointer", "value", "failed") if hasattr(statement, name)]
            done.append(replace(statement, **{name: known(getattr(statement, name)) for name in names}))
    return done


class CountedLoop:
    """Its methods emit arithmetic ahead of the loop. What they return holds if all the `guards` do, or always
    if the loop is not `guarded`.
    """

    kinds: Any = Compute | Exact | loop_ir.Load | loop_ir.Store | loop_ir.Check  # Of the statements in a trip.

    def __init__(self, b: LoopBuilder, loop: loop_ir.Loop, guarded: bool = True) -> None:
        self.b = b
        self._guarded = guarded
        test, self.trip, back_edge = _trip(loop, self.kinds)
        if guarded and any(isinstance(statement, Exact) for statement in self.trip):
            self.trip = _as_usual(b, self.trip)
        self._definitions: dict[Value, Any] = {value: s for s in self.trip for value in defines(s)}
        self._definitions |= dict.fromkeys(loop.parameters)
        self.counter, self.stop = self._operands(test.condition, "lt") or (b.zero, b.zero)
        if self.counter not in loop.parameters or self._changes(self.stop):
            raise Irregular
        self.position = loop.parameters.index(self.counter)
        if self._operands(back_edge.values[self.position], "add") != (self.counter, b.one):
            raise Irregular
        self.start = loop.args[self.position]
        self.count = b.sub(self.stop, self.start)
        self.guards = [b.lt(self.start, self.stop), b.lt(_FEWEST_TRIPS - 1, self.count), b.lt(self.count, MOST_TRIPS)]
        self.guards_of_count = len(self.guards)  # How many of the first ones ask only that.
        self._lines = {self.counter: Line(self.start, b.one)}

    @property
    def is_certain(self) -> bool:
        return all(guard is self.b.true for guard in self.guards)

    def _changes(self, value: Value) -> bool:
        return value in self._definitions

    def _operands(self, value: Value, *ops: str) -> tuple[Value, ...]:
        definition = self._definitions.get(value)
        return definition.args if isinstance(definition, Compute) and definition.op in ops else ()

    def _line(self, value: Value) -> Line:
        if not self._changes(value):
            return Line(value, self.b.zero)
        if value not in self._lines:
            self._lines[value] = self._new_line(value)
        return self._lines[value]

    def _new_line(self, value: Value) -> Line:
        b = self.b
        if self._guarded and (args := self._operands(value, "select")):  # A negative index counts from the end.
            self.require(args[0], False)
            return self._line(args[2])
        if value.kind is not INT64 and value.kind is not Handle.POINTER:
            raise Irregular
        if args := self._operands(value, "add", "sub", "offset", "mul"):
            op, (x, y) = self._definitions[value].op, map(self._line, args)
            first = b.compute(op, x.first, y.first)
            if op != "mul":
                return Line(first, (b.sub if op == "sub" else b.add)(x.slope, y.slope))
            if b.zero in (x.slope, y.slope):
                return Line(first, b.add(b.mul(x.slope, y.first), b.mul(x.first, y.slope)))
        raise Irregular

    def _ends(self, value: Value) -> tuple[Value, Value]:
        """The first and last values of an int64 line that does not wrap."""
        b, (first, slope) = self.b, self._line(value)
        if value.kind is not INT64 or not isinstance(slope, Const) or abs(slope.value) > STEEPEST:
            raise Irregular
        last = b.add(first, b.mul(b.sub(self.count, 1), slope))
        self.guards.append(b.not_(b.lt(last, first) if slope.value > 0 else b.lt(first, last)))
        return first, last

    def require(self, condition: Value, holds: bool) -> None:
        """Adds guards under which the condition has this value on every trip."""
        b = self.b
        if not self._changes(condition):
            self.guards.append(condition if holds else b.not_(condition))
        elif args := self._operands(condition, "not", "and" if holds else "or"):
            for arg in args:
                self.require(arg, holds != (len(args) == 1))
        elif not holds and (args := self._operands(condition, "add_overflows", "sub_overflows", "mul_overflows")):
            op = self._definitions[condition].op
            if op == "mul_overflows" and all(map(self._changes, args)):
                raise Irregular
            self.guards += [b.not_(b.compute(op, *pair)) for pair in zip(*map(self._ends, args), strict=True)]
        elif args := self._operands(condition, "lt"):
            if holds and args[0].kind is not INT64 and (index := self._operands(args[0], "cast")):
                self._require_below(index[0], args[1])
                return
            for x, y in zip(*map(self._ends, args), strict=True):
                self.guards.append(b.lt(x, y) if holds else b.not_(b.lt(x, y)))
        else:
            raise Irregular

    def _require_below(self, index: Value, limit: Value) -> None:
        """For a bounds check that is one unsigned comparison."""
        b = self.b
        if self._changes(limit) or limit.kind != "uint64":
            raise Irregular
        for end in self._ends(index):
            self.guards += [b.lt(-1, end), b.compute("lt", b.compute("cast", end, kind=limit.kind), limit)]

    def footprint(self, access: loop_ir.Load | loop_ir.Store) -> Footprint:
        kind: Any = (access.result if isinstance(access, loop_ir.Load) else access.value).kind
        first, slope = self._line(access.pointer)
        return Footprint(first, (slope,), kind.itemsize)

    def require_checks_to_pass(self) -> None:
        for statement in self.trip:
            if isinstance(statement, loop_ir.Check):
                self.require(statement.failed, False)

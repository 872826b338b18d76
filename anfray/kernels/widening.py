"""Runs a counted loop of scalar loads and stores as one nest, when a test ahead of it shows that this is the same.

The test covers the loop's checks, at the first and the last trip, and any overlap between trips. The loop itself
stays, and starts where the nest has ended: at its last index if the test passed, and at its first if not.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from anfray.kernels import arrays, form
from anfray.kernels.builder import Builder
from anfray.kernels.facts import INT64
from anfray.kernels.form import Block, Compute, Const, Handle, Value
from anfray.kernels.nests import Footprint, all_blocks, defines
from anfray.kernels.overlap import is_harmless

_LONGEST_TRIP = 200
_FEWEST_TRIPS = 8
# Within these, a line moves less than 2**63 from end to end, so one that wraps ends on the wrong side of its start.
_MOST_TRIPS = 2**40
_STEEPEST = 2**20


class _Irregular(Exception):
    pass


class _Line(NamedTuple):
    """An integer or a pointer that changes by the same amount on each trip."""

    first: Value
    slope: Value


def widen_loops(b: Builder, body: Block) -> None:
    for block in all_blocks(body):
        done: list[Any] = []
        for statement in block.statements:
            if isinstance(statement, form.Loop):
                try:
                    with b.scope() as ahead:
                        b.location = statement.location
                        statement.args = _CountedLoop(b, statement).run_as_nest()
                    done += ahead.statements
                except _Irregular:
                    pass
            done.append(statement)
        block.statements = done


def _trip(loop: form.Loop) -> tuple[Value, list[Any], form.Repeat]:
    """The condition for a trip, the trip's statements and its back edge."""
    statements = loop.body.statements
    index = next((index for index, statement in enumerate(statements) if not isinstance(statement, Compute)), 0)
    test = statements[index] if statements else None
    if not isinstance(test, form.If) or not isinstance(test.then.exit, form.Repeat):
        raise _Irregular
    trip = statements[:index] + test.then.statements
    if len(trip) > _LONGEST_TRIP or not all(isinstance(s, Compute | form.Load | form.Store | form.Check) for s in trip):
        raise _Irregular
    return test.condition, trip, test.then.exit


class _CountedLoop:
    def __init__(self, b: Builder, loop: form.Loop) -> None:
        self.b = b
        condition, self.trip, back_edge = _trip(loop)
        self.definitions = {value: statement for statement in self.trip for value in defines(statement)}
        if len(loop.parameters) != 1 or not any(isinstance(statement, form.Store) for statement in self.trip):
            raise _Irregular
        (self.counter,), (self.start,) = loop.parameters, loop.args
        test, step = self._operands(condition, "lt"), self._operands(back_edge.values[0], "add")
        if not test or test[0] is not self.counter or self._changes(test[1]) or step != (self.counter, b.one):
            raise _Irregular
        self.stop = test[1]
        self.count = b.sub(self.stop, self.start)
        self.lines = {self.counter: _Line(self.start, b.one)}
        self.guards = [b.lt(self.start, self.stop), b.lt(_FEWEST_TRIPS - 1, self.count), b.lt(self.count, _MOST_TRIPS)]

    def _changes(self, value: Value) -> bool:
        return value in self.definitions or value is self.counter

    def _operands(self, value: Value, *ops: str) -> tuple[Value, ...]:
        definition = self.definitions.get(value)
        return definition.args if isinstance(definition, Compute) and definition.op in ops else ()

    def _line(self, value: Value) -> _Line:
        if not self._changes(value):
            return _Line(value, self.b.zero)
        if value not in self.lines:
            self.lines[value] = self._new_line(value)
        return self.lines[value]

    def _new_line(self, value: Value) -> _Line:
        b = self.b
        if args := self._operands(value, "select"):  # A negative index counts from the end.
            self._require(args[0], False)
            return self._line(args[2])
        if value.kind is not INT64 and value.kind is not Handle.POINTER:
            raise _Irregular
        if args := self._operands(value, "add", "sub", "offset", "mul"):
            op, (x, y) = self.definitions[value].op, map(self._line, args)
            first = b.compute(op, x.first, y.first)
            if op != "mul":
                return _Line(first, (b.sub if op == "sub" else b.add)(x.slope, y.slope))
            if b.zero in (x.slope, y.slope):
                return _Line(first, b.add(b.mul(x.slope, y.first), b.mul(x.first, y.slope)))
        raise _Irregular

    def _ends(self, value: Value) -> tuple[Value, Value]:
        """The first and last values of an int64 line that does not wrap."""
        b, (first, slope) = self.b, self._line(value)
        if value.kind is not INT64 or not isinstance(slope, Const) or abs(slope.value) > _STEEPEST:
            raise _Irregular
        last = b.add(first, b.mul(b.sub(self.count, 1), slope))
        self.guards.append(b.not_(b.lt(last, first) if slope.value > 0 else b.lt(first, last)))
        return first, last

    def _require(self, condition: Value, holds: bool) -> None:
        """Adds guards under which the condition has this value on every trip."""
        b = self.b
        if not self._changes(condition):
            self.guards.append(condition if holds else b.not_(condition))
        elif args := self._operands(condition, "not", "and" if holds else "or"):
            for arg in args:
                self._require(arg, holds != (len(args) == 1))
        elif args := self._operands(condition, "lt"):
            if holds and args[0].kind is not INT64 and (index := self._operands(args[0], "cast")):
                self._require_below(index[0], args[1])
                return
            for x, y in zip(*map(self._ends, args), strict=True):
                self.guards.append(b.lt(x, y) if holds else b.not_(b.lt(x, y)))
        else:
            raise _Irregular

    def _require_below(self, index: Value, limit: Value) -> None:
        """For a bounds check that is one unsigned comparison."""
        b = self.b
        if self._changes(limit) or limit.kind != "uint64":
            raise _Irregular
        for end in self._ends(index):
            self.guards += [b.lt(-1, end), b.compute("lt", b.compute("cast", end, kind=limit.kind), limit)]

    def _footprint(self, access: form.Load | form.Store) -> Footprint:
        kind: Any = (access.result if isinstance(access, form.Load) else access.value).kind
        first, slope = self._line(access.pointer)
        return Footprint(first, (slope,), kind.itemsize)

    def run_as_nest(self) -> tuple[Value, ...]:
        """Emits the test and the nest, and returns where the loop starts."""
        b = self.b
        for statement in self.trip:
            if isinstance(statement, form.Check):
                self._require(statement.failed, False)
        footprints = {s: self._footprint(s) for s in self.trip if isinstance(s, form.Load | form.Store)}
        for store, written in footprints.items():
            if isinstance(store, form.Store):
                self.guards.append(b.ne(written.strides[0], 0))
                for other in dict.fromkeys(footprints.values()):
                    if other != written and b.buffers[other.pointer].may_overlap(b.buffers[written.pointer]):
                        self.guards.append(is_harmless(b, (self.count,), other, written))
        if (safe := b.all(*self.guards)) is b.false:
            raise _Irregular
        return tuple(b.branch(safe, lambda: self._nest(footprints), lambda: [self.start]))

    def _nest(self, footprints: dict[Any, Footprint]) -> list[Value]:
        b = self.b
        with arrays.nest_over(b, (self.count,), (0,)) as point:
            values = {self.counter: b.add(self.start, arrays.position(b, self.count, point[0]))}

            def array(access: Any, value: Value) -> arrays.Array:
                kind: Any = value.kind
                return arrays.Array(kind, (self.count,), footprints[access].strides, footprints[access].pointer)

            for statement in self.trip:
                if isinstance(statement, form.Load):
                    (values[statement.result],) = arrays.read(b, array(statement, statement.result), point)
                elif isinstance(statement, form.Store):
                    stored = values.get(statement.value, statement.value)
                    arrays.write(b, array(statement, stored), point, (stored,))
                elif isinstance(statement, Compute) and statement.op != "offset":
                    args = (values.get(arg, arg) for arg in statement.args)
                    values[statement.result] = b.compute(statement.op, *args, kind=statement.result.kind)
        return [self.stop]

"""Tells ahead of a loop, from the ranges of its counters, whether a check could fail, and whether it is brief."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from anfray.kernels import loop_ir
from anfray.kernels.builder import LoopBuilder
from anfray.kernels.facts import INT64
from anfray.kernels.loop_ir import Compute, Value
from anfray.kernels.nests import Nest, defines, inner_blocks
from anfray.kernels.passes.loops import items
from anfray.kernels.ranges import Range, range_of

_Bounds = tuple[Value, Value]  # The least and the most.
MUCH = 1000
_EFFORT = 200  # Values that are looked at for one condition.


class Foresight:
    """It emits two conditions. Either may be true though nothing happens, but never the other way round."""

    def __init__(self, b: LoopBuilder, loop: loop_ir.Loop) -> None:
        self.b = b
        self.may_fail: Value = b.false
        self.may_give_up: Value = b.false  # See `loop_ir.Sharing`.
        self._definitions: dict[Value, Any] = {}
        for item in items(loop):
            self._definitions |= dict.fromkeys((*defines(item), *getattr(item, "parameters", ())), item)
        self._counters: dict[Value, Range] = {}  # Those whose trips enclose the statement at hand.
        self._wraps: list[Value] = []  # If one of these holds, the bounds for the condition at hand are wrong.
        self._effort = 0
        self.work = self._statement(loop)  # Roughly the statements that are run, as long as that is below `MUCH`.
        if any(isinstance(item, loop_ir.Check) and not item.is_remote for item in items(loop)):
            self.may_fail = b.any(self.may_fail, self.may_give_up)  # Nothing is known of what follows a big int.

    def _block(self, statements: Sequence[Any]) -> Value:
        return functools.reduce(self.b.add, map(self._statement, statements), self.b.zero)

    def _statement(self, statement: Any) -> Value:
        """Returns its work."""
        b = self.b
        if isinstance(statement, loop_ir.Check) and not statement.is_remote:
            self.may_fail = b.any(self.may_fail, self._may_hold(statement.failed))
        elif isinstance(statement, loop_ir.Exact):
            self.may_give_up = b.any(self.may_give_up, self._may_hold(statement.needed))
        elif isinstance(statement, loop_ir.Callback | loop_ir.Call):
            self.may_fail = self.may_give_up = b.true
        elif isinstance(statement, loop_ir.Loop) and (counted := range_of(statement)):
            self._counters[counted.counter], self._effort = counted, _EFFORT
            bounds, work = self._bounds(counted.counter), self._block(counted.trip.statements)
            del self._counters[counted.counter]
            self._block([*counted.test.otherwise.statements, *statement.body.statements[len(counted.header) + 1 :]])
            trips = b.min(b.max(b.sub(bounds[1], bounds[0]), 0), MUCH) if bounds else MUCH
            return b.min(b.mul(b.add(trips, 1), work), MUCH)
        work = self._block([each for block in inner_blocks(statement) for each in block.statements])
        is_heavy = isinstance(statement, loop_ir.Loop | loop_ir.Call | loop_ir.Routine | Nest)
        return b.add(work, MUCH if is_heavy else 1)

    def _may_hold(self, condition: Value) -> Value:
        self._wraps, self._effort = [], _EFFORT
        return self.b.any(self._may_be(condition, True), *self._wraps)

    def _computed(self, value: Value) -> tuple[Value, str, tuple[Value, ...]]:
        """The value as long as no trip has given up, and how a trip computes that: "" if it does not change."""
        while isinstance(definition := self._definitions.get(value), loop_ir.Exact):
            value = definition.usual[definition.results.index(value)]
        self._effort -= 1
        if isinstance(definition, Compute) and self._effort > 0:
            return value, definition.op, definition.args
        return value, "" if definition is None else "unknown", ()

    def _may_be(self, condition: Value, truth: bool) -> Value:
        b, (condition, op, args) = self.b, self._computed(condition)
        if not op:
            return condition if truth else b.not_(condition)
        if op == "not":
            return self._may_be(args[0], not truth)
        if op in ("and", "or"):
            return (b.all if (op == "and") == truth else b.any)(*(self._may_be(arg, truth) for arg in args))
        if op == "lt" and not truth and args[0].kind == "uint64":  # A bounds check, as one unsigned comparison.
            index, length = (self._bounds(self._signed(arg)) for arg in args)
            return b.any(b.lt(index[0], 0), b.not_(b.lt(index[1], length[0]))) if index and length else b.true
        if op not in ("lt", "eq", "add_overflows", "sub_overflows", "mul_overflows"):
            return b.true
        x, y = map(self._bounds, args)
        if x is None or y is None:
            return b.true
        if op == "lt":
            return b.lt(x[0], y[1]) if truth else b.not_(b.lt(x[1], y[0]))
        if op == "eq":
            return b.not_(
                b.any(b.lt(x[1], y[0]), b.lt(y[1], x[0])) if truth else b.all(b.eq(*x), b.eq(*y), b.eq(x[0], y[0]))
            )
        return b.any(*(b.compute(op, *ends) for ends in _corners(op[:3], x, y))) if truth else b.true

    def _signed(self, value: Value) -> Value:
        value, op, args = self._computed(value)
        return args[0] if op == "cast" else value if op else self.b.compute("cast", value, kind=INT64)

    def _bounds(self, value: Value) -> _Bounds | None:
        b, (value, op, args) = self.b, self._computed(value)
        if value.kind is not INT64:
            return None
        if not op:
            return value, value
        if (counted := self._counters.get(value)) is not None:
            start, stop = self._bounds(counted.start), self._bounds(counted.stop)
            return (start[0], b.sub(stop[1], 1)) if start and stop else None
        if op not in ("add", "sub", "mul", "min", "max", "select"):
            return None
        x, y = map(self._bounds, args[-2:])
        if x is None or y is None:
            return None
        if op == "select":
            may_be_x, may_be_y = self._may_be(args[0], True), self._may_be(args[0], False)
            low, high = b.min(x[0], y[0]), b.max(x[1], y[1])
            return (
                b.select(may_be_x, b.select(may_be_y, low, x[0]), y[0]),
                b.select(may_be_x, b.select(may_be_y, high, x[1]), y[1]),
            )
        corners = _corners(op, x, y)
        if op not in ("min", "max"):
            self._wraps += (b.compute(f"{op}_overflows", *ends) for ends in corners)
        low, high, *others = (b.compute(op, *ends) for ends in corners)
        if others:
            low, high = b.min(b.min(low, high), b.min(*others)), b.max(b.max(low, high), b.max(*others))
        return low, high


def _corners(op: str, x: _Bounds, y: _Bounds) -> list[tuple[Value, Value]]:
    """The operands that give the extremes. If there are two pairs, the first gives the least."""
    if op == "mul":
        return [(first, second) for first in x for second in y]
    return list(zip(x, y[::-1] if op == "sub" else y, strict=True))

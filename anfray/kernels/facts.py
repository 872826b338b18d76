"""What is certain about values at the current point: ranges, orderings, and which values are equal."""

from __future__ import annotations

from typing import Any

import numpy as np

from anfray.ir.types import DTYPES
from anfray.kernels.loop_ir import Const, Kind, Value

Range = tuple[int, int]

KINDS: dict[Any, Any] = {dtype: dtype for dtype in DTYPES}  # One object per dtype, so that kinds compare by identity.
BOOL, INT64 = KINDS[np.dtype("bool")], KINDS[np.dtype("int64")]
LIMITS: dict[Kind, Range] = {d: (int(np.iinfo(d).min), int(np.iinfo(d).max)) for d in DTYPES if d.kind in "iu"}
MAX_DIM = 2**62
MAX_ITEMS = 2**56  # Of a container. Each takes memory, where an array's axis may be broadcast.

_ORDERINGS_KEPT = 4
_MISSING = object()


class Facts:
    """Whatever is learnt after `mark` is forgotten by `rewind`, so facts follow the nesting of the code."""

    def __init__(self) -> None:
        self.ages: dict[Value, int] = {}
        self.definitions: dict[Value, tuple[str, tuple[Value, ...]]] = {}
        self.computed: dict[Any, Value] = {}  # Value numbering.
        self.exact: dict[Any, tuple[Value, ...]] = {}  # Likewise, for the results of Exact statements.
        self.ranges: dict[Value, Range] = {}
        self._equals: dict[Value, Value] = {}
        self._ceilings: dict[Value, tuple[tuple[Value, int], ...]] = {}  # x: (y, c) says that x <= y + c.
        self._log: list[tuple[dict[Any, Any], Any, Any]] = []

    def mark(self) -> int:
        return len(self._log)

    def rewind(self, mark: int) -> None:
        while len(self._log) > mark:
            table, key, old = self._log.pop()
            if old is _MISSING:
                del table[key]
            else:
                table[key] = old

    def learn(self, table: dict[Any, Any], key: Any, value: Any) -> None:
        self._log.append((table, key, table.get(key, _MISSING)))
        table[key] = value

    def resolve(self, value: Value) -> Value:
        """The constant, or else the oldest value, that this one is known to equal."""
        while (equal := self._equals.get(value)) is not None:
            value = equal
        return value

    def equate(self, x: Value, y: Value) -> None:
        kept, replaced = sorted((self.resolve(x), self.resolve(y)), key=lambda value: self.ages.get(value, -1))
        if kept is not replaced and not isinstance(replaced, Const):
            if kept.kind in LIMITS:
                self.narrow(kept, *self.range(replaced))
            self.learn(self._equals, replaced, kept)

    def operands(self, value: Value, op: str) -> tuple[Value, ...] | None:
        """The arguments of `value`, if it was computed by `op`."""
        definition = self.definitions.get(value)
        return definition[1] if definition is not None and definition[0] == op else None

    def _own_range(self, value: Value) -> Range:
        if isinstance(value, Const):
            return value.value, value.value
        return self.ranges.get(value) or LIMITS[value.kind]

    def _affine(self, value: Value) -> tuple[Value, int]:
        """The value as another plus a constant, where that sum does not wrap."""
        args = self.operands(value, "add")
        if args is not None and isinstance(args[1], Const):
            base, shift = self.resolve(args[0]), args[1].value
            (low, high), (least, most) = self._own_range(base), LIMITS[value.kind]
            if least <= low + shift and high + shift <= most:
                return base, shift
        return value, 0

    def range(self, value: Value) -> Range:
        base, shift = self._affine(value)
        low, high = self._own_range(base)
        return low + shift, high + shift

    def narrow(self, value: Value, low: int, high: int) -> None:
        base, shift = self._affine(value)
        old = self._own_range(base)
        new = max(old[0], low - shift), min(old[1], high - shift)
        if new != old and new[0] <= new[1]:
            self.learn(self.ranges, base, new)

    def order(self, x: Value, y: Value, slack: int) -> None:
        """Learn that x <= y + slack."""
        (x_low, x_high), (y_low, y_high) = self.range(x), self.range(y)
        self.narrow(x, x_low, y_high + slack)
        self.narrow(y, x_low - slack, y_high)
        if x_low != x_high and y_low != y_high:
            (x, x_shift), (y, y_shift) = self._affine(x), self._affine(y)
            ceiling = (y, slack + y_shift - x_shift)
            self.learn(self._ceilings, x, (ceiling, *self._ceilings.get(x, ()))[:_ORDERINGS_KEPT])

    def at_most(self, x: Value, y: Value, slack: int, depth: int = 3) -> bool:
        """Whether x <= y + slack is certain."""
        if self.range(x)[1] <= self.range(y)[0] + slack:
            return True
        (x, x_shift), (y, y_shift) = self._affine(x), self._affine(y)
        slack += y_shift - x_shift
        if x is y:
            return slack >= 0
        ceilings = self._ceilings.get(x, ()) if depth else ()
        return any(self.at_most(self.resolve(top), y, slack - gap, depth - 1) for top, gap in ceilings)

    def unwrapped_range(self, op: str, args: tuple[Value, ...]) -> Range | None:
        """The range of an integer operation's result, if integers had no limits."""
        if op == "select":
            args = args[1:]
        if args[0].kind not in LIMITS:
            return (0, 1) if args[0].kind is BOOL else None
        low, high = self.range(args[0])
        if len(args) == 1:
            return {"cast": (low, high), "neg": (-high, -low)}.get(op)
        least, most = self.range(args[1])
        match op:
            case "add":
                return low + least, high + most
            case "sub":
                return low - most, high - least
            case "mul":
                corners = (low * least, low * most, high * least, high * most)
                return min(corners), max(corners)
            case "select":
                return min(low, least), max(high, most)
            case "min":
                return min(low, least), min(high, most)
            case "max":
                return max(low, least), max(high, most)
            case "and" if least >= 0:
                return 0, most
            case "shr" if least == most >= 0:
                return low >> least, high >> least
            case "quot" if least > 0:
                return min(0, -(-low // least)), max(0, high // least)
            case "rem" if least > 0:
                return 0 if low >= 0 else 1 - most, most - 1
        return None

"""Constant folding and algebra for `Compute`. No rule changes a bit of any result, floats included."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from anfray.kernels.facts import BOOL, LIMITS
from anfray.kernels.loop_ir import Const, Value

if TYPE_CHECKING:
    from anfray.kernels.builder import LoopBuilder

COMMUTATIVE = frozenset(("add", "mul", "and", "or", "xor", "eq", "min", "max", "add_overflows", "mul_overflows"))


def _quot(x: int, y: int) -> int:
    return abs(x) // abs(y) * (1 if (x < 0) == (y < 0) else -1)


_SHARED: dict[str, Callable[..., Any]] = {
    name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "eq", "lt", "le", "xor")
}
ON_INTEGERS: dict[str, Callable[..., Any]] = _SHARED | {
    "and": operator.and_,
    "or": operator.or_,
    "not": operator.invert,
    "shl": operator.lshift,
    "shr": operator.rshift,
    "min": min,
    "max": max,
    "quot": _quot,
    "rem": lambda x, y: x - y * _quot(x, y),
}
_ON_FLOATS: dict[str, Callable[..., Any]] = _SHARED | {
    "div": operator.truediv,
    "abs": abs,
    **{name: getattr(np, name) for name in ("sqrt", "floor", "ceil", "trunc", "rint", "copysign")},
}


def fold(op: str, args: tuple[Any, ...], kind: Any) -> Any:
    """The result for constant arguments, before it is wrapped to its kind, or None."""
    source, values = args[0].kind, [arg.value for arg in args]
    if values[0] is None:
        return None
    if op == "cast" or source.kind == "f":
        with np.errstate(all="ignore"):
            numbers = map(source.type, values)
            if op == "cast":
                return next(numbers).astype(kind).item()
            return _ON_FLOATS[op](*numbers).item() if op in _ON_FLOATS else None
    if op == "not" and source is BOOL:
        return not values[0]
    return ON_INTEGERS[op](*values) if op in ON_INTEGERS else None


def simplify(b: LoopBuilder, op: str, args: tuple[Value, ...], kind: Any) -> Value | None:
    """A simpler value for the same result. A commutative operation has its constant last."""
    x = args[0]
    if op == "select":
        return _select(b, *args)
    if op in ("cast", "bitcast"):
        return x if x.kind is kind else None
    if op == "not":
        return (b.facts.operands(x, "not") or [None])[0]
    if len(args) != 2:
        return None
    y = args[1]
    if op == "offset":
        return x if isinstance(y, Const) and y.value == 0 else None
    if x.kind in LIMITS:
        return _compare(b, op, x, y) if kind is BOOL else _on_integers(b, op, x, y)
    if x.kind is BOOL:
        return _on_bools(b, op, x, y)
    if op == "div" and isinstance(y, Const) and abs(math.frexp(y.value)[0]) == 0.5 and 2**-100 < abs(y.value) < 2**100:
        return b.compute("mul", x, b.constant(1 / y.value, kind))
    return None


def _select(b: LoopBuilder, condition: Value, x: Value, y: Value) -> Value | None:
    if isinstance(condition, Const):
        return x if condition.value else y
    if x is y:
        return x
    if (negated := b.facts.operands(condition, "not")) is not None:
        return b.select(negated[0], y, x)
    if x.kind is BOOL and isinstance(y, Const):
        return b.compute("or", b.not_(condition), x) if y.value else b.compute("and", condition, x)
    if x.kind is BOOL and isinstance(x, Const):
        return b.compute("or", condition, y) if x.value else b.compute("and", b.not_(condition), y)
    compared = b.facts.operands(condition, "lt")
    if x.kind in LIMITS and compared in ((x, y), (y, x)):
        return b.compute("min" if compared == (x, y) else "max", x, y)
    return None


def _on_bools(b: LoopBuilder, op: str, x: Value, y: Value) -> Value | None:
    if op in ("and", "or") and x is y:
        return x
    if not isinstance(y, Const):
        return None
    if op in ("and", "or"):
        return x if y.value == (op == "and") else y
    if op in ("eq", "xor"):
        return x if y.value == (op == "eq") else b.not_(x)
    return None


def _compare(b: LoopBuilder, op: str, x: Value, y: Value) -> Value | None:
    facts = b.facts
    if op == "lt":
        if facts.at_most(x, y, -1):
            return b.true
        return b.false if facts.at_most(y, x, 0) else None
    if op == "eq":
        if x is y:
            return b.true
        return b.false if facts.at_most(x, y, -1) or facts.at_most(y, x, -1) else None
    # An overflow test. Beside a constant it becomes comparisons, which then tell the range of the other operand.
    op = op.removesuffix("_overflows")
    (low, high), (least, most) = facts.unwrapped_range(op, (x, y)) or (0, 0), LIMITS[x.kind]
    if least <= low and high <= most:
        return b.false
    if not isinstance(y, Const):
        return None
    if op == "mul":
        bottom, top = sorted((_quot(least, y.value), _quot(most, y.value)))
    else:
        shift = y.value if op == "add" else -y.value
        bottom, top = least - shift, most - shift
    return b.compute("or", b.lt(x, max(bottom, least)), b.lt(min(top, most), x))


def _on_integers(b: LoopBuilder, op: str, x: Value, y: Value) -> Value | None:
    if op in ("min", "max"):
        for small, large in ((x, y), (y, x)):
            if b.facts.at_most(small, large, 0):
                return small if op == "min" else large
        return None
    if op == "sub":
        (x_base, x_shift), (y_base, y_shift) = _split(b, x), _split(b, y)
        if x_base is y_base:
            return b.constant(x_shift - y_shift, x.kind)
    if not isinstance(y, Const):
        return None
    number = y.value
    if op == "sub":
        return b.compute("add", x, b.constant(-number, x.kind))
    if number == 0 and op in ("add", "or", "xor", "shl", "shr", "mul", "and"):
        return y if op in ("mul", "and") else x
    if number == 1 and op in ("mul", "quot", "rem"):
        return b.constant(0, x.kind) if op == "rem" else x
    if op in ("add", "mul") and (inner := b.facts.operands(x, op)) is not None and isinstance(inner[1], Const):
        return b.compute(op, inner[0], b.compute(op, inner[1], y))
    return None


def _split(b: LoopBuilder, value: Value) -> tuple[Value, int]:
    args = b.facts.operands(value, "add")
    return (args[0], args[1].value) if args is not None and isinstance(args[1], Const) else (value, 0)

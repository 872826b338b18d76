"""Python's own arithmetic on bool, int, float and complex, and conversions between scalars."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from anfray.ir.types import BOOL, FLOAT, INT, ScalarType
from anfray.ops.operation import Operation, always, never

INT_MIN, INT_MAX = -(2**63), 2**63 - 1
INT_OVERFLOW = "int result does not fit in 64 bits"
COMPLEX_POWER = "a negative float to a fractional power is complex: convert the base with complex() first"


def fit_int(value: Any) -> Any:
    if type(value) is int and not INT_MIN <= value <= INT_MAX:
        raise OverflowError(INT_OVERFLOW)
    return value


def _same(x: ScalarType, *others: ScalarType) -> ScalarType:
    return x


def _on_ints(x: ScalarType, *others: ScalarType) -> bool:
    return x == INT


def _define(
    name: str, arity: int, run: Callable[..., Any], infer: Callable[..., ScalarType], may_raise: Callable[..., bool]
) -> Operation:
    return Operation(name, arity, infer, lambda *values: fit_int(run(*values)), may_raise)


def _power(base: Any, exponent: Any) -> Any:
    if type(base) is int and abs(base) > 1 and exponent >= 64:
        raise OverflowError(INT_OVERFLOW)
    result = base**exponent
    if type(base) is float and type(result) is complex:
        raise ValueError(COMPLEX_POWER)
    return result


def _left_shift(x: int, count: int) -> int:
    return x << min(count, 64)


# Both operands have one type: int, float or complex. The bitwise ones take two bools as well.
add = _define("py_add", 2, operator.add, _same, _on_ints)
sub = _define("py_sub", 2, operator.sub, _same, _on_ints)
mul = _define("py_mul", 2, operator.mul, _same, _on_ints)
truediv = _define("py_truediv", 2, operator.truediv, lambda x, y: FLOAT if x == INT else x, always)
floordiv = _define("py_floordiv", 2, operator.floordiv, _same, always)
mod = _define("py_mod", 2, operator.mod, _same, always)
power = _define("py_pow", 2, _power, _same, always)  # An int exponent is never negative.
lshift = _define("py_lshift", 2, _left_shift, _same, always)
rshift = _define("py_rshift", 2, operator.rshift, _same, always)
and_ = _define("py_and", 2, operator.and_, _same, never)
or_ = _define("py_or", 2, operator.or_, _same, never)
xor = _define("py_xor", 2, operator.xor, _same, never)
neg = _define("py_neg", 1, operator.neg, _same, _on_ints)
invert = _define("py_invert", 1, operator.invert, _same, never)
absolute = _define("py_abs", 1, abs, lambda x: INT if x == INT else FLOAT, lambda x: x != FLOAT)
not_ = _define("py_not", 1, operator.not_, _same, never)  # Of a bool.

# An int may also be compared with a float, exactly.
eq, ne, lt, le, gt, ge = (
    _define(f"py_{name}", 2, getattr(operator, name), lambda x, y: BOOL, never)
    for name in ("eq", "ne", "lt", "le", "gt", "ge")
)

# The number of values in range(start, stop, step).
range_length = _define("range_length", 3, lambda start, stop, step: len(range(start, stop, step)), _same, always)

# select(bool, x, y), for two scalars of any one type.
select = Operation("select", 3, lambda condition, x, y: x, lambda condition, x, y: x if condition else y)


def _part(name: str) -> Operation:
    return Operation(
        f"scalar_{name}", 1, lambda x: replace(x, dtype=np.finfo(x.dtype).dtype), operator.attrgetter(name)
    )


# Of a complex scalar, Python's or NumPy's.
real, imag = _part("real"), _part("imag")


def _run_convert(value: Any, *, to: ScalarType) -> Any:
    if to.dtype.kind in "iu":
        value = int(value)
        if not to.python and not np.iinfo(to.dtype).min <= value <= np.iinfo(to.dtype).max:
            raise OverflowError(f"Python integer {value} out of bounds for {to.dtype}")
    return fit_int(to.cls(value))


def _convert_may_raise(source: ScalarType, *, to: ScalarType) -> bool:
    return to.dtype.kind in "iu" and not np.can_cast(source.dtype, to.dtype)


# Any scalar as another, the way `int(x)` or `np.uint8(300)` does it: a float is truncated, NaN is a ValueError,
# and a value that an integer type cannot hold is an OverflowError. A complex converts only to a complex or a bool.
convert = Operation("convert", 1, lambda source, *, to: to, _run_convert, _convert_may_raise)

# The math module, from floats to a float, with its ValueError and OverflowError.
_UNARY_MATH = """
    sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh
    erf erfc gamma lgamma
"""
MATH: dict[Callable[..., float], Operation] = {
    getattr(math, name): Operation(f"math_{name}", arity, _same, getattr(math, name), always)
    for arity, names in ((1, _UNARY_MATH), (2, "pow atan2 fmod hypot"))
    for name in names.split()
}

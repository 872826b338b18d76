"""pow and hypot."""

from __future__ import annotations

from math import inf, nan

from anfray.backends.cpu.emitter import F32, F64, Value
from anfray.backends.cpu.math import exponential, libm, logarithm
from anfray.backends.cpu.math.floats import (
    at_least,
    at_most,
    by_width,
    fma,
    horner,
    magnitude,
    nearest_whole,
    polynomial,
    product,
    sqrt,
    with_sign,
)
from anfray.backends.cpu.math.polynomials import EXP2, SHORT_LOG2


def power(x: Value, y: Value) -> Value:
    size = magnitude(x)
    result = by_width(x, _single_power, _double_power)(size, y)
    result = (y.eq(0) | size.eq(1)).select(1, result)
    whole = _is_whole(y)
    result = (whole & ~_is_whole(y * 0.5)).select(with_sign(result, x), result)
    return ((x < 0) & (x > -inf) & ~whole).select(nan, result)


def hypot(x: Value, y: Value) -> Value:
    squares = fma(x, x, y * y)
    safe = (squares > by_width(x, 2.0**-100, 2.0**-960)) & (squares < inf)
    return libm.patched(sqrt(squares), ~safe & (x.ne(0) | y.ne(0)), "hypot", x, y)


def _is_whole(x: Value) -> Value:
    return x.function.intrinsic("rint", x).eq(x)


def _double_power(x: Value, y: Value) -> Value:
    log_high, log_low = logarithm.precise_log(x)
    high, low = product(y, log_high)
    return exponential.exp_of_sum(high, fma(y, log_low, low))


def _single_power(x: Value, y: Value) -> Value:
    """float64 has the bits that the logarithm needs, and the range that the result needs."""
    k, m = logarithm.split(x)
    wide = m.to(F64)
    s = (wide - 1) / (wide + 1)
    octaves = y.to(F64) * fma(s, polynomial(s * s, SHORT_LOG2), logarithm.with_limits(x, k).to(F64))
    octaves = at_most(at_least(octaves, -200), 200)
    n = nearest_whole(octaves)
    r = octaves - n.value
    return (fma(horner(r, EXP2[32]), r, 1) * n.power_of_two()).to(F32)

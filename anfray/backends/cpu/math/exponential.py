"""Exponentials and hyperbolic functions. Each splits its argument into n * ln(2) and a small rest, r."""

from __future__ import annotations

from anfray.backends.cpu.codegen.emitter import LlvmValue
from anfray.backends.cpu.math import floats, libm

EXP, EXP2, EXPM1, LN2, LOG2_E, X_COTH = floats.fitted("EXP", "EXP2", "EXPM1", "LN2", "LOG2_E", "X_COTH")


def exp(x: LlvmValue) -> LlvmValue:
    n, r = _split(_saturated(x))
    return n.scale(floats.fma(floats.fma(floats.polynomial(r, EXP), r, 1), r, 1))


def exp_of_sum(high: LlvmValue, low: LlvmValue) -> LlvmValue:
    """exp(high + low), for a tiny `low`. The error before the last rounding is small, so exact results are exact."""
    bounded = _saturated(high)
    ln2 = LN2[high.type.bits]
    n = floats.nearest_whole(bounded, LOG2_E[high.type.bits][0])
    r = floats.fma(n.value, -ln2[0], bounded)
    r_low = floats.fma(n.value, -ln2[1], bounded.eq(high).select(low, 0))
    head, tail = floats.ordered_sum(r.like(1), r)
    tail = floats.fma(r * r, floats.polynomial(r, EXP), tail)
    return n.scale(head + floats.fma(r_low, head + tail, tail))


def exp2(x: LlvmValue) -> LlvmValue:
    limit = floats.by_width(x, 160, 1100)
    x = floats.at_most(floats.at_least(x, -limit), limit)
    n = floats.nearest_whole(x)
    r = x - n.value
    return n.scale(floats.fma(floats.polynomial(r, EXP2), r, 1))


def expm1(x: LlvmValue) -> LlvmValue:
    result = floats.with_sign(_moderate_expm1(floats.at_least(x, -40)), x)
    return libm.patched(result, _nearly_overflows(x), "expm1", x)


def sinh(x: LlvmValue) -> LlvmValue:
    size = floats.magnitude(x)
    growth = _moderate_expm1(size)
    result = floats.with_sign((growth + growth / (growth + 1)) * 0.5, x)
    return libm.patched(result, _nearly_overflows(size), "sinh", x)


def cosh(x: LlvmValue) -> LlvmValue:
    size = floats.magnitude(x)
    growth = exp(size)
    return libm.patched(floats.fma(growth, 0.5, 0.5 / growth), _nearly_overflows(size), "cosh", x)


def tanh(x: LlvmValue) -> LlvmValue:
    """One division, and no cancellation near 0.

    With x = n ln(2) / 2 + r and u = r coth(r) - r, exp(2r) is 1 + 2r / u. So tanh(x) is top / (top + u), where
    top = (s - 1) u / 2 + s r and s = 2^n. An error in r fades as x grows, so one part of ln(2) is enough.
    """
    bits = x.type.bits
    size = floats.at_most(floats.magnitude(x), floats.by_width(x, 10, 20))
    n = floats.nearest_whole(size, 2 * LOG2_E[bits][0])
    r = floats.fma(n.value, -LN2[bits][0] / 2, size)
    s, square = n.power_of_two(), r * r
    half_coth = {bits: tuple(coefficient / 2 for coefficient in X_COTH[bits])}
    half_u = floats.fma(square, floats.polynomial(square, half_coth), floats.fma(r, -0.5, 0.5))
    top = floats.fma(s - 1, half_u, s * r)
    return floats.with_sign(top / floats.fma(half_u, 2, top), x)


def _saturated(x: LlvmValue) -> LlvmValue:
    """Beyond these bounds, exp(x) is 0 or infinite."""
    limit = floats.by_width(x, 110, 750)
    return floats.at_most(floats.at_least(x, -limit), limit)


def _nearly_overflows(x: LlvmValue) -> LlvmValue:
    return x > floats.by_width(x, 88, 709)


def _split(x: LlvmValue) -> tuple[floats.Whole, LlvmValue]:
    ln2 = LN2[x.type.bits]
    n = floats.nearest_whole(x, LOG2_E[x.type.bits][0])
    return n, floats.fma(n.value, -ln2[1], floats.fma(n.value, -ln2[0], x))


def _moderate_expm1(x: LlvmValue) -> LlvmValue:
    n, r = _split(x)
    s = n.power_of_two()
    return floats.fma(s, floats.fma(r * r, floats.polynomial(r, EXPM1), r), s - 1)

"""Trigonometric functions and their inverses."""

from __future__ import annotations

from anfray.backends.cpu.codegen.emitter import LlvmValue
from anfray.backends.cpu.math import floats, libm

ASIN, ATAN, COS, HALF_PI, SIN, X_COT = floats.fitted("ASIN", "ATAN", "COS", "HALF_PI", "SIN", "X_COT")


def sin(x: LlvmValue) -> LlvmValue:
    quadrant, r = _split(floats.magnitude(x))
    return libm.patched(_times_sign(_sine(quadrant, r), floats.bits_of(x)), _is_huge(x), "sin", x)


def cos(x: LlvmValue) -> LlvmValue:
    quadrant, r = _split(floats.magnitude(x))
    return libm.patched(_sine(quadrant + 1, r), _is_huge(x), "cos", x)


def tan(x: LlvmValue) -> LlvmValue:
    quadrant, r = _split(floats.magnitude(x))
    square = r * r
    r_cot_r = floats.fma(square, floats.polynomial(square, X_COT), 1)
    odd = (quadrant & 1).ne(0)
    result = odd.select(-r_cot_r, r) / odd.select(r, r_cot_r)
    return libm.patched(_times_sign(result, floats.bits_of(x)), _is_huge(x), "tan", x)


def asin(x: LlvmValue) -> LlvmValue:
    steep, angle = _small_asin(floats.magnitude(x))
    return floats.with_sign(steep.select(_quarter_turns_less(x.like(1), angle + angle), angle), x)


def acos(x: LlvmValue) -> LlvmValue:
    steep, angle = _small_asin(floats.magnitude(x))
    turns = steep.select((x < 0).select(x.like(2), 0), 1)
    return _quarter_turns_less(turns, floats.with_sign(steep.select(angle + angle, angle), steep.select(-x, x)))


def atan(x: LlvmValue) -> LlvmValue:
    size = floats.magnitude(x)
    steep = size > 1
    angle = _odd_series(steep.select(1 / size, size), ATAN)
    return floats.with_sign(steep.select(_quarter_turns_less(x.like(1), angle), angle), x)


def atan2(y: LlvmValue, x: LlvmValue) -> LlvmValue:
    rise, run = floats.magnitude(y), floats.magnitude(x)
    steep, leftward = rise > run, floats.is_negative(x)
    slope = steep.select(run, rise) / steep.select(rise, run)
    slope = rise.eq(run).select(rise.eq(0).select(rise, 1), slope)  # Two zeros, or two infinities.
    angle = _odd_series(slope, ATAN)
    turns = steep.select(1, leftward.select(x.like(2), 0))
    return floats.with_sign(_quarter_turns_less(turns, (steep ^ leftward).select(angle, -angle)), y)


def _split(x: LlvmValue) -> tuple[LlvmValue, LlvmValue]:
    """x as n quarter turns and a rest. Only the last two bits of n are given."""
    n = floats.nearest_whole(x, 1 / HALF_PI[64][0])
    for part in HALF_PI[x.type.bits]:
        x = floats.fma(n.value, -part, x)
    return n.bits + 1, x  # The bias is one short of a multiple of 4.


def _is_huge(x: LlvmValue) -> LlvmValue:
    """Here three parts of pi are too few."""
    return floats.magnitude(x) > floats.by_width(x, 2.0**17, 2.0**40)


def _sine(quadrant: LlvmValue, r: LlvmValue) -> LlvmValue:
    square = r * r
    unsigned = (quadrant & 1).ne(0).select(floats.fma(square, floats.polynomial(square, COS), 1), _odd_series(r, SIN))
    return _times_sign(unsigned, quadrant << (r.type.bits - 2))


def _times_sign(x: LlvmValue, bits: LlvmValue) -> LlvmValue:
    """-x where the top one of `bits` is set."""
    return floats.from_bits(floats.bits_of(x) ^ (bits & (1 << (x.type.bits - 1))))


def _odd_series(x: LlvmValue, table: floats.ByWidth) -> LlvmValue:
    square = x * x
    return floats.fma(x * square, floats.polynomial(square, table), x)


def _small_asin(x: LlvmValue) -> tuple[LlvmValue, LlvmValue]:
    """Whether x is over 1/2; and half of acos(x) if so, else asin(x)."""
    steep = x > 0.5
    square = steep.select(floats.fma(x, -0.5, 0.5), x * x)
    root = steep.select(floats.sqrt(square), x)
    return steep, floats.fma(root * square, floats.polynomial(square, ASIN), root)


def _quarter_turns_less(turns: LlvmValue, angle: LlvmValue) -> LlvmValue:
    half_pi = HALF_PI[angle.type.bits]
    return floats.fma(turns, half_pi[0], floats.fma(turns, half_pi[1], -angle))

"""Logarithms and inverse hyperbolic functions.

Each splits its argument into 2^k * m with m near 1. Then log(m) is 2 atanh(s), where s is (m - 1) / (m + 1).
"""

from __future__ import annotations

from math import inf, nan

from anfray.backends.cpu.codegen.emitter import LlvmValue
from anfray.backends.cpu.math import floats, libm

ATANH, ATANH_TAIL, LN2, LOG2_E, LOG10_2, LOG10_E, TWO_THIRDS = floats.fitted(
    "ATANH", "ATANH_TAIL", "LN2", "LOG2_E", "LOG10_2", "LOG10_E", "TWO_THIRDS"
)


def log(x: LlvmValue) -> LlvmValue:
    k, m = split(x)
    return with_limits(x, _natural(k, m - 1))


def log2(x: LlvmValue) -> LlvmValue:
    k, m = split(x)
    return with_limits(x, k + _scaled_log1p(m - 1, LOG2_E[x.type.bits], x.like(-0.0)))


def log10(x: LlvmValue) -> LlvmValue:
    k, m = split(x)
    per_octave = LOG10_2[x.type.bits]
    return with_limits(x, floats.fma(k, per_octave[0], _scaled_log1p(m - 1, LOG10_E[x.type.bits], k * per_octave[1])))


def log1p(x: LlvmValue) -> LlvmValue:
    rounded = x + 1
    k, m = split_normal(rounded)
    near_zero = k.eq(0)
    lost = near_zero.select(0, (x - (rounded - 1)) / rounded)
    return with_limits(rounded, floats.with_sign(_natural(k, near_zero.select(x, m - 1), lost), x))


def asinh(x: LlvmValue) -> LlvmValue:
    size, square = floats.magnitude(x), x * x
    result = floats.with_sign(log1p(size + square / (1 + floats.sqrt(floats.fma(x, x, 1)))), x)
    return libm.patched(result, _square_overflows(size), "asinh", x)


def acosh(x: LlvmValue) -> LlvmValue:
    excess = (x < 1).select(nan, x - 1)
    result = log1p(excess + floats.sqrt(floats.fma(excess, excess, excess + excess)))
    return libm.patched(result, _square_overflows(x), "acosh", x)


def atanh(x: LlvmValue) -> LlvmValue:
    size = floats.magnitude(x)
    return floats.with_sign(log1p((size + size) / (1 - size)) * 0.5, x)


def precise_log(k: LlvmValue, m: LlvmValue) -> tuple[LlvmValue, LlvmValue]:
    """log(2^k * m) as a sum of two floats, which is good to ten bits more than one."""
    ln2, two_thirds = LN2[m.type.bits], TWO_THIRDS[m.type.bits]
    above, below = m - 1, m + 1
    inverse = 1 / below
    s = above * inverse
    s_low = floats.fma(-s, m - (below - 1), floats.fma(-s, below, above)) * inverse

    square, square_low = floats.product(s, s)
    cube, cube_low = floats.product(square, s)
    third, third_low = floats.product(cube, two_thirds[0])
    third_low = floats.fma(
        floats.fma(square_low, s, cube_low), two_thirds[0], floats.fma(cube, two_thirds[1], third_low)
    )
    slope = floats.fma(floats.fma(square, 2, 2), square, 2)  # Of 2 atanh at s.

    series, series_low = floats.ordered_sum(s + s, third)
    octaves, octaves_low = floats.product(k, ln2[0])
    high, low = floats.ordered_sum(octaves, series)
    low = (low + floats.fma(k, ln2[1], octaves_low)) + (series_low + floats.fma(s_low, slope, third_low))
    return floats.ordered_sum(high, floats.fma(cube * square, floats.polynomial(square, ATANH_TAIL), low))


def split(x: LlvmValue) -> tuple[LlvmValue, LlvmValue]:
    """k and m, for a positive and finite x."""
    fraction_bits, bias = floats.format_of(x)
    subnormal = x < 2.0 ** (1 - bias)
    k, m = split_normal(subnormal.select(x * 2.0**fraction_bits, x))
    return subnormal.select(k - fraction_bits, k), m


def with_limits(x: LlvmValue, logarithm: LlvmValue) -> LlvmValue:
    """The logarithm of any x, given that of a positive and finite one."""
    return (x > 0).select(x.eq(inf).select(x, logarithm), x.eq(0).select(x.like(-inf), nan))


def split_normal(x: LlvmValue) -> tuple[LlvmValue, LlvmValue]:
    fraction_bits, bias = floats.format_of(x)
    one = bias << fraction_bits
    lowest = one - round((2 - 2**0.5) * 2**fraction_bits)  # The bits of the least m, which is the square root of 1/2.
    carried = floats.bits_of(x) + (one - lowest)
    # The exponent becomes the last bits of a float: most processors cannot convert a vector of int64.
    k = floats.from_bits((carried >> fraction_bits) | ((bias + fraction_bits) << fraction_bits)) - (
        2**fraction_bits + bias
    )
    return k, floats.from_bits((carried & ((1 << fraction_bits) - 1)) + lowest)


def _shortfall(f: LlvmValue) -> tuple[LlvmValue, LlvmValue]:
    """Two factors whose product is log(1 + f) - f. The rounding of s matters little, as 2s = f - s f."""
    s = f / (f + 2)
    square = s * s
    return s, floats.fma(square, floats.polynomial(square, ATANH), -f)


def _natural(k: LlvmValue, f: LlvmValue, extra: LlvmValue | None = None) -> LlvmValue:
    """k ln(2) + log(1 + f) + extra."""
    ln2 = LN2[k.type.bits]
    low = k * ln2[1] if extra is None else floats.fma(k, ln2[1], extra)
    return floats.fma(k, ln2[0], f + floats.fma(*_shortfall(f), low))


def _scaled_log1p(f: LlvmValue, factor: tuple[float, ...], extra: LlvmValue) -> LlvmValue:
    s, slope = _shortfall(f)
    return floats.fma(f, factor[0], floats.fma(s * slope, factor[0], floats.fma(f, factor[1], extra)))


def _square_overflows(x: LlvmValue) -> LlvmValue:
    return x > floats.by_width(x, 2.0**63, 2.0**511)

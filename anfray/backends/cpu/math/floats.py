"""The small steps that the vector functions share."""

from __future__ import annotations

import json
from pathlib import Path
from typing import NamedTuple, TypeVar

from anfray.backends.cpu import host
from anfray.backends.cpu.codegen.emitter import LlvmValue, Operand
from anfray.backends.cpu.codegen.types import I32, Type

_T = TypeVar("_T")
_LONGEST_CHAIN = 8  # A longer polynomial waits on its own latency, so it is evaluated as two interleaved halves.


class Format(NamedTuple):
    fraction_bits: int
    bias: int


ByWidth = dict[int, tuple[float, ...]]  # Coefficients, lowest first, by the width of the float.


def fitted(*names: str) -> list[ByWidth]:
    """From polynomials.json, which scripts/fit_polynomials.py writes. It says what each one approximates."""
    table = json.loads(Path(__file__).with_name("polynomials.json").read_text())
    return [{bits: tuple(table[name][str(bits)]) for bits in (32, 64)} for name in names]


def by_width(x: LlvmValue, single: _T, double: _T) -> _T:
    return single if x.type.bits == 32 else double


def format_of(x: LlvmValue) -> Format:
    return by_width(x, Format(23, 127), Format(52, 1023))


def bits_of(x: LlvmValue) -> LlvmValue:
    return x.bitcast(x.type.unsigned)


def from_bits(bits: LlvmValue) -> LlvmValue:
    return bits.bitcast(Type("f", bits.type.bits))


def fma(x: LlvmValue, y: Operand, z: Operand) -> LlvmValue:
    return x.function.intrinsic("fma", x, y, z)


def magnitude(x: LlvmValue) -> LlvmValue:
    return x.function.intrinsic("fabs", x)


def sqrt(x: LlvmValue) -> LlvmValue:
    return x.function.intrinsic("sqrt", x)


def with_sign(x: LlvmValue, sign: LlvmValue) -> LlvmValue:
    return x.function.intrinsic("copysign", x, sign)


def is_negative(x: LlvmValue) -> LlvmValue:
    """True for -0.0 too."""
    return x.bitcast(x.type.integer) < 0


def at_most(x: LlvmValue, limit: float) -> LlvmValue:
    """NaN stays NaN, as in `at_least`."""
    return (x > limit).select(limit, x)


def at_least(x: LlvmValue, limit: float) -> LlvmValue:
    return (x < limit).select(limit, x)


def ordered_sum(large: LlvmValue, small: LlvmValue) -> tuple[LlvmValue, LlvmValue]:
    """The rounded sum and its exact error, where `large` is 0 or has the larger exponent."""
    total = large + small
    return total, (large - total) + small


def product(x: LlvmValue, y: Operand) -> tuple[LlvmValue, LlvmValue]:
    """The rounded product and its exact error."""
    rounded = x * y
    return rounded, fma(x, y, -rounded)


def polynomial(x: LlvmValue, table: ByWidth) -> LlvmValue:
    coefficients = table[x.type.bits]
    if len(coefficients) <= _LONGEST_CHAIN:
        return horner(x, coefficients)
    square = x * x
    rest = fma(horner(square, coefficients[2::2]), x, horner(square, coefficients[1::2]))
    return fma(rest, x, coefficients[0])


def horner(x: LlvmValue, coefficients: tuple[float, ...]) -> LlvmValue:
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = fma(total, x, coefficient)
    return total


class Whole(NamedTuple):
    """A small whole number n, in two forms."""

    value: LlvmValue  # As a float.
    bits: LlvmValue  # An unsigned integer whose low bits are n plus the exponent's bias.

    def power_of_two(self) -> LlvmValue:
        """2^n, which must be a normal number."""
        return from_bits(self.bits << format_of(self.value).fraction_bits)

    def scale(self, x: LlvmValue) -> LlvmValue:
        """x * 2^n for x near 1, rounded once, even where that overflows or is subnormal."""
        type_, f = x.type, x.function
        width = type_.bits * type_.lanes
        if "avx512vl" in host.processor().features and width in (128, 256, 512):
            every_lane = f.const(Type("u", max(8, type_.lanes)), -1)
            rounding = [f.const(I32, 4)] if width == 512 else []  # 4 is the current mode.
            name = f"llvm.x86.avx512.mask.scalef.{by_width(x, 'ps', 'pd')}.{width}"
            return f.call(name, type_, x, self.value, x, every_lane, *rounding)
        fraction_bits, bias = format_of(x)
        exponents = self.bits + bias  # Of two factors, each of which is normal.
        first = exponents >> 1
        return x * from_bits(first << fraction_bits) * from_bits((exponents - first) << fraction_bits)


def nearest_whole(x: LlvmValue, factor: float = 1.0) -> Whole:
    """Rounds x * factor by adding a number so large that its last bit is worth 1."""
    fraction_bits, bias = format_of(x)
    shift = 1.5 * 2**fraction_bits + bias
    shifted = x + shift if factor == 1 else fma(x, factor, shift)
    return Whole(shifted - shift, bits_of(shifted))

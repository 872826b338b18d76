"""Powers, roots and remainders."""

from __future__ import annotations

from math import inf, nan

from anfray.backends.cpu.codegen.emitter import LlvmFunction, LlvmValue
from anfray.backends.cpu.math import exponential, libm, logarithm
from anfray.backends.cpu.math.floats import by_width, fma, format_of, magnitude, product, sqrt, with_sign


def power(x: LlvmValue, y: LlvmValue) -> LlvmValue:
    """The special cases would be a third of the work, so a vector that has none skips them."""
    f = x.function
    ordinary = (x >= 2.0 ** (1 - format_of(x).bias)) & (x < inf) & (magnitude(y) < inf)
    result = f.variable(x.type)
    with f.when(ordinary.all(), likely=True) as otherwise:
        result.set(_exp_of_product(y, *logarithm.precise_log(*logarithm.split_normal(x))))
        otherwise()
        general = f.module.separate(f"anfray.pow.{x.type.suffix}", x.type, [x.type, x.type], _any_power)
        result.set(f.call(general, x.type, x, y))
    return result.get()


def hypot(x: LlvmValue, y: LlvmValue) -> LlvmValue:
    squares = fma(x, x, y * y)
    safe = (squares > _least_with_exact_errors(x)) & (squares < inf)
    return libm.patched(sqrt(squares), ~safe & (x.ne(0) | y.ne(0)), "hypot", x, y)


def cbrt(x: LlvmValue) -> LlvmValue:
    """One step of Newton's method, from an exact residual, makes a rough root good and a perfect cube's exact."""
    size = magnitude(x)
    root = exponential.exp(logarithm.log(size) * (1 / 3))
    square, square_low = product(root, root)
    residual = fma(-square_low, root, fma(-square, root, size))
    result = x.eq(0).select(x, with_sign(root + residual / (square * 3), x))
    return libm.patched(result, ((size < _least_with_exact_errors(x)) & x.ne(0)) | size.eq(inf), "cbrt", x)


def fmod(x: LlvmValue, y: LlvmValue) -> LlvmValue:
    """Exact: while the quotient has bits to spare it is at most 1 too large, and the remainder needs no rounding."""
    size, period = magnitude(x), magnitude(y)
    quotient = x.function.intrinsic("trunc", size / period)
    rest = fma(-quotient, period, size)
    usual = (quotient < 2.0 ** format_of(x).fraction_bits) & (period < inf)
    return libm.patched(with_sign((rest < 0).select(rest + period, rest), x), ~usual, "fmod", x, y)


def _least_with_exact_errors(x: LlvmValue) -> float:
    """The rounding errors of smaller numbers may underflow."""
    return by_width(x, 2.0**-100, 2.0**-960)


def _is_whole(x: LlvmValue) -> LlvmValue:
    return x.function.intrinsic("rint", x).eq(x)


def _any_power(_: LlvmFunction, x: LlvmValue, y: LlvmValue) -> LlvmValue:
    size = magnitude(x)
    high, low = logarithm.precise_log(*logarithm.split(size))
    result = (y.eq(0) | size.eq(1)).select(1, _exp_of_product(y, logarithm.with_limits(size, high), low))
    whole = _is_whole(y)
    result = (whole & ~_is_whole(y * 0.5)).select(with_sign(result, x), result)
    return ((x < 0) & (x > -inf) & ~whole).select(nan, result)


def _exp_of_product(y: LlvmValue, log_high: LlvmValue, log_low: LlvmValue) -> LlvmValue:
    high, low = product(y, log_high)
    return exponential.exp_of_sum(high, fma(y, log_low, low))

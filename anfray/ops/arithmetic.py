"""The longer scalar forms: division, shifts, powers, exact comparisons and complex functions. None of them raises."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from anfray.ir.types import DType
from anfray.ops.scalar import FLOAT64, INT64, UINT64, Complex, Real, Scalar, choose

_EXACT_IN_FLOAT = 2**53


def cast(x: Scalar, dtype: DType) -> Scalar:
    if dtype.kind == "b":
        return x.truth()
    real = x.real if isinstance(x, Complex) else x
    if dtype.kind != "c":
        return real.cast(dtype)
    real = real.cast(np.finfo(dtype).dtype)
    return Complex(real, x.imag.cast(real.dtype) if isinstance(x, Complex) else real.like(0))


def _safe_divisor(y: Real) -> Real:
    return (y.eq(0) | y.eq(-1) if y.dtype.kind == "i" else y.eq(0)).choose(1, y)


def truncated_remainder(x: Real, y: Real) -> Real:
    return x.apply("fmod", y) if x.dtype.kind == "f" else x.apply("rem", _safe_divisor(y))


def floor_divmod(x: Real, y: Real) -> tuple[Real, Real]:
    """As NumPy's: an integer divided by zero gives zeros, and the smallest divided by -1 wraps."""
    if x.dtype.kind == "f":
        return _float_divmod(x, y)
    divisor = y.known
    if divisor is not None and divisor > 0 and divisor & (divisor - 1) == 0:
        return x >> (divisor.bit_length() - 1), x & (divisor - 1)
    safe = _safe_divisor(y)
    quotient, rest = x.apply("quot", safe), x.apply("rem", safe)
    if x.dtype.kind == "i":
        rounded_up = (y < 0).choose(rest > 0, rest < 0)
        quotient = y.eq(-1).choose(-x, quotient - rounded_up.cast(x.dtype))
        rest = rounded_up.choose(rest + y, rest)
    return y.eq(0).choose(0, quotient), rest


def _float_divmod(x: Real, y: Real) -> tuple[Real, Real]:
    rest = x.apply("fmod", y)
    rounded_up = rest.ne(0) & ((y < 0) ^ (rest < 0))
    nearly = (x - rest) / y
    nearly = rounded_up.choose(nearly - 1, nearly)
    floor = nearly.apply("floor")
    quotient = nearly.ne(0).choose((nearly - floor > 0.5).choose(floor + 1, floor), x.like(0).apply("copysign", x / y))
    rest = rest.ne(0).choose(rounded_up.choose(rest + y, rest), x.like(0).apply("copysign", y))
    return y.eq(0).choose(x / y, quotient), rest


def _past_width(count: Real) -> Real:
    return (count < 0) | (count >= 8 * count.dtype.itemsize)


def shift_left(x: Real, count: Real) -> Real:
    return _past_width(count).choose(0, x << (count & (8 * x.dtype.itemsize - 1)))


def shift_right(x: Real, count: Real) -> Real:
    shifted = x >> _past_width(count).choose(8 * x.dtype.itemsize - 1, count)
    return shifted if x.dtype.kind == "i" else _past_width(count).choose(0, shifted)


def power(x: Real, y: Real) -> Real:
    exponent = y.known
    if exponent in (0, 1, 2, 3, 4):
        square = x * x
        return (x.like(1), x, square, square * x, square * square)[int(exponent)]
    if x.dtype.kind != "f":
        return x.apply("ipow", y)
    return 1 / x if exponent == -1 else x.apply("pow", y)


def _is_exact_as_float(x: Real) -> Real:
    return (x >= -_EXACT_IN_FLOAT) & (x <= _EXACT_IN_FLOAT)


def exact_comparison(name: str) -> Callable[[Real, Real], Real]:
    """Compares two numbers of one dtype, or an int64 with a uint64 or a float64."""
    mirrored = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}.get(name, name)
    when_less = getattr(operator, name)(0, 1)

    def compare(x: Real, y: Real) -> Real:
        if x.dtype == y.dtype:
            return x.apply(name, y)
        if x.dtype != INT64:
            return exact_comparison(mirrored)(y, x)
        if y.dtype == UINT64:
            return (x < 0).choose(when_less, x.cast(UINT64).apply(name, y))
        rounded = x.cast(FLOAT64)
        if _is_exact_as_float(x).known or (abs(y) < _EXACT_IN_FLOAT).known:
            return rounded.apply(name, y)
        tie = (y >= 2.0**63).choose(when_less, x.apply(name, y.cast(INT64)))
        return rounded.eq(y).choose(tie, rounded.apply(name, y))

    return compare


def rounded_ratio(x: Real, y: Real) -> Real:
    """int64 / int64, rounded once. `y` is not 0."""
    easy = (_is_exact_as_float(x) & _is_exact_as_float(y)) | x.eq(0)
    return easy.branch(lambda: x.cast(FLOAT64) / y.cast(FLOAT64), lambda: _wide_ratio(x, y))


def _wide_ratio(x: Real, y: Real) -> Real:
    def split(whole: Real) -> tuple[Real, Real]:
        high = whole.cast(FLOAT64)
        return high, (whole - high.cast(UINT64)).cast(INT64).cast(FLOAT64)

    top, bottom = abs(x).cast(UINT64), abs(y).cast(UINT64)
    (top_high, top_low), (bottom_high, bottom_low) = split(top), split(bottom)
    estimate = top_high / bottom_high
    correction = ((-estimate).apply("fma", bottom_high, top_high) + top_low - estimate * bottom_low) / bottom_high
    # Scaled to 56 bits or more, the two give the nearest whole quotient. Its remainder then fits in an int64, so it
    # survives wrapping, and says which way to round.
    shift = (56 + 1023 - (estimate.bitcast(INT64) >> 52)).apply("max", 0)
    scale = ((shift + 1023) << 52).bitcast(FLOAT64)
    nearest = (estimate * scale).cast(UINT64) + (correction * scale).apply("rint").cast(INT64).cast(UINT64)
    rest = (shift_left(top, shift.cast(UINT64)) - nearest * bottom).cast(INT64)
    magnitude = ((nearest - (rest < 0).cast(UINT64)) | rest.ne(0).cast(UINT64)).cast(FLOAT64) / scale
    return ((x < 0) ^ (y < 0)).choose(-magnitude, magnitude)


def log_add_exp(x: Real, y: Real) -> Real:
    return x.eq(y).choose(x + math.log(2), x.apply("max", y) + (-abs(x - y)).apply("exp").apply("log1p"))


def complex_divide(x: Complex, y: Complex, by_reciprocal: bool = True) -> Complex:
    """Smith's method. NumPy multiplies by a reciprocal where Python divides."""
    wide = abs(y.real) >= abs(y.imag)
    large, small = wide.choose(y.real, y.imag), wide.choose(y.imag, y.real)
    ratio = small / large
    scale = large + small * ratio
    real = wide.choose(x.real + x.imag * ratio, x.real * ratio + x.imag)
    imag = wide.choose(x.imag - x.real * ratio, x.imag * ratio - x.real)
    if not by_reciprocal:
        return Complex(real / scale, imag / scale)
    by_zero = Complex(x.real / abs(y.real), x.imag / abs(y.real))
    result: Complex = choose(y.truth(), Complex(real * (1 / scale), imag * (1 / scale)), by_zero)
    return result


def complex_reciprocal(x: Complex) -> Complex:
    wide = abs(x.imag) <= abs(x.real)
    large, small = wide.choose(x.real, x.imag), wide.choose(x.imag, x.real)
    ratio = small / large
    scale = large + small * ratio
    return Complex(wide.choose(1, ratio) / scale, -wide.choose(ratio, 1) / scale)


def complex_order(name: str) -> Callable[[Complex, Complex], Real]:
    """NumPy orders complex numbers by real part, then by imaginary part."""

    def compare(x: Complex, y: Complex) -> Real:
        decided = x.real.apply(name[0] + "t", y.real) & ~x.imag.isnan() & ~y.imag.isnan()
        return decided | (x.real.eq(y.real) & x.imag.apply(name, y.imag))

    return compare


def complex_extreme(name: str, keeps_nan: bool) -> Callable[[Complex, Complex], Any]:
    return lambda x, y: choose((x if keeps_nan else y).isnan() | complex_order(name)(x, y), x, y)


def complex_exp(x: Complex) -> Complex:
    # Where exp(real) would overflow alone, it is applied in three parts, as the product may still be finite.
    step = math.floor(math.log(np.finfo(x.real.dtype).max))
    first, second = (x.real > step), (x.real > 2 * step)
    whole, one = x.real.like(step).apply("exp"), x.real.like(1)
    rest = second.choose(x.real - 2 * step, first.choose(x.real - step, x.real)).apply("exp")
    real, imag = (
        x.imag.apply(name) * first.choose(whole, one) * second.choose(whole, one) * rest for name in ("cos", "sin")
    )
    no_angle = ~x.imag.isfinite()
    real = (no_angle & x.real.isinf()).choose(rest, real)
    imag = (no_angle & x.real.eq(-np.inf)).choose(rest.apply("copysign", x.imag), imag)
    return Complex(real, x.imag.eq(0).choose(x.imag, imag))


def complex_sqrt(x: Complex) -> Complex:
    limits = np.finfo(x.real.dtype)
    size = abs(x.real).apply("max", abs(x.imag))
    huge, tiny = size > float(limits.max) / 4, size < float(limits.tiny) * 4
    lift = 2.0**limits.nmant
    scale = huge.choose(0.25, tiny.choose(lift * lift, size.like(1)))
    real, imag = x.real * scale, x.imag * scale
    large = ((abs(real) + real.apply("hypot", imag)) * 0.5).apply("sqrt")
    large = large * huge.choose(2, tiny.choose(1 / lift, size.like(1)))
    small = size.eq(0).choose(0, abs(x.imag) / (2 * large))
    large, small = x.imag.isinf().choose(np.inf, large), x.imag.isinf().choose(np.inf, small)
    left = x.real < 0
    return Complex(left.choose(small, large), left.choose(large, small).apply("copysign", x.imag))

"""Arithmetic on Python's complex numbers from Python 3.14 on, which follows Annex G of the C standard.

A real operand is no longer made complex first, which shows in the signs of zeros and beside infinities. And where an
infinite operand makes both parts of a result NaN, the result is worked out again from the operand's direction.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from anfray.frontend.library.polyfills import polyfill


@polyfill()
def _divide_a_real(x: float, y: complex) -> complex:
    if abs(y.real) >= abs(y.imag):
        ratio = y.imag / y.real
        scale = y.real + y.imag * ratio
        return complex(x / scale, -x * ratio / scale)
    if y.real != y.real or y.imag != y.imag:
        return complex(math.nan, math.nan)
    ratio = y.real / y.imag
    scale = y.real * ratio + y.imag
    return complex(x * ratio / scale, -x / scale)


@polyfill()
def with_a_real(symbol: str, x: Any, y: Any) -> complex:
    if isinstance(x, complex):
        if symbol == "+":
            return complex(x.real + y, x.imag)
        if symbol == "-":
            return complex(x.real - y, x.imag)
        return complex(x.real * y, x.imag * y) if symbol == "*" else complex(x.real / y, x.imag / y)
    if symbol == "+":
        return complex(x + y.real, y.imag)
    if symbol == "-":
        return complex(x - y.real, -y.imag)
    if symbol == "*":
        return complex(x * y.real, x * y.imag)
    quotient: complex = _divide_a_real(x, y)
    if _is_lost(quotient) and math.isfinite(x) and _is_infinite(y):
        y = _direction(y)
        return complex(0.0 * (x * y.real), 0.0 * (-x * y.imag))
    return quotient


@polyfill()
def _is_lost(z: complex) -> bool:
    return math.isnan(z.real) and math.isnan(z.imag)


@polyfill()
def _is_infinite(z: complex) -> bool:
    return math.isinf(z.real) | math.isinf(z.imag)


@polyfill()
def _is_finite(z: complex) -> bool:
    return math.isfinite(z.real) & math.isfinite(z.imag)


@polyfill()
def _direction(z: complex) -> complex:
    """Of an infinite number. Any other only loses its NaNs."""
    if _is_infinite(z):
        return complex(math.copysign(math.isinf(z.real), z.real), math.copysign(math.isinf(z.imag), z.imag))
    return complex(0.0 if math.isnan(z.real) else z.real, 0.0 if math.isnan(z.imag) else z.imag)


@polyfill()
def _product(product: complex, x: complex, y: complex) -> complex:
    if not _is_lost(product):
        return product
    overflows = _is_infinite(complex(x.real * y.real, x.imag * y.imag))
    if not (overflows | _is_infinite(complex(x.real * y.imag, x.imag * y.real)) | _is_infinite(x) | _is_infinite(y)):
        return product
    x, y = _direction(x), _direction(y)
    return complex(math.inf * (x.real * y.real - x.imag * y.imag), math.inf * (x.real * y.imag + x.imag * y.real))


@polyfill()
def _quotient(quotient: complex, x: complex, y: complex) -> complex:
    if not _is_lost(quotient):
        return quotient
    if _is_infinite(x) & _is_finite(y):
        x, size = _direction(x), math.inf
    elif _is_finite(x) & _is_infinite(y):
        y, size = _direction(y), 0.0
    else:
        return quotient
    return complex(size * (x.real * y.real + x.imag * y.imag), size * (x.imag * y.real - x.real * y.imag))


@polyfill()
def _power(power: complex, x: complex, y: complex) -> complex:
    """Whole exponents up to 100 are products."""
    if not _is_lost(power) or not (y.imag == 0 and abs(y.real) <= 100 and y.real == int(y.real)):
        return power
    count, power = int(abs(y.real)), 1 + 0j
    while count:
        if count & 1:
            power *= x
        count, x = count >> 1, x * x
    if y.real < 0:
        power = (1 + 0j) / power
    if _is_infinite(power):
        raise OverflowError("complex exponentiation")
    return power


# Each takes the result by the usual formula, and the operands.
RECOVERIES: dict[str, Callable[[complex, complex, complex], complex]] = {"*": _product, "/": _quotient, "**": _power}

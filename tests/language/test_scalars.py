"""Python's numbers, `math`, and the numeric built-ins."""

import itertools
import math

import numpy as np
import pytest
from oracle import cases, check, raises

INTS = [0, 1, -1, 7, -7, 2**53 + 1]
FLOATS = [0.0, -0.0, 2.5, -2.5, 1e308, math.inf, math.nan]
BINARY = {
    "add": lambda a, b: a + b,
    "sub": lambda a, b: a - b,
    "truediv": lambda a, b: a / b,
    "floordiv": lambda a, b: a // b,
    "mod": lambda a, b: a % b,
    "divmod": lambda a, b: divmod(a, b),
    "compare": lambda a, b: (a < b, a <= b, a == b, a != b, a > b, a >= b),
    "bitwise": lambda a, b: (a & b, a | b, a ^ b),
    "extremes": lambda a, b: (min(a, b), max(a, b)),
}


@pytest.mark.parametrize("name", BINARY)
def test_operators_on_every_mix(name):
    check(
        BINARY[name],
        *itertools.product([True, *INTS, *FLOATS, float(2**53)], repeat=2),
        some_raise=(TypeError, ZeroDivisionError),
    )


@cases(
    (2, 10),
    (2, -2),
    raises(ZeroDivisionError, 0, -1),
    (-3, 3),
    (2.0, 0.5),
    (-8.0, 3),
    raises(ZeroDivisionError, 0.0, -1.5),
    raises(OverflowError, 10.0, 400),
    (1j, 2),
)
def test_power(a, b):
    return a**b


@cases(
    *[(x,) for x in (True, *INTS, *FLOATS[:4], 3.5, math.inf, math.nan, np.float32(2.5), np.int8(-3))],
    some_raise=(OverflowError, ValueError),
)
def test_conversions(x):
    return bool(x), float(x), abs(x), -x, +x, complex(x, 1), int(x), round(x), math.floor(x), math.ceil(x)


@pytest.mark.parametrize("name", ["sqrt", "exp", "log", "log1p", "sin", "acos", "atanh", "cosh", "erf", "lgamma"])
def test_math_raises_as_python_does(name):
    function = getattr(math, name)
    check(
        lambda x: function(x),
        *[(x,) for x in (*FLOATS, -1.0, 1, np.float32(0.5), 1j)],
        some_raise=(OverflowError, TypeError, ValueError),
    )


@cases((12, 18, 2.675))
def test_other_numeric_functions(a, b, x):
    return (
        math.gcd(a, b),
        math.isqrt(b),
        math.factorial(a),
        math.log(x, 2),
        math.radians(x),
        math.isclose(x, 2.675),
        math.frexp(x),
        math.copysign(a, -x),
        pow(a, b, 7),
        round(x, 2),
        a.bit_length(),
        x.is_integer(),
        a << 3 >> 1,
        ~a,
        math.pi,
    )


@cases((1 + 2j, 2.0), (0j, np.float64(3)))
def test_complex(z, x):
    return z * z + x, z + x, abs(z), z.real, z.imag, z.conjugate(), z == x, x / z


@cases((3, 2**80))
def test_big_constants_may_pass_through(n, big):
    return n + 2**70 // 2**68, big // 2**78, n * float(2**100), 2**64


@cases((1,), (1.5,), (np.float64(1),), (np.arange(2),), (None,), ("text",))
def test_type_tests(x):
    return isinstance(x, int), isinstance(x, (float, np.ndarray)), type(x) is float, x is None, callable(x)


@cases((5,), (-(2**63),))
def test_an_int_is_compared_with_a_constant_of_any_size(n):
    return n < 10**30, n == 2**64, n <= -(10**30), (n > 0) != 2**70

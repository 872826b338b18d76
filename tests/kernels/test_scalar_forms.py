"""Every elementwise and Python operation against its NumPy or Python meaning, on special values."""

import itertools
import math
import random

import numpy as np
import pytest
from sunk_units import assert_same, census, check_unit, runner, unit_of

from anfray.api.errors import Fault
from anfray.ir.types import BOOL, COMPLEX, DTYPES, FLOAT, INT, ScalarType
from anfray.kernels.translation import lowering_for
from anfray.kernels.translation.lowerings import OperationUse
from anfray.ops import elementwise, host, python

INTS = [0, 1, -1, 2, -2, 3, 7, -7, 62, 63, 64, 65, 2**31, 2**53 + 1, -(2**53) - 1, 3037000500, 2**63 - 1, -(2**63)]
FLOATS = [0.0, -0.0, 1.0, -1.0, 0.5, -0.3, 2.0, 2.5, -7.5, 3.0, 1e-30, 1e30, 2.0**53, 2.0**63, -(2.0**63), 800.0]
FLOATS += [math.inf, -math.inf, math.nan]
EXACT = """add subtract multiply divide floor_divide remainder fmod negative positive absolute fabs sign square sqrt
reciprocal conjugate floor ceil trunc rint copysign heaviside deg2rad rad2deg degrees radians"""
NUMBERS = [dtype for dtype in DTYPES if dtype != np.float16]


def samples(dtype):
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        return np.array(
            [*(v for v in (*INTS, 8, 16, 32) if limits.min < v < limits.max), limits.min, limits.max], dtype
        )
    if dtype.kind == "f":
        return np.array(FLOATS, dtype)
    parts = [0.0, -0.0, 1.0, -2.5, 0.3, math.inf, -math.inf, math.nan]
    return np.array([complex(*pair) for pair in itertools.product(parts, parts)], dtype)


def is_native(op, *dtypes):
    types = [ScalarType(dtype) for dtype in dtypes]
    return lowering_for(OperationUse(op, types, op.infer(*types), {}), lambda name: False)


@pytest.mark.parametrize("dtype", NUMBERS, ids=str)
def test_ufuncs(dtype):
    values = samples(dtype)
    x, y = np.repeat(values, len(values)), np.tile(values, len(values))
    ufuncs = [
        ufunc
        for ufunc, op in elementwise.UFUNCS.items()
        if any(loop.startswith(dtype.char * ufunc.nin + "->") for loop in ufunc.types)
        and is_native(op, *[dtype] * ufunc.nin)
    ]
    assert len(ufuncs) >= 20

    def build(sketch, x, y, exponents, nonzero):
        operands = {np.power: (x, exponents), np.reciprocal: (nonzero,)}
        return [sketch(ufunc, *operands.get(ufunc, (x, y)[: ufunc.nin])) for ufunc in ufuncs]

    args = (x, y, np.maximum(y, 0), np.where(x == 0, 1, x)) if dtype.kind in "iu" else (x, y, y, x)
    unit = unit_of(build, args)
    for ufunc, *pair in zip(ufuncs, runner("native", unit)(*args), runner("reference", unit)(*args), strict=True):
        exact = ufunc.__name__ in EXACT.split() and dtype.kind != "c"
        assert_same(*pair, ulps=0 if exact else 4, label=ufunc.__name__)


def test_every_real_ufunc_is_native():
    assert all(op.scalar is not None for op in elementwise.UFUNCS.values())
    assert not is_native(elementwise.UFUNCS[np.add], np.dtype("f2"), np.dtype("f2"))


@pytest.mark.parametrize("dtype", [np.dtype(name) for name in ("i1", "u1", "i8", "f4", "f8")], ids=str)
def test_constant_operands(dtype):
    ufuncs = [np.floor_divide, np.remainder, np.add, np.subtract, np.multiply, np.less, np.equal]
    ufuncs += [np.divide] if dtype.kind == "f" else [np.left_shift, np.right_shift]
    constants = np.array([0, 1, -1, 2, 3, 8, -4, 100]).astype(dtype)

    def build(sketch, x):
        return [sketch(ufunc, *pair) for ufunc in ufuncs for c in constants for pair in ((x, c), (constants[4], c))]

    values = np.tile(samples(dtype), 3)
    check_unit(unit_of(build, [values]), lambda: [values])


def test_constant_exponents():
    values = np.array(FLOATS)
    exponents = map(np.float64, (0, 1, 2, 3, 4, -1, 0.5, 1.5))
    check_unit(unit_of(lambda s, x: [s(np.power, x, e) for e in exponents], [values]), lambda: [values], ulps=2)


def test_signed_and_unsigned_compare_exactly():
    args = [samples(np.dtype("i8"))[:, None], samples(np.dtype("u8"))]
    tests = (np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal)
    check_unit(unit_of(lambda s, x, y: [s(u, *p) for u in tests for p in ((x, y), (y, x))], args), lambda: args)


@pytest.mark.parametrize("source", NUMBERS, ids=str)
def test_casts(source):
    values = samples(source)
    if source.kind in "fc":
        values = np.array([0, -0.0, 1.9, 100.5, 0.2] * 4, source)
    unit = unit_of(lambda sketch, x: [sketch(elementwise.cast, x, dtype=dtype) for dtype in DTYPES], [values])
    check_unit(unit, lambda: [values])


VALUES = {INT: INTS, FLOAT: FLOATS, BOOL: [False, True], COMPLEX: [0j, 1 + 2j, -3.5 + 0.25j, 1.5e308 + 1.5e308j]}
ARITHMETIC = (python.add, python.sub, python.mul, python.truediv)
COMPARISONS = (python.eq, python.ne, python.lt, python.le, python.gt, python.ge)
PYTHON_CASES = [
    *((op, (t, t)) for op in ARITHMETIC for t in (INT, FLOAT, COMPLEX)),
    *((op, (t, t)) for op in (python.floordiv, python.mod, python.power) for t in (INT, FLOAT)),
    *((op, (INT, INT)) for op in (python.lshift, python.rshift, python.and_, python.or_, python.xor)),
    *((op, (t,)) for op in (python.neg, python.absolute) for t in (INT, FLOAT, COMPLEX)),
    *((op, types) for op in COMPARISONS for types in ((INT, FLOAT), (FLOAT, INT), (BOOL, BOOL))),
    *((op, (FLOAT,) * op.arity) for op in python.MATH.values()),
    *((op, (COMPLEX,) * op.arity) for op in (python.eq, python.ne, python.real, python.imag)),
    (python.invert, (INT,)),
    (python.not_, (BOOL,)),
    (python.range_length, (INT, INT, INT)),
    (python.select, (BOOL, COMPLEX, COMPLEX)),
]


def compare_on(unit, cases, ulps=0, words=True):
    native, reference = runner("native", unit), runner("reference", unit)
    for args in cases:
        actual, expected = native(*args), reference(*args)
        assert_same(actual, expected, ulps, repr(args))
        if words and isinstance(expected, Fault):
            assert str(actual.error) == str(expected.error)


@pytest.mark.parametrize(("op", "types"), PYTHON_CASES, ids=lambda x: getattr(x, "name", None) or "-".join(map(str, x)))
def test_python_operations(op, types):
    cases = list(itertools.product(*(VALUES[type_] for type_ in types)))
    if op is python.power and types[0] == INT:
        cases = [(x, y) for x, y in cases if y >= 0 and (y < 100 or abs(x) < 2)]
    if op is python.lshift:  # Other results would fill the memory.
        cases = [(x, y) for x, y in cases if y < 100 or x == 0]
    inexact = op.name.startswith("math_") or op is python.power or COMPLEX in types
    words = op not in (python.range_length, python.power) and not op.name.startswith("math_")
    compare_on(unit_of(lambda sketch, *args: [sketch(op, *args)], cases[0]), cases, 4 * inexact, words)


@pytest.mark.parametrize("op", [*ARITHMETIC[:3], python.floordiv, python.mod, python.power], ids=str)
@pytest.mark.parametrize("constant", [2, 3, -1, -7, -(2**63)])
def test_int_overflow_beside_a_constant(op, constant):
    edges = [limit // constant for limit in (2**63 - 1, -(2**63))] + [2**63 - 1 - constant, constant - 2**63, 2097152]
    cases = [(x,) for edge in edges + INTS for x in (edge - 1, edge, edge + 1) if -(2**63) <= x < 2**63]
    compare_on(
        unit_of(lambda sketch, x: [sketch(op, x, abs(constant) % 9 if op is python.power else constant)], [0]), cases
    )


def test_complex_powers():
    bases, exponents = (
        [0j, 1 + 2j, -3.5 + 0.25j, 1e200 + 0j],
        [0j, 2 + 0j, 7 + 0j, -3 + 0j, 0.5 + 0j, -0.5 + 0j, 1 + 1j],
    )
    unit = unit_of(lambda sketch, x, y: [sketch(python.power, x, y)], [0j, 0j])
    compare_on(unit, itertools.product(bases[:3], exponents), ulps=4)
    compare_on(unit_of(lambda sketch, x: [sketch(python.power, x, 2 + 0j)], [0j]), [(base,) for base in bases])


def test_int_division_is_rounded_once():
    rng = random.Random(0)
    cases = [tuple(rng.getrandbits(rng.randint(50, 63)) * rng.choice((1, -1)) for _ in "xy") for _ in range(2000)]
    for _ in range(1000):  # Next to a midpoint between two floats.
        divisor = rng.getrandbits(rng.randint(1, 9)) + 1
        cases += [((rng.getrandbits(53) | 2**53 | 1) * divisor + nudge, divisor) for nudge in (-1, 0, 1)]
    compare_on(unit_of(lambda sketch, x, y: [sketch(python.truediv, x, y)], [0, 0]), cases)


@pytest.mark.parametrize("to", [INT, FLOAT, BOOL, COMPLEX, *map(ScalarType, NUMBERS)], ids=str)
def test_conversions(to):
    for values in ([*INTS, 2**60 + 2**36 + 1], [*FLOATS, 255.9, -0.9, 256.0], samples(np.dtype("u8"))):
        unit = unit_of(lambda sketch, x: [sketch(python.convert, x, to=to)], values[:1])
        compare_on(unit, [(value,) for value in values])


def test_a_raise_keeps_the_types_of_its_values():
    values = (True, -3, 0.5, 1 - 2j, np.uint64(2**63), np.float32(0.1))
    unit = unit_of(lambda sketch, *args: sketch(host.fail, *args, action=7) or [], values)
    unit.int64_inputs = (1,)
    assert "Callback" not in census(unit)
    error = runner("native", unit)(*values).error
    assert error.action == 7
    assert_same(error.values, values)

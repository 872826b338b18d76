"""The vector functions against higher precision, and the scalar ones against CPython."""

import ctypes
import functools
import math

import mpmath
import numpy as np
import pytest

from anfray.backends.cpu import engine, host
from anfray.backends.cpu import math as native_math
from anfray.backends.cpu.codegen.emitter import LlvmModule
from anfray.backends.cpu.codegen.types import I64, PTR, VOID, type_of

BINARY = {"pow", "atan2", "hypot", "fmod"}
NUMPY_NAMES = {"pow": "power", "atan2": "arctan2"} | {
    name: f"arc{name[1:]}" for name in ("asin", "acos", "atan", "asinh", "acosh", "atanh")
}
ULP_LIMITS = {"exp": 1.2, "exp2": 1.3, "pow": 1.2, "log": 1.5, "sin": 2, "cos": 2, "fmod": 0, "cbrt": 4, "erfc": 4}
DTYPES = [np.dtype("f4"), np.dtype("f8")]
WIDEST = 16
every_function = pytest.mark.parametrize("op", sorted(native_math.OPS))
every_dtype = pytest.mark.parametrize("dtype", DTYPES, ids=str)


def build(op, dtype, lanes):
    type_ = type_of(dtype).vector(lanes)
    module = LlvmModule()
    f = module.function("apply", VOID, [I64, *[PTR] * (3 if op in BINARY else 2)])
    f.exported = True
    size, out, *inputs = f.args
    with f.range(0, size, lanes * type_.size) as at:
        f.store(out + at, native_math.call(f, op, [f.load(type_, pointer + at) for pointer in inputs]))
    code = engine.load(module)

    def apply(*args):
        count = len(args[0])
        padded = [np.resize(np.asarray(arg, dtype), count + -count % WIDEST) for arg in args]
        result = np.empty_like(padded[0])
        entry = ctypes.CFUNCTYPE(None, ctypes.c_int64, *[ctypes.c_void_p] * (len(args) + 1))(code["apply"])
        entry(result.nbytes, result.ctypes.data, *(arg.ctypes.data for arg in padded))
        return result[:count]

    return apply


@functools.cache
def vector(op, dtype):
    return build(op, dtype, 64 // dtype.itemsize)


def numpy_function(op):
    return np.vectorize(getattr(math, op)) if op.startswith("erf") else getattr(np, NUMPY_NAMES.get(op, op))


def exact(op, args):
    """In extended precision. Where longdouble is only a double, ULP limits for float64 are half a unit too strict."""
    if op.startswith("erf"):
        with mpmath.workdps(25):
            return np.array([np.longdouble(str(getattr(mpmath, op)(float(x)))) for x in args[0]])
    with np.errstate(all="ignore"):
        return numpy_function(op)(*(arg.astype(np.longdouble) for arg in args))


def ulp_errors(result, truth):
    with np.errstate(all="ignore"):
        rounded = truth.astype(result.dtype)
        info = np.finfo(result.dtype)
        exponent = np.where(truth == 0, info.minexp, np.maximum(np.frexp(truth)[1] - 1, info.minexp))
        errors = np.abs(result - truth) / np.ldexp(np.longdouble(1), exponent - info.nmant)
    agree = np.where(np.isnan(rounded), np.isnan(result), result == rounded)
    return np.where(np.isfinite(rounded) & np.isfinite(result), errors, np.where(agree, 0, np.inf))


def samples(op, dtype, count, seed=0):
    rng = np.random.default_rng(seed)
    if op.startswith("erf"):
        return [rng.uniform(-5, 5, 200).astype(dtype)]
    info = np.finfo(dtype)
    reach = 1.05 * -np.log(float(info.smallest_subnormal))

    def mixture():
        sign = rng.choice([-1, 1], count)
        parts = [rng.uniform(-bound, bound, count) for bound in (0.5, 1, 4, 25, reach, 1.5 * reach, 2e5)]
        parts += [sign * 2 ** rng.uniform(-60, 60, count), sign * (1 + sign[::-1] * 2 ** rng.uniform(-50, 0, count))]
        parts += [np.rint(2 ** rng.uniform(0, 45, count)) * (np.pi / 2), rng.integers(-40, 40, count)]
        any_bits = np.frombuffer(rng.bytes(count * dtype.itemsize), dtype)
        return np.concatenate([*(part.astype(dtype) for part in parts), np.where(np.isnan(any_bits), np.nan, any_bits)])

    x = mixture()
    if op not in BINARY:
        return [x]
    with np.errstate(all="ignore"):
        # For pow, exponents that spread the results over the whole range.
        related = rng.uniform(-reach, reach, len(x)) / np.log(np.abs(x)) if op == "pow" else x * rng.normal(size=len(x))
        return [
            np.concatenate([x, x, np.abs(x)]),
            np.concatenate([mixture(), rng.permutation(x), related.astype(dtype)]),
        ]


def special_values(op, dtype):
    info = np.finfo(dtype)
    positive = [0, info.smallest_subnormal, info.tiny, 0.5, 1, 2, 3, 2.5, 2.0**info.nmant + 1, 1e30, info.max, np.inf]
    values = np.array([*positive, *(-np.array(positive)), np.nan], dtype)
    return [grid.ravel() for grid in np.meshgrid(values, values)] if op in BINARY else [values]


def assert_same_bits(result, expected):
    np.testing.assert_array_equal(result, expected)
    numbers = ~np.isnan(expected)
    np.testing.assert_array_equal(np.signbit(result[numbers]), np.signbit(expected[numbers]))


@every_function
@every_dtype
def test_error_is_within_its_limit(op, dtype):
    args = samples(op, dtype, 4000)
    errors = ulp_errors(vector(op, dtype)(*args), exact(op, args))
    worst = errors.argmax()
    assert errors[worst] <= ULP_LIMITS.get(op, 3), [arg[worst] for arg in args]


@every_function
@every_dtype
def test_special_values_are_numpys(op, dtype):
    args = special_values(op, dtype)
    result = vector(op, dtype)(*args)
    with np.errstate(all="ignore"):
        expected = numpy_function(op)(*args).astype(dtype)
    limiting = ~np.isfinite(expected) | (expected == 0) | (np.abs(expected) == 1)
    assert_same_bits(result[limiting], expected[limiting])
    assert ulp_errors(result, expected.astype(np.longdouble)).max() <= 4


@every_function
@every_dtype
def test_a_lane_depends_on_neither_width_nor_neighbours(op, dtype):
    args = [np.concatenate(pair) for pair in zip(samples(op, dtype, 200), special_values(op, dtype), strict=True)]
    order = np.random.default_rng(1).permutation(len(args[0]))
    expected = vector(op, dtype)(*args)[order]
    for lanes in (2, 4, 8, 16) if op in ("exp", "pow", "sin", "erf") else (2,):
        assert_same_bits(build(op, dtype, lanes)(*(arg[order] for arg in args)), expected)


@pytest.mark.skipif("avx2" not in host.processor().features, reason="needs a processor that runs AVX2 code")
@pytest.mark.parametrize("op", ["exp", "exp2", "tanh", "log", "sin", "pow"])
@every_dtype
def test_code_for_avx2_gives_the_same_bits(op, dtype, monkeypatch):
    args = [np.concatenate(pair) for pair in zip(samples(op, dtype, 500), special_values(op, dtype), strict=True)]
    expected = vector(op, dtype)(*args)
    older = host.processor()._replace(name="haswell", features=frozenset({"avx2", "fma"}), flags="")
    monkeypatch.setattr(host, "processor", lambda: older)
    assert_same_bits(build(op, dtype, 32 // dtype.itemsize)(*args), expected)


@pytest.mark.skipif(not host.processor().x86, reason="only x86 processors lack fused multiply-add")
@every_dtype
def test_without_fused_multiply_add_lanes_call_the_library(dtype, monkeypatch):
    present = host.processor()
    monkeypatch.setattr(host, "processor", lambda: present._replace(features=frozenset()))
    args = samples("exp", dtype, 200)
    assert_same_bits(build("exp", dtype, 4)(*args), build("exp", dtype, 1)(*args))


@every_dtype
def test_results_that_people_count_on_are_exact(dtype):
    info = np.finfo(dtype)
    octaves = np.arange(info.minexp - info.nmant, info.maxexp)
    twos = np.ldexp(dtype.type(1), octaves)
    assert_same_bits(vector("exp2", dtype)(octaves), twos)
    assert_same_bits(vector("pow", dtype)(np.full(len(octaves), 2), octaves), twos)
    assert_same_bits(vector("log2", dtype)(twos), octaves)
    decades = np.arange(1 - info.maxexp * 3 // 10, info.maxexp * 3 // 10)
    assert_same_bits(vector("log10", dtype)([float(f"1e{n}") for n in decades]), decades)
    cases = [(x, n, x**n) for x in range(-300, 300) for n in range(1, 34) if 0 < abs(x**n) < 2 ** (info.nmant + 1)]
    bases, exponents, powers = np.array(cases).T
    assert_same_bits(vector("pow", dtype)(bases, exponents), powers)
    roots = np.arange(4000.0)
    assert_same_bits(vector("pow", dtype)(roots**2, np.full(4000, 0.5)), roots)
    assert_same_bits(vector("cbrt", dtype)(-(roots[:256] ** 3)), -roots[:256])
    periods = np.random.default_rng(3).uniform(0.1, 10, 4000).astype(dtype)
    multiples = periods * roots.astype(dtype)
    assert_same_bits(vector("fmod", dtype)(multiples, periods), np.fmod(multiples, periods))


@every_dtype
def test_pow_gives_the_same_bits_beside_a_special_case(dtype):
    x, y = (np.abs(arg) for arg in samples("pow", dtype, 200))
    beside_zeros = [np.stack([arg, np.zeros_like(arg)], axis=1).ravel() for arg in (x, y)]
    assert_same_bits(vector("pow", dtype)(*beside_zeros)[::2], vector("pow", dtype)(x, y))


@pytest.mark.parametrize("op", ["sin", "cos", "tanh"])
@every_dtype
def test_bounded_functions_never_pass_one(op, dtype):
    assert np.abs(vector(op, dtype)(np.linspace(-10 * np.pi, 10 * np.pi, 1_000_001))).max() == 1


@pytest.mark.parametrize("op", sorted(native_math.OPS - {"hypot"}))  # CPython has a hypot of its own.
def test_scalars_have_cpythons_bits(op):
    rng = np.random.default_rng(2)
    args = [rng.uniform(0, 1, 500) + (op == "acosh") for _ in range(2 if op in BINARY else 1)]
    expected = np.array([getattr(math, op)(*values) for values in zip(*args, strict=True)])
    assert_same_bits(build(op, np.dtype("f8"), 1)(*args), expected)

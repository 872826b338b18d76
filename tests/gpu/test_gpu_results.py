"""On a card, programs give what CPython and NumPy give."""

import os
import subprocess
import sys
from os.path import abspath

import numpy as np
import pytest
from array_programs import CASES, whole
from devices.sunk_programs import fills_what_it_has_stored
from generated.oracle import difference, observe
from hard_cases import CASES as HARD_CASES

import anfray as af
from benchmarks.cases import MORE_WORKLOADS, WORKLOADS, check, resized
from benchmarks.gpu import random_gpt2
from examples import gpt2

pytestmark = pytest.mark.gpu


def on_gpu(function):
    return af.jit(function, target="GPU", strict=True)


@pytest.mark.parametrize("name", WORKLOADS)
def test_workloads(name):
    function, args = WORKLOADS[name]()
    compiled = on_gpu(function)
    check(name, compiled(*args), function(*args))
    for factor in (0.13, 0.011, 1.7):
        _, args = resized(name, factor)
        check(name, compiled(*args), function(*args))


@pytest.mark.parametrize("name", MORE_WORKLOADS)
def test_further_workloads(name):
    compiled = on_gpu(MORE_WORKLOADS[name](37)[0])
    for size in (37, 22, 64):
        function, args = MORE_WORKLOADS[name](size)
        check(name, compiled(*args), function(*args))


@pytest.mark.parametrize("name", sorted(HARD_CASES.keys() - {"python_int_beyond_64_bits", "float32_sum_accuracy"}))
def test_hard_cases(name):
    function, make = HARD_CASES[name]
    assert difference(observe(function, make()), observe(on_gpu(function), make())) is None


def test_an_int_beyond_64_bits_raises():
    function, make = HARD_CASES["python_int_beyond_64_bits"]
    with pytest.raises(OverflowError):
        on_gpu(function)(*make())


def test_a_sum_is_accurate_and_a_loop_keeps_its_own_rounding():
    function, make = HARD_CASES["float32_sum_accuracy"]
    total, running = on_gpu(function)(*make())
    assert abs(int(total) - (2**24 + 4095)) <= 16 and running == 2**24


@pytest.mark.parametrize("name", CASES)
def test_array_work_of_every_shape(name):
    function, makers = CASES[name]
    compiled = on_gpu(function)
    for make in makers * 2:  # The second time, a call starts with the buffers that it needs.
        args = make()
        found = difference(observe(function, make()), observe(compiled, args))
        assert found is None, (np.shape(args[0]), str(found))


@pytest.mark.parametrize(
    ("name", "factor"), [("collatz", 0.002), ("conjugate_gradient", 0.15), ("heat", 0.02), ("tree_network", 0.005)]
)
def test_a_kernel_may_pause_at_every_trip_and_call(name, factor, monkeypatch):
    monkeypatch.setattr("anfray.backends.gpu.codegen.program.TIME_SLICE", 0)
    function, args = resized(name, factor)
    with af.Runtime(["GPU"], ray=None) as runtime:
        check(name, on_gpu(function)(*args), function(*args))
        assert runtime.stats()["GPU:0.launches"] > 10


@pytest.mark.parametrize("name", ["elementwise", "rows", "columns", "centred", "ordered"])
def test_tens_of_millions_of_elements(name):
    function, x = CASES[name][0], whole((4100, 5003), top=3)
    assert difference(observe(function, [x]), observe(on_gpu(function), [x])) is None


def beyond_32_bits(n):
    x = np.ones(n, np.uint8)
    x[-3] = 7
    x[1::2] += 1
    return x.sum(), np.argmax(x), x[-4:].copy()


@pytest.mark.not_emulated("time for so many elements")
def test_an_array_with_more_than_2_to_the_32_elements():
    n = 2**32 + 10
    total, place, end = on_gpu(beyond_32_bits)(n)
    assert (total, place, list(end)) == (n + n // 2 + 6, n - 3, [1, 8, 1, 2])


def test_float32_products_keep_every_bit_whatever_the_environment_says(tmp_path):
    np.save(tmp_path / "a.npy", a := np.random.default_rng(0).standard_normal((1200, 1200), np.float32))
    code = (
        "import anfray, array_programs, numpy as np\n"
        "np.save('found', anfray.jit(array_programs.product, target='GPU', strict=True)(*[np.load('a.npy')] * 2))"
    )
    environment = {**os.environ, "NVIDIA_TF32_OVERRIDE": "1", "PYTHONPATH": os.pathsep.join(map(abspath, sys.path))}
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, env=environment, check=True)
    found, exact = np.load(tmp_path / "found.npy"), a.astype("f8") @ a.astype("f8")
    assert np.linalg.norm(found - exact) < 2e-6 * np.linalg.norm(exact)  # TF32 would be near 3e-4.


def arithmetic(x, y):
    return x * y + x, x / y, np.sqrt(np.abs(x)), np.maximum(x, y), x // y, x % y, x < y, x.astype(np.float16)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_arithmetic_is_exact_with_subnormal_numbers_too(dtype):
    tiny = np.finfo(dtype).smallest_subnormal
    special = np.array([1, -1.5, tiny, -3 * tiny, 1e-20, 1e30, np.inf, -np.inf, np.nan], dtype)
    values = np.concatenate((special, np.random.default_rng(0).standard_normal(200).astype(dtype)))
    args = values[:, None], values
    assert difference(observe(arithmetic, args), observe(on_gpu(arithmetic), args)) is None


def elementary(x, y):
    inside = x / 12
    return (
        *(np.exp(x), np.exp2(x), np.expm1(x), np.log(y), np.log2(y), np.log10(y), np.log1p(y), np.cbrt(x)),
        *(np.sin(x), np.cos(x), np.tan(x), np.arcsin(inside), np.arccos(inside), np.arctan(x), np.arctan2(x, y)),
        *(np.sinh(x), np.cosh(x), np.tanh(x), np.arcsinh(x), np.arccosh(y + 1), np.arctanh(inside)),
        *(y**x, np.hypot(x, y)),
    )


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_elementary_functions_are_within_4_ulp(dtype):
    rng = np.random.default_rng(0)
    x = (rng.uniform(-11, 11, 20_000) * 10.0 ** rng.integers(-6, 1, 20_000)).astype(dtype)
    y = np.abs(x[::-1]) + np.array(1e-3, dtype)
    for found, expected in zip(on_gpu(elementary)(x, y), elementary(x, y), strict=True):
        np.testing.assert_array_max_ulp(found, expected, 4)


def own_functions(x, y):
    return x**y, np.tan(x), np.arctan2(x, y), np.hypot(x, y)


def test_own_float32_functions_are_within_1_ulp_of_the_rounded_value_over_the_whole_range():
    rng = np.random.default_rng(0)
    edges = np.array([0, 1e-45, 1e-38, 0.5, 1 - 2**-24, 1, 2, 2.5, 3, 149, 2**24 - 1, 1e10, 3e38, np.inf, np.nan])
    any_size = rng.choice([-1, 1], (2, 20_000)) * 2 ** rng.uniform(-149, 127, (2, 20_000))
    bases = np.concatenate((abs(any_size[0]), rng.uniform(0.6, 1.5, 20_000)))
    pairs = (
        np.reshape(np.meshgrid([*edges, *-edges], [*edges, *-edges]), (2, -1)),
        any_size,
        rng.uniform(-11, 11, (2, 20_000)),
        [bases, rng.uniform(-104, 88, 40_000) / np.log(bases)],  # Powers that only just fit.
        [np.arange(1, 90_000, 7) * np.pi / 2] * 2,
    )
    args = np.concatenate(pairs, axis=1).astype("f4")
    with np.errstate(all="ignore"):
        rounded = np.array(own_functions(*args.astype("f8")), "f4")
    for found, expected in zip(on_gpu(own_functions)(*args), rounded, strict=True):
        number = ~np.isnan(expected)
        assert (np.isnan(found) != number).all() and (np.signbit(found) == np.signbit(expected))[number].all()
        np.testing.assert_array_max_ulp(found[number], expected[number], 1)


def test_a_power_that_float32_can_hold_is_exact():
    x, y = np.array([(x, y) for x in range(-4096, 4097) for y in range(25) if abs(x) ** y <= 2**24], "f4").T
    np.testing.assert_array_equal(on_gpu(own_functions)(x, y)[0], x.astype("f8") ** y)


def test_a_reduction_gives_the_same_bits_every_time():
    compiled, x = on_gpu(CASES["columns"][0]), np.random.default_rng(0).standard_normal((40_000, 70), np.float32)
    assert len({compiled(x)[0].tobytes() for _ in range(5)}) == 1


@pytest.mark.timeout(400)
def test_gpt2_with_random_weights():
    model, prompt = random_gpt2(), np.array([818, 262, 3504, 286])
    expected = gpt2.generate(model, prompt, 12)
    assert len(set(expected[4:])) > 4  # A model that repeats itself would prove little.
    np.testing.assert_array_equal(on_gpu(gpt2.generate)(model, prompt, 12), expected, strict=True)


@pytest.mark.parametrize("sink", [True, False])
def test_a_stored_array_has_its_writes_after_a_failure(sink):
    table = {}
    with pytest.raises(IndexError):
        af.jit(fills_what_it_has_stored, target="GPU", sink=sink, strict=True)(table, np.ones(5000), 3, 10**6)
    assert table["buffer"].tolist() == [3] * 5000

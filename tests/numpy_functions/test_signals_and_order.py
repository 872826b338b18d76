"""convolve, correlate, polyval, gradient, trapezoid, median, unique and argsort, against NumPy."""

import itertools
import warnings

import numpy as np
import pytest
from against_numpy import calls_of, cases_in, check, define
from native_memory import live_buffers

import anfray as af
from anfray.ops import signals

MODES = "full", "same", "valid"
CASES = """
    np.convolve(v, u), np.convolve(u, v, "same"), np.convolve(a[:, 0], [1, 2], mode="valid"), np.correlate(v, u, "same")
    np.polyval(v, a), np.polyval(u, x), np.polyval([1.5, 0, 2], v), np.polyval(v[:0], a), np.polyval(i, z)
    np.trapezoid(v), np.trapezoid(a, v), np.trapezoid(c, dx=x, axis=1), np.trapezoid(a, b, axis=0), np.trapezoid(v[:0])
    np.gradient(v), np.gradient(a, x), np.gradient(c, 2, axis=1, edge_order=2)
    np.gradient(a, 0.5, np.arange(len(v)) ** 2)
"""
ORDERED = """
    np.median(a), np.median(c, 0), np.median(c, axis=-2, keepdims=True), np.median(a, keepdims=True), np.median(v[:0])
    np.unique(a), np.unique(a // 3, True, True, True), np.unique(v[:0], return_counts=True, return_inverse=True)
    np.argsort(a // 3, 0), np.argsort(c // 3, 1, stable=True)
"""


def jit(function, **options):
    return af.jit(function, strict=True, **options)


def of(expression, parameters="x"):
    return define(f"def f({parameters}):\n    return {expression}\n")


@pytest.mark.parametrize(("dtype", "layout"), [("f4", "F"), ("i2", "strided")])
def test_types_layouts_and_values_are_numpys(dtype, layout):
    check(CASES + ORDERED.lstrip(), calls_of(dtype, layout)[: 2 if layout == "F" else 1])


def test_the_meanings_are_numpys():
    check(CASES + ORDERED.lstrip(), calls_of("f8", "reversed"), "reference")
    check(CASES, calls_of("c16")[:1], "reference")


@pytest.mark.parametrize(("size", "layout"), [((0, 4), "C"), ((4, 0), "C"), ((1, 1), "C"), ((3, 4), "repeated rows")])
def test_empty_single_and_repeated_axes(size, layout):
    check(CASES + ORDERED.lstrip(), calls_of("f8", layout, [size]), "reference")


def test_complex_and_unusual_arguments():
    check("np.polyval(v, a), np.gradient(v), np.trapezoid(v)", calls_of("c16")[:1])
    unusual = "np.convolve(m[0], m[1]), np.convolve(x, v), np.median(c, (0, 2)), np.unique(a, axis=0), np.polyval(a, x)"
    check(unusual, calls_of()[:1], "reference")


def test_options_that_only_the_run_time_knows_are_left_to_the_library():
    cases = """
        np.convolve(v, u, i[0]), np.gradient(a, axis=i[0]), np.gradient(v, edge_order=i[0] + 1), np.median(a, n - 1)
        np.trapezoid(a, axis=i[1]), np.unique(v, equal_nan=m[0, 0]), np.convolve(v, u, "same" if m[0, 0] else "full")
    """
    for case in cases_in(cases):
        check([case], calls_of()[:1], "reference")


def test_errors_are_numpys():
    cases = """
        np.convolve(v[:0], v), np.correlate(v, v[:0]), np.convolve(a, v), np.gradient(v[:1]), np.gradient(v, u)
        np.gradient(v[:2], edge_order=2), np.gradient(v, x - x, edge_order=2), np.gradient(a, 1, 2, 3)
        np.gradient(v[:1], v[:1]), np.trapezoid(v, u), np.median(a, 2), np.gradient(m)
    """
    check(cases, calls_of()[:1], "reference")


@pytest.mark.parametrize("order", [1, 2])
def test_gradient_at_even_and_uneven_places(order):
    samples = np.array([1.0, 4, np.nan, 2, 8, 3, 9])
    calls = [{"f": samples, "x": places} for places in (np.arange(7) * 0.5, np.sqrt(np.arange(7)))]
    check(f"np.gradient(f, x, edge_order={order})", calls)


@pytest.mark.parametrize(
    ("dtype", "backend"), [("f8", "native"), ("f4", "native"), ("i1", "native"), ("f8", "reference")]
)
def test_sliding_sums_at_every_kind_of_length(dtype, backend):
    function = of(
        ", ".join(f"np.{name}(x, y, '{mode}')" for name in ("convolve", "correlate") for mode in MODES), "x, y"
    )
    compiled, rng = jit(function, backend=backend), np.random.default_rng(0)
    lengths = [*itertools.product([1, 2, 5, 16, 31, 32, 33, 64, 70, 300], repeat=2), (9000, 8995), (700, 20_000)]
    for n, m in lengths:
        x, y = (rng.integers(-9, 9, size).astype(dtype) for size in (n, m))  # Their sums are exact in any order.
        if dtype == "f8" and (n + m) % 3 == 0:
            x[rng.integers(n)], y[rng.integers(m)] = np.nan, np.inf
        with np.errstate(all="ignore"):
            expected = function(x, y)
        for found, wanted in zip(compiled(x, y), expected, strict=True):
            np.testing.assert_array_equal(found, wanted, strict=True)


def test_a_long_convolution_is_as_accurate_as_numpys():
    rng = np.random.default_rng(0)
    x, y = rng.random(200_100, "f4"), rng.random(200_000, "f4")
    compiled = jit(of("np.convolve(x, y, 'valid')", "x, y"))
    for signal in x, x[:200_002]:
        np.testing.assert_allclose(compiled(signal, y), np.convolve(signal.astype("f8"), y, "valid"), rtol=3e-6)


def test_any_window_of_sums_is_what_the_operation_means():
    """A saved program may ask for any, and not only for those of NumPy's modes."""
    from anfray.frontend.library.registry import FUNCTIONS

    def window(x, y, start, count):
        return np.vander(x, y, start, count)

    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(FUNCTIONS, np.vander, lambda b, *args: b.shaped(signals.correlate, *args[:3], dims=[args[3]]))
        native, meant, rng = jit(window), jit(window, backend="reference"), np.random.default_rng(0)
        for _ in range(150):
            x, y = (rng.integers(-9, 9, size) for size in rng.choice([0, 1, 3, 40, 90], 2))
            start, count = (
                int(rng.choice([-(2**63), 2**63 - 1, *rng.integers(-99, 99, 9)])),
                int(rng.choice([0, 2, 70])),
            )
            sums = [
                sum(x[start + i + k] * y[k] for k in range(len(y)) if 0 <= start + i + k < len(x)) for i in range(count)
            ]
            assert native(x, y, start, count).tolist() == meant(x, y, start, count).tolist() == sums


def rows(dtype, lengths):
    """Random, tied, in order, nearly so and backwards; and with the floats that are awkward to order."""
    rng, is_float = np.random.default_rng(0), np.dtype(dtype).kind == "f"
    for n, spread in itertools.product(lengths, (2, 200, 3000, 2**21, 2**62)):
        row = rng.integers(-spread, spread, n).astype(dtype)
        ordered = np.sort(row)
        yield from (row, ordered, ordered[::-1].copy(), np.roll(ordered, 3), np.unique(row)[::-1].copy())
        if is_float and n:
            for specials in [0.0, -0.0, np.inf, -np.inf], [np.nan, -np.nan]:
                for each in row.copy(), ordered.copy():
                    each[rng.integers(n, size=4)] = rng.choice(specials, 4)
                    yield each


@pytest.mark.parametrize("dtype", ["?", "i1", "u2", "i2", "i4", "u8", "i8", "f4", "f8"])
def test_argsort_is_numpys_for_every_kind_of_row(dtype):
    function = of("np.argsort(x, kind='stable'), np.argsort(x), np.argsort(x[::-2], stable=True)")
    compiled = jit(function)
    assert not compiled.explain(np.zeros(3, dtype)).numpy_calls
    for row in rows(dtype, [0, 1, 7, 32, 33, 65, 300, 5000]):
        np.testing.assert_equal(compiled(row), function(row))


@pytest.mark.parametrize("dtype", ["f8", "f4", "i8"])
def test_median_and_unique_are_numpys_for_every_kind_of_row(dtype):
    function = of("np.median(x), np.unique(x, True, True, True), np.unique(x, return_counts=True, equal_nan=False)[1]")
    compiled = jit(function)
    for row in rows(dtype, [0, 1, 2, 7, 64, 2048, 9001]):
        with warnings.catch_warnings(action="ignore"):
            np.testing.assert_equal(compiled(row), function(row))


def test_median_of_a_row_whose_sample_misleads():
    row, state = np.arange(4096.0), 1
    for block in range(64):  # Exactly the sampled elements are far too large.
        state = (state * 6364136223846793005 + 1442695040888963407) % 2**64
        row[64 * block + (state >> 16) % 64] = 1e9
    huge = np.full(3, 1.7e308)
    assert [jit(of("np.median(x)"))(each) for each in (row, huge)] == [np.median(row), np.median(huge)]


def test_many_rows_at_once():
    function = of("np.median(x, 0), np.median(x, 1), np.argsort(x, 0), np.argsort(x, 1)")
    table = np.random.default_rng(0).integers(0, 50, (301, 400))
    np.testing.assert_equal(jit(function)(table), function(table))


@pytest.mark.parametrize(
    "expression",
    [
        "np.convolve(x, x[:3] ** 2, 'same') + np.correlate(x[:4], x, 'full')[1:-2]",
        "np.polyval(x[:3], x) + np.trapezoid(x, x**3)",
        "np.gradient(x, np.cumsum(x * x), edge_order=2) + np.gradient(x, x[0])",
        "np.median(x) * np.median(x.reshape(2, 3), 1) + np.unique(x)[1:3]",
    ],
)
def test_gradients_match_finite_differences(expression):
    function, x = of(f"np.sum(np.sin({expression}))"), np.random.default_rng(0).normal(size=6)
    expected = [(function(x + step) - function(x - step)) / 2e-7 for step in 1e-7 * np.eye(6)]
    np.testing.assert_allclose(af.grad(function)(x), expected, rtol=1e-4, atol=1e-6)


def summary(x, y):
    return np.convolve(x, y, "same"), np.median(x), np.unique(x), np.argsort(x), np.gradient(x), np.polyval(y, x)


def test_they_are_saved_and_loaded(tmp_path):
    jit(summary).compile(np.ones(5), np.ones(2)).save(tmp_path / "summary")
    x, y = np.array([3.0, 1, 3, 8, 2, 2, 5]), np.array([1.0, -2, 4])
    np.testing.assert_equal(af.load(tmp_path / "summary")(x, y), summary(x, y))


@pytest.mark.parametrize(
    "options", [{"sink": False}, {"target": "Ascend"}, pytest.param({"target": "GPU"}, marks=pytest.mark.gpu)]
)
def test_they_run_wherever_they_are_placed(options):
    x, y = np.array([3.0, 1, 3, 8, 2, 2, 5], "f4"), np.array([1.0, -2, 4], "f4")
    np.testing.assert_equal(jit(summary, **options)(x, y), summary(x, y))


def test_a_gpu_still_sorts_for_itself():
    def placed(x):
        with af.on("GPU"):
            return np.argsort(x)

    for compiled in jit(placed), jit(of("np.argsort(x)"), target="GPU"):
        assert {segment.device for segment in compiled.explain(np.ones(5)).segments} == {"GPU:0", "CPU:0"}


@pytest.mark.parametrize(
    ("expression", "named"), [("np.median(x * x)", "median"), ("np.convolve(x * x, x)", "correlate")]
)
def test_what_a_gpu_lacks_is_cut_to_the_cpu(expression, named):
    assert f"{named} is native only on a CPU" in str(jit(of(expression), target="GPU").explain(np.ones(5)))


def test_nothing_leaks():
    compiled = jit(of("np.convolve(x[::2], x[::-1])[np.argsort(x)[0] + i] + np.median(x)", "x, i"))
    compiled(np.ones(4000), 0)
    before = live_buffers()
    compiled(np.ones(4000), 0)
    with pytest.raises(IndexError):
        compiled(np.ones(4000), 10**6)
    assert live_buffers() == before

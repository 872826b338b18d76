"""Hand-built kernels against NumPy: every tail, stride and vector width."""

import numpy as np
import pytest
from hand_written_ir import const, emit, kernel_runner, read, reduce, total_runner

from anfray.backends.cpu import host
from anfray.kernels import loop_ir


@pytest.fixture(params=["host", "avx2", "sse2"])
def processor(request, monkeypatch):
    """Narrower vectors, compiled for a processor that really lacks the wider ones."""
    real = host.processor()
    if request.param == "host":
        return
    if "avx2" not in real.features:
        pytest.skip("only an x86 processor with AVX2 can run the narrower ones' code")
    name, features = {"avx2": ("haswell", {"avx2", "fma"}), "sse2": ("x86-64", set())}[request.param]
    narrow = real._replace(name=name, features=frozenset(features), flags="")
    monkeypatch.setattr(host, "processor", lambda: narrow)


def layouts(array):
    yield array.copy()
    yield np.asfortranarray(array)
    yield np.repeat(array, 3, axis=-1)[..., ::3]
    yield array[..., ::-1].copy()[..., ::-1]
    unaligned = np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    unaligned[...] = array
    yield unaligned


@pytest.mark.parametrize("dtype", ["i1", "u2", "f4", "i8", "f8"])
def test_elementwise_work_writes_its_window_and_nothing_else(processor, dtype):
    def build(x, y, out):
        body = []
        body.append(loop_ir.Write(out, emit(body, "mul", read(body, x, dtype), read(body, y, dtype))))
        return [loop_ir.Sweep(body)], []

    run = kernel_runner([dtype] * 3, 2, build)
    rng = np.random.default_rng(0)
    for length in (0, 1, 3, 8, 17, 64, 131):
        x, y = rng.integers(1, 11, (2, 3, length)).astype(dtype)
        for left in layouts(x):
            for right in (y, np.broadcast_to(y[:, :1], y.shape)):
                for frame in layouts(np.zeros((3, length + 2), dtype)):
                    run(left, right, frame[:, 1:-1])
                    np.testing.assert_array_equal(frame, np.pad(x * right, [(0, 0), (1, 1)]))


@pytest.mark.parametrize("dtype", ["?", "i2", "f4", "f8"])
@pytest.mark.parametrize("step", [-3, -1, 2, 3, 4, 5])
def test_constant_strides(processor, dtype, step):
    def build(x, out):
        body, strides = [], (const(step * np.dtype(dtype).itemsize),)
        body.append(
            loop_ir.Write(loop_ir.Access(out.pointer, strides), read(body, loop_ir.Access(x.pointer, strides), dtype))
        )
        return [loop_ir.Sweep(body)], []

    x = np.random.default_rng(0).integers(0, 2 if dtype == "?" else 999, 700).astype(dtype)
    out, expected = np.ones_like(x), np.ones_like(x)
    kernel_runner([dtype] * 2, 1, build)(x[::step], out[::step])
    expected[::step] = x[::step]
    np.testing.assert_array_equal(out, expected)


@pytest.mark.parametrize("length", [None, 1, 3, 5, 16, 100, 5000])
def test_later_sweeps_see_earlier_values_and_row_results(processor, length):
    def build(x, out):
        first, second, third = [], [], []
        value = read(first, x, "f4")
        doubled = emit(first, "add", value, value)
        top = reduce(first, "max", doubled, per_row=True)
        weight = emit(second, "exp", emit(second, "sub", doubled, top))
        total = reduce(second, "add", weight, per_row=True)
        third.append(loop_ir.Write(out, emit(third, "add", emit(third, "div", weight, total), value)))
        return map(loop_ir.Sweep, (first, second, third)), []

    run = kernel_runner(["f4"] * 2, 2, build, length, threads=2)
    for n in [length] if length else (1, 7, 33, 9000):
        x = np.random.default_rng(n).uniform(1, 3, (37, n)).astype("f4")
        weights = np.exp(2 * x - (2 * x).max(axis=1, keepdims=True))
        for given in layouts(x):
            out = np.empty_like(x)
            run(given, out)
            np.testing.assert_allclose(out, weights / weights.sum(axis=1, keepdims=True) + x, rtol=1e-6)


@pytest.mark.parametrize("dtype", ["i1", "u4", "i8", "f4", "f8"])
def test_totals(processor, dtype):
    run = total_runner(dtype, ["add", "min", "max"], threads=2)
    for length in (1, 5, 64, 1001, 700_001):
        x = np.random.default_rng(length).integers(1, 20, length).astype(dtype)
        for given in layouts(x):
            assert run(given) == (x.sum(dtype=dtype), x.min(), x.max())


def test_nan_and_infinity_reach_the_total_from_every_position(processor):
    run = total_runner("f8", ["add", "min", "max"])
    for position in range(0, 1500, 7):
        x = np.ones(1500)
        x[position] = np.nan
        assert np.isnan(run(x)).all()
        x[position] = np.inf
        assert run(x) == (np.inf, 1, np.inf)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_sums_are_as_accurate_as_pairwise_ones(processor, dtype):
    run, ulp = total_runner(dtype, ["add"], ndim=2), float(np.finfo(dtype).eps)
    x = np.array([[2 / ulp] + [1] * 4095], dtype)
    assert abs(int(run(x)[0]) - (int(x[0, 0]) + 4095)) <= 16
    tenth = np.array(0.1, dtype)
    for shape in [(1, 10**7), (10**6, 3), (3000, 3000)]:
        (total,) = run(np.broadcast_to(tenth, shape))
        assert total == pytest.approx(float(tenth) * shape[0] * shape[1], rel=4 * ulp)


def test_a_sum_of_a_hundred_million_ones():
    assert total_runner("f4", ["add"])(np.broadcast_to(np.float32(1), 10**8)) == (1e8,)


def test_results_do_not_depend_on_the_number_of_threads():
    x = np.random.default_rng(0).standard_normal(3_000_001).astype("f4")
    assert len({total_runner("f4", ["add"], threads=threads)(x) for threads in (1, 2, 3, 7)}) == 1


def test_columns_are_reduced_without_a_race():
    def build(x, out):
        body = []
        body.append(loop_ir.Write(loop_ir.Access(out.pointer, (const(0), out.strides[1])), read(body, x, "i8"), "add"))
        return [loop_ir.Sweep(body)], []

    x, out = np.random.default_rng(0).integers(0, 99, (500, 1500)), np.zeros((1, 1500), "i8")
    kernel_runner(["i8"] * 2, 2, build, threads=4)(x, out)
    np.testing.assert_array_equal(out[0], x.sum(axis=0))


def test_lanes_past_the_end_never_divide_by_zero(processor):
    def build(x, y):
        body = []
        body.append(loop_ir.Write(x, emit(body, "quot", read(body, x, "i4"), read(body, y, "i4"))))
        return [loop_ir.Sweep(body)], []

    x = np.arange(19, dtype="i4")
    kernel_runner(["i4"] * 2, 1, build)(x, np.full(19, 3, "i4"))
    np.testing.assert_array_equal(x, np.arange(19) // 3)


@pytest.mark.parametrize("dtype", ["?", "i1", "u1", "i2", "i4", "i8", "u8", "f4"])
def test_casts_from_floats_are_numpys(dtype):
    def build(x, out):
        body = []
        body.append(loop_ir.Write(out, emit(body, "cast", read(body, x, "f8"), kind=np.dtype(dtype))))
        return [loop_ir.Sweep(body)], []

    x = np.array([0, -0.5, 1.9, -1.9, 300, 3e9, -1e10, 1e19, 1e300, np.inf, -np.inf, np.nan])
    out = np.empty(len(x), dtype)
    kernel_runner(["f8", dtype], 1, build)(x, out)
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(out, x.astype(dtype))

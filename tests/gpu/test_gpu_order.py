"""On a card: sorts, running sums and scatters, whose results depend on an order."""

import numpy as np
import pytest
from array_programs import whole
from generated.oracle import difference, observe

import anfray as af

pytestmark = pytest.mark.gpu


def on_gpu(function):
    return af.jit(function, target="GPU", strict=True)


def sorts(x):
    return np.sort(x[..., ::-1], kind="stable"), np.argsort(x, kind="stable")


@pytest.mark.parametrize("shape", [(3000,), (3, 1000), (4, 100)])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_sorts_put_every_nan_last_and_keep_subnormal_numbers(dtype, shape):
    x = whole(shape, dtype, top=50) * np.finfo(dtype).smallest_subnormal
    for step, value in zip((5, 7, 11, 13, 17, 19), (-0.0, np.nan, -np.nan, np.inf, -np.inf, -2.5), strict=True):
        x.flat[step::step] = value
    for found, expected in zip(on_gpu(sorts)(x), sorts(x), strict=True):
        assert found.tobytes() == expected.tobytes()


def running(x):
    return np.cumsum(x, axis=-1), np.cumsum(x.T[::-1], axis=0), np.cumprod(x % 2 * 2 - 1, axis=-1)


@pytest.mark.parametrize("dtype", ["f4", "f8", "i8", "u1"])
def test_long_running_sums(dtype):
    compiled = on_gpu(running)
    for shape in (1, 16_385), (1, 540_001), (7, 20_000), (0, 20_000), (3, 50):
        x = whole(shape, dtype)
        assert difference(observe(running, [x]), observe(compiled, [x])) is None, shape


def cumsum(x):
    return np.cumsum(x)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_running_sums_of_weights_never_fall_nor_rise_at_a_zero(dtype):
    rng, compiled = np.random.default_rng(0), on_gpu(cumsum)
    weights = (rng.random(70_001) ** 20 * rng.integers(0, 2, 70_001)).astype(dtype)
    weights[:600] = -0.0
    sums = compiled(weights)
    assert np.signbit(sums[:600]).all() and (np.diff(sums) >= 0).all() and not np.diff(sums)[weights[1:] == 0].any()
    np.testing.assert_allclose(sums, np.cumsum(weights, dtype=np.longdouble), rtol=20 * np.finfo(dtype).eps)
    assert compiled(weights).tobytes() == sums.tobytes()


def binned(places, values, bins):
    sums, last = np.ones(bins, values.dtype), np.zeros(bins, values.dtype)
    np.add.at(sums, places, values)
    last[places] = values
    return sums, last, np.bincount(places, values, bins)


@pytest.mark.parametrize("dtype", ["f4", "f8", "i2"])
def test_scatters_with_runs_of_every_length(dtype):
    rng, compiled = np.random.default_rng(0), on_gpu(binned)
    for counts in [1, 1023, 1024, 1025, 0, 5, 2047, 1, 1030, 40_000, 2, 3000], [4096], [1025], [3, 600], [2, 0, 9], []:
        places = rng.permutation(np.repeat(np.arange(len(counts)), np.array(counts, int)))
        args = places, whole(len(places), dtype), 13
        assert difference(observe(binned, args), observe(compiled, args)) is None, counts


def test_sums_into_bins_are_accurate_and_the_same_every_time():
    rng, compiled = np.random.default_rng(0), on_gpu(binned)
    places, values = rng.integers(0, 3, 30_000), rng.random(30_000, np.float32)
    places[:2000] = rng.integers(3, 6, 2000)
    sums, (in_order, _, exact) = compiled(places, values, 6)[0], binned(places, values, 6)
    np.testing.assert_allclose(sums[:3], exact[:3] + 1, rtol=3e-7)
    np.testing.assert_array_equal(sums[3:], in_order[3:])  # Short runs keep NumPy's order.
    assert compiled(places, values, 6)[0].tobytes() == sums.tobytes()

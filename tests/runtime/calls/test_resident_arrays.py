"""DeviceArrays and Parameters."""

import copy

import numpy as np
import pytest

import anfray as af
from calls.support import counting, eventually, floats


def test_weights_and_caches_stay_on_their_devices(rt):
    def generate(shards, x, count):
        for position in range(count):
            for index, (weight, cache) in enumerate(shards):
                with af.on("CPU", index):
                    cache[position] = np.tanh(weight @ x)
                    x = cache[: position + 1].sum(axis=0) / (position + 1)
        return x

    random = np.random.default_rng(0)
    shards = [(random.normal(size=(768, 768)) / 25, np.zeros((24, 768))) for _ in range(2)]
    placed = [rt.put(shard, f"CPU:{index}") for index, shard in enumerate(shards)]
    with counting(rt) as change:
        result = af.jit(generate)(placed, np.ones(768), 24)
    np.testing.assert_allclose(result, generate(shards, np.ones(768), 24), atol=1e-9)
    np.testing.assert_allclose(np.asarray(placed[1][1]), shards[1][1], atol=1e-9)
    assert change["bytes_moved"] <= 50 * 768 * 8 + 24  # In, 48 hops, out, and on each trip a byte for "no error".


@pytest.mark.parametrize("backend", ["native", "reference"])
@pytest.mark.parametrize(("lies", "used"), [("Ascend", "Ascend"), ("Ascend", "CPU:1"), ("CPU:1", "Ascend")])
def test_a_device_array_is_read_and_written_from_any_device(rt, lies, used, backend):
    def bump(x, y):
        with af.on(used):
            x += y * 2
            return x[0], y

    x, y = rt.put([floats(2, 3).T, floats(3, 2)], lies)
    for part in af.jit(bump, backend=backend)(x, y):
        assert type(part) is np.ndarray
        part[...] = -1
    assert np.array_equal(x, floats(2, 3).T + floats(3, 2) * 2) and np.array_equal(y, floats(3, 2))
    assert x.device.startswith(lies) and np.asarray(x).flags.f_contiguous


def test_a_dropped_device_array_is_freed(rt):
    def in_use():
        rt.put(floats(0), "Ascend")
        return rt.stats()["Ascend:0.simulated_memory_bytes"]

    array = rt.put(floats(1 << 20), "Ascend")
    af.jit(lambda x: x.sum(), target="Ascend")(array)
    held = in_use()
    del array
    eventually(lambda: in_use() <= held - (4 << 20))


def test_a_parameter_stays_where_it_is_first_used(rt):
    weight = af.Parameter(floats(1000), name="weight")

    @af.jit
    def score(x):
        with af.on("CPU", 1):
            x = x + 1
        with af.on("Ascend"):
            return (weight * x).sum()

    assert score(floats(1)) == 499_500 and weight.device == "Ascend:0"
    with counting(rt) as change:
        score(floats(1))
    assert change["bytes_moved"] < 100
    weight[:] = 1
    weight *= 2
    assert score(floats(1)) == 2000 and weight.device == "Ascend:0" and type(weight) is af.Parameter
    with pytest.raises(ValueError, match="read-only"):
        weight[:5][0] = 1
    assert copy.deepcopy(weight).sum() == 2000

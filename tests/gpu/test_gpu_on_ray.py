"""On a card: Ray actors."""

import os

import numpy as np
import pytest
from array_programs import whole

import anfray as af

pytestmark = pytest.mark.gpu


def power_iteration(top, bottom, x, tol):
    change = np.inf
    while change > tol:
        with af.on("GPU"):
            upper = top @ x
        with af.on("Ascend"):
            lower = bottom @ x
        y = np.concatenate((upper, lower))
        y /= np.linalg.norm(y)
        change, x = np.abs(y - x).max(), y
    return x


def test_a_program_spans_cpu_gpu_and_ascend_actors():
    import ray

    matrix = np.random.default_rng(0).random((64, 64), np.float32)
    args, compiled = (matrix[:32], matrix[32:], np.ones(64, np.float32), 1e-6), af.jit(power_iteration)
    assert {segment.device for segment in compiled.explain(*args).segments} == {"CPU:0", "GPU:0", "Ascend:0"}
    with af.Runtime(["CPU", "GPU", "Ascend"], ray="local") as runtime:
        np.testing.assert_allclose(compiled(*args), power_iteration(*args), rtol=1e-5, strict=True)
        assert len({os.getpid(), *(device.pid for device in runtime.devices)}) == 4
        assert ray.available_resources().get("GPU", 0) == ray.cluster_resources()["GPU"] - 1


def two_halves(x):
    with af.on("GPU", 0):
        y = x * 2
    with af.on("GPU", 1):
        return y[::-1] + y.sum()


def test_two_actors_share_one_card_when_asked_to():
    x, half = whole(500_000), {"kind": "GPU", "share": 0.5}
    with af.Runtime(["CPU", half, half], ray="local") as runtime:
        np.testing.assert_array_equal(af.jit(two_halves)(runtime.put(x, "GPU")), two_halves(x))

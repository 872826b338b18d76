"""A gradient is placed, sunk and run like any other program."""

import numpy as np
import pytest
from differences import sample
from oracle import marked_line

import anfray as af


def relax(x, w, tolerance):
    while np.abs(x).max() > tolerance:
        x = np.tanh(w @ x) * 0.5 if x.sum() > 0 else -x * x
    return x @ x


def two_stages(x, first, second, steps):
    for _ in range(steps):
        with af.on("CPU", 1):
            y = np.tanh(first @ x)  # first
        with af.on("CPU", 0):
            x = np.sin(second @ y)  # second
    return x.sum()


@pytest.mark.parametrize("target", ["CPU:1", "Ascend"])
def test_a_loop_and_its_backward_pass_are_one_external(target):
    args = sample(4).astype(np.float32), sample(4, 4).astype(np.float32) / 2, 1e-2
    expected = af.grad(relax, (0, 1))(*args)
    with af.Runtime([target], ray=None) as runtime:
        found = af.grad(af.jit(relax, target=target), (0, 1))(*args)
        assert runtime.stats()["externals"] == 1
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4)


def test_each_backward_operation_has_the_line_and_the_device_of_its_forward_one():
    plan = af.grad(two_stages, (1, 2)).explain(sample(4), sample(4, 4), sample(4, 4), 3)
    for mark, device in (("# first", "CPU:1"), ("# second", "CPU:0")):
        devices = [segment.device for segment in plan.segments if marked_line(two_stages, mark) in segment.lines]
        assert len(devices) >= 2 and set(devices) == {device}
    assert "gradient of two_stages" in plan.ir


def test_saved_values_stay_on_their_actors():
    size, steps = 200, 20
    x, first, second = sample(size), sample(size, size) / size, sample(size, size, seed=1) / size
    gradient = af.grad(two_stages)
    with af.Runtime(["CPU", "CPU"], ray=None):
        expected = gradient(x, first, second, steps)
    with af.Runtime(["CPU", "CPU"]) as runtime:
        weights = runtime.put(first, "CPU:1"), runtime.put(second, "CPU:0")
        before = runtime.stats()["bytes_moved"]
        np.testing.assert_allclose(gradient(x, *weights, steps), expected, rtol=1e-12)
        # On each step, a vector goes each way in each pass.
        assert runtime.stats()["bytes_moved"] - before < (4 * steps + 6) * x.nbytes


def test_an_error_in_the_backward_pass_names_the_forward_line():
    def loss(x, w):
        return (x @ w).sum()  # here

    # The forward pass fits in the simulator's memory. A second array of the size of `w` does not.
    args = np.ones((1, 256), np.float32), np.ones((256, 256), np.float32)
    with af.Runtime([{"kind": "Ascend", "memory": 400_000}], ray=None):
        assert af.jit(loss, target="Ascend")(*args) == 256 * 256
        with pytest.raises(af.DeviceError, match=rf"{marked_line(loss)}\b"):
            af.grad(af.jit(loss, target="Ascend"), 1)(*args)


def test_only_what_the_backward_pass_needs_is_saved():
    def loss(x, steps):
        for _ in range(steps):
            x = np.tanh(2 * x + 1) - 0.5
        return x.sum()

    # One array a step, on a tape that may have room for twice as many, and is copied as it grows.
    x, steps = np.full(1000, -0.45, np.float32), 100
    with af.Runtime([{"kind": "Ascend", "memory": (3 * steps + 10) * x.nbytes}], ray=None):
        found = af.grad(af.jit(loss, target="Ascend"))(x, steps)
    np.testing.assert_allclose(found, af.grad(loss)(x, steps), rtol=1e-3, atol=1e-30)

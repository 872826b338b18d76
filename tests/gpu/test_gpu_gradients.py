"""On a card, gradients are those of the CPU, where they are held to finite differences."""

import numpy as np
import pytest
from gradient_programs import CASES, recurrent, sample
from prerequisites import need_module

import anfray as af

pytestmark = pytest.mark.gpu


def assert_close(found, expected):
    assert type(found) is type(expected) and np.any(expected)
    np.testing.assert_allclose(found, expected, rtol=1e-8, atol=1e-10 * np.abs(expected).max(), strict=True)


@pytest.mark.parametrize("name", CASES)
def test_gradients_of_loops_and_recursion(name):
    function, positions, calls = CASES[name]
    on_gpu, on_cpu = (
        af.value_and_grad(af.jit(function, target=target, strict=True), positions) for target in ("GPU", "CPU")
    )
    for args in calls * 2:  # The second time, a call starts with the buffers that its tapes grew to.
        value, gradients = on_gpu(*args)
        assert_close(value, function(*args))
        for found, expected in zip(gradients, on_cpu(*args)[1], strict=True):
            assert_close(found, expected)


def train(w, x, rounds):
    for _ in range(rounds):
        w -= 0.01 * af.grad(recurrent, 1)(x, w, 4)


def test_training_updates_a_cupy_array_in_place():
    x, w = sample(200), sample(200, 200) / 200
    on_card = need_module("cupy").asarray(w)
    af.jit(train, target="GPU", strict=True)(on_card, x, 30)
    af.jit(train)(w, x, 30)
    assert_close(on_card.get(), w)


def across(x, w):
    for _ in range(5):
        with af.on("GPU"):
            y = np.tanh(w @ x)
        x = y * np.cos(x)
    return x @ x


def test_a_gradient_crosses_to_the_card_and_back():
    args = sample(50), sample(50, 50) / 20
    found = af.grad(across, 1)(*args)
    with af.Runtime(ray=None, remap={"GPU": "CPU"}):
        assert_close(found, af.grad(across, 1)(*args))

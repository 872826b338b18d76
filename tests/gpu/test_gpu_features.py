"""Maps, profiles and derivatives of every kind, with their work on the card."""

import numpy as np
import pytest
from oracle import assert_same

import anfray as af
from benchmarks.loops import escape_times, layers

pytestmark = pytest.mark.gpu

X = np.random.default_rng(0).random((4, 6))


def neighbours(x):
    return np.tanh(x[1:] * x[:-1]) + np.cumsum(x)[1:]


def energy(x):
    return np.sum(neighbours(x) ** 2)


@pytest.mark.parametrize(
    ("transform", "function", "args"),
    [
        (af.jacobian, neighbours, [X[0]]),
        (af.hessian, energy, [X[0]]),
        (lambda f: af.vmap(af.grad(f)), energy, [X]),
        (lambda f: af.vmap(f, (0, None, None)), layers, [X, X, X.T]),
        (lambda f: f, escape_times, [X[0] - 1, X[1], 20]),
    ],
    ids=["jacobian", "hessian", "vmap of grad", "vmap of products", "independent trips"],
)
def test_one_kernel_gives_the_cpus_result(transform, function, args):
    on_card = transform(af.jit(function, target="GPU", strict=True))
    assert [segment.device for segment in on_card.explain(*args).segments] == ["GPU:0"]
    assert_same(on_card(*args), transform(function)(*args), rtol=1e-9)


@pytest.mark.parametrize("ray", [None, "local"])
def test_a_map_and_a_profile(ray):
    with af.Runtime(["CPU", "GPU"], ray=ray) as runtime:
        assert_same(list(runtime.map(energy, X, devices="GPU:*")), list(map(energy, X)), rtol=1e-9)
        profile = af.jit(energy, target="GPU", strict=True).profile(X[0])
    assert_same(profile.result, energy(X[0]), rtol=1e-9)
    assert "GPU:0" in str(profile) and profile.seconds

"""What a gradient adds for libraries, containers, Python's parts and long loops runs on every kind of device."""

import time

import numpy as np
import pytest
import scipy.special
from differences import sample, slope

import anfray as af
from anfray.gradients import recomputation


def mixed(x, steps):
    seen, start = [], time.perf_counter()
    for _ in range(steps):
        x = np.tanh(np.outer(x, x) @ x)
        seen.append(x[0])
    return scipy.special.erf(x).sum() + np.sum(seen) * bool(time.perf_counter() >= start)


@pytest.mark.parametrize("target", ["Ascend", "CPU:1", pytest.param("GPU", marks=pytest.mark.gpu)])
def test_one_program(target, monkeypatch):
    monkeypatch.setattr(recomputation, "BUDGET", 100)
    monkeypatch.setattr(recomputation, "LEAST_STRETCH", 200)
    x, direction = sample(3), sample(3, seed=1)
    with af.Runtime(["CPU", target], **({} if target == "CPU:1" else {"ray": None})):
        found = af.grad(af.jit(mixed, target=target))(x.astype(np.float32), 9)
    assert found @ direction == pytest.approx(slope(mixed, (x, 9), 0, direction), rel=1e-3)

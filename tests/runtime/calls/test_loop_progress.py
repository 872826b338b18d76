"""A long counted loop is seen while it runs."""

import numpy as np
import pytest

import anfray as af
from anfray.runtime.events import Counted
from calls.support import eventually


@af.jit
def on_scalars(x, n):
    for _ in range(5, n + 5):
        for _ in range(3):
            x = 3.9 * x * (1 - x)
    return x


@af.jit(target="CPU:1")
def on_arrays(x, n):
    for _ in range(n, 0, -1):
        x = np.cos(x) + x.mean() / 2
    return x


@pytest.mark.parametrize(("function", "x"), [(on_scalars, 0.3), (on_arrays, np.ones(500))])
def test_its_count_rises_toward_its_total(rt, function, x):
    seen, name = [], f"{function.__name__}, line {function.__wrapped__.__code__.co_firstlineno + 2}"
    rt._subscribe(lambda event: type(event) is Counted and event.program == name and seen.append(event))
    future = rt.submit(function, x, 10**15)
    try:
        eventually(lambda: future.done() or (seen and seen[-1].done > seen[0].done), seconds=90)
    finally:
        future.cancel()
    assert {(event.unit, event.total) for event in seen} == {("iterations", 10**15)}


def test_it_is_seen_between_checkpoints_too(tmp_path, monkeypatch):
    monkeypatch.setattr("anfray.runtime.checkpoints.keeper.INTERVAL_SECONDS", 0.3)
    with af.Runtime(ray=None, checkpoints=tmp_path) as runtime:
        test_its_count_rises_toward_its_total(runtime, on_arrays, np.ones(500))

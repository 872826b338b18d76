"""A fixed sample of generated programs agrees with CPython, sunk and on the VM."""

import numpy as np
import pytest

import anfray as af
from anfray.spread import splitting

from . import guards, oracle, trips
from .sampling import draw_programs


@pytest.mark.parametrize(
    ("backend", "targets", "count"),
    [
        ("reference", "CPU:0 CPU:1 Ascend", 60),
        ("native", "CPU:0", 15),
        ("native", "CPU:0 CPU:1 Ascend", 15),
        ("native", "Ascend", 15),
        pytest.param("native", "CPU:0 GPU", 8, marks=pytest.mark.gpu),
    ],
)
def test_generated_programs_agree_with_cpython(backend, targets, count):
    for tree, expected in draw_programs(count, f"{backend} {targets}", targets.split()):
        found = oracle.check(tree, expected, backend)
        assert found is None, oracle.report(tree, found)


@pytest.mark.parametrize(
    ("backend", "targets", "count"), [("reference", "CPU:0 CPU:1 Ascend", 30), ("native", "CPU:0", 12)]
)
@pytest.mark.with_python
def test_generated_programs_with_parts_for_python_agree_with_it(backend, targets, count):
    for tree, expected in draw_programs(count, f"{backend} {targets}", targets.split(), python=True):
        found = oracle.check(tree, expected, backend, [oracle.Variant(True, "both")])
        assert found is None, oracle.report(tree, found)


def test_generated_programs_agree_with_it_when_every_array_is_spread(monkeypatch):
    monkeypatch.setattr(splitting, "LARGE", 2)
    with af.Runtime(["CPU"] * 3, ray=None) as rt:
        for tree, expected in draw_programs(20, "spread", ["CPU:*"]):
            found = oracle.check(tree, expected, "reference", [oracle.Variant(True, "constant")])
            assert found is None, oracle.report(tree, found)
        assert rt.stats()["exchanges"]


def test_generated_loops_whose_trips_may_run_at_once_agree_with_cpython():
    for seed in range(30):
        source = trips.module(seed)
        variant = oracle.Variant(True, "run-time" if seed % 2 else "constant")
        with trips.every_loop_pays():
            found = oracle.check(oracle.parse(source), list(oracle.outcomes(source)), "native", [variant])
        assert found is None, f"{found}\n\n{source}"


def written(a):
    a.base[1] = 7


@pytest.mark.parametrize(
    ("right", "wrong", "kind"),
    [
        (lambda a: 1.0, lambda a: np.float64(1), "wrong type"),
        (lambda a: {"either": [1.0]}, lambda a: {"either": [np.float32(1)]}, "wrong type"),
        (lambda a: {"either": [1.0]}, lambda a: {"either": [np.float64(1)]}, None),
        (lambda a: a + 1, lambda a: np.nextafter(a + 1, 9), "wrong value"),
        (lambda a: a + 1, lambda a: (a + 1).astype("f4"), "wrong dtype"),
        (lambda a: a + 1, lambda a: a[None] + 1, "wrong shape"),
        (lambda a: a * 1, lambda a: -a, "wrong sign of zero"),
        (lambda a: a.copy(), lambda a: a, "shared memory"),
        (lambda a: None, written, "wrong value"),
        (lambda a: None, print, "wrong output"),
        (lambda a: a[9], lambda a: 0, "no IndexError"),
        (lambda a: a[9], lambda a: 1 / 0, "unexpected ZeroDivisionError"),
    ],
)
def test_the_oracle_tells_outcomes_apart(right, wrong, kind):
    found = oracle.difference(*(oracle.observe(function, [np.zeros(4)[::2]]) for function in (right, wrong)))
    assert (found and found.kind) == kind


def test_a_sum_is_set_aside_only_if_its_order_could_matter():
    exact = np.float32([0.25, -1000, 3, np.inf])
    assert guards.summed(exact) is exact
    for values in ([2**24, 1, 1], [0.1, 0.2, 0.3], [3e38, 3e38, -3e38], [-0.0]):
        with pytest.raises(guards.Unspecified):
            guards.summed(np.float32(values))

"""One kernel that runs for long: it can be interrupted, and its parts add up to the whole."""

import contextlib
import signal
from concurrent.futures import CancelledError

import numpy as np
import pytest
from native_memory import live_buffers

import anfray as af
from anfray.backends.cpu.codegen.schedule import KernelSchedule


def all_pairs(x):
    return ((x[:, None] - x) ** 2).mean()


def each_row(x):
    return np.exp(x[:, None] - x).sum(axis=1)


def each_column(x):
    return np.abs(x[:, None] - x).max(axis=0)


def few_planes(x):
    return (x[:2, None, None] * x[:, None] + x).sum()


def counting(x):
    return (np.arange(len(x) ** 2) % 7).sum()


@contextlib.contextmanager
def ctrl_c():
    """The timer counts this process's work, so it cannot go off before the kernel has begun."""

    def handler(number, frame):
        raise KeyboardInterrupt

    before = signal.signal(signal.SIGVTALRM, handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_VIRTUAL, 0.02)
            yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)


def for_any_length(function):
    compiled = af.jit(function, strict=True)
    for length in (20, 21, 22):
        np.testing.assert_allclose(compiled(np.arange(length) / 8), function(np.arange(length) / 8))
    return compiled


@pytest.mark.parametrize("function", [all_pairs, each_row, each_column, few_planes, counting])
def test_ctrl_c_ends_it(function):
    compiled, x = for_any_length(function), np.ones(2**21)
    before = live_buffers()
    with ctrl_c():
        compiled(x)
    assert live_buffers() == before


def test_a_cancel_ends_it():
    with af.Runtime(ray=None) as runtime:
        running = runtime.submit(af.jit(all_pairs, strict=True), np.ones(2**22))
        while not runtime.stats()["externals"]:
            with pytest.raises(TimeoutError):
                running.result(0.05)
        running.cancel()
    with pytest.raises(CancelledError):
        running.result()


def test_an_update_of_the_callers_array_is_not_left_half_done():
    @af.jit(strict=True)
    def update(x):
        while x[0] >= 0:
            x += np.sin(np.cos(np.sin(np.cos(np.sin(np.cos(np.sin(np.cos(x)))))))) ** 2.5

    x = np.full(2**23, -1.0)
    update(x)
    x[:] = 1
    with ctrl_c():
        update(x)
    assert x.min() == x.max() > 1


def totals(a, b):
    return (a * b).sum(), (a - b).sum(axis=0), (a + b).max(axis=(0, 1)), (a ^ b).sum(axis=2), np.sqrt(a | b).sum()


def test_its_parts_add_up_whatever_the_number_of_threads(monkeypatch):
    monkeypatch.setattr(KernelSchedule, "cycles_per_64", lambda schedule: 1 << 28)  # So that small work is cut up.
    compiled, rng = af.jit(totals, strict=True), np.random.default_rng(0)
    shapes = [(3, 301, 5), (700, 3, 17), (2, 2, 70_001)]
    inputs, rounded = [(rng.integers(99, size=shape), rng.integers(99, size=shape[1:])) for shape in shapes], {}
    for cores in (1, 1, 3):  # By the second time, the lengths are left to run time.
        with af.Runtime([{"kind": "CPU", "cores": cores}], ray=None):
            results = [compiled(*each) for each in inputs]
        for (*exact, inexact), each in zip(results, inputs, strict=True):
            np.testing.assert_equal(exact, list(totals(*each)[:-1]))
            np.testing.assert_allclose(inexact, totals(*each)[-1], rtol=1e-14)
        rounded[cores] = [each[-1] for each in results]
    assert rounded[1] == rounded[3]

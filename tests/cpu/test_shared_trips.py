"""Loops whose trips run at once: which do, and that nobody can tell. `tests/generated/trips.py` has many more."""

import numpy as np
import pytest

import anfray as af
from anfray.backends.cpu import host
from anfray.backends.cpu.codegen import render
from anfray.kernels import loop_ir
from benchmarks.workloads import adaptive_ode, collatz
from tests.cpu.test_long_kernels import ctrl_c
from tests.native_memory import live_buffers


def orbits(rates, steps):
    last = np.empty(len(rates))
    for i in range(len(rates)):
        x = 0.5
        for _ in range(steps):
            x = rates[i] * x * (1 - x)
        last[i] = np.sin(x)
    return last


def escapes(out, xs, ys, limit):
    for i in range(len(ys)):
        for j in range(len(xs)):
            z, n = 0j, 0
            while n < limit and z.real * z.real + z.imag * z.imag <= 4:
                z, n = z * z + complex(xs[j], ys[i]), n + 1
            out[i, j] = n
    return out


def layers(xs, first, second):
    return af.vmap(lambda x: second @ np.maximum(x @ first, 0) / x.max())(xs)


def solved(starts):
    return af.vmap(adaptive_ode, (0, None, None))(starts, 0.01, 1e-4)[0]


def running(a, steps):
    for i in range(1, len(a)):
        for _ in range(steps):
            a[i] = 0.5 * (a[i] + a[i - 1])
    return a


def risky(out, divisors, steps):
    for i in range(len(out)):
        for _ in range(steps):
            out[i] += 1 / int(divisors[i])
    return out


@pytest.mark.parametrize(
    ("function", "arguments", "on_threads", "on_lanes", "batched"),
    [
        (orbits, lambda: (np.linspace(2.5, 4, 1001), 100), True, True, 0),
        (escapes, lambda: (np.zeros((50, 70), int), np.linspace(-2, 1, 70), np.linspace(-1, 1, 50), 40), True, True, 0),
        (solved, lambda: (np.arange(90.0).reshape(-1, 3) / 30,), True, True, 0),
        (collatz, lambda: (5000,), True, None, 0),
        (layers, lambda: (np.arange(9000.0).reshape(-1, 40) % 7, np.eye(40, 50), np.ones((30, 50))), None, None, 2),
        (running, lambda: (np.arange(999.0), 50), False, False, 0),
        (risky, lambda: (np.zeros(999), np.arange(1, 1000), 50), False, False, 0),
    ],
)
def test_which_loops_are_shared(monkeypatch, tmp_path, function, arguments, on_threads, on_lanes, batched):
    monkeypatch.setenv("ANFRAY_CACHE_DIR", str(tmp_path))  # Other tests compile the same workloads.
    seen, choose = [], render.choose_lanes
    monkeypatch.setattr(render, "choose_lanes", lambda statements: seen.append(statements) or choose(statements))
    compiled = af.jit(function, strict=True)
    with monkeypatch.context() as patch:  # So that Python runs a vmap too.
        patch.setenv("ANFRAY_DISABLE_JIT", "1")
        wanted = function(*arguments())
    for cores in (1, 3, 3, 7):
        with af.Runtime([{"kind": "CPU", "cores": cores}], ray=None):
            np.testing.assert_array_equal(compiled(*arguments()), wanted)
    assert on_threads in (None, any(map(render.uses_threads, seen[0])))
    assert on_lanes in (None, bool(choose(seen[0]))) or host.processor().vector_bytes < 32
    products = [each.views[0] for each in seen[0] if isinstance(each, loop_ir.Routine)]
    assert [not isinstance(out.shape[0], loop_ir.Const) for out in products] == [True] * batched


def wander(starts, width):
    """A negative start fails, and a NaN never ends."""
    ends = np.empty(len(starts))
    for i in range(len(starts)):
        row = np.full(width, starts[i])
        while not row[0] > 200:
            row = row + 1
        ends[i] = starts[i if starts[i] >= 0 else len(starts) + i]
    return ends


def test_the_first_error_wins_though_later_trips_never_end():
    compiled, starts = af.jit(wander, strict=True), np.zeros(600)
    with af.Runtime([{"kind": "CPU", "cores": 4}], ray=None):
        compiled(starts, 30)
        before = live_buffers()
        for first in (590, 300, 140, 0):
            starts[first : first + 2], starts[first + 2 :] = -1, np.nan
            with pytest.raises(IndexError, match=f"index {600 + first} is"):
                compiled(starts, 30)
        assert live_buffers() == before


@pytest.mark.parametrize("endless", [slice(None), slice(400, 401)])
def test_ctrl_c_ends_every_thread(endless):
    compiled, starts = af.jit(wander, strict=True), np.zeros(600)
    for _ in range(3):
        compiled(starts, 30)
    starts[endless] = np.nan
    with ctrl_c():
        compiled(starts, 30)


def test_ctrl_c_leaves_no_gaps_in_the_callers_array():
    out, compiled = np.zeros((4000, 16), int), af.jit(escapes, strict=True)
    arguments = out, np.zeros(16), np.zeros(len(out))
    for _ in range(3):  # So that nothing is left to compile.
        compiled(*arguments, 0)
    with ctrl_c():
        compiled(*arguments, 100_000)
    done = np.count_nonzero(out[:, -1])
    assert 0 < done < len(out) and out[:done].all() and not out[done + 1 :].any()


def depth(n):
    return 0.0 if n == 0 else 1 + depth(n - 1)


def test_recursion_has_the_same_limit_on_every_thread():
    mapped, depths = af.vmap(depth), np.full(2000, 300)
    np.testing.assert_array_equal(mapped(depths), depths)
    depths[1500] = 100_000
    with pytest.raises(RecursionError):
        mapped(depths)

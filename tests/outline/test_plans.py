"""What `explain` says of a function that Python runs, and how long such functions take to compile, in steps."""

import math
import time

import numpy as np
import pytest
from oracle import assert_same
from prerequisites import need_module

import anfray as af
from anfray.frontend.budget import Budget
from tests.pieces import python_visits

pytestmark = [pytest.mark.with_python, pytest.mark.filterwarnings("ignore::anfray.PerformanceWarning")]


def frames(u, count):
    for _ in range(count):
        u *= 0.5
        yield u.max()  # python


def simulate(u, ran):
    import matplotlib.pyplot as plt

    ran.append(time.time())  # python
    try:  # python
        for peak in frames(u, 3):
            with af.on("GPU"):
                u = u * 2 + 1
            if peak > 1:
                plt.plot(u)  # python
    except ValueError:
        u = u - 1
    return u


def test_each_line_that_python_runs_has_its_reason_at_the_users_line():
    need_module("matplotlib")
    ran = []
    plan = af.jit(simulate).explain(u := np.ones(3), ran)
    with open(__file__) as file:
        marked = [number for number, line in enumerate(file, 1) if line.rstrip().endswith("# python")]
    assert plan.python_lines == marked and {line.filename for line in plan.python_lines} == {__file__}
    assert not ran and (u == 1).all() and not plan.segments
    shown = str(plan)
    assert shown.count("runs in Python: ") == shown.count(". Try: ") == len(marked)
    assert "plot() is a library's" in shown and "pyplot.py" not in shown and "when it is reached" in shown
    assert "GPU:0 |                 u = u * 2 + 1" in shown
    assert "Left to Python" in plan.html
    with pytest.raises(af.CompileError, match=r"time\.time"):
        af.jit(simulate, strict=True).explain(u, ran)


def test_a_function_that_compiles_has_no_such_line():
    assert af.jit(lambda x: x + 1).explain(np.ones(3)).python_lines == []


def test_a_loop_that_would_lose_keeps_the_plan_that_a_runtime_would_follow():
    def conditions(a, n):
        total = 0.0
        for _ in range(n):
            total += np.linalg.cond(a)
        return total

    plan = af.jit(conditions).explain(np.eye(2), 3)
    assert plan.python_lines == [plan.numpy_calls[0] - 1] and "unless a Runtime is open" in str(plan)
    with af.Runtime(ray=None):
        assert not af.jit(conditions).explain(np.eye(2), 3).python_lines


def test_a_loop_that_would_lose_is_named_beside_what_is_refused():
    def timed_draws(rng, n):
        began = time.time()
        total = 0.0
        for _ in range(n):
            total += rng.vonmises(0.0, 1.0)
        return total, began

    plan, first = af.jit(timed_draws).explain(np.random.RandomState(0), 9), timed_draws.__code__.co_firstlineno
    assert plan.python_lines == [first + 1, first + 3] and "more on calling Python" in str(plan)


# Compile time


def swing(stiffness, damping):
    x, v = 1.0, 0.0
    for _ in range(200):
        v -= 0.01 * (stiffness * math.sin(x) + damping * v)  # hot
        x += 0.01 * v
    return x


def grid_sweep(size):
    values = np.linspace(1, 2, size)
    return (lambda ks, cs: np.array([[swing(k, c) for c in cs] for k in ks])), (values, values / 2)


def large_table(size):
    def total(table, keys):
        return sum(table[key] for key in keys)

    return total, ({3 * i: float(i) for i in range(40 * size)}, 3 * np.arange(size))


def many_arrays(size):
    def products(matrices, x):
        for k in range(len(matrices)):
            x = matrices[k] @ x + x[::-1] * 0.1
        return x

    return products, ([np.eye(2) * 0.5 for _ in range(20 * size)], np.ones(2))


def memoised(size):
    def total(memo, values):
        result = 0.0
        for a in range(size):
            for b in range(size):
                for c in range(12):
                    if a + b + c not in memo:
                        memo[a + b + c] = 0.5 ** (a + b + c)
                    result += memo[a + b + c] * values[c]
        return result

    return total, ({}, np.ones(12))


def clamped(size):
    return (lambda x: np.array([max(0, each) for each in x])), (np.linspace(-1, 1, size),)


def optional_keys(size):
    def found(x, names):
        positive = {}
        for i, name in enumerate(names):
            if x[i] > 0:
                positive[name] = x[i]
        return positive

    return found, (np.linspace(-1, 1, size), tuple(map(str, range(size))))


@pytest.mark.parametrize("make", [grid_sweep, large_table, many_arrays, memoised, clamped, optional_keys])
def test_the_work_of_compiling_does_not_follow_the_data(make, monkeypatch):
    spent, spend = [], Budget.spend
    monkeypatch.setattr(Budget, "spend", lambda self, steps, syntax: spent.append(steps) or spend(self, steps, syntax))
    function, args = make(48)
    result, visits = python_visits(af.jit(function), *args)
    assert_same(result, function(*make(48)[1]), rtol=1e-9)
    assert sum(spent) < 60_000 and not visits

"""Past a budget, a loop's gradient saves some states and recomputes between them. Here the budget is tiny."""

import tracemalloc

import numpy as np
import pytest
from differences import check_gradient, sample

import anfray as af
from anfray.gradients import recomputation, tape


@pytest.fixture(autouse=True)
def repeated(monkeypatch):
    """The loops that were given the means to recompute."""
    monkeypatch.setattr(recomputation, "BUDGET", 100)
    monkeypatch.setattr(recomputation, "LEAST_STRETCH", 200)
    loops, build = [], recomputation._Recomputation.build
    monkeypatch.setattr(recomputation._Recomputation, "build", lambda self: (loops.append(self), build(self)))
    return loops


def in_place(u, rate, steps):
    inner, source = u[1:-1], np.ones(len(u) - 2)
    for step in range(steps):
        inner += 0.1 * rate * (u[2:] - 2 * inner + u[:-2]) + 0.01 * np.sin(inner) * source
        if step % 3 == 0:
            u[0] *= np.cos(u[1])
    source[:] = 0
    return (u**2).sum()


def taking_turns(u, rate, steps):
    old, new = u.copy(), u * 2
    for _ in range(steps):
        new[1:] = np.tanh(old[1:] * rate + new[:-1])
        old, new = new, old
    return old @ new


def with_draws_and_a_list(u, rate, steps):
    generator, seen, total = np.random.default_rng(0), [], 0.0
    while len(u) and total < steps / 2:
        u = np.sin(u + generator.normal(0, rate * 0.1, len(u)))
        for x in u:
            total += 0.1 + x * x / 100
        seen.append(u[0])
    for _ in range(steps):
        total = np.sqrt(total + rate)
    return total + np.sum(seen) + generator.random()


def reading_its_list(u, rate, steps):
    seen = [u[0]]
    for step in range(steps):
        seen.append(np.sin(seen[step // 2] * rate))
    return seen[-1]


def sharing_memory(u, rate, steps):
    old = new = u.copy()
    for _ in range(steps):
        new[1:] = np.tanh(old[1:] * rate + new[:-1])
        old, new = new[::-1], old
    return old @ new


@pytest.mark.parametrize(
    ("function", "count"),
    [(in_place, 1), (taking_turns, 1), (with_draws_and_a_list, 2), (reading_its_list, 0), (sharing_memory, 0)],
)
def test_the_gradient_is_the_same(function, count, repeated):
    calls = [(sample(4), 0.7, steps) for steps in (0, 1, 2, 3, 8, 31)]
    check_gradient(function, *calls, modes=[{} if function is in_place else {"backend": "reference"}])
    assert len(repeated) == count


def test_an_array_that_is_overwritten_goes_straight_to_the_tape(monkeypatch, repeated):
    def function(u, v, steps):
        for step in range(steps):
            centre = u[1:-1]
            u[1:-1] = centre + 0.1 * (u[2:] + u[:-2]) - 0.3 * centre * centre
            v *= np.cos(u)
            if step % 2:
                u *= v
        for _ in range(steps):
            v[1:] += 0.1 * v[:-1] * u[1:]
            u *= np.cos(v)
        return u @ v

    found, find = [], tape.Tapes._direct_entries
    monkeypatch.setattr(tape, "FIRST_CAPACITY", 2)
    monkeypatch.setattr(tape.Tapes, "_direct_entries", lambda *args: found.extend(own := find(*args)) or own)
    calls = [(sample(size), sample(size, seed=1), steps) for size, steps in ((5, 0), (5, 9), (7, 4))]
    check_gradient(function, *calls, modes=[{}])
    assert repeated and found


def test_effects_happen_once(capsys, repeated):
    def function(x, steps):
        for step in range(steps):
            x = np.sin(x)
            print(step)
        return x.sum()

    af.grad(af.jit(function, backend="reference"))(sample(4), 20)
    assert repeated and capsys.readouterr().out.split() == list(map(str, range(20)))


def test_memory_grows_with_the_root_of_the_trips():
    def function(x, steps):
        for _ in range(steps):
            x = np.sin(x)
        return x.sum()

    gradient, x = af.grad(af.jit(function, backend="reference")), sample(10_000)
    gradient(x, 1)
    tracemalloc.start()
    gradient(x, 400)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 400 * x.nbytes / 2

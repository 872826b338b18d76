"""Functions that do not compile whole, beside CPython: hot loops among Python's own work, and the worst cases."""

import contextlib
import copy
import math
import os
import tempfile
import time
import warnings

import numpy as np
import scipy.optimize
from tqdm import tqdm

import anfray as af
from benchmarks.measure import Table, timed


def timed_with_a_bar(u, steps):
    """A clock around the loop, a bar over it, and a file now and then."""
    began = time.perf_counter()
    with tempfile.TemporaryDirectory() as folder:
        for step in tqdm(range(steps), disable=True):
            u[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
            if step % 200 == 0:
                np.save(os.path.join(folder, f"row{step}.npy"), u[1])
        saved = sorted(os.listdir(folder))
    return saved, time.perf_counter() > began


class Recorder:
    """Nothing can be known of this object: every attribute goes through a hook."""

    def __init__(self):
        object.__setattr__(self, "seen", [])

    def __getattr__(self, name):
        return lambda *values: self.seen.append((name, *values))


def rare_call_in_a_scalar_loop(recorder, steps):
    """The loop itself must be native: one trip is far cheaper than a call into compiled code."""
    x, v = 1.0, 0.0
    for step in range(steps):
        v -= 0.001 * x
        x += 0.001 * v
        if step % 100_000 == 0:
            recorder.position(step, x)
    return x, v


def newton(target, x):
    for _ in range(60):
        x -= (x * x * x - target) / (3 * x * x)
    return x


def roots_or_fallback(targets, starts):
    """An exception that is caught on a few trips; the handler sees the variables as they were."""
    total, failed = 0.0, 0
    for i in range(len(targets)):
        try:
            total += 1.0
            total += newton(float(targets[i]), float(starts[i]))
        except ZeroDivisionError:
            failed += 1
    return total, failed


def swing(damping, steps):
    x, v = 1.0, 0.0
    for _ in range(steps):
        v -= 0.001 * (x + damping * v)
        x += 0.001 * v
    return x * x + v * v


def fitted_by_scipy(energy):
    """SciPy calls a function of the user's, whose loop must be native."""
    return scipy.optimize.brentq(lambda damping: swing(damping, 100_000) - energy, 0.0, 1.0, xtol=1e-12)


def frames(state, count):
    for _ in range(count):
        for _ in range(50):
            for i in range(1, len(state) - 1):
                state[i] += 0.1 * (state[i - 1] - 2 * state[i] + state[i + 1])
        yield state.max()


def generator_with_a_hot_body(state, count):
    """The heavy loop is inside a generator."""
    with contextlib.closing(frames(state, count)) as peaks:
        return [peak for peak in peaks if peak > 0]


def best_so_far(settings, rounds):
    """A hot loop between copies and a dict that grows."""
    scores, best = {}, None
    for attempt in range(rounds):
        trial = copy.deepcopy(settings)
        trial["damping"] *= 1 + attempt
        scores[f"trial {attempt}"] = math.log(swing(trial["damping"], trial["steps"]))
        if best is None or scores[f"trial {attempt}"] <= min(scores.values()):
            best = trial
    return best, scores


def _plate():
    u = np.zeros((300, 300))
    u[0] = 100
    return u, 600


def strings_and_dicts(lines):
    """Nothing in it is worth compiling."""
    counts, longest = {}, ""
    for line in lines:
        for word in line.lower().split():
            word = word.strip(".,") + "!"
            counts[word] = counts.get(word, 0) + 1
            if len(word) > len(longest):
                longest = word
    return sorted(counts.items())[:3], longest


def python_call_in_every_trip(recorder, steps):
    """Compiled code would have to stop in each one."""
    x, v, largest = 1.0, 0.0, 0.0
    for _ in range(steps):
        v -= 0.001 * x
        x += 0.001 * v
        largest = recorder.larger(largest, x)
    return largest


class Dynamic:
    def __getattr__(self, name):
        return max


def library_call_in_every_trip(rng, steps):
    """It compiles, but the library's call costs far more than the rest of the trip."""
    x = 0.0
    for _ in range(steps):
        x = 0.9 * x + rng.dirichlet((1.0, 2.0))[0]
    return x


def _text():
    return ([f"Word{i % 97} and word{i % 13}, or {'x' * (i % 11)}." for i in range(20_000)],)


PROGRAMS = {
    timed_with_a_bar: _plate,
    rare_call_in_a_scalar_loop: lambda: (Recorder(), 2_000_000),
    roots_or_fallback: lambda: (np.linspace(1, 9, 30_000), np.arange(30_000) % 1000 * 0.01),
    fitted_by_scipy: lambda: (0.01,),
    generator_with_a_hot_body: lambda: (np.linspace(0, 1, 400) ** 2, 20),
    best_so_far: lambda: ({"damping": 0.01, "steps": 100_000}, 20),
    strings_and_dicts: _text,
    python_call_in_every_trip: lambda: (Dynamic(), 100_000),
    library_call_in_every_trip: lambda: (np.random.default_rng(0), 50_000),
}


def compare(options):
    table = Table(
        "Functions that Python has a part in, ms",
        *("Function".ljust(28), "CPython", "anfray", "First call", "anfray / CPython"),
    )
    for function, make_args in PROGRAMS.items():
        compiled = af.jit(function)

        def call(version, make_args=make_args):
            args = make_args()
            return timed(lambda: version(*args))

        with warnings.catch_warnings(action="ignore", category=af.PerformanceWarning):
            (result, first), (expected, _) = call(compiled), call(function)
        np.testing.assert_equal(result, expected)
        rounds, end = [], time.perf_counter() + 4 * options.budget
        while len(rounds) < 3 or time.perf_counter() < end:  # They take turns, so that a busy spell slows them alike.
            rounds.append([call(function)[1], call(compiled)[1]])
        plain, ours = np.min(rounds, axis=0).tolist()
        table.row(function.__name__, plain * 1e3, ours * 1e3, first * 1e3, ours / plain)

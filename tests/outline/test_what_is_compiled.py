"""Which parts are native under the default cost model, told by how often the interpreter comes to a `# hot` line."""

import argparse
import contextlib
import copy
import functools
import inspect
import math
import pickle
import signal
import sys
import tempfile
import threading
import time
import types
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from oracle import assert_same, marked_line
from prerequisites import need_module

import anfray as af
from tests.pieces import Bag, pieces_entered, python_visits

pytestmark = pytest.mark.with_python
TRIPS = 20_000


def swing(damping, steps):
    x, v = 1.0, 0.0
    for _ in range(steps):
        v -= 0.001 * (x + damping * v)  # hot
        x += 0.001 * v
    return x * x + v * v


def inside_a_with():
    began, u = time.perf_counter(), np.ones(3)
    with tempfile.TemporaryDirectory():
        for _ in range(TRIPS):
            u = u * 0.999 + 1  # hot
    return u, time.perf_counter() > began


def inside_a_try():
    x, step = 1.0, 0
    try:
        while True:
            x, step = x * 0.999 + 1 / (TRIPS - step), step + 1  # hot
    except ZeroDivisionError:
        return x, step


def around_a_try():
    total, failed = 0.0, 0
    for i in range(TRIPS):
        try:
            total += 1 / (i % 5000)  # hot
        except ZeroDivisionError:
            failed += 1
    return total, failed


def around_a_rare_call():
    x, seen = 1.0, Bag()
    for i, weight in enumerate(np.linspace(0, 1, TRIPS)):
        x = x * 0.999 + weight  # hot
        if i % 5000 == 0:
            seen.add(x)
    return sorted(seen)


def states():
    x = 1.0
    for i in range(TRIPS):
        x = x * 0.999 + 1  # hot
        if i % 5000 == 0:
            yield x


def behind_a_generator():
    with contextlib.closing(states()) as source:
        return list(source)


def behind_dicts_and_copies():
    scores, settings = {}, {"damping": 0.01}
    for attempt in range(4):
        trial = copy.deepcopy(settings)
        scores[f"trial {attempt}"] = math.log(swing(trial["damping"] * attempt, TRIPS))
    return scores


def timed(function):
    @functools.wraps(function)
    def wrapper(*args):
        began = time.perf_counter()
        return function(*args), time.perf_counter() > began

    return wrapper


class Simulation:
    def __init__(self):
        self.names = {"a", "b"}

    @timed
    def run(self, steps):
        print(sorted(self.names))
        return swing(0.1, steps)


class Fitted:
    def __init__(self, steps):
        self.names, self.energy = {"a"}, 0.0
        self.energy = swing(0.1, steps)


def behind_a_constructor():
    return Fitted(steps=TRIPS).energy


class Wave:
    def __init__(self):
        self.u, self.history, self.notes = np.linspace(0, 1, 50) ** 2, [], {"kept": "note"}

    def step(self):
        for i in range(1, len(self.u) - 1):
            self.u[i] += 0.1 * (self.u[i - 1] - self.u[i]) * len(self.notes)  # hot


def beside_a_history_that_grows():
    wave = Wave()
    for step in iter(Bag(range(300))):
        wave.step()
        wave.history.append(f"step {step}")
        if step == 299:
            return wave.u


def with_options_from_argparse():
    options = argparse.Namespace(rate=0.999)
    x = float(options == argparse.Namespace(rate=0.999)) + ("rate" in options)
    for _ in range(TRIPS):
        x = x * options.rate + 1  # hot
    return x


@contextlib.contextmanager
def stopwatch(times):
    began = time.perf_counter()
    try:
        yield
    finally:
        times.append(time.perf_counter() - began)


def under_a_manager_that_is_a_generator():
    u = np.ones(3)
    with stopwatch([]):
        for _ in range(TRIPS):
            u = u * 0.999 + 1  # hot
    return u


def behind_a_decorated_method():
    return Simulation().run(TRIPS)


def handed_to_scipy():
    from scipy.optimize import brentq, curve_fit

    def model(steps, damping):
        return np.array([swing(damping, int(count)) for count in steps])

    root = brentq(lambda damping: swing(damping, TRIPS) - 0.1, 0.0, 1.0)
    return root, curve_fit(model, [1000, 2000], [0.9, 0.8], [0.1])[0]


def handed_to_numpy_and_builtins():
    return np.vectorize(swing)([0.1, 0.2], TRIPS), min([0.1, 0.2], key=lambda damping: swing(damping, TRIPS))


def over_a_structured_array():
    points = np.zeros(TRIPS, [("x", "f8"), ("id", "i4")])
    x = points["x"]
    for i in range(1, len(x)):
        x[i] = x[i - 1] * 0.5 + 1  # hot
    return points[-1].tolist()


@pytest.mark.parametrize(
    "function",
    [
        inside_a_with,
        inside_a_try,
        around_a_try,
        around_a_rare_call,
        behind_a_generator,
        behind_dicts_and_copies,
        behind_a_constructor,
        with_options_from_argparse,
        under_a_manager_that_is_a_generator,
        behind_a_decorated_method,
        handed_to_scipy,
        handed_to_numpy_and_builtins,
        over_a_structured_array,
    ],
)
def test_a_hot_loop_is_native_from_the_first_call(function):
    need_module("scipy")
    compiled, expected = af.jit(function), function()
    for _ in range(2):
        result, visits = python_visits(compiled)
        assert_same(result, expected)
        assert visits < 40


def test_attributes_that_a_piece_does_not_read_make_no_versions():
    compiled = af.jit(beside_a_history_that_grows)
    with pieces_entered() as entries:
        assert_same(compiled(), beside_a_history_that_grows())
    assert entries["for i in range(1, len(self.u) - 1):"] == 300


def test_an_attribute_that_was_skipped_is_seen_once_it_is_read():
    def scaled(wave, uses_notes):
        return wave.u * (len(wave.notes["kept"]) + len(wave.history) if uses_notes == "yes" else 2)

    compiled, wave = af.jit(scaled), Wave()
    for uses_notes in ["no"] * 4 + ["yes", "no"] * 4:
        wave.history.append(1.0)
        wave.notes = {"kept": wave.notes["kept"] + "!"}
        assert_same(compiled(wave, uses_notes), scaled(wave, uses_notes))


def test_an_object_that_is_handed_on_as_data_is_itself():
    from scipy.integrate import quad

    class Model:
        calls = 0

        def __call__(self, x):
            return swing(x, 3)

    def integrand(x, model):
        model.calls += isinstance(model, Model)
        return model(x)

    assert af.jit(lambda model: quad(integrand, 0, 1, args=model)[0] > 0 and model.calls)(Model()) == 21


@af.jit
def depth_of(n):
    return len(Bag([n])) - 1 if n == 0 else depth_of(n - 1) + 1


@pytest.mark.filterwarnings("ignore::anfray.PerformanceWarning")
def test_a_decorated_function_recurses_as_deeply_as_a_plain_one():
    depth = sys.getrecursionlimit() - len(inspect.stack()) - 120
    assert [depth_of(depth) for _ in range(6)] == [depth] * 6


def test_array_statements_in_a_loop_of_pythons_are_compiled_together():
    def relax(u):
        for _ in iter(Bag(range(50))):
            new = 0.5 * (u[2:] + u[:-2])
            u[1:-1] = new * 0.9 + 0.1

    with pieces_entered() as entries:
        af.jit(relax)(u := np.linspace(0, 1, 400_000) ** 2)
    relax(expected := np.linspace(0, 1, 400_000) ** 2)
    assert_same(u, expected)
    assert list(entries) == ["new = 0.5 * (u[2:] + u[:-2])"] and entries.total() >= 45


def word_counts(words):
    counts = {}
    for word in words:
        key = word.lower() + "!"
        counts[key] = counts.get(key, 0) + 1
    return counts


def clock_in_every_trip(n):
    total = 0.0
    for i in range(n):
        total += i * 0.5 + (time.perf_counter() < 0)
    return total


def short_inner_loops(n):
    total, seen = 0, Bag()
    for i in range(n):
        seen.add(i % 3)
        for j in range(i % 2):
            total += j + 1
    return total


def recursive(n):
    return len(Bag([n])) if n < 2 else recursive(n - 1) + recursive(n - 2)


@pytest.mark.filterwarnings("ignore::anfray.PerformanceWarning")
@pytest.mark.parametrize(
    ("function", "argument"),
    [(word_counts, list("aBbCdEf") * 90), (clock_in_every_trip, 600), (short_inner_loops, 9000), (recursive, 20)],
)
def test_where_nothing_pays_later_calls_run_the_function_itself(function, argument):
    compiled = af.jit(function)
    for _ in range(12):
        assert compiled(argument) == function(argument)
    (outlined,) = compiled._outlined.values()
    assert outlined.twin() is function


def test_a_string_that_changes_at_each_call_is_not_compiled_in_for_ever():
    def labelled(name, steps):
        return name, swing(0.1, steps)

    compiled = af.jit(labelled)
    for number in range(40):
        assert compiled(f"run {number}", 10) == labelled(f"run {number}", 10)
    assert len(compiled._versions) < 30
    assert python_visits(compiled, "another", TRIPS)[1] < 10


def test_threads_share_an_outlined_function():
    compiled = af.jit(around_a_try)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda _: compiled(), range(12))) == [around_a_try()] * 12


def test_what_scipy_is_handed_can_be_pickled():
    from anfray.outline.calls import _Handed

    assert pickle.loads(pickle.dumps(_Handed(print, swing))) is swing


# Flags

STOP = False
LONG = 2 * 10**10  # Half a minute of trips.


def until_the_global(_):
    x, trips = 1.0, 0
    while not STOP and trips < LONG:
        x, trips = x * 0.999 + 1, trips + 1  # hot
    return trips


def until_the_attribute(job):
    x = 1.0
    for _ in range(1000):
        for trips in range(LONG):
            x = x * 0.999 + 1  # hot
            if job.cancelled:
                return trips
    return LONG


def until_the_item(job):
    x = 1.0
    for trips in range(LONG):  # noqa: B007
        x = x * 0.999 + 1  # hot
        if job.state["signal"] is not None:
            break
    return trips


def until_a_variable_says_so(job):
    x, trips, is_running = 1.0, 0, True
    while is_running and trips < LONG:
        x, trips = x * 0.999 + 1, trips + 1  # hot
        has_signal = job.phase == "stopping" or x < 0
        if has_signal:
            is_running = False
    return trips


def is_cancelled(job):
    return job.cancelled


def until_a_helper_says_so(job):
    x = 1.0
    for trips in range(LONG):
        x = x * 0.999 + 1  # hot
        if is_cancelled(job):  # noqa: SIM102
            if trips % 8 == 0:
                return trips
    return LONG


def until_there_is_a_message(job):
    x, trips = 1.0, 0
    while not job.messages and trips < LONG:
        x, trips = x * 0.999 + 1, trips + 1  # hot
    return trips


UNTIL = [until_the_global, until_the_attribute, until_the_item, until_a_variable_says_so, until_a_helper_says_so]


@pytest.mark.parametrize("function", [*UNTIL, until_there_is_a_message])
@pytest.mark.parametrize("setter", ["handler", "thread"])
def test_a_loop_sees_a_flag_that_is_set_meanwhile(function, setter, monkeypatch):
    job = types.SimpleNamespace(cancelled=False, state={"signal": None}, phase="running", messages=[])

    def stop(*_):
        monkeypatch.setitem(globals(), "STOP", True)
        job.cancelled, job.state["signal"], job.phase = True, 15, "stopping"
        job.messages.append(1)

    def when_it_is_running():
        deadline = time.monotonic() + 60
        while entries.total() < 12 and time.monotonic() < deadline:
            time.sleep(0.01)
        stop() if setter == "thread" else signal.raise_signal(signal.SIGUSR1)

    earlier = signal.signal(signal.SIGUSR1, stop)
    try:
        with pieces_entered() as entries:
            threading.Thread(target=when_it_is_running, daemon=True).start()
            trips, visits = python_visits(af.jit(function), job)
    finally:
        signal.signal(signal.SIGUSR1, earlier)
    assert 1000 < trips < LONG - 1 and visits < 10


def test_a_flag_that_the_loop_sets_itself_is_no_reason_to_leave_it_to_python():
    def settle(job, u):
        while not job.done:
            u *= np.full(1_000_000, 0.5)
            job.done = bool(u[0] < 0.01)

    assert not af.jit(settle).explain(types.SimpleNamespace(done=False), np.ones(1_000_000)).python_lines


# NumPy's error state


def inverses(x):
    for _ in range(3):
        x = 1 / x
    return x


def inverses_that_raise(x):
    with np.errstate(divide="raise"):
        return inverses(x)


@pytest.mark.filterwarnings("ignore::anfray.PerformanceWarning")
def test_the_error_state_is_obeyed():
    compiled = af.jit(inverses)
    for _ in range(4):  # The last ones take the native entry.
        assert_same(compiled(np.zeros(2)), np.full(2, np.inf))
    with np.errstate(all="raise"), pytest.raises(FloatingPointError):
        compiled(np.zeros(2))
    calls = []
    with np.errstate(divide="call", call=lambda *args: calls.append(args)):
        compiled(np.zeros(2))
    assert len(calls) == 2
    with pytest.raises(FloatingPointError):
        af.jit(inverses_that_raise)(np.zeros(2))
    with np.errstate(all="raise"), pytest.raises(af.CompileError, match="trap"):
        af.jit(inverses, strict=True)(np.zeros(2))
    with warnings.catch_warnings(action="error"):
        assert_same(compiled(np.zeros(2)), np.full(2, np.inf))


# Warnings


def test_a_function_that_python_runs_whole_warns_once():
    def distinct(words):
        return len(Bag(words))  # here

    compiled = af.jit(distinct)
    with pytest.warns(af.PerformanceWarning, match=r"none of distinct\(\) is compiled: .*Bag") as caught:
        assert [compiled("aab"), compiled("ab"), compiled(["a"])] == [2, 2, 1]
    assert [(each.filename, each.lineno) for each in caught] == [(__file__, marked_line(distinct))]


def test_functions_without_source_and_coroutines_run():
    import asyncio

    scope = {}
    exec("def double(x): return x * 2", scope)

    async def later(x):
        await asyncio.sleep(0)
        return x + 1

    with pytest.warns(af.PerformanceWarning):
        assert af.jit(scope["double"])(2) == 4
        assert asyncio.run(af.jit(later)(2)) == 3
        assert af.jit(frozenset)("a") == {"a"}


def test_placed_work_that_python_runs_warns():
    def spread(a):
        with af.on("Ascend"):
            b = a * 2 + 1
            print(len(Bag([a.size])))
            c = np.array(list(Bag(b)))  # here
        return b, c

    with af.Runtime(["CPU", "Ascend"], ray=None) as rt, pytest.warns(af.PerformanceWarning, match="Ascend:0") as caught:
        assert_same(af.jit(spread)(np.ones(4, np.float32)), spread(np.ones(4, np.float32)))
        assert rt.stats()["Ascend:0.simulated_seconds"] > 0
    assert [each.lineno for each in caught] == [marked_line(spread)]

"""Loops of every shape are saved and resumed, compiled or in Python, and give what CPython gives."""

import argparse
import collections
import contextlib
import functools
import io
import itertools
import os
import shutil
import signal
import sys
import time
import types
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
from generated import oracle
from generated.sampling import draw_programs
from tqdm import tqdm

import anfray as af
from anfray.runtime import engine as engine_module
from anfray.runtime.checkpoints import keeper
from anfray.runtime.engine import Engine
from anfray.runtime.spread_arrays import SpreadHolding
from calls.support import Output

KEPT = Path(__file__).parent / "kept_checkpoints" / "version2" / "in_python"
CALLS = 0


class Cut(BaseException):
    pass


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """Loops are saved there after every trip."""
    monkeypatch.setattr(keeper, "INTERVAL_SECONDS", 0)
    monkeypatch.setattr(keeper, "WORK_PER_SAVE", 0)
    monkeypatch.setattr(keeper, "_MENTIONED", set())
    with af.Runtime(["CPU", "CPU", "Ascend"], ray=None, checkpoints=tmp_path):
        yield tmp_path


@contextlib.contextmanager
def cut_after(saves):
    """The call is cut after each save whose number is among these."""
    save, count = keeper.Keeper.save, itertools.count(1)

    def save_and_cut(self, *args):
        is_saved = save(self, *args)
        if is_saved and next(count) in saves:
            raise Cut
        return is_saved

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(keeper.Keeper, "save", save_and_cut)
        yield


def outcome(function, arguments, printed):
    global CALLS
    CALLS, args = 0, arguments()
    with contextlib.redirect_stdout(printed), np.printoptions(floatmode="unique"):
        return repr((function(*args), args, CALLS))


def in_many_lives(function, arguments, saves=range(1, 1000)):
    """Each life has new arguments. Gives the outcome, all that was printed, and the count of cuts."""
    printed = io.StringIO()
    with cut_after(saves):
        for cuts in itertools.count():
            with contextlib.suppress(Cut):
                return outcome(function, arguments, printed), printed.getvalue(), cuts


def usual():
    return np.arange(4.0), 3


def relax(u, steps, rate=0.5):
    for step in range(steps):
        u = u * rate + step
        print("relax", step)
    return u


def nested(x, n):
    history = []
    for i in range(1, 2 * n, 2):
        x[1:] += 1
        k = 0
        while k < 3:
            k += 1
            x *= 0.5
            if k == i:
                break
        else:
            print("ran out")
            continue
        history.append(x.sum())
    return history


def in_callees(x, n):
    results, scale = [], 2
    for rate in (0.5, 0.25):
        results.append(x * scale + relax(x + 1, n, rate=rate))
    with af.on("CPU", 1):
        x += relax(x, n)
    return relax(x, 2), results


def until_it_returns(x, n):
    best = None
    while True:
        x = x * 0.5
        best = x if best is None else best + x
        if x.sum() < 1:
            return best, n


def over_pairs(x, n):
    table, total = {"a": x, "b": x[::-1]}, 0
    for position, (left, right) in enumerate(zip(x, reversed(range(4)), strict=True), n):
        table["a"] += left * right
        total += position
    if total > 0:
        for _ in range(n):
            table["b"] *= 2
    return table, total


def with_closures(x, n):
    global CALLS
    count, axis = 0, 0

    def bump(by=1):
        nonlocal count
        count += by

    loss, act = af.grad(lambda w: (w * w).sum() * count), functools.partial(np.maximum, 0.5)
    for _ in range(n):
        bump()
        CALLS += 1
        x = act(x - 0.125 * loss(x)).cumsum(axis)
    return x, count


@dataclass
class Model:
    weights: np.ndarray
    steps: int = 0
    log: list = None

    def train(self, n):
        self.log = []
        own = Model(self.weights * 2)
        for _ in range(n):
            own.weights = own.weights + 1
            self.weights = self.weights + own.weights
            self.steps += 1
            self.log.append(self.steps)
        return own


def trains(model, n):
    return model.train(n), model.train(n - 1)


def with_containers(x, n, matrix):
    queue, seen, rng = collections.deque([1]), {}, np.random.default_rng(0)
    matrix = matrix.T
    while len(seen) < n + 1:
        seen[len(seen)] = queue.popleft() + rng.random()
        queue.extend((len(seen), 2**70))
        x = matrix @ x
    return list(queue), seen, x


COMPILED = {
    nested: usual,
    in_callees: usual,
    until_it_returns: usual,
    over_pairs: usual,
    with_closures: usual,
    trains: lambda: (Model(np.ones(2)), 3),
    with_containers: lambda: (*usual(), scipy.sparse.csr_array(np.eye(4, k=1))),
}


@pytest.mark.parametrize("function", COMPILED, ids=lambda function: function.__name__)
def test_a_compiled_loop_goes_on_from_every_trip(folder, caplog, function):
    found, printed, cuts = in_many_lives(af.jit(function, strict=True, backend="reference"), COMPILED[function])
    assert (found, printed) == (outcome(function, COMPILED[function], expected := io.StringIO()), expected.getvalue())
    assert cuts > 1 and not caplog.text and not list(folder.iterdir())


def test_generated_programs_agree_with_cpython_when_cut(folder, monkeypatch):
    count, backend = 3, "reference"
    observe, resumed = oracle.observe, []

    def until_done(function, arrays, *args):
        owners = [array if array.base is None else array.base for array in arrays]
        as_given = [owner.copy() for owner in owners]
        for path in folder.iterdir():
            path.unlink()
        with cut_after((1, 3, 4, 11)):
            while True:
                with contextlib.suppress(Cut):
                    return function(*args)
                resumed.append(function)
                for owner, elements in zip(owners, as_given, strict=True):
                    owner[...] = elements

    def observe_with_cuts(function, args, global_arrays):
        arrays = oracle.arrays_in([args, global_arrays])
        return observe(functools.partial(until_done, function, arrays), args, global_arrays)

    programs = list(draw_programs(count, f"checkpoints {backend}", ["CPU:0", "CPU:1", "Ascend"]))
    monkeypatch.setattr(oracle, "observe", observe_with_cuts)
    for tree, expected in programs:
        found = oracle.check(tree, expected, backend, [oracle.Variant(True, "constant")])
        assert found is None, oracle.report(tree, found)
    assert resumed


# Loops that Python runs


def with_a_bar(x, n):
    options = argparse.Namespace(out=Path("out"), rate=0.5)
    began, means, inner = time.perf_counter(), {}, x[1:]
    try:
        for step in tqdm(range(n + 2), disable=True):
            inner += options.rate * x[0] + step
            means[str(options.out / f"{step}")] = float(x.mean())
            print(step, time.perf_counter() > began)
    except KeyboardInterrupt:
        print("stopped at", step)
    return means, step


def batches(rng, n):
    for _ in range(n):
        yield rng.random(4)


def over_a_generator(x, n):
    np.random.seed(n)
    for batch in batches(np.random.default_rng(0), n):
        x = x + batch + np.random.rand()
        print("batch")
    return x


def around_a_compiled_loop(x, n):
    names = []
    for name in map(str, Path("a/b").parts):
        names.append(name)
        x = relax(x, n)
    while len(names) < 5:
        names.append(str(Path(names[-1]) / "c"))
    return x, names


def with_rare_python(x, n):
    notes = []
    for step in range(3 * n):
        x *= 1.5
        if step % 4 == 3:
            notes.append(Path(f"{step}").name)
    return notes


@pytest.mark.with_python
@pytest.mark.parametrize("function", [with_a_bar, over_a_generator, around_a_compiled_loop, with_rare_python])
def test_a_loop_that_python_runs_goes_on_too(folder, caplog, function):
    found, printed, cuts = in_many_lives(af.jit(function, backend="reference"), usual)
    assert found == outcome(function, usual, expected := io.StringIO())
    assert cuts > 1 and not caplog.text and not list(folder.iterdir())
    assert printed == expected.getvalue()


@pytest.mark.with_python
def test_a_kept_checkpoint_of_a_loop_in_python_resumes(folder):
    """Never replace it, nor change `with_a_bar`."""
    shutil.copytree(KEPT, folder, dirs_exist_ok=True)
    assert outcome(af.jit(with_a_bar), usual, printed := io.StringIO()) == outcome(with_a_bar, usual, io.StringIO())
    assert printed.getvalue().split()[::2] == ["3", "4"]


RATE = 0.5


def helper(x):
    return x * RATE


def uses_a_helper(x, n):
    for step in range(n):
        x = helper(x)
        print(step)
    return x


def in_python(x, n):
    for step in tqdm(range(n), disable=True):
        x = helper(x)
        print(step)
    return x


@pytest.mark.with_python
@pytest.mark.parametrize("function", [uses_a_helper, in_python])
@pytest.mark.parametrize("change", [{"RATE": 0.25}, {"helper": lambda x: x + RATE}], ids=["global", "callee"])
def test_other_source_or_globals_start_over(folder, monkeypatch, function, change):
    with cut_after([2]), pytest.raises(Cut):
        outcome(af.jit(function, backend="reference"), usual, io.StringIO())
    for name, value in change.items():
        monkeypatch.setitem(globals(), name, value)
    found = outcome(af.jit(function, backend="reference"), usual, printed := io.StringIO())
    assert (found, printed.getvalue()) == (outcome(function, usual, io.StringIO()), "0\n1\n2\n")


def imports_its_rate(x, n):
    from settings_of_a_run import rate

    for step in range(n):
        x = x * rate
        print(step)
    return x


def test_what_a_function_imports_for_itself_is_an_input(folder, monkeypatch):
    monkeypatch.setitem(sys.modules, "settings_of_a_run", module := types.ModuleType("settings_of_a_run"))
    module.__file__, module.rate = __file__, 0.5
    compiled = af.jit(imports_its_rate, strict=True, backend="reference")
    with cut_after([2]), pytest.raises(Cut):
        outcome(compiled, usual, io.StringIO())
    module.rate = 0.25
    assert outcome(compiled, usual, io.StringIO()) == outcome(imports_its_rate, usual, io.StringIO())


# Loops that cannot be saved


def holds_a_file(x, n):
    with open(os.devnull, "w") as log:
        for step in range(n):
            log.write(f"{step}")
    return x


def shares_with_its_generator(x, n):
    rng = np.random.default_rng(0)
    for batch in batches(rng, n):
        x = x + batch * rng.random()
    return x


def holds_a_method(x, n):
    found = []
    add = found.append
    for _ in range(n):
        add(x.sum())
    return found


@pytest.mark.with_python
@pytest.mark.parametrize(
    ("function", "line", "reason"),
    [
        (holds_a_file, 2, "log holds a TextIOWrapper"),
        (shares_with_its_generator, 2, "rng changes"),
        (holds_a_method, 3, "the variable add cannot be kept"),
    ],
)
def test_a_loop_that_cannot_be_saved_says_where_and_why(folder, caplog, function, line, reason):
    compiled = af.jit(function, backend="reference")
    for _ in range(2):
        assert outcome(compiled, usual, io.StringIO()) == outcome(function, usual, io.StringIO())
    where = f"{__file__}:{function.__code__.co_firstlineno + line}"
    assert caplog.text.count(f"{where}: anfray cannot save this loop of {function.__name__}(): {reason}") == 1


def shares_between_containers(x, n):
    queue, by_number = collections.deque(), {}
    for step in range(n):
        queue.append(Model(x * step))
        by_number[step] = queue[0]
        queue[0].steps += 1
        x += 1
        print(step)
    return by_number[1].steps


def test_a_loop_that_cannot_be_entered_again_starts_over_and_repeats_nothing(folder, caplog):
    compiled, printed = af.jit(shares_between_containers, strict=True, backend="reference"), io.StringIO()
    assert outcome(compiled, usual, printed) == outcome(shares_between_containers, usual, io.StringIO())
    assert printed.getvalue() == "0\n1\n2\n" and "it cannot be entered again" in caplog.text
    assert not list(folder.iterdir())


# Resident and spread arrays


def diffuse(u, steps):
    new, total = u.copy(), np.zeros_like(u)
    for step in range(steps):
        new[1:-1] = 0.5 * (u[:-2] + u[2:])
        u, new = new, u
        total += u
        print(step)
    return total


def plate():
    return np.arange(48.0).reshape(24, 2) ** 2


def test_a_variable_remains_the_resident_array_that_it_is(folder, caplog):
    held, given = af.runtime.current().put(plate(), "CPU:1"), plate()
    assert np.array_equal(af.jit(diffuse, strict=True, backend="reference")(held, 4), diffuse(given, 4))
    assert np.array_equal(held, given) and not caplog.text


@pytest.mark.parametrize("ray", [None, "local"], ids=["in process", "on Ray"])
def test_a_spread_call_that_is_cut_on_two_devices_goes_on_with_three(request, tmp_path, monkeypatch, capsys, ray):
    if ray:
        request.getfixturevalue("cluster")
    monkeypatch.setattr(keeper, "INTERVAL_SECONDS", 0)
    monkeypatch.setattr(keeper, "WORK_PER_SAVE", 0)
    compiled, total = af.jit(diffuse, strict=True, backend="reference"), diffuse(given := plate(), 6)
    with af.Runtime(["CPU"] * 2, ray=ray, checkpoints=tmp_path) as runtime, monkeypatch.context() as patch:
        patch.setattr(SpreadHolding, "fetch", None)  # Nothing is gathered.
        with cut_after([3]), pytest.raises(Cut):
            compiled(runtime.put(plate(), "CPU:*"), 6)
    assert np.array_equal(af.read_checkpoint(*tmp_path.iterdir())["variables"]["total"], diffuse(plate(), 3))
    capsys.readouterr()
    with af.Runtime(["CPU"] * 3, ray=None, checkpoints=tmp_path) as runtime:
        assert np.array_equal(compiled(held := runtime.put(plate(), "CPU:*"), 6), total)
        assert np.array_equal(held, given) and runtime.stats()["exchanges"]
    assert capsys.readouterr().out.split() == ["3", "4", "5"] and not list(tmp_path.iterdir())


def counts_aloud(model, n):
    for step in range(n):
        model.weights = model.weights + 1
        model.steps += 1
        print(step)


def test_a_slice_that_is_tried_again_repeats_nothing(cluster, tmp_path, monkeypatch):
    """The first attempt would not have paused, and the second would after one trip."""
    attempt, model = Engine._attempt, Model(np.zeros(2))

    def hurried(engine, order):
        if order.loan is not None and order.pause_after == 1000:
            order.loan.inputs = [0.0 if each is order.pause_after else each for each in order.loan.inputs]
            order.pause_after = next(each for each in order.loan.inputs if type(each) is float)
            monkeypatch.setattr(engine_module, "_SHORTEST_RETRY_SECONDS", 0)
        else:
            monkeypatch.setattr(engine_module, "_SHORTEST_RETRY_SECONDS", 250)
        return attempt(engine, order)

    monkeypatch.setattr(keeper, "INTERVAL_SECONDS", 1000)
    monkeypatch.setattr(Engine, "_attempt", hurried)
    with af.Runtime(["CPU"], checkpoints=tmp_path) as runtime:
        output = Output(5, lambda: os.kill(runtime.devices[0].pid, signal.SIGKILL))
        with contextlib.redirect_stdout(output):
            af.jit(counts_aloud, strict=True, backend="reference")(model, 300)
        assert runtime.stats()["recoveries"] == 1
    assert output.getvalue().split() == list(map(str, range(300))) and model.steps == model.weights[0] == 300

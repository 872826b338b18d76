"""Functions that Python runs, under a Runtime: their pieces go to the devices, and the rest stays in the caller."""

import os
import subprocess
import sys
import textwrap
import threading
import time

import numpy as np
import pytest
from prerequisites import need_module

import anfray as af
from calls.support import append_digit, counting, eventually, floats
from tests.pieces import Bag

pytestmark = pytest.mark.with_python


def train(weight, x, steps, log):
    for step in iter(range(steps)):
        with af.on("CPU", 1):
            weight += x * 2
            log.add((step, os.getpid()))
            total = weight.sum() + 1
        with af.on("Ascend"):
            x = x * 0.5 + 1
    return total, x


def test_placed_pieces_run_on_their_devices(rt):
    weight, log = rt.put(floats(4), "CPU:1"), Bag()
    with counting(rt) as change:
        total, x = af.jit(train)(weight, floats(4), 3, log)
    plain = floats(4)
    np.testing.assert_equal((total, x, np.asarray(weight)), (*train(plain, floats(4), 3, Bag()), plain))
    assert log == {(step, os.getpid()) for step in range(3)}
    assert change["externals"] == 9 and change["Ascend:0.simulated_seconds"] > 0


def swap_and_add(u, v, log):
    for step in range(5):
        u, v = v, u
        u += v * 2 + 1
        if step % 2:
            log.add(step)


def test_a_resident_array_under_another_name_is_still_written(rt):
    resident, plain = [rt.put(floats(3), "CPU:1") for _ in range(2)], [floats(3), floats(3)]
    af.jit(swap_and_add)(*resident, Bag())
    swap_and_add(*plain, Bag())
    np.testing.assert_equal(list(map(np.asarray, resident)), plain)


@af.jit
def append_digits(x, digits):
    for digit in sorted(Bag(digits)):
        with af.on("CPU", 1):
            x[0] = x[0] * 10 + digit + x[1:].sum()


def test_a_submitted_call_keeps_its_place_in_the_order(rt):
    x = np.zeros(2)
    calls = [rt.submit(append_digit, x, 1), rt.submit(append_digits, x, [3, 2]), rt.submit(append_digit, x, 4)]
    assert [call.result() for call in calls] == [1, None, 1234]


@pytest.mark.parametrize("where", ["in a piece", "in Python"])
def test_a_submitted_call_can_be_cancelled(rt, where):
    began, ended = threading.Event(), threading.Event()

    @af.jit
    def endless(x, is_native):
        try:
            with af.on("CPU", 1):
                x += x * 0 + 1
            began.set()
            while not is_native:
                began.wait()
            with af.on("CPU", 1):
                while x[0] >= 0:
                    x[1] += 1
        finally:
            ended.set()

    call = rt.submit(endless, np.zeros(2), where == "in a piece")
    assert began.wait(60)
    if where == "in a piece":
        eventually(lambda: len(rt._jobs._in_flight) == 2)
    assert call.cancel() and ended.wait(30)
    eventually(lambda: not rt._jobs._in_flight)


def test_a_cancel_that_lands_in_a_finaliser_is_not_lost(monkeypatch):
    monkeypatch.setattr(sys, "unraisablehook", lambda unraisable: None)
    began, ended, given_up = threading.Event(), threading.Event(), threading.Event()

    class Slow:
        def __del__(self):
            began.set()
            while not given_up.is_set():
                pass

    @af.jit
    def endless():
        try:
            Slow()
            while not given_up.is_set():
                pass
        finally:
            time.sleep(0.6)  # Cleaning up is not interrupted again.
            ended.set()

    with af.Runtime(ray=None) as rt:
        call = rt.submit(endless)
        was_stopped = began.wait(60) and call.cancel() and ended.wait(20)
        given_up.set()
    assert was_stopped


PROFILED = """
import sys
import anfray as af

with af.Runtime(ray=None) as runtime:
    runtime.submit(af.jit(lambda numbers: next(numbers)), iter([1])).result()
sys.setprofile(lambda frame, event, value: None)
(lambda: print("profiled"))()
"""


def test_a_profiler_works_after_a_submitted_call(tmp_path):
    (tmp_path / "script.py").write_text(PROFILED)
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    assert (
        subprocess.check_output([sys.executable, tmp_path / "script.py"], env=environment, timeout=60) == b"profiled\n"
    )


SCRIPT = """
    import multiprocessing, pickle
    import dask, joblib, numpy as np, ray
    import anfray as af

    OFFSET = 1.0

    def squared(x):
        return x * x

    @af.jit(strict=True)
    def total(x, depth=2):
        return squared(x).sum() + OFFSET if depth == 0 else total(x, depth - 1)

    if __name__ == "__main__":
        x = np.ones(3)
        assert pickle.loads(pickle.dumps(total)) is total
        if "__file__" in globals():
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                print(pool.apply(total, (x,)))
        print(*joblib.Parallel(2)([joblib.delayed(total)(x)]))
        print(*joblib.Parallel(2)([joblib.delayed(af.grad(squared))(2.0)]))
        print(dask.delayed(total)(x).compute(scheduler="processes", num_workers=1))
        with af.Runtime(["CPU"]):
            print(ray.get(ray.remote(num_cpus=0)(lambda x: total(x)).remote(x)))
"""
IN_A_NOTEBOOK = """
from IPython.core.interactiveshell import InteractiveShell
import sys
for cell in sys.argv[1].split("\\n\\n"):
    InteractiveShell.instance().run_cell(cell, store_history=True).raise_error()
"""


@pytest.mark.parametrize("home", ["script", "notebook"])
def test_a_jitted_function_travels_into_the_users_own_tasks(home, tmp_path, monkeypatch):
    need_module("dask"), need_module("joblib"), need_module("IPython")
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    (script := tmp_path / "script.py").write_text(source := textwrap.dedent(SCRIPT))
    command = [script] if home == "script" else ["-c", IN_A_NOTEBOOK, source]
    done = subprocess.run([sys.executable, *command], capture_output=True, text=True, check=False)
    assert done.stdout.split() == ["4.0"] * (5 if home == "script" else 4), done.stdout + done.stderr

"""Which runtime a call uses, closing, and resident arrays in uncompiled code."""

import os
import pickle
import subprocess
import sys
import threading
from collections import namedtuple

import numpy as np
import pytest

import anfray as af
from anfray.runtime.jobs import MAX_IN_FLIGHT


@af.jit
def double(x):
    return x * 2


@af.jit
def wait_for(flag):
    while flag[0] == 0:
        flag[1] += 1
        print(end="")


def test_a_call_uses_its_threads_innermost_runtime_else_the_latest():
    def calls():
        return [runtime.stats()["externals"] for runtime in (outer, inner, theirs)]

    def on_another_thread(work):
        thread = threading.Thread(target=work)
        thread.start()
        thread.join()

    theirs = af.Runtime(ray=None)
    with af.Runtime(ray=None) as outer:
        with af.Runtime(ray=None) as inner:
            on_another_thread(theirs.start)
            double(1)
            assert calls() == [0, 1, 0]
            on_another_thread(lambda: double(1))
            assert calls() == [0, 1, 1]
        double(1)
    theirs.close()
    double(1)
    assert calls() == [1, 1, 1]


def test_a_runtime_that_is_not_open_raises():
    runtime = af.Runtime(ray=None)
    with pytest.raises(af.DeviceError, match="not started"):
        runtime.put(np.ones(1), "CPU")
    with runtime:
        array = runtime.put(np.ones(1), "CPU")
        pending = [runtime.submit(double, number) for number in range(20)]
    assert [future.result(timeout=0) for future in pending] == list(range(0, 40, 2))
    for use in (runtime.start, lambda: runtime.submit(double, 1), lambda: np.asarray(array), lambda: double(array)):
        with pytest.raises(af.DeviceError, match="closed"):
            use()
    runtime.close()


def test_a_full_queue_blocks():
    flag = np.zeros(2)
    with af.Runtime(ray=None) as runtime:
        futures = [runtime.submit(wait_for, flag) for _ in range(MAX_IN_FLIGHT)]
        late = threading.Thread(target=runtime.submit, args=(double, 1))
        late.start()
        late.join(0.3)
        blocked = late.is_alive()
        assert futures[-1].cancel()
        late.join()
        for future in reversed(futures):
            future.cancel()
    assert blocked and all(future.cancelled() for future in futures)


def test_submitted_calls_see_the_globals_that_earlier_ones_set():
    count = 0

    @af.jit
    def tick():
        nonlocal count
        count += 1
        return count

    with af.Runtime(ray=None) as runtime:
        assert [future.result() for future in [runtime.submit(tick) for _ in range(10)]] == list(range(1, 11))


def test_remap_applies_to_programs_and_to_put():
    with af.Runtime(["CPU", "CPU"], ray=None, remap={"GPU": "CPU"}) as runtime:
        array = runtime.put(np.ones(2), "GPU:1")
        assert array.device == "CPU:1" and af.jit(lambda x: x.sum(), target="GPU:1")(array) == 2


def test_put_keeps_the_structure_and_copies_each_array_once():
    Pair, array = namedtuple("Pair", "left right"), np.ones(2)
    with af.Runtime(ray=None) as runtime:
        placed = runtime.put({"pair": Pair(array, [array, 3]), "name": "x"}, "CPU")
        array[0] = 5
        assert placed["pair"].left is placed["pair"].right[0] and placed["pair"].right[1] == 3
        assert placed["pair"].left.tolist() == [1, 1] and placed["name"] == "x"
        with pytest.raises(TypeError, match="<U1"):
            runtime.put(np.array(["a"]), "CPU")


def test_a_parameter_comes_home_when_the_runtime_closes():
    weight = af.Parameter(np.ones(3, np.float32), device="Ascend")

    @af.jit(target="Ascend")
    def train(weight):
        weight *= 2

    for _ in range(2):
        with af.Runtime(["Ascend"], ray=None) as runtime:
            train(weight)
            train(weight)
            assert runtime.stats()["bytes_moved"] == 12
    train(weight)
    assert weight.tolist() == [32] * 3


def test_placing_a_parameter_on_the_default_device_costs_no_second_compile():
    weight = af.Parameter(np.ones(3))
    with af.Runtime(ray=None) as runtime:
        assert double(weight).sum() == double(weight).sum() == 6
        assert weight.device == "CPU:0" and runtime.stats()["compiles"] == 1


def test_a_program_that_exits_with_a_call_running_ends_cleanly(tmp_path):
    script = tmp_path / "leave.py"
    script.write_text(
        "import time, numpy as np, anfray as af\n"
        "def spin(x):\n"
        "    while x[0] == 0:\n"
        "        x[1] += 1\n"
        "x = np.zeros(2)\n"
        "af.Runtime(ray=None).start().submit(af.jit(spin), x)\n"
        "time.sleep(1)\n"
    )
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    ended = subprocess.run([sys.executable, script], capture_output=True, env=environment, timeout=60)
    assert (ended.returncode, ended.stderr) == (0, b"")


def test_a_parameter_acts_like_an_array_in_uncompiled_code():
    def work(w):
        w += 1
        w[0][1] = 7
        w.T[2] *= 2
        np.add.at(w, (0, 0), 5)
        np.multiply(w, w, out=w)
        w.sort()
        return w @ w.T, 2 - w, np.concatenate([w, w]), w.sum(axis=0), len(w), w.ndim, f"{w}", w > 9, [*w]

    array = np.arange(6.0).reshape(2, 3)
    weight = af.Parameter(array)
    before = np.asarray(weight)
    np.testing.assert_equal(work(weight), work(array))
    assert np.array_equal(pickle.loads(pickle.dumps(weight)), array) and before[1, 2] == 5


def test_with_jit_disabled_device_arrays_take_writes_through_views(monkeypatch):
    monkeypatch.setenv("ANFRAY_DISABLE_JIT", "1")

    @af.jit
    def fill(cache):
        row = cache[1]
        row[:] = 3

    with af.Runtime(["Ascend"], ray=None) as runtime:
        cache = runtime.put(np.zeros((2, 2), np.float32), "Ascend")
        runtime.submit(fill, cache).result()
        assert cache.sum() == 6 and runtime.stats()["externals"] == 0


def test_importing_the_runtime_imports_nothing_slow():
    script = "import sys, anfray.runtime; assert not {'ray', 'llvmlite', 'msgpack'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)

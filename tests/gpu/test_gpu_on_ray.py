"""On a card: Ray actors, and going on after a fault."""

import io
import os
import signal
import time
from concurrent.futures import CancelledError
from contextlib import redirect_stdout

import numpy as np
import pytest
from array_programs import whole
from prerequisites import need_module
from runtime.calls.support import Output

import anfray as af

pytestmark = pytest.mark.gpu


def power_iteration(top, bottom, x, tol):
    change = np.inf
    while change > tol:
        with af.on("GPU"):
            upper = top @ x
        with af.on("Ascend"):
            lower = bottom @ x
        y = np.concatenate((upper, lower))
        y /= np.linalg.norm(y)
        change, x = np.abs(y - x).max(), y
    return x


def test_a_program_spans_cpu_gpu_and_ascend_actors():
    import ray

    matrix = np.random.default_rng(0).random((64, 64), np.float32)
    args, compiled = (matrix[:32], matrix[32:], np.ones(64, np.float32), 1e-6), af.jit(power_iteration, strict=True)
    assert {segment.device for segment in compiled.explain(*args).segments} == {"CPU:0", "GPU:0", "Ascend:0"}
    with af.Runtime(["CPU", "GPU", "Ascend"], ray="local") as runtime:
        np.testing.assert_allclose(compiled(*args), power_iteration(*args), rtol=1e-5, strict=True)
        assert len({os.getpid(), *(device.pid for device in runtime.devices)}) == 4
        assert ray.available_resources().get("GPU", 0) == ray.cluster_resources()["GPU"] - 1


def two_halves(x):
    with af.on("GPU", 0):
        y = x * 2
    with af.on("GPU", 1):
        return y[::-1] + y.sum()


def test_two_actors_share_one_card_when_asked_to():
    x, half = whole(500_000), {"kind": "GPU", "share": 0.5}
    with af.Runtime(["CPU", half, half], ray="local") as runtime:
        np.testing.assert_array_equal(af.jit(two_halves, strict=True)(runtime.put(x, "GPU")), two_halves(x))


def spins(x, n, size):
    print("started")
    while n != 0:
        x[:] = -x[::-1]
        n -= 1
    ones = np.sort(np.ones(size))  # DeviceError
    return ones[:2] + x[size]  # IndexError


def test_an_actor_goes_on_after_errors_and_a_cancel(capsys):
    x, compiled = whole(300_000), af.jit(spins, target="GPU", strict=True)
    with af.Runtime(["GPU"], ray="local") as runtime:
        future = runtime.submit(compiled, x.copy(), -1, 5)
        while "started" not in capsys.readouterr().out:
            assert not future.done(), future.exception()
            time.sleep(0.01)
        assert future.cancel()
        with pytest.raises(CancelledError):
            future.result()
        for size, error in ((1 << 42, af.DeviceError), (300_000, IndexError)):
            with pytest.raises(error) as raised:
                compiled(x.copy(), 1, size)
            assert error.__name__ in str(raised.traceback[-1].statement)
        on_card = need_module("cupy").asarray(x)
        np.testing.assert_array_equal(compiled(on_card, 3, 5), spins(x, 3, 5))
        np.testing.assert_array_equal(on_card.get(), x)


def test_a_cupy_array_keeps_what_was_written_meanwhile_to_its_other_elements():
    @af.jit(target="GPU")
    def mark(x):
        x[0] = 5
        print("now")

    cupy = need_module("cupy")
    x = cupy.zeros(3)
    with af.Runtime(["GPU"], ray="local"), redirect_stdout(Output("now", lambda: cupy.copyto(x[1:2], x[1:2] + 7))):
        mark(x)
    assert x.get().tolist() == [5, 7, 0]


def relay(total, x, steps):
    for step in range(steps):
        with af.on("GPU"):
            total += x
        with af.on("CPU"):
            x = x[::-1] + 1
            print(step)
    return x


def test_a_lost_actor_is_replaced_and_its_parameter_is_written_once():
    x, total, expected = whole(50_000), af.Parameter(np.zeros(50_000), device="GPU"), np.zeros(50_000)
    with af.Runtime(["CPU", "GPU"], ray="local") as runtime:
        with redirect_stdout(Output(3, lambda: os.kill(runtime.devices[1].pid, signal.SIGKILL))):
            found = af.jit(relay, strict=True)(total, x, 200)
        assert runtime.stats()["recoveries"] == 1
    np.testing.assert_array_equal([found, np.asarray(total)], [relay(expected, x, 200), expected])


@pytest.mark.parametrize("ray", [None, "local"])
def test_a_checkpoint_holds_what_lay_on_the_card(ray, tmp_path, monkeypatch):
    monkeypatch.setattr("anfray.runtime.checkpoints.keeper.INTERVAL_SECONDS", 0)
    monkeypatch.setattr("anfray.runtime.checkpoints.keeper.WORK_PER_SAVE", 0)
    x, compiled, (total, expected) = whole(50_000), af.jit(relay, strict=True), np.zeros((2, 50_000))
    with af.Runtime(["CPU", "GPU"], ray=ray, checkpoints=tmp_path):
        with redirect_stdout(Output(3, lambda: 1 / 0)), pytest.raises(ZeroDivisionError):
            compiled(total.copy(), x, 6)
        with redirect_stdout(io.StringIO()) as printed:
            found = compiled(total, x, 6)
    assert printed.getvalue().split() == ["3", "4", "5"]
    np.testing.assert_array_equal([found, total], [relay(expected, x, 6), expected])

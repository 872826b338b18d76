"""On a card: arrays that stay there, loops that stay there, and what happens when something goes wrong."""

import gc
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from array_programs import whole
from prerequisites import need_module

import anfray as af
from anfray.api.targets import Target
from anfray.backends import open_device
from anfray.backends.device import Context
from benchmarks.cases import check, resized

pytestmark = pytest.mark.gpu


@pytest.fixture
def cupy():
    return need_module("cupy")


def scaled(x, out):
    out[::2] = x[::2] * 2
    return x + 1, out[1:], x.sum()


def test_cupy_arrays_are_used_where_they_lie(cupy):
    x, compiled = whole(1000), af.jit(scaled, target="GPU", strict=True)
    out = cupy.asarray(np.zeros(1000))
    fresh, view, total = compiled(cupy.asarray(x), out)
    assert type(fresh) is cupy.ndarray and view.data.ptr == out.data.ptr + 8 and repr(total) == repr(x.sum())
    compiled(cupy.asarray(-x), cupy.asarray(x))  # It must leave the first call's results alone.
    np.testing.assert_array_equal(fresh.get(), x + 1)
    np.testing.assert_array_equal(out.get()[::2], x[::2] * 2)


class Foreign:
    """Another library's array: it offers DLPack and nothing else."""

    def __init__(self, array):
        self._array = array

    def __dlpack__(self, **options):
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()


def test_other_gpu_arrays_come_through_dlpack(cupy):
    x, out = whole(1000), cupy.asarray(np.zeros(1000))
    fresh, view, _ = af.jit(scaled, target="GPU", strict=True)(Foreign(cupy.asarray(x)), Foreign(out))
    assert view.data.ptr == out.data.ptr + 8
    np.testing.assert_array_equal([fresh.get()[::2], out.get()[::2]], [x[::2] + 1, x[::2] * 2])


@pytest.mark.not_emulated("PyTorch")
def test_a_torch_tensor_is_written_in_place(cupy):
    torch = need_module("torch")
    x, out = torch.arange(1000.0, device="cuda"), torch.zeros(1000, device="cuda")
    fresh, view, total = af.jit(scaled, target="GPU", strict=True)(x, out)
    assert view.data.ptr == out.data_ptr() + 4 and total == 499_500
    assert torch.equal(out[::2], x[::2] * 2) and torch.equal(torch.from_dlpack(fresh), x + 1)


@pytest.mark.not_emulated("streams")
def test_work_on_the_callers_stream_comes_first(cupy):
    compiled = af.jit(scaled, target="GPU", strict=True)
    x, out = cupy.zeros(1 << 25), cupy.zeros(1 << 25)
    compiled(x, out)
    with cupy.cuda.Stream(non_blocking=True):
        for _ in range(200):
            x += 1
        assert compiled(x, out)[2] == 200 << 25


def test_the_stream_that_the_caller_uses_stays_in_use(cupy):
    stream = cupy.cuda.Stream()
    stream.use()
    try:
        af.jit(scaled, target="GPU", strict=True)(whole(9), whole(9))
        assert cupy.cuda.get_current_stream().ptr == stream.ptr
    finally:
        cupy.cuda.Stream.null.use()


def test_a_new_thread_can_use_cupy_after_a_call(cupy):
    def work():
        return (compiled(x, x + 0)[0] + 1).get()

    compiled, x = af.jit(scaled, target="GPU", strict=True), cupy.zeros(9)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(compiled, whole(9), whole(9)).result()
        np.testing.assert_array_equal(pool.submit(work).result(), np.full(9, 2))


@pytest.mark.parametrize("name", ["adaptive_ode", "conjugate_gradient", "heat", "gelu_softmax"])
def test_a_warm_call_is_one_launch(name, monkeypatch):
    monkeypatch.setattr("anfray.backends.gpu.codegen.program.TIME_SLICE", 10**12)
    function, args = resized(name, 0.1)
    program = af.jit(function, target="GPU", strict=True)._prepare(args, {}, ()).program
    device = open_device("native", Target("GPU"))
    run = device.compile(program.segments[0].unit)
    inputs = [device.upload(arg) if isinstance(arg, np.ndarray) else arg for arg in args]
    run(Context(print, 100), *inputs)
    before = device.stats()["launches"]
    outputs = run(Context(print, 100), *inputs)
    assert device.stats()["launches"] == before + 1
    outputs = tuple(device.download(each) if hasattr(each, "device") and each.shape else each for each in outputs[:1])
    expected = function(*args)
    check("first result", outputs[0], expected[0] if isinstance(expected, tuple) else expected)


def test_memory_in_use_is_the_cards(cupy):
    device = open_device("native", Target("GPU"))
    gc.collect()
    before, array = device.memory_in_use(), device.upload(whole(1 << 20))
    assert device.memory_in_use() - before == array.nbytes


def walks_off(x, picks, n):
    for i in range(n):
        x = x + x[picks + i]  # IndexError
    return x.sum() + 10 // (n - 2) + n**40  # ZeroDivisionError OverflowError


@pytest.mark.parametrize(("n", "error"), [(9, IndexError), (2, ZeroDivisionError), (4, OverflowError)])
def test_an_error_among_many_blocks_has_its_line(n, error):
    compiled, x, picks = af.jit(walks_off, target="GPU", strict=True), whole(300_000), np.arange(300_000) % 299_995
    with pytest.raises(error) as raised:
        compiled(x, picks, n)
    assert error.__name__ in str(raised.traceback[-1].statement)
    assert compiled(x, picks, 1) == walks_off(x, picks, 1)


def hoards(x, n):
    held = x + 1
    return np.sort(np.ones(n))[:2] + held[:2]  # DeviceError


def test_out_of_memory_is_a_device_error_that_holds_no_memory(cupy):
    compiled, x = af.jit(hoards, target="GPU", strict=True), cupy.asarray(whole(1 << 20))
    before = cupy.get_default_memory_pool().used_bytes()
    with pytest.raises(af.DeviceError, match="GPU:0 is out of memory") as raised:
        compiled(x, 1 << 42)
    assert str(raised.traceback[-1].statement).endswith("# DeviceError")
    assert cupy.get_default_memory_pool().used_bytes() <= before
    np.testing.assert_array_equal(compiled(x, 5).get(), hoards(x.get(), 5))


def flips(x, n):
    while n != 0:
        x = x[::-1] * -1
        n -= 1
    return x


@pytest.mark.parametrize("size", [3, 3_000_000])
def test_ctrl_c_ends_an_endless_loop(size):
    compiled, x = af.jit(flips, target="GPU", strict=True), whole(size)
    compiled(x, 1)
    threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        compiled(x, -1)
    np.testing.assert_array_equal(compiled(x, 3), flips(x, 3))


def test_threads_take_turns_at_the_whole_card():
    compiled, x = af.jit(flips, target="GPU", strict=True), whole(300_000)
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda n: compiled(x + n, n), range(12)))
    np.testing.assert_array_equal(found, [flips(x + n, n) for n in range(12)])


def mixed(x, out):
    with af.on("GPU"):
        y = x * 2
    with af.on("CPU"):
        out[1:] = y[:-1] + x[1:]
    with af.on("GPU"):
        return y + out


def test_cupy_arrays_reach_the_cpu_and_are_written_back(cupy):
    x, out, on_card = whole(1000), np.zeros(1000), cupy.zeros(1000)
    np.testing.assert_array_equal(af.jit(mixed, strict=True)(cupy.asarray(x), on_card).get(), mixed(x, out))
    np.testing.assert_array_equal(on_card.get(), out)


def accumulates(total, x):
    total += x
    return total.sum()


def test_a_parameter_stays_on_the_card_and_comes_home():
    x, total, compiled = whole(100_000), af.Parameter(np.zeros(100_000)), af.jit(accumulates, target="GPU", strict=True)
    with af.Runtime(["GPU"], ray=None) as runtime:
        resident = runtime.put(x, "GPU")
        compiled(total, resident)
        moved = runtime.stats()["bytes_moved"]
        assert compiled(total, resident) == 2 * x.sum() and runtime.stats()["bytes_moved"] == moved
    np.testing.assert_array_equal(np.asarray(total), 2 * x)


def test_a_saved_program_runs_on_the_card_at_any_size(tmp_path):
    af.jit(flips, target="GPU", strict=True).compile(whole(10), 2).save(path := tmp_path / "flips.anfray")
    with af.Runtime(["GPU"], ray=None) as runtime:
        np.testing.assert_array_equal(af.load(path)(x := whole(300_000), 3), flips(x, 3))
        assert runtime.stats()["GPU:0.launches"] > 0

"""What only the emulated card can be told to be: nearly full, slow, old, or one of two."""

import ctypes
import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from array_programs import product, whole

import anfray as af
from anfray.api.targets import Target
from anfray.backends import open_device

pytestmark = pytest.mark.gpu


@pytest.fixture
def cupy(request):
    if not request.config.getoption("emulate_gpu"):
        pytest.skip("needs the emulated card")
    import cupy

    return cupy


def ranks(x):
    return np.argsort(x, kind="stable")  # DeviceError


def test_a_sort_that_runs_out_of_memory_is_a_device_error_that_holds_none(cupy, monkeypatch):
    compiled, x = af.jit(ranks, target="GPU", strict=True), cupy.asarray(whole(100_000, "i8"))
    pool = cupy.get_default_memory_pool()
    gc.collect()  # What earlier tests have left would otherwise make room.
    monkeypatch.setattr(pool, "capacity", (before := pool.used_bytes()) + 2 * x.nbytes)
    with pytest.raises(af.DeviceError, match="GPU:0 is out of memory") as raised:
        compiled(x)
    assert str(raised.traceback[-1].statement).endswith("# DeviceError") and pool.used_bytes() <= before


def test_cublas_starts_although_the_pool_holds_all_free_memory(cupy, monkeypatch):
    from anfray.backends.gpu import blas

    monkeypatch.setattr(blas, "_handle_and_workspace", blas._handle_and_workspace.__wrapped__)  # As if for the first.
    pool, a = cupy.get_default_memory_pool(), whole((5, 1100))
    monkeypatch.setattr(pool, "idle", pool.capacity - pool.used_bytes())
    np.testing.assert_array_equal(af.jit(product, target="GPU", strict=True)(a, a.T), a @ a.T)


def spectrum(x):
    return np.fft.fft(x)  # DeviceError


def test_cufft_gets_the_pools_idle_memory_or_fails_at_its_line(cupy, monkeypatch):
    compiled, x, pool = af.jit(spectrum, target="GPU", strict=True), whole(5000), cupy.get_default_memory_pool()
    gc.collect()
    monkeypatch.setattr(pool, "idle", pool.capacity - pool.used_bytes())
    np.testing.assert_allclose(compiled(x), spectrum(x), atol=1e-9)
    monkeypatch.setattr(pool, "capacity", pool.used_bytes() + (1 << 19))
    with pytest.raises(af.DeviceError, match=r"CuPy could not run numpy\.fft\.fft: CUFFT_ALLOC_FAILED") as raised:
        compiled(x)
    assert str(raised.traceback[-1].statement).endswith("# DeviceError")


def shifts(x, trips):
    for _ in range(trips):
        x = x[::-1] + 1
    return x


@pytest.mark.parametrize("size", [100, 9000])
def test_a_time_slice_ends_by_the_clock_and_not_by_the_work(cupy, monkeypatch, size):
    from emulated_card import card

    compiled, x, launches = af.jit(shifts, target="GPU", strict=True), whole(size), []
    trips = 3000 if size == 100 else 700  # A few milliseconds, by the kernel's guess.
    with af.Runtime(["GPU"], ray=None) as runtime:
        compiled(x, 9)
        for nanoseconds in 1, 10**9:
            monkeypatch.setattr(ctypes.c_ulong.in_dll(card(), "clock_step"), "value", nanoseconds)
            before = runtime.stats()["GPU:0.launches"]
            np.testing.assert_array_equal(compiled(x, trips), x + trips)
            launches.append(runtime.stats()["GPU:0.launches"] - before)
    assert launches[0] == 1 and launches[1] > 2


def test_a_card_that_the_compiler_has_dropped_is_told_what_to_install(cupy, monkeypatch):
    monkeypatch.setattr(cupy.cuda.Device, "compute_capability", "70")
    with af.Runtime(["GPU"], ray=None), pytest.raises(af.DeviceError, match=r"capability 7\.0: install anfray\[cuda12"):
        af.jit(shifts, target="GPU", strict=True)(whole(3), 1)


def test_the_second_card_leaves_the_first_alone(cupy, monkeypatch):
    def use():
        device = open_device("native", Target("GPU", 1))
        assert device.card.do(cupy.cuda.runtime.getDevice) == 1 and device.download(device.upload(np.ones(1))) == 1
        return cupy.cuda.runtime.getDevice()

    monkeypatch.setattr(cupy.cuda.runtime, "getDeviceCount", lambda: 2)
    monkeypatch.setattr(cupy.cuda, "cards_with_contexts", set())
    with ThreadPoolExecutor(1) as fresh:
        assert fresh.submit(use).result() == 0
    assert cupy.cuda.cards_with_contexts == {1}

"""Programs on the Ascend simulator, as its user sees them: what is cut out, what it costs, and what is missing."""

import inspect

import numpy as np
import pytest
from sunk_programs import branch_in_loop, fills_what_it_has_stored, start

import anfray as af

same = np.testing.assert_equal


def line_of(function, text):
    lines, first = inspect.getsourcelines(function)
    return first + next(number for number, line in enumerate(lines) if text in line)


def test_a_loop_with_a_branch_is_one_external_under_ray_however_long_it_runs():
    sunk, on_the_vm = (af.jit(branch_in_loop, target="Ascend", sink=sink) for sink in (True, False))
    with af.Runtime(["CPU", {"kind": "Ascend", "launch_seconds": 1000}], ray="local") as runtime:
        for calls, trips in enumerate([0, 3, 5000], 1):
            same(sunk(start(8), trips), branch_in_loop(start(8), trips))
            assert runtime.stats()["externals"] == calls
        assert runtime.stats()["Ascend:0.simulated_launch_seconds"] == 3000
        same(on_the_vm(start(8), 30), branch_in_loop(start(8), 30))
        assert runtime.stats()["externals"] > 30
        assert len({member.pid for member in (*runtime.devices, runtime.coordinator)}) == 3


def partly_supported(x):
    y = np.tanh(x) * 2
    z = np.cumsum(y)
    return np.exp(z)


def test_what_it_lacks_runs_on_the_cpu_and_the_plan_says_why():
    compiled = af.jit(partly_supported, target="Ascend")
    plan = compiled.explain(start(5))
    assert [segment.device for segment in plan.segments] == ["Ascend:0", "CPU:0", "Ascend:0"]
    assert list(plan.segments[1].lines) == [line_of(partly_supported, "cumsum")]
    assert "the Ascend simulator has no cumsum" in str(plan)
    np.testing.assert_array_equal(compiled(start(5)), partly_supported(start(5)), strict=True)


def nudge(x):
    for _ in range(3):
        x += 1e-12
    return x * 2


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_nothing_is_computed_in_a_lower_precision(dtype):
    compiled = af.jit(nudge, target="Ascend")
    np.testing.assert_array_equal(compiled(np.ones(3, dtype)), nudge(np.ones(3, dtype)), strict=True)
    assert f"the Ascend simulator has no {dtype} arrays" in str(compiled.explain(np.ones(3, dtype)))


def countdown(x, n):
    return x if n == 0 else countdown(x + 1, n - 1) * 2


def test_recursion_stays_with_the_vm_and_the_plan_says_so():
    plan = af.jit(countdown, target="Ascend").explain(start(3), 2)
    assert "recursion" in str(plan).lower()
    assert len(plan.segments) > 1


def outer_sum(x):
    column = x[:, None] + 1
    square = column * x
    return square.sum()


def test_running_out_of_memory_names_the_line_and_the_bytes():
    compiled = af.jit(outer_sum, target="Ascend")
    with af.Runtime([{"kind": "Ascend", "memory": 10_000}], ray=None):
        for size, text, needed in [(100, "square =", 40_000), (3000, "column =", 12_000)]:
            with pytest.raises(af.DeviceError, match=f"simulator.* {needed} bytes") as raised:
                compiled(start(size))
            assert f"{__file__}:{line_of(outer_sum, text)}" in str(raised.value)
        assert compiled(start(48)) == outer_sum(start(48))


def test_a_device_array_holds_memory_until_it_is_dropped():
    with af.Runtime([{"kind": "Ascend", "memory": 1000}], ray=None) as runtime:
        held = runtime.put(start(200), "Ascend")
        with pytest.raises(af.DeviceError, match="800 bytes"):
            runtime.put(start(200), "Ascend")
        del held
        same(np.asarray(runtime.put(start(200), "Ascend")), start(200))
        with pytest.raises(af.DeviceError, match="no float64 arrays"):
            runtime.put(np.ones(2), "Ascend")


def test_the_simulated_clock_follows_the_work_and_not_the_wall():
    compiled, seconds = af.jit(branch_in_loop, target="Ascend"), []
    for trips in (10, 10, 30):
        with af.Runtime([{"kind": "Ascend", "kernel_seconds": 3600}], ray=None) as runtime:
            compiled(start(8), trips)
            seconds.append(runtime.stats()["Ascend:0.simulated_compute_seconds"])
    assert seconds[0] == seconds[1] == pytest.approx(seconds[2] / 3) == pytest.approx(10 * 2 * 3600)


def placed(target):
    def function(x):
        print("ran")
        x[0] = 100
        with af.on(target):
            return x * 2

    return function


def test_an_unknown_target_is_refused_at_its_line(capsys):
    x = start(3)
    with pytest.raises(af.CompileError, match="CPU, GPU and Ascend") as raised:
        af.jit(placed("TPU"), strict=True)(x)
    assert (raised.value.filename, raised.value.lineno) == (__file__, line_of(placed, "af.on"))
    assert (capsys.readouterr().out, x[0]) == ("", -3)
    with pytest.raises(ValueError, match="CPU, GPU and Ascend"):
        af.jit(nudge, strict=True, target="TPU")


@pytest.mark.parametrize("target", ["Ascend:1", "CPU:2", "GPU:0"])
def test_a_missing_device_fails_before_anything_runs(target, capsys):
    x = start(3)
    with af.Runtime(["CPU", "CPU", "Ascend"], ray=None) as runtime:
        with pytest.raises(af.DeviceError, match=f"no device {target}") as raised:
            af.jit(placed(target))(x)
        assert runtime.stats()["externals"] == 0
    assert any(f"{__file__}:{line_of(placed, text)}" in str(raised.value) for text in ("af.on", "x * 2"))
    assert "CPU:0, CPU:1, Ascend:0" in str(raised.value)
    assert (capsys.readouterr().out, x[0]) == ("", -3)


@pytest.mark.parametrize(("target", "remap"), [("Ascend:1", {"Ascend": "CPU"}), ("GPU", {"GPU": "Ascend"})])
def test_remap_runs_the_same_program_without_the_device(target, remap):
    with af.Runtime(["CPU", "CPU", "Ascend"], ray=None, remap=remap):
        same(af.jit(placed(target))(start(3)), [200, -4, -2])


@pytest.mark.parametrize(("sink", "ray"), [(True, None), (False, None), (True, "local")])
def test_a_stored_array_has_its_writes_after_a_failure(sink, ray):
    table, compiled = {}, af.jit(fills_what_it_has_stored, target="Ascend", sink=sink, strict=True)
    with af.Runtime(["CPU", "Ascend"], ray=ray), pytest.raises(IndexError):
        compiled(table, np.ones(5000, np.float32), 3, 10**6)
    assert table["buffer"].tolist() == [3] * 5000

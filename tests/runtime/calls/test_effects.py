"""Prints, random state and errors, in Python's order."""

import sys

import numpy as np
import pytest

import anfray as af
from calls.support import floats


def test_prints_keep_their_order_and_show_the_moment(rt, capsys):
    def chatter(x, y, count):
        for i in range(count):
            with af.on("CPU", 1):
                x[0] += 1
                print(i, x)
            with af.on("Ascend"):
                y = y + 1
                print(y)

    chatter(np.zeros(20_000), floats(2), 150)
    expected = capsys.readouterr().out
    af.jit(chatter)(np.zeros(20_000), floats(2), 150)
    assert capsys.readouterr().out == expected


def test_an_exception_from_a_host_action_fails_the_call(rt, monkeypatch):
    @af.jit
    def talk(before, after):
        with af.on("CPU", 1):
            before[0] = 7
        print(before[0])
        with af.on("Ascend"):
            after[0] = 7

    class Broken:
        def write(self, text):
            raise BrokenPipeError("nobody is listening")

    before, after = floats(2), floats(2)
    with monkeypatch.context() as patch, pytest.raises(BrokenPipeError):
        patch.setattr(sys, "stdout", Broken())
        talk(before, after)
    assert (before[0], after[0]) == (7, 0)


def two_faults(x, log, index, divisor, spins):
    with af.on("CPU", 1):
        log[0] = 1
        slow = 0
        for i in range(spins):
            slow = (slow * 31 + i) % 1009
        first = x[index + slow * 0]
    with af.on("CPU", 0):
        second = len(x) // divisor + x.sum()
    with af.on("CPU", 1):
        log[1] = 1
    return first, second


@pytest.mark.parametrize(
    ("index", "divisor", "error", "line"), [(9, 0, IndexError, 6), (9, 1, IndexError, 6), (0, 0, ZeroDivisionError, 8)]
)
def test_the_earliest_failure_wins_and_only_earlier_writes_land(rt, index, divisor, error, line):
    compiled, log = af.jit(two_faults), np.zeros(2)
    with pytest.raises(error, match=f"test_effects.py:{two_faults.__code__.co_firstlineno + line}"):
        compiled(floats(3), log, index, divisor, 5_000_000)
    assert log.tolist() == [1, 0]
    assert compiled(floats(3), log, 1, 1, 1) == (1, 6) and log.tolist() == [1, 1]


def test_the_users_own_exception_and_runaway_recursion(rt):
    class Local(Exception):
        pass

    def down(x, n):
        if n == 0:
            raise Local(x.sum())
        with af.on("CPU", 1):
            x = x + 1
        return down(x, n - 1) + 1

    with pytest.raises(Local) as caught:
        af.jit(down)(floats(2), 3)
    assert caught.value.args == (7,)
    with pytest.raises(RecursionError):
        af.jit(down)(floats(2), -1)


def test_random_state_is_written_back(rt):
    def draw(generator):
        return generator.normal(size=3) + np.random.rand(3)

    def sequence(function):
        np.random.seed(1)
        generator = np.random.default_rng(2)
        return [*function(generator), *function(generator), generator.random(), np.random.rand()]

    assert sequence(af.jit(draw)) == sequence(draw)


@pytest.mark.parametrize("target", ["GPU", "CPU:2"])
def test_a_missing_device_fails_before_anything_runs(rt, target, capsys):
    @af.jit
    def wants(x):
        print("ran")
        with af.on(target):
            return x + 1

    with pytest.raises(af.DeviceError, match=r"(?s)test_effects.py:\d+: there is no device .*CPU:0, CPU:1, Ascend:0"):
        wants(floats(2))
    assert capsys.readouterr().out == ""
    with pytest.raises(af.DeviceError, match="no device"):
        rt.put(floats(2), target)


def test_running_out_of_device_memory_names_the_line(rt):
    total = af.jit(lambda x: x.sum(), target="Ascend")
    with pytest.raises(af.DeviceError, match=r"test_effects\.py"):
        total(np.ones(17 << 20, np.float32))
    with pytest.raises(af.DeviceError, match="Ascend"):
        rt.put(np.ones(17 << 20, np.float32), "Ascend")
    assert total(floats(4)) == 6

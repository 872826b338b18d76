"""Devices work at the same time, and nothing else shows it."""

import concurrent.futures
import contextlib
import io
import os
import signal
import threading

import numpy as np
import pytest
from oracle import agree

import anfray as af
from anfray.runtime.local import line
from calls.support import counting, eventually, floats


@pytest.fixture
def here(monkeypatch):
    monkeypatch.setattr(line, "_LONG_SECONDS", 0)
    with af.Runtime([{"kind": "CPU", "cores": 1}] * 2, ray=None) as runtime:
        yield runtime


def spin(n, limit, owner):
    """It never ends if `n` is negative."""
    total = 0
    while n != 0:
        total, n = (total * 31 + n) % 1009, n - 1
    if limit < 0:
        raise ValueError(owner, total)
    return total


def both(x, first, second, first_limit=0, second_limit=0):
    with af.on("CPU", 0):
        p = spin(first, first_limit, 0)
        print("first", p)
    with af.on("CPU", 1):
        q = spin(second, second_limit, 1)
    with af.on("CPU", 0):
        x += p + q


compiled = af.jit(both, strict=True)


def outcome(function, *args):
    x, raised = np.zeros(2), None
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        try:
            function(x, *args)
        except ValueError as error:
            raised = error.args
    return x.tolist(), printed.getvalue(), raised


@pytest.mark.parametrize(
    "args", [(5, 7, 0, 0), (300_000, 3, -1, -1), (3, 300_000, -1, -1), (300_000, 3, 0, -1), (300_000, -1, -1, 0)]
)
def test_the_earliest_failure_wins_and_stops_the_rest(here, args):
    assert outcome(compiled, *args) == outcome(both, *args)


def test_both_devices_start_and_a_cancel_stops_both(here):
    outcome(compiled, 1, 1, 0, 0)
    before = here.stats()["externals"]
    endless = here.submit(compiled, np.zeros(2), -1, -1, 0, 0)
    try:
        eventually(lambda: here.stats()["externals"] == before + 2)
    finally:
        assert endless.cancel()
    assert endless._ended.is_set()
    with pytest.raises(concurrent.futures.CancelledError):
        endless.result()


@pytest.mark.parametrize("first", [-1, 1])
def test_ctrl_c_stops_the_other_threads(here, first):
    def interrupt(signum, frame):
        raise KeyboardInterrupt

    outcome(compiled, 1, 1, 0, 0)
    previous = signal.signal(signal.SIGUSR1, interrupt)
    try:
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGUSR1)).start()
            outcome(compiled, first, -1, 0, 0)
    finally:
        signal.signal(signal.SIGUSR1, previous)
    assert not any(tally.running for tally in here._engine.transport._tallies.values())


def test_host_actions_run_on_the_calling_thread(here):
    @af.jit(strict=True)
    def speaks_second(first, second):
        with af.on("CPU", 0):
            p = spin(first, 0, 0)
        with af.on("CPU", 1):
            q = spin(second, 0, 1)
        with af.on("CPU", 0):
            r = spin(second, 0, 1)
        with af.on("CPU", 1):
            print(p + q + r)

    writers = set()

    class Noting(io.StringIO):
        def write(self, text):
            writers.add(threading.get_ident())

    with contextlib.redirect_stdout(Noting()):
        speaks_second(1000, 1000)
    assert writers == {threading.get_ident()}


def failing_apart(a, b, c, first, second, third):
    """No values pass, so only the checks keep the devices together."""
    for trip in range(10**12):
        with af.on("CPU", 0):
            if trip == first:
                raise KeyError(trip)
            a += 1
        with af.on("CPU", 1):
            b[0] += b[(trip == second) * 9]
        with af.on("Ascend"):
            c += 1 // (third - trip) + 1
            if trip % 50 == 0:
                print(trip, c)


def test_in_a_loop_sunk_on_several_devices_the_earliest_failure_wins_and_nothing_after_it_shows(rt):
    sunk, errors = af.jit(failing_apart, strict=True), (KeyError, IndexError, ZeroDivisionError)
    for trips in [(0, 0, 0), (99, 99, 99), (100, 99, 99), (100, 100, 99), (100, -1, -1), (-1, 100, -1), (-1, -1, 101)]:
        with counting(rt) as change:
            agree(sunk, failing_apart, lambda trips=trips: (floats(4), floats(4), floats(4), *trips), error=errors)
        assert change["externals"] == 3

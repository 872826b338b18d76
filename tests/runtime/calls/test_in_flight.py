"""Calls that overlap, and cancelling them."""

import concurrent.futures
import os
import signal
import threading

import numpy as np
import pytest

import anfray as af
from calls.support import append_digit, eventually, floats, forever, forever_across, relax


@pytest.mark.parametrize("resident", [False, True])
def test_in_flight_that_write_the_same_array_run_in_order(rt, resident):
    x = rt.put(np.zeros(1, np.int64), "CPU:1") if resident else np.zeros(1, np.int64)
    futures = [rt.submit(append_digit, x, digit) for digit in range(1, 10)]
    assert [future.result() for future in futures] == [int("123456789"[: n + 1]) for n in range(9)]
    assert x[0] == 123456789


@pytest.mark.parametrize("endless", [forever, forever_across])
def test_other_calls_overlap_an_endless_one_until_it_is_cancelled(rt, endless):
    x = floats(2)
    running = rt.submit(endless, x)
    eventually(running.running)
    behind = rt.submit(append_digit, x, 1)
    assert append_digit(np.ones(1), 2) == 12 and not behind.done()
    assert running.cancel() and running.cancelled()
    assert behind.result() == 1
    assert concurrent.futures.wait([running], timeout=30).done


def test_in_flight_from_many_threads(rt):
    compiled = af.jit(relax)
    with concurrent.futures.ThreadPoolExecutor(6) as pool:
        steps = list(pool.map(lambda scale: compiled(floats(3) * scale, 1e-3)[1], range(60)))
    assert steps == [relax(floats(3) * scale, 1e-3)[1] for scale in range(60)]


def test_ctrl_c_stops_the_work(rt):
    def interrupt(signum, frame):
        raise KeyboardInterrupt

    x = floats(2)
    forever(floats(2) - 1)
    previous = signal.signal(signal.SIGUSR1, interrupt)
    timer = threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGUSR1))
    try:
        with pytest.raises(KeyboardInterrupt):
            timer.start()
            forever(x)
    finally:
        signal.signal(signal.SIGUSR1, previous)
    assert append_digit(x, 3) == 3  # It writes x too, so it runs only once the endless call has ended.

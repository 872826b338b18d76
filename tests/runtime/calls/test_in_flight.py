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


@af.jit
def slowly_add(x, spins):
    total = 0
    for i in range(spins):
        total = (total * 31 + i) % 1009
    x += 1 + total * 0


@af.jit
def last_copy(frames, count):
    for _ in range(count):
        frames.append(frames[0] * 1)
    return frames[-1]


def test_a_call_waits_for_one_that_writes_an_array_in_its_list(rt):
    assert last_copy([np.zeros(2)], 1).tolist() == [0, 0]
    x = np.zeros(4)
    rt.submit(slowly_add, x, 50_000_000)
    assert rt.submit(last_copy, [x[2:]], 1).result().tolist() == [1, 1]


def test_a_call_that_writes_a_row_waits_for_one_that_reads_it(rt):
    @af.jit
    def read(grid, spins):
        total = 0
        for i in range(spins):
            total = (total * 31 + i) % 1009
        return grid[total % 20][0]

    @af.jit
    def write(grid, i):
        grid[i][0] = 1.0

    write([[0.0] * 20] * 20, 0)
    row = [0.0] * 20
    reading = rt.submit(read, [row] * 20, 50_000_000)
    write([row] * 20, 0)
    assert (reading.result(), row[0]) == (0, 1)


def test_calls_that_draw_from_the_same_bits_run_in_order(rt):
    @af.jit
    def draw(generator, spins):
        total = 0
        for i in range(spins):
            total = (total * 31 + i) % 1009
        return generator.random() + total * 0

    bits = np.random.PCG64(0)
    futures = [rt.submit(draw, np.random.Generator(bits), spins) for spins in (50_000_000, 1, 1)]
    assert [future.result() for future in futures] == np.random.default_rng(0).random(3).tolist()

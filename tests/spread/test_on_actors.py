"""Spread programs on five device actors, which these tests share."""

import copy
import os
import resource
import signal
import time
from concurrent.futures import CancelledError

import numpy as np
import psutil
import pytest
from oracle import assert_same

import anfray as af
from anfray.runtime.events import HOST, Moved
from benchmarks.spread_workloads import SPREAD, heat
from spread import generated, kills

pytestmark = pytest.mark.timeout(400)


@pytest.fixture(scope="module")
def rt():
    with af.Runtime(["CPU"] * 5) as runtime:
        yield runtime


@pytest.fixture(scope="module")
def heard(rt):
    events = []
    rt._subscribe(lambda event: isinstance(event, Moved) and events.append(event))
    return events


@pytest.fixture
def moves(heard):
    heard.clear()
    return heard


@pytest.mark.parametrize(("name", "count"), zip(SPREAD, [5, 3, 2, 5, 1, 3], strict=True))
def test_each_workload_is_one_external_on_each_device(rt, name, count):
    function, args, positions = SPREAD[name](0.02)
    args, devices = (*args[:-1], 5), [f"CPU:{index}" for index in range(count)]
    given = [rt.put(x, devices) if at in positions else copy.copy(x) for at, x in enumerate(args)]
    before, result = rt.stats(), af.jit(function, strict=True)(*given)
    assert rt.stats()["externals"] - before["externals"] == count
    assert_same(result, function(*args), rtol=1e-9)
    assert_same([np.asarray(x) for x in given], [np.asarray(x) for x in args], rtol=1e-9)


def test_heat_moves_only_halos_and_one_number_and_its_backup_avoids_the_caller(rt, moves):
    u = rt.put(np.ones((20, 1024)), "CPU:*")
    moves.clear()
    assert af.jit(heat)(u, -1.0, 7) == 7
    assert sum(each.size for each in moves if each.is_native) == 7 * (2 * 4 * 1024 * 8 + 5 * 4 * 8)
    assert sum(each.size for each in moves if not each.is_native) == u.nbytes
    assert not [each for each in moves if HOST in (each.source, each.destination)]


def test_generated_programs(rt):
    assert sum(generated.check(rt, seed) for seed in range(5000, 5012))


@af.jit
def endless(u):
    while u.sum() > 0:
        u[1:] += 1e-9 * u[:-1]


def test_a_cancelled_call_leaves_its_array_as_it_was_and_idle_devices_sleep(rt):
    u, before = rt.put(np.ones(40), "CPU:*"), rt.stats()["exchanges"]
    future = rt.submit(endless, u)
    while rt.stats()["exchanges"] == before:
        time.sleep(0.01)
    assert future.cancel()
    with pytest.raises(CancelledError):
        future.result()
    assert np.array_equal(u, np.ones(40))
    processes = [psutil.Process(each.pid) for each in rt.devices]
    used = [sum(sum(each.cpu_times()[:2]) for each in processes) for _ in range(2) if not time.sleep(0.5)]
    assert used[1] - used[0] < 0.25


def test_calls_in_flight_on_overlapping_devices_all_end(rt):
    teams = [["CPU:0", "CPU:1", "CPU:2"], ["CPU:2", "CPU:1", "CPU:0"]] * 6
    plates = [rt.put(np.eye(9), devices) for devices in teams]
    compiled, expected = af.jit(heat), np.eye(9)
    futures = [rt.submit(compiled, u, -1.0, 50) for u in plates]
    assert {future.result() for future in futures} == {heat(expected, -1.0, 50)}
    assert all(np.array_equal(u, expected) for u in plates)


@af.jit(target="CPU:*", resident=True)
def ramp(rows):
    return np.arange(rows)[:, None] + np.zeros(4096)


@af.jit
def smoothed_total(u):
    return (u[1:] - u[:-1]).sum()


@af.jit
def sorted_total(u):
    return np.sort(u, axis=0)[-1].sum()  # here


def test_an_array_larger_than_any_process_may_grow(rt):
    rows = 12_000
    size = rows * 4096 * 8
    smoothed_total(ramp(10)), sorted_total(ramp(10))
    processes = [psutil.Process(), *(psutil.Process(each.pid) for each in (*rt.devices, rt.coordinator))]
    limits = [each.rlimit(resource.RLIMIT_DATA) for each in processes]
    try:
        for each, (_, hard) in zip(processes, limits, strict=True):
            each.rlimit(resource.RLIMIT_DATA, (each.memory_info().data + size * 9 // 10, hard))
        u = ramp(rows)
        assert (u.nbytes, u.axis, len(u.devices)) == (size, 0, 5)
        assert smoothed_total(u) == (rows - 1) * 4096
        with pytest.raises(af.DeviceError, match="needs a spread array whole on each device"):
            sorted_total(u)
        with pytest.raises(af.DeviceError, match="does not fit this process"):
            np.asarray(u)
    finally:
        for each, limit in zip(processes, limits, strict=True):
            each.rlimit(resource.RLIMIT_DATA, limit)


def test_kills_inside_a_loop_change_no_bit(rt):
    for seed in range(2):
        kills.survive(rt, seed, trips=1500)


def test_losing_a_shard_and_its_copy_at_once_is_a_clear_error(rt):
    u, other = rt.put(np.arange(6.0), ["CPU:0", "CPU:1"]), rt.put(np.arange(6.0), ["CPU:1", "CPU:2"])
    for each in rt.devices[:2]:
        os.kill(each.pid, signal.SIGKILL)
    with pytest.raises(af.DeviceError, match="and so is its copy"):
        np.asarray(u)
    assert np.array_equal(other, np.arange(6.0))

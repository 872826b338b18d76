"""On a joined cluster of three nodes, which these tests share: whatever dies, a call gives NumPy's bits once."""

import concurrent.futures
import contextlib
import itertools
import os
import signal
import subprocess
import sys
from functools import partial

import numpy as np
import psutil
import pytest
from calls.support import Output, there_and_back
from chaos import frequent_checkpoints, survive
from prerequisites import missing

import anfray as af
from anfray.runtime.cluster import actors, deaths, transport, watchdog
from anfray.runtime.events import Resumed
from faults.nodes import DEVICES, is_on_loopback, kill, member, three_nodes, wait_until_ended
from faults.training import COMPILED, Training, outcome, train

pytestmark = pytest.mark.timeout(400)


@pytest.fixture(scope="module")
def nodes():
    if not is_on_loopback():
        missing("scripts/on-loopback, which keeps a cluster of Ray's own from asking metadata addresses")
    with three_nodes() as started:
        yield started
        assert started.cluster.head_node.remaining_processes_alive()  # A joined cluster is left running.


@pytest.fixture(scope="module")
def runtime(nodes):
    import ray

    with af.Runtime(DEVICES, ray=nodes.address) as started:
        yield started
    assert not ray.is_initialized()


def lesson(training):
    """Its prints are the 1st and 2nd lines, then the 3rd to the 12th."""
    training.train(20)
    training.accumulate(5)
    training.accumulate(7)
    training.train(100)
    training.accumulate(9)


def test_devices_lie_on_the_nodes_asked_for_and_large_arrays_cross(runtime):
    assert len({each.node for each in (runtime.coordinator, *runtime.devices)}) == 3
    x, weight = np.arange(2e6), np.ones(2_000_000)
    assert np.array_equal(there_and_back(x, weight), 3 * x + 2) and np.array_equal(weight, x + 1)


def test_a_request_that_the_cluster_cannot_meet_fails_in_time(runtime):
    with pytest.raises(af.DeviceError, match="within 1 s"):
        af.Runtime([{"kind": "CPU", "resources": {"absent": 1}}], ray="auto", start_timeout=1).start()


def test_each_actor_killed_in_turn_during_one_call(runtime):
    names = ("CPU:0", "coordinator", "CPU:1")
    before, recoveries = [member(runtime, name).pid for name in names], runtime.stats()["recoveries"]
    kills = {line: partial(kill, runtime, name) for line, name in zip((4, 7, 10), names, strict=True)}
    assert outcome(Training(runtime), lesson, kills) == outcome(Training(), lesson)
    assert all(member(runtime, name).pid != pid for name, pid in zip(names, before, strict=True))
    assert runtime.stats()["recoveries"] == recoveries + 3


@pytest.mark.with_python
def test_pythons_parts_are_not_run_again_by_a_recovery(runtime):
    def lesson(x, tickets):
        for round_ in iter(range(3)):
            ticket = next(tickets)
            with af.on("CPU", 1):
                for step in range(4):
                    x += ticket + x * 0.5
                    print(4 * round_ + step)

    recoveries, x, plain, tickets = runtime.stats()["recoveries"], np.ones(4), np.ones(4), itertools.count()
    with contextlib.redirect_stdout(Output(5, partial(kill, runtime, "CPU:1"))) as printed:
        af.jit(lesson)(x, tickets)
    lesson(plain, itertools.count())
    assert np.array_equal(x, plain) and next(tickets) == 3
    assert printed.getvalue().splitlines() == list(map(str, range(12)))
    assert runtime.stats()["recoveries"] == recoveries + 1


def test_a_whole_node_killed_during_a_call(nodes, runtime):
    before = member(runtime, "CPU:1").node
    nodes.add("rack_b")
    assert outcome(Training(runtime), lesson, {5: partial(nodes.kill, "rack_b")}) == outcome(Training(), lesson)
    assert member(runtime, "CPU:1").node != before


def test_a_stopped_process_is_replaced(runtime, monkeypatch):
    monkeypatch.setattr(watchdog, "SILENT_SECONDS", 1.0)
    stopped = psutil.Process(member(runtime, "CPU:0").pid)
    assert outcome(Training(runtime), lesson, {5: stopped.suspend}) == outcome(Training(), lesson)
    wait_until_ended([stopped])


def test_calls_in_flight_and_every_kind_of_resident_array_survive(runtime, tmp_path):
    @af.jit(target="CPU:1")
    def add(array, amount):
        array += amount
        return array[-1]

    np.save(tmp_path / "read.npy", np.ones(3))
    np.save(tmp_path / "changed.npy", np.ones(3))
    read, changed = (runtime._read_on("CPU:1", partial(np.load, tmp_path / f"{n}.npy")) for n in ("read", "changed"))
    np.save(tmp_path / "changed.npy", np.zeros(3))
    small, large, stored = (runtime.put(np.zeros(size), "CPU:1") for size in (3, 1 << 20, 3))
    stored[1] = 7
    assert add(small, 1) == add(large, 1) == 1
    futures = [runtime.submit(add, array, 1) for _ in range(8) for array in (small, large)]
    kill(runtime, "CPU:1")
    assert [future.result() for future in futures] == [count for count in range(2, 10) for _ in range(2)]
    assert (np.asarray(small) == 9).all() and (np.asarray(large) == 9).all()
    assert stored.tolist() == [0, 7, 0] and add(read, 1) == 2
    with pytest.raises(af.DeviceError, match="the file that it read it from has changed"):
        np.asarray(changed)


def test_an_exception_after_a_recovery_keeps_the_earlier_writes_once(runtime):
    def fails(x, index):
        with af.on("CPU", 1):
            x += 1
            print("step", x[0])
        with af.on("CPU", 0):
            y = x * 2
            print("step", y[0])
            return y[index]

    def work(function, training):
        with pytest.raises(IndexError):
            function(training.x, 8)

    kills = {2: partial(kill, runtime, "CPU:1")}
    assert outcome(Training(), partial(work, af.jit(fails)), kills) == outcome(Training(), partial(work, fails))


def test_retries_are_bounded_and_name_the_cause(runtime, monkeypatch):
    monkeypatch.setattr(transport, "RETRIES", 1)
    training, expected = Training(runtime), Training()
    kills = dict.fromkeys((1, 5), partial(kill, runtime, "CPU:0"))
    with pytest.raises(af.DeviceError, match=r"gave up after 1 retr.*CPU:0 \(process \d+ on .*\) was lost"):
        outcome(training, lambda it: it.train(1000), kills)
    monkeypatch.undo()
    assert outcome(training, lesson) == outcome(expected, lesson)  # The failed call has written nothing.


def test_a_device_that_the_system_kills_for_memory_is_named_after_one_retry(runtime, monkeypatch):
    monkeypatch.setattr(deaths, "memory_kills", lambda: 10**9)  # As the node's kernel would count it.
    kills = dict.fromkeys((1, 5), partial(kill, runtime, "CPU:0"))
    with pytest.raises(af.DeviceError, match=r"out of memory: CPU:0 \(process .* the system killed"):
        outcome(Training(runtime), lambda it: it.train(1000), kills)


@af.jit
def on_three_devices(x):
    with af.on("CPU", 1):
        x = x + 1
    with af.on("CPU", 2):
        x = x + 1
    with af.on("CPU", 0):
        return x + 1


def test_with_its_node_gone_a_call_can_be_cancelled_or_fails_and_later_calls_work(nodes, runtime, monkeypatch):
    training, expected = Training(runtime), Training()
    assert outcome(training, lesson) == outcome(expected, lesson)
    anywhere = af.Runtime(["CPU"] * 3, ray="auto").start()
    nodes.kill("rack_b")
    try:
        with anywhere:  # Devices that ask for no node have one each, and need no new one.
            assert len({device.node for device in anywhere.devices}) == 3
            assert on_three_devices(np.ones(2)).tolist() == [4, 4]
            assert len({device.node for device in anywhere.devices}) == 2
        waiting = runtime.submit(COMPILED[train], training.x, training.weight, training.rng, 1)
        assert not concurrent.futures.wait([waiting], timeout=1).done and waiting.cancel()
        assert concurrent.futures.wait([waiting], timeout=60).done
        monkeypatch.setattr(actors, "START_SECONDS", 1.0)
        with pytest.raises(af.DeviceError, match=r"CPU:1 .* was lost.*cannot be replaced.*rack_b"):
            training.train(1)
        monkeypatch.undo()
        assert np.array_equal(training.weight, expected.weight)
    finally:
        nodes.add("rack_b")
    assert outcome(training, lesson) == outcome(expected, lesson)


@pytest.mark.parametrize("seed", range(3))
def test_chaos(nodes, runtime, seed):
    assert "right" in survive(nodes, runtime, seed)


DRIVER = """
import sys, time
import anfray as af
from chaos import frequent_checkpoints
from faults.nodes import DEVICES
from faults.training import Training, outcome

def hang():
    print(runtime.coordinator.pid, *(device.pid for device in runtime.devices), file=sys.__stdout__, flush=True)
    time.sleep(600)

with frequent_checkpoints(), af.Runtime(DEVICES, ray=sys.argv[1], checkpoints=sys.argv[2]) as runtime:
    outcome(Training(runtime), lambda training: training.train(3000), {100: hang})
"""


def test_a_dead_driver_leaves_no_actor_and_a_new_one_resumes_its_call(nodes, runtime, tmp_path):
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-c", DRIVER, nodes.address, tmp_path]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as driver:
        try:
            pids = next(line for line in driver.stdout if line[0].isdigit()).split()
            theirs = [psutil.Process(int(pid)) for pid in pids]
        finally:
            driver.send_signal(signal.SIGKILL)
    wait_until_ended(theirs)
    assert len(list(tmp_path.glob("*.checkpoint"))) == 1

    events, work = [], partial(Training.train, steps=3000)
    with frequent_checkpoints(), af.Runtime(DEVICES, ray="auto", checkpoints=tmp_path) as mine:
        mine._subscribe(events.append)
        lines, _, bits = outcome(Training(mine), work, {150: partial(kill, mine, "CPU:1")})
    all_lines, _, right_bits = outcome(Training(), work)
    assert bits == right_bits and 200 <= len(lines) < 300 and lines == all_lines[-len(lines) :]
    assert sum(isinstance(event, Resumed) for event in events) == 1
    assert not list(tmp_path.iterdir())

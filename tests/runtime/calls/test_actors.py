"""What is true only on Ray: the processes, their memory, and the caller's own use of Ray."""

import concurrent.futures
import gc
import os
import runpy

import numpy as np
import psutil
import pytest

import anfray as af
from calls.support import append_digit, counting, eventually, floats, members
from examples import heat


def test_deeply_nested_code_reaches_the_actors(cluster, tmp_path):
    arms = "".join(f"    elif x == {number}:\n        return {number * 3}\n" for number in range(1, 300))
    (tmp_path / "chain.py").write_text(f"def chain(x):\n    if x == 0:\n        return 0\n{arms}    return -1\n")
    assert af.jit(runpy.run_path(str(tmp_path / "chain.py"))["chain"])(298) == 894


def test_each_device_is_a_process_of_its_own(cluster):
    assert [device.name for device in cluster.devices] == ["CPU:0", "CPU:1", "Ascend:0"]
    assert len({os.getpid(), *(process.pid for process in members(cluster))}) == 5


def test_the_callers_own_ray_calls_use_the_same_cluster_and_home(cluster):
    import ray

    look = ray.remote(num_cpus=0)(lambda: (ray.get_runtime_context().get_node_id(), os.environ["HOME"]))
    assert ray.get(look.remote()) == (cluster.coordinator.node, os.environ["HOME"])


def test_print_compiles_after_ray_has_wrapped_it(cluster, monkeypatch, capsys):
    from ray.experimental import tqdm_ray

    monkeypatch.setattr("builtins.print", tqdm_ray.safe_print)
    af.jit(lambda x: print(x + 1))(1)
    assert capsys.readouterr().out == "2\n"


def test_a_local_ray_listens_on_loopback_and_has_no_cause_to_ask_where_it_is(cluster):
    processes = psutil.Process().children(recursive=True)
    listening = {c.laddr.ip for p in processes for c in p.net_connections() if c.status == psutil.CONN_LISTEN}
    assert listening and listening <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}
    (head,) = [process for process in processes if any(part.endswith("dashboard.py") for part in process.cmdline())]
    home = head.environ()["HOME"]
    assert home != os.environ["HOME"] and os.path.exists(f"{home}/ray_bootstrap_config.yaml")


def test_devices_work_at_once(cluster):
    @af.jit
    def race(x, index):
        with af.on("CPU", 0):
            first = x[index]
            while first >= 0:
                first = first * 1
        with af.on("CPU", 1):
            second = x.sum()
            while second >= 0:
                second = second * 1
        return first, second

    with counting(cluster) as change:
        running = cluster.submit(race, floats(2), 0)
        workers = members(cluster)[1:3]
        began = [process.cpu_times().user for process in workers]
        eventually(lambda: all(p.cpu_times().user > then + 1 for p, then in zip(workers, began, strict=True)), 60)
        running.cancel()
        concurrent.futures.wait([running])
    assert change["externals"] == 2
    with pytest.raises(IndexError):  # The second loop may have begun, and must not hold the error up.
        race(floats(2), 5)


def test_the_heat_example_moves_only_halos(cluster):
    plate = np.random.default_rng(0).random((40, 32))
    spread = cluster.put(plate, ["CPU:0", "CPU:1"])
    with counting(cluster) as change:
        af.jit(heat.diffuse)(spread, 50)
    heat.diffuse(plate, 50)
    assert np.array_equal(np.asarray(spread), plate)
    assert change["exchanges"] == 2 * 50


def test_ray_is_not_started_anew_after_it_was_shut_down(cluster, monkeypatch):
    monkeypatch.setattr("ray.is_initialized", lambda: False)
    monkeypatch.setattr("ray.init", lambda: pytest.fail("Ray was started"))
    with pytest.raises(af.DeviceError, match="Ray was shut down"):
        af.jit(lambda x: x * 17)(1)


def test_a_long_vm_loop_runs_in_constant_memory(cluster):
    @af.jit(sink=False)
    def stream(x, count):
        total = x
        for _ in range(count):
            with af.on("CPU", 0):
                x = x + 1
            with af.on("CPU", 1):
                total = total + x
        return total

    stream(np.zeros(128), 2000)
    before = [process.memory_info().rss for process in members(cluster)]
    assert (stream(np.zeros(128), 100_000) == sum(range(100_001))).all()
    assert all(p.memory_info().rss - rss < 4 << 20 for p, rss in zip(members(cluster), before, strict=True))


def test_a_forked_child_cannot_use_the_runtime_or_harm_it(cluster):
    array = cluster.put(floats(2), "CPU:1")
    if (child := os.fork()) == 0:
        try:
            with pytest.raises(af.DeviceError, match="fork"):
                append_digit(np.ones(1), 2)
            del array
            gc.collect()
            cluster.close()
            os._exit(0 if append_digit(np.ones(1), 2) == 12 else 1)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
    assert append_digit(array, 4) == 4

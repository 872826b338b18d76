"""Starting and leaving a local Ray."""

import importlib
import os
import re
import shlex
import signal
import subprocess
import sys

import numpy as np
import psutil
import pytest
from calls.support import there_and_back
from faults.nodes import wait_until_ended
from prerequisites import missing

import anfray as af


def test_a_local_ray_opens_the_devices_named_and_leaves_nothing_behind():
    environment, others = dict(os.environ), set(psutil.Process().children(recursive=True))
    weight = af.Parameter(np.zeros(3))
    with af.Runtime() as runtime:
        assert runtime.devices == []
        assert there_and_back(np.ones(3), weight).tolist() == [3, 3, 3]
        assert {device.name for device in runtime.devices} == {"CPU:0", "CPU:1"}
        with pytest.raises(af.DeviceError, match=r"no device CPU:0 \(it needs 1 of Ray's absent"):
            af.Runtime([{"kind": "CPU", "resources": {"absent": 1}}]).start()
        started = set(psutil.Process().children(recursive=True)) - others
    assert [process for process in started if process.is_running() and process.status() != "zombie"] == []
    assert weight.tolist() == [1, 1, 1] and weight.device is None
    assert {name: os.environ.get(name) for name in ("HOME", "PYTHONPATH", "RAY_AUTH_TOKEN")} == {
        name: environment.get(name) for name in ("HOME", "PYTHONPATH", "RAY_AUTH_TOKEN")
    }


def test_a_ray_that_does_not_start_is_a_device_error(monkeypatch):
    def time_out(*args, **kwargs):
        raise Exception("The current node timed out during startup.")

    monkeypatch.setattr("ray.init", time_out)
    with pytest.raises(af.DeviceError, match="cannot start Ray: The current node timed out"):
        af.Runtime().start()


@pytest.mark.parametrize("address", ["ray://127.0.0.1:10001", "http://127.0.0.1:8265"])
def test_a_url_in_the_environment_is_refused_before_ray_is_asked(monkeypatch, address):
    monkeypatch.setenv("RAY_ADDRESS", address)
    monkeypatch.setattr("ray.init", pytest.fail)
    with pytest.raises(af.DeviceError, match=f"RAY_ADDRESS='{address}'"):
        af.Runtime(ray="auto").start()


CONFINED = """
import os, sys
import numpy as np, psutil, ray
from ray._common.utils import get_system_memory
from ray._private.utils import get_used_memory
import anfray as af

@af.jit
def hoard(count):
    with af.on("CPU", 0):
        return len([np.ones(1 << 22) for _ in range(count)])

os.environ["RAY_memory_usage_threshold"] = str((get_used_memory() + 3e9) / get_system_memory())
with af.Runtime() as runtime:
    (raylet,) = (child for child in psutil.Process().children() if child.name() == "raylet")
    raylet.cpu_affinity(raylet.cpu_affinity()[:1])  # The device inherits it. Ray itself would start slowly on one core.
    hoard(1)
    print("threads:", runtime._engine.transport._router.actors.by_name["CPU:0"].cores)
    print("uploaded:", ray.get_runtime_context().runtime_env.get("working_dir"))
    try:
        hoard(240)
    except af.DeviceError as error:
        print(error)
    print("recoveries:", runtime.stats()["recoveries"])
"""


@pytest.mark.timeout(400)
def test_a_local_ray_under_uv_with_one_core_and_little_memory(tmp_path):
    """One start of Ray serves them all. Ray knows `uv run` by the command line of an ancestor."""
    importlib.import_module("ray")  # Where there can be none, this skips the test.
    if psutil.virtual_memory().available < 10e9:
        missing("10 GB of free memory")
    (tmp_path / "script.py").write_text(CONFINED)
    (tmp_path / "run").write_text(f"{shlex.quote(sys.executable)} script.py; exit $?")
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), "RAY_ADDRESS": "ray://127.0.0.1:10001"}
    done = subprocess.run(["uv", "run"], executable="/bin/sh", cwd=tmp_path, env=environment, capture_output=True)
    assert done.returncode == 0, done.stderr
    expected = (  # None of Ray's notices is among these.
        r"threads: 1\nuploaded: None\n"
        r"out of memory: CPU:0 \(process .*\) was lost: Ray killed it, as its node ran out of memory \(.* limit\)\n"
        r"Try: .*\nrecoveries: 1\n"
    )
    assert re.fullmatch(expected, done.stdout.decode())


DRIVER = """
import concurrent.futures, signal
import numpy as np
import anfray as af
from calls.support import forever

signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job inherits it ignored.
with af.Runtime(["CPU:1"]) as runtime:
    runtime.submit(forever, -np.ones(2)).result()
    running = runtime.submit(forever, np.ones(2))
    while runtime.stats()["externals"] < 2:
        concurrent.futures.wait([running], timeout=0.1)
    print("running", flush=True)
    running.result()
"""


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL], ids=["Ctrl-C", "killed"])
def test_a_driver_that_ends_during_a_call_leaves_no_process(how):
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    options = {"stdout": subprocess.PIPE, "text": True, "start_new_session": True}
    with subprocess.Popen([sys.executable, "-c", DRIVER], env=environment, **options) as driver:
        try:
            assert "running\n" in driver.stdout
            started = psutil.Process(driver.pid).children(recursive=True)
            (os.killpg if how == signal.SIGINT else os.kill)(driver.pid, how)  # A terminal signals the whole group.
            assert driver.wait(90) == -how
        finally:
            driver.kill()
    wait_until_ended(started)


def test_a_runtime_says_that_ray_is_missing_and_what_to_do(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(af.DeviceError, match=r"no release for Python 3\.15.*ray=None"):
        af.Runtime().start()

"""Starting and leaving a local Ray."""

import os
import signal
import subprocess
import sys

import numpy as np
import psutil
import pytest
from calls.support import there_and_back
from faults.nodes import wait_until_ended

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

"""Starting, joining and leaving Ray."""

import os

import numpy as np
import psutil
import pytest
from prerequisites import missing

import anfray as af


@af.jit
def there_and_back(x, weight):
    with af.on("CPU", 1):
        weight += x
        y = weight * 2
    return y + x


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


def test_a_joined_cluster_of_two_nodes(monkeypatch):
    import ray
    from ray.cluster_utils import Cluster

    from anfray.runtime.cluster import actors

    if not os.path.exists(os.path.expanduser("~/ray_bootstrap_config.yaml")):
        missing("scripts/on-loopback, which keeps a cluster of Ray's own from asking metadata addresses")
    nodes = Cluster(
        initialize_head=True, head_node_args={"num_cpus": 1, "resources": {"near": 1}, "include_dashboard": False}
    )
    try:
        nodes.add_node(num_cpus=1, resources={"far": 1})
        devices = [{"kind": "CPU", "resources": {"near": 1}}, {"kind": "CPU", "cores": 1, "resources": {"far": 1}}]
        with af.Runtime(devices, ray=nodes.address) as runtime:
            assert runtime.devices[0].node != runtime.devices[1].node
            x, weight = np.arange(2e6), np.ones(2_000_000)
            assert np.array_equal(there_and_back(x, weight), 3 * x + 2) and np.array_equal(weight, x + 1)
            monkeypatch.setattr(actors, "START_SECONDS", 5.0)
            with pytest.raises(af.DeviceError, match="within 5 s"):
                af.Runtime([{"kind": "CPU", "resources": {"absent": 1}}], ray="auto").start()
            assert there_and_back(np.ones(1), np.ones(1)) == 5
        assert not ray.is_initialized() and nodes.head_node.remaining_processes_alive()
    finally:
        nodes.shutdown()

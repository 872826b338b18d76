"""The choice of a node for each device, and of its threads."""

import pytest

from anfray.runtime.cluster.placement import Node, choose_nodes
from anfray.runtime.specs import read_devices

CLUSTER = {"head": {}, "small": {"CPU": 2, "rack": 1}, "large": {"CPU": 8, "GPU": 1}}


@pytest.mark.parametrize(
    ("devices", "silent", "expected"),
    [
        (["CPU"], (), ["large"]),
        (["CPU", "CPU", "Ascend"], (), ["large", "small", "large"]),
        (["CPU", "GPU"], (), ["small", "large"]),
        (["CPU", {"kind": "CPU", "cores": 8}], (), ["small", "large"]),
        ([{"kind": "CPU", "resources": {"rack": 0.5}}] * 3, (), ["small", "small", None]),
        (["CPU", "CPU", "GPU"], ["large"], ["small", "small", "large"]),
    ],
)
def test_devices_spread_over_the_nodes_that_suit_them(devices, silent, expected):
    nodes = {name: Node(resources) for name, resources in CLUSTER.items()}
    assert choose_nodes(read_devices(devices), nodes, "head", silent) == expected


def test_among_equal_nodes_the_callers_is_first():
    assert choose_nodes(read_devices(["CPU"]), {name: Node({"CPU": 2}) for name in "abc"}, "b", ()) == ["b"]


@pytest.mark.parametrize(("usable", "shared"), [(64, 7), (8, 3), (1, 1)])
def test_devices_share_the_cores_that_ray_offers_and_their_processes_may_use(usable, shared):
    node = Node({"CPU": 16}, read_devices(["CPU", "CPU", {"kind": "CPU", "cores": 2}, "Ascend"]))
    assert [node.cores_of(spec, usable) for spec in node.devices] == [shared, shared, 2, 1]

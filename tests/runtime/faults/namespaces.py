"""A head and two worker nodes, each in a network namespace of its own, joined by a bridge. One cable is then cut.

`test_namespaces` runs this as the first process of new network and process namespaces, so nothing outlives it.
"""

import json
import os
import subprocess
import sys
from functools import partial

import numpy as np
import psutil
import ray

import anfray as af
from benchmarks.spread import seconds_a_trip
from benchmarks.spread_workloads import heat
from faults.nodes import RAY_CONFIG, member, wait_until_ended
from faults.training import Training, outcome

HEAD = "10.77.0.1"
# Ray would take a minute to declare a silent node dead.
CONFIG = {**RAY_CONFIG, "health_check_timeout_ms": 4000}
# `ray start`, which would look up the route to a public address to learn its own, even when it is told.
RAY_START = """
import sys
from ray._private import services
from ray.scripts.scripts import start

services.node_ip_address_from_perspective = lambda _=None: sys.argv[1]
start([f"--node-ip-address={sys.argv[1]}", *sys.argv[2:]])
"""


def shell(commands, *inside):
    subprocess.run([*inside, "sh", "-ec", commands], check=True)


def start_ray(address, options, *inside):
    """The nodes get anfray, but not the source of the programs."""
    environment = {**os.environ, "PYTHONPATH": os.path.dirname(os.path.dirname(af.__file__))}
    common = ["--num-cpus=1", "--object-store-memory=100000000", "--disable-usage-stats"]
    command = [*inside, sys.executable, "-c", RAY_START, address, *common, *options]
    start = partial(subprocess.run, command, env=environment, cwd="/", stdout=subprocess.DEVNULL)
    assert any(start().returncode == 0 for _ in range(1 if "--head" in options else 3))  # As in `Nodes.add`.


def add_host(number):
    """It has its own network and its own folder for Ray. Returns the words that run a command there."""
    hold = 'mount -t tmpfs none "$RAY_TMPDIR"; echo; exec sleep infinity'
    holder = subprocess.Popen(["unshare", "--net", "--mount", "sh", "-ec", hold], stdout=subprocess.PIPE)
    holder.stdout.readline()
    inside = ["nsenter", f"--target={holder.pid}", "--net", "--mount"]
    shell(f"ip link add name cable{number} type veth peer name eth0 netns {holder.pid}")
    shell(f"ip link set dev cable{number} master switch up")
    shell(f"ip link set dev lo up; ip address add 10.77.0.{number}/24 dev eth0; ip link set dev eth0 up", *inside)
    return inside


def lesson(training):
    training.accumulate(5)
    training.train(100)
    training.accumulate(9)


@af.jit
def there_and_back(x):
    with af.on("CPU", 0):
        y = x * 2
    with af.on("CPU", 1):
        return y + x


def networks(runtime):
    return {os.readlink(f"/proc/{each.pid}/ns/net") for each in (runtime.coordinator, *runtime.devices)}


def main():
    assert os.getpid() == 1, "this changes the network, so it needs namespaces of its own"
    shell("ip link set dev lo up; ip link add name switch type bridge")
    shell(f"ip address add {HEAD}/24 dev switch; ip link set dev switch up")
    head = ["--head", "--include-dashboard=false", f"--system-config={json.dumps(CONFIG)}"]
    start_ray(HEAD, head)
    for number, resources in ((2, {"first": 2, "second": 1}), (3, {"second": 1})):
        options = [f"--address={HEAD}:6379", f"--resources={json.dumps(resources)}"]
        start_ray(f"10.77.0.{number}", options, *add_host(number))
    ray.init(f"{HEAD}:6379")
    # The room for CPU:1's replacement is kept until CPU:1 has gone to the other node.
    kept = ray.util.placement_group([{"first": 1, "second": 1}])
    assert kept.wait(60)
    with af.Runtime([{"kind": "CPU", "resources": {name: 1}} for name in ("first", "second")], ray="auto") as runtime:
        ray.util.remove_placement_group(kept)
        print("networks:", len(networks(runtime)))
        x = np.arange(2e6)
        assert np.array_equal(there_and_back(x), 3 * x)
        plate = np.random.default_rng(0).random((64, 2048))
        spread = runtime.put(plate, "CPU:*")
        assert af.jit(heat)(spread, 0.0, 30) == heat(plate, 0.0, 30) and np.array_equal(spread, plate)
        if "--time" in sys.argv:  # For the manual's cost of a trip between nodes.
            print("µs a trip:", [seconds_a_trip(runtime, 8, 128, 20_000) * 1e6 for _ in range(3)])
        cut_off = psutil.Process(member(runtime, "CPU:1").pid)
        cut = {5: partial(shell, "ip link set dev cable3 down")}
        assert outcome(Training(runtime), lesson, cut) == outcome(Training(), lesson)
        print("networks:", len(networks(runtime)), "recoveries:", runtime.stats()["recoveries"])
        assert af.jit(heat)(spread, 0.0, 30) == heat(plate, 0.0, 30) and np.array_equal(spread, plate)
        wait_until_ended([cut_off])


if __name__ == "__main__":
    main()

"""What it costs to cross between two device actors, beside Ray's own routes.

    scripts/on-loopback .venv/bin/python -m benchmarks.hops

Every route runs the same loop: one actor adds 2 to an array, and the other subtracts 1. In a *tested* loop each
iteration ends in a condition on the array. In a *counted* loop the trip count is known, so work can be sent ahead.
"""

import time

import numpy as np
import ray
from ray.dag import InputNode

import anfray as af
from benchmarks.measure import Table, describe_machine, restart_in_fair_environment

SMALL, LARGE = 1 << 10, 64 << 20


@af.jit
def tested(x, count):
    going = True
    while going:
        with af.on("CPU", 0):
            x = x + 2
        with af.on("CPU", 1):
            x = x - 1
            going = bool(x[0] < count)
    return x[0]


@af.jit
def counted(x, count):
    for _ in range(count):
        with af.on("CPU", 0):
            x = x + 2
        with af.on("CPU", 1):
            x = x - 1
    with af.on("CPU", 1):
        return x[0]


@ray.remote(num_cpus=0)
class Adder:
    def add(self, x, amount):
        return x + amount


def best(loop, size, count, rounds=5):
    """Seconds per iteration."""
    x, times = np.zeros(size // 8), []
    for _ in range(1 + rounds):
        began = time.perf_counter()
        result = loop(x, count)
        times.append((time.perf_counter() - began) / count)
        assert result == count
    return min(times[1:])


def main():
    with af.Runtime([{"kind": "CPU", "cores": 1}] * 2):
        first, second = Adder.remote(), Adder.remote()

        def tested_by_calls(x, count):
            while x[0] < count:
                x = ray.get(second.add.remote(first.add.remote(x, 2), -1))
            return x[0]

        def counted_by_calls(x, count):
            for _ in range(count):
                x = second.add.remote(first.add.remote(x, 2), -1)
            return ray.get(x)[0]

        def tested_by_graph(x, count):
            while x[0] < count:
                x = ray.get(graph.execute(x))
            return x[0]

        ours = {
            "1 KB, tested": best(tested, SMALL, 2000),
            "1 KB, counted": best(counted, SMALL, 2000),
            "64 MB, counted": best(counted, LARGE, 12, rounds=3),
        }
        rows = [
            ("1 KB, tested", "Ray actor calls", best(tested_by_calls, SMALL, 200)),
            ("1 KB, counted", "Ray actor calls", best(counted_by_calls, SMALL, 200)),
            ("64 MB, counted", "Ray's object store", best(counted_by_calls, LARGE, 12, rounds=3)),
        ]
        # Last, since a compiled graph's actors spin while they wait.
        with InputNode() as start:
            graph = second.add.bind(first.add.bind(start, 2), -1).experimental_compile()
        rows.insert(1, ("1 KB, tested", "Ray Compiled Graph", best(tested_by_graph, SMALL, 400)))
        graph.teardown()
    print(f"{describe_machine()}, ray {ray.__version__}")
    table = Table("One iteration over two device actors", "Loop and peer".ljust(36), "Peer, µs", "anfray, µs", "Ratio")
    for loop, peer, seconds in rows:
        table.row(f"{loop}: {peer}", seconds * 1e6, ours[loop] * 1e6, seconds / ours[loop])


if __name__ == "__main__":
    restart_in_fair_environment()
    main()

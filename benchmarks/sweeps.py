"""`rt.map` on Ray: uneven Monte Carlo runs on one device and on two, and trivial items beside Ray's own tasks.

scripts/on-loopback .venv/bin/python -m benchmarks.sweeps
"""

import numpy as np
import ray

import anfray as af
from benchmarks.measure import Table, best_times, describe_machine

RUNS, TRIVIAL = 200, 10_000


@af.jit
def price_option(seed, paths):
    rng, total = np.random.default_rng(seed), 0.0
    for _ in range(paths):
        price = 100.0
        for _ in range(50):
            price *= 1 + 0.02 * rng.standard_normal()
        total += max(price - 100, 0.0)
    return total / paths


@af.jit
def square(x):
    return x * x


def uneven(runtime):
    """The largest run has twenty times the paths of the smallest."""
    paths = np.random.default_rng(0).integers(2_000, 40_000, RUNS).tolist()
    calls = {
        devices: lambda devices=devices: list(runtime.map(price_option, range(RUNS), paths, devices=devices))
        for devices in ("CPU:0", "CPU:*")
    }
    assert calls["CPU:0"]() == calls["CPU:*"]() == list(map(price_option, range(RUNS), paths))
    return best_times(calls, budget=6).values()


def trivial(runtime):
    task = ray.remote(lambda x: x * x)
    calls = {
        "tasks": lambda: ray.get([task.remote(x) for x in range(TRIVIAL)]),
        "map": lambda: list(runtime.map(square, range(TRIVIAL))),
    }
    assert calls["tasks"]() == calls["map"]()
    return best_times(calls, budget=4).values()


def main():
    print(describe_machine())
    table = Table("Sweeps", "Work and peer", "Peer, ms", "rt.map on two devices, ms", "Ratio")
    with af.Runtime([{"kind": "CPU", "cores": 1}] * 2) as runtime:
        one, two = uneven(runtime)
    table.row(f"{RUNS} uneven runs: one device", one * 1e3, two * 1e3, one / two)
    with af.Runtime(["CPU", "CPU"]) as runtime:  # These reserve no cores, which leaves both to the tasks.
        tasks, mapped = trivial(runtime)
    table.row(f"{TRIVIAL:,} trivial items: Ray tasks", tasks * 1e3, mapped * 1e3, tasks / mapped)


if __name__ == "__main__":
    main()

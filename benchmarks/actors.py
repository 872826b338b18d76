"""Ray runtimes at work: two devices at once, and memory over many calls.

scripts/on-loopback .venv/bin/python -m benchmarks.actors [concurrency] [memory]
"""

import sys
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial

import numpy as np
import psutil

import anfray as af
from benchmarks.measure import Table, best_times, describe_machine


def logistic_map(x, steps):
    for _ in range(steps):
        x = 3.9 * x * (1 - x)
    return x


def cosines(x, steps):
    for _ in range(steps):
        x = np.cos(x) * 0.9 + 0.1
    return x


@af.jit
def two_halves(iterate, first, second, steps, other):
    with af.on("CPU", 0):
        first = iterate(first, steps)
    with af.on("CPU", other):
        second = iterate(second, steps)
    return first, second


def concurrency():
    """Two plain threads show how much this machine's two cores can give for each kind of work."""
    loops = {"scalar recurrence": (logistic_map, 0.3, 50_000_000), "vector cosines": (cosines, np.ones(1000), 50_000)}
    table = Table("Two independent loops", "Work", "One device, ms", "Two devices, ms", "Ratio", "Two threads' ratio")
    for name, (iterate, x, steps) in loops.items():
        alone = partial(af.jit(iterate), x, steps)
        with ThreadPoolExecutor(2) as pool:
            threads = {1: alone, 2: lambda alone=alone: wait([pool.submit(alone), pool.submit(alone)])}
            once, both = best_times(threads, budget=2).values()
        with af.Runtime([{"kind": "CPU", "cores": 1}] * 2):
            calls = {other: partial(two_halves, iterate, x, x / 2, steps, other) for other in (0, 1)}
            assert np.array_equal(calls[0](), calls[1]())
            one, two = best_times(calls, budget=3).values()
        table.row(name, one * 1e3, two * 1e3, one / two, 2 * once / both)


@af.jit
def learn(weight, cache, x, rng, index):
    with af.on("CPU", 0):
        y = x + rng.random(len(x))
    with af.on("CPU", 1):
        weight += y
        return weight * cache[index]


@af.jit(target="CPU:1")
def remember(cache, x):
    cache[: len(x)] = x


def memory(calls=10_000, marks=5):
    """Calls that write, draw, raise, overlap and are recorded for recovery, and arrays that come and go."""
    weight, x, rng = af.Parameter(np.zeros(128)), np.ones(128), np.random.default_rng(0)
    with af.Runtime(["CPU", "CPU"]) as runtime:
        cache = runtime.put(np.zeros(1 << 16), "CPU:1")

        def five_calls():
            learn(weight, cache, x, rng, 0)
            remember(cache, runtime.put(x, "CPU:0"))
            futures = [runtime.submit(learn, weight, cache, x, rng, 1 << 16), runtime.submit(remember, cache, x)]
            assert isinstance(futures[0].exception(), IndexError) and futures[1].result() is None
            remember(cache, np.ones(1 << 15))

        members = {each.name: each.pid for each in (runtime.coordinator, *runtime.devices)}
        processes = {name: psutil.Process(pid) for name, pid in {"caller": None, **members}.items()}
        processes["Ray's own"] = None
        sizes = []
        for _ in range(marks):
            for _ in range(calls // marks // 5):
                five_calls()
            everyone = psutil.Process().children(recursive=True)
            rays = sum(each.memory_info().rss for each in everyone if each.pid not in members.values())
            sizes.append([rays if each is None else each.memory_info().rss for each in processes.values()])
    table = Table("Resident memory, MB", "After calls", *(f"{calls // marks * (n + 1):,}" for n in range(marks)))
    for name, row in zip(processes, zip(*sizes, strict=True), strict=True):
        table.row(name, *(f"{size / 1e6:.1f}" for size in row))


SECTIONS = {section.__name__: section for section in (concurrency, memory)}

if __name__ == "__main__":
    if not SECTIONS.keys() >= set(sys.argv[1:]):
        sys.exit(__doc__)
    print(describe_machine())
    for name in sys.argv[1:] or SECTIONS:
        SECTIONS[name]()

"""Kills an actor inside a sunk spread loop, again and again. Each result must be that of a run with no kill.

scripts/on-loopback .venv/bin/python -m tests.spread.kills --count 100
"""

import argparse
import os
import random
import signal
import time

import numpy as np

import anfray as af


@af.jit(strict=True)
def diffuse(u, trips):
    total = 0.0
    for _ in range(trips):
        u[1:-1] += 0.1 * (u[:-2] - 2 * u[1:-1] + u[2:]) + 1e-3 * np.sin(u[1:-1])
        total += (u * u).sum()
    return total


def survive(rt, seed, trips=6000):
    """Gives whether the kill came while the call ran. An earlier call has written the array, so that is at stake."""
    rng, start = random.Random(seed), np.random.default_rng(seed).random((50, 200))
    calm, harmed = rt.put(start, "CPU:*"), rt.put(start, "CPU:*")
    diffuse(calm, 3), diffuse(harmed, 3)
    began = time.perf_counter()
    expected, seconds = diffuse(calm, trips), time.perf_counter() - began
    victim, before = rng.choice([*rt.devices, rt.coordinator]), rt.stats()["recoveries"]
    future = rt.submit(diffuse, harmed, trips)
    time.sleep(rng.uniform(0.1, 0.9) * seconds)
    os.kill(victim.pid, signal.SIGKILL)
    assert future.result() == expected
    was_inside = rt.stats()["recoveries"] > before
    assert diffuse(harmed, 1) == diffuse(calm, 1) and np.asarray(harmed).tobytes() == np.asarray(calm).tobytes()
    return was_inside


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--count", type=int, default=100)
    wanted, inside, seed = parser.parse_args().count, 0, 0
    with af.Runtime(["CPU"] * 3) as rt:
        while inside < wanted:
            inside, seed = inside + survive(rt, seed), seed + 1
    print(f"{inside} kills inside a call and {seed - inside} just after one: every result was right")


if __name__ == "__main__":
    main()

"""Kill a device, the coordinator or a whole node at a random moment, once for each seed, and compare with NumPy.

scripts/on-loopback .venv/bin/python tests/runtime/chaos.py 0 100
"""

import argparse
import concurrent.futures
import os
import random
import tempfile
import time
from unittest import mock

from faults.nodes import DEVICES, is_on_loopback, kill, three_nodes
from faults.training import Training, outcome

import anfray as af
from anfray.runtime.checkpoints import keeper

VICTIMS = ("CPU:0", "CPU:1", "coordinator", "CPU:0", "CPU:1", "coordinator", "rack_a", "rack_b")


def survive(nodes, runtime, seed):
    """Calls follow each other without a pause, until one has begun after the kill."""
    choose = random.Random(seed)
    victim, delay, calls = VICTIMS[seed % len(VICTIMS)], choose.uniform(0, 0.5), []

    def strike():
        time.sleep(delay)
        return nodes.kill(victim) if victim.startswith("rack") else kill(runtime, victim)

    def work_until_struck(training):
        with concurrent.futures.ThreadPoolExecutor(1) as pool:
            struck, is_last = pool.submit(strike), False
            while not is_last:
                is_last = struck.done()
                calls.append((choose.choice((Training.train, Training.accumulate)), choose.choice((1, 10, 300))))
                calls[-1][0](training, calls[-1][1])
            struck.result()
        training.train(1)

    def same_work(training):
        for method, steps in (*calls, (Training.train, 1)):
            method(training, steps)

    if victim.startswith("rack"):
        nodes.add(victim)
    before = runtime.stats()["recoveries"]
    assert outcome(Training(runtime), work_until_struck) == outcome(Training(), same_work), f"seed {seed}"
    assert runtime.stats()["recoveries"] > before, f"seed {seed}"
    return f"seed {seed}: {victim} killed after {delay:.3f} s; {len(calls) + 1} calls are right"


def frequent_checkpoints():
    return mock.patch.multiple(keeper, INTERVAL_SECONDS=0.01, WORK_PER_SAVE=1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first", type=int)
    parser.add_argument("stop", type=int)
    parser.add_argument("--checkpoints", action="store_true", help="save them, as often as can be")
    options = parser.parse_args()
    if not is_on_loopback():
        parser.error("run this under scripts/on-loopback")
    with tempfile.TemporaryDirectory() as folder, three_nodes() as nodes, frequent_checkpoints():
        os.environ["ANFRAY_LOG_DIR"] = folder
        with af.Runtime(DEVICES, ray=nodes.address, checkpoints=folder if options.checkpoints else None) as runtime:
            outcome(Training(runtime), lambda training: (training.train(1), training.accumulate(1)))
            for seed in range(options.first, options.stop):
                print(survive(nodes, runtime, seed), flush=True)


if __name__ == "__main__":
    main()

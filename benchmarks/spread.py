"""Unchanged NumPy spread over two device actors, beside the same cores in process, Dask's arrays and MPI by hand.

scripts/on-loopback .venv/bin/python -m benchmarks.spread [workloads heat crowd compile]
"""

import argparse
import copy
import math
import statistics
import subprocess
import sys
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import psutil

import anfray as af
from benchmarks.measure import ROOT, Table, describe_machine, geometric_mean, restart_in_fair_environment, timed
from benchmarks.spread_workloads import SPREAD, heat

ONE_CORE = {"kind": "CPU", "cores": 1}
PLATES = (8, 128, 20_000), (128, 128, 5_000), (1024, 1024, 200)  # With their trips, as in peers/mpi_heat.py.


def best(function, make_args, expected, rounds):
    """The first call compiles. Arguments are made, and put on their devices, outside the time."""
    times = []
    for _ in range(1 + rounds):
        args = make_args()
        time.sleep(0.05)  # Whatever ran before spins for a while.
        result, seconds = timed(lambda args=args: function(*args))
        times.append(seconds)
    for found, wanted in zip(*(x if isinstance(x, tuple) else [x] for x in (result, expected)), strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-6, atol=1e-9)
    return min(times[1:])


def with_spread(args, positions, spread):
    return lambda: [spread(x) if at in positions else copy.copy(x) for at, x in enumerate(args)]


def by_dask(workloads, expected):
    import dask.array as da
    from distributed import Client, wait

    from benchmarks.peers import with_dask

    def in_halves(x):
        chunked = da.from_array(x, (-(-len(x) // 2), *x.shape[1:]), name=False).persist()
        wait(chunked)
        return chunked

    warnings.filterwarnings("ignore", "Sending large graph")  # Only the arguments are, before the clock starts.
    options = {"threads_per_worker": 1, "dashboard_address": None, "host": "127.0.0.1", "silence_logs": 50}
    with Client(n_workers=2, **options):
        return {
            name: best(getattr(with_dask, name), with_spread(args, positions, in_halves), expected[name], 1)
            for name, (_, args, positions) in workloads.items()
        }


def compare_workloads(options):
    workloads = {name: SPREAD[name]() for name in options.workloads}
    expected = {name: function(*copy.deepcopy(args)) for name, (function, args, _) in workloads.items()}
    here, spread = dict.fromkeys(workloads, math.inf), dict.fromkeys(workloads, math.inf)
    with af.Runtime([ONE_CORE] * 2) as rt:
        for name, (function, args, positions) in workloads.items():
            time_with = partial(best, af.jit(function, strict=True), expected=expected[name], rounds=2)
            for _ in range(4):  # They take turns, so that a slow spell falls on both alike.
                spread[name] = min(
                    spread[name], time_with(with_spread(args, positions, partial(rt.put, device="CPU:*")))
                )
                with af.Runtime(ray=None):
                    here[name] = min(here[name], time_with(with_spread(args, positions, np.copy)))
    dask = {} if options.no_dask else by_dask(workloads, expected)
    columns = "In process, ms", "Two actors, ms", "Dask, ms", "Actors / in process", "Dask / actors"
    table, ratios = Table("Spread workloads", "Workload", *columns), []
    for name, seconds in spread.items():
        ratios.append((seconds / here[name], dask[name] / seconds if dask else None))
        table.row(name, here[name] * 1e3, seconds * 1e3, dask[name] * 1e3 if dask else None, *ratios[-1])
    table.row("Geometric mean", None, None, None, *map(geometric_mean, zip(*ratios, strict=True)))


def seconds_a_trip(rt, rows, columns, trips):
    u = np.zeros((rows, columns))
    u[:, 0] = 50.0
    return best(af.jit(heat, strict=True), lambda: (rt.put(u, "CPU:*"), -1.0, trips), trips, 3) / trips


def compare_heat(options):
    """Unlike MPI's, anfray's time includes starting the call, and backing up the plate afterwards."""
    command = [Path(sys.executable).with_name("mpiexec"), "-n", "2", sys.executable, "benchmarks/peers/mpi_heat.py"]
    by_mpi = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True, check=True).stdout.split()[1::2]
    table = Table("A trip of heat on two processes", "Plate", "MPI and Numba, µs", "anfray, µs", "Ratio")
    with af.Runtime([ONE_CORE] * 2) as rt:
        for plate, theirs in zip(PLATES, map(float, by_mpi), strict=True):
            ours = seconds_a_trip(rt, *plate) * 1e6
            table.row(f"{plate[0]} x {plate[1]}", theirs, ours, theirs / ours)


def cpu_seconds(members):
    return sum(sum(psutil.Process(each.pid).cpu_times()[:2]) for each in members)


def crowd(options):
    """More actors than cores, on a plate of two rows each: a trip is all waiting and exchanging."""
    columns = "A trip, µs", "Coordinator's share of a core", "An idle device's share"
    table = Table("heat on many actors", "Devices", *columns)
    with af.Runtime(["CPU"] * 16) as rt:
        for count in (2, 4, 8, 16):
            devices, compiled, trips = [f"CPU:{index}" for index in range(count)], af.jit(heat), 80_000 // count
            u = rt.put(np.ones((2 * count, 128)), devices)
            compiled(u, -1.0, 1)
            before, seconds = cpu_seconds([rt.coordinator]), timed(partial(compiled, u, -1.0, trips))[1]
            leading, idle = cpu_seconds([rt.coordinator]) - before, cpu_seconds(rt.devices)
            time.sleep(1)
            table.row(str(count), seconds / trips * 1e6, leading / seconds, (cpu_seconds(rt.devices) - idle) / 16)


def compare_compiling(options):
    """In process, so that all the devices' code is made by one clock. The sizes differ, so nothing is cached."""
    seconds = {2: [], 64: []}
    for scale in np.random.default_rng().uniform(0.25, 0.5, 4):
        for devices, times in seconds.items():
            with af.Runtime([ONE_CORE] * devices, ray=None) as rt:
                calls = [
                    (f, with_spread(args, at, lambda x: rt.put(x, "CPU:*"))())
                    for f, args, at in (make(scale) for make in SPREAD.values())
                ]
                times.append(sum(timed(lambda f=f, args=args: af.jit(f)(*args[:-1], 0))[1] for f, args in calls))
    few, many = (statistics.median(times[1:]) for times in seconds.values())
    Table("First calls of all six, of no trips", "", "2 devices, ms", "64 devices, ms", "Ratio").row(
        "Median of three", few * 1e3, many * 1e3, many / few
    )


SECTIONS = {"workloads": compare_workloads, "heat": compare_heat, "crowd": crowd, "compile": compare_compiling}


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.spread", description=__doc__)
    parser.add_argument("sections", nargs="*", default=list(SECTIONS), metavar="SECTION")
    parser.add_argument("--workloads", nargs="+", choices=list(SPREAD), default=list(SPREAD))
    parser.add_argument("--no-dask", action="store_true")
    options = parser.parse_args()
    restart_in_fair_environment()
    print(describe_machine(), flush=True)
    for section in options.sections:
        SECTIONS[section](options)


if __name__ == "__main__":
    main()

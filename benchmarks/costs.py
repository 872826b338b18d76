"""What speed costs: first calls, the fixed cost of a call, memory, and how they grow."""

import copy
import functools
import os
import tempfile
import timeit

import numpy as np

import anfray as af
from benchmarks.cases import WITH_DATA
from benchmarks.measure import KEEP_MEMORY, Table, geometric_mean, in_new_process, ratio
from benchmarks.speed import LABELS, available_peer


def first_calls(names, options):
    peers = [peer for peer in ("numba", "jax") if peer in options.peers and available_peer(peer)]
    table = Table(
        "First call in a new process, compiling and running: ms, and anfray's speed-up when cold",
        *("Workload", "anfray, cold", "anfray, warm cache"),
        *(LABELS[peer] for peer in peers),
        *(f"vs {LABELS[peer]}" for peer in peers),
    )

    def row_of(times):
        return [*(ratio(time, 1e-3) for time in times), *(ratio(time, times[0]) for time in times[2:])]

    rows, with_imports = [], []
    for name in names:
        with tempfile.TemporaryDirectory() as cache:
            probe = functools.partial(in_new_process, "first_call", cache=cache)
            probed = [probe("anfray", name), min((probe("anfray", name) for _ in range(3)), key=lambda each: each[1])]
            probed += [probe(peer, name) for peer in peers]
        rows.append(row_of([calling for _, calling in probed]))
        with_imports.append(row_of([calling and importing + calling for importing, calling in probed]))
        table.row(name, *rows[-1])
    for title, each in (("geometric mean", rows), ("with the import", with_imports)):
        table.row(title, *map(geometric_mean, zip(*each, strict=True)))


def add_one(x):
    return x + 1


def first_item(x):
    return x[0]


def add_scaled(a, x, y):
    for i in range(len(x)):
        y[i] += a * x[i]


def fixed_costs(options):
    compilers = {"anfray": af.jit, "numpy": lambda function: function}
    if "numba" in options.peers and (peer := available_peer("numba")):
        compilers["numba"] = peer.numba.njit
    compared = ["anfray / Numba"] if "numba" in compilers else []
    table = Table("Fixed costs", "Cost", *(LABELS[who] for who in compilers), *compared)
    for label, function, args in (
        ("x + 1, a float, µs", add_one, (1.0,)),
        ("x[0], µs", first_item, (np.ones(8),)),
        ("x + 1, 8 items, µs", add_one, (np.ones(8),)),
        ("axpy, 8 items, µs", add_scaled, (2.0, np.ones(8), np.ones(8))),
    ):
        times = _warm_calls([compile_(function) for compile_ in compilers.values()], function, args)
        table.row(label, *times, *(times[0] / times[-1] for _ in compared))
    with tempfile.TemporaryDirectory() as cache:
        seconds = min(in_new_process("import_time", cache=cache) for _ in range(5))
    others = [None] * (len(compilers) + len(compared) - 1)
    table.row("import, ms", seconds * 1e3, *others)
    table.row("compiles, 20 sizes", str(_compilations(20)), *others)


def _warm_calls(versions, function, args):
    """The best µs of each. They take turns, so that a busy spell slows them alike."""
    names, timers = [f"a{number}" for number in range(len(args))], []
    for version in versions:
        ours, theirs = copy.deepcopy(args), copy.deepcopy(args)
        np.testing.assert_equal((version(*ours), ours), (function(*theirs), theirs))
        variables = dict(zip(names, ours, strict=True), version=version)
        timers.append(timeit.Timer(f"version({', '.join(names)})", globals=variables))
    return np.min([[timer.timeit(1000) / 1000 * 1e6 for timer in timers] for _ in range(300)], axis=0).tolist()


def _compilations(sizes):
    with af.Runtime(ray=None) as runtime:
        function = af.jit(add_one)
        for size in range(sizes):
            np.testing.assert_array_equal(function(np.zeros(size + 2)), np.ones(size + 2))
        return runtime.stats()["compiles"]


def memory(names):
    # With glibc's own settings, what is freed goes back to the system and does not count.
    environment = {name: value for name, value in os.environ.items() if name not in KEEP_MEMORY}
    table = Table(
        "Peak memory in MB: what a call adds, and the whole process",
        *("Workload", "anfray, call", "NumPy, call", "anfray, compiling", "anfray, warm cache", "NumPy, process"),
    )
    for name in names:
        with tempfile.TemporaryDirectory() as cache:
            cold, warm, numpys = (
                in_new_process("peak_memory", who, name, 1, 0, cache=cache, environment=environment)
                for who in ("anfray", "anfray", "numpy")
            )
        table.row(name, *(f"{figure:.1f}" for figure in (warm[0], numpys[0], cold[1], warm[1], numpys[1])))


def growth(names, options):
    # C's growth shows how much is the machine's: ten times the data may no longer fit in its caches.
    contenders = ["anfray", "numpy", *(["c"] if "c" in options.peers and available_peer("c") else [])]
    table = Table(
        "Ten times the data: the factor by which time grows, anfray's speed-up, and the MB that the call adds",
        "Workload",
        *(f"{LABELS[who]}, time" for who in contenders),
        *("vs NumPy, 1x to 10x", "anfray, call MB", "NumPy, call MB"),
    )
    for name in (name for name in names if name in WITH_DATA):
        with tempfile.TemporaryDirectory() as cache:
            pairs = [
                [in_new_process("peak_memory", who, name, factor, options.budget, cache=cache) for factor in (1, 10)]
                for who in contenders
            ]
        ours, numpys = pairs[:2]
        table.row(
            name,
            *(small and large[2] / small[2] for small, large in pairs),
            " to ".join(f"{theirs[2] / mine[2]:.1f}" for mine, theirs in zip(ours, numpys, strict=True)),
            *(f"{small[0]:.1f} to {large[0]:.1f}" for small, large in (ours, numpys)),
        )

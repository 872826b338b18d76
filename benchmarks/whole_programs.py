"""The programs of programs.py and idioms.py under anfray, beside CPython and Numba."""

import importlib
import math
import time

import anfray as af
from benchmarks import cases
from benchmarks.idioms import IDIOMS
from benchmarks.measure import ROUNDS, Table, geometric_mean, ratio, timed
from benchmarks.programs import PROGRAMS, check


def _numba_versions(module, options):
    if "numba" not in options.peers:
        return {}
    try:
        return importlib.import_module(f"benchmarks.peers.{module}").VERSIONS
    except ImportError:
        return {}


def _call(version, convert, make_args):
    """The result and seconds of one call. Each gets new arguments, since a program may change them."""
    args = convert(*make_args(1))
    time.sleep(0.1)  # The threads of the one before spin for a while.
    return timed(lambda: version(*args))


def compare(options):
    _compare("Whole programs", PROGRAMS, _numba_versions("numba_programs", options), check, options)


def compare_idioms(options):
    _compare("Array idioms", IDIOMS, _numba_versions("numba_idioms", options), cases.check, options)


def _compare(title, programs, numba, check, options):
    table = Table(
        f"{title}, ms",
        *("Program", "CPython", "Numba", "anfray", "First call", "Speed-up over CPython", "Speed-up over Numba"),
    )
    speed_ups = []
    for function, make_args in programs.items():
        if function.__name__ not in options.programs:
            continue
        versions = {"cpython": (function, lambda *args: args), "anfray": (af.jit(function), lambda *args: args)}
        if function in numba:
            versions["numba"] = numba[function]
        first = {name: _call(*version, make_args) for name, version in versions.items()}
        for result, _ in first.values():
            check(function, result, first["cpython"][0])
        best, rounds, end = dict.fromkeys(versions, math.inf), 0, time.perf_counter() + 4 * options.budget
        while rounds < ROUNDS or time.perf_counter() < end:  # They take turns, so that a busy spell slows them alike.
            for name, version in versions.items():
                best[name] = min(best[name], _call(*version, make_args)[1] * 1e3)
            rounds += 1
        speed_ups.append([ratio(best.get(name), best["anfray"]) for name in ("cpython", "numba")])
        times = [best.get(name) for name in ("cpython", "numba", "anfray")]
        table.row(function.__name__, *times, first["anfray"][1] * 1e3, *speed_ups[-1])
    table.row("Geometric mean", None, None, None, None, *map(geometric_mean, zip(*speed_ups, strict=True)))

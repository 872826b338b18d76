"""Compare generated programs with CPython, and shrink those that differ."""

import argparse
import collections
import multiprocessing
import os
import sys
import tempfile
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from pathlib import Path

from . import guards, worker
from .oracle import EVERY_WAY, Difference, Variant

# Mostly sunk: on the VM, a program is many segments, each compiled by itself.
TURNS = [
    *[Variant(True, "constant"), Variant(True, "run-time")] * 4,
    Variant(False, "constant"),
    Variant(False, "run-time"),
]
PROGRAMS_PER_PROCESS = 500  # Native code is never unloaded.


def read_options():
    parser = argparse.ArgumentParser(prog="python -m tests.generated", description=__doc__)
    parser.add_argument("--count", type=int, default=1000, help="the number of programs")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--first", type=int, default=1, help="the number of the first program, to repeat or go on")
    parser.add_argument("--max-lines", type=int, default=1000, help="skip longer programs, which take most of the time")
    parser.add_argument("--backend", choices=["native", "reference"], default="native")
    parser.add_argument("--targets", nargs="+", default=["CPU:0", "CPU:1", "Ascend"], help="where work is placed")
    parser.add_argument(
        "--one-way",
        action="store_true",
        help="compile each program once, in turn sunk or not and with constant or run-time dimensions",
    )
    parser.add_argument(
        "--python", action="store_true", help="add what only Python can run: try, with, generators, sets"
    )
    parser.add_argument("--spread", type=int, help="spread every array, however small, over this many CPU devices")
    parser.add_argument(
        "--idioms", action="store_true", help="programs of the idioms that the kernels' passes look for"
    )
    parser.add_argument("--trips", action="store_true", help="try loops whose trips may run at once instead")
    parser.add_argument("--ray", help='run on Ray actors: "local", "auto" or an address')
    parser.add_argument("--shrink", type=float, default=30, help="seconds to spend on each new kind of difference")
    parser.add_argument("--out", type=Path, help="the folder for failing programs; by default a temporary one")
    options = parser.parse_args()
    options.targets = ["CPU:*"] if options.spread else options.targets
    return options


def results(options):
    """Each program's number and variants, and None or its difference and source."""
    pool, known_kinds = None, set()
    try:
        for number in range(options.first, options.first + options.count):
            spawn = multiprocessing.get_context("spawn")
            pool = pool or ProcessPoolExecutor(1, spawn, worker.start, (options,))
            variants = [TURNS[number % len(TURNS)]] if options.one_way else EVERY_WAY
            if options.idioms:
                variants = [Variant(True, "both")]
            broken = False
            try:
                failure = pool.submit(worker.examine, options, number, variants, known_kinds).result()
            except BrokenProcessPool:
                broken, found = True, Difference("crash or hang", "Its stack is in the run's output.", variants[0])
                failure = found, guards.plain(worker.program(options, number)[0])
            if failure:
                known_kinds.add(failure[0].kind)
            if broken or number % PROGRAMS_PER_PROCESS == 0:
                pool.shutdown()
                pool = None
            yield number, variants, failure
    finally:
        if pool:
            pool.shutdown()


def main():
    options = read_options()
    out = options.out or Path(tempfile.mkdtemp(prefix="anfray-generated-"))
    out.mkdir(parents=True, exist_ok=True)
    kinds, ways = collections.Counter(), collections.Counter()
    with tempfile.TemporaryDirectory() as cache:
        os.environ["ANFRAY_CACHE_DIR"] = cache
        for done, (number, variants, failure) in enumerate(results(options), 1):
            ways.update(variants)
            if failure:
                found, source = failure
                kinds[found.kind] += 1
                path = out / f"seed{options.seed}_{number}.py"
                path.write_text("".join(f"# {line}\n" for line in str(found).splitlines()) + source)
                print(f"{path}: {found.kind}", flush=True)
            if done % 100 == 0 or done == options.count:
                counts = "; ".join(f"{times} with {variant}" for variant, times in sorted(ways.items()))
                print(f"{done} programs, {kinds.total()} differ ({counts})", flush=True)
    for kind, times in kinds.most_common():
        print(f"{times:6} {kind}")
    return bool(kinds)


sys.exit(main())

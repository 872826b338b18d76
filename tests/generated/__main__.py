"""Compare generated programs with CPython, and shrink those that differ."""

import argparse
import collections
import contextlib
import faulthandler
import os
import sys
import tempfile
from pathlib import Path

import anfray as af

from . import guards, oracle
from .campaign import TARGETS, draw_programs
from .shrink import shrink


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.generated", description=__doc__)
    parser.add_argument("--count", type=int, default=1000, help="the number of programs")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--backend", choices=["native", "reference"], default="native")
    parser.add_argument("--targets", nargs="+", default=TARGETS, help="the devices that work is placed on")
    parser.add_argument("--ray", help='run on Ray actors: "local", "auto" or an address')
    parser.add_argument("--shrink", type=float, default=30, help="seconds to spend on each new kind of difference")
    parser.add_argument("--out", type=Path, help="the folder for failing programs; by default a temporary one")
    options = parser.parse_args()
    out = options.out or Path(tempfile.mkdtemp(prefix="anfray-generated-"))
    out.mkdir(parents=True, exist_ok=True)
    print(f"Failing programs go to {out}. After a crash or a hang, see running.py there.", flush=True)
    faulthandler.enable()

    kinds, calls = collections.Counter(), 0
    with contextlib.ExitStack() as stack:
        if "ANFRAY_CACHE_DIR" not in os.environ:
            os.environ["ANFRAY_CACHE_DIR"] = stack.enter_context(tempfile.TemporaryDirectory())
        if options.ray:
            devices = ["CPU:0", *(target for target in options.targets if target not in ("CPU", "CPU:0"))]
            stack.enter_context(af.Runtime(devices, ray=options.ray))
        for number, (tree, expected) in enumerate(draw_programs(options.count, options.seed, options.targets), 1):
            (out / "running.py").write_text(guards.plain(tree))
            faulthandler.dump_traceback_later(300 + options.shrink, exit=True)
            calls += len(expected)
            if found := oracle.check(tree, expected, options.backend):
                kinds[found.kind] += 1
                if kinds[found.kind] == 1:
                    tree, found = shrink(tree, found, options.backend, options.shrink)
                path = out / f"seed{options.seed}_{number}.py"
                comments = "".join(f"# {line}\n" for line in str(found).splitlines())
                path.write_text(comments + guards.plain(tree))
                print(f"{path}: {found.kind}", flush=True)
            if number % 100 == 0 or number == options.count:
                print(f"{number} programs, {calls} calls each way, {kinds.total()} programs differ", flush=True)
    (out / "running.py").unlink(missing_ok=True)
    for kind, times in kinds.most_common():
        print(f"{times:6} {kind}")
    return bool(kinds)


sys.exit(main())

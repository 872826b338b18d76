"""Clocks, the fair environment, and Markdown tables."""

import compileall
import json
import math
import os
import platform
import subprocess
import sys
import time
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
# Without these, glibc returns each large temporary to the system, and NumPy and Numba spend their time in page faults.
KEEP_MEMORY = {"MALLOC_MMAP_THRESHOLD_": "1073741824", "MALLOC_TRIM_THRESHOLD_": "4294967296"}
# These would hold the peers' BLAS to an older processor's kernels.
BLAS_OVERRIDES = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
ROUNDS = 3


def restart_in_fair_environment():
    """glibc and OpenBLAS read their settings as they load, so changing them takes a new process."""
    unset = (*BLAS_OVERRIDES, "PYTHONDONTWRITEBYTECODE")
    fair = {name: value for name, value in os.environ.items() if name not in unset} | KEEP_MEMORY
    if fair != dict(os.environ):
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], fair)
    compileall.compile_dir(ROOT / "anfray", quiet=2)  # As installing it would, so that no import is timed without.


def timed(call):
    """The result of a call, and its seconds."""
    start = time.perf_counter()
    result = call()
    return result, time.perf_counter() - start


def best_times(calls, budget):
    """Each call's best time in about `budget` seconds. They take turns, so that a slow spell falls on all alike."""
    best = dict.fromkeys(calls, math.inf)
    for _ in range(ROUNDS):
        for name, call in calls.items():
            time.sleep(0.1)  # The threads of the one before spin for a while.
            end = time.perf_counter() + budget / ROUNDS
            while True:
                best[name] = min(best[name], timed(call)[1])
                if time.perf_counter() > end:
                    break
    return best


def in_new_process(probe, *args, cache, environment=os.environ):
    """What a function of probes.py returns in a fresh interpreter, whose compiled code is cached in `cache`."""
    command = [sys.executable, "-m", "benchmarks.probes", json.dumps([probe, *args])]
    environment = {**environment, "ANFRAY_CACHE_DIR": str(cache)}
    return json.loads(subprocess.run(command, cwd=ROOT, env=environment, stdout=subprocess.PIPE, check=True).stdout)


def describe_machine():
    cpuinfo = Path("/proc/cpuinfo").read_text().splitlines()
    model = next((line.partition(": ")[2] for line in cpuinfo if line.startswith("model name")), platform.machine())
    software = [f"Python {platform.python_version()}"]
    for package in ("numpy", "llvmlite", "numba", "jax"):
        try:
            software.append(f"{package} {version(package)}")
        except PackageNotFoundError:
            continue
    return f"{model}, {len(os.sched_getaffinity(0))} cores; {', '.join(software)}"


def geometric_mean(values):
    values = [value for value in values if value is not None]
    return math.exp(sum(map(math.log, values)) / len(values)) if values else None


def ratio(above, below):
    return above / below if above and below else None


class Table:
    """Prints each row as it comes. Numbers get three significant digits, and None an empty cell."""

    def __init__(self, title, *columns):
        self._widths = [max(18, len(columns[0])), *(max(7, len(column)) for column in columns[1:])]
        print(f"\n### {title}\n")
        self.row(*columns)
        self.row("-" * self._widths[0], *("-" * (width - 1) + ":" for width in self._widths[1:]))

    def row(self, label, *cells):
        texts = [self._text(cell).rjust(width) for cell, width in zip(cells, self._widths[1:], strict=True)]
        print("|", " | ".join([label.ljust(self._widths[0]), *texts]), "|", flush=True)

    @staticmethod
    def _text(cell):
        if cell is None or isinstance(cell, str):
            return cell or ""
        return f"{cell:,.0f}" if abs(cell) >= 99.95 else f"{cell:#.3g}"

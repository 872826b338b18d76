"""As much as a few minutes on a card can tell, riskiest first, in Markdown. Each result is written as it comes.

It installs nothing and needs no network. This module is also the plugin that makes pytest write its part.
"""

import argparse
import contextlib
import importlib.util
import os
import signal
import subprocess
import sys
import time
from collections import Counter, defaultdict
from pathlib import Path

import pytest

from benchmarks.measure import ROOT, Table

# cuBLAS through ctypes, graphs, sorts, cuFFT, cuSOLVER and copies between cards: what the emulator can say least about.
RISKIEST = (
    "tests/gpu/test_gpu_graphs.py",
    "tests/gpu/test_gpu_order.py",
    "tests/gpu/test_gpu_libraries.py",
    "tests/gpu/test_gpu_two_cards.py",
)
OTHERS = ("tests/gpu", "tests/devices", "tests/generated", "tests/numpy_functions")
OUTCOMES = ("passed", "failed", "skipped")


class Results:
    """Writes a failure at once, and a row for each file once the tests end or are cut short."""

    def __init__(self):
        self.files = defaultdict(Counter)
        self.running = {}

    def pytest_runtest_logstart(self, nodeid):
        self.running[nodeid] = None

    def pytest_runtest_logfinish(self, nodeid):
        self.running.pop(nodeid, None)

    def pytest_collectreport(self, report):
        if report.failed:
            self.count(report)

    def pytest_runtest_logreport(self, report):
        if report.when == "call" or not report.passed:
            self.count(report)

    def count(self, report):
        self.files[report.nodeid.partition("::")[0]][report.outcome] += 1
        if report.failed:
            print(f"\n`{report.nodeid}` failed:\n\n```text\n{report.longreprtext[-3000:]}\n```", flush=True)

    @pytest.hookimpl(tryfirst=True)  # Before xdist waits for a worker that hangs.
    def pytest_sessionfinish(self, session):
        if session.config.option.keyword and session.exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED:
            session.exitstatus = pytest.ExitCode.OK  # Those that match are in another stage.
        table = Table("Tests", "File".ljust(52), *map(str.capitalize, OUTCOMES))
        rows = {**dict(sorted(self.files.items())), "All": sum(self.files.values(), Counter())}
        for name, counts in rows.items():
            table.row(name, *(str(counts[outcome]) for outcome in OUTCOMES))
        for name in self.running:
            print(f"\n`{name}` did not end.", flush=True)


def pytest_configure(config):
    if not hasattr(config, "workerinput"):  # The controller hears of what xdist's workers do.
        config.pluginmanager.register(Results())


def tests(paths, options):
    command = ["pytest", "-p", "benchmarks.gpu_report", "-p", "no:cacheprovider", "-p", "no:terminal", "-m", "gpu"]
    command += ["-o", "addopts=", "-k", options.keyword, *["--emulate-gpu"] * options.emulate, *paths]
    if (workers := len(os.sched_getaffinity(0)) - 2) > 1 and importlib.util.find_spec("xdist"):
        command += ["--numprocesses", str(workers), "--dist", "worksteal"]
    return command


def run(title, module_and_args, deadline, environment):
    """Whether it succeeded in time."""
    print(f"\n## {title}", flush=True)
    command = [sys.executable, "-u", "-m", *module_and_args]
    with subprocess.Popen(command, cwd=ROOT, env=environment, start_new_session=True) as process:
        try:
            return process.wait(max(0, deadline - time.monotonic())) == 0
        except subprocess.TimeoutExpired:
            print("\nThe time ran out.", flush=True)
            process.send_signal(signal.SIGINT)  # pytest then writes what it has.
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(5)
            return False
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu_report", description=__doc__.partition("\n")[0])
    parser.add_argument("-m", "--minutes", type=float, default=10)
    parser.add_argument("-k", "--keyword", default="", help="run only the tests that match, as pytest's -k does")
    parser.add_argument("--emulate", action="store_true", help="try the report itself out, on the emulated card")
    options = parser.parse_args()
    environment, speed = dict(os.environ), ["benchmarks.gpu"]
    if options.emulate:
        paths = [str(Path(ROOT, "tests/gpu/emulator")), environment.get("PYTHONPATH")]
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
        speed += ["--small", "--sections", "workloads", "--budget", "0", "--peers"]
    elif subprocess.run([sys.executable, "-m", *speed, "--sections"], cwd=ROOT, check=False).returncode:
        return "There is no card to report on."
    # Each ends by this share of the time, so that one that hangs leaves some for the next.
    stages = (
        ("The riskiest tests", tests(RISKIEST, options), 0.2),
        ("Speed", speed, 0.6),
        ("The other tests", tests([*OTHERS, *(f"--ignore={path}" for path in RISKIEST)], options), 0.98),
    )
    start, seconds = time.monotonic(), options.minutes * 60
    passed = [run(title, command, start + share * seconds, environment) for title, command, share in stages]
    return not all(passed)


if __name__ == "__main__":
    sys.exit(main())

"""What a new user tries first: `make run`, the examples and the benchmark."""

import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from prerequisites import need_module

ROOT = Path(__file__).parents[1]


def python(*args):
    done = subprocess.run([sys.executable, *args], cwd=ROOT, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_make_run_shows_the_plan_the_actors_and_the_times():
    shown = python("-m", "benchmarks.demo")
    assert len(set(re.findall(r"is process (\d+)", shown))) == (3 if find_spec("ray") else 1)
    for part in ("while change > tol:", "mean_gap: ", "NumPy, the same code"):
        assert part in shown


def test_power_iteration_over_three_targets():
    ours, lapack = re.search(
        r"eigenvalue is ([\d.]+); LAPACK finds ([\d.]+)", python("examples/power_iteration.py")
    ).groups()
    assert ours == lapack


def test_a_whole_script_under_one_decorator(tmp_path, monkeypatch):
    need_module("tqdm"), need_module("matplotlib")
    monkeypatch.setenv("MPLBACKEND", "Agg")
    for name, disabled in ("compiled", "0"), ("plain", "1"):
        monkeypatch.setenv("ANFRAY_DISABLE_JIT", disabled)
        python(
            "-W",
            "error::UserWarning",
            "examples/simulation.py",
            "--size=64",
            "--steps=2001",
            f"--out={tmp_path / name}",
        )
    for file in "means.json", "v.png":
        assert (tmp_path / "compiled" / file).read_bytes() == (tmp_path / "plain" / file).read_bytes()
    ours, theirs = (np.load(tmp_path / name / "step002000.npz")["v"] for name in ("compiled", "plain"))
    assert np.array_equal(ours, theirs) and ours.any()


def test_benchmark_prints_a_checked_table():
    need_module("numba")
    shown = python("-m", "benchmarks", "-s", "speed", "--workloads", "collatz", "--peers", "numba", "--budget", "0")
    table = [[cell.strip() for cell in line.split("|")[1:-1]] for line in shown.splitlines() if line.startswith("|")]
    collatz, mean = (dict(zip(table[0], row, strict=True)) for row in table[2:])
    assert (collatz["Workload"], mean["Workload"]) == ("collatz", "geometric mean")
    assert all(re.fullmatch(r"[\d.,]+", collatz[column]) for column in ("anfray", "Numba", "vs Numba"))

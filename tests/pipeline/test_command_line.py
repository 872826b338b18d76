"""The `anfray` command, in a process of its own, on copies of the pipelines in configs/."""

import json
import os
import pty
import re
import runpy
import shlex
import shutil
import signal
import subprocess
import sys
from functools import partial
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pytest
from prerequisites import need_module

import anfray as af

ROOT = Path(__file__).parents[2]
COMMAND = [sys.executable, "-m", "anfray"]


@pytest.fixture(autouse=True)
def configs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Path(shutil.copytree(ROOT / "configs", "configs", ignore=shutil.ignore_patterns("out")))


def anfray(line, code=0):
    done = subprocess.run([*COMMAND, *shlex.split(line)], capture_output=True, text=True, check=False)
    assert done.returncode == code, done.stderr
    return done


def one_stage(body, extra=""):
    Path("job.py").write_text(f"import numpy as np\n\ndef job(x):\n    {body}\n")
    stage = "{name: job, call: 'job.py:job', args: [x], returns: [y]}"
    Path("job.yaml").write_text(
        f"version: 1\ninputs: {{x: [1, 2]}}\nstages: [{stage}]\noutputs: {{y: y.json}}\n{extra}"
    )


def test_solve_runs_in_process(configs):
    done = anfray("run configs/solve.yaml")
    a, b = np.load(configs / "data/a.npy"), np.loadtxt(configs / "data/b.csv", skiprows=1)
    np.testing.assert_allclose(np.load(configs / "out/x.npy"), np.linalg.solve(a, b), atol=1e-8)
    assert json.loads((configs / "out/residual.json").read_text()) < 1e-8
    assert "x: float64[16] -> configs/out/x.npy" in done.stdout
    assert done.stderr.splitlines() == ["Reading configs/solve.yaml", "Compiling", "Running"]


def test_a_stage_that_python_runs_keeps_its_loop_on_its_device():
    one_stage("scale = len(bytearray(3))\n    for _ in range(9): x = x * np.float32(scale) - 1\n    return x")
    Path("job.yaml").write_text(Path("job.yaml").read_text().replace("args:", "target: Ascend, args:"))
    Path("job.py").write_text(Path("job.py").read_text().replace("    scale", "    x = x.astype('f4')\n    scale"))
    assert "runs in Python" in anfray("explain job.yaml").stdout
    done = anfray("run job.yaml --ray none --json")
    assert json.loads(Path("y.json").read_text()) == [9842, 29525]
    assert json.loads(done.stdout)["stats"]["Ascend:0.simulated_seconds"] > 0


def test_output_dir_moves_the_relative_outputs_alone(configs, tmp_path):
    anfray(f"run configs/solve.yaml --output-dir results --set outputs.steps={tmp_path}/steps.json")
    assert sorted(os.listdir("results/out")) == ["residual.json", "x.npy"]
    assert (tmp_path / "steps.json").exists() and not (configs / "out").exists()


def test_paths_that_no_shell_expanded_start_from_home(configs, monkeypatch):
    monkeypatch.setenv("HOME", str(configs))
    anfray("run ~/solve.yaml --output-dir=~/results --trace ~/trace.json")
    assert (configs / "results/out/x.npy").exists() and (configs / "trace.json").exists() and not Path("~").exists()


def lanes_of(path):
    """A trace's slices, by the name of their lane."""
    events = json.loads(Path(path).read_text())["traceEvents"]
    names = {event["tid"]: event["args"]["name"] for event in events if event["name"] == "thread_name"}
    return {
        name: [each for each in events if each["tid"] == lane and each["ph"] == "X"] for lane, name in names.items()
    }


def test_one_loop_runs_on_several_actors_and_leaves_a_trace(configs):
    report = json.loads(anfray("run configs/eigen.yaml --trace t/run.json --json").stdout)
    matrix = np.vstack([np.loadtxt(configs / f"data/{half}.csv", delimiter=",") for half in ("top", "bottom")])
    value = json.loads(Path(report["outputs"]["value"]["file"]).read_text())
    assert value == pytest.approx(np.abs(np.linalg.eigvals(matrix)).max(), rel=1e-5)

    lanes = lanes_of("t/run.json")
    *_, running = lanes.pop("caller")
    assert list(lanes) == ["Ascend:0 (simulator)", "CPU:0"] and running["name"] == "Running"
    assert sum(map(len, lanes.values())) == report["stats"]["externals"]
    for slices in lanes.values():
        times = [time for each in slices for time in (each["ts"], each["ts"] + each["dur"])]
        assert times == sorted(times) and running["ts"] <= times[0] and times[-1] <= running["ts"] + running["dur"]
    last = lanes["Ascend:0 (simulator)"][-1]
    assert last["name"] == "sharpen eigen.py:24" and "eigen.py:24  while weights.max() < 0.5:" in last["args"]["source"]


def test_failed_run_leaves_its_trace():
    one_stage("print(x.sum()); return x[x[1] + 5]")
    anfray("run job.yaml --trace run.json", code=1)
    assert [each["name"] for each in lanes_of("run.json")["CPU:0"]] == ["job job.py:4"]


def test_compiled_pipeline_runs_without_its_source_and_as_a_stage(configs):
    assert "takes (a, b, tol) and returns (x, steps, residual)" in anfray("compile configs/solve.yaml").stdout
    (configs / "solver.py").unlink()
    x, steps, _ = af.load(configs / "solve.anfray")(np.eye(3) * 2, b=np.ones(3), tol=1e-9)
    assert (x.tolist(), steps) == ([0.5] * 3, 1)

    stage = "{name: saved, call: configs/solve.anfray, args: [a, b, tol], returns: [x, steps, residual]}"
    inputs = "{a: [[2.0, 0], [0, 4]], b: [1.0, 1], tol: 1e-9}"
    Path("job.yaml").write_text(f"version: 1\ninputs: {inputs}\nstages: [{stage}]\noutputs: {{x: x.json}}\n")
    anfray("run job.yaml")
    assert json.loads(Path("x.json").read_text()) == pytest.approx([0.5, 0.25])
    assert "never changes its inputs" in anfray("compile job.yaml -o configs/solve.anfray", code=2).stderr
    (configs / "solve.anfray").write_bytes((configs / "solve.anfray").read_bytes()[:-9])
    assert anfray("check job.yaml", code=2).stderr.startswith("job.yaml:3: configs/solve.anfray: ")


def test_page_is_written_but_never_over_an_input(configs):
    anfray("explain configs/solve.yaml --html out/plan.html")
    assert "<h1>solve.yaml</h1>" in Path("out/plan.html").read_text()
    assert "never changes" in anfray("explain configs/solve.yaml --html configs/solve.yaml", code=2).stderr


def test_plate_gives_what_python_gives(configs):
    report = json.loads(anfray("run configs/plate.yaml --set size=40 --ray none --json").stdout)
    settle = runpy.run_path(configs / "plate.py")["settle"]
    summer, winter = (
        settle(np.loadtxt(configs / f"data/{season}.csv", delimiter=",", skiprows=1), 40, 5e-3)
        for season in ("summer", "winter")
    )
    np.testing.assert_array_equal(np.load(report["outputs"]["gap"]["file"]), summer[0] - winter[0], strict=True)
    assert (configs / "out/winter_steps.json").read_text() == f"{winter[1]}\n"
    assert report["ok"] and report["stats"]["externals"] <= 4


def test_survey_runs_on_ray_and_then_skips_its_fits(configs):
    zarr, _, _ = map(need_module, ("zarr", "pandas", "matplotlib"))
    said = anfray("run configs/survey.yaml").stderr.splitlines()
    assert [line for line in said[1:] if not line.startswith("  after ")] == ["Starting Ray", "Running"]
    model = runpy.run_path(configs / "model.py")
    settled = model["relax"](zarr.open(configs / "data/field.zarr")["u"][...], [0.1, 0.2])
    np.testing.assert_allclose(zarr.open(configs / "out/settled.zarr")[...], settled, rtol=1e-12)
    assert (configs / "out/report.png").exists()

    shutil.rmtree(configs / "out")
    again = anfray("run configs/survey.yaml --ray none --json")
    assert "Skipping fit" in again.stderr
    days, fits = sorted(configs.glob("data/days/*.csv")), json.loads(again.stdout)["outputs"]["fits"]["files"]
    for day, fit in zip(days, map(Path, fits), strict=True):
        expected = model["fit"](np.loadtxt(day, delimiter=",", skiprows=1, usecols=(2, 3), quotechar='"'))
        assert fit.stem == day.stem and np.load(fit) == pytest.approx(expected)


def test_pagerank_runs_on_the_simulator(configs):
    done = anfray("run configs/pagerank.yaml")
    stages = runpy.run_path(configs / "pagerank.py")
    links = np.loadtxt(configs / "data/links.csv", np.int64, delimiter=",", skiprows=1)
    rank, _ = stages["iterate"](*stages["transitions"](links, 8), 0.85, 1e-6)
    np.testing.assert_allclose(np.loadtxt(configs / "out/rank.csv"), rank, atol=1e-5)
    assert (configs / "out/top_page.json").read_text() == f"{rank.argmax()}\n"
    assert "Simulated time on Ascend:0" in done.stdout


def test_check_and_explain_neither_run_nor_import_ray(configs, monkeypatch):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    checked, explained = anfray("check configs/plate.yaml"), anfray("explain configs/plate.yaml")
    assert "summer, winter, compare. Devices: CPU:0, CPU:1." in checked.stdout
    assert "while change > tol:" in explained.stdout and "CPU:1" in explained.stdout
    assert "link.py" not in explained.stdout
    assert not re.search(r"\| +ray$", checked.stderr + explained.stderr, re.MULTILINE)
    assert not (configs / "out").exists()


def test_version_devices_and_help():
    assert anfray("--version").stdout == f"anfray {version('anfray')}\n"
    assert [line[:3] for line in anfray("devices").stdout.splitlines()][:2] == ["CPU", "GPU"]
    assert "Exit codes" in anfray("--help").stdout
    anfray("run", code=2)


def test_missing_device_suggests_a_setting_that_works():
    one_stage("return x * 2")
    advice = anfray("run job.yaml --set stages.job.target=GPU:99", code=4).stderr.splitlines()[-1]
    anfray(f"run job.yaml --set stages.job.target=GPU:99 {advice[advice.index('--set') :]}")
    assert Path("y.json").read_text() == "[2, 4]\n"


def test_json_keeps_prints_off_standard_output():
    one_stage("print('hello', x[0]); return x * 2")
    done = anfray("run job.yaml --json")
    assert json.loads(done.stdout)["outputs"] == {"y": {"file": str(Path("y.json").absolute())}}
    assert "hello 1" in done.stderr
    assert Path("y.json").read_text() == "[2, 4]\n"


@pytest.mark.parametrize(
    ("body", "extra", "code", "file", "words"),
    [
        ("return x[x[1] + 5]", "", 1, "job.py", "IndexError"),
        ("return x * 1j", "", 1, "job.yaml", "JSON has no form"),
        ("return x", "runtime: {devics: [CPU]}", 2, "job.yaml", "'devices'"),
        ("import anfray; return anfray.grad(lambda v: max({v}))(1.0)", "runtime: {ray: none}", 3, "job.py", "Try: "),
        ("return x", "runtime: {ray: none, devices: [CPU, 'GPU:99']}", 4, None, "GPU:99"),
    ],
)
def test_failure_has_its_code_and_leaves_the_earlier_output(body, extra, code, file, words):
    one_stage(body, extra)
    Path("y.json").write_text("earlier")
    done = anfray("run job.yaml --json", code)
    error = json.loads(done.stdout)["error"]
    assert words in done.stderr and error["message"] in done.stderr
    assert (error["file"] and Path(error["file"]).name) == file
    assert "Starting Ray" not in done.stderr and str(ROOT / "anfray") not in done.stderr
    assert ("Traceback" in done.stderr) == (words == "IndexError")
    assert Path("y.json").read_text() == "earlier"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_signal_stops_an_endless_run(number):
    one_stage("print('looping', flush=True)\n    while x[0] > 0: x[1] ^= 1\n    return x")
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # A shell starts background jobs with it ignored.
    with subprocess.Popen([*COMMAND, "run", "job.yaml"], stdout=subprocess.PIPE, text=True, preexec_fn=heed) as process:
        try:
            assert process.stdout.readline() == "looping\n"
            process.send_signal(number)
            assert process.wait(timeout=30) == 128 + number
        finally:
            process.kill()
    assert not Path("y.json").exists()


def test_terminal_gets_live_progress_and_prints_stay_on_standard_output():
    one_stage("print('[bold]hello'); return x")
    ours, theirs = pty.openpty()
    environment = {**os.environ, "TERM": "xterm"}
    with subprocess.Popen([*COMMAND, "run", "job.yaml"], stdout=subprocess.PIPE, stderr=theirs, env=environment) as run:
        shown = b""
        while not re.search(rb"Running: [\d.]+ s|Try: |Error", shown):
            shown += os.read(ours, 4096)
        assert run.stdout.read().startswith(b"[bold]hello\n")
    os.close(ours)
    os.close(theirs)
    assert b"\x1b[" in shown

"""`anfray run` takes up a run that was cut short."""

import json
import runpy
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

STEPS = 600
# A few of its lines fill a pipe, so the run goes no faster than the test reads it.
CODE = """\
import anfray as af


def relay(x, steps, padding):
    for step in range(steps):
        with af.on("CPU:0"):
            x = x * 0.999 + step
        with af.on("CPU:1"):
            x[1:] -= x[0] / 3
        print(step, padding)
    return x
"""
PIPELINE = f"""\
version: 1
runtime: {{devices: [CPU, CPU], checkpoints: checkpoints}}
inputs: {{x: [1.0, 2, 3], steps: {STEPS}, padding: {"p" * 20_000}}}
stages: [{{name: relay, call: "relay.py:relay", args: [x, steps, padding], returns: y}}]
outputs: {{y: y.json}}
"""


def checkpoints():
    return list(Path("checkpoints").glob("*.checkpoint"))


def cut_short(command, stop):
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        while not checkpoints():
            assert process.stdout.readline(), "the run ended without a checkpoint"
            time.sleep(0.1)
        process.send_signal(stop)
        process.stdout.read()
    assert process.returncode in (-stop, 128 + stop) and not Path("y.json").exists()


def steps_run(command):
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    steps = [int(line.split()[0]) for line in done.stdout.splitlines() if line[0].isdigit()]
    assert ("Resuming from " in done.stderr) == (steps[0] > 0)
    return steps


@pytest.mark.parametrize(("ray", "stop"), [("none", signal.SIGKILL), ("local", signal.SIGTERM)])
def test_run_resumes_and_gives_what_python_gives(tmp_path, monkeypatch, ray, stop):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONUNBUFFERED", "1")
    Path("relay.py").write_text(CODE)
    Path("relay.yaml").write_text(PIPELINE)
    command = sys.executable, "-m", "anfray", "run", "relay.yaml", "--ray", ray
    cut_short(command, stop)
    if ray == "none":  # Other inputs neither use the checkpoint nor delete it.
        assert steps_run((*command, "--set", "x=[1.0, 2, 4]")) == list(range(STEPS))

    steps = steps_run(command)
    assert steps[0] > 0 and steps == list(range(steps[0], STEPS))
    expected = runpy.run_path("relay.py")["relay"](np.array([1.0, 2, 3]), STEPS, "")
    assert json.loads(Path("y.json").read_text()) == expected.tolist()
    assert not checkpoints()

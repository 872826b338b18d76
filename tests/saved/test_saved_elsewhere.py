"""A file in other processes, whose source is gone: from Python, on Ray, and as a stage of a pipeline."""

import json
import os
import runpy
import subprocess
import sys

import numpy as np
import pytest
from saved_files import sample

import anfray as af

MODEL = """\
import numpy as np
import anfray as af

MIX = af.Parameter(np.linspace(-1, 1, 12, dtype=np.float32).reshape(4, 3), "mix", "Ascend")

def settle(x, tol):
    steps = 0
    while np.abs(x).max() > tol:
        with af.on("Ascend"):
            hidden = np.tanh(x @ MIX)
        x = x * 0.5 + np.median(hidden) * 0.01
        steps += 1
    return x, steps
"""
PIPELINE = """\
version: 1
inputs: {{x: {{file: x.npy}}, tol: 0.01}}
stages: [{{name: settle, call: "{call}", args: [x, tol], returns: [y, steps]}}]
outputs: {{y: y.npy, steps: steps.json}}
"""
X = sample(9, 4).astype(np.float32)


def python(folder, *arguments, code=0):
    """With no compiled code at hand."""
    environment = {**os.environ, "ANFRAY_CACHE_DIR": str(folder / "cache")}
    command = [sys.executable, *arguments]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == code, done.stderr
    return done


def write_job(folder, call, x):
    np.save(folder / "x.npy", x)
    (folder / "job.yaml").write_text(PIPELINE.format(call=call))


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """The file that `anfray compile` made for two rows, and a check against CPython for X."""
    folder = tmp_path_factory.mktemp("source")
    (folder / "model.py").write_text(MODEL)
    write_job(folder, "model.py:settle", X[:2])
    python(folder, "-m", "anfray", "compile", "job.yaml", "-o", "settle.anfray")
    expected, expected_steps = runpy.run_path(str(folder / "model.py"))["settle"](X, 0.01)
    (folder / "model.py").unlink()
    assert os.fsencode(folder) not in (folder / "settle.anfray").read_bytes()

    def check(y, steps):
        assert steps == expected_steps > 3
        np.testing.assert_allclose(y, expected, rtol=1e-5, strict=True)

    return folder / "settle.anfray", check


def test_in_a_new_process(saved, tmp_path):
    file, check = saved
    np.save(tmp_path / "x.npy", X)
    script = """if True:
        import sys, numpy as np, anfray as af
        y, steps = af.load(sys.argv[1])(np.load("x.npy"), tol=0.01)
        np.save("y.npy", y)
        print(steps)"""
    steps = int(python(tmp_path, "-c", script, file).stdout)
    check(np.load(tmp_path / "y.npy"), steps)


def test_on_ray(saved):
    file, check = saved
    with af.Runtime(["CPU", "Ascend"]) as runtime:
        program = af.load(file)
        check(*program(X, 0.01))
        check(*runtime.submit(program, runtime.put(X, "CPU"), 0.01).result())
        assert len({os.getpid(), *(device.pid for device in runtime.devices)}) == 3
        assert runtime.stats()["transfers"] > 6


def test_as_a_stage(saved, tmp_path):
    file, check = saved
    write_job(tmp_path, file, X)
    python(tmp_path, "-m", "anfray", "run", "job.yaml")
    check(np.load(tmp_path / "y.npy"), json.loads((tmp_path / "steps.json").read_text()))


def test_the_command_refuses_a_library_call_at_its_line(tmp_path):
    (tmp_path / "model.py").write_text(MODEL.replace("np.median(hidden)", "np.polynomial.hermite.hermval(0.5, x[0])"))
    write_job(tmp_path, "model.py:settle", X)
    message = python(tmp_path, "-m", "anfray", "compile", "job.yaml", code=3).stderr
    assert "model.py:11: numpy.polynomial.hermite.hermval() is not among" in message and "Traceback" not in message
    assert not list(tmp_path.glob("*.anfray"))

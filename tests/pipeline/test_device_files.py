"""Inputs and outputs with a `device`, which that device's own process reads and writes."""

import json
import runpy
import shutil
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from prerequisites import need_module
from safetensors.numpy import save_file

import anfray as af
from anfray.pipeline.data.formats import write_value
from anfray.pipeline.data.inputs import read_input
from anfray.pipeline.data.outputs import OutputError
from anfray.pipeline.pipeline import Pipeline
from anfray.pipeline.problems import PipelineError
from anfray.runtime.events import Moved

CONFIGS = Path(__file__).parents[2] / "configs"
CODE = """\
def double(x):
    x *= 2
    return x, x.sum()

def view(x):
    x *= 2
    return x[::-1], x.sum()

def fresh(x):
    return x * 2, x.sum() * 2

def apply(layer):
    return layer["w"] @ layer["b"], 0

def same(x):
    return x, x

def in_python(x):
    open('x.csv').close()
    return x, type(x).__name__

def unwritable(x):
    return x + 1, 1j
"""
MATRIX = np.arange(6.0).reshape(2, 3)


@pytest.fixture(scope="module", params=[None, "local"], ids=["in process", "on Ray"])
def runtime(request):
    with af.Runtime(["CPU", "CPU"], ray=request.param) as runtime:
        yield runtime


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.chdir(tmp_path)  # The actors' own working folder is another.
    Path("steps.py").write_text(CODE)
    np.save("x.npy", MATRIX)

    def load(function, *settings):
        Path("p.yaml").write_text(
            "version: 1\n"
            "runtime: {ray: auto, devices: [CPU, CPU]}\n"
            "inputs:\n"
            "  x: {file: x.npy, device: 'CPU:1'}\n"
            f"stages: [{{name: only, call: 'steps.py:{function}', target: 'CPU:1', args: x, returns: [y, z]}}]\n"
            "outputs:\n"
            "  y: {file: out/y.npy, device: 'cpu:1'}\n"
            "  z: out/z.json\n"
        )
        return Pipeline(Path("p.yaml"), settings)

    return load


def test_cluster_config_gives_what_python_gives(runtime, tmp_path):
    configs = shutil.copytree(CONFIGS, tmp_path / "configs", ignore=shutil.ignore_patterns("out"))
    pipeline = Pipeline(configs / "cluster.yaml", ["steps=20"])
    assert "[20, " not in "".join(line for line in str(pipeline.plan()).splitlines() if "moves" in line)
    pipeline.run(runtime)
    code = runpy.run_path(configs / "classifier.py")
    north, south = (np.loadtxt(configs / f"data/{name}.csv", delimiter=",", skiprows=1) for name in ("north", "south"))
    weights = code["fit"](north, south, 0.5, 20)
    np.testing.assert_allclose(json.loads((configs / "out/weights.json").read_text()), weights)
    np.testing.assert_allclose(np.load(configs / "out/south_chances.npy"), code["chances"](south, weights))


@pytest.mark.parametrize("runtime", ["local"], indirect=True)
@pytest.mark.parametrize(("function", "writer"), [("double", 1), ("double", 0), ("view", 1), ("fresh", 1)])
def test_large_array_never_reaches_the_driver(runtime, load, function, writer, monkeypatch):
    monkeypatch.setattr("anfray.runtime.cluster.backups.MAX_REPLAY_SECONDS", 0)  # As for a long run.
    np.save("x.npy", np.ones(10_000_000))
    moved = runtime.stats()["bytes_moved"]
    tracemalloc.start()  # NumPy reports its buffers.
    try:
        pipeline = load(function, f"outputs.y.device=CPU:{writer}")
        pipeline.plan()
        assert pipeline.run(runtime) == {"y": None, "z": 2e7}
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 30e6 and runtime.stats()["bytes_moved"] - moved < 1000 + 80e6 * (writer != 1)
    assert (np.load("out/y.npy") == 2).all() and (np.load("x.npy") == 1).all()


@pytest.mark.parametrize("file", ["layer.npz", "layer.safetensors"])
def test_file_of_several_arrays(runtime, load, file):
    layer = {"w": MATRIX, "b": np.arange(3)}
    np.savez("layer.npz", **layer)
    save_file(layer, "layer.safetensors")
    pipeline = load("apply", f"x={file}", "x.dtype=float32", "outputs.z.device=CPU:0")
    assert 'CPU:1 |     return layer["w"]' in str(plan := pipeline.plan()) and "moves" not in str(plan)
    pipeline.run(runtime)
    np.testing.assert_array_equal(np.load("out/y.npy"), np.float32([5, 14]), strict=True)
    assert Path("out/z.json").read_text() == "0\n"


def test_input_that_is_also_two_outputs(runtime, load):
    np.save("x.npy", np.asfortranarray(MATRIX).astype(">f4"))
    load("same", "outputs.y=out/y.csv", "outputs.y.device=CPU:0").run(runtime)
    assert Path("out/y.csv").read_text() == "0.0,1.0,2.0\n3.0,4.0,5.0\n"
    assert json.loads(Path("out/z.json").read_text()) == MATRIX.tolist()


def test_failure_in_the_driver_keeps_the_devices_earlier_output(runtime, load):
    Path("out").mkdir()
    Path("out/y.npy").write_text("earlier")
    with pytest.raises(OutputError, match=r"p\.yaml:8: .*JSON has no form"):
        load("unwritable").run(runtime)
    assert {path.name: path.read_text() for path in Path("out").iterdir()} == {"y.npy": "earlier"}


def test_on_a_cluster_only_the_device_says_what_its_disk_lacks(runtime, load):
    Path("x.npy").unlink()
    pipeline = load("double")
    assert not pipeline.can_plan
    with pytest.raises(PipelineError, match=r"p\.yaml:4: there is no file"):
        pipeline.run(runtime)
    Path("out").write_text("a file")
    with pytest.raises(OutputError, match=r"p\.yaml:7: .* is a file"):
        load("double", "outputs.z=z.json").run(runtime)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["runtime.ray=local", "x=y.npy"], "there is no file"),
        (["x=cut.npy"], "cut short by 8 bytes"),
        (["x=bad.csv"], r"bad\.csv:2: column 1: 'x' is not a number"),
        (["x=text.json"], "a device holds only arrays"),
        (["x.device=CPU:2"], "the runtime has only CPU:0, CPU:1"),
        (["outputs.z.device=CUP"], "'CPU', if that is what you meant"),
        (["outputs.y=y.npz"], "a device writes one array"),
        (["outputs.y=x.npy"], "never changes its inputs"),
    ],
)
def test_mistake_shows_before_any_device_opens(load, settings, message):
    Path("cut.npy").write_bytes(Path("x.npy").read_bytes()[:-8])
    Path("bad.csv").write_text("1\nx\n")
    Path("text.json").write_text('"text"')
    with pytest.raises(PipelineError, match=message):
        load("double", *settings).plan()


@pytest.mark.parametrize("is_here", [True, False])
def test_table_on_a_device_has_its_keys_and_one_remark(load, runtime, capsys, monkeypatch, is_here):
    Path("t.csv").write_text("a;b\nND;1\n2;3\n;\n")
    monkeypatch.setattr(Pipeline, "can_plan", is_here)
    pipeline = load("double", "x=t.csv", "x.missing=ND")
    if is_here:
        pipeline.plan()
    pipeline.run(runtime)
    np.testing.assert_array_equal(np.load("out/y.npy"), [[np.nan, 2], [4, 6]])
    assert capsys.readouterr().err.count("t.csv:4: this empty row is left out") == 1


@pytest.mark.parametrize("suffix", [".npy", ".h5", ".zarr"])
def test_each_device_reads_and_writes_its_own_rows(runtime, load, suffix):
    need_module({".npy": "numpy", ".h5": "h5py", ".zarr": "zarr"}[suffix])
    x, member = np.arange(1001 * 500.0).reshape(1001, 500), "y" if suffix == ".h5" else None
    write_value(Path(f"x{suffix}"), x, suffix, "y")
    every = [f"{key}=CPU:*" for key in ("x.device", "stages.only.target", "outputs.y.device")]
    pipeline = load("double", f"x=x{suffix}", f"x.key={member or 'null'}", f"outputs.y=out/y{suffix}", *every)
    moved = []
    runtime._subscribe(lambda event: isinstance(event, Moved) and "host" in event[:2] and moved.append(event.size))
    assert pipeline.run(runtime) == {"y": None, "z": 2 * x.sum()}
    assert pipeline.inputs["x"].devices == ["CPU:0", "CPU:1"] and sum(moved) < 1000
    np.testing.assert_array_equal(read_input(Path(f"out/y{suffix}"), member=member), 2 * x, strict=True)


@pytest.mark.with_python
def test_python_is_given_a_spread_table_whole(runtime, load):
    Path("x.csv").write_text("id,a,b\nP,1,2\nQ,3,4\nR,5,6\n")
    settings = "x=x.csv", "x.columns=[b, a]", "x.device=CPU:*", "stages.only.target=null", "outputs.y.device=CPU:*"
    pipeline = load("in_python", *settings)
    assert pipeline.check() and pipeline.run(runtime)["z"] == "ndarray"
    assert np.load("out/y.npy").tolist() == [[2, 1], [4, 3], [6, 5]]
    with pytest.raises(PipelineError, match="cannot share the writing"):
        load("same", *settings, "outputs.y=y.csv")

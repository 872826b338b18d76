"""A pipeline of version 1 that uses every key. It is kept for good, so that users' files keep their meaning."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import jsonschema
import numpy as np
from safetensors.numpy import load_file, save_file

import anfray as af
from anfray.pipeline.document import MAX_BYTES, parse_yaml
from anfray.pipeline.files import read_text
from anfray.pipeline.model import json_schema
from anfray.pipeline.pipeline import Pipeline

KEPT = Path(__file__).parent / "version_1"


def add(a, b):
    return a + b


def test_it_gives_the_outputs_that_it_always_gave(tmp_path, monkeypatch):
    monkeypatch.setenv("BINARY_FILES", str(tmp_path))
    np.save(tmp_path / "matrix.npy", np.array([[2.0, 4.0], [6.0, 8.0]]))
    np.savez(tmp_path / "first.npz", a=np.array([1, 2]))
    save_file({"b": np.array([10, 20])}, tmp_path / "second.safetensors")
    af.jit(add).compile(np.ones(3), np.ones(3)).save(tmp_path / "add.anfray")
    folder = shutil.copytree(KEPT, tmp_path / "kept")

    command = sys.executable, "-m", "anfray", "run", folder / "pipeline.yaml"
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith("label: no\n")

    out = folder / "out"
    assert (out / "total.json").read_text() == "754.75\n"
    assert (out / "scaled.csv").read_text() == "750.0,1.25\n1.5,2.0\n"
    assert (out / "repeated.tsv").read_text() == "-11.0\n-88.0\n-297.0\n"
    assert (out / "count.json").read_text() == "2\n"
    np.testing.assert_array_equal(np.load(out / "halved.npy"), np.array([[1.0, 2.0], [3.0, 4.0]]), strict=True)
    with np.load(out / "merged.npz") as merged:
        assert {name: array.tolist() for name, array in merged.items()} == {"a": [1, 2], "b": [10, 20]}
    assert {name: array.tolist() for name, array in load_file(out / "sums.safetensors").items()} == {"both": [11, 22]}
    assert 'anfray_externals_total{device="Ascend:0"} 1.0' in (out / "run.prom").read_text()
    assert (out / "checkpoints").is_dir()


def test_keys_of_tables_keep_their_meaning():
    sales = Pipeline(KEPT / "tables.yaml").inputs["sales"]
    np.testing.assert_array_equal(sales, [[1200, np.nan], [300, 4000.5]])


def test_keys_for_many_files_keep_their_meaning(tmp_path, monkeypatch):
    monkeypatch.setenv("BINARY_FILES", str(tmp_path))
    np.savez(tmp_path / "scales.npz", double=[2.0, 200.0], other=[0, 0])
    pipeline = Pipeline(KEPT / "many.yaml", output_dir=tmp_path)
    with pipeline.runtime() as runtime:
        pipeline.run(runtime)
    written = {path.name: json.loads(path.read_text()) for path in (tmp_path / "out").iterdir()}
    assert written == {"0-visits_a.json": [304, 806], "1-visits_b.json": [60]}


def test_the_runtime_is_given_its_start_timeout():
    with Pipeline(KEPT / "patient.yaml").runtime() as runtime:
        assert runtime._engine.transport.setup.start_timeout == 900


def test_it_fits_the_schema_and_uses_every_key():
    """When the format gains a key, add a second file that uses it."""
    schema = json.loads(json_schema())
    pipelines = [parse_yaml(read_text(path, MAX_BYTES, "")).data for path in KEPT.glob("*.yaml")]
    for pipeline in pipelines:
        jsonschema.validate(pipeline, schema)
    sections = {
        "RuntimeSection": [pipeline.get("runtime") for pipeline in pipelines],
        "InputFile": [each for pipeline in pipelines for each in pipeline["inputs"].values()],
        "StageSection": [each for pipeline in pipelines for each in pipeline["stages"]],
        "OutputFile": [each for pipeline in pipelines for each in pipeline["outputs"].values()],
    }
    used = {name: {key for each in found if isinstance(each, dict) for key in each} for name, found in sections.items()}
    assert used == {name: set(section["properties"]) for name, section in schema["$defs"].items()}
    assert set().union(*pipelines) == set(schema["properties"])

"""Reading a pipeline: its variants give the clean file's result, and its mistakes give a line and a suggestion."""

import json
import sys
import unicodedata
from pathlib import Path

import jsonschema
import numpy as np
import pytest

from anfray.api.errors import CompileError
from anfray.pipeline.document import parse_yaml
from anfray.pipeline.files import TextFile, read_text
from anfray.pipeline.model import json_schema
from anfray.pipeline.pipeline import Pipeline
from anfray.pipeline.problems import PipelineError, RunError

CONFIGS = Path(__file__).parents[2] / "configs"

CODE = """\
def scale(values, factor=1.0):
    return values * factor


def ends(values):
    return values[0], values[-1]


def same(value):
    return value


def bump(values):
    values += 1


import anfray as af


def complain(values):
    raise ValueError(values[0])
    return values


def guarded(values):
    if values[0] < 0:
        raise ValueError("negative")
    if values[1] < 0:
        with af.on("CPU:1"):
            values = values * 2
        raise ValueError(values[0])
    return values[0], values[1]
"""
CLEAN = """\
version: 1
inputs:
  a: {file: a.csv}
  factor: 1e1
stages:
  - name: second
    call: steps.py:ends
    args: [scaled]
    returns: [low, high]
  - name: first
    call: steps.py:scale
    target: CPU
    args: {values: a, factor: factor}
    returns: [scaled]
outputs:
  low: out/low.json
  high: out/high.json
"""


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    folder = tmp_path / "mes données"
    (folder / "sub").mkdir(parents=True)
    (folder / "steps.py").write_text(CODE)
    (folder / "broken.py").write_text("x = 1\ndef f(:\n")
    (folder / "fails.py").write_text("x = 1\nimport no_such_package\n")
    (folder / "a.csv").write_text("1\n2\n3\n")
    (folder / "sub" / unicodedata.normalize("NFD", "é 1.csv")).write_text("1\n3\n")
    (folder / "b #2.csv").write_text("5\n7\n")

    def load(content=CLEAN, *settings, ray=None):
        (folder / "p.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
        return Pipeline(folder / "p.yaml", settings, ray)

    load.folder = folder
    return load


def edited(old, new):
    assert old in CLEAN
    return CLEAN.replace(old, new, 1)


def uncompiled(pipeline):
    return pipeline.evaluate(compiled=False)


VARIANTS = {
    "mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "UTF-16": CLEAN.encode("utf-16"),
    "document markers": f"%YAML 1.2\n---\n{CLEAN}...\n",
    "lower-case target": edited("CPU", "cpu"),
    "quoted version": edited("version: 1", 'version: "1"'),
    "one name without brackets": edited("returns: [scaled]", "returns: scaled"),
    "Windows path with an accent": edited("a.csv", r"sub\é 1.csv"),
    "variable": edited("{file: a.csv}", '{file: "${PLACE}/é 1.csv"}'),
    "inline array": edited("{file: a.csv}", "[1, 2, 3]"),
    "module": edited("steps.py:ends", "steps_module:ends"),
    "merge": edited("target: CPU", "<<: {target: CPU, name: other}"),
    "no is text": CLEAN.replace("scaled", "no"),
    "address": CLEAN + "runtime: {ray: none, metrics_port: 0, metrics_host: 127.0.0.1}",
    "empty runtime": CLEAN + "runtime:\n",
    "output mapping": edited("out/low.json", "{file: out/low.json}"),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_variant_gives_the_clean_result(load, monkeypatch, variant):
    monkeypatch.setenv("PLACE", "sub")
    (load.folder / "steps_module.py").write_text(CODE)
    pipeline = load(VARIANTS[variant])
    assert [stage.name for stage in pipeline.stages] == ["first", "second"]
    assert uncompiled(pipeline) == {"low": 10.0, "high": 30.0}
    assert pipeline.outputs[0].path == load.folder / "out" / "low.json"
    assert not pipeline.uses_ray


def test_scalars_are_yaml_1_2():
    data = parse_yaml(TextFile("t", ["[1e-8, no, on, 010, 0x10, 10_000, -.inf, ~, True, '1', 2024-01-02, 1:30]"])).data
    expected = [1e-8, "no", "on", 10, 16, 10000, -np.inf, None, True, "1", "2024-01-02", "1:30"]
    assert [(type(item), item) for item in data] == [(type(item), item) for item in expected]


LAUGHS = "".join(f"  x{i}: &x{i} [{', '.join([f'*x{i - 1}' if i else '0'] * 10)}]\n" for i in range(9))
MISTAKES = {
    "misspelt section": (edited("inputs:", "imputs:"), 2, "'inputs'"),
    "misspelt key": (edited("returns: [low", "retruns: [low"), 9, "'returns'"),
    "misspelt file key": (edited("{file:", "{fiel:"), 3, "'file'"),
    "repeated key": (edited("factor: 1e1", "a: 2"), 4, "line 3"),
    "no version": (edited("version: 1\n", ""), 1, "version: 1"),
    "newer version": (edited("version: 1", "version: 2\nnovelty: 1"), 1, "newer"),
    "no call": (edited("    call: steps.py:scale\n", ""), 10, "call: file.py:function"),
    "unknown target": (edited("CPU", "Acsend"), 12, "'Ascend'"),
    "unknown dtype": (edited("a.csv", "a.csv, dtype: flaot32"), 3, "'float32'"),
    "unknown value": (edited("args: [scaled]", "args: [scald]"), 8, "'scaled'"),
    "number as an argument": (edited("args: [scaled]", "args: [5]"), 8, "under `inputs`"),
    "unknown output": (edited("high: out", "hihg: out"), 17, "'high'"),
    "unknown function": (edited(":ends", ":end"), 7, "'ends'"),
    "unknown module": (edited("steps.py:ends", "nowhere.near:ends"), 7, "No module named"),
    "no colon": (edited("steps.py:ends", "steps.ends"), 7, "file.py:function"),
    "unknown parameter": (edited("{values:", "{value:"), 13, "'values'"),
    "too many arguments": (edited("args: [scaled]", "args: [scaled, a]"), 8, "ends(values)"),
    "too many results": (edited("[low, high]", "[low, high, more]"), 9, "returns 2 values, not 3"),
    "no result": (edited(":ends", ":bump"), 9, "returns nothing"),
    "name used twice": (edited("[low, high]", "[low, a]"), 9, "already an input"),
    "stage named twice": (edited("name: first", "name: second"), 10, "two stages"),
    "cycle": (edited("{values: a", "{values: low"), 8, "second -> first -> second"),
    "one mark for both": (edited("a.csv", 'a.csv, decimal: ",", thousands: ","'), 3, "the same mark"),
    "header above the file": (edited("a.csv", "a.csv, header_lines: -1"), 3, "0 or more"),
    "missing data": (edited("a.csv", "A.csv"), 3, "'a.csv'"),
    "missing code": (edited("steps.py:ends", "step.py:ends"), 7, "'steps.py'"),
    "file as text": (edited("{file: a.csv}", "a.csv"), 3, "{file: a.csv}"),
    "decimal comma": (edited("1e1", "0,5"), 4, "looks like a number"),
    "gap among numbers": (edited("1e1", "[1, nan, 3]"), 4, "[1] of a list of numbers is the text 'nan'"),
    "port in quotes": (CLEAN + "runtime: {metrics_port: '9464'}", 18, "without quotes"),
    "thousands": (edited("1e1", "1.000.000.000"), 4, "looks like a number"),
    "huge integer": (edited("1e1", "9" * 30), 4, "64 bits"),
    "unset variable": (edited("out/low", "${NOT_SET_ANYWHERE}/low"), 16, "is not set"),
    "output over an input": (edited("out/low.json", "./a.csv"), 16, "never changes"),
    "two outputs in a file": (edited("high.json", "low.json"), 17, "also the file"),
    "output under a file": (edited("out/low", "a.csv/low"), 16, "is a file"),
    "unknown format": (edited("low.json", "low.jsn"), 16, "'.json'"),
    "unknown ray": (CLEAN + "runtime: {ray: locl}", 18, "'local'"),
    "unlisted device": (CLEAN + "runtime: {devices: [Ascend]}", 12, "only Ascend:0"),
    "device named twice": (CLEAN + "runtime: {devices: ['CPU:0', 'CPU:0']}", 18, "twice"),
    "device option": (CLEAN + "runtime: {devices: [{kind: CPU, core: 2}]}", 18, "core"),
    "tab": (edited("  factor", "\tfactor"), 4, "spaces"),
    "open bracket": (edited("args: [scaled]", "args: [scaled"), 8, "brackets"),
    "tag": (edited("1e1", "!!python/name:os.getcwd ''"), 4, "no YAML tags"),
    "two documents": (CLEAN + "---\nversion: 1\n", 19, "second"),
    "not UTF-8": (edited("1e1", "été").encode("cp1252"), 4, "UTF-8"),
    "control character": (edited("1e1", "\x1b"), 4, "U+001B"),
    "empty": ("# nothing\n", 1, "empty"),
    "deep": (edited("1e1", "[" * 50_000), 4, "nested"),
    "alias of itself": (edited("1e1", "&f [*f]"), 4, "anchor"),
    "alias expansion": (edited("stages:", LAUGHS + "stages:"), 9, "aliases expanded"),
    "large": (CLEAN + "#" * 300_000, None, "limit"),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_mistake_has_its_line_and_cause(load, mistake):
    content, line, words = MISTAKES[mistake]
    with pytest.raises(PipelineError) as raised:
        load(content)
    problem, advice, place = raised.value.args
    assert (Path(place.source).name, place.line) == ("p.yaml", line)
    assert words in f"{problem} {advice}"


@pytest.mark.parametrize("name", ["broken.py", "fails.py"])
def test_python_that_cannot_be_imported_has_its_own_line(load, name):
    with pytest.raises(PipelineError, match=f"{name}:2: "):
        load(edited("steps.py", name))


@pytest.mark.parametrize(
    ("settings", "low"),
    [
        (["factor=2"], 2.0),
        (["inputs.factor = -1e-1"], -0.1),
        (["a=b #2.csv"], 50.0),
        (["a=[4, 5]"], 40.0),
        (["factor=b #2.csv", "a=2"], 10.0),
        (["a.dtype=int8", "factor=3"], np.int8(3)),
        (["stages.first.args=[a]"], 1.0),
        (["stages.1.args.factor=a"], 1.0),
    ],
)
def test_set(load, settings, low):
    got = uncompiled(load(CLEAN, *settings))["low"]
    np.testing.assert_array_equal(got, low, strict=True)


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("factr=2", "'factor'"),
        ("inputs.factr=2", "'factor'"),
        ("output.low=x.json", "'outputs'"),
        ("outputs.lwo=x.json", "'low'"),
        ("stages.frist.target=CPU", "'first'"),
        ("stages.first.target=TPU", "unknown target"),
        ("factor", "NAME=VALUE"),
        ("factor=[1", "invalid YAML"),
        ("a=absent.npy", "no file"),
    ],
)
def test_bad_setting_is_blamed_and_not_the_file(load, setting, words):
    with pytest.raises(PipelineError) as raised:
        load(CLEAN, setting)
    assert str(raised.value).startswith(f"--set {setting}: ")
    assert words in str(raised.value)


def test_ray_option_wins_over_the_file(load):
    assert load(ray="head:6379").uses_ray
    assert not load(CLEAN + "runtime: {ray: local}", ray="none").uses_ray


def test_setting_a_key_of_the_runtime_does_not_start_ray(load):
    assert not load(CLEAN, "runtime.remap.GPU=CPU").uses_ray
    assert load(CLEAN, "runtime.remap.GPU=CPU", "runtime.ray=local").uses_ray


@pytest.mark.parametrize("name", ["steps.py", "steps.anfray"])
def test_code_given_as_the_pipeline(load, name):
    (load.folder / name).touch()
    with pytest.raises(PipelineError, match=f"not a pipeline\n.*call: {name}"):
        Pipeline(load.folder / name)


def test_check_raises_only_what_every_run_would(load):
    with pytest.raises(ValueError, match=r"broadcast.*steps\.py:2"):
        load(CLEAN, "factor=[1, 2]").check()
    with pytest.raises(RunError, match=r"steps\.py:\d+: every run raises"):
        load(CLEAN, "stages.second.call=steps.py:complain").check()
    assert len(load(CLEAN, "stages.second.call=steps.py:guarded").check().segments) > 1


def test_library_that_raises_is_blamed_at_its_stage(load):
    pipeline = load(edited("steps.py:scale", "numpy.linalg:inv"), "stages.first.args=a", "a=[[0.0]]")
    with pytest.raises(RunError, match=r"p\.yaml:11: a stage raised LinAlgError: Singular matrix\n"):
        pipeline.evaluate()


def test_stages_compile_as_one_program_whatever_their_names(load):
    odd = '"\'); import os # {0}\\n"'
    pipeline = load(CLEAN.replace("scaled", odd))
    assert len(pipeline.plan().segments) == 1
    assert pipeline.evaluate() == {"low": 10.0, "high": 30.0}


def test_plan_shows_none_of_the_code_that_links_the_stages(load):
    pipeline = load(edited("steps.py:scale", "numpy:sort"), "stages.first.args=[a]", "stages.first.target=Ascend")
    plan = pipeline.plan()
    for shown in (str(plan), plan.html):
        assert "link.py" not in shown and "outside your code" in shown and "runs on CPU:0, not Ascend:0" in shown
    assert "outside your code" not in str(load().plan())


def test_write_is_seen_by_later_stages_and_not_by_the_file(load):
    pipeline = load(edited("stages:\n", "stages:\n  - {name: bump, call: 'steps.py:bump', args: a}\n"))
    assert pipeline.evaluate() == {"low": 20.0, "high": 40.0}
    assert (load.folder / "a.csv").read_text() == "1\n2\n3\n"


def test_count_of_results_that_only_a_run_can_tell(load):
    with pytest.raises(PipelineError, match=r"p\.yaml:7: the stage 'second' has 2 names .* but gave 3"):
        load(edited(":ends", ":same")).evaluate()
    with pytest.raises(PipelineError, match="but gave 1"):
        load(edited("steps.py:ends", "numpy:sum")).evaluate()


def test_published_schema_is_current_and_agrees_with_the_reader():
    schema = json.loads((CONFIGS / "pipeline.schema.json").read_text())
    assert schema == json.loads(json_schema()), "run `make schema`"
    validator = jsonschema.Draft202012Validator(schema)
    for path in set(CONFIGS.glob("*.yaml")) - {CONFIGS / "ray-cluster.yaml"}:
        validator.validate(parse_yaml(read_text(path, 10_000, "")).data)
    validator.validate(parse_yaml(TextFile("p", VARIANTS["one name without brackets"].splitlines())).data)
    for mistake in ("misspelt key", "misspelt file key", "unknown dtype", "no call"):
        assert not validator.is_valid(parse_yaml(TextFile("p", MISTAKES[mistake][0].splitlines())).data)


@pytest.mark.parametrize(
    ("written", "remark"),
    [('"1e1"', 'quotes make "1e1" text'), ("inf", "YAML has .inf"), ("None", "YAML has null"), ("['2']", "quotes")],
)
@pytest.mark.with_python
def test_text_that_was_meant_otherwise_is_named_when_the_program_fails(load, written, remark):
    with pytest.raises((TypeError, CompileError), match=rf"p\.yaml:4: in the input 'factor', .*{remark}"):
        load(edited("1e1", written)).evaluate()

"""Many files, stages with `each`, and stages that are skipped."""

import json
import os
import sys
from pathlib import Path

import numpy as np
import pytest

from anfray.observe.progress import Progress
from anfray.pipeline.pipeline import Pipeline
from anfray.pipeline.problems import PipelineError
from anfray.runtime.events import Counted

pytestmark = pytest.mark.with_python

HELPERS = """\
OFFSET = 1
UNUSED = 1

class Scale:
    def of(self, x):
        return 2 * x + OFFSET
"""
STAGES = """\
import os
import item_helpers

def total(day):
    with open("calls", "a") as calls:
        calls.write(".")
    return item_helpers.Scale().of(1 / int(day.sum())) * int(os.environ.get("FACTOR", "1"))

def halves(x, by):
    return x / by, x * by

def gather(totals):
    with open("extra.txt") as extra:
        return {"sum": sum(totals) + int(extra.read())}

def spoil(x):
    x += 1
"""
PIPELINE = """\
version: 1
runtime: {ray: none, devices: [CPU, CPU]}
inputs:
  days: {files: data/*.csv, columns: east}
  by: 2
stages:
  - {name: total, call: "item_stages.py:total", each: days, args: [days], returns: totals, cache: true}
  - {name: halves, call: "item_stages.py:halves", each: totals, args: {by: by, x: totals}, returns: [low, high]}
  - {name: gather, call: "item_stages.py:gather", args: high, returns: all, cache: true, depends: "*.txt"}
outputs:
  low: out/{name}/low.json
  high: out/high.json
  all: out/all.json
"""


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)  # Python would miss an edit within the same second.
    monkeypatch.chdir(tmp_path)
    for name, text in {"item_helpers.py": HELPERS, "item_stages.py": STAGES, "p.yaml": PIPELINE}.items():
        Path(name).write_text(text)
    Path("extra.txt").write_text("10")
    days(b=2, a=1, c=4)

    def run(*settings):
        """How often `total` was called, and the stages that were skipped."""
        for name in ("item_helpers", "item_stages"):
            sys.modules.pop(name, None)
        Path("calls").write_text("")
        pipeline = Pipeline(Path("p.yaml"), settings)
        with pipeline.runtime() as runtime:
            pipeline.run(runtime)
        run.said = capsys.readouterr().err
        skipped = [line.split()[1].strip(":") for line in run.said.splitlines() if line.startswith("Skipping")]
        return len(Path("calls").read_text()), skipped

    return run


def days(**values):
    os.makedirs("data", exist_ok=True)
    for name, value in values.items():
        Path("data", name if "." in name else f"{name}.csv").write_text(f"day,East\nMon,0\nTue,{value}\n")


def outputs():
    return {str(path.relative_to("out")): json.loads(path.read_text()) for path in Path("out").rglob("*.json")}


def edit(name, old, new):
    Path(name).write_text(Path(name).read_text().replace(old, new))


def test_a_stage_is_skipped_until_something_that_it_uses_changes(run, monkeypatch):
    assert run() == (3, []) and run.said == ""
    first = {"a/low.json": 1.5, "b/low.json": 1, "c/low.json": 0.75, "high.json": [6, 4, 3], "all.json": {"sum": 23}}
    assert outputs() == first
    os.rename("out", "gone")
    days(a=1)
    edit("item_helpers.py", "UNUSED = 1", "UNUSED = 2  # A comment.\n")
    assert run() == (0, ["total", "gather"]) and outputs() == first

    days(b=8)
    assert run() == (1, []) and outputs()["high.json"] == [6, 2.5, 3]
    edit("extra.txt", "10", "20")
    assert run() == (0, ["total"]) and outputs()["all.json"] == {"sum": 31.5}
    edit("item_helpers.py", "2 * x", "4 * x")
    assert run() == (3, []) and outputs()["high.json"] == [10, 3, 4]
    edit("item_helpers.py", "OFFSET = 1", "OFFSET = 0")
    assert run() == (3, []) and outputs()["high.json"] == [8, 1, 2]
    monkeypatch.setenv("FACTOR", "2")
    assert run() == (3, []) and outputs()["high.json"] == [16, 2, 4]
    monkeypatch.setattr("anfray.pipeline.cache._installed_packages", lambda: ["numpy-9.0.dist-info"])
    assert run() == (3, [])


def test_a_stage_that_writes_its_argument_is_never_skipped(run):
    stage = "{name: spoil, call: 'item_stages.py:spoil', args: x, cache: true}"
    Path("p.yaml").write_text(f"version: 1\ninputs: {{x: [1, 2]}}\nstages: [{stage}]\noutputs: {{x: out/x.json}}")
    for _ in range(2):
        assert run() == (0, []) and outputs() == {"x.json": [2, 3]} and "it changes an argument" in run.said


def test_a_bad_file_is_named_and_costs_no_other_item(run):
    days(b="two", bb=0)
    with pytest.raises(PipelineError, match=r"(?s)b\.csv:3: column 'east': 'two'.*bb\.csv too: division by zero"):
        run()
    assert outputs() == {"a/low.json": 1.5, "c/low.json": 0.75}
    with pytest.raises(PipelineError, match=r"b\.csv:3"):
        Pipeline(Path("p.yaml")).check()
    days(b=2, bb=8)
    assert run() == (2, []) and outputs()["high.json"] == [6, 4, 2.5, 3]


def test_file_names_stay_text(run):
    names = ["{index} ${HOME}", "~", "a\\..\\b", "x%s[1]*"]
    days(**{f"{name}.CSV": 1 for name in names})
    run("outputs.low={name}/{index:02}.json")
    expected = [f"{name}/{index:02}.json" for index, name in enumerate(sorted([*"abc", *names], key=lambda x: x + "."))]
    assert sorted(map(str, Path().glob("*/0*.json"))) == sorted(expected)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["days=dta/*.csv"], r"--set days=dta/\*\.csv: no file matches"),
        (["days.files=[data/a.csv, '**/a.csv']"], "also the file of the output 'low' for .*a.csv"),
        (["days=data/.*.csv"], "would lead to another folder"),
        (["outputs.low=data/{name}.csv"], "never changes its inputs"),
        (["outputs.low=out/{nmae}.json"], "{nmae} stands for nothing"),
        (["stages.total.each=by"], "'by' is not among the stage's `args`"),
        (["stages.halves.each=by"], r"p\.yaml:8: 'by' should have items"),
        (["stages.halves.each=[by, totals]", "by=[1, 2]"], "'by' has 2 and 'totals' has 3"),
        (["stages.gather.depends=absent.txt"], "`depends`: no file matches"),
        (["days.file=data/a.csv"], "both `file` and `files`"),
    ],
)
def test_mistakes_are_named(run, settings, message):
    os.makedirs("data/more")
    days(**{"...csv": 1, "more/a.csv": 1})
    with pytest.raises(PipelineError, match=message):
        run(*settings)


def test_each_takes_the_rows_of_an_array(run):
    stage = "{name: h, call: 'item_stages.py:halves', each: x, args: [x, by], returns: [low, high]}"
    files = "{low: 'out/{name}.json', high: out/high.npy}"
    Path("p.yaml").write_text(
        f"version: 1\ninputs: {{x: [[2, 4], [6, 8]], by: 2}}\nstages: [{stage}]\noutputs: {files}"
    )
    run()
    assert outputs() == {"0.json": [1, 2], "1.json": [3, 4]} and np.load("out/high.npy").tolist() == [[4, 8], [12, 16]]


def test_progress_gives_the_time_left(monkeypatch, capsys):
    monkeypatch.setattr("time.monotonic", lambda: now)
    now = 0.0
    progress = Progress()
    for now, done in (0, 0), (5, 10), (15, 30):  # noqa: B007 - the clock reads it.
        progress(Counted("fit", "items", done, 1000))
    assert capsys.readouterr().err == "  after 15 s: fit: 30 of 1,000 items, about 9 min left\n"

"""Profiles of programs whose cost is planted, and their pages in Chromium."""

import inspect
import math
import statistics

import numpy as np
import pytest
from test_plan_page import show, tab  # noqa: F401
from typer.testing import CliRunner

import anfray as af
from anfray.cli import app


def line_of(function, text):
    lines, first = inspect.getsourcelines(function)
    return first + next(number for number, line in enumerate(lines) if text in line)


def share(profile, function, text):
    return profile.seconds.get(line_of(function, text), 0) / sum(profile.seconds.values())


def scalars(steps):
    x, total = 0.5, 0.0
    for i in range(steps):
        total += x * i
        x = math.cos(math.sin(math.exp(math.tanh(x + i % 3))))  # planted <script>
        total *= 0.5
    return total


def arrays(steps):
    a, total = np.linspace(0, 1, 1000), 0.0
    for i in range(steps // 1000):
        b = a + (1 + i % 3)
        c = np.sin(np.exp(np.tanh(np.cos(np.log(b * np.arctan(np.sinh(b)))))))  # planted
        total += c.sum()
    return total


def on_threads(steps):
    out = np.empty(100)
    for i in range(100):
        x = i / 100
        for _ in range(steps // 100):
            x = math.cos(math.sin(math.exp(math.tanh(x))))  # planted
        out[i] = x
    return out.sum()


def in_python(steps):
    values, total = np.arange(9.0), 0.0
    for i in range(steps // 1000):
        total += i
        total += statistics.pstdev(values.tolist())  # planted
    return total


@pytest.mark.with_python
@pytest.mark.filterwarnings("ignore::anfray.PerformanceWarning")
@pytest.mark.parametrize(
    ("function", "kind"), [(scalars, "native"), (arrays, "native"), (on_threads, "native"), (in_python, "python")]
)
def test_the_planted_line_has_most_of_the_time(function, kind):
    compiled = af.jit(function)
    assert compiled.profile(2000).result == pytest.approx(function(2000))
    compiled.profile(400_000)  # Python compiles a piece once it has proved long.
    profile = compiled.profile(4_000_000)
    assert share(profile, function, "planted") >= 0.8, profile
    times = profile.times[__file__, line_of(function, "planted")]
    assert getattr(times, kind) >= 0.9 * times.busy == 0.9 * profile.lines[__file__, line_of(function, "planted")]
    assert bool(profile.python_lines) == (kind == "python")


def in_turns(x, steps):
    with af.on("CPU:1"):
        for _ in range(steps):
            x = np.sin(np.exp(x))  # planted
    with af.on("CPU:0"):
        return np.sort(x)


@pytest.fixture(scope="module")
def of_two_devices():
    compiled = af.jit(in_turns)
    with af.Runtime(["CPU", "CPU"], ray=None):
        compiled.profile(np.ones(1000), 1)
        return compiled.profile(np.ones(1000), 30_000)


def test_it_says_who_waited_for_whom(of_two_devices):
    assert share(of_two_devices, in_turns, "planted") >= 0.8
    assert of_two_devices.causes[0].startswith(f"CPU:0 waited for CPU:1 at line {line_of(in_turns, 'sort')} for")
    assert of_two_devices.causes[0] in str(of_two_devices)


def test_the_page_marks_the_planted_line(show, of_two_devices):  # noqa: F811
    page = show(of_two_devices.html)
    assert "# planted" in page.locator("tr.hot").inner_text()
    assert page.locator("tr.hot .bar .native").bounding_box()["width"] > 100
    assert "CPU:0 waited for CPU:1" in page.locator("#causes").inner_text()
    assert page.locator("#devices .waiting").count() == 1


@pytest.mark.parametrize("method", ["explain", "profile"])
def test_a_notebook_shows_the_page_in_a_frame(show, method):  # noqa: F811
    shown = getattr(af.jit(scalars), method)(100)._repr_html_()
    page = show(f"<!DOCTYPE html><meta charset=utf-8><h1>A notebook</h1>{shown}")
    assert "# planted <script>" in page.frame_locator("iframe").locator("#source").inner_text()


def test_a_pipeline_is_profiled_from_the_command_line(tmp_path):
    (tmp_path / "work.py").write_text("import math\n\n\n" + inspect.getsource(scalars))
    stage = '{name: work, call: "work.py:scalars", args: [steps], returns: [total]}'
    (tmp_path / "p.yaml").write_text(f"version: 1\ninputs: {{steps: 4000000}}\nstages: [{stage}]\n")
    done = CliRunner().invoke(app, ["run", str(tmp_path / "p.yaml"), "--profile", str(tmp_path / "p.html")])
    assert done.exit_code == 0, done.output
    (hot,) = [row for row in (tmp_path / "p.html").read_text().split("<tr") if 'class="hot"' in row]
    assert "# planted" in hot

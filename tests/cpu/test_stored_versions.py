"""Versions that come from the disk: when one is used, and every kind of change after which it must not be."""

import builtins
import importlib
import sys
import textwrap

import numpy as np
import pytest

import anfray as af
from anfray.driver import compiler

MAIN = """
import math
import numpy as np
import anfray as af
import stored_helpers
from numpy import tanh as curve

RATE, ZERO, DTYPE, SHIFTS = 2.0, 0.0, np.float64, (1, 2)
WEIGHTS = np.ones(3)

def halved(x):
    return x / 2

@af.jit
def shifted(x, by=1):
    return x + by

def work(x, axis=0):
    if x[0, 0] > 100:
        raise ValueError(f"too large: {x[0, 0]}")
    y = curve(halved(x)) * RATE + stored_helpers.bump(x) * WEIGHTS + math.copysign(abs(SHIFTS[1]), ZERO)
    return shifted(y).sum(axis=axis).astype(DTYPE), np.nanmedian(x)
"""
HELPERS = """
STEP = 1
def bump(x):
    return x + STEP
"""
X = np.arange(6.0).reshape(2, 3)


@pytest.fixture
def project(tmp_path, monkeypatch):
    """Imports the two modules afresh, as a new process would, with one text in them replaced by another."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def load(old="", new="", main=MAIN):
        for name, source in (("stored_main", main), ("stored_helpers", HELPERS)):
            (tmp_path / f"{name}.py").write_text(textwrap.dedent(source).replace(old, new))
            sys.modules.pop(name, None)
        importlib.invalidate_caches()
        return importlib.import_module("stored_main")

    yield load
    for name in ("stored_main", "stored_helpers"):
        sys.modules.pop(name, None)


@pytest.fixture
def translates(monkeypatch):
    """Checks a call against Python, and tells whether the front end ran for it."""
    steps = []
    monkeypatch.setattr(compiler, "OBSERVERS", [*compiler.OBSERVERS, lambda step, graph: steps.append(step)])

    def call(function, *args, compiled=None):
        steps.clear()
        got = (compiled or af.jit(function, backend="reference"))(*args)
        translated = bool(steps)
        with monkeypatch.context() as patch:
            patch.setenv("ANFRAY_DISABLE_JIT", "1")
            for part, expected in zip(got, function(*args), strict=True):
                np.testing.assert_array_equal(part, expected, strict=True)
        return translated

    return call


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("2.0, 0.0", "3.0, 0.0"),
        ("2.0, 0.0", "2.0, -0.0"),
        ("np.float64", "np.float32"),
        ("(1, 2)", "(1, 5)"),
        ("np.ones(3)", "np.ones((2, 1))"),
        ("x / 2", "x / 4"),
        ("x + by", "x - by"),
        ("import tanh", "import sinh"),
        ("STEP = 1", "STEP = 1.5"),
        ("x + STEP", "x * STEP"),
        ("axis=0", "axis=1"),
        ("WEIGHTS = ", "abs = lambda x: -7\nWEIGHTS = "),
    ],
)
def test_a_version_is_used_until_something_that_it_read_changes(project, translates, old, new):
    assert translates(project().work, X)
    assert not translates(project().work, X)
    assert translates(project(old, new).work, X)


def test_inputs_may_change_and_later_changes_are_still_noticed(project, translates):
    assert translates(project().work, X)
    main = project("np.ones(3)", "np.arange(3.0)")
    compiled = af.jit(main.work, backend="reference")
    assert not translates(main.work, X + 1, compiled=compiled)
    main.halved.__code__ = sys.modules["stored_helpers"].bump.__code__
    main.STEP = 4
    assert translates(main.work, X, compiled=compiled)
    main.RATE = 5.0
    assert translates(main.work, X, compiled=compiled)


def test_a_stored_version_raises_with_the_line_that_the_file_has_now(project, translates):
    for old, new in [("", ""), ("", ""), ("import math", "\n\nimport math")]:
        work = project(old, new).work
        with pytest.raises(ValueError, match=r"too large: 101\.0") as caught:
            af.jit(work, backend="reference")(X + 101)
        assert caught.traceback[-1].lineno + 1 == work.__code__.co_firstlineno + 2


def test_a_name_that_is_put_among_the_built_in_ones_counts(project, translates, monkeypatch):
    source = "def work(x):\n    return (x * FACTOR,)"
    for factor in (2, 3):
        monkeypatch.setattr(builtins, "FACTOR", factor, raising=False)
        assert translates(project(main=source).work, X)


def test_arguments_that_overlap_get_a_version_of_their_own(project):
    source = "def work(a, b):\n    a[0] = 5\n    return b[0] + a[0]"
    x = np.zeros(2)
    assert af.jit(project(main=source).work)(np.zeros(2), x) == 5
    assert af.jit(project(main=source).work)(x, x) == 10


@pytest.mark.parametrize(
    "source",
    [
        "class Box:\n    STEP = 1\ndef work(x):\n    return (x + Box.STEP,)",
        "def work(x):\n    from stored_helpers import STEP\n    return (x + STEP,)",
        "import enum\nclass Kind(enum.Enum):\n    STEP = 1\nK = Kind.STEP\ndef work(x):\n    return (x + K.value,)",
        "count = 0\nSTEP = 1\ndef work(x):\n    global count\n    count += STEP\n    return (x + STEP,)",
    ],
    ids=["class", "import", "enum", "write"],
)
def test_what_cannot_be_described_is_compiled_each_time(project, translates, source):
    assert translates(project(main=source).work, X)
    assert translates(project(main=source).work, X)
    assert translates(project("STEP = 1", "STEP = 2", main=source).work, X)

"""Long and deeply nested functions hit no recursion limit, and functions from a notebook compile."""

import subprocess
import sys

import numpy as np
import pytest
from oracle import MODES, check, raises
from prerequisites import need_module

import anfray as af

SHAPES = {
    "elif_chain": lambda n: (
        "    if k == 0:\n        x = x + 1\n"
        + "".join(f"    elif k == {i}:\n        x = x * {i}\n" for i in range(1, n))
    ),
    "early_returns": lambda n: "".join(f"    if k == {i}:\n        return x + {i}\n" for i in range(n)),
    "long_sum": lambda n: "    x = " + " + ".join(f"k * {i}" for i in range(n)) + "\n",
    "long_or": lambda n: "    x = " + " or ".join(f"k == {i}" for i in range(n)) + "\n",
    "breaks": lambda n: f"    for i in {tuple(range(n))}:\n        if i > k:\n            break\n        x = x + i\n",
    "five_thousand_lines": lambda n: (
        "    x = x * 0.5 + k\n    if k > 3:\n        k = k - 1\n    else:\n        k += 2\n" * 1000
    ),
}


@pytest.mark.parametrize("name", SHAPES)
def test_large(name, tmp_path, monkeypatch):
    (tmp_path / f"large_{name}.py").write_text(f"def f(x, k):\n{SHAPES[name](300)}    return x\n")
    monkeypatch.syspath_prepend(tmp_path)
    limit = sys.getrecursionlimit()
    check(__import__(f"large_{name}").f, (np.float64(1), 299), (np.float64(2), 5), modes=[{}])
    assert sys.getrecursionlimit() == limit


DOUBLING = """
import numpy as np

RATE = np.full(3, 0.5)

def level0(x, k, limits):
    if x[0] > limits["most"]:
        x[0] = 0
    return x * RATE + k, x[k % 3 + limits["offset"]]
"""
LEVEL = """
def level{0}(x, k, limits):
    y, first = level{1}(x, k + 1, limits)
    z, second = level{1}(y[::-1][::-1], 2, limits)
    return z - x, max(first, second)
"""


@pytest.mark.parametrize("mode", MODES)
def test_a_callee_that_is_called_from_many_places_is_compiled_once(mode, tmp_path, monkeypatch):
    (tmp_path / "doubling.py").write_text(DOUBLING + "".join(LEVEL.format(n, n - 1) for n in range(1, 11)))
    monkeypatch.syspath_prepend(tmp_path)
    top = __import__("doubling").level10
    fine, beyond = {"most": 3.0, "offset": 0}, {"most": 3.0, "offset": 2}
    check(top, (np.arange(3.0), 1, fine), raises(IndexError, np.ones(3), 1, beyond), modes=[mode])
    assert af.jit(top, strict=True).explain(np.ones(3), 1, fine).ir.count("multiply") < 100  # Of 1,024 calls.


CELLS = [
    "import numpy as np, anfray as af",
    "def step(x):\n    return np.tanh(x) + 1",
    "%time y = 2\n@af.jit\ndef f(x, n):\n    for _ in range(n):\n        x = step(x) * y\n    return x",
    "assert f(np.zeros(2), 1).tolist() == [2, 2]",
    "step = lambda x: x - 1",
    "assert f(np.zeros(2), 1).tolist() == [-2, -2]",
]


def test_functions_typed_in_a_notebook(tmp_path, monkeypatch):
    need_module("IPython")
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    script = (
        "from IPython.core.interactiveshell import InteractiveShell\n"
        "shell = InteractiveShell.instance()\n"
        f"for cell in {CELLS!r}:\n"
        "    shell.run_cell(cell, store_history=True).raise_error()\n"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr

"""Writes modules like those of `programs.py` around one loop, whose trips are independent or very nearly so."""

import contextlib
import random
import re
from unittest import mock

from anfray.backends.cpu.codegen import render, variation
from anfray.kernels.passes import distribution, shared_trips

HOLE = re.compile(r"\$(\w+)")

# `out`, `grid` and `counts` may be the caller's, and `a` may overlap `out`. `x` is a float and `k` an int.
MODULE = """\
import numpy as np

import anfray as af

TOTALS = np.zeros(3)
TARGET = "CPU:0"
CALLS = [(70, 5, -1, 0), (70, 5, 41, 1), (70, 5, 66, 2), (53, 3, -1, 1), (53, 3, 20, 0), (9, 4, -1, 2), (0, 2, -1, 0)]


def halvings(k):
    return 0 if k < 2 else 1 + halvings(k // 2)


def main(a, m, w, out, grid, counts, steps, bad):
    n, total, best = len(a), 0.0, 0
    {own}
    for i in {range}:
        x, k = a[i], i
{body}
    return out, grid, counts, total, best


def arguments(n, steps, bad, sharing):
    line = (np.arange(3 * n + 3) * 5 % 11 - 4) / 4
    grid = np.arange(n * 6.0).{grid} % 7
    a, out = [(line[:n], line[n : 2 * n]), {overlaps}][sharing]
    w = np.arange(36.0).reshape(6, 6) % 5 - 2
    return a, grid[::-1] if sharing == 2 and {mirrored} else grid + 1, w, out, grid, np.arange(n), steps, bad
"""
OWN = ["pass", "out, grid, counts = out.copy(), grid.copy(), counts.copy()", "out, grid = np.zeros(n), grid * 2"]
RANGES = [*["range(n)"] * 5, "range(1, n - 1)", "range(n - 1, -1, -1)", "range(0, n, steps - 1)", "range(-3, n)"]
GRIDS = ["reshape(n, 6)", "reshape(n, 6)", "reshape(6, n).T"]
OVERLAPS = ["line[:n], line[:n]", "line[1 : n + 1], line[:n]", "line[:n], line[1 : n + 1]", "line[:n], line[:n][::-1]"]
OVERLAPS += ["line[: 2 * n : 2], line[1 : 2 * n : 2]", "line[:n], line[n + 1 : 2 * n]"]

HOLES = {
    "Float": [*["x"] * 3, "a[i]", "a[i - 1]", "a[n - 1 - i]", "a[0]", "m[i, 2]", "m[k % n, 1]", "0.25", "float(k % 8)"],
    "Test": ["x > 0", "k % 3 == 0", "i > 30", "steps > 3", "$Float < $Float", "i == bad", "k & 4"],
    "Place": [*["i"] * 12, "n - 1 - i", "i - 1", "i // 2", "k % n", "0"],
    "Step": [
        "x = x * 0.5 + $Float",
        "x = $Float * $Float * 0.125 - x * 0.5",
        "x = np.sqrt(abs(x)) if $Test else x / 4",
        "x = min(x + a[j % n], 3.0)",
        "k = (k * 3 + j) & 1023",
        "k = k // 2 if k % 2 == 0 else 3 * k + 1",
        "if $Test:\n    break\nx += 0.5",
        "if $Test:\n    continue\nk += 1",
        "if $Test:\n    x = np.sqrt(abs(x))\n    continue\nif $Test:\n    break",
        "for inner in range(j):\n    x = x * 0.5 + m[i, inner % 6]",
        "grid[$Place, j % 6] += x",
        "$Risk",
    ],
    "Work": [
        *["for j in range(steps):\n    $Step\n    $Step"] * 3,
        "for j in range(i % 7):\n    $Step",
        "j = 0\nwhile j < steps and x < 1.5:\n    j += 1\n    $Step",
        "if $Test:\n    x = np.sqrt(abs($Float))\nelse:\n    x = x / 3",
        "if $Test:\n    continue",
        "k += halvings(k)",
        "row = m[i] * 2\nrow[1] = 0\nx = row.max()",
        "row = np.full(20 + k % 5, x)\nfor j in range(steps):\n    row = row * 0.5 + j\nx = row[-1]",
        # Products of small whole numbers, which are exact in any order.
        "grid[$Place] = np.maximum(w @ np.floor(m[i] % 8), 0) @ w + 1",
        "row = np.floor(m[i] % 8) @ w\ngrid[i] += w.T @ row + row.max() + k",
        "$Risk",
    ],
    "Risk": [
        "if i == bad:\n    raise KeyError(i)\nif i == bad + 2 > 2:\n    raise ValueError(i)",
        "x += 1 / (i - bad) * 0 + a[i + (n if i == bad + 1 > 1 else 0)]",
        "x += a[i + (bad > 0) * (n - bad)]",
        "k = (k + 1) * 2 ** (70 if i == bad else 1) % 1009",
        "k = ((k & 255) + 2**62) * (3 if i >= bad > 0 else 1) % 1013",
        "k = 100 // (i - bad) % 50",
        "if i == bad:\n    print(i)",
    ],
    "Write": [
        *["out[$Place] = x"] * 3,
        "out[$Place] += x",
        "counts[$Place] = k",
        "grid[$Place] = x",
        "grid[i, k % 6] = x",
        "grid[$Place, 1:] = m[i, :-1] * x",
        "for j in range(6):\n    grid[i, j] = m[i - 1, j] + x",
        "if $Test:\n    out[i] = x",
        "total += x",
        "total = total * 0.5 + x\nbest = max(best, k)",
        "if $Test:\n    best += 1",
        "best = best * 1000 + k",
    ],
}


def _filled(line, draw):
    """The lines that a template's line stands for."""
    if (hole := HOLE.search(line)) is None:
        return [line]
    first, *others = draw(HOLES[hole[1]]).split("\n")
    indent = line[: len(line) - len(line.lstrip())]
    lines = [line[: hole.start()] + first + line[hole.end() :], *(indent + other for other in others)]
    return [done for each in lines for done in _filled(each, draw)]


def module(seed):
    draw = random.Random(seed).choice
    shapes = ["$Work $Write", "$Work $Write", "$Work $Work $Write", "$Work $Write $Write", "$Write $Work $Write"]
    body = [line for hole in draw(shapes).split() for line in _filled(" " * 8 + hole, draw)]
    return MODULE.format(
        own=draw(OWN),
        range=draw(RANGES),
        body="\n".join(body),
        grid=draw(GRIDS),
        overlaps=f"({draw(OVERLAPS)}), ({draw(OVERLAPS)})",
        mirrored=draw([True, False]),
    )


@contextlib.contextmanager
def every_loop_pays():
    """Loops that are short enough for CPython get the threads and the lanes all the same."""
    burn = render._FunctionWriter._burn
    with (
        mock.patch.object(render._FunctionWriter, "_burn", lambda self, work: burn(self, work + 2000)),
        mock.patch.multiple(shared_trips, LEAST_FOR_THREADS=0, _LEAST_FOR_LANES=0),
        mock.patch.multiple(distribution, LEAST_FOR_THREADS=0, _SMALLEST_MATRIX=0, _LONGEST_ROUND=32),
        mock.patch.object(variation, "_LEAST_GAIN", 0),
    ):
        yield

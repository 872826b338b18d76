"""Writes programs of the idioms that the kernels' passes look for, with arguments that overlap or make them fail.

The numbers are small multiples of a quarter, so that sums are exact in any order.
"""

import re
from contextlib import contextmanager
from unittest import mock

from anfray.kernels.passes import bands, columns

from . import oracle
from .programs import HOLE

PRELUDE = """\
import numpy as np

TARGET = {target!r}
TOTALS = np.zeros(1)
CALLS = {calls}


def sample(rows, n, salt, dtype="{dtype}"):
    values = (np.arange(rows * n) ** 2 // 3 + 5 * salt) % 11 - 4
    return (values / 2 + 0.25 if np.dtype(dtype).kind != "i" else values).astype(dtype).reshape(rows, n)


def arguments(rows, n, k):
    a, b, c = {layouts}
    if a.dtype.kind == "c":
        a.imag, b.imag = b.real, c.real
    p, q, r = sample(1, n, 4)[0], sample(1, rows, 5)[0], sample(1, rows, 6)[0]
    {mischief}
    return a, b, c, p, q, r, k


def main(a, b, c, p, q, r, k):
    rows, n = a.shape
"""
LAYOUTS = [
    *["sample(rows, n, {})"] * 7,
    "sample(n, rows, {}).T",
    "sample(rows, n + 3, {})[:, 1:-2]",
    "sample(rows, 2 * n, {})[::-1, ::2]",
]
MISCHIEF = [
    *["pass"] * 8,
    "b = a",
    "c = b = a",
    "b = a[::-1]",
    "c = a[:, ::-1]",
    "b = sample(rows + 1, n, 2); a, b = b[1:], b[:-1]",
    "b = sample(rows, n + 1, 2); a, b = b[:, :-1], b[:, 1:]",
    "b = sample(1, rows * n + 1, 2)[0]; a, b = b[1:].reshape(rows, n), b[:-1].reshape(rows, n)",
    "p, q = a[1], a[:, 2]",
    "r = q",
    "r = q[::-1]",
    "b = b[:-1]",
    "b = b[:, :-1]",
    "r = r[:-1]",
    "a[rows // 2, n // 2] = np.nan if a.dtype.kind != 'i' else 99",
]

PARTS = {
    "x": ["a", "b", "c"],
    "v": ["q", "r"],
    "number": ["2", "3", "k", "(k - 2)", "-1"],
    "op": ["+", "-"],
    "limit": ["0", "1", "k", "-1.5", "9"],
    "mask": [
        "$x.real > $limit",
        "($x.real > $limit) & ($x.real < 2)",
        "abs($x) < 1.9",
        "~($x.real >= $limit)",
        "np.nonzero($x.real > $limit)",
        "np.where($x.real[1:] > $limit)",
    ],
    "picked": [
        *["$x[m]"] * 3,
        "($picked * $number)",
        "($picked $op $picked)",
        "($x[m] * $x[m])",
        "np.where($x[m].real > 0, $picked, $number)",
        "$x[m].real",
        "np.floor($x[m].real / 3)",
    ],
    "total": [
        "$picked.sum()",
        "$x[m].real.mean()",
        "$picked.real.max()",
        "$x[m].real.min()",
        "len($picked)",
        "($picked.real > 1).any()",
        "($picked.real < 2).all()",
        "$x[m].real @ $x[m].real",
    ],
    "masked": [
        "$x[m] = $picked",
        "$x[m] $op= $picked",
        "$x[m] = $picked; $masked",
        "t = $picked; $masked; $x[m] = t $op $x[m]",
        "t = $x[m]; t *= 2; keep(t.sum() + 0)",
        "keep($total + 0)",
        "keep($total + 0); $masked",
        "keep($picked)",
        "$x[1:] *= -1; $masked",
        "m = $mask; $masked",
        "v = $v.real > $limit; $v[v] = $v[v] * 2; v[v] = $v[v].real < 2; keep($v[v].sum() + 0)",
    ],
    "column": [
        "$x[:, j]",
        "$x[:, j]",
        "$x[:, j - 1]",
        "$x[:, j + 1]",
        "$x[::-1, j]",
        "$v",
        "s",
        "p[j]",
        "j",
        "$x[0, j]",
    ],
    "columns": ["$x[:, j] $op $column", "$x[:, j - 1] / 2 $op $column", "np.maximum($x[:, j - 1], $column) - $column"],
    "update": [
        "$x[:, j] = $columns",
        "$x[:, j] = $columns; $update",
        "$x[:, j] $op= $column",
        "t = $columns; $update; $x[:, j] += t",
        "s = s / 2 + $x[:, j]; $update",
        "$v += $x[:, j]",
        "$x[1:, j] = $x[:-1, j - 1] + 1",
    ],
    "trips": ["range(1, n - 1)", "range(n - 2, 0, -1)", "range(k, n - 1, 2)", "range(1, n)", "range(n - 1)"],
    "busy": ["abs($x) < 3", "$x.real < $limit", "~($x.real > 3)", "$x.real < j / 4", "$x.real < p[j % 7].real"],
    "moved": ["$x[m] * 2 - 1", "$x[m] + 1", "$x[m] $op $x[m]", "j", "$x[m] + p[j].real", "$x[::-1][m]"],
    "escape": [
        *["$x[m] = $moved"] * 3,
        *["$x[m] = $moved; $escape"] * 2,
        "$x[m] += 1; $escape",
        "$x[~m] -= 1; $escape",
        "$x += 1; $escape",
        "s = np.where(m, s + $x, s)",
        "s = np.where(s.real < 9, s * 2 + 1, s); $escape",
        "$escape; m = $busy; $escape",
    ],
    "rounds": ["range(4 * k)", "range(11)", "range(k, 12)", "range(2, 5 * k)"],
    "curve": ["np.exp($x / 4)", "np.tanh($x)", "np.exp($x - $x.max(axis=1, keepdims=True))", "($curve + $curve)"],
    "product": [
        "u = a @ p; w = $v @ a",
        "w = a.T @ $v; u = a @ p",
        "u = a @ p; w = a.T @ u",
        "u = a @ p - $v; keep(u.sum() + 0); w = u @ a",
        "u = (a @ p)[::-1] * 2; w = u @ a",
        "u = a @ p; $v += u; w = $v @ a",
        "u = a @ p; a[:, 0] = $v; w = $v @ a",
        "w = $v @ a; u = a @ w",
        "u = a @ p; w = b @ p",
        "t = $v * 2; u = a[:, :rows] @ t + t; w = u @ a[:, :rows]",
        "u = ($number * a) @ p; w = (a - b) @ p",
        "u = a[:, :3] @ b[:3, :k]; w = a[:, :2] @ p[:2]",
    ],
    "thin": ["$x[:, :9] @ $x[:9]", "($x[:, :9] * 2) @ ($x[:9] + 1)", "$x[:, :9] @ $x[:9, ::-1]"],
    "scaled": [
        "c[:] = $number * ($thin) $op $number * c",
        "c $op= $thin",
        "c[:] = c * $number $op $thin",
        "c[:] = $thin - b",
        "t = $thin; c += t; keep(t + 0)",
    ],
    "bins": ["7", "k", "64", "k + 20"],
    "counted": [
        "np.histogram($x, $bins)",
        "np.histogram($x, $bins, weights=$x.astype(float))",
        "np.histogram($x, $bins, range=(-1, $limit))",
        "np.histogram($x * 0.1, $bins, range=(-0.125, 0.275))",
        "np.histogram($x, np.array([-1, 0, 0.25, k]))",
        "np.bincount(np.where($x > 0, 4 * k, $limit).astype(int).ravel())",
        "np.bincount(($x * 4 + 16).astype(int).ravel() % 50, $x.ravel(), minlength=k * 9)",
        "np.bincount(np.arange(rows) * k, $v)",
    ],
    "whole": [
        "$x",
        "($whole $op $whole)",
        "($x * $number)",
        "np.tile(p, (rows, 1))",
        "np.repeat(($v * 2).reshape(rows, 1), n, axis=1)",
        "np.repeat($v, n).reshape(rows, n)",
        "($whole + 1).T.reshape(-1).reshape(rows, n)",
        "($whole - 1).reshape(n, -1).T",
        "(($v + 1)[:, None] * (p - 1)[None])",
        "(np.tile(p, rows) $op $whole.ravel()).reshape(rows, -1)",
        "np.repeat($x[: (rows + 1) // 2] * 2, 2, axis=0)[:rows]",
        "($x * 2).reshape(rows, k - 2, n)[:, 0]",
    ],
    "ordered": [
        "np.argsort($x + np.arange(n) / 64 ** k, axis=1)",
        "np.argsort($x * 1e9 + np.arange(n)[::-1] * k, axis=1)",
        "np.argsort($x.T + np.arange(rows) * 16, axis=1)",
        "np.argsort($x, axis=0)",
        "np.median($x, axis=1) + 0",
        "$x[:, :9].argmin(axis=1)",
        "$x.argmax(axis=0)",
    ],
    "window": ["[1:-1, 1:-1]", "[:-2, 1:-1]", "[2:, 1:-1]", "[1:-1, :-2]", "[1:-1, 2:]", "[2:, 2:]"],
    "around": ["($x$window + $x$window) / 2", "($x[2:, 1:-1] + $x[:-2, 1:-1] - $x$window) / 2"],
    "step": [
        *["$x[1:-1, 1:-1] = $around"] * 2,
        "b[1:-1, 1:-1] = (a$window + a$window) / 2; a[1:-1, 1:-1] = (b$window + b$window) / 2",
        "b[1:-1, 1:-1] = (a$window + a$window) / 2; a, b = b, a",
        "t = $x.copy(); $x[1:-1, 1:-1] = (t$window + t$window) / 2",
        "$x[1:] $op= ($x[1:] - $x[:-1]) / 2",
        "$x[3:-3] = ($x[6:] + $x[:-6]) / 2 + j",
        "t = a.copy(); t[1:-1, 1:-1] = (a$window + a$window) / 2; a = t",
        "$step; $x[0] = $x[1]",
        "$step; $x[-1] = $x[$number]",
        "$step; $x[:, 0] = $x[:, 1] + p[j]",
        "$step; $x[k, k] += 1",
        "$step; $x *= 0.5",
        "$step; keep(p[n - 9 + j])",
        "$step; $step",
    ],
}

# For each kind: its statements, its dtypes and its sizes, which are large enough for its transformation.
SMALL, REAL = [(19, 13), (21, 128), (70, 67)], ["float64", "float64", "float32", "int64"]
KINDS = {
    "masks": (["m = $mask", "$masked", "for j in range(k):", "    $masked"], [*REAL, "complex128"], SMALL),
    "columns": (["s = $v * 2", "for j in $trips:", "    $update", "keep(s)"], REAL, [*SMALL, (300, 40)]),
    "escapes": (
        ["s = a + 1", "for j in $rounds:", "    m = $busy", "    $escape", "keep(s)"],
        [*REAL, "complex128"],
        [(33, 32), (70, 67)],
    ),
    "rows": (
        ["t = $curve + 9", "keep(np.rint(t / t.sum(axis=1, keepdims=True) * 1e7))"],
        ["float64"],
        [(256, 256), (230, 301)],
    ),
    "products": (["$product", "keep((u + 0, w + 0))"], ["float64"], [(365, 370), (4100, 33)]),
    "scaling": (["$scaled", "c += 0"], ["float64", "float32"], [(260, 257)]),
    "histograms": (["keep($counted)"], REAL, [(19, 13), (150, 131)]),
    "shapes": (["keep($whole)", "$x[:] = $whole", "keep(($whole * 2).sum() + 0)"], [*REAL, "complex64"], SMALL),
    "orders": (["keep($ordered)"], REAL, [(19, 130), (70, 2100)]),
    "stencils": (["for j in range(6 * k):", "    $step", "keep(a)"], ["float64", "float32"], [(140, 67), (331, 20)]),
}
_LONGEST_LINE = 300


def module(draw, kind, target="CPU:0"):
    """`draw` is a `random.Random`."""
    lines, dtypes, sizes = KINDS[kind]

    def filled(template):
        while True:
            text = template
            while len(text) < _LONGEST_LINE and HOLE.search(text):
                text = HOLE.sub(lambda hole: draw.choice(PARTS[hole[1]]), text)
            if not HOLE.search(text):
                return text

    rows, n = draw.choice(sizes)
    prelude = PRELUDE.format(
        target=target,
        calls=[(rows, n, 3), (rows, n, 0), (rows, n, 1), (rows + 5, n + 2, 3), (rows + 1, n + 7, 2)],
        dtype=draw.choice(dtypes),
        layouts=", ".join(draw.choice(LAYOUTS).format(salt) for salt in (1, 2, 3)),
        mischief=draw.choice(MISCHIEF),
    )
    return prelude + "".join(f"    {line}\n" for line in _with_results(list(map(filled, lines))))


def _with_results(lines):
    """Each `keep(...)` becomes a variable that is returned."""
    names = []

    def assignment(_):
        names.append(f"out{len(names)}")
        return f"{names[-1]} = ("

    lines = [re.sub(r"keep\(", assignment, line) for line in lines]
    return [*(f"{name} = None" for name in names), *lines, f"return [{', '.join(names)}]"]


def program(draw, number, target="CPU:0"):
    """Its syntax tree, and CPython's outcomes. The kinds take turns."""
    source = module(draw, list(KINDS)[number % len(KINDS)], target)
    return oracle.parse(source), list(oracle.outcomes(source))


@contextmanager
def in_small_bands():
    """So that arrays which are quick to check count as too large for the cache, and short loops as long."""
    with (
        mock.patch.multiple(bands, FEWEST_BYTES=0, BAND_BYTES=24 << 10),
        mock.patch.multiple(columns, FEWEST_TRIPS_AT_ONCE=5, UPDATES_AT_ONCE=0),
    ):
        yield

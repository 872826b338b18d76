"""The gradients of generated programs, with control flow, writes and random placement, agree with differences.

For a longer run: scripts/on-loopback env GRADIENT_PROGRAMS=1000 pytest tests/gradients/test_generated_gradients.py
"""

import contextlib
import io
import itertools
import math
import os
import re
import warnings

import numpy as np
import pytest
from differences import weighted
from generated import guards
from generated.sampling import draw_programs
from numpy_functions.against_numpy import define

import anfray as af
from anfray.gradients import recomputation

COUNT = int(os.environ.get("GRADIENT_PROGRAMS", "12"))
VARIABLES = (0, 1, 2, 5)
STEP = 1e-6
DOCUMENTED_REFUSALS = re.compile("container that grows|a gradient cannot follow")
LOSS = """
def f(a, b, m, k, i, x):
    TOTALS[:] = 0
    return weighted(main(a, b, m, k, i, x)) + TOTALS.sum() + a[:1].sum()
"""


def in_double_precision(tree):
    source = re.sub(r"\b(float32|float16|int32|int8|uint8)\b", "float64", guards.plain(tree))
    return define(source + LOSS, weighted=weighted)


def arguments(n, rows, i, x):
    """No two numbers are tied."""
    normal = np.random.default_rng(n).normal
    return normal(size=n), normal(size=n), normal(size=(rows, n)), np.arange(n) ** 2 % max(n, 1), i, x + 0.0123


def quietly(function, args, directions=None, distance=0):
    moved = [arg.copy() if isinstance(arg, np.ndarray) else arg for arg in args]
    for position, direction in zip(VARIABLES, directions or (), strict=False):
        moved[position] = args[position] + distance * direction
    with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
        return function(*moved)


def smooth_slope(loss, args, directions):
    """None if the call raises, or the function has a corner or a jump here."""
    try:
        before, here, after = (quietly(loss, args, directions, distance) for distance in (-STEP, 0, STEP))
    except Exception:
        return None
    is_smooth = abs(here) < 1e4 and math.isclose(here - before, after - here, rel_tol=1e-4, abs_tol=1e-10)
    return (after - before) / (2 * STEP) if is_smooth else None


def compare(loss, **options):
    """Gives the number of calls that could be compared."""
    compiled = af.value_and_grad(af.jit(loss, target=loss.__globals__["TARGET"], **options), VARIABLES)
    compared = 0
    for call in loss.__globals__["CALLS"][1:3]:
        args, normal = arguments(*call), np.random.default_rng(0).normal
        directions = [normal(size=np.shape(args[position]) or None) for position in VARIABLES]
        if (expected := smooth_slope(loss, args, directions)) is None:
            continue
        try:
            value, gradients = quietly(compiled, args)
        except af.CompileError as error:
            if DOCUMENTED_REFUSALS.search(str(error)):
                break
            raise
        found = sum(np.sum(gradient * direction) for gradient, direction in zip(gradients, directions, strict=True))
        assert (value, found) == pytest.approx((quietly(loss, args), expected), rel=1e-5, abs=1e-5), call
        compared += 1
    return compared


@pytest.mark.timeout(60 * COUNT)
@pytest.mark.parametrize(("backend", "sink"), [("reference", True), ("reference", False), ("native", True)])
def test_generated_programs(backend, sink, monkeypatch):
    if not sink:  # So that the loops recompute.
        monkeypatch.setattr(recomputation, "BUDGET", 0)
        monkeypatch.setattr(recomputation, "LEAST_STRETCH", 50)
    wanted, faults = COUNT if backend == "reference" else COUNT // 2, []
    trees = (tree for tree, _ in draw_programs(4 * wanted, f"gradient {backend} {sink}", ["CPU:0", "CPU:1", "Ascend"]))

    def is_compared(tree):
        try:
            return compare(in_double_precision(tree), backend=backend, sink=sink)
        except Exception as error:
            faults.append(f"{error!r}\n{guards.plain(tree)}")
            return True

    assert len(list(itertools.islice(filter(is_compared, trees), wanted))) == wanted
    assert not faults, "\n\n".join(faults)

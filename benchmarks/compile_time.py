"""How compiling and linking grow with the length of a program."""

import os
import runpy
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np

import anfray as af
from benchmarks.measure import Table, timed


def long_function(lines):
    """Array work, a slice write, a reduction and a branch, again and again, each time with other constants."""
    yield "def program(x, total):"
    yield "    x = x.copy()"
    for i in range(lines // 5):
        yield f"    x = np.tanh(x * {1 + i / 1000} + {i % 7 / 10})"
        yield f"    x[{i % 5}:{i % 5 + 3}] *= 0.5"
        yield "    total += float(x.sum())"
        yield f"    if total > {i + 1}.0:"
        yield f"        total -= {i % 11 + 1}.5"
    yield "    return x, total"


def branches(count):
    """One branch after another: 2 ** count paths, which the link must not follow one by one."""
    yield "def program(x, total):"
    for i in range(count):
        yield f"    if x[{i % 64}] > total:"
        yield f"        total += {1 + i / 1000}"
        yield "    else:"
        yield f"        total -= {0.5 + i / 1000}"
    yield "    return x, total"


def _measure(source):
    """Seconds to plan the program (all up to and including the link), and for a first call with an empty cache."""
    with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, ANFRAY_CACHE_DIR=folder):
        path = Path(folder, "program.py")
        path.write_text("\n".join(source))
        args = (np.linspace(-1, 1, 64), 0.0)
        planned, called = (runpy.run_path(str(path), {"np": np})["program"] for _ in range(2))
        result, call_seconds = timed(lambda: af.jit(called)(*args))
        _, plan_seconds = timed(lambda: af.jit(planned).explain(*args))
        for got, expected in zip(result, called(*args), strict=True):
            np.testing.assert_allclose(got, expected, rtol=1e-9)
    return plan_seconds, call_seconds


def compile_times():
    table = Table("Compile time in s", "Program", "Source to link", "First call")
    _measure(long_function(5))  # Loads the compiler.
    short, long = _measure(long_function(500)), _measure(long_function(5000))
    table.row("500 lines", *short)
    table.row("5,000 lines", *long)
    table.row("their ratio", *(above / below for above, below in zip(long, short, strict=True)))
    table.row("200 branches", *_measure(branches(200)))

"""The workloads at other sizes, and what counts as NumPy's result. The tests use both too."""

import numpy as np

from benchmarks import workloads
from benchmarks.more_workloads import MORE_WORKLOADS
from benchmarks.workloads import WORKLOADS

ALL_WORKLOADS = WORKLOADS | MORE_WORKLOADS
WITH_DATA = ("conjugate_gradient", "heat", "gelu_softmax", "tree_network")  # The others take a few numbers.

_RESIZED = {
    "collatz": lambda factor: (round(30_000 * factor),),
    "quadrature": lambda factor: (0.0, 1.0, 1e-13 / min(factor, 1) ** 4),  # float64 allows no finer tolerance.
    "adaptive_ode": lambda factor: (np.ones(3), 5.0 * factor, 1e-8),
    "conjugate_gradient": lambda factor: workloads._spd_system(round(200 * factor**0.5)),
    "heat": lambda factor: workloads._hot_edge(round(512 * factor**0.5)),
    "gelu_softmax": lambda factor: workloads._logits(round(4096 * factor)),
    "tree_network": lambda factor: workloads._random_tree(round(4001 * factor) | 1, 32),
}


def resized(name, factor):
    """One of WORKLOADS with `factor` times its data or, where it has none, about that many times its work."""
    return getattr(workloads, name), _RESIZED[name](factor)


def other_size(name):
    """Small arguments for a workload, or None if its arrays have only one size."""
    if name in MORE_WORKLOADS:
        return MORE_WORKLOADS[name](37)[1]
    return resized(name, 0.02)[1] if name in WITH_DATA else None


def check(name, got, expected):
    """Raise AssertionError unless `got` is the workload's `expected` result, but for rounding."""
    if name == "conjugate_gradient":
        # The order of a sum moves the step at which the residual first falls under the tolerance.
        np.testing.assert_allclose(got[1], expected[1], rtol=0.05, atol=2, err_msg="steps")
        np.testing.assert_allclose(got[0], expected[0], rtol=0, atol=2e-8, strict=True)
    elif isinstance(expected, tuple):
        for part, expected_part in zip(got, expected, strict=True):
            check(name, part, expected_part)
    else:
        got, expected = np.asarray(got), np.asarray(expected)
        if expected.dtype.kind == "f":
            tolerance = 1e-5 if expected.dtype == np.float32 else 1e-9
            floor = 0.1 * tolerance * np.abs(expected).max()  # For sums that cancel.
            np.testing.assert_allclose(got, expected, rtol=tolerance, atol=floor, strict=True)
        else:
            np.testing.assert_array_equal(got, expected, strict=True)

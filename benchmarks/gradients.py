"""What a gradient costs beside its forward call and beside PyTorch's eager autograd, and how its memory grows."""

import functools
import tempfile

import numpy as np

import anfray as af
from benchmarks import workloads
from benchmarks.measure import Table, best_times, geometric_mean, in_new_process, ratio

# The arguments with respect to which each workload is differentiated.
VARIABLES = {"adaptive_ode": (0,), "heat": (0,), "gelu_softmax": (0,), "tree_network": (2, 3)}


def summed(function):
    def total(*args):
        result = function(*args)
        return (result[0] if isinstance(result, tuple) else result).sum()

    return total


def _check(name, ours, theirs):
    for found, expected in zip(ours, theirs, strict=True):
        # Each row of a softmax sums to 1, so that gradient is nothing but rounding.
        scale = 1 if name == "gelu_softmax" else np.abs(expected).max()
        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-4 * scale, err_msg=name, strict=True)


def _torch_peer():
    try:
        from benchmarks.peers import torch_gradients
    except ImportError as error:
        print(f"\nPyTorch is left out: {error}")
        return None
    return torch_gradients


def compare(names, options):
    peer = _torch_peer()
    table = Table(
        "Gradients of the sum of the float results: best times in ms",
        *("Workload", "forward", "gradient", "PyTorch", "gradient / forward", "vs PyTorch"),
    )
    rows = []
    for name in names:
        function, args = workloads.WORKLOADS[name]()
        calls = {
            "forward": functools.partial(af.jit(function), *args),
            "gradient": functools.partial(af.grad(summed(function), VARIABLES[name]), *args),
        }
        calls["forward"]()
        ours = calls["gradient"]()
        if peer:
            calls["torch"] = functools.partial(peer.gradient, name, args, VARIABLES[name])
            _check(name, ours, calls["torch"]())
        times = best_times(calls, options.budget)
        forward, gradient, theirs = (ratio(times.get(who), 1e-3) for who in ("forward", "gradient", "torch"))
        rows.append((gradient / forward, ratio(theirs, gradient)))
        table.row(name, forward, gradient, theirs, *rows[-1])
    table.row("geometric mean", None, None, None, *map(geometric_mean, zip(*rows, strict=True)))
    if "adaptive_ode" in names:
        _memory()


def _memory():
    table = Table("The memory that the gradient of adaptive_ode adds", "Until t =", "steps", "MB", "bytes a step")
    with tempfile.TemporaryDirectory() as cache:
        for t_end in (5.0, 25.0, 125.0):
            steps, megabytes = in_new_process("gradient_memory", t_end, cache=cache)
            table.row(f"{t_end:g}", steps, megabytes, megabytes * 2**20 / steps)

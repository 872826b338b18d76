"""The workloads' own source under `numba.njit`, but for one that Numba cannot compile."""

import types

import numba
import numpy as np

from benchmarks import more_workloads, workloads
from benchmarks.cases import ALL_WORKLOADS

inputs = tuple


def gelu_softmax(x):
    """Rewritten by rows, since Numba has no max(axis=)."""
    out = np.empty_like(x)
    for i in numba.prange(x.shape[0]):
        v = x[i]
        g = np.float32(0.5) * v * (1 + np.tanh(np.float32(0.7978845608) * (v + np.float32(0.044715) * v * v * v)))
        e = np.exp(g - g.max())
        out[i] = e / e.sum()
    return out


def versions():
    # Numba calls only compiled functions, so each gets globals in which its callees are compiled too.
    scope = vars(workloads) | vars(more_workloads)
    for name, function in list(scope.items()):
        if isinstance(function, types.FunctionType) and not name.startswith("_"):
            scope[name] = numba.njit(types.FunctionType(function.__code__, scope, name))
    return {name: scope[name] for name in ALL_WORKLOADS} | {"gelu_softmax": numba.njit(gelu_softmax, parallel=True)}

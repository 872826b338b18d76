"""The whole programs under `numba.njit`: their own source where Numba takes it, and else the least port."""

import math

import numba
import numpy as np
from numba import typed

from benchmarks import programs


@numba.njit
def kalman(measurements, f, h, q, r):
    """Numba's `np.array` takes no list of arrays, so they are copied in one by one."""
    x, p = np.zeros(len(f)), np.eye(len(f))
    means, covariances, likelihood = [], [], 0.0
    for z in measurements:
        x = f @ x
        p = f @ p @ f.T + q
        innovation = z - h @ x
        s = h @ p @ h.T + r
        gain = p @ h.T @ np.linalg.inv(s)
        x = x + gain @ innovation
        p = (np.eye(len(x)) - gain @ h) @ p
        likelihood -= 0.5 * (innovation @ np.linalg.solve(s, innovation) + np.log(np.linalg.det(2 * np.pi * s)))
        means.append(x)
        covariances.append(p)
    return _stacked(means), _stacked(covariances), likelihood


@numba.njit
def _stacked(arrays):
    out = np.empty((len(arrays), *arrays[0].shape))
    for i, array in enumerate(arrays):
        out[i] = array
    return out


@numba.njit
def sparse_cg(a, b, tolerance):
    """Numba knows no sparse matrix, so `a` is its three arrays."""
    x = np.zeros_like(b)
    r = b - _product(a, x)
    p = r.copy()
    squared = r @ r
    residuals = [math.sqrt(squared)]
    while residuals[-1] > tolerance:
        ap = _product(a, p)
        alpha = squared / (p @ ap)
        x += alpha * p
        r -= alpha * ap
        squared, before = r @ r, squared
        p = r + squared / before * p
        residuals.append(math.sqrt(squared))
    return x, residuals


@numba.njit
def _product(a, x):
    data, indices, indptr = a
    out = np.empty(len(indptr) - 1)
    for row in range(len(out)):
        total = 0.0
        for k in range(indptr[row], indptr[row + 1]):
            total += data[k] * x[indices[k]]
        out[row] = total
    return out


def _csr_arrays(a, *rest):
    """Unsigned indices spare Numba its test for negative ones."""
    return (a.data, a.indices.astype(np.uint32), a.indptr.astype(np.uint32)), *rest


def _typed_lists(neighbours, source):
    return _copied_into_lists(np.array([len(row) for row in neighbours]), *_edges(neighbours)), source


def _edges(neighbours):
    return map(np.array, zip(*(edge for row in neighbours for edge in row), strict=True))


@numba.njit
def _copied_into_lists(counts, ends, lengths):
    """Filling typed lists from Python would take seconds."""
    rows, first = typed.List(), 0
    for count in counts:
        rows.append(typed.List([(ends[k], lengths[k]) for k in range(first, first + count)]))
        first += count
    return rows


def _typed_dict(rewards, *rest):
    copy = typed.Dict()
    copy.update(rewards)
    return copy, *rest


def _as_they_are(*args):
    return args


# Each program's version, and what converts its arguments before the clock starts.
VERSIONS = {
    programs.ising: (numba.njit(programs.ising), _as_they_are),
    programs.gillespie: (numba.njit(programs.gillespie), _as_they_are),
    programs.kalman: (kalman, _as_they_are),
    programs.dijkstra: (numba.njit(programs.dijkstra), _typed_lists),
    programs.value_iteration: (numba.njit(programs.value_iteration), _typed_dict),
    programs.sparse_cg: (sparse_cg, _csr_arrays),
}

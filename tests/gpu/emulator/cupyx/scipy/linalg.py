"""cuBLAS's triangular solve, which reports nothing."""

import numpy as np
from cupy import through_numpy


@through_numpy
def solve_triangular(a, b, *, lower, unit_diagonal):
    if a.shape[:-1] != b.shape[:-1]:
        raise ValueError("incompatible dimensions")
    x, side = np.array(b, order="F" if a.ndim == 2 else "C"), a.shape[-1]
    for i in range(side) if lower else reversed(range(side)):
        row, rest = slice(i, i + 1), slice(i + 1, side) if lower else slice(i)
        x[..., row, :] /= 1 if unit_diagonal else a[..., row, row]
        x[..., rest, :] -= a[..., rest, row] * x[..., row, :]
    return x

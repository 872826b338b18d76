"""The stages of solve.yaml."""

import numpy as np


def conjugate_gradient(a, b, tol):
    x = np.zeros_like(b)
    r, p = b, b
    rr, steps = r @ r, 0
    while rr > tol * tol:
        ap = a @ p
        alpha = rr / (p @ ap)
        x = x + alpha * p
        r = r - alpha * ap
        new_rr = r @ r
        p = r + (new_rr / rr) * p
        rr, steps = new_rr, steps + 1
    return x, steps


def residual(matrix, rhs, solution):
    return np.max(np.abs(matrix @ solution - rhs))

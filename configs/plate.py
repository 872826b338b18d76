"""The stages of plate.yaml."""

import numpy as np


def settle(edges, size, tol):
    """The temperature of a square plate whose north, east, south and west edges are held fixed."""
    u = np.zeros((size, size))
    u[0], u[:, -1], u[-1], u[:, 0] = edges[0], edges[1], edges[2], edges[3]
    change, steps = np.inf, 0
    while change > tol:
        new = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
        change = np.max(np.abs(new - u[1:-1, 1:-1]))
        u[1:-1, 1:-1] = new
        steps += 1
    return u, steps


def compare(first, second):
    gap = first - second
    return gap, np.mean(gap)

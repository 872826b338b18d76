"""The spread workloads on Dask's arrays, with one chunk of rows for each worker.

They cannot be written in place, and a loop must `persist` what it carries, or its graph grows with every trip.
"""

import dask
import dask.array as da
import numpy as np


def _with_halos(step, *arrays, boundary="none"):
    return da.map_overlap(step, *arrays, depth={0: 1}, boundary={0: boundary}, dtype=float)


def _relaxed(u):
    new = u.copy()
    new[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
    return new


def heat(u, tol, max_steps):
    change, steps = np.inf, 0
    while change > tol and steps < max_steps:
        new = _with_halos(_relaxed, u)
        u, change = dask.persist(new, abs(new - u).max())
        change, steps = change.compute(), steps + 1
    return steps


def _laplacian(p):
    out = 4.0 * p
    out[1:] -= p[:-1]
    out[:-1] -= p[1:]
    out[:, 1:] -= p[:, :-1]
    out[:, :-1] -= p[:, 1:]
    return out


def poisson(b, steps):
    x, r, p, size = da.zeros_like(b), b, b, (b * b).sum()
    for _ in range(steps):
        q = _with_halos(_laplacian, p)
        step = size / (p * q).sum()
        x, r = x + step * p, r - step * q
        size, before = (r * r).sum(), size
        x, r, p, size = dask.persist(x, r, r + (size / before) * p, size)
    return dask.compute(x, size)


def _around(u):
    return np.roll(u, 1, 0) + np.roll(u, -1, 0) + np.roll(u, 1, 1) + np.roll(u, -1, 1) - 4 * u


def gray_scott(u, v, steps):
    for _ in range(steps):
        lap_u, lap_v = (_with_halos(_around, each, boundary="periodic") for each in (u, v))
        reaction = u * v * v
        u, v = dask.persist(u + 0.16 * lap_u - reaction + 0.035 * (1 - u), v + 0.08 * lap_v + reaction - 0.095 * v)
    return dask.compute(u, v)


def k_means(points, centres, steps):
    centres = centres.copy()
    for _ in range(steps):
        labels = ((points[:, None, :] - centres[None, :, :]) ** 2).sum(axis=2).argmin(axis=1)
        members = (labels[:, None] == np.arange(len(centres))).astype(float)
        sums, counts = dask.compute(members.T @ points, members.sum(axis=0))
        centres[counts > 0] = (sums / np.maximum(counts, 1)[:, None])[counts > 0]
    return centres


def logistic(x, y, steps):
    w = np.zeros(x.shape[1])
    for _ in range(steps):
        w -= 0.5 * (x.T @ (1 / (1 + da.exp(-(x @ w))) - y)).compute() / len(y)
    return w


def power_iteration(a, steps):
    x = np.ones(a.shape[1])
    for _ in range(steps):
        x = (a @ x).compute()
        x /= np.linalg.norm(x)
    return x

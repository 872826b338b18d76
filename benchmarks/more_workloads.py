"""Programs of other kinds than those in workloads.py, in the same form: plain code, to be compiled unchanged."""

import numpy as np


def matrix_product(a, b):
    """Dense linear algebra as a textbook writes it."""
    c = np.zeros((a.shape[0], b.shape[1]))
    for i in range(a.shape[0]):
        for k in range(a.shape[1]):
            for j in range(b.shape[1]):
                c[i, j] += a[i, k] * b[k, j]
    return c


def cholesky(a):
    """Triangular loops around a short product of two slices."""
    lower = np.zeros_like(a)
    for i in range(len(a)):
        for j in range(i):
            lower[i, j] = (a[i, j] - lower[i, :j] @ lower[j, :j]) / lower[j, j]
        lower[i, i] = np.sqrt(a[i, i] - np.sum(lower[i, :i] ** 2))
    return lower


def edit_distance(first, second):
    """Dynamic programming, where each cell needs the one before it."""
    table = np.zeros((len(first) + 1, len(second) + 1), dtype=np.int64)
    table[:, 0] = np.arange(len(first) + 1)
    table[0, :] = np.arange(len(second) + 1)
    for i in range(1, len(first) + 1):
        for j in range(1, len(second) + 1):
            cost = 0 if first[i - 1] == second[j - 1] else 1
            table[i, j] = min(table[i - 1, j] + 1, table[i, j - 1] + 1, table[i - 1, j - 1] + cost)
    return table[-1, -1]


def n_body(position, velocity, mass, dt, steps):
    """Gravity between all pairs, one body at a time, on arrays whose last axis is short."""
    position, velocity = position.copy(), velocity.copy()
    for _ in range(steps):
        for i in range(len(mass)):
            offset = position - position[i]
            squared = np.sum(offset * offset, axis=1) + 0.01
            pull = mass / (squared * np.sqrt(squared))
            velocity[i] += dt * np.sum(offset * pull[:, None], axis=0)
        position += dt * velocity
    return position, velocity


def k_means(points, centres, rounds):
    """Lloyd's algorithm: a broadcast with a large temporary, an argmin, and masks."""
    centres = centres.copy()
    labels = np.zeros(len(points), dtype=np.int64)
    for _ in range(rounds):
        distances = np.sum((points[:, None, :] - centres[None, :, :]) ** 2, axis=2)
        labels = np.argmin(distances, axis=1)
        for k in range(len(centres)):
            members = points[labels == k]
            if len(members) > 0:
                centres[k] = np.sum(members, axis=0) / len(members)
    return centres, labels


def diffusion_3d(u, rate, steps):
    """A seven-point stencil, updated in place."""
    u = u.copy()
    for _ in range(steps):
        u[1:-1, 1:-1, 1:-1] += rate * (
            u[:-2, 1:-1, 1:-1]
            + u[2:, 1:-1, 1:-1]
            + u[1:-1, :-2, 1:-1]
            + u[1:-1, 2:, 1:-1]
            + u[1:-1, 1:-1, :-2]
            + u[1:-1, 1:-1, 2:]
            - 6.0 * u[1:-1, 1:-1, 1:-1]
        )
    return u


def _normal(*shapes):
    rng = np.random.default_rng(0)
    return tuple(rng.standard_normal(shape) for shape in shapes)


def _positive_definite(n):
    (a,) = _normal((n, n))
    return (a @ a.T + n * np.eye(n),)


def _genes(length):
    return tuple(np.random.default_rng(0).integers(4, size=(2, length), dtype=np.uint8))


def _stars(count):
    return (*_normal((count, 3), (count, 3)), np.full(count, 1 / count), 0.01, 10)


def _cloud(count):
    (points,) = _normal((count, 8))
    return points, points[:16].copy(), 10


# `size` is the length of an axis.
MORE_WORKLOADS = {
    "matrix_product": lambda size=96: (matrix_product, _normal((size, size), (size, size))),
    "cholesky": lambda size=300: (cholesky, _positive_definite(size)),
    "edit_distance": lambda size=500: (edit_distance, _genes(size)),
    "n_body": lambda size=400: (n_body, _stars(size)),
    "k_means": lambda size=10_000: (k_means, _cloud(size)),
    "diffusion_3d": lambda size=96: (diffusion_3d, (*_normal((size, size, size)), 0.1, 20)),
}

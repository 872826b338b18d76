"""Functions to differentiate, with their arguments. All but the first call outgrow the tapes' first capacity."""

import numpy as np


def sample(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).uniform(0.2, 0.9, shape)


def recurrent(x, w, steps):
    previous = x
    for _ in range(steps):
        x, previous = x + (np.tanh(w @ x) - previous * x.mean()) / steps, x
    return x @ previous


def stencil(u, rate, limit):
    """The data decide the number of trips, and each trip overwrites what the backward pass needs."""
    u = u.copy()
    while u[1:-1, 1:-1].mean() < limit:
        u[1:-1, 1:-1] += rate * np.sin(u[:-2, 1:-1] * u[2:, 1:-1] + u[1:-1, 2:] / 4)
    return np.sum(u * u)


def shrinking(x, at, scale):
    while len(x) > 3:
        x = np.sin(x[1::2] * x[:-1:2] * scale + x[at % len(x)].mean())
    return x.sum()


def merged(x, w):
    return np.tanh(x * w) if len(x) < 4 else np.cos(merged(x[::2], w)[0] + merged(x[1::2], w) * w)


def recursive(x, w):
    return merged(x, w).sum()


# name -> the function, the positions to differentiate, and the arguments of each call
CASES = {
    "recurrent": (
        recurrent,
        (0, 1),
        [(sample(n), sample(n, n) / n, steps) for n, steps in ((20, 3), (20, 300), (700, 9), (3, 2000))],
    ),
    "stencil": (
        stencil,
        (0, 1),
        [(sample(5, 6), 0.05, 0.8), (sample(5, 6), 0.001, 0.8), (sample(300, 400), 0.01, 0.8)],
    ),
    "shrinking": (shrinking, (0, 2), [(sample(n), np.array([0, 5, 5, 2]), 0.7) for n in (40, 200_001)]),
    "recursive": (recursive, (0, 1), [(sample(9), 0.6), (sample(3000), 0.4)]),
}

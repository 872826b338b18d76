"""Array programs whose speed is set by how often they go over memory. peers/numba_idioms.py has them by hand."""

import numpy as np


def left_and_right_vectors(a, steps):
    right, left = np.ones(a.shape[1]), np.ones(a.shape[0])
    for _ in range(steps):
        left, right = a @ right, left @ a
        left, right = left / left.max(), right / right.max()
    return left, right


def least_squares(a, y, steps):
    w = np.zeros(a.shape[1])
    for _ in range(steps):
        w -= a.T @ (a @ w - y) / a.size
    return w


def blended_product(c, a, b):
    c[:] = 0.9 * c + 0.1 * (a @ b)
    return c


def radial_profile(image, radius, rings):
    profile = np.empty(rings)
    for ring in range(rings):
        profile[ring] = image[(ring <= radius) & (radius < ring + 1)].mean()
    return profile


def binned_means(x, y, bins):
    return np.histogram(x, bins, weights=y)[0] / np.histogram(x, bins)[0]


def julia_set(z, c, limit):
    counts = np.zeros(z.shape, np.int64)
    for _ in range(limit):
        inside = np.abs(z) <= 2
        z[inside] = z[inside] ** 2 + c
        counts[inside] += 1
    return counts


def beam_pattern(weights, angles):
    phases = np.repeat(np.sin(angles), len(weights)) * np.tile(np.arange(len(weights)), len(angles))
    return np.abs((np.exp(1j * np.pi * phases).reshape(len(angles), -1) * weights).sum(axis=1))


def price_paths(shocks, drift):
    prices = np.empty_like(shocks)
    prices[:, 0] = 100
    for day in range(1, shocks.shape[1]):
        prices[:, day] = prices[:, day - 1] * (1 + drift + 0.01 * shocks[:, day])
    return prices


def jacobi(u, v, steps):
    for _ in range(steps):
        v[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
        u, v = v, u
    return u


def rankings(scores):
    return np.argsort(scores, axis=1), np.median(scores, axis=1)


def _random(*shape, seed=0):
    return np.random.default_rng(seed).random(shape)


def _radii(n):
    return np.hypot(*np.mgrid[-n // 2 : n // 2, -n // 2 : n // 2])


# As in programs.py, but that these have one size.
IDIOMS = {
    left_and_right_vectors: lambda _: (_random(2800, 2800), 8),
    least_squares: lambda _: (_random(20_000, 400), _random(20_000), 8),
    blended_product: lambda _: (_random(1600, 1600), _random(1600, 200), _random(200, 1600)),
    radial_profile: lambda _: (_random(1000, 1000), _radii(1000), 50),
    binned_means: lambda _: (_random(3_000_000), _random(3_000_000, seed=1), 200),
    julia_set: lambda _: (np.linspace(-1.5, 1.5, 600) + 1j * np.linspace(-1, 1, 400)[:, None], -0.12 + 0.75j, 40),
    beam_pattern: lambda _: (_random(256), np.linspace(-1, 1, 4000)),
    price_paths: lambda _: (_random(16_000, 250) - 0.5, 0.001),
    jacobi: lambda _: (_random(2500, 2500), _random(2500, 2500), 16),
    rankings: lambda _: (_random(2500, 800),),
}

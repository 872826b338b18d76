"""The programs of idioms.py for Numba: the same steps, each fused by hand and threaded with `prange`.

Sums may be reordered, as anfray's may. `price_paths` and `julia_set` have their loops in the better order.
"""

import numba
import numpy as np
from numba import prange

from benchmarks.idioms import IDIOMS

parallel = numba.njit(parallel=True)
summing = numba.njit(parallel=True, fastmath={"reassoc", "contract", "nsz"})
BANDS = 16


@summing
def left_and_right_vectors(a, steps):
    rows, columns = a.shape
    right, left = np.ones(columns), np.ones(rows)
    for _ in range(steps):
        new_left, partial = np.empty(rows), np.zeros((BANDS, columns))
        for band in prange(BANDS):
            sums = partial[band]
            for i in range(band * rows // BANDS, (band + 1) * rows // BANDS):
                total, row, weight = 0.0, a[i], left[i]
                for j in range(columns):
                    total += row[j] * right[j]
                    sums[j] += row[j] * weight
                new_left[i] = total
        right = partial.sum(axis=0)
        left, right = new_left / new_left.max(), right / right.max()
    return left, right


@summing
def least_squares(a, y, steps):
    rows, columns = a.shape
    w = np.zeros(columns)
    for _ in range(steps):
        partial = np.zeros((BANDS, columns))
        for band in prange(BANDS):
            sums = partial[band]
            for i in range(band * rows // BANDS, (band + 1) * rows // BANDS):
                error, row = -y[i], a[i]
                for j in range(columns):
                    error += row[j] * w[j]
                for j in range(columns):
                    sums[j] += row[j] * error
        w = w - partial.sum(axis=0) / a.size
    return w


@numba.njit
def blended_product(c, a, b):
    """Threads of Numba's would contend with those of BLAS."""
    product = a @ b
    for i in range(c.shape[0]):
        for j in range(c.shape[1]):
            c[i, j] = 0.9 * c[i, j] + 0.1 * product[i, j]
    return c


@summing
def radial_profile(image, radius, rings):
    profile, values, radii = np.empty(rings), image.ravel(), radius.ravel()
    for ring in prange(rings):
        total, count = 0.0, 0
        for i in range(len(values)):
            if ring <= radii[i] < ring + 1:
                total += values[i]
                count += 1
        profile[ring] = total / count
    return profile


@parallel
def binned_means(x, y, bins):
    low, high = x.min(), x.max()
    edges, sums, counts = np.linspace(low, high, bins + 1), np.zeros((BANDS, bins)), np.zeros((BANDS, bins))
    for band in prange(BANDS):
        for i in range(band * len(x) // BANDS, (band + 1) * len(x) // BANDS):
            k = min(int((x[i] - low) / (high - low) * bins), bins - 1)
            if x[i] < edges[k]:
                k -= 1
            elif k < bins - 1 and x[i] >= edges[k + 1]:
                k += 1
            sums[band, k] += y[i]
            counts[band, k] += 1
    return sums.sum(axis=0) / counts.sum(axis=0)


@parallel
def julia_set(z, c, limit):
    counts = np.zeros(z.shape, np.int64)
    for i in prange(z.shape[0]):
        for j in range(z.shape[1]):
            point, count = z[i, j], 0
            while count < limit and point.real * point.real + point.imag * point.imag <= 4:
                point, count = point * point + c, count + 1
            z[i, j], counts[i, j] = point, count
    return counts


@summing
def beam_pattern(weights, angles):
    pattern = np.empty(len(angles))
    for i in prange(len(angles)):
        real, imaginary, sine = 0.0, 0.0, np.sin(angles[i])
        for k in range(len(weights)):
            real += weights[k] * np.cos(np.pi * (sine * k))
            imaginary += weights[k] * np.sin(np.pi * (sine * k))
        pattern[i] = np.hypot(real, imaginary)
    return pattern


@parallel
def price_paths(shocks, drift):
    prices = np.empty_like(shocks)
    for path in prange(len(shocks)):
        prices[path, 0] = price = 100.0
        for day in range(1, shocks.shape[1]):
            prices[path, day] = price = price * (1 + drift + 0.01 * shocks[path, day])
    return prices


@parallel
def _relax(u, v):
    for i in prange(1, u.shape[0] - 1):
        above, row, below, out = u[i - 1], u[i], u[i + 1], v[i]
        for j in range(u.shape[1] - 2):
            out[j + 1] = 0.25 * (above[j + 1] + below[j + 1] + row[j] + row[j + 2])


@numba.njit
def jacobi(u, v, steps):
    for _ in range(steps):
        _relax(u, v)
        u, v = v, u
    return u


@parallel
def rankings(scores):
    order, medians, n = np.empty(scores.shape, np.int64), np.empty(len(scores)), scores.shape[1]
    for i in prange(len(scores)):
        order[i] = np.argsort(scores[i])
        medians[i] = (scores[i, order[i, (n - 1) // 2]] + scores[i, order[i, n // 2]]) / 2
    return order, medians


VERSIONS = {function: (globals()[function.__name__], lambda *args: args) for function in IDIOMS}

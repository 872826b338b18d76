"""Whole programs as a scientist writes them, with lists, dicts, heaps, random numbers and sparse matrices."""

import heapq
import math

import numpy as np
import scipy.sparse


def ising(spins, beta, sweeps, rng):
    """Metropolis sampling of a periodic square lattice. The magnetisation after each sweep."""
    n = len(spins)
    magnetisation = []
    for _ in range(sweeps):
        for _ in range(n * n):
            i, j = rng.integers(0, n), rng.integers(0, n)
            around = spins[(i + 1) % n, j] + spins[i - 1, j] + spins[i, (j + 1) % n] + spins[i, j - 1]
            cost = 2 * spins[i, j] * around
            if cost <= 0 or rng.random() < math.exp(-beta * cost):
                spins[i, j] = -spins[i, j]
        magnetisation.append(spins.mean())
    return np.array(magnetisation)


def gillespie(susceptible, infected, infection, recovery, waning, duration, rng):
    """An epidemic in which immunity wanes, one event at a time."""
    population = susceptible + infected
    t, recovered = 0.0, 0
    times, states = [t], [(susceptible, infected, recovered)]
    while t < duration and infected > 0:
        rates = [infection * susceptible * infected / population, recovery * infected, waning * recovered]
        total = sum(rates)
        t += rng.exponential(1 / total)
        pick = rng.random() * total
        if pick < rates[0]:
            susceptible, infected = susceptible - 1, infected + 1
        elif pick < rates[0] + rates[1]:
            infected, recovered = infected - 1, recovered + 1
        else:
            recovered, susceptible = recovered - 1, susceptible + 1
        times.append(t)
        states.append((susceptible, infected, recovered))
    return np.array(times), np.array(states)


def kalman(measurements, f, h, q, r):
    """The mean and covariance after each measurement, and the log-likelihood of them all."""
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
    return np.array(means), np.array(covariances), likelihood


def dijkstra(neighbours, source):
    """The distance to each node, and the node before it. `neighbours[u]` lists pairs of a node and a length."""
    distance = [math.inf] * len(neighbours)
    previous = [-1] * len(neighbours)
    distance[source] = 0.0
    heap = [(0.0, source)]
    while heap:
        d, u = heapq.heappop(heap)
        if d > distance[u]:
            continue
        for v, length in neighbours[u]:
            if d + length < distance[v]:
                distance[v] = d + length
                previous[v] = u
                heapq.heappush(heap, (d + length, v))
    return distance, previous


def value_iteration(rewards, discount, slip, tolerance):
    """A slippery grid world, whose open cells are the keys of `rewards`. Each cell's value, and the sweeps taken."""
    moves = [(0, 1), (1, 0), (0, -1), (-1, 0)]
    values = {cell: 0.0 for cell in rewards}  # noqa: C420 (Numba has no dict.fromkeys)
    sweeps, change = 0, math.inf
    while change > tolerance:
        updated, change = {}, 0.0
        for (row, column), reward in rewards.items():
            here = values[row, column]
            outcomes = [values.get((row + down, column + right), here) for down, right in moves]
            best = (1 - slip) * max(outcomes) + slip * sum(outcomes) / len(outcomes)
            updated[row, column] = reward + discount * best
            change = max(change, abs(updated[row, column] - here))
        values = updated
        sweeps += 1
    return values, sweeps


def sparse_cg(a, b, tolerance):
    """Conjugate gradients on a SciPy matrix. The solution, and the residual's norm at each step."""
    x = np.zeros_like(b)
    r = b - a @ x
    p = r.copy()
    squared = r @ r
    residuals = [math.sqrt(squared)]
    while residuals[-1] > tolerance:
        ap = a @ p
        alpha = squared / (p @ ap)
        x += alpha * p
        r -= alpha * ap
        squared, before = r @ r, squared
        p = r + squared / before * p
        residuals.append(math.sqrt(squared))
    return x, residuals


def _lattice(size):
    rng = np.random.default_rng(0)
    return rng.choice([-1, 1], (32, 32)), 0.4, round(30 * size) + 1, rng


def _outbreak(size):
    return 4950, 50, 0.3, 0.1, 0.05, 200.0 * size, np.random.default_rng(0)


def _track(size):
    """A target that moves in a plane, of which only the position is measured."""
    rng, steps = np.random.default_rng(0), round(3000 * size)
    path = np.cumsum(1 + np.cumsum(rng.normal(0, 0.1, (steps, 2)), axis=0), axis=0)
    f = np.eye(4) + np.eye(4, k=2)
    return path + rng.normal(0, 0.5, (steps, 2)), f, np.eye(2, 4), 0.01 * np.eye(4), 0.25 * np.eye(2)


def _roads(size):
    rng, nodes = np.random.default_rng(0), round(40_000 * size)
    ends, lengths = rng.integers(0, nodes, (nodes, 6)).tolist(), rng.random((nodes, 6)).tolist()
    return [list(zip(*row, strict=True)) for row in zip(ends, lengths, strict=True)], 0


def _maze(size):
    rng, side = np.random.default_rng(0), round(30 * math.sqrt(size))
    rewards = {(row, column): -0.04 for row in range(side) for column in range(side) if rng.random() > 0.15}
    return rewards | {(side - 1, side - 1): 1.0}, 0.9, 0.2, 1e-5


def _membrane(size):
    """Poisson's equation on a square."""
    side = round(180 * math.sqrt(size))
    line = scipy.sparse.diags([-1.0, 2.0, -1.0], [-1, 0, 1], shape=(side, side))
    return scipy.sparse.kronsum(line, line, format="csr"), np.random.default_rng(0).random(side * side), 1e-6


# What makes each program's arguments, from a size that is 1 in the benchmark.
PROGRAMS = {
    ising: _lattice,
    gillespie: _outbreak,
    kalman: _track,
    dijkstra: _roads,
    value_iteration: _maze,
    sparse_cg: _membrane,
}


def check(function, got, expected):
    """Raise unless the results agree: exactly, but for the programs whose sums may be added in another order."""
    if function is kalman:
        for part, wanted in zip(got, expected, strict=True):
            np.testing.assert_allclose(part, wanted, rtol=1e-8, atol=1e-9, strict=True)
    elif function is sparse_cg:
        # Rounding steers the later steps, so the runs may end a step or two apart.
        np.testing.assert_allclose(got[0], expected[0], rtol=1e-7, strict=True)
        np.testing.assert_allclose(got[1][:10], expected[1][:10], rtol=1e-9)
        assert abs(len(got[1]) - len(expected[1])) <= 2
    elif function is value_iteration:
        # From Python 3.12, `sum` corrects its rounding, and Numba's does not.
        assert (list(got[0]), got[1]) == (list(expected[0]), expected[1])
        np.testing.assert_allclose(list(got[0].values()), list(expected[0].values()), rtol=1e-12)
    elif function is gillespie:
        np.testing.assert_allclose(got[0], expected[0], rtol=1e-12, strict=True)
        np.testing.assert_array_equal(got[1], expected[1], strict=True)
    else:
        np.testing.assert_array_equal(got, expected, strict=True)

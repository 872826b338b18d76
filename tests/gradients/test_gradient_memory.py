"""Gradients through views and writes."""

import numpy as np
import pytest
from differences import gradient_cases, sample, slope

import anfray as af


@gradient_cases((sample(5, 6), 3), (sample(4, 4), 2))
def test_a_stencil_in_place(u, steps):
    u = u.copy()
    for _ in range(steps):
        u[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] * u[1:-1, :-2] + u[1:-1, 2:])
    return np.sum(u * u)


@gradient_cases((sample(6),), (sample(4),))
def test_the_argument_is_written_once(x):
    x[1:] *= x[:-1]
    x[0] = x[2] * x[0]
    return np.sum(np.sin(x))


@gradient_cases((sample(4, 4),), (sample(3, 3),))
def test_elimination_element_by_element(a):
    a = a + 2 * np.eye(len(a))
    for k in range(len(a)):
        for i in range(k + 1, len(a)):
            a[i, k] /= a[k, k]
            a[i, k + 1 :] -= a[i, k] * a[k, k + 1 :]
    return np.prod(np.diag(a))


@gradient_cases((sample(3, 4),), (sample(2, 6),))
def test_views_write_through(x):
    y = x * 2
    flat, column = y.reshape(-1), y.T[1]
    before = column * column
    flat[1::2] = np.cos(flat[::2])
    column *= before
    return np.sum(y * x) + flat[1]


@gradient_cases((sample(6), sample(6, seed=1), 5), (sample(4), sample(4, seed=1), 2))
def test_two_buffers_swapped(u, v, steps):
    for _ in range(steps):
        v[1:-1] = u[:-2] * u[2:] - 0.3 * v[1:-1]
        u, v = v, u
    return u @ u + v.sum()


@gradient_cases((sample(5), 3), (sample(7), 4))
def test_a_new_buffer_on_each_trip(u, steps):
    for _ in range(steps):
        new = np.zeros_like(u)
        new[1:] = np.sin(u[:-1]) * u[1:]
        new[0] = 0.5
        u = new
    return u @ u


@gradient_cases((sample(5), 0), (sample(5), 1), (sample(6), 2))
def test_which_array_is_written_depends_on_the_path(x, which):
    a, b = x * 2, np.sin(x)
    target = a[:2] if which == 0 else b[::-2][:2] if which == 1 else a[which : which + 2]
    target *= x[:2]
    return a @ b


@gradient_cases((sample(4), 5))
def test_an_alias_that_sees_later_writes(x, steps):
    x = x.copy()
    kept = x
    for k in range(steps):
        if k == 2:
            x = x + 1
        x *= np.cos(kept)
    return kept @ x


def butterflies(x):
    if len(x) > 1:
        even, odd = x[::2], x[1::2]
        butterflies(even)
        butterflies(odd)
        even += odd * odd
        odd *= np.sin(even)


@gradient_cases((sample(8),), (sample(4),))
def test_recursion_that_writes_views(x):
    y = x.copy()
    butterflies(y)
    return y @ x


@gradient_cases((sample(4), sample(5, seed=1), np.array([0, 2, 2, -1, 0])))
def test_repeated_indices(x, v, at):
    y = x.copy()
    y[at] = v * x[at]
    np.add.at(y, at, v * v)
    y[y > 0.9] *= x[0]
    return np.sum(y[at] ** 2) + y[1]


@gradient_cases((sample(4), np.array([3, 1, 1])))
def test_indices_that_are_written_later(x, at):
    total = 0.0
    for _ in range(len(at)):
        total += np.sum(x[at] ** 2 * at)
        at[:] = (at + 1) % 4
    return total


@gradient_cases((sample(3), np.zeros(3, np.int64), 4))
def test_a_workspace_of_the_callers(x, counts, steps):
    history = np.empty((steps, 3))
    for k in range(steps):
        x = np.tanh(x[::-1] + x * counts)
        history[k] = x
        counts[k % 3] += 1
    return np.sum(history[1:] * history[:-1])


@gradient_cases((sample(4, 4),), (sample(5, 3),))
def test_flattening_a_window_that_is_written_between(x):
    x, total = x.copy(), 0.0
    for _ in range(len(x)):
        total += np.sum(np.cumsum(x[1:, 1:]) ** 2) / 50
        x[1:] *= x[0]
    return total


@gradient_cases((np.array(0.4), 3))
def test_arrays_of_no_axes(x, steps):
    y = np.array(x * 2)
    for _ in range(steps):
        y[()] = y * x + 1
        x = np.array(np.sin(y))
    return y


def test_shifted_windows_of_a_large_array():
    def function(u):
        v = u * u
        for _ in range(2):
            centre = v[1:-1, 2:]
            v[1:-1, 2:] = (v[2:, 2:] + v[:-2, 1:-1] + v[1:-1, :-2]) * centre + centre * (1 - centre * centre)
        return np.sin(v[3:] + v[1:-2] + v[:-3] + u[2:-1]).sum()

    gradient = af.grad(function)
    for u in sample(70, 72), sample(5, 4), sample(3, 2):
        direction = sample(*u.shape, seed=1)
        assert np.sum(gradient(u) * direction) == pytest.approx(slope(function, (u,), 0, direction, 1e-5), rel=1e-7)


def test_a_cholesky_factor_of_several_blocks():
    def function(x):
        a = x @ np.conj(x.mT + 1j * x) + np.eye(x.shape[-1]) * 9000
        return np.abs(np.linalg.cholesky(a, upper=True) + 1).sum()

    x, direction = sample(2, 150, 150), sample(2, 150, 150, seed=1)
    found = np.sum(af.grad(af.jit(function, backend="reference"))(x) * direction)
    assert found == pytest.approx(slope(function, (x,), 0, direction), rel=1e-6)

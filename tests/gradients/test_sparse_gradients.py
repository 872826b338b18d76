"""Gradients through sparse matrices, by the dense factor and by the entries."""

import numpy as np
import pytest
import scipy.sparse as sp
from differences import check_gradient, check_second_gradient, sample, weighted
from oracle import MODES
from sparse_matrices import matrix

import anfray as af


def call(cls, rows, columns, unused=0):
    a = matrix(np.random.default_rng(rows), (rows, columns), cls, per_line=2)
    data, indices = np.pad(a.data, (0, unused)), np.pad(a.indices, (0, unused))
    return data, sample(columns), sample(columns, 2), indices, a.indptr, a.shape


@pytest.mark.parametrize("cls", [sp.csr_array, sp.csc_matrix])
def test_by_the_entries_and_the_factors(cls):
    def loss(data, x, xs, indices, indptr, shape):
        a = cls((data, indices, indptr), shape=shape)
        return weighted((np.sin(a @ x) @ a, np.sin(a @ xs), (2 * a).diagonal() ** 2))

    check_gradient(loss, call(cls, 4, 3), call(cls, 3, 5, unused=2), modes=MODES[::2])
    check_second_gradient(loss, call(cls, 4, 3))


def test_complex_entries_and_factors():
    def loss(data, x, xs, indices, indptr, shape):
        return weighted(sp.csr_array((np.exp(1j * data), indices, indptr), shape=shape) @ (x + 1j * xs[:, 0]))

    check_gradient(loss, call(sp.csr_array, 4, 3), modes=MODES[::2])


def test_through_a_loop_that_writes_the_entries():
    a = matrix(np.random.default_rng(0), (4, 4))

    def loss(data, x, a):
        a = a.copy()
        a.data[:] = data
        for _ in range(3):
            x = np.tanh(a @ x)
            a *= 0.9
        return x.sum()

    expected = np.transpose(
        [[(loss(a.data + d, sample(4), a) - loss(a.data - d, sample(4), a)) / 2e-6] for d in 1e-6 * np.eye(a.nnz)]
    )[0]
    np.testing.assert_allclose(af.grad(loss)(a.data, sample(4), a), expected, rtol=1e-6, atol=1e-9)


def test_least_squares_with_the_callers_matrix():
    a, x = matrix(np.random.default_rng(1), (7, 5), dtype="int8"), sample(5)
    gradient = af.grad(lambda x, a: np.sum((a @ x - 1) ** 2))
    np.testing.assert_allclose(gradient(x, a), 2 * ((a @ x - 1) @ a), rtol=1e-13)


def test_stop_gradient_covers_a_matrix():
    a, x = matrix(np.random.default_rng(2), (3, 3)), sample(3)
    gradient = af.grad(lambda s: np.sum(af.stop_gradient(s * a) @ x) + s)
    assert gradient(2.0) == 1.0

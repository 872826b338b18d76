"""A value that is dropped, or multiplied by a fixed zero, has no say in a gradient."""

import numpy as np
import pytest
import scipy.sparse
import scipy.special
from differences import REFERENCE, check_gradient, check_second_gradient, sample

import anfray as af


def present(values):
    return (np.where(np.isfinite(values), values, 0) ** 2).sum()


def products(w, x):
    square = np.outer(w, w**2)
    total = present(x @ w) + present(w @ x.T) + present(x @ square) + present(square @ x.T)
    for row in x:
        if not np.isnan(y := row @ w) and not np.isinf(y):
            total += y
    return total + present(np.einsum("ij,j", x[None][0], w)) + present(x[:, None] @ square)


def others(w, x):
    stack = x[:, :, None] * x[:, None] * w[0] + np.diag(w)
    solved = (
        np.linalg.solve(stack, w),
        np.linalg.inv(stack),
        np.linalg.slogdet(stack)[1],
        np.linalg.solve(np.diag(w), x.T),
    )
    reduced = np.abs(x - w), (x * w).prod(1), np.convolve(x.ravel(), w), scipy.special.erf(x * w)
    total = present(np.interp(x[:, 0] * w[0], [0, 1], w)) + present(scipy.special.logsumexp(x * w, 1))
    return total + sum([present(each) for each in (*solved, *reduced)])


@pytest.mark.parametrize(("function", "modes"), [(products, [{}, *REFERENCE]), (others, REFERENCE)])
def test_rows_that_are_dropped(function, modes):
    x = sample(4, 2)
    x[1, 0], x[2, 1] = np.nan, np.inf if function is products else np.nan
    check_gradient(lambda w: function(w, x), (sample(2),), modes=modes)


def test_a_dropped_row_of_a_sparse_product():
    matrix = scipy.sparse.csr_array([[1, 2], [np.nan, 1], [0, 3]])
    check_gradient(lambda w: present(matrix @ w), (sample(2),), modes=REFERENCE)


def test_a_singular_matrix_that_is_dropped():
    def function(w):
        return present(np.linalg.slogdet(np.stack([np.diag(w), np.outer(w, [0, 0])]))[1])

    check_gradient(function, (sample(2),), modes=REFERENCE)


def from_time_zero(p):
    t = np.array([0, 0.5, 1])
    curves = np.sqrt(p[0] * t), (t / p[0]) ** p[1], np.sqrt(t * p[0] * p[1] / p[2]), np.sqrt(1 - t ** p[0])
    spread = np.sqrt(p[0] ** 2 * (1 - np.exp(-2 * p[1] * t)) / (2 * p[1])), np.sqrt(np.outer(t, [1, 2, 3]) @ p)
    total = sum([each.sum() for each in (*curves, *spread)])
    for time in t:
        total += (float(p[2]) * float(time)) ** 0.5
    return total


def test_fixed_zeros():
    check_gradient(from_time_zero, (sample(3),), modes=[{}])
    check_second_gradient(from_time_zero, (sample(3),))


def test_other_singular_points_stay_nan():
    def gradient(function, *args):
        return af.grad(af.jit(function, backend="reference"), tuple(range(len(args))))(*args)

    assert np.isnan(gradient(lambda x: np.sqrt(x * x), 0.0)[0])
    assert np.isnan(gradient(lambda d, t: np.sqrt(d * t), 2.0, 0.0)[0])
    x = np.array([[1.0, 2], [np.nan, 1]])
    np.testing.assert_array_equal(gradient(lambda w: (x @ w).sum(), sample(2))[0], [np.nan, 3])

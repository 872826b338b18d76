"""The gradients of solvers, determinants and Cholesky factors, against finite differences."""

import numpy as np
import pytest
import scipy.linalg
from differences import check_gradient, check_second_gradient, sample, weighted

NATIVE = [{}]


def matrices(*shape):
    """Neither symmetric nor near to singular, and positive definite by either triangle."""
    return sample(*shape) + shape[-1] * np.eye(shape[-1])


def of_square(a):
    factors = np.linalg.cholesky(a), np.linalg.cholesky(a, upper=True)
    return np.linalg.inv(a), np.linalg.det(a) / 100, tuple(np.linalg.slogdet(a)), factors


def solved(a, b):
    return weighted(np.linalg.solve(a, b))


def triangular(a, b):
    solve = scipy.linalg.solve_triangular
    return solve(a, b), solve(a, b, trans="C", lower=True, unit_diagonal=True), scipy.linalg.cho_solve((a, False), b)


@pytest.mark.parametrize("shapes", [[(3, 3), (5, 5)], [(2, 2, 2), (1, 3, 3)]], ids=str)
def test_functions_of_a_matrix(shapes):
    check_gradient(lambda a: weighted(of_square(a)), *((matrices(*shape),) for shape in shapes), modes=NATIVE)


@pytest.mark.parametrize(
    "shapes",
    [
        [((3, 3), (3,)), ((5, 5), (5,))],
        [((2, 3, 3), (3,))],
        [((2, 2), (3, 2, 4))],
        [((2, 1, 2, 2), (3, 2, 1)), ((1, 2, 3, 3), (1, 3, 2))],
    ],
    ids=str,
)
def test_solve(shapes):
    check_gradient(solved, *((matrices(*a), sample(*b)) for a, b in shapes), modes=NATIVE)


@pytest.mark.parametrize("columns", [(), (2,)], ids=str)
def test_triangular_solves(columns):
    calls = ((matrices(n, n), sample(n, *columns)) for n in (3, 5))
    check_gradient(lambda a, b: weighted(triangular(a, b)), *calls, modes=NATIVE)


def test_scipys_factors():
    def function(a):
        return weighted((scipy.linalg.cholesky(a, lower=True), scipy.linalg.cho_factor(a)[0]))

    check_gradient(function, (matrices(3, 3),))


def test_complex_matrices():
    def function(x, y, b):
        a, b = x + 1j * y, b * (1 - 2j)
        return weighted((of_square(a), of_square(np.stack([a, a.T])), np.linalg.solve(a, b), triangular(a, b)))

    check_gradient(function, (matrices(3, 3), sample(3, 3, seed=1), sample(3)), modes=NATIVE)


def test_second_gradients():
    check_second_gradient(
        lambda a, b: weighted((of_square(a), solved(a, b), triangular(a, b))), (matrices(2, 2), sample(2))
    )


def test_in_a_loop():
    def likelihood(p, observations):
        total = 0.0
        for y in observations:
            total += y @ np.linalg.solve(p, y) + np.linalg.slogdet(p).logabsdet
            p = np.linalg.inv(p) + np.outer(y, y)
        return total

    check_gradient(likelihood, (matrices(2, 2), sample(3, 2)), (matrices(5, 5), sample(2, 5)), modes=NATIVE)

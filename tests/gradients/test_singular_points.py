"""Where a derivative is infinite or undefined, a gradient is right or NaN, even if the adjoint happens to be zero."""

import math

import numpy as np
import pytest
import scipy.special
from differences import REFERENCE, check_gradient, check_second_gradient, sample, weighted

import anfray as af

KEPT = np.array([False, True, True])


def gradient(function, x, backend="reference"):
    return af.grad(af.jit(function, backend=backend))(x)


def written(x):
    roots = np.zeros(3)
    for i in range(3):
        roots[i] = math.sqrt(x[i])
    return (roots[1:] ** 2).sum()


def in_turns(x):
    new, old = np.sqrt(x), np.zeros(3)
    for _ in range(int(x[2]) + 1):
        old[:] = new
        new, old = old, new
    return (new[1:] ** 2).sum()


def listed(x):
    roots = []
    while len(roots) < 3 * x[2]:
        roots.append(np.sqrt(x[len(roots)]))
    return (np.array(roots)[1:] ** 2).sum()


def chosen(x):
    total = 0.0
    for i, root in enumerate(np.sqrt(x)):
        if i:
            total += root * root
    return total


def squares_from(roots, i):
    return 0.0 if i >= len(roots) else roots[i] ** 2 + squares_from(roots, i + 1)


# Each is `x[1] + x[2]`, by way of a singularity at 0, which `x[0]` also passes.
DETOURS = {
    "where": lambda x: np.where(KEPT, np.sqrt(x) ** 2, 0).sum(),
    "slice": lambda x: (np.cbrt(x)[1:] ** 3).sum(),
    "index": lambda x: ((x**0.25)[[2, 1]] ** 4).sum(),
    "fixed zero": lambda x: (np.exp(np.log(x)) * KEPT).sum(),
    "chosen zero": lambda x: (np.sqrt(x) * np.where(KEPT, np.sqrt(x), 0)).sum(),
    "product": lambda x: ((np.eye(3)[1:] @ np.sqrt(x)) ** 2).sum(),
    "dot": lambda x: np.sqrt(x)[1:] @ np.sqrt(x)[1:],
    "pole": lambda x: (1 / (1 / x))[1:].sum(),
    "library": lambda x: scipy.special.expit(scipy.special.logit(x / 2))[1:].sum() * 2,
    "transform": lambda x: (np.fft.ifft(np.fft.fft(np.sqrt(x)[1:])).real ** 2).sum(),
    "recursion": lambda x: squares_from(np.sqrt(x), int(x[2])),
} | {function.__name__: function for function in (written, in_turns, listed, chosen)}


@pytest.mark.parametrize(("name", "backend"), [(name, "reference") for name in DETOURS] + [("written", "native")])
def test_only_what_is_dropped_has_no_say(name, backend):
    np.testing.assert_allclose(gradient(DETOURS[name], np.array([0.0, 0, 1]), backend), [0, np.nan, 1])


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.sqrt(x) ** 2,
        lambda x: np.exp(np.sqrt(x)) - np.sqrt(x),
        lambda x: np.cos(np.arccos(1 - x)),
        lambda x: np.hypot(x, 0) * np.cos(np.arctan2(0, x)),
        lambda x: np.sqrt((x + 1) ** 2 - 1) ** 2,
    ],
)
def test_a_derivative_that_is_not_zero_is_not_given_as_zero(function):
    assert np.isnan(gradient(function, 0.0))


def test_the_determinant_of_a_singular_matrix_by_its_logarithm():
    with pytest.raises(np.linalg.LinAlgError):
        gradient(lambda a: np.exp(np.linalg.slogdet(a)[1]), np.diag([1.0, 0]))


def by_eigenvalues(a, function=np.log):
    values, vectors = np.linalg.eigh(a)
    return vectors * function(values) @ vectors.T


def by_diagonal(a):
    vectors = np.linalg.eigh(a)[1]
    return vectors @ np.diag(np.sqrt(np.linalg.eigvalsh(a))) @ vectors.T


def by_singular_values(a, function=np.log):
    u, s, vh = np.linalg.svd(a, False)
    return u * function(s) @ vh


@pytest.mark.parametrize(
    ("function", "a"),
    [
        (by_eigenvalues, np.eye(2)),
        (by_diagonal, np.eye(2)),
        (by_singular_values, np.eye(2)),
        (lambda a: by_singular_values(a, np.positive)[::-1], np.eye(3, 2) * [1, 0]),
        (af.grad(lambda a: ((np.linalg.eigvalsh(a) - 1) ** 2).sum()), np.eye(2)),
    ],
)
def test_vectors_that_have_no_derivative(function, a):
    assert np.isnan(gradient(lambda a: function(a)[0, 1] + function(a)[1, 0], a)).any()


def test_tied_vectors_that_are_clipped_away():
    def positive_part(a):
        return weighted(by_eigenvalues(a, lambda values: np.maximum(values, 0)))

    check_gradient(positive_part, (np.diag([-1.0, -1, 2]),), modes=REFERENCE)


def test_minima_and_overflows_keep_their_gradients():
    def function(x):
        distances = np.sqrt(((x[:, None] - x) ** 2).sum(-1))
        lengths = np.linalg.norm(x[0] - x[1]) ** 2 + np.std(x[:2, 0]) ** 2 + np.exp(-(distances**2)).sum()
        return lengths + (1 / (1 + x * np.exp(1e4 * x))).sum() + np.exp(-x / np.zeros(2)).sum()

    check_gradient(function, (sample(2, 2)[[0, 0, 1]],), modes=REFERENCE)


def test_second_gradients_of_what_is_dropped():
    def function(x):
        zero = x - af.stop_gradient(x) * ~KEPT
        return ((x * np.sqrt(zero) + zero**1.5)[1:] ** 2).sum()

    check_second_gradient(function, (sample(3),))

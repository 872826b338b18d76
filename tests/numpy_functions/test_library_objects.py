"""Objects of NumPy's and SciPy's, such as splines, and sparse matrices but for a few uses. Python works on them."""

import numpy as np
import pytest
import scipy.interpolate
import scipy.optimize
import scipy.sparse
import scipy.sparse.linalg
import scipy.stats
from oracle import cases, front_end_cases, refused
from scipy.stats import norm

import anfray as af

pytestmark = pytest.mark.filterwarnings("ignore::anfray.PerformanceWarning", "ignore:Changing the sparsity")

V = np.array([3.0, -1.0, 4.0, 1.5])
pytestmark = pytest.mark.with_python


def laplacian(size):
    return scipy.sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(size, size)).tocsr()


@cases((V, 3), (np.arange(20.0), 2), modes=[{"strict": False}])
def test_a_sparse_matrix_that_is_made_inside(b, steps):
    a = laplacian(len(b))
    x = b.copy()
    for _ in range(steps):
        a *= 0.5
        x += a.T @ x
    a.data[0] = 7
    return x, a[0, 0], a.shape, a.nnz, scipy.sparse.linalg.spsolve(a, b)


@cases((np.arange(1.0, 5), np.array([0, 2, 1, 2]), np.array([0, 2, 3, 4])), modes=[{"strict": False}])
def test_arrays_that_only_make_sense_together(data, indices, indptr):
    return scipy.sparse.csr_array((data, indices, indptr)) @ data[:3]


@cases((V,), modes=[{"strict": False}])
def test_other_objects(v):
    statistic, p = test = scipy.stats.ttest_1samp(v, 0)
    best = scipy.optimize.linprog(v, bounds=(0, 1))
    return (
        (statistic, p, test.df),
        best.x if best.success else None,
        scipy.interpolate.CubicSpline(np.arange(4), v).derivative()(1.5),
        scipy.stats.norm(0, 2).pdf(v),
        (np.poly1d(v) * 2)(2.0),
    )


def test_the_callers_object_is_not_stale():
    a, spline = laplacian(2000), scipy.interpolate.CubicSpline(np.arange(4), V)

    def smooth(x):
        for _ in range(3):
            x = x - 0.25 * (a @ x)
        return x + spline(1.5)

    compiled, x = af.jit(smooth), np.sin(np.arange(2000.0))
    for _ in range(2):
        np.testing.assert_array_equal(compiled(x), smooth(x))
        a.data *= 2
        spline.c[0] += 1


@pytest.mark.parametrize("layout", ["csr", "dok", "lil"])
def test_the_callers_object_is_changed(layout):
    def add_a_corner(a):
        a[0, 3] = 1
        return a.nnz

    a = laplacian(4).asformat(layout)
    assert af.jit(add_a_corner)(a) == a.nnz == 11


@pytest.mark.parametrize(
    "held", [laplacian(4).tocoo(), scipy.interpolate.CubicSpline(np.arange(4), V), np.poly1d(V), scipy.stats.norm(0, 2)]
)
def test_any_use_of_the_callers_object_is_left_to_python(held):
    def multiply(x):
        return x * held  # here

    def look(x):
        return x * len(held.__doc__)  # here

    def hand_on(x):
        return np.median(held)  # here

    for function in multiply, look, hand_on:
        refused(function, V, match=f"a {type(held).__name__} cannot be used")


def test_an_object_that_is_not_used_does_no_harm():
    np.testing.assert_array_equal(af.jit(lambda matrix, x: 2 * x, strict=True)(laplacian(3), V), 2 * V)


@front_end_cases((V, 2))
def test_the_distributions_of_scipy_stats(v, n):
    density = norm.pdf
    return norm.cdf(v), density(0.5, loc=n), scipy.stats.gamma.logpdf(abs(v), n), scipy.stats.poisson.pmf(n, 1.5)


@front_end_cases((V, 5), (V[:0], 0))
def test_strings_that_a_library_makes(v, n):
    digits = np.binary_repr(n)
    return np.array2string(v, precision=1) + "!", digits[0], digits[::-1], bool(digits[1:]), digits == "101"


@front_end_cases((3,))
def test_the_parts_of_a_generator(seed):
    rng = np.random.default_rng(np.random.SeedSequence(seed))
    first, second = rng.spawn(2)
    ahead = np.random.Generator(rng.bit_generator.jumped())
    return first.random(), second.random(), ahead.random(), isinstance(rng.bit_generator, np.random.PCG64)

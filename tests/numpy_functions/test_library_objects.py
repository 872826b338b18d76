"""Objects of NumPy's and SciPy's, such as sparse matrices and splines: the caller's, and those that calls make."""

import numpy as np
import pytest
import scipy.interpolate
import scipy.optimize
import scipy.sparse
import scipy.sparse.linalg
import scipy.stats
from oracle import cases, front_end_cases

import anfray as af

V = np.array([3.0, -1.0, 4.0, 1.5])


def laplacian(size):
    return scipy.sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(size, size)).tocsr()


@cases((V, 3), (np.arange(20.0), 2))
def test_a_sparse_matrix_that_is_made_inside(b, steps):
    a = laplacian(len(b))
    x = b.copy()
    for _ in range(steps):
        a *= 0.5
        x += a.T @ x
    a.data[0] = 7
    return x, a[0, 0], a.shape, a.nnz, scipy.sparse.linalg.spsolve(a, b)


@front_end_cases((V,))
def test_other_objects(v):
    statistic, p = test = scipy.stats.ttest_1samp(v, 0)
    best = scipy.optimize.linprog(v, bounds=(0, 1))
    return (
        (statistic, p, test.df),
        best.x if best.success else None,
        scipy.interpolate.CubicSpline(np.arange(4), v).derivative()(1.5),
        scipy.stats.norm(0, 2).pdf(v),
        (np.poly1d(v) * 2)(2.0),
        np.array2string(v, precision=1) + "!",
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


@pytest.mark.parametrize("layout", ["dok", "lil"])
def test_an_object_that_keeps_its_data_in_dicts_or_lists_is_not_stale(layout):
    a = laplacian(4).asformat(layout)
    count = af.jit(lambda: a.nnz)
    assert count() == 10
    a[0, 3] = 1
    assert count() == 11


def test_the_callers_object_is_not_changed():
    def double(a):
        a *= 2

    with pytest.raises(af.CompileError, match="changes the state"):
        af.jit(double)(laplacian(3))

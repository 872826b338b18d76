"""`jacobian` and `hessian`."""

import numpy as np
import pytest
import scipy.optimize
from differences import differences, sample
from oracle import refused

import anfray as af


def orbit(x, rate):
    path = np.zeros((3, len(x)))
    for step in range(3):
        x = np.sin(x * rate) + x[::-1] * x[0]
        path[step] = np.fft.irfft(np.fft.rfft(x) ** 2, len(x)) if x[0] > 0.9 else x
    return path


def test_the_results_axes_come_first():
    jacobian = af.jacobian(orbit, (0, 1))
    for x in sample(2), sample(2, seed=1) / 2:
        by_x, by_rate = jacobian(x, 0.7)
        for index in np.ndindex(3, len(x)):
            for position, found in enumerate((by_x[index], by_rate[index])):
                expected = differences(lambda *args: orbit(*args)[index], (x, 0.7), position)  # noqa: B023
                np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-8, strict=True)


def test_structures_and_aux():
    def function(p):
        print("once")
        return {"pair": p["v"] * p["k"], "total": p["v"].sum()}, 7

    p = {"v": np.array([1, 2], np.float32), "k": 3.0}
    found, aux = af.jacobian(af.jit(function, backend="reference"), has_aux=True)(p)
    np.testing.assert_array_equal(found["pair"]["v"], np.diag([3, 3]).astype(np.float32), strict=True)
    assert (found["pair"]["k"].tolist(), found["total"]["v"].tolist(), found["total"]["k"]) == ([1, 2], [1, 1], 0)
    assert aux == 7


def test_the_function_runs_once(capsys):
    def function(x, generator):
        print("once")
        return x * generator.normal(size=3)

    found = af.jacobian(af.jit(function, backend="reference"))(sample(3), np.random.default_rng(0))
    np.testing.assert_array_equal(found, np.diag(np.random.default_rng(0).normal(size=3)))
    assert capsys.readouterr().out == "once\n"


def rosenbrock(x):
    total = 0.0
    for i in range(len(x) - 1):
        total += 100 * (x[i + 1] - x[i] ** 2) ** 2 + (1 - x[i]) ** 2
    return total


def test_a_hessian_and_its_product_with_a_vector():
    @af.jit(strict=True)
    def both(x, v):
        return af.hessian(rosenbrock)(x), af.grad(lambda x: af.grad(rosenbrock)(x) @ v)(x)

    x, v = sample(4), sample(4, seed=1)
    hessian, product = both(x, v)
    np.testing.assert_allclose(hessian, scipy.optimize.rosen_hess(x), strict=True)
    np.testing.assert_allclose(product, hessian @ v)


def test_a_hessian_by_several_arguments():
    found = af.hessian(af.jit(lambda x, y: x**3 * y.sum(), backend="reference"), (0, 1))(2.0, np.ones(2))
    assert [[np.asarray(each).tolist() for each in row] for row in found] == [[24, [12, 12]], [[12, 12], [[0, 0]] * 2]]


def test_one_element_does_not_spoil_the_others():
    found = af.jacobian(af.jit(lambda x: np.sqrt(x), backend="reference"))(np.array([0.0, 4]))
    assert found.tolist() == [[np.inf, 0], [0, 0.25]]


def test_results_must_be_real():
    def function(x):
        return af.jacobian(lambda v: v * 1j)(x)  # here

    refused(function, sample(3), match="not an array of complex128")
    with pytest.raises(TypeError, match="of a function"):
        af.hessian(3)

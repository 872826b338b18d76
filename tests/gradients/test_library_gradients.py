"""The gradients of the library's functions, against finite differences of the library itself."""

import numpy as np
import pytest
import scipy.linalg
from differences import check_gradient, sample, slope, weighted
from library_cases import GROUPS, SCOPE, cases_in, operands
from numpy_functions.against_numpy import define

import anfray as af

EVERY = tuple(range(len(operands())))


def loss_of(cases):
    results = define(
        f"def f({', '.join(operands())}):\n    return (\n" + "".join(f"{x},\n" for x in cases) + ")", **SCOPE
    )
    return lambda *args: (lambda found: (weighted(found), found))(results(*args))


def outline(value):
    return (
        list(map(outline, value)) if isinstance(value, tuple) else (type(value), np.shape(value), np.result_type(value))
    )


def check_slopes(gradients, function, tolerance):
    for position, gradient in enumerate(gradients):
        direction = np.random.default_rng(position).normal(size=np.shape(gradient))
        expected = slope(function, tuple(operands().values()), position, direction, 1e-5)
        assert np.sum(gradient * direction) == pytest.approx(expected, rel=tolerance, abs=tolerance)


@pytest.mark.parametrize(
    ("group", "dtype"),
    [(group, "float64") for group in GROUPS] + [(x, "float32") for x in ("factors", "fourier")],
)
def test_values_and_gradients(group, dtype):
    loss, args = loss_of(cases_in(group)), tuple(operands(dtype).values())
    backend = "native" if group == "sparse" else "reference"
    (value, results), gradients = af.value_and_grad(af.jit(loss, backend=backend), EVERY, has_aux=True)(*args)
    tolerance = 1e-6 if dtype == "float64" else 2e-3
    assert value == pytest.approx(loss(*args)[0], rel=tolerance**2)
    assert outline(results) == outline(loss(*args)[1])
    check_slopes(gradients, lambda *args: loss(*args)[0], tolerance)


def test_second_gradients():
    cases = (
        "la.eigh(a)[1]; la.lstsq(t, v[:4])[0]; la.svdvals(t); la.qr(t)[0]; la.pinv(t); sl.expm(a); np.fft.rfft(v) ** 2"
    )
    loss = loss_of(
        [*cases.split("; "), "sf.gammaln(u)", "st.norm.cdf(x)", "sf.logsumexp(u)", "spsolve(PATTERN * x, u)"]
    )

    def of_gradient(*args):
        return weighted(af.grad(loss, EVERY, has_aux=True)(*args)[0])

    compiled = af.jit(of_gradient, backend="reference")
    check_slopes(af.grad(compiled, EVERY)(*operands().values()), compiled, 1e-6)


def test_repeated_eigenvalues():
    def symmetric_functions(a):
        values = np.linalg.eigh(a)[0]
        return np.log(values).sum() + (np.linalg.eigvalsh(a) ** 3).sum() + np.exp(np.linalg.svd(a)[1]).sum()

    def of_separate_parts(a):
        values, vectors = np.linalg.eigh(a)
        return values.prod() * weighted(vectors[:, 2] ** 2) + weighted(np.linalg.svd(a)[0][:, 0] ** 2)

    turn = np.linalg.qr(sample(3, 3))[0]
    tied, reference = turn * [2, 2, 5] @ turn.T, [{"backend": "reference"}]
    check_gradient(symmetric_functions, (tied,), (np.eye(3),), modes=reference)
    check_gradient(of_separate_parts, (tied,), modes=reference)


def test_what_a_stand_in_does_not_cover_is_refused_only_on_the_path():
    def loss(x, data):
        return (
            x * np.quantile(data, 0.5, method="hazen") + scipy.linalg.qr(np.outer(data, data), pivoting=True)[1][0, 0]
        )

    data = sample(3)
    assert af.grad(af.jit(loss, backend="reference"))(2.0, data) == np.median(data)
    with pytest.raises(af.CompileError, match="quantile has no rule"):
        af.grad(loss, 1)(2.0, data)


def test_errors_are_the_librarys():
    def loss(x, generator):
        return generator.normal(0, x) + np.quantile(np.arange(3.0), x)

    gradient = af.grad(af.jit(loss, backend="reference"))
    with pytest.raises(ValueError, match="scale < 0"):
        gradient(-1.0, np.random.default_rng(0))
    with pytest.raises(ValueError, match="Quantiles must be"):
        gradient(2.0, np.random.default_rng(0))

"""Fourier transforms, solvers and sparse products stay on the card, and give NumPy's answers and errors."""

import numpy as np
import pytest
import scipy.fft
import scipy.linalg
import scipy.sparse as sp
from numpy_functions.test_solvers import compare, definite, everything, numbers, problem, regular
from numpy_functions.test_sparse_products import spoiled
from sparse_matrices import agree, matrix
from sparse_matrices import numbers as factors

import anfray as af

pytestmark = pytest.mark.gpu

SIDE = 66  # Smaller matrices are left to NumPy.


@pytest.fixture
def in_python(monkeypatch):
    """The names of the steps that the card has handed to NumPy."""
    from anfray.backends.gpu import runner

    names, run_step = [], runner.run_step

    def noted(step, args, context):
        names.append(step.op.title_with(step.attrs))
        return run_step(step, args, context)

    monkeypatch.setattr(runner, "run_step", noted)
    return names


def on_card(function, *args):
    compiled = af.jit(function, target="GPU", strict=True)
    plan = compiled.explain(*args)
    assert [segment.device for segment in plan.segments] == ["GPU:0"] and not plan.numpy_calls, plan
    return compiled


def transforms(x):
    fft, real = np.fft, x.real
    of_one_axis = fft.fft(x), fft.ifft(x, 9, 0, "ortho"), fft.rfft(real, n=50, axis=1), fft.irfft(x, norm="forward")
    of_several = fft.fft2(x), fft.ifftn(x, (5, 30), (2, 0)), fft.rfftn(real), fft.rfft2(real, axes=(1, 0))
    inverses = fft.irfft(x, 7, 1), fft.irfft2(x, norm="ortho"), fft.irfftn(x, s=(30, 9), axes=(1, 0))
    return of_one_axis, of_several, inverses, scipy.fft.fft(x, axis=0), scipy.fft.irfft2(x), scipy.fft.rfftn(real)


@pytest.mark.parametrize(
    ("dtype", "axes"), [("c16", (0, 1, 2)), ("c8", (1, 2, 0)), ("f4", (2, 1, 0)), ("i2", (0, 1, 2))]
)
def test_fourier_transforms(in_python, dtype, axes):
    x = numbers(np.random.default_rng(0), (14, 17, 20), dtype).transpose(axes)[::-1]
    assert compare(on_card(transforms, x), transforms, x) is None and not in_python


def test_a_saved_programs_transforms_stay_on_the_card(in_python, tmp_path):
    def round_trip(x):
        return scipy.fft.irfft(np.fft.rfft(x))

    x = numbers(np.random.default_rng(9), 9000)
    on_card(round_trip, x).compile(x).save(tmp_path / "program.anfray")
    loaded = af.load(tmp_path / "program.anfray")
    assert [segment.device for segment in loaded.explain(x).segments] == ["GPU:0"]
    assert compare(loaded, round_trip, x) is None and not in_python


def spectrum(x, n, axis):
    return np.fft.rfft(x, n, axis)


def test_odd_signals_and_options_are_left_to_numpy(in_python):
    x = numbers(np.random.default_rng(1), (3, 2000), "f4")
    compiled, tiny, infinite = on_card(spectrum, x, 2000, 1), x.copy(), x.copy()
    tiny[1] *= 1e-42
    infinite[2, 7] = np.inf
    for args in (tiny, 2000, 1), (infinite, 2000, 1), (x, 1, 1), (x[:0], 2000, 1), (x[:, :9], 9, 1):
        with np.errstate(all="ignore"):
            assert compare(compiled, spectrum, *args, exactly=True) is None
    assert isinstance(compare(compiled, spectrum, x, 0, 1), ValueError)
    assert isinstance(compare(compiled, spectrum, x, 8, 2), IndexError)
    assert len(in_python) == 7


def solutions(a, b):
    return np.linalg.solve(a, b), np.linalg.inv(a), np.linalg.det(a / 1000), np.linalg.slogdet(a)


@pytest.mark.parametrize(
    ("stack", "side", "sides", "dtype"),
    [
        ((), SIDE, (SIDE,), "f8"),
        ((), SIDE, (2, SIDE, 3), "c16"),
        ((20, 30), 3, (3,), "f4"),
        ((50, 1), 10, (2, 10, 4), "c8"),
    ],
)
def test_solvers(in_python, stack, side, sides, dtype):
    rng = np.random.default_rng(2)
    a, b = regular(rng, (*stack, side, side), dtype).mT, numbers(rng, sides, dtype)
    before = a.copy(), b.copy()
    assert compare(on_card(solutions, a, b), solutions, a, b) is None and not in_python
    assert all(map(np.array_equal, (a, b), before))


def factored(s, stack, b):
    own = np.linalg.cholesky(s), np.linalg.cholesky(stack, upper=True), np.linalg.eigvalsh(s, "U")
    factor = scipy.linalg.cho_factor(s)
    substituted = scipy.linalg.solve_triangular(s / 1000, b * 1j, "T", unit_diagonal=True)
    return own, np.linalg.eigvalsh(s), factor[0], scipy.linalg.cho_solve(factor, b[:, 0]), substituted


def test_factors_read_one_triangle(in_python):
    rng = np.random.default_rng(3)
    args = definite(rng, (SIDE, SIDE)), definite(rng, (2, 30, 9, 9)), numbers(rng, (SIDE, 3))
    assert compare(on_card(factored, *args), factored, *args) is None and not in_python


def one_of(a, b, which):
    if which < 2:
        return np.linalg.inv(a) if which else np.linalg.solve(a, b)
    return np.linalg.cholesky(a) if which == 2 else np.linalg.eigvalsh(a) if which == 3 else np.linalg.det(a) * b


def test_singular_and_odd_matrices_are_left_to_numpy():
    rng = np.random.default_rng(4)
    a, b = definite(rng, (SIDE, SIDE)), np.ones(SIDE)
    compiled, twins, hollow, infinite = on_card(one_of, a, b, 0), np.eye(SIDE), a.copy(), a.copy()
    twins[:2, :2], hollow[5], hollow[:, 5], infinite[9, 3] = 1, 0, 0, np.inf
    for which in range(3):
        for singular in twins, hollow:
            assert isinstance(compare(compiled, one_of, singular, b, which), np.linalg.LinAlgError)
    assert not compiled(twins, b, 4).any()
    with np.errstate(all="ignore"):
        for which in range(5):
            for odd in infinite, a * np.nan, a * 1e-310, a[1:], a[:0, :0]:
                compare(compiled, one_of, odd, b[: len(odd)], which, exactly=True)
    assert isinstance(compare(compiled, one_of, a, b[1:], 0), ValueError)


def test_tiny_matrices_are_solved_in_the_kernel(in_python):
    compiled, args = af.jit(everything, target="GPU", strict=True), problem(np.random.default_rng(5), 3)
    assert compare(compiled, everything, *args) is None and in_python == ["eigvalsh"]
    assert isinstance(compare(compiled, everything, np.ones((3, 3)), *args[1:]), np.linalg.LinAlgError)


def diffused(u, kernel, steps):
    for _ in range(steps):
        u = np.tanh(np.fft.irfft2(np.fft.rfft2(u) * 0.5))
        u = np.linalg.solve(kernel, u) * 1000
    return (u * u).sum()


def test_a_loop_and_its_gradient_stay_on_the_card(in_python):
    rng = np.random.default_rng(6)
    args = numbers(rng, (96, 96)), definite(rng, (96, 96)), 3
    found = af.value_and_grad(on_card(diffused, *args), (0, 1))(*args)
    expected = af.value_and_grad(af.jit(diffused), (0, 1))(*args)
    for ours, theirs in zip((found[0], *found[1]), (diffused(*args), *expected[1]), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-10 * np.abs(theirs).max())
    assert not in_python


def products(a, x, xs):
    return a @ x[::-1], a @ xs


@pytest.mark.parametrize(("dtype", "index"), [("f8", "i4"), ("c8", "i8"), ("i1", "i4"), ("?", "i8")])
def test_sparse_products_with_unsorted_and_repeated_entries(in_python, dtype, index):
    rng, compiled = np.random.default_rng(7), None
    for rows, columns, width, per_line in (7, 9, 3, 3), (900, 300, 2, 20), (40, 50, 9, 2), (0, 4, 2, 1), (5, 0, 2, 1):
        a = matrix(rng, (rows, columns), sp.csr_array, dtype, index, per_line)
        args = a, factors(rng, columns, dtype), factors(rng, (width, columns), dtype).T
        compiled = compiled or on_card(products, *args)
        agree(compiled, products, *args)
    assert not in_python


def test_a_malformed_sparse_matrix_raises_before_it_is_read():
    rng, compiled = np.random.default_rng(8), af.jit(products, target="GPU", strict=True)
    for _ in range(40):
        with pytest.raises(ValueError, match="sparse matrix"):
            compiled(spoiled(rng, matrix(rng, (30, 30))), np.ones(30), np.ones((30, 2)))
    a = matrix(rng, (30, 30))
    a.data, a.indices = np.append(a.data, np.nan), np.append(a.indices, np.int32(-5))  # Beyond the last row.
    agree(compiled, products, a, np.ones(30), np.ones((30, 2)))

"""Native solvers and factors against NumPy and SciPy: in registers, by plain loops, and by LAPACK."""

import gc
import itertools

import numpy as np
import pytest
import scipy.linalg
from native_memory import live_buffers
from oracle import check, observe, raises

import anfray as af
from anfray.backends.cpu import lapack, runner

LinAlgError = np.linalg.LinAlgError


@pytest.fixture
def in_python(monkeypatch):
    """The names of the steps that native code has handed to Python."""
    names, run_step = [], runner.run_step

    def noted(step, args, context):
        names.append(step.op.title_with(step.attrs))
        return run_step(step, args, context)

    monkeypatch.setattr(runner, "run_step", noted)
    return names


def numbers(rng, shape, dtype="f8"):
    values = 4 * rng.normal(size=shape)
    return (values + 1j * rng.normal(size=shape) if np.dtype(dtype).kind == "c" else values).astype(dtype)


def regular(rng, shape, dtype="f8"):
    """Well conditioned, but in need of pivoting."""
    n = shape[-1]
    return numbers(rng, shape, dtype) + (20 * n * np.eye(n)[rng.permutation(n)]).astype(dtype)


def definite(rng, shape, dtype="f8"):
    """Either triangle gives a positive definite matrix, and not the same one."""
    return numbers(rng, shape, dtype) + (20 * shape[-1] * np.eye(shape[-1])).astype(dtype)


def long_strides(array):
    return [stride for stride, length in zip(array.strides, array.shape, strict=True) if length > 1 and array.size]


def assert_alike(found, expected, exactly=False, layouts=True):
    assert type(found) is type(expected)
    if isinstance(expected, tuple):
        for pair in zip(found, expected, strict=True):
            assert_alike(*pair, exactly, layouts)
    elif isinstance(expected, np.ndarray | np.generic):
        assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
        assert not layouts or long_strides(found) == long_strides(expected)
        rounding = 0 if exactly or expected.dtype.kind in "bi" else 300 * np.finfo(expected.dtype).eps
        scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
        np.testing.assert_allclose(found, expected, rtol=0, atol=rounding * scale)
    else:
        assert found == expected


def compare(compiled, function, *args, **options):
    found, expected = observe(compiled, args), observe(function, args)
    assert type(found.error) is type(expected.error), (found.error, expected.error, args)
    assert_alike(found.result, expected.result, **options)
    return expected.error


def everything(a, s, b):
    solved = np.linalg.solve(a, b), np.linalg.inv(a), np.linalg.det(a), np.linalg.slogdet(a)
    factors = np.linalg.cholesky(s), np.linalg.cholesky(s, upper=True), np.linalg.eigvalsh(s, "U"), np.linalg.eigh(s)
    return solved, factors


def problem(rng, n, columns=(), dtype="f8", stack=()):
    square = (*stack, n, n)
    return regular(rng, square, dtype), definite(rng, square, dtype), numbers(rng, (n, *columns), dtype)


@pytest.mark.parametrize(
    ("n", "columns", "dtype"), [(1, (), "f8"), (2, (4,), "f4"), (3, (), "i8"), (4, (3,), "f8"), (2, (), "c8")]
)
def test_constant_sizes(in_python, n, columns, dtype):
    rng, compiled = np.random.default_rng(n), af.jit(everything, strict=True)
    for _ in range(40):
        assert compare(compiled, everything, *problem(rng, n, columns, dtype)) is None
    assert in_python == []


@pytest.mark.parametrize("dtype", ["f8", "c16"])
def test_run_time_sizes(in_python, dtype):
    rng, compiled = np.random.default_rng(0), af.jit(everything, strict=True)
    for n, k in [(5, 2), *itertools.product([7, 1, 2, 3, 4, 8, 13, 16, 17, 40], [3, 1, 4, 16, 17])]:
        assert compare(compiled, everything, *problem(rng, n, (k,), dtype), exactly=n > 16) is None
    assert in_python == []


@pytest.mark.parametrize(
    "arranged",
    [lambda x: x, np.asfortranarray, lambda x: x.swapaxes(0, 1)[::-1, :, ::-1, ::-1]],
    ids=["C", "Fortran", "strided"],
)
def test_stacks_in_any_layout(in_python, arranged):
    rng, compiled = np.random.default_rng(1), af.jit(everything, strict=True)
    for n, stack in (3, (2, 4)), (18, (9, 8)), (2, (40, 50)):
        a, s, b = problem(rng, n, stack=stack)
        assert compare(compiled, everything, arranged(a), arranged(s), b) is None
    assert in_python == []


def solve(a, b):
    return np.linalg.solve(a, b)


def test_stacks_broadcast_or_raise():
    rng, compiled = np.random.default_rng(2), af.jit(solve, strict=True)
    stacks = [(2, 3), (4, 5), (1, 3), (2, 1), (0, 3)]
    errors = set()
    for left, right, (n, k) in itertools.product(stacks, stacks, [(3, 2), (2, 5), (0, 2), (3, 0)]):
        errors.add(type(compare(compiled, solve, regular(rng, (*left, n, n)), numbers(rng, (*right, n, k)))))
    assert errors == {ValueError, type(None)}
    compare(compiled, solve, regular(rng, (3, 3), "f4"), numbers(rng, (4, 3, 2), "c8"))


def test_empty_matrices():
    compiled = af.jit(everything, strict=True)
    for stack, n in (2, 0), (0, 3):
        assert compare(compiled, everything, *problem(np.random.default_rng(3), n, stack=(stack,))) is None


def inv(a):
    return np.linalg.inv(a)


def solve_for_ones(a):
    return np.linalg.solve(a, np.ones(len(a)))


def determinants(a):
    return np.linalg.det(a), np.linalg.slogdet(a)


def cholesky(a):
    return np.linalg.cholesky(a)


def hard_matrices(rng, n, is_symmetric):
    """Exactly singular ones, of which LAPACK notices only some, and ones that are not finite."""
    yield np.arange(1.0, n * n + 1).reshape(n, n) if n > 2 else np.array([[1.0, 2], [2, 4]])
    for trial in range(150):
        left, right = (rng.integers(-9, 10, (n, n - 1)) * 1.0 for _ in range(2))
        if trial % 3 == 1 and n > 2:  # Nearly of a still lower rank, so that no single pivot need be tiny.
            left[:, 0] = left[:, 1] + left[:, 0] * 2.0**-20
        yield left @ (left if is_symmetric else right).T * 2.0 ** rng.choice([0, 0, 60, -1060])
    for odd, position in itertools.product([np.nan, np.inf], range(n * n)):
        matrix = definite(rng, (n, n))
        matrix.flat[position] = odd
        yield matrix


@pytest.mark.parametrize("function", [inv, solve_for_ones, determinants, cholesky])
def test_lapack_decides_what_is_singular(function):
    rng, errors = np.random.default_rng(4), set()
    for n in 2, 3, 4, 6:
        compiled = af.jit(function, strict=True)
        for matrix in hard_matrices(rng, n, function is cholesky):
            errors.add(type(compare(compiled, function, matrix, exactly=np.isfinite(matrix).all())))
    assert errors == ({type(None)} if function is determinants else {type(None), LinAlgError})


def test_lengths_that_stay_the_same_in_a_version_for_any_size(in_python):
    def filtered(p, observations):
        total = 0.0
        for y in observations:
            total += y @ np.linalg.solve(p, y) + np.linalg.slogdet(p)[1] + np.linalg.cholesky(p)[-1, 0]
            p = np.linalg.inv(p) + np.outer(y, y) / 100 + np.eye(len(y))
        return total, p

    rng, compiled = np.random.default_rng(14), af.jit(filtered, strict=True)
    for count, n in (4, 3), (6, 3), (5, 2), (3, 6):
        assert compare(compiled, filtered, np.eye(n), numbers(rng, (count, n))) is None
    assert in_python == []
    assert type(compare(compiled, filtered, np.ones((3, 3)), numbers(rng, (2, 3)))) is LinAlgError


def test_right_hand_sides_that_are_not_finite():
    rng = np.random.default_rng(5)
    for n in 3, 6:
        compiled = af.jit(solve, strict=True)
        for odd, position in itertools.product([np.nan, np.inf], range(n)):
            b = np.where(np.arange(n) == position, odd, 1.0)
            compare(compiled, solve, regular(rng, (n, n)), b)
            compare(compiled, solve, np.eye(n), b)


def test_eigenvalues_of_what_is_not_finite():
    def eigh(a):
        return np.linalg.eigh(a, UPLO="u")

    compiled = af.jit(eigh, strict=True)
    for matrix in hard_matrices(np.random.default_rng(6), 3, True):
        compare(compiled, eigh, matrix, exactly=True)


def lstsq(a, b):
    return np.linalg.lstsq(a, b), np.linalg.lstsq(a, b[:, 0], rcond=0.3)


@pytest.mark.parametrize("dtype", ["f4", "f8", "c16"])
def test_least_squares(in_python, dtype):
    rng, compiled = np.random.default_rng(7), af.jit(lstsq, strict=True)
    for (m, n), k in itertools.product([(3, 5), (6, 2), (4, 4), (1, 1), (70, 30)], [2, 1]):
        a, b = numbers(rng, (m, n), dtype), numbers(rng, (m, k), dtype)
        compare(compiled, lstsq, a, b)
        a[:, -1] = a[:, 0]
        compare(compiled, lstsq, a, b)
    assert in_python == []
    compare(compiled, lstsq, a[:0], b[:0])
    assert isinstance(compare(compiled, lstsq, a, b[1:]), LinAlgError)


def test_wrong_shapes_and_dtypes_raise_as_in_numpy():
    square, wide = np.eye(3), np.ones((2, 3))
    unsuited = raises(ValueError, square, np.ones(2)), raises(TypeError, square.astype("f2"), square)
    check(solve, raises(LinAlgError, wide, np.ones(2)), *unsuited, raises(LinAlgError, square[0], square[0]))
    check(determinants, raises(LinAlgError, wide), raises(LinAlgError, wide.T.copy()), (square,), modes=[{}])


def triangular(a, b):
    solved = scipy.linalg.solve_triangular
    plain = solved(a, b), solved(a, b, lower=True), solved(a, b, "T"), solved(a, b, trans=2, lower=True)
    return plain, solved(a / 999, b, unit_diagonal=True, check_finite=False), scipy.linalg.cho_solve((a, True), b)


@pytest.mark.parametrize(("dtype", "order", "columns"), [("f8", "C", 1), ("f4", "F", 0), ("c16", "C", 1)])
def test_triangular_solves(in_python, dtype, order, columns):
    rng, compiled = np.random.default_rng(8), af.jit(triangular, strict=True)
    for n, k in (3, 2), (5, 3), (1, 1), (16, 1), (16, 2), (40, 1), (40, 30), (0, 2):
        a, b = definite(rng, (n, n), dtype).copy(order), numbers(rng, (n, k)[: 1 + columns], dtype)
        assert compare(compiled, triangular, a, b) is None
        assert n == 0 or in_python == []
    a, b = definite(rng, (40, 40), dtype)[::2, ::2], numbers(rng, (20, 3)[: 1 + columns], dtype)
    assert compare(compiled, triangular, a, b) is None
    assert type(compare(compiled, triangular, a, b[1:])) is type(compare(compiled, triangular, a[1:], b)) is ValueError
    a[5, 5] = 0
    assert type(compare(compiled, triangular, a, b)) is LinAlgError
    a[7, 2] = np.inf
    assert type(compare(compiled, triangular, a, b)) is ValueError


def scipy_factors(s, b):
    factors = scipy.linalg.cholesky(s), scipy.linalg.cholesky(s, lower=True), scipy.linalg.cho_factor(s, True)
    return factors, scipy.linalg.cho_solve(scipy.linalg.cho_factor(s), b)


@pytest.mark.parametrize("dtype", ["f8", "c16"])
def test_scipys_cholesky_factors(in_python, dtype):
    rng, compiled = np.random.default_rng(9), af.jit(scipy_factors, strict=True)
    for n in 3, 7, 1, 30:
        _, s, b = problem(rng, n, dtype=dtype)
        assert compare(compiled, scipy_factors, s, b) is None
    assert in_python == []
    assert type(compare(compiled, scipy_factors, -s, b)) is LinAlgError


def test_the_triangle_is_chosen_at_run_time(in_python):
    def function(factor, s, b):
        lower = factor[1]
        solved = scipy.linalg.cho_solve(factor, b), scipy.linalg.solve_triangular(s, b, lower=lower)
        return solved, np.linalg.cholesky(s, upper=b[0] > 0)

    rng, compiled = np.random.default_rng(13), af.jit(function, strict=True)
    for lower, sign in itertools.product([False, True], [1, -1]):
        _, s, b = problem(rng, 3)
        assert compare(compiled, function, (s, lower), s, sign * abs(b)) is None
    assert in_python == []


def all_kinds(a, s, b):
    return everything(a, s, b), lstsq(a, b), triangular(s, b), scipy_factors(s, b)


@pytest.mark.parametrize("options", [{"backend": "reference"}, {"sink": False}], ids=str)
def test_without_sinking_or_native_code(options):
    compare(af.jit(all_kinds, strict=True, **options), all_kinds, *problem(np.random.default_rng(10), 5, (2,)))


def test_saved_and_loaded_for_other_sizes(tmp_path):
    rng = np.random.default_rng(11)
    af.jit(all_kinds).compile(*problem(rng, 5, (2,))).save(tmp_path / "solvers.anfray")
    compare(af.load(tmp_path / "solvers.anfray"), all_kinds, *problem(rng, 6, (3,)))


def test_python_runs_them_if_there_is_no_lapack(in_python, monkeypatch):
    def function(tiny, large):
        return np.linalg.inv(tiny), np.linalg.cholesky(large)

    monkeypatch.setattr(lapack, "find", lambda: None)
    compare(af.jit(function, strict=True), function, np.eye(2) * 3, definite(np.random.default_rng(12), (21, 21)))
    assert in_python == ["cholesky"]


@pytest.mark.parametrize("target", ["GPU", "Ascend"])
def test_other_devices_leave_least_squares_to_the_cpu(target):
    def function(a, b):
        return np.linalg.lstsq(a * 2, b)[0] + 1

    plan = af.jit(function, target=target).explain(np.eye(3, dtype="f4"), np.ones(3, "f4"))
    assert plan.numpy_calls == []
    assert "CPU:0" in str(plan)
    assert ("lstsq is native only on a CPU" if target == "GPU" else "has no float64") in str(plan)


@pytest.mark.gpu
def test_with_the_rest_on_a_gpu():
    def function(a, s, b):
        return everything(a * 2, s, b)

    compare(af.jit(function, target="GPU", strict=True), function, *problem(np.random.default_rng(15), 3, dtype="f4"))


def test_nothing_leaks_when_a_matrix_is_singular():
    def inverses(stack):
        total = 0.0
        for matrix in stack:
            total += np.linalg.inv(matrix).sum() + np.linalg.eigvalsh(matrix * np.nan)[0]
        return total

    for n in 2, 30:
        compiled, stack = af.jit(inverses, strict=True), np.stack([np.eye(n), np.eye(n), np.ones((n, n))])
        gc.collect()
        before = live_buffers()
        assert isinstance(compare(compiled, inverses, stack), LinAlgError)
        gc.collect()
        assert live_buffers() == before


def test_results_keep_constant_shapes():
    def function(a):
        (x, y), (low, high) = np.linalg.solve(a, [1, 2]), np.linalg.eigh(a).eigenvalues
        return x + y + low + high + np.linalg.slogdet(a).logabsdet

    compiled = af.jit(function, strict=True)
    compare(compiled, function, np.array([[2.0, 1], [1, 3]]))
    assert "?" not in compiled.explain(np.eye(2)).ir

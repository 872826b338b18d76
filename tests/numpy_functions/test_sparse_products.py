"""Products with SciPy's sparse matrices, against SciPy's own."""

import numpy as np
import pytest
import scipy.sparse as sp
from native_memory import live_buffers
from oracle import MODES
from sparse_matrices import CLASSES, check, matrix, numbers

import anfray as af
from anfray.ir.types import DTYPES

NATIVE_AND_REFERENCE = MODES[::2]


def products(a, x, xs, y, ys):
    return a @ x, a @ xs, y @ a, ys @ a, a.diagonal()


def random_call(rng, cls, dtype="float64", other="float64", index="int32", least=0):
    rows, columns, width = rng.integers(least, 12, 3)
    shapes = columns, (columns, width), rows, (width, rows)
    return matrix(rng, (rows, columns), cls, dtype, index), *(numbers(rng, shape, other) for shape in shapes)


@pytest.mark.parametrize(("cls", "index"), list(zip(CLASSES, ["int32", "int64", "int64", "int32"], strict=True)))
def test_any_size_and_pattern(cls, index):
    rng = np.random.default_rng(1)
    calls = [random_call(rng, cls, index=index, least=2 * (number < 2)) for number in range(60)]
    check(products, *calls, modes=NATIVE_AND_REFERENCE)


def test_every_pair_of_dtypes_is_promoted_as_scipy_does():
    rng = np.random.default_rng(2)
    pairs = [(dtype, other) for dtype in DTYPES if dtype != "float16" for other in DTYPES]
    calls = [(matrix(rng, (4, 5), dtype=dtype), numbers(rng, 5, other)) for dtype, other in pairs]
    check(lambda a, x: a @ x, *calls, modes=[{"backend": "reference"}])


@pytest.mark.parametrize(
    ("dtype", "other"),
    [("bool", "bool"), ("int8", "int8"), ("uint32", "int16"), ("float32", "float32"), ("complex64", "float64")],
)
def test_other_dtypes_natively(dtype, other):
    rng = np.random.default_rng(3)
    shapes = 9, (9, 37), 7, (37, 7)
    check(products, (matrix(rng, (7, 9), dtype=dtype), *(numbers(rng, each, other) for each in shapes)), modes=[{}])


def test_arrays_with_gaps():
    def strided(a, x, xs):
        return a @ x[::-2], a @ xs.T, a @ xs[:1].T, a @ np.broadcast_to(x[0], 6), xs[:, :5] @ a, a.diagonal()

    rng = np.random.default_rng(4)
    a, x, xs = matrix(rng, (5, 6)), numbers(rng, 12), numbers(rng, (3, 6))
    expected, before = strided(a, x, xs), live_buffers()
    a.data, a.indices, a.indptr = (np.repeat(each, 2)[::2] for each in (a.data, a.indices, a.indptr))
    compiled = af.jit(strided, strict=True)
    assert all(map(np.array_equal, compiled(a, x, xs), expected))
    assert live_buffers() == before and not compiled.explain(a, x, xs).numpy_calls


def test_infinities_and_stored_zeros():
    a = sp.csr_array((np.array([0.0, 1, -0.0, np.inf]), np.array([0, 1, 1, 2]), np.array([0, 2, 3, 3, 4])), (4, 3))
    check(lambda a, x, y: (a @ x, y @ a), (a, np.array([np.inf, 2, 0]), np.array([1, np.nan, np.inf, 0])))


def banded(rng, a):
    """With its entries near the diagonal, and a few of them far from it."""
    lines = np.repeat(np.arange(len(a.indptr) - 1), np.diff(a.indptr))
    near = np.clip(lines + rng.integers(-9, 10, a.nnz), 0, a.shape[0] - 1)
    a.indices[:] = np.where(rng.random(a.nnz) < 1e-4, a.indices, near)
    return a


@pytest.mark.parametrize("is_banded", [False, True])
def test_threads_change_no_result(is_banded):
    def large(a, x, xs, wide):
        return a @ x, a @ xs, x @ a, xs.T @ a, wide.T @ a, a.diagonal()

    rng, size = np.random.default_rng(5), 6000
    args = matrix(rng, (size, size), per_line=40), *(numbers(rng, s) for s in (size, (size, 3), (size, 67)))
    results = []
    if is_banded:
        banded(rng, args[0])
    for cores in 1, 2, 5:
        with af.Runtime([{"kind": "CPU", "cores": cores}], ray=None):
            results.append(af.jit(large, strict=True)(*args))
    for expected, alone, *others in zip(large(*args), *results, strict=True):
        np.testing.assert_allclose(alone, expected, rtol=1e-13)
        assert all(np.array_equal(alone, other) for other in others)


def spoiled(rng, a):
    """One fault, anywhere in it."""
    entry, line, length = rng.integers(a.nnz), rng.integers(1, len(a.indptr) - 1), a.shape[0]
    extremes = np.iinfo(a.indices.dtype)
    match rng.integers(6):
        case 0 | 1:
            a.indices[entry] = rng.choice([-1, length, extremes.min, extremes.max])
        case 2:
            a.indptr[line] = rng.choice([-1, a.nnz + 1, extremes.min, extremes.max])
        case 3:
            a.indptr[rng.choice([0, -1])] += 1
        case 4:
            a.indptr[line] = a.indptr[line + 1] + 1
        case 5:
            name = rng.choice(["data", "indices", "indptr"])
            setattr(a, name, getattr(a, name)[: rng.choice([0, -1])])
    return a


@pytest.mark.parametrize("options", NATIVE_AND_REFERENCE)
@pytest.mark.parametrize(("cls", "index"), [(sp.csr_array, "int64"), (sp.csc_array, "int32")])
def test_a_malformed_matrix_raises_and_leaks_nothing(cls, index, options):
    def use(a, x, xs, which):
        return (a @ x).sum() if which == 0 else (a @ xs).sum() if which == 1 else a.diagonal().sum()

    rng, compiled, before = np.random.default_rng(6), af.jit(use, strict=True, **options), live_buffers()
    for trial in range(180):
        size = 2000 if trial % 5 > 2 else int(rng.integers(3, 9))  # The large one is shared among threads.
        a = matrix(rng, (size, size), cls, index=index, per_line=30)
        a = spoiled(rng, banded(rng, a) if trial % 20 < 10 else a)
        with pytest.raises(ValueError, match="sparse matrix"):
            compiled(a, numbers(rng, size), numbers(rng, (size, 17 if trial % 2 else 2)), trial % 3)
    assert live_buffers() == before


def test_lengths_that_do_not_fit():
    def left(a, x):
        return a @ x

    def right(a, x):
        return x @ a

    rng = np.random.default_rng(7)
    calls = [(matrix(rng, (3, 4), cls), np.ones(shape)) for cls in CLASSES[:2] for shape in (1, 5, (5, 2))]
    for function in left, right:
        check(function, *calls, modes=[{"backend": "reference"}], error=ValueError)
    check(left, calls[0], modes=[{}], error=ValueError)


def test_conjugate_gradients_run_no_python():
    def solve(a, b):
        x, r, scale = np.zeros(a.shape[1]), b.copy(), 1 / a.diagonal()
        p = scale * r
        rz = r @ p
        while rz > 1e-24:
            ap = a.dot(p)
            step = rz / (p @ ap)
            x += step * p
            r -= step * ap
            rz, old = r @ (scale * r), rz
            p = scale * r + rz / old * p
        return x

    a, b = sp.diags_array([-1.0, 2.5, -1.0], offsets=[-1, 0, 1], shape=(200, 200)).tocsr(), np.sin(np.arange(200.0))
    compiled = af.jit(solve, strict=True)
    np.testing.assert_allclose(a @ compiled(a, b), b, atol=1e-11)
    assert not compiled.explain(a, b).numpy_calls

"""Each routine against NumPy, over dtypes, layouts and special values."""

import ctypes
import functools
import itertools

import numpy as np
import pytest
import threadpoolctl
from prerequisites import need_module

from anfray.backends.cpu import blas, engine, linker
from anfray.backends.cpu.codegen.emitter import LlvmModule
from anfray.backends.cpu.codegen.types import I64, PTR
from anfray.backends.cpu.routines import catalog
from anfray.backends.cpu.routines.views import LlvmView

REAL = ["bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64", "float32", "float64"]
SOME_REAL = ["bool", "int8", "uint32", "int64", "float32", "float64"]
INEXACT = ["float32", "float64", "complex64", "complex128"]
LAYOUTS = ["C", "F", "padded", "stepped", "reversed", "unaligned"]
UFUNCS = {"add": np.add, "mul": np.multiply, "min": np.minimum, "max": np.maximum}
BITWISE = {"and": np.bitwise_and, "or": np.bitwise_or}
FILLER = 0x5A


@functools.cache
def build(name, combine, signature, library):
    """`signature` has each view's dtype, rank, and dimensions and strides where they are constant."""
    module = LlvmModule()
    f = module.function("run", I64, [PTR, I64])
    f.exported = True
    words = (f.args[0] + 8 * number for number in itertools.count())
    views = []
    for dtype, rank, constants in signature:
        pointer = f.load(PTR, next(words))
        numbers = [f.load(I64, next(words)) for _ in range(2 * rank)]
        numbers = [f.const(I64, constant) for constant in constants] if constants else numbers
        views.append(LlvmView(pointer, dtype, tuple(numbers[:rank]), tuple(numbers[rank:])))
    failed = catalog.emit(f, name, views, combine, f.args[1])
    f.ret(0 if failed is None else failed.to(I64))
    code = engine.load(module)
    return code, ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_int64)(code["run"])


def run(name, *arrays, combine=None, threads=1, constant=False):
    """Returns whether memory ran out."""
    signature = tuple((a.dtype, a.ndim, a.shape + a.strides if constant else None) for a in arrays)
    words = np.array([word for a in arrays for word in (a.ctypes.data, *a.shape, *a.strides)])
    return bool(build(name, combine, signature, blas.find())[1](words.ctypes.data, threads))


def laid_out(values, layout):
    """A copy in the midst of filler bytes."""
    size = values.itemsize
    shape = values.shape[::-1] if layout == "F" else values.shape
    room = [length * 2 if layout == "stepped" else length + 3 * (layout == "padded") for length in shape]
    memory = np.full(int(np.prod(room)) * size + 256, FILLER, np.uint8)
    view = np.ndarray(room, values.dtype, memory, 128 + (layout == "unaligned"))
    steps = {"stepped": slice(None, None, 2), "reversed": slice(None, None, -1)}
    view = view[(*(steps.get(layout, slice(length)) for length in shape), ...)]
    view = view.T if layout == "F" else view
    view[...] = values
    return view


def result_of(name, like, *inputs, layout="C", **options):
    """The routine's output, which is all that it may write."""
    out = laid_out(np.full_like(like, np.nan if like.dtype.kind in "fc" else 1), layout)
    assert not run(name, out, *inputs, **options)
    result = out.copy()
    out[...] = np.full(out.itemsize, FILLER, np.uint8).view(out.dtype)[0] if out.dtype != bool else False
    assert np.isin(out.base, [FILLER, 0] if out.dtype == bool else [FILLER]).all()
    return result


def random(shape, dtype, seed=0, specials=()):
    rng, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.kind == "b":
        return rng.random(shape) < 0.2
    if dtype.kind in "iu":
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    values = rng.normal(size=shape) + (1j * rng.normal(size=shape) if dtype.kind == "c" else 0)
    for special in specials:
        values[rng.random(shape) < 0.03] = special
    return values.astype(dtype)


def assert_same_bytes(result, expected):
    np.testing.assert_array_equal(result, expected, strict=True)
    assert result.tobytes() == expected.tobytes()


# matmul

PRODUCTS = [
    *itertools.product([0, 1, 2, 5], repeat=3),
    *[(1, 300, 1), (37, 70, 1), (1, 70, 37), (32, 64, 1), (19, 1, 23), (21, 35, 18), (7, 4200, 1), (1, 4200, 7)],
    *[(4200, 3, 1), (1, 3, 4200)],
]


def check_product(a, b, **options):
    expected = a @ b
    result = result_of("matmul", expected, a, b, **options)
    if a.dtype.kind not in "fc":
        return assert_same_bytes(result, expected)
    precise = np.clongdouble if a.dtype.kind == "c" else np.longdouble
    bound = 4 * np.finfo(a.dtype).eps * (np.abs(a) @ np.abs(b))
    assert (np.abs(result - a.astype(precise) @ b.astype(precise)) <= bound).all()


@pytest.mark.parametrize("dtype", [*SOME_REAL, "int16", "complex64", "complex128"])
def test_matmul_of_any_shape_and_layout(dtype):
    rng = np.random.default_rng(0)
    for m, k, n in PRODUCTS:
        mixed = [tuple(rng.choice(LAYOUTS, 3)) for _ in range(2 if max(m, k, n) <= 5 else 12)]
        for first, second, layout in ["CCC", "FFF", "CFC", "FCC", *mixed]:
            a, b = laid_out(random((m, k), dtype, 1), first), laid_out(random((k, n), dtype, 2), second)
            check_product(a, b, layout=layout)


@pytest.mark.parametrize("dtype", ["int32", "float32", "complex128"])
@pytest.mark.parametrize("constant", [False, True])
def test_matmul_of_broadcast_batches(dtype, constant):
    for m, k, n in [(3, 4, 5), (9, 64, 1), (1, 9, 64), (12, 13, 14), (4, 0, 1)]:
        a = np.broadcast_to(random((2, 1, m, k), dtype), (2, 3, m, k))
        check_product(a, random((2, 3, k, n), dtype, 1), constant=constant)
        check_product(a, np.broadcast_to(random((3, 1, n), dtype, 1), (2, 3, k, n)), constant=constant)


@pytest.mark.parametrize("dtype", ["int64", "float64", "complex64"])
@pytest.mark.parametrize("batch", [(0, 3), (3, 0), (1, 1), (7, 61)])
def test_threads_share_a_batch(dtype, batch):
    check_product(random((*batch, 9, 10), dtype), random((*batch, 10, 11), dtype, 1), threads=3, layout="stepped")


@pytest.mark.parametrize("dtype", ["int64", "float32", "float64"])
@pytest.mark.parametrize("shape", [(701, 803), (5008, 144), (80, 9008), (5, 70_000)])
@pytest.mark.parametrize("order", ["C", "F"])
def test_large_matrix_vector_products_do_not_depend_on_threads_or_alignment(dtype, shape, order):
    a, x = laid_out(random(shape, dtype), order), random((shape[1], 1), dtype, 1)
    check_product(a, x, threads=2, layout="stepped")
    alone = result_of("matmul", a[:, :1], a, x)
    assert_same_bytes(result_of("matmul", alone, a, x, threads=3), alone)
    for shift in (1, 3, 6):
        moved = np.empty(a.size + shift, dtype)[shift:].reshape(shape, order=order)
        moved[...] = a
        assert_same_bytes(result_of("matmul", alone, moved, x), alone)


@pytest.mark.parametrize("shape", [(1, 2_000_000), (4, 500_000)])
@pytest.mark.parametrize("layout", ["C", "F", "stepped"])
def test_long_sums_stay_accurate(shape, layout):
    a = laid_out(np.random.default_rng(0).random(shape, np.float32), layout)
    x = np.ones((shape[1], 1), np.float32)
    np.testing.assert_allclose(result_of("matmul", a[:, :1], a, x), a.sum(1, np.float64, keepdims=True), rtol=1e-6)


@pytest.mark.parametrize("dtype", INEXACT)
def test_matmul_spreads_nan_and_infinity_as_numpy_does(dtype):
    for (m, k, n), order in itertools.product([(3, 3, 3), (40, 1, 9), (30, 11, 1), (1, 11, 30), (20, 9, 20)], "CF"):
        a, b = laid_out(random((m, k), dtype, 1, [np.inf, 0, np.nan]), order), random((k, n), dtype, 2, [-np.inf, 0])
        a[0, 0], b[0, 0] = np.inf, 0
        with np.errstate(invalid="ignore"):
            expected = a @ b
        np.testing.assert_allclose(result_of("matmul", expected, a, b), expected, atol=1e-4)


@pytest.mark.parametrize("dtype", INEXACT)
@pytest.mark.parametrize("layout", ["C", "F", "padded", "stepped"])
def test_a_matrix_times_its_transpose(dtype, layout):
    a = laid_out(random((75, 41), dtype), layout)
    for left, right in [(a, a.T), (a.T, a), (a[:41], a[:41]), (a, a[:50].T)]:
        check_product(left, right, layout=layout)
    if a.dtype.kind == "f" and layout != "stepped":
        gram = result_of("matmul", a @ a.T, a, a.T)
        assert_same_bytes(gram, gram.T)


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_matmul_without_blas(dtype, monkeypatch):
    monkeypatch.setattr(blas, "find", lambda: None)
    for first, second in itertools.product(["C", "F", "stepped"], repeat=2):
        check_product(laid_out(random((21, 35), dtype), first), laid_out(random((35, 18), dtype, 1), second))


@pytest.mark.parametrize("package", ["scipy_openblas64", "scipy.linalg._fblas"])
def test_matmul_by_another_blas(package, monkeypatch):
    """The first stands in for a NumPy that has none, and the second for one whose integers have 32 bits."""
    path = need_module(package).__file__
    monkeypatch.setattr(blas, "_numpys_library", lambda: None if path.endswith(".py") else ctypes.CDLL(path))
    other = blas.find.__wrapped__()
    assert package.split(".")[0] in other.library._name
    monkeypatch.setattr(blas, "find", lambda: other)
    monkeypatch.setattr(linker, "_libraries", {k: v for k, v in linker._libraries.items() if "matmul" not in k})
    check_product(random((21, 35), "float64"), random((35, 18), "float64", 1))


def test_cached_code_is_not_linked_to_a_blas_of_another_width():
    with pytest.raises(linker.Missing):
        blas.address("anfray.blas16.dgemm")


def test_numpys_own_blas_is_found_and_its_threads_can_be_sized():
    def threads():
        return [pool["num_threads"] for pool in threadpoolctl.threadpool_info() if "numpy" in pool["filepath"]]

    if not threads():
        pytest.skip("this NumPy does not bring its own BLAS")
    assert "_multiarray_umath" in blas.find().library._name
    with threadpoolctl.threadpool_limits(2):
        blas.limit_threads(1)
        assert threads() == [1]


def test_scratch_that_cannot_be_had_is_reported():
    endless = np.broadcast_to(np.float64(1), (2, 1 << 56))
    assert run("matmul", np.empty((2, 2)), endless, endless.T)
    assert run("sort", endless[0], endless[0])
    assert run("sort", endless, endless)


# Sorting and searching


def awkward_rows(length, dtype):
    """Random, with few distinct values, in order, reversed, clustered, and with special values."""
    plain = random(length, dtype, length)
    rows = [plain, np.resize(plain[:3], length), np.sort(plain), np.sort(plain)[::-1], np.resize(plain[:1], length)]
    if plain.dtype.kind == "f":
        rows.append(random(length, dtype, 1, [0.0, -0.0, np.inf, -np.inf]))
        rows.append(random(length, dtype, 2, [0.0, -0.0, np.nan, -np.nan, np.finfo(dtype).smallest_subnormal]))
        rows += [np.resize([-0.0, 0.0], length), np.full(length, -np.inf), np.full(length, np.nan), np.exp(plain * 15)]
        rows.append(np.where(np.arange(length) == length - 1, np.nan, plain))
    elif plain.dtype.kind != "b":
        rows.append(plain >> (np.arange(length) % (8 * plain.itemsize)).astype(dtype))
        rows += [np.full(length, limit, dtype) for limit in (np.iinfo(dtype).min, np.iinfo(dtype).max)]
    else:
        rows += [np.arange(length) == length - 1, np.arange(length) != length - 1]
    return np.array([np.asarray(row).astype(dtype) for row in rows])


@pytest.mark.parametrize("name", ["sort", "argsort"])
@pytest.mark.parametrize("dtype", REAL)
def test_sorts_are_stable_with_nan_last(name, dtype):
    lengths = [0, 1, 2, 7, 8, 9, 16, 31, 32, 33, 64, 65, 128, 129, 257, 600, 5000, 70_000]
    for length, layout in zip(lengths, itertools.cycle(LAYOUTS)):
        for a in (awkward_rows(length, dtype), laid_out(awkward_rows(length, dtype), layout))[: 1 + (length < 10_000)]:
            order = np.argsort(a, kind="stable")
            expected = order if name == "argsort" else np.take_along_axis(a, order, -1)
            result = result_of(name, expected, a, layout=layout if length < 10_000 else "C", threads=3)
            assert_same_bytes(result, expected)
    if name == "sort":  # With fewer threads, long rows go another way.
        assert_same_bytes(result_of(name, expected, a, threads=2), expected)


@pytest.mark.parametrize("name", ["argmax", "argmin"])
@pytest.mark.parametrize("dtype", REAL)
def test_the_first_extreme_or_nan(name, dtype):
    for length, layout in itertools.product([1, 2, 7, 8, 16, 17, 63, 64, 65, 513, 1025, 4097, 9000], ["C", "F"]):
        a = laid_out(np.tile(awkward_rows(length, dtype), (3, 1)), layout)
        expected = getattr(np, name)(a, axis=-1)
        assert_same_bytes(result_of(name, expected, a, layout="stepped"), expected)
    a = random(100, dtype)
    assert result_of(name, np.array(0), a[::-1]) == getattr(np, name)(a[::-1])


@pytest.mark.parametrize("layout", ["C", "stepped", "reversed"])
def test_nonzero(layout):
    for length, density in itertools.product([0, 1, 63, 64, 65, 1000], [0, 0.02, 0.5, 1]):
        mask = laid_out(np.random.default_rng(length).random(length) < density, layout)
        expected = np.flatnonzero(mask)
        assert_same_bytes(result_of("nonzero", expected, mask, layout=layout), expected)


def test_any_byte_but_zero_is_true():
    mask = np.resize(np.array([0, 2, 0, 255, 1], np.uint8), 200).view(bool)
    assert_same_bytes(result_of("nonzero", np.flatnonzero(mask), mask), np.flatnonzero(mask))
    assert result_of("argmax", np.array(0), mask) == 1


# scan and scatter


def combiners(dtype):
    return UFUNCS if np.dtype(dtype).kind == "f" else UFUNCS | BITWISE


@pytest.mark.parametrize("dtype", SOME_REAL)
def test_scan(dtype):
    shapes = [(3, 0), (0, 3), (1, 50), (37, 9)]
    for (combine, ufunc), shape, layout in itertools.product(combiners(dtype).items(), shapes, LAYOUTS):
        a = laid_out(random(shape, dtype, 0, [np.nan, np.inf]), layout)
        with np.errstate(invalid="ignore"):
            expected = ufunc.accumulate(a, axis=-1, dtype=dtype)
        np.testing.assert_array_equal(result_of("scan", expected, a, combine=combine, layout=layout), expected)


@pytest.mark.parametrize("shape", [(5,), (2, 3, 5)])
def test_a_scan_starts_from_its_first_element_not_from_zero(shape):
    a = np.full(shape, -0.0)
    assert_same_bytes(result_of("scan", a, a, combine="add"), np.cumsum(a, axis=-1))


@pytest.mark.parametrize("dtype", SOME_REAL)
def test_scatter_goes_in_c_order(dtype):
    for (combine, ufunc), layout in itertools.product({None: None, **combiners(dtype)}.items(), ["C", "F", "reversed"]):
        indices = np.random.default_rng(0).integers(0, 12, (6, 9))
        values, base = laid_out(random((6, 9), dtype, 1, [np.nan]), layout), laid_out(random(15, dtype, 2), layout)
        expected = base.copy()
        for index, value in zip(indices.flat, values.flat, strict=True):
            expected[index] = value if ufunc is None else ufunc(expected[index], value)
        run("scatter", base[0, ...], laid_out(indices * base.strides[0], layout), values, combine=combine)
        np.testing.assert_array_equal(base, expected)

"""SciPy's sparse matrices as values: their parts, their identity, and what is left to SciPy."""

import dataclasses

import numpy as np
import pytest
import scipy.sparse as sp
import scipy.sparse.linalg
from oracle import refused
from sparse_matrices import CLASSES, agree, check, matrix, numbers

import anfray as af

RNG = np.random.default_rng(0)
A, X = matrix(RNG, (5, 5)), numbers(RNG, 5)
EVERY_KIND = [(matrix(RNG, (4, 5), cls, index=index), X) for cls in CLASSES for index in ("int32", "int64")]
FRONT_END = [{"backend": "reference"}]


def test_attributes():
    def look(a, x):
        is_array = isinstance(a, sp.sparray)
        return a.shape, a.nnz, a.size, a.ndim, a.dtype, a.format, a.indices, a.indptr, is_array, type(a.T), a.T.shape

    check(look, *EVERY_KIND, modes=FRONT_END)


def test_new_matrices():
    def make(a, x):
        again = type(a)((a.data + 1, a.indices, a.indptr), shape=a.shape)
        return a.T, a.transpose().T, a.copy(), -a, a * 2, x[0] * a, a.dot(1j), again, (0.5 * a) @ x

    check(make, *EVERY_KIND, modes=FRONT_END)
    check(make, EVERY_KIND[0], modes=[{}, {"sink": False}])


def test_sums_and_other_small_things():
    def small(a, x):
        same = a.tocsr() if a.format == "csr" else a.tocsc()
        sums = (a.sum(0), a.sum(axis=-1)) if isinstance(a, sp.sparray) else a.getnnz()
        return same is a, sums, a.trace(), a / 3, a.conj(), (1j * a).conjugate(), sp.issparse(a), sp.issparse(x)

    check(small, *EVERY_KIND[::2], modes=FRONT_END)


def test_the_older_classes_multiply_with_a_star():
    check(lambda a, x: (a * x, x[:4] * a, a.T * (a * x[:, None])), *EVERY_KIND[4:], modes=FRONT_END)


def test_writes_reach_the_caller_and_the_transpose():
    def scale(a, x):
        transposed, doubled = a.T, 2 * a
        before = transposed @ x
        a.data *= 2
        a *= 1.5
        transposed *= 3
        transposed.data[0] = 7
        a.indices[-1] = 0
        return before, transposed @ x, a @ x, doubled

    check(scale, (A, X))


def test_entries_beyond_the_last_pointer_are_not_part_of_it():
    a = A.copy()
    a.indptr[-1] = a.indptr[-2]
    assert a.nnz < len(a.data)
    check(lambda a, x: (a.nnz, a.data, a.T.data, a.T.indices, a @ x, x @ a, a.diagonal(), a.T), (a, X))


def test_a_matrix_keeps_its_identity():
    def choose(a, b, flag):
        transposed = a.T
        return (a if flag else b), [a], a.data, a is b, transposed, transposed

    compiled, other = af.jit(choose, strict=True), A.copy()
    for b, flag in [(other, True), (other, False), (A, False)] * 3:
        chosen, (listed,), data, is_same, first, second = compiled(A, b, flag)
        assert chosen is (A if flag else b) and listed is A and data is A.data and is_same == (b is A)
        assert first is second and type(first) is sp.csc_array and np.shares_memory(first.data, A.data)
        assert vars(first).keys() == vars(A.T).keys() and np.array_equal(first.toarray(), A.toarray().T)


def test_matrices_that_meet_where_paths_do():
    def alternate(a, b, x, count):
        m = a
        for step in range(count):
            x = m @ x
            m = m.T if step % 3 else b * (1 + step)
        return x, m

    check(alternate, *[(A, matrix(RNG, (5, 5), dtype="float32"), X, count) for count in (0, 1, 5)], modes=FRONT_END)


def test_levels_of_a_recursion():
    def smooth(a, x, depth):
        return x if depth == 0 else a.T @ smooth(a, a @ x, depth - 1)

    check(smooth, (A, X, 3))


@dataclasses.dataclass
class Model:
    weights: object
    back: object = None

    def step(self, x):
        self.back = self.weights.T
        return self.back @ (OPERATOR @ x)


OPERATOR = A


def test_globals_and_attributes_are_found_again(monkeypatch):
    compiled, rng = af.jit(Model.step, strict=True), np.random.default_rng(1)
    for _ in range(5):
        model = Model(matrix(rng, (5, 3)))
        monkeypatch.setitem(globals(), "OPERATOR", matrix(rng, (5, 5)))
        np.testing.assert_array_equal(compiled(model, X), model.weights.T @ (OPERATOR @ X))
        assert np.shares_memory(model.back.data, model.weights.data)


def test_a_new_matrix_compiles_no_more_than_a_new_size_and_is_admitted_natively(monkeypatch):
    compiled, rng = af.jit(lambda a, x: (a @ x + 1, a), strict=True), np.random.default_rng(2)

    def calls():
        for size in range(5, 12):
            a, x = matrix(rng, (size, size + 1)), numbers(rng, size + 1)
            for change in a.sum_duplicates, lambda a=a: a.resize(a.shape[0] - 1, a.shape[1]), a.prune:
                change()  # Each may replace the arrays.
                result, same = compiled(a, x)
                assert np.array_equal(result, a @ x + 1) and same is a

    calls()
    assert len(compiled._versions) == 2
    monkeypatch.setattr(type(compiled), "_call_slowly", None)
    calls()


def test_the_native_entry_tells_matrices_apart():
    compiled = af.jit(lambda a, b, x: (a @ x, a is b), strict=True)
    others = A, A.copy(), A.T, A.astype("float32"), matrix(RNG, (5, 5), index="int64")
    for a in others:
        for b in [A] * 4:
            product, is_same = compiled(a, b, X)
            assert np.array_equal(product, a @ X) and is_same == (a is b)


@pytest.mark.parametrize(
    ("indptr", "entries", "shape"),
    [
        ([0, 1], 3, (2, 3)),
        ([1, 2, 3], 3, (2, 3)),
        ([0, 1, 4], 3, (2, 3)),
        ([0, 1, 2], 2, (2, 3)),
        ([0, 1, 3], 3, (2, -3)),
    ],
)
def test_the_constructor_checks_what_scipys_does(indptr, entries, shape):
    def make(data, indptr, shape):
        return sp.csr_array((data, np.arange(3), indptr), shape).shape

    check(make, (np.ones(entries), np.array(indptr), shape), modes=FRONT_END, error=ValueError)


def _replace_data(a, x):
    a.data = a.data[::-1] * 2
    return a @ x


def _multiply_in_place(a, x):
    x *= a
    return x


def _grow_in_a_loop(a, x):
    for row in range(3):
        for _ in range(4):
            x = a @ x / 3
        a[row, 4 - row] = 2.0
        a.sum_duplicates()
    return x


class Sub(sp.csr_array):
    def __matmul__(self, other):
        return "its own"


LEFT_TO_PYTHON = [
    _replace_data,
    _multiply_in_place,
    _grow_in_a_loop,
    lambda a, x: scipy.sparse.linalg.spsolve(a + 9 * sp.eye_array(5), x),
    lambda a, x: ((a + a) @ x, (a @ a) @ x),
    lambda a, x: (a * x).sum(),
    lambda a, x: a[1:3] @ x,
    lambda a, x: a @ list(x),
    lambda a, x: a.diagonal(1),
    lambda a, x: a.toarray(),
    lambda a, x: (a.tocsc(), a.tocsr()),
    lambda a, x: a.astype(int).sum(axis=0).ravel().tolist(),
    lambda a, x: f"{np.dot(a, 2.0).shape}",
]


@pytest.mark.with_python
@pytest.mark.filterwarnings("ignore::anfray.PerformanceWarning")
@pytest.mark.parametrize("function", LEFT_TO_PYTHON)
def test_the_rest_is_left_to_scipy(function):
    for a in A, sp.csc_matrix(A):
        if function is not _multiply_in_place or a is not A:
            agree(af.jit(function), function, a, X)


@pytest.mark.with_python
@pytest.mark.filterwarnings("ignore::anfray.PerformanceWarning")
def test_other_kinds_of_matrix_are_left_to_scipy():
    def multiply(a, x):
        return a @ x

    compiled = af.jit(multiply)
    for a in A.tocoo(), A.todia(), A.tobsr(), Sub(A), sp.csr_array(X), A.astype(np.longdouble):
        agree(compiled, multiply, a, X)
    for x in 2.0, np.array(2.0), np.ones((5, 5, 5)):
        agree(compiled, multiply, A, x, error=ValueError)


def test_refusals_say_what_is_wrong():
    def add(a):
        return a + a  # here

    def replace(a):
        a.data = a.data * 2  # here

    def narrowed(a):
        return a.T.indices  # here

    def show(a):
        print(a)  # here

    refused(add, A, match="on csr_array and csr_array is not supported")
    refused(replace, A, match="data of a csr_array cannot be replaced")
    refused(narrowed, matrix(RNG, (3, 3), sp.csr_matrix, index="int64"), match="depends on their values")
    refused(show, A, match="cannot be shown")


@pytest.mark.parametrize(
    ("target", "reason"), [("GPU", "{} is native only on a CPU"), ("Ascend", "simulator has no {}")]
)
def test_other_devices_leave_a_product_by_columns_to_the_cpu(target, reason):
    def smooth(a, x):
        return np.tanh(a.T @ (x * 2))

    compiled, args = af.jit(smooth, target=target, strict=True), (A.astype("float32"), X.astype("float32"))
    assert reason.format("sparse matrix product") in str(compiled.explain(*args))
    if target == "Ascend":
        agree(compiled, smooth, *args)

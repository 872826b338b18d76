"""Saved programs that take, capture or give sparse matrices."""

import numpy as np
import pytest
import scipy.sparse as sp
from saved_files import array, by_hand, sealed, step, value
from sparse_matrices import agree, matrix, numbers

import anfray as af
from anfray.saved.operations import SAVED

RNG = np.random.default_rng(0)


@pytest.fixture
def reloaded(tmp_path):
    def reload(function, *args):
        af.jit(function).compile(*args).save(tmp_path / "program.anfray")
        return af.load(tmp_path / "program.anfray")

    return reload


def test_a_program_that_takes_and_gives_matrices(reloaded):
    def smooth(a, x):
        for _ in range(3):
            x = x - 0.1 * (a.T @ (a @ x))
        a.data *= 2
        return x, a.diagonal(), a.nnz, a.T, a

    program = reloaded(smooth, matrix(RNG, (4, 5)), numbers(RNG, 5))
    for shape in (4, 5), (9, 2):
        agree(program, smooth, a := matrix(RNG, shape), x := numbers(RNG, shape[1]))
    assert program(a, x)[-1] is a
    with pytest.raises(TypeError, match="for a to be a csr_array, but it is of type csc_array"):
        program(a.tocsc(), x)
    with pytest.raises(TypeError, match=r"for a\.data to be an array of float64"):
        program(a.astype("float32"), x)


def test_a_captured_matrix_is_saved_with_the_gradient_that_uses_it(reloaded):
    a, x = matrix(RNG, (6, 5), sp.csc_matrix), numbers(RNG, 5)
    program = reloaded(af.grad(lambda s, x: np.sum((s * a) @ x), (0, 1)), 2.0, x)
    expected = np.sum(a @ x), 2 * (np.ones(6) @ a)
    a.data[:] = 0
    for found, wanted in zip(program(2.0, x), expected, strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-13)


def loaded(path, forms, steps):
    path.write_bytes(sealed(by_hand(forms, steps)))
    return af.load(path)


def test_operations_stay_in_bounds_whatever_they_are_given(tmp_path):
    """Native code must agree with the operation's meaning, on operands that no source would give it."""
    forms = [
        array("float64", None),
        *[array("int64", None)] * 2,
        *[array("float64", None, None)] * 2,
        ["scalar", "int"],
    ]
    data, indices, indptr, left, right, size = map(value, range(6))
    uses = [
        *(("sparse_product", [data, indices, indptr, left, size], {"shape": [None], "axis": axis}) for axis in (0, 1)),
        ("sparse_sample", [indices, indptr, left, right], {"axis": 1}),
        ("sparse_diagonal", [data, indices, indptr, 2, size], {"shape": [None]}),
    ]
    rng = np.random.default_rng(1)
    for name, operands, attributes in uses:
        steps = [step(name, operands, [6], **attributes), step("return", [value(6)])]
        program, meaning, returned = loaded(tmp_path / "p.anfray", forms, steps), SAVED[name].run, 0
        for _ in range(300):
            lengths = np.where(rng.random(8) < 0.85, [3, 3, 3, 2, 2, 2, 2, 2], rng.integers(0, 5, 8))
            pointers = np.resize([0, 1, 3], lengths[2]) + (rng.random(lengths[2]) < 0.1) * rng.integers(-2, 3)
            places = rng.choice([0, 1, -1, 2], lengths[1], p=[0.45, 0.45, 0.05, 0.05])
            args = [rng.random(lengths[0]), places, pointers, rng.random(lengths[3:5]), rng.random(lengths[5:7])]
            args.append(int(lengths[7]) - (rng.random() < 0.1))
            try:
                expected = meaning(*(args[x[1]] if isinstance(x, list) else x for x in operands), **attributes)
            except ValueError:
                with pytest.raises(ValueError):
                    program(*args)
            else:
                np.testing.assert_allclose(program(*args), expected, rtol=1e-14)
                returned += 1
        assert returned > 20


MADE = ["make", "scipy.sparse.csc_matrix", [], [value(0), value(1), value(1), ["make", "tuple", [], [2, 2]]]]


@pytest.mark.parametrize(
    "steps",
    [
        [step("return", [["text", "*", [MADE, value(0)], []]])],
        [step("effect", [["shared", 1, MADE]], [], function="print", keywords=[]), step("return", [None])],
        [step("return", [[*MADE[:3], MADE[3][:2]]])],
    ],
)
def test_a_file_cannot_have_scipy_work_on_a_matrix_of_its_making(tmp_path, steps):
    with pytest.raises(ValueError, match=r"sparse matrix|csc_matrix"):
        loaded(tmp_path / "p.anfray", [array("float64", None), array("int32", None)], steps)


def test_plain_attributes_of_a_librarys_object_are_fixed(reloaded):
    a = sp.coo_array(np.eye(3, 4, dtype=np.float32))

    def scaled(x):
        return x.astype(a.dtype) * a.nnz + a.shape[1] + (a.format == "coo") + isinstance(a, np.ndarray)

    np.testing.assert_array_equal(reloaded(scaled, x := np.ones(2))(x), scaled(x), strict=True)
    uses = lambda x: a @ x, lambda x: x * a, lambda x: a.sum(), lambda x: a.data, lambda x: a.resize(2, 2), lambda x: a
    for use in uses:
        with pytest.raises(af.CompileError):
            af.jit(use).compile(np.ones(4))
    assert a.shape == (3, 4)

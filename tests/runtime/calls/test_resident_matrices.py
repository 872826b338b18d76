"""Sparse matrices on devices."""

import numpy as np
import pytest
import scipy.sparse as sp
from oracle import assert_same
from sparse_matrices import matrix, numbers, parts

import anfray as af
from calls.support import counting


def relax(a, x, count):
    with af.on("CPU", 1):
        for _ in range(count):
            x = np.tanh(a.T @ (a @ x)) / a.shape[0]
        a.data *= 2
    return x, a


def test_a_matrix_is_used_where_it_lies(rt):
    rng = np.random.default_rng(0)
    a, x = matrix(rng, (300, 200), per_line=50), numbers(rng, 200)
    held, again = rt.put([a, a], "CPU:1")
    assert held is again and (held.device, held.shape, held.dtype, held.nnz) == ("CPU:1", a.shape, a.dtype, a.nnz)
    with counting(rt) as change:
        result, same = af.jit(relax, strict=True)(held, x, 3)
    assert same is held and change["bytes_moved"] < 3 * x.nbytes
    np.testing.assert_allclose(result, relax(a, x, 3)[0], rtol=1e-12)
    assert_same(parts(held.fetch()), parts(a))
    assert_same(parts(af.jit(lambda a: a.T, strict=True)(held)), parts(a.T))


def test_the_callers_own_matrix_is_written_from_a_device(rt):
    rng = np.random.default_rng(1)
    a, x = matrix(rng, (30, 20), sp.csc_matrix), numbers(rng, 20)
    plain = a.copy()
    result, same = af.jit(relax, strict=True)(a, x, 2)
    np.testing.assert_allclose(result, relax(plain, x, 2)[0], rtol=1e-12)
    assert same is a and np.array_equal(a.data, plain.data)


def test_a_bad_index_raises_on_the_device(rt):
    held = rt.put(matrix(np.random.default_rng(2), (6, 4)), "CPU:1")
    held.indices[0] = 4
    with pytest.raises(ValueError, match="4 columns has the index 4"):
        af.jit(relax, strict=True)(held, np.ones(4), 1)


def test_in_uncompiled_code(rt):
    a, x = matrix(np.random.default_rng(3), (4, 4)), np.arange(4.0)
    held = rt.put(rt.put(a, "CPU:0"), "CPU:1")
    for each in a, held:
        each *= 2
        each.T.data[0] = 5
        each.data += 1

    def uses(a):
        return a @ x, x @ a, a.T @ x, (a + a).toarray(), (2 * a - a).toarray(), a[[0], :].toarray(), a.sum(), a.format

    assert_same(uses(held), uses(a))
    for change in held.sort_indices, lambda: held.__setitem__((0, 0), 1), lambda: setattr(held, "data", a.data):
        with pytest.raises(TypeError, match="put it again"):
            change()
    with pytest.raises(TypeError, match="fetch"):
        np.asarray(held)

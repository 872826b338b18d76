"""Random CSR and CSC matrices, and comparing what compiled code and SciPy make of them."""

import copy

import numpy as np
import scipy.sparse as sp
from oracle import MODES, assert_same, observe, users_line

import anfray as af

CLASSES = sp.csr_array, sp.csc_array, sp.csr_matrix, sp.csc_matrix


def numbers(rng, shape, dtype="float64"):
    dtype = np.dtype(dtype)
    if dtype.kind in "biu":  # Over the whole range, so that products wrap around.
        return rng.integers(0, 2 if dtype.kind == "b" else 2**63, shape).astype(dtype)
    real = rng.uniform(0.1, 1, shape)
    return (real + 1j * rng.uniform(0, 0.1, shape) if dtype.kind == "c" else real).astype(dtype)


def matrix(rng, shape, cls=sp.csr_array, dtype="float64", index="int32", per_line=3):
    """With unsorted indices, duplicates and empty lines."""
    lines, length = shape[:: 1 if cls.__name__.startswith("csr") else -1]
    indptr = np.cumsum([0, *rng.integers(0, 2 * per_line + 1 if length else 1, lines)])
    indices = rng.integers(0, max(length, 1), indptr[-1])
    made = cls((numbers(rng, len(indices), dtype), indices, indptr), shape=shape)
    made.indices, made.indptr = indices.astype(index), indptr.astype(index)  # The constructor may choose another dtype.
    return made


def parts(value):
    """With each sparse matrix as its class, shape and arrays."""
    if isinstance(value, tuple | list):
        return [parts(item) for item in value]
    if not sp.issparse(value):
        return value
    arrays = [value.data, value.indices, value.indptr] if value.format in ("csr", "csc") else value.toarray()
    return [type(value).__name__, value.shape, arrays]


def layouts(value):
    if isinstance(value, tuple | list):
        return [layouts(item) for item in value]
    return isinstance(value, np.ndarray) and (value.flags.c_contiguous, value.flags.f_contiguous)


def agree(compiled, function, *args, error=None):
    """The result and its layout, the arguments afterwards, and the error with its line."""
    expected, actual = observe(function, copy.deepcopy(args)), observe(compiled, copy.deepcopy(args))
    assert isinstance(expected.error, error or type(None)), expected.error
    if type(actual.error) is not type(expected.error):
        raise AssertionError(f"expected {expected.error!r}, got {actual.error!r}") from actual.error
    if error:
        assert users_line(actual.error, function) == users_line(expected.error, function)
    assert_same(parts(actual.result), parts(expected.result))
    assert_same(parts(actual.args), parts(expected.args), "arguments")
    assert layouts(actual.result) == layouts(expected.result)


def check(function, *calls, modes=MODES, error=None):
    for options in modes:
        compiled = af.jit(function, **{"strict": True} | options)
        for args in calls:
            agree(compiled, function, *args, error=error)

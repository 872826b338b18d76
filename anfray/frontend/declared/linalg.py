"""NumPy's products and linear algebra."""

# mypy: disallow-untyped-defs=False, disallow-untyped-calls=False

import functools

import numpy as np

from anfray.frontend.declared.arguments import (
    Unknown,
    chosen,
    covered,
    dim,
    dtype_of,
    either,
    equals,
    fails_unless,
    flag,
    has_size,
    is_array,
    is_complex,
    is_length,
    is_sequence,
    items,
    known,
    ndim,
    rank,
)
from anfray.frontend.declared.results import (
    I4,
    I8,
    axis_of,
    common,
    inexact,
    like,
    named,
    new,
    real,
    real_or_complex,
    reduced,
    scalar_if_no_axes,
    shared,
    value,
    vector,
    view,
)
from anfray.frontend.declared.table import declare
from anfray.frontend.declared.ufuncs import call
from anfray.ir.types import INT
from anfray.ops.installed import is_at_least

in_numpy, in_linalg = functools.partial(declare, "numpy"), functools.partial(declare, "numpy.linalg")


# Products


def _product_dtype(a, b):
    """An empty list may have no say."""
    filled = [each for each in (a, b) if is_array(each) or not has_size(each, 0)]
    return either(common(a, b), common(*filled)) if len(filled) == 1 else common(a, b)


@declare("numpy ndarray", "dot")
def _dot(a, b, out=None):
    return value(_product_dtype(a, b), ndim(a) + ndim(b) - 2 if ndim(a) and ndim(b) else ndim(a, b))


@in_numpy("tensordot")
@in_linalg("tensordot")
def _tensordot(a, b, axes=2):
    summed_axes = rank(items(axes)[0]) if is_sequence(axes) else known(axes)
    return new(common(a, b), ndim(a) + ndim(b) - 2 * max(0, summed_axes))


@in_numpy("cross")
def _cross(a, b, axisa=-1, axisb=-1, axisc=-1, axis=None):
    axisa, axisb = (axisa, axisb) if axis is None else (axis, axis)
    lengths = dim(a, axis_of(axisa, ndim(a))), dim(b, axis_of(axisb, ndim(b)))
    is_plane = all(is_length(length, 2) for length in lengths)
    return new(common(a, b), ndim(a, b) - is_plane, "C" if axis is None and equals(axisc, -1) else "?")


@in_linalg("multi_dot")
def _multi_dot(arrays, *, out=None):
    covered(isinstance(arrays, tuple | list), "it is not given a list of a fixed length")
    fails_unless(len(arrays) > 1)
    covered(len(set(map(dtype_of, arrays))) < 3, "its matrices have more than two dtypes")
    return _dot(*arrays) if len(arrays) == 2 else value(common(*arrays), ndim(arrays[0]) + ndim(arrays[-1]) - 2)


def _einsum_terms(operands):
    """The arrays, their labels, and the result's labels or None. Either notation becomes lists of labels."""
    if isinstance(operands[0], str):
        inputs, arrow, letters = operands[0].replace(" ", "").replace("...", ".").partition("->")
        return operands[1:], list(map(list, inputs.split(","))), list(letters) if arrow else None
    covered(all(isinstance(each, tuple | list) for each in operands[1::2]), "its subscripts are not known")
    labels = [["." if label is ... else label for label in known(each)] for each in operands[1::2]]
    output = ["." if label is ... else label for label in known(operands[-1])] if len(operands) % 2 else None
    return operands[: 2 * len(labels) : 2], labels, output


@in_numpy("einsum")
def _einsum(*operands, out=None, dtype=None, order="K", casting="safe", optimize=False):
    fails_unless(len(operands) > 1)
    arrays, labels, output = _einsum_terms(operands)
    fails_unless(len(arrays) == len(labels))
    every = [label for each in labels for label in each]
    if output is None:
        output = ["."] + [label for label in set(every) - {"."} if every.count(label) == 1]
    dots = max((ndim(x) - len(each) + 1 for x, each in zip(arrays, labels, strict=True) if "." in each), default=0)
    axes = len(output) + (dots - 1) * ("." in output)
    is_optimized = known(optimize) is not False
    covered(not is_optimized or dtype is None, "it is optimised and given a dtype")
    if len(arrays) == 1 and set(every) - {"."} <= set(output):  # Nothing is summed.
        covered(dtype is None, "it may ignore its dtype")
        return scalar_if_no_axes(shared(new(arrays[0], axes, "?"), arrays[0]))
    covered(not is_optimized or len(set(map(dtype_of, arrays))) < 3, "its operands have more than two dtypes")
    result = new(chosen(dtype, common(*arrays)), axes, "?")
    return either(result, scalar_if_no_axes(result)) if is_optimized else scalar_if_no_axes(result)


in_numpy("inner", lambda a, b, /: _dot(a, b))
in_numpy("vdot", lambda a, b, /: value(_product_dtype(a, b)))
in_numpy("outer", lambda a, b, out=None: new(common(a, b), 2))
in_numpy("kron", lambda a, b: value(common(a, b), ndim(a, b)))
in_linalg("outer", lambda x1, x2, /: new(common(x1, x2), 2))
in_linalg("cross", lambda x1, x2, /, *, axis=-1: new(common(x1, x2), ndim(x1, x2), "C" if equals(axis, -1) else "?"))
in_linalg("matmul", lambda x1, x2, /: call(np.matmul, x1, x2))
in_linalg("vecdot", lambda x1, x2, /, *, axis=-1: call(np.vecdot, x1, x2))


# Decompositions and solvers. Each takes a stack of matrices too.


def _lapack(*arrays):
    """Single precision only if all have it."""
    return common(*map(inexact, arrays))


def _stacked(dtype, a, core):
    """A result with `core` axes for each matrix in `a`."""
    fails_unless(ndim(a) > 1)
    return value(dtype, ndim(a) - 2 + core)


def _spectrum(a):
    """For a real matrix, the results are real if all the eigenvalues are."""
    return _lapack(a) if is_complex(a) else real_or_complex(_lapack(a))


@in_linalg("eig")
def _eig(a):
    dtype = _spectrum(a)
    return named("Eig", new(dtype, ndim(a) - 1, "?"), new(dtype, ndim(a), "?"))


@in_linalg("svd")
def _svd(a, full_matrices=True, compute_uv=True, hermitian=False):
    values, vectors = _stacked(real(_lapack(a)), a, 1), new(_lapack(a), ndim(a), "?" if flag(hermitian) else "C")
    return named("SVD", vectors, values, vectors) if flag(compute_uv) else values


@in_linalg("qr")
def _qr(a, mode="reduced"):
    matrix = _stacked(_lapack(a), a, 2)
    covered(known(mode) in ("reduced", "complete", "r", "raw"), "its mode is unusual")
    if mode == "raw":
        return like(matrix, order="?"), _stacked(_lapack(a), a, 1)
    return matrix if mode == "r" else named("QR", matrix, matrix)


@in_linalg("solve")
def _solve(a, b):
    return new(_lapack(a, b), ndim(a) - 1 if ndim(b) == 1 else ndim(a, b))


@in_linalg("lstsq")
def _lstsq(a, b, rcond=None):
    dtype = _lapack(a, b)
    return new(dtype, ndim(b)), vector(real(dtype)), value(I4), vector(real(dtype))


@in_linalg("pinv")
def _pinv(a, rcond=None, hermitian=False, *, rtol=None):
    covered(not ndim(rcond, rtol), "its tolerance is an array")
    return _stacked(a if has_size(a, 0) and either(True, False) else _lapack(a), a, 2)


@in_linalg("matrix_power")
def _matrix_power(a, n):
    """The first power is the array itself, and a negative one is that of its inverse."""
    power = either(2, 1, -1) if isinstance(n, Unknown) else n
    covered(isinstance(power, int | np.integer), "its power is no integer")
    return view(a) if power == 1 else _stacked(_lapack(a) if power < 0 else a, a, 2)


@in_linalg("matrix_rank")
def _matrix_rank(A, tol=None, hermitian=False, *, rtol=None):
    return INT if ndim(A) < 2 else value(I8, max(ndim(A) - 2, ndim(tol, rtol)))


@in_linalg("tensorsolve")
def _tensorsolve(a, b, axes=None):
    return new(_lapack(a, b), ndim(a) - ndim(b) or ndim(a))


@in_linalg("cond")
def _cond(x, p=None):
    dtype = _lapack(x)
    return _stacked(real(dtype) if p is None or is_at_least("numpy", "2.4") else either(real(dtype), dtype), x, 0)


@in_linalg("norm")
def norm(x, ord=None, axis=None, keepdims=False):
    result = reduced(real(inexact(x)), x, axis, keepdims)
    return value(result, result.ndim, "?" if result.ndim > 1 and axis is not None and rank(axis) > 1 else "C")


@in_linalg("vector_norm")
def _vector_norm(x, /, *, axis=None, keepdims=False, ord=2):
    return norm(x, ord, axis, keepdims)


in_linalg("matrix_norm", lambda x, /, *, keepdims=False, ord="fro": norm(x, ord, (-2, -1), keepdims))
in_linalg("inv", lambda a: _stacked(_lapack(a), a, 2))
in_linalg("cholesky", lambda a, /, *, upper=False: _stacked(_lapack(a), a, 2))
in_linalg("tensorinv", lambda a, ind=2: like(a, _lapack(a), "C"))
in_linalg("det", lambda a: _stacked(_lapack(a), a, 0))
in_linalg("slogdet", lambda a: named("Slogdet", _stacked(_lapack(a), a, 0), _stacked(real(_lapack(a)), a, 0)))
in_linalg("eigvals", lambda a: new(_spectrum(a), ndim(a) - 1, "?"))
in_linalg("eigvalsh", lambda a, UPLO="L": _stacked(real(_lapack(a)), a, 1))
in_linalg("eigh", lambda a, UPLO="L": named("Eigh", _stacked(real(_lapack(a)), a, 1), _stacked(_lapack(a), a, 2)))
in_linalg("svdvals", lambda x, /: _stacked(real(_lapack(x)), x, 1))

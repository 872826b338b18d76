"""Assembling sparse matrices, and solving with them. Whatever the format, one is kept by rows or by columns."""

# mypy: disallow-untyped-defs=False, disallow-untyped-calls=False

import numpy as np
import scipy

from anfray.boundary.callbacks import solve_sparse
from anfray.frontend.differentiable.table import stand_in
from anfray.frontend.differentiable.tools import covered, floats, times, with_rule
from anfray.frontend.fallback.python_calls import call_python
from anfray.frontend.library.polyfills import polyfill
from anfray.frontend.library.registry import rule
from anfray.ir.types import array_type

SPARSE = "scipy.sparse"

# From and to entries


@polyfill()
def _entries(matrix):
    """Their values, rows and columns."""
    covered(scipy.sparse.issparse(matrix))
    lines = np.repeat(np.arange(len(matrix.indptr) - 1), np.diff(matrix.indptr))
    values, along = matrix.data[: len(lines)], matrix.indices[: len(lines)].astype(int)
    return (values, along, lines) if matrix.format == "csc" else (values, lines, along)


@polyfill()
def _is_array(matrix):
    return isinstance(matrix, scipy.sparse.sparray)


@polyfill()
def _assembled(values, rows, columns, shape, format, is_array):
    """Entries in one place add up. Zeros are kept, since they may have a gradient."""
    covered(format is None or format in ("csr", "csc", "coo", "dia", "bsr"))
    height, width = int(shape[0]), int(shape[1])
    if not len(values) == len(rows) == len(columns):
        raise ValueError("all index and data arrays must have the same length")
    if np.any((rows < 0) | (rows >= height) | (columns < 0) | (columns >= width)):
        raise ValueError("an index exceeds the matrix's dimensions")
    if max(height, width, len(values)) >= 2**31:
        raise OverflowError("this sparse matrix is too large to assemble inside a gradient")
    lines, along, count, length = (columns, rows, width, height) if format == "csc" else (rows, columns, height, width)
    keys = lines * length + along
    order = np.argsort(keys, stable=True)
    keys = keys[order]
    is_first = keys != np.concatenate((np.full(1, -1), keys))[:-1]
    places = keys[is_first]
    data = np.zeros(len(places), values.dtype)
    np.add.at(data, np.cumsum(is_first) - 1, values[order])
    indptr = np.searchsorted(places, np.arange(count + 1) * length)
    cls = getattr(scipy.sparse, ("csc" if format == "csc" else "csr") + ("_array" if is_array else "_matrix"))
    return cls((data, (places % max(length, 1)).astype(np.int32), indptr.astype(np.int32)), (height, width))


@polyfill()
def _like(matrix, values, rows, columns, shape):
    return _assembled(values, rows, columns, shape, matrix.format, _is_array(matrix))


# Constructors


def _constructor(format, is_array):
    @stand_in(SPARSE, f"{format}_{'array' if is_array else 'matrix'}")
    def construct(arg1, shape=None, dtype=None):
        if isinstance(arg1, tuple):
            covered(len(arg1) == 2 and isinstance(arg1[1], tuple | list))
            values, (rows, columns) = np.asarray(arg1[0], dtype), [np.asarray(x).astype(int) for x in arg1[1]]
            covered(values.ndim == rows.ndim == columns.ndim == 1)
            shape = (rows.max() + 1, columns.max() + 1) if shape is None else shape
            return _assembled(values, rows, columns, shape, format, is_array)
        covered(shape is None and dtype is None)
        return _assembled(*_entries(arg1), arg1.shape, format, is_array)


for _format in "csr", "csc", "coo":
    _constructor(_format, is_array=True)
    _constructor(_format, is_array=False)


@polyfill()
def _of_diagonals(diagonals, offsets, shape, format, dtype, is_array):
    if np.ndim(offsets) == 0:
        diagonals, offsets = (diagonals,), (offsets,)
    covered(isinstance(offsets, tuple | list))
    if len(diagonals) != len(offsets):
        raise ValueError("Different number of diagonals and offsets.")
    parts = [np.atleast_1d(floats(diagonals[place])) for place in range(len(offsets))]
    height, width = (len(parts[0]) + abs(offsets[0]),) * 2 if shape is None else shape
    values, rows, columns = [], [], []
    for part, offset in zip(parts, offsets, strict=False):
        length = min(height + offset, width - offset, height, width)
        if length < 0 or (len(part) != 1 and len(part) < length):
            raise ValueError("a diagonal's length or offset does not agree with the matrix's size")
        values.append(part[np.minimum(np.arange(length), len(part) - 1)])
        rows.append(np.arange(length) + max(-offset, 0))
        columns.append(np.arange(length) + max(offset, 0))
    joined = np.asarray(np.concatenate(values), dtype), np.concatenate(rows), np.concatenate(columns)
    return _assembled(*joined, (height, width), format, is_array)


@stand_in(SPARSE, "diags")
def _diags(diagonals, offsets=0, shape=None, format=None, dtype=None):
    return _of_diagonals(diagonals, offsets, shape, format, dtype, False)


@stand_in(SPARSE, "diags_array")
def _diags_array(diagonals, /, *, offsets=0, shape=None, format=None, dtype=None):
    return _of_diagonals(diagonals, offsets, shape, format, dtype, True)


@stand_in(SPARSE, "eye")
def _eye(m, n=None, k=0, dtype=float, format=None):
    return _of_diagonals(1.0, k, (m, m if n is None else n), format, dtype, False)


@stand_in(SPARSE, "eye_array")
def _eye_array(m, n=None, *, k=0, dtype=float, format=None):
    return _of_diagonals(1.0, k, (m, m if n is None else n), format, dtype, True)


@stand_in(SPARSE, "identity")
def _identity(n, dtype=float, format=None):
    return _eye(n, dtype=dtype, format=format)


@stand_in(SPARSE, "kron")
def _kron(A, B, format=None):
    (ours, our_rows, our_columns), (theirs, rows, columns), (height, width) = _entries(A), _entries(B), B.shape
    rows, columns = our_rows[:, None] * height + rows, our_columns[:, None] * width + columns
    shape, is_array = (A.shape[0] * height, A.shape[1] * width), _is_array(A) or _is_array(B)
    return _assembled(np.outer(ours, theirs).ravel(), rows.ravel(), columns.ravel(), shape, format, is_array)


# Methods and operators


@stand_in("sparse", "asformat")
def _as_format(matrix, format):
    return _assembled(*_entries(matrix), matrix.shape, format, _is_array(matrix))


@stand_in("sparse", "tocsr")
def _to_csr(matrix):
    return _as_format(matrix, "csr")


@stand_in("sparse", "tocsc")
def _to_csc(matrix):
    return _as_format(matrix, "csc")


@stand_in("sparse", "toarray")
def _to_array(matrix):
    values, rows, columns = _entries(matrix)
    dense = np.zeros(matrix.shape, values.dtype)
    np.add.at(dense, (rows, columns), values)
    return dense


@stand_in("sparse", "+")
def _add(left, right):
    pairs = zip(_entries(left), _entries(right), strict=False)
    if left.shape != right.shape:
        raise ValueError("inconsistent shapes")
    return _like(left, *[np.concatenate(pair) for pair in pairs], left.shape)


@stand_in("sparse", "-")
def _subtract(left, right):
    return _add(left, -right)


@stand_in("sparse", "@")
def _product(left, right):
    """Each entry of the left meets those in one row of the right."""
    (values, rows, inner), by_rows = _entries(left), right.tocsr()
    if left.shape[1] != right.shape[0]:
        raise ValueError("matmul: dimension mismatch")
    starts = by_rows.indptr.astype(int)[inner]
    counts = by_rows.indptr.astype(int)[inner + 1] - starts
    ours = np.repeat(np.arange(len(counts)), counts)
    theirs = np.arange(len(ours)) + (starts + counts - np.cumsum(counts))[ours]
    columns, shape = by_rows.indices[theirs].astype(int), (left.shape[0], right.shape[1])
    return _like(left, values[ours] * by_rows.data[theirs], rows[ours], columns, shape)


@stand_in("sparse", "*")
def _multiply(left, right):
    covered(not _is_array(left) and not _is_array(right))
    return _product(left, right)


# Solving


@rule(solve_sparse)
def _call_the_solver(b, data, indices, indptr, sides, by_columns):
    def solve(*args):
        form = array_type(sides.dtype, sides.type.shape)
        return call_python(b, "scipy.sparse.linalg.spsolve", solve_sparse, args, forms=[form], listed=True)

    given = data, indices, indptr, sides, by_columns
    return b.call(_solved, *given) if b.gradients else solve(*given)


@polyfill()
def _solved(data, indices, indptr, sides, by_columns):
    def forward(data, sides):
        x = solve_sparse(data, indices, indptr, sides, by_columns)
        return x, (data, x)

    def backward(saved, g):
        """The same arrays, read the other way, are the transpose."""
        back, x = solve_sparse(np.conj(saved[0]), indices, indptr, g, not by_columns), np.conj(saved[1])
        lines = np.repeat(np.arange(len(g)), np.diff(indptr))
        products = times(back[indices], x[lines]) if by_columns else times(back[lines], x[indices])
        return -(products if g.ndim == 1 else products.sum(1)), back

    return with_rule(forward, backward, data, sides)


@stand_in("scipy.sparse.linalg", "spsolve")
def _spsolve(A, b):
    covered(scipy.sparse.issparse(A) and not scipy.sparse.issparse(b) and np.ndim(b) in (1, 2))
    sides, count = floats(b), A.nnz
    if A.shape[0] != A.shape[1] or A.shape[0] != len(sides):
        raise ValueError("the matrix must be square, and have as many rows as the right-hand side")
    dtype = np.result_type(A.dtype, sides.dtype)
    x = _solved(A.data[:count].astype(dtype), A.indices[:count], A.indptr, sides.astype(dtype), A.format == "csc")
    return x[:, 0] if x.ndim == 2 and x.shape[1] == 1 else x

"""Work on SciPy's compressed sparse matrices, which operations take as their arrays.

The matrix is stored line by line: in rows if the attribute `axis` is 0, and in columns if it is 1. The entries of line
`i` are those from `indptr[i]` up to `indptr[i + 1]`, and `indices` says where each lies along its line. They may come
in any order, and those in one place add up. Each operation checks the arrays, since Python code can write to them.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from anfray.ir.dimensions import Names
from anfray.ir.indices import fill
from anfray.ir.operation import Operation, Signature, Takes, always
from anfray.ir.terms import Term, where
from anfray.ir.types import ArrayType, Shape, array_type
from anfray.ops.backward import BackwardStep, from_result, sum_of_products
from anfray.ops.shapes import alike, given_axes

INDEX_DTYPES = (np.dtype("int32"), np.dtype("int64"))
NEGATIVE_DIMENSION = "a sparse matrix cannot have a negative dimension"
WRONG_INDPTR_LENGTH = "a sparse matrix's indptr has {} items, where its shape needs {}"
WRONG_DATA_LENGTH = "a sparse matrix has {} items of data, but {} indices"
WRONG_INDEX = "a sparse matrix with {} {} has the index {}"
WRONG_INDPTR = "a sparse matrix's indptr must start at 0, never fall, and end within its indices"


def _is_pattern(indices: ArrayType, indptr: ArrayType) -> bool:
    return all(x.ndim == 1 and x.dtype in INDEX_DTYPES for x in (indices, indptr))


def is_matrix(data: ArrayType, indices: ArrayType, indptr: ArrayType) -> bool:
    """SciPy has no sparse matrices of float16."""
    return data.ndim == 1 and data.dtype != np.float16 and _is_pattern(indices, indptr)


def _dims(shape: Sequence[int | None]) -> Shape:
    if any(dim is not None and dim < 0 for dim in shape):
        raise ValueError(NEGATIVE_DIMENSION)
    return tuple(shape)


def _positions(indices: Any, indptr: Any, shape: Sequence[int], axis: int) -> tuple[Any, Any]:
    """The row and the column of each entry."""
    _dims(shape)
    if len(indptr) != shape[axis] + 1:
        raise ValueError(WRONG_INDPTR_LENGTH.format(len(indptr), shape[axis] + 1))
    if indptr[0] != 0 or indptr[-1] > len(indices) or (indptr[1:] < indptr[:-1]).any():
        raise ValueError(WRONG_INDPTR)
    lines, along = np.repeat(np.arange(shape[axis]), np.diff(indptr)), indices[: indptr[-1]]
    if (outside := along[(along < 0) | (along >= shape[1 - axis])]).size:
        raise ValueError(WRONG_INDEX.format(shape[1 - axis], ("columns", "rows")[axis], outside[0]))
    return (along, lines) if axis else (lines, along)


def _entries(data: Any, indices: Any, indptr: Any, shape: Sequence[int], axis: int) -> tuple[Any, Any, Any]:
    """Their rows, columns and values."""
    if len(data) != len(indices):
        raise ValueError(WRONG_DATA_LENGTH.format(len(data), len(indices)))
    rows, columns = _positions(indices, indptr, shape, axis)
    return rows, columns, data[: len(rows)]


def _can_multiply(
    data: ArrayType, indices: ArrayType, indptr: ArrayType, x: ArrayType, shape: Shape, axis: int
) -> bool:
    return is_matrix(data, indices, indptr) and alike(data, x) and x.ndim <= 2 and len(shape) == 1 and axis in (0, 1)


def _infer_product(*operands: Any, shape: Shape, axis: int) -> ArrayType:
    return array_type(operands[0].dtype, (*_dims(shape), *operands[3].shape[1:]))


def _product_axes(*operands: Any, shape: Shape, axis: int) -> Names:
    return (*given_axes(*operands, shape=shape), *operands[3][1:])


def _run_product(data: Any, indices: Any, indptr: Any, x: Any, *dims: int, shape: Shape, axis: int) -> Any:
    (height,) = fill(shape, dims)
    rows, columns, values = _entries(data, indices, indptr, (height, len(x)), axis)
    result = np.zeros((height, *x.shape[1:]), x.dtype)
    with np.errstate(all="ignore"):  # SciPy's loops heed no error state.
        np.add.at(result, rows, (values * x[columns].T).T)
    return result


@from_result
def _product_gradient(step: BackwardStep, g: Term) -> None:
    b, (data, indices, indptr, x), axis = step.builder, step.args[:4], step.attrs["axis"]
    pattern = step.value(indices), step.value(indptr)

    def by_data(g: Term, values: Term) -> Term:
        return b.emit(sample, *pattern, g, values, axis=axis)

    def by_x(g: Term, values: Term) -> Term:
        return b.shaped(product, values, *pattern, g, dims=[step.dim(x, 0)], axis=1 - axis)

    for one, other, rule in (data, x, by_data), (x, data, by_x):
        if step.wants(one):
            step.add(one, sum_of_products(step, rule, g, step.value(other).conj(), not step.varies(other)))


# product(data, indices, indptr, x): the matrix times a vector or a dense matrix. `shape` holds its number of rows.
product = Operation(
    "sparse_product",
    Signature(*[Takes.ARRAY] * 4, attributes="shape axis", requires=_can_multiply),
    _infer_product,
    _run_product,
    always,
    axes=_product_axes,
    gradient=_product_gradient,
    title=lambda **attrs: "sparse matrix product",
)


def _can_sample(indices: ArrayType, indptr: ArrayType, left: ArrayType, right: ArrayType, axis: int) -> bool:
    are_factors = alike(left, right) and left.ndim == right.ndim <= 2 and left.dtype != np.float16
    return _is_pattern(indices, indptr) and are_factors and axis in (0, 1)


def _run_sample(indices: Any, indptr: Any, left: Any, right: Any, *, axis: int) -> Any:
    if left.shape[1:] != right.shape[1:]:
        raise ValueError(f"factors of the shapes {left.shape} and {right.shape} have no product")
    rows, columns = _positions(indices, indptr, (len(left), len(right)), axis)
    result = np.zeros(len(indices), left.dtype)
    with np.errstate(all="ignore"):
        terms = left[rows] * right[columns]
        result[: len(rows)] = terms if left.ndim == 1 else terms.sum(1, left.dtype)
    return result


@from_result
def _sample_gradient(step: BackwardStep, g: Term) -> None:
    b, (indices, indptr, left, right), axis = step.builder, step.args, step.attrs["axis"]
    for one, other, along in (left, right, axis), (right, left, 1 - axis):
        if step.wants(one):
            matrix = g, step.value(indices), step.value(indptr)
            step.add(one, b.shaped(product, *matrix, step.value(other).conj(), dims=[step.dim(one, 0)], axis=along))


# sample(indices, indptr, left, right): the elements of `left @ right.T` where the matrix has its entries, which is
# what a product's gradient by the entries is. Vectors count as single columns.
sample = Operation(
    "sparse_sample",
    Signature(*[Takes.ARRAY] * 4, attributes="axis", requires=_can_sample),
    lambda indices, indptr, left, right, *, axis: array_type(left.dtype, indices.shape),
    _run_sample,
    always,
    axes=lambda indices, *others, axis: indices,
    gradient=_sample_gradient,
    title=lambda **attrs: "gradient by a sparse matrix's entries",
)


def _run_diagonal(data: Any, indices: Any, indptr: Any, width: int, *dims: int, shape: Shape) -> Any:
    (size,) = fill(shape, dims)
    lines, along, values = _entries(data, indices, indptr[: size + 1], (size, width), 0)
    result, is_on_it = np.zeros(size, data.dtype), lines == along
    with np.errstate(all="ignore"):
        np.add.at(result, lines[is_on_it], values[is_on_it])
    return result


@from_result
def _diagonal_gradient(step: BackwardStep, g: Term) -> None:
    b, (data, indices, indptr, width) = step.builder, step.args[:4]
    along, ones = step.value(indices), b.full(np.int64(1), [step.unchanged(width)])
    lines = b.emit(sample, along, step.value(indptr), b.iota(step.dim(indptr, 0) - 1), ones, axis=0)
    is_on_it = (lines == along) & (lines < g.dim(0)) & (b.iota(along.dim(0)) < step.value(indptr)[-1])
    padded = b.emit("concatenate", g, b.full(g.dtype.type(0), [1]), axis=0)
    step.add(data, b.emit("gather", padded, where(is_on_it, lines, -1)))


# diagonal(data, indices, indptr, the length of a line): the start of the main diagonal, as long as `shape` says.
diagonal = Operation(
    "sparse_diagonal",
    Signature(
        *[Takes.ARRAY] * 3,
        Takes.INT,
        attributes="shape",
        requires=lambda data, indices, indptr, width, shape: is_matrix(data, indices, indptr) and len(shape) == 1,
    ),
    lambda data, *others, shape: array_type(data.dtype, _dims(shape)),
    _run_diagonal,
    always,
    axes=given_axes,
    gradient=_diagonal_gradient,
    title=lambda **attrs: "diagonal of a sparse matrix",
)

OPERATIONS = (product, sample, diagonal)

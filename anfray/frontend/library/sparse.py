"""The rules for SciPy's CSR and CSC matrices: products, diagonals, and new matrices."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from anfray.api.errors import Refusal
from anfray.boundary.structure import is_sparse_class
from anfray.frontend.builder import Builder
from anfray.frontend.flow.control import each
from anfray.frontend.guesses import NoRule
from anfray.frontend.library import numeric
from anfray.frontend.library.registry import Rule
from anfray.frontend.values.base import Structure, Value, structure
from anfray.frontend.values.protocols import with_contents
from anfray.frontend.values.queries import is_array, is_numeric, is_scalar
from anfray.frontend.values.types import array_type_of, class_of, dtype_of, type_of
from anfray.ir.terms import Int, Term
from anfray.ir.types import INT
from anfray.ops import python, sparse

_MISMATCH = "matmul: dimension mismatch: the sparse matrix needs a length of {}, and the array has {}"


class Matrix(NamedTuple):
    cls: Any
    data: Term
    indices: Term
    indptr: Term
    shape: tuple[Int, Int]

    @property
    def axis(self) -> int:
        """The one that it is compressed along: see `ops.sparse`."""
        return int(self.cls.__name__.startswith("csc"))

    @property
    def arrays(self) -> tuple[Term, Term, Term]:
        return self.data, self.indices, self.indptr

    @property
    def is_array(self) -> bool:
        """The older classes, of `_matrix`, multiply as matrices with `*`."""
        return bool(self.cls.__name__.endswith("_array"))

    @property
    def transposed(self) -> Matrix:
        name = ("csc", "csr")[self.axis] + self.cls.__name__[3:]
        return self._replace(cls=getattr(sys.modules["scipy.sparse"], name), shape=self.shape[::-1])

    @property
    def keeps_its_indices(self) -> bool:
        """Whether SciPy's constructor would. It gives both arrays one dtype, and the older classes try int32 first."""
        return self.indices.dtype == self.indptr.dtype and (self.is_array or self.indices.dtype == np.int32)


def _matrix(cls: Any, data: Value, indices: Value, indptr: Value, shape: Value) -> Matrix | None:
    """None unless the parts are as the operations need them."""
    if not (is_array(data) and is_array(indices) and is_array(indptr) and type(shape) is tuple):
        return None
    is_usual = sparse.is_matrix(*map(array_type_of, (data, indices, indptr))) and list(map(type_of, shape)) == [INT] * 2
    return Matrix(cls, data, indices, indptr, shape) if is_usual else None


def with_matrix(b: Builder, value: Value, action: Callable[[Matrix], Value]) -> Any:
    def act(cls: Any, *parts: Value) -> Value:
        if (matrix := _matrix(cls, *parts)) is None:
            problem = f"this {cls.__name__} has arrays of a kind that compiled code cannot use"
            raise Refusal(problem, "give it NumPy vectors, with indices of int32 or int64")
        return action(matrix)

    def open_(contents: Structure) -> Value:
        return each(b, (contents.cls, *contents.items), act)

    return with_contents(b, value, open_)


def count_entries(b: Builder, matrix: Matrix) -> Int:
    with b.placed(None):
        return numeric.as_index(b, matrix.indptr[-1])


def _count_lines(b: Builder, matrix: Matrix) -> Int:
    """One of its dimensions, in a form that is known whenever the sizes of arrays are."""
    length = matrix.indptr.dim(0)
    needed = matrix.shape[matrix.axis] + 1
    with b.placed(None):
        b.check(length == needed, ValueError, sparse.WRONG_INDPTR_LENGTH, length, needed)
    return length - 1


def made(b: Builder, matrix: Matrix) -> Value:
    """A new matrix that shares these arrays, after the checks of SciPy's constructor, which look at no entry."""
    data, indices, indptr = matrix.arrays
    with b.placed(None):
        for dim in matrix.shape:
            b.check(dim >= 0, ValueError, "a sparse matrix cannot have {} rows or columns", dim)
        _count_lines(b, matrix)
        b.check(data.dim(0) == indices.dim(0), ValueError, sparse.WRONG_DATA_LENGTH, data.dim(0), indices.dim(0))
        b.check(numeric.as_index(b, indptr[0]) == 0, ValueError, sparse.WRONG_INDPTR)
        b.check(count_entries(b, matrix) <= indices.dim(0), ValueError, sparse.WRONG_INDPTR)
    if not matrix.keeps_its_indices:
        indices, indptr = indices.copy(), indptr.copy()
    return b.heap.allocate(structure(matrix.cls, (data, indices, indptr, matrix.shape)))


def with_data(b: Builder, matrix: Matrix, data: Term) -> Value:
    """A new matrix that shares nothing with this one."""
    if data.dtype == np.float16:
        raise NoRule
    return made(b, matrix._replace(data=data, indices=matrix.indices.copy(), indptr=matrix.indptr.copy()))


def rule_for(function: Any) -> Rule | None:
    """SciPy is not imported to register these: a program that names one of them has imported it."""
    if is_sparse_class(function):
        return functools.partial(_construct, function)
    if function is getattr(sys.modules.get("scipy.sparse"), "issparse", NotImplemented):
        return _is_sparse
    return None


def _is_sparse(b: Builder, value: Value, /) -> bool:
    if not is_numeric(value) and not is_sparse_class(class_of(value)):
        raise NoRule
    return not is_numeric(value)


def _construct(cls: Any, b: Builder, arrays: Value, /, shape: Value = None) -> Value:
    """`csr_array((data, indices, indptr), shape)`. SciPy itself does the rest of what its constructors can."""
    dims = numeric.items_of(b, shape)
    if type(arrays) is not tuple or len(arrays) != 3 or dims is None:
        raise NoRule
    if not all(is_scalar(dim) and dtype_of(dim).kind in "iu" for dim in dims):
        raise NoRule
    data, indices, indptr = map(b.narrow, arrays)
    if (matrix := _matrix(cls, data, indices, indptr, tuple(numeric.as_index(b, dim) for dim in dims))) is None:
        raise NoRule
    return made(b, matrix)


def product(b: Builder, matrix: Matrix, x: Term) -> Term:
    if x.ndim not in (1, 2):
        raise NoRule
    with b.placed(None):
        b.check(x.dim(0) == matrix.shape[1], ValueError, _MISMATCH, matrix.shape[1], x.dim(0))
    rows = matrix.shape[0] if matrix.axis else _count_lines(b, matrix)
    dtype = np.promote_types(matrix.data.dtype, x.dtype)
    dtype = numeric.as_dtype(b, np.float32 if dtype == np.float16 else dtype)
    data, x = (numeric.to_dtype(b, array, dtype) for array in (matrix.data, x))
    return b.shaped(sparse.product, data, matrix.indices, matrix.indptr, x, dims=[rows], axis=matrix.axis)


def reflected_product(b: Builder, matrix: Matrix, x: Term) -> Term:
    """`x @ matrix`."""
    axes = range(x.ndim)[::-1]
    return product(b, matrix.transposed, x.transpose(axes)).transpose(axes)


def diagonal(b: Builder, matrix: Matrix) -> Term:
    lines, length = _count_lines(b, matrix), matrix.shape[1 - matrix.axis]
    with b.placed(None):
        is_shorter = b.compute(python.lt, length, lines)
        size = b.compute(python.select, is_shorter, length, lines)
    return b.shaped(sparse.diagonal, *matrix.arrays, length, dims=[size])

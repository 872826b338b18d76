"""SciPy's CSR and CSC matrices. One lies in the heap, so that it keeps its identity, but its parts never change.

Whatever is not answered here is refused, and so is left to SciPy.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from anfray.api.errors import MOVE_IT_OUT, Refusal
from anfray.boundary.reconstruct import Reconstruction
from anfray.boundary.structure import MISSING, is_sparse_class
from anfray.frontend.builder import Builder
from anfray.frontend.constants import require_known
from anfray.frontend.differentiable import table as stand_ins
from anfray.frontend.guesses import NoRule
from anfray.frontend.library import sparse
from anfray.frontend.library.registry import Rule, apply_rule
from anfray.frontend.library.sparse import Matrix, with_matrix
from anfray.frontend.reconstruct import Reconstructor
from anfray.frontend.values.base import Precedence, Ref, Structure, Value, kind_of_class
from anfray.frontend.values.operators import BY_SYMBOL, Operator, operate, operate_in_place
from anfray.frontend.values.queries import is_array, is_exactly, is_scalar, parts_of
from anfray.frontend.values.types import class_name, class_of
from anfray.ir.terms import Term

_ATTRIBUTES: dict[str, Callable[[Builder, Matrix], Value]] = {
    "shape": lambda b, matrix: matrix.shape,
    "ndim": lambda b, matrix: 2,
    "dtype": lambda b, matrix: matrix.data.dtype,
    "format": lambda b, matrix: matrix.cls.__name__[:3],
    "nnz": sparse.count_entries,
    "size": sparse.count_entries,
    "T": lambda b, matrix: sparse.made(b, matrix.transposed),
}
_ARRAYS = ("data", "indices", "indptr")


def _dot(b: Builder, owner: Value, other: Value) -> Value:
    return operate(b, "*" if is_scalar(other) else "@", owner, other)


def _transpose(b: Builder, owner: Value, /) -> Value:
    return with_matrix(b, owner, lambda matrix: sparse.made(b, matrix.transposed))


def _copy(b: Builder, owner: Value, /) -> Value:
    return with_matrix(b, owner, lambda matrix: sparse.with_data(b, matrix, matrix.data.copy()))


def _diagonal(b: Builder, owner: Value, k: Value = 0) -> Value:
    if class_of(k) is not int or not is_exactly(require_known(b, k, "the number of a diagonal"), 0):
        raise NoRule
    return with_matrix(b, owner, lambda matrix: sparse.diagonal(b, matrix))


def _conjugate(b: Builder, owner: Value, /) -> Value:
    def conjugate(matrix: Matrix) -> Value:
        return sparse.with_data(b, matrix, matrix.data.conj() if matrix.data.dtype.kind == "c" else matrix.data.copy())

    return with_matrix(b, owner, conjugate)


def _sum(b: Builder, owner: Value, axis: Value) -> Value:
    """Along one axis, for float64, where the order of a sum matters little. The older classes give an `np.matrix`."""
    known = require_known(b, axis, "an axis")

    def add_up(matrix: Matrix) -> Value:
        if type(known) is not int or not -2 <= known < 2 or not matrix.is_array or matrix.data.dtype != np.float64:
            raise NoRule
        matrix = matrix if known % 2 else matrix.transposed
        return sparse.product(b, matrix, b.full(np.float64(1), [matrix.shape[1]]))

    return with_matrix(b, owner, add_up)


def _already_in(format_: str, b: Builder, owner: Value, /) -> Value:
    if not class_name(owner).startswith(format_):
        raise NoRule
    return owner


_METHODS: dict[str, Rule] = {
    "dot": _dot,
    "transpose": _transpose,
    "copy": _copy,
    "conj": _conjugate,
    "conjugate": _conjugate,
    "diagonal": _diagonal,
    "trace": lambda b, owner: b.call(np.sum, _diagonal(b, owner)),
    "sum": _sum,
    "getnnz": lambda b, owner: with_matrix(b, owner, lambda matrix: sparse.count_entries(b, matrix)),
    "tocsr": functools.partial(_already_in, "csr"),
    "tocsc": functools.partial(_already_in, "csc"),
}


def _stood_in_for(b: Builder, name: str, *args: Value, **kwargs: Value) -> Value:
    """Inside a gradient, what SciPy would do cannot be left to it."""
    found = stand_ins.call(b, stand_ins.of_sparse_matrices(name) if b.gradients else None, args, kwargs)
    if found is NotImplemented:
        raise NoRule
    return found


def _call_method(name: str, b: Builder, /, *args: Value, **kwargs: Value) -> Value:
    with contextlib.suppress(NoRule):
        if name in _METHODS:
            return apply_rule(_METHODS[name], b, *args, **kwargs)
    return _stood_in_for(b, name, *args, **kwargs)


@kind_of_class(where=is_sparse_class)
class SparseMatrix(Ref):
    precedence = Precedence.ENUM  # Before numbers, as NumPy defers to it, and before sequences.

    def _refuse(self, what: str) -> NoReturn:
        raise Refusal(f"{what} of a {self.name} is not supported", MOVE_IT_OUT)

    def attribute(self, b: Builder, name: str) -> Value:
        if name in _ARRAYS:
            return with_matrix(b, self, lambda matrix: self._array(b, matrix, name))
        if name in _ATTRIBUTES:
            return with_matrix(b, self, lambda matrix: _ATTRIBUTES[name](b, matrix))
        if name not in _METHODS and not (b.gradients and stand_ins.of_sparse_matrices(name)):
            self._refuse(f"the attribute {name}")
        return super().attribute(b, name)

    def _array(self, b: Builder, matrix: Matrix, name: str) -> Term:
        """A matrix that compiled code has made holds its arrays as they were before SciPy's constructor saw them."""
        array: Term = getattr(matrix, name)
        if self.is_callers:
            return array
        if name != "data" and not matrix.keeps_its_indices:
            raise Refusal(f"the dtype of this {self.name}'s {name} depends on their values", "use indices of int32")
        return array if name == "indptr" else array[: sparse.count_entries(b, matrix)]

    def set_attribute(self, b: Builder, name: str, value: Value) -> None:
        """Only as `a.data *= 2` does, which stores the array that is there already."""
        if name not in _ARRAYS or not self.is_callers or self.attribute(b, name) is not value:
            raise Refusal(f"the {name} of a {self.name} cannot be replaced in compiled code", f"write to .{name}[:]")

    def method_rule(self, name: str) -> tuple[Rule | None, str]:
        return functools.partial(_call_method, name), self.name

    def special_method(self, b: Builder, name: str) -> Value:
        if name not in ("__neg__", "__imatmul__", "__call__"):
            self._refuse(f"the method {name}")
        return MISSING

    def operate(self, b: Builder, op: Operator, operands: Sequence[Value]) -> Value:
        try:
            return with_matrix(b, self, lambda matrix: self._operate(b, matrix, op.symbol, operands))
        except NoRule:
            names = " and ".join(map(class_name, operands))
            raise Refusal(f"{op.symbol} on {names} is not supported", MOVE_IT_OUT) from None

    def _operate(self, b: Builder, matrix: Matrix, symbol: str, operands: Sequence[Value]) -> Value:
        is_first = operands[0] is self
        other = operands[-1 if is_first else 0]
        if symbol == "unary -" and matrix.data.dtype.kind != "b":
            return sparse.with_data(b, matrix, -matrix.data)
        if symbol == "*" and is_scalar(other):
            return sparse.with_data(b, matrix, operate(b, "*", matrix.data, other))
        if symbol == "/" and is_first and is_scalar(other) and matrix.data.dtype in (np.float64, np.complex128):
            return sparse.with_data(b, matrix, matrix.data * operate(b, "/", 1, other))  # As SciPy rounds it.
        if is_array(other) and (symbol == "@" or (symbol == "*" and not matrix.is_array)):
            return (sparse.product if is_first else sparse.reflected_product)(b, matrix, other)
        return _stood_in_for(b, symbol, *operands)

    def operate_in_place(self, b: Builder, op: Operator, operand: Value) -> Value:
        if op is not BY_SYMBOL["*"] or not is_scalar(operand):
            return NotImplemented
        operate_in_place(b, op, self.attribute(b, "data"), operand)
        return self


@kind_of_class(where=is_sparse_class)
class _Contents(Structure):
    def describe(self, to: Reconstructor) -> Reconstruction:
        if not to.is_for_the_caller:  # It would be a copy, and SciPy's own loops trust its indices.
            raise Refusal(f"a {self.name} cannot be shown or handed to a library by compiled code", MOVE_IT_OUT)
        return super().describe(to)


def holds_a_matrix(b: Builder, value: Value) -> bool:
    """Whether a sparse matrix is in it, at any depth."""
    parts: list[Any] = [value]
    seen = set()
    for part in parts:
        if isinstance(part, Ref) and part not in seen:
            seen.add(part)
            parts.append(b.heap.contents(part))
        parts += parts_of(part)
    return any(isinstance(part, _Contents) for part in parts)

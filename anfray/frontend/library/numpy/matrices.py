"""Diagonals and triangles."""

from __future__ import annotations

from typing import cast

import numpy as np

from anfray.frontend.builder import Builder
from anfray.frontend.flow.control import branch
from anfray.frontend.guesses import NoRule
from anfray.frontend.library import numeric
from anfray.frontend.library.numeric import FLOAT64, as_array, as_axis, as_index, to_dtype
from anfray.frontend.library.numpy import common
from anfray.frontend.library.numpy.reductions import reduce
from anfray.frontend.library.registry import rule
from anfray.frontend.values.base import Value
from anfray.frontend.values.operators import operate
from anfray.frontend.values.queries import is_array, is_exactly, is_scalar
from anfray.frontend.values.types import dtype_of
from anfray.ir.terms import Int, Term
from anfray.ops import views


def _side_of_diagonal(b: Builder, rows: Int, columns: Int, k: Value, comparison: str) -> Term:
    """The mask of `row + k <comparison> column`."""
    if not is_scalar(k) or dtype_of(k).kind == "f":
        raise NoRule
    shifted = b.iota(rows) + as_index(b, k)
    return cast(Term, operate(b, comparison, shifted.on_axis(0, 2), b.iota(columns)))


@rule(np.eye)
def _eye(b: Builder, N: Value, M: Value = None, k: Value = 0, dtype: Value = None, order: Value = "C") -> Value:
    mask = _side_of_diagonal(b, common.as_length(b, N), common.as_length(b, N if M is None else M), k, "==")
    return common.laid_out(b, to_dtype(b, mask, common.dtype_or(b, dtype, FLOAT64)), common.axis_order(order, 2))


rule(np.identity)(lambda b, n, dtype=None: _eye(b, n, dtype=dtype))


@rule(np.tri)
def _tri(b: Builder, N: Value, M: Value = None, k: Value = 0, dtype: Value = None) -> Value:
    rows, columns = (common.on_sizes(b, max, as_index(b, size), 0) for size in (N, N if M is None else M))
    return to_dtype(b, _side_of_diagonal(b, rows, columns, k, ">="), common.dtype_or(b, dtype, FLOAT64))


def _triangle(b: Builder, m: Value, k: Value, comparison: str) -> Value:
    array = as_array(b, m)
    if array.ndim == 0:
        raise NoRule
    rows, columns = array.dim(max(array.ndim - 2, 0)), array.dim(-1)
    return numeric.where(b, _side_of_diagonal(b, rows, columns, k, comparison), array, array.dtype.type(0))


rule(np.tril)(lambda b, m, k=0: _triangle(b, m, k, ">="))
rule(np.triu)(lambda b, m, k=0: _triangle(b, m, k, "<="))


def diagonal_of(b: Builder, array: Term, axis1: int, axis2: int, offset: Int = 0, writable: bool = True) -> Term:
    """A view, with the diagonal as its last axis."""
    others = [axis for axis in range(array.ndim) if axis not in (axis1, axis2)]
    starts = (common.on_sizes(b, max, start, 0) for start in (-offset, offset))
    corner = [slice(None if is_exactly(start, 0) else start, None) for start in starts]
    window = array.transpose([*others, axis1, axis2]).view([slice(None)] * len(others) + corner)
    return b.emit(views.diagonal, window, writable=writable)


@common.function_and_method("diagonal")
def _diagonal(b: Builder, a: Value, offset: Value = 0, axis1: Value = 0, axis2: Value = 1) -> Value:
    array = as_array(b, a)
    if array.ndim < 2:
        b.fail(ValueError("diag requires an array of at least two dimensions"))
    first, second = as_axis(b, axis1, array.ndim), as_axis(b, axis2, array.ndim)
    if first == second:
        b.fail(ValueError("axis1 and axis2 cannot be the same"))
    return diagonal_of(b, array, first, second, as_index(b, offset), writable=False)


@common.function_and_method("trace")
def _trace(b: Builder, a: Value, offset: Value = 0, axis1: Value = 0, axis2: Value = 1, dtype: Value = None) -> Value:
    return reduce(b, np.add, _diagonal(b, a, offset, axis1, axis2), -1, dtype)


@rule(np.diag)
def _diag(b: Builder, v: Value, k: Value = 0) -> Value:
    array, offset = as_array(b, v), as_index(b, k)
    if array.ndim == 2:
        return _diagonal(b, array, offset)
    if array.ndim != 1:
        b.fail(ValueError("Input must be 1- or 2-d."))
    side = array.dim(0) + common.on_sizes(b, abs, offset)
    result = b.full(array.dtype.type(0), [side, side])
    b.emit(views.assign, diagonal_of(b, result, 0, 1, offset), array)
    return result


@rule(np.fill_diagonal)
def _fill_diagonal(b: Builder, a: Value, val: Value) -> None:
    if not is_array(a) or a.ndim != 2:
        raise NoRule
    values = numeric.unwrap(b, as_array(b, val, a.dtype))
    numeric.check_writable(b, a)
    diagonal = diagonal_of(b, a, 0, 1)
    if is_scalar(values):
        b.emit(views.assign, diagonal, values)
        return
    values = values.flat()
    available = values.dim(0)

    def cycle() -> None:
        positions = b.iota(diagonal.dim(0)) % available
        b.emit(views.assign, diagonal, values[positions])

    branch(b, available > 0, cycle, lambda: None)

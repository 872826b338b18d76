"""Diagonals and triangles."""

from __future__ import annotations

import numpy as np

from anfray.frontend import indexing, numeric
from anfray.frontend.builder import Builder
from anfray.frontend.control import branch
from anfray.frontend.hints import NoRule
from anfray.frontend.numeric import FLOAT64, as_array, as_axis, as_index, dtype_of, iota, ndim, to_dtype
from anfray.frontend.numpy_rules.common import (
    as_length,
    axis_order,
    count,
    dtype_or,
    function_and_method,
    laid_out,
    on_axis,
)
from anfray.frontend.numpy_rules.reductions import reduce
from anfray.frontend.operators import operate
from anfray.frontend.registry import rule
from anfray.frontend.values import Value, is_array, is_scalar
from anfray.ops import views


def _side_of_diagonal(b: Builder, rows: Value, columns: Value, k: Value, comparison: str) -> Value:
    """The mask of `row + k <comparison> column`."""
    if not is_scalar(k) or dtype_of(k).kind == "f":
        raise NoRule
    shifted = operate(b, "+", iota(b, rows), as_index(b, k))
    return operate(b, comparison, on_axis(b, shifted, 0, 2), iota(b, columns))


@rule(np.eye)
def _eye(b: Builder, N: Value, M: Value = None, k: Value = 0, dtype: Value = None, order: Value = "C") -> Value:
    mask = _side_of_diagonal(b, as_length(b, N), as_length(b, N if M is None else M), k, "==")
    return laid_out(b, to_dtype(b, mask, dtype_or(b, dtype, FLOAT64)), axis_order(order, 2))


rule(np.identity)(lambda b, n, dtype=None: _eye(b, n, dtype=dtype))


@rule(np.tri)
def _tri(b: Builder, N: Value, M: Value = None, k: Value = 0, dtype: Value = None) -> Value:
    rows, columns = (count(b, max, as_index(b, size), 0) for size in (N, N if M is None else M))
    return to_dtype(b, _side_of_diagonal(b, rows, columns, k, ">="), dtype_or(b, dtype, FLOAT64))


def _triangle(b: Builder, m: Value, k: Value, comparison: str) -> Value:
    array = as_array(b, m)
    if ndim(array) == 0:
        raise NoRule
    rows, columns = numeric.dim(b, array, max(ndim(array) - 2, 0)), numeric.dim(b, array, -1)
    return numeric.where(b, _side_of_diagonal(b, rows, columns, k, comparison), array, dtype_of(array).type(0))


rule(np.tril)(lambda b, m, k=0: _triangle(b, m, k, ">="))
rule(np.triu)(lambda b, m, k=0: _triangle(b, m, k, "<="))


def diagonal_of(b: Builder, array: Value, axis1: int, axis2: int, offset: Value = 0, writable: bool = True) -> Value:
    """A view, with the diagonal as its last axis."""
    others = [axis for axis in range(ndim(array)) if axis not in (axis1, axis2)]
    starts = (count(b, max, start, 0) for start in (count(b, "-", 0, offset), offset))
    corner = [slice(None if start == 0 else start, None) for start in starts]
    window = numeric.view(b, numeric.transpose(b, array, [*others, axis1, axis2]), [slice(None)] * len(others) + corner)
    return b.emit(views.diagonal, window, writable=writable)


@function_and_method("diagonal")
def _diagonal(b: Builder, a: Value, offset: Value = 0, axis1: Value = 0, axis2: Value = 1) -> Value:
    array = as_array(b, a)
    if ndim(array) < 2:
        b.fail(ValueError("diag requires an array of at least two dimensions"))
    first, second = as_axis(b, axis1, ndim(array)), as_axis(b, axis2, ndim(array))
    if first == second:
        b.fail(ValueError("axis1 and axis2 cannot be the same"))
    return diagonal_of(b, array, first, second, as_index(b, offset), writable=False)


@function_and_method("trace")
def _trace(b: Builder, a: Value, offset: Value = 0, axis1: Value = 0, axis2: Value = 1, dtype: Value = None) -> Value:
    return reduce(b, np.add, _diagonal(b, a, offset, axis1, axis2), -1, dtype)


@rule(np.diag)
def _diag(b: Builder, v: Value, k: Value = 0) -> Value:
    array, offset = as_array(b, v), as_index(b, k)
    if ndim(array) == 2:
        return _diagonal(b, array, offset)
    if ndim(array) != 1:
        b.fail(ValueError("Input must be 1- or 2-d."))
    side = count(b, "+", numeric.dim(b, array, 0), count(b, abs, offset))
    result = numeric.full(b, dtype_of(array).type(0), [side, side])
    b.emit(views.assign, diagonal_of(b, result, 0, 1, offset), array)
    return result


@rule(np.fill_diagonal)
def _fill_diagonal(b: Builder, a: Value, val: Value) -> None:
    if not is_array(a) or ndim(a) != 2:
        raise NoRule
    values = numeric.unwrap(b, as_array(b, val, dtype_of(a)))
    numeric.check_writable(b, a)
    diagonal = diagonal_of(b, a, 0, 1)
    if is_scalar(values):
        b.emit(views.assign, diagonal, values)
        return
    values = numeric.flatten(b, values)
    available = numeric.dim(b, values, 0)

    def cycle() -> None:
        positions = operate(b, "%", iota(b, numeric.dim(b, diagonal, 0)), available)
        b.emit(views.assign, diagonal, indexing.read(b, values, positions))

    branch(b, count(b, ">", available, 0), cycle, lambda: None)

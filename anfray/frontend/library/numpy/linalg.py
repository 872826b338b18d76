"""Products and norms."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from anfray.frontend.builder import Builder
from anfray.frontend.constants import require_known
from anfray.frontend.flow.control import branch, each
from anfray.frontend.guesses import NoRule
from anfray.frontend.library import numeric
from anfray.frontend.library.numeric import as_array, as_axes, to_dtype
from anfray.frontend.library.numpy.common import function_and_method, laid_out
from anfray.frontend.library.numpy.reductions import into, reduce
from anfray.frontend.library.numpy.statistics import squared_magnitude
from anfray.frontend.library.registry import rule
from anfray.frontend.values.base import Value
from anfray.frontend.values.numbers import matmul
from anfray.frontend.values.queries import is_array, is_runtime_list, is_scalar, is_structure
from anfray.frontend.values.types import array_type_of, dtype_of
from anfray.ir.terms import Int, Term, size_of
from anfray.ops import installed


def contract(b: Builder, x: Term, y: Term, x_axes: Sequence[int], y_axes: Sequence[int], batch: int = 0) -> Value:
    """Sum the products along pairs of axes, as a matrix product.

    The first `batch` axes of both broadcast. The result has those, then the other axes of `x`, then those of `y`.
    """
    for pair in zip(x_axes, y_axes, strict=True):
        ours, theirs = x.dim(pair[0]), y.dim(pair[1])
        b.check(ours == theirs, ValueError, "shapes are not aligned: {} != {}", ours, theirs)
    rows = [axis for axis in range(batch, x.ndim) if axis not in x_axes]
    columns = [axis for axis in range(batch, y.ndim) if axis not in y_axes]
    product = matmul(b, _as_matrices(b, x, batch, rows, x_axes), _as_matrices(b, y, batch, y_axes, columns))
    dims = *product.shape[:batch], *_dims(b, x, rows), *_dims(b, y, columns)
    return product if len(rows) == len(columns) == 1 else product.reshape(dims)


def _dims(b: Builder, array: Term, axes: Sequence[int]) -> list[Int]:
    return [array.dim(axis) for axis in axes]


def _as_matrices(b: Builder, array: Term, batch: int, rows: Sequence[int], columns: Sequence[int]) -> Value:
    ordered = array.transpose([*range(batch), *rows, *columns])
    if len(rows) <= 1 and len(columns) <= 1:
        return ordered.view([slice(None)] * batch + [slice(None) if g else None for g in (rows, columns)])
    sizes = (size_of(_dims(b, array, group)) for group in (rows, columns))
    return ordered.reshape([*_dims(b, array, range(batch)), *sizes])


def _with_factors(b: Builder, x: Value, y: Value, product: Callable[[Builder, Term, Term], Value]) -> Value:
    """For NumPy's `dot`, `inner` and `vdot`, in which a sequence of no numbers has no say in the dtype."""
    first, second = as_array(b, x), as_array(b, y)

    def has_no_say(given: Value, array: Term, other: Term) -> Any:
        decides = array.dtype == numeric.FLOAT64 and np.result_type(array.dtype, other.dtype) != other.dtype
        return decides and _has_no_numbers(b, given, array)

    def unless_the_second_is_empty() -> Value:
        is_empty = has_no_say(y, second, first)
        return branch(
            b, is_empty, lambda: product(b, first, to_dtype(b, second, first.dtype)), lambda: product(b, first, second)
        )

    is_empty = installed.dot_ignores_an_empty_first_sequence() and has_no_say(x, first, second)
    return branch(b, is_empty, lambda: product(b, to_dtype(b, first, second.dtype), second), unless_the_second_is_empty)


def _has_no_numbers(b: Builder, given: Value, array: Term) -> Any:
    """An array counts as one, even if it is empty."""

    def is_made_of_sequences(value: Value) -> bool:
        items = numeric.items_of(b, value)
        if items is None:
            return is_runtime_list(value) or is_structure(value, range)
        return all(map(is_made_of_sequences, items))

    return is_made_of_sequences(b.narrow(given)) and array.size == 0


@function_and_method("dot")
def _dot(b: Builder, x: Value, y: Value, /, out: Value = None) -> Value:
    if out is not None:
        if not is_array(out) or not array_type_of(out).c_contiguous or out.ndim == 0:
            raise NoRule
        return each(b, [_dot(b, x, y)], lambda product: into(b, out, product))
    return _with_factors(b, x, y, _dot_of_arrays)


def _dot_of_arrays(b: Builder, x: Term, y: Term) -> Value:
    if x.ndim == 0 or y.ndim == 0:
        scaled = x * y
        return laid_out(b, scaled) if scaled.dtype.char in "fdFD" and scaled.ndim <= 2 else scaled
    if x.ndim <= 2 and y.ndim <= 2:
        return matmul(b, x, y)
    return contract(b, x, y, [x.ndim - 1], [max(y.ndim - 2, 0)])


@rule(np.inner)
def _inner(b: Builder, x: Value, y: Value, /) -> Value:
    return _with_factors(b, x, y, _inner_of_arrays)


def _inner_of_arrays(b: Builder, x: Term, y: Term) -> Value:
    return _dot_of_arrays(b, x, y if x.ndim == 0 or y.ndim < 2 else b.call(np.swapaxes, y, -1, -2))


@rule(np.vdot)
def _vdot(b: Builder, x: Value, y: Value, /) -> Value:
    return _with_factors(b, x, y, lambda b, x, y: matmul(b, x.flat().conj(), y.flat()))


@rule(np.tensordot)
def _tensordot(b: Builder, x: Value, y: Value, /, axes: Value = 2) -> Value:
    x, y = as_array(b, x), as_array(b, y)
    pair = numeric.items_of(b, axes)
    if pair is None:
        summed = numeric.known_index(b, axes, "the number of axes")
        pair = tuple(range(-summed, 0)), tuple(range(summed))
    if len(pair) != 2:
        raise NoRule
    x_axes, y_axes = as_axes(b, pair[0], x.ndim), as_axes(b, pair[1], y.ndim)
    if len(x_axes) != len(y_axes):
        b.fail(ValueError("shape-mismatch for sum"))
    return contract(b, x, y, x_axes, y_axes)


@rule(np.outer)
def _outer(b: Builder, x: Value, y: Value, /) -> Value:
    x, y = (as_array(b, value).flat() for value in (x, y))
    return x.along(1, None) * y


@rule(np.cross)
def _cross(b: Builder, x: Value, y: Value, /) -> Value:
    x, y = as_array(b, x), as_array(b, y)
    dtype = numeric.result_dtype(b, x, y)
    if x.ndim == 0 or y.ndim == 0 or dtype.kind == "b":
        raise NoRule

    def with_components(array: Term, action: Callable[[list[Term]], Value]) -> Value:
        length = array.dim(-1)

        def components(n: int) -> Value:
            b.check(length == n, ValueError, "incompatible dimensions for cross product")
            parts = [numeric.unwrap(b, array.along(array.ndim - 1, i)) for i in range(n)]
            return action([to_dtype(b, part, dtype) for part in parts])

        is_planar = installed.cross_takes_two_components() and length == 2
        return branch(b, is_planar, lambda: components(2), lambda: components(3))

    return with_components(x, lambda u: with_components(y, lambda v: _cross_components(b, u, v)))


def _cross_components(b: Builder, u: Sequence[Term], v: Sequence[Term]) -> Value:
    """A vector of the plane has no third component."""

    def component(i: int, j: int) -> Value:
        if i == len(u) or j == len(v):
            return -(u[j] * v[i])
        return u[i] * v[j] if j == len(u) or i == len(v) else u[i] * v[j] - u[j] * v[i]

    if len(u) == len(v) == 2:
        return laid_out(b, as_array(b, component(0, 1)))
    parts = component(1, 2), component(2, 0), component(0, 1)
    return as_array(b, parts) if is_scalar(parts[0]) else laid_out(b, b.call(np.stack, parts, -1))


@rule(np.linalg.norm)
def _norm(b: Builder, x: Value, ord: Value = None, axis: Value = None, keepdims: Value = False) -> Value:
    array, order = as_array(b, x), require_known(b, ord, "the order of a norm")
    if array.dtype.kind not in "fc":
        array = to_dtype(b, array, numeric.FLOAT64)
    axes = tuple(range(array.ndim)) if axis is None else as_axes(b, axis, array.ndim)
    if array.ndim == 0 or (len(axes) not in (1, 2) and not (order is None and axis is None)):
        raise NoRule
    if order is None or (order, len(axes)) in ((2, 1), ("fro", 2)):
        return np.sqrt(reduce(b, np.add, squared_magnitude(b, array), axes, keepdims=keepdims))
    if not isinstance(order, int | float) or (len(axes) == 2 and abs(order) not in (1, np.inf)):
        raise NoRule
    sizes = np.absolute(array)
    if len(axes) == 2:
        sizes = reduce(b, np.add, sizes, axes[abs(order) != 1], keepdims=True)
    if len(axes) == 2 or abs(order) == np.inf:
        if order > 0 and installed.empty_norms_are_zero():
            return reduce(b, np.maximum, sizes, axes, keepdims=keepdims, initial=0)
        return reduce(b, np.maximum if order > 0 else np.minimum, sizes, axes, keepdims=keepdims)
    if order == 0:
        return reduce(b, np.add, sizes != 0, axes, dtype_of(sizes), keepdims=keepdims)
    if order == 1:
        return reduce(b, np.add, sizes, axes, keepdims=keepdims)
    total = reduce(b, np.add, sizes**order, axes, keepdims=keepdims)
    return total ** np.reciprocal(dtype_of(total).type(order))

"""Products and norms. LAPACK's work, such as `solve`, is left to the library."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from anfray.frontend import numeric
from anfray.frontend.builder import Builder
from anfray.frontend.control import branch
from anfray.frontend.hints import NoRule
from anfray.frontend.numeric import apply_ufunc, as_array, as_axes, dtype_of, ndim, to_dtype
from anfray.frontend.numpy_rules.common import along, count, function_and_method, laid_out
from anfray.frontend.numpy_rules.reductions import into, reduce
from anfray.frontend.numpy_rules.statistics import squared_magnitude
from anfray.frontend.operators import matmul, operate
from anfray.frontend.registry import rule
from anfray.frontend.values import Value, is_array, is_scalar


def contract(b: Builder, x: Value, y: Value, x_axes: Sequence[int], y_axes: Sequence[int], batch: int = 0) -> Value:
    """Sum the products along pairs of axes, as a matrix product.

    The first `batch` axes of both broadcast. The result has those, then the other axes of `x`, then those of `y`.
    """
    for pair in zip(x_axes, y_axes, strict=True):
        dims = numeric.dim(b, x, pair[0]), numeric.dim(b, y, pair[1])
        b.check(count(b, "==", *dims), ValueError, "shapes are not aligned: {} != {}", *dims)
    rows, columns = (
        [axis for axis in range(batch, ndim(array)) if axis not in summed]
        for array, summed in ((x, x_axes), (y, y_axes))
    )
    product = matmul(b, _as_matrices(b, x, batch, rows, x_axes), _as_matrices(b, y, batch, y_axes, columns))
    dims = *numeric.shape_of(b, product)[:batch], *_dims(b, x, rows), *_dims(b, y, columns)
    return product if len(rows) == len(columns) == 1 else numeric.reshape(b, product, dims)


def _dims(b: Builder, array: Value, axes: Sequence[int]) -> list[Value]:
    return [numeric.dim(b, array, axis) for axis in axes]


def _as_matrices(b: Builder, array: Value, batch: int, rows: Sequence[int], columns: Sequence[int]) -> Value:
    ordered = numeric.transpose(b, array, [*range(batch), *rows, *columns])
    if len(rows) <= 1 and len(columns) <= 1:
        return numeric.view(b, ordered, [slice(None)] * batch + [slice(None) if g else None for g in (rows, columns)])
    sizes = (numeric.product(b, _dims(b, array, group)) for group in (rows, columns))
    return numeric.reshape(b, ordered, [*_dims(b, array, range(batch)), *sizes])


@function_and_method("dot")
def _dot(b: Builder, x: Value, y: Value, /, out: Value = None) -> Value:
    if out is not None:
        if not is_array(out) or not numeric.array_type_of(out).c_contiguous or ndim(out) == 0:
            raise NoRule
        return into(b, out, _dot(b, x, y))
    x, y = as_array(b, x), as_array(b, y)
    if ndim(x) == 0 or ndim(y) == 0:
        scaled = apply_ufunc(b, np.multiply, x, y)
        return laid_out(b, scaled) if dtype_of(scaled).char in "fdFD" and ndim(scaled) <= 2 else scaled
    if ndim(x) <= 2 and ndim(y) <= 2:
        return matmul(b, x, y)
    return contract(b, x, y, [ndim(x) - 1], [max(ndim(y) - 2, 0)])


@rule(np.inner)
def _inner(b: Builder, x: Value, y: Value, /) -> Value:
    x, y = as_array(b, x), as_array(b, y)
    return _dot(b, x, y if ndim(x) == 0 or ndim(y) < 2 else b.call(np.swapaxes, y, -1, -2))


def _conjugated(b: Builder, array: Value) -> Value:
    return apply_ufunc(b, np.conjugate, array) if dtype_of(array).kind == "c" else array


@rule(np.vdot)
def _vdot(b: Builder, x: Value, y: Value, /) -> Value:
    x, y = (numeric.flatten(b, as_array(b, value)) for value in (x, y))
    return matmul(b, _conjugated(b, x), y)


@rule(np.tensordot)
def _tensordot(b: Builder, x: Value, y: Value, /, axes: Value = 2) -> Value:
    x, y = as_array(b, x), as_array(b, y)
    pair = numeric.items_of(b, axes)
    if pair is None:
        summed = numeric.known_index(b, axes, "the number of axes")
        pair = tuple(range(-summed, 0)), tuple(range(summed))
    if len(pair) != 2:
        raise NoRule
    x_axes, y_axes = as_axes(b, pair[0], ndim(x)), as_axes(b, pair[1], ndim(y))
    if len(x_axes) != len(y_axes):
        b.fail(ValueError("shape-mismatch for sum"))
    return contract(b, x, y, x_axes, y_axes)


@rule(np.outer)
def _outer(b: Builder, x: Value, y: Value, /) -> Value:
    x, y = (numeric.flatten(b, as_array(b, value)) for value in (x, y))
    return apply_ufunc(b, np.multiply, along(b, x, 1, None), y)


@rule(np.cross)
def _cross(b: Builder, x: Value, y: Value, /) -> Value:
    x, y = as_array(b, x), as_array(b, y)
    dtype = numeric.result_dtype(b, x, y)
    if ndim(x) == 0 or ndim(y) == 0 or dtype.kind == "b":
        raise NoRule

    def with_components(array: Value, action: Value) -> Value:
        length = numeric.dim(b, array, -1)

        def components(n: int) -> Value:
            b.check(count(b, "==", length, n), ValueError, "incompatible dimensions for cross product")
            parts = [numeric.unwrap(b, along(b, array, ndim(array) - 1, i)) for i in range(n)]
            return action([to_dtype(b, part, dtype) for part in parts])

        return branch(b, count(b, "==", length, 2), lambda: components(2), lambda: components(3))

    return with_components(x, lambda u: with_components(y, lambda v: _cross_components(b, u, v)))


def _cross_components(b: Builder, u: Sequence[Value], v: Sequence[Value]) -> Value:
    """A vector of the plane has no third component."""

    def component(i: int, j: int) -> Value:
        plus, minus = (operate(b, "*", u[m], v[n]) if m < len(u) and n < len(v) else None for m, n in ((i, j), (j, i)))
        if plus is None:
            return operate(b, "unary -", minus)
        return plus if minus is None else operate(b, "-", plus, minus)

    if len(u) == len(v) == 2:
        return laid_out(b, as_array(b, component(0, 1)))
    parts = component(1, 2), component(2, 0), component(0, 1)
    return as_array(b, parts) if is_scalar(parts[0]) else laid_out(b, b.call(np.stack, parts, -1))


@rule(np.linalg.norm)
def _norm(b: Builder, x: Value, ord: Value = None, axis: Value = None, keepdims: Value = False) -> Value:
    array, order = as_array(b, x), b.require_known(ord, "the order of a norm")
    if dtype_of(array).kind not in "fc":
        array = to_dtype(b, array, numeric.FLOAT64)
    axes = tuple(range(ndim(array))) if axis is None else as_axes(b, axis, ndim(array))
    if ndim(array) == 0 or (len(axes) not in (1, 2) and (order, axis) != (None, None)):
        raise NoRule
    if order is None or (order, len(axes)) in ((2, 1), ("fro", 2)):
        return apply_ufunc(b, np.sqrt, reduce(b, np.add, squared_magnitude(b, array), axes, keepdims=keepdims))
    if not isinstance(order, int | float) or (len(axes) == 2 and abs(order) not in (1, np.inf)):
        raise NoRule
    sizes = apply_ufunc(b, np.absolute, array)
    if len(axes) == 2:
        sizes = reduce(b, np.add, sizes, axes[abs(order) != 1], keepdims=True)
    if len(axes) == 2 or abs(order) == np.inf:
        if order > 0:
            return reduce(b, np.maximum, sizes, axes, keepdims=keepdims, initial=0)
        return reduce(b, np.minimum, sizes, axes, keepdims=keepdims)
    if order == 0:
        return reduce(b, np.add, operate(b, "!=", sizes, 0), axes, dtype_of(sizes), keepdims=keepdims)
    if order == 1:
        return reduce(b, np.add, sizes, axes, keepdims=keepdims)
    total = reduce(b, np.add, operate(b, "**", sizes, order), axes, keepdims=keepdims)
    return operate(b, "**", total, np.reciprocal(dtype_of(total).type(order)))

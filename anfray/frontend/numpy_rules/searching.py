"""Sorting, searching, and taking by position."""

from __future__ import annotations

import math

import numpy as np

from anfray.frontend import flow, indexing, numeric
from anfray.frontend.builder import Builder
from anfray.frontend.control import branch
from anfray.frontend.hints import NoRule
from anfray.frontend.library import call_python
from anfray.frontend.numeric import INT64, apply_ufunc, array_type_of, as_array, as_axis, dtype_of, ndim, to_dtype
from anfray.frontend.numpy_rules.common import (
    along,
    at_least,
    count,
    flag,
    function_and_method,
    laid_out,
    moved,
    on_axis,
    require,
)
from anfray.frontend.operators import operate, truth
from anfray.frontend.registry import method, rule
from anfray.frontend.values import Struct, Value, is_array, is_scalar
from anfray.ops import searching, views

_WHOLE = Struct(slice, (None, None, None))


def _along(b: Builder, a: Value, axis: Value) -> tuple[Value, int]:
    """The array and its axis, where None stands for the flattened array."""
    array = as_array(b, a)
    if axis is None:
        return numeric.flatten(b, array), 0
    if ndim(array) == 0:
        raise NoRule
    return array, as_axis(b, axis, ndim(array))


@function_and_method("take")
def take(b: Builder, a: Value, indices: Value, axis: Value = None, *, mode: Value = "raise") -> Value:
    array, chosen = _along(b, a, axis)
    positions = numeric.as_operand(b, indices)
    if mode not in ("raise", "wrap", "clip") or dtype_of(positions).kind not in "biu":
        raise NoRule
    positions, length = to_dtype(b, positions, INT64), numeric.dim(b, array, chosen)
    if mode == "wrap":
        positions = operate(b, "%", positions, length)
    elif mode == "clip":
        positions = b.call(np.clip, positions, 0, count(b, "-", length, 1))
    taken = indexing.read(b, array, (*[_WHOLE] * chosen, positions))
    return numeric.copy(b, taken) if is_scalar(positions) and is_array(taken) else laid_out(b, taken)


def _index_along(b: Builder, array: Value, positions: Value, axis: int) -> tuple[Value, ...]:
    return tuple(
        positions if each == axis else on_axis(b, numeric.iota(b, dim), each, ndim(array))
        for each, dim in enumerate(numeric.shape_of(b, array))
    )


@rule(np.take_along_axis)
def _take_along_axis(b: Builder, arr: Value, indices: Value, axis: Value = -1) -> Value:
    array, chosen = _along(b, arr, axis)
    if not is_array(arr) or not is_array(indices) or ndim(indices) != ndim(array) or dtype_of(indices).kind not in "iu":
        raise NoRule
    return indexing.read(b, array, _index_along(b, array, indices, chosen))


def _extreme_position(name: str) -> None:
    @function_and_method(name)
    def position(b: Builder, a: Value, axis: Value = None, *, keepdims: Value = False) -> Value:
        array, chosen = _along(b, a, axis)
        result = b.emit(searching.arg_reduce, moved(b, array, chosen, ndim(array) - 1), function=name)
        if not flag(b, keepdims, "keepdims"):
            return result
        if axis is None:
            return numeric.unwrap(b, at_least(b, as_array(b, result), ndim(as_array(b, a))))
        return along(b, as_array(b, result), chosen, None)


_extreme_position("argmax")
_extreme_position("argmin")


def _is_stable(b: Builder, kind: Value, stable: Value) -> bool:
    kind, stable = b.require_known((kind, stable), "the kind of sort")
    b.evaluate(np.sort, [0], kind=kind, stable=stable)
    return bool(stable) or (kind is not None and kind[:1].lower() in ("m", "s"))


@rule(np.sort)
def _sort(b: Builder, a: Value, axis: Value = -1, kind: Value = None, *, stable: Value = None) -> Value:
    array, chosen = _along(b, a, axis)
    _is_stable(b, kind, stable)
    return b.emit(searching.sort, array, axis=chosen)


@method(np.ndarray, "sort")
def _sort_in_place(b: Builder, a: Value, axis: Value = -1, kind: Value = None, *, stable: Value = None) -> None:
    if axis is None or not is_array(a):
        raise NoRule
    numeric.check_writable(b, a)
    b.emit(views.assign, a, _sort(b, a, axis, kind, stable=stable))


@function_and_method("argsort")
def _argsort(b: Builder, a: Value, axis: Value = -1, kind: Value = None, *, stable: Value = None) -> Value:
    array, chosen = _along(b, a, axis)
    is_stable = _is_stable(b, kind, stable)
    if dtype_of(array).kind == "c":
        raise NoRule
    order = b.emit(searching.argsort, array, axis=chosen)
    if is_stable:
        return order
    # The order that NumPy's other sorts give equal elements depends on the processor, so only NumPy can tell it.
    ordered = indexing.read(b, array, _index_along(b, array, order, chosen))
    rising = operate(b, "<", along(b, ordered, chosen, slice(-1)), along(b, ordered, chosen, slice(1, None)))
    return branch(
        b,
        truth(b, numeric.reduce_all(b, rising, "logical_and")),
        lambda: order,
        lambda: call_python(b, "numpy.argsort", np.argsort, [array, chosen, kind], forms=[array_type_of(order)]),
    )


@function_and_method("searchsorted")
def _searchsorted(b: Builder, a: Value, v: Value, side: Value = "left") -> Value:
    array, keys = as_array(b, a), as_array(b, v)
    dtype = numeric.result_dtype(b, array, keys)
    if ndim(array) != 1 or side not in ("left", "right") or dtype.kind == "c":
        raise NoRule
    keys, length = to_dtype(b, laid_out(b, numeric.unwrap(b, keys)), dtype), numeric.dim(b, array, 0)

    def sorts_before(x: Value, y: Value) -> Value:
        if dtype.kind != "f":
            return operate(b, "<", x, y)
        return operate(b, "&", operate(b, "~", operate(b, ">=", x, y)), operate(b, "==", x, x))

    def halve(state: Value, _: Value) -> Value:
        """Each answer lies between `low` and `low + width`."""
        low, width = state
        half = count(b, "//", count(b, "+", width, 1), 2)
        middle = operate(b, "+", low, half)
        probed = to_dtype(b, indexing.read(b, array, operate(b, "-", middle, 1)), dtype)
        if side == "left":
            return numeric.where(b, sorts_before(probed, keys), middle, low), count(b, "//", width, 2)
        return numeric.where(b, sorts_before(keys, probed), low, middle), count(b, "//", width, 2)

    zeros = numeric.unwrap(b, numeric.full(b, np.int64(0), numeric.shape_of(b, keys)))
    halvings = count(b, math.ceil, count(b, math.log2, count(b, "+", length, 1)))
    return flow.fold(b, count(b, range, halvings), (zeros, length), halve)[0]


@function_and_method("nonzero")
def _nonzero(b: Builder, a: Value) -> Value:
    array = as_array(b, a)
    if ndim(array) == 0:
        raise NoRule
    return tuple(indexing.nonzero(b, array))


rule(np.flatnonzero)(lambda b, a: indexing.nonzero(b, numeric.flatten(b, as_array(b, a)))[0])


@rule(np.argwhere)
def _argwhere(b: Builder, a: Value) -> Value:
    return numeric.transpose(b, as_array(b, _nonzero(b, a)), [1, 0])


@rule(np.unravel_index)
def _unravel_index(b: Builder, indices: Value, shape: Value) -> Value:
    flat, dims = numeric.as_operand(b, indices), numeric.as_dims(b, shape)
    if not dims or dtype_of(flat).kind != "i":
        raise NoRule
    flat = laid_out(b, to_dtype(b, flat, INT64))
    is_inside = operate(b, "&", operate(b, ">=", flat, 0), operate(b, "<", flat, numeric.product(b, dims)))
    require(b, is_inside, ValueError, "index is out of bounds for array with size {}", numeric.product(b, dims))
    return tuple(indexing.unravel(b, apply_ufunc(b, np.positive, flat), dims))

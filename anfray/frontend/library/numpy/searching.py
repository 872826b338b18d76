"""Sorting, searching, and taking by position."""

from __future__ import annotations

import functools
import math

import numpy as np

from anfray.boundary.structure import MISSING
from anfray.frontend.builder import Builder
from anfray.frontend.constants import require_known
from anfray.frontend.fallback.python_calls import call_python
from anfray.frontend.flow import loops
from anfray.frontend.flow.control import branch
from anfray.frontend.guesses import NoRule
from anfray.frontend.library import indexing, numeric
from anfray.frontend.library.numeric import INT64, as_array, as_axis, to_dtype
from anfray.frontend.library.numpy.common import (
    flag,
    function_and_method,
    known_options,
    laid_out,
    moved,
    on_sizes,
    require,
)
from anfray.frontend.library.registry import method, rule
from anfray.frontend.values.base import Value, structure
from anfray.frontend.values.protocols import truth
from anfray.frontend.values.queries import is_array, is_scalar
from anfray.frontend.values.types import dtype_of, ndim, shape_of
from anfray.ir.terms import Int, Term, size_of
from anfray.ops import arrays, installed, searching, views

_WHOLE = structure(slice, (None, None, None))


def _along(b: Builder, a: Value, axis: Value) -> tuple[Term, int]:
    """The array and its axis, where None stands for the flattened array."""
    array = as_array(b, a)
    if axis is None:
        return array.flat(), 0
    if array.ndim == 0:
        raise NoRule
    return array, as_axis(b, axis, ndim(array))


@function_and_method("take")
def take(b: Builder, a: Value, indices: Value, axis: Value = None, *, mode: Value = "raise") -> Value:
    array, chosen = _along(b, a, axis)
    positions = numeric.as_operand(b, indices)
    if mode not in ("raise", "wrap", "clip") or dtype_of(positions).kind not in "biu":
        raise NoRule
    positions, length = to_dtype(b, positions, INT64), array.dim(chosen)
    if mode == "wrap":
        positions = positions % length
    elif mode == "clip":
        positions = b.call(np.clip, positions, 0, length - 1)
    taken = indexing.read(b, array, (*[_WHOLE] * chosen, positions))
    return taken.copy() if is_scalar(positions) and is_array(taken) else laid_out(b, taken)


def _index_along(b: Builder, array: Term, positions: Term, axis: int) -> tuple[Value, ...]:
    axes = enumerate(array.shape)
    return tuple(positions if each == axis else b.iota(dim).on_axis(each, array.ndim) for each, dim in axes)


@rule(np.take_along_axis)
def _take_along_axis(b: Builder, arr: Value, indices: Value, axis: Value = MISSING) -> Value:
    if axis is MISSING and not installed.take_along_axis_has_a_default():
        b.fail(TypeError("take_along_axis() missing 1 required positional argument: 'axis'"))
    array, chosen = _along(b, arr, -1 if axis is MISSING else axis)
    if not is_array(arr) or not is_array(indices) or indices.ndim != array.ndim or indices.dtype.kind not in "iu":
        raise NoRule
    return indexing.read(b, array, _index_along(b, array, indices, chosen))


def _extreme_position(name: str) -> None:
    @function_and_method(name)
    def position(b: Builder, a: Value, axis: Value = None, *, keepdims: Value = False) -> Value:
        array, chosen = _along(b, a, axis)
        result = b.emit(searching.arg_reduce, moved(b, array, chosen, array.ndim - 1), function=name)
        if not flag(b, keepdims, "keepdims"):
            return result
        if axis is None:
            return numeric.unwrap(b, as_array(b, result).at_least(ndim(as_array(b, a))))
        return as_array(b, result).along(chosen, None)


_extreme_position("argmax")
_extreme_position("argmin")


def _is_stable(b: Builder, kind: Value, stable: Value) -> bool:
    kind, stable = require_known(b, (kind, stable), "the kind of sort")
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
    is_stable, kind = _is_stable(b, kind, stable), require_known(b, kind, "the kind of sort")
    if array.dtype.kind == "c":
        raise NoRule
    is_on_host = b.is_on_the_host if b.target is None else b.target.traits.is_host
    if not is_stable and is_on_host and (kind is None or kind[:1].lower() == "q"):
        return b.emit(searching.quick_argsort, array, axis=chosen)
    order = b.emit(searching.argsort, array, axis=chosen)
    if is_stable:
        return order
    # Only NumPy can tell how its unstable sorts order equal elements. Without any, the data need not leave its device.
    ordered = indexing.read(b, array, _index_along(b, array, order, chosen))
    rising = ordered.along(chosen, slice(-1)) < ordered.along(chosen, slice(1, None))
    ask_numpy = functools.partial(call_python, b, "numpy.argsort", np.argsort, [array, chosen, kind])
    return branch(b, truth(b, rising.reduce("logical_and")), lambda: order, lambda: ask_numpy(forms=[order.type]))


@rule(np.unique)
def _unique(
    b: Builder,
    ar: Value,
    return_index: Value = False,
    return_inverse: Value = False,
    return_counts: Value = False,
    axis: Value = None,
    *,
    equal_nan: Value = True,
) -> Value:
    array = as_array(b, ar)
    if axis is not None or array.dtype.char in "eFD" or array.ndim == 0:
        raise NoRule
    flat, count = array.flat(), array.size
    *wanted, equal_nan = known_options(b, return_index, return_inverse, return_counts, equal_nan)
    if wanted[0] or wanted[1]:
        order = b.emit(searching.argsort, flat, axis=0)
        ordered = b.emit(arrays.gather, flat, order)
    else:
        ordered = b.emit(searching.sort, flat, axis=0)
    earlier, later = ordered.along(0, slice(-1)), ordered.along(0, slice(1, None))
    differs = earlier != later
    if array.dtype.kind == "f" and equal_nan:
        differs = differs & (earlier == earlier)
    is_first = b.empty(numeric.BOOL_DTYPE, [count])
    is_first.along(0, slice(1)).assign(True)
    is_first.along(0, slice(1, None)).assign(differs)
    (starts,) = indexing.nonzero(b, is_first)
    results = [
        branch(b, truth(b, starts.size == count), lambda: ordered, lambda: b.emit(arrays.gather, ordered, starts))
    ]
    if wanted[0]:
        results.append(b.emit(arrays.gather, order, starts))
    if wanted[1]:
        inverse = b.empty(INT64, [count])
        indexing.write(b, inverse, order, to_dtype(b, is_first, INT64).scan("add", 0) - 1)
        results.append(inverse if array.ndim == 1 else inverse.reshape(array.shape))
    if wanted[2]:
        ends = b.emit(arrays.concatenate, starts, b.full(to_dtype(b, count, INT64), [1]), axis=0)
        results.append(ends.along(0, slice(1, None)) - starts)
    return tuple(results) if any(wanted) else results[0]


@function_and_method("searchsorted")
def _searchsorted(b: Builder, a: Value, v: Value, side: Value = "left") -> Value:
    array, keys = as_array(b, a), as_array(b, v)
    dtype = numeric.result_dtype(b, array, keys)
    if array.ndim != 1 or side not in ("left", "right") or dtype.kind == "c":
        raise NoRule
    keys, length = to_dtype(b, laid_out(b, numeric.unwrap(b, keys)), dtype), array.dim(0)

    def sorts_before(x: Term, y: Term) -> Term:
        if dtype.kind != "f":
            return x < y
        return ~(x >= y) & (x == x)

    def halve(state: tuple[Term, Int], _: Value) -> Value:
        """Each answer lies between `low` and `low + width`."""
        low, width = state
        half = (width + 1) // 2
        middle = low + half
        probed = to_dtype(b, array[middle - 1], dtype)
        if side == "left":
            return numeric.where(b, sorts_before(probed, keys), middle, low), width // 2
        return numeric.where(b, sorts_before(keys, probed), low, middle), width // 2

    zeros = numeric.unwrap(b, b.full(np.int64(0), shape_of(keys)))
    halvings = on_sizes(b, math.ceil, on_sizes(b, math.log2, length + 1))
    return loops.fold(b, on_sizes(b, range, halvings), (zeros, length), halve)[0]


@function_and_method("nonzero")
def _nonzero(b: Builder, a: Value) -> Value:
    array = as_array(b, a)
    if array.ndim == 0:
        raise NoRule
    return tuple(indexing.nonzero(b, array))


rule(np.flatnonzero)(lambda b, a: indexing.nonzero(b, as_array(b, a).flat())[0])


@rule(np.argwhere)
def _argwhere(b: Builder, a: Value) -> Value:
    return as_array(b, _nonzero(b, a)).transpose([1, 0])


@rule(np.unravel_index)
def _unravel_index(b: Builder, indices: Value, shape: Value) -> Value:
    flat, dims = numeric.as_operand(b, indices), numeric.as_dims(b, shape)
    if not dims or dtype_of(flat).kind != "i":
        raise NoRule
    flat = laid_out(b, to_dtype(b, flat, INT64))
    is_inside = (flat >= 0) & (flat < size_of(dims))
    require(b, is_inside, ValueError, "index is out of bounds for array with size {}", size_of(dims))
    return tuple(indexing.unravel(b, np.positive(flat), dims))

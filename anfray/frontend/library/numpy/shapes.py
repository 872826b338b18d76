"""Reshaping, transposing and flipping: mostly views."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from anfray.frontend.arranging import reshapes_in_place
from anfray.frontend.builder import Builder
from anfray.frontend.flow.control import branch
from anfray.frontend.guesses import NoRule
from anfray.frontend.library import numeric
from anfray.frontend.library.numeric import as_array, as_axes, as_axis, as_dims
from anfray.frontend.library.numpy.common import ALL, axis_order, function_and_method, is_c_contiguous, view_or_copy
from anfray.frontend.library.registry import attribute, method, rule
from anfray.frontend.values.base import Value
from anfray.frontend.values.queries import is_scalar
from anfray.frontend.values.types import flavor
from anfray.ir.terms import Term
from anfray.ir.types import Flavor

BACKWARD = slice(None, None, -1)


def _in_order(b: Builder, array: Term, order: Value) -> Term:
    """The view whose C order is the array's "C" or "F" order."""
    return array.transpose(axis_order(order, array.ndim))


def _for_reading_in(b: Builder, a: Value, order: Value) -> Term:
    array = as_array(b, a)
    if order not in ("C", "F"):
        raise NoRule
    return _in_order(b, array, order)


@rule(np.reshape)
def _reshape(b: Builder, a: Value, /, shape: Value, order: Value = "C") -> Value:
    array, dims = _for_reading_in(b, a, order), as_dims(b, shape)
    if is_scalar(a) and not dims:
        raise NoRule
    result = array.reshape(dims if order == "C" else dims[::-1])
    return view_or_copy(b, array, _in_order(b, result, order), lambda: reshapes_in_place(b, array, result.shape))


@method(np.ndarray, "reshape")
def _reshape_method(b: Builder, a: Value, first: Value, /, *others: Value, order: Value = "C") -> Value:
    return _reshape(b, a, (first, *others) if others else first, order)


@function_and_method("ravel")
def _ravel(b: Builder, a: Value, order: Value = "C") -> Value:
    array = _for_reading_in(b, a, order)
    return view_or_copy(b, array, numeric.contiguous(b, array).flat(), lambda: is_c_contiguous(b, array))


@method(np.ndarray, "flatten")
def _flatten(b: Builder, a: Value, order: Value = "C") -> Value:
    return _for_reading_in(b, a, order).copy().flat()


@rule(np.transpose)
def _transpose(b: Builder, a: Value, axes: Value = None) -> Value:
    if is_scalar(a):
        raise NoRule
    array = as_array(b, a)
    order = range(array.ndim)[::-1] if axes is None else as_axes(b, axes, array.ndim)
    if len(order) != array.ndim:
        b.fail(ValueError("axes don't match array"))
    return array.transpose(order)


@method(np.ndarray, "transpose")
@attribute(np.ndarray, "T")
def _transpose_method(b: Builder, a: Value, /, *axes: Value) -> Value:
    return a if is_scalar(a) and not axes else _transpose(b, a, axes[0] if len(axes) == 1 else axes or None)


@function_and_method("swapaxes")
def _swapaxes(b: Builder, a: Value, axis1: Value, axis2: Value) -> Value:
    array = as_array(b, a)
    first, second = as_axis(b, axis1, array.ndim), as_axis(b, axis2, array.ndim)
    return array.transpose([{first: second, second: first}.get(axis, axis) for axis in range(array.ndim)])


@rule(np.matrix_transpose, np.linalg.matrix_transpose)
@attribute(np.ndarray, "mT")
def _matrix_transpose(b: Builder, x: Value, /) -> Value:
    array = as_array(b, x)
    if array.ndim < 2:
        b.fail(ValueError("matrix transpose with ndim < 2 is undefined"))
    return _swapaxes(b, array, -1, -2)


@rule(np.moveaxis)
def _moveaxis(b: Builder, a: Value, source: Value, destination: Value) -> Value:
    array = as_array(b, a)
    sources, places = as_axes(b, source, array.ndim), as_axes(b, destination, array.ndim)
    if len(sources) != len(places):
        b.fail(ValueError("`source` and `destination` arguments must have the same number of elements"))
    order = [axis for axis in range(array.ndim) if axis not in sources]
    for place, axis in sorted(zip(places, sources, strict=True)):
        order.insert(place, axis)
    return array.transpose(order)


@rule(np.expand_dims)
def expand_dims(b: Builder, a: Value, axis: Value) -> Term:
    array, given = as_array(b, a), numeric.items_of(b, axis)
    axes = array.ndim + (1 if given is None else len(given))
    added = as_axes(b, axis, axes)
    return array.view([None if each in added else ALL for each in range(axes)])


@function_and_method("squeeze")
def _squeeze(b: Builder, a: Value, axis: Value = None) -> Value:
    if is_scalar(a) and axis is None and flavor(a) is Flavor.NUMPY:
        return a
    array = as_array(b, a)
    if is_scalar(a) or (array.ndim == 0 and axis is not None):
        raise NoRule
    is_single = [dim == 1 for dim in array.shape]

    def decided(index: Sequence[Any]) -> Value:
        """The number of axes may depend on run-time dimensions. Each possibility is a path of its own."""
        if len(index) == array.ndim:
            return array.view(index)
        return branch(b, is_single[len(index)], lambda: decided([*index, 0]), lambda: decided([*index, ALL]))

    if axis is None:
        return decided([])
    axes = as_axes(b, axis, array.ndim)
    for each in axes:
        b.check(is_single[each], ValueError, "cannot select an axis to squeeze out which has size not equal to one")
    return array.view([0 if each in axes else ALL for each in range(array.ndim)])


def atleast_3d(b: Builder, array: Term) -> Term:
    return array if array.ndim > 2 else array.at_least(2).along(2, None)


def _atleast(axes: int) -> None:
    @rule(getattr(np, f"atleast_{axes}d"))
    def atleast(b: Builder, /, *values: Value) -> Value:
        arrays = [as_array(b, value) for value in values]
        results = tuple(atleast_3d(b, array) if axes == 3 else array.at_least(axes) for array in arrays)
        return results[0] if len(results) == 1 else results


for _axes in 1, 2, 3:
    _atleast(_axes)


rule(np.broadcast_to)(lambda b, array, shape: as_array(b, array).broadcast_to(as_dims(b, shape)))


@rule(np.flip)
def _flip(b: Builder, m: Value, axis: Value = None) -> Value:
    array = as_array(b, m)
    axes = range(array.ndim) if axis is None else as_axes(b, axis, array.ndim)
    return numeric.unwrap(b, array.view([BACKWARD if each in axes else ALL for each in range(array.ndim)]))


def _flip_matrix(b: Builder, m: Value, axis: int) -> Value:
    array = as_array(b, m)
    if array.ndim <= axis:
        b.fail(ValueError(f"Input must be >= {axis + 1}-d."))
    return array.along(axis, BACKWARD)


rule(np.flipud)(lambda b, m: _flip_matrix(b, m, 0))
rule(np.fliplr)(lambda b, m: _flip_matrix(b, m, 1))

"""Reshaping, transposing, joining and splitting."""

from __future__ import annotations

import itertools

import numpy as np

from anfray.frontend import containers, numeric
from anfray.frontend.builder import Builder
from anfray.frontend.hints import NoRule
from anfray.frontend.numeric import array_type_of, as_array, as_axes, as_axis, as_dims, ndim
from anfray.frontend.operators import operate
from anfray.frontend.registry import attribute, method, rule
from anfray.frontend.runtime_lists import is_runtime_list, new_list
from anfray.frontend.values import Value, is_array, is_scalar
from anfray.ir.nodes import Node
from anfray.ops import arrays, python, views

ALL = slice(None)


@rule(np.reshape)
def _reshape(b: Builder, a: Value, /, shape: Value) -> Value:
    return numeric.reshape(b, as_array(b, a), as_dims(b, shape))


@method(np.ndarray, "reshape")
def _reshape_method(b: Builder, a: Value, first: Value, /, *others: Value) -> Value:
    return _reshape(b, a, (first, *others) if others else first)


@rule(np.ravel)
@method(np.ndarray, "ravel")
def _ravel(b: Builder, a: Value) -> Value:
    array = as_array(b, a)
    if array_type_of(array).c_contiguous:
        return numeric.flatten(b, array)
    if None in array_type_of(array).shape:
        raise NoRule  # Whether the result is a view depends on the sizes.
    return _flatten(b, array)


@method(np.ndarray, "flatten")
def _flatten(b: Builder, a: Value) -> Value:
    return numeric.flatten(b, numeric.copy(b, as_array(b, a)))


@rule(np.transpose)
def _transpose(b: Builder, a: Value, axes: Value = None) -> Value:
    array = as_array(b, a)
    order = range(ndim(array))[::-1] if axes is None else as_axes(b, axes, ndim(array))
    if len(order) != ndim(array):
        b.fail(ValueError("axes don't match array"))
    return numeric.transpose(b, array, order)


@method(np.ndarray, "transpose")
@attribute(np.ndarray, "T")
def _transpose_method(b: Builder, a: Value, /, *axes: Value) -> Value:
    return a if is_scalar(a) else _transpose(b, a, axes[0] if len(axes) == 1 else axes or None)


@rule(np.swapaxes)
@method(np.ndarray, "swapaxes")
def _swapaxes(b: Builder, a: Value, axis1: Value, axis2: Value) -> Value:
    array = as_array(b, a)
    first, second = as_axis(b, axis1, ndim(array)), as_axis(b, axis2, ndim(array))
    return numeric.transpose(b, array, [{first: second, second: first}.get(axis, axis) for axis in range(ndim(array))])


@rule(np.expand_dims)
def _expand_dims(b: Builder, a: Value, axis: Value) -> Value:
    array = as_array(b, a)
    count = ndim(array) + len(numeric.items_of(b, axis) or [axis])
    added = as_axes(b, axis, count)
    return numeric.view(b, array, [None if each in added else ALL for each in range(count)])


@rule(np.broadcast_to)
def _broadcast_to(b: Builder, array: Value, shape: Value) -> Value:
    dims, values = numeric.split_shape(as_dims(b, shape))
    return b.emit(views.broadcast_to, as_array(b, array), *values, shape=dims)


def _arrays(b: Builder, sequence: Value) -> list[Value]:
    if is_runtime_list(sequence) or (is_array(sequence) and isinstance(numeric.dim(b, sequence, 0), Node)):
        raise NoRule
    parts = [as_array(b, item) for item in containers.all_items(b, sequence)]
    if not parts:
        b.fail(ValueError("need at least one array to concatenate"))
    return parts


def _join(b: Builder, parts: list[Value], axis: Value) -> Value:
    if any(ndim(part) == 0 for part in parts):
        b.fail(ValueError("zero-dimensional arrays cannot be concatenated"))
    along = as_axis(b, axis, ndim(parts[0]))
    if len(set(map(ndim, parts))) > 1:
        b.fail(ValueError("all the input arrays must have same number of dimensions"))
    dtype = numeric.result_dtype(b, *parts)
    return b.emit(arrays.concatenate, *(numeric.to_dtype(b, part, dtype) for part in parts), axis=along)


@rule(np.concatenate)
def _concatenate(b: Builder, sequence: Value, /, axis: Value = 0) -> Value:
    parts = _arrays(b, sequence)
    return _join(b, parts, axis) if axis is not None else _join(b, [numeric.flatten(b, part) for part in parts], 0)


@rule(np.stack)
def _stack(b: Builder, arrays: Value, axis: Value = 0) -> Value:
    return _join(b, [_expand_dims(b, part, axis) for part in _arrays(b, arrays)], axis)


def at_least(b: Builder, array: Value, count: int) -> Value:
    return numeric.view(b, array, [None] * (count - ndim(array)))


@rule(np.vstack)
def _vstack(b: Builder, tup: Value) -> Value:
    return _join(b, [at_least(b, part, 2) for part in _arrays(b, tup)], 0)


@rule(np.hstack)
def _hstack(b: Builder, tup: Value) -> Value:
    parts = [at_least(b, part, 1) for part in _arrays(b, tup)]
    return _join(b, parts, 0 if ndim(parts[0]) == 1 else 1)


def _splitter(even: bool) -> None:
    @rule(np.split if even else np.array_split)
    def split(b: Builder, ary: Value, indices_or_sections: Value, axis: Value = 0) -> Value:
        array = as_array(b, ary)
        along = as_axis(b, axis, ndim(array))
        if is_scalar(indices_or_sections):
            count = numeric.known_index(b, indices_or_sections, "the number of sections")
            if count <= 0:
                raise NoRule
            with b.placed(None):
                each, extra = b.call(divmod, numeric.dim(b, array, along), count)
                if even:
                    b.check(b.emit(python.eq, extra, 0), ValueError, "array split does not result in an equal division")
                extra = 0 if even else extra
                cuts = [operate(b, "+", operate(b, "*", each, i), b.call(min, i, extra)) for i in range(1, count)]
        else:
            cuts = [numeric.as_index(b, cut) for cut in containers.all_items(b, indices_or_sections)]
        bounds = itertools.pairwise([None, *cuts, None])
        return new_list(b, tuple(numeric.view(b, array, [*[ALL] * along, slice(*pair)]) for pair in bounds))


_splitter(even=True)
_splitter(even=False)

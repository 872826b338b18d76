"""Making arrays and scalars, and asking about them."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from anfray.boundary.structure import Function, Method
from anfray.frontend.arranging import in_order_of
from anfray.frontend.builder import Builder
from anfray.frontend.constants import require_known
from anfray.frontend.flow.control import branch
from anfray.frontend.guesses import NoRule
from anfray.frontend.library import indexing, numeric
from anfray.frontend.library.numeric import FLOAT64, as_array, as_dims, as_dtype, to_dtype
from anfray.frontend.library.numpy.common import axis_order, dtype_or, flag, is_c_contiguous, laid_out, view_or_copy
from anfray.frontend.library.registry import attribute, method, rule
from anfray.frontend.values.base import Value
from anfray.frontend.values.queries import is_array, is_numeric, is_plain_data, is_scalar
from anfray.frontend.values.types import class_of, dtype_of, flavor, scalar_type
from anfray.ir.terms import Int, size_of
from anfray.ir.types import DTYPES, DType, Flavor, python_type_of
from anfray.ops import installed, views


def _new(b: Builder, value: Value, dims: Sequence[Int], dtype: DType, order: Sequence[int]) -> Value:
    """Filled with `value`, unless that is None."""
    if value is not None and is_scalar(value := numeric.as_operand(b, value)):
        return b.full(_cast_freely(b, value, dtype), dims, order)
    result = b.empty(dtype, dims, order)
    if value is not None:
        indexing.write(b, result, ..., value)
    return result


def _cast_freely(b: Builder, value: Value, dtype: DType) -> Any:
    """NumPy's "unsafe" cast. Only a Python int has to fit."""
    if numeric.is_wide_int(value):
        return b.evaluate(np.full, (), value, dtype)[()]
    if flavor(value) is Flavor.PYTHON and dtype_of(value).kind in "fc":
        value = to_dtype(b, value, dtype_of(value))
    elif flavor(value) is Flavor.EITHER and dtype.kind in "iu" and dtype != dtype_of(value):
        b.guesses.keep_apart()
    return to_dtype(b, value, dtype)


@rule(np.full)
def _full(b: Builder, shape: Value, fill_value: Value, dtype: Value = None, order: Value = "C") -> Value:
    if fill_value is None or order == "K":
        raise NoRule
    dims, value = as_dims(b, shape), numeric.as_operand(b, fill_value)
    chosen = numeric.default_dtype(value) if dtype is None else as_dtype(b, dtype)
    return _new(b, value, dims, chosen, axis_order(order, len(dims)))


def _new_like(b: Builder, a: Value, value: Value, dtype: Value, order: Value, shape: Value) -> Value:
    like = as_array(b, a)
    dims = like.shape if shape is None else as_dims(b, shape)
    new = _new(b, value, dims, dtype_or(b, dtype, like.dtype), axis_order(order, len(dims), like))
    return in_order_of(b, new, like) if order == "K" and len(dims) == like.ndim else new


@rule(np.full_like)
def _full_like(
    b: Builder, a: Value, fill_value: Value, dtype: Value = None, order: Value = "K", *, shape: Value = None
) -> Value:
    if fill_value is None:
        raise NoRule
    return _new_like(b, a, fill_value, dtype, order, shape)


def _filled_with(name: str, value: int | None) -> None:
    @rule(getattr(np, name))
    def new(b: Builder, shape: Value, dtype: Value = None, order: Value = "C") -> Value:
        if order == "K":
            raise NoRule
        dims = as_dims(b, shape)
        return _new(b, value, dims, dtype_or(b, dtype, FLOAT64), axis_order(order, len(dims)))

    @rule(getattr(np, f"{name}_like"))
    def new_like(b: Builder, a: Value, dtype: Value = None, order: Value = "K", *, shape: Value = None) -> Value:
        return _new_like(b, a, value, dtype, order, shape)


_filled_with("empty", None)
_filled_with("zeros", 0)
_filled_with("ones", 1)


@rule(np.array)
def _array(
    b: Builder, object: Value, dtype: Value = None, *, copy: Value = True, order: Value = "K", ndmin: Value = 0
) -> Value:
    copy, order = require_known(b, copy, "copy"), "K" if order is None else order
    if copy is not True and copy is not None:
        raise NoRule
    array = as_array(b, object, None if dtype is None else as_dtype(b, dtype))
    axes = axis_order(order, array.ndim, object if is_array(object) else array)
    least = numeric.known_index(b, ndmin, "ndmin")
    if array is not object:
        array = laid_out(b, array, axes)
    elif copy:
        array = array.copy(axes)
    elif order != "K":  # Either order is its own inverse.
        ordered = array.transpose(axes)
        dense = numeric.contiguous(b, ordered).transpose(axes).at_least(least)
        return view_or_copy(b, array, dense, lambda: is_c_contiguous(b, ordered))
    if order == "K" and is_array(object) and array is not object:
        array = in_order_of(b, array, object)
    return array.at_least(least)


@rule(np.asarray, np.asanyarray)
def _asarray(b: Builder, a: Value, dtype: Value = None, order: Value = None, *, copy: Value = None) -> Value:
    return _array(b, a, dtype, copy=copy, order=order)


rule(np.ascontiguousarray)(lambda b, a, dtype=None: _array(b, a, dtype, copy=None, order="C", ndmin=1))
rule(np.asfortranarray)(lambda b, a, dtype=None: _array(b, a, dtype, copy=None, order="F", ndmin=1))
rule(np.copy)(lambda b, a, order="K": _array(b, a, order=order))


@method(np.ndarray, "copy")
def _copy(b: Builder, a: Value, order: Value = "C") -> Value:
    return a if is_scalar(a) else _array(b, a, order=order)


@method(np.ndarray, "astype")
def _astype(b: Builder, a: Value, dtype: Value, order: Value = "K", *, copy: Value = True) -> Value:
    if is_scalar(a):
        return to_dtype(b, a, as_dtype(b, dtype))
    return _array(b, a, as_dtype(b, dtype), copy=flag(b, copy, "copy") or None, order=order)


@rule(np.astype)
def _astype_function(b: Builder, x: Value, dtype: Value, /, *, copy: Value = True) -> Value:
    if not is_array(x):
        raise NoRule
    return _astype(b, x, dtype, copy=copy)


@method(np.ndarray, "fill")
def _fill(b: Builder, a: Value, value: Value) -> None:
    if not is_array(a) or not is_scalar(value):
        raise NoRule
    numeric.check_writable(b, a)
    b.emit(views.assign, a, numeric.to_element(b, value, a.dtype))


@rule(np.copyto)
def _copyto(b: Builder, dst: Value, src: Value, casting: Value = "same_kind", where: Value = True) -> None:
    if not is_array(dst) or not isinstance(casting, str):
        raise NoRule
    source, dtype = numeric.as_operand(b, src), dst.dtype
    if numeric.is_wide_int(source):
        b.evaluate(np.copyto, np.empty((), dtype), source, casting)
    if casting in ("no", "equiv") and flavor(source) is not Flavor.NUMPY:
        raise NoRule  # Which of Python's scalars pass depends on NumPy's release.
    given = dtype_of(source) if flavor(source) is Flavor.NUMPY else numeric.result_dtype(b, source, dst)
    if not b.evaluate(np.can_cast, given, dtype, casting):
        b.fail(TypeError(f"Cannot cast array data from {given!r} to {dtype!r} according to the rule '{casting}'"))
    converted = _cast_freely(b, source, dtype)
    if where is True:
        indexing.write(b, dst, ..., converted)
    else:
        numeric.write_result(b, "copyto", dst, converted, where)


def _scalar_class(dtype: DType) -> None:
    @rule(dtype.type)
    def make(b: Builder, value: Value = 0, /) -> Value:
        if is_plain_data(value) and type(value) is not tuple:
            return b.evaluate(dtype.type, value)
        if is_scalar(value):
            return numeric.to_element(b, value, dtype)
        array = as_array(b, value, dtype)
        if dtype == FLOAT64 and is_array(value) and installed.single_elements_are_scalars():
            return branch(b, array.size == 1, lambda: numeric.only_element(b, array), lambda: array)
        return numeric.unwrap(b, array)


for _dtype in DTYPES:
    _scalar_class(_dtype)


@method(np.ndarray, "item")
def python_scalar(b: Builder, a: Value, /, *index: Value) -> Value:
    if index:
        if not is_array(a) or not all(map(is_scalar, index)) or len(index) not in (1, a.ndim):
            raise NoRule
        rows = a if len(index) == a.ndim else a.flat()
        a = indexing.read(b, rows, tuple(numeric.as_index(b, position) for position in index))
    if is_array(a):
        is_single = a.size == 1
        b.check(is_single, ValueError, "can only convert an array of size 1 to a Python scalar")
        a = numeric.only_element(b, a)
    return numeric.convert(b, a, python_type_of(scalar_type(a).dtype))


def _shape(b: Builder, a: Value) -> tuple[Int, ...]:
    return () if is_scalar(a) else as_array(b, a).shape


@rule(np.size)
@attribute(np.ndarray, "size")
def _size(b: Builder, a: Value, axis: Value = None) -> Int:
    shape = _shape(b, a)
    if axis is not None and not installed.size_takes_several_axes():
        axis = numeric.as_index(b, axis)
    return size_of(shape if axis is None else [shape[each] for each in numeric.as_axes(b, axis, len(shape))])


rule(np.shape)(attribute(np.ndarray, "shape")(_shape))
rule(np.ndim)(attribute(np.ndarray, "ndim")(lambda b, a: len(_shape(b, a))))
attribute(np.ndarray, "dtype")(lambda b, a: dtype_of(a))
attribute(np.ndarray, "itemsize")(lambda b, a: dtype_of(a).itemsize)
attribute(np.ndarray, "nbytes")(lambda b, a: size_of([_size(b, a), dtype_of(a).itemsize]))


@rule(np.isscalar)
def _isscalar(b: Builder, element: Value) -> Value:
    if class_of(element) in (Function, Method):
        return False
    return class_of(element) in np.ScalarType or b.call(isinstance, element, (np.generic, numbers.Number))


def _about_dtypes(function: Callable[..., object]) -> None:
    @rule(function)
    def ask(b: Builder, /, *args: Value, **kwargs: Value) -> Value:
        stand_ins = [
            scalar_type(x).cls(0) if is_scalar(x) else np.empty(0, x.dtype) if is_array(x) else x for x in args
        ]
        if not all(is_numeric(x) or is_plain_data(x) for x in args) or not is_plain_data(tuple(kwargs.values())):
            raise NoRule
        if any(is_scalar(x) and flavor(x) is Flavor.EITHER for x in args):
            b.guesses.keep_apart()
        return b.evaluate(function, *stand_ins, **kwargs)


_ABOUT_DTYPES = "dtype finfo iinfo result_type promote_types can_cast issubdtype isdtype iscomplexobj isrealobj"
for _name in _ABOUT_DTYPES.split():
    _about_dtypes(getattr(np, _name))

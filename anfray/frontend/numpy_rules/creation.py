"""Making arrays and scalars, and asking about them."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence

import numpy as np

from anfray.frontend import numeric
from anfray.frontend.attributes import is_plain_data
from anfray.frontend.builder import Builder
from anfray.frontend.hints import NoRule
from anfray.frontend.numeric import FLOAT64, array_type_of, as_array, as_dims, as_dtype, dtype_of, ndim, to_dtype
from anfray.frontend.registry import attribute, method, rule
from anfray.frontend.values import Value, is_array, is_numeric, is_scalar, scalar_type
from anfray.ir.types import DTYPES, SCALAR_TYPES, DType, Flavor
from anfray.ops import arrays, views


def _axis_order(order: Value, count: int, like: Value = None) -> Sequence[int]:
    """The axes from slowest to fastest, for one of NumPy's order letters."""
    if order == "K" and like is not None and ndim(like) == count:
        return array_type_of(like).order
    if order not in ("C", "F", "K"):
        raise NoRule
    return range(count)[:: -1 if order == "F" else 1]


def _new(b: Builder, value: Value, dims: Sequence[Value], dtype: DType, order: Sequence[int]) -> Value:
    """Filled with `value`, unless that is None."""
    if value is not None and is_scalar(value := numeric.as_operand(b, value)):
        return numeric.full(b, to_dtype(b, value, dtype), dims, order)
    shape, sizes = numeric.split_shape(dims)
    result = b.emit(arrays.empty, *sizes, dtype=dtype, shape=shape, order=tuple(order))
    if value is not None:
        b.emit(views.assign, result, to_dtype(b, value, dtype))
    return result


@rule(np.full)
def _full(b: Builder, shape: Value, fill_value: Value, dtype: Value = None, order: Value = "C") -> Value:
    if fill_value is None:
        raise NoRule
    dims, value = as_dims(b, shape), numeric.as_operand(b, fill_value)
    chosen = numeric.default_dtype(value) if dtype is None else as_dtype(b, dtype)
    return _new(b, value, dims, chosen, _axis_order(order, len(dims)))


@rule(np.full_like)
def _full_like(
    b: Builder, a: Value, fill_value: Value, dtype: Value = None, order: Value = "K", *, shape: Value = None
) -> Value:
    like = as_array(b, a)
    dims = numeric.shape_of(b, like) if shape is None else as_dims(b, shape)
    chosen = dtype_of(like) if dtype is None else as_dtype(b, dtype)
    return _new(b, fill_value, dims, chosen, _axis_order(order, len(dims), like))


def _filled_with(name: str, value: int | None) -> None:
    @rule(getattr(np, name))
    def new(b: Builder, shape: Value, dtype: Value = None, order: Value = "C") -> Value:
        dims = as_dims(b, shape)
        return _new(b, value, dims, FLOAT64 if dtype is None else as_dtype(b, dtype), _axis_order(order, len(dims)))

    @rule(getattr(np, f"{name}_like"))
    def new_like(b: Builder, a: Value, dtype: Value = None, order: Value = "K", *, shape: Value = None) -> Value:
        return _full_like(b, a, value, dtype, order, shape=shape)


_filled_with("empty", None)
_filled_with("zeros", 0)
_filled_with("ones", 1)


@rule(np.asarray, np.asanyarray)
def _asarray(b: Builder, a: Value, dtype: Value = None) -> Value:
    return as_array(b, a, None if dtype is None else as_dtype(b, dtype))


@rule(np.array)
def _array(b: Builder, object: Value, dtype: Value = None, *, copy: Value = True, order: Value = "K") -> Value:
    if copy is not True:
        raise NoRule
    array = _asarray(b, object, dtype)
    if array is not object and order == "K":
        return array
    return numeric.copy(b, array, _axis_order(order, ndim(array), array))


@rule(np.copy)
def _copy(b: Builder, a: Value, order: Value = "K") -> Value:
    return _array(b, a, order=order)


@method(np.ndarray, "copy")
def _copy_method(b: Builder, a: Value, order: Value = "C") -> Value:
    return a if is_scalar(a) else _array(b, a, order=order)


@method(np.ndarray, "astype")
def _astype(b: Builder, a: Value, dtype: Value, *, copy: Value = True) -> Value:
    result = to_dtype(b, a, as_dtype(b, dtype))
    return _copy(b, a) if result is a and is_array(a) and b.require_known(copy, "copy") else result


@method(np.ndarray, "fill")
def _fill(b: Builder, a: Value, value: Value) -> None:
    if not is_array(a) or not is_scalar(value):
        raise NoRule
    numeric.check_writable(b, a)
    b.emit(views.assign, a, numeric.to_element(b, value, dtype_of(a)))


@rule(np.arange)
def _arange(b: Builder, start: Value, stop: Value = None, step: Value = 1, dtype: Value = None) -> Value:
    bounds = (0, start, step) if stop is None else (start, stop, step)
    if not all(is_scalar(bound) and dtype_of(bound).kind == "i" for bound in bounds):
        raise NoRule
    b.check(b.call(bool, step), ZeroDivisionError, "division by zero")
    return as_array(b, b.call(range, *bounds), None if dtype is None else as_dtype(b, dtype))


def _scalar_class(dtype: DType) -> None:
    @rule(dtype.type)
    def make(b: Builder, value: Value = 0, /) -> Value:
        if is_plain_data(value) and type(value) is not tuple:
            return b.evaluate(dtype.type, value)
        if is_scalar(value):
            return numeric.to_element(b, value, dtype)
        return numeric.unwrap(b, as_array(b, value, dtype))


for _dtype in DTYPES:
    _scalar_class(_dtype)


@method(np.ndarray, "item")
def _item(b: Builder, a: Value) -> Value:
    if is_array(a):
        is_single = b.call(operator.eq, _size(b, a), 1)
        b.check(is_single, ValueError, "can only convert an array of size 1 to a Python scalar")
        a = b.emit(views.item, a, index=(0,) * ndim(a))
    return numeric.convert(b, a, SCALAR_TYPES[type(scalar_type(a).dtype.type(0).item())])


def _described(b: Builder, a: Value) -> Value:
    return a if is_numeric(a) else as_array(b, a)


@rule(np.size)
@attribute(np.ndarray, "size")
def _size(b: Builder, a: Value) -> Value:
    return numeric.product(b, numeric.shape_of(b, _described(b, a)))


rule(np.shape)(attribute(np.ndarray, "shape")(lambda b, a: numeric.shape_of(b, _described(b, a))))
rule(np.ndim)(attribute(np.ndarray, "ndim")(lambda b, a: ndim(_described(b, a))))
attribute(np.ndarray, "dtype")(lambda b, a: dtype_of(a))
attribute(np.ndarray, "itemsize")(lambda b, a: dtype_of(a).itemsize)
attribute(np.ndarray, "nbytes")(lambda b, a: numeric.product(b, [_size(b, a), dtype_of(a).itemsize]))
rule(np.isscalar)(lambda b, element: is_scalar(element) or isinstance(element, str))


def _about_dtypes(function: Callable[..., object]) -> None:
    @rule(function)
    def ask(b: Builder, /, *args: Value, **kwargs: Value) -> Value:
        stand_ins = [
            (scalar_type(x).cls(0) if is_scalar(x) else np.empty(0, dtype_of(x))) if is_numeric(x) else x for x in args
        ]
        if not all(is_numeric(x) or is_plain_data(x) for x in (*args, *kwargs.values())):
            raise NoRule
        if any(is_scalar(x) and numeric.flavor(x) is Flavor.EITHER for x in args):
            b.keep_apart()
        return b.evaluate(function, *stand_ins, **kwargs)


for _function in np.dtype, np.finfo, np.iinfo, np.result_type, np.promote_types, np.issubdtype, np.iscomplexobj:
    _about_dtypes(_function)

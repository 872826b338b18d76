"""Ufuncs and their methods, and other elementwise functions."""

from __future__ import annotations

import numpy as np

from anfray.frontend import indexing, numeric
from anfray.frontend.builder import Builder
from anfray.frontend.hints import NoRule
from anfray.frontend.numeric import apply_ufunc, as_array, as_dtype, as_operand, dtype_of, ndim
from anfray.frontend.numpy_rules import reductions
from anfray.frontend.operators import matmul
from anfray.frontend.registry import apply_rule, attribute, method, rule
from anfray.frontend.values import Value, is_array, is_scalar, is_tuple, scalar_type, type_of
from anfray.ir.types import BOOL, INT
from anfray.ops import python, views
from anfray.ops.reductions import COMBINERS

_SCATTER_COMBINERS = (np.add, np.multiply, np.maximum, np.minimum)


def call_ufunc(ufunc: np.ufunc, b: Builder, /, *args: Value, out: Value = None, dtype: Value = None) -> Value:
    if len(args) == ufunc.nin + 1 and out is None:
        *inputs, out = args
        args = tuple(inputs)
    if len(args) != ufunc.nin or ufunc.nout != 1:
        raise NoRule
    if is_tuple(out):
        (out,) = out
    if ufunc is np.matmul and dtype is None:
        result = matmul(b, *args)
    else:
        result = apply_ufunc(b, ufunc, *args, dtype=None if dtype is None else as_dtype(b, dtype))
    return result if out is None else numeric.write_result(b, ufunc.__name__, out, result)


def call_ufunc_method(name: str, b: Builder, ufunc: np.ufunc, /, *args: Value, **kwargs: Value) -> Value:
    rules = {"outer": _outer, "at": _at, "reduce": _reduce, "accumulate": _accumulate}
    if name not in rules or ufunc.nin != 2:
        raise NoRule
    return apply_rule(rules[name], b, ufunc, *args, **kwargs)  # type: ignore[arg-type]


def _outer(b: Builder, ufunc: np.ufunc, x: Value, y: Value, /, *, out: Value = None) -> Value:
    x, y = as_array(b, x), as_array(b, y)
    return call_ufunc(ufunc, b, numeric.view(b, x, [slice(None)] * ndim(x) + [None] * ndim(y)), y, out=out)


def _at(b: Builder, ufunc: np.ufunc, array: Value, index: Value, values: Value, /) -> None:
    if not is_array(array):
        raise NoRule
    values = numeric.unwrap(b, as_array(b, values))
    # NumPy combines in the promoted dtype, and only then casts back.
    if numeric.loop_dtypes(b, ufunc, [array, values])[-1] != dtype_of(array) or dtype_of(array).kind in "bc":
        raise NoRule
    if ufunc is np.subtract:
        ufunc, values = np.add, apply_ufunc(b, np.negative, numeric.to_dtype(b, values, dtype_of(array)))
    if ufunc not in _SCATTER_COMBINERS:
        raise NoRule
    indexing.write(b, array, index, values, ufunc.__name__)


def _reduce(
    b: Builder,
    ufunc: np.ufunc,
    array: Value,
    axis: Value = 0,
    dtype: Value = None,
    out: Value = None,
    keepdims: Value = False,
) -> Value:
    if ufunc.__name__ not in COMBINERS:
        raise NoRule
    return reductions.reduce(b, ufunc, array, axis, dtype, out, keepdims)


def _accumulate(b: Builder, ufunc: np.ufunc, array: Value, axis: Value = 0, dtype: Value = None) -> Value:
    if ufunc.__name__ not in COMBINERS or axis is None:
        raise NoRule
    return reductions.scan(b, ufunc, array, axis, dtype)


@rule(np.where)
def _where(b: Builder, condition: Value, /, *choices: Value) -> Value:
    if not choices:
        return b.call(np.nonzero, condition)
    if len(choices) != 2:
        raise NoRule
    return as_array(b, numeric.where(b, condition, *choices))


@rule(np.clip)
@method(np.ndarray, "clip")
def _clip(b: Builder, a: Value, a_min: Value = None, a_max: Value = None, out: Value = None) -> Value:
    result = numeric.unwrap(b, as_array(b, a))
    bounds = [(ufunc, as_operand(b, x)) for ufunc, x in ((np.maximum, a_min), (np.minimum, a_max)) if x is not None]
    dtype = numeric.result_dtype(b, result, *(bound for _, bound in bounds))
    if not bounds or dtype.kind in "bc":
        raise NoRule
    result = numeric.to_dtype(b, result, dtype)
    for ufunc, bound in bounds:
        if dtype.kind in "iu" and dtype != numeric.INT64 and type_of(bound) == INT:
            # A Python int beyond the dtype's range bounds nothing.
            limits = np.iinfo(dtype)
            bound = (
                b.call(max, bound, limits.min)
                if ufunc is np.maximum
                else b.call(min, bound, min(limits.max, python.INT_MAX))
            )
        result = apply_ufunc(b, ufunc, result, bound)
    return result if out is None else numeric.write_result(b, "clip", out, result)


def _part(name: str) -> None:
    @rule(getattr(np, name))
    @attribute(np.ndarray, name)
    def part(b: Builder, value: Value, /) -> Value:
        value = value if is_scalar(value) else as_array(b, value)
        if dtype_of(value).kind == "c":
            return b.emit(getattr(python, name), value) if is_scalar(value) else b.emit(views.part, value, name=name)
        if type_of(value) == BOOL:
            value = numeric.convert(b, value, INT)
        if name == "real":
            return value
        if is_scalar(value):
            return scalar_type(value).cls(0)
        zero = numeric.wrap(b, dtype_of(value).type(0))
        return b.call(np.broadcast_to, zero, numeric.shape_of(b, value))


_part("real")
_part("imag")


@method(np.ndarray, "conj", "conjugate")
def _conjugate(b: Builder, value: Value, /) -> Value:
    if dtype_of(value).kind != "c":
        return value
    result = apply_ufunc(b, np.conjugate, value)
    return numeric.convert(b, result, scalar_type(value)) if is_scalar(value) else result

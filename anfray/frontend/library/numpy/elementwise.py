"""Elementwise functions that are no ufuncs."""

from __future__ import annotations

from typing import Any

import numpy as np

from anfray.boundary.structure import MISSING
from anfray.frontend.arranging import in_fortran_order_if
from anfray.frontend.builder import Builder
from anfray.frontend.flow.control import branch, each
from anfray.frontend.guesses import NoRule
from anfray.frontend.library import numeric
from anfray.frontend.library.numeric import FLOAT64, apply_ufunc, as_array, as_operand, to_dtype
from anfray.frontend.library.numpy.common import (
    are_equal,
    copied,
    flag,
    fortran_or_c,
    function_and_method,
    laid_out,
    laid_out_like,
)
from anfray.frontend.library.numpy.reductions import reduce
from anfray.frontend.library.registry import apply_rule, attribute, method, rule
from anfray.frontend.values import either
from anfray.frontend.values.base import Operand, Value
from anfray.frontend.values.operators import operate
from anfray.frontend.values.protocols import truth
from anfray.frontend.values.queries import is_array, is_scalar
from anfray.frontend.values.types import dtype_of, flavor, scalar_type, type_of
from anfray.ir.terms import Term, select
from anfray.ir.types import BOOL, INT, DType, Flavor
from anfray.ops import elementwise, installed, python, views


@rule(np.where)
def _where(b: Builder, condition: Value, /, *choices: Value) -> Value:
    if not choices:
        return b.call(np.nonzero, condition)
    if len(choices) != 2:
        raise NoRule
    return as_array(b, numeric.where(b, condition, *choices))


@rule(np.clip)
def _clip_function(
    b: Builder, a: Value, a_min: Value = MISSING, a_max: Value = MISSING, out: Value = None, **bounds: Value
) -> Value:
    if a_min is MISSING and a_max is MISSING:
        return apply_rule(_clip, b, a, out=out, **bounds)
    if a_min is MISSING or a_max is MISSING or bounds:
        raise NoRule
    return _clip(b, a, a_min, a_max, out)


@method(np.ndarray, "clip")
def _clip(b: Builder, a: Value, min: Value = None, max: Value = None, out: Value = None) -> Value:
    result = numeric.unwrap(b, as_array(b, a))
    bounds = [(ufunc, as_operand(b, x)) for ufunc, x in ((np.maximum, min), (np.minimum, max)) if x is not None]
    dtype = numeric.result_dtype(b, result, *(bound for _, bound in bounds))
    if not bounds or dtype.kind in "bc":
        raise NoRule
    bounds = [(ufunc, _unless_idle(b, bound, ufunc is np.maximum, result.dtype, dtype)) for ufunc, bound in bounds]
    result = to_dtype(b, result, dtype)
    # Between two scalars, NumPy keeps the sign of a zero that equals a bound.
    keeps_ties = dtype.kind == "f" and len(bounds) == 2 and all(is_scalar(bound) for _, bound in bounds)
    for ufunc, bound in bounds:
        if keeps_ties:
            bound = to_dtype(b, bound, dtype)
            is_beyond = result < bound if ufunc is np.maximum else result > bound
            result = numeric.where(b, is_beyond | np.isnan(bound), bound, result)
        else:
            result = apply_ufunc(b, ufunc, result, bound)
    return result if out is None else numeric.write_result(b, "clip", out, result)


def _unless_idle(b: Builder, bound: Any, is_lower: bool, own: DType, promoted: DType) -> Any:
    """NumPy ignores a Python int that bounds no value of the array's own integer dtype."""
    if own.kind not in "iu" or type_of(bound) != INT:
        return bound
    end = "min" if is_lower else "max"
    limit = getattr(np.iinfo(own), end)
    widest = (-np.inf if is_lower else np.inf) if promoted.kind == "f" else getattr(np.iinfo(promoted), end)
    is_idle = bound <= limit if is_lower else bound >= limit
    return numeric.where(b, is_idle, promoted.type(widest), to_dtype(b, select(is_idle, 0, bound), promoted))


def _part(name: str) -> None:
    @rule(getattr(np, name))
    @attribute(np.ndarray, name)
    def part(b: Builder, value: Value, /) -> Value:
        if either.is_either(value):
            return each(b, [either.apart(b, value)], lambda x: part(b, x))
        value = value if is_scalar(value) else as_array(b, value)
        if dtype_of(value).kind == "c":
            return b.compute(getattr(python, name), value) if is_scalar(value) else b.emit(views.part, value, name=name)
        if type_of(value) == BOOL:
            value = numeric.convert(b, value, INT)
        if name == "real":
            return value
        if is_scalar(value):
            return scalar_type(value).cls(0)
        array = as_array(b, value)
        zeros = b.full(array.dtype.type(0), array.shape, fortran_or_c(array))
        return in_fortran_order_if(b, zeros, array).broadcast_to(array.shape)


_part("real")
_part("imag")


@method(np.ndarray, "conj", "conjugate")
def _conjugate(b: Builder, value: Operand, /) -> Value:
    if dtype_of(value).kind != "c":
        return numeric.convert(b, value, INT) if type_of(value) == BOOL else value
    result = np.conjugate(value)
    return numeric.convert(b, result, scalar_type(value)) if is_scalar(value) else result


@rule(np.angle)
def _angle(b: Builder, z: Value) -> Value:
    array = numeric.unwrap(b, as_array(b, z))
    if dtype_of(array).kind != "c":
        return apply_ufunc(b, np.arctan2, 0, array)
    return np.arctan2(b.call(np.imag, array), b.call(np.real, array))


@rule(np.around)
@function_and_method("round")
def _round(b: Builder, a: Value, decimals: Value = 0) -> Value:
    if is_array(a) and a.ndim == 0 and a.dtype.kind != "f":
        raise NoRule
    array, digits = numeric.unwrap(b, as_array(b, a)), numeric.known_index(b, decimals, "the number of decimals")
    dtype = array.dtype
    if dtype.kind in "iu" and digits >= 0:
        return copied(b, array) if is_array(array) and installed.round_copies_integers() else array
    if dtype not in (np.float32, np.float64) or abs(digits) > 22:  # Larger powers of ten are not exact.
        raise NoRule
    if digits == 0:
        return np.rint(array)
    factor = 10.0 ** abs(digits)
    rounded = np.rint(array * factor) / factor if digits > 0 else np.rint(array / factor) * factor
    return in_fortran_order_if(b, laid_out(b, rounded, fortran_or_c(array)), array) if is_array(array) else rounded


@rule(np.nan_to_num)
def _nan_to_num(
    b: Builder, x: Value, copy: Value = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Value:
    array = numeric.unwrap(b, as_array(b, x))
    if not flag(b, copy, "copy") or not all(value is None or is_scalar(value) for value in (nan, posinf, neginf)):
        raise NoRule
    if array.dtype.kind not in "fc":
        return copied(b, array) if is_array(array) else array
    limits = np.finfo(array.dtype)
    highest, lowest = limits.max if posinf is None else posinf, limits.min if neginf is None else neginf

    def replaced(part: Term) -> Value:
        result = numeric.where(b, np.isnan(part), to_dtype(b, nan, limits.dtype), part)
        for infinity, stand_in in (np.inf, highest), (-np.inf, lowest):
            result = numeric.where(b, part == infinity, to_dtype(b, stand_in, limits.dtype), result)
        return result

    if array.dtype.kind == "f":
        return laid_out_like(b, replaced(array), array)
    parts = replaced(b.call(np.real, array)), replaced(b.call(np.imag, array))
    return laid_out_like(b, b.compute(elementwise.make_complex, *parts), array)


@rule(np.isclose)
def _isclose(
    b: Builder, x: Value, y: Value, /, rtol: Value = 1e-5, atol: Value = 1e-8, equal_nan: Value = False
) -> Value:
    x, y, rtol, atol = (as_operand(b, value) for value in (x, y, rtol, atol))
    if is_array(y) and y.dtype.kind in "biu":
        y = laid_out_like(b, to_dtype(b, y, FLOAT64), y)
    elif dtype_of(y).kind in "biu":
        y = b.call(float, y) if flavor(y) is Flavor.PYTHON else to_dtype(b, y, FLOAT64)
    allowed = operate(b, "+", atol, operate(b, "*", rtol, b.call(abs, y)))
    is_near = apply_ufunc(b, np.less_equal, b.call(abs, operate(b, "-", x, y)), allowed)
    result = operate(b, "|", operate(b, "&", is_near, apply_ufunc(b, np.isfinite, y)), operate(b, "==", x, y))
    return operate(b, "|", result, _both_nan(b, x, y)) if flag(b, equal_nan, "equal_nan") else result


def _both_nan(b: Builder, x: Operand, y: Operand) -> Any:
    return apply_ufunc(b, np.isnan, x) & apply_ufunc(b, np.isnan, y)


@rule(np.allclose)
def _allclose(b: Builder, /, *args: Value, **kwargs: Value) -> Value:
    return truth(b, reduce(b, np.logical_and, apply_rule(_isclose, b, *args, **kwargs)))


@rule(np.array_equal)
def _array_equal(b: Builder, a1: Value, a2: Value, equal_nan: Value = False) -> Value:
    x, y, nans_match = as_array(b, a1), as_array(b, a2), flag(b, equal_nan, "equal_nan")
    if x.ndim != y.ndim:
        return False

    def same_elements() -> Value:
        equal = x == y
        return truth(b, reduce(b, np.logical_and, equal | _both_nan(b, x, y) if nans_match else equal))

    return branch(b, are_equal(x.shape, y.shape), same_elements, lambda: False)

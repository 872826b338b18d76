"""NumPy's elementwise operations, on arrays of one or more axes and on NumPy scalars. They broadcast."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np

from anfray.ir.types import ArrayType, DType, Numeric, ScalarType, array_type, result_order
from anfray.ops.operation import Operation, broadcast, broadcast_may_fail


def _result(dtype: DType, *operands: Numeric) -> Numeric:
    if not any(isinstance(operand, ArrayType) for operand in operands):
        return ScalarType(dtype)
    shape = broadcast(*(operand.shape for operand in operands))
    return array_type(dtype, shape, result_order(len(shape), operands))


def _shapes_may_clash(*operands: Numeric) -> bool:
    return broadcast_may_fail(*(operand.shape for operand in operands))


def _from_ufunc(ufunc: np.ufunc) -> Operation:
    def infer(*operands: Numeric) -> Numeric:
        return _result(ufunc.resolve_dtypes((*(operand.dtype for operand in operands), None))[-1], *operands)

    return Operation(ufunc.__name__, ufunc.nin, infer, ufunc, _shapes_may_clash)


# The operands have the dtypes of one of the ufunc's own loops. No value makes these raise: the front end checks
# for an integer to a negative power.
_UFUNC_NAMES = """
    add subtract multiply divide floor_divide remainder fmod power float_power negative positive absolute fabs sign
    square sqrt cbrt reciprocal conjugate exp exp2 expm1 log log2 log10 log1p logaddexp
    sin cos tan arcsin arccos arctan arctan2 hypot sinh cosh tanh arcsinh arccosh arctanh deg2rad rad2deg
    degrees radians floor ceil trunc rint copysign signbit heaviside isnan isinf isfinite maximum minimum fmax fmin
    equal not_equal less less_equal greater greater_equal logical_and logical_or logical_xor logical_not
    bitwise_and bitwise_or bitwise_xor invert left_shift right_shift
"""
UFUNCS: dict[np.ufunc, Operation] = {
    ufunc: _from_ufunc(ufunc) for ufunc in (getattr(np, name) for name in _UFUNC_NAMES.split())
}


def _run_where(condition: Any, x: Any, y: Any) -> Any:
    chosen = np.where(condition, x, y)
    return chosen if chosen.ndim else chosen[()]


# The condition is bool and the choices share a dtype.
where = Operation("where", 3, lambda c, x, y: _result(x.dtype, c, x, y), _run_where, _shapes_may_clash)


def _run_cast(x: Any, *, dtype: DType) -> Any:
    with warnings.catch_warnings(action="ignore", category=np.exceptions.ComplexWarning):
        return x.astype(dtype)


# `astype`: wraps, truncates, and drops an imaginary part.
cast = Operation("cast", 1, lambda x, *, dtype: _result(dtype, x), _run_cast)


def _run_make_complex(real: Any, imag: Any) -> Any:
    result = np.add(np.zeros_like(real), np.zeros_like(imag), dtype=np.result_type(real, np.complex64))[...]
    result.real, result.imag = real, imag
    return result if result.ndim else result[()]


# Both parts are float32, or both float64.
make_complex = Operation(
    "make_complex",
    2,
    lambda real, imag: _result(np.result_type(real.dtype, np.complex64), real, imag),
    _run_make_complex,
    _shapes_may_clash,
)

"""NumPy's solvers, determinants and factors. Arguments that NumPy refuses are left to it, for the error."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from anfray.frontend.arranging import stacked_like
from anfray.frontend.builder import Builder
from anfray.frontend.declared.results import named
from anfray.frontend.flow.control import branch
from anfray.frontend.guesses import NoRule
from anfray.frontend.library.numeric import FLOAT64, as_array, convert, to_dtype, unwrap
from anfray.frontend.library.numpy.common import on_sizes
from anfray.frontend.library.registry import rule
from anfray.frontend.values.base import Value, structure
from anfray.frontend.values.protocols import truth
from anfray.frontend.values.queries import is_scalar
from anfray.frontend.values.types import array_type_of, dtype_of
from anfray.ir.terms import Term
from anfray.ir.types import FLOAT, DType
from anfray.ops import solvers


def _in_double(b: Builder, *values: Value) -> tuple[DType, list[Term]]:
    """The dtype of the results, and the arguments as NumPy computes with them. The first one holds the matrices."""
    arrays = [as_array(b, value) for value in values]
    if arrays[0].ndim < 2 or any(x.ndim == 0 or x.dtype.char == "e" for x in arrays):
        raise NoRule
    dtype = np.result_type(*(x.dtype if x.dtype.kind in "fc" else FLOAT64 for x in arrays))
    return dtype, [to_dtype(b, x, np.promote_types(dtype, FLOAT64)) for x in arrays]


def _real(b: Builder, value: Value, dtype: DType) -> Value:
    return to_dtype(b, value, np.finfo(dtype).dtype)


def _named(name: str, *fields: Value) -> Value:
    return structure(type(named(name, *fields)), fields)


def for_triangle(b: Builder, flag: Value, action: Callable[[bool], Term]) -> Term:
    """The flag often comes with a factor from outside, so that only the run time knows it."""
    flag = unwrap(b, flag)
    if not is_scalar(flag) or (dtype_of(flag).kind != "b" if isinstance(flag, Term) else flag not in (0, 1)):
        raise NoRule
    result: Term = branch(b, truth(b, flag), lambda: action(True), lambda: action(False))
    return result


def _is_upper(letter: Value) -> bool:
    if type(letter) is not str or letter.upper() not in ("L", "U"):
        raise NoRule
    return letter.upper() == "U"


@rule(np.linalg.solve)
def _solve(builder: Builder, /, a: Value, b: Value) -> Value:
    dtype, operands = _in_double(builder, a, b)
    return to_dtype(builder, builder.emit(solvers.solve, *operands), dtype)


@rule(np.linalg.inv)
def _inv(b: Builder, /, a: Value) -> Value:
    dtype, operands = _in_double(b, a)
    return to_dtype(b, b.emit(solvers.inv, *operands), dtype)


@rule(np.linalg.det)
def _det(b: Builder, /, a: Value) -> Value:
    dtype, operands = _in_double(b, a)
    return to_dtype(b, b.emit(solvers.det, *operands), dtype)


@rule(np.linalg.slogdet)
def _slogdet(b: Builder, /, a: Value) -> Value:
    dtype, (matrices,) = _in_double(b, a)
    pairs, order = b.emit(solvers.slogdet, matrices), solvers.stack_order(array_type_of(matrices))
    sign, logarithm = (unwrap(b, pairs.along(pairs.ndim - 1, position)) for position in range(2))
    fields = sign.astype(dtype), logarithm.real.astype(np.finfo(dtype).dtype)
    return _named("Slogdet", *(stacked_like(b, field.snapshot(order), matrices) for field in fields))


@rule(np.linalg.cholesky)
def _cholesky(b: Builder, a: Value, /, *, upper: Value = False) -> Value:
    dtype, operands = _in_double(b, a)
    return to_dtype(b, for_triangle(b, upper, lambda up: b.emit(solvers.cholesky, *operands, upper=up)), dtype)


@rule(np.linalg.eigvalsh)
def _eigvalsh(b: Builder, /, a: Value, UPLO: Value = "L") -> Value:
    dtype, operands = _in_double(b, a)
    return _real(b, b.emit(solvers.eigvalsh, *operands, upper=_is_upper(UPLO)), dtype)


@rule(np.linalg.eigh)
def _eigh(b: Builder, /, a: Value, UPLO: Value = "L") -> Value:
    dtype, operands = _in_double(b, a)
    pair = b.compute(solvers.eigh, *operands, upper=_is_upper(UPLO))
    values, vectors = (stacked_like(b, each, *operands) for each in pair)
    return _named("Eigh", _real(b, values, dtype), to_dtype(b, vectors, dtype))


@rule(np.linalg.lstsq)
def _lstsq(builder: Builder, /, a: Value, b: Value, rcond: Value = None) -> Value:
    dtype, (matrix, sides) = _in_double(builder, a, b)
    if matrix.ndim > 2 or sides.ndim > 2 or not (rcond is None or (is_scalar(rcond) and dtype_of(rcond).kind != "c")):
        raise NoRule
    if rcond is None:
        rcond = on_sizes(builder, max, *matrix.shape) * float(np.finfo(FLOAT64).eps)
    x, residuals, rank, singular = builder.compute(solvers.lstsq, matrix, sides, convert(builder, rcond, FLOAT))
    return to_dtype(builder, x, dtype), _real(builder, residuals, dtype), rank, _real(builder, singular, dtype)

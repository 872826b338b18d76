"""SciPy's triangular solves and Cholesky factors, for one matrix that is not to be overwritten."""

from __future__ import annotations

import numpy as np

from anfray.frontend.builder import Builder
from anfray.frontend.guesses import NoRule
from anfray.frontend.library.numeric import FLOAT64, as_array, items_of, to_dtype
from anfray.frontend.library.numpy.common import require
from anfray.frontend.library.numpy.solvers import for_triangle
from anfray.frontend.library.registry import scipy_rule
from anfray.frontend.values.base import Value
from anfray.frontend.values.queries import is_array, is_known
from anfray.ir.terms import Term
from anfray.ir.types import DType
from anfray.ops import solvers
from anfray.ops.installed import is_at_least

_TRANSPOSITIONS = {0: "N", 1: "T", 2: "C", "N": "N", "T": "T", "C": "C"}


def _flags(*values: Value) -> list[bool]:
    """An option that only the run time knows is left to the library."""
    if not is_known(values) or any(value not in (False, True) for value in values):
        raise NoRule
    return list(map(bool, values))


def _operands(b: Builder, *values: Value) -> tuple[DType, list[Term]]:
    """A matrix, and any right-hand side. The precision that other dtypes get depends on the release."""
    arrays = [as_array(b, value) for value in values]
    if arrays[0].ndim != 2 or any(x.ndim not in (1, 2) or x.dtype.char not in "fdFDil" for x in arrays):
        raise NoRule
    return np.result_type(*(FLOAT64 if x.dtype.kind == "i" else x.dtype for x in arrays)), arrays


def _checked(b: Builder, dtype: DType, arrays: list[Term], check_finite: bool) -> list[Term]:
    """SciPy's errors for shapes are plain ValueErrors, and not the operations' own."""
    for array in arrays if check_finite else ():
        require(b, np.isfinite(array), ValueError, "array must not contain infs or NaNs")
    rows, columns = arrays[0].shape
    require(b, rows == columns, ValueError, "expected a square matrix, and not {} by {}", rows, columns)
    return [to_dtype(b, array, dtype) for array in arrays]


def _substituted(b: Builder, matrix: Term, sides: Term, trans: str, lower: bool, unit: bool = False) -> Term:
    if trans == "C":  # The right-hand side is the smaller one to conjugate.
        return _substituted(b, matrix, sides.conj(), "T", lower, unit).conj()
    if trans == "T":
        matrix, lower = matrix.transpose([1, 0]), not lower
    return b.emit(solvers.solve_triangular, matrix, sides, upper=not lower, unit=unit)


@scipy_rule("scipy.linalg", "solve_triangular")
def _solve_triangular(
    builder: Builder,
    /,
    a: Value,
    b: Value,
    trans: Value = 0,
    lower: Value = False,
    unit_diagonal: Value = False,
    overwrite_b: Value = False,
    check_finite: Value = True,
) -> Value:
    unit, overwrites, checks = _flags(unit_diagonal, overwrite_b, check_finite)
    if overwrites or type(trans) not in (int, str) or trans not in _TRANSPOSITIONS:
        raise NoRule
    matrix, sides = _checked(builder, *_operands(builder, a, b), checks)
    x = for_triangle(
        builder, lower, lambda low: _substituted(builder, matrix, sides, _TRANSPOSITIONS[trans], low, unit)
    )
    if not unit:
        is_regular = (builder.call(np.diagonal, matrix) != 0).reduce("logical_and") | (sides.size == 0)
        require(builder, is_regular, np.linalg.LinAlgError, "singular matrix: there is a zero on its diagonal")
    return x


@scipy_rule("scipy.linalg", "cho_solve")
def _cho_solve(
    builder: Builder, /, c_and_lower: Value, b: Value, overwrite_b: Value = False, check_finite: Value = True
) -> Value:
    pair = items_of(builder, c_and_lower)
    if pair is None or len(pair) != 2:
        raise NoRule
    overwrites, checks = _flags(overwrite_b, check_finite)
    if overwrites:
        raise NoRule
    factor, sides = _checked(builder, *_operands(builder, pair[0], b), checks)

    def solved(lower: bool) -> Term:
        halfway = _substituted(builder, factor, sides, "N" if lower else "C", lower)
        return _substituted(builder, factor, halfway, "C" if lower else "N", lower)

    return for_triangle(builder, pair[1], solved)


def _factor(b: Builder, a: Value, lower: Value, overwrite_a: Value, check_finite: Value, clean: bool) -> Term:
    """Single precision is left to SciPy, where it rounds otherwise than in the operation."""
    overwrites, checks = _flags(overwrite_a, check_finite)
    dtype, arrays = _operands(b, a)
    if overwrites or dtype.char not in "dD":
        raise NoRule
    (matrix,) = _checked(b, dtype, arrays, checks)

    def factor(lower: bool) -> Term:
        if not is_at_least("scipy", "1.18"):
            return b.emit(solvers.cholesky, matrix, upper=not lower, fortran=True, clean=clean)
        # It factors the transpose, so that the result is in C's order, and always clears the other triangle.
        return b.emit(solvers.cholesky, matrix.transpose([1, 0]), upper=lower, fortran=True).transpose([1, 0])

    return for_triangle(b, lower, factor)


@scipy_rule("scipy.linalg", "cholesky")
def _cholesky(
    b: Builder, /, a: Value, lower: Value = False, overwrite_a: Value = False, check_finite: Value = True
) -> Value:
    return _factor(b, a, lower, overwrite_a, check_finite, clean=True)


@scipy_rule("scipy.linalg", "cho_factor")
def _cho_factor(
    b: Builder, /, a: Value, lower: Value = False, overwrite_a: Value = False, check_finite: Value = True
) -> Value:
    if not is_array(a) or is_array(lower):
        raise NoRule
    factor = _factor(b, a, lower, overwrite_a, check_finite, clean=False)
    return factor, as_array(b, lower) if is_at_least("scipy", "1.18") else lower

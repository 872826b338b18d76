"""Solves and factors a real matrix of a few rows in registers.

Rounding decides whether LAPACK finds a matrix singular. So the code here tests that the matrix is far from that, and
that all is finite. Otherwise the step runs as it would for a large matrix.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

from anfray.ir.operation import Operation
from anfray.ir.types import ScalarType
from anfray.kernels import arrays
from anfray.kernels.arrays import Operand
from anfray.kernels.builder import LoopBuilder
from anfray.kernels.loop_ir import Value
from anfray.kernels.translation.indexing import array_type_of
from anfray.kernels.translation.maps import from_elements
from anfray.ops import solvers
from anfray.ops.scalar import Real
from anfray.vm.sunk import Step

# A matrix is far from singular if the product of its pivots, each relative to its column, exceeds this. One pivot at
# a time would not do: two that are merely small can hide an exact zero.
LEAST_PIVOTS = 2.0**-26
LEAST_COLUMN = 2.0**-900  # It is added to the size of each, so that no pivot that passes is subnormal.

_MOST_ROWS, _MOST_ELEMENTS = 4, 24

Matrix: TypeAlias = list[list[Real]]


class _Found(NamedTuple):
    rows: Matrix
    is_safe: Real | None  # None: always.


def inline(
    b: LoopBuilder, step: Step, args: Sequence[Operand], in_general: Callable[[Step, list[Any]], list[Operand]]
) -> list[Operand] | None:
    """The step's results, if it is one for this module. `in_general` emits the step, and gives its results."""
    if step.op not in _FORMS or not _are_tiny(args):
        return None
    shapes = [arrays.shape_of(arg) for arg in args]
    given = [[arrays.read(b, arg, at) for at in _points(shape)] for arg, shape in zip(args, shapes, strict=True)]
    n = b.known(shapes[0][0])
    matrices = [_rows_of([Real(b, value) for (value,) in elements], n) for elements in given]
    found = _FORMS[step.op](*matrices, **step.attrs)
    values = [x.value for row in found.rows for x in row]
    shape = {solvers.det: (), solvers.slogdet: (b.int(2),)}.get(step.op, shapes[-1])

    def rarely() -> list[Value]:
        """It takes copies, so that the usual path need not keep the operands in memory."""
        copies = []
        for arg, dims, elements in zip(step.args, shapes, given, strict=True):
            declared = array_type_of(arg)
            copies.append(arrays.allocate(b, declared.dtype, dims, declared.order, arrays.TEMPORARY))
            arrays.initialize(b, copies[-1], elements)
        (result,) = in_general(step, copies)
        return [value for at in _points(shape) for value in arrays.read(b, result, at)]

    chosen = values if found.is_safe is None else b.branch(found.is_safe.value, values.copy, rarely)
    if isinstance(step.results[0].type, ScalarType):
        return [tuple(chosen)]
    return [from_elements(b, step, shape, [(value,) for value in chosen])]


def _are_tiny(args: Sequence[Any]) -> bool:
    shapes = [arrays.constant_shape(arg.shape) for arg in args]
    if args[0].dtype.kind != "f" or (square := shapes[0]) is None or square != (square[0],) * 2:
        return False
    n = square[0]
    return n <= _MOST_ROWS and all(
        x and len(x) <= 2 and x[0] == n and 0 < math.prod(x) <= _MOST_ELEMENTS for x in shapes
    )


def _points(shape: arrays.Dims) -> list[arrays.Point]:
    return arrays.unrolled(shape, _MOST_ELEMENTS) or []


def _rows_of(elements: list[Real], count: int) -> Matrix:
    length = len(elements) // count
    return [elements[start : start + length] for start in range(0, len(elements), length)]


def _folded(combine: Callable[[Real, Real], Real], numbers: Iterable[Real]) -> Real:
    return functools.reduce(combine, numbers)


def _eliminated(rows: Matrix) -> tuple[Matrix, Real, Real]:
    """The rows after Gaussian elimination, the sign of their permutation, and whether that was safe.

    Columns beyond the square are right-hand sides. What lies below the diagonal then means nothing.
    """
    n, sign = len(rows), rows[0][0].like(1)
    shares = []
    for k in range(n):
        for i in range(k + 1, n):
            swaps = abs(rows[i][k]) > abs(rows[k][k])
            sign = swaps.choose(-sign, sign)
            for j in range(k, len(rows[k])):
                rows[k][j], rows[i][j] = swaps.choose(rows[i][j], rows[k][j]), swaps.choose(rows[k][j], rows[i][j])
        reciprocal = 1 / rows[k][k]
        for i in range(k + 1, n):
            factor = rows[i][k] * reciprocal
            for j in range(k + 1, len(rows[k])):
                rows[i][j] = rows[i][j] - factor * rows[k][j]
        # A NaN or an infinity anywhere reaches some pivot, and makes its share NaN.
        shares.append(abs(rows[k][k]) / (_folded(operator.add, (abs(row[k]) for row in rows[: k + 1])) + LEAST_COLUMN))
    return rows, sign, _folded(operator.mul, shares) > LEAST_PIVOTS


def _solve_triangular(a: Matrix, b: Matrix, *, upper: bool, unit: bool) -> _Found:
    order, x = range(len(a))[:: -1 if upper else 1], list(b)
    for done, i in enumerate(order):
        for j in order[:done]:
            x[i] = [rest - a[i][j] * known for rest, known in zip(x[i], x[j], strict=True)]
        x[i] = x[i] if unit else [rest / a[i][i] for rest in x[i]]
    return _Found(x, None)


def _solve(a: Matrix, b: Matrix) -> _Found:
    rows, _, is_safe = _eliminated([left + right for left, right in zip(a, b, strict=True)])
    x = _solve_triangular(rows, [row[len(a) :] for row in rows], upper=True, unit=False).rows
    # The first row depends on all the others, so it is finite only if they are.
    return _Found(x, _folded(operator.and_, (is_safe, *(each.isfinite() for each in x[0]))))


def _inv(a: Matrix) -> _Found:
    return _solve(a, [[a[0][0].like(i == j) for j in range(len(a))] for i in range(len(a))])


def _slogdet(a: Matrix) -> _Found:
    rows, sign, is_safe = _eliminated(a)
    pivots = [row[k] for k, row in enumerate(rows)]
    for pivot in pivots:
        sign = (pivot < 0).choose(-sign, sign)
    return _Found([[sign, _folded(operator.add, (abs(pivot).apply("log") for pivot in pivots))]], is_safe)


def _det(a: Matrix) -> _Found:
    """By way of logarithms, as in NumPy, whose results show that in their last digits."""
    ((sign, logarithm),), is_safe = _slogdet(a)
    return _Found([[sign * logarithm.apply("exp")]], is_safe)


def _transposed(a: Matrix) -> Matrix:
    return list(map(list, zip(*a, strict=True)))


def _cholesky(a: Matrix, *, upper: bool, fortran: bool = False, clean: bool = True) -> _Found:
    a = _transposed(a) if upper else a
    factor = [[x.like(0) if clean else x for x in row] for row in a]
    shares = []
    for i, row in enumerate(factor):
        for j in range(i + 1):
            rest = _folded(operator.sub, (a[i][j], *(row[k] * factor[j][k] for k in range(j))))
            row[j] = rest / factor[j][j] if j < i else rest.apply("sqrt")
        shares.append(row[i] * row[i] / (a[i][i] + LEAST_COLUMN))
    return _Found(_transposed(factor) if upper else factor, _folded(operator.mul, shares) > LEAST_PIVOTS)


_FORMS: dict[Operation, Callable[..., _Found]] = {
    solvers.solve: _solve,
    solvers.inv: _inv,
    solvers.solve_triangular: _solve_triangular,
    solvers.det: _det,
    solvers.slogdet: _slogdet,
    solvers.cholesky: _cholesky,
}

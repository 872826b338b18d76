"""Solves and factors small real matrices by plain loops, which finish before LAPACK has started.

Each function writes its result and returns from the core if the matrix is small and far from singular, as
`kernels/translation/tiny_matrices.py` judges that. Otherwise the core goes on to LAPACK.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from anfray.backends.cpu.codegen.emitter import LlvmFunction, LlvmValue, Operand
from anfray.backends.cpu.codegen.types import F64, I64
from anfray.backends.cpu.routines.views import LlvmView, copy, each_index
from anfray.kernels.translation.tiny_matrices import LEAST_COLUMN, LEAST_PIVOTS

_MOST_ROWS = 16  # And right-hand sides.
_MOST_SUBSTITUTIONS = 256  # Products, twice over.
_LANES = 4
_VECTOR = F64.vector(_LANES)
_WIDTH = 2 * _MOST_ROWS


def _magnitude(x: LlvmValue) -> LlvmValue:
    return x.function.intrinsic("fabs", x)


class _Tableau:
    """A copy of a matrix, with right-hand sides beside it. Both are padded with zeros to whole vectors."""

    def __init__(self, f: LlvmFunction, a: LlvmView, sides: Operand) -> None:
        self.f, self.n = f, a.shape[0]
        self.start = (self.n + (_LANES - 1)) & -_LANES  # The column of the first right-hand side.
        self.stop = self.start + sides
        self.view = a._replace(
            pointer=f.stack(_MOST_ROWS * _WIDTH * F64.size),
            strides=(f.const(I64, _WIDTH * F64.size), f.const(I64, F64.size)),
        )
        self.at = self.view.at
        with f.range(0, self.n) as i, f.range(self.start - _LANES, self.stop, _LANES) as j:
            f.store(self.at(i, j), f.const(_VECTOR, 0))
        copy(f, self.view, a)

    def sides(self, shape: tuple[LlvmValue, ...]) -> LlvmView:
        return self.view._replace(pointer=self.view.pointer + self.start * F64.size, shape=shape)

    def eliminate(self) -> tuple[LlvmValue, LlvmValue]:
        """The sign of the permutation, and whether it was safe. What lies below the diagonal then means nothing."""
        f, at = self.f, self.at
        sign, shares = f.variable(F64, 1), f.variable(F64, 1)
        with f.range(0, self.n) as k:
            best, size = self._largest(k, k, self.n)
            with f.when(best.ne(k)):
                sign.set(-sign.get())
                with f.range(k & -_LANES, self.stop, _LANES) as j:
                    upper, lower = (f.load(_VECTOR, at(i, j)) for i in (k, best))
                    f.store(at(k, j), lower)
                    f.store(at(best, j), upper)
            reciprocal = 1 / f.load(F64, at(k, k))
            with f.range(k + 1, self.n) as i:
                factor = f.load(F64, at(i, k)) * reciprocal
                with f.range((k + 1) & -_LANES, self.stop, _LANES) as j:
                    f.store(at(i, j), f.load(_VECTOR, at(i, j)) - f.load(_VECTOR, at(k, j)) * factor)
            shares.set(shares.get() * (size / (self._largest(k, f.const(I64, 0), k + 1)[1] + LEAST_COLUMN)))
        return sign.get(), shares.get() > LEAST_PIVOTS

    def _largest(self, column: LlvmValue, start: LlvmValue, stop: LlvmValue) -> tuple[LlvmValue, LlvmValue]:
        """The first of these rows whose entry is largest, and its magnitude."""
        f = self.f
        row, size = f.variable(I64, start), f.variable(F64, _magnitude(f.load(F64, self.at(start, column))))
        with f.range(start + 1, stop) as i:
            other = _magnitude(f.load(F64, self.at(i, column)))
            is_larger = other > size.get()
            row.set(is_larger.select(i, row.get()))
            size.set(is_larger.select(other, size.get()))
        return row.get(), size.get()

    def substitute(self) -> LlvmValue:
        """Replace the right-hand sides by the solutions. Gives whether they are finite."""
        f, at = self.f, self.at
        total = f.variable(_VECTOR, 0)
        with f.range(0, self.n) as done, f.range(self.start, self.stop, _LANES) as j:
            i = self.n - 1 - done
            rest = f.variable(_VECTOR, f.load(_VECTOR, at(i, j)))
            with f.range(0, done) as back:
                known = self.n - 1 - back
                rest.set(rest.get() - f.load(_VECTOR, at(known, j)) * f.load(F64, at(i, known)))
            f.store(at(i, j), x := rest.get() / f.load(F64, at(i, i)))
            total.set(total.get() + x)
        return (_magnitude(total.get()) < math.inf).all()


def solve(f: LlvmFunction, out: LlvmView, a: LlvmView, fill: Callable[[LlvmView], None]) -> None:
    """`fill` writes the right-hand sides into a view."""
    with f.when((out.shape[0] <= _MOST_ROWS) & (out.shape[1] <= _MOST_ROWS)):
        tableau = _Tableau(f, a, out.shape[1])
        fill(sides := tableau.sides(out.shape))
        with f.when(tableau.eliminate()[1]), f.when(tableau.substitute()):
            copy(f, out, sides)
            f.ret(False)


def factor(f: LlvmFunction, a: LlvmView, finish: Callable[[LlvmView, LlvmValue], None]) -> None:
    """`finish` is given a matrix with the pivots on its diagonal, and the sign of the permutation."""
    with f.when(a.shape[0] <= _MOST_ROWS):
        tableau = _Tableau(f, a, 0)
        sign, is_safe = tableau.eliminate()
        with f.when(is_safe):
            finish(tableau.view, sign)
            f.ret(False)


def cholesky(f: LlvmFunction, out: LlvmView, a: LlvmView, clean: LlvmValue) -> None:
    """Of the lower triangle."""
    n = a.shape[0]
    with f.when(n <= _MOST_ROWS):
        shares = f.variable(F64, 1)

        def rest(i: LlvmValue, j: LlvmValue) -> LlvmValue:
            left = f.variable(F64, f.load(F64, a.at(i, j)))
            with f.range(0, j) as k:
                left.set(left.get() - f.load(F64, out.at(i, k)) * f.load(F64, out.at(j, k)))
            return left.get()

        with f.range(0, n) as j:
            f.store(out.at(j, j), pivot := f.intrinsic("sqrt", rest(j, j)))
            shares.set(shares.get() * (pivot * pivot / (f.load(F64, a.at(j, j)) + LEAST_COLUMN)))
            with f.range(j + 1, n) as i:
                f.store(out.at(i, j), rest(i, j) / pivot)
                f.store(out.at(j, i), clean.select(0, f.load(F64, a.at(j, i))))
        with f.when(shares.get() > LEAST_PIVOTS):
            f.ret(False)


def solve_triangular(
    f: LlvmFunction, out: LlvmView, a: LlvmView, b: LlvmView, upper: LlvmValue, unit: LlvmValue
) -> None:
    n, k = out.shape
    with f.when((n <= _MOST_ROWS) & (n * n * k <= _MOST_SUBSTITUTIONS)):
        with each_index(f, out.shape) as (done, column):
            i = upper.select(n - 1 - done, done)
            rest = f.variable(a.element, f.load(a.element, b.at(i, column)))
            with f.range(0, done) as earlier:
                j = upper.select(n - 1 - earlier, earlier)
                rest.set(rest.get() - f.load(a.element, a.at(i, j)) * f.load(a.element, out.at(j, column)))
            f.store(out.at(i, column), rest.get() / unit.select(1, f.load(a.element, a.at(i, i))))
        f.ret(False)

"""The cores that solve or factor one matrix, which has no axis of length 0.

Each takes its results and then its operands, and returns whether it has failed, which leaves the step to Python. They
call the routines that NumPy calls, with the same arguments, and so give its very bits and its eigenvectors' signs.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np

from anfray.backends.cpu.codegen.emitter import LlvmFunction, LlvmValue, Operand
from anfray.backends.cpu.codegen.types import BOOL, F64, I32, I64, Type
from anfray.backends.cpu.math import libm
from anfray.backends.cpu.routines import elimination, fortran
from anfray.backends.cpu.routines.fortran import by_columns, cell, copy_matrix, failure_of, letter, scratch, size_of
from anfray.backends.cpu.routines.views import LlvmView, copy, dense, each_index

_INTEGER_BYTES = 8  # Enough for any LAPACK's.


def _is_real(view: LlvmView) -> bool:
    return view.dtype.kind == "f"


def _parts(f: LlvmFunction, view: LlvmView, pointer: LlvmValue) -> list[LlvmValue]:
    """Of an element in double precision."""
    return [f.load(F64, pointer + offset) for offset in range(0, view.dtype.itemsize, F64.size)]


def _store(f: LlvmFunction, view: LlvmView, pointer: LlvmValue, *parts: Operand) -> None:
    """An imaginary part that is left out is zero."""
    for offset, part in zip(range(0, view.dtype.itemsize, F64.size), (*parts, 0), strict=False):
        f.store(pointer + offset, f.coerce(part, F64))


def _fail_unless_finite(f: LlvmFunction, matrix: LlvmView) -> None:
    """The iterative routines may print a complaint about anything else, and Python would then print it again."""
    with each_index(f, matrix.shape) as indices:
        for part in _parts(f, matrix, matrix.at(*indices)):
            with f.when(~(f.intrinsic("fabs", part) < math.inf), likely=False):
                f.ret(True)


# Solving


def _solve_for(f: LlvmFunction, out: LlvmView, a: LlvmView, fill: Callable[[LlvmView], None]) -> LlvmValue:
    n, k = out.shape
    if _is_real(a):
        elimination.solve(f, out, a, fill)
    with scratch(f, size_of(a), size_of(out), n * _INTEGER_BYTES) as (factors, sides, pivots):
        copy_matrix(f, by_columns(factors, a), a)
        fill(by_columns(sides, out))
        failed = failure_of(f, "gesv", a.dtype, n, k, factors, n, pivots, sides, n)
        copy_matrix(f, out, by_columns(sides, out))
    return failed


def solve(f: LlvmFunction, out: LlvmView, a: LlvmView, b: LlvmView) -> LlvmValue:
    return _solve_for(f, out, a, lambda sides: copy_matrix(f, sides, b))


def inv(f: LlvmFunction, out: LlvmView, a: LlvmView) -> LlvmValue:
    def identity(sides: LlvmView) -> None:
        with f.range(0, sides.shape[1]) as j:
            with f.range(0, sides.shape[0]) as i:
                _store(f, sides, sides.at(i, j), 0)
            _store(f, sides, sides.at(j, j), 1)

    return _solve_for(f, out, a, identity)


def solve_triangular(
    f: LlvmFunction, out: LlvmView, a: LlvmView, b: LlvmView, upper: LlvmValue, unit: LlvmValue
) -> LlvmValue:
    """`out` lies by columns. Copying the matrix would take longer than solving for one vector, so that is avoided."""
    n, k = out.shape
    if _is_real(a):
        elimination.solve_triangular(f, out, a, b, upper, unit)
    as_it_is = fortran.is_by_columns(a)
    transposed = fortran.is_by_columns(a.transposed) & ~as_it_is
    in_place = as_it_is | transposed
    with scratch(f, in_place.select(0, size_of(a))) as (packed,):
        with f.when(~in_place):
            copy_matrix(f, by_columns(packed, a), a)
        copy_matrix(f, out, b)
        matrix = in_place.select(a.pointer, packed)
        flags = letter(upper ^ transposed, "U", "L"), letter(transposed, "T", "N"), letter(unit, "U", "N")
        with f.when(k.eq(1)) as otherwise:
            fortran.call(f, "trsv", a.dtype, *flags, n, matrix, n, out.pointer, 1)
            otherwise()
            one = cell(f, f.lanes_of(Type("f", np.finfo(a.dtype).bits), [1, 0]))
            fortran.call(f, "trsm", a.dtype, "L", *flags, n, k, one, matrix, n, out.pointer, n)
    return f.const(BOOL, False)


# Determinants


def _determinant(f: LlvmFunction, a: LlvmView, finish: Callable[[list[LlvmValue], LlvmValue], None]) -> LlvmValue:
    """`finish` is given the parts of the sign, and the logarithm of the magnitude."""
    n = a.shape[0]

    def from_pivots(factors: LlvmView, permutation: LlvmValue) -> None:
        sign = [f.variable(F64, permutation), f.variable(F64, 0)][: 2 - _is_real(a)]
        logarithm = f.variable(F64, 0)
        with f.range(0, n) as k:
            pivot = _parts(f, a, factors.at(k, k))
            if _is_real(a):
                size = f.intrinsic("fabs", *pivot)
                sign[0].set((pivot[0] < 0).select(-sign[0].get(), sign[0].get()))
            else:
                size = libm.scalar(f, "hypot", pivot)
                (x, y), (u, v) = (part.get() for part in sign), (part / size for part in pivot)
                sign[0].set(x * u - y * v)
                sign[1].set(x * v + y * u)
            logarithm.set(logarithm.get() + libm.scalar(f, "log", [size]))
        finish([part.get() for part in sign], logarithm.get())

    if _is_real(a):
        elimination.factor(f, a, from_pivots)
    with scratch(f, size_of(a), n * _INTEGER_BYTES) as (factors, pivots):
        copy_matrix(f, by_columns(factors, a), a)
        with f.when(failure_of(f, "getrf", a.dtype, n, n, factors, n, pivots)) as otherwise:
            finish([f.const(F64, 0)] * (2 - _is_real(a)), f.const(F64, -math.inf))
            otherwise()
            permutation, integer = f.variable(F64, 1), fortran.integer()
            with f.range(0, n) as k:
                stays = f.load(integer, pivots + k * integer.size).to(I64).eq(k + 1)
                permutation.set(stays.select(permutation.get(), -permutation.get()))
            from_pivots(by_columns(factors, a), permutation.get())
    return f.const(BOOL, False)


def slogdet(f: LlvmFunction, out: LlvmView, a: LlvmView) -> LlvmValue:
    def finish(sign: list[LlvmValue], logarithm: LlvmValue) -> None:
        _store(f, out, out.pointer, *sign)
        _store(f, out, out.pointer + out.strides[0], logarithm)

    return _determinant(f, a, finish)


def det(f: LlvmFunction, out: LlvmView, a: LlvmView) -> LlvmValue:
    def finish(sign: list[LlvmValue], logarithm: LlvmValue) -> None:
        size = libm.scalar(f, "exp", [logarithm])
        _store(f, out, out.pointer, *(part * size for part in sign))

    return _determinant(f, a, finish)


# Factors


def cholesky(f: LlvmFunction, out: LlvmView, a: LlvmView, upper: LlvmValue, clean: LlvmValue) -> LlvmValue:
    n = a.shape[0]
    if _is_real(a):
        elimination.cholesky(f, fortran.transposed_if(upper, out), fortran.transposed_if(upper, a), clean)
    in_place = fortran.is_by_columns(out)
    with scratch(f, in_place.select(0, size_of(a))) as (packed,):
        factor = by_columns(in_place.select(out.pointer, packed), a)
        copy_matrix(f, factor, a)
        failed = failure_of(f, "potrf", a.dtype, letter(upper, "U", "L"), n, factor.pointer, n)
        with f.when(clean), f.range(0, n) as j, f.range(upper.select(j + 1, 0), upper.select(n, j)) as i:
            _store(f, a, factor.at(i, j), 0)
        with f.when(~in_place):
            copy_matrix(f, out, factor)
    return failed


class _Workspaces:
    """The numbers, the real numbers and the integers that a routine works in. Asked with -1, it tells how many."""

    def __init__(self, f: LlvmFunction, like: LlvmView) -> None:
        self.f, self.like = f, like
        self.answers = [cell(f, f.const(I64, 0)) for _ in range(3)]
        self.asking = [f.const(I64, -1)] * 3

    def lengths(self) -> list[LlvmValue]:
        numbers, reals = (self.f.load(F64, answer).to(I64) for answer in self.answers[:2])
        return [numbers, reals, self.f.load(fortran.integer(), self.answers[2]).to(I64)]

    def sizes(self) -> list[LlvmValue]:
        return list(map(LlvmValue.__mul__, self.lengths(), (self.like.dtype.itemsize, F64.size, _INTEGER_BYTES)))


def eigh(f: LlvmFunction, values: LlvmView, vectors: LlvmView | None, a: LlvmView, upper: LlvmValue) -> LlvmValue:
    """`values` is dense."""
    n, spaces = a.shape[0], _Workspaces(f, a)

    def run(matrix: LlvmValue, pointers: list[LlvmValue], lengths: list[LlvmValue]) -> LlvmValue:
        pairs = list(zip(pointers, lengths, strict=True))[:: 2 if _is_real(a) else 1]
        problem = "N" if vectors is None else "V", letter(upper, "U", "L"), n, matrix, n, values.pointer
        return failure_of(f, "syevd" if _is_real(a) else "heevd", a.dtype, *problem, *(x for p in pairs for x in p))

    _fail_unless_finite(f, a)
    run(a.pointer, spaces.answers, spaces.asking)
    with scratch(f, size_of(a), *spaces.sizes()) as (matrix, *pointers):
        copy_matrix(f, by_columns(matrix, a), a)
        failed = run(matrix, pointers, spaces.lengths())
        if vectors is not None:
            copy_matrix(f, vectors, by_columns(matrix, a))
    return failed


def eigvalsh(f: LlvmFunction, values: LlvmView, a: LlvmView, upper: LlvmValue) -> LlvmValue:
    return eigh(f, values, None, a, upper)


def lstsq(
    f: LlvmFunction,
    x: LlvmView,
    residuals: LlvmView,
    singular: LlvmView,
    a: LlvmView,
    b: LlvmView,
    rcond: LlvmValue,
    rank: LlvmValue,
) -> LlvmValue:
    """`singular` is dense, and `rank` points to an int32. The residuals mean something only at full rank."""
    (m, n), k, spaces = a.shape, b.shape[1], _Workspaces(f, a)
    rows, found = f.intrinsic("smax", m, n), cell(f, f.const(I64, 0))

    def run(matrix: LlvmValue, sides: LlvmValue, pointers: list[LlvmValue], length: LlvmValue) -> LlvmValue:
        work = pointers[0], length, *pointers[1 + _is_real(a) :]
        return failure_of(f, "gelsd", a.dtype, m, n, k, matrix, m, sides, rows, singular.pointer, rcond, found, *work)

    for operand in (a, b):
        _fail_unless_finite(f, operand)
    run(a.pointer, b.pointer, spaces.answers, spaces.asking[0])
    with scratch(f, size_of(a), rows * k * b.dtype.itemsize, *spaces.sizes()) as (matrix, pointer, *pointers):
        sides = dense(pointer, b.dtype, k, rows).transposed
        copy_matrix(f, by_columns(matrix, a), a)
        copy_matrix(f, sides._replace(shape=b.shape), b)
        failed = run(matrix, pointer, pointers, spaces.lengths()[0])
        copy(f, x, sides)
        with f.range(0, k) as j:
            total = f.variable(F64, 0)
            with f.range(n, m) as i:
                squares = (part * part for part in _parts(f, b, sides.at(i, j)))
                total.set(total.get() + functools.reduce(LlvmValue.__add__, squares))
            f.store(residuals.at(j), total.get())
    f.store(rank, f.load(fortran.integer(), found).to(I32))
    return failed

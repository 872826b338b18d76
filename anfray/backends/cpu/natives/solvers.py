"""Solving and factoring: checks the shapes, makes the results, and runs a core for each matrix of the stack.

Python takes whatever is empty, does not fit, or makes a core fail.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence

from anfray.backends.cpu import lapack
from anfray.backends.cpu.codegen.emitter import LlvmFunction, LlvmValue
from anfray.backends.cpu.codegen.types import BOOL, I32, I64
from anfray.backends.cpu.natives.registry import native
from anfray.backends.cpu.natives.step import NativeStep, Parts, load_parts
from anfray.backends.cpu.routines import fortran
from anfray.backends.cpu.routines import solvers as cores
from anfray.backends.cpu.routines.views import Argument, LlvmView, call_core, each_batch
from anfray.ir.types import ArrayType, ScalarType, array_type
from anfray.kernels import OperationUse
from anfray.ops import solvers

_LONG = 1 << 15  # A length that is surely much work. Longer ones count no more, so that estimates cannot overflow.
_ITERATIONS = 16  # How much more work it is to find eigenvalues or singular values.


def _has_lapack(use: OperationUse) -> bool:
    return lapack.find() is not None


def _call(f: LlvmFunction, core: Callable[..., object], *args: Argument) -> LlvmValue:
    return call_core(f, f"{core.__name__}.lapack{fortran.library().bits}", BOOL, core, *args)


def _require_lengths(s: NativeStep, *lengths: LlvmValue) -> None:
    for length in lengths:
        s.python_if((length < 1) | (length > fortran.library().longest))


def _side(s: NativeStep, a: LlvmView) -> LlvmValue:
    s.python_if(a.shape[-2].ne(a.shape[-1]))
    _require_lengths(s, a.shape[-1])
    return a.shape[-1]


def _work(s: NativeStep, *lengths: LlvmValue) -> LlvmValue:
    def limited(length: LlvmValue) -> LlvmValue:
        if length.constant is None:
            return s.f.intrinsic("umin", length, _LONG)
        return s.f.const(I64, min(length.constant, _LONG))

    return functools.reduce(operator.mul, map(limited, lengths), s.f.const(I64, 1))


def _as_column(vectors: LlvmView) -> LlvmView:
    one = vectors.pointer.function.const(I64, 1)
    return vectors._replace(shape=(*vectors.shape, one), strides=(*vectors.strides, one * vectors.dtype.itemsize))


def _broadcast(s: NativeStep, *operands: LlvmView) -> list[LlvmView]:
    """With the same axes before their matrices."""
    rank, one = max(len(view.shape) for view in operands) - 2, s.f.const(I64, 1)
    padded = [((one,) * (rank + 2 - len(view.shape)) + view.shape[:-2]) for view in operands]
    stack = []
    for x, y in zip(*padded, strict=True):
        s.python_if(x.ne(y) & x.ne(1) & y.ne(1))
        stack.append(x.eq(1).select(y, x))

    def stretched(view: LlvmView) -> LlvmView:
        own = [dim.eq(1).select(0, stride) for dim, stride in zip(view.shape[:-2], view.strides, strict=False)]
        strides = (*[one * 0] * (rank - len(own)), *own, *view.strides[-2:])
        return view._replace(shape=(*stack, *view.shape[-2:]), strides=strides)

    return list(map(stretched, operands))


def _python_if(s: NativeStep, failed: LlvmValue, results: Sequence[Parts]) -> None:
    """Python may well succeed, with results of its own."""
    with s.f.when(failed, likely=False):
        for result in results:
            s.release(result.owner)
    s.python_if(failed)


def _for_each_matrix(
    s: NativeStep, core: Callable[..., object], views: Sequence[LlvmView], work: LlvmValue, *flags: bool
) -> LlvmValue:
    """Gives whether any failed. The last view is an operand's."""
    stack = views[-1].shape[:-2]
    s.spend(work * _work(s, functools.reduce(operator.mul, stack, s.f.const(I64, 1))))

    def one(f: LlvmFunction, *rows_and_threads: Argument) -> LlvmValue:
        return _call(f, core, *rows_and_threads[:-1], *(f.const(BOOL, flag) for flag in flags))

    return each_batch(s.f, len(stack), views, s.threads, work, one)


def _of_square(
    s: NativeStep, core: Callable[..., object], a: LlvmView, *flags: bool, iterations: int = 1
) -> list[Parts]:
    """For results whose axes are the stack's, and then as many of the matrix's as they have."""
    n = _side(s, a)
    results = [s.new_array(t, a.shape[: t.ndim]) for t in s.result_types if isinstance(t, ArrayType)]
    work = _work(s, n * iterations, n, n)
    _python_if(s, _for_each_matrix(s, core, [*(result.view for result in results), a], work, *flags), results)
    return results


def _solution(s: NativeStep, core: Callable[..., object], a: LlvmView, b: LlvmView, *flags: bool) -> list[Parts]:
    is_vector = len(b.shape) == 1
    a, b = _broadcast(s, a, _as_column(b) if is_vector else b)
    n, k = _side(s, a), b.shape[-1]
    s.python_if(b.shape[-2].ne(n))
    _require_lengths(s, k)
    result = s.new_array(s.result_types[0], b.shape[:-1] if is_vector else b.shape)
    views = [_as_column(result.view) if is_vector else result.view, a, b]
    work = _work(s, n, n, k if core is cores.solve_triangular else n + k)
    _python_if(s, _for_each_matrix(s, core, views, work, *flags), [result])
    return [result]


@native(solvers.solve, when=_has_lapack)
def _solve(s: NativeStep, a: Parts, b: Parts) -> list[Parts]:
    return _solution(s, cores.solve, a.view, b.view)


@native(solvers.solve_triangular, when=_has_lapack)
def _solve_triangular(s: NativeStep, a: Parts, b: Parts, *, upper: bool, unit: bool) -> list[Parts]:
    return _solution(s, cores.solve_triangular, a.view, b.view, upper, unit)


@native(solvers.inv, when=_has_lapack)
def _inv(s: NativeStep, a: Parts) -> list[Parts]:
    return _of_square(s, cores.inv, a.view)


@native(solvers.cholesky, when=_has_lapack)
def _cholesky(s: NativeStep, a: Parts, *, upper: bool, fortran: bool = False, clean: bool = True) -> list[Parts]:
    return _of_square(s, cores.cholesky, a.view, upper, clean)


@native(solvers.eigh, solvers.eigvalsh, when=_has_lapack)
def _eigh(s: NativeStep, a: Parts, *, upper: bool) -> list[Parts]:
    core = cores.eigh if s.step.op is solvers.eigh else cores.eigvalsh
    return _of_square(s, core, a.view, upper, iterations=_ITERATIONS)


@native(solvers.det, when=_has_lapack)
def _det(s: NativeStep, a: Parts) -> list[Parts]:
    if not isinstance(s.result_types[0], ScalarType):
        return _of_square(s, cores.det, a.view)
    n, out = _side(s, a.view), LlvmView(s.f.stack(16, 16), a.view.dtype, (), ())
    s.python_if(_for_each_matrix(s, cores.det, [out, a.view], _work(s, n, n, n)))
    return load_parts(out.pointer, s.result_types)


@native(solvers.slogdet, when=_has_lapack)
def _slogdet(s: NativeStep, a: Parts) -> list[Parts]:
    n, result = _side(s, a.view), s.new_array(s.result_types[0], [*a.view.shape[:-2], 2])
    _python_if(s, _for_each_matrix(s, cores.slogdet, [result.view, a.view], _work(s, n, n, n)), [result])
    return [result]


@native(solvers.lstsq, when=_has_lapack)
def _lstsq(s: NativeStep, a: Parts, b: Parts, rcond: Parts) -> list[Parts]:
    def as_matrix(view: LlvmView) -> LlvmView:
        return _as_column(view) if len(view.shape) == 1 else view

    f, (x_type, residuals_type, rank_type, singular_type) = s.f, s.result_types
    (m, n), (rows, k) = a.view.shape, as_matrix(b.view).shape
    s.python_if(rows.ne(m))
    _require_lengths(s, m, n, k)
    x, singular = s.new_array(x_type, [n, *b.view.shape[1:]]), s.new_array(singular_type, [f.intrinsic("smin", m, n)])
    sums, rank_slot = s.new_array(array_type(singular.view.dtype, [None]), [k]), f.stack(I32.size, I32.size)
    s.spend(_work(s, m * _ITERATIONS, n, n + k))
    views = as_matrix(x.view), sums.view, singular.view, a.view, as_matrix(b.view)
    _python_if(s, _call(f, cores.lstsq, *views, rcond.value, rank_slot), [x, sums, singular])
    rank = f.load(I32, rank_slot)
    count = (rank.to(I64).eq(n) & (m > n)).select(k, 0)
    residuals = Parts(residuals_type, (sums.owner, sums.view.pointer, count, *sums.view.strides))
    return [x, residuals, Parts(rank_type, (rank,)), singular]

"""Solving and factoring on cuSOLVER and cuBLAS, in double precision.

Rounding decides whether LAPACK finds a matrix singular, and cuSOLVER rounds otherwise. So a matrix that is nearly
singular is left to NumPy. One more right-hand side, of random numbers, tells: its solution is then huge.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import cupy
import numpy as np

from anfray.backends.gpu.cupy_calls.magnitudes import are_ordinary
from anfray.ir.operation import Operation
from anfray.ops import solvers

_CORE = (-2, -1)
_MOST_GROWTH = 2.0**32  # A matrix that LAPACK may call singular has about 2**50.


def run(op: Operation, a: Any, *others: Any, **attrs: Any) -> Any:
    side = a.shape[-1]
    if a.shape[-2] != side or any(b.shape[-2:][0] != side for b in others) or not are_ordinary(a, _CORE):
        return None
    try:
        stack = np.broadcast_shapes(*(each.shape[:-2] for each in (a, *others)))
    except ValueError:
        return None
    a = cupy.broadcast_to(a, (*stack, side, side))  # CuPy's solvers broadcast nothing.
    if not others:
        return _FUNCTIONS[op](a, **attrs)
    (b,) = others
    columns = b[:, None] if b.ndim == 1 else b
    x = _FUNCTIONS[op](a, cupy.broadcast_to(columns, (*stack, *columns.shape[-2:])), **attrs)
    if x is None or not cupy.isfinite(x).all():
        return None
    return (x[..., 0] if b.ndim == 1 else x).copy()


def _probe(a: Any) -> Any:
    column = cupy.asarray(np.random.default_rng(0).standard_normal((a.shape[-1], 1)).astype(a.dtype))
    return cupy.broadcast_to(column, (*a.shape[:-1], 1))


def _has_grown(a: Any, solution: Any, limit: float = _MOST_GROWTH) -> bool:
    """So it has with a NaN."""
    return not (abs(a).max(axis=_CORE) * abs(solution).max(axis=_CORE) < limit).all()


def _solve(a: Any, b: Any) -> Any:
    x = cupy.linalg.solve(a, cupy.concatenate((b, _probe(a)), axis=-1))
    return None if _has_grown(a, x[..., -1:]) else x[..., :-1]


def _inv(a: Any) -> Any:
    inverse = cupy.linalg.inv(a)
    return None if _has_grown(a, inverse) else inverse


def _slogdet(a: Any) -> Any:
    """CuPy does not show its factors, so the test takes a factorisation of its own."""
    if _has_grown(a, cupy.linalg.solve(a, _probe(a))):
        return None
    return cupy.concatenate([each[..., None] for each in cupy.linalg.slogdet(a)], axis=-1)


def _det(a: Any) -> Any:
    if (pairs := _slogdet(a)) is None:
        return None
    found = pairs[..., 0] * cupy.exp(pairs[..., 1].real)
    return found if found.ndim else found.get()[()]


def _solve_triangular(a: Any, b: Any, *, upper: bool, unit: bool) -> Any:
    from cupyx.scipy.linalg import solve_triangular

    return solve_triangular(a, b, lower=not upper, unit_diagonal=unit)


def _cholesky(a: Any, *, upper: bool, fortran: bool = False, clean: bool = True) -> Any:
    """CuPy's has no `upper`. The result's type gives its order."""
    a = a.swapaxes(-2, -1) if upper else a
    lower = cupy.linalg.cholesky(a)
    if _has_grown(lower, _solve_triangular(lower, _probe(a), upper=False, unit=False), _MOST_GROWTH**0.5):
        return None
    lower = lower if clean else cupy.where(cupy.tri(a.shape[-1], dtype=bool), lower, a)
    return lower.swapaxes(-2, -1) if upper else lower


def _eigvalsh(a: Any, *, upper: bool) -> Any:
    return cupy.linalg.eigvalsh(a, "U" if upper else "L")


_FUNCTIONS: dict[Operation, Callable[..., Any]] = {
    solvers.solve: _solve,
    solvers.inv: _inv,
    solvers.det: _det,
    solvers.slogdet: _slogdet,
    solvers.solve_triangular: _solve_triangular,
    solvers.cholesky: _cholesky,
    solvers.eigvalsh: _eigvalsh,
}

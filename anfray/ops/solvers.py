"""Solving and factoring matrices. Each operation but `lstsq` takes a stack of them too.

NumPy does this work in double precision whatever it is given, so the front end converts, and only a triangular solve
takes single precision.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from anfray.ir.dimensions import UNNAMED, Names
from anfray.ir.operation import Operation, Signature, Takes, always
from anfray.ir.terms import Term, where
from anfray.ir.types import ArrayType, Dim, DType, Numeric, ScalarType, Shape, TupleType, array_type, result_order
from anfray.ops.backward import BackwardStep, from_result
from anfray.ops.shapes import alike, broadcast, broadcast_axes, has_run_time_dims, same_axes

# Types


def _are_matrices(a: ArrayType, *others: ArrayType, **attrs: Any) -> bool:
    return a.ndim > 1 and a.dtype.char in "fdFD" and alike(a, *others)


def _are_double_matrices(a: ArrayType, *others: ArrayType, **attrs: Any) -> bool:
    return _are_matrices(a, *others) and a.dtype.char in "dD"


def _real(dtype: DType) -> DType:
    return np.finfo(dtype).dtype


def _agreed(x: Dim, y: Dim, error: type[Exception], message: str) -> Dim:
    if None not in (x, y) and x != y:
        raise error(f"{message}: {x} is not {y}")
    return y if x is None else x


def _side(a: ArrayType) -> Dim:
    return _agreed(a.shape[-2], a.shape[-1], LinAlgError, "the matrix must be square")


def stack_order(*operands: ArrayType) -> tuple[int, ...]:
    """NumPy lays out the axes that number the matrices as they lie in the operands."""

    def stack_of(x: ArrayType) -> ArrayType:
        order, repeated = ([axis for axis in axes if axis < x.ndim - 2] for axes in (x.order, x.repeated))
        return ArrayType(x.dtype, x.shape[:-2], tuple(order), x.packing, repeated=tuple(repeated))

    stacks = list(map(stack_of, operands))
    return result_order(max(stack.ndim for stack in stacks), stacks)


def _for_each_matrix(dtype: DType, core: Shape, *operands: ArrayType) -> Numeric:
    stack = broadcast(*(x.shape[:-2] for x in operands))
    order = (*stack_order(*operands), *range(len(stack), len(stack) + len(core)))
    return array_type(dtype, (*stack, *core), order) if order else ScalarType(dtype)


def _solution_shape(a: ArrayType, b: ArrayType) -> Shape:
    """A right-hand side is one vector, or else matrices whose columns are the vectors."""
    rows, *columns = b.shape[-2:]
    return _agreed(_side(a), rows, ValueError, "the right-hand side must have as many rows as the matrix"), *columns


def _solution_axes(a: Names, b: Names, **attrs: Any) -> Names:
    return (*broadcast_axes(a[:-2], b[:-2]), *b[-2:])


# What the gradients share


def _swapped(x: Term) -> Term:
    return x.transpose([*range(x.ndim - 2), x.ndim - 1, x.ndim - 2])


def _hermitian(x: Term) -> Term:
    return _swapped(x.conj())


def _below_diagonal(x: Term) -> Term:
    """How far each position of a square matrix is."""
    positions = x.builder.iota(x.dim(-1))
    return positions.along(1, None) - positions


def _solution_gradient(step: BackwardStep, g: Term, solved: Callable[[Term, Term], Term]) -> Term | None:
    """Gives the adjoint that the matrix would have if all of it were read, if that is wanted."""
    a, b = step.args
    is_vector = step.builder.term(b).ndim == 1

    def as_columns(x: Term) -> Term:
        return x.along(x.ndim, None) if is_vector else x

    back = solved(_hermitian(step.value(a)), as_columns(g))
    if step.wants(b):
        step.add_broadcast(b, back.along(back.ndim - 1, 0) if is_vector else back, core=2 - is_vector)
    return -(back @ _hermitian(as_columns(step.value(step.node)))) if step.wants(a) else None


def _add_log_det_gradient(step: BackwardStep, g: Term) -> None:
    """`g` is the adjoint of the determinant's logarithm."""
    (a,) = step.args
    scale = g.view([*[slice(None)] * g.ndim, None, None]) if g.ndim else g.operand()
    step.add(a, scale * _hermitian(step.builder.emit(inv, step.value(a))))


# Solving


@from_result
def _solve_gradient(step: BackwardStep, g: Term) -> None:
    if (found := _solution_gradient(step, g, lambda a, b: step.builder.emit(solve, a, b))) is not None:
        step.add_broadcast(step.args[0], found, core=2)


solve = Operation(
    "solve",
    Signature(Takes.ARRAY, Takes.ARRAY, requires=_are_double_matrices),
    lambda a, b: _for_each_matrix(a.dtype, _solution_shape(a, b), a, b),
    np.linalg.solve,
    always,
    axes=_solution_axes,
    gradient=_solve_gradient,
)


@from_result
def _inv_gradient(step: BackwardStep, g: Term) -> None:
    inverse = _hermitian(step.value(step.node))
    step.add(step.args[0], -(inverse @ g @ inverse))


inv = Operation(
    "inv",
    Signature(Takes.ARRAY, requires=_are_double_matrices),
    lambda a: _for_each_matrix(a.dtype, (_side(a),) * 2, a),
    np.linalg.inv,
    always,
    axes=same_axes,
    gradient=_inv_gradient,
)


def _infer_triangular(a: ArrayType, b: ArrayType, **attrs: Any) -> ArrayType:
    stack, core = broadcast(a.shape[:-2], b.shape[:-2]), _solution_shape(a, b)
    axes = range(len(stack) + len(core))
    return array_type(a.dtype, (*stack, *core), (*axes[: len(stack)], *reversed(axes[len(stack) :])))


def _run_triangular(a: Any, b: Any, *, upper: bool, unit: bool) -> Any:
    """NumPy has no such function, and a program that uses this one must run without SciPy."""
    if b.ndim == 1:
        return _run_triangular(a, b[:, None], upper=upper, unit=unit)[..., 0]
    n, k = b.shape[-2:]
    if a.shape[-2:] != (n, n):
        raise ValueError(f"a triangular matrix of shape {a.shape} does not suit a right-hand side of shape {b.shape}")
    x = np.empty((*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), k, n), a.dtype).mT
    for i in reversed(range(n)) if upper else range(n):
        row, known = slice(i, i + 1), slice(i + 1, n) if upper else slice(i)
        rest = b[..., row, :] - a[..., row, known] @ x[..., known, :]
        x[..., row, :] = rest if unit else rest / a[..., row, row]
    return x


@from_result
def _triangular_gradient(step: BackwardStep, g: Term) -> None:
    upper, unit = step.attrs["upper"], step.attrs["unit"]
    found = _solution_gradient(step, g, lambda a, b: g.builder.emit(solve_triangular, a, b, upper=not upper, unit=unit))
    if found is not None:
        depth = -_below_diagonal(found) if upper else _below_diagonal(found)
        step.add_broadcast(step.args[0], where(depth >= int(unit), found, 0), core=2)


# It reads one triangle, and with `unit` takes the diagonal for ones. A zero there gives infinities, and no error.
# Each matrix of the result is in Fortran's order, as SciPy's are.
solve_triangular = Operation(
    "solve_triangular",
    Signature(Takes.ARRAY, Takes.ARRAY, attributes="upper unit", requires=_are_matrices),
    _infer_triangular,
    _run_triangular,
    has_run_time_dims,
    axes=_solution_axes,
    gradient=_triangular_gradient,
)


def _infer_lstsq(a: ArrayType, b: ArrayType, rcond: ScalarType) -> TupleType:
    _agreed(a.shape[0], b.shape[0], LinAlgError, "the right-hand side must have as many rows as the matrix")
    (m, n), real = a.shape, _real(a.dtype)
    singular = array_type(real, [None if m is None or n is None else min(m, n)])
    residuals = array_type(real, [0 if m is not None and n is not None and m <= n else None])
    return TupleType((array_type(a.dtype, (n, *b.shape[1:])), residuals, ScalarType(np.dtype(np.int32)), singular))


lstsq = Operation(
    "lstsq",
    Signature(
        Takes.ARRAY,
        Takes.ARRAY,
        Takes.FLOAT,
        requires=lambda a, b, rcond: _are_double_matrices(a, b) and a.ndim == 2 and b.ndim <= 2,
    ),
    _infer_lstsq,
    np.linalg.lstsq,
    always,
)


# Determinants


@from_result
def _det_gradient(step: BackwardStep, g: Term) -> None:
    _add_log_det_gradient(step, g * step.value(step.node).conj())


def _infer_det(a: ArrayType) -> Numeric:
    _side(a)
    return _for_each_matrix(a.dtype, (), a)


det = Operation(
    "det",
    Signature(Takes.ARRAY, requires=_are_double_matrices),
    _infer_det,
    np.linalg.det,
    has_run_time_dims,
    axes=lambda a: a[:-2],
    gradient=_det_gradient,
)


@from_result
def _slogdet_gradient(step: BackwardStep, g: Term) -> None:
    by_sign, by_logarithm = (g.along(g.ndim - 1, position).operand() for position in range(2))
    if g.dtype.kind == "c":  # The sign turns with the imaginary part of the logarithm.
        turn = by_sign * step.value(step.node).along(g.ndim - 1, 0).operand().conj()
        by_logarithm = (turn - turn.real) + by_logarithm.real
    _add_log_det_gradient(step, by_logarithm)


# The last axis of its result holds the sign, and then the logarithm of the magnitude.
slogdet = Operation(
    "slogdet",
    Signature(Takes.ARRAY, requires=_are_double_matrices),
    lambda a: array_type(a.dtype, (*_infer_det(a).shape, 2)),
    lambda a: np.ascontiguousarray(np.stack(np.linalg.slogdet(a), -1)),
    has_run_time_dims,
    axes=lambda a: (*a[:-2], UNNAMED),
    gradient=_slogdet_gradient,
)


# Factors. Each reads only the lower triangle, or the upper.


def _infer_cholesky(a: ArrayType, *, upper: bool, fortran: bool = False, clean: bool = True) -> Numeric:
    shape = (_side(a),) * 2
    return array_type(a.dtype, shape, (1, 0)) if fortran else _for_each_matrix(a.dtype, shape, a)


def _run_cholesky(a: Any, *, upper: bool, fortran: bool = False, clean: bool = True) -> Any:
    factor = np.linalg.cholesky(a, upper=upper)
    if not clean:
        below = np.tri(a.shape[-1], k=-1, dtype=bool)
        np.copyto(factor, a, where=below if upper else below.T)
    return np.asfortranarray(factor) if fortran else factor


@from_result
def _cholesky_gradient(step: BackwardStep, g: Term) -> None:
    def as_lower(x: Term) -> Term:
        return _swapped(x) if step.attrs["upper"] else x

    def with_half_diagonal(x: Term) -> Term:
        return where(depth > 0, x, where(depth == 0, x * 0.5, 0))

    def solved(x: Term) -> Term:
        return step.builder.emit(solve_triangular, above, x, upper=True, unit=False)

    g, depth = as_lower(g), _below_diagonal(g)
    above = _hermitian(where(depth >= 0, as_lower(step.value(step.node)), 0))
    half = solved(_hermitian(solved(with_half_diagonal(above @ where(depth >= 0, g, 0)))))
    found = with_half_diagonal(half + _hermitian(half))
    step.add(step.args[0], as_lower(found if step.attrs.get("clean", True) else where(depth >= 0, found, g)))


# SciPy's factors are in Fortran's order, and unless `clean`, their other triangle is the operand's.
cholesky = Operation(
    "cholesky",
    Signature(
        Takes.ARRAY,
        attributes="upper",
        optional="fortran clean",
        requires=lambda a, fortran=False, **attrs: _are_double_matrices(a) and (a.ndim == 2 or not fortran),
    ),
    _infer_cholesky,
    _run_cholesky,
    always,
    axes=same_axes,
    gradient=_cholesky_gradient,
)

eigvalsh = Operation(
    "eigvalsh",
    Signature(Takes.ARRAY, attributes="upper", requires=_are_double_matrices),
    lambda a, *, upper: _for_each_matrix(_real(a.dtype), (_side(a),), a),
    lambda a, *, upper: np.linalg.eigvalsh(a, "U" if upper else "L"),
    always,
    axes=lambda a, *, upper: a[:-1],
)

eigh = Operation(
    "eigh",
    eigvalsh.signature,
    lambda a, *, upper: TupleType((eigvalsh.infer(a, upper=upper), inv.infer(a))),
    lambda a, *, upper: tuple(np.linalg.eigh(a, "U" if upper else "L")),
    always,
)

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
from anfray.ops.backward import BackwardStep, all_zero, from_result, scaled, silenced
from anfray.ops.linalg import as_column, as_row, hermitian, product_of_adjoint, swapped
from anfray.ops.shapes import alike, broadcast, broadcast_axes, has_run_time_dims, same_axes

TIED = 4 * float(np.finfo(float).eps)  # Eigenvalues this close, as a share of their sum, count as equal.
_BLOCK = 64  # Columns of a Cholesky factor.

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


def below_diagonal(x: Term) -> Term:
    """How far each position of a square matrix is."""
    positions = x.builder.iota(x.dim(-1))
    return positions.along(1, None) - positions


def _unless_dropped(found: Term, g: Term) -> Term:
    """A matrix of the stack whose result has no adjoint has no say."""
    return silenced(found, all_zero(g, [g.ndim - 2, g.ndim - 1]))


def _solution_gradient(step: BackwardStep, g: Term, solved: Callable[[Term, Term], Term]) -> Term | None:
    """Gives the adjoint that the matrix would have if all of it were read, if that is wanted."""
    a, b = step.args
    is_vector = step.builder.term(b).ndim == 1

    def as_columns(x: Term) -> Term:
        return x.along(x.ndim, None) if is_vector else x

    back = silenced(solved(hermitian(step.value(a)), as_columns(g)), all_zero(as_columns(g), [g.ndim - 2 + is_vector]))
    if step.wants(b):
        step.add_broadcast(b, back.along(back.ndim - 1, 0) if is_vector else back, core=2 - is_vector)
    if not step.wants(a):
        return None
    rows = hermitian(as_columns(step.value(step.node)))
    return -(scaled(back, rows) if is_vector else product_of_adjoint(step, back, rows, (True, False)))


def _with_two_axes(x: Term) -> Term:
    """A number for each matrix, so that it broadcasts against them."""
    return x.view([*[slice(None)] * x.ndim, None, None]) if x.ndim else x.operand()


def _add_log_det_gradient(step: BackwardStep, g: Term, logarithm: Term) -> None:
    """`g` is the adjoint of the determinant's logarithm."""
    (a,) = step.args
    scale = _with_two_axes(g)
    matrices = step.value(a)
    # One that was dropped may be singular.
    is_dropped = ~_with_two_axes(step.has_say().reduce("logical_or", [g.ndim])) & ~np.isfinite(
        _with_two_axes(logarithm)
    )
    invertible = where(is_dropped, (below_diagonal(matrices) == 0).astype(matrices.dtype), matrices)
    step.add(a, scaled(scale, hermitian(step.builder.emit(inv, invertible))))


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
    inverse = hermitian(step.value(step.node))
    step.add(step.args[0], _unless_dropped(-(inverse @ g @ inverse), g))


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
        depth = -below_diagonal(found) if upper else below_diagonal(found)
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


def _lstsq_gradient(step: BackwardStep) -> None:
    """The rank is taken to stay as it is."""
    builder, (a, b, rcond) = step.builder, step.args
    by_solution, by_residuals, _, by_singular = map(step.take, step.results)
    is_vector, matrix = builder.term(b).ndim == 1, step.value(a)

    def as_columns(x: Term) -> Term:
        return as_column(x) if is_vector else x

    def fitted(basis: Term, sides: Term) -> Term:
        return builder.several(lstsq, basis, sides, step.unchanged(rcond))[0]

    def add_to_sides(g: Term) -> None:
        step.add(b, g.along(1, 0) if is_vector else g)

    x = as_columns(step.value(step.results[0]))
    misfit = as_columns(step.value(b)) - matrix @ x
    if by_solution is not None:
        g = as_columns(by_solution)
        back = fitted(hermitian(matrix), g)
        add_to_sides(back)
        if step.wants(a):
            outside = fitted(hermitian(matrix), x) @ hermitian(g - hermitian(matrix) @ back)
            step.add(a, misfit @ hermitian(fitted(matrix, back)) - back @ hermitian(x) + outside)
    if by_residuals is not None:  # There is one for each column, or none at all.
        zeros = builder.full(by_residuals.dtype.type(0), [x.dim(1)])
        back = 2 * misfit * builder.emit("concatenate", by_residuals, zeros, axis=0)[: x.dim(1)]
        add_to_sides(back)
        step.add(a, -(back @ hermitian(x)))
    if by_singular is not None:
        singular = step.value(step.results[3])
        vectors = builder.several(eigh, hermitian(matrix) @ matrix, upper=False)[1][:, ::-1][:, : singular.dim(0)]
        step.add(a, (matrix @ vectors * scaled(by_singular, 1 / singular)) @ hermitian(vectors))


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
    gradient=_lstsq_gradient,
)


# Determinants


@from_result
def _det_gradient(step: BackwardStep, g: Term) -> None:
    b, matrices, value = step.builder, step.value(step.args[0]), step.value(step.node)
    is_singular, identity = _with_two_axes(value == 0), (below_diagonal(matrices) == 0).astype(matrices.dtype)
    usual = _with_two_axes(value) * swapped(b.emit(inv, where(is_singular, identity, matrices)))

    def by_minors() -> Term:
        """A cofactor is the determinant of the matrix with a row replaced by one of the identity's."""
        found, count = usual.snapshot(), matrices.dim(-1)

        def fill(row: Term) -> None:
            is_replaced = as_column(b.iota(count) == row)
            replaced = where(is_replaced, as_row(identity), matrices.along(matrices.ndim - 2, None))
            found.along(matrices.ndim - 2, row).assign(b.emit(det, replaced))

        step.count_down(count, fill)
        return found

    cofactors = step.replaced_if(is_singular.reduce("logical_or"), usual, by_minors)
    step.add(step.args[0], scaled(_with_two_axes(g), cofactors.conj()))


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
    _add_log_det_gradient(step, by_logarithm, step.value(step.node).along(g.ndim - 1, 1).operand())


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


def _unfactored(lower: Term, g: Term) -> Term:
    """The adjoint of a matrix's lower triangle, from its Cholesky factor's. The other triangles are not read."""

    def with_half_diagonal(x: Term) -> Term:
        return where(depth > 0, x, where(depth == 0, x * 0.5, 0))

    def solved(x: Term) -> Term:
        return g.builder.emit(solve_triangular, above, x, upper=True, unit=False)

    depth = below_diagonal(g)
    above = hermitian(where(depth >= 0, lower, 0))
    half = solved(hermitian(solved(with_half_diagonal(above @ where(depth >= 0, g, 0)))))
    return with_half_diagonal(half + hermitian(half))


def _unfactored_by_blocks(step: BackwardStep, lower: Term, g: Term) -> Term:
    """The same in a sixth of the arithmetic, by undoing the factorisation one block of columns at a time."""
    found, side = g.snapshot(range(g.ndim)), g.dim(-1)

    def parts(x: Term, start: Term) -> list[Term]:
        """The diagonal block, and what is left of it, below it, and left of that."""
        own, before, after = slice(start, start + _BLOCK), slice(start), slice(start + _BLOCK, None)
        places = (own, own), (own, before), (after, own), (after, before)
        return [x.view([*[slice(None)] * (x.ndim - 2), *place]) for place in places]

    def undo(block: Term) -> None:
        diagonal, left, below, corner = parts(lower, block * _BLOCK)
        by_diagonal, by_left, by_below, by_corner = parts(found, block * _BLOCK)
        pulled = g.builder.emit(solve_triangular, hermitian(diagonal), hermitian(by_below), upper=True, unit=False)
        by_below.assign(hermitian(pulled))
        by_corner.assign(by_corner - by_below @ left)
        own = _unfactored(diagonal, by_diagonal - pulled @ below)
        by_diagonal.assign(own)
        by_left.assign(by_left - pulled @ corner - (own + hermitian(own)) @ left)

    step.count_down(step.builder.emit("py_floordiv", side + _BLOCK - 1, _BLOCK), undo)
    return where(below_diagonal(g) >= 0, found, 0)


@from_result
def _cholesky_gradient(step: BackwardStep, g: Term) -> None:
    def as_lower(x: Term) -> Term:
        return swapped(x) if step.attrs["upper"] else x

    g, lower, side = as_lower(g), as_lower(step.value(step.node)), g.type.shape[-1]
    found = _unfactored(lower, g) if side is not None and side <= 2 * _BLOCK else _unfactored_by_blocks(step, lower, g)
    found = _unless_dropped(found, g)
    step.add(
        step.args[0], as_lower(found if step.attrs.get("clean", True) else where(below_diagonal(g) >= 0, found, g))
    )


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


def _add_in_eigenbasis(step: BackwardStep, left: Term, vectors: Term) -> None:
    """Add `left @ vectors.H`, folded onto the triangle that was read."""
    whole = _unless_dropped(left @ hermitian(vectors), left)
    depth = -below_diagonal(whole) if step.attrs["upper"] else below_diagonal(whole)
    folded = whole + hermitian(whole)
    step.add(step.args[0], where(depth > 0, folded, where(depth == 0, folded * 0.5, 0)))


@from_result
def _eigvalsh_gradient(step: BackwardStep, g: Term) -> None:
    vectors = step.builder.several(eigh, step.value(step.args[0]), **step.attrs)[1]
    _add_in_eigenbasis(step, scaled(as_row(g), vectors), vectors)


def _eigh_gradient(step: BackwardStep) -> None:
    by_values, by_vectors = map(step.take, step.results)
    vectors = step.value(step.results[1])
    left = None if by_values is None else scaled(as_row(by_values), vectors)
    if by_vectors is not None:
        values, last = step.value(step.results[0]), vectors.ndim - 1
        gaps, is_own = as_row(values) - as_column(values), below_diagonal(vectors) == 0
        # The vectors of eigenvalues that only rounding tells apart have no derivative, and dividing would give noise.
        rounding = as_column(abs(values).reduce("add", [last - 1], keepdims=True)) * TIED
        is_tied = (abs(gaps) <= rounding) & ~is_own
        pulls = hermitian(vectors) @ by_vectors
        has_say = step.has_say(step.results[1]).reduce("logical_or", [last - 1], keepdims=True)
        turns = where(is_tied | is_own, 0, pulls) / where(is_tied | is_own, 1, gaps)
        turned = vectors @ where(is_tied & has_say, np.nan, turns)
        if vectors.dtype.kind == "c":
            turned = turned + _phase_correction(vectors, by_vectors, gaps, is_tied | is_own, step.attrs["upper"])
        turned = silenced(turned, ~has_say)
        left = turned if left is None else left + turned
    if left is not None:
        _add_in_eigenbasis(step, left, vectors)


def _phase_correction(vectors: Term, g: Term, gaps: Term, is_close: Term, upper: bool) -> Term:
    """LAPACK turns each complex vector so that its first element is real, or with `upper` its last."""
    axis = vectors.ndim - 2
    pinned = vectors.along(axis, slice(-1, None) if upper else slice(1))
    spin = (vectors.conj() * g).imag.reduce("add", [axis], keepdims=True)
    # A function that no phase can change has a spin of rounding error, even where the pinned element is zero.
    pull = where(pinned == 0, 0, -1j * spin / where(pinned == 0, 1, pinned))
    return vectors @ (where(is_close, 0, hermitian(pinned) * pull) / where(is_close, 1, gaps))


eigvalsh = Operation(
    "eigvalsh",
    Signature(Takes.ARRAY, attributes="upper", requires=_are_double_matrices),
    lambda a, *, upper: _for_each_matrix(_real(a.dtype), (_side(a),), a),
    lambda a, *, upper: np.linalg.eigvalsh(a, "U" if upper else "L"),
    always,
    axes=lambda a, *, upper: a[:-1],
    gradient=_eigvalsh_gradient,
)

eigh = Operation(
    "eigh",
    eigvalsh.signature,
    lambda a, *, upper: TupleType((eigvalsh.infer(a, upper=upper), inv.infer(a))),
    lambda a, *, upper: tuple(np.linalg.eigh(a, "U" if upper else "L")),
    always,
    gradient=_eigh_gradient,
)

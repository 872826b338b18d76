"""Matrix products."""

from __future__ import annotations

from typing import Any

import numpy as np

from anfray.ir.dimensions import Names
from anfray.ir.operation import Operation, Signature, Takes
from anfray.ir.terms import Term
from anfray.ir.types import ArrayType, Numeric, ScalarType, array_type
from anfray.ops.backward import BackwardStep, from_result
from anfray.ops.shapes import alike, broadcast, broadcast_axes, has_run_time_dims


def _infer_matmul(a: ArrayType, b: ArrayType) -> Numeric:
    left, right = a.shape[-1], b.shape[-2 if b.ndim > 1 else 0]
    if None not in (left, right) and left != right:
        raise ValueError(
            f"matmul: Input operand 1 has a mismatch in its core dimension 0 (size {right} is different from {left})"
        )
    shape = (*broadcast(a.shape[:-2], b.shape[:-2]), *a.shape[-2:-1], *(b.shape[-1:] if b.ndim > 1 else ()))
    return array_type(a.dtype, shape) if shape else ScalarType(a.dtype)


def _matmul_axes(a: Names, b: Names) -> Names:
    return (*broadcast_axes(a[:-2], b[:-2]), *a[-2:-1], *(b[-1:] if len(b) > 1 else ()))


@from_result
def _matmul_gradient(step: BackwardStep, g: Term) -> None:
    a, b = step.args
    rows, columns = (step.builder.term(operand).ndim > 1 for operand in step.args)

    def swapped(x: Term) -> Term:
        return x.transpose([*range(x.ndim - 2), x.ndim - 1, x.ndim - 2])

    def as_column(x: Term) -> Term:
        return x.along(x.ndim, None) if x.ndim else x

    def as_row(x: Term) -> Term:
        return x.along(x.ndim - 1, None)

    def times_vector(matrix: Term, vector: Term) -> Any:
        return matrix @ vector if vector.ndim == 1 else (matrix @ as_column(vector)).along(vector.ndim, 0)

    if step.wants(a):
        other = step.value(b).conj()
        found = as_column(g) * other if not columns else g @ swapped(other) if rows else times_vector(other, g)
        step.add_broadcast(a, found, core=1 + rows)
    if step.wants(b):
        other = step.value(a).conj()
        if not rows:
            found = as_column(other) * as_row(g) if columns else other * g
        else:
            found = swapped(other) @ g if columns else times_vector(swapped(other), g)
        step.add_broadcast(b, found, core=1 + columns)


matmul = Operation(
    "matmul",
    Signature(Takes.ARRAY, Takes.ARRAY, requires=alike),
    _infer_matmul,
    lambda a, b: np.matmul(a, b, order="C"),
    has_run_time_dims,
    axes=_matmul_axes,
    gradient=_matmul_gradient,
)

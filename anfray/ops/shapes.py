"""The rules about shapes and dtypes that several families share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from anfray.ir.dimensions import UNNAMED, Name, Names
from anfray.ir.types import ArrayType, Dim, Numeric, Shape


def describe(shape: Shape) -> str:
    return "(" + ",".join("?" if dim is None else str(dim) for dim in shape) + ("," if len(shape) == 1 else "") + ")"


def _columns(shapes: Sequence[Shape]) -> list[list[Dim]]:
    """For each axis of the broadcast, the dimensions that are not 1."""
    ndim = max(map(len, shapes), default=0)
    return [[shape[axis] for shape in shapes if len(shape) >= -axis and shape[axis] != 1] for axis in range(-ndim, 0)]


def broadcast(*shapes: Shape) -> Shape:
    result: list[Dim] = []
    for column in _columns(shapes):
        known = {dim for dim in column if dim is not None}
        if len(known) > 1:
            raise ValueError(f"operands could not be broadcast together with shapes {' '.join(map(describe, shapes))}")
        result.append(known.pop() if known else None if column else 1)
    return tuple(result)


def broadcast_may_fail(*shapes: Shape) -> bool:
    return any(len(column) > 1 and None in column for column in _columns(shapes))


def check_fits(source: Shape, destination: Shape) -> None:
    """Raise unless `source` may broadcast to exactly `destination`."""
    aligned = zip(reversed(source), reversed(destination), strict=False)
    if len(source) > len(destination) or any(a not in (None, 1, b) and b is not None for a, b in aligned):
        raise ValueError(
            f"could not broadcast input array from shape {describe(source)} into shape {describe(destination)}"
        )


def fit_may_fail(source: Shape, destination: Shape) -> bool:
    return any(a != 1 and None in (a, b) for a, b in zip(reversed(source), reversed(destination), strict=False))


def has_run_time_dims(*operands: Numeric, **attrs: Any) -> bool:
    return any(None in operand.shape for operand in operands)


def alike(*operands: Numeric, **attrs: Any) -> bool:
    return len({operand.dtype for operand in operands}) == 1


def has_axis(array: ArrayType, *, axis: int) -> bool:
    return axis < array.ndim


def is_order(order: Sequence[int], ndim: int) -> bool:
    return sorted(order) == list(range(ndim))


def same_axes(array: Names, *others: Any, **attrs: Any) -> Names:
    return array


def broadcast_axes(*operands: Names | Name, **attrs: Any) -> Names:
    shapes = [operand for operand in operands if isinstance(operand, tuple)]
    ndim = max(map(len, shapes))
    return tuple(UNNAMED.union(*(shape[axis] for shape in shapes if len(shape) >= -axis)) for axis in range(-ndim, 0))


def given_axes(*operands: Any, shape: Shape, **attrs: Any) -> Names:
    """For an operation whose last operands are the run-time dimensions of its `shape`."""
    given = iter(operands[len(operands) - shape.count(None) :])
    return tuple(next(given) if dim is None else UNNAMED for dim in shape)

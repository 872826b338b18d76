"""What every operation declares, and the shape rules that they share."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any

from anfray.ir.primitive import Primitive
from anfray.ir.types import Dim, Numeric, Shape, Type
from anfray.ops.scalar import ScalarForm


class _RunTime(Enum):
    RUN_TIME = "?"

    def __repr__(self) -> str:
        return "?"


RUN_TIME = _RunTime.RUN_TIME
Int = int | _RunTime


class Role(Enum):
    COMPUTE = "compute"  # Reads its array arguments. An array result is fresh.
    VIEW = "view"  # The result may share the memory of argument 0.
    SHAPE = "shape"  # Reads only the dimensions of argument 0.
    WRITE = "write"  # Writes argument 0, reads the rest, and has no result.
    LIBRARY = "library"  # Calls Python. Its attributes say what it writes and aliases.
    HOST = "host"  # Acts in the caller's process, in program order.


def never(*args: Any, **attrs: Any) -> bool:
    return False


def always(*args: Any, **attrs: Any) -> bool:
    return True


@dataclass(frozen=True, eq=False, repr=False)
class Operation(Primitive):
    # Each is called with the arguments (or their types), then the attributes as keywords.
    infer: Callable[..., Type]  # Raises the program's own exception if the types make it certain.
    run: Callable[..., Any]  # The meaning: constant folder, reference backend and test oracle.
    may_raise: Callable[..., bool] = never
    role: Role = Role.COMPUTE
    scalar: ScalarForm | None = None  # For operations on scalars, and those that treat each element alike.


def fill(template: Iterable[Any], values: Iterable[int]) -> tuple[Any, ...]:
    """A shape or an index, with its run-time entries taken from `values`."""
    remaining = iter(values)
    return tuple(next(remaining) if entry is None or entry is RUN_TIME else entry for entry in template)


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

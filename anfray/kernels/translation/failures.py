"""The steps that raise."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from anfray import ops
from anfray.api.errors import UserRaise
from anfray.ir.conventions import MAX_DETAILS
from anfray.ir.types import ScalarType
from anfray.kernels.arrays import Element
from anfray.kernels.builder import LoopBuilder
from anfray.kernels.translation.lowerings import OperationUse, lowers
from anfray.ops.scalar import Message
from anfray.vm.sunk import Step


@dataclass(frozen=True)
class _Raise:
    """Builds the error of a `fail` step."""

    action: int
    types: tuple[Any, ...]

    def __call__(self, *details: Any) -> UserRaise:
        parts = iter(details)

        def value(declared: ScalarType) -> Any:
            return declared.cls(complex(next(parts), next(parts)) if declared.dtype.kind == "c" else next(parts))

        return UserRaise(self.action, tuple(map(value, self.types)))


def _fits_in_a_check(use: OperationUse) -> bool:
    is_scalars = all(isinstance(type_, ScalarType) for type_ in use.args)
    return is_scalars and use.is_computable and len(use.args) + use.complexes <= MAX_DETAILS


@lowers(ops.host.fail, when=_fits_in_a_check)
def lower_fail(b: LoopBuilder, step: Step, *values: Element, action: int) -> None:
    b.check(b.true, _Raise(action, tuple(arg.type for arg in step.args)), *(part for value in values for part in value))


@lowers(ops.host.check)
def lower_check(b: LoopBuilder, step: Step, holds: Element, *details: Element, error: Any, message: str) -> None:
    b.check(b.not_(*holds), Message(error, message), *(value for (value,) in details))

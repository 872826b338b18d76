"""The lowering of each operation. A step that has none becomes a callback to the operation's NumPy meaning.

A lowering takes the builder, the step, its arguments and its attributes, and returns its result, if it has one.
Operations with a scalar form share one, and so do routines.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

from anfray.ir.operation import Operation, always
from anfray.ir.types import ArrayType, ScalarType, Type
from anfray.ops.reductions import COMBINERS

Lowering: TypeAlias = Callable[..., Any]
L = TypeVar("L", bound=Lowering)


class OperationUse(NamedTuple):
    """One use of an operation, of which a lowering may cover only some."""

    op: Operation
    args: Sequence[Type]
    result: Type
    attrs: Mapping[str, Any]

    @property
    def complexes(self) -> int:
        return sum(isinstance(type_, ScalarType | ArrayType) and type_.dtype.kind == "c" for type_ in self.args)

    @property
    def is_computable(self) -> bool:
        """The loop IR can move a float16, but has no arithmetic for it."""
        return not any(isinstance(t, ScalarType | ArrayType) and t.dtype.char == "e" for t in (*self.args, self.result))


def on_reals(use: OperationUse) -> bool:
    return use.is_computable and not use.complexes


def when_combinable(use: OperationUse) -> bool:
    combine = use.attrs["combine"]
    return combine is None or (use.is_computable and combine in (("add",) if use.complexes else COMBINERS))


def has_scalar_form(use: OperationUse) -> bool:
    form = use.op.scalar
    return form is not None and (form.only_moves or (use.is_computable and bool(form.complex or not use.complexes)))


# The first that suits a use and a backend is taken.
LOWERINGS: dict[Operation, list[tuple[Lowering, Callable[[OperationUse], bool], str | None]]] = {}


def lowers(
    *ops: Operation, when: Callable[[OperationUse], bool] = always, needs: str | None = None
) -> Callable[[L], L]:
    def register(lowering: L) -> L:
        for op in ops:
            LOWERINGS.setdefault(op, []).append((lowering, when, needs))
        return lowering

    return register

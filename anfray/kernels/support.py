"""Which steps have a lowering. The others become callbacks to their NumPy meaning."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from anfray.ir.types import ArrayType, ScalarType, Type
from anfray.kernels.loop_ir import MAX_DETAILS
from anfray.ops import Operation, Role, arrays, host, reductions, views

_MOVES = frozenset(
    (
        *(arrays.empty, arrays.full, arrays.copy, arrays.iota, arrays.pack, arrays.concatenate, arrays.gather),
        *(arrays.nonzero, views.item, views.set_item, views.assign, views.dim, host.check),
    )
)


def has_machine_form(op: Operation, args: Sequence[Type], result: Type, attrs: Mapping[str, Any]) -> bool:
    if op in _MOVES or op.role is Role.VIEW or (op is arrays.scatter and attrs["combine"] is None):
        return True
    dtypes = [type_.dtype for type_ in args if isinstance(type_, ScalarType | ArrayType)]
    complexes = sum(dtype.kind == "c" for dtype in dtypes)
    if op.scalar is not None and op.scalar.only_moves:
        return True
    if any(isinstance(type_, ScalarType | ArrayType) and type_.dtype.char == "e" for type_ in (*args, result)):
        return False
    if op.scalar is not None:
        return not complexes or op.scalar.complex is not None
    if op is host.fail:
        return all(isinstance(type_, ScalarType) for type_ in args) and len(args) + complexes <= MAX_DETAILS
    if op in (reductions.reduce, reductions.scan, arrays.scatter):
        return attrs["combine"] in (("add",) if complexes else reductions.COMBINERS)
    if op in (reductions.arg_reduce, reductions.sort, reductions.argsort):
        return not complexes
    return op is reductions.matmul

"""Rough costs, in additions of one element. They only decide what is worth overlapping."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from anfray.ir.nodes import Apply, GraphKind, callees, is_call, reachable
from anfray.ir.operation import Operation, Role
from anfray.ir.types import ArrayType, ObjectType, TupleType, Type
from anfray.ops import linalg, views
from anfray.passes.families import operation_of

LONG = 1 << 17  # About as long as a request to another device takes.
_CHEAP = (
    "add subtract multiply negative absolute square maximum minimum where cast copy full empty iota assign reduce "
    "concatenate equal not_equal less less_equal greater greater_equal isnan bitwise_and bitwise_or invert"
)
_DEAR = 4  # Any other operation, for each element.


def elements_or_many(type_: ArrayType) -> int:
    return 8 * LONG if type_.size is None else type_.size


def work_of(
    op: Operation, args: Sequence[Type], result: Type, elements: Callable[[ArrayType], int] = elements_or_many
) -> int:
    types = [*args, *(result.items if isinstance(result, TupleType) else [result])]
    if op.role in (Role.VIEW, Role.SHAPE, Role.HOST) or op in (views.item, views.set_item):
        return 0
    sizes = [elements(each) for each in types if isinstance(each, ArrayType)]
    if op is linalg.matmul and len(sizes) == 3:
        return max(*sizes, math.isqrt(math.prod(sizes)) // 4)
    if op.role is Role.LIBRARY and sizes and any(isinstance(each, ObjectType) for each in types):
        return max(LONG, *sizes)  # The object may be a large matrix.
    return max(sizes, default=0) * (1 if op.name in _CHEAP.split() else _DEAR)


def work_at(node: Apply) -> int:
    if (op := operation_of(node)) is not None:
        return work_of(op, [arg.type for arg in node.args], node.type)
    return 8 * LONG if is_call(node) and node.device is not None and _may_be_long(node) else 0


def _may_be_long(call: Apply) -> bool:
    graphs = [found for callee in callees(call) for found in reachable(callee)]
    operations = (node for graph in graphs for node in graph.body if operation_of(node))
    return any(graph.kind is not GraphKind.ARM for graph in graphs) or sum(map(work_at, operations)) >= LONG

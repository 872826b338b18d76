"""Finds where code for arrays of any size could give a copy for NumPy's view, or the other way round.

An operand that is broadcast along an axis has no say in the order of the result's axes. With run-time sizes that is not
known, and the order decides whether `reshape` gives a view.
"""

from __future__ import annotations

from anfray.errors import CompileError
from anfray.ir.nodes import Apply, Graph, Memory, reachable
from anfray.ir.types import ArrayType
from anfray.ops import Role, views
from anfray.passes.families import operation_of


def refuse_doubtful_reshapes(root: Graph) -> None:
    """Alias classes must be known. A call that is refused here is compiled again for its own sizes."""
    applies = [node for graph in reachable(root) for node in graph.body]
    reshapes = [node for node in applies if node.primitive is views.reshape and node.memory and node.memory.written]
    doubtful = _of_doubtful_order(applies) if reshapes else set()
    for node in reshapes:
        if node.memory in doubtful and _has_axes(node.args[0].type):
            raise CompileError(
                "whether this reshape gives a view depends on the sizes, and its array is written",
                "apply np.ascontiguousarray() to the array where it is computed",
                node.location,
            )


def _has_axes(type_: object) -> bool:
    return isinstance(type_, ArrayType) and type_.ndim > 1


def _of_doubtful_order(applies: list[Apply]) -> set[Memory | None]:
    maps = [
        node
        for node in applies
        if (op := operation_of(node)) and op.role is Role.COMPUTE and op.scalar and _has_axes(node.type)
    ]
    doubtful = {node.memory for node in maps if _may_be_outvoted(node)}
    while more := {node.memory for node in maps if any(arg.memory in doubtful for arg in node.args)} - doubtful:
        doubtful |= more
    return doubtful


def _may_be_outvoted(node: Apply) -> bool:
    arrays = [arg.type for arg in node.args if isinstance(arg.type, ArrayType)]
    return len(arrays) > 1 and any(list(each.order) != sorted(each.order) for each in arrays)

"""Computes repeated array work once, where no write comes between and nobody could tell the results apart."""

from __future__ import annotations

from collections.abc import Hashable, Iterator

from anfray.ir.manager import Manager
from anfray.ir.nodes import AliasClass, Apply, Constant, Graph, Node, constant_key
from anfray.ir.operation import Role
from anfray.ir.primitive import LOAD, MAKE_TUPLE
from anfray.ir.types import TupleType
from anfray.ops import arrays, host, views
from anfray.passes.families import operation_of
from anfray.passes.tokens import state_equivalent


def share_repeated_work(root: Graph) -> None:
    manager = Manager(root)
    escaping = set(_seen_by_python(manager))
    replacements: dict[Node, Apply] = {}

    def operand(node: Node) -> Hashable:
        if isinstance(node, Constant):
            return constant_key(node)
        source = node.inputs[1] if isinstance(node, Apply) and node.primitive is LOAD else node
        return replacements.get(source, source)

    for graph in manager.graphs:
        seen: dict[Hashable, Apply] = {}
        for node in graph.body:
            if not _can_share(node, escaping):
                continue
            key = (node.primitive, tuple(map(operand, node.args)), tuple(node.attrs.items()), node.target, node.type)
            earlier = seen.get(key)
            if earlier is not None and state_equivalent(earlier, node):
                replacements[node] = earlier
                earlier.absorb(node)
            else:
                seen[key] = node
    for repeat, first in replacements.items():
        manager.redirect(repeat, first)
    for graph in manager.graphs if replacements else ():
        graph.body = [node for node in graph.body if node not in replacements]


def _can_share(node: Apply, escaping: set[AliasClass | None]) -> bool:
    op = operation_of(node)
    if op is None or op.role not in (Role.COMPUTE, Role.VIEW) or op is arrays.empty or isinstance(node.type, TupleType):
        return False
    if op.role is Role.VIEW:
        return op is not views.reshape or getattr(node.args[0].type, "c_contiguous", False)  # Else it may copy.
    return node.memory is None or not (node.memory.written or node.memory in escaping)


def _seen_by_python(manager: Manager) -> Iterator[AliasClass | None]:
    """Python could write one of two arrays later, and expect the other to stay as it was."""
    for node in manager.applies():
        op = operation_of(node)
        if (op and op.role in (Role.HOST, Role.LIBRARY)) or op is host.fail or _is_result(node, manager.root):
            yield from (arg.memory for arg in node.args)


def _is_result(node: Apply, root: Graph) -> bool:
    return node.graph is root and node.primitive is MAKE_TUPLE

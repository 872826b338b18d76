"""Trying out a method of the user's that Python will run on copies, to make sure that the copies cannot show."""

from __future__ import annotations

from anfray.api.errors import Refusal
from anfray.boundary.structure import Cell, Function
from anfray.frontend.builder import Builder
from anfray.frontend.flow.control import Action, attempt
from anfray.frontend.flow.paths import path_here, subgraph, undo
from anfray.frontend.values.base import Ref
from anfray.frontend.values.queries import is_known, is_structure
from anfray.ir.nodes import Apply, Graph, GraphKind, Node, reachable
from anfray.ir.operation import Role


def require_no_effects(b: Builder, action: Action, what: str, *, on_a_device: bool) -> None:
    """Nothing of `action` is kept. On a device, Python would not see the caller's variables either."""
    take_back, before, outer_reads = undo(b), dict(b.heap.objects), b.heap.reads
    trial = b.graph = subgraph(b, "trial", GraphKind.ARM)
    reads = b.heap.reads = []
    try:
        paths = attempt(b, path_here(b), action)
    finally:
        b.heap.reads = outer_reads
        take_back()
    graphs = set(reachable(trial))
    changes = any(path.objects[key] is not contents for path in paths for key, contents in before.items())
    if changes or any(_has_effect(node, graphs) for graph in graphs for node in graph.body):
        raise Refusal(f"{what} changes something, but Python would run it on copies", "make it change nothing")
    if on_a_device and not all(_is_settled(b, ref) for ref in reads):
        raise Refusal(f"{what} reads a variable, but Python would run it on copies", "make it use its operands alone")


def _has_effect(node: Apply, graphs: set[Graph]) -> bool:
    def is_own(target: Node) -> bool:
        role = getattr(target.primitive, "role", None) if isinstance(target, Apply) else Role.VIEW
        return target.graph in graphs and role is not Role.VIEW

    role = getattr(node.primitive, "role", None)
    written = node.attrs["call"].writes if role is Role.LIBRARY else [0] * (role is Role.WRITE)
    return role is Role.HOST or not all(is_own(node.args[position]) for position in written)


def _is_settled(b: Builder, ref: Ref) -> bool:
    """Whether it is a variable whose value is compiled in."""
    if ref.cls is not Cell or ref.id in b.heap.objects:
        return False
    (value,) = b.heap.imported[ref.id].items
    return is_known(value) or is_structure(value, Function) or is_structure(value, property)

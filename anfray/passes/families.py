"""Facts that flow along calls."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Generic, TypeVar

from anfray.ir.nodes import Apply, Graph, callees, is_call
from anfray.ir.operation import Operation, Role

T = TypeVar("T", bound=Hashable)


class DisjointSets(Generic[T]):
    def __init__(self) -> None:
        self._parent: dict[T, T] = {}

    def find(self, item: T) -> T:
        root = item
        while root in self._parent:
            root = self._parent[root]
        while item in self._parent:
            self._parent[item], item = root, self._parent[item]
        return root

    def unite(self, first: T, second: T) -> None:
        first, second = self.find(first), self.find(second)
        if first != second:
            self._parent[second] = first


class CallGraph:
    """Graphs that end in one another, by a switch or a tail call, form a family: they give the same results."""

    def __init__(self, graphs: Sequence[Graph]) -> None:
        self.graphs = graphs
        self.calls = {node: callees(node) for graph in graphs for node in graph.body if is_call(node)}
        self._families = DisjointSets[Graph]()
        self._callers: dict[Graph, list[Graph]] = {graph: [] for graph in graphs}
        for call, entered in self.calls.items():
            for graph in entered:
                self._callers[graph].append(call.graph)
                self._families.unite(call.graph if is_tail(call) else entered[0], graph)

    def family(self, item: Graph | Apply) -> Graph:
        """The graph that stands for the family of a graph, or for the one that a call enters."""
        return self._families.find(item if isinstance(item, Graph) else self.calls[item][0])

    def gathered(self, own: dict[Graph, set[T]]) -> dict[Graph, set[T]]:
        """Each graph's own facts, with those of all that it may call."""
        facts = {graph: set(own.get(graph, ())) for graph in self.graphs}
        pending = list(self.graphs)
        while pending:
            graph = pending.pop()
            for caller in self._callers[graph]:
                if not facts[graph] <= facts[caller]:
                    facts[caller] |= facts[graph]
                    pending.append(caller)
        return facts


def is_tail(call: Apply) -> bool:
    return call.graph.output is call


def operation_of(node: Apply) -> Operation | None:
    primitive = node.primitive
    return primitive if isinstance(primitive, Operation) else None


def may_raise(node: Apply) -> bool:
    op = operation_of(node)
    return op is not None and op.may_raise(*(arg.type for arg in node.args), **node.attrs)


def is_visible(node: Apply) -> bool:
    """Whether the caller can see what it does."""
    op = operation_of(node)
    written = (node.args[position].memory for position in written_positions(node))
    return (op is not None and op.role is Role.HOST) or any(memory and memory.visible for memory in written)


def written_positions(node: Apply) -> Sequence[int]:
    """The arguments that an operation writes."""
    role = op.role if (op := operation_of(node)) else None
    return (0,) if role is Role.WRITE else node.attrs["call"].writes if role is Role.LIBRARY else ()

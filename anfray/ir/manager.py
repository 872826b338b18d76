"""The manager: who uses each node, and edits that take effect together."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from anfray.ir.nodes import Apply, Constant, Graph, Node, reachable
from anfray.ir.primitive import RETURN


@dataclass
class Transaction:
    manager: Manager
    edges: list[tuple[Apply, int, Node]] = field(default_factory=list)

    def set_edge(self, user: Apply, index: int, node: Node) -> None:
        """An apply that is new to its graph is listed just after the last of its inputs and its origin."""
        self.edges.append((user, index, node))

    def replace(self, old: Node, new: Node) -> None:
        """Rewrite the uses that exist now, so `new` may itself use `old`."""
        if isinstance(old, Apply) and old.primitive is RETURN:
            raise ValueError("a return node cannot be replaced")
        self.edges += [(user, index, new) for user, index in self.manager.users[old]]


class Manager:
    def __init__(self, root: Graph) -> None:
        self.root = root
        self.refresh()

    def refresh(self) -> None:
        self.graphs = reachable(self.root)
        self.users: dict[Node, list[tuple[Apply, int]]] = defaultdict(list)
        for graph in self.graphs:
            for user in (*graph.body, graph.return_):
                for index, node in enumerate(user.inputs):
                    if index or not isinstance(node, Constant):
                        self.users[node].append((user, index))

    def applies(self) -> Iterator[Apply]:
        return (node for graph in self.graphs for node in graph.body)

    def free_variables(self) -> dict[Graph, list[Node]]:
        """For each graph, the nodes of other graphs that it uses, itself or through the graphs that it names."""
        free: dict[Graph, set[Node]] = {graph: set() for graph in self.graphs}
        named: dict[Graph, set[Graph]] = {graph: set() for graph in self.graphs}
        for graph in self.graphs:
            for node in (item for user in graph.body for item in user.inputs):
                if isinstance(node, Constant):
                    if isinstance(node.value, Graph):
                        named[graph].add(node.value)
                elif node.graph is not graph:
                    free[graph].add(node)
        changed = True
        while changed:  # More than two rounds only where loops nest.
            changed = False
            for graph in reversed(self.graphs):
                before = len(free[graph])
                for other in named[graph]:
                    free[graph] |= {node for node in free[other] if node.graph is not graph}
                changed |= len(free[graph]) > before
        return {graph: sorted(nodes, key=lambda node: node.id) for graph, nodes in free.items()}

    @contextmanager
    def transaction(self) -> Iterator[Transaction]:
        """Queue edits, and commit them on the way out. Nodes that they leave unused are for dead-code removal."""
        transaction = Transaction(self)
        yield transaction
        if not transaction.edges:
            return
        for user, index, node in transaction.edges:
            user.set_inputs([*user.inputs[:index], node, *user.inputs[index + 1 :]])
        self._list_new_applies([node for _, _, node in transaction.edges])
        self.refresh()

    def _list_new_applies(self, candidates: list[Node]) -> None:
        listed = set(self.applies())
        after: dict[Node | Graph, list[Apply]] = defaultdict(list)
        position = {node: index for graph in self.graphs for index, node in enumerate(graph.body)}
        anchors: dict[Node, Node | Graph] = {}

        def place(node: Node) -> None:
            if not isinstance(node, Apply) or node in listed:
                return
            listed.add(node)
            for item in node.inputs:
                place(item)
            earlier = [
                anchors.get(item, item) for item in (*node.inputs, node.origin or node) if item.graph is node.graph
            ]
            anchors[node] = max((n for n in earlier if n in position), key=position.__getitem__, default=node.graph)
            after[anchors[node]].append(node)

        for candidate in candidates:
            place(candidate)
        for graph in {node.graph for node in anchors if node.graph}:
            graph.body = [*after[graph], *(item for node in graph.body for item in (node, *after.get(node, ())))]

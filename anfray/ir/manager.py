"""The manager: who uses each node. A pass that edits the graphs calls `refresh` before it asks again."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator

from anfray.ir.nodes import Apply, Constant, Graph, Node, reachable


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

    def redirect(self, old: Node, new: Node, where: Callable[[Apply], bool] = lambda user: True) -> None:
        """Rewrite the uses that there were at the last `refresh`, so `new` may itself use `old`."""
        for user, index in self.users[old]:
            if where(user):
                user.set_inputs([*user.inputs[:index], new, *user.inputs[index + 1 :]])

"""Where to put what stands for no forward operation, such as zeros and tapes, so that what could sink still can."""

from __future__ import annotations

from collections import Counter, defaultdict

from anfray.api.targets import Target
from anfray.ir.nodes import Apply, Graph, Node, reachable
from anfray.ir.operation import Role
from anfray.ir.types import ArrayType
from anfray.passes.families import operation_of


class AdjointDevices:
    def __init__(self, root: Graph, default: Target) -> None:
        self.default = default
        self._work: dict[Graph, Counter[Target]] = defaultdict(Counter)
        self._readers: dict[Node, Target | None] = {}
        for graph in reversed(reachable(root)):
            for node in graph.body:
                if (op := operation_of(node)) and op.role is not Role.SHAPE:
                    self._readers.update(dict.fromkeys(node.args, node.target))
                    if node.target or (op.role is Role.COMPUTE and isinstance(node.type, ArrayType)):
                        self._work[graph][node.target or default] += 1
            if graph.parent is not None:
                self._work[graph.parent] += self._work[graph]

    def around(self, graph: Graph) -> Target:
        """The busiest device in the graph, or else in the loop or branch around it."""
        while not self._work[graph] and graph.parent is not None and graph.parent.parent is not None:
            graph = graph.parent
        return (self._work[graph].most_common(1) or [(self.default, 0)])[0][0]

    def of(self, node: Node, graph: Graph) -> Target | None:
        """For the adjoint of a value, as it goes through control flow in `graph`."""
        if not isinstance(node.type, ArrayType):
            return None
        if node in self._readers:
            return self._readers[node]
        return node.target if isinstance(node, Apply) and operation_of(node) else self.around(graph)

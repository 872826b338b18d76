"""Closure conversion: free variables become leading parameters, bound by `partial`."""

from __future__ import annotations

from anfray.ir.manager import Manager
from anfray.ir.nodes import Constant, Graph, Node, Parameter
from anfray.ir.primitive import PARTIAL
from anfray.ir.types import FUNCTION


def convert_closures(root: Graph) -> None:
    free = Manager(root).free_variables()
    for graph, captured in free.items():
        own: dict[Node, Parameter] = {}
        for node in captured:
            own[node] = Parameter(node.type, graph, node.name if isinstance(node, Parameter) else "")
            own[node].memory = node.memory
        graph.parameters = [*own.values(), *graph.parameters]
        nodes, graph.body = graph.body, []
        for user in nodes:
            inputs: list[Node] = []
            for item in user.inputs:
                if isinstance(item, Constant) and isinstance(item.value, Graph) and free[item.value]:
                    bound = (own.get(node, node) for node in free[item.value])
                    item = graph.add([PARTIAL, item, *bound], FUNCTION, user.location)
                inputs.append(own.get(item, item))
            user.set_inputs(inputs)
            graph.body.append(user)

"""Partitioning from end to end: devices for all applies, in an order that keeps them together."""

from __future__ import annotations

from dataclasses import dataclass

from anfray.api.targets import Target
from anfray.ir.nodes import AliasClass, Apply, Constant, Graph, callees
from anfray.ir.primitive import DEPEND
from anfray.ir.types import NOTHING
from anfray.partition.homes import Situation, pin
from anfray.partition.ordering import reorder
from anfray.partition.regions import Regions


@dataclass
class Placement:
    homes: dict[AliasClass, Target]
    vm_graphs: list[Graph]  # The graphs whose control flow the VM runs. All others are sunk.
    unsunk: dict[Apply, str]  # Why no one device runs each of these calls.
    mesh: tuple[Target, ...] = ()  # The devices of its teams, once those are formed.


def place(root: Graph, situation: Situation, *, sink: bool) -> Placement:
    homes = pin(root, situation)
    regions = Regions(root, situation, homes, sink)
    graphs = regions.place()
    for graph in graphs:
        reorder(graph)
        if isinstance(call := graph.output, Apply) and call.primitive is None and call.device:
            # An External returns to the VM, so a sunk call is never a tail call.
            if not _may_return(call):
                graph.output = Constant(None, NOTHING)
                continue
            results = graph.unpack(call)
            for position, node in enumerate(results):
                node.device, node.memory = call.device, graph.result_memory[position]
            graph.give(results)
    return Placement(homes, graphs, regions.unsunk)


def _may_return(call: Apply) -> bool:
    seen, pending = set(), callees(call)
    while pending:
        graph = pending.pop()
        output = graph.output
        while isinstance(output, Apply) and output.primitive is DEPEND:
            output = output.inputs[1]
        if graph not in seen and isinstance(output, Apply):
            if output.primitive is not None:
                return True
            seen.add(graph)
            pending += callees(output)
    return False

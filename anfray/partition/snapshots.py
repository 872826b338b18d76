"""A loop or a recursion that only reads a written array, on a device that is not its home, is given a copy.

Otherwise each read would go to the home, and keep the region from sinking. Weights that an outer loop updates, and that
several devices work with in between, are the usual case.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from anfray.api.targets import Target
from anfray.ir.manager import Manager
from anfray.ir.nodes import AliasClass, Apply, Graph, GraphKind, Node, callee_nodes, reachable
from anfray.ir.primitive import LOAD
from anfray.ir.types import ArrayType, array_type
from anfray.ops import arrays, views
from anfray.passes.dead_arrays import maybe_dead_classes
from anfray.passes.families import CallGraph, operation_of, written_positions
from anfray.passes.tokens import state_given


def copy_of(array: Apply, memory: AliasClass, device: Target) -> Apply:
    assert isinstance(array.type, ArrayType)
    type_ = array_type(array.type.dtype, array.type.shape, array.type.order)
    copy = array.derive([arrays.copy, array], type_, order=type_.order)
    copy.memory, copy.device = memory, device
    return copy


def give_snapshots(manager: Manager, homes: dict[AliasClass, Target], values: Iterator[AliasClass]) -> None:
    """`values` gives new alias classes that are never written."""
    if len({node.device for node in manager.applies()}.union(homes.values()) - {None}) < 2:
        return
    calls = CallGraph(manager.graphs).calls
    entries = Counter(graph for entered in calls.values() for graph in entered)
    maybe_dead = maybe_dead_classes(manager.graphs)
    for call, (callee, *_) in calls.items():
        if callee.kind is GraphKind.ARM or callee.parent is not call.graph:
            continue
        graphs = reachable(callee)
        applies = [node for graph in graphs for node in graph.body]
        devices = {node.device for node in applies if operation_of(node)} - {None}
        own_entries = sum(len(calls.get(node, ())) for node in applies)
        if len(devices) == 1 and call.graph not in graphs and sum(entries[each] for each in graphs) == own_entries + 1:
            for memory in _only_read(graphs, applies):
                if homes[memory] not in devices and memory not in maybe_dead:
                    _give_snapshot(call, graphs, memory, next(values), homes[memory])
    manager.refresh()


def _only_read(graphs: list[Graph], applies: list[Apply]) -> list[AliasClass]:
    """The written classes of which the region changes nothing, asks no strides, and gives nothing back."""
    excluded = {node.args[position].memory for node in applies for position in written_positions(node)}
    excluded |= {item.memory for node in applies for item in (node, *node.args) if not isinstance(item.type, ArrayType)}
    excluded |= {node.args[0].memory for node in applies if node.primitive is views.stride}
    loaded = dict.fromkeys(node.memory for node in applies if node.primitive is LOAD)
    return [memory for memory in loaded if memory and memory not in excluded and memory not in graphs[0].result_memory]


def _give_snapshot(call: Apply, graphs: list[Graph], memory: AliasClass, value: AliasClass, home: Target) -> None:
    state = state_given(call, graphs[0], memory)
    users = [*callee_nodes(call), call]
    body = call.graph.body = [node for node in call.graph.body if node not in users[:-1]]
    added: list[Apply] = []
    copies: dict[Node, Node] = {}
    for array in dict.fromkeys(item for user in users for item in user.inputs if item.memory == memory):
        load = Apply([LOAD, array, state], array.type, call.graph, call.location)
        load.memory = memory
        copies[array] = copy = copy_of(load, value, home)
        added += load, copy
    position = body.index(call)
    body[position:position] = [*added, *users[:-1]]
    for user in users:
        user.set_inputs([copies.get(item, item) for item in user.inputs])
    for graph in graphs:
        _make_values(graph, memory, value)


def _make_values(graph: Graph, memory: AliasClass, value: AliasClass) -> None:
    loads: dict[Node, Node] = {x: x.inputs[1] for x in graph.body if x.primitive is LOAD and x.memory == memory}
    graph.body = [node for node in graph.body if node not in loads]
    for node in graph.body:
        node.set_inputs([loads.get(item, item) for item in node.inputs])
    for each in (*graph.parameters, *graph.body):
        each.memory = value if each.memory == memory else each.memory
    graph.result_memory = tuple(value if each == memory else each for each in graph.result_memory)

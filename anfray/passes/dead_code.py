"""Removes the nodes, parameters and results that nothing needs. Writes, checks and loops always stay."""

from __future__ import annotations

from collections import defaultdict

from anfray.ir.nodes import Apply, Constant, Graph, GraphKind, Node, Parameter, is_apply, projection, reachable
from anfray.ir.primitive import MAKE_TUPLE, TUPLE_GETITEM
from anfray.ir.types import INT, NOTHING, TupleType
from anfray.passes.families import CallGraph, is_tail, may_raise, written_positions


def remove_dead_code(root: Graph) -> None:
    calls = CallGraph(reachable(root))
    live, results = _mark(root, calls)
    kept = {family: sorted(positions) for family, positions in results.items()}
    types = {calls.family(call): call.type for call in calls.calls if not is_tail(call)}
    for call, entered in calls.calls.items():
        family = calls.family(call)
        type_ = types.get(family, NOTHING)  # A family that never returns has only tail calls.
        assert isinstance(type_, TupleType)
        call.type = TupleType(tuple(type_.items[position] for position in kept.get(family, ())))
        arguments = zip(entered[0].parameters, call.inputs[1:], strict=True)
        call.set_inputs([call.inputs[0], *(argument for parameter, argument in arguments if parameter in live)])
    for graph in calls.graphs:
        output = graph.output
        if graph is not root:
            graph.parameters = [parameter for parameter in graph.parameters if parameter in live]
            if isinstance(output, Apply) and output.primitive is MAKE_TUPLE:
                items = [output.inputs[1 + position] for position in kept.get(calls.family(graph), ())]
                output.set_inputs([output.inputs[0], *items])
                output.type = TupleType(tuple(item.type for item in items))
        graph.body = [node for node in graph.body if node in live or node is output]
        for node in graph.body:
            if node.primitive is TUPLE_GETITEM and (read := projection(node))[0] in calls.calls:
                position = kept[calls.family(read[0])].index(read[1])
                node.set_inputs([*node.inputs[:2], Constant(position, INT)])


def _mark(root: Graph, calls: CallGraph) -> tuple[set[Node], dict[Graph, set[int]]]:
    effects = [node for graph in calls.graphs for node in graph.body if written_positions(node) or may_raise(node)]
    acts = {node.graph: {True} for node in effects}
    acts |= {graph: {True} for graph in calls.graphs if graph.kind in (GraphKind.LOOP, GraphKind.FUNCTION)}
    acts = calls.gathered(acts)
    entries: dict[Graph, list[Apply]] = defaultdict(list)
    for call, entered in calls.calls.items():
        entries[entered[0]].append(call)
    outputs: dict[Graph, list[Apply]] = defaultdict(list)
    for graph in calls.graphs:
        if isinstance(graph.output, Apply) and is_apply(graph.output, MAKE_TUPLE):
            outputs[calls.family(graph)].append(graph.output)

    live: set[Node] = set()
    results: dict[Graph, set[int]] = defaultdict(set)
    pending: list[Node] = [root.output, *effects]
    pending += [call for call, entered in calls.calls.items() if any(acts[graph] for graph in entered)]
    while pending:
        node = pending.pop()
        if node in live or isinstance(node, Constant):
            continue
        live.add(node)
        if isinstance(node, Parameter):
            assert node.graph is not None
            if node.graph is not root:
                position = node.graph.parameters.index(node)
                pending += [call.inputs[1 + position] for call in entries[node.graph]]
            continue
        assert isinstance(node, Apply)
        if node in calls.calls:
            pending += [node.inputs[0], *(graph.output for graph in calls.calls[node] if graph.output in calls.calls)]
            continue
        pending += node.inputs
        if node.primitive is TUPLE_GETITEM and (read := projection(node))[0] in calls.calls:
            family = calls.family(read[0])
            if read[1] not in results[family]:
                results[family].add(read[1])
                pending += [output.inputs[1 + read[1]] for output in outputs[family]]
    return live, results

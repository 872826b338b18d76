"""Alias classes: which arrays and objects may share memory, and which of that memory is ever written."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence

from anfray.ir.nodes import AliasClass, Apply, Constant, Graph, Node, projection, reachable
from anfray.ir.operation import Role
from anfray.ir.primitive import MAKE_TUPLE, TUPLE_GETITEM
from anfray.ir.types import NOTHING, ArrayType, ObjectType, ScalarType, TupleType, Type
from anfray.passes.families import CallGraph, DisjointSets, operation_of, written_positions


def has_memory(node: Node) -> bool:
    return isinstance(node.type, ArrayType | ObjectType) and not isinstance(node, Constant)


def find_aliases(root: Graph, overlapping_inputs: Iterable[Sequence[int]]) -> None:
    """Set `memory` on every array and object."""
    calls = CallGraph(reachable(root))
    classes = DisjointSets[Hashable]()
    nodes = [node for graph in calls.graphs for node in (*graph.parameters, *graph.body)]
    for first, *others in overlapping_inputs:
        for other in others:
            classes.unite(root.parameters[first], root.parameters[other])
    for node in nodes:
        if isinstance(node, Apply):
            for place, value in _flows(node, calls):
                if has_memory(value):
                    classes.unite(place, value)

    applies = [node for node in nodes if isinstance(node, Apply)]
    written = {classes.find(node.args[position]) for node in applies for position in written_positions(node)}
    # An array that was stored in one of the caller's objects shows its later writes, even if the program then fails.
    stored = (arg for node in applies if node.attrs.get("keeps") for arg in node.args if has_memory(arg))
    callers = set(map(classes.find, (*root.parameters, *stored)))
    memories: dict[Hashable, AliasClass] = {}
    for node in filter(has_memory, nodes):
        key = classes.find(node)
        new = AliasClass(len(memories), key in written, key in written and key in callers)
        node.memory = memories.setdefault(key, new)
    types = {calls.family(call): call.type for call in calls.calls}
    for graph in calls.graphs:
        family = calls.family(graph)
        results = types.get(family, NOTHING)
        assert isinstance(results, TupleType)
        graph.result_memory = tuple(
            memories.get(classes.find((family, position))) or unused_memory(type_)
            for position, type_ in enumerate(results.items)
        )


def unused_memory(type_: Type) -> AliasClass | None:
    """For a value that is always dead, or that nothing reads."""
    return None if isinstance(type_, ScalarType) else AliasClass(-1, written=False, visible=False)


def _flows(node: Apply, calls: CallGraph) -> Iterable[tuple[Hashable, Node]]:
    """Pairs of a place and a value that it may hold."""
    if node in calls.calls:
        return zip(calls.calls[node][0].parameters, node.args, strict=True)
    if node.primitive is MAKE_TUPLE and node.graph.output is node:
        return (((calls.family(node.graph), position), item) for position, item in enumerate(node.args))
    if node.primitive is TUPLE_GETITEM:
        producer, position = projection(node)
        if producer in calls.calls:
            return [((calls.family(producer), position), node)]
        return [(producer, node)] if getattr(producer.attrs.get("call"), "aliases", ()) else []
    op = operation_of(node)
    if op is not None and op.role is Role.VIEW:
        return [(node, node.args[0])]
    if op is not None and op.role in (Role.LIBRARY, Role.HOST):
        # Objects cannot be copied between devices, so all that one call takes must share a home.
        call = node.attrs.get("call")
        shared = {*call.aliases, *call.writes} if call else ()
        return ((node, arg) for i, arg in enumerate(node.args) if i in shared or isinstance(arg.type, ObjectType))
    return ()

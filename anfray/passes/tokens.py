"""Turns source order into data flow, so that whatever the edges allow may be reordered.

Each written alias class has a `U` token. One `IO` token orders all that the caller could tell apart: checks that may
fail, loops that may not end, host actions, and writes to the caller's own memory.
"""

from __future__ import annotations

from collections import defaultdict

from anfray.ir.nodes import AliasClass, Apply, Graph, GraphKind, Node, reachable
from anfray.ir.operation import Role
from anfray.ir.primitive import DEPEND, LOAD, UPDATE_STATE
from anfray.ir.types import TOKEN, ArrayType
from anfray.ops import views
from anfray.passes.families import CallGraph, is_tail, may_raise, operation_of, written_positions

IO = -1  # Other tokens go by the number of their alias class.


def _written_memory(node: Node) -> AliasClass | None:
    return node.memory if node.memory is not None and node.memory.written else None


def _loaded_positions(node: Apply) -> list[int]:
    """The arguments whose contents an operation reads, where those can change."""
    op = operation_of(node)
    if op is None or op.role is Role.SHAPE:
        return []
    if op.role is Role.VIEW:
        source = node.args[0].type
        if op is not views.reshape or (isinstance(source, ArrayType) and source.c_contiguous):
            return []  # Otherwise it may copy.
    writes = written_positions(node)
    return [position for position, arg in enumerate(node.args) if _written_memory(arg) and position not in writes]


def _tokens_taken(node: Apply) -> list[int]:
    return [IO] * may_raise(node) + sorted(memory.number for memory in _writes(node))


def _writes(node: Apply) -> set[AliasClass]:
    return {memory for position in written_positions(node) if (memory := node.args[position].memory)}


def _is_seen_by_caller(node: Apply) -> bool:
    """Such a write keeps its place among the checks, but not among other writes: it only reads `IO`."""
    return any(memory.visible for memory in _writes(node))


def thread_tokens(root: Graph) -> None:
    calls = CallGraph(reachable(root))
    own: dict[Graph, set[int]] = {}
    for graph in calls.graphs:
        own[graph] = {IO} if graph.kind in (GraphKind.LOOP, GraphKind.FUNCTION) else set()
        for node in graph.body:
            own[graph].update(_tokens_taken(node), [IO] * _is_seen_by_caller(node))
            own[graph].update(memory.number for i in _loaded_positions(node) if (memory := node.args[i].memory))
    needed: dict[Graph, set[int]] = defaultdict(set)
    for graph, tokens in calls.gathered(own).items():
        needed[calls.family(graph)] |= tokens
    for graph in calls.graphs:
        _thread(graph, calls, {family: sorted(needed[family]) for family in _families_seen(graph, calls)})


def _families_seen(graph: Graph, calls: CallGraph) -> set[Graph]:
    return {calls.family(graph), *(calls.family(node) for node in graph.body if node in calls.calls)}


def _thread(graph: Graph, calls: CallGraph, needed: dict[Graph, list[int]]) -> None:
    state: dict[int, Node] = {token: graph.add_parameter(TOKEN, _name(token)) for token in needed[calls.family(graph)]}
    readers: dict[int, list[Node]] = defaultdict(list)
    loads: dict[tuple[Node, Node], Apply] = {}
    nodes, graph.body = graph.body, []

    def after_reads(token: int, user: Apply) -> Node:
        if token in readers:
            state[token] = graph.add([UPDATE_STATE, state[token], *readers.pop(token)], TOKEN, user.location)
        return state[token]

    for node in nodes:
        inputs, read = list(node.inputs), []
        for position in _loaded_positions(node):
            array = inputs[1 + position]
            assert array.memory is not None
            key = array, state[array.memory.number]
            if key not in loads:
                loads[key] = graph.add([LOAD, *key], array.type, node.location)
                loads[key].memory = array.memory
            inputs[1 + position] = loads[key]
            read.append(array.memory.number)
        taken = needed[calls.family(node)] if node in calls.calls else _tokens_taken(node)
        if IO not in taken and _is_seen_by_caller(node):
            inputs.append(state[IO])
            read.append(IO)
        node.set_inputs([*inputs, *(after_reads(token, node) for token in taken)])
        graph.body.append(node)
        for token in dict.fromkeys(read):
            if token not in taken:
                readers[token].append(node)
        if not (node in calls.calls and is_tail(node)):
            for token in taken:
                state[token] = graph.add([UPDATE_STATE, state[token], node], TOKEN, node.location)
    if state and graph.output not in calls.calls:
        final = [after_reads(token, graph.return_) for token in state]
        graph.output = graph.add([DEPEND, graph.output, *final], graph.output.type)


def _name(token: int) -> str:
    return "IO" if token == IO else f"U{token}"


def state_given(call: Apply, callee: Graph, memory: AliasClass) -> Node:
    """The token that a call passes for a written class that its callee uses."""
    names = [parameter.name for parameter in reversed(callee.parameters)]
    return call.inputs[-1 - names.index(_name(memory.number))]


def state_equivalent(first: Apply, second: Apply) -> bool:
    """Whether two applies see memory in the same state, as merging them requires."""

    def states(node: Apply) -> dict[AliasClass | None, Node]:
        return {arg.memory: arg.inputs[2] for arg in node.args if isinstance(arg, Apply) and arg.primitive is LOAD}

    ours, theirs = states(first), states(second)
    return all(ours[memory] is theirs[memory] for memory in ours.keys() & theirs.keys())


def erase_tokens(root: Graph) -> None:
    """Once the order lists are final they say it all, so no token needs to exist at run time."""
    forwarded: dict[Node, Node] = {}
    for graph in reachable(root):
        graph.parameters = [parameter for parameter in graph.parameters if parameter.type is not TOKEN]
        body = []
        for node in (*graph.body, graph.return_):
            if node.type is TOKEN:
                continue
            node.set_inputs([forwarded.get(item, item) for item in node.inputs if item.type is not TOKEN])
            if node.primitive in (LOAD, DEPEND):
                forwarded[node] = node.inputs[1]
            elif node is not graph.return_:
                body.append(node)
        graph.body = body

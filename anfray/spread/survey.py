"""What spreading must know of the original program before it starts."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

from anfray.ir.manager import Manager
from anfray.ir.nodes import AliasClass, Apply, Constant, Graph, GraphKind, Node, is_apply, is_call, projection
from anfray.ir.operation import Role
from anfray.ir.primitive import MAKE_TUPLE, TUPLE_GETITEM
from anfray.ir.types import ArrayType
from anfray.ops import host, views
from anfray.passes.aliases import find_aliases
from anfray.passes.dead_arrays import maybe_dead_classes
from anfray.passes.dead_code import remove_dead_code
from anfray.passes.families import CallGraph, is_tail, operation_of, written_positions


def skip_idle_junctions(root: Graph) -> None:
    """Where a loop or a branch only passes one array along, as after `view += 1`, its users take that array itself."""
    manager = Manager(root)
    calls = CallGraph(manager.graphs)
    flows: dict[Hashable, list[Node]] = defaultdict(list)
    for node in manager.applies():
        if node in calls.calls:
            for parameter, arg in zip(calls.calls[node][0].parameters, node.args, strict=True):
                flows[parameter].append(arg)
        elif node is node.graph.output:
            for position, item in enumerate(node.args):
                flows[calls.family(node.graph), position].append(item)
    recursive = {calls.family(graph) for graph in manager.graphs if graph.kind is GraphKind.FUNCTION}
    loops = (graph for graph in manager.graphs if graph.kind is GraphKind.LOOP)
    sources: dict[Node, list[Node]] = {x: flows[x] for graph in loops for x in graph.parameters}
    for node in manager.applies():
        if node.primitive is TUPLE_GETITEM and is_call(call := projection(node)[0]):
            family = calls.family(call)
            sources[node] = [] if family in recursive else flows[family, projection(node)[1]]
    same: dict[Node, Node] = {}

    def resolved(node: Node) -> Node:
        return resolved(same[node]) if node in same else node

    count = -1
    while count < len(same):
        count = len(same)
        for junction in [each for each in sources if each not in same and isinstance(each.type, ArrayType)]:
            only, *others = {resolved(source) for source in sources[junction]} - {junction} or [None]
            if only is not None and not others and only.type == junction.type and _is_visible(only, junction.graph):
                same[junction] = only
    for junction in same:
        manager.redirect(junction, resolved(junction))
    remove_dead_code(root)


def _is_visible(node: Node, graph: Graph | None) -> bool:
    while graph is not None and graph is not node.graph:
        graph = graph.parent
    return graph is not None


class Survey:
    """`callers` are the inputs that are the caller's own arrays, rather than resident ones."""

    def __init__(self, root: Graph, overlapping: Sequence[Sequence[int]], callers: Sequence[Node]) -> None:
        skip_idle_junctions(root)
        find_aliases(root, overlapping)
        self.manager = Manager(root)
        self.calls = CallGraph(self.manager.graphs)
        returning = (call for call in self.calls.calls if not is_tail(call))
        self.result_types: dict[Graph, Any] = {self.calls.family(call): call.type for call in returning}
        self.maybe_dead = maybe_dead_classes(self.manager.graphs) & self._passed_classes()
        results = dict.fromkeys(root.output.args) if is_apply(root.output, MAKE_TUPLE) else {}  # type: ignore[attr-defined]
        returned = Counter(node.memory for node in results)
        shared = {memory for memory, count in returned.items() if count > 1}
        # The caller could tell a copy of one of these from the array itself.
        self.identified = shared | {node.memory for node in callers if node.memory in returned}
        self.whole: dict[AliasClass | None, str] = dict(self._never_spread(root, overlapping))

    def _passed_classes(self) -> set[AliasClass | None]:
        dead = (x for x in self.manager.applies() if x.primitive is TUPLE_GETITEM and is_call(projection(x)[0]))
        return {x.memory for graph in self.manager.graphs[1:] for x in graph.parameters} | {x.memory for x in dead}

    def is_rigid(self, memory: AliasClass | None) -> bool:
        """Whether its arrays must not be copied, once they are made."""
        return memory is not None and (memory.written or memory in self.maybe_dead or memory in self.identified)

    def _never_spread(
        self, root: Graph, overlapping: Sequence[Sequence[int]]
    ) -> Iterator[tuple[AliasClass | None, str]]:
        for first, *_ in overlapping:
            if self.is_rigid(memory := root.parameters[first].memory):
                yield memory, "it shares memory with another argument"
        for node in self.manager.applies():
            op, call = operation_of(node), node.attrs.get("call")
            if op is views.stride:
                yield node.args[0].memory, f"line {node.location.line} depends on its strides"
            elif op is not None and (op.role in (Role.HOST, Role.LIBRARY) or op is host.fail):
                held = {*call.aliases, *call.writes} if call else ()
                for position, arg in enumerate(node.args):
                    is_kept = node.attrs.get("keeps") and self.is_rigid(arg.memory)
                    if is_kept or position in held or (call and call.sight) or arg.memory in self.maybe_dead:
                        yield arg.memory, f"line {node.location.line} gives Python the array itself"
            elif node.primitive is TUPLE_GETITEM and not is_call(projection(node)[0]) and self.is_rigid(node.memory):
                yield node.memory, f"a library makes it at line {node.location.line}"

    def is_only_read_at_once(self, view: Apply) -> bool:
        """Whether a copy would do for a view: all its uses are reads that come before anything could write it."""
        body, family = view.graph.body, {view}
        waiting = {user for user, _ in self.manager.users[view]}
        for node in body[body.index(view) + 1 :]:
            if not waiting:
                break
            if is_call(node) or any(node.args[at].memory == view.memory for at in written_positions(node)):
                return node.primitive is views.assign and waiting == {node} and node.args[0] not in family
            if node in waiting:
                if (op := operation_of(node)) is None:
                    return False
                waiting.remove(node)
                if op.role is Role.VIEW:
                    family.add(node)
                    waiting.update(user for user, _ in self.manager.users[node])
        return not waiting


def is_dead(node: Node) -> bool:
    return isinstance(node, Constant) and node.value is None

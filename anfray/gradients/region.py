"""The code that one gradient covers: its structure, and places to add to it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

from anfray.api.errors import CompileError
from anfray.gradients.writer import Insertion
from anfray.ir.nodes import Apply, Constant, Graph, GraphKind, Node, is_apply, projection
from anfray.ir.primitive import MAKE_TUPLE, TUPLE_GETITEM
from anfray.ir.types import INT, TupleType
from anfray.ops import markers
from anfray.passes.families import CallGraph, is_tail

# Where values from several places meet: a parameter, or a family of graphs and a position among its results.
Join: TypeAlias = Node | tuple[Graph, int]


class Handover(NamedTuple):
    value: Node
    join: Join


class Region:
    def __init__(self, marker: Apply, calls: CallGraph) -> None:
        self.marker, self.top, self.calls = marker, marker.graph, calls
        self.result, *self.variables = marker.args
        body = self.top.body
        self._start, self._stop = min(map(body.index, self.variables)), body.index(marker)  # type: ignore[arg-type]
        self.bodies: dict[Graph, list[Apply]] = {}  # Without projections, which `results` has.
        self.results: dict[Apply, list[Apply]] = {}
        self.entries: dict[Graph, Apply] = {}  # The call in its parent.
        self.rules: dict[Graph, Apply] = {}  # The graphs of this gradient's custom rules, which are no part of it.
        types = {calls.family(call): call.type for call in calls.calls if not is_tail(call)}
        self.result_types = {family: each.items for family, each in types.items() if isinstance(each, TupleType)}
        self.customs: list[Apply] = []
        self._positions: dict[Node, int] = {}
        self._before: dict[Apply, Insertion] = {}
        self._after: dict[Node, Insertion] = {}
        self._visit(self.top, body[self._start : self._stop])

    def _visit(self, graph: Graph, nodes: list[Apply]) -> None:
        level = self.marker.attrs["level"]
        customs = [node for node in nodes if node.primitive is markers.custom and node.attrs["level"] >= level]
        self.customs += customs
        rules = {node.attrs["rule"] for node in customs}
        projections: dict[Apply, dict[int, Apply]] = defaultdict(dict)
        for node in nodes:
            if node.primitive is TUPLE_GETITEM:
                producer, position = projection(node)
                projections[producer][position] = node
        body = self.bodies[graph] = []
        for node in nodes:
            entered = self.calls.calls.get(node, ())
            if entered and entered[0] in rules:
                self.rules[entered[0]] = node
            elif node.primitive is not TUPLE_GETITEM:
                self._positions[node] = len(body)
                body.append(node)
                if isinstance(node.type, TupleType) and node is not graph.output:
                    self._complete_results(node, node.type, projections[node])
                for callee in entered:
                    self._enter(callee, node)

    def _complete_results(self, producer: Apply, type_: TupleType, found: dict[int, Apply]) -> None:
        self.results[producer] = [
            found.get(position)
            or Apply([TUPLE_GETITEM, producer, Constant(position, INT)], item, producer.graph, producer.location)
            for position, item in enumerate(type_.items)
        ]
        self._positions.update(dict.fromkeys(self.results[producer], self._positions[producer]))

    def _enter(self, callee: Graph, call: Apply) -> None:
        if callee in self.entries:
            return
        if callee.parent is not call.graph:
            problem = "this recursive call leaves the function whose gradient is taken"
            raise CompileError(problem, "take the gradient outside the recursion", call.location)
        self.entries[callee] = call
        self._visit(callee, callee.body)

    def applies(self) -> Iterator[Apply]:
        return (node for body in self.bodies.values() for node in body)

    def has(self, node: Node) -> bool:
        """Whether it is one of the region's own applies or parameters, and not one that the gradient has added."""
        return node in self._positions if isinstance(node, Apply) else node.graph in self.entries

    def owner(self, node: Node) -> Graph:
        """Whatever comes from outside counts as the top graph's."""
        return node.graph if node.graph in self.entries else self.top

    def activation(self, graph: Graph) -> Graph:
        """The loop or function of which an arm runs at most once a trip or a call."""
        while graph is not self.top and graph.kind is GraphKind.ARM:
            graph = self.entries[graph].graph
        return graph

    def caller(self, join: Join) -> Graph:
        """The graph that sees all the ways into it."""
        if isinstance(join, Apply):
            return join.graph
        graph = join.graph if isinstance(join, Node) else join[0]
        assert graph is not None
        while is_tail(entry := self.entries[graph]):
            graph = entry.graph
        return entry.graph

    def is_back_edge(self, node: Apply) -> bool:
        return node in self.calls.calls and is_tail(node) and self.calls.calls[node][0].kind is GraphKind.LOOP

    def handovers(self, node: Apply) -> list[Handover]:
        if node in self.calls.calls:
            return list(map(Handover, node.args, self.calls.calls[node][0].parameters))
        if node is node.graph.output and is_apply(node, MAKE_TUPLE):
            family = self.calls.family(node.graph)
            return [Handover(value, (family, position)) for position, value in enumerate(node.args)]
        return []

    def join_of(self, node: Node) -> Join | None:
        """What a parameter, or the result of a call, receives."""
        if not isinstance(node, Apply):
            return node if node.graph in self.entries else None
        if node in self._positions and node.primitive is TUPLE_GETITEM:
            producer, position = projection(node)
            return (self.calls.family(producer), position) if producer in self.calls.calls else None
        return None

    def just_before(self, node: Apply, count: int) -> list[Apply]:
        """In its own graph, the latest first."""
        position = self._positions[node]
        return self.bodies[node.graph][max(position - count, 0) : position][::-1]

    def from_here(self, node: Apply) -> list[Apply]:
        """It, and the rest of its own graph."""
        return self.bodies[node.graph][self._positions[node] :]

    def _path(self, node: Apply) -> list[tuple[Graph, int]]:
        path = [(node.graph, self._positions[node])]
        while node.graph is not self.top:
            node = self.entries[node.graph]
            path.append((node.graph, self._positions[node]))
        return path[::-1]

    def never_after(self, first: Apply, second: Apply, within: Graph) -> bool:
        """Whether, in one activation of `within`, `first` cannot run once `second` has begun."""
        for (graph, position), (other, other_position) in zip(self._path(first), self._path(second), strict=False):
            if graph is not other:
                return True  # Two arms of one switch.
            if graph.depth > within.depth and graph.kind is not GraphKind.ARM:
                return False
            if position != other_position:
                return position < other_position
        return False

    # Adding to the forward pass

    def before(self, node: Apply) -> Insertion:
        return self._before.setdefault(node, Insertion(node.graph))

    def after(self, node: Node) -> Insertion:
        """Where a value has just become available."""
        if node not in self._positions:
            return self.start(self.owner(node))
        assert isinstance(node, Apply)
        anchor = projection(node)[0] if node.primitive is TUPLE_GETITEM else node
        return self._after.setdefault(anchor, Insertion(node.graph))

    def start(self, graph: Graph) -> Insertion:
        return self._after.setdefault(graph.return_, Insertion(graph))

    def splice(self, backward: Insertion) -> None:
        """Rewrite the graphs with all that was added, and with the backward pass in place of the marker."""
        for graph, body in self.bodies.items():
            nodes = list(self.start(graph).nodes)
            for node in body:
                nodes += (*self.before(node).nodes, node, *self.results.get(node, ()), *self.after(node).nodes)
            if graph is self.top:
                graph.body[self._start : self._stop + 1] = [*nodes, *self.before(self.marker).nodes, *backward.nodes]
            else:
                graph.body = nodes

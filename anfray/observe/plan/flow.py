"""What passes between a program's segments, and which of the VM's loops and branches each of them lies in."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from anfray.api.errors import Location
from anfray.api.targets import Target
from anfray.ir.nodes import Apply, Constant, Graph, GraphKind, Node, callees, is_apply, is_call, projection
from anfray.ir.primitive import MEMBER, PARTIAL, TUPLE_GETITEM
from anfray.ir.types import ArrayType, Type
from anfray.partition.segments import Stretch
from anfray.passes.families import operation_of
from anfray.vm.codegen import generate
from anfray.vm.link import pieces_of
from anfray.vm.program import Program, Segment


class End(NamedTuple):
    """Where a value comes from or goes to. Without a segment it is an argument or a result of the call."""

    segment: Segment | None
    device: Target | None  # None is the caller's memory.


class Edge(NamedTuple):
    source: End
    destination: End
    type: Type
    location: Location  # The line that first needs the value or, for a result, the one that makes it.


class Transfer(NamedTuple):
    edge: Edge
    repeated: bool  # On every trip of one of the VM's loops.


_CALLER = End(None, None)


class Flow:
    def __init__(self, program: Program, vm_graphs: Sequence[Graph], residents: Mapping[Node, Target]) -> None:
        root = vm_graphs[0]
        runs = generate(root, pieces_of, for_simulation=False).runs  # In the order that numbers the segments.
        self._runs: dict[Segment, Stretch] = dict(zip(program.segments, runs, strict=True))
        self._ends: dict[Node, End] = {node: End(None, residents.get(node)) for node in root.parameters}
        self._ends |= {node: End(each, each.target) for each, run in self._runs.items() for node in run.nodes}
        self._passed = _passed_values(vm_graphs)

        # The segments in the order that the VM first meets them, each with the regions around it, outermost first.
        self.regions: dict[Segment, tuple[Graph, ...]] = {}
        self._visit(root)

        self.edges: list[Edge] = []
        self.transfers: list[Transfer] = []
        sent: set[tuple[Node, Target | None, frozenset[Graph]]] = set()
        for edges in self._needs(program, root):
            self.edges += edges.values()
            moves: dict[Target | None, Transfer] = {}
            for origin, edge in edges.items():
                source, destination = self._loops(edge.source), self._loops(edge.destination)
                # A device keeps what it has been sent.
                copy = origin, edge.destination.device, source & destination
                if isinstance(edge.type, ArrayType) and edge.source.device != edge.destination.device:
                    if copy not in sent and (source & destination or edge.source.device not in moves):
                        moves[edge.source.device] = Transfer(edge, bool(source & destination))
                    sent.add(copy)
            self.transfers += moves.values()
        for edge in dict.fromkeys(self._exchanged(program)):
            self.edges.append(edge)
            self.transfers += [Transfer(edge, repeated=True)] if isinstance(edge.type, ArrayType) else []

    def _exchanged(self, program: Program) -> Iterator[Edge]:
        """What the members of a loop that spans devices send each other."""
        for segment, run in self._runs.items():
            if segment.team is not None and run.nodes and run.nodes[0].primitive is MEMBER:
                ends = {each.target: End(each, each.target) for each in program.segments if each.team is segment.team}
                for each in run.nodes[0].attrs["received"]:
                    yield Edge(ends[each.source], ends[segment.target], each.value.type, each.needed_at)

    def _visit(self, root: Graph) -> None:
        seen = set()
        pending: list[tuple[Graph | Segment, tuple[Graph, ...]]] = [(root, ())]
        while pending:
            item, around = pending.pop()
            if isinstance(item, Segment):
                self.regions.setdefault(item, around)
            elif item not in seen:
                seen.add(item)
                # The arms of a loop's own test are no region to its author.
                is_test = item.kind is GraphKind.ARM and any(each.location == item.location for each in around[-1:])
                around += () if item is root or is_test else (item,)
                pending += [(inner, around) for node in reversed(item.body) for inner in self._entered(node)[::-1]]

    def _entered(self, node: Apply) -> Sequence[Graph | Segment]:
        if (segment := self._ends.get(node, _CALLER).segment) is not None:
            return [segment]
        return callees(node) if is_call(node) else []

    def _needs(self, program: Program, root: Graph) -> Iterator[dict[Node, Edge]]:
        """For each value that a segment or the caller needs, an edge from each of its origins."""
        for segment in self.regions:
            run, here = self._runs[segment], End(segment, segment.target)
            first_users = {item: node for node in reversed(run.nodes) for item in node.inputs}
            for value in run.inputs:
                line = first_users[value].location
                yield {origin: Edge(self._ends[origin], here, origin.type, line) for origin in self._origins(value)}
        for parameter, declared in zip(root.parameters, program.inputs, strict=True):
            if declared.written:
                yield {parameter: Edge(End(None, declared.home), self._ends[parameter], parameter.type, root.location)}
        for position in range(len(program.outputs)):
            made = (origin for origin in self._origins((root, position)) if isinstance(origin, Apply))
            yield {origin: Edge(self._ends[origin], _CALLER, origin.type, origin.location) for origin in made}

    def _origins(self, value: _Value) -> Iterator[Node]:
        """The arguments and the nodes of segments that `value` may be, or that the VM computes it from."""
        pending, seen = [value], {value}
        for each in pending:
            if isinstance(each, Node) and each in self._ends:
                yield each
            else:
                pending += [earlier for earlier in self._passed.get(each, ()) if earlier not in seen]
                seen.update(self._passed.get(each, ()))

    def _loops(self, end: End) -> frozenset[Graph]:
        around = self.regions[end.segment] if end.segment else ()
        return frozenset(graph for graph in around if graph.kind is not GraphKind.ARM)


_Value = Node | tuple[Graph, int]  # A node, or one of a graph's results.


def _passed_values(graphs: Sequence[Graph]) -> dict[_Value, list[_Value]]:
    """For each value that the VM holds, those that it gets it from."""
    passed: dict[_Value, list[_Value]] = defaultdict(list)
    for graph in graphs:
        for node in graph.body:
            if node.device is not None:
                continue
            if is_apply(node, PARTIAL) and isinstance(function := node.inputs[1], Constant):
                for parameter, bound in zip(function.value.parameters, node.inputs[2:], strict=False):
                    passed[parameter].append(bound)
            elif is_call(node):
                for callee in callees(node):
                    for parameter, arg in zip(callee.parameters[::-1], node.args[::-1], strict=False):
                        passed[parameter].append(arg)
                    for position in range(len(graph.result_memory)) if node is graph.output else ():
                        passed[graph, position].append((callee, position))
            elif node is graph.output:
                for position, item in enumerate(node.args):
                    passed[graph, position].append(item)
            elif is_apply(node, TUPLE_GETITEM):
                producer, position = projection(node)
                passed[node] += [(graph, position) for graph in callees(producer)] if is_call(producer) else [producer]
            elif operation_of(node):
                passed[node] += node.args
    return passed

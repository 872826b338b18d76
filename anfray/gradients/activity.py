"""Which values lie on a path from a variable to the result. Only those get an adjoint, or may be refused."""

from __future__ import annotations

import copy
import itertools
from collections import defaultdict
from collections.abc import Container, Hashable, Iterable, Iterator
from typing import NoReturn

from anfray.api.errors import CompileError
from anfray.boundary.containers import is_container
from anfray.gradients import containers
from anfray.gradients.memory import Memories, is_in_python, role_of
from anfray.gradients.region import Region
from anfray.ir.nodes import Apply, Constant, Graph, Node
from anfray.ir.operation import Role
from anfray.ir.types import ArrayType, ObjectType, ScalarType
from anfray.ops import markers
from anfray.passes.families import operation_of, written_positions

Edges = dict[Hashable, list[Hashable]]


def _carries(node: Node) -> bool:
    """Objects count, so that what passes through one is refused rather than lost. A random state holds no floats."""
    if isinstance(node.type, ObjectType):
        return not node.type.cls.__module__.startswith(("numpy.random", "random"))
    return isinstance(node.type, ScalarType | ArrayType) and node.type.dtype.kind in "fc"


def _is_float(node: Node) -> bool:
    return _carries(node) and not isinstance(node.type, ObjectType)


def _reached(starts: Iterable[Hashable], edges: Edges, stop: Container[Hashable] = ()) -> set[Hashable]:
    found, pending = set(), list(starts)
    while pending:
        if (item := pending.pop()) not in found and item not in stop:
            found.add(item)
            pending += edges.get(item, ())
    return found


def _refuse_for_no_rule(node: Apply, name: str) -> None:
    _refuse(node, f"{name} has no rule for its gradient", "give it one with af.custom_vjp, or use af.stop_gradient")


def _refuse(node: Apply, problem: str, advice: str) -> NoReturn:
    raise CompileError(problem, advice, node.location)


class Activity:
    def __init__(self, region: Region, memories: Memories) -> None:
        self.region, self.memories = region, memories
        self._forward: Edges = defaultdict(list)
        self._backward: Edges = defaultdict(list)
        flows = {node: list(self._flows(node)) for node in region.applies()}
        for early, late in itertools.product(filter(is_in_python, region.applies()), repeat=2):
            if not region.never_after(late, early, region.top):  # Python may hand on a value by way of a file, say.
                flows[early] += itertools.product(self._floats(early.args), self._floats(region.results[late]))
        for source, destination in (flow for each in flows.values() for flow in each):
            self._forward[source].append(destination)
            self._backward[destination].append(source)
        self._varied = _reached(map(self._item, region.variables), self._forward)
        self._active = self._varied & _reached([self._item(region.result)], self._backward)
        self.nodes = {node for node, each in flows.items() if any(self._active.issuperset(flow) for flow in each)}
        self.nodes |= {node for node in region.applies() if any(map(self.has, _written(node)))}
        self.containers = containers.carrying_kinds(region, self.has)
        self.graphs = self._active_graphs()
        self._refuse_what_cannot_be_reversed()

    def _item(self, node: Node) -> Hashable:
        """All the names of memory that is written are active together."""
        memories = self.memories
        if isinstance(node.type, ObjectType):
            return "objects", memories.alias_class(node)
        return memories.tangle(node) or memories.root(node) if memories.is_mutable(node) else node

    def _floats(self, nodes: Iterable[Node]) -> list[Hashable]:
        return [self._item(node) for node in nodes if _carries(node)]

    def has(self, node: Node) -> bool:
        return not isinstance(node, Constant) and _carries(node) and self._item(node) in self._active

    def varies(self, node: Node) -> bool:
        return not isinstance(node, Constant) and self._item(node) in self._varied

    def downstream(self, sources: Iterable[Node]) -> Activity:
        """The same, but that it has only what follows from these."""
        part = copy.copy(self)
        part._active = self._active & _reached(self._floats(sources), self._forward)
        part.containers = containers.carrying_kinds(self.region, part.has) if self.containers else set()
        return part

    def has_join(self, join: Hashable) -> bool:
        return self.has(join) if isinstance(join, Node) else join in self._active

    def _flows(self, node: Apply) -> Iterator[tuple[Hashable, Hashable]]:
        region, item = self.region, self._item
        results = [result for result in region.results.get(node, [node]) if _carries(result)]
        for value, join in region.handovers(node):
            if _carries(value):
                yield item(value), item(join) if isinstance(join, Node) else join
        op = operation_of(node)
        if op is None:
            yield from ((region.join_of(result), item(result)) for result in results if node in region.results)
            return
        if op in (markers.stop, markers.variable) and (op is markers.stop or node in region.variables):
            return
        sources = node.args
        if op is markers.custom:
            sources = sources[node.attrs["outputs"] :][: node.attrs["inputs"]]
        elif op.is_flat(node.type):
            return
        destinations = [*results, *(self.memories.storage(each) for each in _written(node) if _carries(each))]
        yield from ((item(source), item(each)) for source in sources if _carries(source) for each in destinations)

    def _active_graphs(self) -> set[Graph]:
        """Those that have a backward pass. A family has one as a whole."""
        calls = self.region.calls
        gathered = calls.gathered({node.graph: {True} for node in self.nodes})
        families = {calls.family(graph) for graph in self.region.entries if gathered[graph]}
        return {graph for graph in self.region.entries if calls.family(graph) in families}

    def _refuse_what_cannot_be_reversed(self) -> None:
        memories = self.memories
        for first, second, write in memories.clashes:
            if self.has(first) or self.has(second):
                problem = "the array written here may overlap another that the differentiated function is given"
                _refuse(write, problem, "pass it a .copy()")
        self._check_reinterpretations()
        for node in self.region.applies():
            if role_of(node) is Role.LIBRARY:
                self._check_library_call(node)
            elif node in self.region.customs:
                self._check_custom_rule(node)
            elif node in self.nodes and (op := operation_of(node)) and op.gradient is None:
                _refuse_for_no_rule(node, op.title_with(node.attrs))
            for arg in node.args if role_of(node) is not Role.SHAPE else ():
                if isinstance(arg.type, ArrayType) and memories.writes(arg) and not memories.is_mutable(arg):
                    self._check_opaque_view(arg, node)

    def _check_library_call(self, node: Apply) -> None:
        name, results = node.attrs["call"].name, self.region.results[node]
        if containers.is_followed(node):
            self._check_container_call(node)
            return
        is_rearranged = any(each.type in self.containers for each in _written(node))
        tangled = [result for result in results if self.memories.tangle(result) and self.memories.is_received(result)]
        if node not in self.nodes and not is_rearranged and not any(map(self.has, tangled)):
            return
        if is_in_python(node):
            problem = f"a gradient cannot pass through what Python runs: {node.attrs['call'].function.problem}"
            _refuse(node, problem, "give it a rule with af.custom_vjp, or use af.stop_gradient on what it is given")
        if not node.attrs["call"].listed and any(is_container(value.type) for value in (*node.args, *results)):
            _refuse(node, f"a gradient cannot pass through {name} at run time", "use a list, a dict or an array")
        _refuse_for_no_rule(node, name)

    def _check_container_call(self, node: Apply) -> None:
        results, stored = self.region.results[node], containers.stored_by(node)
        keys = [arg for arg in node.args if not is_container(arg.type) and arg not in stored]
        if any(self.has(each) for each in _written(node)) and any(_is_float(key) and self.has(key) for key in keys):
            _refuse(node, "a gradient cannot pass through the key of a dict", "round it to an int, or use a list")
        is_unknown = bool(node.args) and node.args[0].type not in self.containers
        if is_unknown and any(
            self.memories.tangle(x) and self.memories.is_received(x) and self.has(x) for x in results
        ):
            problem = "a gradient cannot follow writes to the arrays of a container that was made outside the function"
            _refuse(node, problem, "write to a .copy()")

    def _check_reinterpretations(self) -> None:
        """Integers carry no gradient, so none may stand for the bits of floats that need one."""
        sides = {
            node: (*node.args, *self.region.results[node]) for node in self.region.applies() if _reinterprets(node)
        }
        floats = {node: [side for side in each if _carries(side)] for node, each in sides.items()}
        if not any(self._item(side) in self._varied for each in floats.values() for side in each):
            return
        advice = "use arithmetic instead, or give the function a rule with af.custom_vjp"
        for node in sides:
            if not _carries(node.args[0]) and any(self._item(side) in self._useful() for side in floats[node]):
                _refuse(node, "a gradient cannot pass through the bits of a float", advice)
        active = {side.memory for each in floats.values() for side in each if side.memory and self.has(side)}
        for node in self.region.applies():
            if any(array.memory in active and not _carries(array) for array in _written(node)):
                _refuse(node, "this writes the bits of floats, which a gradient cannot follow", advice)

    def _check_custom_rule(self, node: Apply) -> None:
        count, began = node.attrs["outputs"], node.attrs["began"]
        outputs, inputs = node.args[:count], set(map(self._item, node.args[count:][: node.attrs["inputs"]]))
        if not any(self._item(result) in self._useful() for result in self.region.results[node]):
            return
        for item in _reached(map(self._item, outputs), self._backward, inputs) & self._varied:
            if isinstance(item, Node) and item.id < began:
                problem = "this function has a custom rule, but depends on a differentiated value that it captures"
                _refuse(node, problem, "pass that value as an argument")
        for write in (write for arg in node.args[count:] if self.has(arg) for write in self.memories.writes(arg)):
            if began <= write.id < node.id:
                _refuse(write, "a function with a custom rule writes its argument", "write to a .copy() of it")

    def _useful(self) -> set[Hashable]:
        return _reached([self._item(self.region.result)], self._backward)

    def _check_opaque_view(self, array: Node, user: Apply) -> None:
        """Its adjoint is that of a copy, which is right as long as nothing could tell."""
        view, never_after = self.memories.root(array), self.region.never_after
        assert isinstance(view, Apply)
        if not self.has(array) and not self.has(self.memories.storage(array)):
            return
        if self.region.handovers(user):
            fine = self.memories.is_settled(array, view) and not self.memories.tangle(array)
        else:
            fine = array not in _written(user) and all(
                write is user or never_after(write, view, view.graph) or never_after(user, write, view.graph)
                for write in self.memories.writes(array)
            )
        if not fine:
            _refuse(
                view,
                "this reshaped or broadcast array may share memory that is written, which a gradient cannot follow",
                "take a .copy() of it",
            )


def _reinterprets(node: Apply) -> bool:
    """Whether it may read the bytes of one dtype as another."""
    is_call = role_of(node) is Role.LIBRARY and node.attrs["call"].listed and bool(node.args)
    return is_call and node.attrs["call"].name.rpartition(".")[2] == "view"


def _written(node: Apply) -> list[Node]:
    return [node.args[position] for position in written_positions(node)]

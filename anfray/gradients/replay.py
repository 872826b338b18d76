"""Running some trips of a loop a second time, from a copy of its state, with no effect but on the tapes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Hashable, Sequence

from anfray.boundary.classes import is_generator_class
from anfray.gradients.memory import Memories, is_in_python, role_of
from anfray.gradients.variables import Variable, arms_of_a_branch, end, enter, new_graph
from anfray.gradients.writer import Writer
from anfray.ir.nodes import Apply, Constant, Graph, GraphKind, Node, callees, is_apply, is_call, reachable
from anfray.ir.operation import Role
from anfray.ir.primitive import MAKE_TUPLE, TUPLE_GETITEM
from anfray.ir.terms import Term
from anfray.ir.types import NOTHING, ArrayType, ObjectType
from anfray.passes.families import is_tail, written_positions


def _is_generator(node: Node) -> bool:
    return isinstance(node.type, ObjectType) and (
        is_generator_class(node.type.cls) or node.type.cls.__module__ == "random"
    )


def _changed_objects(node: Apply) -> list[Node]:
    written = (node.args[position] for position in written_positions(node))
    return [each for each in written if isinstance(each.type, ObjectType) and not _is_generator(each)]


def _only_acts_on_objects(node: Apply) -> bool:
    is_library = role_of(node) is Role.LIBRARY
    return role_of(node) is Role.HOST or (is_library and len(_changed_objects(node)) == len(written_positions(node)))


class Replay:
    """Of a loop in the top graph, once the gradient has added its pushes.

    Its state is the `parameters`, the `arrays` and `generators` that change around it, and the gradient's `variables`.
    """

    def __init__(self, call: Apply, memories: Memories, tapes: Collection[Variable]) -> None:
        self.call, (self.loop,), self.memories = call, callees(call), memories
        self._graphs = reachable(self.loop)
        self._nodes = [node for graph in self._graphs for node in graph.body]
        inside = {*self._graphs, None}
        used = dict.fromkeys(item for node in self._nodes for item in node.inputs)
        self._back_edges = [x for x in self._nodes if memories.region.is_back_edge(x) and callees(x) == [self.loop]]
        # A parameter that is only ever passed on, as by `x += 1`, is another name for its first value.
        self._fixed = {
            parameter: call.args[position]
            for position, parameter in enumerate(self.loop.parameters)
            if all(edge.args[position] is parameter for edge in self._back_edges)
        }
        self.parameters = [each for each in self.loop.parameters if each not in self._fixed]
        free = list(dict.fromkeys((*(item for item in used if item.graph not in inside), *self._fixed.values())))
        self._views = [x for x in free if isinstance(x.type, ArrayType) and not memories.is_settled(x, call)]
        self.arrays = list(dict.fromkeys(map(memories.storage, self._views)))
        self.generators = list(filter(_is_generator, free))
        variables = dict.fromkeys(node.attrs["variable"] for node in self._nodes if "variable" in node.attrs)
        self.variables = [each for each in variables if each.owner not in inside and each not in tapes]
        self._left_out = self._needless_calls()
        self._tapes = tapes

    def _needless_calls(self) -> set[Node]:
        """Prints, and the calls to Python that serve nothing but those or objects, with their results."""
        found: set[Node] = set()
        while True:
            kept = [node for node in self._nodes if node not in found]
            used = {item for node in kept if node.primitive is not TUPLE_GETITEM for item in node.inputs}
            used |= {node.inputs[1] for node in kept if node in used and node.primitive is TUPLE_GETITEM}
            new = {node for node in kept if node not in used and _only_acts_on_objects(node)}
            if not new:
                return found
            found |= new | {node for node in kept if node.primitive is TUPLE_GETITEM and node.inputs[1] in new}

    def is_possible(self) -> bool:
        state = (*self.parameters, *self.variables)
        if any(isinstance(each.type, ObjectType) for each in state) or self.memories.clashes:
            return False
        has_plain_views = all(self.memories.root(view) is self.memories.storage(view) for view in self._views)
        return has_plain_views and self._reads_no_changing_object() and self._state_is_disjoint()

    def _reads_no_changing_object(self) -> bool:
        """Those that it only adds to are left alone the second time."""
        everywhere = (node for graph in reachable(self.call.graph) for node in graph.body)
        changing = {each.type for node in everywhere for each in _changed_objects(node)}
        for node in self._nodes:
            if role_of(node) is Role.LIBRARY and node not in self._left_out:
                gives_generators = not node.attrs["call"].listed and any(
                    _is_generator(Constant(None, each)) for each in node.attrs["call"].results.items
                )
                if gives_generators or is_in_python(node) or any(arg.type in changing for arg in node.args):
                    return False
        return True

    def _state_is_disjoint(self) -> bool:
        """Copies of arrays would lose the memory that those share."""
        memories = self.memories
        for entry in self.call, *self._back_edges:
            passed = (
                arg for arg, each in zip(entry.args, self.loop.parameters, strict=True) if each in self.parameters
            )
            tangles: dict[Hashable, list[Node]] = defaultdict(list)
            for array in (*passed, *self.arrays):
                if (tangle := memories.tangle(array)) is not None:
                    tangles[tangle].append(memories.storage(array))
            for storages in (each for each in tangles.values() if len(each) > 1):
                unknown = [x for x in storages if memories.is_received(x) and x not in self.parameters]
                if unknown or len(set(storages)) < len(storages):
                    return False
        return True

    def emit(self, w: Writer, trips: Term, state: dict[Node, Node], values: Sequence[Term]) -> None:
        """`state` has what stands for each parameter, array and generator, and `values` those of the variables."""
        here, left = w.block.graph, Variable(w, trips.type, w.block.graph)
        left.set(trips)
        copier = _Copier(w, {node: state[node] for node in (*self.arrays, *self.generators)}, self._left_out)
        copier.variables = {each: each for each in self._tapes}
        for variable, value in zip(self.variables, values, strict=True):
            copier.variables[variable] = Variable(w, variable.type, here)
            copier.variables[variable].set(value)
        for view in self._views:
            copier.view(view, self.memories.storage(view))
        loop = new_graph(w, f"repetition of {self.loop.name}", GraphKind.LOOP)
        copier.nodes |= {each: loop.graph.add_parameter(each.type, each.name) for each in self.loop.parameters}
        with w.at(loop), w.placed(None):
            count, (again, done) = left.get(), arms_of_a_branch(w)
            with w.at(again):
                left.set(count - 1)
            copier.callees[self.loop], copier.bodies[self.loop] = loop.graph, again.graph
            copier.fill(self.loop, ends_the_loop=True)
            end(done)
            loop.graph.output = enter(w, count > 0, (again, done))
        state = state | {each: copier.nodes.get(first, first) for each, first in self._fixed.items()}
        w.add([loop.graph, *(state[each] for each in self.loop.parameters)], NOTHING)


class _Copier:
    def __init__(self, w: Writer, nodes: dict[Node, Node], left_out: Collection[Node]) -> None:
        self.w, self.nodes, self.left_out = w, nodes, left_out
        self.variables: dict[Variable, Variable] = {}
        self.callees: dict[Graph, Graph] = {}  # What a call of each graph becomes a call of,
        self.bodies: dict[Graph, Graph] = {}  # and where its nodes go.

    def view(self, view: Node, storage: Node) -> None:
        """The same view of the storage's copy."""
        if view is not storage and view not in self.nodes:
            assert isinstance(view, Apply)
            self.view(view.args[0], storage)
            self.w.block.nodes.append(self._copy(view, self.w.block.graph))

    def fill(self, graph: Graph, ends_the_loop: bool) -> None:
        """The loop's results are dropped."""
        body = self.bodies[graph]
        for node in (node for node in graph.body if node not in self.left_out):
            if ends_the_loop and node is graph.output and is_apply(node, MAKE_TUPLE):
                body.give([])
                return
            else:
                body.body.append(copy := self._copy(node, body))
                if is_call(node):
                    self._fill_callees(node, ends_the_loop and is_tail(node))
                    copy.type = NOTHING if ends_the_loop and is_tail(node) else copy.type
        body.output = self.nodes.get(graph.output, graph.output)

    def _fill_callees(self, call: Apply, ends_the_loop: bool) -> None:
        for callee in callees(call):
            if callee not in self.bodies:
                self.bodies[callee] = self.callees[callee]
                self.nodes |= {each: self.bodies[callee].add_parameter(each.type) for each in callee.parameters}
                self.fill(callee, ends_the_loop)

    def _copy(self, node: Apply, graph: Graph) -> Apply:
        attrs = dict(node.attrs)
        if (variable := attrs.get("variable")) is not None:
            if variable not in self.variables:
                self.variables[variable] = Variable(self.w, variable.type, self.bodies[variable.owner])
            attrs["variable"] = self.variables[variable]
        copy = Apply(list(map(self._input, node.inputs)), node.type, graph, node.location, attrs, node.target)
        copy.fused, self.nodes[node] = node.fused, copy
        return copy

    def _input(self, item: Node) -> Node:
        if not isinstance(item, Constant) or not isinstance(graph := item.value, Graph):
            return self.nodes.get(item, item)
        if graph not in self.callees:
            assert graph.parent is not None
            self.callees[graph] = Graph(graph.name, graph.kind, graph.location, self.bodies[graph.parent])
        return Constant(self.callees[graph])

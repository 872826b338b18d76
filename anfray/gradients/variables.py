"""Mutable variables and structured control flow for the code that a gradient adds, and their removal.

That code only reads and writes variables. `promote` then gives each call the parameters and results that carry them.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from anfray.gradients.writer import Insertion, Writer
from anfray.ir.nodes import Apply, Constant, Graph, GraphKind, Node, is_apply, reachable
from anfray.ir.primitive import MAKE_TUPLE, SWITCH, SWITCH_LAYER, TUPLE_GETITEM, Primitive
from anfray.ir.terms import Int, Term
from anfray.ir.types import BOOL, FUNCTION, INT, NOTHING, ArrayType, Numeric, ObjectType, Packing, ScalarType, TupleType
from anfray.passes.families import CallGraph, is_tail

READ, WRITE = Primitive("read_variable", 0), Primitive("write_variable", 1)
_numbers = itertools.count()


@dataclass(frozen=True, eq=False)
class Variable:
    """Each activation of `owner` has its own, which the graphs nested in it see too. Arrays in it are dense."""

    builder: Writer
    type: Numeric | ObjectType
    owner: Graph
    number: int = field(default_factory=lambda: next(_numbers))

    def get(self) -> Term:
        return self.builder.term(self.builder.add([READ], self.type, {"variable": self}))

    def set(self, value: Term | int) -> None:
        if isinstance(value, Term) and isinstance(self.type, ArrayType):
            value = value.with_known_dims(self.type.shape)
            given = value.type
            assert isinstance(given, ArrayType)
            long_axes = [axis for axis in self.type.order if given.shape[axis] != 1]
            if given.packing is not Packing.DENSE or long_axes != [a for a in given.order if a in long_axes]:
                value = value.snapshot(self.type.order)
        self.builder.add([WRITE, self.builder.node(value)], NOTHING, {"variable": self})


def new_graph(w: Writer, name: str, kind: GraphKind) -> Insertion:
    graph = Graph(name, kind, w.location, w.block.graph)
    return Insertion(graph, graph.body)


def end(block: Insertion) -> None:
    block.graph.give([])


def enter(w: Writer, selector: Term, arms: Sequence[Insertion]) -> Apply:
    """Call one of the arms: by a bool, the first if it is true, and by an int, the one at that position."""
    graphs = [arm.graph for arm in arms]
    if selector.dtype.kind == "b":
        chosen = w.add([SWITCH, selector.converted(BOOL).node, *graphs], FUNCTION)
    else:
        chosen = w.add([SWITCH_LAYER, selector.node, w.add([MAKE_TUPLE, *graphs], FUNCTION)], FUNCTION)
    return w.add([chosen], NOTHING)


def arms_of_a_branch(w: Writer) -> list[Insertion]:
    return [new_graph(w, f"{w.location.function}:{w.location.line}:{name}", GraphKind.ARM) for name in ("then", "else")]


def when(w: Writer, condition: Term, action: Callable[[], object]) -> None:
    arms = arms_of_a_branch(w)
    with w.at(arms[0]):
        action()
    for arm in arms:
        end(arm)
    enter(w, condition, arms)


def count_down(w: Writer, loop: Insertion, first: Int, trip: Callable[[Term], object]) -> None:
    """Make `loop` run `trip` for `first`, and so on down to 0. It runs at least once."""
    counter = Variable(w, INT, w.block.graph)
    counter.set(first)
    with w.at(loop):
        index = counter.get()
        trip(index)
        with w.placed(None):
            again, done = arms_of_a_branch(w)
            with w.at(again):
                counter.set(index - 1)
                again.graph.output = w.add([loop.graph], NOTHING)
            end(done)
            loop.graph.output = enter(w, index > 0, (again, done))
    w.add([loop.graph], NOTHING)


def for_each_below(w: Writer, stop: Int, trip: Callable[[Term], object]) -> None:
    """`for index in reversed(range(stop))`."""

    def loop() -> None:
        count_down(w, new_graph(w, f"{w.location.function}:{w.location.line}:loop", GraphKind.LOOP), stop - 1, trip)

    when(w, w.term(stop > 0), loop)


def promote(root: Graph, top: Graph, renamed: dict[Node, Node]) -> None:
    """Remove the variables of `top` and of the graphs in it. The value that each read gives goes into `renamed`."""
    calls = CallGraph(reachable(root))
    own: dict[Primitive, dict[Graph, set[Variable]]] = {READ: defaultdict(set), WRITE: defaultdict(set)}
    for graph in calls.graphs:
        for node in graph.body:
            if node.primitive in own:
                own[node.primitive][graph].add(node.attrs["variable"])
    read, written = calls.gathered(own[READ]), calls.gathered(own[WRITE])
    visited: set[Graph] = set()

    def outer(variables: set[Variable], graph: Graph) -> list[Variable]:
        depth = graph.depth
        found = (each for each in variables if each.owner.depth < depth and _encloses(each.owner, graph))
        return sorted(found, key=lambda each: each.number)

    def taken(graph: Graph) -> list[Variable]:
        """An arm sees the values where it is entered, as does a loop those that it leaves alone."""
        if graph.kind is GraphKind.ARM:
            return []
        return outer(written[graph] | (read[graph] if graph.kind is GraphKind.FUNCTION else set()), graph)

    def visit(graph: Graph, values: dict[Variable, Node], given: list[Variable]) -> None:
        def current(variable: Variable) -> Node:
            type_ = variable.type
            return values.get(variable) or Constant(type_.cls(0) if isinstance(type_, ScalarType) else None, type_)

        nodes, graph.body = graph.body, []
        for node in nodes:
            if node.primitive is READ:
                renamed[node] = current(node.attrs["variable"])
                continue
            if node.primitive is WRITE:
                values[node.attrs["variable"]] = node.args[0]
                continue
            graph.body.append(node)
            if node is graph.output and is_apply(node, MAKE_TUPLE):
                node.set_inputs([*node.inputs, *map(current, given)])
                node.type = TupleType(tuple(item.type for item in node.args))
            if node not in calls.calls:
                continue
            entered = calls.calls[node]
            changed = given if is_tail(node) else outer(set().union(*(written[g] for g in entered)), entered[0])
            node.set_inputs([*node.inputs, *map(current, taken(entered[0]))])
            for callee in entered:
                if callee not in visited and callee.parent is graph:
                    visited.add(callee)
                    passed = {each: callee.add_parameter(each.type) for each in taken(callee)}
                    visit(callee, {**values, **passed}, changed)
            if not is_tail(node):
                assert isinstance(node.type, TupleType)
                for position, variable in enumerate(changed, len(node.type.items)):
                    projection = [TUPLE_GETITEM, node, Constant(position, INT)]
                    values[variable] = graph.add(projection, variable.type, node.location)  # type: ignore[arg-type]
                node.type = TupleType((*node.type.items, *(variable.type for variable in changed)))

    visit(top, {}, [])


def _encloses(outer: Graph, graph: Graph | None) -> bool:
    while graph is not None and graph.depth > outer.depth:
        graph = graph.parent
    return graph is outer

"""Adjoints on their way into and out of branches, loops and functions."""

from __future__ import annotations

from collections.abc import Sequence

from anfray.gradients.adjoints import Adjoints
from anfray.gradients.region import Join
from anfray.gradients.variables import Variable
from anfray.ir.nodes import Apply, Graph, GraphKind, Node
from anfray.ir.terms import Term


class Handovers:
    def __init__(self, adjoints: Adjoints) -> None:
        self.adjoints, self.activity, self.memories = adjoints, adjoints.activity, adjoints.memories
        self.w, self.region, self.blocks = adjoints.w, adjoints.region, adjoints.primals.backward
        self._joins: dict[Join, Variable] = {}  # Of parameters, and of the results of functions.
        self._seeds: dict[Join, Term | None] = {}  # Of the results of branches and loops.

    def _is_passed(self, node: Node) -> bool:
        """The adjoints of tangled memory stay in their arena."""
        return self.activity.has(node) and not self.memories.is_mutable(node)

    def _join(self, join: Join, like: Node, graph: Graph) -> Variable:
        if join not in self._joins:
            assert graph.parent is not None
            self._joins[join] = self.adjoints.variable(like, self.blocks[graph.parent].graph)
        return self._joins[join]

    def enter(self, call: Apply, callee: Graph) -> None:
        """Before the backward pass of a call, which takes the adjoints of the results."""
        region, adjoints = self.region, self.adjoints
        adjoints.settle()
        for position, result in enumerate(region.results.get(call, ())):
            if callee.kind is GraphKind.FUNCTION:
                place = region.calls.family(call), position
                if self.activity.has_join(place) and not self.memories.tangle(result):
                    with adjoints.near(result):
                        self._join(place, result, callee).set(adjoints.take_or_zeros(result))
            elif self._is_passed(result) and (join := region.join_of(result)) is not None:
                with adjoints.near(result):
                    self._seeds[join] = adjoints.take(result)
        for parameter in filter(self._is_passed, callee.parameters):
            self._join(parameter, parameter, callee)

    def leave(self, graph: Graph) -> None:
        """At the end of a graph's backward pass."""
        for parameter in filter(self._is_passed, graph.parameters if graph is not self.region.top else ()):
            with self.adjoints.near(parameter):
                self._joins[parameter].set(self.adjoints.take_or_zeros(parameter))
        self.adjoints.settle()

    def receive(self, node: Apply) -> None:
        """What the node handed over gets the adjoint of where it went."""
        for value, join in self.region.handovers(node):
            if self.activity.has(value) and not self.memories.tangle(value):
                g = self._joins[join].get() if join in self._joins else self._seeds.get(join)
                if g is not None:
                    with self.adjoints.near(value):
                        self.adjoints.add(value, g)

    def merged(self, arms: Sequence[Graph]) -> dict[Node, Variable]:
        """What the arms have added to the adjoints of values from outside them."""
        adjoints = self.adjoints
        outer = (node for arm in arms for node in adjoints.sums[arm] if self.region.owner(node) is not arm)
        merged = {node: adjoints.variable(node, self.w.block.graph) for node in outer}
        for arm in arms:
            with self.w.at(self.blocks[arm]):
                for node, variable in merged.items():
                    with adjoints.near(node):
                        variable.set(adjoints.sums[arm][node] if node in adjoints.sums[arm] else adjoints.zeros(node))
        return merged

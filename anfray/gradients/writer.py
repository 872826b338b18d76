"""The builder for the code that a gradient adds, which goes in many places among the forward pass's."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from anfray.api.errors import Location
from anfray.ir.builder import GraphBuilder
from anfray.ir.nodes import Apply, Graph, Node
from anfray.ir.operation import Operation
from anfray.ir.primitive import Primitive
from anfray.ir.types import BOOL, INT, Type


@dataclass(eq=False)
class Insertion:
    """Nodes of a graph that will be spliced into its body, or be all of it."""

    graph: Graph
    nodes: list[Apply] = field(default_factory=list)


class Writer(GraphBuilder):
    def __init__(self, block: Insertion) -> None:
        super().__init__(block.graph)
        self.block = block
        self.origin: Apply | None = None  # The forward operation that new nodes stand for.

    @contextmanager
    def at(self, block: Insertion) -> Iterator[None]:
        outer, self.block = self.block, block
        try:
            yield
        finally:
            self.block = outer

    @contextmanager
    def for_(self, primal: Apply, location: Location | None = None) -> Iterator[None]:
        outer = self.origin, self.location
        self.origin, self.location = primal, location or primal.location
        try:
            with self.placed(primal.target):
                yield
        finally:
            self.origin, self.location = outer

    def add(
        self, inputs: Sequence[Node | Primitive | Graph], type_: Type, attrs: Mapping[str, Any] | None = None
    ) -> Apply:
        node = Apply(inputs, type_, self.block.graph, self.location, attrs)
        node.origin = self.origin
        self.block.nodes.append(node)
        return node

    def apply(self, op: Operation, args: Sequence[Node], type_: Type, attrs: Mapping[str, Any]) -> Apply:
        with self.placed(None if type_ in (INT, BOOL) else self.target):
            return super().apply(op, args, type_, attrs)

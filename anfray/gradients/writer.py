"""The builder for the code that a gradient adds, which goes in many places among the forward pass's."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import Any

from anfray.api.errors import Location
from anfray.ir.builder import GraphBuilder
from anfray.ir.nodes import Apply, Graph, Inputs, Node
from anfray.ir.operation import Operation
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

    def at(self, block: Insertion) -> AbstractContextManager[None]:
        return self.having("block", block)

    @contextmanager
    def for_(self, primal: Apply, location: Location | None = None) -> Iterator[None]:
        """New nodes get the line and the device of this forward operation."""
        with self.having("location", location or primal.location), self.placed(primal.target):
            yield

    def add(self, inputs: Inputs, type_: Type, attrs: Mapping[str, Any] | None = None) -> Apply:
        node = Apply(inputs, type_, self.block.graph, self.location, attrs)
        self.block.nodes.append(node)
        return node

    def apply(self, op: Operation, args: Sequence[Node], type_: Type, attrs: Mapping[str, Any]) -> Apply:
        with self.placed(None if type_ in (INT, BOOL) else self.target):
            return super().apply(op, args, type_, attrs)

"""Graphs and their three kinds of node. Nodes hash and compare by identity."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any, TypeAlias

from anfray.api.errors import Location
from anfray.api.targets import Target
from anfray.ir.primitive import MAKE_TUPLE, PARTIAL, RETURN, SWITCH, SWITCH_LAYER, TUPLE_GETITEM, Primitive
from anfray.ir.types import FUNCTION, INT, NOTHING, TOKEN, ScalarType, TupleType, Type

Inputs: TypeAlias = "Sequence[Node | Primitive | Graph]"
Attrs: TypeAlias = Mapping[str, Any]

_ids = itertools.count()


@dataclass(frozen=True, slots=True)
class AliasClass:
    """Arrays that may share memory. Those of different classes never overlap where either is written."""

    number: int
    # If not, its arrays are values: free to copy, to keep in registers and to compute late. Memory whose strides could
    # show counts as written too.
    written: bool
    visible: bool  # The caller can see its writes, so none may pass an earlier or a later check.


class Node:
    __slots__ = ("graph", "id", "memory", "type")

    def __init__(self, type_: Type, graph: Graph | None) -> None:
        self.type = type_
        self.graph = graph
        self.id = next(_ids)
        self.memory: AliasClass | None = None


class Constant(Node):
    """A scalar, a primitive or a graph. With the value None it is dead: passed along, but never used."""

    __slots__ = ("value",)

    def __init__(self, value: Any, type_: Type = FUNCTION) -> None:
        super().__init__(type_, None)
        self.value = value


class Parameter(Node):
    __slots__ = ("name",)

    def __init__(self, type_: Type, graph: Graph, name: str = "") -> None:
        super().__init__(type_, graph)
        self.name = name


class Apply(Node):
    """A call: input 0 is the callee. Effect tokens are the trailing arguments."""

    __slots__ = ("attrs", "device", "fused", "inputs", "label", "location", "primitive", "target")
    graph: Graph
    primitive: Primitive | None  # The callee, unless that is a function.

    def __init__(
        self,
        inputs: Inputs,
        type_: Type,
        graph: Graph,
        location: Location,
        attrs: Attrs | None = None,
        target: Target | None = None,
    ) -> None:
        super().__init__(type_, graph)
        self.location = location
        self.attrs: Mapping[str, Any] = attrs or {}
        self.target = target  # What `af.on` asked for.
        self.device: Target | None = None  # Where it runs, once partitioned. None is the VM.
        self.fused: frozenset[Location] = frozenset()  # The lines of the applies whose work it has taken over.
        self.label = ""  # A full name of its own, as a summary has.
        self.set_inputs([item if isinstance(item, Node) else Constant(item) for item in inputs])

    def set_inputs(self, inputs: list[Node]) -> None:
        if not inputs:
            raise ValueError("an apply needs at least its callee")
        callee = inputs[0].value if isinstance(inputs[0], Constant) else None
        primitive = callee if isinstance(callee, Primitive) else None
        if primitive is not None and primitive.arity is not None:
            count = len([item for item in inputs if item.type is not TOKEN]) - 1
            if count != primitive.arity:
                raise TypeError(f"{primitive.name} takes {primitive.arity} arguments, but was given {count}")
        self.inputs, self.primitive = inputs, primitive

    @property
    def args(self) -> list[Node]:
        """The arguments that carry data."""
        return [item for item in self.inputs[1:] if item.type is not TOKEN]

    def derive(self, inputs: Inputs, type_: Type, **attrs: Any) -> Apply:
        """A new apply in the same graph, with this one's line and placement."""
        derived = Apply(inputs, type_, self.graph, self.location, attrs, self.target)
        derived.device, derived.fused = self.device, self.fused
        return derived

    def absorb(self, other: Apply) -> None:
        self.fused |= other.fused | {other.location}

    @property
    def scope(self) -> str:
        """The functions that were being called when it was made, outermost first."""
        return "/".join(frame.function for frame in reversed(self.location.stack()))


class GraphKind(Enum):
    ROOT = "root"
    ARM = "arm"  # One side of a switch.
    LOOP = "loop"  # Entered by one ordinary call. Each back edge is a tail call to it.
    FUNCTION = "function"  # A user's recursive function. Calls to it count toward the depth limit.


class Graph:
    """Its output is a `make_tuple`, a tail call, or dead if control never gets there.

    Using a node of another graph makes it a closure.
    """

    def __init__(self, name: str, kind: GraphKind, location: Location, parent: Graph | None = None) -> None:
        self.name = name
        self.kind = kind
        self.location = location
        self.parent = parent
        self.depth: int = parent.depth + 1 if parent else 0
        self.parameters: list[Parameter] = []
        self.body: list[Apply] = []  # The order list: every apply, each after its inputs, at first in source order.
        self.result_memory: tuple[AliasClass | None, ...] = ()  # The alias class of each result, once those are known.
        self.return_ = Apply([RETURN, Constant(None, NOTHING)], NOTHING, self, location)

    @property
    def output(self) -> Node:
        return self.return_.inputs[1]

    @output.setter
    def output(self, node: Node) -> None:
        self.return_.inputs[1] = node

    def add_parameter(self, type_: Type, name: str = "") -> Parameter:
        self.parameters.append(Parameter(type_, self, name))
        return self.parameters[-1]

    def add(self, inputs: Inputs, type_: Type, location: Location | None = None, attrs: Attrs | None = None) -> Apply:
        self.body.append(Apply(inputs, type_, self, location or self.location, attrs))
        return self.body[-1]

    def give(self, results: Sequence[Node]) -> None:
        self.output = self.add([MAKE_TUPLE, *results], TupleType(tuple(result.type for result in results)))

    def unpack(self, producer: Apply) -> list[Apply]:
        """One node for each result of `producer`."""
        assert isinstance(producer.type, TupleType)
        return [
            self.add([TUPLE_GETITEM, producer, Constant(index, INT)], type_, producer.location)
            for index, type_ in enumerate(producer.type.items)
        ]

    def __repr__(self) -> str:
        return self.name


def constant_key(constant: Constant) -> Hashable:
    """A number's text tells 0.0 from -0.0, and lets NaN equal itself."""
    return constant.type, repr(constant.value) if isinstance(constant.type, ScalarType) else constant.value


def is_apply(node: Node, *primitives: Primitive) -> bool:
    return isinstance(node, Apply) and node.primitive in primitives


def is_call(node: Node) -> bool:
    return isinstance(node, Apply) and node.primitive is None


def projection(node: Apply) -> tuple[Apply, int]:
    """The producer and the position that a `tuple_getitem` reads."""
    producer, position = node.inputs[1:]
    assert isinstance(producer, Apply) and isinstance(position, Constant)
    return producer, position.value


def _choices(function: Node) -> list[Node]:
    assert isinstance(function, Apply)
    if function.primitive is SWITCH:
        return function.inputs[2:]
    if function.primitive is MAKE_TUPLE:
        return function.inputs[1:]
    assert function.primitive in (SWITCH_LAYER, PARTIAL)
    return [function.inputs[2 if function.primitive is SWITCH_LAYER else 1]]


def callees(call: Apply) -> list[Graph]:
    """The graphs that a call may enter."""

    def behind(function: Node) -> list[Graph]:
        if isinstance(function, Constant):
            return [function.value]
        return [graph for choice in _choices(function) for graph in behind(choice)]

    return behind(call.inputs[0])


def callee_nodes(call: Apply) -> list[Apply]:
    """The switches, partials and tuples that only serve to choose what `call` enters."""

    def behind(function: Node) -> list[Apply]:
        if not isinstance(function, Apply):
            return []
        return [*(node for choice in _choices(function) for node in behind(choice)), function]

    return behind(call.inputs[0])


def reachable(root: Graph) -> list[Graph]:
    """`root` and every graph that it uses, each before those nested in it."""
    found = {root: None}
    pending = [root]
    while pending:
        for node in pending.pop().body:
            for item in node.inputs:
                if isinstance(item, Constant) and isinstance(item.value, Graph) and item.value not in found:
                    found[item.value] = None
                    pending.append(item.value)
    return list(found)

"""Where the adjoint of each value gathers, until the backward pass comes to the operation that made the value.

Most adjoints are sums of values, which fuse and stay in registers. Memory that is written, arrays that are read in
parts, and large arrays that a loop captures get a buffer instead, so that no step costs more than its forward one.
"""

from __future__ import annotations

from collections import defaultdict
from contextlib import AbstractContextManager
from typing import NamedTuple

from anfray.api.errors import Location
from anfray.api.targets import Target
from anfray.gradients import stencils
from anfray.gradients.activity import Activity
from anfray.gradients.arenas import Arenas
from anfray.gradients.primals import Primals
from anfray.gradients.variables import Variable
from anfray.gradients.writer import Insertion
from anfray.ir.nodes import Apply, Graph, Node
from anfray.ir.terms import Term
from anfray.ir.types import ArrayType, Numeric, ScalarType
from anfray.ops import views
from anfray.ops.markers import adjoint_type
from anfray.passes.families import operation_of

SMALL = 16  # A loop carries the sum for an array of up to this many elements, which then stays in registers.


def numeric_type(node: Node) -> Numeric:
    assert isinstance(node.type, ScalarType | ArrayType)
    return node.type


class _Addition(NamedTuple):
    array: Node
    g: Node
    block: Insertion
    target: Target | None


class Adjoints:
    def __init__(self, primals: Primals, activity: Activity) -> None:
        self.primals, self.activity, self.arenas = primals, activity, Arenas(primals, activity)
        self.w, self.region, self.memories = primals.w, primals.region, primals.memories
        self.graph = self.region.top  # The forward graph that is being reversed.
        self.sums: dict[Graph, dict[Node, Term]] = defaultdict(dict)
        self._carried: dict[Node, Variable] = {}
        self._buffers: dict[Node, dict[Target | None, Term]] = defaultdict(dict)
        self._waiting: tuple[_Addition, Location, list[Node]] | None = None  # With the views that it goes to.

    def zeros(self, node: Node) -> Term:
        type_ = adjoint_type(numeric_type(node))
        return self.w.term(type_.dtype.type(0)).repeated_to(self.primals.dims(node), getattr(type_, "order", ()))

    def near(self, node: Node) -> AbstractContextManager[None]:
        return self.w.placed(self.primals.devices.of(node, self.graph))

    def variable(self, node: Node, owner: Graph) -> Variable:
        return Variable(self.w, adjoint_type(numeric_type(node)), owner)

    def add(self, node: Node, g: Term) -> None:
        """`g` has the node's shape and dtype."""
        if not self.activity.has(node):
            return
        region, type_ = self.region, numeric_type(node)
        g = g.with_known_dims(type_.shape)
        is_captured = region.activation(region.owner(node)) is not region.activation(self.graph)
        is_small = isinstance(type_, ScalarType) or (type_.size is not None and type_.size <= SMALL)
        if self.memories.is_mutable(node) or (is_captured and not is_small):
            self.add_to_window(node, g)
        elif is_captured:
            if node not in self._carried:
                block = self.primals.backward[region.owner(node)]
                self._carried[node] = self.variable(node, block.graph)
                with self.w.at(block):
                    self._carried[node].set(self.zeros(node))
            self._carried[node].set(self._carried[node].get() + g)
        else:
            sums = self.sums[self.graph]
            sums[node] = sums[node] + g if node in sums else g

    def add_to_window(self, array: Node, g: Term) -> None:
        """Those to shifted views of one array wait, in case the same adjoint goes to more of them."""
        if stencils.corner_of(array) is None or array is self.memories.root(array):
            window = self.window(array)
            window.assign(window + g)
            return
        assert isinstance(array, Apply)
        addition = _Addition(array.args[0], g.node, self.w.block, self.w.target)
        if self._waiting and self._waiting[0] != addition:
            self.settle()
        self._waiting = self._waiting or (addition, self.w.location, [])
        self._waiting[2].append(array)

    def settle(self) -> None:
        """Make the additions that wait. This must come before any control flow."""
        if self._waiting is None:
            return
        (addition, location, shifted), self._waiting, w = self._waiting, None, self.w
        with w.at(addition.block), w.placed(addition.target), w.having("location", location):
            g = w.term(addition.g)
            if len(shifted) >= stencils.LEAST_WINDOWS:
                corners = [stencils.corner_of(view) or () for view in shifted]
                stencils.add_at_corners(self.window(addition.array), g, corners)
            else:
                for window in map(self.window, shifted):
                    window.assign(window + g)

    def window(self, array: Node) -> Term:
        """The part of a buffer that mirrors the array. Adding to it adds to the array's adjoint."""
        self.settle()
        if array is not (root := self.memories.root(array)):
            assert isinstance(array, Apply)
            op, (source, *rest) = operation_of(array), array.args
            assert op is not None
            attrs = {"writable": True} if op is views.diagonal else array.attrs
            return self.w.emit(op, self.window(source), *map(self.primals.unchanged, rest), **attrs)
        # Where order does not matter, each device has a buffer of its own.
        is_mutable = self.memories.is_mutable(root)
        buffers, key = self._buffers[root], None if is_mutable else self.w.target
        if key not in buffers:
            with self.w.at(self.primals.backward[self.region.owner(root)]):
                is_tangled = is_mutable and self.memories.tangle(root)
                buffers[key] = self.arenas.window(root) if is_tangled else self.zeros(root).array()
        return buffers[key]

    def take(self, node: Node) -> Term | None:
        """The complete adjoint, or None if it is certainly zero."""
        if not self.activity.has(node):
            return None
        if self.memories.is_mutable(node):
            return self.window(node).snapshot() if self.memories.storage(node) is node else None
        if self._waiting and node is self.memories.root(self._waiting[0].array):
            self.settle()
        parts = [buffer.snapshot() for buffer in self._buffers.pop(node, {}).values()]
        parts += [self._carried.pop(node).get()] if node in self._carried else []
        parts += [self.sums[self.graph].pop(node)] if node in self.sums[self.graph] else []
        return sum(parts[1:], parts[0]) if parts else None

    def take_or_zeros(self, node: Node) -> Term:
        total = self.take(node)
        return self.zeros(node) if total is None else total

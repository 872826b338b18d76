"""The forward pass's values as the backward pass sees them: as they are, computed again, or from a tape."""

from __future__ import annotations

from collections.abc import Hashable
from typing import cast

import numpy as np

from anfray.api.errors import CompileError
from anfray.api.targets import Target
from anfray.gradients.devices import AdjointDevices
from anfray.gradients.memory import Memories, role_of
from anfray.gradients.region import Region
from anfray.gradients.tape import Entry, Tapes
from anfray.gradients.writer import Insertion, Writer
from anfray.ir.dimensions import Dimensions
from anfray.ir.nodes import Apply, Constant, Graph, Node
from anfray.ir.operation import Role
from anfray.ir.terms import Int, Term
from anfray.ir.types import ArrayType, ScalarType
from anfray.ops import arrays, elementwise, views
from anfray.passes.families import operation_of, written_positions

_CHEAP = (arrays.full, arrays.iota, arrays.copy, arrays.gather)
_ARITHMETIC = {elementwise.UFUNCS[each] for each in (np.add, np.subtract, np.multiply, np.negative, np.square)}
_LARGE, _CHAIN, _NEARBY = 256, 5, 64  # In elements; in operations that are redone; in those that are looked back over.
_WINDOWS = (views.view, views.diagonal, views.part)


class Primals:
    def __init__(
        self, w: Writer, region: Region, memories: Memories, backward: dict[Graph, Insertion], devices: AdjointDevices
    ) -> None:
        self.w, self.region, self.memories, self.backward, self.devices = w, region, memories, backward, devices
        self.dimensions, self.tapes = Dimensions(), Tapes(w, region)
        self._seen: dict[tuple[Node, Target | None], Term] = {}
        self._snapshots: dict[tuple[Node, Apply, bool], Node] = {}
        self._dims: dict[tuple[Node, int], Node] = {}
        self._free: dict[Node, bool] = {}

    def value(self, node: Node, user: Apply) -> Term:
        """An argument as `user` read it, or the result as `user` made it."""
        if not isinstance(node.type, ArrayType) or self.memories.is_settled(node, user):
            return self.unchanged(node)
        is_before = node in user.args or node.id < user.id
        key = node, self._first_to_see(node, user) if is_before else user, is_before
        if key not in self._snapshots:
            with self.w.at((self.region.before if is_before else self.region.after)(key[1])), self.w.for_(key[1]):
                self._snapshots[key] = self.w.emit(arrays.copy, node, order=node.type.order).node
            later = self.region.from_here(key[1])[0 if is_before else 1 :]
            if write := next(filter(written_positions, later), None):
                self.tapes.snapshots[self._snapshots[key]] = write
        return self.unchanged(self._snapshots[key])

    def _first_to_see(self, array: Node, user: Apply) -> Apply:
        """The earliest reader with no write or call between it and `user`, so that they can share a copy."""
        first = user
        for node in self.region.just_before(user, _NEARBY):
            if node.primitive is None or written_positions(node):
                break
            first = node if array in node.args and node.target == user.target else first
        return first

    def unchanged(self, node: Node) -> Term:
        """A scalar, or an array as it is left."""
        graph = self.region.owner(node)
        if isinstance(node, Constant) or graph is self.region.top:
            return self.w.term(node)
        unplaced = self.devices.default if isinstance(node.type, ArrayType) else self.devices.around(graph)
        device = self.w.target or unplaced
        if (node, device) not in self._seen:
            with self.w.at(self.backward[graph]):
                self._seen[node, device] = self._recover(node, device, graph)
        return self._seen[node, device]

    def _recover(self, node: Node, device: Target, graph: Graph) -> Term:
        if isinstance(node, Apply) and (op := operation_of(node)) and self._is_better_redone(node):
            return self.w.emit(op, *map(self.unchanged, node.args), **node.attrs)
        if isinstance(node, Apply) and (op := operation_of(node)) and self._only_source(node, _CHAIN) is not node:
            return self.w.emit(op, *(self.value(arg, node) for arg in node.args), **node.attrs)
        return self._entry(node, device, graph).popped.get()

    def _entry(self, node: Node, device: Target, graph: Graph) -> Entry:
        if not isinstance(node.type, ScalarType | ArrayType):
            problem = f"the backward pass needs a {node.type} that is made in a loop or a branch"
            raise CompileError(problem, "save only numbers and arrays for it", self.w.location)
        dims: list[int | Node | Entry] = []
        for axis, known in enumerate(node.type.shape):
            dim = self.forward_dim(node, axis) if known is None else known
            is_seen = isinstance(dim, int) or self.region.owner(dim) is self.region.top
            dims.append(dim if is_seen else self._entry(dim, device, graph))  # type: ignore[arg-type]
        return self.tapes.entry(node, device, dims, graph, self.backward[graph].graph)

    def _is_better_redone(self, node: Apply) -> bool:
        """A view of what is kept anyway, or array work on nothing but scalars and arrays that outlast the trip."""
        if not self.region.has(node):
            return False
        if role_of(node) is Role.VIEW:
            if self.memories.writes(node) and not self.memories.is_mutable(node):
                return False  # It may be a copy that was written.
            return node.primitive not in _WINDOWS or self._outlasts(node.args[0], node.graph)
        op = operation_of(node)
        if op is None or not isinstance(node.type, ArrayType) or self.memories.writes(node):
            return False
        operands = [arg for arg in node.args if isinstance(arg.type, ArrayType)]
        return (op.scalar is not None or op in _CHEAP) and all(
            self.memories.is_settled(arg, node) and self._outlasts(arg, node.graph) for arg in operands
        )

    def _only_source(self, array: Node, depth: int) -> Hashable:
        """The one array of the trip from which a large one follows by a little arithmetic, or else itself.

        Taping that instead takes no more room, and often serves several rules.
        """
        type_ = array.type
        if not isinstance(type_, ArrayType) or self.memories.writes(array) or not self.region.has(array):
            return array
        if not depth or getattr(array, "primitive", None) not in _ARITHMETIC or (type_.size or _LARGE) < _LARGE:
            return array
        assert isinstance(array, Apply)
        sources: set[Hashable] = set()
        for operand in (arg for arg in array.args if isinstance(arg.type, ArrayType)):
            if not self.memories.is_settled(operand, array):
                sources.add((operand, self._first_to_see(operand, array)))
            elif not self._outlasts(operand, array.graph):
                sources.add(self._only_source(operand, depth - 1))
        return sources.pop() if len(sources) == 1 else array

    def _outlasts(self, array: Node, graph: Graph) -> bool:
        region = self.region
        owner = region.owner(array)
        if owner is region.top or region.activation(owner) is not region.activation(graph):
            return True
        if array not in self._free:
            is_window = role_of(array) is Role.VIEW
            is_redone = isinstance(array, Apply) and self._is_better_redone(array)
            self._free[array] = is_redone and (not is_window or self._outlasts(cast(Apply, array).args[0], graph))
        return self._free[array]

    def measure(self, array: Node) -> None:
        """For an array that the gradient has just added to the forward pass, and may need in the backward one."""
        for axis in range(self.w.term(array).ndim):
            self._dims[array, axis] = self.w.emit(views.dim, array, axis=axis).node

    def forward_dim(self, array: Node, axis: int) -> Node:
        source, own_axis = self.dimensions.origin(array, axis)
        if own_axis is None:
            return source
        if (source, own_axis) not in self._dims:
            with self.w.at(self.region.after(source)):
                self._dims[source, own_axis] = self.w.emit(views.dim, source, axis=own_axis).node
        return self._dims[source, own_axis]

    def dim(self, array: Node, axis: int) -> Int:
        assert isinstance(array.type, ArrayType)
        known = array.type.shape[axis]
        return self.unchanged(self.forward_dim(array, axis)) if known is None else known

    def dims(self, node: Node) -> list[Int]:
        return [self.dim(node, axis) for axis in range(node.type.ndim)] if isinstance(node.type, ArrayType) else []

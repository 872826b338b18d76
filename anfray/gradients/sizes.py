"""Which run-time dimensions are certainly equal, so that they are saved once and no broadcast is suspected."""

from __future__ import annotations

from typing import TypeAlias

from anfray.gradients import markers
from anfray.ir.nodes import Apply, Node
from anfray.ir.types import ArrayType
from anfray.ops import arrays, reductions, views
from anfray.passes.families import operation_of

Source: TypeAlias = tuple[Node, int]  # An array and one of its axes.
_SAME_SHAPE = (arrays.copy, views.part, reductions.scan, reductions.sort, markers.variable, markers.stop)


class Sizes:
    def __init__(self) -> None:
        self._known: dict[tuple[Node, int], frozenset[Source]] = {}

    def of(self, array: Node, axis: int) -> frozenset[Source]:
        """The dimensions whose broadcast this one is."""
        if (array, axis) not in self._known:
            found = self._trace(array, axis) if isinstance(array, Apply) else None
            self._known[array, axis] = found or frozenset([(array, axis)])
        return self._known[array, axis]

    def source(self, array: Node, axis: int) -> Source:
        (first, *others) = self.of(array, axis)
        return (array, axis) if others else first

    def _trace(self, node: Apply, axis: int) -> frozenset[Source] | None:
        op, args = operation_of(node), node.args
        assert isinstance(node.type, ArrayType)
        if op is None:
            return None
        if op in _SAME_SHAPE:
            return self.of(args[0], axis)
        if op.scalar is not None:
            back = axis - node.type.ndim
            shapes = [(arg, arg.type.shape) for arg in args if isinstance(arg.type, ArrayType)]
            sources = [
                self.of(arg, len(shape) + back)
                for arg, shape in shapes
                if shape[back:][:1] == (None,) and len(shape) >= -back
            ]
            return frozenset().union(*sources)
        if op is views.transpose:
            return self.of(args[0], node.attrs["axes"][axis])
        if op is views.view:
            index = node.attrs["index"]
            position = [i for i, entry in enumerate(index) if entry is None or isinstance(entry, views.Slice)][axis]
            is_whole = index[position] == views.WHOLE
            return self.of(args[0], sum(entry is not None for entry in index[:position])) if is_whole else None
        if op is reductions.reduce:
            kept = (a for a in range(node.type.ndim + len(node.attrs["axes"])) if a not in node.attrs["axes"])
            return self.of(args[0], axis if node.attrs["keepdims"] else list(kept)[axis])
        if op is reductions.matmul:
            left, right = (arg.type.ndim for arg in args if isinstance(arg.type, ArrayType))
            if right > 1 and axis == node.type.ndim - 1:
                return self.of(args[1], right - 1)
            return self.of(args[0], left - 2) if left > 1 and axis == node.type.ndim - 1 - (right > 1) else None
        if op in (arrays.empty, arrays.full, arrays.iota):
            given = args[-node.attrs["shape"][axis:].count(None)]
            if isinstance(given, Apply) and given.primitive is views.dim:
                return self.of(given.args[0], given.attrs["axis"])
        return None

"""Tells which values are certainly equal, so that `x[y > 0]` and `z[y > 0]` are known to be equally long."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable

from anfray.ir.nodes import AliasClass, Apply, Constant, Node, constant_key
from anfray.ir.operation import Operation, Role
from anfray.ops import arrays, host


class Numbering:
    """It must be shown every operation, write and change of graph, in order."""

    def __init__(self) -> None:
        self._first: dict[Hashable, Node] = {}
        self._equal: dict[Node, Node] = {}
        self._writes: Counter[AliasClass | None] = Counter()
        self._jumps = 0

    def of(self, node: Node) -> Hashable:
        """For what the node holds now."""
        if isinstance(node, Constant):
            return constant_key(node)
        if node.memory is not None and node.memory.written:
            return self._equal.get(node, node), self._writes[node.memory], self._jumps
        return self._equal.get(node, node)

    def note_operation(self, node: Apply, op: Operation) -> None:
        is_value = op.role is Role.COMPUTE and not (node.memory and node.memory.written)
        if op.role is Role.VIEW or (is_value and op not in (arrays.empty, host.clock)):
            key = op, tuple(map(self.of, node.args)), repr(node.attrs)
            self._equal[node] = self._first.setdefault(key, node)

    def note_write(self, memory: AliasClass | None) -> None:
        self._writes[memory] += 1

    def note_jump(self) -> None:
        self._jumps += 1

"""Names for the dimensions that only the run time knows. Two dimensions of one name are equal.

A name is where the length comes from: an axis of some array, or a Python int. Where lengths from several places were
broadcast together, it is the set of those. Each operation's `axes` rule passes names from its operands to its result.
It is given a tuple of names for each array, and one name for each scalar.
"""

from __future__ import annotations

from typing import Any, TypeAlias

from anfray.ir.nodes import Apply, Constant, Node
from anfray.ir.operation import Operation, Role
from anfray.ir.types import ArrayType

Origin: TypeAlias = tuple[Node, int | None]  # An array and one of its axes, or an int and None.
Name: TypeAlias = frozenset[Origin]
Names: TypeAlias = tuple[Name, ...]

UNNAMED: Name = frozenset()  # A constant length. From a rule: a length that no operand has.


class Dimensions:
    """It remembers its answers, so make a new one after replacing nodes."""

    def __init__(self) -> None:
        self._known: dict[Node, Any] = {}

    def of(self, array: Node) -> Names:
        pending = [array]  # Not by recursion, since a chain of operations is as long as the user's function.
        while pending:
            if pending[-1] in self._known:
                pending.pop()
            elif unknown := [source for source in _sources(pending[-1]) if source not in self._known]:
                pending += unknown
            else:
                node = pending.pop()
                self._known[node] = self._name(node)
        names: Names = self._known[array]
        return names

    def origin(self, array: Node, axis: int) -> Origin:
        """The earliest place where a run-time length can be had."""
        first, *others = self.of(array)[axis]
        return (array, axis) if others else first

    def _name(self, node: Node) -> Name | Names:
        sources = [self._known[source] for source in _sources(node)]
        op, attrs = getattr(node, "primitive", None), getattr(node, "attrs", {})
        passed = op.axes(*sources, **attrs) if sources and isinstance(op, Operation) and op.axes else None
        if not isinstance(node.type, ArrayType):
            return UNNAMED if isinstance(node, Constant) else (passed and passed[0]) or frozenset([(node, None)])
        return tuple(
            UNNAMED if dim is not None else (passed and passed[axis]) or frozenset([(node, axis)])
            for axis, dim in enumerate(node.type.shape)
        )


def _sources(node: Node) -> list[Node]:
    """The operands, if the node can take a name from them."""
    if not (isinstance(node, Apply) and isinstance(op := node.primitive, Operation) and op.axes):
        return []
    return node.args if op.role is Role.SHAPE or None in getattr(node.type, "shape", ()) else []

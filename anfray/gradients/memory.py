"""What a region writes, and whether each array's place in memory is known at compile time.

A *root* is an array that is no view of another in the region. Most written memory is reached only through views of
the root that allocated it, and is passed to branches and loops only once it is complete. The rest is *tangled*: which
memory a parameter stands for depends on the path taken, and matters.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterator

from anfray.boundary.opaque import InPython
from anfray.gradients.region import Region
from anfray.ir.nodes import Apply, Graph, GraphKind, Node, is_apply
from anfray.ir.operation import Role
from anfray.ir.types import ArrayType
from anfray.ops import markers, views
from anfray.passes.aliases import has_memory
from anfray.passes.families import DisjointSets, operation_of, written_positions


def role_of(node: Node) -> Role | None:
    op = operation_of(node) if isinstance(node, Apply) else None
    return op.role if op else None


def is_in_python(node: Node) -> bool:
    """Whether it is a call that could not be compiled, and so may do anything with what it is given."""
    return isinstance(node, Apply) and isinstance(getattr(node.attrs.get("call"), "function", None), InPython)


def is_opaque(view: Apply) -> bool:
    """Whether the same view of an adjoint's buffer would not do to write through: it may copy, or repeat elements."""
    source = view.args[0].type
    assert isinstance(source, ArrayType)
    if view.primitive is views.reshape:
        return not source.c_contiguous and (source.ndim > 1 or view.attrs.get("dense", False))
    return view.primitive is views.broadcast_to


class Memories:
    def __init__(self, region: Region, overlapping: dict[Node, int]) -> None:
        """`overlapping` numbers the program's inputs that share memory."""
        self.region = region
        self._classes = DisjointSets[Hashable]()
        self._writes: dict[Hashable, list[Apply]] = defaultdict(list)  # By storage, and by class where tangled.
        self._tangled: set[Hashable] = set()
        self.clashes: list[tuple[Node, Node, Apply]] = []  # Arrays from outside that may overlap, and a write to one.
        escapes: list[tuple[Node, Apply]] = []
        outside: dict[Node, None] = {}
        for node in region.applies():
            for value, place in self._escapes(node):
                self._classes.unite(place, self.storage(value))
                escapes.append((self.storage(value), node))
            for result in filter(has_memory, region.results.get(node, ())):
                source = region.join_of(result) or node if self._is_received(result, node) else result
                self._classes.unite(source, result)
            for position in written_positions(node):
                if isinstance(node.args[position].type, ArrayType):
                    self._writes[self.storage(node.args[position])].append(node)
            if role_of(node) is not Role.SHAPE and node.primitive is not markers.variable:
                storages = (self.storage(arg) for arg in node.args if has_memory(arg))
                outside |= dict.fromkeys(each for each in storages if self._is_from_outside(each))
        for first, second in itertools.permutations(outside, 2) if self._writes else ():
            if self._may_overlap(first, second, overlapping) and (write := self._write_to(first)):
                self.clashes.append((first, second, write))
        for first, second, _ in self.clashes:
            self._classes.unite(first, second)
        self._find_tangles(escapes)

    def _escapes(self, node: Apply) -> Iterator[tuple[Node, Hashable]]:
        """The arguments that may come back under another name."""
        yield from (handover for handover in self.region.handovers(node) if has_memory(handover.value))
        if role_of(node) is Role.LIBRARY:
            yield from ((node.args[i], node) for i in node.attrs["call"].aliases if has_memory(node.args[i]))

    def _is_received(self, result: Node, producer: Apply) -> bool:
        if role_of(producer) is Role.LIBRARY:
            return bool(producer.attrs["call"].aliases)
        return self.region.join_of(result) is not None

    def is_received(self, root: Node) -> bool:
        """Whether the root is another name for memory that exists already."""
        producer = root.inputs[1] if isinstance(root, Apply) and root.inputs[1:] else None
        if isinstance(producer, Apply) and root in self.region.results.get(producer, ()):
            return self._is_received(root, producer)
        return self.region.join_of(root) is not None

    def _is_from_outside(self, storage: Node) -> bool:
        return not self.region.has(storage) or is_apply(storage, markers.variable)

    def _write_to(self, storage: Node) -> Apply | None:
        """A write that may reach an array from outside."""
        key = self._classes.find(storage)
        for written, writes in self._writes.items():
            assert isinstance(written, Node)
            if written is storage or (self.is_received(written) and self._classes.find(written) == key):
                return writes[0]
        return None

    @staticmethod
    def _may_overlap(first: Node, second: Node, overlapping: dict[Node, int]) -> bool:
        def allocation(node: Node) -> Node | None:
            while isinstance(node, Apply) and role_of(node) is Role.VIEW:
                node = node.args[0]
            is_input = not isinstance(node, Apply) and node.graph is not None and node.graph.kind is GraphKind.ROOT
            return node if is_input or role_of(node) is Role.COMPUTE else None

        if first.memory != second.memory:
            return False
        ours, theirs = allocation(first), allocation(second)
        if ours is None or theirs is None or ours is theirs:
            return True
        return ours in overlapping and theirs in overlapping

    def _find_tangles(self, escapes: list[tuple[Node, Apply]]) -> None:
        written = [storage for storage in self._writes if isinstance(storage, Node)]
        tangled = [storage for storage in written if self.is_received(storage)]
        tangled += [storage for storage, user in escapes if not self._is_complete(storage, user)]
        self._tangled = {self._classes.find(storage) for storage in (*tangled, *(c[0] for c in self.clashes))}
        for storage in written:
            if (tangle := self.tangle(storage)) is not None:
                self._writes[tangle] += self._writes[storage]

    def _is_view(self, node: Node) -> bool:
        return role_of(node) is Role.VIEW and self.region.has(node) and not is_apply(node, markers.variable)

    def storage(self, node: Node) -> Node:
        """Through every view."""
        while isinstance(node, Apply) and self._is_view(node):
            node = node.args[0]
        return node

    def root(self, node: Node) -> Node:
        """Through all but opaque views, which have adjoints of their own."""
        while isinstance(node, Apply) and self._is_view(node) and not is_opaque(node):
            node = node.args[0]
        return node

    def alias_class(self, node: Node) -> Hashable:
        return "class", self._classes.find(self.storage(node))

    def tangle(self, node: Node) -> Hashable | None:
        """The alias class of an array, if it is tangled."""
        if not self._tangled or not isinstance(node.type, ArrayType):
            return None
        return self.alias_class(node) if self._classes.find(self.storage(node)) in self._tangled else None

    def writes(self, node: Node) -> list[Apply]:
        """All that may change the array."""
        return self._writes.get(self.tangle(node) or self.storage(node), [])

    def is_mutable(self, node: Node) -> bool:
        """Whether its adjoint has to be kept in memory that mirrors its own."""
        return bool(self.writes(node)) and self.root(node) is self.storage(node)

    def _is_complete(self, storage: Node, user: Apply) -> bool:
        return self._follows(user, self._writes.get(storage, []), self.region.owner(storage))

    def _follows(self, user: Apply, writes: list[Apply], within: Graph) -> bool:
        return all(self.region.never_after(write, user, within) for write in writes)

    def is_settled(self, node: Node, user: Apply) -> bool:
        """Whether nothing changes the array once `user` has seen it."""
        if self.tangle(node) is None:
            return self._is_complete(self.storage(node), user)
        return self._follows(user, self.writes(node), self.region.top)

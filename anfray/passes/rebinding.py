"""Writing the whole of a fresh array that nothing else refers to is only giving its name to the new value.

So `y = a @ x; y /= norm` stays a chain of values, which may be fused, kept in registers and sent between devices.
"""

from __future__ import annotations

from anfray.ir.dimensions import Dimensions
from anfray.ir.manager import Manager
from anfray.ir.nodes import Apply, Graph, Node, callees, is_apply, is_call
from anfray.ir.operation import Role
from anfray.ir.types import ArrayType
from anfray.ops import arrays, views
from anfray.passes.families import may_raise, operation_of


def rebind_fresh_arrays(root: Graph) -> None:
    users, dimensions = Manager(root).users, Dimensions()
    renamed: dict[Node, Node] = {}
    private: set[Node] = set()  # Fresh arrays that have only been read.
    visited = {root}

    def current(node: Node) -> Node:
        newest = node
        while newest in renamed:
            newest = renamed[newest]
        if newest is not node:
            renamed[node] = newest
        return newest

    def is_rebinding(write: Apply) -> bool:
        old, new = write.args
        if old is new or old.type != new.type or len(users[new]) > 1 or is_apply(new, arrays.arrange):
            return False
        if not all(array in private and array.graph is write.graph for array in (old, new)):
            return False
        return not may_raise(write) or dimensions.of(new) == dimensions.of(old)

    def visit(graph: Graph) -> None:
        body = []
        for node in graph.body:
            node.set_inputs([current(item) for item in node.inputs])
            if node.primitive is views.assign and is_rebinding(node):
                old, new = node.args
                assert isinstance(new, Apply)
                renamed[old] = new
                new.absorb(node)
                continue
            body.append(node)
            role = op.role if (op := operation_of(node)) else None
            if role not in (Role.COMPUTE, Role.SHAPE):
                private.difference_update(node.args[:1] if role is Role.WRITE else node.args)
            if role is Role.COMPUTE and isinstance(node.type, ArrayType):
                private.add(node)
            for entered in callees(node) if is_call(node) else ():
                if entered not in visited:
                    visited.add(entered)
                    visit(entered)
        graph.body = body

    visit(root)

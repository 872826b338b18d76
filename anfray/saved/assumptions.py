"""What the compiler decided from the arguments at hand, and could not decide again from a saved program's steps."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from anfray.api.errors import CompileError
from anfray.api.targets import Target
from anfray.boundary.scan import inputs_in
from anfray.frontend.translate import Translation
from anfray.gradients.expand import expand
from anfray.gradients.region import Region
from anfray.ir.nodes import Apply, Graph, reachable
from anfray.ir.types import ArrayType
from anfray.ops import markers, views
from anfray.passes.aliases import find_aliases
from anfray.passes.dead_code import remove_dead_code
from anfray.passes.families import CallGraph, written_positions
from anfray.passes.layouts import sees_layouts
from anfray.passes.rebinding import rebind_fresh_arrays
from anfray.passes.rewrites import simplify


def _applies(root: Graph) -> Iterator[Apply]:
    return (node for graph in reachable(root) for node in graph.body)


def asks_about_layouts(translation: Translation) -> bool:
    """Whether a library call could tell an array with gaps from one without."""
    return any(map(sees_layouts, _applies(translation.graph)))


def takes_any_layout(translation: Translation) -> bool:
    """Whether the values would be the same for arguments whose axes lie in another order.

    Copies keep the order that was compiled, and their order decides whether a write through `reshape` reaches them.
    """
    find_aliases(translation.graph, ())
    for node in _applies(translation.graph):
        for array in node.args if node.primitive is views.reshape or translation.trusts_layout else ():
            if isinstance(array.type, ArrayType) and array.type.ndim > 1 and array.memory and array.memory.written:
                return False
    return not asks_about_layouts(translation)


def expand_gradients(translation: Translation, overlapping: Sequence[Sequence[int]], default: Target) -> None:
    """A file holds a gradient as ordinary steps, so that its format promises nothing about tapes."""
    root = translation.graph
    rebind_fresh_arrays(root)
    simplify(root)
    remove_dead_code(root)
    find_aliases(root, overlapping)
    count = len(inputs_in(translation.guards.arguments))
    arrays = [(node.memory, node.type.dtype) for node in root.parameters[:count] if isinstance(node.type, ArrayType)]
    may_overlap = {memory for memory, dtype in arrays if sum(dtype == other for _, other in arrays) > 1}
    calls = CallGraph(reachable(root))
    for marker in (node for node in _applies(root) if node.primitive is markers.gradient):
        for node in Region(marker, calls).applies():
            if any(node.args[position].memory in may_overlap for position in written_positions(node)):
                problem = "a saved gradient cannot write into an argument, since a later call's arguments may overlap"
                raise CompileError(problem, "write into a .copy() of it", node.location)
    expand(root, overlapping, default, translation.list_forms, is_for_a_file=True)

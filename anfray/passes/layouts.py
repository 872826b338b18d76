"""Where compiled code could give a copy for NumPy's view, or the other way round: strides decide which it is."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from anfray.ir.nodes import AliasClass, Apply, Graph, Node, is_apply, reachable
from anfray.ir.operation import Role
from anfray.ir.types import ArrayType, ObjectType, Packing
from anfray.ops import arrays, host, views
from anfray.passes.families import operation_of


def sees_layouts(node: Apply) -> bool:
    """Whether it is a library call that could tell an array from its copy."""
    return _sight(node) is host.Sight.IN_RESULTS


def _sight(node: Apply) -> host.Sight:
    return node.attrs["call"].sight if node.primitive is host.library else host.Sight.NONE


def keep_strides_that_show(root: Graph) -> None:
    """Values lose their gaps and overlaps on the way to another device, so there a reshape may give a view for a copy.

    The caller could tell by writing a result, and `stride` and some library calls by looking. Such memory counts as
    written, which keeps it in one place, as it is.
    """
    graphs = reachable(root)
    applies = [node for graph in graphs for node in graph.body]
    results = root.output.args if isinstance(root.output, Apply) else []
    returned = {*root.result_memory, *(result.memory for result in results)}
    shown = returned & {array.memory for node in applies for array in _viewed_or_copied(node)}
    looked_at = (array for node in applies if _sight(node) for array in node.args)
    shown |= {array.memory for array in looked_at if isinstance(array.type, ArrayType)}
    asked = (node.args[0] for node in applies if node.primitive is views.stride)
    shown |= {array.memory for array in asked if _may_have_gaps(array) and not is_apply(array, arrays.arrange)}
    # A copy of a list would also hold copies, where the caller expects its own rows and arrays.
    nodes = (node for graph in graphs for node in (*graph.parameters, *graph.body))
    objects = {x.memory for x in nodes if isinstance(x.type, ObjectType) and x.type.cls is not str}
    handed_over = {arg.memory for node in applies if node.primitive in (host.on_host, host.fail) for arg in node.args}
    shown |= objects & (returned | handed_over)
    shown.update(_shared_with_a_result(root, results, applies))
    kept = {memory: replace(memory, written=True) for memory in shown if memory and not memory.written}
    for graph in graphs if kept else ():
        for node in (*graph.parameters, *graph.body):
            node.memory = node.memory and kept.get(node.memory, node.memory)
        graph.result_memory = tuple(memory and kept.get(memory, memory) for memory in graph.result_memory)


def _shared_with_a_result(root: Graph, results: Sequence[Node], applies: Sequence[Apply]) -> Iterator[AliasClass]:
    """Memory that the caller sees in two arrays, of which another device might take a view from its own copy."""
    seen = Counter(node.memory for node in {*results, *root.parameters} if isinstance(node.type, ArrayType))
    steps = defaultdict(list)
    for node in applies:
        if node.memory and seen[node.memory] > 1 and (op := operation_of(node)):
            steps[node.memory].append((op, node.target))
    inputs = {parameter.memory for parameter in root.parameters}
    for memory in steps.keys() & {result.memory for result in results if result not in root.parameters}:
        taken = {op for op, _ in steps[memory] if op.role is Role.VIEW}
        is_placed_apart = len({target for _, target in steps[memory]}) > 1
        # A slice is taken where its array lies, but any other view on the device of its line.
        if taken and (is_placed_apart or (memory not in inputs and taken != {views.view})):
            yield memory


def _viewed_or_copied(node: Apply) -> list[Node]:
    """The arguments that may have gaps, and of which the result is a view only if their strides allow."""
    positions = [0] if node.primitive is views.reshape else getattr(node.attrs.get("call"), "aliases", ())
    given = (node.args[position] for position in positions)
    return [array for array in given if _may_have_gaps(array)]


def _may_have_gaps(array: Node) -> bool:
    return isinstance(array.type, ArrayType) and array.type.packing is not Packing.DENSE

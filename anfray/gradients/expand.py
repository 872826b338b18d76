"""Replacing a program's markers, innermost gradient first."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from anfray.api.targets import Target
from anfray.boundary.schema import Form
from anfray.gradients.backward import Backward
from anfray.gradients.devices import AdjointDevices
from anfray.gradients.region import Region
from anfray.gradients.variables import promote
from anfray.gradients.writer import Insertion, Writer
from anfray.ir.nodes import Apply, Graph, Node, projection, reachable
from anfray.ir.primitive import TUPLE_GETITEM
from anfray.ir.types import ArrayType
from anfray.ops import markers
from anfray.passes.aliases import find_aliases
from anfray.passes.dead_arrays import dead_inputs
from anfray.passes.dead_code import remove_dead_code
from anfray.passes.families import CallGraph


def expand(
    root: Graph,
    overlapping_inputs: Sequence[Sequence[int]],
    default: Target,
    list_forms: list[list[Form]],
    is_for_a_file: bool = False,
) -> None:
    """`list_forms` has an entry for each kind of run-time container, and gets those that the gradients add."""
    overlapping: dict[Node, int] = {root.parameters[i]: group[0] for group in overlapping_inputs for i in group}
    latest = -1  # The marker that was expanded last.
    while found := _applies(root, lambda node: node.primitive is markers.gradient):
        marker = min(found, key=lambda node: node.id)
        devices = AdjointDevices(root, default)
        # The backward pass saves arrays, and asks their sizes, before it knows whether it will use them.
        for dead in dead_inputs(reachable(root)):
            dead.revive().target = devices.around(dead.user.graph)
        find_aliases(root, overlapping_inputs)
        region = Region(marker, CallGraph(reachable(root)))
        # Where gradients nest, the outer one tapes all that the inner one does, so neither gains by recomputing.
        is_nested = marker.attrs["level"] > 1 or latest > region.variables[0].id
        gradients = Backward(region, overlapping, devices, list_forms).build(is_nested, is_for_a_file)
        latest = marker.id
        renamed = _take_results(marker, gradients)
        _dissolve([*region.variables, *region.customs], renamed)  # type: ignore[list-item]
        promote(root, marker.graph, renamed)
        _rename(root, renamed)
    renamed = {}
    left = _applies(root, lambda node: node.primitive in markers.ALL)
    for rule in (node.attrs["rule"] for node in left if node.primitive is markers.custom):
        _remove_call(rule)
    _dissolve(left, renamed)
    _rename(root, renamed)


def _applies(root: Graph, wanted: Callable[[Apply], bool]) -> list[Apply]:
    return [node for graph in reachable(root) for node in graph.body if wanted(node)]


def _take_results(producer: Apply, values: Sequence[Node]) -> dict[Node, Node]:
    """Remove the projections of a marker, and give what stands for each."""
    body = producer.graph.body
    found = {node: projection(node) for node in body if node.primitive is TUPLE_GETITEM}
    renamed: dict[Node, Node] = {node: values[read[1]] for node, read in found.items() if read[0] is producer}
    body[:] = [node for node in body if node not in renamed]
    return renamed


def _remove_call(rule: Graph) -> None:
    assert rule.parent is not None
    body = rule.parent.body
    for call in [node for node in body if getattr(node.inputs[0], "value", None) is rule]:
        body[:] = [node for node in body if node is not call and call not in node.inputs[1:2]]


def _dissolve(nodes: Sequence[Apply], renamed: dict[Node, Node]) -> None:
    """Replace markers with the values that they stand for."""
    for node in nodes:
        w, values = Writer(Insertion(node.graph)), node.args[: node.attrs.get("outputs", 1)]
        if node.primitive is not markers.variable:
            with w.for_(node):
                values = [w.term(x).copy(x.type.order).node if isinstance(x.type, ArrayType) else x for x in values]
        renamed |= _take_results(node, values) if node.primitive is markers.custom else {node: values[0]}
        position = node.graph.body.index(node)
        node.graph.body[position : position + 1] = w.block.nodes


def _rename(root: Graph, renamed: dict[Node, Node]) -> None:
    def final(node: Node) -> Node:
        while node in renamed:
            node = renamed[node]
        return node

    for graph in reachable(root):
        for node in graph.body:
            node.set_inputs(list(map(final, node.inputs)))
    remove_dead_code(root)

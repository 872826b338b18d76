"""Has all devices take the same branch wherever the branch decides which exchanges follow.

Each device computes the arrays that are not spread by itself. Two kinds of device, or two processors, may round a sum
or an `exp` differently, and so disagree on a test. Such a test is therefore made by the first device alone.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Hashable, Iterator

from anfray.ir.nodes import Apply, Constant, Graph, Node, callee_nodes, projection, reachable
from anfray.ir.operation import Role
from anfray.ir.primitive import SWITCH, SWITCH_LAYER, TUPLE_GETITEM
from anfray.ops.exchange import exchange
from anfray.passes.aliases import find_aliases
from anfray.passes.families import CallGraph, operation_of, written_positions
from anfray.spread.writer import ShardWriter

_UNSURE = "may differ between devices"
# IEEE 754 leaves these no choice of result. Python's own are named `py_` and the operator.
_EXACT = re.compile(
    "add|subtract|multiply|divide|negative|absolute|fabs|sqrt|square|maximum|minimum|where|select|cast|convert|copy"
    "|full|pack|item|set_item|assign|gather|concatenate|check|isnan|isinf|isfinite|(not_)?equal|(less|greater)(_equal)?"
    "|py_(add|sub|mul|truediv|neg|abs|eq|ne|lt|le|gt|ge)"
)


def _is_unsure(node: Apply) -> bool:
    op = operation_of(node)
    if op is None or op.role in (Role.VIEW, Role.SHAPE) or _EXACT.fullmatch(op.name):
        return False
    is_extreme = node.attrs.get("combine") in ("maximum", "minimum")
    has_floats = any(getattr(x.type, "dtype", None) is not None and x.type.dtype.kind in "fc" for x in node.args)  # type: ignore[union-attr]
    return has_floats and not is_extreme


def _vertex(node: Node) -> Hashable:
    return node.memory or node


def _changes(node: Apply, calls: CallGraph) -> Iterator[tuple[Hashable, Node]]:
    """What the node sets, each with something that it is set from."""
    if node in calls.calls:
        yield from ((_vertex(x), arg) for x, arg in zip(calls.calls[node][0].parameters, node.args, strict=True))
    elif node is node.graph.output:
        yield from (((calls.family(node.graph), at), item) for at, item in enumerate(node.args))
    elif node.primitive is not exchange:  # All that is not spread and comes of one is the same everywhere.
        targets = node, *(node.args[at] for at in written_positions(node))
        yield from ((_vertex(target), arg) for target in targets for arg in node.args)


def agree_on_branches(writer: ShardWriter) -> None:
    find_aliases(writer.root, ())
    calls = CallGraph(reachable(writer.root))
    exchanges = calls.gathered({g: {any(x.primitive is exchange for x in g.body)} for g in calls.graphs})
    follows: dict[Hashable, set[Hashable]] = defaultdict(set)
    sets: dict[Graph, set[Hashable]] = {graph: set() for graph in calls.graphs}
    for node in (node for graph in calls.graphs for node in graph.body):
        for target, source in _changes(node, calls):
            follows[_UNSURE if _is_unsure(node) else _vertex(source)].add(target)
            sets[node.graph].add(target)
        if node.primitive is TUPLE_GETITEM and (read := projection(node))[0] in calls.calls:
            follows[calls.family(read[0]), read[1]].add(_vertex(node))
    sets, deciding = calls.gathered(sets), []
    for call, arms in calls.calls.items():
        for switch in (node for node in callee_nodes(call) if node.primitive in (SWITCH, SWITCH_LAYER)):
            if any(True in exchanges[arm] for arm in arms):
                deciding.append(switch)
            else:
                follows[switch.args[0]].update(*(sets[arm] for arm in arms))
    unsure: set[Hashable] = set()
    pending: list[Hashable] = [_UNSURE]
    while pending:
        pending += (found := follows[pending.pop()] - unsure)
        unsure |= found
    for switch in deciding:
        if not isinstance(test := switch.args[0], Constant) and test in unsure:
            _take_from_first(writer, switch)


def _take_from_first(writer: ShardWriter, switch: Apply) -> None:
    graph, body = switch.graph, switch.graph.body
    at = body.index(switch)
    graph.body, writer.graph, writer.location = body[:at], graph, switch.location
    agreed = writer.from_first(writer.term(switch.args[0]), "test")
    switch.set_inputs([switch.inputs[0], agreed.node, *switch.inputs[2:]])
    graph.body += body[at:]

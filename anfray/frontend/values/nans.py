"""A container finds a NaN only if it is the very same object, but numbers have no identity at run time.

So wherever two NaNs could be one object, Python decides: the call is refused if they may be the caller's, and stops if
it has computed them.
"""

from __future__ import annotations

from anfray.api.errors import Refusal
from anfray.frontend.builder import Builder
from anfray.frontend.library.numeric import convert
from anfray.frontend.values.base import Value
from anfray.frontend.values.queries import is_nan
from anfray.ir.nodes import Apply, Graph, GraphKind, Node
from anfray.ir.primitive import TUPLE_GETITEM
from anfray.ir.terms import Term
from anfray.ir.types import BOOL, Flavor
from anfray.ops import python


def _is_computed(node: Node) -> bool:
    """Rather than taken from a container or from another path."""
    if not isinstance(node, Apply):
        return False
    if node.primitive is python.convert:
        return all(getattr(each.type, "flavor", None) is not Flavor.EITHER for each in (node, *node.args))
    return node.primitive not in (TUPLE_GETITEM, python.select)


def _is_new(b: Builder, node: Node, loops_allowed: int) -> bool:
    """Whether it was computed on this very trip, so that no earlier one can have kept it."""
    graph: Graph | None = b.graph
    while graph is not None and graph is not node.graph:
        loops_allowed -= graph.kind is not GraphKind.ARM
        graph = graph.parent
    return _is_computed(node) and loops_allowed >= 0


def _refuse() -> Refusal:
    return Refusal(*python.NAN_IDENTITY.split(": "))


def _stop_if_all_nan(b: Builder, *numbers: Term) -> None:
    with b.placed(None):
        first, *others = (convert(b, number == number, BOOL) for number in numbers)
        b.check(b.compute(python.or_, first, *others) if others else first, ValueError, python.NAN_IDENTITY)


def rule_out_one_nan(b: Builder, x: Value, y: Value) -> None:
    """Before two numbers of one class are compared as a container's items."""
    terms = [each for each in (x, y) if isinstance(each, Term)]
    nodes = sorted((term.node for term in terms), key=lambda node: node.id)
    if not nodes or _is_computed(nodes[-1]):
        return
    if _is_new(b, nodes[0], 1) and nodes[0] not in b.memo.passed_on:  # The search itself may be a loop.
        return
    if (
        is_nan(x)
        or is_nan(y)
        or (len(nodes) == 2 and not any(map(_is_computed, nodes)) and not b.rely_on_no_nan(nodes))
    ):
        raise _refuse()
    if len(terms) == 2:
        _stop_if_all_nan(b, *terms)


def rule_out_a_known_nan(b: Builder, key: Term) -> None:
    """Before a number is made into a new object, to be a key."""
    if _is_new(b, key.node, 0):
        return
    if not _is_computed(key.node) and not b.rely_on_no_nan([key.node]):
        raise _refuse()
    _stop_if_all_nan(b, key)

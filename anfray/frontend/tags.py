"""Which options of a Union the tests passed so far have ruled out, so that `if x is None` narrows `x` in each arm."""

from __future__ import annotations

from collections.abc import Mapping

from anfray.frontend.values.base import Union, Value
from anfray.ir.nodes import Apply, Constant, Graph, Node
from anfray.ir.types import INT
from anfray.ops import python

_MOST_OPTIONS = 16  # A test for equality rules out every other tag. Unions with more options than this are rare.


class Tags:
    def __init__(self) -> None:
        self._ruled_out: dict[Graph, dict[Node, frozenset[int]]] = {}

    def inherit(self, graph: Graph, outer: Graph) -> None:
        if outer in self._ruled_out:
            self._ruled_out[graph] = self._ruled_out[outer]

    def rule_out(self, graph: Graph, tag: Node, cases: set[int]) -> None:
        known = self._ruled_out.get(graph, {})
        self._ruled_out[graph] = known | {tag: known.get(tag, frozenset()) | cases}

    def learn(self, condition: Node, then: Graph, otherwise: Graph) -> None:
        if not isinstance(condition, Apply):
            return
        if condition.primitive is python.not_:
            self.learn(condition.args[0], otherwise, then)
        elif condition.primitive is python.eq:
            tag, case = condition.args
            if tag.type == INT and isinstance(case, Constant) and case.type == INT:
                self.rule_out(otherwise, tag, {case.value})
                self.rule_out(then, tag, set(range(_MOST_OPTIONS)) - {case.value})

    def possible(self, graph: Graph, union: Union) -> Mapping[int, Value]:
        impossible = self._ruled_out.get(graph, {}).get(union.tag.node, ())
        left = {case: option for case, option in enumerate(union.options) if case not in impossible}
        return left or {0: union.options[0]}

"""Where a value that depends on the variables is fixed all the same, as `rate * t` is where `t` is zero.

An infinite adjoint that meets such a value must not become NaN, since nothing can move the value.
"""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from anfray.gradients.activity import Activity
from anfray.gradients.primals import Primals
from anfray.ir.nodes import Apply, Constant, Node
from anfray.ir.terms import Term
from anfray.ops.backward import Partials
from anfray.passes.families import operation_of

_DEPTH = 6  # How many elementwise operations are looked through.
Mask = Term | bool


def _both(x: Mask, y: Mask) -> Mask:
    return (y if x else False) if isinstance(x, bool) else (x if y else False) if isinstance(y, bool) else x & y


def _either(x: Mask, y: Mask) -> Mask:
    return (x or y) if isinstance(x, bool) else (y or x) if isinstance(y, bool) else x | y


def partials_of(node: Node) -> Partials | None:
    rule = getattr(operation_of(node), "gradient", None) if isinstance(node, Apply) else None
    return rule if isinstance(rule, Partials) else None


class Fixed:
    """It reads only operands that the rules of the same operations read, so nothing more is saved."""

    def __init__(self, activity: Activity, primals: Primals) -> None:
        self.activity, self.primals = activity, primals
        self._found: dict[tuple[Node, int], Mask] = {}

    def where_absorbed(self, node: Apply) -> Term | None:
        rule = partials_of(node)
        assert rule is not None
        found = self._absorbed(node, rule, list(map(self.where_fixed, node.args)))
        return None if found is False else self.primals.w.term(found).operand()

    def where_fixed(self, node: Node, depth: int = _DEPTH) -> Mask:
        if (node, depth) not in self._found:
            self._found[node, depth] = not self.activity.varies(node) or self._from_operands(node, depth)
        return self._found[node, depth]

    def _from_operands(self, node: Node, depth: int) -> Mask:
        rule, activity = partials_of(node), self.activity
        if not depth or rule is None or not activity.region.has(node) or activity.memories.writes(node):
            return False
        assert isinstance(node, Apply)
        fixed = [self.where_fixed(operand, depth - 1) for operand in node.args]
        if rule.chooses and any(each is not False for each, own in zip(fixed, rule.rules, strict=True) if own):
            fixed = [each is True or _either(each, self._dropped(node, rule, i)) for i, each in enumerate(fixed)]
        return _either(functools.reduce(_both, fixed), self._absorbed(node, rule, fixed))

    def _dropped(self, node: Apply, rule: Partials, position: int) -> Mask:
        one = self.primals.w.term(np.float32(1))
        return rule.rules[position] is None or ~rule.where_chosen(position, one, lambda i: self._operand(node, i))

    def _operand(self, node: Apply, position: int) -> Term:
        return self.primals.value(node.args[position], node).operand()

    def _absorbed(self, node: Apply, rule: Partials, fixed: list[Mask]) -> Mask:
        found: Mask = False
        for position, (is_fixed, numbers) in enumerate(zip(fixed, rule.absorbing, strict=False)):
            if is_fixed is not False and numbers:
                if isinstance(operand := node.args[position], Constant):
                    holds: Any = operand.value in numbers
                else:
                    value = self._operand(node, position)
                    holds = functools.reduce(operator.or_, (value == number for number in numbers))
                found = _either(found, _both(is_fixed, holds))
        return found

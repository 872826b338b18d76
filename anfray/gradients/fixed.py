"""Where a value that depends on the variables is fixed all the same, as `rate * t` is where `t` is zero.

An infinite adjoint that meets such a value must not become NaN, since nothing can move the value.
"""

from __future__ import annotations

import functools
import operator
from typing import Any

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


def _partials_of(node: Node) -> Partials | None:
    rule = getattr(operation_of(node), "gradient", None) if isinstance(node, Apply) else None
    return rule if isinstance(rule, Partials) else None


def where_absorbed(node: Apply, activity: Activity, primals: Primals) -> Term | None:
    """It reads only operands that the rules of the same operations read, so nothing more is saved."""

    def absorbed(node: Apply, rule: Partials, fixed: list[Mask]) -> Mask:
        found: Mask = False
        for operand, is_fixed, numbers in zip(node.args, fixed, rule.absorbing, strict=False):
            if is_fixed is not False and numbers:
                if isinstance(operand, Constant):
                    holds: Any = operand.value in numbers
                else:
                    value = primals.value(operand, node).operand()
                    holds = functools.reduce(operator.or_, (value == number for number in numbers))
                found = _either(found, _both(is_fixed, holds))
        return found

    @functools.cache
    def where_fixed(node: Node, depth: int) -> Mask:
        if not activity.varies(node):
            return True
        rule = _partials_of(node)
        if not depth or rule is None or not activity.region.has(node) or activity.memories.writes(node):
            return False
        assert isinstance(node, Apply)
        fixed = [where_fixed(operand, depth - 1) for operand in node.args]
        return _either(functools.reduce(_both, fixed), absorbed(node, rule, fixed))

    rule = _partials_of(node)
    assert rule is not None
    found = absorbed(node, rule, [where_fixed(operand, _DEPTH) for operand in node.args])
    return None if found is False else primals.w.term(found).operand()

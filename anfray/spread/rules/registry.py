"""The rule by which each operation runs on spread arrays. The operands of one that has none are gathered.

A rule takes the splitter, the node, the values of its operands and its attributes. It gives the result, or None for a
write, or NotImplemented if it does not cover this use. It is asked even if no operand is spread.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

from anfray.ir.operation import Operation

Rule: TypeAlias = Callable[..., Any]
R = TypeVar("R", bound=Rule)

RULES: dict[Operation, Rule] = {}


def spreads(*ops: Operation) -> Callable[[R], R]:
    def register(rule: R) -> R:
        RULES.update(dict.fromkeys(ops, rule))
        return rule

    return register

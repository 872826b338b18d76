"""The rules, by the families of `ops`."""

from __future__ import annotations

from anfray.ir.operation import Operation
from anfray.spread.rules import elementwise, indexing, products, reductions, views
from anfray.spread.rules.registry import RULES, Rule

__all__ = ["indexing", "products", "reductions", "rule_for", "views"]


def rule_for(op: Operation) -> Rule | None:
    return RULES.get(op) or (elementwise.treat_alike if elementwise.is_elementwise(op) else None)

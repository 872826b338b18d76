"""A bound on the work of translating, so that compile time follows the length of the source and not the data."""

from __future__ import annotations

import ast

from anfray.api.errors import Refusal

# In steps. Interpreting one node of the syntax tree is one, and adding nodes and graphs, or merging values, take some.
_FOR_ANY_FUNCTION = 4000
_FOR_EACH_SYNTAX_NODE = 20


class Budget:
    """Only a function that Python can take over has a limit."""

    def __init__(self, *, is_limited: bool) -> None:
        self.is_limited, self.steps = is_limited, 0.0
        self._seen: set[ast.AST] = set()
        self.refill()

    def refill(self) -> None:
        self._left: float = _FOR_ANY_FUNCTION
        self._seen.clear()

    @property
    def is_spent(self) -> bool:
        return self.is_limited and self._left < 0

    def was_mostly_spent_since(self, steps: float) -> bool:
        return self.steps - steps > _FOR_ANY_FUNCTION / 2

    def spend(self, steps: float, syntax: ast.AST | None) -> None:
        if syntax is not None and syntax not in self._seen:
            self._seen.add(syntax)
            self._left += _FOR_EACH_SYNTAX_NODE
        self._left -= steps
        self.steps += steps
        if self.is_spent:
            advice = "keep the items in one array, and give each value one type on every path"
            raise Refusal("this code would be compiled too many times over, once for each item, call or type", advice)

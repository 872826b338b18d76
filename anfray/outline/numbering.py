"""The numbers by which a piece tells Python where to go on.

Statements are numbered in the order of the source. The twin keeps the answer in a variable, and skips each statement
that lies wholly before it. So it can go on in the middle of an `if`, and any smaller number lets everything run.
"""

from __future__ import annotations

import ast
from collections.abc import Sequence

from anfray.frontend.syntax.names import blocks_of

NOT_ENTERED, RETURNED, LOOP_ENDED = 0, -1, -2


class Numbering:
    """Statements have the even numbers, which leaves room for the places between them."""

    def __init__(self, body: Sequence[ast.stmt]) -> None:
        self.first: dict[ast.stmt, int] = {}
        self.last: dict[ast.stmt, int] = {}  # Of the last statement inside it, or else its own.
        self._number(body)

    def _number(self, block: Sequence[ast.stmt]) -> None:
        for statement in block:
            self.first[statement] = 2 * len(self.first) + 2
            for inner in blocks_of(statement):
                self._number(inner)
            self.last[statement] = 2 * len(self.first)

    def past(self, statement: ast.stmt) -> int:
        return self.last[statement] + 1

    def raising_in(self, statement: ast.Try) -> int:
        return self.first[statement] + 1

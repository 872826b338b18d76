"""What rewriting learns too late to use, such as that an array which it has made needs a margin.

It then goes on with a program that is only a draft, and starts again. Each table only grows, so that ends.
"""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import TypeVar

from anfray.ir.nodes import AliasClass, Node
from anfray.spread.shards import Cut

K = TypeVar("K")
V = TypeVar("V")


@dataclass
class Guesses:
    whole: dict[AliasClass | None, str]  # The classes that every device has whole, each with the reason.
    axes: dict[AliasClass | None, int] = field(default_factory=dict)  # Each array of these is split evenly on one.
    cuts: dict[Hashable, Cut] = field(default_factory=dict)  # The cut that a node's users need, or a junction has.
    also_whole: dict[Node, None] = field(default_factory=dict)  # Cheaper to make on each device than to gather.
    # These follow from all the others, so they are found last.
    margins: dict[AliasClass | None, int] = field(default_factory=dict)
    needed_margins: dict[AliasClass | None, int] = field(default_factory=dict)
    is_draft: bool = False

    def learn(self, table: dict[K, V], key: K, value: V) -> None:
        """The first answer stands."""
        if key not in table:
            table[key], self.is_draft = value, True

    def need_margin(self, memory: AliasClass | None, rows: int) -> None:
        self.needed_margins[memory] = max(rows, self.needed_margins.get(memory, 0))

    def have_held(self) -> bool:
        """After a rewriting. If not, they are ready for the next."""
        needed, self.needed_margins = self.needed_margins, {}
        was_draft, self.is_draft = self.is_draft, False
        is_short = any(rows > self.margins.get(memory, 0) for memory, rows in needed.items())
        self.margins = {} if was_draft else self.margins | needed
        return not (was_draft or is_short)

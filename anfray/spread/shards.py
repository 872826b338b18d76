"""What a value of the original program is in the program with a rank. A plain `Term` is whole on every device."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np

from anfray.api.resident import Bounds, Split
from anfray.ir.nodes import Node
from anfray.ir.terms import Term


class Cut(NamedTuple):
    """How an array is split: rank `r` has the indices from `bounds[r]` up to `bounds[r + 1]` along the axis."""

    axis: int
    bounds: Bounds


class Positions(NamedTuple):
    """What is certain of an array of indices."""

    limit: int  # They are in `range(limit)`.
    # If set, each rank's lie in its own stretch of these bounds, and `local` has them counted from its start.
    bounds: Bounds | None = None
    local: Term | None = None


@dataclass(eq=False)
class Base:
    """An array that is no view of a shard. Each rank's buffer has its rows, after a margin for its neighbours' rows."""

    buffer: Term
    cut: Cut
    margin: int
    node: Node | None  # What it stands for, if its alias class decides its margin. Otherwise it can have none.


@dataclass(eq=False)
class Shard:
    """A spread array whose length along the split axis is known. Its index `i` is the base's `offset + i * step`.

    `buffer` is the base's, viewed as the array is on every other axis. So the margins are still within reach.
    """

    buffer: Term
    axis: int
    length: int
    base: Base
    offset: int = 0
    step: int = 1
    positions: Positions | None = None
    as_put: Split | None = None  # For an input that nothing changes. It may tell of a sparse matrix's contents.

    @staticmethod
    def of(base: Base) -> Shard:
        return Shard(base.buffer, base.cut.axis, base.cut.bounds[-1], base)

    @cached_property
    def cut(self) -> Cut:
        bounds = np.clip(-((self.offset - np.array(self.base.cut.bounds)) // self.step), 0, self.length)
        return Cut(self.axis, tuple(bounds.tolist()))

    @property
    def is_base(self) -> bool:
        return self.buffer is self.base.buffer and (self.offset, self.step, self.cut) == (0, 1, self.base.cut)


@dataclass(eq=False)
class Row:
    """One index along the split axis, which only one rank has. The shard has it as its first axis, of length 1."""

    shard: Shard


@dataclass(eq=False)
class Selection:
    """What one mask has picked. Arrays of the same selection are equally long on each rank."""

    total: dict[object, Term] = field(default_factory=dict)  # Its length, by the scope that has added it up.


@dataclass(eq=False)
class Ragged:
    """A spread array of which only the run time knows how much each rank has."""

    buffer: Term
    axis: int
    selection: Selection
    positions: Positions | None = None


Spread: TypeAlias = Shard | Row | Ragged
Value: TypeAlias = Term | Spread

"""How much of the card a program takes. Work is counted in elements."""

from __future__ import annotations

import math
from collections.abc import Iterable

from anfray.kernels.loop_ir import Const, Value

MAX_THREADS = 512
MAX_BLOCKS = 1024
ALONE_WORK = 8192  # A block reduces this much by itself in less time than a barrier across the grid takes.
WHOLE_CARD_WORK = 1 << 22  # Beyond this, a program takes as many blocks as fit on the card.
UNLIMITED = 2**63 - 1
_TYPICAL_PROCESSORS = 128  # For choices that are made before the card is known.


def grid_for(work: int, processors: int, resident: int) -> tuple[int, int]:
    """The number of blocks for a program's largest piece of work, and the work beyond which it would want more.

    Barriers cost less among fewer blocks, and next to nothing inside one.
    """
    for limit, blocks in ((1 << 13, 1), (1 << 16, min(16, processors)), (WHOLE_CARD_WORK, processors)):
        if work <= limit:
            return min(blocks, MAX_BLOCKS), limit
    return min(resident, MAX_BLOCKS), UNLIMITED


def typical_blocks(work: int) -> int:
    return grid_for(work, _TYPICAL_PROCESSORS, _TYPICAL_PROCESSORS)[0]


def threads_for(work: int) -> int:
    return min(MAX_THREADS, max(32, power_of_two(work)))


def power_of_two(least: int) -> int:
    return 1 << max(least - 1, 0).bit_length()


def constant_product(values: Iterable[Value]) -> int | None:
    values = tuple(values)
    constants = [value.value for value in values if isinstance(value, Const)]
    return math.prod(constants) if len(constants) == len(values) else None

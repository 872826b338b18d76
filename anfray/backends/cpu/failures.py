"""How native code reports that it has failed, and the exceptions that this becomes."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from anfray.api.errors import Fault, Location
from anfray.ir.types import DType

# A native function's status is 0, one of the first two, or the number of a Site counted from FIRST_SITE.
RAISED, CANCELLED, FIRST_SITE = 1, 2, 3


class Site(NamedTuple):
    """A place where native code can fail. Locations stay out of the code, so that an edit elsewhere keeps it cached."""

    error: Callable[..., BaseException]
    details: tuple[DType, ...]
    location: Location

    def fault(self, slots: Sequence[int]) -> Fault:
        pairs = zip(slots, self.details, strict=False)
        details = [np.frombuffer(struct.pack("q", slot), dtype)[0].item() for slot, dtype in pairs]
        return Fault(self.error(*details), self.location)


def out_of_memory(size: int | None = None) -> MemoryError:
    return MemoryError("Unable to allocate " + ("memory" if size is None or size < 0 else f"{size:,} bytes"))


def too_deep() -> RecursionError:
    return RecursionError("maximum recursion depth exceeded")

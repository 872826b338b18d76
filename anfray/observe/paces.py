"""How fast maps and long loops are getting on, and so how long they have left."""

from __future__ import annotations

import time
from typing import NamedTuple

from anfray.runtime.events import Counted


class Pace(NamedTuple):
    latest: Counted
    at: float
    # The count and the time at which it was first seen under way. What came before may be compiling, or resumed work.
    start: tuple[int, float] | None

    @property
    def seconds_left(self) -> float | None:
        done, total = self.latest.done, self.latest.total
        if self.latest.is_over:
            return 0.0
        if total is None or self.start is None or done <= self.start[0]:
            return None
        each = (self.at - self.start[1]) / (done - self.start[0])
        return max((total - done) * each - min(time.monotonic() - self.at, each), 0.0)


class Paces:
    def __init__(self) -> None:
        self._paces: dict[tuple[str, str], Pace] = {}

    def note(self, event: Counted) -> None:
        now, before = time.monotonic(), self._paces.get((event.program, event.unit))
        start = before.start if before and not before.latest.is_over and before.latest.done <= event.done else None
        self._paces[event.program, event.unit] = Pace(event, now, start or ((event.done, now) if event.done else None))

    def all(self) -> list[Pace]:
        return list(self._paces.values())

"""How fast maps and long loops are getting on, and so how long they have left."""

from __future__ import annotations

import time
from typing import NamedTuple

from anfray.runtime.events import REPORT_SECONDS, Counted

_SILENT_SECONDS = 5 * REPORT_SECONDS  # A loop that has not been seen for so long has ended.


class Pace(NamedTuple):
    latest: Counted
    at: float
    # The count and the time at which it was first seen under way. What came before may be compiling, or resumed work.
    start: tuple[int, float] | None

    @property
    def is_under_way(self) -> bool:
        is_silent = self.latest.unit == "iterations" and time.monotonic() - self.at > _SILENT_SECONDS
        return not (self.latest.is_over or is_silent)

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
        start = before.start if before and before.is_under_way and before.latest.total == event.total else None
        if start is None or event.done < start[0]:
            start = (event.done, now) if event.done else None
        self._paces[event.program, event.unit] = Pace(event, now, start)

    def all(self) -> list[Pace]:
        """Without the loops that have ended."""
        return [pace for pace in list(self._paces.values()) if pace.is_under_way or pace.latest.is_over]

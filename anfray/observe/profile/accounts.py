"""Puts the devices' times and the caller's together, by line, by device and by who waited for whom."""

from __future__ import annotations

import bisect
import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from anfray.api.errors import Location
from anfray.backends.timings import Kind, Mark, SegmentTime
from anfray.observe.profile.recording import Interval

CALLER = "caller"


@dataclass
class Times:
    """In seconds, added up over the devices."""

    native: float = 0.0
    python: float = 0.0
    transfer: float = 0.0
    waiting: float = 0.0

    @property
    def busy(self) -> float:
        """All but the waiting, which is some other line's time."""
        return self.native + self.python + self.transfer

    def add(self, kind: Kind, seconds: float) -> None:
        setattr(self, kind, getattr(self, kind) + seconds)


class Wait(NamedTuple):
    device: str
    awaited: str
    location: Location


class _Busy:
    """When any of some spans ran."""

    def __init__(self, spans: Iterable[tuple[float, float]]) -> None:
        self.spans: list[tuple[float, float]] = []
        for began, ended in sorted(spans):
            if self.spans and began <= self.spans[-1][1]:
                began, ended = self.spans[-1][0], max(ended, self.spans.pop()[1])
            self.spans.append((began, ended))
        self._totals = [0.0, *itertools.accumulate(ended - began for began, ended in self.spans)]

    def _until(self, moment: float) -> float:
        count = bisect.bisect(self.spans, moment, key=lambda span: span[0])
        return self._totals[count] - (max(0.0, self.spans[count - 1][1] - moment) if count else 0)

    def between(self, began: float, ended: float) -> float:
        return max(0.0, self._until(ended) - self._until(began))


class Accounts:
    def __init__(self, segments: Sequence[SegmentTime], intervals: Sequence[Interval], home: Location) -> None:
        """`home` gets what belongs to no line."""
        self.by_location: dict[Location, Times] = defaultdict(Times)
        self.by_device: dict[str, Times] = defaultdict(Times)
        self.waits: dict[Wait, float] = defaultdict(float)
        self.whole: dict[Location, str] = {}  # The lines that stand for a whole segment, with its device.
        self.compiling = 0.0
        for segment in segments:
            self._add_segment(segment)
        starts = sorted(((span, each) for each in segments for span in each.spans), key=lambda start: start[0])
        self._add_idleness(starts)
        self._add_caller(intervals, starts, home)

    def _add(self, device: str, location: Location, kind: Kind, seconds: float, awaited: str | None = None) -> None:
        if seconds > 0:
            self.by_location[location].add(kind, seconds)
            self.by_device[device].add(kind, seconds)
            if awaited is not None:
                self.waits[Wait(device, awaited, location)] += seconds

    def _add_segment(self, segment: SegmentTime) -> None:
        parts = [(segment.marks[number], count) for number, count in segment.samples.items()]
        if not segment.marks:
            self.whole[segment.location] = segment.device
        for mark, count in parts or [(Mark(((segment.location, 1.0),)), 1)]:
            seconds = segment.seconds * count / (segment.samples.total() or 1)
            awaited = None if mark.awaited is None else segment.mesh[mark.awaited]
            for location, share in mark.shares:
                self._add(segment.device, location, mark.kind, seconds * share, awaited)

    def _add_idleness(self, starts: Sequence[tuple[tuple[float, float], SegmentTime]]) -> None:
        """A device waits, between two of its segments, for whichever others work meanwhile."""
        devices = dict.fromkeys(segment.device for _, segment in starts)
        busy = {device: _Busy(span for span, segment in starts if segment.device == device) for device in devices}
        anyone, free_since = _Busy(span for span, _ in starts), dict[str, float]()
        for (began, ended), segment in starts if len(devices) > 1 else ():
            since = free_since.get(segment.device, starts[0][0][0])
            others = {name: each.between(since, began) for name, each in busy.items() if name != segment.device}
            awaited = max(others, key=others.__getitem__)
            self._add(segment.device, segment.location, "waiting", anyone.between(since, began), awaited)
            free_since[segment.device] = max(since, ended)

    def _add_caller(
        self, intervals: Sequence[Interval], starts: Sequence[tuple[tuple[float, float], SegmentTime]], home: Location
    ) -> None:
        """While a call is served and no device works, values and requests are on their way to the next segment."""
        anyone = _Busy(span for span, _ in starts)
        moments = [began for (began, _), _ in starts]
        for began, ended, doing, location in intervals:
            if doing == "compiling":
                self.compiling += ended - began - anyone.between(began, ended)
            elif doing == "python" or not starts:
                self._add(CALLER, location or home, "python", ended - began - anyone.between(began, ended))
            else:
                first, last = bisect.bisect(moments, began), bisect.bisect(moments, ended)
                for position, (start, stop) in enumerate(
                    itertools.pairwise([began, *moments[first:last], ended]), first
                ):
                    segment = starts[min(position, len(starts) - 1)][1]
                    self._add(CALLER, segment.location, "transfer", stop - start - anyone.between(start, stop))

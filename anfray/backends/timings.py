"""Where the devices of this process have spent their time on profiled units, until a profile takes it."""

from __future__ import annotations

import json
import os
import threading
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol, TypeAlias, runtime_checkable

from anfray.api.errors import Location
from anfray.backends.device import Context, Runner
from anfray.vm.program import Segment
from anfray.vm.sunk import Loop

Kind: TypeAlias = Literal["native", "python", "transfer", "waiting"]
_MOST_SPANS = 200_000


class Mark(NamedTuple):
    """What code says that it is doing. A fused kernel is several lines, each with its estimated share."""

    shares: tuple[tuple[Location, float], ...]
    kind: Kind = "native"
    awaited: int | None = None  # A rank in the program's mesh.


@runtime_checkable
class Sampled(Protocol):
    """A Runner whose code leaves marks."""

    marks: Sequence[Mark]

    def run_sampled(self, context: Context, inputs: Sequence[Any], samples: Counter[int]) -> tuple[Any, ...]: ...


@dataclass
class SegmentTime:
    device: str
    mesh: tuple[str, ...]
    location: Location
    marks: Sequence[Mark]  # Empty if the device cannot tell its lines apart.
    seconds: float = 0.0
    samples: Counter[int] = field(default_factory=Counter)  # By the mark's number.
    spans: list[tuple[float, float]] = field(default_factory=list)  # By `time.time`.


class Ledger:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._lock = threading.Lock()
        self._times: dict[str, SegmentTime] = {}
        self._spans = 0

    def add(self, key: str, more: SegmentTime) -> None:
        with self._lock:
            own = self._times.get(key) or SegmentTime(more.device, more.mesh, more.location, more.marks)
            self._times[key] = own
            own.seconds += more.seconds
            own.samples.update(more.samples)
            own.spans += more.spans if self._spans < _MOST_SPANS else ()
            self._spans += len(more.spans)

    def take(self) -> dict[str, SegmentTime]:
        with self._lock:
            taken, self._times, self._spans = self._times, {}, 0
        return taken

    def take_as_text(self) -> str:
        """For another process's `add_text`. It is empty if there is nothing to tell."""
        return json.dumps({key: vars(each) for key, each in taken.items()}) if (taken := self.take()) else ""

    def add_text(self, text: str) -> None:
        for key, sent in json.loads(text).items():
            marks = [Mark(tuple((_location(at), x) for at, x in shares), *rest) for shares, *rest in sent["marks"]]
            samples = Counter({int(mark): count for mark, count in sent["samples"].items()})
            described = sent["device"], tuple(sent["mesh"]), _location(sent["location"]), marks
            self.add(key, SegmentTime(*described, sent["seconds"], samples, list(map(tuple, sent["spans"]))))


def _location(fields: list[Any]) -> Location:
    filename, line, function, caller = fields
    return Location(filename, line, function, caller and _location(caller))


LEDGER = Ledger()
os.register_at_fork(after_in_child=LEDGER.reset)


def timed_if_profiled(runner: Runner, segment: Segment, mesh: Sequence[object]) -> Runner:
    """Each run of the segment's code is then entered in the ledger."""
    if not segment.unit.is_profiled:
        return runner
    statements = segment.unit.entry.body.statements
    location = next((each.location for each in (*filter(_is_loop, statements), *statements)), segment.location)
    sampled = runner if isinstance(runner, Sampled) else None
    key, marks = os.urandom(8).hex(), sampled.marks if sampled else ()
    described = str(segment.target), tuple(map(str, mesh)), location, marks

    def run_timed(context: Context, *inputs: Any) -> tuple[Any, ...]:
        samples, began = Counter[int](), time.time()
        try:
            return sampled.run_sampled(context, inputs, samples) if sampled else runner(context, *inputs)
        finally:
            ended = time.time()
            LEDGER.add(key, SegmentTime(*described, ended - began, samples, [(began, ended)]))

    return run_timed


def _is_loop(statement: object) -> bool:
    return isinstance(statement, Loop)

"""What a runtime reports of its work, to the listeners given to `Runtime._subscribe`.

Every event is emitted in the caller's process, so it outlives any actor. Counts are those since the last such event.
They come when a call ends, before it returns, and every REPORT_SECONDS while it runs. A listener is called on any
thread, several at once, and may hold up the links: it must be quick, and must not use the runtime.
"""

from __future__ import annotations

import threading
import traceback
from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeAlias

from anfray.vm.program import Segment

HOST = "host"  # The caller's memory, as the end of a transfer.
REPORT_SECONDS = 0.5


class Prepared(NamedTuple):
    """A call has its program. If the runtime has not `seen` it before, the seconds are mostly the compiler's."""

    program: str
    seconds: float
    seen: bool


class Loaded(NamedTuple):
    """The devices have made their code for a new program, with this many look-ups in the cache on disk."""

    program: str
    seconds: float
    cache_hits: int = 0
    cache_misses: int = 0


class InFlight(NamedTuple):
    """How many calls are running or waiting for their turn."""

    calls: int


class Ran(NamedTuple):
    """Externals that a device began, and its time inside Externals, those still running included."""

    device: str
    externals: int
    seconds: float = 0.0


class Span(NamedTuple):
    """One External that has ended, by the `time.time` of its device's node. Only for listeners that ask."""

    device: str
    segment: Segment
    began: float
    ended: float


class Interpreted(NamedTuple):
    """By the VM."""

    instructions: int


class Moved(NamedTuple):
    source: str
    destination: str
    transfers: int
    size: int
    is_native: bool = False  # They are exchanges within a team.


class DeviceTotals(NamedTuple):
    """A device's own totals so far. `life` tells apart the processes that have been that device."""

    device: str
    life: int
    totals: Mapping[str, float]


class DeviceLoad(NamedTuple):
    """A device at this moment: the Externals that it has been given and has not finished, and its bytes in use."""

    device: str
    queued: int
    memory: int


class Restarted(NamedTuple):
    """A lost device, or "coordinator", has a new process."""

    member: str


class Recovered(NamedTuple):
    """The runtime has got over a fault, which may have cost it several actors and many calls a second try."""

    cause: str


class Checkpointed(NamedTuple):
    program: str
    size: int
    seconds: float


class Resumed(NamedTuple):
    """A call starts from the checkpoint in this file."""

    program: str
    path: str


class Counted(NamedTuple):
    """How far a map or a long loop has got, toward a total that may not be known."""

    program: str
    unit: str  # "items" or "iterations". A loop is only sampled while it runs, so nothing tells of its end.
    done: int
    total: int | None
    is_over: bool = False


class CallEnded(NamedTuple):
    program: str
    outcome: str  # "returned", "raised" or "cancelled".
    seconds: float


_OfCalls: TypeAlias = Prepared | Loaded | InFlight | Interpreted | Counted | CallEnded
_OfDevices: TypeAlias = Ran | Span | Moved | DeviceTotals | DeviceLoad
_OfFaults: TypeAlias = Restarted | Recovered | Checkpointed | Resumed
Event: TypeAlias = _OfCalls | _OfDevices | _OfFaults
Listener: TypeAlias = Callable[[Event], None]


class EventBus:
    """A runtime's listeners. Calling it emits an event."""

    def __init__(self) -> None:
        self._listeners: list[Listener] = []
        self.wants_spans = False

    @property
    def is_heard(self) -> bool:
        return bool(self._listeners)

    def add(self, listener: Listener, spans: bool = False) -> None:
        self._listeners.append(listener)
        self.wants_spans |= spans

    def __call__(self, event: Event) -> None:
        for listener in self._listeners:
            try:
                listener(event)
            except Exception:  # A fault in watching the work must not fail it.
                traceback.print_exc()


class Totals:
    """The listener behind `Runtime.stats`."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        names = "compiles", "externals", "transfers", "exchanges", "bytes_moved", "recoveries"
        self._counts = dict.fromkeys(names, 0)
        self._devices: dict[tuple[str, int], Mapping[str, float]] = {}

    def __call__(self, event: Event) -> None:
        with self._lock:
            if isinstance(event, Loaded):
                self._counts["compiles"] += 1
            elif isinstance(event, Ran):
                self._counts["externals"] += event.externals
            elif isinstance(event, Moved):
                self._counts["transfers"] += event.transfers
                self._counts["exchanges"] += event.transfers * event.is_native
                self._counts["bytes_moved"] += event.size
            elif isinstance(event, Recovered):
                self._counts["recoveries"] += 1
            elif isinstance(event, DeviceTotals):
                self._devices[event.device, event.life] = event.totals

    def read(self) -> dict[str, float]:
        with self._lock:
            totals: dict[str, float] = dict(self._counts)
            for (device, _), own in self._devices.items():
                for name, value in own.items():
                    totals[f"{device}.{name}"] = totals.get(f"{device}.{name}", 0) + value
        return totals

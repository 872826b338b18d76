"""What a runtime reports of its work. Every event is emitted in the caller's process, so it outlives any actor."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeAlias

HOST = "host"  # The caller's memory, as the end of a transfer.


class Loaded(NamedTuple):
    program: str
    seconds: float


class Ran(NamedTuple):
    device: str
    externals: int


class Moved(NamedTuple):
    source: str
    destination: str
    transfers: int
    size: int


class DeviceTotals(NamedTuple):
    """A device's own totals so far. `life` tells apart the processes that have been that device."""

    device: str
    life: int
    totals: Mapping[str, float]


class CallEnded(NamedTuple):
    program: str
    outcome: str  # "returned", "raised" or "cancelled".
    seconds: float


Event: TypeAlias = Loaded | Ran | Moved | DeviceTotals | CallEnded
Listener: TypeAlias = Callable[[Event], None]


class Totals:
    """The listener behind `Runtime.stats`."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._counts = dict.fromkeys(("compiles", "externals", "transfers", "bytes_moved", "recoveries"), 0)
        self._devices: dict[tuple[str, int], Mapping[str, float]] = {}

    def __call__(self, event: Event) -> None:
        with self._lock:
            if isinstance(event, Loaded):
                self._counts["compiles"] += 1
            elif isinstance(event, Ran):
                self._counts["externals"] += event.externals
            elif isinstance(event, Moved):
                self._counts["transfers"] += event.transfers
                self._counts["bytes_moved"] += event.size
            elif isinstance(event, DeviceTotals):
                self._devices[event.device, event.life] = event.totals

    def read(self) -> dict[str, float]:
        with self._lock:
            totals: dict[str, float] = dict(self._counts)
            for (device, _), own in self._devices.items():
                for name, value in own.items():
                    totals[f"{device}.{name}"] = totals.get(f"{device}.{name}", 0) + value
        return totals

"""A map's way to one device. Each is used by one thread."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from anfray.api.errors import DeviceError
from anfray.api.targets import Target
from anfray.backends.cpu.cores import available_cores
from anfray.runtime.calls.transport import Cancellation
from anfray.runtime.events import Loaded
from anfray.runtime.local.transport import LocalTransport
from anfray.runtime.maps.shared import Shared
from anfray.runtime.maps.station import ItemRuntime, Outcome, Station
from anfray.runtime.specs import card_of


class Batch(NamedTuple):
    outcomes: list[Outcome]  # Of the first few rows, at least one.
    loaded: list[Loaded]


class LaneLost(DeviceError):
    """The device went with a batch. The lane may be opened again."""

    def __init__(self, message: str, *, for_memory: bool) -> None:
        super().__init__(message)
        self.for_memory = for_memory


class Lane(ABC):
    target: Target

    def open(self, cancellation: Cancellation) -> None:  # noqa: B027 - a device in this process is always there.
        """Make the device ready, unless it is. A DeviceError means that it cannot be had."""

    @abstractmethod
    def run(self, rows: Sequence[tuple[Any, ...]], cancellation: Cancellation) -> Batch: ...

    @abstractmethod
    def close(self, *, check: bool) -> None:
        """With `check`, raise if an item has written what all share."""


class _LocalLane(Lane):
    def __init__(self, target: Target, station: Station, transport: LocalTransport) -> None:
        self.target, self._station, self._transport = target, station, transport

    def run(self, rows: Sequence[tuple[Any, ...]], cancellation: Cancellation) -> Batch:
        tally = self._transport._tallies[self.target]
        began = tally.begin(counts_loops=False)
        try:
            return Batch(self._station.run(rows, cancellation), self._station.runtime.take_loaded())
        finally:
            tally.end(began, None)

    def close(self, *, check: bool) -> None:
        self._transport.report()
        if check:
            self._station.watch.check(now=True)


def local_lanes(
    transport: LocalTransport, targets: Sequence[Target], shared: Shared, runtimes: dict[Any, ItemRuntime]
) -> list[Lane]:
    """CPU devices with equal cores share one of the `runtimes`, and so its compiled code."""
    specs = [transport.spec(target, None) for target in targets]
    hosts = [spec for spec in specs if spec.target.traits.is_host]
    spare = available_cores() - sum(spec.cores or 0 for spec in hosts)
    stations: dict[Any, Station] = {}
    lanes: list[Lane] = []
    for spec in specs:
        transport._open("native", spec.target, None)
        key: Any = spec.target
        if spec in hosts:
            key = spec.cores or max(1, spare // sum(not each.cores for each in hosts))
            spec = replace(spec, cores=key)
        if key not in runtimes:
            runtimes[key] = ItemRuntime(spec, card_of(spec, transport.specs.values()), transport.setup.remap)
        if key not in stations:
            stations[key] = Station(runtimes[key], shared, watches_generators=len(specs) > 1)
        lanes.append(_LocalLane(spec.target, stations[key], transport))
    return lanes

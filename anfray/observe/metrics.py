"""A runtime's events as Prometheus metrics. Their names and labels are public: see docs/guides/operating.md."""

from __future__ import annotations

import math
import threading
from collections.abc import Iterator
from functools import partial

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Metric

from anfray.observe.paces import Paces
from anfray.runtime import events

# Only the names of programs could grow without limit. Later ones share a label that no function has.
MAX_PROGRAMS = 50
OTHER_PROGRAMS = "(other)"

_OUTCOMES = ("returned", "raised", "cancelled")
_CALL_SECONDS = (0.0001, 0.0003, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 300, 1000, 3000)


class Metrics:
    """A listener, and a collector of what it has heard.

    A counter is set to 0 as soon as its labels are known: Prometheus sees no increase in a series that begins at 1.
    """

    def __init__(self) -> None:
        self._registry = CollectorRegistry()
        counter = partial(Counter, namespace="anfray", registry=self._registry)
        gauge = partial(Gauge, namespace="anfray", registry=self._registry)
        histogram = partial(Histogram, namespace="anfray", registry=self._registry, buckets=_CALL_SECONDS)
        device, pair = ["device"], ["source", "destination"]

        self._calls = counter("calls", "Calls that have ended.", ["program", "outcome"])
        self._durations = histogram("call_duration_seconds", "Time from a call's turn to its end.", ["program"])
        self._in_flight = gauge("calls_in_flight", "Calls that are running or waiting for their turn.")
        self._instructions = counter("vm_instructions", "Instructions that the VM has run.")
        self._externals = counter("externals", "Segments that the device has begun.", device)
        self._busy = counter("device_busy_seconds", "Time that the device has spent in segments.", device)
        self._queued = gauge("device_queued_externals", "Segments that the device has yet to finish.", device)
        self._memory = gauge("device_memory_bytes", "Memory that the device has in use.", device)
        self._transfers = counter("transfers", "Arrays copied between processes or device memories.", pair)
        self._exchanges = counter("exchanges", "Transfers that devices made from inside a segment.", pair)
        self._moved = counter("transferred_bytes", "The size of the arrays copied.", pair)
        self._compiles = counter("compiles", "Programs loaded for the first time.")
        self._compiling = counter("compile_seconds", "Time spent compiling.", ["step"])
        self._lookups = counter("cache_lookups", "Searches for compiled code.", ["cache", "result"])
        self._restarts = counter("restarts", "New processes for a lost device or coordinator.", ["member"])
        self._recoveries = counter("recoveries", "Faults that the runtime has got over.")
        self._checkpoints = counter("checkpoints", "Checkpoints written.")
        self._checkpointed = gauge("last_checkpoint_timestamp_seconds", "When the latest was written, or 0.")
        counted = ["program", "unit"]
        self._done = gauge("progress_done", "Items of a map, or iterations of a long loop, that are done.", counted)
        self._planned = gauge("progress_planned", "How many there are in all, or NaN.", counted)
        self._left = gauge("progress_left_seconds", "The time that the rest should take, or NaN.", counted)

        self._paces = Paces()
        self._programs: set[str] = set()
        self._counted_names: set[str] = set()
        self._devices: set[str] = set()
        self._lock = threading.Lock()
        self._restarts.labels("coordinator")
        for step in ("frontend", "backend"):
            self._compiling.labels(step)
        for cache in ("memory", "disk"):
            for result in ("hit", "miss"):
                self._lookups.labels(cache, result)

    def collect(self) -> Iterator[Metric]:
        """Without the `_created` twin of each counter, which the library can only turn off for the whole process."""
        with self._lock:  # Or one scrape could clear what another has just set.
            for gauge in self._done, self._planned, self._left:
                gauge.clear()
            for pace in self._paces.all():
                program, unit, done, total, _ = pace.latest
                for gauge, value in (self._done, done), (self._planned, total), (self._left, pace.seconds_left):
                    gauge.labels(program, unit).set(math.nan if value is None else value)
            families = list(self._registry.collect())
        for family in families:
            family.samples = [sample for sample in family.samples if not sample.name.endswith("_created")]
            yield family

    def __call__(self, event: events.Event) -> None:
        match event:
            case events.InFlight():
                self._in_flight.set(event.calls)
            case events.Ran():
                self._externals.labels(self._device(event.device)).inc(event.externals)
                self._busy.labels(event.device).inc(event.seconds)
            case events.DeviceLoad():
                self._queued.labels(self._device(event.device)).set(event.queued)
                self._memory.labels(event.device).set(event.memory)
            case events.Moved():
                self._transfers.labels(event.source, event.destination).inc(event.transfers)
                self._exchanges.labels(event.source, event.destination).inc(event.transfers * event.is_native)
                self._moved.labels(event.source, event.destination).inc(event.size)
            case events.Interpreted():
                self._instructions.inc(event.instructions)
            case events.CallEnded():
                program = self._program(event.program)
                self._calls.labels(program, event.outcome).inc()
                self._durations.labels(program).observe(event.seconds)
            case events.Prepared(seen=True):
                self._lookups.labels("memory", "hit").inc()
            case events.Prepared():
                self._program(event.program)
                self._lookups.labels("memory", "miss").inc()
                self._compiling.labels("frontend").inc(event.seconds)
            case events.Loaded():
                self._compiles.inc()
                self._compiling.labels("backend").inc(event.seconds)
                self._lookups.labels("disk", "hit").inc(event.cache_hits)
                self._lookups.labels("disk", "miss").inc(event.cache_misses)
            case events.Restarted():
                self._restarts.labels(event.member).inc()
            case events.Counted():
                self._paces.note(event._replace(program=self._counted(event.program)))
            case events.Recovered():
                self._recoveries.inc()
            case events.Checkpointed():
                self._checkpoints.inc()
                self._checkpointed.set_to_current_time()

    def come_to_rest(self) -> None:
        """The runtime has closed. Its last report may be from the middle of a call, and a file would keep that."""
        self._in_flight.set(0)
        for name in list(self._devices):
            self._queued.labels(name).set(0)

    def _device(self, name: str) -> str:
        if name not in self._devices:
            self._devices.add(name)
            for counter in (self._externals, self._busy, self._restarts):
                counter.labels(name)
        return name

    def _counted(self, name: str) -> str:
        with self._lock:
            if len(self._counted_names) < MAX_PROGRAMS:
                self._counted_names.add(name)
        return name if name in self._counted_names else OTHER_PROGRAMS

    def _program(self, name: str) -> str:
        if name in self._programs:
            return name
        with self._lock:
            if len(self._programs) < MAX_PROGRAMS:
                self._programs.add(name)
            label = name if name in self._programs else OTHER_PROGRAMS
        self._durations.labels(label)
        for outcome in _OUTCOMES:
            self._calls.labels(label, outcome)
        return label

"""Counts of work that cost little to keep, and are taken now and then to make events."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from anfray.backends.loop_counts import THREAD, LoopCount
from anfray.vm.machine import Run


class DeviceTally:
    """The Externals of one device. It is busy while any call has one running on it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self.running = 0
        self._externals = 0
        self._counts: list[LoopCount] = []  # Of the threads that are running Externals.
        self._busy = self._since = 0.0
        self._spans: list[tuple[Any, float, float]] = []

    def begin(self, *, counts_loops: bool = True) -> float:
        now = time.perf_counter()
        with self._lock:
            if counts_loops:
                self._counts.append(count := THREAD.count)
                count.names = ()
            self._externals += 1
            self.running += 1
            if self.running == 1:
                self._since = now
        return now

    def end(self, began: float, span_of: Any) -> None:
        """Unless `span_of` is None, a span is kept under that name."""
        now = time.perf_counter()
        with self._lock:
            self.running -= 1
            if (count := THREAD.count) in self._counts:
                self._counts.remove(count)
            if not self.running:
                self._busy += max(now - self._since, 0)
            if span_of is not None:
                ended = time.time()
                self._spans.append((span_of, ended - (now - began), ended))

    def loops(self) -> list[tuple[str, int, int]]:
        """Those under way now: each one's name, its iterations so far, and all of them."""
        with self._lock:
            return list(filter(None, map(LoopCount.read, self._counts)))

    def take(self) -> tuple[int, float, list[tuple[Any, float, float]]]:
        """Since it was last taken: the Externals begun, the seconds busy, and the spans."""
        with self._lock:
            now = time.perf_counter()
            taken = self._externals, self._busy + (now - self._since if self.running else 0), self._spans
            self._externals, self._busy, self._spans, self._since = 0, 0.0, [], now
        return taken


class InstructionTally:
    """The instructions of every VM in one process."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._runs: set[Run] = set()
        self._of_ended = self._taken = 0

    def after_fork(self) -> None:
        self._lock = threading.Lock()

    @contextmanager
    def counting(self, run: Run) -> Iterator[None]:
        with self._lock:
            self._runs.add(run)
        try:
            yield
        finally:
            with self._lock:
                self._runs.remove(run)
                self._of_ended += run.executed

    def take(self) -> int:
        with self._lock:
            before, self._taken = self._taken, self._of_ended + sum(run.executed for run in self._runs)
            return self._taken - before

"""The turns that calls take on a CPU device, so that together they keep to its cores.

As many calls run as it has cores, and the others wait in order, having allocated nothing. But a call may never end, or
may be waiting for one behind it. So another is let in when all have run for a second, one more after two further
seconds, then four, and so on. While there are too many, each rests for part of the time.
"""

from __future__ import annotations

import ctypes
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

PATIENCE_SECONDS = 1.0
_LOOK_SECONDS = 0.05  # How often a waiting call looks at the time, and at whether it is still wanted.
_LONGEST_REST = 0.5  # A resting call does not notice a cancel.


@dataclass(slots=True)
class _Turn:
    began: float
    rested: tuple[float, float] | None = None  # When it last did, by the clock and by its thread's CPU time.


class Turns:
    """A turn belongs to a thread, so a call that is made from inside another needs none of its own."""

    def __init__(self, cores: int) -> None:
        self.is_crowded = ctypes.c_int32()
        self._cores = cores
        self._lock = threading.Lock()
        self._running: dict[int, _Turn] = {}  # By thread, oldest first.
        self._waiting: deque[threading.Event] = deque()

    def is_held(self) -> bool:
        return threading.get_ident() in self._running

    def take_if_free(self) -> bool:
        with self._lock:
            return not self._waiting and self._enter()

    def take(self, is_cancelled: Callable[[], object]) -> bool:
        """Wait for a turn. Returns False if the call is cancelled first."""
        if self.take_if_free():
            return True
        with self._lock:
            self._waiting.append(called := threading.Event())
        try:
            while not is_cancelled():
                with self._lock:
                    if self._waiting[0] is called and self._enter():
                        return True
                    called.clear()
                called.wait(_LOOK_SECONDS)
            return False
        finally:
            with self._lock:
                self._waiting.remove(called)
                self._call_next()

    def leave(self) -> None:
        with self._lock:
            self._running.pop(threading.get_ident(), None)
            self.is_crowded.value = len(self._running) > self._cores
            self._call_next()

    def rest(self) -> None:
        """Sleep until this thread has had no more than its share of the cores."""
        if (turn := self._running.get(threading.get_ident())) is None:
            return
        if turn.rested is not None:
            passed, used = time.monotonic() - turn.rested[0], time.thread_time() - turn.rested[1]
            if (owed := min(used * len(self._running) / self._cores - passed, _LONGEST_REST)) > 0:
                time.sleep(owed)
        turn.rested = time.monotonic(), time.thread_time()

    def _enter(self) -> bool:
        now, surplus = time.monotonic(), len(self._running) - self._cores
        if surplus >= 0 and now - next(reversed(self._running.values())).began < PATIENCE_SECONDS * 2**surplus:
            return False
        self._running[threading.get_ident()] = _Turn(now)
        self.is_crowded.value = surplus >= 0
        return True

    def _call_next(self) -> None:
        if self._waiting:
            self._waiting[0].set()

"""How far the outermost counted loop of a running segment has got. Native code writes it, and any thread reads it."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Sequence


class LoopCount:
    def __init__(self) -> None:
        self.words = (ctypes.c_int64 * 3)()  # The loop's number from 1, or 0; its iterations so far; and all of them.
        self.names: Sequence[str] = ()  # Of the segment's loops.

    def read(self) -> tuple[str, int, int] | None:
        (number, done, total), names = self.words, self.names
        return (names[number - 1], done, total) if 0 < number <= len(names) and 0 <= done <= total else None


class _OfThread(threading.local):
    def __init__(self) -> None:
        self.count = LoopCount()  # It outlives every call on the thread, so native code may keep its address.


THREAD = _OfThread()

"""Watches the calling thread while a profile is taken. The devices keep their own times: see `backends/timings.py`."""

from __future__ import annotations

import functools
import os
import sys
import threading
import time
from collections.abc import Callable
from types import FrameType
from typing import Any, Literal, NamedTuple

from anfray.api.errors import Location
from anfray.backends import timings
from anfray.frontend.fallback.ownership import Ownership

_SECONDS = 0.004  # Between samples. Each takes the GIL for some tens of microseconds.
_PACKAGE = os.path.dirname(os.path.dirname(timings.__file__))
_NO_FILES = ("<frozen", "<string>")  # Python's own modules, and the methods that it writes for dataclasses.
_COMPILER = ("frontend", "ir", "passes", "gradients", "partition", "spread", "kernels")
_COMPILING = {"_compile", "_load", "_new_outline", "compile_unit", "load_library"}  # Functions of other packages.

Doing = Literal["python", "compiling", "serving"]  # The last is running a call, or waiting for the devices to.


class Interval(NamedTuple):
    began: float
    ended: float
    doing: Doing
    location: Location | None  # With the user's frames only.


@functools.lru_cache(maxsize=1024)
def _package_of(filename: str) -> str | None:
    """Within anfray."""
    return filename[len(_PACKAGE) + 1 :].partition(os.sep)[0] if filename.startswith(_PACKAGE + os.sep) else None


class Watcher:
    def __init__(self, function: Any, outermost: FrameType) -> None:
        """Frames from `outermost` on are the profile's callers."""
        self.intervals: list[Interval] = []
        self._is_users: Callable[[str], bool] = functools.cache(Ownership(function).is_users)
        self._outermost, self._watched = outermost, threading.get_ident()
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._watch, name="anfray profile", daemon=True)
        self._since = time.time()
        self._thread.start()

    def stop(self) -> None:
        self._stopped.set()
        self._thread.join()

    def _watch(self) -> None:
        while not self._stopped.wait(_SECONDS):
            seen, now = self._look(sys._current_frames().get(self._watched)), time.time()
            began, self._since = self._since, now
            if self.intervals and self.intervals[-1][2:] == seen:
                began = self.intervals.pop().began
            self.intervals.append(Interval(began, now, *seen))

    def _look(self, frame: FrameType | None) -> tuple[Doing, Location | None]:
        doing: Doing = "python"
        lines: list[Location] = []
        while frame is not None and frame is not self._outermost:
            code = frame.f_code
            if (package := _package_of(code.co_filename)) is None:
                if self._is_users(code.co_filename) and not code.co_filename.startswith(_NO_FILES):
                    lines.append(Location(code.co_filename, frame.f_lineno or code.co_firstlineno, code.co_name))
            elif package in _COMPILER or code.co_name in _COMPILING:
                doing = "compiling" if not lines else doing
            elif package == "runtime" and doing == "python" and not lines:
                doing = "serving"
            frame = frame.f_back
        location = None
        for line in reversed(lines):
            location = line._replace(caller=location)
        return doing, location

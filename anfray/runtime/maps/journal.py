"""The finished items of a map, in a file that grows, so that the same map skips them after a restart.

Each record is its length, then a whole checkpoint that holds one batch. A record that a crash tore is cut off.
"""

from __future__ import annotations

import io
import logging
import os
import struct
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from anfray.boundary.digests import Indescribable, digest
from anfray.runtime.checkpoints import files
from anfray.runtime.events import Checkpointed, EventBus, Resumed

SUFFIX = ".items"
ABSENT: Any = object()
Key = tuple[int, bytes]  # An item's position, and the digest of its arguments.

_LENGTH = struct.Struct("<Q")
_MOST_TWINS = 64  # Copies of one map that run at once, each with a file of its own.
_SYNC_SECONDS = 2.0  # A killed process loses nothing, and a power cut this much.


class Journal:
    def __init__(self, folder: Path, name: str, what: object, emit: EventBus) -> None:
        """`what` tells this map from others."""
        self._name, self._emit = name, emit
        self._lock = threading.Lock()
        self._places: dict[Key, int] = {}  # Where each one's record begins.
        self._latest: tuple[int, dict[Key, Any]] = -1, {}  # The record that was read last.
        self._file: BinaryIO | None = None
        self._has_warned, self._synced = False, time.monotonic()
        try:
            self._identity = digest(what)
            self._file = self._claim(folder)
            self._read_places(self._file)
        except (Indescribable, OSError) as error:
            self._warn(error)
        if self._places:
            emit(Resumed(name, str(self._path)))

    def _claim(self, folder: Path) -> BinaryIO:
        for number in range(_MOST_TWINS):
            self._path = folder / f"map-{self._identity.hex()[:32]}-{number}{SUFFIX}"
            self._path.open("ab").close()
            if (file := files.claim(self._path)) is not None:
                return file
        raise OSError(f"{str(self._path)!r} is in use")

    def _read_places(self, file: BinaryIO) -> None:
        end = 0
        with suppress(files.Unusable):
            while True:
                self._places |= dict.fromkeys(self._record(file, end), end)
                end = file.tell()
        file.truncate(end)

    def _record(self, file: BinaryIO, start: int) -> dict[Key, Any]:
        room = file.seek(0, os.SEEK_END) - file.seek(start) - _LENGTH.size
        if room < 0 or (length := _LENGTH.unpack(file.read(_LENGTH.size))[0]) > room:
            raise files.Unusable("it is cut short")
        return dict(files.read(io.BytesIO(file.read(length)), self._identity))

    def key(self, index: int, row: tuple[Any, ...]) -> Key | None:
        try:
            return None if self._file is None else (index, digest(row))
        except Indescribable as error:
            self._warn(error)
            return None

    def result(self, key: Key | None) -> Any:
        with self._lock:
            if key not in self._places or key is None or self._file is None:
                return ABSENT
            if (start := self._places.pop(key)) != self._latest[0]:
                self._latest = start, self._record(self._file, start)
            return self._latest[1].pop(key)

    def add(self, finished: Sequence[tuple[Key, Any]]) -> None:
        began, record = time.perf_counter(), io.BytesIO()
        kept = [(key, value) for key, value in finished if self._can_hold(value)]
        with self._lock:
            if self._file is None or not kept:
                return
            try:
                files.write(record, self._identity, kept)
                self._file.seek(0, os.SEEK_END)
                self._file.writelines([_LENGTH.pack(record.tell()), record.getbuffer()])
                self._file.flush()
                if time.monotonic() - self._synced > _SYNC_SECONDS:
                    os.fsync(self._file.fileno())
                    self._synced = time.monotonic()
            except (OSError, TypeError, ValueError) as error:
                self._warn(error)
                return
        self._emit(Checkpointed(self._name, record.tell(), time.perf_counter() - began))

    def _can_hold(self, value: Any) -> bool:
        """Only what comes back as it was, without pickle."""
        if isinstance(value, tuple | list | set | frozenset | dict):
            is_plain = type(value).__module__ == "builtins" or hasattr(value, "_fields")
            if is_plain:
                return all(map(self._can_hold, value.items() if isinstance(value, dict) else value))
        elif type(value) in (type(None), bool, int, float, complex, str, bytes) or (
            (type(value) is np.ndarray or isinstance(value, np.generic)) and value.dtype.kind in "biufc"
        ):
            return True
        self._warn(f"a checkpoint holds numbers, text, arrays and containers of them, not a {type(value).__name__}")
        return False

    def _warn(self, reason: object) -> None:
        if not self._has_warned:
            self._has_warned = True
            logging.getLogger("anfray").warning("items of the map of %s cannot be saved: %s", self._name, reason)

    def close(self, *, is_finished: bool) -> None:
        with self._lock, suppress(OSError):
            file, self._file = self._file, None
            if file is not None:
                with file:
                    if is_finished or not file.seek(0, os.SEEK_END):
                        self._path.unlink()

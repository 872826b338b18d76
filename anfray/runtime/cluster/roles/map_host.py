"""The maps that are open on a device actor. Functions, items and results are pickled, as those of Ray's tasks are."""

from __future__ import annotations

import functools
import io
import os
import pickle
import threading
import traceback
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from ray import cloudpickle

from anfray.api.errors import Location, traceback_at
from anfray.runtime.calls.remarks import Remark
from anfray.runtime.calls.transport import Cancellation
from anfray.runtime.cluster import user_modules
from anfray.runtime.cluster.roles.library_output import LISTENER
from anfray.runtime.events import Loaded
from anfray.runtime.invocation import Remap
from anfray.runtime.maps.shared import Shared
from anfray.runtime.maps.station import ItemRuntime, Outcome, Station
from anfray.runtime.specs import DeviceSpec
from anfray.runtime.tally import DeviceTally

_SMALL_FUNCTION = 1 << 20  # Bytes, with what it holds. A larger one is not kept for the next map.


class Pickled(NamedTuple):
    data: bytes
    buffers: tuple[bytes, ...]  # Arrays are read-only views of these, so that no write to one is lost unnoticed.

    @classmethod
    def of(cls, value: object) -> Pickled:
        buffers: list[pickle.PickleBuffer] = []
        data = cloudpickle.dumps(value, protocol=5, buffer_callback=buffers.append)
        return cls(data, tuple(buffer.raw().tobytes() for buffer in buffers))

    @property
    def size(self) -> int:
        return len(self.data) + sum(map(len, self.buffers))

    def load(self) -> Any:
        return pickle.loads(self.data, buffers=self.buffers)


class Opening(NamedTuple):
    """All that an actor needs before a map's first item."""

    function: Pickled
    arguments: Pickled
    modules: dict[str, user_modules.Source]
    path: list[str]
    folder: str
    remap: Remap
    error_state: Any  # NumPy's.


# A function that comes again is the same object, and so keeps its compiled code.
_remembered = functools.lru_cache(maxsize=16)(Pickled.load)


class _Open(NamedTuple):
    station: Station
    cancellation: Cancellation
    error_state: Any


class MapHost:
    def __init__(self, spec: DeviceSpec, tally: DeviceTally) -> None:
        self._spec, self._tally = spec, tally
        self._runtime: ItemRuntime | None = None
        self._maps: dict[int, _Open] = {}
        self._opening = threading.Lock()

    def open(self, number: int, opening: Opening) -> None:
        with self._opening:
            self._runtime = self._runtime or ItemRuntime(
                self._spec, 0, opening.remap
            )  # Ray shows it only its own card.
            if user_modules.offer(opening.modules, opening.path):
                _remembered.cache_clear()
            with suppress(OSError):  # Another node may not have it.
                os.chdir(opening.folder)
            function = (_remembered if opening.function.size < _SMALL_FUNCTION else Pickled.load)(opening.function)
            station = Station(self._runtime, Shared(function, *opening.arguments.load()), watches_generators=True)
            self._maps[number] = _Open(station, Cancellation(), opening.error_state)

    def run(self, number: int, rows: bytes) -> tuple[bytes, list[Loaded]]:
        station, cancellation, error_state = self._maps[number]
        remarks: list[Remark] = []

        def said() -> list[Remark]:
            taken, remarks[:] = remarks[:], []
            return taken

        began, LISTENER.hear = self._tally.begin(counts_loops=False), remarks.append
        try:
            with np.errstate(**error_state):
                outcomes = station.run(pickle.loads(rows), cancellation, said)
        finally:
            LISTENER.hear = None
            self._tally.end(began, None)
        return _pickled(outcomes), station.runtime.take_loaded()

    def close(self, number: int, check: bool) -> None:
        if (opened := self._maps.pop(number, None)) is not None:
            opened.cancellation.request()
            if check:
                opened.station.watch.check(now=True)


def _pickled(outcomes: Sequence[Outcome]) -> bytes:
    """One after another, so that a result which cannot be pickled fails only its own item."""
    pickler = cloudpickle.Pickler(file := io.BytesIO(), protocol=5)
    for value, error, remarks in outcomes:
        start = file.tell()
        try:
            pickler.dump((value, error and _portable(error), remarks))
        except Exception as failure:
            file.truncate(file.seek(start))
            refusal = TypeError(f"the result cannot be sent back from the device: {failure}")
            cloudpickle.dump((None, (refusal, None), remarks), file)
            break
        pickler.clear_memo()
    return file.getvalue()


def unpickled(data: bytes) -> list[Outcome]:
    file, outcomes = io.BytesIO(data), []
    while file.tell() < len(data):
        value, failure, remarks = pickle.load(file)
        error = failure and failure[0].with_traceback(failure[1] and traceback_at(failure[1]))
        outcomes.append(Outcome(value, error, remarks))
    return outcomes


def _portable(error: BaseException) -> tuple[BaseException, Location | None]:
    """With the lines of its traceback. One that cannot be rebuilt keeps its nearest built-in class."""
    location = None
    for frame, line in traceback.walk_tb(error.__traceback__):
        location = Location(frame.f_code.co_filename, max(line or 1, 1), frame.f_code.co_name, location)
    with suppress(Exception):
        pickle.loads(cloudpickle.dumps(error))
        return error, location
    kinds = (cls for cls in type(error).__mro__ if cls.__module__ == "builtins" and not issubclass(cls, UnicodeError))
    kind: Any = next(kinds)
    return kind(f"{type(error).__name__}: {error}"), location

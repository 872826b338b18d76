"""The checkpoint of one call or loop: when to save it, which file to resume, and when that may go."""

from __future__ import annotations

import contextlib
import logging
import os
import secrets
import time
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from pathlib import Path
from typing import BinaryIO, NamedTuple

from anfray.api import summary
from anfray.api.errors import DeviceError, Location
from anfray.boundary.pauses import Stop
from anfray.runtime.calls.transport import Transport
from anfray.runtime.checkpoints import files, state
from anfray.runtime.checkpoints.inputs import Inputs
from anfray.runtime.events import Checkpointed, Listener, Resumed

INTERVAL_SECONDS = 2.0  # At least.
WORK_PER_SAVE = 80  # The interval is this many times what the last save cost, if that is more.
_NAME_BYTES = 8
_PARTS_OF_VERSION_1 = [2 * _NAME_BYTES, 2 * _NAME_BYTES, 8]  # The lengths of those of its names.
_LOG = logging.getLogger("anfray")
_MENTIONED: set[object] = set()  # Each file and each loop is worth one warning in a process.


class Folder(NamedTuple):
    path: Path
    emit: Listener
    transport: Transport  # It holds the resident arrays of a checkpoint that is resumed.


class Owned(NamedTuple):
    path: Path
    file: BinaryIO  # It is locked while it is open.


class Finished(list[Owned]):
    """The files of loops that have ended. Python's code before a later loop runs again, and they shorten that."""

    def delete(self) -> None:
        for path, _ in self:
            with contextlib.suppress(OSError):
                path.unlink()
        self.release()

    def release(self) -> None:
        while self:
            self.pop().file.close()


# Where a loop that ends leaves its file: with the loop or the call around it that Python runs.
AROUND: ContextVar[Finished | None] = ContextVar("around", default=None)


def warn_once(topic: object, message: str, *details: object) -> None:
    if topic not in _MENTIONED:
        _MENTIONED.add(topic)
        _LOG.warning(message, *details)


def warn_of_loop(where: Location, reason: object) -> None:
    warn_once((where[:2], str(reason)), "%s:%s: anfray cannot save this loop of %s(): %s", *where[:3], reason)


class Keeper:
    def __init__(self, folder: Folder, name: str, inputs: Inputs, around: Finished | None) -> None:
        self.inputs, self.interval = inputs, INTERVAL_SECONDS
        self._folder, self._name, self._around = folder, name, around
        self._owned: Owned | None = None
        self.inner = Finished()  # Of the loops inside this one, since its latest save.
        self._has_warned = False

    def _prefix(self) -> str:
        return f"{self.inputs.source_digest[:_NAME_BYTES].hex()}-{self.inputs.digest[:_NAME_BYTES].hex()}-"

    def _files(self) -> list[Path]:
        """Those named for this call, the latest first. Arrays are read only if the source has any."""
        try:
            names = os.listdir(self._folder.path)
        except OSError:  # `save` will say so.
            return []
        for name in names:
            if [*map(len, name.removesuffix(files.SUFFIX).split("-"))] == _PARTS_OF_VERSION_1:
                self._keep(self._folder.path / name, "it is of version 1, which holds an earlier compiler's code")
        names = [name for name in names if name.startswith(self.inputs.source_digest[:_NAME_BYTES].hex())]
        paths = [self._folder.path / name for name in names if name.startswith(self._prefix())]
        return sorted(paths, key=_changed_at, reverse=True)

    def resume(self, enter: Callable[[tuple[Stop, ...], Callable[[], None]], None]) -> bool:
        """`enter` is given the stops and what changes the inputs. If it raises Unusable, it has changed nothing."""
        for path in self._files():
            if (file := files.claim(path)) is None:
                continue
            with contextlib.ExitStack() as undo:
                undo.enter_context(file)
                if path.suffix != files.SUFFIX:  # Its writer was killed.
                    Finished([Owned(path, file)]).delete()
                    continue
                try:
                    content = files.read(file, self.inputs.digest, mapped=True)
                    if not state.is_for(self.inputs, content):
                        continue
                    with files.as_unusable():
                        rebuilt = state.rebuild(self.inputs, content, self._folder.transport)
                    enter(*rebuilt)
                except (files.Unusable, OSError) as why:
                    self._keep(path, why)
                    continue
                undo.pop_all()
            self._owned = Owned(path, file)
            summary._skip_to(content["summaries"])
            self._folder.emit(Resumed(self._name, str(path)))
            return True
        return False

    def _keep(self, path: Path, why: object) -> None:
        """It may hold the only copy of long work."""
        message = "anfray is not using the checkpoint %s: %s. %s starts over. The file is kept, and %s"
        warn_once((path, _changed_at(path)), message, path, why, self._name, "af.read_checkpoint opens a whole one")

    def save(self, stops: Sequence[Stop], where: Location) -> bool:
        """The work goes on whether or not it can be saved."""
        began, is_saved = time.perf_counter(), False
        try:
            content = state.capture(self.inputs, stops) | {"summaries": summary._next_steps()}
            new = self._folder.path / f"{self._prefix()}{secrets.token_hex(6)}{files.SUFFIX}"
            path = new if self._owned is None else self._owned.path
            file = files.replace(path, self.inputs.digest, content)
        except TypeError as error:
            warn_of_loop(where, error)
        except (OSError, MemoryError, DeviceError) as error:
            if not self._has_warned:
                _LOG.warning("anfray cannot save a checkpoint of %s in %s: %s", self._name, self._folder.path, error)
            self._has_warned = True
        else:
            self.inner.delete()
            self.release()
            self._owned, is_saved = Owned(path, file), True
            self._folder.emit(Checkpointed(self._name, file.tell(), time.perf_counter() - began))
        self.interval = max(INTERVAL_SECONDS, WORK_PER_SAVE * (time.perf_counter() - began))
        return is_saved

    def finish(self) -> None:
        """The work is done, and so is that of the loops inside it."""
        finished = Finished() if self._around is None else self._around
        finished += filter(None, [self._owned])
        self._owned = None
        while self.inner:
            finished.append(self.inner.pop())
        if self._around is None:
            finished.delete()

    def release(self) -> None:
        self.inner.release()
        if self._owned is not None:
            self._owned.file.close()
        self._owned = None


def _changed_at(path: Path) -> float:
    try:
        return path.stat().st_mtime
    except OSError:
        return 0.0

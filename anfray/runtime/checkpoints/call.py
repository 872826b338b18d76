"""One call's checkpoints, as the caller's process keeps them: when to save, and which one to resume."""

from __future__ import annotations

import contextlib
import logging
import os
import secrets
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from anfray.backends.cache import software_key
from anfray.runtime.calls.host_actions import HostActions
from anfray.runtime.checkpoints import files
from anfray.runtime.checkpoints.identity import CallIdentity
from anfray.runtime.checkpoints.memory import Snapshot
from anfray.runtime.events import Checkpointed, Listener, Resumed
from anfray.runtime.invocation import Invocation
from anfray.runtime.layout import Array

INTERVAL_SECONDS = 2.0  # At least.
WORK_PER_SAVE = 20  # The interval is this many times what the last save took, if that is more.
_NAME_BYTES = 8
_LOG = logging.getLogger("anfray")
_MENTIONED: set[Path] = set()  # Each file of another installation is worth one warning in a process.


class State(NamedTuple):
    """A call between two Externals. Inputs that it does not write are left out, as whoever resumes it has them."""

    machine: dict[str, Any]
    memories: dict[str, Snapshot]  # By device.
    written: dict[int, Array]  # The elements of its written array inputs.


class Checkpoints:
    """A context manager around all the attempts at a call. If the call succeeds, the files that it could use go."""

    def __init__(self, folder: Path, call: Invocation, transport: str, actions: HostActions, emit: Listener) -> None:
        self.identity = CallIdentity(call, transport)
        self.saves = 0
        self.first_interval = INTERVAL_SECONDS
        self._folder, self._name, self._actions, self._emit = folder, call.program.name, actions, emit
        self._owned: tuple[Path, BinaryIO] | None = None
        self._has_files = self._has_warned = False
        self._unusable: set[Path] = set()  # These are kept, as they may hold the only copy of long work.

    def __enter__(self) -> Checkpoints:
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        self._own(None)
        for path in self._files() if kind is None and self._has_files else ():
            if path not in self._unusable and (file := files.claim(path)) is not None:
                with file, contextlib.suppress(OSError):
                    path.unlink()

    def _own(self, owned: tuple[Path, BinaryIO] | None) -> None:
        if self._owned is not None:
            self._owned[1].close()
        self._owned = owned

    def _prefix(self) -> str:
        return f"{self.identity.of_program[:_NAME_BYTES].hex()}-{self.identity.of_call[:_NAME_BYTES].hex()}-"

    def _files(self) -> list[Path]:
        """Those named for this call, the latest first. The inputs are read only if the program has any."""
        try:
            program = self.identity.of_program[:_NAME_BYTES].hex()
            names = [name for name in os.listdir(self._folder) if name.startswith(program)]
            paths = [self._folder / name for name in names if name.startswith(self._prefix())]
        except (OSError, TypeError):  # `save` will say so.
            return []
        self._has_files |= bool(paths)
        return sorted(paths, key=_changed_at, reverse=True)

    def latest(self) -> State | None:
        """Where an attempt begins. It rewinds the host actions to there."""
        self._own(None)
        for path in self._files():
            if path.suffix != files.SUFFIX or (file := files.claim(path)) is None:
                continue
            self._own((path, file))
            try:
                content = files.read(file, self.identity.of_call)
            except (files.Unusable, OSError) as why:
                self._own(None)
                self._keep(path, why)
                continue
            self._actions.rewind(content["host"])
            self._emit(Resumed(self._name, str(path)))
            return State(content["machine"], content["memories"], content["written"])
        self._mention_other_installations()
        self._actions.rewind(None)
        return None

    def _keep(self, path: Path, why: object) -> None:
        if path not in self._unusable:
            self._unusable.add(path)
            advice = "The file is kept, and af.read_checkpoint opens a whole one"
            _LOG.warning("anfray is not using the checkpoint %s: %s. %s starts over. %s", path, why, self._name, advice)

    def _mention_other_installations(self) -> None:
        """A file knows its program by the compiled code, so one of another compiler's cannot tell whose it is."""
        with contextlib.suppress(OSError):
            for path in sorted(self._folder.glob(f"*{files.SUFFIX}")):
                if not path.stem.endswith(_installation()) and path not in _MENTIONED:
                    _MENTIONED.add(path)
                    self._keep(path, "another installation of anfray wrote it, for other compiled code or other inputs")

    def save(self, capture: Callable[[], State]) -> float:
        """The seconds until the next is due. The call goes on whether or not this one can be saved."""
        if self._actions.catching_up:  # The caller's variables and summaries are ahead of the devices.
            return INTERVAL_SECONDS
        began = time.perf_counter()
        try:
            new = f"{self._prefix()}{secrets.token_hex(4)}-{_installation()}{files.SUFFIX}"
            path = self._folder / new if self._owned is None else self._owned[0]
            content = {**capture()._asdict(), "host": self._actions.state()}
            file = files.replace(path, self.identity.of_call, content)
        except (OSError, TypeError, MemoryError) as error:
            if not self._has_warned:
                _LOG.warning("anfray cannot save a checkpoint of %s in %s: %s", self._name, self._folder, error)
            self._has_warned = True
        else:
            self._own((path, file))
            self.saves, self._has_files = self.saves + 1, True
            self._emit(Checkpointed(self._name, file.tell(), time.perf_counter() - began))
        return max(INTERVAL_SECONDS, WORK_PER_SAVE * (time.perf_counter() - began))


def _changed_at(path: Path) -> float:
    try:
        return path.stat().st_mtime
    except OSError:
        return 0.0


def _installation() -> str:
    return software_key()[:_NAME_BYTES]

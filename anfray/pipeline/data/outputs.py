"""Writing a pipeline's outputs: all of them, or none."""

from __future__ import annotations

import os
import secrets
import shutil
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from anfray.api.errors import DeviceError, Refusal
from anfray.api.resident import Resident
from anfray.pipeline.data.array_files import Header
from anfray.pipeline.data.extras import check_installed
from anfray.pipeline.data.formats import as_array, write_value
from anfray.pipeline.data.inputs import suffix_of
from anfray.pipeline.data.on_devices import ask
from anfray.pipeline.data.spread_files import make_room, write_part
from anfray.pipeline.files import is_store
from anfray.pipeline.items import Template
from anfray.pipeline.model import is_every
from anfray.pipeline.problems import Place, RunError, brief
from anfray.runtime import Runtime
from anfray.runtime.spread_arrays import SpreadHolding

CHECK_THE_DISK = "checking the disk's space and the folder's permissions."


class OutputError(RunError):
    """The program ran, but a result could not be written."""


class Output(NamedTuple):
    name: str
    path: Path
    place: Place
    device: str | None = None  # The one whose own process writes it.
    template: Template | None = None  # If it has a file for each item. Its value is then the list of those.

    @property
    def is_spread(self) -> bool:
        return is_every(self.device)

    def summary(self, value: Any) -> str:
        if self.template is not None:
            shown = f"{len(value):,} file{'s' * (len(value) != 1)}"
        elif self.device is not None:
            shown = f"written by {self.device}"
        elif hasattr(value, "columns"):
            shown = f"a table of {len(value):,} rows"
        elif isinstance(value, np.ndarray | Resident) and value.shape:
            shown = f"{value.dtype}[{', '.join(map(str, value.shape))}]"
        elif isinstance(value, dict | list | tuple):
            shown = f"{type(value).__name__} of {len(value)}"
        else:
            shown = brief(str(value))
        return f"{self.name}: {shown} -> {self.path}"


def check_writable(path: Path) -> None:
    """Find now what would otherwise waste a whole run."""
    real = Path(os.path.realpath(path))
    if is_store(path) and os.path.isdir(real):
        if (names := os.listdir(real)) and not {"zarr.json", ".zarray", ".zgroup"}.intersection(names):
            raise Refusal(
                f"{str(path)!r} is a folder that Zarr did not write, and it would be replaced", "another path."
            )
    elif os.path.exists(real) and (is_store(path) or not os.path.isfile(real)):
        raise Refusal(f"{str(path)!r} is not a regular file", "the path of a file.")
    check_folder(real.parent)


def check_folder(path: Path) -> None:
    folder = next(each for each in (path.absolute(), *path.absolute().parents) if os.path.exists(each))
    if not folder.is_dir():
        raise Refusal(f"{str(folder)!r} is a file, so nothing can be written under it", "another folder.")
    if not os.access(folder, os.W_OK | os.X_OK):
        raise Refusal(f"you may not write in {str(folder)!r}", "another folder.")


class Draft:
    """An output that is written beside its place. Its methods run in the process that writes it, and may run twice."""

    def __init__(self, output: Output) -> None:
        self.output = output
        self._path = output.path.absolute()  # An actor has a working folder of its own.
        self._name = f".anfray-{secrets.token_hex(8)}.part"

    def _paths(self) -> tuple[Path, Path]:
        final = Path(os.path.realpath(self._path))
        return final.with_name(self._name), final

    def check(self) -> None:
        with _blaming(self.output):
            check_installed(self._path.suffix.lower())
            check_writable(self._path)

    def write(self, value: Any) -> None:
        self._begin(lambda draft: write_value(draft, value, suffix_of(self._path), self.output.name))

    def _begin(self, write: Callable[[Path], None]) -> None:
        draft, final = self._paths()
        with _blaming(self.output):
            final.parent.mkdir(parents=True, exist_ok=True)
            draft.mkdir(exist_ok=True) if is_store(self._path) else draft.touch()
            if final.exists():
                draft.chmod(final.stat().st_mode | stat.S_IRUSR | stat.S_IWUSR)  # No more readable than the old one.
            write(draft)
            _sync(draft)

    def write_spread(self, value: Any, runtime: Runtime) -> None:
        """This one runs in the caller. An array that is not spread is written whole, by the first device."""
        transport, devices = runtime._usable().transport, runtime._named(str(self.output.device))
        holding = getattr(value, "_holding", None)
        if not isinstance(holding, SpreadHolding) or holding.split is None:
            if holding is None or holding.keeper is not transport:
                with _blaming(self.output):
                    holding = transport.hold(as_array(value), devices[0])
            transport.write_from(holding, self.write)
            return
        header, suffix = Header(value.shape, value.dtype), suffix_of(self._path)
        room = partial(make_room, suffix=suffix, name=self.output.name, header=header)
        ask(runtime, str(devices[0]), partial(self._begin, room))
        for rank, shard in enumerate(holding.shards):
            transport.write_from(shard, partial(self._write_part, holding.split.rows_of(rank)))

    def _write_part(self, where: tuple[slice, ...], part: Any) -> None:
        draft, _ = self._paths()
        with _blaming(self.output):
            if not draft.exists():
                raise Refusal("the devices do not all see its folder", "a folder that their nodes share.")
            if part.size:
                write_part(draft, suffix_of(self._path), self.output.name, where, part)
                _sync(draft)

    def commit(self) -> None:
        with _blaming(self.output):
            draft, final = self._paths()
            if final.exists():
                shutil.copymode(final, draft)
            old = draft.with_suffix(".old")
            if is_store(self._path) and final.is_dir() and draft.is_dir():  # No rename replaces a full folder.
                final.rename(old)
            draft.replace(final)
            shutil.rmtree(old, ignore_errors=True)

    def discard(self) -> None:
        with suppress(OSError):
            draft, _ = self._paths()
            shutil.rmtree(draft) if draft.is_dir() else draft.unlink()


def _sync(path: Path) -> None:
    for file in filter(Path.is_file, [path, *path.rglob("*")]):
        with file.open("rb") as stream:
            os.fsync(stream.fileno())


def write_outputs(
    outputs: list[Output], compute: Callable[[list[Draft]], dict[str, Any]], runtime: Runtime
) -> dict[str, Any]:
    """No output replaces an earlier file until all are on their disks.

    `compute` gives the values by name, and has the devices write the drafts that are theirs.
    """

    def perform(action: Callable[[], None], output: Output) -> None:
        if output.device is None:
            action()
        else:
            ask(runtime, output.device, action)

    drafts = [Draft(output) for output in outputs]
    for draft in drafts:
        perform(draft.check, draft.output)
    try:
        values = compute(drafts)
        for draft in drafts:
            if draft.output.device is None:
                draft.write(values[draft.output.name])
        # Devices go first, since only they can be lost on the way.
        for draft in sorted(drafts, key=lambda draft: draft.output.device is None):
            perform(draft.commit, draft.output)
    except BaseException:
        for draft in drafts:
            with suppress(DeviceError):
                perform(draft.discard, draft.output)
        raise
    return values


@contextmanager
def _blaming(output: Output) -> Iterator[None]:
    failed = f"cannot write {output.name!r} to {str(output.path)!r}"
    try:
        yield
    except Refusal as refusal:
        raise OutputError(f"{failed}: {refusal.problem}", refusal.advice, output.place) from None
    except OSError as error:
        raise OutputError(f"{failed}: {error.strerror or error}", CHECK_THE_DISK, output.place) from None

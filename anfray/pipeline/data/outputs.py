"""Writing a pipeline's outputs: all of them, or none."""

from __future__ import annotations

import json
import os
import secrets
import shutil
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from anfray.api.errors import DeviceError, Refusal
from anfray.api.resident import Resident
from anfray.pipeline.data.inputs import TABLES, suffix_of
from anfray.pipeline.data.on_devices import ask
from anfray.pipeline.problems import Place, RunError, brief
from anfray.runtime import Runtime

CHECK_THE_DISK = "checking the disk's space and the folder's permissions."


class OutputError(RunError):
    """The program ran, but a result could not be written."""


class Output(NamedTuple):
    name: str
    path: Path
    place: Place
    device: str | None = None  # The one whose own process writes it.

    def summary(self, value: object) -> str:
        if self.device is not None:
            shown = f"written by {self.device}"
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
    if os.path.exists(real) and not os.path.isfile(real):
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
            check_writable(self._path)

    def write(self, value: Any) -> None:
        draft, final = self._paths()
        with _blaming(self.output):
            final.parent.mkdir(parents=True, exist_ok=True)
            with draft.open("wb") as stream:
                if final.exists():
                    shutil.copymode(final, draft)
                _write(stream, value, suffix_of(self._path))
                stream.flush()
                os.fsync(stream.fileno())

    def commit(self) -> None:
        with _blaming(self.output):
            os.replace(*self._paths())

    def discard(self) -> None:
        with suppress(OSError):
            self._paths()[0].unlink()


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


def _write(stream: IO[bytes], value: Any, suffix: str) -> None:
    if suffix == ".npy":
        np.save(stream, _array(value), allow_pickle=False)
    elif suffix == ".json":
        stream.write(json.dumps(value, default=_plain, ensure_ascii=False).encode() + b"\n")
    elif suffix in TABLES:
        table = _array(value)
        if table.ndim > 2 or table.dtype.kind == "c":
            raise Refusal("a table holds real numbers on at most two axes", "a name that ends in .npy.")
        table = table.astype(np.uint8) if table.dtype.kind == "b" else table
        delimiter = "," if suffix == ".csv" else "\t"
        for row in table if table.ndim == 2 else table.reshape(-1, 1):
            stream.write(delimiter.join(map(str, row.tolist())).encode() + b"\n")
    elif not isinstance(value, dict):
        raise Refusal(f"{suffix} holds a dict of arrays, and this value is none", "a name that ends in .npy.")
    elif suffix == ".npz":
        # Not np.savez, which would take the keys "file" and "allow_pickle" for its own arguments.
        with zipfile.ZipFile(stream, "w") as archive:
            for key, item in value.items():
                with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                    _write(member, item, ".npy")
    else:
        from safetensors import SafetensorError
        from safetensors.numpy import save

        try:
            stream.write(save({str(key): np.asarray(_array(item), order="C") for key, item in value.items()}))
        except SafetensorError as error:
            raise Refusal(str(error), "a name that ends in .npz.") from None


def _array(value: Any) -> NDArray[Any]:
    try:
        array = np.asarray(value)
    except ValueError:
        raise Refusal("its parts differ in shape", "a name for each part under `returns`, or .json.") from None
    if array.dtype.kind not in "biufc":
        advice = "a name that ends in .json, or in .npz for a dict of arrays."
        raise Refusal(f"it is a {type(value).__name__}, not an array of numbers", advice)
    return array


def _plain(value: Any) -> Any:
    value = np.asarray(value) if isinstance(value, Resident) else value
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
        return value.tolist()
    raise Refusal(f"JSON has no form for {getattr(value, 'dtype', type(value).__name__)}", "a name that ends in .npy.")

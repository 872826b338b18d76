"""Writing a pipeline's outputs: all of them, or none."""

from __future__ import annotations

import json
import os
import secrets
import shutil
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from anfray.errors import Refusal
from anfray.pipeline.inputs import TABLES, suffix_of
from anfray.pipeline.problems import PipelineError, Place, brief


class OutputError(PipelineError):
    """The program ran, but a result could not be written."""


class Output(NamedTuple):
    name: str
    path: Path
    place: Place

    def summary(self, value: object) -> str:
        if isinstance(value, np.ndarray) and value.ndim:
            shown = f"{value.dtype}[{', '.join(map(str, value.shape))}]"
        elif isinstance(value, dict | list | tuple):
            shown = f"{type(value).__name__} of {len(value)}"
        else:
            shown = brief(str(value))
        return f"{self.name}: {shown} -> {self.path}"


def check_writable(path: Path) -> None:
    """Find now what would otherwise waste a whole run."""
    suffix_of(path)
    real = Path(os.path.realpath(path))
    if os.path.exists(real) and not os.path.isfile(real):
        raise Refusal(f"{str(path)!r} is not a regular file", "the path of a file.")
    folder = next(parent for parent in real.parents if os.path.exists(parent))
    if not folder.is_dir():
        raise Refusal(f"{str(folder)!r} is a file, so nothing can be written under it", "another folder.")
    if not os.access(folder, os.W_OK | os.X_OK):
        raise Refusal(f"you may not write in {str(folder)!r}", "another folder.")


def write_outputs(outputs: list[Output], values: dict[str, Any]) -> None:
    """Each is written beside its place, and none replaces an earlier file until all are on the disk."""
    drafts: list[tuple[Output, Path, Path]] = []
    try:
        for output in outputs:
            final = Path(os.path.realpath(output.path))
            draft = final.with_name(f".anfray-{secrets.token_hex(8)}.part")
            with _blaming(output):
                final.parent.mkdir(parents=True, exist_ok=True)
                with draft.open("xb") as stream:
                    drafts.append((output, draft, final))
                    if final.exists():
                        shutil.copymode(final, draft)
                    _write(stream, values[output.name], suffix_of(output.path))
                    stream.flush()
                    os.fsync(stream.fileno())
        for output, draft, final in drafts:
            with _blaming(output):
                draft.replace(final)
    finally:
        for _, draft, _ in drafts:
            draft.unlink(missing_ok=True)


@contextmanager
def _blaming(output: Output) -> Iterator[None]:
    failed = f"cannot write {output.name!r} to {str(output.path)!r}"
    try:
        yield
    except Refusal as refusal:
        raise OutputError(f"{failed}: {refusal.problem}", refusal.advice, output.place) from None
    except OSError as error:
        advice = "checking the disk's space and the folder's permissions."
        raise OutputError(f"{failed}: {error.strerror or error}", advice, output.place) from None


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
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
        return value.tolist()
    raise Refusal(f"JSON has no form for {getattr(value, 'dtype', type(value).__name__)}", "a name that ends in .npy.")

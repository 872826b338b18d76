"""The binary formats: their arrays, or only the headers of those. Nothing is unpickled."""

from __future__ import annotations

import math
import os
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from anfray.api.errors import Refusal
from anfray.pipeline.problems import brief

BUNDLES = (".npz", ".safetensors")  # These hold arrays by name. The one array of a .npy has the name "".
ARRAY_FILES = (".npy", *BUNDLES)

_SAFETENSORS_KINDS = {"BOOL": "bool", "I": "int", "U": "uint", "F": "float", "C": "complex"}
_DAMAGE = (OSError, ValueError, TypeError, EOFError, TokenError, zipfile.BadZipFile, zlib.error, SafetensorError)


class Header(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    by_columns: bool


def read_headers(path: Path, suffix: str) -> dict[str, Header]:
    with _refusing_damage(path, suffix):
        if suffix != ".safetensors":
            return {name: _header(stream, size, path) for name, stream, size in _streams(path, suffix)}
        with safe_open(path, "numpy") as file:
            slices = {name: file.get_slice(name) for name in file.keys()}  # noqa: SIM118, as it is no dict.
            return {name: _safetensors_header(each.get_shape(), each.get_dtype()) for name, each in slices.items()}


def read_arrays(path: Path, suffix: str, only: str | None = None) -> dict[str, NDArray[Any]]:
    headers = {name: header for name, header in read_headers(path, suffix).items() if only in (None, name)}
    with _refusing_damage(path, suffix):
        size = sum(math.prod(header.shape) * header.dtype.itemsize for header in headers.values())
        if size > os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"):
            raise MemoryError
        if suffix == ".safetensors":
            with safe_open(path, "numpy") as file:
                arrays = {name: file.get_tensor(name) for name in headers}
        else:
            streams = ((name, stream) for name, stream, _ in _streams(path, suffix) if name in headers)
            arrays = {name: np.lib.format.read_array(stream, allow_pickle=False) for name, stream in streams}
        return {name: np.require(array, headers[name].dtype, "W") for name, array in arrays.items()}


@contextmanager
def _refusing_damage(path: Path, suffix: str) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        advice = "a smaller file, or a `device` on a node that has room for it."
        raise Refusal(f"{str(path)!r} does not fit in this machine's memory", advice) from None
    except _DAMAGE as error:
        raise Refusal(f"cannot read {str(path)!r} as {suffix}: {brief(str(error), 200)}", "saving it again.") from None


def _streams(path: Path, suffix: str) -> Iterator[tuple[str, IO[bytes], int]]:
    """The name, the contents and the size of each .npy."""
    if suffix == ".npy":
        with path.open("rb") as file:
            yield "", file, path.stat().st_size
        return
    with zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            with archive.open(member) as stream:
                yield member.filename.removesuffix(".npy"), stream, member.file_size


def _header(stream: IO[bytes], size: int, path: Path) -> Header:
    npy = np.lib.format
    read = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
    shape, by_columns, dtype = read(stream)
    if dtype.hasobject:
        problem = f"{str(path)!r} holds pickled Python objects, which could run code as they load"
        raise Refusal(problem, "saving arrays of numbers.")
    if dtype.kind not in "biufc":
        raise Refusal(f"the file holds {brief(str(dtype))}, not numbers", "saving arrays of numbers.")
    if (missing := stream.tell() + math.prod(shape) * dtype.itemsize - size) > 0:
        raise ValueError(f"it is cut short by {missing:,} bytes")
    return Header(shape, dtype.newbyteorder("="), by_columns)


def _safetensors_header(shape: list[int], code: str) -> Header:
    if not (parts := re.fullmatch(r"(BOOL|[IUFC])(8|16|32|64)?", code)):
        raise Refusal(f"the file holds {code}, for which NumPy has no dtype", "saving it as float32 or float16.")
    return Header(tuple(shape), np.dtype(_SAFETENSORS_KINDS[parts[1]] + (parts[2] or "")), by_columns=False)

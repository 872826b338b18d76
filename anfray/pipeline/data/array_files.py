"""The binary formats: their arrays, some rows of one, or only their headers. Nothing is unpickled."""

from __future__ import annotations

import math
import os
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any, NamedTuple, NoReturn

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from anfray.api.errors import Refusal
from anfray.pipeline.data.extras import library_for
from anfray.pipeline.problems import PipelineError, Place, brief, suggest

BUNDLES = (".npz", ".safetensors")  # These always hold arrays by name.
HDF5 = (".h5", ".hdf5")
ARRAY_FILES = (".npy", *BUNDLES, *HDF5, ".zarr")

_SAFETENSORS_KINDS = {"BOOL": "bool", "I": "int", "U": "uint", "F": "float", "C": "complex"}
_DAMAGE = (
    *(OSError, ValueError, TypeError, EOFError, KeyError, RuntimeError),
    *(TokenError, zipfile.BadZipFile, zlib.error, SafetensorError),
)
_NUMBERS = "saving arrays of numbers."


class Header(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    by_columns: bool = False

    @property
    def order(self) -> tuple[int, ...]:
        """Its axes, from the slowest in memory to the fastest."""
        return tuple(range(len(self.shape)))[:: -1 if self.by_columns else 1]


class _Entry(NamedTuple):
    """One of a file's arrays, while the file is open. The only one of a .npy, or of a bare Zarr array, is named ""."""

    header: Callable[[], Header]  # It refuses what cannot be read.
    read: Callable[[slice | None], Any]  # These rows, or all.


class Unread:
    """In place of an entry that cannot be read. That matters only to a stage which uses it."""

    __slots__ = ("_error",)

    def __init__(self, name: str, path: Path, refusal: Refusal) -> None:
        self._error = f"the entry {brief(name)!r} is used, but {refusal.problem}", refusal.advice, Place(str(path))

    def refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise PipelineError(*self._error)

    __array__ = __array_ufunc__ = __getitem__ = __iter__ = __len__ = __bool__ = __float__ = __str__ = refuse
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = refuse

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        self.refuse()


def read_headers(path: Path, suffix: str, only: str | None = None) -> dict[str, Header]:
    """Of the arrays of numbers."""
    with _entries(path, suffix, only) as entries:
        headers = _headers(entries, path)
    return {name: each for name, each in headers.items() if isinstance(each, Header) and each.dtype.kind in "biufc"}


def read_arrays(path: Path, suffix: str, only: str | None = None, rows: slice | None = None) -> dict[str, Any]:
    with _entries(path, suffix, only) as entries:
        found = _headers(entries, path)
        headers = {name: each for name, each in found.items() if isinstance(each, Header)}
        shapes = [h.shape if rows is None else (rows.stop - rows.start, *h.shape[1:]) for h in headers.values()]
        size = sum(math.prod(shape) * h.dtype.itemsize for shape, h in zip(shapes, headers.values(), strict=True))
        if size > os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"):
            raise MemoryError
        return found | {name: np.require(entries[name].read(rows), each.dtype, "W") for name, each in headers.items()}


def _headers(entries: dict[str, _Entry], path: Path) -> dict[str, Header | Unread]:
    """A file with no array of numbers at all is refused."""
    found: dict[str, Header | Unread] = {}
    refusals = []
    for name, entry in entries.items():
        try:
            found[name] = header = entry.header()
            if header.dtype.kind not in "biufc":
                refusals.append(_not_numbers(header.dtype))
        except Refusal as refusal:
            found[name] = Unread(name, path, refusal)
            refusals.append(refusal)
    if refusals and len(refusals) == len(entries):
        raise refusals[0]
    return found


def _not_numbers(dtype: object) -> Refusal:
    return Refusal(f"the file holds {brief(str(dtype))}, not numbers", _NUMBERS)


@contextmanager
def _entries(path: Path, suffix: str, only: str | None) -> Iterator[dict[str, _Entry]]:
    opener = {".npy": _in_npy, ".npz": _in_npz, ".safetensors": _in_safetensors, ".zarr": _in_zarr}.get(
        suffix, _in_hdf5
    )
    with refusing_damage(path, suffix), opener(path) as entries:
        if only is None:
            yield entries
        elif (name := only if only in entries else only.strip("/")) in entries:
            yield {only: entries[name]}
        elif "" in entries:
            raise Refusal(f"{str(path)!r} is one array, which has no name", "removing `key`.")
        else:
            raise Refusal(f"{str(path)!r} has no array {brief(only)!r}", suggest(only, entries, "another file"))


@contextmanager
def refusing_damage(path: Path, suffix: str) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        advice = "a smaller file, or a `device` on a node that has room for it."
        raise Refusal(f"{str(path)!r} does not fit in this machine's memory", advice) from None
    except _DAMAGE as error:
        raise Refusal(f"cannot read {str(path)!r} as {suffix}: {brief(str(error), 200)}", "saving it again.") from None


@contextmanager
def _in_npy(path: Path) -> Iterator[dict[str, _Entry]]:
    yield {"": _npy_entry(lambda: path.open("rb"), path.stat().st_size, path)}


@contextmanager
def _in_npz(path: Path) -> Iterator[dict[str, _Entry]]:
    with zipfile.ZipFile(path) as archive:
        yield {
            member.filename.removesuffix(".npy"): _npy_entry(partial(archive.open, member), member.file_size, path)
            if member.filename.endswith(".npy")
            else _Entry(_not_an_array, lambda rows: None)
            for member in archive.infolist()
        }


def _not_an_array() -> NoReturn:
    raise Refusal("the file holds something that NumPy did not save", _NUMBERS)


def _npy_entry(opened: Callable[[], IO[bytes]], size: int, path: Path) -> _Entry:
    def read_header(stream: IO[bytes]) -> Header:
        npy = np.lib.format
        read = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
        shape, by_columns, dtype = read(stream)
        return Header(shape, dtype, by_columns)

    def header() -> Header:
        with opened() as stream:
            shape, dtype, by_columns = read_header(stream)
            if dtype.hasobject:
                raise Refusal(
                    f"{str(path)!r} holds pickled Python objects, which could run code as they load", _NUMBERS
                )
            if (missing := stream.tell() + math.prod(shape) * dtype.itemsize - size) > 0:
                raise ValueError(f"it is cut short by {missing:,} bytes")
        return Header(shape, dtype.newbyteorder("="), by_columns)

    def read(rows: slice | None) -> NDArray[Any]:
        with opened() as stream:
            if rows is None:
                return np.lib.format.read_array(stream, allow_pickle=False)
            (count, *rest), dtype, by_columns = read_header(stream)
            part = np.empty((rows.stop - rows.start, *rest), dtype, "F" if by_columns else "C")
            # By columns, the rows lie in a run of their own for each column.
            width, first = dtype.itemsize * (1 if by_columns else math.prod(rest)), stream.tell()
            runs = part.ravel("K").view("u1").reshape(math.prod(rest) if by_columns else 1, len(part) * width)
            for number, run in enumerate(runs):
                stream.seek(first + (number * count + rows.start) * width)
                if stream.readinto(run) != len(run):  # type: ignore[attr-defined]
                    raise EOFError("it is cut short")
            return part

    return _Entry(header, read)


@contextmanager
def _in_safetensors(path: Path) -> Iterator[dict[str, _Entry]]:
    def header(name: str) -> Header:
        code = (tensor := file.get_slice(name)).get_dtype()
        if not (parts := re.fullmatch(r"(BOOL|[IUFC])(8|16|32|64)?", code)):
            raise Refusal(f"the file holds {code}, for which NumPy has no dtype", "saving it as float32 or float16.")
        return Header(tuple(tensor.get_shape()), np.dtype(_SAFETENSORS_KINDS[parts[1]] + (parts[2] or "")))

    def read(name: str, rows: slice | None) -> Any:
        if rows is not None and rows.start == rows.stop:  # The library refuses an empty slice.
            return np.empty((0, *header(name).shape[1:]))
        return file.get_tensor(name) if rows is None else file.get_slice(name)[rows]

    with safe_open(path, "numpy") as file:
        yield {name: _Entry(partial(header, name), partial(read, name)) for name in file.keys()}  # noqa: SIM118


@contextmanager
def _in_hdf5(path: Path) -> Iterator[dict[str, _Entry]]:
    h5py, names = library_for(".h5"), list[str]()
    with h5py.File(path, "r") as file:
        file.visit_links(names.append)
        yield {name: _stored_entry(each) for name in names if isinstance(each := file.get(name), h5py.Dataset)}


@contextmanager
def _in_zarr(path: Path) -> Iterator[dict[str, _Entry]]:
    zarr = library_for(".zarr")
    root = zarr.open(zarr.storage.LocalStore(path, read_only=True), mode="r")
    members = [("", root)] if isinstance(root, zarr.Array) else sorted(root.members(max_depth=None))
    yield {name: _stored_entry(each) for name, each in members if isinstance(each, zarr.Array)}


def _stored_entry(array: Any) -> _Entry:
    """For an array of h5py's or of Zarr's."""

    def header() -> Header:
        if array.shape is None or array.dtype.kind not in "biufc":
            raise _not_numbers(array.dtype)
        if "pickle" in repr([getattr(array, name, ()) for name in ("filters", "compressors")]).lower():
            raise Refusal("the file is encoded by pickle, which could run code as it loads", _NUMBERS)
        return Header(tuple(array.shape), array.dtype.newbyteorder("="))

    return _Entry(header, lambda rows: array[... if rows is None else rows])

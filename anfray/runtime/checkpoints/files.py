"""The format of a checkpoint, and owning a file in the folder.

A file is MAGIC, HEADER, a msgpack body and a raw payload as `wire` spells them, and the SHA-256 of all that.
A running call holds a lock on its file, so that no other call with the same inputs takes it up meanwhile.
"""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import math
import os
import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from anfray.boundary.checks import Invalid
from anfray.ir.types import DTYPES, DType
from anfray.runtime.layout import Array
from anfray.runtime.wire import Box, Wire

MAGIC = b"anfray checkpoint\n"
VERSION = 2  # Version 1 has other tags for its values, and holds the state of compiled code.
HEADER = struct.Struct("<I32sQQ")  # Version, the call's identity, bytes of body, bytes of payload.
SUFFIX = ".checkpoint"
_SEAL = hashlib.sha256().digest_size


class Unusable(Exception):
    """The file is torn, altered, of another version, or another call's."""


class _WireOfVersion1(Wire):
    def read(self, data: Any, depth: int = 0) -> Any:
        match data if type(data) is list else None:
            case ["scalar", dtype, bits]:
                return np.frombuffer(bits, DTYPES[DTYPES.index(np.dtype(dtype))])[0]
            case ["int", digits]:
                return int(digits, 16)
            case ["complex", real, imag]:
                return complex(real, imag)
            case ["dict" | "list" | "tuple" | "set" | "frozenset" as name, *items]:
                return self.named_class(name)(map(self.read, items))
            case ["random", ["tuple", holder, state, seeds]]:
                bits = self.read(state)["bit_generator"]
                name = f"numpy.random.{bits if holder == 'bare' else holder}"
                return self.read_other(["generator", name, state, seeds])
        return super().read(data, depth)


_WIRES = {1: _WireOfVersion1, VERSION: Wire}


@dataclass(frozen=True)
class Later:
    """An array that is fetched only when its turn to be written comes."""

    dtype: DType
    shape: tuple[int, ...]
    fetch: Callable[[], Array]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


class _WireOfAFile(Wire):
    def write_other(self, value: Any) -> Any:
        return self._add_to_payload(value, None) if type(value) is Later else super().write_other(value)


def _pieces(identity: bytes, content: Any) -> Iterator[Any]:
    body, arrays, size = _WireOfAFile().pack([Box(content)])
    yield MAGIC + HEADER.pack(VERSION, identity, len(body), size) + body
    end = 0
    for offset, array in arrays:
        yield bytes(offset - end)
        yield np.ascontiguousarray(array.fetch() if isinstance(array, Later) else array).reshape(-1).view("u1")
        end = offset + array.nbytes


def write(file: BinaryIO, identity: bytes, content: Any) -> None:
    seal = hashlib.sha256()
    for piece in _pieces(identity, content):
        seal.update(piece)
        file.write(piece)
    file.write(seal.digest())


def read(file: BinaryIO, identity: bytes | None = None, *, mapped: bool = False) -> Any:
    """Without an `identity`, it may be any call's. If `mapped`, its arrays are read-only views of the file."""
    length = file.seek(0, os.SEEK_END)
    file.seek(0)
    head = file.read(len(MAGIC) + HEADER.size)
    if len(head) < len(MAGIC) + HEADER.size or not head.startswith(MAGIC):
        raise Unusable("it is not a checkpoint")
    version, whose, body_size, payload_size = HEADER.unpack_from(head, len(MAGIC))
    if version not in _WIRES:
        raise Unusable(f"its version is {version}, and this anfray reads up to version {VERSION}")
    if identity not in (None, whose):
        raise Unusable("it is of another program or other inputs")
    if length != len(head) + body_size + payload_size + _SEAL:
        raise Unusable("it is not of the length that it states")
    body = file.read(body_size)
    if mapped and payload_size:
        payload = np.asarray(np.memmap(file.name, "u1", "r", file.tell(), payload_size))
        file.seek(payload_size, os.SEEK_CUR)
    else:
        file.readinto((payload := np.empty(payload_size, "u1")).data)  # type: ignore[attr-defined]
    seal = hashlib.sha256(head + body)
    seal.update(payload.data)
    if seal.digest() != file.read(_SEAL):
        raise Unusable("its checksum is wrong")
    with as_unusable():
        return _WIRES[version]().unpack(body, payload)[0]


@contextlib.contextmanager
def as_unusable() -> Iterator[None]:
    """Around making values from a file's content."""
    try:
        yield
    except (
        Invalid,
        ValueError,
        TypeError,
        LookupError,
        AttributeError,
        ImportError,
        OverflowError,
        RecursionError,
    ) as error:
        raise Unusable(f"it is malformed: {error}") from None


def claim(path: Path) -> BinaryIO | None:
    """The file, open and locked, unless a running call has it. Closing it, or dying, lets it go."""
    with contextlib.ExitStack() as undo, contextlib.suppress(OSError):
        file = undo.enter_context(path.open("r+b"))
        _lock(file)
        if os.path.samestat(os.fstat(file.fileno()), path.stat()):  # Else its owner has just replaced it.
            undo.pop_all()
            return file
    return None


def replace(path: Path, identity: bytes, content: Any) -> BinaryIO:
    """Readers see the old file or the whole new one, after a power cut too. It is returned open and locked."""
    partial = path.with_suffix(".partial")
    with contextlib.ExitStack() as undo:
        file = undo.enter_context(partial.open("w+b"))
        undo.callback(partial.unlink, missing_ok=True)
        _lock(file)
        write(file, identity, content)
        file.flush()
        os.fsync(file.fileno())
        partial.replace(path)
        undo.pop_all()
    return file


def _lock(file: BinaryIO) -> None:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise
    except OSError:
        return  # Some network file systems have no locks.

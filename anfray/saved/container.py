"""The file: one msgpack map of `format`, `version`, `program`, `buffers` and `sha256`, in that order.

Every version starts with the same two entries and ends with the same checksum, so any release can tell what it has.
"""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterator, Sequence
from typing import Any

import msgpack
import numpy as np
from numpy.typing import NDArray

from anfray.atomic import replacing
from anfray.boundary.checks import Invalid, integer, record, typed

Buffer = NDArray[np.uint8]

# A new name (an operation, an attribute, a library function) needs no new version: older releases refuse only the files
# that use it. Renaming or removing one, or changing its meaning, does, with a migration and more files in
# tests/saved/kept.
VERSION = 1
CHUNK_BYTES = 1 << 26  # msgpack holds at most 4 GiB in one piece.
_START = b"\x85\xa6format\xa6anfray\xa7version"
_SHORT_MAPS = range(0x83, 0x90)  # The first byte counts the entries, of which a later version may have more or fewer.
_BEFORE_CHECKSUM = b"\xa6sha256\xc4\x20"
_CHECKSUM_BYTES = 32
_MAX_ITEMS = 1 << 22


class Unreadable(ValueError):
    """A file is not one that this release can take."""


def write_file(path: str | os.PathLike[str], document: Any, buffers: Sequence[Buffer]) -> None:
    checksum = hashlib.sha256()
    with replacing(path) as stream:
        for piece in _pieces(document, buffers):
            checksum.update(piece)
            stream.write(piece)
        stream.write(checksum.digest())


def _pieces(document: Any, buffers: Sequence[Buffer]) -> Iterator[bytes]:
    packer = msgpack.Packer(unicode_errors="surrogatepass")
    yield _START
    yield from map(packer.pack, (VERSION, "program", document, "buffers"))
    yield packer.pack_array_header(len(buffers))
    for buffer in buffers:
        starts = range(0, len(buffer), CHUNK_BYTES)
        yield packer.pack_array_header(len(starts))
        yield from (packer.pack(buffer[start : start + CHUNK_BYTES].data) for start in starts)
    yield _BEFORE_CHECKSUM


def read_file(path: str | os.PathLike[str]) -> tuple[Any, list[Buffer]]:
    """The document, not yet checked, and the buffers."""
    fields = record(_unpacked(_intact_bytes(path)), "format version program buffers sha256")
    integer(fields["version"], 1, VERSION + 1)
    return fields["program"], list(map(_joined, typed(fields["buffers"], list)))


def _intact_bytes(path: str | os.PathLike[str]) -> bytes:
    with open(path, "rb") as stream:
        start = stream.read(len(_START))
        if not start:
            raise Unreadable("the file is empty")
        if start[0] not in _SHORT_MAPS or not _START[1:].startswith(start[1:]):
            raise Unreadable("this is not a program saved by anfray")
        data = start + stream.read()
    is_intact = hashlib.sha256(memoryview(data)[:-_CHECKSUM_BYTES]).digest() == data[-_CHECKSUM_BYTES:]
    header = msgpack.Unpacker()
    header.feed(data[len(_START) : len(_START) + 9])
    try:
        version = header.unpack()
    except (ValueError, msgpack.UnpackException):
        version = None
    if type(version) is int and version > VERSION:
        raise Unreadable(
            f"the file {'' if is_intact else 'is damaged, or '}was saved by a newer anfray: it has format version"
            f" {version}, and this release reads up to version {VERSION}. Upgrade anfray to load it"
        )
    if not is_intact:
        has_end = data[:-_CHECKSUM_BYTES].endswith(_BEFORE_CHECKSUM)
        cause = "was altered or damaged after it was saved" if has_end else "is truncated, or its end is damaged"
        raise Unreadable(f"the file {cause}: its checksum does not match. Copy it again, or save the program again")
    return data


def _unpacked(data: bytes) -> Any:
    limit = min(len(data), _MAX_ITEMS)
    try:
        return msgpack.unpackb(data, unicode_errors="surrogatepass", max_array_len=limit, max_map_len=limit)
    except (ValueError, OverflowError, msgpack.UnpackException) as error:
        raise Invalid(f"it is not well-formed msgpack ({error or type(error).__name__})") from None


def _joined(chunks: Any) -> Buffer:
    """The chunks are dropped, so that the weights are never all held twice."""
    buffer = np.concatenate([np.frombuffer(typed(chunk, bytes), np.uint8) for chunk in (b"", *typed(chunks, list))])
    chunks.clear()
    return buffer

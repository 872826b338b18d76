"""Writes TensorBoard's event files: protocol buffer messages in checksummed records.

The field numbers are those of TensorBoard's Event, Summary, HistogramProto and TensorProto. Each of `scalar`, `image`,
`histogram` and `tensor` encodes the content of one `Summary.Value`.
"""

from __future__ import annotations

import functools
import math
import os
import struct
import time
import zlib
from typing import Any

import numpy as np

# fmt: off
DTYPE_CODES = {
    "float32": 1, "float64": 2, "int32": 3, "uint8": 4, "int16": 5, "int8": 6, "complex64": 8, "int64": 9, "bool": 10,
    "uint16": 17, "complex128": 18, "float16": 19, "uint32": 22, "uint64": 23,
}
# fmt: on


class EventFile:
    """A file of this process's own. It is open only while a record is added, so nothing waits to be flushed."""

    def __init__(self, directory: str) -> None:
        name = f"events.out.tfevents.{int(time.time())}.anfray.{os.getpid()}.{os.urandom(4).hex()}"
        self._path = os.path.join(directory, name)

    def append(self, tag: str, step: int, content: bytes) -> None:
        now = _double(1, time.time())
        record = _record(now + _integer(2, step) + _nested(5, _nested(1, _nested(1, tag.encode()) + content)))
        if not os.path.exists(self._path):
            os.makedirs(os.path.dirname(self._path), exist_ok=True)
            record = _record(now + _nested(3, b"brain.Event:2")) + record
        with open(self._path, "ab") as file:
            file.write(record)


def scalar(value: float) -> bytes:
    return _varint(2 << 3 | 5) + struct.pack("<f", value)


def image(pixels: Any) -> bytes:
    """`pixels` is uint8, of shape (height, width, channels)."""
    height, width, channels = pixels.shape
    return _nested(4, _integer(1, height) + _integer(2, width) + _integer(3, channels) + _nested(4, _png(pixels)))


def histogram(low: float, high: float, total: float, squares: float, limits: Any, counts: Any) -> bytes:
    """`limits` holds each bucket's upper edge."""
    moments = b"".join(
        _double(field, value) for field, value in enumerate((low, high, counts.sum(), total, squares), 1)
    )
    return _nested(5, moments + _nested(6, limits.astype("<f8").tobytes()) + _nested(7, counts.astype("<f8").tobytes()))


def tensor(array: Any) -> bytes:
    shape = b"".join(_nested(2, _integer(1, dim)) for dim in array.shape)
    elements = array.astype(array.dtype.newbyteorder("<"), copy=False).tobytes()
    # TensorBoard's data server keeps only values that name a plugin and a class of data; 2 is the class of tensors.
    metadata = _nested(1, _nested(1, b"tensor")) + _integer(4, 2)
    content = _integer(1, DTYPE_CODES[array.dtype.name]) + _nested(2, shape) + _nested(4, elements)
    return _nested(8, content) + _nested(9, metadata)


def _varint(number: int) -> bytes:
    number %= 2**64
    digits = bytearray()
    while number > 0x7F:
        digits.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*digits, number])


def _integer(field: int, value: int) -> bytes:
    return _varint(field << 3) + _varint(value)


def _double(field: int, value: float) -> bytes:
    return _varint(field << 3 | 1) + struct.pack("<d", value)


def _nested(field: int, content: bytes) -> bytes:
    return _varint(field << 3 | 2) + _varint(len(content)) + content


def _png(pixels: Any) -> bytes:
    def chunk(body: bytes) -> bytes:
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    height, width, channels = pixels.shape
    header = struct.pack(">IIBBBBB", width, height, 8, {1: 0, 3: 2, 4: 6}[channels], 0, 0, 0)
    rows = np.pad(pixels.reshape(height, -1), ((0, 0), (1, 0)))  # Each row starts with its filter: none.
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        map(chunk, (b"IHDR" + header, b"IDAT" + zlib.compress(rows.tobytes()), b"IEND"))
    )


def _record(event: bytes) -> bytes:
    length = struct.pack("<Q", len(event))
    return length + _masked_checksum(length) + event + _masked_checksum(event)


def _masked_checksum(data: bytes) -> bytes:
    crc = _crc32c(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)


@functools.cache
def _crc_table() -> list[int]:
    table = np.arange(256, dtype=np.uint32)
    for _ in range(8):
        table = table >> 1 ^ (table & 1) * np.uint32(0x82F63B78)
    return [int(entry) for entry in table]


def _crc32c(data: bytes) -> int:
    """The standard library has only the other CRC-32. A byte at a time is too slow for tensors and images."""
    crc, done = 0xFFFFFFFF, 0
    if len(data) >= 2**14:
        # A CRC is linear, so NumPy can run equal pieces side by side, each from 0. Another 32 lanes run from single
        # bits through zeros, which tells what a piece's length does to the CRC that comes before it.
        side = math.isqrt(len(data))
        done = side * side
        pieces = np.pad(np.frombuffer(data, np.uint8, done).reshape(side, side), ((32, 0), (0, 0)))
        lanes = np.array([1 << bit for bit in range(32)] + [0] * side, np.uint32)
        lookup = np.array(_crc_table(), np.uint32)
        for column in pieces.T:
            lanes = lookup[lanes.astype(np.uint8) ^ column] ^ lanes >> 8
        moved_bits = lanes[:32].tolist()
        for piece in lanes[32:].tolist():
            for bit, moved in enumerate(moved_bits):
                piece ^= moved * (crc >> bit & 1)
            crc = piece
    table = _crc_table()
    for byte in data[done:]:
        crc = table[(crc ^ byte) & 0xFF] ^ crc >> 8
    return crc ^ 0xFFFFFFFF

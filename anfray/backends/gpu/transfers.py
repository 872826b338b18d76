"""Copies between the host and a card, through pinned memory, and from card to card."""

from __future__ import annotations

import threading
from typing import Any

import cupy
import numpy as np
from cupy.cuda import runtime

from anfray.backends.gpu.card import Card
from anfray.ir.types import type_of_array

_CHUNK_BYTES = 4 << 20
_CHUNKS = 4


class _Chunk:
    def __init__(self) -> None:
        self.memory = cupy.cuda.alloc_pinned_memory(_CHUNK_BYTES)
        self.bytes = np.frombuffer(self.memory, np.uint8, _CHUNK_BYTES)
        self.free = cupy.cuda.Event(disable_timing=True)


class Transfers:
    """The host fills or empties one chunk while the card moves another. Use it inside `Card.do`."""

    def __init__(self, card: Card) -> None:
        self._stream = card.stream
        self._chunks = [_Chunk() for _ in range(_CHUNKS)]
        self._turn = 0
        self._lock = threading.Lock()

    def upload(self, array: Any) -> Any:
        """It returns once `array` has been read, and may be before the card has all of it."""
        order, back = _axes(array)
        dense = np.asarray(array.transpose(order), order="C")
        source = dense.reshape(-1).view(np.uint8)
        result = cupy.empty(dense.shape, dense.dtype)
        with self._lock:
            for start in range(0, source.size, _CHUNK_BYTES):
                part = source[start : start + _CHUNK_BYTES]
                chunk = self._next()
                chunk.free.synchronize()
                chunk.bytes[: part.size] = part
                self._copy(chunk, result.data.ptr + start, chunk.memory.ptr, part.size, runtime.memcpyHostToDevice)
        return result if order == sorted(order) else result.transpose(back)

    def download(self, array: Any) -> Any:
        order, back = _axes(array)
        dense = in_c_order(array.transpose(order))
        result = np.empty(dense.shape, dense.dtype)
        target = result.reshape(-1).view(np.uint8)
        with self._lock:
            moving: list[tuple[_Chunk, Any]] = []
            for start in range(0, target.size, _CHUNK_BYTES):
                if len(moving) == _CHUNKS:
                    _land(*moving.pop(0))
                chunk, part = self._next(), target[start : start + _CHUNK_BYTES]
                self._copy(chunk, chunk.memory.ptr, dense.data.ptr + start, part.size, runtime.memcpyDeviceToHost)
                moving.append((chunk, part))
            for chunk, part in moving:
                _land(chunk, part)
        return result if order == sorted(order) else result.transpose(back)

    def _next(self) -> _Chunk:
        self._turn += 1
        return self._chunks[self._turn % _CHUNKS]

    def _copy(self, chunk: _Chunk, target: int, source: int, size: int, direction: int) -> None:
        runtime.memcpyAsync(target, source, size, direction, self._stream.ptr)
        chunk.free.record(self._stream)


def in_c_order(array: Any) -> Any:
    return array if array.flags.c_contiguous else array.copy()


def copy_from_peer(dense: Any) -> Any:
    """To the current card. CUDA puts the copy after all that either card has queued, and before all later work."""
    copy = cupy.empty(dense.shape, dense.dtype)
    if copy.nbytes:
        runtime.memcpyPeer(copy.data.ptr, copy.data.device_id, dense.data.ptr, dense.data.device_id, copy.nbytes)
    return copy


def _land(chunk: _Chunk, part: Any) -> None:
    chunk.free.synchronize()
    part[:] = chunk.bytes[: part.size]


def _axes(array: Any) -> tuple[list[int], list[int]]:
    """The transposition that puts the axes in the order of memory, and the one that undoes it."""
    order = list(type_of_array(array).order)
    return order, [order.index(axis) for axis in range(array.ndim)]

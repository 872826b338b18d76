"""The host's side of a call's buffer table. The kernel counts and reuses buffers; the host only adds and drops them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import cupy

from anfray.backends.gpu.card import OutOfMemory
from anfray.backends.gpu.messages import BUFFER

_SLACK_BYTES = 16 << 20
_MOST_REMEMBERED = 256


class Buffers:
    """An owner is a position in the table, counted from 1. A dropped buffer leaves its place empty."""

    __slots__ = ("_held", "_peak", "counts", "pointers", "sizes")

    def __init__(self, sizes: Iterable[int]) -> None:
        """Starts with the buffers that an earlier call came to need, so that this one need not pause for them."""
        self.sizes = list(sizes)
        try:
            self.pointers: list[Any] = list(map(cupy.cuda.alloc, self.sizes))
        except OutOfMemory:
            self.pointers, self.sizes = [], []
        self.counts = [0] * len(self.sizes)
        self._peak = 0
        self._held: dict[object, Sequence[int]] = {}

    def table_bytes(self) -> int:
        return BUFFER.size * len(self.sizes)

    def write(self, table: Any) -> None:
        for index, at in enumerate(self.pointers):
            entry = (0, -1, 0) if at is None else (at.ptr, self.sizes[index], self.counts[index])
            BUFFER.pack_into(table, index * BUFFER.size, *entry)

    def read_counts(self, table: Any) -> None:
        self.counts = [count for _, _, count in BUFFER.iter_unpack(table[: self.table_bytes()])]

    def add(self, size: int) -> None:
        """A free buffer of this size. Free ones are dropped while the table holds over twice what it has needed."""
        self._peak = max(self._peak, size + sum(s for s, count in zip(self.sizes, self.counts, strict=True) if count))
        self._drop_free(2 * self._peak + _SLACK_BYTES - size)
        try:
            pointer = cupy.cuda.alloc(size)
        except OutOfMemory:
            self._drop_free(0)
            pointer = cupy.cuda.alloc(size)
        self.adopt(pointer, size, 0)

    def adopt(self, pointer: Any, size: int, count: int) -> int:
        """Returns the owner."""
        index = next((index for index, held in enumerate(self.pointers) if held is None), len(self.pointers))
        self.pointers[index : index + 1] = [pointer]
        self.sizes[index : index + 1] = [size]
        self.counts[index : index + 1] = [count]
        return index + 1

    def hold(self, holder: object, owners: Sequence[int]) -> None:
        """Keep the kernel from reusing these, in place of those that the holder had. Inputs need no count."""
        for change, changed in (1, owners), (-1, self._held.get(holder, ())):
            for owner in changed:
                if owner > 0:
                    self.counts[owner - 1] += change
        self._held[holder] = owners

    def worth_starting_with(self) -> list[int]:
        return [size for size in self.sizes if size][:_MOST_REMEMBERED]

    def _drop_free(self, room: int) -> None:
        held = sum(self.sizes)
        for index in sorted(range(len(self.sizes)), key=self.sizes.__getitem__, reverse=True):
            if held > room and not self.counts[index]:
                held -= self.sizes[index]
                self.pointers[index], self.sizes[index] = None, 0

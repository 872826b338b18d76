"""The simulated card's memory, and the arrays that live in it."""

from __future__ import annotations

import threading
from typing import Any, NoReturn

from anfray.api.errors import DeviceError


class Pool:
    """Counts the bytes in use. The elements themselves lie in NumPy arrays that only the simulator reads."""

    def __init__(self, device: str, capacity: float) -> None:
        is_number = isinstance(capacity, int | float) and not isinstance(capacity, bool)
        if not (is_number and capacity > 0 and capacity % 1 == 0):
            raise ValueError(f"the Ascend simulator's memory must be a whole number of bytes above 0, not {capacity!r}")
        self._device = device
        self._lock = threading.RLock()  # The garbage collector may free a buffer while this thread holds the lock.
        self.capacity = int(capacity)
        self.used = 0
        self.peak = 0

    def allocate(self, size: int) -> Buffer:
        with self._lock:
            if self.used + size > self.capacity:
                raise DeviceError(
                    f"{self._device} (simulator) is out of memory: {size} bytes are needed,"
                    f" and {self.capacity - self.used} of its {self.capacity} bytes are free"
                )
            self.used += size
            self.peak = max(self.peak, self.used)
        return Buffer(self, size)

    def release(self, size: int) -> None:
        with self._lock:
            self.used -= size


class Buffer:
    """An allocation, which an array shares with its views. The last of them to be dropped frees it."""

    __slots__ = ("pool", "size")

    def __init__(self, pool: Pool, size: int) -> None:
        self.pool = pool
        self.size = size

    def __del__(self) -> None:
        self.pool.release(self.size)


class AscendArray:
    """An array on the simulated card. The host sees its layout, and gets its elements only by a download."""

    __slots__ = ("buffer", "dtype", "elements", "shape", "strides")

    def __init__(self, elements: Any, buffer: Buffer) -> None:
        self.elements = elements
        self.buffer = buffer
        self.dtype = elements.dtype
        self.shape = elements.shape
        self.strides = elements.strides

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError("an array in the Ascend simulator's memory must be downloaded before the host can read it")

    __array__ = __bool__ = __reduce__ = _refuse

    def __repr__(self) -> str:
        return f"<{self.dtype}{list(self.shape)} on the Ascend simulator>"

"""One card, as CuPy reaches it. All work goes to its default stream, so launches and copies keep their order."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import cupy
from cupy.cuda import driver, runtime

from anfray.api.errors import DeviceError

R = TypeVar("R")
OutOfMemory = cupy.cuda.memory.OutOfMemoryError
_CUDA_ERRORS = runtime.CUDARuntimeError, driver.CUDADriverError


class Card:
    def __init__(self, name: str, number: int) -> None:
        self.name, self.number = name, number
        self.stream = cupy.cuda.Stream.null
        try:
            with ThreadPoolExecutor(1) as apart:
                self._context = apart.submit(_context_of, number).result()
        except _CUDA_ERRORS as error:
            raise self._failed(error) from None
        device = cupy.cuda.Device(number)
        self.architecture: str = self.do(lambda: device.compute_capability)
        self.processors: int = self.do(lambda: device.attributes["MultiProcessorCount"])
        if int(self.architecture) < 70:
            raise DeviceError(f"{name} is too old: anfray needs compute capability 7.0 or later")

    def do(self, action: Callable[..., R], *args: Any) -> R:
        """Runs `action` on this card, after what the thread has queued for it. CUDA's errors become DeviceErrors."""
        previous = self._context
        try:
            # By context, since going back to a card by its number would take memory there, though nothing uses it.
            previous = driver.ctxGetCurrent()
            if previous != self._context:
                driver.ctxSetCurrent(self._context)
            stream = cupy.cuda.get_current_stream()
            if stream.ptr == self.stream.ptr:
                return action(*args)
            stream.synchronize()
            self.stream.use()  # Leaving a `with` would forget a stream that the caller chose by `use`.
            try:
                return action(*args)
            finally:
                stream.use()
        except OutOfMemory as error:
            raise self.out_of_memory(error) from None
        except _CUDA_ERRORS as error:
            raise self._failed(error) from None
        finally:
            # No context stands for card 0. CuPy gives a thread that card's only once, so it must then be kept.
            if previous != self._context and (previous or self.number):
                driver.ctxSetCurrent(previous)

    def _failed(self, error: Exception) -> DeviceError:
        return DeviceError(f"{self.name} failed: {error}")

    def out_of_memory(self, error: Exception) -> DeviceError:
        return DeviceError(f"{self.name} is out of memory: {error}")


def _context_of(number: int) -> int:
    """It changes the thread's card for good."""
    runtime.setDevice(number)
    return int(driver.ctxGetCurrent())


def array_at(memory: Any, address: int, dtype: Any, shape: tuple[int, ...], strides: tuple[int, ...]) -> Any:
    """An array that keeps `memory` alive. The address of an empty one means nothing."""
    offset = 0 if 0 in shape else address - memory.ptr
    return cupy.ndarray(shape, dtype, cupy.cuda.MemoryPointer(memory, offset), strides)

"""One card, as CuPy reaches it. All work goes to its default stream, so launches and copies keep their order."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import cupy
from cupy.cuda import driver, runtime

from anfray.api.errors import DeviceError

R = TypeVar("R")
OutOfMemory = cupy.cuda.memory.OutOfMemoryError


class Card:
    def __init__(self, name: str, number: int) -> None:
        self.name, self.number = name, number
        self.stream = cupy.cuda.Stream.null
        device = cupy.cuda.Device(number)
        self.architecture: str = self.do(lambda: device.compute_capability)
        self.processors: int = self.do(lambda: device.attributes["MultiProcessorCount"])
        if int(self.architecture) < 70:
            raise DeviceError(f"{name} is too old: anfray needs compute capability 7.0 or later")

    def do(self, action: Callable[..., R], *args: Any) -> R:
        """Runs `action` on this card, after what the thread has queued for it. CUDA's errors become DeviceErrors."""
        previous = self.number
        try:
            previous = runtime.getDevice()
            runtime.setDevice(self.number)  # Even if it is the same: a new thread has no context until then.
            stream = cupy.cuda.get_current_stream()
            if stream.ptr == self.stream.ptr:
                return action(*args)
            stream.synchronize()
            with self.stream:
                return action(*args)
        except OutOfMemory as error:
            raise self.out_of_memory(error) from None
        except (runtime.CUDARuntimeError, driver.CUDADriverError) as error:
            raise DeviceError(f"{self.name} failed: {error}") from None
        finally:
            if previous != self.number:
                runtime.setDevice(previous)

    def out_of_memory(self, error: Exception) -> DeviceError:
        return DeviceError(f"{self.name} is out of memory: {error}")


def array_at(memory: Any, address: int, dtype: Any, shape: tuple[int, ...], strides: tuple[int, ...]) -> Any:
    """An array that keeps `memory` alive. The address of an empty one means nothing."""
    offset = 0 if 0 in shape else address - memory.ptr
    return cupy.ndarray(shape, dtype, cupy.cuda.MemoryPointer(memory, offset), strides)

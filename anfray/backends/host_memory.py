"""The part of the device interface that is the same wherever arrays are NumPy's own."""

from __future__ import annotations

from typing import Any

import numpy as np

from anfray.backends.device import Device


class HostMemoryDevice(Device):
    shares_host_memory = True

    def upload(self, array: Any) -> Any:
        return np.array(array, order="K")

    def download(self, array: Any) -> Any:
        return array

    def alias(self, array: Any, dtype: Any, offset: int, shape: tuple[int, ...], strides: tuple[int, ...]) -> Any:
        return np.ndarray(shape, dtype, array.ravel(order="K"), offset, strides)

    def address(self, array: Any) -> int:
        return int(array.__array_interface__["data"][0])

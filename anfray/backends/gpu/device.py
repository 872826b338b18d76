"""The device interface over one card."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import cupy
import numpy as np

from anfray.api.errors import DeviceError
from anfray.backends.device import Device, Runner
from anfray.backends.gpu import has_routine
from anfray.backends.gpu.card import Card, array_at
from anfray.backends.gpu.codegen.program import render
from anfray.backends.gpu.runner import KernelRunner
from anfray.backends.gpu.transfers import Transfers, copy_from_peer, in_c_order
from anfray.kernels import lower
from anfray.vm.sunk import Unit


class GpuDevice(Device):
    def __init__(self, index: int, card: int) -> None:
        self.card = Card(f"GPU:{index}", card)
        self.transfers = self.card.do(Transfers, self.card)
        self.launches = 0

    def compile(self, unit: Unit) -> Runner:
        return self.card.do(KernelRunner, self, render(lower(unit, has_routine=has_routine, has_big_ints=False)))

    def upload(self, array: Any) -> Any:
        return self.card.do(self.transfers.upload, array)

    def download(self, array: Any) -> Any:
        return self.card.do(self.transfers.download, array)

    def reaches(self, other: Device) -> bool:
        return isinstance(other, GpuDevice)

    def copy_from(self, other: Device, array: Any, order: Sequence[int]) -> Any:
        assert isinstance(other, GpuDevice)
        dense = other.card.do(in_c_order, array.transpose(order))
        copy = self.card.do(copy_from_peer, dense)
        return copy.transpose([order.index(axis) for axis in range(len(order))])

    def alias(self, array: Any, dtype: Any, offset: int, shape: tuple[int, ...], strides: tuple[int, ...]) -> Any:
        address, alignment = array.data.ptr + offset, np.dtype(dtype).alignment
        steps = [stride for stride, dim in zip(strides, shape, strict=True) if dim > 1]
        if any(step % alignment for step in (address, *steps)):  # Reading it would end every use of the card.
            raise DeviceError(
                f"{self.card.name} cannot use a {np.dtype(dtype)} array that is not aligned: copy it first"
            )
        return array_at(array.data.mem, address, dtype, shape, strides)

    def address(self, array: Any) -> int:
        return int(array.data.ptr)

    def catch_up(self) -> None:
        self.card.do(lambda: None)

    def stats(self) -> dict[str, float]:
        return {"launches": self.launches}

    def memory_in_use(self) -> int:
        return int(self.card.do(cupy.get_default_memory_pool().used_bytes))

    def close(self) -> None:
        self.card.do(self.card.stream.synchronize)
        self.card.do(cupy.get_default_memory_pool().free_all_blocks)

"""Where arrays lie in this process, and those that stay there between calls."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from anfray.api.targets import CPU0, Target
from anfray.backends.device import Device, HostMemoryDevice, Runner
from anfray.runtime.arrays import Holding
from anfray.runtime.calls.transport import Transport
from anfray.runtime.events import HOST, Moved
from anfray.runtime.layout import Array, dense, dense_copy, order_of
from anfray.vm.sunk import Unit


@dataclass(frozen=True, eq=False)
class Memory:
    """A peer of the in-process transport: the memory of one device, or the host's, which CPU devices share."""

    name: str
    target: Target
    device: Device


class _Host(HostMemoryDevice):
    def compile(self, unit: Unit) -> Runner:
        raise TypeError("the devices that share the host's memory each compile for themselves")


HOST_MEMORY = Memory(HOST, CPU0, _Host())


class CallersArray(NamedTuple):
    """The `Residence` of a NumPy or CuPy argument that is used in place."""

    peer: Memory
    key: Any


class LocalHolding(Holding):
    """It is its own `Residence`."""

    keeper: Transport

    def __init__(
        self,
        keeper: Transport,
        target: Target,
        memory: Memory,
        array: Array,
        report: Callable[[], None],
        *,
        is_there: bool = False,
    ) -> None:
        """It holds `array` itself in the host's memory, or if it `is_there`.

        `report` follows each use of the device.
        """
        self.keeper, self.target, self.peer = keeper, target, memory
        self._order, self._report = order_of(array), report
        self._array = array if is_there or memory is HOST_MEMORY else self._upload(array)

    @property
    def key(self) -> Any:
        return self._array.view() if self.peer is HOST_MEMORY else self._array

    def _upload(self, array: Array) -> Any:
        uploaded = self.peer.device.upload(dense(array, self._order))
        self._moved(HOST, self.peer.name, array)
        return uploaded

    def _moved(self, source: str, destination: str, array: Array) -> None:
        self.keeper.emit(Moved(source, destination, 1, array.nbytes))
        self._report()

    def fetch(self) -> Array:
        if (array := self.in_host_memory()) is not None:
            return dense_copy(array)
        array = dense(self.peer.device.download(self.key), self._order)
        self._moved(self.peer.name, HOST, array)
        return array

    def store(self, array: Array) -> None:
        if (own := self.in_host_memory()) is not None:
            own[...] = array
        else:
            self._array = self._upload(array)

    def in_host_memory(self) -> Array | None:
        self.keeper.check_open()
        return self.key if self.peer is HOST_MEMORY else None

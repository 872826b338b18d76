"""Where the arrays of the in-process engine lie, and moving them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from anfray.api.targets import Target
from anfray.backends.device import Device
from anfray.runtime.arrays import Holding
from anfray.runtime.engine import Engine
from anfray.runtime.events import HOST, Listener, Moved
from anfray.runtime.layout import Array, dense, dense_copy, order_of


@dataclass(frozen=True, eq=False)
class Memory:
    """A device's own memory. Wherever one is expected, None is the host's, which all CPU devices share."""

    name: str
    device: Device


def move(array: Any, source: Memory | None, destination: Memory | None, order: Sequence[int], emit: Listener) -> Any:
    if source is destination:
        return array
    array = dense(array if source is None else source.device.download(array), order)
    size = array.nbytes
    if destination is not None:
        array = destination.device.upload(array)
    emit(Moved(source.name if source else HOST, destination.name if destination else HOST, 1, size))
    return array


class LocalHolding(Holding):
    keeper: Engine

    def __init__(
        self, engine: Engine, target: Target, memory: Memory | None, array: Array, report: Callable[[], None]
    ) -> None:
        """In the host's memory it holds `array` itself. `report` follows each use of the device."""
        self.keeper, self.target, self.memory = engine, target, memory
        self._order, self._report = order_of(array), report
        self.array = self._move(array, None, memory)

    def _move(self, array: Any, source: Memory | None, destination: Memory | None) -> Any:
        moved = move(array, source, destination, self._order, self.keeper.emit)
        self._report()
        return moved

    def fetch(self) -> Array:
        self.keeper.check_open()
        array: Array = dense_copy(self.array) if self.memory is None else self._move(self.array, self.memory, None)
        return array

    def store(self, array: Array) -> None:
        self.keeper.check_open()
        if self.memory is None:
            self.array[...] = array
        else:
            self.array = self._move(array, None, self.memory)

    def in_host_memory(self) -> Array | None:
        self.keeper.check_open()
        return self.array if self.memory is None else None

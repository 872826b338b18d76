"""One call's values on one device: taking them into its memory, and giving them up as results or to a checkpoint."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from anfray.backends.device import Device
from anfray.runtime.checkpoints.memory import Base, Snapshot, capture, rebuild
from anfray.runtime.layout import Array, Window, dense, order_of, read_window, window_of
from anfray.runtime.transit import InputCopies, OnDevice, unpack


@dataclass(slots=True)
class Arrived:
    """An array from another process. It goes into the device's memory when an External first takes it."""

    array: Array
    source: tuple[int, Window] | None = None  # For an input or a parcel: its number, and its window in the driver.
    copies: dict[tuple[int, ...], Any] = field(default_factory=dict)  # By axis order.


class _InParcel(NamedTuple):
    parcel: Arrived
    window: Window


class Values:
    def __init__(self, device: Device, by_number: dict[int, Any]) -> None:
        self._device, self._values = device, by_number
        self._copies = InputCopies(device)
        self._residents: dict[Base, Any] = {}
        self._objects: dict[int, Any] = {}
        self._written: dict[int, Any] = {}  # Parcels and objects.

    def add_array(
        self, number: int, array: Array, original: Any, members: dict[int, Any] | None, written: bool
    ) -> None:
        arrived = self._values[number] = Arrived(array, (number, read_window(original)))
        self._values.update({key: _InParcel(arrived, read_window(each)) for key, each in (members or {}).items()})
        if written:
            self._written[number] = arrived

    def add_object(self, number: int, value: Any, written: bool) -> None:
        self._values[number] = self._objects[number] = value
        if written:
            self._written[number] = value

    def add_resident(self, number: int, array: Any) -> None:
        self._residents[number, None] = array
        self._values[number] = array if self._device.shares_host_memory else OnDevice(array)

    def take(self, value: Any, declared: Any) -> Any:
        """As a runner takes it. `declared` is its type there, which only an array that has just arrived needs."""
        kind = type(value)
        if kind is Arrived:
            return self._upload(value, declared.order)
        if kind is _InParcel:
            return unpack(self._device, self._upload(value.parcel, order_of(value.parcel.array)), value.window)
        return value.array if kind is OnDevice else value

    def _upload(self, arrived: Arrived, order: tuple[int, ...]) -> Any:
        if order not in arrived.copies:
            copy = dense(arrived.array, order)
            arrived.copies[order] = copy if self._device.shares_host_memory else self._device.upload(copy)
            if arrived.source is not None:
                self._copies.add(*arrived.source, order, arrived.copies[order])
        return arrived.copies[order]

    def elements(self, number: int) -> Array:
        value = self._values[number]
        array: Array = value.array if type(value) is Arrived else self._device.download(self.take(value, None))
        return array

    def describe(self, number: int) -> tuple[Any, ...]:
        """An output as the driver needs it: see `remote_call`."""
        value = self._values[number]
        if type(value) not in (OnDevice, np.ndarray):
            same = next((number for number, each in self._objects.items() if each is value), None)
            return ("plain", value) if same is None else ("input", same)
        array = value.array if type(value) is OnDevice else value
        if (view := self._copies.find(array)) is not None:
            return "view", view.number, tuple(view.window)
        return "fresh", self._device.download(array), tuple(window_of(array, self._device.address(array)))

    def written_inputs(self) -> dict[int, Any]:
        written = {}
        for number, value in self._written.items():
            if type(value) is not Arrived:
                written[number] = value
            elif value.copies:
                (copy,) = value.copies.values()
                written[number] = self._device.download(copy)
        return written

    def capture(self, numbers: Iterable[int]) -> Snapshot:
        live = {number: self._values[number] for number in numbers}
        bases = self._copies.by_input() | self._residents
        return capture(self._device, live, bases, self._objects, self._objects.keys() & self._written.keys())

    def rebuild(self, snapshot: Snapshot) -> dict[int, Any]:
        def base(which: Base) -> Any:
            value = self._values[which[0]]
            arrived = value.parcel if type(value) is _InParcel else value
            if type(arrived) is not Arrived:
                return self.take(value, None)
            return self._upload(arrived, which[1] or order_of(arrived.array))

        return rebuild(self._device, snapshot, base, self._objects)

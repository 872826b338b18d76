"""One call's values on one device: taking them into its memory, and giving them up as results or to a checkpoint."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from anfray.api.errors import DeviceError, Fault
from anfray.backends.device import Context, Device, Runner
from anfray.ir.types import ArrayType
from anfray.runtime.calls.messages import Bind, End, GiveArray, GiveObject, Request, Restore, Result, WriteValue
from anfray.runtime.calls.transit import InputCopies, OnDevice, pack, unpack
from anfray.runtime.checkpoints.memory import capture, rebuild
from anfray.runtime.layout import Array, Window, dense, dense_copy, order_of, read_window, window_of
from anfray.vm.program import Segment


@dataclass(slots=True)
class Arrived:
    """An array from another memory. It goes into the device's when a segment first takes it."""

    array: Array
    source: tuple[int, Window] | None = None  # For an input or a parcel: its number, and its window in the driver.
    copies: dict[tuple[int, ...], Any] = field(default_factory=dict)  # By axis order.


class _InParcel(NamedTuple):
    parcel: Arrived
    window: Window


class DeviceValues:
    """`is_callers` says that the caller can use the device's arrays where they lie, so results are not fetched."""

    def __init__(self, device: Device, by_number: dict[int, Any], is_callers: bool = False) -> None:
        self.by_number, self._device, self._is_callers = by_number, device, is_callers
        self._copies = InputCopies(device)
        self._residents: dict[int, Any] = {}
        self._callers: dict[int, Any] = {}  # The caller's own arrays.
        self.objects: dict[int, Any] = {}
        self._written: dict[int, Any] = {}  # Parcels and objects.

    def receive(self, message: GiveArray | GiveObject | Bind) -> None:
        number, values = message.value, self.by_number
        if isinstance(message, Bind):
            (self._residents if message.is_resident else self._callers)[number] = message.array
            values[number] = message.array if self._device.shares_host_memory else OnDevice(message.array)
            self._is_callers |= not message.is_resident
            return
        if isinstance(message, GiveObject):
            value = values[number] = self.objects[number] = message.contents
        else:
            value = values[number] = Arrived(message.array, (number, read_window(message.original)))
            values.update({key: _InParcel(value, read_window(each)) for key, each in (message.members or {}).items()})
        if message.written:
            self._written[number] = value

    def run(self, segment: Segment, runner: Runner, context: Context, inputs: Sequence[Any]) -> Sequence[Any]:
        entry = segment.unit.entry
        try:
            args = [self.take(value, taken.type) for value, taken in zip(inputs, entry.parameters, strict=True)]
        except DeviceError as error:
            raise Fault(error, segment.location) from None
        outputs = runner(context, *args)
        if self._device.shares_host_memory:
            return outputs
        return [
            OnDevice(output) if type(register.type) is ArrayType and output is not None else output
            for output, register in zip(outputs, entry.results, strict=True)
        ]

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

    def elements(self, value: Any) -> Array:
        array: Array = value.array if type(value) is Arrived else self._device.download(self.take(value, None))
        return array

    def end(self, end: End) -> Result:
        outputs = {number: self.describe(self.by_number[number]) for number in end.outputs}
        if not end.commit:
            return Result(end.call, outputs, {}, {})
        backups = {number: self.elements(self.by_number[number]) for number in end.backups}
        return Result(end.call, outputs, self._written_inputs(), backups)

    def describe(self, value: Any) -> tuple[Any, ...]:
        """An output as one of: itself, an input, a view of an input, or fresh elements with their window here."""
        if type(value) not in (OnDevice, np.ndarray):
            same = next((number for number, each in self.objects.items() if each is value), None)
            return ("plain", value) if same is None else ("input", same)
        array = value.array if type(value) is OnDevice else value
        if (view := self._copies.find(array)) is not None:
            return "view", view.number, tuple(view.window)
        if not self._is_callers:
            return "fresh", self._device.download(array), tuple(self._window(array))
        if not self._residents or not self._is_resident(array):
            return "plain", array
        # A result never shares a resident array's memory.
        return ("fresh", dense_copy(array), window_of(array)) if array is value else ("plain", array.copy(order="K"))

    def _window(self, array: Any) -> Window:
        return window_of(array, self._device.address(array))

    def _is_resident(self, array: Any) -> bool:
        first = self._window(array).span()[0]
        return any(low <= first < high for low, high in (self._window(x).span() for x in self._residents.values()))

    def _written_inputs(self) -> dict[int, Any]:
        written = {}
        for number, value in self._written.items():
            if type(value) is not Arrived:
                written[number] = value
            elif value.copies:
                (copy,) = value.copies.values()
                written[number] = self._device.download(copy)
        return written

    def answer(self, request: Request) -> Any:
        """That of a Restore is the values, which the transport must add to `by_number`."""

        needed = {number: self.by_number.get(number) for number in request.needs}
        if isinstance(request, WriteValue):
            request.write(self.elements(*needed.values()))
            return None
        # The caller's arrays may have gaps, and overlap.
        blocks = {parcel.number: parcel.block for parcel in pack(self._callers)} | self._residents
        if isinstance(request, Restore):
            return rebuild(self._device, request.snapshot, functools.partial(self._base, blocks), self.objects)
        live = {number: self.by_number[number] for number in request.values}
        bases = self._copies.by_input() | {(number, None): block for number, block in blocks.items()}
        snapshot = capture(self._device, live, bases, self.objects, self.objects.keys() & self._written.keys())
        return snapshot, {number: self.elements(value) for number, value in needed.items()}

    def _base(self, blocks: Mapping[int, Any], base: tuple[int, tuple[int, ...] | None]) -> Any:
        number, order = base
        if number in blocks:
            return blocks[number]
        value = self.by_number[number]
        arrived = value.parcel if type(value) is _InParcel else value
        return self._upload(arrived, order or order_of(arrived.array))

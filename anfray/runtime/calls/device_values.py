"""One call's values on one device: taking them into its memory, and giving them up as results."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from anfray.api.errors import DeviceError, Fault, UserRaise
from anfray.backends.device import Context, Device, Runner
from anfray.ir.types import ArrayType, array_type, type_of_layout
from anfray.runtime.calls.messages import (
    Bind,
    End,
    GiveArray,
    GiveObject,
    GiveObjects,
    Origin,
    Request,
    Result,
    Stored,
)
from anfray.runtime.calls.object_changes import change_between
from anfray.runtime.calls.objects import Contents, Reader, Speller, Spelt, contents_of, kind_of, spell_contents
from anfray.runtime.calls.transit import InputCopies, OnDevice, unpack
from anfray.runtime.layout import Array, Window, dense, order_of, overlapping, padded, read_window, window_of
from anfray.vm.program import Padding, Segment

# The number under which an exception's values come back as results do, so that the caller's stay its own.
RAISED = -(2**62)
STORED = RAISED + 1  # The same for the latest values of each action that stored any, if the call has failed.
_CALLERS = Origin(True, None, None)


@dataclass(slots=True)
class Arrived:
    """An array from another memory. It goes into the device's when a segment first takes it."""

    array: Array
    source: tuple[int, Window] | None = None  # For an input or a parcel: its number, and its window in the driver.
    copies: dict[tuple[int, ...], Any] = field(default_factory=dict)  # By axis order.
    resident: int | None = None  # For a resident input from another device: its number.
    lies_on: Device | None = None  # If `array` is not NumPy's: its device, which this one reaches.


class _InParcel(NamedTuple):
    number: int
    parcel: Arrived
    window: Window


@dataclass(slots=True)
class _Shard:
    """A resident shard that the program must not use itself. It is copied when a segment first takes it."""

    array: Any
    padding: Padding
    buffer: Any = None


def _shown(window: Window) -> tuple[Any, ...]:
    """Equal for two arrays that have the same elements at the same indices."""
    return *window[:3], [stride for stride, dim in zip(window.strides, window.shape, strict=True) if dim > 1]


def spell_value(speller: Speller, value: Any) -> Spelt:
    return speller.spell_array(value.array) if type(value) is OnDevice else speller.spell(value)


class DeviceValues:
    """`is_callers` says that the caller can use the device's arrays where they lie, so results are not fetched."""

    def __init__(self, device: Device, by_number: dict[int, Any], is_callers: bool = False) -> None:
        self.by_number, self._device, self._is_callers = by_number, device, is_callers
        self._copies = InputCopies(device)
        self._residents: dict[int, Any] = {}
        self._resident_copies: list[tuple[int, Any]] = []  # Of those that lie on other devices.
        self._callers: dict[int, Any] = {}  # The caller's own arrays.
        self.objects: dict[int, Any] = {}  # The inputs that are objects, and all inside them.
        self._written_objects: dict[int, Contents | None] = {}  # For a copy: how it came.
        self._written_parcels: dict[int, Arrived] = {}
        self._raised: tuple[Any, ...] = ()  # What the user's exception is made from.
        self._stored: dict[int, tuple[Any, ...]] = {}  # By action.

    def receive(self, message: GiveArray | GiveObject | GiveObjects | Bind) -> None:
        if isinstance(message, GiveObjects):
            self._make_objects(message)
            return
        number, values = message.value, self.by_number
        if isinstance(message, Bind) and message.padding is not None:
            values[number] = _Shard(message.array, Padding(*message.padding))
        elif isinstance(message, Bind):
            (self._residents if message.is_resident else self._callers)[number] = message.array
            values[number] = message.array if self._device.shares_host_memory else OnDevice(message.array)
            self._is_callers |= not message.is_resident
        elif isinstance(message, GiveObject):
            values[number] = self.objects[number] = message.contents
            if message.written:
                self._written_objects[number] = None
        else:
            parcel = values[number] = Arrived(message.array, (number, read_window(message.original)))
            values.update({n: _InParcel(n, parcel, read_window(each)) for n, each in (message.members or {}).items()})
            if message.written:
                self._written_parcels[number] = parcel

    def _make_objects(self, message: GiveObjects) -> None:
        for number, is_writable in message.arrays.items():
            array = self.objects[number] = self.take(self.by_number[number], None).view()
            array.flags.writeable = is_writable
        reader = Reader(self.objects.__getitem__, spelt_inputs=message.objects)
        made = {number: reader.read(("input", number)) for number in message.objects}
        self._written_objects |= {n: contents_of(made[n]) for n in message.written if kind_of(made[n])}
        self.objects |= made
        self.by_number |= made

    def run(self, segment: Segment, runner: Runner, context: Context, inputs: Sequence[Any]) -> Sequence[Any]:
        entry = segment.unit.entry
        try:
            args = [self.take(value, taken.type) for value, taken in zip(inputs, entry.parameters, strict=True)]
        except DeviceError as error:
            raise Fault(error, segment.location) from None
        try:
            outputs = runner(context, *args)
        except Fault as fault:
            self.note_failure(fault)
            raise
        if self._device.shares_host_memory:
            return outputs
        return [
            OnDevice(output) if type(register.type) is ArrayType and output is not None else output
            for output, register in zip(outputs, entry.results, strict=True)
        ]

    def note_failure(self, fault: Fault | None) -> None:
        """The call's failure, if it was on this device."""
        error = fault.error if fault is not None and self._device.shares_host_memory else None
        self._raised = error.values if isinstance(error, UserRaise) else ()

    def take(self, value: Any, declared: Any) -> Any:
        """As a runner takes it. `declared` is its type there, which only an array that has just arrived needs."""
        kind = type(value)
        if kind is Arrived:
            return self._upload(value, declared.order)
        if kind is _InParcel:
            if value.number in self.objects:
                return self.objects[value.number]
            return unpack(self._device, self._upload(value.parcel, order_of(value.parcel.array)), value.window)
        if kind is _Shard:
            if value.buffer is None:
                buffer = padded(self._device.download(value.array), value.padding, declared.order)
                value.buffer = buffer if self._device.shares_host_memory else self._device.upload(buffer)
            return value.buffer
        return value.array if kind is OnDevice else value

    def _upload(self, arrived: Arrived, order: tuple[int, ...]) -> Any:
        if order not in arrived.copies:
            if arrived.lies_on is not None:
                arrived.copies[order] = self._device.copy_from(arrived.lies_on, arrived.array, order)
            else:
                copy = dense(arrived.array, order)
                arrived.copies[order] = copy if self._device.shares_host_memory else self._device.upload(copy)
            if arrived.source is not None:
                self._copies.add(*arrived.source, order, arrived.copies[order])
            if arrived.resident is not None:
                self._resident_copies.append((arrived.resident, arrived.copies[order]))
        return arrived.copies[order]

    def elements(self, value: Any) -> Array:
        if type(value) is Arrived:
            array: Array = value.array if value.lies_on is None else value.lies_on.download(value.array)
        else:
            array = self._device.download(self.take(value, None))
        return array

    def bound_for(self, destination: Device, value: Any) -> Arrived:
        """The value as it arrives on another device of this process."""
        if type(value) is not OnDevice or not destination.reaches(self._device):
            return Arrived(self.elements(value))
        self._device.catch_up()  # Another thread may make the copy.
        return Arrived(value.array, lies_on=self._device)

    def store(self, call: int, action: int, values: tuple[Any, ...]) -> Stored:
        self._stored[action] = values
        spelt = (speller := Speller(self.objects)).spell(values)
        return Stored(call, action, spelt, *self._tables(speller))

    def end(self, end: End, copied: Mapping[int, Mapping[int, Any]] | None = None) -> Result:
        """`copied` has, by action and argument, the arrays on a card that the caller keeps copies of."""
        copied = copied or {}
        self._stored |= {action: tuple(map(arrays.get, range(max(arrays) + 1))) for action, arrays in copied.items()}
        left = {RAISED: self._raised, STORED: self._stored if end.failed else None}
        wanted = end.outputs or end.backups or self._written_objects or self._written_parcels or any(left.values())
        if not end.commit or not (wanted or end.keeps):
            return Result(end.call, {}, {}, {}, {}, [], [], [])
        speller = Speller(self.objects)
        for array in (array for arrays in copied.values() for array in arrays.values()) if end.failed else ():
            speller.spell_array(array)  # Only NumPy's would be recognised.
        outputs = {number: spell_value(speller, self.by_number[number]) for number in end.outputs}
        outputs |= {number: speller.spell(values) for number, values in left.items() if values}
        changed = {}
        for number, before in self._written_objects.items():
            if before is not None and (found := change_between(before, contents_of(self.objects[number]))):
                changed[number] = found[0], spell_contents(Contents("list", None, found[1]), speller.spell)
        written = {
            n: self._device.download(x) for n, each in self._written_parcels.items() for x in each.copies.values()
        }
        backups = {n: self.elements(self.by_number[n]) for n in end.backups if self.by_number[n] is not None}
        return Result(end.call, outputs, written, changed, backups, *self._tables(speller), *self._kept(end))

    def _kept(self, end: End) -> tuple[dict[int, Any], dict[int, tuple[int, bool]]]:
        """Each as a resident array must be: dense, writable, and in memory that nothing else has."""
        kept, copied = dict[int, Any](), dict[int, tuple[int, bool]]()
        others = self._residents | self._callers if end.keeps else {}
        others |= {number: self.take(self.by_number[number], None) for number in end.outputs if end.keeps}
        taken = {n: self._window(array) for n, array in others.items() if hasattr(array, "strides") and array.shape}
        for number, (_, order) in sorted((end.keeps or {}).items()):  # Inputs first.
            if type(value := self.by_number[number]) is _Shard:
                if value.buffer is None:
                    continue
                whole, (axis, before, rows, _) = self._window(value.buffer), value.padding
                shape = (*whole.shape[:axis], rows, *whole.shape[axis + 1 :])
                offset = before * whole.strides[axis] * (0 not in shape)
                array = self._device.alias(value.buffer, whole.dtype, offset, shape, whole.strides)
            elif (array := self.take(value, None)) is None:
                continue
            window = self._window(array)
            shared = next((n for n, other in taken.items() if len(overlapping({0: window, 1: other})) == 1), None)
            if shared is not None:
                copied[number] = shared, _shown(window) == _shown(taken[shared])
            is_dense = type_of_layout(array.dtype, *window[2:]) == array_type(array.dtype, window.shape, order)
            is_writable = type(array) is not np.ndarray or array.flags.writeable
            if not is_dense or not is_writable or shared is not None:
                array = self._device.upload(dense(self._device.download(array), order))
            kept[number] = array
            taken[number] = window
        return kept, copied

    def _tables(self, speller: Speller) -> tuple[list[Any], list[Origin], list[Spelt]]:
        given = list(map(self._give_up, speller.arrays))
        return [array for array, _ in given], [origin for _, origin in given], speller.objects

    def _give_up(self, array: Any) -> tuple[Any, Origin]:
        is_writable = type(array) is not np.ndarray or array.flags.writeable
        # The driver itself tells the views of what lies in its own memory.
        has_residents = self._resident_copies or (self._residents and not self._device.shares_host_memory)
        if self._is_callers and not has_residents and not self._copies:
            return array, _CALLERS
        window = self._window(array)
        if (view := self._copies.find(window)) is not None:
            return None, Origin(is_writable, *view)
        resident = self._resident_under(window)
        if self._is_callers and (
            resident is None or (self._device.shares_host_memory and resident[0] in self._residents)
        ):
            return array, _CALLERS
        return self._device.download(array), Origin(is_writable, None, window, resident)

    def _window(self, array: Any) -> Window:
        return window_of(array, self._device.address(array))

    def is_resident(self, number: int) -> bool:
        return number in self._residents

    def _resident_under(self, window: Window) -> tuple[int, bool] | None:
        first = window.span()[0]
        for number, array in (*self._residents.items(), *self._resident_copies):
            low, high = (whole := self._window(array)).span()
            if low <= first < high:
                return number, window == whole
        return None

    def answer(self, request: Request) -> None:
        request.write(self.elements(*map(self.by_number.get, request.needs)))

"""Takes a call's arrays to memory that is not the caller's and back, so that views and overlaps survive the trip."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from anfray.backends.device import Device
from anfray.ir.types import ArrayType, Type
from anfray.runtime.calls.changes import write_changes
from anfray.runtime.layout import (
    AddressBook,
    Array,
    Window,
    cover,
    dense_copy,
    order_of,
    overlapping,
    rebase,
    view_at,
    window_of,
)


def is_cupy(value: Any) -> bool:
    return type(value).__module__.partition(".")[0] == "cupy"


def cupy_window(array: Any) -> Window:
    return window_of(array, array.data.ptr)


class OnDevice(NamedTuple):
    """An array in memory that is not the host's."""

    array: Any


@dataclass
class Parcel:
    """A dense stretch of the caller's memory, and the inputs that lie in it. It travels as one array."""

    block: Array
    windows: dict[int, Window]
    written: Sequence[int] = ()
    before: Array | None = None  # If any are written: a copy of the block, which travels in its place.

    @property
    def number(self) -> int:
        return min(self.windows)

    def as_found(self, number: int) -> Array:
        return self.windows[number].over(self.block if self.before is None else self.before)

    def write_back(self, returned: Array, inputs: Mapping[int, Any]) -> None:
        """Only the written inputs' own elements: what lies between them may be another call's."""
        for number in self.written:
            write_changes(inputs[number], self.as_found(number), self.windows[number].over(returned))


def pack(arrays: Mapping[int, Array]) -> list[Parcel]:
    """Parcels for the inputs of one home. They keep every stride, since strides decide whether a reshape copies."""
    windows = {number: window_of(array) for number, array in arrays.items()}
    parcels = []
    for group in overlapping(windows):
        block = arrays[group[0]]
        if len(group) > 1 or not block.transpose(order_of(block)).flags.c_contiguous:
            members = [arrays[number] for number in group]
            whole = cover([windows[number] for number in group])
            block = view_at(whole, members, any(member.flags.writeable for member in members))
        origin = window_of(block).offset
        parcels.append(Parcel(block, {number: windows[number].counted_from(origin) for number in group}))
    return parcels


def unpack(device: Device, block: Any, window: Window) -> Any:
    """One input of a parcel that is on `device`."""
    if window == window_of(block, 0) or 0 in window.shape:
        return block
    return device.alias(block, np.dtype(window.dtype), window.offset, window.shape, window.strides)


class InputView(NamedTuple):
    """An output that is a view of an input or a parcel: its window in the caller's memory."""

    number: int
    window: Window


class Fresh(NamedTuple):
    """An array brought from a device: its elements, and its window there."""

    array: Array
    window: Window


class InputCopies:
    """The copies of one call's inputs on one device, kept to tell which outputs are views of them."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._copies: dict[tuple[int, tuple[int, ...]], tuple[Window, Any]] = {}  # By input and order of axes.
        self._addresses: AddressBook[tuple[int, tuple[int, ...]]] | None = None

    def add(self, number: int, original: Window, order: tuple[int, ...], copy: Any) -> None:
        self._copies[number, order], self._addresses = (original, copy), None

    def __len__(self) -> int:
        return len(self._copies)

    def find(self, window: Window) -> InputView | None:
        if not self._copies or 0 in window.shape:
            return None
        address = self._device.address
        if self._addresses is None:
            self._addresses = AddressBook({key: window_of(x, address(x)) for key, (_, x) in self._copies.items()})
        if (found := self._addresses.find(window.offset)) is None:
            return None
        (number, order), low = found
        view = rebase(window.counted_from(low), order, self._copies[number, order][0])
        return None if view is None else InputView(number, view)


def rejoin(fetched: Mapping[int, Fresh]) -> dict[int, Array]:
    """Arrays brought from one device, overlapping as they did there."""
    arrays = {}
    for group in overlapping({key: fresh.window for key, fresh in fetched.items()}):
        windows = [fetched[key].window for key in group]
        if len(group) == 1 or len(set(windows)) == 1:
            arrays.update(dict.fromkeys(group, fetched[group[0]].array))
            continue
        whole = cover(windows)
        block = np.empty(whole.shape, whole.dtype)
        for key, window in zip(group, windows, strict=True):
            arrays[key] = window.counted_from(whole.offset).over(block)
            arrays[key][...] = fetched[key].array
    return arrays


def as_declared(results: Sequence[Any], types: Sequence[Type]) -> tuple[Any, ...]:
    """A device has no read-only arrays."""

    def restored(result: Any, type_: Type) -> Any:
        is_read_only = isinstance(type_, ArrayType) and type_.writable is False
        return read_only(result) if is_read_only and type(result) is np.ndarray else result

    return tuple(map(restored, results, types))


def read_only(array: Array) -> Array:
    if array.flags.writeable:
        array = array.view()
        array.flags.writeable = False
    return array


def array_bytes(value: Any) -> int:
    """The bytes of the arrays in a value."""
    if isinstance(value, np.ndarray):
        return value.nbytes
    if isinstance(value, dict):
        value = list(value.values())
    return sum(map(array_bytes, value)) if isinstance(value, list | tuple) else 0


def arrays_among(inputs: Sequence[Any]) -> dict[int, Array]:
    return {number: item for number, item in enumerate(inputs) if type(item) is np.ndarray}


def with_private_arrays(inputs: Sequence[Any]) -> list[Any]:
    """The NumPy arrays are copied, with their strides and overlaps."""
    private = list(inputs)
    for parcel in pack(arrays_among(inputs)):
        block = dense_copy(parcel.block)
        for number, window in parcel.windows.items():
            private[number] = block if 0 in window.shape else window.over(block)
    return private

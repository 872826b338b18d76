"""Takes a call's arrays to memory that is not the caller's and back, so that views and overlaps survive the trip."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from anfray.backends.device import Device
from anfray.boundary.codec import generator_name, generator_state, set_generator_state
from anfray.ir.types import ArrayType, Type
from anfray.runtime.arrays import HeldArray
from anfray.runtime.events import HOST, Listener, Moved
from anfray.runtime.layout import Array, Window, cover, dense, order_of, overlapping, rebase, view_at, window_of
from anfray.vm.program import Input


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

    @property
    def number(self) -> int:
        return min(self.windows)

    def write_back(self, returned: Array, inputs: Sequence[Any], declared: Sequence[Input]) -> None:
        """Only the written inputs' own elements: what lies between them may be another call's."""
        for number, window in self.windows.items():
            if declared[number].written and inputs[number].flags.writeable:
                inputs[number][...] = window.over(returned)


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

    def of(self, source: Array, inputs: Sequence[Any]) -> Array:
        same = (item for item in inputs if type(item) is np.ndarray and window_of(item) == self.window)
        whole = next(same, None)
        return view_at(self.window, source, source.flags.writeable) if whole is None else whole


class Fresh(NamedTuple):
    """An array brought from a device: its elements, and its window there."""

    array: Array
    window: Window


class InputCopies:
    """The copies of one call's inputs on one device, kept to tell which outputs are views of them."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._copies: list[tuple[int, Window, tuple[int, ...], Any]] = []

    def add(self, number: int, original: Window, order: tuple[int, ...], copy: Any) -> None:
        self._copies.append((number, original, order, copy))

    def by_input(self) -> dict[tuple[int, tuple[int, ...] | None], Any]:
        return {(number, order): copy for number, _, order, copy in self._copies}

    def find(self, array: Any) -> InputView | None:
        if not self._copies or 0 in array.shape:
            return None
        window = window_of(array, self._device.address(array))
        for number, original, order, copy in self._copies:
            low, high = window_of(copy, self._device.address(copy)).span()
            if low <= window.offset < high:
                view = rebase(window.counted_from(low), order, original)
                return None if view is None else InputView(number, view)
        return None


def rejoin(fetched: Mapping[int, Fresh]) -> dict[int, Array]:
    """Arrays brought from one device, overlapping as they did there."""
    arrays = {}
    for group in overlapping({key: fresh.window for key, fresh in fetched.items()}):
        windows = [fetched[key].window for key in group]
        if len(set(windows)) == 1:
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
        read_only = isinstance(type_, ArrayType) and type_.writable is False
        if read_only and type(result) is np.ndarray and result.flags.writeable:
            result = result.view()
            result.flags.writeable = False
        return result

    return tuple(map(restored, results, types))


class Staged:
    """A call's inputs, with NumPy copies of the resident and CuPy arrays that it cannot use where they lie."""

    def __init__(
        self, inputs: Sequence[Any], declared: Sequence[Input], usable: Callable[[Any, Input], bool], emit: Listener
    ) -> None:
        self.inputs = list(inputs)
        self._emit = emit
        self._written: dict[int, tuple[Any, Array]] = {}
        held: dict[int, Array] = {}
        on_cards: dict[int, Fresh] = {}
        for number, value in enumerate(inputs):
            if isinstance(value, HeldArray) and not usable(value, declared[number]):
                if id(value) not in held:
                    held[id(value)] = value._holding.fetch()
                self.inputs[number] = held[id(value)]
            elif is_cupy(value) and not usable(value, declared[number]):
                on_cards[number] = Fresh(dense(value.get(), order_of(value)), cupy_window(value))
                emit(Moved(f"GPU:{value.device.id}", HOST, 1, value.nbytes))
        if not held and not on_cards:
            return
        for number, array in rejoin(on_cards).items():
            self.inputs[number] = array
        for value, staged, each in zip(inputs, self.inputs, declared, strict=True):
            if staged is not value and each.written:
                self._written[id(value)] = (value, staged)

    def write_back(self) -> None:
        for value, staged in self._written.values():
            if isinstance(value, HeldArray):
                value._holding.store(staged)
            else:
                import cupy

                with value.device:
                    value[...] = cupy.asarray(staged)
                self._emit(Moved(HOST, f"GPU:{value.device.id}", 1, value.nbytes))


def restore(original: Any, changed: Any) -> None:
    """Give the caller's object the state that its copy ended with."""
    if original is changed:
        return
    if generator_name(type(original)):
        set_generator_state(original, generator_state(changed))
    elif isinstance(original, list):
        original[:] = changed
    elif isinstance(original, dict | set):
        original.clear()
        original.update(changed)


def array_bytes(value: Any) -> int:
    """The bytes of the arrays in a value."""
    if isinstance(value, np.ndarray):
        return value.nbytes
    if isinstance(value, dict):
        value = list(value.values())
    return sum(map(array_bytes, value)) if isinstance(value, list | tuple) else 0

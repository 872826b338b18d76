"""One device's values as plain data. Strides survive, and so does what they share with each other and with inputs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from anfray.backends.device import Device
from anfray.ir.types import DTYPES, SCALAR_TYPES
from anfray.runtime.calls.transit import OnDevice, restore, unpack
from anfray.runtime.layout import Array, Window, cover, overlapping, window_of

# The dense array on the device that holds an input: its number, and for a copy made on use, the order of its axes.
Base: TypeAlias = tuple[int, tuple[int, ...] | None]
ByNumber: TypeAlias = Mapping[int, Any]
Snapshot: TypeAlias = dict[str, Any]


def capture(
    device: Device, values: ByNumber, bases: Mapping[Base, Any], objects: ByNumber, written: Iterable[int]
) -> Snapshot:
    """`objects` are the inputs here that are not arrays, of which the `written` ones are saved. Bases are not."""
    arrays: dict[int, tuple[int, Any]] = {}  # By id: its place in the snapshot, and itself.
    places: dict[int, int] = {}
    contents: list[tuple[Any, ...]] = []
    inputs = {id(value): number for number, value in objects.items()}

    def spell(value: Any) -> tuple[Any, ...]:
        if type(value) is OnDevice or (isinstance(value, np.ndarray) and value.dtype in DTYPES):
            array = value.array if type(value) is OnDevice else value
            return "array", arrays.setdefault(id(array), (len(arrays), array))[0]
        if value is None or type(value) in SCALAR_TYPES:
            return "plain", value
        if id(value) in inputs:
            return "input", inputs[id(value)]
        if id(value) not in places:
            places[id(value)] = len(contents)
            contents.append(())
            contents[places[id(value)]] = spell_contents(value)
        return "object", places[id(value)]

    def spell_contents(value: Any) -> tuple[Any, ...]:
        return (type(value).__name__, *map(spell, value)) if type(value) in (list, tuple) else ("plain", value)

    spelt = {number: spell(value) for number, value in values.items()}
    changed = {number: spell_contents(objects[number]) for number in written}
    blocks, views = _capture_arrays(device, [array for _, array in arrays.values()], bases)
    needed = {*objects, *(source[0] for source, _ in views if type(source) is tuple)}
    return {"values": spelt, "objects": contents, "written": changed, "blocks": blocks, "views": views, "needs": needed}


def _capture_arrays(device: Device, arrays: list[Any], bases: Mapping[Base, Any]) -> tuple[list[Array], list[Any]]:
    """Blocks of memory, and for each array a base or a block's place, and its window there."""
    spans = {base: window_of(array, device.address(array)).span() for base, array in bases.items()}
    views: list[Any] = [None] * len(arrays)
    own: dict[int, Window] = {}
    for place, array in enumerate(arrays):
        window = window_of(array, device.address(array))
        base = next((each for each, (low, high) in spans.items() if low <= window.offset < high), None)
        if base is None or 0 in window.shape:
            own[place] = window
        else:
            views[place] = base, tuple(window.counted_from(spans[base][0]))
    blocks: list[Array] = []
    for group in overlapping(own):
        whole = cover([own[place] for place in group])
        is_empty = 0 in whole.shape
        block = device.download(arrays[group[0]]) if is_empty else np.zeros(whole.shape, whole.dtype)
        for place in group:
            window = own[place].counted_from(whole.offset)
            if not is_empty:
                window.over(block)[...] = device.download(arrays[place])
            views[place] = len(blocks), tuple(window)
        blocks.append(block)
    return blocks, views


def rebuild(device: Device, snapshot: Snapshot, base: Callable[[Base], Any], objects: ByNumber) -> dict[int, Any]:
    """The values again. The written `objects` get their saved state."""
    blocks = [device.upload(block) for block in snapshot["blocks"]]
    arrays = [
        unpack(device, base(source) if type(source) is tuple else blocks[source], Window(*window))
        for source, window in snapshot["views"]
    ]
    read = reader(snapshot, arrays if device.shares_host_memory else list(map(OnDevice, arrays)), objects.__getitem__)
    for number, spelt in snapshot["written"].items():
        restore(objects[number], read(spelt))
    return {number: read(spelt) for number, spelt in snapshot["values"].items()}


def reader(snapshot: Snapshot, arrays: Sequence[Any], input_: Callable[[int], Any]) -> Callable[[Any], Any]:
    """A function that makes a value from its spelling, given what stands for each array and each input."""
    made: dict[int, Any] = {}

    def read(spelt: tuple[Any, ...]) -> Any:
        form, *parts = spelt
        if form in ("list", "tuple"):
            return (list if form == "list" else tuple)(map(read, parts))
        if form == "object":
            if parts[0] not in made:
                made[parts[0]] = read(snapshot["objects"][parts[0]])
            return made[parts[0]]
        return arrays[parts[0]] if form == "array" else input_(parts[0]) if form == "input" else parts[0]

    return read

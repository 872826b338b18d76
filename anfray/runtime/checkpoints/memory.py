"""One device's values as plain data. Strides survive, and so does what they share with each other and with inputs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np

from anfray.backends.device import Device
from anfray.runtime.calls.object_changes import apply_change, change_between
from anfray.runtime.calls.objects import Reader, Speller, Spelt, contents_of, spell_contents
from anfray.runtime.calls.transit import OnDevice, read_only, unpack
from anfray.runtime.layout import AddressBook, Array, Window, cover, overlapping, window_of

# The dense array on the device that holds an input: its number, and for a copy made on use, the order of its axes.
Base: TypeAlias = tuple[int, tuple[int, ...] | None]
ByNumber: TypeAlias = Mapping[int, Any]
Snapshot: TypeAlias = dict[str, Any]


def spell_value(speller: Speller, value: Any) -> Spelt:
    return speller.spell_array(value.array) if type(value) is OnDevice else speller.spell(value)


def capture(
    device: Device, values: ByNumber, bases: Mapping[Base, Any], inputs: ByNumber, written: Iterable[int]
) -> Snapshot:
    """The `inputs` keep their identity, and the `written` objects among them are saved. Bases are not."""
    speller = Speller(inputs)
    spelt = {number: spell_value(speller, value) for number, value in values.items()}
    changed = {n: spell_contents(contents_of(inputs[n]), speller.spell) for n in written}
    blocks, views = _capture_arrays(device, speller.arrays, bases)
    return {
        "values": spelt,
        "objects": speller.objects,
        "written": changed,
        "blocks": blocks,
        "views": views,
        "read_only": [
            place for place, x in enumerate(speller.arrays) if type(x) is np.ndarray and not x.flags.writeable
        ],
        "needs": {*inputs, *(source[0] for source, _ in views if type(source) is tuple)},
    }


def _capture_arrays(device: Device, arrays: list[Any], bases: Mapping[Base, Any]) -> tuple[list[Array], list[Any]]:
    """Blocks of memory, and for each array a base or a block's place, and its window there."""
    addresses = AddressBook({base: window_of(array, device.address(array)) for base, array in bases.items()})
    views: list[Any] = [None] * len(arrays)
    own: dict[int, Window] = {}
    for place, array in enumerate(arrays):
        window = window_of(array, device.address(array))
        if 0 in window.shape or (found := addresses.find(window.offset)) is None:
            own[place] = window
        else:
            views[place] = found[0], tuple(window.counted_from(found[1]))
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


def rebuild(device: Device, snapshot: Snapshot, base: Callable[[Base], Any], inputs: ByNumber) -> dict[int, Any]:
    """The values again. The written objects among the `inputs` get their saved state."""
    blocks = [device.upload(block) for block in snapshot["blocks"]]
    arrays = [
        unpack(device, base(source) if type(source) is tuple else blocks[source], Window(*window))
        for source, window in snapshot["views"]
    ]
    for place in snapshot.get("read_only", ()):
        arrays[place] = read_only(arrays[place])
    held = arrays if device.shares_host_memory else list(map(OnDevice, arrays))
    read = Reader(inputs.__getitem__, held, snapshot["objects"]).read
    for number, spelt in snapshot["written"].items():
        if found := change_between(contents_of(inputs[number]), contents_of(read(spelt))):
            apply_change(inputs[number], *found)
    return {number: read(spelt) for number, spelt in snapshot["values"].items()}

"""Arrays that lie on several devices between calls.

A shard is never written. A call works on a copy, which takes the shard's place once every device has ended well. So
a lost device leaves all the others' shards as the call found them.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from anfray.api.errors import DeviceError
from anfray.api.resident import Split, even_bounds
from anfray.api.targets import Target
from anfray.ops.arrays import empty_in_order
from anfray.runtime.arrays import DeviceArray, Holding
from anfray.runtime.calls.transport import Transport
from anfray.runtime.layout import Array, Window, dense, dense_window, order_of


class SpreadHolding(Holding):
    keeper: Transport

    def __init__(self, keeper: Transport, form: Window, split: Split, shards: Sequence[Holding]) -> None:
        """`form` is the whole array's. Each shard is dense, with its axes in that order."""
        self.keeper, self.form, self.split, self.shards = keeper, form, split, list(shards)

    def shard(self, rank: int) -> DeviceArray:
        split, shape = self.split, list(self.form.shape)
        assert split is not None
        shape[split.axis] = split.bounds[rank + 1] - split.bounds[rank]
        form = dense_window(np.dtype(self.form.dtype), shape, order_of(self.form))
        return DeviceArray(form, self.shards[rank], split.devices[rank])

    def fetch(self) -> Array:
        assert self.split is not None
        whole = room_for(self.form)
        for rank, shard in enumerate(self.shards):
            own = shard.in_host_memory()
            whole[self.split.rows_of(rank)] = shard.fetch() if own is None else own
        return whole

    def store(self, array: Array) -> None:
        assert self.split is not None
        self.replace(_hold(self.keeper, array, self.split))

    def replace(self, shards: Sequence[Holding]) -> None:
        assert self.split is not None
        self.shards, self.split = list(shards), self.split._replace(entries=None, reach=None)


def room_for(form: Window) -> Array:
    try:
        room: Array = empty_in_order(form.shape, np.dtype(form.dtype), order_of(form))
    except MemoryError:
        advice = "keep it on its devices with resident=True, or take a part of it in a compiled function"
        raise DeviceError(
            f"a spread array of {form.span()[1]:,} bytes does not fit this process\nTry: {advice}"
        ) from None
    return room


def _hold(transport: Transport, array: Array, split: Split) -> list[Holding]:
    order = order_of(array)
    return transport.hold_shards(lambda rank: dense(array[split.rows_of(rank)], order), split.devices)


def spread_array(transport: Transport, array: Array, split: Split) -> DeviceArray:
    form = dense_window(array.dtype, array.shape, order_of(array))
    return DeviceArray(form, SpreadHolding(transport, form, split, _hold(transport, array, split)), None)


def even_split(shape: Sequence[int], devices: tuple[Target, ...], axis: int) -> Split:
    axis = np.lib.array_utils.normalize_axis_index(axis, len(shape))
    return Split(devices, axis, even_bounds(shape[axis], len(devices)))


def sparse_splits(indices: Array, indptr: Array, devices: tuple[Target, ...]) -> tuple[Split, Split, Split]:
    """Of a compressed matrix's three arrays, so that each device has whole lines. The last has the end of `indptr`."""
    lines = even_bounds(len(indptr) - 1, len(devices))
    entries = tuple(indptr[list(lines)].tolist())
    if entries[0] or entries[-1] != len(indices) or list(entries) != sorted(entries):
        raise ValueError("a sparse matrix's indptr must start at 0, never fall, and end at its number of entries")
    by_entries = Split(devices, 0, entries)
    owns = [indices[by_entries.rows_of(rank)] for rank in range(len(devices))]
    least, beyond = zip(*((int(own.min()), int(own.max()) + 1) if own.size else (0, 0) for own in owns), strict=True)
    return (
        by_entries,
        by_entries._replace(reach=(least, beyond)),
        Split(devices, 0, (*lines[:-1], len(indptr)), entries),
    )

"""Resident arrays in a checkpoint. A spread one passes through this process a shard at a time, in both directions."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from anfray.api.resident import Split
from anfray.api.targets import Target
from anfray.ir.indices import inverse
from anfray.runtime.arrays import DeviceArray, HeldArray, Holding
from anfray.runtime.calls.transport import Transport
from anfray.runtime.checkpoints.files import Later
from anfray.runtime.layout import Array, dense_window
from anfray.runtime.spread_arrays import SpreadHolding, even_split


class Stored(NamedTuple):
    """The axes of each shard are in the order of its memory."""

    kind: str  # Of its devices.
    number: int | None  # Of its device. None if it is spread.
    axis: int
    order: tuple[int, ...]
    shards: list[Any]

    def rows(self, start: int = 0, stop: int | None = None) -> Array:
        """A copy of these along its axis."""
        along, parts, first = self.order.index(self.axis) if self.order else 0, [], 0
        if not self.order:
            return np.array(self.shards[0])
        for shard in self.shards:
            rows = slice(max(start - first, 0), None if stop is None else max(stop - first, 0))
            parts.append(shard[(*[slice(None)] * along, rows)])
            first += shard.shape[along]
        return np.ascontiguousarray(np.concatenate(parts, along)).transpose(inverse(self.order))

    def shards_for(self, transport: Transport, split: Split) -> list[Holding]:
        return transport.hold_shards(lambda rank: self.rows(*split.bounds[rank : rank + 2]), split.devices)

    def held_by(self, transport: Transport) -> DeviceArray:
        """If it was spread, it is now spread over all the devices of its kind."""
        devices = tuple(sorted(each for each in transport.members if each.kind == self.kind))
        if self.number is not None or len(devices) < 2:
            target, whole = Target(self.kind, self.number or 0), self.rows()
            return DeviceArray(whole, transport.hold(whole, target), target)
        shape = [self.shards[0].shape[place] for place in inverse(self.order)]
        shape[self.axis] = sum(shard.shape[self.order.index(self.axis)] for shard in self.shards)
        form, split = dense_window(self.shards[0].dtype, shape, self.order), even_split(shape, devices, self.axis)
        return DeviceArray(form, SpreadHolding(transport, form, split, self.shards_for(transport, split)), None)

    def write_to(self, array: HeldArray) -> None:
        holding = array._holding
        if isinstance(holding, SpreadHolding) and holding.split is not None and holding.split.axis == self.axis:
            holding.replace(self.shards_for(holding.keeper, holding.split))
        else:
            holding.store(self.rows())


def _turned(holding: Holding, order: tuple[int, ...]) -> Array:
    own = holding.in_host_memory()
    return (holding.fetch() if own is None else own).transpose(order)


def spell_resident(array: HeldArray) -> tuple[Any, ...]:
    holding, order = array._holding, array._order

    def later(part: HeldArray) -> Later:
        return Later(
            part.dtype, tuple(part.shape[axis] for axis in order), functools.partial(_turned, part._holding, order)
        )

    if isinstance(holding, SpreadHolding) and (split := holding.split) is not None:
        return (
            split.devices[0].kind,
            None,
            split.axis,
            order,
            [later(holding.shard(n)) for n in range(len(split.devices))],
        )
    target = holding.target or Target("CPU")
    return target.kind, target.index, 0, order, [later(array)]


class Before(NamedTuple):
    """A resident array as a call found it."""

    checksum: Callable[[], bytes]
    put_back: Callable[[], None]


def spread_as_found(array: HeldArray) -> Before | None:
    """A shard is never written, so holding on to those of a spread array is as good as a copy."""
    holding = array._holding
    if not isinstance(holding, SpreadHolding) or holding.split is None:
        return None
    shards, axis, order = list(holding.shards), holding.split.axis, array._order

    def checksum() -> bytes:
        """Whatever the number of devices. Where its axis is the slowest, it is that of the whole array."""
        whole = hashlib.sha256(repr((array.dtype.str, array.shape, order)).encode())
        whole.update(b"" if order[0] == axis else b"by axis %d" % axis)
        for shard in shards:
            slabs = _turned(shard, (axis, *(each for each in order if each != axis)))
            whole.update(np.ascontiguousarray(slabs).reshape(-1).view("u1").data)
        return whole.digest()

    return Before(checksum, lambda: holding.replace(shards))

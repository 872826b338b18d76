"""What the driver keeps to make a resident array again: a copy, a file's reader, or the calls that wrote it.

Copying a large array after every call that writes it would cost more than most such calls. So a call that can be
repeated exactly is recorded instead, until running the records again would take too long or they grow too large.
"""

from __future__ import annotations

import contextlib
import itertools
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import ray
from ray.exceptions import RayError

from anfray.api.errors import DeviceError
from anfray.api.targets import Target
from anfray.ir.indices import inverse
from anfray.ir.types import SCALAR_TYPES
from anfray.runtime.calls.transit import arrays_among, pack, with_private_arrays
from anfray.runtime.cluster.object_store import put_if_room
from anfray.runtime.cluster.remote_arrays import RemoteArray
from anfray.runtime.device_files import Reader
from anfray.runtime.layout import Array, Window, checksum, order_of
from anfray.vm.program import Program

RECORDED_FROM = 256 << 10  # Bytes written by a call. Fewer are copied.
MAX_RECORDS = 1000
MAX_REPLAY_SECONDS = 10.0
_IN_OBJECT_STORE_FROM = 4 << 20  # Ray can spill those to disk.

_INHERITED: list[Any] = []  # In a forked child, dropping a reference would disturb the parent's Ray.


class Copy:
    def __init__(self, array: Array) -> None:
        self._order, self._pid = order_of(array), os.getpid()
        self._kept: Any = None
        turned = array.transpose(self._order)
        if array.nbytes >= _IN_OBJECT_STORE_FROM and ray.is_initialized():
            with contextlib.suppress(RayError):  # The store and its disk are full.
                self._kept = put_if_room(np.ascontiguousarray(turned), array.nbytes)
        if self._kept is None:
            self._kept = turned.copy()

    def array(self) -> Array:
        """Not to be written."""
        if isinstance(self._kept, np.ndarray):
            return self._kept.transpose(inverse(self._order))
        try:
            if not ray.is_initialized():
                raise RayError("Ray was shut down")
            stored: Array = ray.get(self._kept)
        except RayError as error:
            raise DeviceError(f"an array was lost with its device, and so was its copy: {error}") from None
        return stored.transpose(inverse(self._order))

    @cached_property
    def checksum(self) -> bytes:
        return checksum(self.array())

    def __del__(self) -> None:
        if os.getpid() != self._pid:
            _INHERITED.append(self._kept)


@dataclass(frozen=True, eq=False)
class FileSource:
    read: Reader
    checksum: bytes


@dataclass(frozen=True)
class Outcome:
    """An input of a recorded call, as the call left it."""

    record: Record
    number: int


@dataclass(frozen=True, eq=False)
class Mirror:
    """Of a shard: a copy on another of its array's devices."""

    copy: RemoteArray
    devices: tuple[Target, ...]


Backup: TypeAlias = Copy | FileSource | Outcome | Mirror


class Held(NamedTuple):
    """A resident input of a recorded call, as the call found it."""

    backup: Backup
    target: Target
    form: Window


class ReplayCost(NamedTuple):
    """What a chain of records holds, and what running it again would take."""

    records: int = 0
    size: int = 0
    seconds: float = 0.0


@dataclass(frozen=True, eq=False)
class Record:
    order: int
    program: Program
    inputs: list[Any]
    written: dict[int, Held]
    depth_limit: int
    cost: ReplayCost

    def held(self) -> list[Held]:
        return [item for item in self.inputs if type(item) is Held]


_orders = itertools.count()


def record_call(
    program: Program, inputs: Sequence[Any], written: dict[int, Held], depth_limit: int, seconds: float
) -> Record | None:
    """None if it is better to copy what the call wrote. Its NumPy inputs must still be as it found them."""
    budget = sum(item.form.span()[1] for item in written.values())
    if budget < RECORDED_FROM or any(each.calls_libraries for each in program.segments):  # They may do anything.
        return None
    if not all(item is None or type(item) in (Held, np.ndarray, *SCALAR_TYPES) for item in inputs):
        return None
    held = [item for item in inputs if type(item) is Held]
    if program.is_lockstep:  # Shards are not kept for a replay.
        return None
    earlier = {item.backup.record for item in held if type(item.backup) is Outcome}
    # An array that the chain has not used before may be one that its owner is about to drop, such as a batch.
    known = {item.backup for record in earlier for item in record.held()}
    new = [item for item in held if earlier and type(item.backup) is Copy and item.backup not in known]
    size = sum(item.form.span()[1] for item in new) + sum(parcel.block.nbytes for parcel in pack(arrays_among(inputs)))
    before = ReplayCost(*map(max, zip(ReplayCost(), *(record.cost for record in earlier), strict=True)))
    cost = ReplayCost(before.records + 1, before.size + size, before.seconds + seconds)
    if cost.records > MAX_RECORDS or cost.size > budget or cost.seconds > MAX_REPLAY_SECONDS:
        return None
    return Record(next(_orders), program, with_private_arrays(inputs), written, depth_limit, cost)


def history(backups: Iterable[Backup]) -> list[Record]:
    """The records that these depend on, the earliest first."""
    found: set[Record] = set()
    pending = list(backups)
    while pending:
        if type(backup := pending.pop()) is Outcome and backup.record not in found:
            found.add(backup.record)
            pending += [item.backup for item in backup.record.held()]
    return sorted(found, key=lambda record: record.order)

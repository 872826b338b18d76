"""The messages that serve a call on either transport, in the order of a call. Each names its call first.

A call's values are numbered: its inputs first, then the outputs of its segments. What lies inside inputs has negative
numbers. An *operand* is the number of a value, or a list that holds a constant. A *peer* is whatever the transport
knows a device's memory by.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Final, NamedTuple, TypeAlias

from anfray.runtime.device_files import Writer
from anfray.runtime.layout import Window

PeerId: TypeAlias = Any
Boxed: TypeAlias = Any  # A field that holds a program's values, and so must cross a link with exactly its types.

DRIVER: Final = 0  # The caller's side, as a peer.


class GiveArray(NamedTuple):
    """An input, or a parcel of inputs that lie in `array`."""

    call: int
    value: int
    array: Boxed
    original: Window  # Where it lies in the caller's memory.
    members: dict[int, Window] | None
    written: bool


class GiveObject(NamedTuple):
    """In the caller's process, an object itself. Elsewhere a copy, of one that is neither written nor given back."""

    call: int
    value: int
    contents: Boxed
    written: bool


class GiveObjects(NamedTuple):
    """The objects of one home, and all inside them, as `objects` spells them. It follows the parcels."""

    call: int
    objects: Boxed  # By number.
    arrays: dict[int, bool]  # Those that they hold, and whether each is writable.
    written: list[int]


class Bind(NamedTuple):
    """An input that the peer has already."""

    call: int
    value: int
    array: Any  # Over a link, the number of a resident array.
    is_resident: bool  # If not, it is the caller's own, and results may be views of it.
    padding: Sequence[int] | None = None  # For a shard: the program is given a copy, in a buffer like this.


class Start(NamedTuple):
    """To the VM."""

    call: int
    program: str
    depth_limit: int
    operands: Boxed
    holders: dict[int, list[PeerId]]  # For each input that is no scalar: the peers that have it.
    peers: dict[str, PeerId]  # By the names of the devices.
    largest_input: int = 0  # For a VM that runs ahead: a guess at the bytes of values of unknown size.


class Send(NamedTuple):
    """Pass a value to another peer, as soon as it exists. The driver is asked this for inputs."""

    call: int
    value: int
    peer: PeerId


class Returned(NamedTuple):
    """From the VM."""

    call: int
    operands: Boxed
    sources: dict[int, PeerId]  # The peer that made each value among them.


class End(NamedTuple):
    """Only the driver ends a call, so it can always clean up after a lost peer."""

    call: int
    outputs: list[int]
    commit: bool  # Whether it wants the written inputs back.
    backups: list[int]  # The resident arrays that it wants copies of.
    failed: bool = False  # If so, no output will bring up to date what the call stored in the caller's objects.
    # The outputs and the written shards that stay on the device: the number that each is to have there, and its order.
    keeps: Mapping[int, tuple[int, Sequence[int]]] | None = None


class Origin(NamedTuple):
    """Where an array of a Result lay. Over a link it arrives as a list."""

    is_writable: bool
    input: int | None  # For a view of an input or a parcel, whose window is then in the caller's memory.
    window: Window | None  # None if the caller can use the array itself.
    resident: tuple[int, bool] | None = None  # For a view of a resident input: its number, and whether it is all of it.


class Stored(NamedTuple):
    """From a device in another process: a host action that stores values in the caller's objects. Spelt as a Result."""

    call: int
    action: int
    values: Boxed
    arrays: Boxed
    origins: list[Origin]
    objects: Boxed


class Result(NamedTuple):
    """A device's answer to End. Values are spelt as in `objects`, and refer to its tables of arrays and objects."""

    call: int
    outputs: Boxed  # This and the next three are by the number of a value.
    written: Boxed  # Parcels.
    changed: Boxed  # Objects: a `Change` for each, and its items.
    backups: Boxed
    arrays: Boxed  # None for a view of an input.
    origins: list[Origin]  # Of each array.
    objects: Boxed
    kept: Mapping[int, Any] | None = None  # Those arrays. Over a link, only their windows.
    copied: Mapping[int, Sequence[int]] | None = None  # For those of them that overlapped a value: it, and if wholly.


# Requests that a device answers once it has the values in `needs`. They may be large or hold code, so Ray carries them.


class WriteValue(NamedTuple):
    call: int
    needs: list[int]  # The one value.
    write: Writer


Request: TypeAlias = WriteValue

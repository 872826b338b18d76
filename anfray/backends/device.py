"""The one interface that every device has."""

from __future__ import annotations

import ctypes
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from anfray.ops.exchange import Route
from anfray.vm.sunk import Step, Unit


class Sharing(Protocol):
    """The other calls on a CPU device."""

    is_crowded: ctypes.c_int32  # While it is set, long work must `rest` every few hundredths of a second.

    def rest(self) -> None: ...


class TeamEndpoint(Protocol):
    """A device's channels to the other members of its team."""

    address: int  # For native code.

    def exchange(self, route: Route, outgoing: Any, result: Any, cancelled: ctypes.c_int32) -> None: ...


@dataclass(slots=True)
class Context:
    """One call's state on a device."""

    host: Callable[[int, tuple[Any, ...]], None]  # Runs or forwards an `on_host` action. It keeps no array unasked.
    depth_limit: int  # Deeper recursion is a RecursionError.
    # Any thread may set it. Back edges and recursive calls poll it, and raise concurrent.futures.CancelledError.
    cancelled: ctypes.c_int32 = field(default_factory=ctypes.c_int32)
    sharing: Sharing | None = None
    # By action and argument: the latest copy that the caller was given to keep, its device, and the array it is of.
    copies: dict[int, dict[int, tuple[Any, Device, Any]]] | None = None
    endpoint: TeamEndpoint | None = None  # In a program that has teams.

    def note_copies(self, step: Step, device: Device, arrays: Sequence[Any], copies: Sequence[Any]) -> list[int]:
        """For a device with memory of its own, at a host action. Gives the arguments that it must hold."""
        is_kept = (getattr(getattr(arg, "memory", None), "written", False) for arg in step.args)
        held = [at for at, kept in enumerate(is_kept) if kept and step.attrs.get("keeps") and arrays[at] is not None]
        if held:
            self.copies = {} if self.copies is None else self.copies
            self.copies[step.attrs["action"]] = {at: (copies[at], device, arrays[at]) for at in held}
        return held

    def refresh_copies(self) -> None:
        """After a failure, when the program can no longer tell the caller of its later writes."""
        noted, self.copies = self.copies or {}, None
        for copy, device, array in (each for entries in noted.values() for each in entries.values()):
            copy[...] = device.download(array)


# run(context, *inputs) -> outputs. Scalars are the host's own, arrays are the device's, and a dead value is None.
# Arrays must be laid out as their types say (see `ir.types.conform`), and outputs are. An output that is a view of an
# input shares its memory. An error of the program is raised as a Fault. Several threads may call it at once.
Runner = Callable[..., tuple[Any, ...]]


class Device(ABC):
    """Made as `Device(index, **options)`, which raises DeviceError if the hardware is missing."""

    shares_host_memory = False  # Its arrays are NumPy's own, so a process need not copy them in or out.
    cores: int | None = None  # If it has some, no more calls than that run on it at once.

    @abstractmethod
    def compile(self, unit: Unit) -> Runner: ...

    @abstractmethod
    def upload(self, array: Any) -> Any:
        """A dense copy of a NumPy array, with the same axis order, in the device's memory."""

    @abstractmethod
    def download(self, array: Any) -> Any:
        """The device's array as a NumPy array. It is a copy unless the device shares the host's memory."""

    def reaches(self, other: Device) -> bool:
        """Whether `copy_from` can take that device's arrays, so that they need not go through the host."""
        return False

    def copy_from(self, other: Device, array: Any, order: Sequence[int]) -> Any:
        """A dense copy of that device's array in this one's memory, with its axes in this order."""
        raise NotImplementedError

    @abstractmethod
    def alias(self, array: Any, dtype: Any, offset: int, shape: tuple[int, ...], strides: tuple[int, ...]) -> Any:
        """A view of the memory of a dense `array` of the device's. The offset and strides are in bytes."""

    @abstractmethod
    def address(self, array: Any) -> int:
        """Where the first element lies, to tell which arrays overlap. Arrays also have dtype, shape and strides."""

    def catch_up(self) -> None:  # noqa: B027 - most devices queue nothing.
        """Wait for what the caller has queued from this thread, since another thread is about to use the device."""

    def stats(self) -> dict[str, float]:
        """Totals of the device's own, such as a simulated clock."""
        return {}

    def memory_in_use(self) -> int:
        """In bytes. For a device with no memory of its own, that of the whole process."""
        import psutil

        return int(psutil.Process().memory_info().rss)

    def close(self) -> None:  # noqa: B027 - most devices hold nothing to give back.
        """Give back threads and memory."""


class HostMemoryDevice(Device):
    """What is the same wherever arrays are NumPy's own."""

    shares_host_memory = True

    def upload(self, array: Any) -> Any:
        return np.array(array, order="K")

    def download(self, array: Any) -> Any:
        return array

    def alias(self, array: Any, dtype: Any, offset: int, shape: tuple[int, ...], strides: tuple[int, ...]) -> Any:
        return np.ndarray(shape, dtype, array.ravel(order="K"), offset, strides)

    def address(self, array: Any) -> int:
        return int(array.__array_interface__["data"][0])

"""What differs between this process and Ray: how devices are reached, and what may go wrong on the way."""

from __future__ import annotations

import ctypes
import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeVar

from anfray.api.errors import DeviceError, Location
from anfray.api.targets import Target
from anfray.runtime.arrays import Holding
from anfray.runtime.calls.host_actions import HostActions
from anfray.runtime.calls.loan import Loan
from anfray.runtime.calls.messages import PeerId, Request, Result, Returned, Start, Stored
from anfray.runtime.device_files import Reader, Writer
from anfray.runtime.events import EventBus
from anfray.runtime.invocation import Invocation, Remap
from anfray.runtime.layout import Array, Window
from anfray.runtime.specs import DeviceSpec, missing_device
from anfray.vm.program import Program

T = TypeVar("T")


@dataclass
class Member:
    """A device or the coordinator. The node and the process change if it is replaced."""

    name: str
    node: str
    pid: int


class Setup(NamedTuple):
    """What a runtime was asked for."""

    specs: Sequence[DeviceSpec] | None
    remap: Remap
    emit: EventBus
    checkpoints: Path | None = None
    start_timeout: float | None = None


class Cancellation:
    def __init__(self) -> None:
        self.flag = ctypes.c_int32()  # Native code polls it.
        self.wake: Callable[[], None] | None = None  # Set by a transport that waits rather than polls.

    def requested(self) -> bool:
        return bool(self.flag.value)

    def check(self) -> None:
        if self.flag.value:
            raise CancelledError

    def request(self) -> None:
        self.flag.value = 1
        if (wake := self.wake) is not None:
            wake()


def targets_of(program: Program) -> dict[Target, Location | None]:
    """The devices that a program needs, each with the first line that asks for it."""
    targets: dict[Target, Location | None] = {}
    for segment in program.segments:
        targets.setdefault(segment.target, segment.location)
    for each in program.inputs:
        if each.home is not None:
            targets.setdefault(each.home, None)
    return targets


def uses_device_memory(program: Program, target: Target) -> bool:
    """The reference backend stands in for every kind of device with the host's memory."""
    return program.backend != "reference" or target.traits.is_host


@dataclass(slots=True)
class Order:
    """What all the attempts at a call share."""

    invocation: Invocation
    actions: HostActions
    cancellation: Cancellation
    depth_limit: int
    loan: Loan | None = None  # From the first attempt on.
    pause_after: float | None = None  # As the loan has it now.
    may_be_behind: bool = True  # Whether an attempt counts if it has made fewer host actions than a lost one.

    @property
    def targets(self) -> dict[Target, Location | None]:
        writers = {delivery.target: None for delivery in (self.invocation.deliveries or {}).values()}
        return writers | targets_of(self.invocation.program)


class Residence(Protocol):
    """Where an input lies already, so that it need not be sent."""

    @property
    def peer(self) -> PeerId: ...

    @property
    def key(self) -> Any:
        """What that peer finds it by."""


class Driver(Protocol):
    """What the VM asks of the caller's side while it runs."""

    def supply(self, number: int, peer: PeerId, target: Target) -> None:
        """Give an input to the peer, for a segment on this device."""

    def read(self, stored: Stored) -> tuple[Any, ...]:
        """Its values, among which the caller's own are themselves."""


class Keep(NamedTuple):
    """A value that is to stay on its device as a resident array."""

    peer: PeerId
    target: Target
    order: tuple[int, ...]
    is_shard: bool


class Line(ABC):
    """One attempt's way to the VM and to the devices."""

    call: int
    peers: dict[str, PeerId]  # By the names of the devices.
    names: dict[PeerId, str]  # Of every peer that takes part, as events call it.
    targets: dict[PeerId, Target]
    host: PeerId = None  # The peer that shares the caller's memory and objects, if there is one.
    keeps: dict[int, Keep]  # By the value's number. Set before `end`, which leaves in `kept` those that it has made.
    kept: dict[int, tuple[Window, Holding]]

    @abstractmethod
    def can_use(self, value: Any, home: Target | None) -> bool:
        """Whether one of the transport's resident arrays, or a CuPy array, can be used where it lies."""

    @abstractmethod
    def open(self, inputs: list[Any]) -> None:
        """`inputs` has the holdings of resident arrays in their place."""

    @abstractmethod
    def residence(self, item: Any) -> Residence | None: ...

    @abstractmethod
    def send(self, peer: PeerId, *messages: Any) -> None: ...

    @abstractmethod
    def ask(self, requests: Mapping[PeerId, Request]) -> None: ...

    @abstractmethod
    def run(self, start: Start, driver: Driver) -> Returned:
        """An error of the program is raised as a Fault."""

    @abstractmethod
    def end(self, outputs: Mapping[int, PeerId] | None, commit: bool) -> dict[PeerId, Result]:
        """Stop the call everywhere, and wait until it has. `outputs` is None unless it has returned."""

    def will_write(self, number: int, holding: Holding) -> None:  # noqa: B027 - only a device that can be lost cares.
        """The call may write this resident input."""


class Transport(ABC):
    is_in_process: bool  # If so, inputs are written in place, and Ctrl-C may interrupt any method.
    coordinator: Member

    def __init__(self, setup: Setup) -> None:
        self.setup, self.emit = setup, setup.emit
        self.specs = {spec.target: spec for spec in setup.specs or ()}
        self.members: dict[Target, Member] = {}
        self.lock = threading.RLock()  # Held to open a device, load a program or move a Parameter.
        self.pid = os.getpid()
        self.closed = False

    @abstractmethod
    def start(self) -> None: ...

    @abstractmethod
    def release(self) -> None: ...

    @abstractmethod
    def connect(self, order: Order) -> Line:
        """Open the devices that the call needs, and load its program there."""

    def persist(self, attempt: Callable[[], T]) -> T:
        """Make attempts until one loses no device."""
        return attempt()

    @abstractmethod
    def hold(self, array: Array, target: Target, *, may_keep: bool = False) -> Holding:
        """`array` on a device: a copy, unless it may be kept."""

    def hold_shards(self, shard: Callable[[int], Array], devices: Sequence[Target]) -> list[Holding]:
        """A copy of each rank's shard on its device. Only one at a time need be in this process."""
        return [self.hold(shard(rank), target) for rank, target in enumerate(devices)]

    @abstractmethod
    def read_on(self, target: Target, read: Reader) -> tuple[Window, Holding]:
        """The form of the array that the device's process reads, and the array there."""

    @abstractmethod
    def write_from(self, holding: Holding, write: Writer) -> None:
        """Have the process that holds one of this transport's arrays write it."""

    def check_open(self) -> None:
        if self.pid != os.getpid():
            raise DeviceError(
                "this runtime was inherited through fork: close it here, then call in process or start another"
            )
        if self.closed:
            raise DeviceError("the runtime is closed")

    def spec(self, target: Target, location: Location | None) -> DeviceSpec:
        if self.setup.specs is not None and target not in self.specs:
            raise missing_device(target, location, self.specs)
        return self.specs.get(target) or DeviceSpec(target)

"""What the in-process and the Ray runtime have in common: devices by name, resident arrays, cancelling."""

from __future__ import annotations

import ctypes
import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from anfray.api.errors import DeviceError, Location
from anfray.api.targets import CPU0, Target
from anfray.runtime.arrays import Holding, Parameter
from anfray.runtime.device_files import Reader, Writer
from anfray.runtime.events import EventBus
from anfray.runtime.invocation import Invocation, Remap
from anfray.runtime.layout import Array, Window
from anfray.runtime.specs import DeviceSpec, missing_device, remapped
from anfray.vm.program import Program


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


class Cancellation:
    def __init__(self) -> None:
        self.flag = ctypes.c_int32()  # Native code polls it.
        self.wake: Callable[[], None] | None = None  # Set by an engine that waits rather than polls.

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


class Engine(ABC):
    interruptible: bool  # Whether its methods may be called on the thread that gets KeyboardInterrupt.
    coordinator: Member

    def __init__(self, setup: Setup) -> None:
        specs, self._remap, self.emit, self.checkpoints = setup
        self.specs = {spec.target: spec for spec in specs or ()}
        self.members: dict[Target, Member] = {}
        self.lock = threading.RLock()  # Held to open a device, load a program or move a Parameter.
        self.pid = os.getpid()
        self.closed = False
        self._fixed = specs is not None
        self._parameters: WeakValueDictionary[int, Parameter] = WeakValueDictionary()

    @abstractmethod
    def start(self) -> None: ...

    @abstractmethod
    def run(self, invocation: Invocation, cancellation: Cancellation, depth_limit: int) -> tuple[Any, ...]:
        """The outputs as NumPy values. An error of the program is raised as a Fault."""

    @abstractmethod
    def hold(self, array: Array, target: Target) -> Holding:
        """A copy of `array` on a device."""

    @abstractmethod
    def read_on(self, target: Target, read: Reader) -> tuple[Window, Holding]:
        """The form of the array that the device's process reads, and the array there."""

    @abstractmethod
    def write_from(self, holding: Holding, write: Writer) -> None:
        """Have the process that holds one of this engine's arrays write it."""

    @abstractmethod
    def _release(self) -> None: ...

    def close(self) -> None:
        try:
            for parameter in list(self._parameters.values()):
                if parameter._holding.keeper is self:
                    parameter._come_home()
        finally:
            self.shut_down()

    def shut_down(self) -> None:
        self.closed = True
        self._release()

    def check_open(self) -> None:
        if self.pid != os.getpid():
            raise DeviceError(
                "this runtime was inherited through fork: close it here, then call in process or start another"
            )
        if self.closed:
            raise DeviceError("the runtime is closed")

    def spec(self, target: Target, location: Location | None) -> DeviceSpec:
        if self._fixed and target not in self.specs:
            raise missing_device(target, location, self.specs)
        return self.specs.get(target) or DeviceSpec(target)

    def place_parameters(self, invocation: Invocation) -> None:
        """Move each Parameter whose device is known before the call runs. The rest go where they are first used."""
        for value, declared in zip(invocation.inputs, invocation.program.inputs, strict=True):
            if isinstance(value, Parameter) and value._holding.keeper is not self:
                target = declared.home if value._asked is None else remapped(value._asked, self._remap)
                if target is not None:
                    self.place(value, target, invocation.program)

    def place(self, parameter: Parameter, target: Target, program: Program) -> None:
        if not uses_device_memory(program, target):
            return
        with self.lock:
            if parameter._holding.keeper is not self:
                array = parameter._holding.in_host_memory()
                parameter._holding = self._take(parameter._holding.fetch() if array is None else array, target)
                # The compiler assumes CPU:0 anyway, and telling it would cost a second compile.
                parameter._target = None if target == CPU0 and parameter._asked is None else target
                self._parameters[id(parameter)] = parameter

    def _take(self, array: Array, target: Target) -> Holding:
        """Like `hold`, for an array that need not be copied."""
        return self.hold(array, target)


def uses_device_memory(program: Program, target: Target) -> bool:
    """The reference backend stands in for every kind of device with the host's memory."""
    return program.backend != "reference" or target.kind == "CPU"

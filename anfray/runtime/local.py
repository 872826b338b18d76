"""The in-process engine: the VM and every device on the calling thread, one External after another."""

from __future__ import annotations

import os
import platform
import threading
import time
import weakref
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from anfray.backends.device import Context, Device, Runner
from anfray.errors import DeviceError, Fault, Location
from anfray.ir.nesting import room_to_recurse
from anfray.ir.types import SCALAR_TYPES, ArrayType
from anfray.runtime.arrays import HeldArray, Holding, Parameter
from anfray.runtime.engine import Cancellation, Engine, Member, targets_of
from anfray.runtime.events import HOST, DeviceTotals, Listener, Loaded, Moved, Ran
from anfray.runtime.invocation import Invocation, Remap
from anfray.runtime.layout import Array, dense, dense_copy, order_of, window_of
from anfray.runtime.specs import DeviceSpec, card_of, missing_device
from anfray.runtime.transit import Fresh, InputCopies, Parcel, Staged, is_cupy, pack, rejoin, unpack
from anfray.targets import CPU0, Target
from anfray.vm import machine
from anfray.vm.program import Input, Program, Segment


@dataclass(frozen=True, eq=False)
class Memory:
    """A device's own memory. Wherever one is expected, None is the host's, which all CPU devices share."""

    name: str
    device: Device


@dataclass
class LoadedProgram:
    memories: dict[Target, Memory | None]
    runners: list[Runner]


class LocalEngine(Engine):
    interruptible = True

    def __init__(self, specs: Sequence[DeviceSpec] | None, remap: Remap, emit: Listener) -> None:
        super().__init__(specs, remap, emit)
        self.coordinator = Member("coordinator", platform.node(), self.pid)
        self.direct: dict[str, Runner] = {}  # By key, the programs that are one External in the host's memory.
        self.direct_on_card: dict[str, tuple[int, Runner]] = {}  # Those that are one External on a GPU.
        self._devices: dict[tuple[str, Target], Device] = {}
        self._memories: dict[Device, Memory] = {}
        self._programs: dict[str, LoadedProgram] = {}

    def start(self) -> None:
        for target in self.specs:
            self.members[target] = Member(str(target), self.coordinator.node, self.pid)
        for target in self.specs:
            self._open("native", target, None)

    def after_fork(self) -> None:
        self.pid, self.lock = os.getpid(), threading.RLock()

    def _release(self) -> None:
        self.direct.clear()
        self.direct_on_card.clear()
        self._programs.clear()
        self._memories.clear()
        while self._devices:
            self._devices.popitem()[1].close()

    def _open(self, backend: str, target: Target, location: Location | None) -> Device:
        with self.lock:
            if (backend, target) not in self._devices:
                spec = self.spec(target, location)
                try:
                    device = spec.open(backend, card_of(spec, self.specs.values()))
                except DeviceError as error:
                    present = [other for other in self.members if other != target] or [CPU0]
                    raise missing_device(target, location, present, str(error)) from None
                if not device.shares_host_memory:
                    self._memories[device] = Memory(str(target), device)
                self._devices[backend, target] = device
                self.members.setdefault(target, Member(str(target), self.coordinator.node, self.pid))
            return self._devices[backend, target]

    def load(self, program: Program) -> LoadedProgram:
        if (loaded := self._programs.get(program.key)) is not None:
            return loaded
        with self.lock, room_to_recurse():
            if program.key not in self._programs:
                began = time.perf_counter()
                devices = {t: self._open(program.backend, t, line) for t, line in targets_of(program).items()}
                runners = [devices[segment.target].compile(segment.unit) for segment in program.segments]
                memories = {target: self._memories.get(device) for target, device in devices.items()}
                self._programs[program.key] = LoadedProgram(memories, runners)
                if program.direct and not any(memories.values()):
                    self.direct[program.key] = runners[0]
                elif program.direct and (target := program.segments[0].target).kind == "GPU":
                    self.direct_on_card[program.key] = card_of(self.spec(target, None), self.specs.values()), runners[0]
                for table in (self._programs, self.direct, self.direct_on_card):
                    weakref.finalize(program, table.pop, program.key, None).atexit = False
                self.emit(Loaded(program.name, time.perf_counter() - began))
            return self._programs[program.key]

    def run(self, invocation: Invocation, cancellation: Cancellation, depth_limit: int) -> tuple[Any, ...]:
        loaded = self.load(invocation.program)
        self.place_parameters(invocation)
        try:
            return _Call(self, loaded, invocation, Context(invocation.host, depth_limit, cancellation.flag)).run()
        finally:
            self.report_totals()

    def runner_on_card(self, invocation: Invocation) -> Runner | None:
        """For a direct program whose arrays are all CuPy's on its own card, so that nothing moves either way."""
        card, runner = self.direct_on_card.get(invocation.program.key, (None, None))
        found = None
        for item in invocation.inputs if runner else ():
            if type(item) not in SCALAR_TYPES:
                if not is_cupy(item) or item.data.device_id != card:
                    return None
                found = runner
        return found

    def report_totals(self) -> None:
        for memory in list(self._memories.values()):
            self.emit(DeviceTotals(memory.name, 0, memory.device.stats()))

    def hold(self, array: Array, target: Target) -> Holding:
        return self._take(dense_copy(array) if target.kind == "CPU" else array, target)

    def _take(self, array: Array, target: Target) -> Holding:
        memory = self._memories.get(self._open("native", target, None))
        holding = LocalHolding(self, target, memory, self.move(array, None, memory, order_of(array)))
        self.report_totals()
        return holding

    def move(self, array: Any, source: Memory | None, destination: Memory | None, order: Sequence[int]) -> Any:
        if source is destination:
            return array
        array = dense(array if source is None else source.device.download(array), order)
        size = array.nbytes
        if destination is not None:
            array = destination.device.upload(array)
        self.emit(Moved(source.name if source else HOST, destination.name if destination else HOST, 1, size))
        return array


class LocalHolding(Holding):
    keeper: LocalEngine

    def __init__(self, engine: LocalEngine, target: Target, memory: Memory | None, array: Any) -> None:
        self.keeper, self.target, self.memory, self.array = engine, target, memory, array
        self._order = order_of(array)

    def fetch(self) -> Array:
        self.keeper.check_open()
        array: Array = self.keeper.move(self.array, self.memory, None, self._order)
        self.keeper.report_totals()
        return dense_copy(array) if self.memory is None else array

    def store(self, array: Array) -> None:
        self.keeper.check_open()
        if self.memory is None:
            self.array[...] = array
        else:
            self.array = self.keeper.move(array, None, self.memory, self._order)
            self.keeper.report_totals()

    def in_host_memory(self) -> Array | None:
        self.keeper.check_open()
        return self.array if self.memory is None else None


@dataclass(eq=False, slots=True)
class _Value:
    """An array as the VM holds it. Its copies in other memories go when the VM drops it."""

    array: Any
    memory: Memory | None
    number: int | None = None  # Of the input that it is.
    unplaced: Parameter | None = None
    copies: dict[tuple[Memory | None, tuple[int, ...]], Any] = field(default_factory=dict)


class _Call:
    """One call: the VM's `Devices`, and the way in and out of its arrays."""

    def __init__(self, engine: LocalEngine, loaded: LoadedProgram, invocation: Invocation, context: Context) -> None:
        self.engine, self.loaded, self.program, self.context = engine, loaded, invocation.program, context
        self.cards: set[Memory] = set()  # Where CuPy arguments lie.
        self.staged = Staged(invocation.inputs, self.program.inputs, self._usable, engine.emit)
        self.sources: dict[int, Array] = {}  # The caller's memory behind each copied input or parcel.
        self.copies = {memory: InputCopies(memory.device) for memory in loaded.memories.values() if memory}
        self.parcels: list[tuple[Parcel, Memory, Any]] = []
        self.externals: Counter[Target] = Counter()

    def _card(self, array: Any) -> Memory | None:
        specs = self.engine.specs.values()
        for target, memory in self.loaded.memories.items():
            if target.kind == "GPU" and card_of(self.engine.spec(target, None), specs) == array.device.id:
                return memory
        return None

    def _usable(self, value: Any, declared: Input) -> bool:
        if is_cupy(value):
            memory = self._card(value)
            if memory is None:
                return False
            self.cards.add(memory)
        elif value._holding.keeper is self.engine:
            memory = value._holding.memory
        else:
            return isinstance(value, Parameter) and value._holding.keeper is None and declared.home is None
        return declared.home is None or self.loaded.memories[declared.home] is memory

    def run(self) -> tuple[Any, ...]:
        inputs = self._bring_inputs()
        try:
            if self.program.direct:
                outputs = self.external(self.program.segments[0], inputs)
            else:
                outputs = machine.Run(self.program, inputs, self, self.context.depth_limit).execute()
        finally:
            for target, count in self.externals.items():
                self.engine.emit(Ran(str(target), count))
            for parcel, memory, block in self.parcels:
                if any(self.program.inputs[number].written for number in parcel.windows):
                    returned = self.engine.move(block, memory, None, order_of(parcel.block))
                    parcel.write_back(returned, self.staged.inputs, self.program.inputs)
            self.staged.write_back()
        return self._bring_outputs(outputs)

    def _bring_inputs(self) -> list[Any]:
        values = list(self.staged.inputs)
        homed: dict[Memory, dict[int, Array]] = {}
        seen: dict[int, _Value] = {}
        for number, (item, declared) in enumerate(zip(self.staged.inputs, self.program.inputs, strict=True)):
            home = None if declared.home is None else self.loaded.memories[declared.home]
            if isinstance(item, np.ndarray) and home is not None:
                homed.setdefault(home, {})[number] = item
            elif isinstance(declared.type, ArrayType) and item is not None:
                values[number] = seen.setdefault(id(item), self._as_value(number, item))
        for memory, arrays in homed.items():
            for parcel in pack(arrays):
                block = self._upload_input(parcel.number, parcel.block, memory, order_of(parcel.block))
                self.parcels.append((parcel, memory, block))
                for number, window in parcel.windows.items():
                    values[number] = _Value(unpack(memory.device, block, window), memory)
        return values

    def _as_value(self, number: int, item: Any) -> _Value:
        if not isinstance(item, HeldArray):
            return _Value(item, None, number) if isinstance(item, np.ndarray) else _Value(item, self._card(item))
        holding = item._holding
        if isinstance(holding, LocalHolding):
            return _Value(holding.array, holding.memory)
        assert isinstance(item, Parameter)
        return _Value(holding.in_host_memory(), None, unplaced=item)

    def _upload_input(self, number: int, array: Array, memory: Memory, order: tuple[int, ...]) -> Any:
        copy = self.engine.move(array, None, memory, order)
        self.sources[number] = array
        self.copies[memory].add(number, window_of(array), order, copy)
        return copy

    def _bring(self, value: _Value, segment: Segment, memory: Memory | None, declared: Any) -> Any:
        if value.unplaced is not None:
            self.engine.place(value.unplaced, segment.target, self.program)
            placed, value.unplaced = self._as_value(0, value.unplaced), None
            value.array, value.memory = placed.array, placed.memory
        if value.memory is memory:
            return value.array
        key = (memory, declared.order)
        if key not in value.copies:
            if value.number is not None and memory is not None:
                value.copies[key] = self._upload_input(value.number, value.array, memory, declared.order)
            else:
                value.copies[key] = self.engine.move(value.array, value.memory, memory, declared.order)
        return value.copies[key]

    def external(self, segment: Segment, inputs: list[Any]) -> Sequence[Any]:
        memory, entry = self.loaded.memories[segment.target], segment.unit.entry
        self.externals[segment.target] += 1
        try:
            args = [
                self._bring(value, segment, memory, register.type) if type(value) is _Value else value
                for value, register in zip(inputs, entry.parameters, strict=True)
            ]
        except DeviceError as error:
            raise Fault(error, segment.location) from None
        outputs = self.loaded.runners[segment.number](self.context, *args)
        return [
            _Value(output, memory) if type(register.type) is ArrayType and output is not None else output
            for output, register in zip(outputs, entry.results, strict=True)
        ]

    def scalar(self, value: Any) -> Any:
        return value

    def finish(self) -> None:
        """Each External has ended by the time that it returns."""

    def poll(self) -> None:
        if self.context.cancelled.value:
            raise CancelledError

    def _bring_outputs(self, outputs: Sequence[Any]) -> tuple[Any, ...]:
        results = list(outputs)
        fetched: dict[Memory | None, dict[int, Fresh]] = {}
        for position, value in enumerate(outputs):
            if type(value) is not _Value:
                continue
            array, memory = value.array, value.memory
            if memory is None:
                results[position] = array
                if self._is_resident(array):  # A result never shares a resident array's memory, here or on Ray.
                    fetched.setdefault(None, {})[position] = Fresh(dense_copy(array), window_of(array))
            elif memory in self.copies and (view := self.copies[memory].find(array)) is not None:
                results[position] = view.of(self.sources[view.number], self.staged.inputs)
            elif memory in self.cards:
                results[position] = array.copy(order="K") if self._is_resident(array, memory) else array
            else:
                copy = self.engine.move(array, memory, None, order_of(array))
                fetched.setdefault(memory, {})[position] = Fresh(copy, window_of(array, memory.device.address(array)))
        for group in fetched.values():
            for position, array in rejoin(group).items():
                results[position] = array
        return tuple(results)

    def _is_resident(self, array: Any, memory: Memory | None = None) -> bool:
        def span(of: Any) -> tuple[int, int]:
            return window_of(of, None if memory is None else memory.device.address(of)).span()

        held = [self._as_value(0, item) for item in self.staged.inputs if isinstance(item, HeldArray)]
        first = span(array)[0] if held else 0
        return any(low <= first < high for low, high in (span(each.array) for each in held if each.memory is memory))

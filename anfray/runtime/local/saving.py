"""One call in this process that saves checkpoints, and begins at one if there is one."""

from __future__ import annotations

import contextlib
import time
from collections import defaultdict
from functools import partial
from typing import Any

import numpy as np

from anfray.backends.device import Context, Device
from anfray.backends.reference import ReferenceDevice
from anfray.ir.types import ObjectType
from anfray.runtime.arrays import HeldArray
from anfray.runtime.checkpoints.call import Checkpoints, State
from anfray.runtime.checkpoints.machine import PausingRun
from anfray.runtime.checkpoints.memory import Base, capture, rebuild
from anfray.runtime.engine import Engine
from anfray.runtime.events import HOST
from anfray.runtime.host_actions import HostActions
from anfray.runtime.invocation import Invocation
from anfray.runtime.layout import order_of
from anfray.runtime.local.call import LoadedProgram, LocalCall, Value
from anfray.runtime.local.memories import Memory
from anfray.runtime.transit import OnDevice, pack
from anfray.vm.machine import Run
from anfray.vm.program import Segment


def _device_of(memory: Memory | None) -> Device:
    return ReferenceDevice() if memory is None else memory.device


class SavingCall(LocalCall):
    def __init__(self, engine: Engine, loaded: LoadedProgram, invocation: Invocation, context: Context) -> None:
        super().__init__(engine, loaded, invocation, context)
        assert engine.checkpoints is not None
        context.host = actions = HostActions(invocation)
        self._checkpoints = Checkpoints(engine.checkpoints, invocation, "local", actions, engine.emit)
        self._by_name = {HOST: None} | {memory.name: memory for memory in loaded.memories.values() if memory}
        pairs = enumerate(zip(self.staged.inputs, self.program.inputs, strict=True))
        self._objects = {number: item for number, (item, declared) in pairs if isinstance(declared.type, ObjectType)}
        self._written = [number for number, declared in enumerate(self.program.inputs) if declared.written]

    def run(self) -> tuple[Any, ...]:
        with self._checkpoints:
            with contextlib.suppress(TypeError):  # Saving will say that this input cannot be saved.
                self._checkpoints.identity.read_written_inputs()
            self._start = self._checkpoints.latest()
            for number, elements in self._start.written.items() if self._start else ():
                if isinstance(item := self.staged.inputs[number], HeldArray):
                    item._holding.store(elements)
                elif item.flags.writeable:
                    item[...] = elements
            return super().run()

    def _machine(self, inputs: list[Any]) -> Run:
        self._inputs, self._due = inputs, time.monotonic() + self._checkpoints.first_interval
        run = PausingRun(self.program, inputs, self, self.context.depth_limit, self._save_if_due)
        if self._start is not None:
            values = dict(enumerate(inputs))
            for name, snapshot in self._start.memories.items():
                memory = self._by_name[name]
                base = partial(self._base, memory, self._bases(memory))
                for number, value in rebuild(_device_of(memory), snapshot, base, self._objects).items():
                    array = value.array if type(value) is OnDevice else value
                    values[number] = Value(array, memory) if isinstance(value, OnDevice | np.ndarray) else value
            run.resume(self._start.machine, values)
            self._start = None
        return run

    def _save_if_due(self, run: PausingRun, segment: Segment, inputs: list[Any]) -> None:
        if time.monotonic() >= self._due:
            interval = self._checkpoints.save(lambda: self._capture(run))
            self._due = time.monotonic() + interval

    def _capture(self, run: PausingRun) -> State:
        numbers = {id(value): number for number, value in enumerate(self._inputs)}
        live: defaultdict[Memory | None, dict[int, Any]] = defaultdict(dict, {None: {}})

        def number_of(value: Any) -> int:
            if id(value) not in numbers:
                number = numbers[id(value)] = len(self._inputs) + len(numbers)
                memory, item = (value.memory, value.array) if type(value) is Value else (None, value)
                live[memory][number] = item if memory is None else OnDevice(item)
            return numbers[id(value)]

        machine, memories = run.describe(number_of), {}
        for memory, values in live.items():
            objects = self._objects if memory is None else {}
            changed = [number for number in self._written if number in objects]
            name = HOST if memory is None else memory.name
            memories[name] = capture(_device_of(memory), values, self._bases(memory), objects, changed)
        arrays = {number: value for number in self._written if type(value := self._inputs[number]) is Value}
        return State(machine, memories, {n: _device_of(each.memory).download(each.array) for n, each in arrays.items()})

    def _bases(self, memory: Memory | None) -> dict[Base, Any]:
        """The arrays in `memory` that inputs lie in."""
        given = dict(enumerate(self.staged.inputs))
        held = {number: self._inputs[number] for number, item in given.items() if isinstance(item, HeldArray)}
        bases: dict[Base, Any] = {(n, None): value.array for n, value in held.items() if value.memory is memory}
        if memory is not None:
            return bases | self.copies[memory].by_input()
        arrays = {number: item for number, item in given.items() if isinstance(item, np.ndarray)}
        return bases | {(parcel.number, None): parcel.block for parcel in pack(arrays)}

    def _base(self, memory: Memory | None, present: dict[Base, Any], base: Base) -> Any:
        value, order = self._inputs[base[0]], base[1]
        return present[base] if base in present else self._copy_in(memory, value, order or order_of(value.array))

"""One call in this process: the VM's `Devices`, and the way in and out of its arrays."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from anfray.api.errors import DeviceError, Fault
from anfray.api.targets import Target
from anfray.backends.device import Context, Runner
from anfray.ir.types import ArrayType
from anfray.runtime.arrays import HeldArray, Parameter
from anfray.runtime.engine import Engine
from anfray.runtime.invocation import Invocation
from anfray.runtime.layout import Array, dense_copy, order_of, window_of
from anfray.runtime.local.memories import LocalHolding, Memory, move
from anfray.runtime.specs import card_of
from anfray.runtime.tally import DeviceTally, InstructionTally
from anfray.runtime.transit import Fresh, InputCopies, Parcel, Staged, as_declared, is_cupy, pack, rejoin, unpack
from anfray.vm.machine import Run
from anfray.vm.program import Input, Segment


@dataclass
class LoadedProgram:
    memories: dict[Target, Memory | None]
    runners: list[Runner]
    tallies: dict[Target, DeviceTally]
    instructions: InstructionTally


@dataclass(eq=False, slots=True)
class Value:
    """An array as the VM holds it. Its copies in other memories go when the VM drops it."""

    array: Any
    memory: Memory | None
    number: int | None = None  # Of the input that it is.
    unplaced: Parameter | None = None
    copies: dict[tuple[Memory | None, tuple[int, ...]], Any] = field(default_factory=dict)


class LocalCall:
    def __init__(self, engine: Engine, loaded: LoadedProgram, invocation: Invocation, context: Context) -> None:
        self.engine, self.loaded, self.program, self.context = engine, loaded, invocation.program, context
        self.cards: set[Memory] = set()  # Where CuPy arguments lie.
        self.staged = Staged(invocation.inputs, self.program.inputs, self._usable, engine.emit)
        self.sources: dict[int, Array] = {}  # The caller's memory behind each copied input or parcel.
        self.copies = {memory: InputCopies(memory.device) for memory in loaded.memories.values() if memory}
        self.parcels: list[tuple[Parcel, Memory, Any]] = []

    def _move(self, array: Any, source: Memory | None, destination: Memory | None, order: Sequence[int]) -> Any:
        return move(array, source, destination, order, self.engine.emit)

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
                run = self._machine(inputs)
                with self.loaded.instructions.counting(run):
                    outputs = run.execute()
        finally:
            for parcel, memory, block in self.parcels:
                if any(self.program.inputs[number].written for number in parcel.windows):
                    returned = self._move(block, memory, None, order_of(parcel.block))
                    parcel.write_back(returned, self.staged.inputs, self.program.inputs)
            self.staged.write_back()
        return self._bring_outputs(outputs)

    def _machine(self, inputs: list[Any]) -> Run:
        return Run(self.program, inputs, self, self.context.depth_limit)

    def _bring_inputs(self) -> list[Any]:
        values = list(self.staged.inputs)
        homed: dict[Memory, dict[int, Array]] = {}
        seen: dict[int, Value] = {}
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
                    values[number] = Value(unpack(memory.device, block, window), memory)
        return values

    def _as_value(self, number: int, item: Any) -> Value:
        if not isinstance(item, HeldArray):
            return Value(item, None, number) if isinstance(item, np.ndarray) else Value(item, self._card(item))
        holding = item._holding
        if isinstance(holding, LocalHolding):
            return Value(holding.array, holding.memory)
        assert isinstance(item, Parameter)
        return Value(holding.in_host_memory(), None, unplaced=item)

    def _upload_input(self, number: int, array: Array, memory: Memory, order: tuple[int, ...]) -> Any:
        copy = self._move(array, None, memory, order)
        self.sources[number] = array
        self.copies[memory].add(number, window_of(array), order, copy)
        return copy

    def _bring(self, value: Value, segment: Segment, memory: Memory | None, declared: Any) -> Any:
        if value.unplaced is not None:
            self.engine.place(value.unplaced, segment.target, self.program)
            placed, value.unplaced = self._as_value(0, value.unplaced), None
            value.array, value.memory = placed.array, placed.memory
        return self._copy_in(memory, value, declared.order)

    def _copy_in(self, memory: Memory | None, value: Value, order: tuple[int, ...]) -> Any:
        if value.memory is memory:
            return value.array
        key = (memory, order)
        if key not in value.copies:
            if value.number is not None and memory is not None:
                value.copies[key] = self._upload_input(value.number, value.array, memory, order)
            else:
                value.copies[key] = self._move(value.array, value.memory, memory, order)
        return value.copies[key]

    def external(self, segment: Segment, inputs: list[Any]) -> Sequence[Any]:
        memory, entry = self.loaded.memories[segment.target], segment.unit.entry
        tally = self.loaded.tallies[segment.target]
        began = tally.begin()
        try:
            outputs = self.loaded.runners[segment.number](self.context, *self._arguments(segment, memory, inputs))
        finally:
            tally.end(began, segment if self.engine.emit.wants_spans else None)
        return [
            Value(output, memory) if type(register.type) is ArrayType and output is not None else output
            for output, register in zip(outputs, entry.results, strict=True)
        ]

    def _arguments(self, segment: Segment, memory: Memory | None, inputs: list[Any]) -> list[Any]:
        try:
            return [
                self._bring(value, segment, memory, register.type) if type(value) is Value else value
                for value, register in zip(inputs, segment.unit.entry.parameters, strict=True)
            ]
        except DeviceError as error:
            raise Fault(error, segment.location) from None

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
            if type(value) is not Value:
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
                copy = self._move(array, memory, None, order_of(array))
                fetched.setdefault(memory, {})[position] = Fresh(copy, window_of(array, memory.device.address(array)))
        for group in fetched.values():
            for position, array in rejoin(group).items():
                results[position] = array
        return as_declared(results, self.program.outputs) if self.copies else tuple(results)

    def _is_resident(self, array: Any, memory: Memory | None = None) -> bool:
        def span(of: Any) -> tuple[int, int]:
            return window_of(of, None if memory is None else memory.device.address(of)).span()

        held = [self._as_value(0, item) for item in self.staged.inputs if isinstance(item, HeldArray)]
        first = span(array)[0] if held else 0
        return any(low <= first < high for low, high in (span(each.array) for each in held if each.memory is memory))

"""One call in this process. A message is delivered by calling its receiver.

A short segment runs at once on the calling thread. A long one is put off, with all after it, for a chance to overlap.
"""

from __future__ import annotations

import contextlib
import ctypes
import math
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from anfray.api.errors import Fault
from anfray.api.targets import Target
from anfray.backends.device import Context, Runner
from anfray.runtime.arrays import HeldArray
from anfray.runtime.calls.device_values import Arrived, DeviceValues
from anfray.runtime.calls.messages import DRIVER, End, PeerId, Request, Result, Returned, Send, Start
from anfray.runtime.calls.transit import OnDevice, is_cupy
from anfray.runtime.calls.transport import Driver, Line, Order, Residence, Transport
from anfray.runtime.events import Moved
from anfray.runtime.layout import window_of
from anfray.runtime.local.batch import Batch, Pending, settled
from anfray.runtime.local.lent_meshes import LentMeshes, Mesh
from anfray.runtime.local.memories import HOST_MEMORY, CallersArray, LocalHolding, Memory
from anfray.runtime.tally import DeviceTally, InstructionTally
from anfray.runtime.turns import Turns
from anfray.vm.machine import Run
from anfray.vm.program import Segment

_LONG_SECONDS = 250e-6  # Handing a segment to a thread takes a few tenths of this.
_MOST_PUT_OFF = 64  # Externals and back edges. It bounds the results that one device makes ahead of another.


@dataclass
class LoadedProgram:
    memories: dict[Target, Memory]
    peers: dict[str, Memory]  # The same, by name.
    runners: list[Runner]
    cards: dict[int, Memory]  # By CuPy's number for each.
    tallies: dict[Target, DeviceTally]
    turns: dict[Target, Turns]
    instructions: InstructionTally
    report: Callable[[], None]

    def __post_init__(self) -> None:
        # For each segment, the longest of its latest runs. None if the program has nothing to overlap.
        self.seconds = [math.inf] * len(self.runners) if len(self.memories) > 1 else None


@dataclass(eq=False, slots=True)
class _Handle:
    """An array as the VM holds it. Its copies in other memories go when the VM drops it."""

    memory: Memory | None  # None for an input, which peers know by its number.
    value: Any
    copies: dict[Memory, Arrived] | None = None


class LocalLine(Line):
    call, host = 0, HOST_MEMORY

    def __init__(
        self, loaded: LoadedProgram, peers: dict[str, Memory], meshes: LentMeshes, order: Order, transport: Transport
    ) -> None:
        self.peers, self.names, self.targets = peers, {}, {}
        self._loaded, self._emit, self._program = loaded, transport.emit, order.invocation.program
        self._transport, self.keeps, self.kept = transport, {}, {}
        self._values: dict[Memory, DeviceValues] = {}
        self._driver: Driver | None = None
        self._turn: Turns | None = None  # Where this call has one. It is kept until another device is needed.
        # Nothing is ever tried again here, so the actions need not be counted.
        self._context = Context(order.invocation.host, order.depth_limit, order.cancellation.flag)
        self._cancellation, self._meshes = order.cancellation, meshes
        self._mesh: Mesh | None = None
        self._batch: Batch | None = None
        self._put_off = 0
        self._has_put_off = False

    def can_use(self, value: Any, home: Target | None) -> bool:
        residence = self.residence(value._holding if isinstance(value, HeldArray) else value)
        return residence is not None and (home is None or self._loaded.memories[home] is residence.peer)

    def residence(self, item: Any) -> Residence | None:
        if isinstance(item, np.ndarray):
            return CallersArray(HOST_MEMORY, item)
        if isinstance(item, LocalHolding):
            return item
        memory = self._loaded.cards.get(item.device.id) if is_cupy(item) else None
        return None if memory is None else CallersArray(memory, item)

    def open(self, inputs: list[Any]) -> None:
        for memory in (HOST_MEMORY, *self.peers.values()):
            self._values_in(memory)

    def _values_in(self, memory: Memory) -> DeviceValues:
        """A resident input may lie on a device that the program does not name."""
        if memory not in self._values:
            self.names[memory], self.targets[memory] = memory.name, memory.target
            self._values[memory] = DeviceValues(memory.device, {}, is_callers=memory is HOST_MEMORY)
        return self._values[memory]

    def send(self, peer: Memory, *messages: Any) -> None:
        values = self._values_in(peer)
        for message in messages:
            if isinstance(message, Send):
                moved = self._move(values.by_number[message.value], peer, message.peer)
                moved.resident = message.value if values.is_resident(message.value) else None
                self._values[message.peer].by_number[message.value] = moved
            else:
                values.receive(message)

    def _move(self, value: Any, source: Memory, destination: Memory) -> Arrived:
        arrived = self._values[source].bound_for(destination.device, value)
        self._emit(Moved(source.name, destination.name, 1, arrived.array.nbytes))
        return arrived

    def ask(self, requests: Mapping[Memory, Request]) -> None:
        for memory, request in requests.items():
            self._values[memory].answer(request)

    def run(self, start: Start, driver: Driver) -> Returned:
        self._driver = driver
        objects = self._values[HOST_MEMORY].objects  # Every device in this process can use them as they are.
        inputs = [x[0] if type(x) is list else objects[x] if x in objects else _Handle(None, x) for x in start.operands]
        if self._program.direct:
            outputs = self.external(self._program.segments[0], inputs)
        else:
            machine = Run(self._program, inputs, self, start.depth_limit)
            with self._loaded.instructions.counting(machine):
                outputs = self._execute(machine)
        sources: dict[int, PeerId] = {}
        number_of = self._numbering(sources, {})
        return Returned(0, [number_of(x) if type(x) is _Handle else [x] for x in outputs], sources)

    def _execute(self, machine: Run) -> list[Any]:
        try:
            outputs = machine.execute()
        except Fault:
            self.finish()  # What was put off comes before the VM's own failure.
            raise
        self.finish()
        return settled(outputs)

    def _numbering(self, sources: dict[int, PeerId], numbers: dict[int, int]) -> Callable[[Any], int]:
        """Values get numbers only when the driver must name them. `sources` is told where each one lies."""

        def number_of(item: Any) -> int:
            handle = item if type(item) is _Handle else _Handle(HOST_MEMORY, item)
            if handle.memory is None:
                numbers[id(item)], sources[handle.value] = handle.value, DRIVER
            elif id(item) not in numbers:
                number = numbers[id(item)] = len(self._program.inputs) + len(numbers)
                self._values[handle.memory].by_number[number], sources[number] = handle.value, handle.memory
            return numbers[id(item)]

        return number_of

    def end(self, outputs: Mapping[int, PeerId] | None, commit: bool) -> dict[Memory, Result]:
        try:
            if outputs is None and commit:
                self._context.refresh_copies()
            self._context.copies = None
            return {memory: self._end_in(memory, outputs or {}, commit) for memory in self._values}
        finally:
            self._move_turn(None)
            if self._mesh is not None:
                self._meshes.take_back(self._mesh, is_empty=outputs is not None)
            # The driver refers to this line, and a cycle would keep the arguments alive.
            self._values, self._driver, self._batch = {}, None, None
            self._loaded.report()

    def _end_in(self, memory: Memory, outputs: Mapping[int, PeerId], commit: bool) -> Result:
        wanted = [number for number, source in outputs.items() if source is memory]
        keeps = {number: (0, each.order) for number, each in self.keeps.items() if each.peer is memory}
        result = self._values[memory].end(End(0, wanted, commit, [], keeps=keeps))
        for number, array in (result.kept or {}).items():
            place = self._transport, self.keeps[number].target, memory
            self.kept[number] = window_of(array, 0), LocalHolding(*place, array, self._loaded.report, is_there=True)
        return result

    # The VM's `Devices`

    def external(self, segment: Segment, inputs: list[Any]) -> Sequence[Any]:
        seconds = self._loaded.seconds
        is_long = seconds is not None and seconds[segment.number] > _LONG_SECONDS
        if self._batch is not None and not self._batch.admits(segment):
            self.finish()
        if self._batch is None and not is_long and segment.team is None:
            return self._perform_here(segment, settled(inputs) if self._has_put_off else inputs)
        self._batch, self._has_put_off = self._batch or Batch(segment.team), True
        outputs = self._batch.add(segment, inputs, is_long=is_long)
        self._put_off += 1
        if segment.number == segment.team.segments[-1] if segment.team else self._put_off >= _MOST_PUT_OFF:
            self.finish()
        return outputs

    def _perform_here(self, segment: Segment, inputs: list[Any]) -> list[Any]:
        memory = self._loaded.memories[segment.target]
        if (turns := self._loaded.turns.get(segment.target)) is not self._context.sharing:
            self._move_turn(turns)
        if turns is not None and turns.is_crowded:  # Short segments never poll.
            turns.rest()
        taken = [self._bring(x, memory, segment) if type(x) is _Handle else x for x in inputs]
        return self._perform(segment, memory, self._context, taken)

    def _perform(self, segment: Segment, memory: Memory, context: Context, taken: list[Any]) -> list[Any]:
        tally, seconds = self._loaded.tallies[segment.target], self._loaded.seconds
        began = tally.begin()
        try:
            outputs = self._values[memory].run(segment, self._loaded.runners[segment.number], context, taken)
        finally:
            tally.end(began, segment if self._emit.wants_spans else None)
        if seconds is not None:
            took, before = time.perf_counter() - began, seconds[segment.number]
            seconds[segment.number] = took if before == math.inf else max(took, before / 2)
        return [_held(memory, output) for output in outputs]

    def _run_at_once(self, batch: Batch) -> None:
        loaded, bringing = self._loaded, threading.Lock()
        failed_in: dict[int, Memory] = {}  # By the failure's id.

        def perform(segment: Segment, inputs: list[Any], cancelled: ctypes.c_int32) -> list[Any]:
            memory = loaded.memories[segment.target]
            context = replace(self._context, cancelled=cancelled, sharing=loaded.turns.get(segment.target))
            context.endpoint = endpoint = endpoints.get(segment.target)
            if segment.is_muted:
                context.host, context.copies = lambda action, values: None, None
            try:
                with bringing:
                    taken = [self._bring(x, memory, segment) if type(x) is _Handle else x for x in inputs]
                    if memory is HOST_MEMORY:  # Devices share it, and must agree on one copy of what has arrived.
                        declared = (parameter.type for parameter in segment.unit.entry.parameters)
                        taken = list(map(self._values[memory].take, taken, declared))
                return self._perform(segment, memory, context, taken)
            except BaseException as error:
                failed_in[id(error)] = memory
                if endpoint is not None:
                    endpoint.stop()
                raise

        if batch.team is not None and self._mesh is None:
            self._mesh = self._meshes.lend(self._program.mesh)
        endpoints = self._mesh.endpoints if self._mesh and batch.team else {}
        self._move_turn(None)
        self._context.copies = self._context.copies or {}  # For the threads' contexts to share.
        with contextlib.ExitStack() as held:
            # The calling thread has all the turns. It takes them in one order, so no two calls wait for each other.
            for target in sorted(batch.targets):
                loaded.memories[target].device.catch_up()
                if (turns := loaded.turns.get(target)) is not None and not turns.is_held():
                    held.callback(turns.leave)
                    if not turns.take(self._cancellation.requested):
                        raise CancelledError
            try:
                batch.run_at_once(perform, self._cancellation)
            except Fault as fault:
                self._values[HOST_MEMORY].note_failure(fault if failed_in.get(id(fault)) is HOST_MEMORY else None)
                raise

    def _move_turn(self, turns: Turns | None) -> None:
        if self._turn is not None:
            self._turn.leave()
        self._turn = None if turns is None or turns.is_held() else turns
        self._context.sharing = turns
        if self._turn is not None and not self._turn.take(lambda: self._context.cancelled.value):
            raise CancelledError

    def _bring(self, handle: _Handle, memory: Memory, segment: Segment) -> Any:
        if handle.memory is memory:
            return handle.value
        if handle.memory is None:
            if handle.value not in (present := self._values[memory].by_number):
                assert self._driver is not None
                self._driver.supply(handle.value, memory, segment.target)
            return present[handle.value]
        handle.copies = handle.copies or {}
        if memory not in handle.copies:
            handle.copies[memory] = self._move(handle.value, handle.memory, memory)
        return handle.copies[memory]

    def scalar(self, value: Any) -> Any:
        if type(value) is not Pending:
            return value
        if value.maker >= 0:
            self.finish()
        return value.value

    def finish(self) -> None:
        batch, self._batch, self._put_off = self._batch, None, 0
        if batch is not None and batch.overlaps:
            self._run_at_once(batch)
        elif batch is not None:
            batch.run_in_turn(self._perform_here)

    def poll(self) -> None:
        if self._context.cancelled.value:
            raise CancelledError
        if self._batch is not None:
            self._put_off += 1
            if self._put_off >= _MOST_PUT_OFF:
                self.finish()


def _held(memory: Memory, value: Any) -> Any:
    return _Handle(memory, value) if isinstance(value, OnDevice | np.ndarray) else value

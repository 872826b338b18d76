"""The devices and programs of this process, and the reports of their work."""

from __future__ import annotations

import os
import platform
import threading
import time
import weakref
from collections.abc import Hashable, Mapping

from anfray.api.errors import DeviceError, Location
from anfray.api.targets import CPU0, Target
from anfray.backends.cache import LOOKUPS
from anfray.backends.device import Device, Runner
from anfray.backends.timings import timed_if_profiled
from anfray.ir.compiling import compiling
from anfray.ir.types import SCALAR_TYPES
from anfray.runtime.arrays import Holding, owned
from anfray.runtime.calls.transit import is_cupy
from anfray.runtime.calls.transport import Line, Member, Order, Setup, Transport, targets_of
from anfray.runtime.device_files import Reader, Writer
from anfray.runtime.events import REPORT_SECONDS, Counted, DeviceLoad, DeviceTotals, Interpreted, Loaded, Ran, Span
from anfray.runtime.invocation import Invocation
from anfray.runtime.layout import Array, Window, dense_copy, window_of
from anfray.runtime.local.lent_meshes import LentMeshes
from anfray.runtime.local.line import LoadedProgram, LocalLine
from anfray.runtime.local.memories import HOST_MEMORY, LocalHolding, Memory
from anfray.runtime.local.wiring import Wiring, wiring_of
from anfray.runtime.specs import card_of, missing_device
from anfray.runtime.tally import DeviceTally, InstructionTally
from anfray.runtime.turns import Turns
from anfray.vm.program import Program


def _compiled(program: Program, devices: Mapping[Target, Device]) -> list[Runner]:
    """A spread program's segments are one unit, and CPU devices of as many cores can share its code."""
    made: dict[Hashable, Runner] = {}
    runners = []
    for segment in program.segments:
        device = devices[segment.target]
        key = segment.unit, (type(device), device.cores) if device.shares_host_memory else device
        runner = made.get(key) or made.setdefault(key, device.compile(segment.unit))
        runners.append(timed_if_profiled(runner, segment, program.mesh))
    return runners


class LocalTransport(Transport):
    is_in_process = True

    def __init__(self, setup: Setup, *, takes_turns: bool = True) -> None:
        super().__init__(setup)
        self._takes_turns = takes_turns
        self.coordinator = Member("coordinator", platform.node(), self.pid)
        self.direct: dict[str, Wiring] = {}  # By key, the programs that are at most one segment, in the host's memory.
        self.direct_on_card: dict[str, tuple[int, Runner]] = {}  # Those that are one segment on a card.
        self._devices: dict[tuple[str, Target], Device] = {}
        self._memories: dict[Device, Memory] = {}
        self._programs: dict[str, LoadedProgram] = {}
        self._tallies: dict[Target, DeviceTally] = {}
        self._turns: dict[Target, Turns] = {}
        self._instructions = InstructionTally()
        self._meshes = LentMeshes(self.emit)
        self._reporting = threading.Lock()
        self._released = threading.Event()
        self._reporter = threading.Thread(target=self._report_regularly, name="anfray-reports", daemon=True)

    def start(self) -> None:
        for target in self.specs:
            self.members[target] = Member(str(target), self.coordinator.node, self.pid)
        for target in self.specs:
            self._open("native", target, None)
        self._reporter.start()

    def after_fork(self) -> None:
        self.pid, self.lock = os.getpid(), threading.RLock()
        self._tallies.update({target: DeviceTally() for target in self._tallies})
        self._instructions.after_fork()
        self._meshes.after_fork()
        self._reporting = threading.Lock()

    def release(self) -> None:
        self._released.set()
        if self._reporter.is_alive():
            self._reporter.join()
        self.direct.clear()
        self.direct_on_card.clear()
        self._programs.clear()
        self._memories.clear()
        self._meshes.close()
        while self._devices:
            self._devices.popitem()[1].close()

    def _open(self, backend: str, target: Target, location: Location | None) -> Device:
        with self.lock:
            if (backend, target) not in self._devices:
                spec = self.spec(target, location)
                try:
                    device = spec.open(backend, self._card(target))
                except DeviceError as error:
                    present = [other for other in self.members if other != target] or [CPU0]
                    raise missing_device(target, location, present, str(error)) from None
                if not device.shares_host_memory:
                    self._memories[device] = Memory(str(target), target, device)
                self._tallies.setdefault(target, DeviceTally())
                if self._takes_turns and device.cores is not None:
                    self._turns[target] = Turns(device.cores)
                self._devices[backend, target] = device
                self.members.setdefault(target, Member(str(target), self.coordinator.node, self.pid))
            return self._devices[backend, target]

    def _load(self, program: Program) -> LoadedProgram:
        if (loaded := self._programs.get(program.key)) is not None:
            return loaded
        with self.lock, compiling():
            if program.key not in self._programs:
                began, hits, misses = time.perf_counter(), LOOKUPS.hits, LOOKUPS.misses
                devices = {t: self._open(program.backend, t, line) for t, line in targets_of(program).items()}
                runners = _compiled(program, devices)
                memories = {target: self._memories.get(device, HOST_MEMORY) for target, device in devices.items()}
                peers = {str(target): memory for target, memory in memories.items()}
                on_cards = [each for each in memories.values() if each.target.traits.cards]
                cards = {self._card(each.target): each for each in reversed(on_cards)}
                loaded = LoadedProgram(
                    memories, peers, runners, cards, self._tallies, self._turns, self._instructions, self.report
                )
                self._programs[program.key] = loaded
                if set(memories.values()) <= {HOST_MEMORY} and (wiring := wiring_of(program, runners)):
                    self.direct[program.key] = wiring
                elif (
                    program.direct
                    and not program.resident_outputs
                    and (target := program.segments[0].target).traits.cards
                ):
                    self.direct_on_card[program.key] = self._card(target), runners[0]
                for table in (self._programs, self.direct, self.direct_on_card):
                    weakref.finalize(program, table.pop, program.key, None).atexit = False
                seconds = time.perf_counter() - began
                self.emit(Loaded(program.name, seconds, LOOKUPS.hits - hits, LOOKUPS.misses - misses))
            return self._programs[program.key]

    def _card(self, target: Target) -> int:
        return card_of(self.spec(target, None), self.specs.values())

    def _memory(self, target: Target) -> Memory:
        return self._memories.get(self._open("native", target, None), HOST_MEMORY)

    def connect(self, order: Order) -> Line:
        loaded, writers = self._load(order.invocation.program), (order.invocation.deliveries or {}).values()
        peers = {str(each.target): self._memory(each.target) for each in writers} | loaded.peers
        return LocalLine(loaded, peers, self._meshes, order, self)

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

    def report(self) -> None:
        """Emit what has been counted since the last time."""
        if not self.emit.is_heard:
            return
        with self._reporting:  # Or a call could return while another thread still holds its counts.
            if instructions := self._instructions.take():
                self.emit(Interpreted(instructions))
            for target, tally in list(self._tallies.items()):
                externals, seconds, spans = tally.take()
                if externals or seconds:
                    self.emit(Ran(str(target), externals, seconds))
                for segment, began, ended in spans:
                    self.emit(Span(str(target), segment, began, ended))
            self._meshes.report()
            for memory in list(self._memories.values()):
                self.emit(DeviceTotals(memory.name, 0, memory.device.stats()))

    def _report_regularly(self) -> None:
        while not self._released.wait(REPORT_SECONDS):
            self.report()
            for target, device in {target: device for (_, target), device in list(self._devices.items())}.items():
                self.emit(DeviceLoad(str(target), self._tallies[target].running, device.memory_in_use()))
                for name, done, total in self._tallies[target].loops():
                    self.emit(Counted(name, "iterations", done, total))

    def hold(self, array: Array, target: Target, *, may_keep: bool = False) -> Holding:
        memory = self._memory(target)
        kept = dense_copy(array) if memory is HOST_MEMORY and not may_keep else array
        return LocalHolding(self, target, memory, kept, self.report)

    def read_on(self, target: Target, read: Reader) -> tuple[Window, Holding]:
        array = owned(read())
        return window_of(array, 0), self.hold(array, target, may_keep=True)

    def write_from(self, holding: Holding, write: Writer) -> None:
        array = holding.in_host_memory()
        write(holding.fetch() if array is None else array)

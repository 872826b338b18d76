"""The coordinator actor. It runs the VM, one thread to a call, and holds handles and scalars but never an array."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import CancelledError
from functools import partial
from typing import Any

from anfray.api.errors import Fault, Location
from anfray.ir.compiling import compiling
from anfray.runtime.calls.messages import DRIVER, End, Returned, Start
from anfray.runtime.cluster.network.protocol import Failed, Passed, Raised, Report, Unload, Value
from anfray.runtime.cluster.roles.peer import Peer
from anfray.runtime.cluster.roles.schedule import Failure, Handle, Schedule
from anfray.runtime.tally import InstructionTally
from anfray.vm.machine import Run
from anfray.vm.program import Program, Segment

_POLLS_PER_FLUSH = 256  # So that Externals are not held up by a long stretch of the VM's own scalar work.


class _DeviceFailed(BaseException):
    """Stops the VM. The schedule knows which External failed."""


class Coordinator(Peer):
    def __init__(self, me: int, secret: bytes, node: str, host: str) -> None:
        self._programs: dict[str, Program] = {}
        self._calls: dict[int, _Call] = {}
        self.instructions = InstructionTally()
        super().__init__(me, secret, node, host)

    @compiling()
    def load(self, pickled: bytes) -> tuple[int, int]:
        program: Program = pickle.loads(pickled)
        self._programs[program.key] = program
        return 0, 0

    def report(self, full: bool = False) -> Report:
        return Report(instructions=self.instructions.take())

    def _receive(self, peer: int, message: Any) -> None:
        if isinstance(message, Unload):
            self._programs.pop(message.program, None)
        elif (call := self._calls.get(message.call)) is None:
            self._begin(message)
        elif isinstance(message, Value):
            call.arrived[message.value] = message.contents
        elif isinstance(message, Passed):
            call.schedule.passed(peer, message.external)
        elif isinstance(message, Failed):
            call.schedule.failed(peer, message.external, message.team)
        elif isinstance(message, End):
            self._calls.pop(message.call).ended = True
            self.faults.pop(message.call, None)

    def _begin(self, message: Any) -> None:
        """Any other message is for a call that has ended, and was on its way."""
        if isinstance(message, Start):
            program = self._programs[message.program]
            schedule = Schedule(message.call, self.me, program, message.peers, message.largest_input)
            call = self._calls[message.call] = _Call(self, message, schedule)
            self.threads.start(lambda: call.run(program))


class _Call:
    """The VM's `Devices`. The VM runs without the lock, and handlers only record what has passed or arrived."""

    def __init__(self, coordinator: Coordinator, start: Start, schedule: Schedule) -> None:
        self.schedule = schedule
        self.arrived: dict[int, Any] = {}
        self.ended = False
        self._coordinator, self._connections, self._number = coordinator, coordinator.connections, start.call
        self._start = start
        self._polls = 0

    def run(self, program: Program) -> None:
        handles = {number: self.schedule.input(number, peers) for number, peers in self._start.holders.items()}
        values = [handles[operand] if type(operand) is int else operand[0] for operand in self._start.operands]
        fault = None
        try:
            try:
                run = Run(program, values, self, self._start.depth_limit)
                with self._coordinator.instructions.counting(run):
                    outputs = run.execute()
            except CancelledError:
                raise
            except Exception as error:
                fault = error if isinstance(error, Fault) else Fault(error, Location(program.name, 1))
            self.finish()  # An External that came before the VM's own error may fail too, and then it wins.
            if fault is None:
                sources = {value.number: value.source for value in outputs if type(value) is Handle}
                operands = [value.number if type(value) is Handle else [value] for value in outputs]
                self._report(Returned(self._number, operands, sources))
            else:
                self._report(Raised(self._number, self._coordinator.me), fault)
        except _DeviceFailed:
            self._report_earliest_failure()
        except CancelledError:
            pass
        finally:
            self._connections.hand_back()

    def _report(self, message: tuple[Any, ...], fault: Fault | None = None) -> None:
        with self._connections.lock:
            if not self.ended:
                if fault is not None:
                    self._coordinator.faults[self._number] = fault.with_traceback(None)
                self._connections.send(DRIVER, self._coordinator.report(), message)

    def _report_earliest_failure(self) -> None:
        schedule, failure = self.schedule, None
        with self._connections.lock:
            while failure != schedule.failure and not self.ended:
                failure, mark = schedule.failure, schedule.mark()
                self._flush()
                self._connections.wait(partial(self._settled, failure, mark))
        assert schedule.failure is not None
        self._report(Raised(self._number, schedule.failure.peer))

    def _settled(self, failure: Failure | None, mark: Mapping[int, int]) -> bool:
        return self.ended or self.schedule.failure != failure or self.schedule.reached(mark)

    def _flush(self) -> None:
        self._polls = 0
        for peer, messages in self.schedule.take_messages():
            self._connections.send(peer, *messages)

    def _wait(self, ready: Callable[[], object]) -> None:
        with self._connections.lock:
            self._flush()
            self._connections.wait(lambda: ready() or self.ended or self.schedule.failure)
        self._check()

    def _check(self) -> None:
        if self.ended:
            raise CancelledError
        if self.schedule.failure is not None:
            raise _DeviceFailed

    def external(self, segment: Segment, inputs: list[Any]) -> Sequence[Any]:
        if self.schedule.batch_full:
            mark = self.schedule.end_batch()
            self._wait(lambda: self.schedule.reached(mark))
        return self.schedule.dispatch(segment, inputs)

    def scalar(self, value: Any) -> Any:
        if type(value) is not Handle:
            return value
        if not value.known:
            self.schedule.fetch(value)
            number = value.number
            self._wait(lambda: number in self.arrived)
            value.known = (self.arrived.pop(number),)
        return value.known[0]

    def finish(self) -> None:
        mark = self.schedule.mark()
        self._wait(lambda: self.schedule.reached(mark))

    def poll(self) -> None:
        self._polls += 1
        if self._polls >= _POLLS_PER_FLUSH:
            with self._connections.lock:
                self._flush()
        self._check()

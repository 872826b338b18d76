"""One call on one device: a thread that runs the Externals in order, as their inputs arrive."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Sequence
from concurrent.futures import CancelledError
from typing import Any, NamedTuple

import numpy as np

from anfray.api.errors import Fault
from anfray.backends.device import Context, Device, Runner
from anfray.ir.types import ArrayType
from anfray.runtime.cluster import protocol
from anfray.runtime.cluster.links import COPIED_BELOW
from anfray.runtime.cluster.peer import Peer
from anfray.runtime.cluster.protocol import DRIVER
from anfray.runtime.cluster.values import Arrived, Values
from anfray.runtime.tally import DeviceTally
from anfray.runtime.transit import OnDevice
from anfray.runtime.wire import Box, array_bytes
from anfray.vm.program import Segment

_ACTIONS_PER_SYNC = 256  # So that a loop that prints cannot run away from the driver.


class LoadedProgram(NamedTuple):
    device: Device
    segments: dict[int, tuple[Segment, Runner]]


class DeviceCall:
    """All of its state is under the hub's lock, which is let go while the device works."""

    def __init__(self, worker: Peer, number: int, tally: DeviceTally, sent: defaultdict[int, list[int]]) -> None:
        self._worker, self._hub, self._number, self._tally, self._sent = worker, worker.hub, number, tally, sent
        self.by_number: dict[int, Any] = {}
        self.unfinished: deque[int] = deque()
        self._queue: deque[list[Any]] = deque()  # RUN and FREE. A RUN stays until it has succeeded.
        self._wanted: defaultdict[int, list[int]] = defaultdict(list)
        self._unwanted: set[int] = set()  # Values sent on a guess, and freed before they came.
        self._watchers: list[tuple[int, int]] = []
        self._passed: defaultdict[int, int] = defaultdict(int)
        self._actions = 0  # Since the driver last confirmed them.
        self._failed = self._refused = False
        self._end: list[Any] | None = None

    def open(self, program: LoadedProgram, key: str, depth_limit: int, coordinator: int, spans: bool) -> None:
        self._device, self._segments = program
        self._key, self._coordinator, self._spans = key, coordinator, spans
        self._context = Context(self._host, depth_limit)
        self.values = Values(self._device, self.by_number)
        self._worker.threads.start(self._run)

    def receive(self, peer: int, message: list[Any]) -> None:
        kind = message[0]
        if kind == protocol.RUN:
            self._queue.append(message)
            self.unfinished.append(message[2])
        elif kind == protocol.FREE:
            self._queue.append(message)
        elif kind == protocol.VALUE:
            value = message[3]
            if message[2] in self._unwanted:
                self._unwanted.remove(message[2])
            else:
                self.by_number[message[2]] = Arrived(value) if type(value) is np.ndarray else value
        elif kind == protocol.SEND:
            if message[2] in self.by_number:
                self._send(message[2], message[3])
            else:
                self._wanted[message[2]].append(message[3])
        elif kind == protocol.NOTIFY:
            self._watchers.append((message[2], message[3]))
            self._notify()
        elif kind == protocol.PASSED:
            self._passed[peer] = max(self._passed[peer], message[2])
        else:
            self._receive_from_driver(kind, message[2:])

    def _receive_from_driver(self, kind: int, fields: list[Any]) -> None:
        if kind == protocol.INPUT:
            self.values.add_array(*fields)
        elif kind == protocol.OBJECT:
            self.values.add_object(*fields)
        elif kind == protocol.SYNCED:
            self._actions = 0
        elif kind == protocol.REFUSED:
            self._refused, self._context.cancelled.value = True, 1
        elif kind == protocol.END:
            self._end, self._context.cancelled.value = fields, 1

    def _send(self, number: int, peer: int) -> None:
        value = self.by_number[number]
        if type(value) is OnDevice:  # A download may wait for the device, which the reader of the links must not.
            self._worker.threads.start(lambda: self._download_and_send(number, value.array, peer))
        else:
            self._deliver(number, value, peer)

    def _download_and_send(self, number: int, array: Any, peer: int) -> None:
        try:
            value = self._device.download(array)
        except Exception as error:
            with self._hub.lock:
                self._give_up(error)
        else:
            with self._hub.lock:
                self._deliver(number, value, peer)

    def _deliver(self, number: int, value: Any, peer: int) -> None:
        try:
            self._hub.send(peer, (protocol.VALUE, self._number, number, Box(value)))
        except Exception as error:
            self._give_up(error)
        if size := array_bytes(value):
            sent = self._sent[peer]
            sent[0] += 1
            sent[1] += size

    def _give_up(self, error: Exception) -> None:
        self._hub.send(DRIVER, (protocol.TROUBLE, self._number, str(error) or repr(error)))

    def _notify(self) -> None:
        first = self.unfinished[0] if self.unfinished else float("inf")
        for external, peer in [each for each in self._watchers if each[0] < first]:
            self._watchers.remove((external, peer))
            self._hub.send(peer, (protocol.PASSED, self._number, external))

    def _ready(self) -> bool:
        if self._end is not None:
            return True
        if self._failed or not self._queue:
            return False
        head = self._queue[0]
        if head[0] == protocol.FREE:
            return True
        for operand in head[4]:
            if type(operand) is int and operand not in self.by_number:
                return False
        return not head[6] or all(self._passed[peer] >= external for peer, external in head[6])

    def _run(self) -> None:
        with self._hub.lock:
            while True:
                self._hub.wait(self._ready)
                if self._end is not None:
                    break
                if self._queue[0][0] == protocol.FREE:
                    number = self._queue.popleft()[2]
                    if self.by_number.pop(number, self) is self:
                        self._unwanted.add(number)
                else:
                    self._run_external(*self._queue[0][2:6])
            self._worker.faults.pop(self._number, None)
        self._hub.hand_back()
        self._return(*self._end)

    def _run_external(self, external: int, index: int, operands: list[Any], first: int) -> None:
        segment, runner = self._segments[index]
        inputs = [self.by_number[operand] if type(operand) is int else operand[0] for operand in operands]
        self._hub.lock.release()
        began = self._tally.begin()
        try:
            outputs = self._execute(segment, runner, inputs)
        except Exception as error:
            fault = error if isinstance(error, Fault) else Fault(error, segment.location)
            outputs, self._worker.faults[self._number] = None, _without_frames(fault)
        finally:
            self._tally.end(began, (self._key, index) if self._spans else None)
            self._hub.lock.acquire()
        if outputs is None:
            self._failed = True
            self._hub.send(self._coordinator, (protocol.FAILED, self._number, external))
            return
        self._queue.popleft()
        self.unfinished.popleft()
        self.by_number.update(enumerate(outputs, first))
        if self._wanted:
            # The latest request first: it is the condition that the VM waits for, if there is one.
            for number in reversed([each for each in self._wanted if each < first + len(outputs)]):
                for peer in self._wanted.pop(number):
                    self._send(number, peer)
        if self._watchers:
            self._notify()

    def _execute(self, segment: Segment, runner: Runner, inputs: list[Any]) -> Sequence[Any]:
        entry = segment.unit.entry
        args = [
            self.values.take(value, register.type) for value, register in zip(inputs, entry.parameters, strict=True)
        ]
        outputs = runner(self._context, *args)
        if self._actions:
            self._sync()
        if self._device.shares_host_memory:
            return outputs
        return [
            OnDevice(output) if type(register.type) is ArrayType and output is not None else output
            for output, register in zip(outputs, entry.results, strict=True)
        ]

    def _host(self, action: int, values: tuple[Any, ...]) -> None:
        with self._hub.lock:
            self._hub.send(DRIVER, (protocol.ACTION, self._number, action, Box(values)))
            self._actions += 1
        # The link reads a large array later, so the program must not go on to write it.
        if self._actions >= _ACTIONS_PER_SYNC or array_bytes(values) >= COPIED_BELOW // 2:
            self._sync()

    def _sync(self) -> None:
        with self._hub.lock:
            self._hub.send(DRIVER, (protocol.SYNC, self._number))
            self._hub.wait(lambda: not self._actions or self._refused or self._end is not None)
        if self._actions:
            raise CancelledError

    def _return(self, wanted: list[int], write_back: bool, copied: list[int]) -> None:
        def send(result: Any, problem: str | None) -> None:
            with self._hub.lock:
                self._hub.send(DRIVER, self._worker.report(), (protocol.RESULT, self._number, Box(result), problem))

        try:
            outputs = {number: self.values.describe(number) for number in wanted}
            written = self.values.written_inputs() if write_back else {}
            backups = {number: self.values.elements(number) for number in copied if write_back}
            self._forget()  # First, so that the device's totals no longer count this call's memory.
            send((outputs, written, backups), None)
        except Exception as error:
            self._forget()
            send(None, str(error) or repr(error))

    def _forget(self) -> None:
        self.by_number = {}
        self.values = Values(self._device, self.by_number)
        self._queue.clear()


def _without_frames(fault: Fault) -> Fault:
    """A traceback would keep the External's arrays alive."""
    fault.error.__traceback__ = fault.error.__context__ = None
    return Fault(fault.error, fault.location)

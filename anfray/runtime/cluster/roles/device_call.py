"""One call on one device: a thread that runs the Externals in order, as their inputs arrive."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from typing import Any, NamedTuple

import numpy as np

from anfray.api.errors import Fault
from anfray.backends.device import Context, Device, Runner
from anfray.boundary.structure import MISSING
from anfray.runtime.calls.device_values import Arrived, DeviceValues
from anfray.runtime.calls.messages import DRIVER, End, Result, Send, Stored
from anfray.runtime.calls.remarks import Remark
from anfray.runtime.calls.transit import OnDevice, array_bytes
from anfray.runtime.cluster.network import protocol
from anfray.runtime.cluster.network.links import COPIED_BELOW
from anfray.runtime.cluster.roles.library_output import LISTENER
from anfray.runtime.cluster.roles.peer import Peer
from anfray.runtime.layout import window_of
from anfray.runtime.meshes import Endpoint
from anfray.runtime.tally import DeviceTally
from anfray.runtime.turns import Turns
from anfray.vm.program import Segment

_ACTIONS_PER_SYNC = 256  # So that a loop that prints cannot run away from the driver.


class LoadedProgram(NamedTuple):
    device: Device
    segments: dict[int, tuple[Segment, Runner]]
    turns: Turns | None


class DeviceCall:
    """All of its state is under the connections' lock, which is let go while the device works."""

    def __init__(
        self,
        worker: Peer,
        number: int,
        tally: DeviceTally,
        sent: defaultdict[int, list[int]],
        residents: dict[int, Any],
    ) -> None:
        self._worker, self._connections, self._number = worker, worker.connections, number
        self._tally, self._sent, self._residents = tally, sent, residents
        self.by_number: dict[int, Any] = {}
        self.unfinished: deque[int] = deque()
        self._queue: deque[protocol.RunSegment | protocol.Free] = deque()  # A segment stays until it has succeeded.
        self._wanted: defaultdict[int, list[int]] = defaultdict(list)
        self._unwanted: set[int] = set()  # Values sent on a guess, and freed before they came.
        self._watchers: list[protocol.Notify] = []
        self._passed: defaultdict[int, int] = defaultdict(int)
        self._latest_external = 0
        self._remarks_after: Sequence[tuple[int, int]] = ()
        self._actions = 0  # Since the driver last confirmed them.
        self._failed = self._refused = False
        self._end: End | None = None

    def open(self, program: LoadedProgram, opened: protocol.Open, endpoint: Endpoint | None) -> None:
        self._device, self._segments, self._turns = program
        self._opened, self._endpoint = opened, endpoint
        self._context = Context(self._host, opened.depth_limit, sharing=self._turns, endpoint=endpoint)
        self.values = DeviceValues(self._device, self.by_number)
        self._worker.threads.start(self._run)

    def receive(self, peer: int, message: Any) -> None:
        kind = type(message)  # Not `match`, whose class patterns take a microsecond each.
        if kind is protocol.RunSegment:
            self._queue.append(message)
            self.unfinished.append(message.external)
            self._latest_external = message.external
        elif kind is protocol.Free:
            self._queue.append(message)
        elif kind is protocol.Value:
            _, number, contents, is_resident = message
            if number in self._unwanted:
                self._unwanted.remove(number)
            else:
                if type(contents) is np.ndarray:
                    contents = Arrived(contents, resident=number if is_resident else None)
                self.by_number[number] = contents
        elif kind is Send and message.value in self.by_number:
            self._send(message.value, message.peer)
        elif kind is Send:
            self._wanted[message.value].append(message.peer)
        elif kind is protocol.Notify:
            self._watchers.append(message)
            self._notify()
        elif kind is protocol.Passed:
            self._passed[peer] = max(self._passed[peer], message.external)
        elif kind is protocol.Synced:
            self._actions = 0
        elif kind is protocol.Refused:
            self._refused, self._context.cancelled.value = True, 1
        elif kind is End:
            self._end, self._context.cancelled.value = message, 1
        else:
            self.values.receive(message)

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
            with self._connections.lock:
                self._give_up(error)
        else:
            with self._connections.lock:
                self._deliver(number, value, peer)

    def _deliver(self, number: int, value: Any, peer: int) -> None:
        if self._end is not None:  # Nobody waits for it, and it would be counted after the call's last report.
            return
        try:
            self._connections.send(peer, protocol.Value(self._number, number, value, self.values.is_resident(number)))
        except Exception as error:
            self._give_up(error)
        if size := array_bytes(value):
            sent = self._sent[peer]
            sent[0] += 1
            sent[1] += size

    def _give_up(self, error: Exception) -> None:
        self._connections.send(DRIVER, protocol.Trouble(self._number, str(error) or repr(error), is_last=False))

    def _notify(self) -> None:
        # Another device's question may overtake the External that it is about.
        first = self.unfinished[0] if self.unfinished else self._latest_external + 1
        for watcher in [each for each in self._watchers if each.external < first]:
            self._watchers.remove(watcher)
            self._connections.send(watcher.peer, protocol.Passed(self._number, watcher.external))

    def _ready(self) -> bool:
        if self._end is not None:
            return True
        if self._failed or not self._queue:
            return False
        head = self._queue[0]
        if isinstance(head, protocol.Free):
            return True
        for operand in head.operands:
            if type(operand) is int and operand not in self.by_number:
                return False
        return not head.after or not self._segments[head.segment][0].visible or self._have_passed(head.after)

    def _have_passed(self, externals: Sequence[tuple[int, int]]) -> bool:
        return all(self._passed[peer] >= external for peer, external in externals)

    def _run(self) -> None:
        with self._connections.lock:
            while True:
                self._wait_without_turn(self._ready)
                if self._end is not None:
                    break
                if isinstance(head := self._queue[0], protocol.RunSegment):
                    if self._take_turn():
                        self._run_external(head)
                    continue
                self._queue.popleft()
                if self.by_number.pop(head.value, MISSING) is MISSING:
                    self._unwanted.add(head.value)
            self._leave_turn()
            self._worker.faults.pop(self._number, None)
        self._connections.hand_back()
        self._return(self._end)

    def _wait_without_turn(self, ready: Callable[[], bool]) -> None:
        """A peer may be waiting for another call on this device, so a call keeps its turn only while it has work."""
        if not ready():
            self._leave_turn()
            self._connections.wait(ready)

    def _leave_turn(self) -> None:
        if self._turns is not None:
            self._turns.leave()

    def _take_turn(self) -> bool:
        """False if the call has ended meanwhile."""
        if self._turns is None or self._turns.is_held() or self._turns.take_if_free():
            return True
        self._connections.lock.release()
        try:
            return self._turns.take(lambda: self._end)
        finally:
            self._connections.lock.acquire()

    def _run_external(self, message: protocol.RunSegment) -> None:
        _, external, index, operands, first, after = message
        segment, runner = self._segments[index]
        self._remarks_after = () if segment.visible else after
        inputs = [self.by_number[operand] if type(operand) is int else operand[0] for operand in operands]
        self._connections.lock.release()
        if self._turns is not None and self._turns.is_crowded:  # Short segments never poll.
            self._turns.rest()
        began = self._tally.begin()
        try:
            outputs = self._execute(segment, runner, inputs)
        except Exception as error:
            fault = error if isinstance(error, Fault) else Fault(error, segment.location)
            outputs, self._worker.faults[self._number] = None, _without_frames(fault)
        finally:
            self._tally.end(began, (self._opened.program, index) if self._opened.wants_spans else None)
            self._connections.lock.acquire()
        if outputs is None:
            self._failed = True
            self._report_failure(segment, external)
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

    def _report_failure(self, segment: Segment, external: int) -> None:
        failed = protocol.Failed(self._number, external)
        if (team := segment.team) is not None:
            assert self._endpoint is not None
            self._endpoint.stop()
            first, last = (external + team.segments[end] - segment.number for end in (0, -1))
            precedence = team.precedence(segment.target, self._worker.faults[self._number])
            failed = failed._replace(team=(first, last, precedence))
        self._connections.send(self._opened.coordinator, failed)

    def _execute(self, segment: Segment, runner: Runner, inputs: list[Any]) -> Sequence[Any]:
        self._context.host = _ignore if segment.is_muted else self._host
        LISTENER.hear = (_ignore if segment.is_muted else self._remark) if segment.calls_libraries else None
        try:
            outputs = self.values.run(segment, runner, self._context, inputs)
        except Fault:
            if self._actions and not self._refused:  # Or the news of the failure could overtake them.
                self._sync()
            raise
        finally:
            LISTENER.hear = None
        if self._actions:
            self._sync()
        return outputs

    def _remark(self, remark: Remark) -> None:
        """Most library calls say nothing, so only now does it wait for earlier segments. The caller may raise."""
        with self._connections.lock:
            earlier, self._remarks_after = self._remarks_after, ()
            for peer, external in earlier:
                self._connections.send(peer, protocol.Notify(self._number, external, self._worker.me))
            self._wait_without_turn(lambda: self._have_passed(earlier) or self._end is not None)
            self._take_turn()
            self._connections.send(DRIVER, protocol.Remarked(self._number, remark))
            self._actions += 1
        self._sync()

    def _host(self, action: int, values: tuple[Any, ...]) -> None:
        message: protocol.Action | Stored = protocol.Action(self._number, action, values)
        if action in self._opened.stores and self._device.shares_host_memory and not all(map(np.isscalar, values)):
            message = self.values.store(self._number, action, values)
        with self._connections.lock:
            self._connections.send(DRIVER, message)
            self._actions += 1
        # The link reads a large array later, so the program must not go on to write it.
        if self._actions >= _ACTIONS_PER_SYNC or array_bytes(values) >= COPIED_BELOW // 2:
            self._sync()

    def _sync(self) -> None:
        with self._connections.lock:
            self._connections.send(DRIVER, protocol.Sync(self._number))
            self._connections.wait(lambda: not self._actions or self._refused or self._end is not None)
        if self._actions:
            raise CancelledError

    def _return(self, end: End) -> None:
        def send(message: Result | protocol.Trouble) -> None:
            self._forget()  # First, so that the device's totals no longer count this call's memory.
            with self._connections.lock:
                self._connections.send(DRIVER, self._worker.report(), message)

        try:
            copies, self._context.copies = self._context.copies or {}, None
            result = self.values.end(
                end, {action: {at: x[2] for at, x in its.items()} for action, its in copies.items()}
            )
            kept = result.kept or {}
            self._residents.update(
                {key: kept[number] for number, (key, _) in (end.keeps or {}).items() if number in kept}
            )
            send(result._replace(kept={number: window_of(array, 0) for number, array in kept.items()}))
        except Exception as error:
            send(protocol.Trouble(self._number, str(error) or repr(error), is_last=True))

    def _forget(self) -> None:
        self.by_number = {}
        self.values = DeviceValues(self._device, self.by_number)
        self._queue.clear()


def _ignore(*values: Any) -> None:
    """What a muted segment would say, the first of its team says."""


def _without_frames(fault: Fault) -> Fault:
    """A traceback would keep the External's arrays alive."""
    fault.error.__traceback__ = fault.error.__context__ = None
    return Fault(fault.error, fault.location)

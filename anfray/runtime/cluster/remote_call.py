"""One call as the driver sees it: supply the inputs, run the host actions, end it everywhere, gather the results."""

from __future__ import annotations

import pickle
from collections.abc import Sequence
from concurrent.futures import CancelledError
from typing import Any

import numpy as np

from anfray.errors import DeviceError, Fault, Location
from anfray.ir.types import ScalarType
from anfray.ops import Role
from anfray.runtime.arrays import HeldArray, Parameter
from anfray.runtime.cluster import protocol
from anfray.runtime.cluster.actors import Actor, answer
from anfray.runtime.cluster.device_call import read_window
from anfray.runtime.cluster.post import Post, RemoteHolding
from anfray.runtime.cluster.wire import Box, array_bytes, restore
from anfray.runtime.engine import Cancellation, Engine, uses_device_memory
from anfray.runtime.events import HOST, DeviceTotals, Moved, Ran
from anfray.runtime.invocation import Invocation
from anfray.runtime.layout import Array, window_of
from anfray.runtime.transit import Fresh, InputView, Parcel, Staged, is_cupy, pack, rejoin
from anfray.vm.program import Input
from anfray.vm.sunk import Step


class RemoteCall:
    def __init__(
        self, engine: Engine, post: Post, actors: Sequence[Actor], invocation: Invocation, cancellation: Cancellation
    ) -> None:
        self._engine, self._post, self._hub = engine, post, post.hub
        self._invocation, self._program, self._cancellation = invocation, invocation.program, cancellation
        self._coordinator = actors[0]
        self._devices = {actor.peer: actor for actor in actors[1:]}
        self._staged = Staged(invocation.inputs, self._program.inputs, self._usable, engine.emit)
        # Each resident array as it lies now, though another call may move a Parameter meanwhile.
        self._inputs: list[Any] = [
            each._holding if isinstance(each, HeldArray) else each for each in self._staged.inputs
        ]
        self._devices.update({item.actor.peer: item.actor for item in self._inputs if type(item) is RemoteHolding})
        self._holders: dict[int, list[int]] = {}  # For each input that is not a scalar: the devices that were given it.
        self._parcels: dict[int, Parcel] = {}
        self._host_fault: Fault | None = None

    def _usable(self, value: Any, declared: Input) -> bool:
        if is_cupy(value):
            return False
        holding = value._holding
        if holding.keeper is not self._engine:
            return isinstance(value, Parameter) and holding.keeper is None and declared.home is None
        return declared.home in (None, holding.target) and uses_device_memory(self._program, holding.target)

    def run(self, depth_limit: int) -> tuple[Any, ...]:
        self._cancellation.wake = self._hub.wake
        self._check()
        with self._hub.lock:  # Devices rely on calls being opened in the order of their numbers.
            self._number, self._inbox = self._post.open_inbox()
            for peer in self._devices:
                self._hub.send(
                    peer, (protocol.OPEN, self._number, self._program.key, depth_limit, self._coordinator.peer)
                )
        try:
            self._start(depth_limit)
            operands, sources = self._serve()
        except BaseException as error:
            # Writes made before an exception reach the caller. After a cancel or a loss, they would be partial.
            self._end({}, write_back=isinstance(error, Fault))
            raise
        return self._assemble(operands, self._end(sources, write_back=True))

    def _check(self) -> None:
        if self._cancellation.requested():
            raise CancelledError
        for actor in (self._coordinator, *self._devices.values()):
            if actor.lost is not None:
                raise actor.loss()

    def _stopped(self) -> bool:
        lost = self._coordinator.lost or any(actor.lost for actor in self._devices.values())
        return bool(lost) or self._cancellation.requested()

    def _send(self, peer: int, kind: int, *fields: Any) -> None:
        with self._hub.lock:
            self._hub.send(peer, (kind, self._number, *fields))

    def _start(self, depth_limit: int) -> None:
        """Supply at once the inputs whose devices are known. The coordinator asks for the rest as the VM needs them."""
        program = self._program
        peers = {actor.name: peer for peer, actor in self._devices.items()}
        operands: list[Any] = []
        first: dict[int, int] = {}
        homed: dict[int, dict[int, Array]] = {}
        bindings: dict[int, list[Any]] = {}
        for number, (item, declared) in enumerate(zip(self._inputs, program.inputs, strict=True)):
            if isinstance(declared.type, ScalarType) or item is None:
                operands.append([Box(item)])
                continue
            home = None if declared.home is None else peers[str(declared.home)]
            if isinstance(item, np.ndarray) and home is not None:
                homed.setdefault(home, {})[number] = item
                self._holders[number] = [home]
                operands.append(number)
                continue
            operands.append(first.setdefault(id(item), number))
            if operands[-1] == number:
                self._holders[number] = []
            if operands[-1] == number and type(item) is RemoteHolding:
                self._holders[number].append(item.actor.peer)
                bindings.setdefault(item.actor.peer, []).append((protocol.BIND, self._number, number, item.number))
        with self._hub.lock:
            for peer, messages in bindings.items():
                self._hub.send(peer, *messages)
        for peer, arrays in homed.items():
            for parcel in pack(arrays):
                self._parcels[parcel.number] = parcel
                written = any(program.inputs[number].written for number in parcel.windows)
                self._send_array(peer, parcel.number, parcel.block, parcel.windows, written)
        if program.direct:
            for number in first.values():
                self._supply(number, peers[str(program.segments[0].target)])
        arrays_in = [item for item in self._staged.inputs if isinstance(item, np.ndarray | HeldArray)]
        largest = max((item.nbytes for item in arrays_in), default=0)
        self._send(
            self._coordinator.peer, protocol.START, program.key, depth_limit, peers, operands, self._holders, largest
        )

    def _supply(self, number: int, peer: int) -> None:
        if peer in self._holders[number]:
            return
        self._holders[number].append(peer)
        item, actor = self._inputs[number], self._devices[peer]
        if type(item) is RemoteHolding:
            self._send(item.actor.peer, protocol.SEND, number, peer)
        elif isinstance(parameter := self._staged.inputs[number], Parameter):
            assert actor.spec is not None
            self._engine.place(parameter, actor.spec.target, self._program)
            holding = parameter._holding
            if type(holding) is RemoteHolding and holding.actor is actor:
                self._send(peer, protocol.BIND, number, holding.number)
            else:
                self._inputs[number] = item if isinstance(item, np.ndarray) else item.fetch()
                self._send_array(peer, number, self._inputs[number], None, False)
        elif isinstance(item, np.ndarray):
            self._send_array(peer, number, item, None, False)
        else:
            pairs = zip(self._inputs, self._program.inputs, strict=True)
            self._send(peer, protocol.OBJECT, number, Box(item), any(each.written for it, each in pairs if it is item))
            self._count(HOST, actor.name, item)

    def _send_array(self, peer: int, number: int, array: Array, members: Any, written: bool) -> None:
        self._send(peer, protocol.INPUT, number, Box(array), window_of(array), members, written)
        self._count(HOST, self._devices[peer].name, array)

    def _count(self, source: str, destination: str, value: Any) -> None:
        if size := array_bytes(value):
            self._engine.emit(Moved(source, destination, 1, size))

    def _serve(self) -> tuple[list[Any], dict[int, int]]:
        """Until the VM returns: then its outputs, and the device that made each."""
        while True:
            with self._hub.lock:
                self._hub.wait(lambda: self._inbox or self._stopped())
            self._check()
            peer, (kind, _, *fields) = self._inbox.popleft()
            if kind == protocol.SEND:
                self._supply(*fields)
            elif kind == protocol.ACTION:
                self._act(peer, *fields)
            elif kind == protocol.SYNC and self._host_fault is None:
                self._send(peer, protocol.SYNCED)
            elif kind == protocol.RETURNED:
                return fields[0], fields[1]
            elif kind == protocol.RAISED:
                actor = self._devices.get(fields[0], self._coordinator)
                raise self._host_fault or pickle.loads(answer(actor, actor.ask("fault", self._number), self._check))
            elif kind == protocol.TROUBLE:
                raise DeviceError(f"{self._devices[peer].name}: {fields[0]}")

    def _act(self, peer: int, action: int, values: tuple[Any, ...]) -> None:
        self._count(self._devices[peer].name, HOST, values)
        if self._host_fault is None:
            try:
                self._invocation.host(action, values)
            except Exception as error:
                # Its External fails in turn, so that the earlier ones still finish and the later ones do not.
                self._host_fault = Fault(error, self._line_of(action))
                self._send(peer, protocol.REFUSED)

    def _line_of(self, action: int) -> Location:
        statements = (each for segment in self._program.segments for each in segment.unit.statements())
        steps = (each for each in statements if isinstance(each, Step) and each.op.role is Role.HOST)
        return next(step.location for step in steps if step.attrs["action"] == action)

    def _end(self, sources: dict[int, int], write_back: bool) -> dict[int, dict[int, Any]]:
        """Stop the call on every actor and wait until it has. Returns each device's outputs."""
        replies: dict[int, list[Any]] = {}

        def all_replied() -> bool:
            while self._inbox:
                peer, message = self._inbox.popleft()
                if message[0] == protocol.RESULT:
                    replies[peer] = message[2:]
            return all(peer in replies or actor.lost is not None for peer, actor in self._devices.items())

        with self._hub.lock:
            for peer in (*self._devices, self._coordinator.peer):
                wanted = [number for number, source in sources.items() if source == peer]
                self._hub.send(peer, (protocol.END, self._number, wanted, write_back))
            self._hub.wait(all_replied)
            del self._post.inboxes[self._number]
        for peer, (result, _, externals, sent, totals) in replies.items():
            self._account(self._devices[peer], result, externals, sent, totals)
        return self._take_results(replies) if write_back else {}

    def _account(self, actor: Actor, result: Any, externals: int, sent: dict[int, list[int]], totals: Any) -> None:
        emit = self._engine.emit
        emit(Ran(actor.name, externals))
        emit(DeviceTotals(actor.name, actor.peer, totals))
        for peer, (transfers, size) in sent.items():
            emit(Moved(actor.name, self._devices.get(peer, self._coordinator).name, transfers, size))
        for part in result or ():
            for value in part.values():
                self._count(actor.name, HOST, value)

    def _take_results(self, replies: dict[int, list[Any]]) -> dict[int, dict[int, Any]]:
        for peer, actor in self._devices.items():
            if peer not in replies:
                raise actor.loss()
            if replies[peer][1] is not None:
                raise DeviceError(f"{actor.name}: {replies[peer][1]}")
        for (_, written), *_ in replies.values():
            for number, value in written.items():
                if number in self._parcels:
                    self._parcels[number].write_back(value, self._inputs, self._program.inputs)
                else:
                    restore(self._inputs[number], value)
        self._staged.write_back()
        return {peer: reply[0][0] for peer, reply in replies.items()}

    def _assemble(self, operands: list[Any], described: dict[int, dict[int, Any]]) -> tuple[Any, ...]:
        values: dict[int, Any] = {}
        for outputs in described.values():
            fetched: dict[int, Fresh] = {}
            for number, (form, *parts) in outputs.items():
                if form == "fresh":
                    fetched[number] = Fresh(parts[0], read_window(parts[1]))
                elif form == "view":
                    source = self._parcels[parts[0]].block if parts[0] in self._parcels else self._inputs[parts[0]]
                    values[number] = InputView(parts[0], read_window(parts[1])).of(source, self._inputs)
                else:
                    values[number] = self._inputs[parts[0]] if form == "input" else parts[0]
            values.update(rejoin(fetched))
        for number in {operand for operand in operands if type(operand) is int} - values.keys():
            item = self._staged.inputs[number]
            values[number] = item._holding.fetch() if isinstance(item, HeldArray) else item
        return tuple(values[operand] if type(operand) is int else operand[0] for operand in operands)

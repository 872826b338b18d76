"""One attempt at a call, as the driver sees it: start it, serve it, end it everywhere, and gather the results."""

from __future__ import annotations

import pickle
import time
from typing import Any, NamedTuple

from anfray.api.errors import DeviceError, Fault, Location
from anfray.ir.operation import Role
from anfray.runtime.arrays import HeldArray
from anfray.runtime.checkpoints.call import Checkpoints, State
from anfray.runtime.cluster import protocol
from anfray.runtime.cluster.actors import Actor, answer
from anfray.runtime.cluster.backups import Record
from anfray.runtime.cluster.post import Post
from anfray.runtime.cluster.residents import RemoteHolding
from anfray.runtime.cluster.supply import Supply
from anfray.runtime.device_files import DELIVERED
from anfray.runtime.engine import Cancellation
from anfray.runtime.events import HOST, EventBus
from anfray.runtime.host_actions import HostActions
from anfray.runtime.invocation import Invocation
from anfray.runtime.layout import read_window
from anfray.runtime.transit import Fresh, InputView, as_declared, rejoin
from anfray.runtime.wire import Box
from anfray.vm.sunk import Step


class Order(NamedTuple):
    """What all the attempts at a call share."""

    invocation: Invocation
    actions: HostActions
    cancellation: Cancellation
    depth_limit: int
    checkpoints: Checkpoints | None = None


class RemoteCall:
    def __init__(self, audience: EventBus, post: Post, coordinator: Actor, supply: Supply, order: Order) -> None:
        self._audience, self._post, self._hub, self._supply, self._order = audience, post, post.hub, supply, order
        self._program, self._cancellation = order.invocation.program, order.cancellation
        self._coordinator, self._devices = coordinator, supply.devices
        self._host_fault: Fault | None = None

    def run(self) -> tuple[Any, ...]:
        """It raises Lost if an actor is lost, and has then changed nothing but through host actions."""
        self._cancellation.wake = self._hub.wake
        self._check()
        began = time.perf_counter()
        fields = self._program.key, self._order.depth_limit, self._coordinator.peer, self._audience.wants_spans
        with self._hub.lock:  # Devices rely on calls being opened in the order of their numbers.
            self._number, self._inbox = self._post.open_inbox()
            for peer in self._devices:
                self._hub.send(peer, (protocol.OPEN, self._number, *fields))
        try:
            try:
                self._start()
                operands, sources = self._serve()
                self._deliver(operands, sources)
                record = self._supply.record(self._order.depth_limit, time.perf_counter() - began)
            except BaseException as error:
                # Writes made before an exception reach the caller. After a cancel or a loss, they would be partial.
                self._end({}, commit=isinstance(error, Fault))
                raise
            return self._assemble(operands, self._end(sources, commit=True, record=record))
        finally:
            self._supply.roll_back()

    def _check(self) -> None:
        self._cancellation.check()
        for actor in (self._coordinator, *self._devices.values()):
            if actor.lost is not None:
                raise actor.loss()

    def _stopped(self) -> bool:
        lost = self._coordinator.lost or any(actor.lost for actor in self._devices.values())
        return bool(lost) or self._cancellation.requested()

    def _send(self, peer: int, kind: int, *fields: Any) -> None:
        with self._hub.lock:
            self._hub.send(peer, (kind, self._number, *fields))

    def _ask(self, method: str, arguments: dict[int, tuple[Any, ...]]) -> dict[int, Any]:
        """Ask several devices at once about this call, through Ray."""
        self._hub.hand_back()
        pending = {peer: self._devices[peer].ask(method, self._number, *args) for peer, args in arguments.items()}
        return {peer: answer(self._devices[peer], each, self._check) for peer, each in pending.items()}

    def _start(self) -> None:
        supply, checkpoints = self._supply, self._order.checkpoints
        if checkpoints is None:
            self._order.actions.rewind(None)
        state = None if checkpoints is None else checkpoints.latest()
        operands = supply.begin(self._number, {} if state is None else state.written)
        saving = None if checkpoints is None else Box((checkpoints.first_interval, state and self._restore(state)))
        fields = self._program.key, self._order.depth_limit, supply.peers, operands, supply.holders, supply.largest()
        self._send(self._coordinator.peer, protocol.START, *fields, saving)

    def _restore(self, state: State) -> tuple[dict[str, Any], dict[int, int]]:
        """Give the devices their values again. Returns the VM's state, and the peer that has each value."""
        snapshots = {self._supply.peers[name]: snapshot for name, snapshot in state.memories.items()}
        for peer, snapshot in snapshots.items():
            for number in snapshot["needs"]:
                self._supply.supply(number, peer)
        self._ask("restore", {peer: (snapshot,) for peer, snapshot in snapshots.items()})
        return state.machine, {number: peer for peer, snapshot in snapshots.items() for number in snapshot["values"]}

    def _capture(self, machine: dict[str, Any], sources: dict[int, int]) -> State:
        live = {peer: [number for number, source in sources.items() if source == peer] for peer in self._devices}
        parts = self._ask("capture", {peer: (live[peer], self._supply.written_arrays(peer)) for peer in live})
        memories = {self._devices[peer].name: part[0] for peer, part in parts.items() if live[peer] or part[0]["needs"]}
        return State(machine, memories, {n: array for _, written in parts.values() for n, array in written.items()})

    def _serve(self) -> tuple[list[Any], dict[int, int]]:
        """Until the VM returns: then its outputs, and the device that made each."""
        while True:
            with self._hub.lock:
                self._hub.wait(lambda: self._inbox or self._stopped())
            self._check()
            peer, (kind, _, *fields) = self._inbox.popleft()
            if kind == protocol.SEND:
                self._supply.supply(*fields)
            elif kind == protocol.ACTION:
                self._act(peer, *fields)
            elif kind == protocol.SYNC and self._host_fault is None:
                self._send(peer, protocol.SYNCED)
            elif kind == protocol.PAUSED:
                self._save(*fields)
            elif kind == protocol.RETURNED:
                return fields[0], fields[1]
            elif kind == protocol.RAISED:
                actor = self._devices.get(fields[0], self._coordinator)
                raise self._host_fault or pickle.loads(answer(actor, actor.ask("fault", self._number), self._check))
            elif kind == protocol.TROUBLE:
                raise DeviceError(f"{self._devices[peer].name}: {fields[0]}")

    def _save(self, machine: dict[str, Any], sources: dict[int, int]) -> None:
        assert self._order.checkpoints is not None
        interval = self._order.checkpoints.save(lambda: self._capture(machine, sources))
        self._send(self._coordinator.peer, protocol.GO_ON, interval)

    def _act(self, peer: int, action: int, values: tuple[Any, ...]) -> None:
        self._supply.count(self._devices[peer].name, HOST, values)
        if self._host_fault is None:
            try:
                self._order.actions(action, values)
            except Exception as error:
                # Its External fails in turn, so that the earlier ones still finish and the later ones do not.
                self._host_fault = Fault(error, self._line_of(action))
                self._send(peer, protocol.REFUSED)

    def _line_of(self, action: int) -> Location:
        statements = (each for segment in self._program.segments for each in segment.unit.statements())
        steps = (each for each in statements if isinstance(each, Step) and each.op.role is Role.HOST)
        return next(step.location for step in steps if step.attrs["action"] == action)

    def _deliver(self, operands: list[Any], sources: dict[int, int]) -> None:
        """Have devices write the outputs that they were asked to, which then do not come back."""
        for position, (target, write) in (self._order.invocation.deliveries or {}).items():
            number, peer = operands[position], self._supply.peers[str(target)]
            if type(number) is not int:
                continue
            if sources[number] == protocol.DRIVER:  # An input. Unless it is resident, the caller has it anyway.
                if type(self._supply.inputs[number]) is not RemoteHolding:
                    continue
                self._supply.supply(number, peer)
            elif sources[number] != peer:
                self._send(sources[number], protocol.SEND, number, peer)
            self._ask("write_value", {peer: (number, write)})
            operands[position] = [DELIVERED]
            if number not in [operand for operand in operands if type(operand) is int]:
                del sources[number]

    def _end(self, sources: dict[int, int], commit: bool, record: Record | None = None) -> dict[int, dict[int, Any]]:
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
                copied = self._supply.written_residents(peer) if record is None and not self._supply.last_use else []
                self._hub.send(peer, (protocol.END, self._number, wanted, commit, copied))
            self._hub.wait(all_replied)
            del self._post.inboxes[self._number]
        return self._commit(replies, record) if commit else {}

    def _commit(self, replies: dict[int, list[Any]], record: Record | None) -> dict[int, dict[int, Any]]:
        returned: dict[int, Any] = {}
        for peer, actor in self._devices.items():
            if peer not in replies:
                raise actor.loss()
            result, problem = replies[peer]
            if problem is not None:
                raise DeviceError(f"{actor.name}: {problem}")
            outputs, written, backups = result
            for value in (*outputs.values(), *written.values()):
                self._supply.count(actor.name, HOST, value)
            returned |= written | backups
        self._supply.commit(returned, record)
        return {peer: result[0] for peer, (result, _) in replies.items()}

    def _assemble(self, operands: list[Any], described: dict[int, dict[int, Any]]) -> tuple[Any, ...]:
        inputs, parcels = self._supply.inputs, self._supply.parcels
        values: dict[int, Any] = {}
        for outputs in described.values():
            fetched: dict[int, Fresh] = {}
            for number, (form, *parts) in outputs.items():
                if form == "fresh":
                    fetched[number] = Fresh(parts[0], read_window(parts[1]))
                elif form == "view":
                    source = parcels[parts[0]].block if parts[0] in parcels else inputs[parts[0]]
                    values[number] = InputView(parts[0], read_window(parts[1])).of(source, inputs)
                else:
                    values[number] = inputs[parts[0]] if form == "input" else parts[0]
            values.update(rejoin(fetched))
        for number in {operand for operand in operands if type(operand) is int} - values.keys():
            item = self._supply.staged.inputs[number]
            values[number] = item._holding.fetch() if isinstance(item, HeldArray) else item
        results = [values[operand] if type(operand) is int else operand[0] for operand in operands]
        return as_declared(results, self._program.outputs)

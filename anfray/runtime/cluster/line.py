"""One attempt's messages between the driver and the actors, and the backups of the resident arrays that it writes."""

from __future__ import annotations

import pickle
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any
from weakref import WeakKeyDictionary

from anfray.api.errors import DeviceError, Fault, Location
from anfray.api.targets import Target
from anfray.boundary.reconstruct import Invoke, everything_in
from anfray.ir.operation import Role
from anfray.ops.exchange import PeerStopped
from anfray.runtime.arrays import HeldArray, Holding
from anfray.runtime.calls.messages import End, Request, Result, Returned, Send, Start, Stored
from anfray.runtime.calls.transit import array_bytes
from anfray.runtime.calls.transport import Driver, Line, Order, Residence, Transport, uses_device_memory
from anfray.runtime.cluster.actors import Actor, Lost, answer
from anfray.runtime.cluster.backups import Backup, Copy, Outcome, Record, record_call
from anfray.runtime.cluster.network.protocol import Action, Open, Raised, Refused, Remarked, Sync, Synced, Trouble
from anfray.runtime.cluster.remote_arrays import RemoteArray
from anfray.runtime.cluster.residents import RemoteHolding, Residents
from anfray.runtime.cluster.teams import LentMesh, Teams
from anfray.runtime.events import HOST, Moved
from anfray.runtime.invocation import Invocation
from anfray.runtime.layout import read_window
from anfray.vm.program import Program
from anfray.vm.sunk import Step

_STORES: WeakKeyDictionary[Program, list[int]] = WeakKeyDictionary()


def _stores(invocation: Invocation) -> list[int]:
    """The actions that only put values in the caller's objects. Any other reads its values, so it needs copies."""
    if invocation.reconstructions is None:
        return []
    if invocation.program not in _STORES:
        actions = enumerate(invocation.reconstructions.actions)
        _STORES[invocation.program] = [n for n, each in actions if Invoke not in map(type, everything_in(each))]
    return _STORES[invocation.program]


class RayLine(Line):
    def __init__(
        self, transport: Transport, residents: Residents, teams: Teams, actors: Sequence[Actor], order: Order
    ) -> None:
        """The coordinator is the first of `actors`."""
        self._transport, self._router, self._residents, self._order = transport, residents.router, residents, order
        self._connections, self._program = residents.router.connections, order.invocation.program
        self._coordinator, self._devices = actors[0], {actor.peer: actor for actor in actors[1:]}
        self._written: dict[int, RemoteHolding] = {}  # Those that need a new backup.
        self._teams, self._admission = teams, ExitStack()
        self._mesh = LentMesh(0)
        self.keeps, self.kept = {}, {}
        self._host_error: Exception | None = None
        self._host_line: Location | None = None  # Without it, the device knows the line.

    def can_use(self, value: Any, home: Target | None) -> bool:
        target = value._holding.target if isinstance(value, HeldArray) else None
        return target is not None and home in (None, target) and uses_device_memory(self._program, target)

    def open(self, inputs: list[Any]) -> None:
        self._inputs, order = inputs, self._order
        self._placed = self._residents.locate([x for x in inputs if type(x) is RemoteHolding], order.cancellation)
        self._devices |= {each.peer: each.actor for each in self._placed.values()}
        self.names = {peer: actor.name for peer, actor in self._devices.items()}
        self.peers = {name: peer for peer, name in self.names.items()}
        self.targets = {peer: actor.spec.target for peer, actor in self._devices.items() if actor.spec}
        order.cancellation.wake = self._connections.wake
        self._check()
        if self._program.mesh:
            members = [self._devices[self.peers[str(target)]] for target in self._program.mesh]
            self._mesh = self._admission.enter_context(self._teams.admitted(members, order.cancellation))
        self._began = time.perf_counter()
        fields = self._program.key, order.depth_limit, self._coordinator.peer, self._transport.emit.wants_spans
        stores = _stores(order.invocation)
        with self._connections.lock:  # Devices rely on calls being opened in the order of their numbers.
            self.call, self._inbox = self._router.open_inbox()
            for peer in self._devices:
                self._connections.send(peer, Open(self.call, *fields, stores, self._mesh.number))

    def residence(self, item: Any) -> Residence | None:
        if type(item) is not RemoteHolding:
            return None
        if item not in self._placed and item.intact and (placement := item.placement) is not None:
            self._placed[item] = placement  # A Parameter that has just been placed.
        return self._placed.get(item)

    def will_write(self, number: int, holding: Holding) -> None:
        if type(holding) is RemoteHolding and holding.backup is not None:
            self._written[number] = holding

    def _check(self) -> None:
        self._order.cancellation.check()
        for actor in (self._coordinator, *self._devices.values()):
            if actor.lost is not None:
                raise actor.loss()

    def _stopped(self) -> bool:
        lost = self._coordinator.lost or any(actor.lost for actor in self._devices.values())
        return bool(lost) or self._order.cancellation.requested()

    def send(self, peer: int, *messages: Any) -> None:
        with self._connections.lock:
            self._connections.send(peer, *messages)

    def ask(self, requests: Mapping[int, Request]) -> None:
        self._connections.hand_back()
        pending = {peer: self._devices[peer].ask("answer", request) for peer, request in requests.items()}
        for peer, each in pending.items():
            answer(self._devices[peer], each, self._check)

    def run(self, start: Start, driver: Driver) -> Returned:
        arrays = (each for each in self._order.invocation.inputs if hasattr(each, "nbytes") and each.ndim)
        self.send(self._coordinator.peer, start._replace(largest_input=max((x.nbytes for x in arrays), default=0)))
        while True:
            with self._connections.lock:
                self._connections.wait(lambda: self._inbox or self._stopped())
            self._check()
            peer, message = self._inbox.popleft()
            match message:
                case Returned():
                    return message
                case Send(_, number, user):
                    driver.supply(number, user, self.targets[user])
                case Action():
                    self._act(peer, message.action, message.values, message.values)
                case Stored():
                    self._act(peer, message.action, driver.read(message), message.arrays)
                case Remarked():
                    self._perform(peer, self._order.actions.remarks, message.remark)
                case Sync() if self._host_error is None:
                    self.send(peer, Synced(self.call))
                case Raised():
                    actor = self._devices.get(message.peer, self._coordinator)
                    raise self._fault(actor)
                case Trouble():
                    raise DeviceError(f"{self.names[peer]}: {message.problem}")

    def _act(self, peer: int, action: int, values: tuple[Any, ...], moved: Any) -> None:
        if size := array_bytes(moved):
            self._transport.emit(Moved(self.names[peer], HOST, 1, size))
        if self._perform(peer, self._order.actions, action, values):
            self._host_line = self._line_of(action)

    def _perform(self, peer: int, action: Callable[..., None], *args: Any) -> bool:
        """Whether it has raised."""
        if self._host_error is None:
            try:
                action(*args)
            except Exception as error:
                # Its segment fails in turn, so that the earlier ones still finish and the later ones do not.
                self._host_error = error
                self.send(peer, Refused(self.call))
                return True
        return False

    def _fault(self, actor: Actor) -> Fault:
        if self._host_error is not None and self._host_line is not None:
            return Fault(self._host_error, self._host_line)
        fault: Fault = pickle.loads(answer(actor, actor.ask("fault", self.call), self._check))
        if isinstance(fault.error, PeerStopped) and self._host_error is None:
            raise Lost(f"a channel between {actor.name} and another device broke")
        return fault if self._host_error is None else Fault(self._host_error, fault.location)

    def _line_of(self, action: int) -> Location:
        statements = (each for segment in self._program.segments for each in segment.unit.statements())
        steps = (each for each in statements if isinstance(each, Step) and each.op.role is Role.HOST)
        return next(step.location for step in steps if step.attrs["action"] == action)

    def end(self, outputs: Mapping[int, int] | None, commit: bool) -> dict[int, Result]:
        last_use, record = self._order.invocation.last_use, None
        try:
            try:
                record = None if outputs is None else self._record()
            finally:
                with self._admission:
                    keeps = {
                        number: RemoteArray(self._router, self._devices[x.peer]) for number, x in self.keeps.items()
                    }
                    replies = self._stop(outputs, commit, keeps, wants_backups=record is None and not last_use)
                    self._mesh.is_empty = outputs is not None
            if not commit:
                return {}
            for peer, actor in self._devices.items():
                if not isinstance(reply := replies.get(peer), Result):
                    raise actor.loss() if reply is None else DeviceError(f"{actor.name}: {reply.problem}")
            self._adopt(keeps, replies)
            written, self._written = self._written, {}
            for number, holding in written.items():
                placed = self._placed[holding]
                backup: Backup | None = Outcome(record, number) if record else None
                if not (backup or last_use):
                    backup = Copy(replies[placed.peer].backups[number])
                self._residents.update(holding, backup, placed)
            return replies
        finally:
            for holding in self._written.values():  # They were not committed, so they go back to their backups.
                self._residents.update(holding, holding.backup, None)
            self._placed.clear()

    def _adopt(self, placements: Mapping[int, RemoteArray], replies: Mapping[int, Result]) -> None:
        """Nothing is committed until they all have backups, so a device that is lost now costs only this attempt."""
        shards = []
        for number, (peer, target, _, is_shard) in self.keeps.items():
            if (fields := (replies[peer].kept or {}).get(number)) is not None:
                backup = None if is_shard else Copy(replies[peer].backups[number])
                holding = self._residents.adopt(target, read_window(fields), placements[number], backup)
                self.kept[number] = holding.form, holding
                shards += [holding] * is_shard
        if shards:
            self._residents.back_up_shards(shards, self._program.mesh)

    def _record(self) -> Record | None:
        """For a call that has returned: what can stand in for copies of the resident arrays that it wrote."""
        # A checkpoint knows its inputs by their contents.
        if not self._written or self._order.invocation.last_use or self._transport.setup.checkpoints is not None:
            return None
        inputs = [item.held() if type(item) is RemoteHolding else item for item in self._inputs]
        written, seconds = {number: inputs[number] for number in self._written}, time.perf_counter() - self._began
        return record_call(self._program, inputs, written, self._order.depth_limit, seconds)

    def _stop(
        self,
        outputs: Mapping[int, int] | None,
        commit: bool,
        placements: Mapping[int, RemoteArray],
        wants_backups: bool,
    ) -> dict[int, Any]:
        """The last message of each device that is not lost."""
        replies: dict[int, Any] = {}

        def all_replied() -> bool:
            while self._inbox:
                peer, message = self._inbox.popleft()
                if isinstance(message, Result) or (isinstance(message, Trouble) and message.is_last):
                    replies[peer] = message
            return all(peer in replies or actor.lost is not None for peer, actor in self._devices.items())

        with self._connections.lock:
            for peer in (*self._devices, self._coordinator.peer):
                wanted = [number for number, source in (outputs or {}).items() if source == peer]
                backups = [n for n, each in self._written.items() if wants_backups and self._placed[each].peer == peer]
                own = {number: each for number, each in self.keeps.items() if each.peer == peer}
                backups += [number for number, each in own.items() if not each.is_shard]
                keeps = {number: (placements[number].key, each.order) for number, each in own.items()}
                self._connections.send(peer, End(self.call, wanted, commit, backups, outputs is None, keeps))
            self._connections.wait(all_replied)
            del self._router.inboxes[self.call]
        return replies

"""The inputs of one attempt at a call: getting them to the devices, and taking back what was written.

Nothing of the caller's changes before `commit`, so an attempt that loses an actor can be dropped and made again.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from anfray.ir.types import ScalarType
from anfray.runtime.arrays import HeldArray, Parameter
from anfray.runtime.cluster import protocol
from anfray.runtime.cluster.actors import Actor
from anfray.runtime.cluster.backups import Copy, Outcome, Record, record_call
from anfray.runtime.cluster.post import Post
from anfray.runtime.cluster.residents import RemoteHolding, Residence, Residents
from anfray.runtime.engine import Cancellation, Engine, uses_device_memory
from anfray.runtime.events import HOST, Moved
from anfray.runtime.invocation import Invocation
from anfray.runtime.layout import Array, dense, dense_copy, order_of, window_of
from anfray.runtime.transit import Parcel, Staged, is_cupy, pack
from anfray.runtime.wire import Box, array_bytes, restore
from anfray.vm.program import Input


class Supply:
    def __init__(
        self,
        engine: Engine,
        post: Post,
        residents: Residents,
        devices: Sequence[Actor],
        invocation: Invocation,
        cancellation: Cancellation,
    ) -> None:
        self._engine, self._hub, self._residents = engine, post.hub, residents
        self._program, self.last_use = invocation.program, invocation.last_use
        self.staged = Staged(invocation.inputs, self._program.inputs, self._usable, engine.emit)
        # Each resident array as it lies now, though another call may move a Parameter meanwhile.
        self.inputs: list[Any] = [each._holding if isinstance(each, HeldArray) else each for each in self.staged.inputs]
        self._placed = residents.locate([item for item in self.inputs if type(item) is RemoteHolding], cancellation)
        self.devices = {actor.peer: actor for actor in (*devices, *(each.actor for each in self._placed.values()))}
        self.peers = {actor.name: peer for peer, actor in self.devices.items()}
        self.holders: dict[int, list[int]] = {}  # For each input that is not a scalar: the devices that were given it.
        self.parcels: dict[int, Parcel] = {}
        self._first: dict[int, int] = {}  # By id, the first number of an input that may be given twice.
        self._written: dict[int, RemoteHolding] = {}  # Those that need a new backup.
        self._resumed: dict[int, Array] = {}  # Parcels as a checkpoint has them.

    def _usable(self, value: Any, declared: Input) -> bool:
        if is_cupy(value):
            return False
        holding = value._holding
        if holding.keeper is not self._engine:
            return isinstance(value, Parameter) and holding.keeper is None and declared.home is None
        return declared.home in (None, holding.target) and uses_device_memory(self._program, holding.target)

    def _send(self, peer: int, kind: int, *fields: Any) -> None:
        with self._hub.lock:
            self._hub.send(peer, (kind, self._call, *fields))

    def begin(self, call: int, saved: Mapping[int, Array]) -> list[Any]:
        """Send the inputs whose devices are known, the written ones as `saved` has them. Returns the VM's operands."""
        self._call = call
        operands: list[Any] = []
        homed: dict[int, dict[int, Array]] = {}
        bindings: dict[int, list[Any]] = {}
        for number, (item, declared) in enumerate(zip(self.inputs, self._program.inputs, strict=True)):
            if isinstance(declared.type, ScalarType) or item is None:
                operands.append([Box(item)])
                continue
            if isinstance(item, np.ndarray) and declared.home is not None:
                self.holders[number] = [self.peers[str(declared.home)]]
                homed.setdefault(self.holders[number][0], {})[number] = item
                operands.append(number)
                continue
            operands.append(first := self._first.setdefault(id(item), number))
            holders = self.holders.setdefault(first, [])
            if type(item) is RemoteHolding:
                placement = self._placed[item]
                if declared.written and item.backup is not None:
                    self._written[first] = item
                if first == number:
                    holders.append(placement.actor.peer)
                    bindings.setdefault(holders[0], []).append((protocol.BIND, call, number, placement.number))
        for number, holding in self._written.items():
            if number in saved:
                self._placed[holding].store(dense(saved[number], order_of(holding.form)))
        with self._hub.lock:
            for peer, messages in bindings.items():
                self._hub.send(peer, *messages)
        for peer, arrays in homed.items():
            for parcel in pack(arrays):
                self._send_parcel(peer, parcel, saved)
        if self._program.direct:
            for number in self._first.values():
                self.supply(number, self.peers[str(self._program.segments[0].target)])
        return operands

    def _send_parcel(self, peer: int, parcel: Parcel, saved: Mapping[int, Array]) -> None:
        self.parcels[parcel.number], block = parcel, parcel.block
        written = [number for number in parcel.windows if self._program.inputs[number].written]
        if saved and written and block.size:
            block = self._resumed[parcel.number] = dense_copy(block)
            for number in written:
                parcel.windows[number].over(block)[...] = saved[number]
        self._send(
            peer, protocol.INPUT, parcel.number, Box(block), window_of(parcel.block), parcel.windows, bool(written)
        )
        self.count(HOST, self.devices[peer].name, block)

    def supply(self, number: int, peer: int) -> None:
        if peer in self.holders[number]:
            return
        self.holders[number].append(peer)
        item, actor = self.inputs[number], self.devices[peer]
        if type(item) is RemoteHolding:
            self._send(self._placed[item].actor.peer, protocol.SEND, number, peer)
        elif isinstance(parameter := self.staged.inputs[number], Parameter):
            if (placement := self._place(parameter, actor)) is not None:
                self._send(peer, protocol.BIND, number, placement.number)
            else:
                self.inputs[number] = item if isinstance(item, np.ndarray) else item.fetch()
                self._send_array(peer, number, self.inputs[number])
        elif isinstance(item, np.ndarray):
            self._send_array(peer, number, item)
        else:
            pairs = zip(self.inputs, self._program.inputs, strict=True)
            self._send(peer, protocol.OBJECT, number, Box(item), any(each.written for it, each in pairs if it is item))
            self.count(HOST, actor.name, item)

    def _place(self, parameter: Parameter, actor: Actor) -> Residence | None:
        """A Parameter goes where it is first used, unless another device has it by now."""
        assert actor.spec is not None
        self._engine.place(parameter, actor.spec.target, self._program)
        holding = parameter._holding
        if (
            type(holding) is not RemoteHolding
            or (placement := holding.placement) is None
            or placement.actor is not actor
        ):
            return None
        self._placed[holding] = placement
        return placement

    def _send_array(self, peer: int, number: int, array: Array) -> None:
        self._send(peer, protocol.INPUT, number, Box(array), window_of(array), None, False)
        self.count(HOST, self.devices[peer].name, array)

    def count(self, source: str, destination: str, value: Any) -> None:
        if size := array_bytes(value):
            self._engine.emit(Moved(source, destination, 1, size))

    def largest(self) -> int:
        return max((item.nbytes for item in self.staged.inputs if isinstance(item, np.ndarray | HeldArray)), default=0)

    def written_residents(self, peer: int) -> list[int]:
        return [number for number in self._written if self.holders[number][0] == peer]

    def written_arrays(self, peer: int) -> list[int]:
        members = (number for parcel in self.parcels.values() for number in parcel.windows)
        given = [n for n in members if self._program.inputs[n].written and self.holders[n][0] == peer]
        return given + self.written_residents(peer)

    def record(self, depth_limit: int, seconds: float) -> Record | None:
        """For a call that has returned: what can stand in for copies of the resident arrays that it wrote."""
        # A checkpoint knows its inputs by their contents.
        if not self._written or self.last_use or self._engine.checkpoints is not None:
            return None
        inputs = [item.held() if type(item) is RemoteHolding else item for item in self.inputs]
        return record_call(self._program, inputs, {n: inputs[n] for n in self._written}, depth_limit, seconds)

    def commit(self, returned: Mapping[int, Any], record: Record | None) -> None:
        """`returned` has the written parcels and objects, and unless there is a record, resident arrays."""
        written, self._written = self._written, {}
        for number, holding in written.items():
            backup = None if self.last_use else Copy(returned[number]) if record is None else Outcome(record, number)
            self._residents.update(holding, backup, self._placed[holding])
        for number, value in {**self._resumed, **returned}.items():
            if number in self.parcels:
                self.parcels[number].write_back(value, self.inputs, self._program.inputs)
            elif number not in written:
                restore(self.inputs[number], value)
        self.staged.write_back()

    def roll_back(self) -> None:
        """Unless they were committed, the resident arrays that it may have written go back to their backups."""
        for holding in self._written.values():
            self._residents.update(holding, holding.backup, None)
        self._placed.clear()

"""The inputs of one attempt at a call: getting them to the devices, and taking back what was written.

An input that is sent does not change before `commit`, so an attempt that loses a device can be made again.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np

from anfray.api.targets import Target
from anfray.ir.types import ArrayType, ObjectType, ScalarType
from anfray.runtime.arrays import HeldArray, Holding, Parameter
from anfray.runtime.calls.loan import Loan, Shipment
from anfray.runtime.calls.messages import Bind, GiveArray, GiveObject, GiveObjects, PeerId, Send
from anfray.runtime.calls.transit import Parcel, array_bytes
from anfray.runtime.calls.transport import Keep, Line, Order, Residence, Transport
from anfray.runtime.events import HOST, Moved
from anfray.runtime.layout import Array, window_of
from anfray.vm.program import Input

Place: TypeAlias = Callable[[Parameter, Target], None]


class CallInputs:
    def __init__(self, transport: Transport, line: Line, order: Order, place: Place) -> None:
        self._transport, self._line, self._place = transport, line, place
        self._declared = order.invocation.program.inputs
        self.loan = order.loan = order.loan or Loan(
            order.invocation.inputs, self._declared, self._usable, transport.emit
        )
        # Each resident array as it lies now, though another call may move a Parameter meanwhile.
        self.items: dict[int, Any] = {
            n: x._holding if isinstance(x, HeldArray) else x for n, x in enumerate(self.loan.inputs)
        }
        self.holders: dict[int, list[PeerId]] = {}  # For each input that is not a scalar: the peers that have it.
        self.parcels: dict[int, Parcel] = {}
        self.bound: set[int] = set()  # Those that a peer had already.
        self._outbox: defaultdict[PeerId, list[Any]] = defaultdict(list)  # A peer's messages go in one frame.

    def _usable(self, value: Any, declared: Input) -> bool:
        if isinstance(value, HeldArray) and value._holding.keeper is not self._transport:
            is_free_to_move = isinstance(value, Parameter) and value._holding.keeper is None
            return is_free_to_move and declared.home is None and value._shared_memory() is None
        return self._line.can_use(value, declared.home)

    def begin(self) -> list[Any]:
        """Give out the inputs whose devices are known. Returns the operands."""
        line = self._line
        operands: list[Any] = []
        numbers: dict[int, int] = {}
        abroad: defaultdict[Target, dict[int, Any]] = defaultdict(dict)
        for number, declared in enumerate(self._declared):
            if (item := self.items[number]) is None or isinstance(declared.type, ScalarType):
                operands.append([item])
                continue
            is_object = isinstance(declared.type, ObjectType)
            is_callers = is_object or isinstance(item, np.ndarray)
            if declared.home is not None and is_callers and (home := line.peers[str(declared.home)]) is not line.host:
                self.holders[number] = [home]
                abroad[declared.home][number] = item
                operands.append(number)
                continue
            key = id(item) if declared.padding is None else number  # It may be given twice. A shard is copied for each.
            operands.append(first := numbers.setdefault(key, number))
            self.holders.setdefault(first, [])
        for number in numbers.values():
            is_object = isinstance(self._declared[number].type, ObjectType)
            if (peer := self._give_in_place(number, is_object)) is not None:
                self.holders[number].append(peer)
        for target, inputs in abroad.items():
            self._ship(line.peers[str(target)], self.loan.shipment(target, inputs))
        while self._outbox:
            peer, messages = self._outbox.popitem()
            line.send(peer, *messages)
        return operands

    def _give_in_place(self, number: int, is_object: bool) -> PeerId:
        """The peer that can use it where it lies, if there is one."""
        line, item, is_written = self._line, self.items[number], number in self.loan.written
        if is_object and line.host is not None:
            self._outbox[line.host].append(GiveObject(line.call, number, item, is_written))
            return line.host
        if (residence := line.residence(item)) is None:
            return None
        if isinstance(item, Holding) and number >= 0 and (declared := self._declared[number]).padding is not None:
            assert declared.home is not None and isinstance(declared.type, ArrayType)
            if is_written:
                line.keeps[number] = Keep(residence.peer, declared.home, declared.type.order, is_shard=True)
            self._outbox[residence.peer].append(self._bind(number, residence, item)._replace(padding=declared.padding))
            return residence.peer
        if is_written and isinstance(item, Holding):
            line.will_write(number, item)
        self._outbox[residence.peer].append(self._bind(number, residence, item))
        return residence.peer

    def _bind(self, number: int, residence: Residence, item: Any) -> Bind:
        self.bound.add(number)
        return Bind(self._line.call, number, residence.key, isinstance(item, Holding))

    def _ship(self, peer: PeerId, shipment: Shipment) -> None:
        inventory, parcels = shipment
        self.items |= inventory.items
        self._outbox[peer] += [self._give_parcel(peer, parcel) for parcel in parcels]
        if inventory.objects:
            arrays = {number: inventory.items[number].flags.writeable for number in inventory.held_arrays}
            self._outbox[peer].append(
                GiveObjects(self._line.call, inventory.objects, arrays, inventory.written_objects)
            )

    def _give_parcel(self, peer: PeerId, parcel: Parcel) -> GiveArray:
        self.parcels[parcel.number] = parcel
        block = parcel.block if parcel.before is None else parcel.before
        self.count(HOST, self._line.names[peer], block)
        original = window_of(parcel.block)
        return GiveArray(self._line.call, parcel.number, block, original, parcel.windows, bool(parcel.written))

    def supply(self, number: int, peer: PeerId, target: Target) -> None:
        line, item, holders = self._line, self.items[number], self.holders[number]
        if peer in holders:
            return
        if isinstance(item, Holding) and item.keeper is None:
            # A Parameter goes where it is first used, unless another device has it by now.
            self._place(parameter := self.loan.inputs[number], target)
            if (residence := line.residence(parameter._holding)) is not None and residence.peer == peer:
                holders.append(peer)
                line.send(peer, self._bind(number, residence, item))
                return
            item = self.items[number] = item.fetch()
        holders.append(peer)
        if isinstance(item, np.ndarray):
            line.send(peer, GiveArray(line.call, number, item, window_of(item), None, False))
        elif number in self.bound:
            line.send(holders[0], Send(line.call, number, peer))
        else:
            line.send(peer, GiveObject(line.call, number, item, False))
        self.count(HOST, line.names[peer], item)

    def count(self, source: str, destination: str, value: Any) -> None:
        if source != destination and (size := array_bytes(value)):
            self._transport.emit(Moved(source, destination, 1, size))

    def is_callers(self, value: Any) -> bool:
        """Whether it is an input, a view of one, or inside one."""
        arrays = (item for item in self.items.values() if isinstance(item, np.ndarray))
        is_view = isinstance(value, np.ndarray) and any(np.may_share_memory(value, array) for array in arrays)
        return is_view or isinstance(value, HeldArray) or any(value is item for item in self.items.values())

    def commit(self, returned: Mapping[int, Array]) -> None:
        """`returned` has the written parcels."""
        for number, block in returned.items():
            self.parcels[number].write_back(block, self.items)
        self.loan.give_back_staged()

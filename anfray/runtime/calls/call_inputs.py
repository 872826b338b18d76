"""The inputs of one attempt at a call: getting them to the devices, and taking back what was written.

An input that is sent does not change before `commit`, so an attempt that loses a device can be made again.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np

from anfray.api.targets import Target
from anfray.ir.types import ObjectType, ScalarType
from anfray.runtime.arrays import HeldArray, Holding, Parameter
from anfray.runtime.calls.messages import Bind, GiveArray, GiveObject, PeerId, Send
from anfray.runtime.calls.transit import Parcel, Staged, array_bytes, pack, restore
from anfray.runtime.calls.transport import Line, Residence, Transport
from anfray.runtime.events import HOST, Moved
from anfray.runtime.invocation import Invocation
from anfray.runtime.layout import Array, dense, dense_copy, order_of, window_of
from anfray.vm.program import Input

Place: TypeAlias = Callable[[Parameter, Target], None]


class CallInputs:
    def __init__(self, transport: Transport, line: Line, invocation: Invocation, place: Place) -> None:
        self._transport, self._line, self._place = transport, line, place
        self._declared = invocation.program.inputs
        self.staged = Staged(invocation.inputs, self._declared, self._usable, transport.emit)
        # Each resident array as it lies now, though another call may move a Parameter meanwhile.
        self.items: list[Any] = [each._holding if isinstance(each, HeldArray) else each for each in self.staged.inputs]
        self.holders: dict[int, list[PeerId]] = {}  # For each input that is not a scalar: the peers that have it.
        self.parcels: dict[int, Parcel] = {}
        self.bound: set[int] = set()  # Those that a peer had already.
        self._written_in_place: set[int] = set()
        self._resumed: dict[int, Array] = {}  # Parcels as a checkpoint has them.

    def _usable(self, value: Any, declared: Input) -> bool:
        if isinstance(value, HeldArray) and value._holding.keeper is not self._transport:
            return isinstance(value, Parameter) and value._holding.keeper is None and declared.home is None
        return self._line.can_use(value, declared.home)

    def begin(self, saved: Mapping[int, Array]) -> list[Any]:
        """Give out the inputs whose devices are known, the written ones as `saved` has them. Returns the operands."""
        line = self._line
        operands: list[Any] = []
        numbers: dict[int, int] = {}
        homed: dict[PeerId, dict[int, Array]] = {}
        bindings: dict[PeerId, list[Any]] = {}
        for number, (item, declared) in enumerate(zip(self.items, self._declared, strict=True)):
            if item is None or isinstance(declared.type, ScalarType):
                operands.append([item])
                continue
            home = line.host if declared.home is None else line.peers[str(declared.home)]
            if home is not line.host and isinstance(item, np.ndarray):
                self.holders[number] = [home]
                homed.setdefault(home, {})[number] = item
                operands.append(number)
                continue
            operands.append(first := numbers.setdefault(id(item), number))  # It may be given twice.
            holders = self.holders.setdefault(first, [])
            if line.host is not None and isinstance(declared.type, ObjectType):
                holders.append(line.host)
                bindings.setdefault(line.host, []).append(GiveObject(line.call, first, item, declared.written))
            elif (residence := line.residence(item)) is not None:
                if declared.written:
                    self._written_in_place.add(first)
                    if isinstance(item, Holding):
                        line.will_write(first, item)
                if first == number:
                    if number in saved:
                        residence.store(dense(saved[number], order_of(getattr(item, "form", saved[number]))))
                    bindings.setdefault(residence.peer, []).append(self._bind(number, residence, item))
        for peer, messages in bindings.items():
            line.send(peer, *messages)
        for peer, arrays in homed.items():
            for parcel in pack(arrays):
                self._send_parcel(peer, parcel, saved)
        return operands

    def _bind(self, number: int, residence: Residence, item: Any) -> Bind:
        self.holders[number].append(residence.peer)
        self.bound.add(number)
        return Bind(self._line.call, number, residence.key, isinstance(item, Holding))

    def _send_parcel(self, peer: PeerId, parcel: Parcel, saved: Mapping[int, Array]) -> None:
        self.parcels[parcel.number], block = parcel, parcel.block
        written = [number for number in parcel.windows if self._declared[number].written]
        if saved and written and block.size:
            block = self._resumed[parcel.number] = dense_copy(block)
            for number in written:
                parcel.windows[number].over(block)[...] = saved[number]
        original = window_of(parcel.block)
        self._line.send(peer, GiveArray(self._line.call, parcel.number, block, original, parcel.windows, bool(written)))
        self.count(HOST, self._line.names[peer], block)

    def supply(self, number: int, peer: PeerId, target: Target) -> None:
        line, item, holders = self._line, self.items[number], self.holders[number]
        if peer in holders:
            return
        if isinstance(item, Holding) and item.keeper is None:
            # A Parameter goes where it is first used, unless another device has it by now.
            self._place(parameter := self.staged.inputs[number], target)
            if (residence := line.residence(parameter._holding)) is not None and residence.peer == peer:
                line.send(peer, self._bind(number, residence, item))
                return
            item = self.items[number] = item.fetch()
        holders.append(peer)
        if isinstance(item, np.ndarray):
            line.send(peer, GiveArray(line.call, number, item, window_of(item), None, False))
        elif number in self.bound:
            line.send(holders[0], Send(line.call, number, peer))
        else:
            written = any(each.written for other, each in zip(self.items, self._declared, strict=True) if other is item)
            line.send(peer, GiveObject(line.call, number, item, written))
        self.count(HOST, line.names[peer], item)

    def count(self, source: str, destination: str, value: Any) -> None:
        if source != destination and (size := array_bytes(value)):
            self._transport.emit(Moved(source, destination, 1, size))

    def written_arrays(self, peer: PeerId) -> list[int]:
        sent = (n for parcel in self.parcels.values() for n in parcel.windows if self._declared[n].written)
        return [number for number in (*sent, *self._written_in_place) if self.holders[number][0] == peer]

    def commit(self, returned: Mapping[int, Any]) -> None:
        """`returned` has the written parcels and objects."""
        for number, value in {**self._resumed, **returned}.items():
            if number in self.parcels:
                self.parcels[number].write_back(value, self.items, self._declared)
            else:
                restore(self.items[number], value)
        self.staged.write_back()

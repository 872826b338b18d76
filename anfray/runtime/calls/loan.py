"""What a call has borrowed from the caller, as the call found it.

Every attempt starts from that, and only what differs from it in the end is written back. So what other threads write
meanwhile is neither erased, nor seen by one attempt and not by another.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from anfray.api.targets import Target
from anfray.runtime.arrays import HeldArray
from anfray.runtime.calls.changes import bits
from anfray.runtime.calls.objects import Inventory, inner_numbers
from anfray.runtime.calls.transit import Fresh, Parcel, cupy_window, is_cupy, pack, rejoin
from anfray.runtime.events import HOST, Listener, Moved
from anfray.runtime.layout import Array, dense, dense_copy, order_of
from anfray.vm.program import Input


class Shipment(NamedTuple):
    """The inputs of one home that is not the caller's memory."""

    inventory: Inventory
    parcels: list[Parcel]


class _Staged(NamedTuple):
    original: Any
    before: Array | None  # Not needed if all other access waits for the call.
    copy: Array


class Loan:
    def __init__(
        self, inputs: Sequence[Any], declared: Sequence[Input], usable: Callable[[Any, Input], bool], emit: Listener
    ) -> None:
        # With NumPy arrays for the resident and CuPy arrays that the call cannot use where they lie.
        self.inputs = list(inputs)
        self.written = {number for number, each in enumerate(declared) if each.written}
        self._emit, self._inner_numbers = emit, inner_numbers()
        self._shipments: dict[Target | None, Shipment] = {}
        self._staged: dict[int, _Staged] = {}
        self._stage(declared, usable)

    def _stage(self, declared: Sequence[Input], usable: Callable[[Any, Input], bool]) -> None:
        held: dict[int, Array] = {}
        on_cards: dict[int, Fresh] = {}
        originals = self.inputs.copy()
        for number, value in enumerate(originals):
            if isinstance(value, HeldArray) and not usable(value, declared[number]):
                if id(value) not in held:
                    own = value._holding.in_host_memory()  # It travels as any array does, with its views.
                    held[id(value)] = value._holding.fetch() if own is None else own
                self.inputs[number] = held[id(value)]
            elif is_cupy(value) and not usable(value, declared[number]):
                on_cards[number] = Fresh(dense(value.get(), order_of(value)), cupy_window(value))
                self._emit(Moved(f"GPU:{value.device.id}", HOST, 1, value.nbytes))
        for number, array in rejoin(on_cards).items() if on_cards else ():
            self.inputs[number] = array
        for number in self.written:
            if (value := originals[number]) is not (copy := self.inputs[number]):
                if not isinstance(value, HeldArray):
                    self._staged[id(value)] = _Staged(value, dense_copy(copy), copy)
                elif value._holding.in_host_memory() is None:
                    self._staged[id(value)] = _Staged(value, None, copy)

    def look_inside(self, inputs: Mapping[int, Any]) -> Inventory:
        inventory = Inventory(inputs, self.written, self._inner_numbers)
        self.written |= inventory.written
        return inventory

    def shipment(self, home: Target | None, inputs: Mapping[int, Any]) -> Shipment:
        if home not in self._shipments:
            inventory = self.look_inside(inputs)
            parcels = pack(inventory.arrays)
            for parcel in parcels:
                if written := [n for n in parcel.windows if n in self.written and inventory.items[n].flags.writeable]:
                    parcel.written, parcel.before = written, dense_copy(parcel.block)
            self._shipments[home] = Shipment(inventory, parcels)
        return self._shipments[home]

    def give_back_staged(self) -> None:
        for original, before, copy in self._staged.values():
            if before is None:
                original._holding.store(copy)
            else:
                self._write_to_card(original, before, copy)

    def _write_to_card(self, array: Any, before: Array, after: Array) -> None:
        import cupy

        changed = np.asarray((bits(before) != bits(after)).reshape(*after.shape, -1).any(-1) if after.size else False)
        if changed.any():
            with array.device:
                cupy.copyto(array, cupy.asarray(after), where=None if changed.all() else cupy.asarray(changed))
            self._emit(Moved(HOST, f"GPU:{array.device.id}", 1, array.nbytes))

"""Telling that a checkpoint is of this program and these inputs. Reading large inputs is put off while it can be."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from anfray.ir.types import ObjectType
from anfray.runtime.arrays import HeldArray
from anfray.runtime.calls.objects import Inventory, inner_numbers
from anfray.runtime.calls.stand_ins import name_of
from anfray.runtime.calls.transit import Parcel, is_cupy, pack
from anfray.runtime.invocation import Invocation
from anfray.runtime.layout import Array, checksum
from anfray.runtime.wire import Box, Wire
from anfray.vm.digest import digest
from anfray.vm.program import Program

_DIGESTS: WeakKeyDictionary[Program, str] = WeakKeyDictionary()


class CallIdentity:
    def __init__(self, invocation: Invocation, transport: str) -> None:
        """The transports lay inputs out differently on their devices, so neither resumes the other's checkpoints."""
        self._inputs, self._declared = invocation.inputs, invocation.program.inputs
        if invocation.program not in _DIGESTS:
            _DIGESTS[invocation.program] = digest(invocation.program, name_of)  # A checkpoint has classes by name.
        self.of_program = hashlib.sha256(f"{transport} {_DIGESTS[invocation.program]}".encode()).digest()
        self.as_found: Mapping[int, Parcel] = {}  # Where written arrays are kept as the call found them.
        self._read_early: dict[int, bytes] = {}

    def read_written_inputs(self, *, arrays_too: bool) -> None:
        """Before the call or another thread changes them."""
        homed = {n: self._inputs[n] for n, declared in enumerate(self._declared) if declared.home is not None}
        objects = [number for number in homed if isinstance(self._declared[number].type, ObjectType)]
        if objects:
            inputs = {n: value for n, value in homed.items() if n in objects or isinstance(value, np.ndarray)}
            self._read_early |= dict.fromkeys(objects, _checksum_of_objects(inputs))
        if arrays_too:
            self._read_early |= {n: _checksum_of(value) for n, value in homed.items() if n not in objects}

    @cached_property
    def of_call(self) -> bytes:
        whole = hashlib.sha256(self.of_program)
        first: dict[int, int] = {}
        for number, value in enumerate(self._inputs):
            found = self.as_found[number].as_found(number) if number in self.as_found else value
            whole.update(self._read_early.get(number) or _checksum_of(found))
            if isinstance(value, np.ndarray | HeldArray):
                whole.update(first.setdefault(id(value), number).to_bytes(4))
        arrays = {number: value for number, value in enumerate(self._inputs) if isinstance(value, np.ndarray)}
        whole.update(_layouts(arrays))
        return whole.digest()


def _layouts(arrays: Mapping[int, Array]) -> bytes:
    layouts = sorted(sorted(parcel.windows.items()) for parcel in pack(arrays))
    return repr([[(number, *window) for number, window in parcel] for parcel in layouts]).encode()


def _checksum_of_objects(inputs: Mapping[int, Any]) -> bytes:
    """Of what they hold, and of what they share with each other and with the arrays among `inputs`."""
    inventory = Inventory(inputs, (), inner_numbers())
    inside = [array for number, array in inventory.arrays.items() if number < 0]
    return _checksum_of((inventory.objects, inside, _layouts(inventory.arrays)))


def _checksum_of(value: Any) -> bytes:
    if isinstance(value, HeldArray):
        return value._holding.checksum()
    if isinstance(value, np.ndarray) or is_cupy(value):
        return checksum(value.get(order="A") if is_cupy(value) else value)
    body, arrays, _ = Wire().pack([Box(value)])
    return hashlib.sha256(body + b"".join(checksum(array) for _, array in arrays)).digest()

"""Telling that a checkpoint is of this program and these inputs. Reading large inputs is put off while it can be."""

from __future__ import annotations

import hashlib
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from anfray.runtime.arrays import HeldArray
from anfray.runtime.calls.transit import is_cupy, pack
from anfray.runtime.invocation import Invocation
from anfray.runtime.layout import checksum
from anfray.runtime.wire import Box, Wire
from anfray.vm.digest import digest
from anfray.vm.program import Program

_DIGESTS: WeakKeyDictionary[Program, str] = WeakKeyDictionary()


class CallIdentity:
    def __init__(self, invocation: Invocation, transport: str) -> None:
        """The transports lay inputs out differently on their devices, so neither resumes the other's checkpoints."""
        self._inputs, self._declared = invocation.inputs, invocation.program.inputs
        if invocation.program not in _DIGESTS:
            _DIGESTS[invocation.program] = digest(invocation.program)
        self.of_program = hashlib.sha256(f"{transport} {_DIGESTS[invocation.program]}".encode()).digest()
        self._read_early: dict[int, bytes] = {}

    def read_written_inputs(self) -> None:
        """For a call that is about to write them in place."""
        for number, declared in enumerate(self._declared):
            if declared.written or declared.home is not None:
                self._read_early[number] = _checksum_of(self._inputs[number])

    @cached_property
    def of_call(self) -> bytes:
        whole = hashlib.sha256(self.of_program)
        first: dict[int, int] = {}
        for number, value in enumerate(self._inputs):
            whole.update(self._read_early.get(number) or _checksum_of(value))
            if isinstance(value, np.ndarray | HeldArray):
                whole.update(first.setdefault(id(value), number).to_bytes(4))
        arrays = {number: value for number, value in enumerate(self._inputs) if isinstance(value, np.ndarray)}
        layouts = sorted(sorted(parcel.windows.items()) for parcel in pack(arrays))
        whole.update(repr([[(number, *window) for number, window in parcel] for parcel in layouts]).encode())
        return whole.digest()


def _checksum_of(value: Any) -> bytes:
    if isinstance(value, HeldArray):
        return value._holding.checksum()
    if isinstance(value, np.ndarray) or is_cupy(value):
        return checksum(value.get(order="A") if is_cupy(value) else value)
    body, arrays, _ = Wire().pack([Box(value)])
    return hashlib.sha256(body + b"".join(checksum(array) for _, array in arrays)).digest()

"""What a kind of device can do, as the partitioner needs to know it. No device has to be present."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from anfray.ir.operation import Operation
from anfray.ir.types import Type

# Given an operation, its argument types, its result type and its attributes.
Question = Callable[[Operation, Sequence[Type], Type, Mapping[str, Any]], Any]


def _no(op: Operation, args: Sequence[Type], result: Type, attrs: Mapping[str, Any]) -> None:
    return None


@dataclass(frozen=True)
class Abilities:
    lacks: Question = _no  # Why the device cannot run it, in the user's words, or None. It is then cut to the CPU.
    calls_numpy: Question = _no  # Whether the device would hand it to NumPy itself.
    holds: Callable[[Type], bool] = lambda type_: True  # Whether a value of the type can live on the device.
    recursion: bool = True  # Without a call stack, recursion stays with the VM.

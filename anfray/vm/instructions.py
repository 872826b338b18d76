"""The VM's instructions. Slots are offsets from the top of the stack (-1) when the instruction starts."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from anfray.api.errors import Location
from anfray.ir.primitive import Primitive
from anfray.ir.types import TupleType


@dataclass(frozen=True, slots=True)
class Address:
    """Of a graph's code."""

    value: int

    def __str__(self) -> str:
        return f"@{self.value}"


@dataclass(frozen=True, slots=True)
class Instruction:
    # The slots that are read here for the last time. They are cleared, so that devices can free their arrays.
    release: tuple[int, ...] = field(default=(), kw_only=True, repr=False)

    def __str__(self) -> str:
        shown = [getattr(self, field.name) for field in fields(self) if field.repr]
        flat = [item for value in shown for item in (value if isinstance(value, tuple) else [value])]
        return " ".join([type(self).__name__, *(str(item) for item in flat if item is not None)])


@dataclass(frozen=True, slots=True)
class Call(Instruction):
    function: int
    location: Location = field(repr=False)
    counted: bool = field(repr=False)  # A call of the user's, which counts toward the depth limit.
    results: TupleType = field(repr=False)


@dataclass(frozen=True, slots=True)
class TailCall(Instruction):
    function: int
    height: int
    count: int


@dataclass(frozen=True, slots=True)
class Return(Instruction):
    value: int
    height: int


@dataclass(frozen=True, slots=True)
class Partial(Instruction):
    function: int
    args: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Switch(Instruction):
    condition: int
    then: int
    otherwise: int
    explore: bool | None = None  # Simulation only: the arm to push, whatever the condition.


@dataclass(frozen=True, slots=True)
class SwitchLayer(Instruction):
    index: int
    branches: int
    explore: int | None = None  # Likewise.


@dataclass(frozen=True, slots=True)
class SwitchReturn(Instruction):
    """Simulation only: an arm has been explored."""

    switch: int


@dataclass(frozen=True, slots=True)
class Tuple(Instruction):
    items: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Input(Instruction):
    slot: int


@dataclass(frozen=True, slots=True)
class External(Instruction):
    segment: int
    inputs: tuple[int, ...]

    def __str__(self) -> str:
        return " ".join([f"External #{self.segment}", *map(str, self.inputs)])


@dataclass(frozen=True, slots=True)
class Push(Instruction):
    value: Any
    type: Any = field(default=None, repr=False)

    def __str__(self) -> str:
        return f"Push {'dead' if self.value is None else self.value}"


@dataclass(frozen=True, slots=True)
class Prim(Instruction):
    primitive: Primitive
    args: tuple[int, ...]
    attrs: Mapping[str, Any] = field(repr=False)
    location: Location = field(repr=False)


@dataclass(frozen=True, slots=True)
class Graph(Instruction):
    """A placeholder that link turns into the Push of an address."""

    graph: Any


@dataclass(frozen=True, slots=True)
class PadStack(Instruction):
    count: int

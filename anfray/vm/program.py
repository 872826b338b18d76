"""A linked program: all that a runtime needs to run a call. It can be pickled, and holds no code of the user's."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from functools import cached_property

from anfray.api.errors import Location
from anfray.api.targets import Target
from anfray.ir.operation import Role
from anfray.ir.types import Type
from anfray.vm.instructions import Instruction
from anfray.vm.sunk import Step, Unit


def new_key() -> str:
    """Random, so that it is unique among processes too."""
    return os.urandom(16).hex()


@dataclass(eq=False)
class Segment:
    """The work of one External. Its inputs and outputs are those of `unit.entry`."""

    number: int  # Its position in `Program.segments`.
    target: Target
    unit: Unit
    location: Location  # The first line that asks for the target.
    sunk: bool  # Whether it holds control flow, or is the whole program.
    # A device runs its Externals in the order dispatched, and memory that is written never leaves its home device.
    # So the only other order to keep is this: a visible External starts once every earlier one that may fail has
    # succeeded. Host actions count as both.
    may_fail: bool
    visible: bool

    @cached_property
    def calls_libraries(self) -> bool:
        return any(isinstance(each, Step) and each.op.role is Role.LIBRARY for each in self.unit.statements())


@dataclass(frozen=True)
class Input:
    type: Type
    # Set if the program may write the input or another that overlaps it, or if its strides matter. Only Externals on
    # this device are then given it. A runtime that copies it there must keep the strides, and the overlaps within a
    # `group`, and copy written ones back, after a failure too. Every other array that reaches an External from another
    # device is never written.
    home: Target | None = None
    group: int | None = None
    written: bool = False


@dataclass(eq=False)
class Program:
    name: str
    backend: str  # "native" or "reference".
    inputs: tuple[Input, ...]
    outputs: tuple[Type, ...]
    code: tuple[Instruction, ...]
    segments: tuple[Segment, ...]
    # The code only hands the inputs to segment 0, in order, and returns its outputs. A runtime may skip the VM.
    direct: bool
    key: str = field(default_factory=new_key)

"""What a writer of native code for a step works with."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from anfray.api.errors import Location
from anfray.backends.cpu.codegen.emitter import LlvmFunction, LlvmValue, Operand
from anfray.backends.cpu.codegen.types import I64, PTR, VOID, type_of
from anfray.backends.cpu.codegen.types import Type as LlvmType
from anfray.backends.cpu.failures import Site, out_of_memory
from anfray.backends.cpu.routines.views import LlvmView
from anfray.backends.cpu.signature import WORD, slot_bytes
from anfray.backends.cpu.support import counting
from anfray.backends.cpu.support.records import Owner, State, call
from anfray.ir.types import ArrayType, ScalarType, Type
from anfray.kernels.arrays import part_kinds
from anfray.vm.sunk import Step

_INT64 = np.dtype(np.int64)
_WIDE, _MOST_BYTES = LlvmType("i", 128), 1 << 56


class Parts(NamedTuple):
    """A value of the program's: a number, the two halves of a complex one, an object's owner, or an array.

    An array is its owner, its pointer, its dimensions and its strides. An argument is borrowed. A result's owner must
    carry one count.
    """

    type: Type
    values: tuple[LlvmValue, ...]

    @property
    def value(self) -> LlvmValue:
        """Of a real number."""
        (value,) = self.values
        return value

    @property
    def owner(self) -> LlvmValue:
        return self.values[0]

    @property
    def view(self) -> LlvmView:
        assert isinstance(self.type, ArrayType)
        _, pointer, *rest = self.values
        return LlvmView(pointer, self.type.dtype, tuple(rest[: self.type.ndim]), tuple(rest[self.type.ndim :]))


def owners_among(leaves: Iterable[Parts]) -> list[LlvmValue]:
    return [leaf.owner for leaf in leaves if not isinstance(leaf.type, ScalarType)]


def part_types(type_: Type) -> list[LlvmType]:
    if isinstance(type_, ArrayType):
        return [PTR, PTR, *[I64] * (2 * type_.ndim)]
    return list(map(type_of, part_kinds(type_.dtype))) if isinstance(type_, ScalarType) else [PTR]


def store_parts(slots: LlvmValue, values: Sequence[Parts]) -> None:
    """Lay them out as a Signature of their types says."""
    for each in values:
        for number, value in enumerate(each.values):
            slots.function.store(slots + number * value.type.size, value)
        slots += slot_bytes(each.type)


def load_parts(slots: LlvmValue, types: Sequence[Type]) -> list[Parts]:
    values = []
    for type_ in types:
        parts = (slots.function.load(part, slots + n * part.size) for n, part in enumerate(part_types(type_)))
        values.append(Parts(type_, tuple(parts)))
        slots += slot_bytes(type_)
    return values


Failure: TypeAlias = Callable[..., BaseException]


class Surroundings(Protocol):
    """The function that the step is written into."""

    f: LlvmFunction
    state: LlvmValue

    def constant(self, value: Any) -> int: ...
    def fail_if(self, failed: LlvmValue, site: Site, details: Sequence[LlvmValue] = ()) -> None: ...
    def new_buffer(self, size: LlvmValue, location: Location) -> LlvmValue: ...
    def spend(self, work: LlvmValue) -> None: ...
    def use_fuel(self, work: Operand) -> None: ...
    def pass_on(self, status: LlvmValue) -> None: ...
    def area(self, size: int) -> LlvmValue: ...
    def zeroed(self, size: int) -> LlvmValue: ...


class NativeStep:
    def __init__(self, around: Surroundings, step: Step, result_types: Sequence[Type]) -> None:
        self.around, self.step = around, step
        self.f, self.state = around.f, around.state
        self.result_types = result_types
        self.in_python: str | None = None  # The label of the code that calls the step's meaning, if any jumps there.

    # Giving up

    def python_if(self, condition: LlvmValue) -> None:
        """Have Python run the whole step instead. Nothing may have been changed yet, unless Python will then raise."""
        self.in_python = self.in_python or self.f.label()
        self.f.jump_if(condition, self.in_python, likely=False)

    def fail_if(self, failed: LlvmValue, error: Failure, *details: LlvmValue) -> None:
        """Raise `error(*details)`, which must be picklable. The details are int64."""
        self.around.fail_if(failed, Site(error, (_INT64,) * len(details), self.step.location), details)

    def fail_for_memory_if(self, failed: LlvmValue) -> None:
        self.fail_if(failed, out_of_memory)

    # Work and memory

    @property
    def threads(self) -> LlvmValue:
        return State.threads.get(self.state)

    def spend(self, cycles: Operand) -> None:
        """Comes before work that may be large, which is then done without the GIL."""
        self.around.spend(self.f.coerce(cycles, I64))

    def new_buffer(self, size: Operand) -> LlvmValue:
        """An owner, which the bytes follow. If the call fails, it is freed."""
        return self.around.new_buffer(self.f.coerce(size, I64), self.step.location)

    def new_array(self, type_: Type, shape: Sequence[Operand]) -> Parts:
        """A dense array in the type's order of axes. If a dimension is negative or too large, Python takes over."""
        assert isinstance(type_, ArrayType)
        f = self.f
        dims = [
            f.coerce(given if known is None else known, I64) for known, given in zip(type_.shape, shape, strict=True)
        ]
        strides, size, excesses = list(dims), f.const(I64, type_.dtype.itemsize), []
        for axis in reversed(type_.order):
            if dims[axis].constant is None or size.constant is None:
                excesses.append((dims[axis] < 0) | (size.to(_WIDE) * dims[axis].to(_WIDE) > _MOST_BYTES))
            strides[axis], size = size, size * dims[axis]
        if excesses:
            self.python_if(functools.reduce(operator.or_, excesses))
        owner = self.new_buffer(size)
        return Parts(type_, (owner, owner + Owner.BYTES, *dims, *strides))

    def retain(self, owner: LlvmValue) -> None:
        counting.retain(owner)

    def release(self, owner: LlvmValue) -> None:
        counting.release(self.state, owner)

    # Python's objects

    def take_gil(self) -> None:
        """It is held until the next `spend`, back edge or kernel."""
        with self.f.when(State.thread_state.get(self.state).ne(0), likely=False):
            call(self.f, "anfray.take_gil", VOID, self.state)

    def constant(self, value: Any) -> LlvmValue:
        """A borrowed reference to an object of the step's, to a picklable one, or to one that is `Made`."""
        return self.f.load(PTR, State.constants.get(self.state) + WORD * self.around.constant(value))


def object_of(argument: Parts) -> LlvmValue:
    """A borrowed reference to the Python object of an argument whose type is an ObjectType."""
    return Owner.object.get(argument.owner)

"""The running totals of a kernel's reductions."""

from __future__ import annotations

from anfray.backends.cpu.codegen import scalars
from anfray.backends.cpu.codegen.emitter import LlvmFunction, LlvmValue
from anfray.backends.cpu.codegen.types import BOOL, U8, Type


def held_as(type_: Type) -> Type:
    """The type of a running total. Without mask registers, LLVM would keep a vector of bools as a scalar per lane."""
    return U8.vector(type_.lanes) if type_.scalar == BOOL else type_


def identity(f: LlvmFunction, combine: str, type_: Type) -> LlvmValue:
    if combine in ("add", "or", "mul", "and"):
        return f.const(type_, {"add": 0, "or": 0, "mul": 1, "and": -1}[combine])
    if type_.kind == "f":
        return f.const(type_, float("inf" if combine == "min" else "-inf"))
    lowest = -(1 << (type_.bits - 1)) if type_.kind == "i" else 0
    return f.const(type_, lowest + (1 << type_.bits) - 1 if combine == "min" else lowest)


def combined(combine: str, x: LlvmValue, y: LlvmValue) -> LlvmValue:
    return scalars.compute(x.function, combine, (x, y), x.type.scalar)


def resized(combine: str, partial: LlvmValue, lanes: int) -> LlvmValue:
    """A vector of `lanes` that reduces to the same value."""
    while partial.type.lanes > lanes:
        half = partial.type.lanes // 2
        partial = combined(combine, partial.shuffle(range(half)), partial.shuffle(range(half, 2 * half)))
    have = partial.type.lanes
    if have == lanes:
        return partial
    if have == 1:
        return identity(partial.function, combine, partial.type.vector(lanes)).with_lane(0, partial)
    padding = identity(partial.function, combine, partial.type)
    return partial.shuffle([min(lane, have) for lane in range(lanes)], padding)


def rounds(combine: str, type_: Type) -> bool:
    """Whether it is a sum whose error grows with its length."""
    return combine == "add" and type_.kind == "f"


class Total:
    """Takes in the partial results of short strips, lane by lane.

    A long sum carries its rounding error forward (Kahan's method), so it is as accurate as the sum of one strip.
    """

    def __init__(self, f: LlvmFunction, combine: str, type_: Type, long: bool) -> None:
        self._combine, self._type = combine, type_.scalar
        type_ = held_as(type_)
        self._value = f.variable(type_, identity(f, combine, type_))
        self._error = f.variable(type_, 0) if long and rounds(combine, type_) else None

    def absorb(self, partial: LlvmValue) -> None:
        partial, before = resized(self._combine, partial, self._value.type.lanes), self._value.get()
        partial = partial.to(before.type)
        if self._error is None:
            self._value.set(combined(self._combine, before, partial))
            return
        corrected = partial + self._error.get()
        after = before + corrected
        error = corrected - (after - before)
        finite = partial.function.intrinsic("fabs", error) < float("inf")
        self._error.set(finite.select(error, 0))
        self._value.set(after)

    def result(self) -> LlvmValue:
        return resized(self._combine, self._value.get(), 1).to(self._type)

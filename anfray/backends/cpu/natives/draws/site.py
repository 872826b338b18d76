"""One call of a generator's method, as its writer sees it."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any

from anfray.backends.cpu.codegen.emitter import LlvmValue
from anfray.backends.cpu.codegen.types import I64, Type, type_of
from anfray.backends.cpu.natives.step import NativeStep, Parts, object_of
from anfray.backends.cpu.routines.views import LlvmView
from anfray.backends.cpu.support.objects import Object
from anfray.boundary.draws import Input, NativeDraw
from anfray.ir.types import ArrayType, ScalarType

WIDE = Type("i", 128)  # Holds any bound, signed or not, and any difference of two.
_MOST_ITEMS = 1 << 48


class Site:
    def __init__(self, s: NativeStep, args: Sequence[Parts], found: NativeDraw) -> None:
        self.s, self.f, self.args = s, s.f, args
        self.cls, self.draw = found.cls, found.draw
        held = args[found.generator]
        s.python_if(held.owner.eq(0))
        self.generator = object_of(held)
        s.python_if(Object.cls.get(self.generator).ne(s.constant(self.cls)))

    def view(self, operand: Any) -> LlvmView | None:
        """If it is an array."""
        is_array = type(operand) is Input and isinstance(operand.type, ArrayType)
        return self.args[operand.position].view if is_array else None

    def number(self, operand: Any, type_: Type = I64) -> LlvmValue:
        if type(operand) is not Input:
            return self.f.const(type_, operand)
        return self.args[operand.position].value.to(type_)

    def shape(self, dims: Sequence[LlvmValue]) -> tuple[list[LlvmValue], LlvmValue]:
        """The result's, and its count of items. Python takes over unless an array of the result's type can have it."""
        f, s, shape = self.f, self.s, []
        for dim, declared in zip(dims, getattr(s.result_types[0], "shape", ()), strict=True):
            if declared is not None and dim.constant != declared:
                s.python_if(dim.ne(declared))
            shape.append(dim if declared is None else f.const(I64, declared))
        room = f.const(WIDE, 1)  # NumPy limits the other axes of an empty array too.
        for dim in shape:
            room *= f.intrinsic("smax", dim, 1).to(WIDE)
            s.python_if((dim < 0) | (room > _MOST_ITEMS))
        return shape, functools.reduce(operator.mul, shape, f.const(I64, 1))

    def size(self) -> tuple[list[LlvmValue], LlvmValue]:
        """`shape`, for what the `size` argument says."""
        return self.shape([self.number(dim) for dim in self.draw.size or ()])

    @property
    def gives_array(self) -> bool:
        return isinstance(self.s.result_types[0], ArrayType)

    def new_array(self, shape: Sequence[LlvmValue]) -> Parts:
        """Python must not take over afterwards."""
        return self.s.new_array(self.s.result_types[0], shape)

    def scalar(self, value: LlvmValue) -> Parts:
        (type_,) = self.s.result_types
        assert isinstance(type_, ScalarType)
        return Parts(type_, (value.to(type_of(type_.dtype)),))

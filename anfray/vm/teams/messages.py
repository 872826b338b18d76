"""The steps by which one member sends a value, and those by which another receives it. Each exchange moves one row."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from anfray.api.errors import Location
from anfray.api.targets import Target
from anfray.ir.indices import WHOLE, inverse
from anfray.ir.operation import Operation
from anfray.ir.types import BOOL, INT, ArrayType, DType, ScalarType, Shape
from anfray.ops import arrays, python, views
from anfray.ops.exchange import Move, Route, exchange
from anfray.passes.aliases import unused_memory
from anfray.vm.sunk import Block, If, Literal, Loop, Operand, Register, Repeat, Step, Yield

_DIGIT_BITS = 62  # An int of any size goes as digits, the lowest first, each with whether more follow.


@dataclass(eq=False)
class Message:
    value: Register | None  # None only says that the source has not failed so far.
    source: Target
    destination: Target
    made_at: Location
    needed_at: Location
    is_any_int: bool = False  # It may not fit 64 bits.

    @property
    def size(self) -> int | None:
        """In bytes, unless only the run time knows."""
        if self.value is None:
            return 1
        type_ = self.value.type
        assert isinstance(type_, ArrayType | ScalarType)
        count = type_.size if isinstance(type_, ArrayType) else None if self.is_any_int else 1
        return None if count is None else count * type_.dtype.itemsize


class _Writer:
    def __init__(self, message: Message, ranks: Mapping[Target, int], block: Block, location: Location) -> None:
        self.message, self.block, self.location = message, block, location
        self.route = Route.of([Move(ranks[message.source], 0, ranks[message.destination], 0, 1)])

    def emit(self, op: Operation, *args: Operand, **attrs: Any) -> Register:
        type_ = op.infer(*(arg.type for arg in args), **attrs)
        # The copy is in the value's own alias class, which nothing writes.
        memory = unused_memory(type_) and ((self.message.value and self.message.value.memory) or unused_memory(type_))
        self.block.statements.append(Step(op, args, attrs, (result := Register(type_, memory),), self.location))
        return result

    def converted(self, value: Operand, to: ScalarType) -> Operand:
        return value if value.type == to else self.emit(python.convert, value, to=to)

    def repeat_while(self, more: Register, again: Sequence[Operand], results: Sequence[Operand]) -> None:
        """Ends the block at hand, which is a loop's body."""
        given = tuple(Register(each.type) for each in results)
        arms = Block([], Repeat(tuple(again))), Block([], Yield(tuple(results)))
        self.block.statements.append(If(more, *arms, given, self.location))
        self.block.exit = Yield(given)


def _int(value: int) -> Literal:
    return Literal(value, INT)


class Sender(_Writer):
    def send(self, value: Operand | None) -> None:
        if value is None:
            self._scalars([Literal(np.True_, ScalarType(BOOL.dtype))], BOOL.dtype)
        elif isinstance(value.type, ArrayType):
            self._array(value, value.type)
        elif self.message.is_any_int:
            self._digits(value)
        else:
            assert isinstance(value.type, ScalarType)
            self._scalars([value], value.type.dtype)

    def _exchange(self, row: Register, dims: Sequence[Operand] = ()) -> None:
        assert isinstance(row.type, ArrayType)
        self.emit(exchange, row, *dims, shape=(0, *row.type.shape[1:]), route=self.route, purpose="send")

    def _scalars(self, values: Sequence[Operand], dtype: DType) -> None:
        items = [self.converted(value, ScalarType(dtype)) for value in values]
        self._exchange(self.emit(arrays.pack, *items, dtype=dtype, shape=(1, len(items))))

    def _array(self, array: Operand, type_: ArrayType) -> None:
        axes = tuple(range(type_.ndim))
        if type_.order != axes:
            array = self.emit(views.transpose, array, axes=type_.order)
        row = self.emit(views.view, array, index=(None, *[WHOLE] * type_.ndim))
        assert isinstance(row.type, ArrayType)
        dims = [self.emit(views.dim, row, axis=axis) for axis, dim in enumerate(row.type.shape) if dim is None]
        if dims:
            self._scalars(dims, INT.dtype)
        self._exchange(row if row.type.c_contiguous else self.emit(arrays.copy, row, order=(*axes, len(axes))), dims)

    def _digits(self, value: Operand) -> None:
        loop = Loop((rest := Register(INT),), (value,), Block(), (), self.location)
        self.block.statements.append(loop)
        self.block = loop.body
        higher = self.emit(python.rshift, rest, _int(_DIGIT_BITS))
        more = self.emit(python.and_, *(self.emit(python.ne, higher, _int(sign)) for sign in (0, -1)))
        digit = self.emit(python.select, more, self.emit(python.and_, rest, _int((1 << _DIGIT_BITS) - 1)), rest)
        self._scalars([digit, more], INT.dtype)
        self.repeat_while(more, [higher], [])


class Receiver(_Writer):
    def receive(self) -> Operand | None:
        value = self.message.value
        if value is None:
            self._exchange(BOOL.dtype, (1,))
            return None
        if isinstance(value.type, ArrayType):
            return self._array(value.type)
        assert isinstance(value.type, ScalarType)
        return self._digits() if self.message.is_any_int else self._scalars([value.type])[0]

    def _exchange(self, dtype: DType, shape: Shape, dims: Sequence[Operand] = ()) -> Register:
        nothing = self.emit(arrays.empty, dtype=dtype, shape=(0,), order=(0,))
        return self.emit(exchange, nothing, *dims, shape=(1, *shape), route=self.route, purpose="receive")

    def _scalars(self, types: Sequence[ScalarType]) -> list[Operand]:
        row = self._exchange(types[0].dtype, (len(types),))
        return [self.converted(self.emit(views.item, row, index=(0, at)), to) for at, to in enumerate(types)]

    def _array(self, type_: ArrayType) -> Register:
        shape = tuple(type_.shape[axis] for axis in type_.order)
        dims = self._scalars([INT] * shape.count(None)) if None in shape else []
        array = self.emit(views.view, self._exchange(type_.dtype, shape, dims), index=(0, *[WHOLE] * type_.ndim))
        is_in_order = type_.order == tuple(range(type_.ndim))
        return array if is_in_order else self.emit(views.transpose, array, axes=tuple(inverse(type_.order)))

    def _digits(self) -> Register:
        lower, shift, result = Register(INT), Register(INT), Register(INT)
        loop = Loop((lower, shift), (_int(0), _int(0)), Block(), (result,), self.location)
        self.block.statements.append(loop)
        self.block = loop.body
        digit, more = self._scalars([INT, INT])
        total = self.emit(python.add, lower, self.emit(python.lshift, digit, shift))
        again = total, self.emit(python.add, shift, _int(_DIGIT_BITS))
        self.repeat_while(self.emit(python.ne, more, _int(0)), again, [total])
        return result

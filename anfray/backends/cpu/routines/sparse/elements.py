"""Arithmetic on the elements of dense arrays, in any dtype. A bool's sum is `or`, and its product `and`."""

from __future__ import annotations

from anfray.backends.cpu.codegen.emitter import LlvmFunction, LlvmValue, Operand
from anfray.backends.cpu.codegen.reductions import combined
from anfray.backends.cpu.codegen.types import I32, I64, PTR, Type, type_of
from anfray.backends.cpu.routines.views import LlvmView
from anfray.ir.types import DType

_VECTOR_BYTES = 32

Number = list[LlvmValue]  # A real value, or the two parts of a complex one.


def _part_types(dtype: DType, lanes: int = 1) -> list[Type]:
    return [Type("f", 4 * dtype.itemsize)] * 2 if dtype.kind == "c" else [type_of(dtype).vector(lanes)]


def load(dtype: DType, start: LlvmValue, index: Operand, lanes: int = 1) -> Number:
    """The element so many places after `start`."""
    pointer = start + index * dtype.itemsize
    return [start.function.load(part, pointer + n * part.size) for n, part in enumerate(_part_types(dtype, lanes))]


def store(dtype: DType, start: LlvmValue, index: Operand, number: Number) -> None:
    for n, part in enumerate(number):
        start.function.store(start + (index * dtype.itemsize + n * part.type.size), part)


def times(x: Number, y: Number) -> Number:
    if len(x) == 1:
        return [combined("mul", x[0].splat(y[0].type.lanes), y[0])]
    return [x[0] * y[0] - x[1] * y[1], x[0] * y[1] + x[1] * y[0]]


def plus(x: Number, y: Number) -> Number:
    return [combined("add", *pair) for pair in zip(x, y, strict=True)]


class Total:
    def __init__(self, f: LlvmFunction, dtype: DType) -> None:
        self._parts = [f.variable(part, 0) for part in _part_types(dtype)]

    def get(self) -> Number:
        return [part.get() for part in self._parts]

    def add(self, term: Number) -> None:
        for part, value in zip(self._parts, plus(self.get(), term), strict=True):
            part.set(value)


def add_to(dtype: DType, to: LlvmValue, source: LlvmValue, count: LlvmValue, factor: Number | None = None) -> None:
    """`to[:count] += factor * source[:count]`. It uses no masks: a masked store would stall the next entry's load."""
    widest = 1 if dtype.kind == "c" else _VECTOR_BYTES // dtype.itemsize
    start: Operand = 0
    for lanes in dict.fromkeys((widest, 1)):
        stop = count & -lanes
        with to.function.range(start, stop, lanes) as index:
            term = load(dtype, source, index, lanes)
            store(dtype, to, index, plus(load(dtype, to, index, lanes), times(factor, term) if factor else term))
        start = stop


def width_of(array: LlvmView) -> LlvmValue:
    """A vector counts as one column."""
    return array.shape[1] if len(array.shape) > 1 else array.pointer.function.const(I64, 1)


def clear(array: LlvmView) -> None:
    f = array.pointer.function
    f.call("memset", PTR, array.pointer, f.const(I32, 0), array.shape[0] * width_of(array) * array.dtype.itemsize)

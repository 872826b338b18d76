"""How values cross branches, loops, calls and the border with Python: as the parts that their types leave open."""

from __future__ import annotations

from collections.abc import Container, Iterator, Sequence
from typing import Any

from anfray.ir.types import INT, ArrayType, Packing, ScalarType, Type
from anfray.kernels import arrays, loop_ir
from anfray.kernels.arrays import Array, Operand
from anfray.kernels.builder import LoopBuilder
from anfray.kernels.facts import INT64, MAX_DIM, MAX_ITEMS
from anfray.kernels.loop_ir import Const, Handle, Value
from anfray.kernels.translation.indexing import array_type_of
from anfray.kernels.translation.integers import Integers
from anfray.kernels.translation.survey import Survey
from anfray.ops.python import INT_MAX, INT_MIN, INT_OVERFLOW
from anfray.vm.sunk import Literal, Register


def _open_dims(declared: ArrayType) -> list[int]:
    return [axis for axis, dim in enumerate(declared.shape) if dim is None]


def _open_strides(declared: ArrayType) -> list[int]:
    if declared.packing is Packing.DENSE:
        return []
    unit = declared.inner if declared.packing is Packing.UNIT else None
    return [axis for axis, dim in enumerate(declared.shape) if dim != 1 and axis != unit]


class Passing:
    """An array in memory is an owner, a pointer, then its open dimensions and strides.

    One in registers is its elements. If it may be an input that the caller gets back, its origin follows, so that
    the caller gets the input itself.
    """

    def __init__(self, b: LoopBuilder, survey: Survey, integers: Integers | None, fitting: Container[Register]) -> None:
        self.b = b
        self.integers = integers  # Without them, a Python int is one int64.
        self.survey = survey
        self.fitting = fitting  # The parameters and results of functions that are hoped to be ints of 64 bits.
        self.misfits: set[Register] = set()  # Those of them that have proved not to be.
        self.inputs: list[Array] = []  # By origin. Callees cannot see them.

    def _has_origin(self, register: Register) -> bool:
        return arrays.memory_of(register).number in self.survey.returned_inputs

    def constant(self, literal: Literal) -> Operand:
        b, declared = self.b, literal.type
        if declared == INT and self.integers:
            return self.integers.constant(literal.value or 0)
        if declared == INT:
            b.refuse(b.false if INT_MIN <= (literal.value or 0) <= INT_MAX else b.true, OverflowError, INT_OVERFLOW)
        if isinstance(declared, ScalarType):
            number = 0 if literal.value is None else literal.value
            parts = (number.real, number.imag) if declared.dtype.kind == "c" else (number,)
            return tuple(map(b.constant, parts, arrays.part_kinds(declared.dtype)))
        if not isinstance(declared, ArrayType):
            return (b.no_owner,)
        return Array(declared.dtype, tuple(b.int(d or 0) for d in declared.shape), (b.zero,) * declared.ndim, b.null)

    def _new_parts_in_memory(self, declared: Type) -> list[Value]:
        b = self.b
        if isinstance(declared, ScalarType):
            return list(map(b.value, arrays.part_kinds(declared.dtype)))
        if not isinstance(declared, ArrayType):
            return [b.value(Handle.OWNER)]
        dims = [b.value(INT64, (0, MAX_DIM)) for _ in _open_dims(declared)]
        strides = (b.value(INT64) for _ in _open_strides(declared))
        return [b.value(Handle.OWNER), b.value(Handle.POINTER), *dims, *strides]

    def new_parts(self, register: Register) -> list[Value]:
        if register.type == INT and self.integers:
            return [self.b.value(INT64), *[self.b.value(INT64, cls=loop_ir.Excess)] * (register not in self.fitting)]
        if not self.survey.in_registers(register):
            return self._new_parts_in_memory(register.type)
        declared: Any = register.type
        kinds = arrays.part_kinds(declared.dtype) * declared.size + (INT64,) * self._has_origin(register)
        return list(map(self.b.value, kinds))

    def split(self, register: Register, operand: Operand) -> list[Value]:
        """The operand's parts, as `register` receives it."""
        b, declared = self.b, register.type
        if isinstance(operand, tuple) and self.integers and register in self.fitting:
            self.misfits.update([register] * (not self.integers.fits(operand)))
            return [operand[0]]
        if isinstance(operand, tuple):
            return list(operand)
        assert isinstance(operand, Array) and isinstance(declared, ArrayType)
        if self.survey.in_registers(register):
            points = arrays.unrolled(tuple(b.int(dim or 0) for dim in declared.shape)) or ()
            zero = tuple(b.constant(0, kind) for kind in arrays.part_kinds(declared.dtype))
            elements = (zero if operand.pointer is b.null else arrays.read(b, operand, point) for point in points)
            origin = [operand.origin or b.int(-1)] * self._has_origin(register)
            return [part for element in elements for part in element] + origin
        array = self._original(operand)
        dims = (array.shape[axis] for axis in _open_dims(declared))
        strides = (array.strides[axis] for axis in _open_strides(declared))
        return [b.buffers[array.pointer].owner, array.pointer, *dims, *strides]

    def _original(self, array: Array) -> Array:
        b = self.b
        for origin, given in enumerate(self.inputs if array.origin else ()):
            if given.dtype != array.dtype or len(given.shape) != len(array.shape) or given.pointer is array.pointer:
                continue
            assert array.origin is not None
            first, second = ([b.buffers[a.pointer].owner, a.pointer, *a.strides] for a in (given, array))
            owner, pointer, *strides = b.branch(b.eq(array.origin, origin), first.copy, second.copy)
            if pointer not in b.buffers:
                b.add_buffer(owner, pointer, b.buffers[given.pointer].memory)
            array = Array(array.dtype, array.shape, tuple(strides), pointer, origin=array.origin)
        return array

    def _join_in_memory(self, register: Register, parts: Iterator[Value]) -> Operand:
        b, declared = self.b, register.type
        if not isinstance(declared, ArrayType):
            is_complex = isinstance(declared, ScalarType) and declared.dtype.kind == "c"
            return tuple(next(parts) for _ in range(1 + is_complex))
        owner, pointer = next(parts), next(parts)
        if pointer not in b.buffers:
            b.add_buffer(owner, pointer, arrays.memory_of(register))
        shape = tuple(next(parts) if dim is None else b.int(dim) for dim in declared.shape)
        if declared.packing is Packing.DENSE:
            return arrays.dense_array(b, declared.dtype, shape, declared.order, pointer)
        given, itemsize = _open_strides(declared), b.int(declared.dtype.itemsize)
        strides = tuple(next(parts) if axis in given else itemsize for axis in range(declared.ndim))
        return Array(declared.dtype, shape, strides, pointer)

    def join(self, register: Register, parts: Iterator[Value]) -> Operand:
        """Takes as many parts as the register has."""
        if register.type == INT and self.integers:
            return next(parts), self.b.zero if register in self.fitting else next(parts)
        if not self.survey.in_registers(register):
            return self._join_in_memory(register, parts)
        b, declared = self.b, register.type
        assert isinstance(declared, ArrayType)
        shape = tuple(b.int(dim or 0) for dim in declared.shape)
        array = arrays.allocate(b, declared.dtype, shape, declared.order, arrays.memory_of(register))
        kinds = arrays.part_kinds(declared.dtype)
        arrays.initialize(b, array, [tuple(next(parts) for _ in kinds) for _ in range(declared.size or 0)])
        array.origin = next(parts) if self._has_origin(register) else None
        return array

    def receive(
        self, registers: Sequence[Register], int64s: Container[int] = (), counts: Container[int] = ()
    ) -> tuple[tuple[loop_ir.Boxed, ...], list[Operand]]:
        """Boxes for Python to fill, and what they will hold. Place the boxes before the statements that this emits.

        The ints at the positions `int64s` fit 64 bits. Those at `counts` are lengths or tags.
        """
        boxes: list[loop_ir.Boxed] = []
        operands: list[Operand] = []
        for position, register in enumerate(registers):
            if register.type == INT and self.integers:
                word = self.b.value(INT64, (0, MAX_ITEMS) if position in counts else None)
                boxes.append(loop_ir.Boxed(INT, (word,)))
                operands.append(self.integers.unpacked(word, fits=position in int64s))
                continue
            parts = self._new_parts_in_memory(register.type)
            operand = self._join_in_memory(register, iter(parts))
            box = self.box(register.type, operand)
            if isinstance(box.parts, loop_ir.View):
                # Strides that follow from the shape are computed, rather than received.
                given = _open_strides(array_type_of(register))
                box.parts.strides = tuple(
                    stride if axis in given or isinstance(stride, Const) else self.b.value(INT64)
                    for axis, stride in enumerate(box.parts.strides)
                )
            boxes.append(box)
            operands.append(operand)
        return tuple(boxes), operands

    def with_known_dims(self, register: Register, array: Array) -> Array:
        """An input, with what has been learnt of its shape put into its strides too."""
        declared, shape = array_type_of(register), tuple(map(self.b.facts.resolve, array.shape))
        is_dense = declared.packing is Packing.DENSE
        strides = arrays.dense_strides(self.b, array.dtype, shape, declared.order) if is_dense else array.strides
        return Array(array.dtype, shape, strides, array.pointer)

    def note_input(self, register: Register, operand: Operand) -> None:
        if isinstance(operand, Array) and self._has_origin(register) and self.survey.in_registers(register):
            operand.origin = self.b.int(len(self.inputs))
            self.inputs.append(operand)

    def box(self, declared: Type, operand: Operand) -> loop_ir.Boxed:
        if isinstance(operand, tuple):
            is_packed = declared == INT and self.integers
            return loop_ir.Boxed(declared, (self.integers.packed(operand),) if is_packed else operand)  # type: ignore[union-attr]
        return loop_ir.Boxed(declared, arrays.view_of(self.b, self._original(arrays.stored(self.b, operand))))

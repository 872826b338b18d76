"""Arrays while they are lowered: in memory, with their elements in registers too if small, or only as a formula."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from anfray.ir.nodes import AliasClass
from anfray.ir.types import DType
from anfray.kernels import loop_ir
from anfray.kernels.builder import LoopBuilder, OpenNest
from anfray.kernels.facts import INT64, KINDS, MAX_DIM
from anfray.kernels.loop_ir import Const, Handle, Value
from anfray.kernels.nests import Footprint, Layout, Nest, Touch
from anfray.vm.sunk import Register

Element: TypeAlias = tuple[Value, ...]  # A number, or the two parts of a complex one.
Dims: TypeAlias = tuple[Value, ...]

UNKNOWN = AliasClass(-2, written=True, visible=True)
SMALL = 16  # Work on at most this many elements is unrolled.
SHORT_AXIS = 4  # Vectors are wasted on an axis this short, so it is unrolled inside the nest.
TEMPORARY = AliasClass(-1, written=False, visible=False)


class Coordinate(NamedTuple):
    """Where along one axis an element is wanted. An array's own dimension is `extent`, or 1 if it broadcasts."""

    extent: Value
    axis: int | None  # Of the open nest.
    fixed: int = 0  # The index, if there is no such axis.


Point: TypeAlias = Sequence[Coordinate]


@dataclass(eq=False, slots=True)
class Array:
    dtype: DType
    shape: Dims
    strides: Dims
    pointer: Value
    # In C order. AliasClass holds them too, until the stores that nothing reads are swept away.
    elements: list[Element] | None = None
    origin: Value | None = None  # Which of the unit's inputs this array is, or -1.
    limit: Value | None = None  # For positions: none is negative, and each is less than this.


@dataclass(eq=False, slots=True)
class Formula:
    """An array that is not computed yet. Its only user evaluates it in place, or has it stored."""

    dtype: DType
    shape: Dims
    at: Callable[[Point], Element]
    cost: int  # The operations behind one element. Those of cost 0 may be repeated.
    order: tuple[int, ...] = ()
    memory: AliasClass = TEMPORARY
    is_zeros: bool = False
    strides: Dims = ()  # Those to store it with, if they do not follow from the order.
    # After a reshape: the same elements in C order, in the shape that `at` takes. Only `regrouping` passes it on.
    original: Dims | None = None


Operand: TypeAlias = Array | Formula | Element


def part_kinds(dtype: DType) -> tuple[DType, ...]:
    return (KINDS[np.finfo(dtype).dtype],) * 2 if dtype.kind == "c" else (KINDS[dtype],)


def shape_of(operand: Operand) -> Dims:
    return () if isinstance(operand, tuple) else operand.shape


def constant_shape(shape: Dims) -> tuple[int, ...] | None:
    dims = tuple(dim.value for dim in shape if isinstance(dim, Const))
    return dims if len(dims) == len(shape) else None


def unrolled(shape: Dims, limit: int = SMALL) -> list[Point] | None:
    """Every position in C order, if there are few."""
    if any(isinstance(dim, Const) and dim.value == 0 for dim in shape):
        return []
    dims = constant_shape(shape)
    if dims is None or math.prod(dims) > limit:
        return None
    axes = ([Coordinate(extent, None, i) for i in range(dim)] for extent, dim in zip(shape, dims, strict=True))
    return list(itertools.product(*axes))


def dense_strides(b: LoopBuilder, dtype: DType, shape: Dims, order: Sequence[int]) -> Dims:
    strides = [b.int(dtype.itemsize)] * len(shape)
    for slower, faster in zip(order[-2::-1], order[::-1], strict=False):
        strides[slower] = b.mul(strides[faster], shape[faster])
    return tuple(strides)


def view_of(b: LoopBuilder, array: Array) -> loop_ir.View:
    return loop_ir.View(b.buffers[array.pointer].owner, array.pointer, array.dtype, array.shape, array.strides)


def checked_size(b: LoopBuilder, dtype: DType, fastest_first: Sequence[Value]) -> Value:
    """The bytes in an array with these dimensions, which are not negative."""
    size, excesses = b.int(dtype.itemsize), []
    for dim in fastest_first:
        excesses += [b.compute("mul_overflows", size, dim), b.lt(MAX_DIM, dim)]
        size = b.mul(size, dim)
    too_big = "array is too big; `arr.size * arr.dtype.itemsize` is larger than the maximum possible size."
    b.refuse(b.any(*excesses), ValueError, too_big)
    return size


def allocate(
    b: LoopBuilder, dtype: DType, shape: Dims, order: Sequence[int], memory: AliasClass, zeroed: bool = False
) -> Array:
    size = checked_size(b, dtype, [shape[axis] for axis in reversed(order)])
    owner, pointer = b.value(Handle.OWNER), b.value(Handle.POINTER)
    b.statements.append(loop_ir.Allocate(owner, pointer, size, b.location, zeroed))
    b.add_buffer(owner, pointer, memory, fresh=True)
    return dense_array(b, dtype, shape, order, pointer)


def dense_array(b: LoopBuilder, dtype: DType, shape: Dims, order: Sequence[int], pointer: Value) -> Array:
    array, buffer = Array(dtype, shape, dense_strides(b, dtype, shape, order), pointer), b.buffers[pointer]
    if buffer.root is pointer and buffer.whole is None:
        buffer.whole = Layout(dtype, shape, array.strides, tuple(order))
    return array


# Elements


def part_pointers(b: LoopBuilder, pointer: Value, dtype: DType) -> list[Value]:
    return [pointer, b.offset(pointer, dtype.itemsize // 2)] if dtype.kind == "c" else [pointer]


def load(b: LoopBuilder, pointer: Value, dtype: DType) -> Element:
    parts = []
    for address, kind in zip(part_pointers(b, pointer, dtype), part_kinds(dtype), strict=True):
        key = ("load", kind, address)
        if (value := b.facts.computed.get(key)) is None:
            value = b.value(kind)
            b.statements.append(loop_ir.Load(value, address))
            if not b.buffers[pointer].memory.written:
                b.facts.learn(b.facts.computed, key, value)
        parts.append(value)
    return tuple(parts)


def store(b: LoopBuilder, pointer: Value, dtype: DType, element: Element) -> None:
    b.statements += map(loop_ir.Store, part_pointers(b, pointer, dtype), element)


def broadcast_stride(b: LoopBuilder, dim: Value, stride: Value, extent: Value) -> Value:
    dim = b.facts.resolve(dim)
    return stride if dim is b.facts.resolve(extent) and dim is not b.one else b.select(b.eq(dim, 1), 0, stride)


def locate(b: LoopBuilder, array: Array, point: Point) -> tuple[Value, Dims]:
    """The pointer, and the strides along the open nest's axes. Leading coordinates may be surplus."""
    offset = b.zero
    strides = [b.zero] * (len(b.open.nest.extents) if b.open else 0)
    for dim, stride, at in zip(array.shape, array.strides, point[len(point) - len(array.shape) :], strict=True):
        if at.axis is not None:
            strides[at.axis] = broadcast_stride(b, dim, stride, at.extent)
        elif at.fixed:
            offset = b.add(offset, b.mul(broadcast_stride(b, dim, stride, at.extent), at.fixed))
    return b.offset(array.pointer, offset), tuple(strides)


def _footprint(b: LoopBuilder, array: Array, point: Point, strides: Dims) -> Footprint:
    axes = zip(array.shape, array.strides, point, strict=True)
    covered = [(at.extent, broadcast_stride(b, dim, stride, at.extent)) for dim, stride, at in axes if at.axis is None]
    return Footprint(array.pointer, strides, array.dtype.itemsize, tuple(a for a in covered if a[1] is not b.zero))


def position(b: LoopBuilder, dim: Value, at: Coordinate) -> Value:
    """The index along an axis of length `dim`."""
    index = b.int(at.fixed)
    if at.axis is not None:
        assert b.open is not None
        index = b.value(INT64, (0, MAX_DIM))
        b.open.add(loop_ir.Position(index, at.axis))
    return b.mul(index, broadcast_stride(b, dim, b.one, at.extent))


def read(b: LoopBuilder, operand: Operand, point: Point) -> Element:
    if isinstance(operand, tuple):
        return operand
    point = point[len(point) - len(operand.shape) :]
    if isinstance(operand, Formula):
        return operand.at(point)
    if operand.elements and (index := _flat_index(operand.shape, point)) is not None:
        return operand.elements[index]
    pointer, strides = locate(b, operand, point)
    if b.open is None:
        return load(b, pointer, operand.dtype)
    b.open.nest.touches.append(Touch(b.buffers[pointer], False, _footprint(b, operand, point, strides)))
    parts = []
    for address, kind in zip(part_pointers(b, pointer, operand.dtype), part_kinds(operand.dtype), strict=True):
        key = (address, strides, kind)
        if key not in b.open.reads:
            b.open.reads[key] = b.value(kind)
            b.open.add(loop_ir.Read(b.open.reads[key], loop_ir.Access(address, strides)))
        parts.append(b.open.reads[key])
    return tuple(parts)


def _flat_index(shape: Dims, point: Point) -> int | None:
    index = 0
    for dim, at in zip(constant_shape(shape) or (), point, strict=True):
        if dim != 1:
            if at.axis is not None:
                return None
            index = index * dim + at.fixed
    return index


def read_at_offset(b: LoopBuilder, array: Array, offset: Value) -> Element:
    if b.open is None:
        return load(b, b.offset(array.pointer, offset), array.dtype)
    b.open.nest.touches.append(Touch(b.buffers[array.pointer], False))
    parts = tuple(map(b.value, part_kinds(array.dtype)))
    for part, pointer in zip(parts, part_pointers(b, array.pointer, array.dtype), strict=True):
        b.open.add(loop_ir.Gather(part, pointer, offset))
    return parts


def write(
    b: LoopBuilder, array: Array, point: Point, element: Element, combine: str | None = None, per_row: bool = False
) -> None:
    """Adds a write to the open nest."""
    assert b.open is not None
    nest, (pointer, strides) = b.open.nest, locate(b, array, point)
    b.open.reads.clear()
    nest.touches.append(Touch(b.buffers[pointer], True, None if combine else _footprint(b, array, point, strides)))
    for address, part in zip(part_pointers(b, pointer, array.dtype), element, strict=True):
        sweep = nest.sweeps[0]
        (sweep.after if per_row else sweep.body).append(loop_ir.Write(loop_ir.Access(address, strides), part, combine))


# Whole arrays


@contextmanager
def nest_over(b: LoopBuilder, shape: Dims, order: Sequence[int]) -> Iterator[Point]:
    """Opens a nest whose axes are in `order`, but for those of length 1."""
    shape = tuple(map(b.facts.resolve, shape))
    axes = [axis for axis in order if shape[axis] is not b.one]
    nest = Nest(tuple(shape[axis] for axis in axes) or (b.one,), b.location)
    assert b.open is None
    b.open = OpenNest(nest)
    yield [Coordinate(dim, axes.index(axis) if axis in axes else None) for axis, dim in enumerate(shape)]
    b.open = None
    b.statements.append(nest)


def draft_fill(b: LoopBuilder, destination: Array, source: Operand, order: Sequence[int]) -> Nest:
    """The plain nest that would write the array. It is not emitted."""
    with nest_over(b, destination.shape, order) as point:
        write(b, destination, point, read(b, source, point))
    nest: Nest = b.statements.pop()
    return nest


def has_short_rows(b: LoopBuilder, nest: Nest) -> bool:
    """Whether the last axis is short, and cannot be joined to the one before it."""
    length = nest.extents[-1]
    if len(nest.extents) < 2 or not isinstance(length, Const) or length.value > SHORT_AXIS:
        return False
    footprints = [touch.footprint for touch in nest.touches]
    return not all(each and each.strides[-2] is b.mul(each.strides[-1], length) for each in footprints)


def fill(b: LoopBuilder, destination: Array, source: Operand, order: Sequence[int]) -> list[Element] | None:
    """Writes an array. A small one may overlap its source in any way, and its elements are returned."""
    points = unrolled(destination.shape)
    if points is None:
        nest, shape = draft_fill(b, destination, source, order), tuple(map(b.facts.resolve, destination.shape))
        if not has_short_rows(b, nest):
            b.statements.append(nest)
            return None
        short = next(axis for axis in reversed(order) if shape[axis] is not b.one)
        with nest_over(b, (*shape[:short], b.one, *shape[short + 1 :]), order) as row:
            places = [(*row[:short], *at, *row[short + 1 :]) for at in unrolled((shape[short],)) or ()]
            for place, element in [(place, read(b, source, place)) for place in places]:
                write(b, destination, place, element)
        return None
    elements = [read(b, source, point) for point in points]
    for point, element in zip(points, elements, strict=True):
        store(b, locate(b, destination, point)[0], destination.dtype, element)
    return elements


def stored(b: LoopBuilder, operand: Any) -> Array:
    if isinstance(operand, Array):
        return operand
    order = operand.order or range(len(operand.shape))
    array = allocate(b, operand.dtype, operand.shape, order, operand.memory, operand.is_zeros)
    if operand.strides:
        array.strides, b.buffers[array.pointer].whole = operand.strides, None
    if operand.original is None:
        elements = fill(b, array, operand, order)
    else:
        elements = fill(b, regrouped(b, array, operand.original), as_original(operand), range(len(operand.original)))
    array.elements = None if operand.memory.written else elements or None
    return array


def regrouped(b: LoopBuilder, array: Array, shape: Dims) -> Array:
    """An array that is dense in C order, in another shape of the same size."""
    return Array(array.dtype, shape, dense_strides(b, array.dtype, shape, range(len(shape))), array.pointer)


def as_original(formula: Formula) -> Formula:
    assert formula.original is not None
    return Formula(formula.dtype, formula.original, formula.at, formula.cost)


def initialize(b: LoopBuilder, array: Array, elements: list[Element]) -> None:
    """Stores the elements, in C order, of a new array of constant shape."""
    for point, element in zip(unrolled(array.shape, len(elements)) or (), elements, strict=True):
        store(b, locate(b, array, point)[0], array.dtype, element)
    if 0 < len(elements) <= SMALL and not b.buffers[array.pointer].memory.written:
        array.elements = elements


def for_use_over(b: LoopBuilder, operand: Operand, shape: Dims) -> Operand:
    """The operand, stored if a broadcast to `shape` would certainly repeat its work."""
    if not isinstance(operand, Formula) or operand.cost == 0:
        return operand
    dims = (b.one,) * (len(shape) - len(operand.shape)) + operand.shape
    repeats = any(dim is b.one and extent is not b.one for dim, extent in zip(dims, shape, strict=True))
    return stored(b, operand) if repeats else operand


def cost_of(*operands: Operand) -> int:
    return sum(operand.cost for operand in operands if isinstance(operand, Formula))


# Broadcasting


def broadcast(b: LoopBuilder, shapes: Sequence[Dims], error: type[Exception], template: str) -> Dims:
    """`template` has one `{}`, for the list of shapes."""
    result, clashes = [], []
    for axis in range(-max(map(len, shapes)), 0):
        extent = b.one
        for dim in (b.facts.resolve(shape[axis]) for shape in shapes if len(shape) >= -axis):
            clashes.append(b.all(b.ne(dim, extent), b.ne(dim, 1), b.ne(extent, 1)))
            extent = _broadcast_dim(b, extent, dim)
        result.append(extent)
    if (failed := b.any(*clashes)) is not b.false:
        b.refuse(failed, error, template.format(" ".join(["{}"] * len(shapes))), *shapes)
    return tuple(result)


def _broadcast_dim(b: LoopBuilder, x: Value, y: Value) -> Value:
    for wide, narrow in ((x, y), (y, x)):
        if narrow in (wide, b.one) or b.facts.computed.get(("broadcasts", narrow, wide)):
            return wide
    x, y = sorted((x, y), key=lambda dim: b.facts.ages.get(dim, -1))
    extent = b.select(b.eq(x, 1), y, x)
    for dim in (x, y):
        b.facts.learn(b.facts.computed, ("broadcasts", dim, extent), b.true)
    return extent


def check_fits(b: LoopBuilder, source: Dims, destination: Dims, template: str) -> None:
    """`template` has a `{}` for each of the shapes."""
    pairs = zip(reversed(source), reversed(destination), strict=False)
    b.refuse(b.any(*(b.all(b.ne(x, y), b.ne(x, 1)) for x, y in pairs)), ValueError, template, source, destination)


def memory_of(register: Register) -> AliasClass:
    return register.memory or UNKNOWN

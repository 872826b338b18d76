"""Views and single elements: all of it is scalar arithmetic."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from anfray.ir.indices import RUN_TIME, Index, Slice
from anfray.ir.types import ArrayType, Shape
from anfray.kernels import arrays
from anfray.kernels.arrays import Array, Dims, Element, Formula, Operand, Point
from anfray.kernels.builder import LoopBuilder
from anfray.kernels.facts import MAX_DIM
from anfray.kernels.loop_ir import Const, Value
from anfray.kernels.translation.lowerings import lowers
from anfray.ops import views
from anfray.ops.arithmetic import floor_divmod
from anfray.ops.exchange import rows
from anfray.ops.scalar import UINT64, Real
from anfray.vm.sunk import Step

OUT_OF_BOUNDS = "index {{}} is out of bounds for axis {} with size {{}}"


def filled(b: LoopBuilder, shape: Shape, dims: Iterable[Element]) -> Dims:
    """A shape attribute, with its run-time dimensions."""
    remaining = iter(dims)
    return tuple(next(remaining)[0] if dim is None else b.int(dim) for dim in shape)


def refuse_negative(b: LoopBuilder, shape: Dims, message: str) -> None:
    b.refuse(b.any(*(b.lt(dim, 0) for dim in shape)), ValueError, message)


def wrapped(b: LoopBuilder, index: Value, dim: Value) -> Value:
    return b.select(b.lt(index, 0), b.add(index, dim), index)


def _quotient(b: LoopBuilder, x: Value, y: Value) -> Value:
    quotient: Value = floor_divmod(Real(b, x), Real(b, y))[0].value
    return quotient


def _checked_index(b: LoopBuilder, index: Value, dim: Value, axis: int) -> Value:
    place = wrapped(b, index, dim)
    outside = failed = b.any(b.lt(place, 0), b.not_(b.lt(place, dim)))
    if b.facts.operands(outside, "or"):
        failed = (Real(b, place).cast(UINT64) >= Real(b, dim).cast(UINT64)).value
    b.refuse(failed, IndexError, OUT_OF_BOUNDS.format(axis), index, dim)
    b.assume(outside, False)
    return place


def _entry(b: LoopBuilder, entry: Any, values: Iterator[Element]) -> Any:
    if entry is RUN_TIME:
        return b.facts.resolve(next(values)[0])
    return None if entry is None else b.int(max(-MAX_DIM, min(entry, MAX_DIM)))


def _slice(b: LoopBuilder, dim: Value, start: Value | None, stop: Value | None, step: Value) -> tuple[Value, Value]:
    """The first index and the length.

    A constant bound is clamped on one side only, as passing the other leaves nothing anyway. That makes the lengths
    of `u[2:]` and `u[:-2]` one value.
    """
    b.refuse(b.eq(step, 0), ValueError, "slice step cannot be zero")
    backward = b.lt(step, 0)
    lowest, highest = b.select(backward, -1, 0), b.select(backward, b.sub(dim, 1), dim)

    def bound(given: Value | None, at_low_end: Value) -> Value:
        if given is None:
            return b.select(at_low_end, lowest, highest)
        place = wrapped(b, given, dim)
        if isinstance(given, Const) and abs(given.value) <= MAX_DIM:
            return b.select(at_low_end, b.max(place, lowest), b.min(place, highest))
        return b.min(b.max(place, lowest), highest)

    first, last = bound(start, b.not_(backward)), bound(stop, backward)
    span = b.max(b.select(backward, b.sub(first, last), b.sub(last, first)), 0)
    pace = b.min(b.select(backward, b.sub(0, b.max(step, -MAX_DIM)), step), MAX_DIM)
    length = _quotient(b, b.add(span, b.sub(pace, 1)), pace)
    b.facts.narrow(length, 0, MAX_DIM)
    return first, length


def _indexed(b: LoopBuilder, array: Array, index: Index, values: Iterable[Element]) -> Array:
    remaining, axes = iter(values), iter(enumerate(zip(array.shape, array.strides, strict=True)))
    pointer, shape, strides = array.pointer, [], []
    for entry in index:
        if entry is None:
            shape.append(b.one)
            strides.append(b.zero)
            continue
        axis, (dim, stride) = next(axes)
        if isinstance(entry, Slice):
            start, stop, step = (_entry(b, part, remaining) for part in (entry.start, entry.stop, entry.step))
            first, length = _slice(b, dim, start, stop, step)
            shape.append(length)
            strides.append(b.mul(stride, step))
        else:
            first = _checked_index(b, _entry(b, entry, remaining), dim, axis)
        pointer = b.offset(pointer, b.mul(first, stride))
    return Array(array.dtype, tuple(shape), tuple(strides), pointer)


def _view(b: LoopBuilder, step: Step, array: Array, *bounds: Element, index: Index) -> Array:
    return _indexed(b, array, index, bounds)


def _rows(b: LoopBuilder, step: Step, array: Array, start: Element, count: Element, **attrs: Any) -> Array:
    axis, shape, strides = attrs["axis"], list(array.shape), list(array.strides)
    pointer = b.offset(array.pointer, b.mul(start[0], strides[axis]))
    shape[axis], strides[axis] = count[0], b.mul(strides[axis], attrs["pace"])
    return Array(array.dtype, tuple(shape), tuple(strides), pointer)


def _transpose(b: LoopBuilder, step: Step, array: Array, *, axes: tuple[int, ...]) -> Array:
    return transposed(array, axes)


def transposed(array: Array, axes: Iterable[int]) -> Array:
    shape, strides = zip(*((array.shape[a], array.strides[a]) for a in axes), strict=True) if array.shape else ((), ())
    return Array(array.dtype, shape, strides, array.pointer)


def stretched(b: LoopBuilder, array: Array, shape: Dims) -> Array:
    """The array, broadcast to a shape that it fits."""
    added = len(shape) - len(array.shape)
    axes = zip(array.shape, array.strides, shape[added:], strict=True)
    strides = (arrays.broadcast_stride(b, *axis) for axis in axes)
    return Array(array.dtype, shape, (*(b.zero,) * added, *strides), array.pointer)


def _broadcast_to(b: LoopBuilder, step: Step, array: Array, *dims: Element, shape: Shape) -> Array:
    wanted = filled(b, shape, dims)
    refuse_negative(b, wanted, "all elements of broadcast shape must be non-negative")
    arrays.check_fits(b, array.shape, wanted, "operands could not be broadcast together: {} and requested shape {}")
    arrays.checked_size(b, array.dtype, wanted)
    return stretched(b, array, wanted)


def _diagonal(b: LoopBuilder, step: Step, array: Array, *, writable: bool) -> Array:
    shape, strides = (*array.shape[:-2], b.min(*array.shape[-2:])), (*array.strides[:-2], b.add(*array.strides[-2:]))
    return Array(array.dtype, shape, strides, array.pointer)


def _strided(b: LoopBuilder, step: Step, array: Array, start: Element, *numbers: Element, shape: Shape) -> Array:
    strides, dims = [stride for (stride,) in numbers[: len(shape)]], filled(b, shape, numbers[len(shape) :])
    b.refuse(b.any(*(b.lt(dim, 0) for dim in dims)), IndexError, views.OUTSIDE_ITS_ARRAY)
    arrays.checked_size(b, array.dtype, dims)
    lowest = highest = start[0]
    outside = [b.lt(lowest, 0), b.not_(b.lt(highest, array.shape[0]))]
    for dim, stride in zip(dims, strides, strict=True):
        reach = b.mul(b.sub(dim, 1), stride)
        lowest, highest = b.add(lowest, b.min(reach, 0)), b.add(highest, b.max(reach, 0))
        outside += [b.compute("mul_overflows", b.sub(dim, 1), stride), b.lt(MAX_DIM, reach), b.lt(reach, -MAX_DIM)]
        # After each axis, since the sum over several may wrap around and land inside again.
        outside += [b.lt(lowest, 0), b.not_(b.lt(highest, array.shape[0]))]
    b.refuse(b.all(*(b.ne(dim, 0) for dim in dims), b.any(*outside)), IndexError, views.OUTSIDE_ITS_ARRAY)
    (unit,) = array.strides
    pointer = b.offset(array.pointer, b.mul(start[0], unit))
    return Array(array.dtype, dims, tuple(b.mul(stride, unit) for stride in strides), pointer)


def part_of(b: LoopBuilder, array: Array, part: int) -> Array:
    """The real (0) or imaginary (1) part. A real array is its own only part."""
    pointer = arrays.part_pointers(b, array.pointer, array.dtype)[part]
    elements = array.elements and [(element[part],) for element in array.elements]
    return Array(arrays.part_kinds(array.dtype)[part], array.shape, array.strides, pointer, elements)


def _part(b: LoopBuilder, step: Step, array: Array, *, name: str) -> Array:
    return part_of(b, array, name == "imag")


def _resolved_shape(b: LoopBuilder, size: Value, wanted: Dims) -> Dims:
    """The shape with its unknown dimension worked out."""
    unknown = [b.lt(dim, 0) for dim in wanted]
    seen: Value = b.false
    twice, known, overflows = [], b.one, []
    for dim, is_unknown in zip(wanted, unknown, strict=True):
        twice.append(b.all(seen, is_unknown))
        seen = b.any(seen, is_unknown)
        factor = b.select(is_unknown, 1, dim)
        overflows.append(b.compute("mul_overflows", known, factor))
        known = b.mul(known, factor)
    b.refuse(b.any(*twice), ValueError, "can only specify one unknown dimension")
    rest = b.select(seen, _quotient(b, size, known), 1)
    misfit = b.any(*overflows, b.all(seen, b.eq(known, 0)), b.ne(b.mul(rest, known), size))
    b.refuse(misfit, ValueError, "cannot reshape array of size {} into shape {}", size, wanted)
    shape = tuple(b.select(is_unknown, rest, dim) for dim, is_unknown in zip(wanted, unknown, strict=True))
    for dim in shape:
        b.facts.narrow(dim, 0, MAX_DIM)
    return shape


def _strides_without_copy(b: LoopBuilder, array: Array, shape: Dims, size: Value) -> tuple[Value, Dims]:
    """Whether a reshape can be a view, and its strides if so.

    Old axes that follow on from each other in memory form runs. A new axis must begin wherever a run does.
    """
    runs, inside, expected = [], b.one, b.zero
    for dim, stride in zip(array.shape[::-1], array.strides[::-1], strict=True):
        long = b.ne(dim, 1)
        runs.append((b.all(long, b.any(b.eq(inside, 1), b.ne(stride, expected))), inside, stride))
        expected, inside = b.select(long, b.mul(stride, dim), expected), b.mul(inside, dim)
    strides, boundaries, inside, stride = [], [], b.one, b.int(array.dtype.itemsize)
    for dim in shape[::-1]:
        for begins, elements_inside, run_stride in runs:
            stride = b.select(b.all(begins, b.eq(elements_inside, inside)), run_stride, stride)
        strides.append(stride)
        boundaries.append(inside)
        stride, inside = b.mul(stride, dim), b.mul(inside, dim)
    met = (b.any(b.not_(begins), *(b.eq(inside, at) for at in boundaries)) for begins, inside, _ in runs)
    return b.any(b.eq(size, 0), b.all(*met)), tuple(strides[::-1])


def size_and_new_shape(b: LoopBuilder, array: Array | Formula, wanted: Dims) -> tuple[Value, Dims]:
    size = b.one
    for dim in array.shape[::-1]:
        size = b.mul(size, dim)
    b.facts.narrow(size, 0, MAX_DIM)
    new = _resolved_shape(b, size, wanted)
    arrays.checked_size(b, array.dtype, [b.max(dim, 1) for dim in new])
    return size, new


def _reshape(b: LoopBuilder, step: Step, array: Array, *dims: Element, shape: Shape, dense: bool = False) -> Array:
    size, new = size_and_new_shape(b, array, filled(b, shape, dims))
    packed = arrays.dense_strides(b, array.dtype, new, range(len(new)))
    if array_type_of(step.args[0]).c_contiguous:
        return Array(array.dtype, new, packed, array.pointer)
    memory = arrays.memory_of(step.results[0])

    def parts(source: Array, strides: Dims) -> list[Value]:
        return [b.buffers[source.pointer].owner, source.pointer, *strides]

    def copied() -> list[Value]:
        return parts(arrays.stored(b, copy_of(b, array, memory=memory)), packed)

    is_view, strides = _strides_without_copy(b, array, new, size)
    if dense:
        fits = (b.any(b.eq(dim, 1), b.eq(*pair)) for dim, *pair in zip(new, strides, packed, strict=True))
        is_view, strides = b.any(b.eq(size, 0), b.all(is_view, *fits)), packed
    owner, pointer, *merged = b.branch(is_view, lambda: parts(array, strides), copied)
    if pointer not in b.buffers:
        b.add_buffer(owner, pointer, memory)
    return Array(array.dtype, new, tuple(merged), pointer)


def copy_of(b: LoopBuilder, source: Array | Formula, **layout: Any) -> Formula:
    def at(point: Point) -> Element:
        return arrays.read(b, source, point)

    return Formula(source.dtype, source.shape, at, 1 + arrays.cost_of(source), **layout)


def array_type_of(operand: Any) -> ArrayType:
    assert isinstance(operand.type, ArrayType)
    return operand.type


def _picked_elements(b: LoopBuilder, step: Step, array: Array, values: Iterable[Element]) -> list[Element] | None:
    """What the step selects from an array in registers, found by running it on the elements' numbers."""
    numbers = [b.known(value) for (value,) in values]
    if not array.elements or None in numbers:
        return None
    places = np.arange(len(array.elements)).reshape(arrays.constant_shape(array.shape) or ())
    picked = step.op.run(places, *numbers, **step.attrs)
    return [array.elements[place] for place in np.ravel(picked)] if 0 < picked.size <= arrays.SMALL else None


VIEWS: dict[Any, Any] = {
    views.view: _view,
    rows: _rows,
    views.transpose: _transpose,
    views.reshape: _reshape,
    views.broadcast_to: _broadcast_to,
    views.diagonal: _diagonal,
    views.strided: _strided,
    views.part: _part,
}


@lowers(*VIEWS)
def lower_view(b: LoopBuilder, step: Step, source: Operand, *values: Element, **attrs: Any) -> Array:
    array = arrays.stored(b, source)
    result: Array = VIEWS[step.op](b, step, array, *values, **attrs)
    declared = array_type_of(step.results[0]).shape
    shape = tuple(dim if known is None else b.int(known) for dim, known in zip(result.shape, declared, strict=True))
    result = replace(result, shape=tuple(map(b.facts.resolve, shape)))
    if step.op is not views.part and arrays.constant_shape(result.shape) is not None:
        result.elements = _picked_elements(b, step, array, values)
    return result


@lowers(views.item)
def lower_item(b: LoopBuilder, step: Step, source: Operand, *positions: Element, index: Index) -> Element:
    array = arrays.stored(b, source)
    pointer = _indexed(b, array, index, positions).pointer
    picked = _picked_elements(b, step, array, positions)
    return picked[0] if picked else arrays.load(b, pointer, array.dtype)


@lowers(views.set_item)
def lower_set_item(b: LoopBuilder, step: Step, to: Operand, value: Element, *positions: Element, index: Any) -> None:
    array = arrays.stored(b, to)
    arrays.store(b, _indexed(b, array, index, positions).pointer, array.dtype, value)


@lowers(views.dim)
def lower_dim(b: LoopBuilder, step: Step, array: Array | Formula, *, axis: int) -> Element:
    return (array.shape[axis],)


@lowers(views.stride)
def lower_stride(b: LoopBuilder, step: Step, array: Array | Formula, *, axis: int) -> Element:
    strides = array.strides or arrays.dense_strides(b, array.dtype, array.shape, array_type_of(step.args[0]).order)
    return (b.select(b.eq(array.shape[axis], 1), 0, strides[axis]),)

"""Steps that make an array or a scalar element by element."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

from anfray import ops
from anfray.ir.types import DType, ScalarType, Shape
from anfray.kernels import arrays
from anfray.kernels.arrays import Array, Dims, Element, Formula, Operand, Point
from anfray.kernels.builder import LoopBuilder
from anfray.kernels.facts import INT64
from anfray.kernels.loop_ir import Const
from anfray.kernels.nests import has_no_bits
from anfray.kernels.translation.indexing import array_type_of, copy_of, filled, refuse_negative
from anfray.kernels.translation.lowerings import has_scalar_form, lowers
from anfray.ops.scalar import Complex, Real, Scalar
from anfray.vm.sunk import Step

MISMATCH = "operands could not be broadcast together with shapes {}"


def apply_form(b: LoopBuilder, form: Callable[..., Scalar] | None, *elements: Element, **attrs: Any) -> Element:
    assert form is not None
    operands = (Complex(Real(b, e[0]), Real(b, e[1])) if len(e) == 2 else Real(b, e[0]) for e in elements)
    result = form(*operands, **attrs)
    return (result.real.value, result.imag.value) if isinstance(result, Complex) else (result.value,)


def lower_elementwise(b: LoopBuilder, step: Step, *operands: Any, **attrs: Any) -> Operand:
    if isinstance(step.results[0].type, ScalarType):
        return apply_form(b, step.op.scalar, *(arrays.read(b, operand, ()) for operand in operands), **attrs)
    shape = arrays.broadcast(b, [arrays.shape_of(operand) for operand in operands], ValueError, MISMATCH)
    sources = [arrays.for_use_over(b, operand, shape) for operand in operands]

    def at(point: Point) -> Element:
        return apply_form(b, step.op.scalar, *(arrays.read(b, source, point) for source in sources), **attrs)

    return Formula(array_type_of(step.results[0]).dtype, shape, at, 1 + arrays.cost_of(*sources))


@lowers(ops.python.convert, when=has_scalar_form)
def lower_convert(b: LoopBuilder, step: Step, value: Element, *, to: ScalarType) -> Element:
    return apply_form(b, step.op.scalar, value, source=step.args[0].type, to=to)


def new_array(b: LoopBuilder, step: Step, shape: Dims) -> Array:
    """AliasClass for the step's result."""
    declared = array_type_of(step.results[0])
    return arrays.allocate(b, declared.dtype, shape, declared.order, arrays.memory_of(step.results[0]))


def from_elements(b: LoopBuilder, step: Step, shape: Dims, elements: list[Element]) -> Array:
    """The step's result, from its elements in C order."""
    array = new_array(b, step, shape)
    arrays.initialize(b, array, elements)
    return array


def _new_shape(b: LoopBuilder, step: Step, shape: Shape, dims: tuple[Element, ...]) -> Dims:
    wanted = filled(b, shape, dims)
    refuse_negative(b, wanted, "negative dimensions are not allowed")
    declared = array_type_of(step.results[0])
    arrays.checked_size(b, declared.dtype, [wanted[axis] for axis in reversed(declared.order)])
    return tuple(map(b.facts.resolve, wanted))


@lowers(ops.arrays.empty)
def lower_empty(b: LoopBuilder, step: Step, *dims: Element, shape: Shape, **attrs: Any) -> Array:
    return new_array(b, step, _new_shape(b, step, shape, dims))


@lowers(ops.arrays.full)
def lower_full(b: LoopBuilder, step: Step, value: Element, *dims: Element, shape: Shape, **attrs: Any) -> Formula:
    dtype, is_zeros = array_type_of(step.results[0]).dtype, all(map(has_no_bits, value))
    return Formula(dtype, _new_shape(b, step, shape, dims), lambda point: value, 0, is_zeros=is_zeros)


@lowers(ops.arrays.iota)
def lower_iota(b: LoopBuilder, step: Step, *dims: Element, shape: Shape) -> Formula:
    (length,) = _new_shape(b, step, shape, dims)
    return Formula(INT64, (length,), lambda point: (arrays.position(b, length, point[0]),), 0)


@lowers(ops.arrays.copy)
def lower_copy(b: LoopBuilder, step: Step, source: Array | Formula, **attrs: Any) -> Formula:
    return copy_of(b, source)


@lowers(ops.arrays.arrange)
def lower_arrange(b: LoopBuilder, step: Step, source: Array | Formula, *ranks: Element) -> Formula:
    strides = [b.int(source.dtype.itemsize)] * len(ranks)
    for earlier, later in itertools.combinations(range(len(ranks)), 2):
        is_swapped = b.lt(ranks[earlier][0], ranks[later][0])
        strides[earlier] = b.mul(strides[earlier], b.select(is_swapped, 1, source.shape[later]))
        strides[later] = b.mul(strides[later], b.select(is_swapped, source.shape[earlier], 1))
    return copy_of(b, source, strides=tuple(strides), is_zeros=isinstance(source, Formula) and source.is_zeros)


@lowers(ops.arrays.pack)
def lower_pack(b: LoopBuilder, step: Step, *elements: Element, dtype: DType, shape: Shape) -> Array:
    return from_elements(b, step, filled(b, shape, ()), list(elements))


@lowers(ops.arrays.concatenate)
def lower_concatenate(b: LoopBuilder, step: Step, *pieces: Array | Formula, axis: int) -> Array:
    message = "all the input array dimensions except for the concatenation axis must match exactly"
    total, starts = b.zero, []
    for piece in pieces:
        for other, (dim, first) in enumerate(zip(piece.shape, pieces[0].shape, strict=True)):
            if other != axis:
                b.refuse(b.ne(dim, first), ValueError, message)
        b.refuse(b.compute("add_overflows", total, piece.shape[axis]), ValueError, "too many elements to concatenate")
        starts.append(total)
        total = b.add(total, piece.shape[axis])

    def shape_with(length: Any) -> Dims:
        return tuple(map(b.facts.resolve, (*pieces[0].shape[:axis], length, *pieces[0].shape[axis + 1 :])))

    points = arrays.unrolled(shape_with(total))
    if points is not None and all(isinstance(start, Const) for start in starts):

        def element(point: Point) -> Element:
            piece, start = next(
                pair for pair in zip(pieces[::-1], starts[::-1], strict=True) if b.known(pair[1]) <= point[axis].fixed
            )
            inside = arrays.Coordinate(piece.shape[axis], None, point[axis].fixed - b.known(start))
            return arrays.read(b, piece, (*point[:axis], inside, *point[axis + 1 :]))

        return from_elements(b, step, shape_with(total), list(map(element, points)))
    result = new_array(b, step, shape_with(total))
    for piece, start in zip(pieces, starts, strict=True):
        pointer = b.offset(result.pointer, b.mul(start, result.strides[axis]))
        window = Array(result.dtype, shape_with(piece.shape[axis]), result.strides, pointer)
        arrays.fill(b, window, piece, array_type_of(step.results[0]).order)
    return result

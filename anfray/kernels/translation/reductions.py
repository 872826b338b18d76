"""Steps along axes: reductions become nests, and the rest become routines."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from anfray import ops
from anfray.ir.nodes import AliasClass
from anfray.ir.types import DType, ScalarType
from anfray.kernels import arrays, loop_ir
from anfray.kernels.arrays import Array, Coordinate, Dims, Element, Formula, Operand, Point
from anfray.kernels.builder import LoopBuilder
from anfray.kernels.facts import INT64, MAX_DIM
from anfray.kernels.translation.indexing import array_type_of, part_of, stretched, transposed
from anfray.kernels.translation.lowerings import lowers, on_reals, when_combinable
from anfray.kernels.translation.maps import MISMATCH, apply_form, from_elements, new_array
from anfray.ops.elementwise import UFUNCS
from anfray.ops.scalar import Real
from anfray.vm.sunk import Step

_PRIMITIVES = {
    "add": ("add", "or"),
    "multiply": ("mul", "and"),
    "maximum": ("max", "or"),
    "minimum": ("min", "and"),
    "logical_and": ("and", "and"),
    "logical_or": ("or", "or"),
}
_UNROLLED_TERMS = 64
_UNROLLED_PRODUCT = 128


def primitive(combine: str, dtype: DType) -> str:
    """The loop IR's name for combining with a ufunc."""
    return _PRIMITIVES[combine][dtype.kind == "b"]


def identity_of(combine: str, dtype: DType) -> float:
    op = primitive(combine, dtype)
    if op not in ("min", "max"):
        return op in ("mul", "and")
    limits = (-np.inf, np.inf) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return limits[op == "min"]


def _identity(b: LoopBuilder, combine: str, dtype: DType) -> Element:
    return tuple(b.constant(identity_of(combine, dtype), kind) for kind in arrays.part_kinds(dtype))


def _combined(b: LoopBuilder, combine: str, dtype: DType, elements: list[Element]) -> Element:
    if combine == "add" or not elements:  # A sum of negative zeros is positive.
        elements = [_identity(b, combine, dtype), *elements]
    return functools.reduce(functools.partial(apply_form, b, UFUNCS[getattr(np, combine)].scalar), elements)


def _sum_of_products(b: LoopBuilder, dtype: DType, pairs: list[tuple[Element, Element]]) -> Element:
    """Floats may be rounded once for each term, as in BLAS, which halves the code."""
    if dtype.char not in "fd":
        return _combined(b, "add", dtype, [apply_form(b, UFUNCS[np.multiply].scalar, *pair) for pair in pairs])
    total = Real(b, *_identity(b, "add", dtype))
    for x, y in pairs:
        total = Real(b, *x).apply("muladd", Real(b, *y), total)
    return (total.value,)


def _accumulate(b: LoopBuilder, combine: str, dtype: DType, element: Element, per_row: bool) -> Element:
    assert b.open is not None
    results = tuple(b.value(part.kind) for part in element)
    for result, part in zip(results, element, strict=True):
        b.open.add(loop_ir.Reduce(result, primitive(combine, dtype), part, per_row))
    return results


def reduce_whole(b: LoopBuilder, source: Array | Formula, combine: str, order: Sequence[int] | None = None) -> Element:
    points = arrays.unrolled(source.shape)
    if points is not None:
        return _combined(b, combine, source.dtype, [arrays.read(b, source, point) for point in points])
    order = tuple(order or range(len(source.shape)))
    with arrays.nest_over(b, source.shape, order) as point:
        total = _accumulate(b, combine, source.dtype, arrays.read(b, source, point), per_row=False)
    if not arrays.has_short_rows(b, nest := b.statements.pop()):
        b.statements.append(nest)
        return total
    return reduce_whole(b, _rows_reduced(b, source, combine, order), combine, order)


def _fastest_axis(b: LoopBuilder, shape: Dims, order: Sequence[int]) -> int:
    return next(axis for axis in reversed(order) if b.facts.resolve(shape[axis]) is not b.one)


def _rows_reduced(b: LoopBuilder, source: Array | Formula, combine: str, order: tuple[int, ...]) -> Array | Formula:
    """The source reduced along its fastest axis, which stays with length 1."""
    axes = (_fastest_axis(b, source.shape, order),)
    return _Reduction(b, combine, axes, order, range(len(order)), order, arrays.TEMPORARY).of(source)


@lowers(ops.reductions.reduce, when=when_combinable)
def lower_reduce(
    b: LoopBuilder, step: Step, source: Array | Formula, *, combine: str, axes: tuple[int, ...], keepdims: bool
) -> Operand:
    order = array_type_of(step.args[0]).order
    if combine in ("maximum", "minimum"):
        message = f"zero-size array to reduction operation {combine} which has no identity"
        b.refuse(b.any(*(b.eq(source.shape[axis], 0) for axis in axes)), ValueError, message)
    if isinstance(step.results[0].type, ScalarType):
        return reduce_whole(b, source, combine, order)
    shown = [axis for axis in range(len(order)) if keepdims or axis not in axes]
    layout = array_type_of(step.results[0]).order, arrays.memory_of(step.results[0])
    return _Reduction(b, combine, axes, order, shown, *layout).of(source)


@dataclass(frozen=True)
class _Reduction:
    b: LoopBuilder
    combine: str
    axes: tuple[int, ...]
    order: tuple[int, ...]  # Of the source in memory.
    shown: Sequence[int]  # The source's axes that the result has.
    result_order: tuple[int, ...]
    memory: AliasClass

    def _joined(self, along_kept: Point, along_folded: Point) -> Point:
        return [(along_folded if axis in self.axes else along_kept)[axis] for axis in range(len(self.order))]

    def of(self, source: Array | Formula) -> Array | Formula:
        b, axes, shape = self.b, self.axes, tuple(map(self.b.facts.resolve, source.shape))
        kept = tuple(b.one if axis in axes else dim for axis, dim in enumerate(shape))
        folded = tuple(dim if axis in axes else b.one for axis, dim in enumerate(shape))
        result_shape = tuple(kept[axis] for axis in self.shown)
        is_small = arrays.unrolled(shape, _UNROLLED_TERMS) is not None
        if (terms := arrays.unrolled(folded, _UNROLLED_TERMS if is_small else arrays.SHORT_AXIS)) is not None:
            return self._term_by_term(source, result_shape, terms)
        fastest = _fastest_axis(b, shape, self.order)
        few = arrays.unrolled(kept, 1 if fastest in axes else arrays.SHORT_AXIS)
        if few is None and fastest in axes and sum(dim is not b.one for dim in folded) > 1:
            # An axis at a time, since adding the rows' sums in sequence would be less accurate than NumPy.
            return self.of(_rows_reduced(b, source, self.combine, self.order))
        result = arrays.allocate(b, source.dtype, result_shape, self.result_order, self.memory)
        if few is None:
            self._into_memory(source, result, per_row=fastest in axes)
            return result
        with arrays.nest_over(b, folded, self.order) as point:
            values = [arrays.read(b, source, self._joined(outer, point)) for outer in few]
            totals = [_accumulate(b, self.combine, source.dtype, value, per_row=False) for value in values]
        arrays.initialize(b, result, totals)
        return result

    def _term_by_term(self, source: Array | Formula, shape: Dims, terms: list[Point]) -> Formula:
        b = self.b

        def at(point: Point) -> Element:
            given = dict(zip(self.shown, point, strict=True))
            outer = [given.get(axis, Coordinate(b.one, None)) for axis in range(len(self.order))]
            elements = [arrays.read(b, source, self._joined(outer, term)) for term in terms]
            return _combined(b, self.combine, source.dtype, elements)

        return Formula(source.dtype, shape, at, len(terms) * (1 + arrays.cost_of(source)))

    def _into_memory(self, source: Array | Formula, result: Array, per_row: bool) -> None:
        """Each row gives one element of the result, or else is combined with a row of it."""
        b, dtype, given = self.b, source.dtype, dict(zip(self.shown, result.strides, strict=True))
        strides = tuple(b.zero if axis in self.axes else given[axis] for axis in range(len(self.order)))
        target = Array(dtype, source.shape, strides, result.pointer)
        if not per_row:
            arrays.fill(b, result, _identity(b, self.combine, dtype), self.result_order)
        with arrays.nest_over(b, source.shape, self.order) as point:
            element = arrays.read(b, source, point)
            if per_row:
                arrays.write(b, target, point, _accumulate(b, self.combine, dtype, element, True), per_row=True)
            else:
                arrays.write(b, target, point, element, primitive(self.combine, dtype))


def routine(b: LoopBuilder, name: str, *views: Array, combine: str | None = None) -> None:
    b.statements.append(loop_ir.Routine(name, tuple(arrays.view_of(b, view) for view in views), b.location, combine))


def _axis_last(array: Array, axis: int) -> Array:
    return transposed(array, [*(other for other in range(len(array.shape)) if other != axis), axis])


@lowers(ops.searching.sort, ops.searching.argsort, when=on_reals)
@lowers(ops.reductions.scan, when=when_combinable)
def lower_along_axis(b: LoopBuilder, step: Step, source: Operand, *, axis: int, combine: str | None = None) -> Array:
    """A scan or a sort."""
    array = arrays.stored(b, source)
    result = new_array(b, step, array.shape)
    for part in range(len(arrays.part_kinds(array.dtype))):
        views = (_axis_last(part_of(b, view, part), axis) for view in (result, array))
        routine(b, step.op.name, *views, combine=combine and primitive(combine, array.dtype))
    return result


@lowers(ops.searching.arg_reduce, when=on_reals)
def lower_arg_reduce(b: LoopBuilder, step: Step, source: Operand, *, function: str) -> Operand:
    array = arrays.stored(b, source)
    b.refuse(b.eq(array.shape[-1], 0), ValueError, f"attempt to get {function} of an empty sequence")
    if len(array.shape) > 1:
        result = new_array(b, step, array.shape[:-1])
        routine(b, function, result, array)
        return result
    result = arrays.allocate(b, INT64, (), (), arrays.TEMPORARY)
    routine(b, function, result, array)
    return arrays.load(b, result.pointer, INT64)


@lowers(ops.arrays.nonzero)
def lower_nonzero(b: LoopBuilder, step: Step, source: Operand) -> Array:
    mask = arrays.stored(b, source)
    ones = Formula(INT64, mask.shape, lambda at: (b.compute("cast", *arrays.read(b, mask, at), kind=INT64),), 1)
    (count,) = reduce_whole(b, ones, "add")
    b.facts.narrow(count, 0, MAX_DIM)
    result = new_array(b, step, (count,))
    routine(b, "nonzero", result, mask)
    result.limit = None if b.buffers[result.pointer].memory.written else mask.shape[0]
    return result


def _with_axis(b: LoopBuilder, array: Array, axis: int) -> Array:
    def inserted(values: Dims, value: Any) -> Dims:
        return (*values[:axis], value, *values[axis:])

    shape, strides = inserted(array.shape, b.one), inserted(array.strides, b.int(array.dtype.itemsize))
    return Array(array.dtype, shape, strides, array.pointer, array.elements)


@lowers(ops.linalg.matmul, when=lambda use: use.is_computable)
def lower_matmul(b: LoopBuilder, step: Step, left: Array | Formula, right: Array | Formula) -> Operand:
    dtype, length, other = left.dtype, left.shape[-1], right.shape[-min(2, len(right.shape))]
    message = "matmul: Input operand 1 has a mismatch in its core dimension 0 (size {} is different from {})"
    b.refuse(b.ne(length, other), ValueError, message, other, length)
    length = b.facts.resolve(length)

    def product(x: Operand, at_x: Point, y: Operand, at_y: Point) -> Element:
        return apply_form(b, UFUNCS[np.multiply].scalar, arrays.read(b, x, at_x), arrays.read(b, y, at_y))

    if isinstance(step.results[0].type, ScalarType):
        return reduce_whole(b, Formula(dtype, (length,), lambda at: product(left, at, right, at), 1), "add")
    for matrix, vector, place in (left, right, 0), (right, left, 1):
        order = array_type_of(step.args[place]).order
        if isinstance(matrix, Formula) and len(vector.shape) == 1 and order == (place, 1 - place):
            return _rows_times_vector(b, step, matrix, arrays.stored(b, vector), order)
    x, y = arrays.stored(b, left), arrays.stored(b, right)
    is_row, is_column = len(x.shape) == 1, len(y.shape) == 1
    x, y = _with_axis(b, x, 0) if is_row else x, _with_axis(b, y, 1) if is_column else y
    batch = arrays.broadcast(b, [x.shape[:-2], y.shape[:-2]], ValueError, MISMATCH)
    rows, columns = x.shape[-2], y.shape[-1]
    shape = (*batch, *(() if is_row else (rows,)), *(() if is_column else (columns,)))
    points = arrays.unrolled((*batch, rows, columns))
    if (
        points is not None
        and (terms := arrays.unrolled((length,), _UNROLLED_PRODUCT // (len(points) or 1))) is not None
    ):
        sums = (
            [(arrays.read(b, x, (*at[:-1], k)), arrays.read(b, y, (*at[:-2], k, at[-1]))) for (k,) in terms]
            for at in points
        )
        return from_elements(b, step, shape, [_sum_of_products(b, dtype, pairs) for pairs in sums])
    if dtype.kind != "c" and (terms := arrays.unrolled((length,), arrays.SHORT_AXIS)):

        def sum_of_few(point: Point) -> Element:
            at = [*point, *[Coordinate(b.one, None)] * is_column]
            at[len(batch) : len(batch)] = [Coordinate(b.one, None)] * is_row
            return _combined(b, "add", dtype, [product(x, (*at[:-1], k), y, (*at[:-2], k, at[-1])) for (k,) in terms])

        return Formula(dtype, shape, sum_of_few, 2 * len(terms))
    result = out = new_array(b, step, shape)
    if is_column:
        out = _with_axis(b, out, len(out.shape))
    if is_row:
        out = _with_axis(b, out, len(batch))
    x, y = replace(x, shape=(*x.shape[:-1], length)), replace(y, shape=(*y.shape[:-2], length, columns))
    routine(b, "matmul", out, stretched(b, x, (*batch, rows, length)), stretched(b, y, (*batch, length, columns)))
    return result


def _rows_times_vector(
    b: LoopBuilder, step: Step, matrix: Formula, vector: Array, order: tuple[int, ...]
) -> Array | Formula:
    """For a matrix that is still to be computed, and so need not be stored."""
    kept, summed = order

    def term(at: Point) -> Element:
        return apply_form(
            b, UFUNCS[np.multiply].scalar, arrays.read(b, matrix, at), arrays.read(b, vector, [at[summed]])
        )

    terms = Formula(matrix.dtype, tuple(map(b.facts.resolve, matrix.shape)), term, 1 + matrix.cost)
    return _Reduction(b, "add", (summed,), order, (kept,), (0,), arrays.memory_of(step.results[0])).of(terms)


def lower_routine(b: LoopBuilder, step: Step, *operands: Array | Formula) -> Array:
    """For an operation on arrays that each backend computes its own way."""
    assert step.op.axes is not None
    sources = [arrays.stored(b, operand) for operand in operands]
    result = new_array(b, step, tuple(step.op.axes(*(source.shape for source in sources))))
    routine(b, step.op.name, result, *sources)
    return result

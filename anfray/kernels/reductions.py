"""Steps along axes: reductions become nests, and the rest become routines."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from anfray.ir.types import DType, ScalarType
from anfray.kernels import arrays, form
from anfray.kernels.arrays import Array, Coordinate, Dims, Element, Formula, Operand, Point
from anfray.kernels.builder import Builder
from anfray.kernels.facts import BOOL, INT64, MAX_DIM
from anfray.kernels.indexing import array_type_of, part_of, stretched, transposed
from anfray.kernels.maps import MISMATCH, apply_form, from_elements, new_array
from anfray.ops.elementwise import UFUNCS
from anfray.vm.sunk import Step

_PRIMITIVES = {
    "add": ("add", "or"),
    "multiply": ("mul", "and"),
    "maximum": ("max", "or"),
    "minimum": ("min", "and"),
    "logical_and": ("and", "and"),
    "logical_or": ("or", "or"),
}
_UNROLLED_PRODUCT = 128


def primitive(combine: str, dtype: DType) -> str:
    """The machine form's name for combining with a ufunc."""
    return _PRIMITIVES[combine][dtype.kind == "b"]


def _identity(b: Builder, combine: str, dtype: DType) -> Element:
    op = primitive(combine, dtype)
    number: float = op in ("mul", "and")
    if op in ("min", "max"):
        limits = (-np.inf, np.inf) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        number = limits[op == "min"]
    return tuple(b.constant(number, kind) for kind in arrays.part_kinds(dtype))


def _combined(b: Builder, combine: str, dtype: DType, elements: list[Element]) -> Element:
    if combine == "add" or not elements:  # A sum of negative zeros is positive.
        elements = [_identity(b, combine, dtype), *elements]
    return functools.reduce(functools.partial(apply_form, b, UFUNCS[getattr(np, combine)].scalar), elements)


def _accumulate(b: Builder, combine: str, dtype: DType, element: Element, per_row: bool) -> Element:
    assert b.open is not None
    results = tuple(b.value(part.kind) for part in element)
    for result, part in zip(results, element, strict=True):
        b.open.add(form.Reduce(result, primitive(combine, dtype), part, per_row))
    return results


def reduce_whole(b: Builder, source: Array | Formula, combine: str, order: Sequence[int] | None = None) -> Element:
    points = arrays.unrolled(source.shape)
    if points is not None:
        return _combined(b, combine, source.dtype, [arrays.read(b, source, point) for point in points])
    with arrays.nest_over(b, source.shape, order or range(len(source.shape))) as point:
        return _accumulate(b, combine, source.dtype, arrays.read(b, source, point), per_row=False)


def lower_reduce(
    b: Builder, step: Step, source: Array | Formula, *, combine: str, axes: tuple[int, ...], keepdims: bool
) -> Operand:
    dtype, order, shape = source.dtype, array_type_of(step.args[0]).order, source.shape
    if combine in ("maximum", "minimum"):
        message = f"zero-size array to reduction operation {combine} which has no identity"
        b.refuse(b.any(*(b.eq(shape[axis], 0) for axis in axes)), ValueError, message)
    if isinstance(step.results[0].type, ScalarType):
        return reduce_whole(b, source, combine, order)
    shown = [axis for axis in range(len(shape)) if keepdims or axis not in axes]
    kept = tuple(b.one if axis in axes else dim for axis, dim in enumerate(shape))
    folded = tuple(dim if axis in axes else b.one for axis, dim in enumerate(shape))
    result_shape = tuple(kept[axis] for axis in shown)

    def joined(along_kept: Point, along_folded: Point) -> Point:
        return [along_folded[axis] if axis in axes else along_kept[axis] for axis in range(len(shape))]

    inner = arrays.unrolled(folded, arrays.SHORT_AXIS if arrays.unrolled(shape, 64) is None else 64)
    if inner is not None:

        def at(point: Point) -> Element:
            outer = [
                point[shown.index(axis)] if axis in shown else Coordinate(b.one, None) for axis in range(len(shape))
            ]
            return _combined(b, combine, dtype, [arrays.read(b, source, joined(outer, fixed)) for fixed in inner])

        return Formula(dtype, result_shape, at, len(inner) * (1 + arrays.cost_of(source)))
    along_rows = next(axis for axis in reversed(order) if shape[axis] is not b.one) in axes
    outers = arrays.unrolled(kept, 1 if along_rows else arrays.SHORT_AXIS)
    if outers is not None:
        with arrays.nest_over(b, folded, order) as point:
            values = [arrays.read(b, source, joined(outer, point)) for outer in outers]
            elements = [_accumulate(b, combine, dtype, value, per_row=False) for value in values]
        return from_elements(b, step, result_shape, elements)
    result = new_array(b, step, result_shape)
    strides = tuple(b.zero if axis in axes else result.strides[shown.index(axis)] for axis in range(len(shape)))
    target = Array(dtype, shape, strides, result.pointer)
    in_steps = not along_rows or sum(dim is not b.one for dim in folded) > 1
    if in_steps:
        arrays.fill(b, result, _identity(b, combine, dtype), array_type_of(step.results[0]).order)
    with arrays.nest_over(b, shape, order) as point:
        element = arrays.read(b, source, point)
        if along_rows:
            element = _accumulate(b, combine, dtype, element, per_row=True)
        arrays.write(b, target, point, element, primitive(combine, dtype) if in_steps else None, along_rows)
    return result


def routine(b: Builder, name: str, *views: Array, combine: str | None = None) -> None:
    b.statements.append(form.Routine(name, tuple(arrays.view_of(b, view) for view in views), b.location, combine))


def _axis_last(array: Array, axis: int) -> Array:
    return transposed(array, [*(other for other in range(len(array.shape)) if other != axis), axis])


def lower_along_axis(b: Builder, step: Step, source: Operand, *, axis: int, combine: str | None = None) -> Array:
    """A scan or a sort."""
    array = arrays.stored(b, source)
    result = new_array(b, step, array.shape)
    for part in range(len(arrays.part_kinds(array.dtype))):
        views = (_axis_last(part_of(b, view, part), axis) for view in (result, array))
        routine(b, step.op.name, *views, combine=combine and primitive(combine, array.dtype))
    return result


def lower_arg_reduce(b: Builder, step: Step, source: Operand, *, function: str) -> Operand:
    array = arrays.stored(b, source)
    b.refuse(b.eq(array.shape[-1], 0), ValueError, f"attempt to get {function} of an empty sequence")
    if len(array.shape) > 1:
        result = new_array(b, step, array.shape[:-1])
        routine(b, function, result, array)
        return result
    result = arrays.allocate(b, INT64, (), (), arrays.TEMPORARY)
    routine(b, function, result, array)
    return arrays.load(b, result.pointer, INT64)


def lower_nonzero(b: Builder, step: Step, source: Operand) -> Array:
    mask = arrays.stored(b, source)
    ones = Formula(INT64, mask.shape, lambda at: (b.compute("cast", *arrays.read(b, mask, at), kind=INT64),), 1)
    (count,) = reduce_whole(b, ones, "add")
    b.facts.narrow(count, 0, MAX_DIM)
    result = new_array(b, step, (count,))
    routine(b, "nonzero", result, replace(mask, dtype=BOOL))
    return result


def _with_axis(b: Builder, array: Array, axis: int) -> Array:
    def inserted(values: Dims, value: Any) -> Dims:
        return (*values[:axis], value, *values[axis:])

    shape, strides = inserted(array.shape, b.one), inserted(array.strides, b.int(array.dtype.itemsize))
    return Array(array.dtype, shape, strides, array.pointer, array.elements)


def lower_matmul(b: Builder, step: Step, left: Array | Formula, right: Array | Formula) -> Operand:
    dtype, length, other = left.dtype, left.shape[-1], right.shape[-min(2, len(right.shape))]
    message = "matmul: Input operand 1 has a mismatch in its core dimension 0 (size {} is different from {})"
    b.refuse(b.ne(length, other), ValueError, message, other, length)
    length = b.facts.resolve(length)

    def product(x: Operand, at_x: Point, y: Operand, at_y: Point) -> Element:
        return apply_form(b, UFUNCS[np.multiply].scalar, arrays.read(b, x, at_x), arrays.read(b, y, at_y))

    if isinstance(step.results[0].type, ScalarType):
        return reduce_whole(b, Formula(dtype, (length,), lambda at: product(left, at, right, at), 1), "add")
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
        sums = ([product(x, (*at[:-1], k), y, (*at[:-2], k, at[-1])) for (k,) in terms] for at in points)
        return from_elements(b, step, shape, [_combined(b, "add", dtype, elements) for elements in sums])
    result = out = new_array(b, step, shape)
    if is_column:
        out = _with_axis(b, out, len(out.shape))
    if is_row:
        out = _with_axis(b, out, len(batch))
    x, y = replace(x, shape=(*x.shape[:-1], length)), replace(y, shape=(*y.shape[:-2], length, columns))
    routine(b, "matmul", out, stretched(b, x, (*batch, rows, length)), stretched(b, y, (*batch, length, columns)))
    return result

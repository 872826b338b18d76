"""Transposes and reshapes of formulas, as arithmetic on their readers' indices, so that nothing is stored for them.

A reshape that joins or splits axes, as `repeat` and `tile` end with, cannot be read at any position without dividing.
So its reader takes the original shape instead, and sees its other operands that way too.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from anfray.ir.indices import WHOLE
from anfray.ir.operation import Role
from anfray.ir.types import ArrayType, ScalarType
from anfray.kernels import arrays
from anfray.kernels.arrays import Array, Coordinate, Dims, Element, Formula, Operand, Point
from anfray.kernels.builder import LoopBuilder
from anfray.kernels.translation.indexing import array_type_of, filled, size_and_new_shape
from anfray.kernels.translation.lowerings import Lowering
from anfray.kernels.translation.maps import lower_elementwise
from anfray.kernels.translation.reductions import reduce_whole
from anfray.ops import reductions, views
from anfray.vm.sunk import Step

_SHORTEST_ROW = 8  # In the original shape. The reader's own work would waste vectors on shorter ones.


def _is_regrouped(operand: Operand) -> bool:
    return isinstance(operand, Formula) and operand.original is not None


def readable(b: LoopBuilder, operands: Sequence[Operand]) -> list[Operand]:
    """As other modules can take them."""
    return [arrays.stored(b, operand) if _is_regrouped(operand) else operand for operand in operands]


def lower_step(b: LoopBuilder, lowering: Lowering, step: Step, args: Sequence[Any]) -> Any:
    """The step's result, which is what `lowering` gives unless this module can do better."""
    source = args[0] if args else None
    if isinstance(source, Formula) and not source.strides and (view := _view(b, step, source, args[1:])) is not None:
        return view
    if step.op.role is not Role.SHAPE and (found := next(filter(_is_regrouped, args), None)):
        seen = [_in_original_shape(b, arg, found) for arg in args]
        if None not in seen and (b.known(found.original[-1]) or 0) >= _SHORTEST_ROW:
            if lowering is lower_elementwise and array_type_of(step.results[0]).c_contiguous:
                return replace(lowering(b, step, *seen, **step.attrs), shape=found.shape, original=found.original)
            is_total = step.op is reductions.reduce and isinstance(step.result_type, ScalarType)
            if is_total and step.attrs["combine"] not in ("minimum", "maximum"):
                return reduce_whole(b, arrays.as_original(found), step.attrs["combine"])
        args = readable(b, args)
    return lowering(b, step, *args, **step.attrs)


def _in_original_shape(b: LoopBuilder, operand: Operand, model: Formula) -> Operand | None:
    assert model.original is not None
    if isinstance(operand, tuple):
        return operand
    if operand.shape != model.shape:
        return None
    if isinstance(operand, Formula):
        return arrays.as_original(operand) if operand.original == model.original else None
    is_dense = operand.strides == arrays.regrouped(b, operand, operand.shape).strides
    return arrays.regrouped(b, Array(operand.dtype, (), (), operand.pointer), model.original) if is_dense else None


def _view(b: LoopBuilder, step: Step, source: Formula, numbers: Sequence[Element]) -> Formula | None:
    if step.op.role is not Role.VIEW or arrays.memory_of(step.results[0]).written:
        return None
    declared = step.result_type
    if not isinstance(declared, ArrayType) or (declared.size is not None and declared.size <= arrays.SMALL):
        return None
    if step.op is views.reshape and (declared.c_contiguous or declared.ndim == 1):
        return _reshaped(b, source, size_and_new_shape(b, source, filled(b, step.attrs["shape"], numbers))[1])
    if source.original is not None:
        return None
    if step.op is views.transpose:
        return _with_axes(b, source, step.attrs["axes"])
    if step.op is views.view and all(entry is None or entry == WHOLE for entry in step.attrs["index"]):
        own = iter(range(len(source.shape)))
        return _with_axes(b, source, [None if entry is None else next(own) for entry in step.attrs["index"]])
    return None


def _with_axes(b: LoopBuilder, source: Formula, axes: Sequence[int | None]) -> Formula:
    """Each axis is one of the source's, or is new. Those that are new or left out have length 1."""

    def at(point: Point) -> Element:
        given = dict(zip(axes, point, strict=True))
        return source.at([given.get(axis, Coordinate(b.one, None)) for axis in range(len(source.shape))])

    return Formula(source.dtype, tuple(b.one if axis is None else source.shape[axis] for axis in axes), at, source.cost)


def _reshaped(b: LoopBuilder, source: Formula, shape: Dims) -> Formula:
    source = source if source.original is None else arrays.as_original(source)
    old, shape = (tuple(map(b.facts.resolve, dims)) for dims in (source.shape, shape))
    long = [axis for axis, dim in enumerate(old) if dim is not b.one]
    source = _with_axes(b, replace(source, shape=old), long or [None])
    if source.shape != (tuple(dim for dim in shape if dim is not b.one) or (b.one,)):
        return Formula(source.dtype, shape, source.at, source.cost, original=source.shape)
    own = iter(range(len(long)))
    return _with_axes(b, source, [None if dim is b.one else next(own) for dim in shape])

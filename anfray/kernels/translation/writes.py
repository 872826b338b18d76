"""Assigning to arrays, and indexing them with other arrays."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from anfray import ops
from anfray.kernels import arrays
from anfray.kernels.arrays import TEMPORARY, Array, Element, Formula, Operand, Point
from anfray.kernels.builder import LoopBuilder
from anfray.kernels.facts import INT64
from anfray.kernels.loop_ir import TALLY, Value
from anfray.kernels.nests import Touch
from anfray.kernels.overlap import distance, is_harmless
from anfray.kernels.translation import tallies
from anfray.kernels.translation.indexing import OUT_OF_BOUNDS, array_type_of, copy_of, part_of, stretched, wrapped
from anfray.kernels.translation.lowerings import lowers, when_combinable
from anfray.kernels.translation.reductions import primitive, reduce_whole, routine
from anfray.vm.sunk import Step

_MISFIT = "shape mismatch: value array of shape {} could not be broadcast to indexing result of shape {}"


@lowers(ops.views.assign)
def lower_assign(b: LoopBuilder, step: Step, to: Operand, source: Operand) -> None:
    destination, order = arrays.stored(b, to), array_type_of(step.args[0]).order
    shape = destination.shape
    arrays.check_fits(b, arrays.shape_of(source), shape, "could not broadcast input array from shape {} into shape {}")
    place = (destination.pointer, shape, destination.strides)
    if isinstance(source, Array) and (source.pointer, source.shape, source.strides) == place:
        return
    source = arrays.for_use_over(b, source, shape)
    if arrays.unrolled(shape) is not None:
        arrays.fill(b, destination, source, order)
        return
    nest = arrays.draft_fill(b, destination, source, order)
    *reads, write = nest.touches
    risks = dict.fromkeys(read for read in reads if read.conflicts(write) and not read.aligned(write))

    def directly() -> list[Value]:
        arrays.fill(b, destination, source, order)
        return []

    def by_copy() -> list[Value]:
        assert not isinstance(source, tuple)
        own_order = order if len(source.shape) == len(shape) else ()
        arrays.fill(b, destination, arrays.stored(b, copy_of(b, source, order=own_order)), order)
        return []

    harmless = b.all(*(is_harmless(b, nest.extents, read.footprint, write.footprint) for read in risks))
    if harmless is not b.true and any(_is_stencil(b, read, write) for read in risks):
        harmless = b.false
    b.branch(harmless, directly, by_copy)


def _is_stencil(b: LoopBuilder, read: Touch, write: Touch) -> bool:
    """Whether they are windows on every axis of one array. Those nearly always overlap, so a test would be wasted."""
    whole = write.buffer.whole
    if read.buffer is not write.buffer or whole is None or read.footprint is None or write.footprint is None:
        return False
    axes = len(write.footprint.strides)
    if axes != sum(dim is not b.one for dim in whole.shape):
        return False
    return axes > 1 or b.known(distance(b, read.footprint.pointer, write.footprint.pointer)) is not None


def _selection(b: LoopBuilder, array: Array, indices: Sequence[Array]) -> Formula:
    """The byte offsets of `array[indices]`. They are valid after `_check_indices`."""
    message = "shape mismatch: indexing arrays could not be broadcast together with shapes {}"
    leading = arrays.broadcast(b, [index.shape for index in indices], IndexError, message)
    count = len(indices)

    def at(point: Point) -> Element:
        places = [
            wrapped(b, arrays.read(b, index, point[: len(leading)])[0], dim)
            for index, dim in zip(indices, array.shape, strict=False)
        ]
        places += [arrays.position(b, *axis) for axis in zip(array.shape[count:], point[len(leading) :], strict=True)]
        offset = b.zero
        for place, stride in zip(places, array.strides, strict=True):
            offset = b.add(offset, b.mul(place, stride))
        return (offset,)

    return Formula(INT64, (*leading, *array.shape[count:]), at, 1)


def _check_indices(b: LoopBuilder, array: Array, indices: Sequence[Array]) -> None:
    if all(
        x.limit and b.facts.at_most(b.facts.resolve(x.limit), dim, 0)
        for x, dim in zip(indices, array.shape, strict=False)
    ):
        return
    extremes = [[reduce_whole(b, index, combine)[0] for combine in ("minimum", "maximum")] for index in indices]
    selects = b.all(*(b.ne(dim, 0) for index in indices for dim in index.shape))
    for axis, ((lowest, highest), dim) in enumerate(zip(extremes, array.shape, strict=False)):
        too_high = b.not_(b.lt(highest, dim))
        failed = b.all(selects, b.any(too_high, b.lt(lowest, b.sub(0, dim))))
        b.refuse(failed, IndexError, OUT_OF_BOUNDS.format(axis), b.select(too_high, highest, lowest), dim)


@lowers(ops.arrays.gather)
def lower_gather(b: LoopBuilder, step: Step, *operands: Operand) -> Formula:
    array, *indices = (arrays.stored(b, operand) for operand in operands)
    offsets = _selection(b, array, indices)
    _check_indices(b, array, indices)
    return Formula(array.dtype, offsets.shape, lambda at: arrays.read_at_offset(b, array, offsets.at(at)[0]), 2)


@lowers(ops.arrays.scatter, when=when_combinable)
def lower_scatter(
    b: LoopBuilder, step: Step, to: Operand, source: Operand, *indices: Any, combine: str | None, tally: bool = False
) -> None:
    array = arrays.stored(b, to)

    def in_order() -> list[Value]:
        _scatter(b, array, source, [arrays.stored(b, index) for index in indices], combine)
        return []

    def in_tables() -> list[Value]:
        arrays.check_fits(b, arrays.shape_of(source), indices[0].shape, _MISFIT)
        tallies.add_to(b, array, indices[0], source)
        return []

    may_tally = tally and b.has_routine(TALLY)
    b.branch(tallies.is_worthwhile(b, array, indices[0]) if may_tally else b.false, in_tables, in_order)


def _scatter(b: LoopBuilder, array: Array, source: Operand, indices: Sequence[Array], combine: str | None) -> None:
    selection = _selection(b, array, indices)
    arrays.check_fits(b, arrays.shape_of(source), selection.shape, _MISFIT)
    _check_indices(b, array, indices)
    if isinstance(source, tuple):
        values = arrays.allocate(b, array.dtype, (), (), TEMPORARY)
        arrays.initialize(b, values, [source])
    else:
        values = arrays.stored(b, source)
        if b.buffers[values.pointer].may_overlap(b.buffers[array.pointer]):
            values = arrays.stored(b, copy_of(b, values))
    offsets = arrays.stored(b, selection)
    base, values = Array(array.dtype, (), (), array.pointer), stretched(b, values, selection.shape)
    if array.dtype.char == "e":
        base, values = (replace(view, dtype=np.dtype("uint16")) for view in (base, values))
    for part in range(len(arrays.part_kinds(array.dtype))):
        views = part_of(b, base, part), offsets, part_of(b, values, part)
        routine(b, "scatter", *views, combine=combine and primitive(combine, array.dtype))

"""Sorting and searching. Axes are never negative."""

from __future__ import annotations

from typing import Any

import numpy as np

from anfray.ir import terms
from anfray.ir.builder import GraphBuilder
from anfray.ir.dimensions import UNNAMED
from anfray.ir.operation import NumPyCall, Operation, Signature, Takes
from anfray.ir.terms import Term
from anfray.ir.types import ArrayType, Numeric, ScalarType, array_type
from anfray.ops import arrays, installed
from anfray.ops.backward import BackwardStep, from_result, scaled
from anfray.ops.shapes import has_axis, same_axes

_INT64, _FLOAT64 = np.dtype("int64"), np.dtype("float64")


def _infer_arg_reduce(array: ArrayType, *, function: str) -> Numeric:
    if array.shape[-1] == 0:
        raise ValueError(f"attempt to get {function} of an empty sequence")
    return array_type(_INT64, array.shape[:-1]) if array.ndim > 1 else ScalarType(_INT64)


# "argmax" or "argmin" along the last axis: the first extreme, or the first NaN.
arg_reduce = Operation(
    "arg_reduce",
    Signature(Takes.ARRAY, attributes="function"),
    _infer_arg_reduce,
    lambda array, *, function: getattr(array, function)(-1),
    lambda array, *, function: array.shape[-1] is None,
    axes=lambda array, *, function: array[:-1],
    title=lambda function: function,
)


@from_result
def _sort_gradient(step: BackwardStep, g: Term) -> None:
    b, axis, dims = step.builder, step.attrs["axis"], g.shape
    ranks = b.emit(argsort, b.emit(argsort, step.value(step.args[0]), axis=axis), axis=axis)
    others = (b.iota(dim).on_axis(0, g.ndim - each) for each, dim in enumerate(dims))
    step.add(step.args[0], b.emit(arrays.gather, g, *(ranks if i == axis else at for i, at in enumerate(others))))


# Both are stable, and put NaN last.
sort = Operation(
    "sort",
    Signature(Takes.ARRAY, attributes="axis", requires=has_axis),
    lambda array, *, axis: array_type(array.dtype, array.shape, array.copy_order),
    lambda array, *, axis: np.sort(array, axis, stable=True),
    axes=same_axes,
    gradient=_sort_gradient,
)
argsort = Operation(
    "argsort",
    Signature(Takes.ARRAY, attributes="axis", requires=has_axis),
    lambda array, *, axis: array_type(_INT64, array.shape),
    lambda array, *, axis: np.argsort(array, axis, stable=True),
    axes=same_axes,
)
# NumPy's default kind, whose order of equal elements depends on the release and the processor.
quick_argsort = Operation(
    "quick_argsort",
    argsort.signature,
    argsort.infer,
    lambda array, *, axis: np.argsort(array, axis),
    axes=same_axes,
    title=lambda axis: "argsort",
)


def _run_middles(array: Any) -> Any:
    count = array.shape[-1]
    if not count:
        return np.full((*array.shape[:-1], 2), np.nan, array.dtype)
    ranks = [(count - 1) // 2, count // 2]
    pairs = np.partition(array, ranks)[..., ranks]
    return np.ascontiguousarray(np.where(np.isnan(array).any(-1, keepdims=True), np.nan, pairs))


@from_result
def _middles_gradient(step: BackwardStep, g: Term) -> None:
    """Equal elements share it."""
    array, pairs, last = step.value(step.args[0]), step.value(step.node), g.ndim - 1
    for one in slice(1), slice(1, None):
        is_middle = array == pairs.along(last, one)
        sharers = is_middle.astype(g.dtype).reduce("add", [last], keepdims=True)
        step.add(step.args[0], terms.where(is_middle, g.along(last, one) / sharers, 0))


# The last axis becomes its two middle values in order, which are one element if its length is odd. They are NaN if it
# holds a NaN or nothing.
middles = Operation(
    "middles",
    Signature(Takes.ARRAY, requires=lambda array: array.dtype.char in "fd"),
    lambda array: array_type(array.dtype, (*array.shape[:-1], 2)),
    _run_middles,
    axes=lambda array: (*array[:-1], UNNAMED),
    gradient=_middles_gradient,
    title=lambda: "median",
)


def _are_interps_vectors(*types: ArrayType) -> bool:
    return all(x.ndim == 1 and x.dtype == _FLOAT64 for x in types) and types[3].shape == (2,)


def _run_interp(x: Any, knots: Any, values: Any, ends: Any) -> Any:
    count = min(len(knots), len(values))
    return np.interp(x, knots[:count], values[:count], *ends) if count else np.full(len(x), ends[0])


def _call_interp(
    b: GraphBuilder, x: Term, xp: Term, fp: Term, left: Term | None = None, right: Term | None = None
) -> Any:
    given = [x, xp, fp, *(end for end in (left, right) if end is not None)]
    if any(each is None or each.dtype.kind == "c" for each in given):
        return NotImplemented
    if [each.ndim for each in given[1:]] != [1, 1, 0, 0][: len(given) - 1]:
        return NotImplemented
    has_knots = xp.dim(0) > 0
    may_lack_knots = has_knots is not True and installed.interp_needs_no_knots_for_no_points()
    b.check(has_knots | (x.size == 0) if may_lack_knots else has_knots, ValueError, "array of sample points is empty")
    b.check(xp.dim(0) == fp.dim(0), ValueError, "fp and xp are not of the same length.")
    first, last = fp, fp
    if may_lack_knots:
        spare = b.full(fp.dtype.type(0), [1])
        first = b.emit(arrays.concatenate, fp.along(0, slice(1)), spare, axis=0)
        last = b.emit(arrays.concatenate, spare, fp.along(0, slice(-1, None)), axis=0)
    ends = b.alike([first[0] if left is None else left, last[-1] if right is None else right], _FLOAT64)
    packed = b.emit(arrays.pack, *ends, dtype=_FLOAT64, shape=(2,))
    result = b.emit(interp, *b.alike([x.flat(), xp, fp], _FLOAT64), packed)
    return result if x.ndim == 1 else result.reshape(x.shape).operand()


@from_result
def _interp_gradient(step: BackwardStep, g: Term) -> None:
    """At a knot it is that of the piece to the right, and at the last knot that of the last piece."""
    b, (x, knots, values) = step.builder, map(step.value, step.args[:3])
    count = knots.dim(0)

    def at(array: Term, index: Term) -> Term:
        return b.emit(arrays.gather, array, index)

    def within(index: Term, top: Any) -> Term:
        return b.ufunc(np.maximum, b.ufunc(np.minimum, index, top), 0)

    # Interpolating the knots' own positions finds each piece, or by rounding the next one.
    positions = b.iota(count).astype(_FLOAT64)
    guess = within(b.emit(interp, x, knots, positions, b.full(np.float64(0), [2])).astype(_INT64), count - 1)
    low = within(guess - (at(knots, guess) > x).astype(_INT64), count - 2)
    high = within(low + 1, count - 1)

    is_below, is_above = x < knots[0], x > knots[-1]
    width = at(knots, high) - at(knots, low)
    has_slope = (width > 0) & ~(is_below | is_above)
    share = terms.where(has_slope, (x - at(knots, low)) / width, 1)
    by_x = terms.where(has_slope, scaled(g, (at(values, high) - at(values, low)) / width), 0)
    if step.wants(step.args[0]):
        step.add(step.args[0], by_x)
    for table, amount in zip(step.args[1:3], (-by_x, terms.where(is_below | is_above, 0, g)), strict=True):
        if step.wants(table):
            for index, part in (low, 1 - share), (high, share):
                b.emit(arrays.scatter, step.window(table), scaled(amount, part), index, combine="add")
    if step.wants(step.args[3]):
        outside = (terms.where(side, g, 0).reduce() for side in (is_below, is_above))
        step.add(step.args[3], b.emit(arrays.pack, *outside, dtype=_FLOAT64, shape=(2,)))


# interp(x, knots, values, ends): `np.interp` on vectors, where `ends` holds its `left` and `right`. It never raises, so
# it uses only as many knots as have values, and with none it gives `left`.
interp = Operation(
    "interp",
    Signature(*[Takes.ARRAY] * 4, requires=_are_interps_vectors),
    lambda x, *others: array_type(_FLOAT64, x.shape),
    _run_interp,
    axes=lambda x, *others: x,
    is_routine=True,
    gradient=_interp_gradient,
    numpy=NumPyCall(np.interp, _call_interp, "a, a[0], a[1]"),
)

"""Reductions and scans. Axes are never negative."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from anfray.ir.dimensions import Names
from anfray.ir.indices import inverse
from anfray.ir.operation import Operation, Signature, Takes
from anfray.ir.terms import Term, size_of, where
from anfray.ir.types import ArrayType, DType, Numeric, ScalarType, array_type
from anfray.ops import arrays, elementwise
from anfray.ops.backward import BackwardStep, both_adjoints, from_result, scaled
from anfray.ops.shapes import same_axes

# The ufuncs that `reduce` and `scan` may combine with, and what NumPy calls each reduction. The dtype stays the same.
COMBINERS = {
    "add": "sum",
    "multiply": "prod",
    "maximum": "max",
    "minimum": "min",
    "logical_and": "all",
    "logical_or": "any",
}
_NO_IDENTITY = ("maximum", "minimum")


def _without_axes(array: ArrayType, dtype: DType, axes: tuple[int, ...], keepdims: bool) -> Numeric:
    if keepdims:
        return array_type(dtype, [1 if axis in axes else dim for axis, dim in enumerate(array.shape)], array.order)
    kept = [axis for axis in range(array.ndim) if axis not in axes]
    if not kept:
        return ScalarType(dtype)
    return array_type(dtype, [array.shape[axis] for axis in kept], [kept.index(a) for a in array.order if a in kept])


def _infer_reduce(array: ArrayType, *, combine: str, axes: tuple[int, ...], keepdims: bool) -> Numeric:
    if combine in _NO_IDENTITY and any(array.shape[axis] == 0 for axis in axes):
        raise ValueError(f"zero-size array to reduction operation {combine} which has no identity")
    return _without_axes(array, array.dtype, axes, keepdims)


def _run_reduce(array: Any, *, combine: str, axes: tuple[int, ...], keepdims: bool) -> Any:
    return getattr(np, combine).reduce(array, axes, array.dtype, keepdims=keepdims)


def _combines(array: Any, combine: str | None) -> bool:
    return combine is not None and (array.dtype.kind == "b" or not combine.startswith("logical"))


def _reduces(array: Any, *, combine: str | None, axes: tuple[int, ...], keepdims: bool) -> bool:
    are_distinct = len(axes) == len({*axes} & {*range(array.ndim)})
    return _combines(array, combine) and bool(axes) and are_distinct and axes == (*sorted(axes),)


def _reduced_axes(array: Names, *, combine: str, axes: tuple[int, ...], keepdims: bool) -> Names:
    return array if keepdims else tuple(name for axis, name in enumerate(array) if axis not in axes)


def _flipped(x: Term, axis: int) -> Term:
    return x.along(axis, slice(None, None, -1))


def _product_of_others(x: Term, axes: Sequence[int]) -> Term:
    """Without dividing, so that zeros are no special case."""
    order = [*(axis for axis in range(x.ndim) if axis not in axes), *axes]
    moved, last = x.transpose(order), x.ndim - len(axes)
    rows = moved.reshape([*moved.shape[:last], size_of(moved.shape[last:])])

    def of_earlier(rows: Term) -> Term:
        ones = x.builder.full(x.dtype.type(1), [*rows.shape[:last], 1])
        padded = x.builder.emit(arrays.concatenate, ones, rows, axis=last)
        return padded.scan("multiply", last).along(last, slice(None, -1))

    others: Term = of_earlier(rows) * _flipped(of_earlier(_flipped(rows, last)), last)
    return others.reshape(moved.shape).transpose(inverse(order))


@from_result
def _reduce_gradient(step: BackwardStep, g: Term) -> None:
    (array,), axes, combine = step.args, step.attrs["axes"], step.attrs["combine"]
    type_: Any = array.type

    def widened(reduced: Term) -> Term:
        if step.attrs["keepdims"] or not reduced.ndim:
            return reduced
        return reduced.view([None if axis in axes else slice(None) for axis in range(type_.ndim)])

    if combine == "add":
        step.add(array, widened(g).repeated_to(step.dims(array), type_.order))
    elif combine == "multiply":
        step.add(array, scaled(widened(g), _product_of_others(step.value(array), axes).conj()))
    else:
        chosen = step.value(array) == widened(step.value(step.node))
        ties = chosen.astype(np.result_type(g.dtype, np.float32)).reduce("add", axes, keepdims=step.attrs["keepdims"])
        step.add(array, where(chosen, widened((g / ties).astype(g.dtype)), 0))


reduce = Operation(
    "reduce",
    Signature(Takes.ARRAY, attributes="combine axes keepdims", requires=_reduces),
    _infer_reduce,
    _run_reduce,
    lambda array, *, combine, axes, keepdims: combine in _NO_IDENTITY and any(array.shape[a] is None for a in axes),
    axes=_reduced_axes,
    gradient=_reduce_gradient,
    title=lambda combine, **attrs: COMBINERS[combine],
)


@from_result
def _scan_gradient(step: BackwardStep, g: Term) -> None:
    (array,), axis, combine = step.args, step.attrs["axis"], step.attrs["combine"]
    if combine == "add":
        step.add(array, _flipped(_flipped(g, axis).scan("add", axis), axis))
        return
    x, out, adjoint = step.value(array), step.value(step.node), g.snapshot()

    def undo(before: Term) -> None:
        here, earlier = adjoint.along(axis, before + 1), adjoint.along(axis, before)
        operands = out.along(axis, before).operand(), x.along(axis, before + 1).operand()
        to_earlier, to_x = both_adjoints(elementwise.UFUNCS[getattr(np, combine)], here.snapshot(), *operands)
        earlier.assign(earlier + to_earlier)
        here.assign(to_x)

    step.count_down(x.dim(axis) - 1, undo)
    step.add(array, adjoint.snapshot())


# `ufunc.accumulate`, strictly in sequence.
scan = Operation(
    "scan",
    Signature(
        Takes.ARRAY,
        attributes="combine axis",
        requires=lambda a, combine, axis: _combines(a, combine) and axis < a.ndim,
    ),
    lambda array, *, combine, axis: array_type(array.dtype, array.shape, array.order),
    lambda array, *, combine, axis: getattr(np, combine).accumulate(array, axis, array.dtype),
    axes=same_axes,
    gradient=_scan_gradient,
    title=lambda combine, axis: (
        f"cum{COMBINERS[combine]}" if combine in ("add", "multiply") else f"{combine}.accumulate"
    ),
)

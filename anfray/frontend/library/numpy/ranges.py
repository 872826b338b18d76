"""Evenly spaced numbers, and grids of them. Each follows NumPy's own arithmetic, so that the values are the same."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from anfray.frontend.builder import Builder
from anfray.frontend.flow.control import branch
from anfray.frontend.guesses import NoRule
from anfray.frontend.library import numeric
from anfray.frontend.library.numeric import INT64, apply_ufunc, as_array, to_dtype
from anfray.frontend.library.numpy.common import as_length, dtype_or, flag, on_sizes, require
from anfray.frontend.library.registry import rule
from anfray.frontend.values.base import Operand, Structure, Value
from anfray.frontend.values.operators import operate
from anfray.frontend.values.protocols import truth
from anfray.frontend.values.queries import is_scalar, is_structure
from anfray.frontend.values.types import dtype_of, ndim
from anfray.ir.terms import Int, Term
from anfray.ir.types import FLOAT, DType
from anfray.ops import installed, views


def _real_scalars(b: Builder, *values: Value) -> list[Operand]:
    scalars = [numeric.as_operand(b, value) for value in values]
    if not all(is_scalar(scalar) and numeric.default_dtype(scalar).kind in "iuf" for scalar in scalars):
        raise NoRule
    return scalars


@rule(np.arange)
def _arange(b: Builder, start: Value, stop: Value = None, step: Value = None, dtype: Value = None) -> Value:
    start, stop = (0, start) if stop is None else (start, stop)
    start, stop, step = bounds = _real_scalars(b, start, stop, 1 if step is None else step)
    natural = np.result_type(INT64, *map(numeric.default_dtype, bounds))
    chosen = dtype_or(b, dtype, natural)
    if natural == INT64 and chosen.kind in "iu":
        b.check(truth(b, step), ZeroDivisionError, "division by zero")
        numbers = b.call(range, *bounds)
        if chosen != INT64:
            _check_first_two(b, numbers, chosen)
        return as_array(b, numbers, chosen)
    if chosen not in (np.float32, np.float64):
        raise NoRule
    length = _steps_between(b, start, stop, step)
    first, second = to_dtype(b, start, chosen), to_dtype(b, operate(b, "+", start, step), chosen)
    positions = b.iota(length)
    spaced = operate(b, "+", first, operate(b, "*", to_dtype(b, positions, chosen), operate(b, "-", second, first)))
    spaced = numeric.where(b, operate(b, "==", positions, 1), second, spaced)
    return numeric.where(b, operate(b, "==", positions, 0), first, spaced)


def _check_first_two(b: Builder, numbers: Structure, dtype: DType) -> None:
    """NumPy wraps the later ones."""
    start, step = (numeric.as_index(b, bound) for bound in numbers.items[::2])
    for position in range(2):
        is_there = on_sizes(b, len, numbers) > position
        to_dtype(b, (start + step * position) * is_there, dtype)


def _steps_between(b: Builder, start: Value, stop: Value, step: Value) -> Int:
    span = operate(b, "-", stop, start)
    steps = numeric.convert(b, operate(b, "/", span, step), FLOAT)
    require(b, operate(b, "<", b.call(abs, steps), 2.0**63), ValueError, "arange: cannot compute length")
    # A quotient that underflows to +0.0 still stands for one element.
    is_zero = operate(b, "&", operate(b, "==", steps, 0.0), operate(b, ">", b.call(math.copysign, 1.0, steps), 0.0))
    return cast(Int, b.call(max, b.call(math.ceil, steps), b.call(int, operate(b, "&", is_zero, truth(b, span)))))


@rule(np.linspace)
def linspace(
    b: Builder,
    start: Value,
    stop: Value,
    num: Value = 50,
    endpoint: Value = True,
    retstep: Value = False,
    dtype: Value = None,
) -> Any:
    ends = _real_scalars(b, start, stop)
    inexact = numeric.result_dtype(b, *ends, 1.0)
    chosen, closed = dtype_or(b, dtype, inexact), flag(b, endpoint, "endpoint")
    first, last = (to_dtype(b, end, inexact) for end in ends)
    length = as_length(b, num, "Number of samples, {}, must be non-negative.")
    gaps = length - int(closed)
    divisor, span = on_sizes(b, max, gaps, 1), last - first
    if installed.linspace_spans_equal_infinities():
        span = numeric.where(b, apply_ufunc(b, np.isinf, first) & (first == last), inexact.type(0), span)
    step, positions = span / divisor, b.iota(length)
    numbers = to_dtype(b, positions, inexact)
    offsets = branch(b, truth(b, step), lambda: numbers * step, lambda: numbers / divisor * span)
    spaced = offsets + first
    if closed:
        spaced = numeric.where(b, positions == divisor, last, spaced)
    result = to_dtype(b, np.floor(spaced) if chosen.kind in "iu" else spaced, chosen)
    if not flag(b, retstep, "retstep"):
        return result
    return result, branch(b, gaps > 0, lambda: step, lambda: math.nan)


def _grid(b: Builder, vectors: Sequence[Term], dtype: DType, sparse: bool) -> Any:
    """Each vector along an axis of its own: as a tuple, or broadcast and stacked."""
    spread = tuple(to_dtype(b, vector, dtype).on_axis(axis, len(vectors)) for axis, vector in enumerate(vectors))
    if sparse:
        return spread
    grid = b.empty(dtype, [len(vectors), *(vector.dim(0) for vector in vectors)])
    for axis, vector in enumerate(spread):
        b.emit(views.assign, grid.view([axis]), vector)
    return grid


@rule(np.indices)
def _indices(b: Builder, dimensions: Value, dtype: Value = int, sparse: Value = False) -> Any:
    if not (dims := numeric.items_of(b, dimensions)):
        raise NoRule
    vectors = [b.iota(as_length(b, dim)) for dim in dims]
    return _grid(b, vectors, numeric.as_dtype(b, dtype), flag(b, sparse, "sparse"))


@rule(np.fromfunction)
def _fromfunction(b: Builder, function: Value, shape: Value, *, dtype: Value = float, **options: Value) -> Value:
    grid = _indices(b, shape, dtype)
    return b.call(function, *(grid.view([axis]) for axis in range(ndim(grid) - 1)), **options)


def _grid_bounds(b: Builder, entry: Value) -> tuple[Value, Value, Value, bool]:
    """Start, stop and step, and whether the step was imaginary, in which case it is a number of points."""
    if not is_structure(entry, slice):
        raise NoRule
    start, stop, step = map(b.narrow, entry.items)
    counted = is_scalar(step) and dtype_of(step).kind == "c"
    step = b.call(abs, step) if counted else 1 if step is None else step
    start, stop, step = _real_scalars(b, 0 if start is None else start, stop, step)
    return start, stop, step, counted


def _grid_axis(b: Builder, start: Value, stop: Value, step: Value, counted: bool, dtype: DType) -> Term:
    span = operate(b, "-", stop, start)
    if counted:
        length = b.call(int, step)
        step = operate(b, "/", span, b.call(float, on_sizes(b, max, length - 1, 1)))
    else:
        length = b.call(math.ceil, operate(b, "/", span, step))
    return cast(Term, operate(b, "+", operate(b, "*", to_dtype(b, b.iota(as_length(b, length)), dtype), step), start))


@rule(type(np.mgrid).__getitem__)
def _mgrid(b: Builder, grid: Any, key: Value) -> Value:
    entries = numeric.items_of(b, key)
    bounds = [_grid_bounds(b, entry) for entry in entries or [key]]
    dtype = numeric.result_dtype(b, 0, *(number for each in bounds for number in each[:3]))
    if entries is None:
        return _grid_axis(b, *bounds[0], dtype) if bounds[0][3] else _arange(b, *bounds[0][:3])
    return _grid(b, [_grid_axis(b, *each, dtype) for each in bounds], dtype, grid.sparse)


@rule(np.meshgrid)
def _meshgrid(b: Builder, /, *xi: Value, copy: Value = True, sparse: Value = False, indexing: Value = "xy") -> Value:
    if indexing not in ("xy", "ij") or not flag(b, copy, "copy"):
        raise NoRule
    vectors = [as_array(b, x).flat() for x in xi]
    axes = list(range(len(xi)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    dims = [vectors[axis].dim(0) for axis in axes]
    spread = [vector.on_axis(axis, len(xi)) for vector, axis in zip(vectors, axes, strict=True)]
    is_sparse = flag(b, sparse, "sparse")
    return tuple((each if is_sparse else each.broadcast_to(dims)).copy() for each in spread)

"""Evenly spaced numbers, and grids of them. Each follows NumPy's own arithmetic, so that the values are the same."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from anfray.frontend import numeric
from anfray.frontend.builder import Builder
from anfray.frontend.control import branch
from anfray.frontend.hints import NoRule
from anfray.frontend.numeric import INT64, apply_ufunc, as_array, dtype_of, iota, to_dtype
from anfray.frontend.numpy_rules.common import as_length, count, dtype_or, empty, flag, on_axis, require
from anfray.frontend.operators import operate, truth
from anfray.frontend.registry import rule
from anfray.frontend.values import Struct, Value, is_scalar
from anfray.ir.types import FLOAT, DType
from anfray.ops import views


def _real_scalars(b: Builder, *values: Value) -> list[Value]:
    scalars = [numeric.as_operand(b, value) for value in values]
    if not all(is_scalar(scalar) and dtype_of(scalar).kind in "iuf" for scalar in scalars):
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
    positions = iota(b, length)
    spaced = operate(b, "+", first, operate(b, "*", to_dtype(b, positions, chosen), operate(b, "-", second, first)))
    spaced = numeric.where(b, operate(b, "==", positions, 1), second, spaced)
    return numeric.where(b, operate(b, "==", positions, 0), first, spaced)


def _check_first_two(b: Builder, numbers: Struct, dtype: DType) -> None:
    """NumPy wraps the later ones."""
    start, _, step = numbers.items
    for position in range(2):
        is_there = count(b, ">", count(b, len, numbers), position)
        to_dtype(b, count(b, "*", count(b, "+", start, count(b, "*", step, position)), is_there), dtype)


def _steps_between(b: Builder, start: Value, stop: Value, step: Value) -> Value:
    span = operate(b, "-", stop, start)
    steps = numeric.convert(b, operate(b, "/", span, step), FLOAT)
    require(b, operate(b, "<", b.call(abs, steps), 2.0**63), ValueError, "arange: cannot compute length")
    # A quotient that underflows to +0.0 still stands for one element.
    is_zero = operate(b, "&", operate(b, "==", steps, 0.0), operate(b, ">", b.call(math.copysign, 1.0, steps), 0.0))
    return b.call(max, b.call(math.ceil, steps), b.call(int, operate(b, "&", is_zero, truth(b, span))))


@rule(np.linspace)
def linspace(
    b: Builder,
    start: Value,
    stop: Value,
    num: Value = 50,
    endpoint: Value = True,
    retstep: Value = False,
    dtype: Value = None,
) -> Value:
    ends = _real_scalars(b, start, stop)
    inexact = numeric.result_dtype(b, *ends, 1.0)
    chosen, closed = dtype_or(b, dtype, inexact), flag(b, endpoint, "endpoint")
    start, stop = (to_dtype(b, end, inexact) for end in ends)
    length = as_length(b, num, "Number of samples, {}, must be non-negative.")
    gaps = count(b, "-", length, int(closed))
    divisor, span = count(b, max, gaps, 1), operate(b, "-", stop, start)
    step, positions = operate(b, "/", span, divisor), iota(b, length)
    numbers = to_dtype(b, positions, inexact)
    offsets = branch(
        b,
        truth(b, step),
        lambda: operate(b, "*", numbers, step),
        lambda: operate(b, "*", operate(b, "/", numbers, divisor), span),
    )
    spaced = operate(b, "+", offsets, start)
    if closed:
        spaced = numeric.where(b, operate(b, "==", positions, divisor), stop, spaced)
    result = to_dtype(b, apply_ufunc(b, np.floor, spaced) if chosen.kind in "iu" else spaced, chosen)
    if not flag(b, retstep, "retstep"):
        return result
    return result, branch(b, count(b, ">", gaps, 0), lambda: step, lambda: math.nan)


def _grid(b: Builder, vectors: Sequence[Value], dtype: DType, sparse: bool) -> Value:
    """Each vector along an axis of its own: as a tuple, or broadcast and stacked."""
    spread = tuple(on_axis(b, to_dtype(b, vector, dtype), axis, len(vectors)) for axis, vector in enumerate(vectors))
    if sparse:
        return spread
    grid = empty(b, [len(vectors), *(numeric.dim(b, vector, 0) for vector in vectors)], dtype)
    for axis, vector in enumerate(spread):
        b.emit(views.assign, numeric.view(b, grid, [axis]), vector)
    return grid


@rule(np.indices)
def _indices(b: Builder, dimensions: Value, dtype: Value = int, sparse: Value = False) -> Value:
    if not (dims := numeric.items_of(b, dimensions)):
        raise NoRule
    vectors = [iota(b, as_length(b, dim)) for dim in dims]
    return _grid(b, vectors, numeric.as_dtype(b, dtype), flag(b, sparse, "sparse"))


@rule(np.fromfunction)
def _fromfunction(b: Builder, function: Value, shape: Value, *, dtype: Value = float, **options: Value) -> Value:
    grid = _indices(b, shape, dtype)
    return b.call(function, *(numeric.view(b, grid, [axis]) for axis in range(numeric.ndim(grid) - 1)), **options)


def _grid_bounds(b: Builder, entry: Value) -> tuple[Value, Value, Value, bool]:
    """Start, stop and step, and whether the step was imaginary, in which case it is a number of points."""
    if not isinstance(entry, Struct) or entry.cls is not slice:
        raise NoRule
    start, stop, step = map(b.narrow, entry.items)
    counted = is_scalar(step) and dtype_of(step).kind == "c"
    step = b.call(abs, step) if counted else 1 if step is None else step
    start, stop, step = _real_scalars(b, 0 if start is None else start, stop, step)
    return start, stop, step, counted


def _grid_axis(b: Builder, start: Value, stop: Value, step: Value, counted: bool, dtype: DType) -> Value:
    span = operate(b, "-", stop, start)
    if counted:
        length = b.call(int, step)
        step = operate(b, "/", span, b.call(float, count(b, max, count(b, "-", length, 1), 1)))
    else:
        length = b.call(math.ceil, operate(b, "/", span, step))
    return operate(b, "+", operate(b, "*", to_dtype(b, iota(b, as_length(b, length)), dtype), step), start)


@rule(type(np.mgrid).__getitem__)
def _mgrid(b: Builder, grid: Value, key: Value) -> Value:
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
    vectors = [numeric.flatten(b, as_array(b, x)) for x in xi]
    axes = list(range(len(xi)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    dims = [numeric.dim(b, vectors[axis], 0) for axis in axes]
    spread = [on_axis(b, vector, axis, len(xi)) for vector, axis in zip(vectors, axes, strict=True)]
    is_sparse = flag(b, sparse, "sparse")
    return tuple(numeric.copy(b, each if is_sparse else numeric.broadcast_to(b, each, dims)) for each in spread)

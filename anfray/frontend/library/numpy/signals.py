"""Convolutions, polynomials, and derivatives and integrals of samples."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from anfray.frontend.builder import Builder
from anfray.frontend.flow import loops
from anfray.frontend.flow.control import branch
from anfray.frontend.guesses import NoRule
from anfray.frontend.library import numeric
from anfray.frontend.library.numeric import FLOAT64, as_array, as_axes, as_axis, to_dtype
from anfray.frontend.library.numpy.common import empty_like, known_options, on_sizes
from anfray.frontend.library.registry import rule
from anfray.frontend.values.base import Value
from anfray.frontend.values.operators import operate
from anfray.frontend.values.protocols import truth
from anfray.frontend.values.types import dtype_of, ndim
from anfray.ir.terms import Int, Term
from anfray.ops import signals

_BACKWARD, _TAIL, _HEAD = slice(None, None, -1), slice(1, None), slice(-1)
_UNROLLED_COEFFICIENTS = 32


# convolve and correlate


def _slide(b: Builder, a: Value, v: Value, mode: Value, *, is_convolution: bool) -> Value:
    signal, taps = as_array(b, a), as_array(b, v)
    dtype, (mode,) = np.result_type(signal.dtype, taps.dtype), known_options(b, mode)
    if signal.ndim != 1 or taps.ndim != 1 or dtype.char in "?eFD" or mode not in ("full", "same", "valid"):
        raise NoRule
    n, m = signal.dim(0), taps.dim(0)
    b.check(n > 0, ValueError, "a cannot be empty")
    b.check(m > 0, ValueError, "v cannot be empty")
    shorter, longer = on_sizes(b, min, n, m), on_sizes(b, max, n, m)
    if mode == "same":
        # Where the middle lies between two samples, NumPy's choice follows the longer argument.
        skipped, count = (shorter - (1 if is_convolution else on_sizes(b, int, n >= m))) // 2, longer
    else:
        skipped, count = (0, n + m - 1) if mode == "full" else (shorter - 1, longer - shorter + 1)
    signal, taps = to_dtype(b, signal, dtype), to_dtype(b, taps, dtype)

    taps = taps.along(0, _BACKWARD) if is_convolution else taps

    def sums() -> Term:
        return b.shaped(signals.correlate, signal, taps, skipped + 1 - m, dims=[count])

    # Threads can share a single sum only as a product of vectors.
    return branch(b, truth(b, n == m if mode == "valid" else False), lambda: b.full(signal @ taps, [count]), sums)


@rule(np.convolve)
def _convolve(b: Builder, a: Value, v: Value, mode: Value = "full") -> Value:
    return _slide(b, a, v, mode, is_convolution=True)


@rule(np.correlate)
def _correlate(b: Builder, a: Value, v: Value, mode: Value = "valid") -> Value:
    return _slide(b, a, v, mode, is_convolution=False)


# polyval


@rule(np.polyval)
def _polyval(b: Builder, p: Value, x: Value) -> Value:
    """Horner's scheme. It starts from zeros, as NumPy's does, so an infinite x gives NaN."""
    coefficients, points = as_array(b, p), as_array(b, x)
    if coefficients.ndim != 1:
        raise NoRule
    count, at = coefficients.dim(0), numeric.unwrap(b, points)

    def zeros() -> Value:
        return b.call(np.zeros_like, points)

    def step(total: Any, position: Int) -> Value:
        return total * at + coefficients[position]

    def horner() -> Value:
        highest = step(numeric.unwrap(b, zeros()), 0)
        if isinstance(count, int) and count <= _UNROLLED_COEFFICIENTS:
            return functools.reduce(step, range(1, count), highest)
        return loops.fold(b, on_sizes(b, range, 1, count), highest, step)

    return branch(b, truth(b, count), horner, zeros)


# trapezoid and gradient


@rule(np.trapezoid)
def _trapezoid(b: Builder, y: Value, x: Value = None, dx: Value = 1.0, axis: Value = -1) -> Value:
    heights, (axis,) = as_array(b, y), known_options(b, axis)
    if heights.ndim == 0:
        raise NoRule
    chosen = as_axis(b, axis, heights.ndim)
    if x is None:
        widths = numeric.as_operand(b, dx)
    elif (places := as_array(b, x)).ndim == 1:
        widths = b.call(np.diff, places).on_axis(chosen, heights.ndim)
    elif places.ndim == heights.ndim:
        widths = b.call(np.diff, places, axis=chosen)
    else:
        raise NoRule
    doubled = operate(b, "*", widths, heights.along(chosen, _TAIL) + heights.along(chosen, _HEAD))
    return b.call(np.sum, operate(b, "/", doubled, 2.0), axis)


@rule(np.gradient)
def _gradient(b: Builder, f: Value, /, *spacings: Value, axis: Value = None, edge_order: Value = 1) -> Value:
    samples, (axis, order) = as_array(b, f), known_options(b, axis, edge_order)
    given: list[Any] = [numeric.as_operand(b, each) for each in spacings] or [1.0]
    if samples.dtype.kind == "b" or samples.ndim == 0 or order not in (1, 2):
        raise NoRule
    axes = tuple(range(samples.ndim)) if axis is None else as_axes(b, axis, samples.ndim)
    if len(given) == 1 and ndim(given[0]) == 0:
        given *= len(axes)
    if len(given) != len(axes) or any(ndim(each) > 1 or dtype_of(each).kind not in "iuf" for each in given):
        raise NoRule
    for each, spacing in zip(axes, given, strict=True):
        if ndim(spacing):
            message = "when 1d, distances must match the length of the corresponding dimension"
            b.check(spacing.dim(0) == samples.dim(each), ValueError, message)
            b.check(spacing.dim(0) > 1, IndexError, "index 0 is out of bounds for axis 0 with size 0")
    slopes = [_slopes(b, samples, each, spacing, int(order)) for each, spacing in zip(axes, given, strict=True)]
    return slopes[0] if len(slopes) == 1 else tuple(slopes)


def _slopes(b: Builder, samples: Term, axis: int, spacing: Any, order: int) -> Term:
    message = (
        "Shape of array too small to calculate a numerical gradient, at least (edge_order + 1) elements are required."
    )
    b.check(samples.dim(axis) > order, ValueError, message)
    dtype = samples.dtype if samples.dtype.kind in "fc" else FLOAT64
    out = empty_like(b, samples, dtype)
    differences = _Differences(b, samples, axis, out, order)
    if ndim(spacing) == 0:
        differences.evenly(spacing)
    else:
        steps = b.call(np.diff, spacing if spacing.dtype.kind == "f" else to_dtype(b, spacing, FLOAT64))
        is_even = truth(b, (steps == steps[0]).reduce("logical_and"))
        branch(b, is_even, lambda: differences.evenly(steps[0]), lambda: differences.unevenly(steps))
    return out


class _Differences:
    """Fills `out` with the slope, at each sample, of the parabola through three neighbours or the line through two."""

    _BEFORE, _INSIDE, _AFTER = slice(-2), slice(1, -1), slice(2, None)

    def __init__(self, b: Builder, samples: Term, axis: int, out: Term, order: int) -> None:
        self.b, self.samples, self.axis, self.out, self.order = b, samples, axis, out, order
        self.divide: Callable[[Value, Value], Any] = functools.partial(operate, b, "/")

    def evenly(self, step: Value) -> None:
        rise = self._at(self._AFTER) - self._at(self._BEFORE)
        self._put(self._INSIDE, self.divide(rise, operate(self.b, "*", 2.0, step)))
        if self.order == 1:
            self._straight_ends(step, step)
        else:
            self._weighted(0, (0, 1, 2), [self.divide(weight, step) for weight in (-1.5, 2.0, -0.5)])
            self._weighted(-1, (-3, -2, -1), [self.divide(weight, step) for weight in (0.5, -2.0, 1.5)])

    def unevenly(self, steps: Term) -> None:
        g, h = (steps.along(0, part).on_axis(self.axis, self.out.ndim) for part in (_HEAD, _TAIL))
        weights = -h / (g * (g + h)), (h - g) / (g * h), g / (h * (g + h))
        self._weighted(self._INSIDE, (self._BEFORE, self._INSIDE, self._AFTER), weights)
        if self.order == 1:
            self._straight_ends(steps[0], steps[-1])
            return
        g, h = steps[0], steps[1]
        self._weighted(0, (0, 1, 2), (-(2.0 * g + h) / (g * (g + h)), (g + h) / (g * h), -g / (h * (g + h))))
        g, h = steps[-2], steps[-1]
        self._weighted(-1, (-3, -2, -1), (h / (g * (g + h)), -(g + h) / (g * h), (2.0 * h + g) / (h * (g + h))))

    def _straight_ends(self, first_step: Value, last_step: Value) -> None:
        self._put(0, self.divide(self._at(1) - self._at(0), first_step))
        self._put(-1, self.divide(self._at(-1) - self._at(-2), last_step))

    def _weighted(self, place: int | slice, sources: Sequence[int | slice], weights: Sequence[Value]) -> None:
        x, y, z = (operate(self.b, "*", weight, self._at(at)) for weight, at in zip(weights, sources, strict=True))
        self._put(place, functools.reduce(functools.partial(operate, self.b, "+"), (x, y, z)))

    def _at(self, entry: int | slice) -> Term:
        return to_dtype(self.b, self.samples.along(self.axis, entry).operand(), self.out.dtype)

    def _put(self, entry: int | slice, slopes: Value) -> None:
        self.out.along(self.axis, entry).assign(slopes)

"""Sliding one vector along another."""

from __future__ import annotations

from typing import Any

import numpy as np

from anfray.ir.indices import fill
from anfray.ir.operation import Operation, Signature, Takes
from anfray.ir.terms import Term
from anfray.ir.types import ArrayType, Shape, array_type
from anfray.ops.backward import BackwardStep, from_result, sum_of_products
from anfray.ops.shapes import alike, given_axes


def _are_real_vectors(signal: ArrayType, taps: ArrayType, start: Any, *, shape: Shape) -> bool:
    is_real = signal.dtype.kind in "iuf" and signal.dtype != np.float16
    return is_real and alike(signal, taps) and signal.ndim == taps.ndim == len(shape) == 1 and (shape[0] or 0) >= 0


def _run_correlate(signal: Any, taps: Any, start: int, *dims: int, shape: Shape) -> Any:
    out = np.zeros(fill(shape, dims), signal.dtype)
    first, stop = max(start, 1 - len(taps)), min(start + len(out), len(signal))
    if first < stop and len(signal) and len(taps):
        if first >= 0 and stop + len(taps) - 1 <= len(signal):
            sums = np.correlate(signal[first : stop + len(taps) - 1], taps, "valid")
        elif first >= len(signal) - len(taps) and stop <= 1:
            sums = np.correlate(signal, taps[1 - stop : len(signal) - first], "valid")
        else:
            sums = np.correlate(signal, taps, "full")[first + len(taps) - 1 : stop + len(taps) - 1]
        out[first - start : stop - start] = sums
    return out


@from_result
def _correlate_gradient(step: BackwardStep, g: Term) -> None:
    b, (signal, taps, start) = step.builder, step.args[:3]

    def by_signal(g: Term, values: Term) -> Term:
        first = 1 - step.unchanged(start) - step.dim(taps, 0)
        return b.shaped(correlate, g, values.along(0, slice(None, None, -1)), first, dims=step.dims(signal))

    def by_taps(g: Term, values: Term) -> Term:
        return b.shaped(correlate, values, g, step.unchanged(start), dims=step.dims(taps))

    for one, other, rule in (signal, taps, by_signal), (taps, signal, by_taps):
        if step.wants(one):
            step.add(one, sum_of_products(step, rule, g, step.value(other), not step.varies(other)))


# correlate(signal, taps, start): element i is the sum of `signal[start + i + k] * taps[k]`, over every k for which
# both exist. Nothing is padded, so an infinite tap spoils only the sums that it has a part in.
correlate = Operation(
    "correlate",
    Signature(Takes.ARRAY, Takes.ARRAY, Takes.INT, attributes="shape", requires=_are_real_vectors),
    lambda signal, *others, shape: array_type(signal.dtype, shape),
    _run_correlate,
    axes=given_axes,
    gradient=_correlate_gradient,
)

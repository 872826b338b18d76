"""Sliding one vector along another."""

from __future__ import annotations

from anfray.backends.cpu.codegen.emitter import LlvmValue
from anfray.backends.cpu.natives.registry import native
from anfray.backends.cpu.natives.step import NativeStep, Parts
from anfray.backends.cpu.routines import correlate, views
from anfray.backends.cpu.routines.views import LlvmView
from anfray.ir.types import Shape, array_type
from anfray.ops import signals

_FAR = 1 << 60  # Further than any array in memory reaches.
_MANY = 1 << 28  # Each factor of the work is counted only so far, so that it cannot overflow.


def _chosen(condition: LlvmValue, x: LlvmView, y: LlvmView) -> LlvmView:
    return x.with_values(condition.select(*pair) for pair in zip(x.values, y.values, strict=True))


def _reversed(vector: LlvmView) -> LlvmView:
    return vector._replace(pointer=vector.at(vector.shape[0] - 1), strides=(-vector.strides[0],))


def _without_gaps(s: NativeStep, vector: LlvmView) -> tuple[LlvmView, LlvmValue]:
    """The vector or a copy, and an owner to release."""
    is_unit = vector.is_unit(0)
    copy = s.new_array(array_type(vector.dtype, [None]), [is_unit.select(0, vector.shape[0])])
    views.copy(s.f, copy.view, vector)
    return _chosen(is_unit, vector, copy.view), copy.owner


@native(signals.correlate)
def _correlate(s: NativeStep, signal: Parts, taps: Parts, start: Parts, *dims: Parts, shape: Shape) -> list[Parts]:
    f, (n,), (m,) = s.f, signal.view.shape, taps.view.shape
    s.python_if((start.value < -_FAR) | (start.value > _FAR))
    result = s.new_array(s.result_types[0], [dim.value for dim in dims] or [0])
    # The shorter vector should be the one that slides. With both reversed, they can change places.
    swaps = m > n
    first = swaps.select(start.value + m - n, start.value)
    s.spend(
        f.intrinsic("smin", result.view.shape[0], _MANY) * (f.intrinsic("smin", swaps.select(n, m), _MANY) + 4) >> 2
    )
    pairs = (signal.view, taps.view), (taps.view, signal.view)
    (longer, shorter), owners = zip(*(_without_gaps(s, _chosen(swaps, _reversed(y), x)) for x, y in pairs), strict=True)
    correlate.emit(f, result.view, longer, shorter, first, s.threads)
    for owner in owners:
        s.release(owner)
    return [result]

"""The test of whether two uses of memory that may overlap can share a nest. It folds wherever the answer is certain."""

from __future__ import annotations

from collections.abc import Sequence

from anfray.kernels.builder import Builder
from anfray.kernels.facts import INT64
from anfray.kernels.form import Value
from anfray.kernels.nests import Footprint


def _distance(b: Builder, x: Value, y: Value) -> Value:
    """The bytes from pointer `y` to pointer `x`."""

    def address(pointer: Value) -> Value:
        total = b.zero
        while (parts := b.facts.operands(pointer, "offset")) is not None:
            pointer, total = parts[0], b.add(total, parts[1])
        return total if b.buffers[x] is b.buffers[y] else b.add(total, b.compute("address", pointer, kind=INT64))

    return b.sub(address(x), address(y))


def is_harmless(b: Builder, extents: Sequence[Value], use: Footprint | None, write: Footprint | None) -> Value:
    """Whether no position of a nest uses what another one writes."""
    if use is None or write is None:
        return b.false

    def span(footprint: Footprint, start: Value) -> tuple[Value, Value]:
        low, high = start, b.add(start, footprint.itemsize)
        for extent, stride in (*zip(extents, footprint.strides, strict=True), *footprint.unrolled):
            reach = b.mul(b.sub(extent, 1), stride)
            low, high = b.add(low, b.min(reach, 0)), b.add(high, b.max(reach, 0))
        return low, high

    distance = _distance(b, use.pointer, write.pointer)
    (use_low, use_high), (write_low, write_high) = span(use, distance), span(write, b.zero)
    apart = b.not_(b.all(b.lt(use_low, write_high), b.lt(write_low, use_high)))
    if use.unrolled or write.unrolled or use.itemsize != write.itemsize:
        return apart
    harmless = b.eq(distance, 0)
    if len(extents) == 1:  # They may interleave, like two columns of a matrix.
        gap, pitch = (b.max(value, b.sub(0, value)) for value in (distance, write.strides[0]))
        harmless = b.any(harmless, b.not_(b.any(b.lt(gap, use.itemsize), b.lt(b.sub(pitch, use.itemsize), gap))))
    return b.any(apart, b.all(harmless, *map(b.eq, use.strides, write.strides)))

"""How uses of memory lie, and whether two that may overlap can share a nest. Tests fold where the answer is certain."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from anfray.kernels.builder import LoopBuilder
from anfray.kernels.facts import INT64
from anfray.kernels.loop_ir import Const, Handle, Value
from anfray.kernels.nests import Footprint

_MOST_TERMS = 64


def distance(b: LoopBuilder, x: Value, y: Value) -> Value:
    """The bytes from pointer `y` to pointer `x`. Terms that both have cancel, so it is often a constant."""
    weights: Counter[Value] = Counter()
    pending = [(x, 1), (y, -1)]
    for _ in range(_MOST_TERMS):
        if not pending:
            break
        value, weight = pending.pop()
        op, args = b.facts.definitions.get(value, ("", ()))
        if isinstance(value, Const) and value.value is not None:
            weights[b.one] += weight * value.value
        elif op in ("offset", "add", "sub"):
            pending += [(args[0], weight), (args[1], -weight if op == "sub" else weight)]
        elif op == "mul" and isinstance(args[1], Const):
            pending.append((args[0], weight * args[1].value))
        else:
            weights[value] += weight
    total = b.zero
    for value, weight in (*weights.items(), *pending):
        if weight:
            number = b.compute("address", value, kind=INT64) if value.kind is Handle.POINTER else value
            total = b.add(total, b.mul(number, weight))
    return total


def runs_evenly(b: LoopBuilder, strides: Sequence[Value], extents: Sequence[Value], axis: int) -> bool:
    """Whether it is certain that an axis and the one before it can be walked as one."""
    return _factors(b, strides[axis - 1]) == _factors(b, strides[axis], extents[axis])


def _factors(b: LoopBuilder, *values: Value) -> tuple[int, list[int]]:
    """A product in a form that does not depend on the order of multiplying."""
    constant, pending = 1, list(values)
    others: list[int] = []
    while pending:
        value = pending.pop()
        if isinstance(value, Const):
            constant *= value.value
        elif len(others) < 16 and (args := b.facts.operands(value, "mul")) is not None:
            pending += args
        else:
            others.append(id(value))
    return constant, sorted(others) if constant else []


def is_harmless(b: LoopBuilder, extents: Sequence[Value], use: Footprint | None, write: Footprint | None) -> Value:
    """Whether no position of a nest uses what another one writes."""
    if use is None or write is None:
        return b.false

    def span(footprint: Footprint, start: Value) -> tuple[Value, Value]:
        low, high = start, b.add(start, footprint.itemsize)
        for extent, stride in (*zip(extents, footprint.strides, strict=True), *footprint.unrolled):
            reach = b.mul(b.sub(extent, 1), stride)
            low, high = b.add(low, b.min(reach, 0)), b.add(high, b.max(reach, 0))
        return low, high

    gap = distance(b, use.pointer, write.pointer)
    (use_low, use_high), (write_low, write_high) = span(use, gap), span(write, b.zero)
    apart = b.not_(b.all(b.lt(use_low, write_high), b.lt(write_low, use_high)))
    if use.unrolled or write.unrolled or use.itemsize != write.itemsize:
        return apart
    harmless = b.eq(gap, 0)
    if len(extents) == 1:  # They may interleave, like two columns of a matrix.
        gap, pitch = (b.max(value, b.sub(0, value)) for value in (gap, write.strides[0]))
        harmless = b.any(harmless, b.not_(b.any(b.lt(gap, use.itemsize), b.lt(b.sub(pitch, use.itemsize), gap))))
    return b.any(apart, b.all(harmless, *map(b.eq, use.strides, write.strides)))

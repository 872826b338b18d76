"""Building a Fold: a loop of run-time length at each position of a nest."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from anfray.kernels import loop_ir
from anfray.kernels.arrays import Element
from anfray.kernels.builder import LoopBuilder, OpenNest
from anfray.kernels.facts import INT64
from anfray.kernels.loop_ir import Value
from anfray.kernels.nests import Nest


def fold(
    b: LoopBuilder,
    combine: str,
    bound_at: Callable[[Value], Value],
    check: Callable[[Value, Value], None],
    term_at: Callable[[Value], Element],
    trips: Value,
) -> Element:
    """Adds one to the open nest, and gives its total. The functions may compute, read at offsets, and `break_if`."""
    outer = b.open
    assert outer is not None and len(outer.nest.extents) == 1

    def part(*given: Value) -> list[Any]:
        b.open = OpenNest(Nest((), b.location, touches=outer.nest.touches), varying=set(given))
        return b.open.nest.sweeps[0].body

    position, start, stop, index = (b.value(INT64) for _ in range(4))
    bounding, bound = part(position), bound_at(position)
    checking = part(start, stop)
    check(start, stop)
    body, terms = part(index), term_at(index)
    b.open, totals = outer, tuple(b.value(term.kind) for term in terms)
    outer.add(
        loop_ir.Fold(totals, position, bounding, bound, start, stop, checking, index, body, terms, combine, trips)
    )
    return totals


def break_if(b: LoopBuilder, condition: Value, *details: Value) -> list[Value]:
    """Gives results of the nest: whether that ever held, and the greatest of each detail where it was seen to."""
    assert b.open is not None
    reported = [("or", b.true), *(("max", detail) for detail in details)]
    reports = [loop_ir.Reduce(b.value(value.kind), combine, value, per_row=False) for combine, value in reported]
    b.open.add(loop_ir.Break(condition, reports))
    return [report.result for report in reports]

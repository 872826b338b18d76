"""Lets the trips of an independent loop run at once, where nobody could tell: see `loop_ir.Sharing`."""

from __future__ import annotations

import functools
import math
from typing import Any

from anfray.kernels import arrays, loop_ir
from anfray.kernels.builder import LoopBuilder
from anfray.kernels.facts import BOOL, INT64
from anfray.kernels.loop_ir import Block, Compute, Value
from anfray.kernels.nests import Nest, inner_blocks
from anfray.kernels.passes.foresight import MUCH, Foresight
from anfray.kernels.passes.loops import items
from anfray.kernels.ranges import Range, is_plain_range, range_of

LEAST_FOR_THREADS = 20_000  # Statements that are run, in all.
_LEAST_FOR_LANES = 500
_FEW_TRIPS = 8  # Too few for every thread, or for the lanes.
_LONGEST_ON_LANES = 600  # Statements.
_MAY_STOP = (loop_ir.Check, loop_ir.Exact, loop_ir.Callback)
_SCALAR = (*_MAY_STOP, Compute, loop_ir.Load, loop_ir.Store, loop_ir.If, loop_ir.Loop)
_ON_ANY_THREAD = (*_SCALAR, loop_ir.Allocate, loop_ir.Routine, loop_ir.Call, Nest)


def share_trips(b: LoopBuilder, block: Block, repeats: bool, has_threads: bool = True) -> None:
    """The outermost loop that can gets the threads. Any may be offered the lanes. `repeats` is of the block."""
    with b.scope() as rewritten:
        for statement in block.statements:
            is_taken = isinstance(statement, loop_ir.Loop) and _share(b, statement, has_threads, repeats)
            for inner in inner_blocks(statement):
                share_trips(b, inner, repeats or isinstance(statement, loop_ir.Loop), has_threads and not is_taken)
            b.statements.append(statement)
    block.statements = rewritten.statements


def _share(b: LoopBuilder, loop: loop_ir.Loop, has_threads: bool, repeats: bool) -> bool:
    """Emits the loop's conditions. Returns whether it has enough trips to keep the threads busy."""
    independence, counted = loop.independence, range_of(loop)
    if independence is None or counted is None or not is_plain_range(loop, counted) or len(loop.parameters) > 1:
        return False
    statements = _statements(counted.trip)
    if loop.results or any(isinstance(each, loop_ir.Callback) for each in counted.trip.statements):
        return False
    count, work = b.known(b.sub(counted.stop, counted.start)), work_of(b, loop)
    has_few = count is not None and count < _FEW_TRIPS
    for_threads = has_threads and work >= LEAST_FOR_THREADS and all(isinstance(x, _ON_ANY_THREAD) for x in statements)
    for_lanes = not has_few and work >= _LEAST_FOR_LANES and len(statements) <= _LONGEST_ON_LANES
    for_lanes = for_lanes and all(isinstance(each, _SCALAR) for each in statements)
    foresight = functools.cache(lambda: Foresight(b, loop))
    on_threads = on_lanes = independence.holds
    if not for_threads:
        on_threads = b.false
    else:
        if independence.is_seen:
            on_threads = b.all(on_threads, b.not_(foresight().may_fail))
        if not independence.is_repeatable:
            on_threads = b.all(on_threads, b.not_(foresight().may_give_up))
    if not for_lanes:
        on_lanes = b.false
    elif (independence.is_seen or not independence.is_repeatable) and _may_stop_after_a_store(counted.trip):
        on_lanes = b.all(on_lanes, b.not_(b.any(foresight().may_fail, foresight().may_give_up)))
    if on_threads is not b.false or on_lanes is not b.false:
        is_brief = b.lt(foresight().work, MUCH) if repeats and on_threads is not b.false else b.false
        loop.sharing = loop_ir.Sharing(_with_own_limit(b, loop, counted), on_threads, on_lanes, is_brief)
    return on_threads is not b.false and not has_few


def _with_own_limit(b: LoopBuilder, loop: loop_ir.Loop, counted: Range) -> Value:
    limit, is_below = b.value(INT64), b.value(BOOL)
    b.statements.append(Compute(limit, "add", (counted.stop, b.zero)))
    counted.trip.statements[:0] = counted.header
    counted.test.condition = is_below
    loop.body.statements = [Compute(is_below, "lt", (counted.counter, limit)), counted.test]
    return limit


def _statements(block: Block) -> list[Any]:
    """In program order, with those inside them."""
    found = []
    for statement in block.statements:
        found.append(statement)
        for inner in inner_blocks(statement):
            found += _statements(inner)
    return found


def _may_stop_after_a_store(trip: Block) -> bool:
    has_stored = False
    for statement in trip.statements:
        inside = list(items(statement))
        has_stored |= any(isinstance(each, loop_ir.Store) for each in inside)
        if has_stored and any(isinstance(each, _MAY_STOP) for each in inside):
            return True
    return False


def work_of(b: LoopBuilder, statement: Any) -> float:
    """Roughly how many statements are run. It is infinite if only the run time knows."""
    if isinstance(statement, Nest):
        extents = arrays.constant_shape(statement.extents)
        return math.inf if extents is None else math.prod(extents) * len(list(statement.elements())) / 4
    if isinstance(statement, loop_ir.Routine):
        shapes = [arrays.constant_shape(view.shape) for view in statement.views]
        return math.inf if None in shapes else sum(math.prod(shape or ()) for shape in shapes)
    work = 1 + sum(work_of(b, each) for block in inner_blocks(statement) for each in block.statements)
    if isinstance(statement, loop_ir.Loop):
        counted = range_of(statement)
        ends: Any = (b.known(counted.start), b.known(counted.stop)) if counted else (None, None)
        return math.inf if None in ends else work * max(1, ends[1] - ends[0])
    return math.inf if isinstance(statement, loop_ir.Call) else work

"""Where a trip of a counted loop loads a float that the trip before it stored, the value goes round in a register.

That takes the way through memory out of the chain that a recurrence waits on. The store stays, and the first trip
still loads.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from anfray.kernels import arrays, loop_ir
from anfray.kernels.builder import LoopBuilder
from anfray.kernels.loop_ir import Block, Value
from anfray.kernels.nests import all_statements
from anfray.kernels.overlap import distance
from anfray.kernels.passes.counted_loops import CountedLoop, Irregular
from anfray.kernels.passes.loops import State, carry

# Processors forward a stored integer almost at once. Carrying those measured slower.
_FLOATS = (np.dtype("float32"), np.dtype("float64"))


def carry_recurrences(b: LoopBuilder, body: Block) -> None:
    for loop in [s for s in all_statements(body) if isinstance(s, loop_ir.Loop)]:
        pairs = []
        with suppress(Irregular), b.scope():
            counted = CountedLoop(b, loop, guarded=False)
            pairs = list(_recurrences(b, counted))
        for load, store in pairs:
            _carry(b, loop, counted, load, store)


def _recurrences(b: LoopBuilder, loop: CountedLoop) -> Iterator[tuple[loop_ir.Load, loop_ir.Store]]:
    """Each load with the store whose value it gets. That is the trip's only store to such memory, and comes later."""
    stores = [statement for statement in loop.trip if isinstance(statement, loop_ir.Store)]
    for position, load in enumerate(loop.trip):
        if not isinstance(load, loop_ir.Load) or load.result.kind not in _FLOATS:
            continue
        related = [store for store in stores if b.buffers[store.pointer].may_overlap(b.buffers[load.pointer])]
        if len(related) != 1 or related[0].value.kind != load.result.kind or loop.trip.index(related[0]) < position:
            continue
        with suppress(Irregular):
            read, written = loop.footprint(load), loop.footprint(related[0])
            if read.strides == written.strides and distance(b, written.pointer, read.pointer) is read.strides[0]:
                yield load, related[0]


def _carry(b: LoopBuilder, loop: loop_ir.Loop, counted: CountedLoop, load: loop_ir.Load, store: loop_ir.Store) -> None:
    def rewrite(statement: Any, state: State) -> State:
        if statement is load:
            loaded = b.value(load.result.kind)
            arms = Block([replace(load, result=loaded)], loop_ir.Yield((loaded,))), Block([], loop_ir.Yield(state))
            b.statements.append(loop_ir.If(b.eq(counted.counter, counted.start), *arms, (load.result,)))
        else:
            b.statements.append(statement)
        return (store.value,) if statement is store else state

    initial: Value = b.constant(0, load.result.kind)
    carry(b, loop, (initial,), arrays.TEMPORARY, rewrite)

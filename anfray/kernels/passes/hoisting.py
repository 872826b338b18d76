"""Does only once what does not change in a loop.

Arithmetic moves out. Array work stays, as only there is it known to be safe and needed: the first trip that reaches it
does it, and later ones reuse the results.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, TypeAlias

from anfray.kernels import arrays, loop_ir
from anfray.kernels.builder import LoopBuilder
from anfray.kernels.loop_ir import Block, Handle, Value
from anfray.kernels.nests import (
    Nest,
    all_statements,
    defines,
    inner_blocks,
    may_move,
    substitute,
    uses,
    written_pointer,
)
from anfray.kernels.passes.loops import State, carry, handles, items, new_state, trip_statements

_Arithmetic: TypeAlias = loop_ir.Compute | loop_ir.Exact
_MOST_REUSED = 8  # In one loop. Each keeps its buffers until the loop ends.
_FEWEST_ELEMENTS = 128


def hoist_arithmetic(block: Block) -> None:
    done: list[Any] = []
    for statement in block.statements:
        for inner in inner_blocks(statement):
            hoist_arithmetic(inner)
        if isinstance(statement, loop_ir.Loop):
            done += _invariants(statement.body, set(statement.parameters))
        done.append(statement)
    block.statements = done


def _invariants(block: Block, changing: set[Value]) -> Iterator[_Arithmetic]:
    """Takes them out of the block and its branches. Inner loops have given theirs up already."""
    kept = []
    for statement in block.statements:
        if isinstance(statement, _Arithmetic) and changing.isdisjoint(uses(statement)) and may_move(statement):
            yield statement
            continue
        if isinstance(statement, loop_ir.If):
            yield from _invariants(statement.then, changing)
            yield from _invariants(statement.otherwise, changing)
        changing.update(defines(statement))
        kept.append(statement)
    block.statements = kept


def reuse_array_work(b: LoopBuilder, body: Block) -> None:
    loops = [each for each in all_statements(body) if isinstance(each, loop_ir.Loop)]
    for loop in loops:
        changing, reused = set(loop.parameters), 0
        for block, statement in list(trip_statements(loop.body)):
            if isinstance(statement, _Arithmetic) and changing.isdisjoint(uses(statement)):
                continue
            changing.update(defines(statement))
            if reused == _MOST_REUSED or not _is_large_work(statement):
                continue
            if (allocations := _own_allocations(b, block, statement, changing)) is not None:
                changing.difference_update(_run_once(b, loop, statement, allocations))
                reused += 1


def _is_large_work(statement: Any) -> bool:
    if not isinstance(statement, Nest):
        return isinstance(statement, loop_ir.Routine)
    extents = arrays.constant_shape(statement.extents)
    return extents is None or math.prod(extents) >= _FEWEST_ELEMENTS


def _own_allocations(b: LoopBuilder, block: Block, work: Any, changing: set[Value]) -> list[loop_ir.Allocate] | None:
    """The buffers that the work fills, or None unless it gives the same results on every trip."""
    written = {pointer for item in items(work) if (pointer := written_pointer(item))}
    used = {value for item in items(work) for value in uses(item)}
    if not changing.isdisjoint(used - written - set(defines(work))):
        return None
    if any(b.buffers[value].memory.written for value in used if value.kind is Handle.POINTER):
        return None
    allocations = [made for made in block.statements if isinstance(made, loop_ir.Allocate) and made.pointer in written]
    if len(allocations) != len(written) or any(made.size in changing for made in allocations):
        return None
    # Nothing else may write the buffers, use them sooner, or keep them.
    owners, position = {made.owner for made in allocations}, block.statements.index(work)
    for index, statement in enumerate([*block.statements, block.exit] if owners else ()):
        for item in items(statement) if statement is not work else ():
            for handle in handles(item):
                buffer = b.buffers.get(handle)
                ours = buffer is not None and buffer.owner in owners
                if handle in owners or (ours and (index < position or handle is written_pointer(item))):
                    return None
    return allocations


def _run_once(b: LoopBuilder, loop: loop_ir.Loop, work: Any, allocations: list[loop_ir.Allocate]) -> State:
    """Returns the work's results, which a branch now defines."""
    results = (*(value for made in allocations for value in defines(made)), *defines(work))
    fresh = new_state(b, results, arrays.TEMPORARY)
    renamed = dict(zip(results, fresh, strict=True))
    first_time: list[Any] = []
    for made in allocations:
        b.buffers[made.pointer].fresh = False
        first_time.append(replace(made, owner=renamed[made.owner], pointer=renamed[made.pointer]))
    if isinstance(work, Nest):
        for sweep in work.sweeps:
            for part in (sweep.body, sweep.after):
                part[:] = [substitute(element, lambda value: renamed.get(value, value)) for element in part]
    else:
        work.views = (replace(work.views[0], owner=fresh[0], pointer=fresh[1]), *work.views[1:])

    def rewrite(statement: Any, state: State) -> State:
        if statement is work:
            arms = Block([], loop_ir.Yield(state[1:])), Block([*first_time, work], loop_ir.Yield(fresh))
            b.statements.append(loop_ir.If(state[0], *arms, results))
            return b.true, *results
        if statement not in allocations:
            b.statements.append(statement)
        return state

    nothing = {Handle.OWNER: b.no_owner, Handle.POINTER: b.null}
    blanks = (nothing[v.kind] if isinstance(v.kind, Handle) else b.constant(0, v.kind) for v in results)
    carry(b, loop, (b.false, *blanks), arrays.TEMPORARY, rewrite)
    return results

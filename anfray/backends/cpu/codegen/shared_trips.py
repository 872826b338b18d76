"""Chooses which loops use the lanes, and calls a loop that may use the threads: see `support/trips.py`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, cast

from anfray.backends.cpu.codegen.emitter import LlvmFunction, LlvmValue
from anfray.backends.cpu.codegen.types import I32, I64
from anfray.backends.cpu.codegen.variation import Variation
from anfray.backends.cpu.signature import WORD
from anfray.backends.cpu.support.records import State, call
from anfray.backends.cpu.support.trips import NEVER, WORTH_SHARING, Job, work_done
from anfray.kernels import loop_ir
from anfray.kernels.loop_ir import Const, Value
from anfray.kernels.nests import all_blocks, all_statements, defines, uses
from anfray.kernels.passes.loops import items
from anfray.kernels.ranges import range_of


class Lanes(NamedTuple):
    width: int
    variation: Variation


def uses_threads(statement: loop_ir.Statement) -> bool:
    return (
        isinstance(statement, loop_ir.Loop)
        and statement.sharing is not None
        and _may_hold(statement.sharing.on_threads)
    )


def _may_hold(condition: Value) -> bool:
    return not isinstance(condition, Const) or bool(condition.value)


def choose_lanes(statements: Sequence[loop_ir.Statement]) -> dict[loop_ir.Loop, Lanes]:
    """Of a nest, the innermost loop that gains gets them. Outer statements must come before inner ones."""
    chosen: dict[loop_ir.Loop, Lanes] = {}
    for loop in reversed(statements):
        if isinstance(loop, loop_ir.Loop) and loop.sharing and _may_hold(loop.sharing.on_lanes):
            if any(inner in chosen for inner in all_statements(loop.body)):
                continue
            variation = Variation(loop.parameters[0], cast(loop_ir.If, loop.body.statements[-1]).then)
            if (count := variation.lanes()) > 1:
                chosen[loop] = Lanes(count, variation)
    return chosen


def captured_by(loop: loop_ir.Loop) -> list[Value]:
    """The values from before the loop that its trips use."""
    assert loop.sharing is not None
    used, own = [loop.sharing.on_lanes], {*loop.parameters, loop.sharing.limit}
    for block in all_blocks(loop.body):
        used += block.exit.values if block.exit else ()
        for statement in block.statements:
            if isinstance(statement, loop_ir.SharedPass):
                stages = [stage if isinstance(stage, loop_ir.Launch) else stage.routine for stage in statement.stages]
                used += (value for stage in stages for value in uses(stage))
                own.update(value for stage in stages for value in defines(stage))
            used += (statement.owner,) if isinstance(statement, loop_ir.Retain | loop_ir.Release) else uses(statement)
            own.update(defines(statement), getattr(statement, "parameters", ()))
            own.update([statement.pointer] if isinstance(statement, loop_ir.Reserve) else ())
    return [value for value in dict.fromkeys(used) if value not in own and not isinstance(value, Const)]


def _is_regular(item: object) -> bool:
    if isinstance(item, loop_ir.Loop):
        return (counted := range_of(item)) is not None and counted.runs_to_its_end
    return not isinstance(item, loop_ir.Call)


def run_trips(
    state: LlvmValue,
    trips: LlvmFunction,
    environment: LlvmValue,
    bounds: tuple[LlvmValue, LlvmValue],
    may_share: LlvmValue,
    grain: int,
    loop: loop_ir.Loop,
) -> LlvmValue:
    """Returns a status. Unless the loop was long last time, it starts alone, so that a short one costs nothing more."""
    f, (start, stop) = state.function, bounds
    memory = f.symbol(f.module.zeros(f"{trips.name}.work", WORD))
    work, pooled = work_done(state), State.pooled.get(state)
    until = f.load(I64, memory).eq(0).select(work + WORTH_SHARING, -NEVER)
    until = (may_share & (State.threads.get(state) > 1)).select(until, NEVER)
    status = f.variable(I32, f.call(trips, I32, state, environment, start, stop, until))
    with f.when(status.get().eq(0)), f.when(State.reached.get(state) < stop):
        job = f.stack(Job.BYTES, WORD)
        Job.function.set(job, f.symbol(trips.name))
        Job.environment.set(job, environment)
        Job.stop.set(job, stop)
        Job.grain.set(job, grain)
        Job.is_seen.set(job, int(loop.independence is not None and loop.independence.is_seen))
        Job.is_regular.set(job, int(all(map(_is_regular, items(loop)))))
        Job.memory.set(job, memory)
        Job.start.set(job, start)
        Job.work.set(job, work)
        Job.pooled.set(job, pooled)
        status.set(call(f, "anfray.share_trips", I32, state, job))
    return status.get()

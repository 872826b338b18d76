"""Runs a counted loop of scalar loads and stores as one nest, when a test ahead of it shows that this is the same.

The test covers the loop's checks, at the first and the last trip, and any overlap between trips. Unless it is sure
to pass, the loop stays, and starts where the nest has ended: at its last index if it passed, and at its first if not.
"""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from anfray.kernels import arrays, loop_ir
from anfray.kernels.builder import LoopBuilder
from anfray.kernels.loop_ir import Block, Compute, Value
from anfray.kernels.nests import Footprint, all_blocks
from anfray.kernels.overlap import is_harmless
from anfray.kernels.passes.counted_loops import CountedLoop, Irregular
from anfray.kernels.passes.loops import without_trips


def widen_loops(b: LoopBuilder, body: Block) -> None:
    for block in all_blocks(body):
        done: list[Any] = []
        for statement in block.statements:
            if isinstance(statement, loop_ir.Loop) and len(statement.parameters) == 1:
                with suppress(Irregular):
                    with b.scope() as ahead:
                        b.location = statement.location
                        statement.args = _run_as_nest(b, loop := CountedLoop(b, statement))
                    done += ahead.statements
                    statement.independence = None  # The nest has the threads and the lanes.
                    if loop.is_certain:
                        done += without_trips(b, statement)
                        continue
            done.append(statement)
        block.statements = done


def _run_as_nest(b: LoopBuilder, loop: CountedLoop) -> tuple[Value, ...]:
    """Emits the test and the nest, and returns where the loop starts."""
    loop.require_checks_to_pass()
    footprints = {s: loop.footprint(s) for s in loop.trip if isinstance(s, loop_ir.Load | loop_ir.Store)}
    writes = [footprint for access, footprint in footprints.items() if isinstance(access, loop_ir.Store)]
    for written in writes:
        loop.guards.append(b.ne(written.strides[0], 0))
        for other in dict.fromkeys(footprints.values()):
            if other != written and b.buffers[other.pointer].may_overlap(b.buffers[written.pointer]):
                loop.guards.append(is_harmless(b, (loop.count,), other, written))
    if not writes or (safe := b.all(*loop.guards)) is b.false:
        raise Irregular
    return tuple(b.branch(safe, lambda: _nest(b, loop, footprints), lambda: [loop.start]))


def _nest(b: LoopBuilder, loop: CountedLoop, footprints: dict[Any, Footprint]) -> list[Value]:
    def array(access: Any, value: Value) -> arrays.Array:
        kind: Any = value.kind
        return arrays.Array(kind, (loop.count,), footprints[access].strides, footprints[access].pointer)

    with arrays.nest_over(b, (loop.count,), (0,)) as point:
        values = {loop.counter: b.add(loop.start, arrays.position(b, loop.count, point[0]))}
        for statement in loop.trip:
            if b.lines is not None and hasattr(statement, "result"):
                b.location = b.lines.get(statement.result, b.location)
            if isinstance(statement, loop_ir.Load):
                (values[statement.result],) = arrays.read(b, array(statement, statement.result), point)
            elif isinstance(statement, loop_ir.Store):
                stored = values.get(statement.value, statement.value)
                arrays.write(b, array(statement, stored), point, (stored,))
            elif isinstance(statement, Compute) and statement.op != "offset":
                args = (values.get(arg, arg) for arg in statement.args)
                values[statement.result] = b.compute(statement.op, *args, kind=statement.result.kind)
    return [loop.stop]

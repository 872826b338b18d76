"""The code by which an outermost loop tells its progress: see `backends.loop_counts`."""

from __future__ import annotations

from typing import NamedTuple

from anfray.backends.cpu.codegen.emitter import LlvmValue
from anfray.backends.cpu.signature import WORD
from anfray.backends.cpu.support.records import State
from anfray.kernels import loop_ir
from anfray.kernels.facts import INT64
from anfray.kernels.nests import all_statements, defines


class Bounds(NamedTuple):
    start: int  # 0 if it is known only at run time, as when the loop goes on from a checkpoint.
    counter: loop_ir.Value
    stop: loop_ir.Value


def bounds_of(loop: loop_ir.Loop) -> Bounds | None:
    """For a loop that counts up by one or by a kernel's trips, and first tests its count against a fixed limit."""
    inside = all_statements(loop.body)
    computed = {each.result: each for each in inside if isinstance(each, loop_ir.Compute)}
    for exact in (each for each in inside if isinstance(each, loop_ir.Exact)):  # Of ints that may pass 64 bits.
        computed |= {
            x: computed[usual] for x, usual in zip(exact.results, exact.usual, strict=True) if usual in computed
        }
    test = next((each for each in loop.body.statements if isinstance(each, loop_ir.If)), None)
    if test is None or (comparison := computed.get(test.condition)) is None or comparison.op != "lt":
        return None
    counter, stop = comparison.args
    if counter not in loop.parameters or counter.kind is not INT64 or stop in loop.parameters:
        return None
    # With checkpoints, an inner loop does the counting, a stretch at a time.
    inner = (each for each in inside if isinstance(each, loop_ir.Loop))
    counters = {
        counter,
        *(x for each in inner for x, arg in zip(each.parameters, each.args, strict=True) if arg is counter),
    }
    steps = (each.args[1] for each in computed.values() if each.op == "add" and each.args[0] in counters)
    in_order = any(isinstance(each, loop_ir.Launch) and each.kernel.in_order for each in test.then.statements)
    if not any(in_order or (isinstance(step, loop_ir.Const) and step.value == 1) for step in steps):
        return None
    if any(stop in defines(each) or stop in getattr(each, "parameters", ()) for each in inside):
        return None
    start = loop.args[loop.parameters.index(counter)]
    return Bounds(int(start.value) if isinstance(start, loop_ir.Const) else 0, counter, stop)


def tell(state: LlvmValue, *words: LlvmValue) -> None:
    place = State.loop_count.get(state)
    for number, word in enumerate(words):
        state.function.store(place + number * WORD, word)

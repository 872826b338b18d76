"""Calls of the C library: for scalars, and for the lanes that no vector form covers."""

from __future__ import annotations

from collections.abc import Sequence

from anfray.backends.cpu.codegen.emitter import LlvmFunction, LlvmValue
from anfray.backends.cpu.codegen.types import BOOL, U8


def scalar(f: LlvmFunction, op: str, args: Sequence[LlvmValue]) -> LlvmValue:
    type_ = args[0].type
    name = op if type_.bits == 64 else f"{op}f"
    # Nothing reads errno, so the functions count as pure: LLVM may merge, move and drop their calls.
    parameters = ", ".join(str(arg.type) for arg in args)
    f.module.declared[name] = f"declare {type_} @{name}({parameters}) memory(none) nounwind willreturn speculatable"
    return f.call(name, type_, *args)


def each_lane(op: str, args: Sequence[LlvmValue]) -> LlvmValue:
    every = args[0].function.const(BOOL.vector(args[0].type.lanes), True)
    return _replace_lanes(op, args, every, args[0])


def patched(result: LlvmValue, unusual: LlvmValue, op: str, *args: LlvmValue) -> LlvmValue:
    """`result`, but with the library's answer in the lanes that are `unusual`, which are expected to be rare."""
    f = result.function
    final = f.variable(result.type, result)
    with f.when(unusual.any(), likely=False):
        final.set(_replace_lanes(op, args, unusual, result))
    return final.get()


def _replace_lanes(op: str, args: Sequence[LlvmValue], wanted: LlvmValue, others: LlvmValue) -> LlvmValue:
    type_ = others.type

    def build(f: LlvmFunction, flags: LlvmValue, kept: LlvmValue, *operands: LlvmValue) -> LlvmValue:
        def spill(vector: LlvmValue) -> LlvmValue:
            memory = f.stack(vector.type.size * vector.type.lanes)
            f.store(memory, vector)
            return memory

        chosen, results, inputs = spill(flags), spill(kept), [spill(operand) for operand in operands]
        with f.range(0, type_.lanes) as lane, f.when(f.load(U8, chosen + lane).ne(0)):
            offset = lane * type_.size
            f.store(results + offset, scalar(f, op, [f.load(type_.scalar, memory + offset) for memory in inputs]))
        return f.load(type_, results)

    caller, values = others.function, [wanted.to(U8), others, *args]
    types = [value.type for value in values]
    function = caller.module.shared(f"math.{op}.lanes.{type_.suffix}", type_, types, build, "noinline memory(none)")
    return caller.call(function, type_, *values)

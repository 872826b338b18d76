"""Rewrites that fit a module's plan for memory to the GPU."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from anfray.api.errors import Location
from anfray.backends.gpu.codegen.flow import values_of, walk
from anfray.backends.gpu.codegen.nests import kept_for, longest_kept_row
from anfray.backends.gpu.codegen.sizing import constant_product
from anfray.kernels import loop_ir
from anfray.kernels.nests import all_blocks, defines, substitute, uses

_INT64 = np.dtype("int64")
_LARGEST_SLOT = 1 << 18


def allocate_slots(function: loop_ir.Function, location: Location) -> None:
    """Each activation of a recursive function needs slots of its own, so they become buffers."""
    slots = {
        slot: loop_ir.Value(loop_ir.Handle.OWNER) for slot in walk(function.body) if isinstance(slot, loop_ir.Reserve)
    }
    for block in all_blocks(function.body):
        block.statements = [statement for statement in block.statements if not isinstance(statement, loop_ir.Reserve)]
    sizes = {slot: loop_ir.Const(_INT64, slot.size) for slot in slots}
    taken = [loop_ir.Allocate(owner, slot.pointer, sizes[slot], location) for slot, owner in slots.items()]
    function.body.statements = [*taken, *function.body.statements, *map(loop_ir.Release, slots.values())]


def reserve_temporaries(module: loop_ir.Module) -> None:
    """Small buffers that are only ever released become slots, as far more fit here than on a CPU's stack."""
    blocks = all_blocks(module.body)
    passed = {value for block in blocks if block.exit for value in block.exit.values} | {*values_of(module.outputs)}
    for statement in walk(module.body):
        passed.update([statement.owner] if isinstance(statement, loop_ir.Retain) else uses(statement))
    sizes = {s.owner: constant_product([s.size]) for s in walk(module.body) if isinstance(s, loop_ir.Allocate)}
    slots = {owner: size for owner, size in sizes.items() if size and size <= _LARGEST_SLOT and owner not in passed}
    for block in blocks:
        block.statements = [
            loop_ir.Reserve(s.pointer, slots[s.owner]) if isinstance(s, loop_ir.Allocate) and s.owner in slots else s
            for s in block.statements
            if not (isinstance(s, loop_ir.Release) and s.owner in slots)
        ]


def spill_rows(body: loop_ir.Block, threads: int) -> None:
    """A sweep computes again what registers could not keep for it. If its sources may have changed, memory keeps it."""
    for block in all_blocks(body):
        block.statements = [
            new
            for statement in block.statements
            for new in (_spilled(statement, threads) if isinstance(statement, loop_ir.Launch) else [statement])
        ]


def _spilled(launch: loop_ir.Launch, threads: int) -> list[loop_ir.Statement]:
    kernel = launch.kernel
    kept = [kept_for(kernel, number) for number in range(len(kernel.sweeps))]
    last = max((number for number, values in enumerate(kept) if values), default=0)
    length = constant_product(kernel.extents[-1:])
    written = any(isinstance(e, loop_ir.Write) for sweep in kernel.sweeps[:last] for e in (*sweep.body, *sweep.after))
    if not written or (length is not None and length <= longest_kept_row(kernel, threads)):
        return [launch]

    statements: list[loop_ir.Statement] = []
    actual = dict(zip(kernel.parameters, launch.args, strict=True))
    accesses: dict[loop_ir.Value, loop_ir.Access] = {}
    owners: list[loop_ir.Value] = []
    for value in dict.fromkeys(value for values in kept for value in values):
        assert not isinstance(value.kind, loop_ir.Handle)
        size: loop_ir.Value = loop_ir.Const(_INT64, value.kind.itemsize)
        strides: list[loop_ir.Value] = []
        for extent in reversed(kernel.extents):
            strides.insert(0, loop_ir.Value(_INT64))
            actual[strides[0]] = size
            product = loop_ir.Value(_INT64)
            statements.append(loop_ir.Compute(product, "mul", (size, actual.get(extent, extent))))
            size = product
        owners.append(loop_ir.Value(loop_ir.Handle.OWNER))
        accesses[value] = loop_ir.Access(loop_ir.Value(loop_ir.Handle.POINTER), tuple(strides))
        actual[accesses[value].pointer] = pointer = loop_ir.Value(loop_ir.Handle.POINTER)
        statements.append(loop_ir.Allocate(owners[-1], pointer, size, launch.location))

    sweeps = []
    for sweep, values in zip(kernel.sweeps, kept, strict=True):
        fresh = {value: loop_ir.Value(value.kind) for value in values}
        body: list[loop_ir.Element] = [loop_ir.Read(fresh[value], accesses[value]) for value in values]
        body += [substitute(element, lambda value, fresh=fresh: fresh.get(value, value)) for element in sweep.body]
        made = (value for element in sweep.body for value in defines(element))
        body += [loop_ir.Write(accesses[value], value) for value in made if value in accesses]
        sweeps.append(loop_ir.Sweep(body, sweep.after))
    kernel = replace(kernel, parameters=tuple(actual), sweeps=tuple(sweeps))
    return [*statements, replace(launch, kernel=kernel, args=tuple(actual.values())), *map(loop_ir.Release, owners)]

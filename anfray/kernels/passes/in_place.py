"""A nest writes its result over a temporary that it is the last to read, so the two need one buffer."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from anfray.kernels import loop_ir
from anfray.kernels.builder import LoopBuilder
from anfray.kernels.loop_ir import Block, Value
from anfray.kernels.nests import Buffer, Nest
from anfray.kernels.passes.loops import handles, items

_ACCESSES = (loop_ir.Load, loop_ir.Store, loop_ir.Read, loop_ir.Write, loop_ir.Gather, loop_ir.Fold, loop_ir.Routine)


def write_in_place(b: LoopBuilder, block: Block) -> None:
    statements: list[Any] = block.statements
    made = {b.buffers[s.pointer]: s for s in statements if isinstance(s, loop_ir.Allocate)}
    if len(made) < 2:
        return
    users: dict[Buffer | None, list[Any]] = defaultdict(list)
    passed_on: set[Value] = set()
    for statement in (*statements, block.exit):
        for item in items(statement):
            for handle in () if isinstance(item, loop_ir.Compute) else handles(item):
                buffer = b.buffers.get(handle)
                users[buffer].append(statement)
                if not isinstance(item, _ACCESSES):
                    passed_on.add(buffer.owner if buffer else handle)

    heirs: dict[Buffer, Buffer] = {}
    places = {buffer: place for place, buffer in enumerate(made)}
    for new, allocation in made.items():
        nest = users[new][0] if users[new] else None
        if not isinstance(nest, Nest) or nest.in_order:
            continue
        for old in (b.buffers[pointer] for element in nest.elements() for pointer in handles(element)):
            dies = old in made and old not in heirs and old.owner not in passed_on and users[old][-1:] == [nest]
            fits = dies and places[old] < places[new] and made[old].size is allocation.size
            if fits and _may_overwrite(b, nest, old, new):
                heirs[old] = new
                for element in nest.elements():
                    if isinstance(element, loop_ir.Read) and element.access.pointer is old.root:
                        element.access.pointer = new.root  # So that a backend sees that they are one.
                break

    # The first of a line of buffers is allocated, under the owner of the last, as only that one may be passed on.
    predecessors = {new: old for old, new in heirs.items()}
    for old in reversed(made):
        if old in heirs:
            old.owner = made[old].owner = heirs[old].owner
    for index, statement in enumerate(statements):
        if isinstance(statement, loop_ir.Allocate) and (previous := predecessors.get(b.buffers[statement.pointer])):
            statements[index] = loop_ir.Compute(statement.pointer, "offset", (previous.root, b.zero))
    for item in (item for statement in statements for item in items(statement)) if heirs else ():
        for view in item.views if isinstance(item, loop_ir.Routine) else ():
            view.owner = b.buffers[view.pointer].owner


def _may_overwrite(b: LoopBuilder, nest: Nest, old: Buffer, new: Buffer) -> bool:
    """Whether each position only reads its element of the old buffer, and after that writes the same one of the new."""
    ours = [e for e in nest.elements() if any(b.buffers[pointer] in (old, new) for pointer in handles(e))]
    *reads, write = ours
    if not isinstance(write, loop_ir.Write) or write.combine or write.access.pointer is not new.root:
        return False
    place = (old.root, write.access.strides, write.value.kind)
    return write in nest.sweeps[-1].body and all(
        isinstance(read, loop_ir.Read) and (read.access.pointer, read.access.strides, read.result.kind) == place
        for read in reads
    )

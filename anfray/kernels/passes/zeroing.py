"""Leaves an array of zeros to the allocator, which need not touch its pages.

Until now such an array has both a zeroed buffer and a nest that fills it, since fusion may turn that fill into the
array's next value. Here one of the two is dropped.
"""

from __future__ import annotations

from typing import Any

from anfray.kernels import loop_ir
from anfray.kernels.builder import LoopBuilder
from anfray.kernels.loop_ir import Block, Const
from anfray.kernels.nests import Nest, has_no_bits
from anfray.kernels.passes.loops import handles, items
from anfray.kernels.passes.ownership import MAX_SLOT


def settle_zeros(b: LoopBuilder, block: Block, allocator_zeroes: bool) -> None:
    statements: list[Any] = block.statements
    for index, made in enumerate(statements):
        if isinstance(made, loop_ir.Allocate) and made.zeroed:
            may_be_slot = isinstance(made.size, Const) and made.size.value <= MAX_SLOT
            made.zeroed = allocator_zeroes and not may_be_slot and _drop_fill(b, made, statements[index + 1 :])
    block.statements = [each for each in statements if not isinstance(each, Nest) or any(each.elements())]


def _drop_fill(b: LoopBuilder, made: loop_ir.Allocate, later: list[Any]) -> bool:
    """If the first statement to use the buffer only writes zeros to it, remove those writes."""
    buffer = b.buffers[made.pointer]
    for statement in later:
        if isinstance(statement, loop_ir.Compute):
            continue
        users = [item for item in items(statement) if buffer in map(b.buffers.get, handles(item))]
        if not users:
            continue
        if not isinstance(statement, Nest) or not all(map(_writes_zero, users)):
            return False
        for sweep in statement.sweeps:
            sweep.body = [element for element in sweep.body if element not in users]
        return True
    return False


def _writes_zero(element: loop_ir.Element) -> bool:
    return isinstance(element, loop_ir.Write) and element.combine is None and has_no_bits(element.value)

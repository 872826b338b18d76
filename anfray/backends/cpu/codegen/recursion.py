"""What makes the calls of a recursive function cheap: copies of it in itself, jumps, and fewer arguments."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from anfray.kernels import loop_ir
from anfray.kernels.nests import all_blocks, all_statements, inner_blocks, uses

_LONGEST_INLINED, _MOST_LEVELS = 160, 3  # The statements of a recursive function, with its copies in itself.
_INLINED = loop_ir.Compute | loop_ir.Exact | loop_ir.Load | loop_ir.Store | loop_ir.Check | loop_ir.If | loop_ir.Call


def levels_to_inline(function: loop_ir.Function) -> int:
    statements = all_statements(function.body)
    if function.body.exit is None or not all(isinstance(each, _INLINED) for each in statements):
        return 0
    calls = sum(isinstance(each, loop_ir.Call) and each.function is function for each in statements)
    calls -= len(tail_calls(function))
    sizes = itertools.accumulate(len(statements) * calls**level for level in range(_MOST_LEVELS + 1))
    return max(0, sum(size <= _LONGEST_INLINED for size in sizes) - 1) if calls else 0


def tail_calls(function: loop_ir.Function) -> set[loop_ir.Call]:
    """Its calls to itself whose results it returns at once. There are none if an argument could lie in its slots."""

    def ending(block: loop_ir.Block) -> Iterator[loop_ir.Call]:
        last = block.statements[-1] if block.statements else None
        if isinstance(last, loop_ir.If | loop_ir.Call) and isinstance(block.exit, loop_ir.Yield):
            if block.exit.values != last.results:
                return
            for arm in inner_blocks(last):
                yield from ending(arm)
            if isinstance(last, loop_ir.Call) and last.function is function:
                yield last

    has_slots = any(isinstance(each, loop_ir.Reserve) for each in all_statements(function.body))
    return set() if has_slots else set(ending(function.body))


def idle_parameters(function: loop_ir.Function) -> set[loop_ir.Value]:
    """The owners that it only passes on to itself, in the same place. Calls leave them out."""
    idle = {parameter for parameter in function.parameters if parameter.kind is loop_ir.Handle.OWNER}
    for block in all_blocks(function.body) if idle else ():
        idle.difference_update(block.exit.values if block.exit else ())
        for each in block.statements:
            if isinstance(each, loop_ir.Call) and each.function is function:
                idle.difference_update(
                    x for x, place in zip(each.args, function.parameters, strict=True) if x is not place
                )
            elif isinstance(each, loop_ir.Retain | loop_ir.Release):
                idle.discard(each.owner)
            else:
                idle.difference_update(uses(each))
    return idle

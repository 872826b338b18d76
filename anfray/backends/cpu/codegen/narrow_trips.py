"""Finds the tight loops over Python's ints, which are worth a second copy that knows nothing of big ones."""

from __future__ import annotations

from anfray.kernels import loop_ir
from anfray.kernels.nests import all_statements, inner_blocks

_LONGEST_TRIP = 100  # In statements. In a longer one, the tests for big ints hardly show.
_PLAIN = (loop_ir.Compute, loop_ir.Exact, loop_ir.Load, loop_ir.Store, loop_ir.Check, loop_ir.If)


def early_exacts(loop: loop_ir.Loop) -> list[loop_ir.Exact]:
    """Those that come before the trip has changed anything, so that it could be begun again."""
    statements = all_statements(loop.body)
    if len(statements) > _LONGEST_TRIP or not all(isinstance(statement, _PLAIN) for statement in statements):
        return []
    found, pending = [], loop.body.statements[::-1]
    while pending and not isinstance(statement := pending.pop(), loop_ir.Store):
        found += [statement] if isinstance(statement, loop_ir.Exact) else []
        pending += (inner for block in inner_blocks(statement) for inner in reversed(block.statements))
    return found

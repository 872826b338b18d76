"""From the sunk form to loop IR with open nests, one statement at a time."""

from __future__ import annotations

from collections.abc import Callable

from anfray.kernels.translation import failures, indexing, maps, reductions, sparse, writes
from anfray.kernels.translation.lowerings import LOWERINGS, Lowering, OperationUse, has_scalar_form

__all__ = ["OperationUse", "failures", "indexing", "lowering_for", "sparse", "writes"]


def lowering_for(use: OperationUse, has_routine: Callable[[str], bool]) -> Lowering | None:
    """`has_routine` says, by name, which operations the backend computes by a routine of its own."""
    if use.op in LOWERINGS:
        for lowering, covers, needed in LOWERINGS[use.op]:
            if covers(use) and (needed is None or has_routine(needed)):
                return lowering
        return None
    if use.op.is_routine:
        return reductions.lower_routine if has_routine(use.op.name) else None
    return maps.lower_elementwise if has_scalar_form(use) else None

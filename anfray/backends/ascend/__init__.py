"""A simulator of an Ascend card: it computes real results, refuses what the card would, and keeps a simulated clock."""

from __future__ import annotations

from anfray.backends.ascend.clock import Costs
from anfray.backends.ascend.simulator import Simulator
from anfray.backends.ascend.table import holds, lacks
from anfray.backends.ascend.tasks import task_list
from anfray.partition.abilities import Abilities

__all__ = ["ABILITIES", "open_device", "task_list"]

ABILITIES = Abilities(lacks=lacks, holds=holds, recursion=False)


def open_device(index: int, *, memory: int = 32 * 2**30, **costs: float) -> Simulator:
    """`memory` is in bytes. The other options are the fields of `Costs`."""
    return Simulator(f"Ascend:{index}", memory, Costs.from_options(costs))

"""Cutting an ordered list of applies into runs that one device executes at once."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

from anfray.ir.nodes import Apply, Constant, Node


@dataclass(eq=False)
class Stretch:
    nodes: list[Apply]
    inputs: list[Node]  # The outside values that it uses, once each, in order of first use. Constants are embedded.
    outputs: list[Node]  # Its nodes that are used outside, in order.


def split(
    body: Sequence[Apply], needed_after: Sequence[Node], lane: Callable[[Apply], Hashable]
) -> list[Stretch | Apply]:
    """Maximal runs of one lane. An apply whose lane is None is a cut, and stands alone."""
    pieces: list[Stretch | Apply] = []
    used_later = set(needed_after)
    for key, group in reversed([(key, list(group)) for key, group in itertools.groupby(body, lane)]):
        used = [item for node in group for item in node.inputs if not isinstance(item, Constant)]
        if key is None:
            pieces += reversed(group)
        else:
            own = set(group)
            outputs: list[Node] = [node for node in group if node in used_later]
            pieces.append(Stretch(group, [item for item in dict.fromkeys(used) if item not in own], outputs))
        used_later.update(used)
    return pieces[::-1]

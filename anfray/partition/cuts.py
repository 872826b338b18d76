"""Where to cut one device's run of applies, so that devices overlap.

A segment starts once it has all its inputs, and gives its outputs as it ends. So long work should be parted from a
later step that waits for another device, and from an earlier one that another device waits for.
"""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Hashable, Sequence

from anfray.api.targets import Target
from anfray.ir.nodes import Apply, Node, callees, is_call, projection, reachable
from anfray.ir.primitive import MEMBER, TUPLE_GETITEM
from anfray.ir.types import ArrayType, ScalarType
from anfray.partition.work import LONG, elements_or_many, work_at
from anfray.passes.families import is_visible, may_raise

_STORING = 3  # The work for each element of an array that a cut keeps from being fused away.


def lanes(body: Sequence[Apply]) -> dict[Apply, Hashable]:
    """Neighbours of one lane make a segment. The VM's lane is None."""
    found: dict[Apply, Hashable] = {node: _member_of(node) or node.device for node in body}
    if len({node.device for node in body} - {None}) < 2:
        return found
    runs = [_Run(list(nodes)) for _, nodes in itertools.groupby(body, found.__getitem__)]
    for cut in _cut_after_outputs, _cut_before_waits:
        cut(runs)
        runs = [part for run in runs for part in run.parts()]
    return {node: run.device and run.nodes[0] for run in runs for node in run.nodes}


def _member_of(node: Apply) -> Apply | None:
    producer = projection(node)[0] if node.primitive is TUPLE_GETITEM else node
    return producer if producer.primitive is MEMBER else None


def _with_inner(node: Apply) -> list[Apply]:
    entered = callees(node) if is_call(node) else []
    return [node, *(inner for callee in entered for graph in reachable(callee) for inner in graph.body)]


class _Run:
    def __init__(self, nodes: list[Apply]) -> None:
        self.nodes, self.device = nodes, nodes[0].device
        self.work_before = list(itertools.accumulate(map(work_at, nodes), initial=0))
        self.is_long = self.work_before[-1] >= LONG
        self.cuts: set[int] = set()  # Each is the position of the node after it.

    def parts(self) -> list[_Run]:
        bounds = itertools.pairwise([0, *sorted(self.cuts), len(self.nodes)])
        return [_Run(self.nodes[start:stop]) for start, stop in bounds] if self.cuts else [self]

    def cut_best(self, positions: range, start: int | None, stop: int | None) -> None:
        """Cut where the work that is set free, from `start` or up to `stop`, most exceeds what the cut costs."""
        before = self.work_before
        costs = self._costs()
        freed = {at: before[at if stop is None else stop] - before[at if start is None else start] for at in positions}
        best = max(freed, key=lambda at: freed[at] - costs[at], default=None)
        if best is not None and freed[best] - costs[best] >= LONG:
            self.cuts.add(best)

    def _costs(self) -> list[float]:
        last_use = {item: at for at, node in enumerate(self.nodes) for item in node.inputs}
        changes, barred = [0] * (len(self.nodes) + 2), [0] * (len(self.nodes) + 2)
        for at, node in enumerate(self.nodes):
            if node in last_use and not isinstance(node.type, ScalarType):
                size = elements_or_many(node.type) if isinstance(node.type, ArrayType) else None
                cost = _STORING * size if size and work_at(node) else 0
                for table, amount in ((changes, cost), (barred, size is None)):  # Only arrays and scalars may cross.
                    table[at + 1] += amount
                    table[last_use[node] + 1] -= amount
        pairs = zip(itertools.accumulate(changes), itertools.accumulate(barred), strict=True)
        costs = [math.inf if is_barred else cost for cost, is_barred in pairs]
        for at, node in enumerate(self.nodes):
            costs[at] = math.inf if node.primitive is TUPLE_GETITEM else costs[at]
        return costs


def _cut_before_waits(runs: Sequence[_Run]) -> None:
    # Sets of long runs, with a bit for each: those that must have ended before a value is there, or a device is free.
    behind: dict[Node, int] = {}
    awaited: dict[Target | None, int] = {}
    fallible = 0
    for number, run in enumerate(runs):
        if run.device is None:
            for node in run.nodes:
                behind[node] = _union(behind, node)
            continue
        waited = awaited.get(run.device, 0)
        for at, node in enumerate(run.nodes):
            needed = _union(behind, node) | (fallible if fallible and any(map(is_visible, _with_inner(node))) else 0)
            if needed & ~waited and run.is_long:
                start = max(run.cuts, default=0)
                run.cut_best(range(start + 1, at + 1), start, None)
            waited |= needed
        awaited[run.device] = waited = waited | run.is_long << number
        behind |= dict.fromkeys(run.nodes, waited)
        if any(is_call(node) or may_raise(node) for node in run.nodes):
            fallible |= waited


def _union(behind: dict[Node, int], node: Apply) -> int:
    found = 0
    for item in node.inputs:
        found |= behind.get(item, 0)
    return found


def _cut_after_outputs(runs: Sequence[_Run]) -> None:
    for number, run in enumerate(runs):
        later = [each for each in runs[number + 1 :] if each.device not in (None, run.device)] if run.is_long else []
        if run.device is not None and any(each.is_long for each in later):
            for end in sorted({end for peer in later for end in _ends_awaited(run, peer)} - {0}, reverse=True):
                stop = min((at for at in run.cuts if at >= end), default=len(run.nodes))
                run.cut_best(range(end, stop), None, stop)


def _ends_awaited(run: _Run, peer: _Run) -> set[int]:
    """How far `run` must get for each stretch of the peer's long work, and for the whole. Effects wait for checks."""
    ends: dict[Node, int] = {node: at + 1 for at, node in enumerate(run.nodes)}
    checked = max((ends[node] for node in run.nodes if is_call(node) or may_raise(node)), default=0)
    work: Counter[int] = Counter()
    end = 0
    for node in peer.nodes:
        end = max(end, checked * any(map(is_visible, _with_inner(node))), *(ends.get(item, 0) for item in node.inputs))
        work[end] += work_at(node)
    return {end, *(each for each, amount in work.items() if amount >= LONG)}

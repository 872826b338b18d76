"""Ordering a graph's applies so that it seldom switches between devices, and they seldom wait for each other."""

from __future__ import annotations

import heapq
import itertools
from collections import Counter, defaultdict

from anfray.api.targets import Target
from anfray.ir.nodes import Apply, Graph, Node, is_call, projection
from anfray.ir.primitive import DEPEND, LOAD, TUPLE_GETITEM, UPDATE_STATE
from anfray.ir.types import ArrayType
from anfray.partition.work import LONG, work_at
from anfray.passes.families import is_visible

_VIRTUAL = (DEPEND, LOAD, UPDATE_STATE, TUPLE_GETITEM)  # They do no work, so they are placed as soon as they are ready.


def reorder(graph: Graph) -> None:
    """Walk back from the output. Drain one device's ready applies, then turn to the one that has waited longest."""
    if len({node.device for node in graph.body if node.primitive not in _VIRTUAL}) < 2:
        return
    position = {node: index for index, node in enumerate(graph.body)}
    waiting_users: Counter[Node] = Counter(item for node in graph.body for item in node.inputs)
    ready: dict[Target | None, list[int]] = {}  # Heaps, latest in the source first. The VM counts as a device.
    virtual: list[Apply] = []

    def make_ready(node: Apply) -> None:
        if node.primitive in _VIRTUAL:
            virtual.append(node)
        else:
            heapq.heappush(ready.setdefault(node.device, []), -position[node])

    for node in reversed(graph.body):
        if not waiting_users[node]:
            make_ready(node)
    placed: list[Apply] = []
    while virtual or ready:
        current = next(iter(ready), None)
        if not virtual and not ready[current]:
            del ready[current]
            continue
        node = virtual.pop() if virtual else graph.body[-heapq.heappop(ready[current])]
        placed.append(node)
        for item in node.inputs:
            waiting_users[item] -= 1
            if not waiting_users[item] and isinstance(item, Apply):
                make_ready(item)

    projections: dict[Node, list[Apply]] = defaultdict(list)
    for node in graph.body:
        if node.primitive is TUPLE_GETITEM:
            projections[projection(node)[0]].append(node)
    producers = (node for node in _with_waits_last(placed[::-1]) if node.primitive is not TUPLE_GETITEM)
    graph.body = [item for node in producers for item in (node, *projections[node])]


def _with_waits_last(order: list[Apply]) -> list[Apply]:
    """Within a device's long run, put first what needs no long run of another, and before that what another needs."""
    runs: list[list[Apply]] = [[]]
    devices: list[Target | None] = [None]
    for node in order:
        if node.primitive not in _VIRTUAL and node.device != devices[-1]:
            runs.append([])
            devices.append(node.device)
        runs[-1].append(node)
    is_long = [sum(map(work_at, run)) >= LONG for run in runs]
    if sum(is_long) < 2:
        return order
    run_of: dict[Node, int] = {node: number for number, run in enumerate(runs) for node in run}
    waits_for: dict[Node, int] = {}  # The latest long run of another device that comes before it.
    users: dict[Node, list[Apply]] = defaultdict(list)
    for node in order:
        number, inputs = run_of[node], [item for item in node.inputs if item in run_of]
        awaited = [
            each for each in map(run_of.__getitem__, inputs) if is_long[each] and devices[each] != devices[number]
        ]
        waits_for[node] = max([*awaited, *(waits_for[item] for item in inputs)], default=-1)
        for item in inputs:
            users[item].append(node)
    keys: dict[Node, tuple[int, int]] = {}
    for node in reversed(order):
        number = run_of[node]
        here = [keys[user] for user in users[node] if run_of[user] == number]
        elsewhere = [run_of[user] for user in users[node] if devices[run_of[user]] not in (None, devices[number])]
        keys[node] = waits_for[node], min([*elsewhere, *(needed for _, needed in here)], default=len(runs))
        if here and not elsewhere and _is_only_preparation(node):
            keys[node] = min(here)
    for run in itertools.compress(runs, is_long):
        run.sort(key=keys.__getitem__)
    return [node for run in runs for node in run]


def _is_only_preparation(node: Apply) -> bool:
    """It stays with its first user, as it is no work by itself, or none once the two are fused."""
    takes_arrays = any(isinstance(arg.type, ArrayType) for arg in node.args)
    return not is_call(node) and not is_visible(node) and not (takes_arrays and work_at(node))

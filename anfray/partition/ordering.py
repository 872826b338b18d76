"""Ordering a graph's applies so that it seldom switches between devices."""

from __future__ import annotations

import heapq
from collections import Counter, defaultdict

from anfray.api.targets import Target
from anfray.ir.nodes import Apply, Graph, Node, projection
from anfray.ir.primitive import DEPEND, LOAD, TUPLE_GETITEM, UPDATE_STATE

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
    producers = (node for node in reversed(placed) if node.primitive is not TUPLE_GETITEM)
    graph.body = [item for node in producers for item in (node, *projections[node])]

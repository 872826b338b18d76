"""Run-time containers at two sizes, and what a library call costs from native code, both beside CPython."""

import collections
import functools
import heapq
import tempfile
from dataclasses import dataclass

import numpy as np
import scipy.linalg

import anfray as af
from benchmarks.measure import Table, in_new_process, timed

SIZE = 300_000


def list_of_numbers(n):
    items = []
    for i in range(n):
        items.append(i * 0.5 + (items[i // 2] if i else 0.0))
    return items[-1]


def dict_of_pairs(n):
    table = {}
    for i in range(n):
        table[i % 1000, i // 1000] = table.get((i % 1000, i // 1000 - 1), 0) + 1
    return len(table)


def set_of_ints(n):
    seen = set()
    for i in range(n):
        seen.add(i * 7)
    return len(seen)


def queue(n):
    waiting = collections.deque([0])
    for i in range(n):
        waiting.append(waiting.popleft() + 1)
        waiting.append(i)
    return waiting[0]


def heap(n):
    events = []
    for i in range(n):
        heapq.heappush(events, (i * 0.618 % 1.0, i))
    return heapq.heappop(events)


@dataclass
class Node:
    weight: float
    visits: int = 0


def list_of_objects(n):
    nodes = []
    for i in range(n):
        nodes.append(Node(i * 0.5))
        nodes[i // 2].visits += 1
    return nodes[0].visits


CONTAINERS = {
    each.__name__: each for each in (list_of_numbers, dict_of_pairs, set_of_ints, queue, heap, list_of_objects)
}


def growth(options):
    table = Table(
        f"Containers of {SIZE:,} items and of ten times that",
        *("Container", "anfray, time", "CPython, time", "vs CPython, 1x to 10x", "anfray, call MB", "CPython, call MB"),
    )
    for name in CONTAINERS:
        with tempfile.TemporaryDirectory() as cache:
            ours, plain = (
                [in_new_process("container", who, name, n, options.budget, cache=cache) for n in (SIZE, 10 * SIZE)]
                for who in ("anfray", "cpython")
            )
        table.row(
            name,
            *(large[2] / small[2] for small, large in (ours, plain)),
            " to ".join(f"{theirs[2] / mine[2]:.1f}" for mine, theirs in zip(ours, plain, strict=True)),
            *(f"{small[0]:.1f} to {large[0]:.1f}" for small, large in (ours, plain)),
        )


def repeat_call(function, argument, count):
    for _ in range(count):
        result = function(argument)
    return result


def library_calls(options):
    table = Table("A library call in a loop, µs", "Call".ljust(24), "CPython", "anfray", "Difference")
    for label, function, argument in (
        ("np.fft.fft, 8 items", np.fft.fft, np.arange(8.0)),
        ("np.unwrap, 8 items", np.unwrap, np.arange(8.0)),
        ("np.linalg.svd, 3 x 3", np.linalg.svd, np.eye(3) + 1),
        ("scipy.linalg.expm, 2 x 2", scipy.linalg.expm, np.eye(2) + 1),
    ):
        compiled, args = af.jit(repeat_call, strict=True), (function, argument, count := 2000)
        np.testing.assert_equal(compiled(*args), repeat_call(*args))
        calls = [functools.partial(each, *args) for each in (repeat_call, compiled)]
        rounds = [[timed(call)[1] for call in calls] for _ in range(round(60 * options.budget) + 1)]
        plain, ours = (np.min(rounds, axis=0) / count * 1e6).tolist()
        table.row(label, plain, ours, f"{ours - plain:+.2f}")

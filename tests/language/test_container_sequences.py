"""Each run-time container against CPython's, under random sequences of operations.

One compiled function takes a whole sequence as an array. It runs on a container of its own, which lies in native
memory, and on the caller's, which is a real object. A sequence ends at its first error, as most longer ones do.
"""

import bisect
import copy
import gc
import heapq
import math
import sys
from collections import Counter, defaultdict, deque

import numpy as np
import pytest
from native_memory import live_buffers
from oracle import observe

import anfray as af


def on_list(items, ops, item):
    seen = []
    for row in ops:
        op, i, j = int(row[0]), int(row[1]), int(row[2])
        if op < 4:
            items.append(item(i, j))
        elif op == 4:
            items.insert(i, item(i, j))
        elif op == 5 and items:
            seen.append(items.pop())
        elif op == 6 and (j == 0 or -len(items) <= i < len(items)):
            seen.append(items.pop(i))
        elif op == 7 and (j == 0 or -len(items) <= i < len(items)):
            items[i] = items[-1] if j > 3 else item(j, i)
        elif op == 8 and items:
            del items[j % len(items)]
        elif op == 9:
            del items[i:j]
        elif op == 10 and len(items) < 50:
            items[i:j] = items[::2]
        elif op == 11:
            seen += items[i : j : (i + j) % 5 - 2 or None]
        elif op == 12 and len(items) < 50:
            items *= j % 3 + (i > -5)
        elif op == 13 and len(items) < 50:
            items.extend(items)
        elif op == 14:
            items.reverse()
        elif op == 15 and j > 5:
            items.clear()
        elif op == 16:
            seen = items.copy() + seen[:5]
    return seen, len(items)


def on_numbers(items, ops, item):
    seen = []
    for row in ops:
        op, i, j = int(row[0]), int(row[1]), int(row[2])
        if op < 6:
            heapq.heappush(items, item(i, j))
        elif op < 9 and (items or j == 0):
            seen.append(heapq.heappop(items))
        elif op == 9 and (items or j == 0):
            seen.append(heapq.heapreplace(items, item(i, j)))
        elif op == 10:
            seen.append(heapq.heappushpop(items, item(i, j)))
        elif op == 11:
            items.reverse()
            heapq.heapify(items)
        elif op == 12:
            bisect.insort(items, item(i, j))
            bisect.insort_left(items, item(j, i), min(2, len(items)))
        elif op == 13 and (item(i, j) in items or j == 0):
            items.remove(item(i, j))
        elif op == 14 and items:
            seen.append(max(items))
    return seen, items.count(item(1, 1)), bisect.bisect_left(items, item(1, 1))


def on_deque(items, ops, item):
    seen = []
    for row in ops:
        op, i, j = int(row[0]), int(row[1]), int(row[2])
        if op < 4:
            items.append(item(i, j))
        elif op < 8:
            items.appendleft(item(i, j))
        elif op < 10 and (items or j == 0):
            seen.append(items.pop())
        elif op < 13 and (items or j == 0):
            seen.append(items.popleft())
        elif op == 13 and (j == 0 or -len(items) <= i < len(items)):
            items[i] = items[0]
        elif op == 14 and len(items) < 50:
            items.extendleft(items)
        elif op == 15:
            seen.extend(reversed(items))
        elif op == 16 and j > 5:
            items.clear()
    return seen, len(items)


def on_dict(entries, ops, key, item):
    seen, keys = [], []
    for row in ops:
        op, i, j = int(row[0]), int(row[1]), int(row[2])
        if op < 5:
            entries[key(i, j)] = item(j, i)
        elif op == 5 and (key(i, j) in entries or j == 0):
            seen.append(entries[key(i, j)])
        elif op == 6:
            seen.append(entries.get(key(i, j), item(0, 0)))
        elif op < 9:
            seen.append(entries.pop(key(i, j), item(1, 1)))
        elif op == 9 and (key(i, j) in entries or j == 0):
            del entries[key(i, j)]
        elif op == 10:
            seen.append(entries.setdefault(key(i, j), item(i, j)))
        elif op == 11:
            for k, value in entries.items():
                keys.append(k)
                entries[k] = item(i, j)
                seen.append(value)
        elif op == 12 and entries:
            del entries[next(iter(entries))]
        elif op == 13:
            seen.extend(entries.copy().values())
        elif op == 14 and j > 6:
            entries.clear()
        elif op == 15 and j == 0:
            for k in entries:
                keys.append(k)
                entries[key(9, len(keys) + 9)] = item(i, j)
    return seen, keys, len(entries)


def on_set(items, ops, key):
    seen = []
    for row in ops:
        op, i, j = int(row[0]), int(row[1]), int(row[2])
        if op < 7:
            items.add(key(i, j))
        elif op < 11:
            items.discard(key(i, j))
        elif op == 11 and (key(i, j) in items or j == 0):
            items.remove(key(i, j))
        elif op == 12 and j > 6:
            items.clear()
        seen.append(key(j, i) in items)
    return seen, len(items)


def in_order(ops):
    first, second, seen = set(), {3, 100, 35, 67}, []
    for row in ops:
        op, i = int(row[0]), int(row[1] * row[2])
        if op < 8:
            first.add(i)
        elif op == 8:
            second = second | {x + i for x in first}
        elif op == 9:
            second -= first
        elif op == 10:
            first = first ^ set(seen[-4:])
        elif op == 11 and second:
            seen.append(second.pop())
        elif op == 12:
            seen += [x for x in first.intersection(second)]  # noqa: C416
        elif op == 13:
            first.discard(i)
        seen.append(int(first <= second))
    return seen, list(first), list(second)


def sorted_four_ways(ops, item):
    items = [item(int(row[1]), int(row[2])) for row in ops]
    falling = sorted(items, reverse=bool(ops[0, 0] % 2))
    by_key = sorted(range(len(ops)), key=lambda i: items[i], reverse=True)
    items.sort()
    return items, falling, by_key, sorted(items)


def counted(ops):
    counts, groups = Counter(), defaultdict(list)
    for row in ops:
        op, i, j = int(row[0]), int(row[1]), int(row[2])
        counts[i] += j
        groups[i, op % 2].append(counts[j] + len(groups[j, 0]))
        if op == 0:
            counts.update([i, j, i])
        elif op == 1:
            del counts[j]
    return counts, groups, counts.most_common(3), counts.total()


ITEMS = {
    "ints": lambda i, j: i * j,
    "mixed": lambda i, j: i / 2 if j > 2 else None if j < -6 else i > 0,
    "tuples": lambda i, j: (np.int8(i), j / 2, "up" if i > j else "down"),
    "arrays": lambda i, j: np.arange(abs(j)) * i,
    "lists": lambda i, j: [i] * (j % 3),
}
KEYS = {
    "ints": lambda i, j: i,
    "alike": lambda i, j: i if j > 2 else np.int16(i) if j > -6 else i > 0,
    "pairs": lambda i, j: (i % 4, "odd" if j % 2 else "even"),
    "floats": lambda i, j: i if j > 0 else i / 2,
}


def sequences(count):
    rng = np.random.default_rng(0)
    for _ in range(count):
        length = rng.integers(1, 200)
        numbers = rng.integers(-8, 9, (length, 2))
        numbers[(numbers[:, 1] == 0) & (rng.random(length) < 0.7), 1] = 1  # A 0 there lets an operation raise.
        yield np.column_stack([rng.integers(0, 17, length), numbers])


def agrees(function, make_args=tuple, count=60):
    compiled, errors = af.jit(function, strict=True), set()
    for number, ops in enumerate(sequences(count)):
        if number == 5:
            gc.collect()
            buffers, references = live_buffers(), sys.getrefcount(ops)
        expected, actual = (observe(each, (*make_args(), ops)) for each in (function, compiled))
        assert type(actual.error) is type(expected.error), (actual.error, expected.error)
        assert repr((actual.result, actual.args)) == repr((expected.result, expected.args))
        errors.add(expected.error is None)
        del expected, actual
        if number == 5:
            gc.collect()
            assert sys.getrefcount(ops) == references
    gc.collect()
    assert live_buffers() <= buffers
    assert True in errors, "every sequence raised"


def both_ways(run, cls, example, *makers):
    def own(ops):
        container = cls()
        return run(container, ops, *makers), container

    def callers(container, ops):
        return run(container, ops, *makers)

    agrees(own)
    agrees(callers, lambda: [copy.deepcopy(example)])


@pytest.mark.parametrize("item", ITEMS.values(), ids=ITEMS)
def test_lists(item):
    both_ways(on_list, list, [item(1, 3), item(2, 1)], item)


@pytest.mark.parametrize("item", [ITEMS["ints"], lambda i, j: (i // 3 + 0.5, j)], ids=["ints", "tuples"])
def test_heaps_and_searches(item):
    both_ways(on_numbers, list, [item(1, 3), item(2, 3)], item)


@pytest.mark.parametrize(("item", "limit"), [("ints", None), ("arrays", 5), ("mixed", 0)])
def test_deques(item, limit):
    item = ITEMS[item]
    both_ways(on_deque, lambda: deque(maxlen=limit), deque([item(1, 3)], limit), item)


@pytest.mark.parametrize(
    ("key", "item"), [("ints", "ints"), ("alike", "arrays"), ("pairs", "lists"), ("floats", "mixed")]
)
def test_dicts(key, item):
    key, item = KEYS[key], ITEMS[item]
    both_ways(on_dict, dict, {key(1, 3): item(2, 3)}, key, item)


@pytest.mark.parametrize("key", KEYS.values(), ids=KEYS)
def test_sets(key):
    both_ways(on_set, set, {key(1, 3)}, key)
    agrees(lambda ops: on_set(set(), ops, key))  # Its order cannot show.


@pytest.mark.parametrize(
    "item",
    [
        lambda i, j: i if j > 0 else np.int8(i),
        lambda i, j: (i // 4 * 0.0, j > 0, np.float32(i * j)),
        lambda i, j: i * math.inf if j == 8 else i / 2,  # A few are NaN.
    ],
    ids=["ints", "tuples", "floats"],
)
def test_sorting(item):
    agrees(lambda ops: sorted_four_ways(ops, item))


def test_the_order_of_sets():
    agrees(in_order)


def test_counters_and_defaultdicts():
    agrees(counted)

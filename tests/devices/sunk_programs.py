"""Control flow that every device runs by itself. The values are float32 and small, so that all sums are exact."""

import numpy as np


def branch_in_loop(x, n):
    trips = 0
    while trips < n:
        x = x * 0.5 if x.max() > 8 else x + 1
        trips += 1
    return x, trips


def nested_loops(x, n):
    total = np.float32(0)
    for i in range(n):
        for j in range(i):
            k = j
            while k > 0:
                total += x[k % len(x)]
                k -= 2
    return total


def several_back_edges(x, n):
    while n > 0:
        n -= 1
        if n % 3 == 0:
            x = x + 1
            continue
        if x.sum() > 30:
            x = x - 4
            continue
        x = x * 2
    return x, n


def early_exits(x, n):
    for i in range(n):
        for j in range(len(x)):
            if x[j] > 9:
                return i, j, x
            if x[j] < -2:
                break
        else:
            x = x + 2
            continue
        x = x + 1
    return -1, -1, x


def one_condition_twice(x, n):
    odd = n % 2 == 1
    if odd:
        x = x + 1
    x = x * 2
    if odd:
        x = x - 3
    return x


def tuple_results(x, n):
    state = (x, (0, x * 0))
    for i in range(n):
        a, (count, b) = state
        state = (b, (count + 1, a + b)) if i % 2 else (a - 1, (count, b))
    return state


def effects(x, n):
    for i in range(n):
        print(i, x)
        if x[0] < 0:
            x[1:] += x[:-1]
        x[0] += 2
    print(x.sum())


def _halve_below(x, limit):
    while np.abs(x).max() > limit:
        x = x / 2
    return x


def called_from_two_places(x, n):
    first = _halve_below(x * n, 2)
    return first + _halve_below(first * 16, 5) if n > 2 else first


def functions_chosen_at_run_time(x, n):
    steps = [np.negative, lambda v: v + 1, lambda v: v * 2]
    for i in range(n):
        x = steps[i % 3 - 1](x)
    return x


def masks_and_positions(x, n):
    count = 0
    for _ in range(n):
        x = np.where(x > 0, x - 1, x)
        x[x.argmin()] = 3.0
        count += int((x > 1).sum())
    return x, count, x.astype(np.float16)


def products(x, n):
    square = x[:, None] - x
    for _ in range(n):
        x = np.minimum(np.abs(square.T @ x), 4)
    return x, x @ x


PROGRAMS = [
    branch_in_loop,
    nested_loops,
    several_back_edges,
    early_exits,
    one_condition_twice,
    tuple_results,
    effects,
    called_from_two_places,
    functions_chosen_at_run_time,
    masks_and_positions,
    products,
]


def fills_what_it_has_stored(table, x, n, index):
    table["buffer"] = x * 0
    for _ in range(n):
        table["buffer"] += x
    doubled = (x * 2)[::-1].copy()
    table["buffer"] = doubled if doubled[index] else x


def start(size):
    return np.arange(size, dtype=np.float32) % 7 - 3

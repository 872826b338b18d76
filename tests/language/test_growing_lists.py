"""Lists whose length only the run time knows: the program's own, and the caller's."""

import numpy as np
import pytest
from oracle import cases, check, front_end_cases, raises

import anfray as af

V = np.array([3.0, -1.0, 4.0, 1.5])


@cases(([], 3), ([1], 2), ([0.5, V], 0))
def test_the_callers_list_grows(history, n):
    for i in range(n):
        history.append(i / 2)
    return len(history)


@front_end_cases(
    raises(ZeroDivisionError, {"loss": [], "log": list("abcdefghijklmnopqrstuvwxyz")}, 3),
    raises(ZeroDivisionError, {"loss": [V], "log": []}, 5),
)
def test_the_callers_containers_keep_what_they_got_before_an_error(state, n):
    for i in range(9):
        state["loss"].append(V * i)
        state["log"].append(f"step {i}: {1 / (n - i):.2f}")


@pytest.mark.parametrize("ray", [None, "local"])
def test_a_list_that_is_longer_at_each_call_is_not_compiled_for_each_length(ray):
    def record(history, x):
        history.append((len(history), x * 2))

    compiled, history = af.jit(record), []
    with af.Runtime(ray=ray) as rt:
        for _ in range(20):
            compiled(history, 1.5)
        assert rt.stats()["compiles"] <= 2
    assert history == [(i, 3.0) for i in range(20)]


@front_end_cases(([V], V, 3), ([V + 1], V, 3))
def test_an_array_in_the_callers_list_may_be_another_argument(arrays, v, n):
    total = 0.0
    for _ in range(n):
        arrays.append(v * 2)
        v += 1
        arrays[0][0] *= 2
        total += arrays[0].sum() + v.sum()
    return total


@front_end_cases(([[1.0]] * 2, 3), ([[1.0], [1.0]], 3))
def test_one_list_twice_in_the_callers_list(rows, n):
    for i in range(n):
        rows[i % 2].append(2.0)
    return len(rows[0])


@front_end_cases(([5, 2, 9, 1],), (list(range(300, 0, -1)),), ([],))
def test_the_callers_list_is_changed_at_run_time_positions(items):
    for i in range(1, len(items)):
        if items[i - 1] > items[i]:
            items[i - 1], items[i] = items[i], items[i - 1]
    items[1:3] = (0.5,)
    items *= 2


@cases((3, 4), (0, 0))
def test_a_table_of_lists(n, m):
    table, same = [[0] * (m + 1) for _ in range(n + 1)], [[0] * 2] * n
    for i in range(1, n + 1):
        same[i - 1][i % 2] += 1
        for j in range(1, m + 1):
            table[i][j] = max(table[i - 1][j], table[i][j - 1]) + i * j % 3
    return table, same, table[0] == [0] * 5


@front_end_cases((4,), (1,), raises(ValueError, 0))
def test_numpy_takes_a_growing_list(n):
    rows, numbers = [V * i for i in range(n)], [i if i % 2 else i / 2 for i in range(n)]
    results = np.sum(numbers), np.array(rows).T, V[:n] + numbers, np.dot(numbers, numbers), np.shape([numbers, numbers])
    return results, np.mean(rows, axis=0), np.stack(rows)


@front_end_cases(raises(IndexError, V), (-abs(V),))
def test_a_growing_list_as_an_index(v):
    positions, flags = [i for i, x in enumerate(v) if x > 0], [bool(x > 2) for x in v[v < 9]]
    v[positions] += 1
    return v[positions], v[flags], v[[i / 2 for i in positions]]


@front_end_cases((6,))
def test_sorting_by_a_key(n):
    pairs = [(i * 7 % 3, V * i) for i in range(n)]
    pairs.sort(key=lambda pair: pair[0], reverse=True)
    return pairs, sorted(range(4), key=lambda i: V[i]), sorted(("bb", "a"), key=len)


def quicksort(items):
    if len(items) < 2:
        return items
    rest, middle = items[1:], items[:1]
    return quicksort([x for x in rest if x < items[0]]) + middle + quicksort([x for x in rest if x >= items[0]])


def halves(items):
    return items if len(items) < 2 else halves(items[len(items) // 2 :]) + halves(items[: len(items) // 2])


@front_end_cases(([3, 1, 2, 9, 5],))
def test_recursion_that_makes_lists(items):
    return quicksort(items), halves(items)


def test_nested_short_loops_are_not_all_expanded():
    def weigh(x):
        weights, total = (1.0, 2.0, 3.0), 0.0
        for i in range(40):
            for j in range(40):
                for k in range(40):
                    total += weights[(i + j + k) % 3] * x
        return total

    assert af.jit(weigh).explain(0.5).ir.count("py_mul") < 3 * 512
    check(weigh, (0.5,), modes=[{}])


@front_end_cases((3,), (1,))
def test_a_growing_list_is_spread_into_another(n):
    items = [i / 2 for i in range(n)]
    return [0, *(1, 2), *items, items.pop(), *items, *(i for i in range(n))]

"""Branches, loops and recursion. Each test is a program, compared with itself in CPython."""

import math

import numpy as np
from oracle import cases, raises

import anfray as af

V = np.array([3.0, -1.0, 4.0, 1.5, -5.0])


@cases((0,), (3,), (12,), (-4,))
def test_elif_chain_with_early_returns(n):
    if n < 0:
        return "negative"
    elif n == 0:
        kind = None
    elif n < 10:
        kind = (n, n / 2)
    else:
        return [n]
    return kind


@cases((V, 4.0), (V, 7.0), (V[:0], 1.0))
def test_for_else(v, wanted):
    for position, x in enumerate(v):  # noqa: B007
        if x == wanted:
            break
    else:
        position = -1
    return position


@cases((20,), (2,), (0,))
def test_while_else_and_break_of_the_outer_loop(n):
    found = 0
    for candidate in range(2, n):
        divisor = 2
        while divisor * divisor <= candidate:
            if candidate % divisor == 0:
                break
            divisor += 1
        else:
            found += 1
            if found == 6:
                break
            continue
        found += 0
    return found


@cases((0, 10, 3), (10, 0, -3), (5, 5, 1), raises(ValueError, 0, 5, 0), (2**63 - 3, 2**63 - 1, 5), (-3, 3, -1))
def test_range_with_any_step(start, stop, step):
    seen = 0
    last = None
    for last in range(start, stop, step):  # noqa: B007
        seen += 1
    return seen, last


@cases((True,), raises(UnboundLocalError, False))
def test_variable_bound_on_one_path(flag):
    if flag:
        x = 1
    return x


@cases(raises(UnboundLocalError, 0), (2,))
def test_loop_variable_of_an_empty_loop(n):
    for i in range(n):  # noqa: B007
        pass
    return i


@cases((0, 1.5), (3, 0.0), (2, 2.0))
def test_and_or_give_their_operands(a, b):
    return a and b, a or b, not a, (a and b) or None, a and 1 // a


@cases((1, 2, 3), (2, 1, 0), raises(ZeroDivisionError, 1, 3, 0))
def test_chained_comparison_stops_early(a, b, c):
    return a < b < 10 // c, a < b <= 2 != c


@cases((100,), (1,))
def test_walrus(n):
    steps = 0
    while (n := n // 2) > 0:
        steps += 1
    return steps, n, [y for x in (1, 2, 3) if (y := x * steps) > 6], y


@cases((V,), (V[:0],))
def test_none_until_first_trip(v):
    best = None
    for x in v:
        if best is None or x > best[0]:
            best = (x, x * 2)
    return best


@cases((np.ones((2, 3), np.float32), 0), (np.ones((2, 3), np.float32), 3), (np.ones((4, 1), np.float32), 2))
def test_scalar_becomes_an_array(a, n):
    total = 0
    for _ in range(n):
        total = total + a
    return total


@cases((np.ones((2, 3, 4)), 0), (np.ones((2, 3, 4)), 2), (np.ones((2, 3, 4)), 3))
def test_rank_shrinks_in_a_loop(a, n):
    while n > 0 and a.ndim > 0:
        a, n = a.sum(axis=0), n - 1
    return a


@cases((np.float32([1, 2]), np.float64(0.1)), (np.float32([1, 2]), np.float64(3.0)))
def test_flavor_of_a_scalar_decides_an_arrays_dtype(a, x):
    return a * max(0.2, x)


@cases((True, np.True_), (False, np.True_))
def test_flavor_of_a_bool_decides_a_sum(flag, other):
    chosen = flag if flag else other
    return chosen + chosen


@cases((np.arange(6.0).reshape(2, 3), 1), (np.arange(6.0).reshape(2, 3), 2))
def test_layout_changes_in_a_loop(a, n):
    for _ in range(n):
        a = a.T + 1
    a.reshape(-1)[0] = 99
    return a


@cases((5,), (0,))
def test_swapped_lists_keep_their_identity(n):
    first, second = [0, 1], [10, 20]
    a, b = first, second
    for i in range(n):
        a[0] += i
        a, b = b, a
    return first, second, a is first


@cases((4,), (0,))
def test_state_rebuilt_on_each_trip(n):
    state = previous = {"x": 1.0, "v": [0, 1]}
    for _ in range(n):
        previous, state = state, {"x": state["x"] * 2, "v": [state["v"][1], sum(state["v"])]}
        previous["x"] += 0.5
    return previous, state


@cases((7,), (3,))
def test_break_and_return_in_an_expanded_loop(limit):
    total = 0
    for item in (1, 2.5, np.float32(4), 8):
        if item == 2.5:
            continue
        if total > limit:
            return -total
        if item > limit:
            break
        total += item
    return total


@cases(raises(ZeroDivisionError, 3))
def test_endless_loop_left_only_by_raising(n):
    while True:
        n = 6 // n - 2


def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


def is_even(n):
    return True if n == 0 else is_odd(n - 1)


def is_odd(n):
    return False if n == 0 else is_even(n - 1)


def ackermann(m, n):
    if m == 0:
        return n + 1
    return ackermann(m - 1, 1 if n == 0 else ackermann(m, n - 1))


@cases((0,), (9,))
def test_recursion(n):
    return fibonacci(n), is_even(n), is_odd(n + 2), ackermann(2, n), fibonacci(n / 2), fibonacci(6)


def rotated(n, x, y, z):
    return (x, y, z) if n <= 0 else rotated(n - 1, y, z, x * 3 + n)


def by_turns(n, a, b):
    a[n % len(a)] += b[0]
    return a[0] if n == 0 else by_turns(n - 1, b, a)


@cases((0,), (4,), (200,))
def test_tail_calls(n):
    a, b = np.arange(30.0), np.ones(30)
    return rotated(n, 1, 2, 3), by_turns(n, a, b), a, b


def quicksort(a, low, high):
    if low >= high:
        return
    pivot, split = a[high], low
    for j in range(low, high):
        if a[j] < pivot:
            a[split], a[j] = a[j], a[split]
            split += 1
    a[split], a[high] = a[high], a[split]
    quicksort(a, low, split - 1)
    quicksort(a, split + 1, high)


def halves(v):
    if len(v) <= 1:
        return v * 2
    return np.concatenate((halves(v[len(v) // 2 :]), halves(v[: len(v) // 2])))


@cases((V,), (np.arange(9.0)[::-1],))
def test_recursion_over_arrays(v):
    before = halves(v)
    quicksort(v, 0, len(v) - 1)
    return before


@cases((np.array([1, 3, -1, -1]), np.array([2, -1, -1, -1])))
def test_recursive_closure_with_shared_state(left, right):
    order, deepest = [], 0

    def visit(node, depth):
        nonlocal deepest
        if node < 0:
            return
        deepest = max(deepest, depth)
        visit(left[node], depth + 1)
        order.append(node)
        visit(right[node], depth + 1)

    visit(0, 0)
    return order, deepest


def tree_map(function, tree):
    if isinstance(tree, dict):
        return {key: tree_map(function, value) for key, value in tree.items()}
    if isinstance(tree, (list, tuple)):
        return type(tree)(tree_map(function, item) for item in tree)
    return function(tree)


@cases(({"a": [V, (1, 2.0)], "b": {"c": V[:2], "d": [[3]]}},))
def test_recursion_over_a_structure(tree):
    return tree_map(lambda leaf: leaf * 2, tree)


def bisect(function, low, high, steps):
    middle = (low + high) / 2
    if steps == 0:
        return None if function(middle) > 0.1 else (middle, steps)
    return bisect(function, *((low, middle) if function(middle) > 0 else (middle, high)), steps - 1)


@cases((2.0, 20), (2.0, 0))
def test_recursion_with_a_function_argument_and_a_union_result(square, steps):
    return bisect(lambda x: math.pow(x, 2) - square, 0.0, 4.0, steps)


@cases(raises(ValueError, 0), raises(ZeroDivisionError, 1), raises(IndexError, 2))
def test_every_path_raises(which):
    if which == 0:
        raise ValueError(which)
    return 1 / 0 if which == 1 else ()[which]


def never_returns(x, n):
    with af.on("CPU:1"):
        x = x + 1
    if n > 0:
        return never_returns(x * 2, n - 1)
    raise KeyError(x.sum()) if n else ValueError()


@cases(raises(ValueError, np.ones(2), 2), raises(KeyError, np.ones(2), -1), raises(AssertionError, np.ones(2), 9))
def test_every_path_raises_on_one_device_or_another(x, n):
    if n < 5:
        never_returns(x, n)
    with af.on("CPU:1"):
        while True:
            x += 1
            assert x[0] < 4

"""Gradients through branches, loops, recursion and closures."""

import math

import numpy as np
from differences import gradient_cases, sample

import anfray as af


@gradient_cases((0.3, 2.0), (3.0, -1.0), (1.5, 0.5))
def test_branches(x, y):
    if x > 2:
        return x * y
    z = math.sin(x) if y > 1 else y * y
    if z < 0.3:
        z = z * x + y
    return z * z


@gradient_cases((1.3, 20.0), (30.0, 20.0))
def test_a_loop_that_stops_on_its_data(x, limit):
    y = x
    while y < limit:
        y = y * x + 0.1
    return y


@gradient_cases((sample(5),), (sample(8),), (sample(0),))
def test_a_sum_that_begins_as_an_int(x):
    total = 0
    for i in range(len(x)):
        total += x[i] * x[i - 1]
    return total + 0.0


@gradient_cases((sample(6), 0.7), (sample(9), 0.4))
def test_break_continue_return_and_else(x, a):
    total = 0.0
    for i in range(len(x)):
        if x[i] < 0.3:
            continue
        for j in range(i):
            total = total * a + x[j] * x[i]
            if total > 1.9:
                break
        else:
            total = total - a * a
        if total > 2.2:
            return total * x[0]
    return np.tanh(total)


@gradient_cases((sample(20), sample(20, 20) / 5, 3), (sample(4), sample(4, 4), 0), (sample(3), sample(3, 3), 2))
def test_arrays_carried_and_captured(x, w, steps):
    previous = x
    for _ in range(steps):
        x, previous = np.tanh(w @ x) + previous * x.sum() / 10, x
    return x @ previous


@gradient_cases((sample(7),), (sample(12),))
def test_shapes_that_change_in_a_loop(x):
    scale = np.ones(1)
    while len(x) > 1:
        x = np.sin(x[1:] * x[:-1] * scale + 0.5)
        scale = np.cos(x[1:])
    return x[0]


@gradient_cases((sample(3), 4))
def test_a_variable_that_is_none_at_first(x, steps):
    best = None
    for k in range(steps):
        x = np.cos(x * k) + x
        if best is None or x[0] > best[0]:
            best = x * x
    return 0.0 if best is None else best.sum()


def power(x, n):
    return 1.0 if n == 0 else x * power(x, n - 1) if n % 2 else power(x * x, n // 2)


@gradient_cases((1.1, 11), (0.9, 0))
def test_recursion(x, n):
    return power(x, n)


def merged(x, w):
    if len(x) == 1:
        return x[0], x * w
    a, left = merged(x[: len(x) // 2], w)
    b, right = merged(x[len(x) // 2 :], w)
    for _ in range(len(x) % 3):
        a = np.sin(a + merged(x[:1], w)[0])
    return a * b + w, np.concatenate((right, left * a))


@gradient_cases((sample(7), 0.6), (sample(4), 0.2))
def test_recursion_over_slices_with_loops_inside(x, w):
    product, parts = merged(x, w)
    return product + parts @ x


def ping(x, n):
    return x if n <= 0 else pong(np.sin(x), n - 1) * x


def pong(x, n):
    return x * x if n <= 0 else ping(x + 1, n - 1) + pong(x * 0.5, n - 2)


@gradient_cases((0.4, 5))
def test_mutual_recursion(x, n):
    return ping(x, n)


@gradient_cases((0.7, sample(4)))
def test_closures(a, x):
    count = a

    def bump(v):
        nonlocal count
        count = count * v + a

    for v in x:
        bump(v)
    return (lambda: count * x[1])()


@gradient_cases((0.7, np.array([0, 2, 1, 1, 2])))
def test_a_function_chosen_at_run_time(x, choices):
    functions = [np.sin, np.tanh, lambda v: v * x]
    y = x
    for choice in choices:
        y = functions[choice](y)
    return y


@gradient_cases((sample(3), 0.1))
def test_a_gradient_inside_a_loop(x, rate):
    for _ in range(int(rate * 30 + 0.5)):
        x = x - rate * af.grad(lambda v: np.sum(np.sin(v) * v[::-1]))(x)
    return x @ x


@gradient_cases((0.0,), (-1.0,), (2.0,), second=False)
def test_a_value_that_is_not_chosen_has_no_say(x):
    root = np.sqrt(np.float64(x - 1))
    return x * x + (root * np.log(root) if x > 1 else 0.0)

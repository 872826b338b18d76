"""Scalars that are Python's on one path and NumPy's on another."""

import itertools
import math
import operator
import warnings
from types import SimpleNamespace

import numpy as np
import pytest
from oracle import cases, raises

import anfray as af

NUMBERS = {
    bool: [False, True],
    int: [0, -3, 2, 3 * 10**10, 2**53 + 1],
    float: [0.0, 2.5, 1e200, 2.0**53],
    complex: [0j, 1 + 2j],
}
OPERATORS = "add sub mul truediv floordiv mod pow lt eq and_ lshift"


def outcome(function, *args):
    try:
        with warnings.catch_warnings(action="ignore"):
            result = function(*args)
    except (ArithmeticError, ValueError, TypeError) as error:
        return next(cls for cls in type(error).__mro__ if cls.__module__ == "builtins")
    return type(result), f"{result:.13g}" if isinstance(result, float | complex) else result


def applied(op, x, numpys_x, is_x_numpys, y, numpys_y, is_y_numpys):
    return op(numpys_x if is_x_numpys else x, numpys_y if is_y_numpys else y)


@pytest.mark.parametrize("name", OPERATORS.split())
def test_operators(name):
    op, compiled = getattr(operator, name), af.jit(applied, strict=True, backend="reference")
    for first, second in itertools.product(NUMBERS.values(), repeat=2):
        for x, y, flags in itertools.product(first, second, itertools.product((False, True), repeat=2)):
            if name in ("pow", "lshift") and (abs(y) > 100 or (x == -3 and y == 2.5)):
                continue
            args = op, x, np.array(x)[()], flags[0], y, np.array(y)[()], flags[1]
            assert outcome(compiled, *args) == outcome(applied, *args), args


@cases((np.array([3 * 10**10]),), (np.array([3]),))
def test_a_capped_int_does_not_wrap(amounts):
    capped = min(amounts[0], 10**10)
    return capped * capped / 1e20, capped**3, -capped, capped


@cases((np.array([1.0, 20, 30]),), raises(ZeroDivisionError, np.array([1.0, 2, 3])))
def test_a_mean_of_nothing(values):
    total, n = 0.0, 0
    for value in values:
        if value > 10:
            total, n = total + value, n + 1
    return total / n


@cases((np.arange(3), 0), (np.arange(3), 70))
def test_the_python_side_has_any_size(a, k):
    best = 2**k
    for x in a:
        best = max(best, x)
    return best, best + 1, float(best), best > a, math.floor(best), divmod(best, 3)


@cases((np.zeros(0), SimpleNamespace()), (np.ones(2), SimpleNamespace()))
def test_the_class_shows_wherever_python_looks(values, state):
    total = 0.0
    for value in values:
        total += value
    state.total = total
    print([total], f"{total!r}")
    same = abs(total), total.real, round(total, 1), total > 0, total + 1, sum([total, 1]), +total
    return same, (np.abs(total), np.sum(total), np.asarray(total)[()], np.float64(total), np.maximum(total, 0))


def largest(values, n):
    return 0 if n == 0 else max(largest(values, n - 1), values[n - 1])


@cases((np.array([-1, -2]),), (np.array([-1, 2]),), (np.array([5, 2]),))
def test_through_recursion(values):
    return largest(values, len(values))


def test_repeated_calls_keep_the_class():
    def clipped(x):
        return max(x, 0.0)

    compiled = af.jit(clipped, strict=True)
    for x in np.array([1.0, -1.0] * 5):
        assert type(compiled(x)) is type(clipped(x))

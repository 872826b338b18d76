"""Each pass, by what it does to the graph and by running the result."""

import numpy as np
import pytest
from oracle import check, marked_line, raises
from stages import after, callees_in

import anfray as af
from anfray.passes import rewrites

A = np.arange(6.0).reshape(2, 3)


def not_not(x):
    return not (not x > 0)  # noqa: SIM208


def unless(x):
    return 1 if not x > 0 else 2


EXAMPLES = {
    "double_negation": (not_not, (1,), "py_not"),
    "negated_condition": (unless, (1,), "py_not"),
    "conversion_there_and_back": (lambda x: float(np.float64(x)), (1.5,), "convert"),
    "transpose_of_transpose": (lambda a: a.T.T * 2, (A,), None),
    "element_of_a_row": (lambda a, j: a[1][j], (A, 2), "view"),
    "dimension_that_was_asked_for": (lambda n, m: np.zeros((n, 2, m)).shape, (3, 4), "dim"),
    "dimension_that_is_kept": (lambda a, n: len(np.exp(a[:n] * 2)), (A, 1), "exp"),
}


@pytest.mark.parametrize("name", sorted({*EXAMPLES, *(rewrite.__name__ for rewrite in rewrites.REWRITES.values())}))
def test_each_rewrite(name):
    function, args, gone = EXAMPLES[name]
    before = callees_in(after("rebinding", function, *args))
    remaining = callees_in(after("dead code", function, *args))
    assert len(remaining) < len(before)
    assert gone is None or (gone in before and gone not in remaining)
    check(function, args)


def test_a_rewritten_read_stays_after_a_write():
    def f(a, j):
        row = a[1]
        a[1, j] = -1
        return row[j]

    check(f, (A, 2), raises(IndexError, A, 3))


def test_unused_elements_and_loop_variables_are_removed():
    def parts(x):
        return {"used": (x + 1, np.sin(x)), "unused": np.cos(x)} if x[0] else {"used": (x, x), "unused": np.tan(x)}

    def f(x, n):
        unused = x
        for _ in range(n):
            x, unused = parts(x)["used"][0], np.exp(unused)
        return x

    assert {"sin", "cos", "tan", "exp"} <= set(callees_in(after("front end", f, A[0], 2)))
    assert not {"sin", "cos", "tan", "exp"} & set(callees_in(after("dead code", f, A[0], 2)))
    check(f, (A[1], 2))


def test_an_unused_check_is_never_dropped():
    def f(x, i):
        x[i], 1 // (i - 1), x + x[:i]
        return 0

    x = np.ones(4)
    check(f, raises(IndexError, x, 4), raises(ZeroDivisionError, x, 1), raises(ValueError, x, 2), (x, -3))


def normalised(x):
    y = x * 2
    y += 1  # here
    y /= y.sum()
    return y


def test_writing_a_fresh_array_is_rebinding():
    for run_time_dims in False, True:
        assert "assign" not in callees_in(after("rebinding", normalised, A, run_time_dims=run_time_dims))
    assert marked_line(normalised) in af.jit(normalised).explain(A).segments[0].lines
    check(normalised, (A,), (A[0],))


def test_an_array_that_is_aliased_or_carried_is_really_written():
    def f(x, n):
        viewed, carried, stored, source = x + 1, x + 2, x + 3, x + 4
        row, either = viewed[0], stored if n else x
        viewed += 1
        stored += 1
        for _ in range(n):
            carried += 1
        copy = x * 0
        copy[...] = source
        copy[0] = -1
        return row, carried, either, source, copy

    check(f, (A, 2), (A, 0))


def test_repeated_work_is_shared_unless_a_write_comes_between():
    def f(x):
        first = np.exp(x).sum() + np.exp(x).max()
        x[0] = 1
        return first + np.exp(x).min()

    assert callees_in(after("tokens", f, A)).count("exp") == 3
    assert callees_in(after("sharing", f, A)).count("exp") == 2
    check(f, (A,))


def test_results_that_are_equal_stay_apart():
    first, second = af.jit(lambda x: (x + 1, x + 1))(A)
    assert not np.shares_memory(first, second)


def test_each_written_alias_class_has_its_own_token():
    def f(x, y, z):
        x[0] = 1
        y[1:] += z[1:]
        return x.sum()

    text = after("tokens", f, np.ones(3), np.ones(3), np.ones(3))
    assert text.splitlines()[0].count("token") == 3, "IO, and one each for x and y"
    assert {"Load", "UpdateState", "Depend"} <= set(callees_in(text))
    shared = np.ones(4)
    assert after("tokens", f, shared[1:], shared[:3], np.ones(3)).splitlines()[0].count("token") == 2


def test_a_size_that_is_taken_from_a_rewritten_size():
    def f(a, n):
        b = np.zeros(len(-a[:n]))
        return [len(b) * i for i in range(n)], len(np.ones(len(b)))

    check(f, (A, 1))


def test_a_size_is_followed_through_a_long_chain():
    def f(a, n):
        a = a[:n]
        for _ in (0,) * 50:
            a = a * 2
        return len(a)

    check(f, (A, 1))

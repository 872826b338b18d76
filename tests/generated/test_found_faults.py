"""Small forms of the generated programs that once differed from CPython."""

import numpy as np
import pytest

import anfray as af

from .oracle import difference, observe

CASES = []


def case(arguments, **options):
    """`arguments` makes the arguments for a size."""

    def add(function):
        CASES.append(pytest.param(function, arguments, options, id=function.__name__))
        return function

    return add


def ramp(size, dtype="float32"):
    return (np.arange(size) * 5 % 11 - 4).astype(dtype)


@case(lambda n: (ramp(n), ramp(n, "float64"), n))
def method_of_a_variable_with_two_types(a, b, trips):
    for _ in range(trips):
        a, b = b, a
    return a.sum(), b.copy()


@case(lambda n: (ramp(n, "int64"),))
def in_place_operator_that_cannot_cast(a):
    a *= 0.5


@case(lambda n: (ramp(n), n))
def dict_rebuilt_in_an_inner_loop(a, trips):
    table = {"v": a, "s": 0}
    for i in range(trips):
        for j in range(i % 3):
            table = {"v": a * j, "s": i}
    return table


@case(lambda n: (np.asfortranarray(np.outer(ramp(4), ramp(n))), ramp(n)))
def reshape_of_a_result_whose_operand_is_broadcast(m, b):
    w = m[:, :1] * b * 2
    flat = w.reshape(-1)
    w += 1
    return flat


@case(lambda n: (ramp(n), np.broadcast_to(ramp(n), (3, n)), n))
def reshape_of_a_copy_of_a_broadcast_array(v, given, trips):
    made = np.broadcast_to(v, (3, len(v)))
    either, on_one_path = made if trips > 3 else given, made if trips > 3 else made * 1
    copies = np.array(made), given.astype("f8"), np.zeros_like(given[1:]), np.copy(made.T)
    copies += np.array(either), np.array(on_one_path)
    for copy in copies:
        copy.reshape(-1)[:2] = 9  # Some are in Fortran's order, and then this writes a copy.
    return copies, (given + np.asfortranarray(made)).ravel("K")


@case(lambda n: (np.broadcast_to(ramp(3), (n, 3)), np.asfortranarray(ramp(3 * n).reshape(n, 3))))
def joined_rows_that_may_be_single(repeated, by_columns):
    joined = np.concatenate([repeated, repeated]), np.concatenate([by_columns, by_columns])
    for each in joined:
        each.ravel()[:1] = 9
    return joined


@case(lambda n: (ramp(8 * n).reshape(n, 8).T[::2], np.broadcast_to(ramp(n), (4, n))))
def result_of_an_array_whose_axis_was_split(gaps, repeated):
    n = gaps.shape[1]
    results = gaps.reshape(2, 2, n) + 1, repeated.reshape(2, 2, n).astype("f8")
    for each in results:
        each.ravel()[:1] = 9
    return results


@case(lambda n: (ramp(2 * n).reshape(2, n), 4))
def unused_element_of_a_row_is_checked(m, i):
    m[0][i]
    m += 1


@case(lambda n: (ramp(n, "float64"), ramp(n, "int64"), n))
def printed_union_whose_options_have_two_homes(a, b, trips):
    for _ in range(trips):
        with af.on("CPU:0"):
            b *= 2
        with af.on("CPU:1"):
            a *= 2
    either = a if trips > 2 else b
    with af.on("CPU:1"):
        print(either[1:])


@case(lambda n: (ramp(2 * n).reshape(2, n), ramp(n), {"row": None}, n), target="CPU:1", strict=True)
def raising_before_a_view_is_stored(m, a, kept, trips):
    for trip in range(trips):
        with af.on("CPU:0"):
            m += 1
            if trip >= trips - 3:
                raise ValueError
            kept["row"] = m[0]
        a += 1


@case(lambda n: (ramp(2 * n + 2).reshape(2, n + 1), {"doubled": None}, 0.0), strict=True)
def stored_array_is_written_before_a_check_fails(m, kept, zero):
    kept["doubled"] = doubled = m + m
    doubled[1] += 2
    return 3.0 / zero


@pytest.mark.parametrize("sink", [True, False], ids=["sunk", "vm"])
@pytest.mark.parametrize("backend", ["native", "reference"])
@pytest.mark.parametrize(("function", "arguments", "options"), CASES)
def test_it_agrees_with_cpython(function, arguments, options, backend, sink):
    compiled = af.jit(function, backend=backend, sink=sink, **options)
    for size in (3, 6, 1, 0):
        expected, found = (observe(each, arguments(size)) for each in (function, compiled))
        assert difference(expected, found) is None

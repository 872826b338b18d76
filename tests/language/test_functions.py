"""Closures, calling conventions, and functions as values."""

import functools
import operator

import numpy as np
import pytest
from oracle import cases, check, raises

import anfray as af

V = np.array([3.0, -1.0, 4.0])


def make_counter(step):
    count = 0

    def advance(times=1):
        nonlocal count
        count += step * times
        return count

    return advance


@cases((4,), (0,))
def test_closures_keep_their_own_state(n):
    ones, halves = make_counter(1), make_counter(0.5)
    for i in range(n):
        ones()
        halves(times=i)
    return ones(0), halves(0)


@cases((2,))
def test_late_binding_in_a_comprehension(x):
    late = [lambda: i * x for i in range(3)]  # noqa: B023
    early = [lambda i=i: i * x for i in range(3)]
    return [f() for f in late], [f() for f in early]


@cases((1,), raises(NameError, 3))
def test_free_variable_used_before_it_is_bound(n):
    def read():
        return later

    first = read() if n > 2 else 0
    later = 1
    return first


@cases((V, 0), (V, 1), (V, 2), (V, -1), raises(IndexError, V, 4), raises(IndexError, V, -5))
def test_list_of_functions_indexed_at_run_time(v, which):
    steps = [np.abs, lambda x: x * which, functools.partial(np.maximum, 0.5), np.sum]
    return steps[which](v)


@cases((V, True), (V, False))
def test_function_chosen_by_a_branch(v, flag):
    step = np.tanh if flag else operator.neg
    for _ in range(3):
        v = step(v)
    return v


def everything(a, b=2, /, c=3, *rest, d, e=5, **others):
    return a, b, c, rest, d, e, others


@cases((1, 2.5))
def test_every_kind_of_parameter(x, y):
    pair, named = (x, y), {"d": y, "a": 0}
    return (
        everything(x, d=y),
        everything(*pair, *pair, 7, e=x, **named),
        functools.partial(everything, x, d=1, z=2)(y, d=x),
    )


def pair(a, b, *, scale=1):
    return (a + b) * scale


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda x: pair(x, x, x), r"pair\(\) takes 2 positional arguments but 3 were given"),
        (lambda x: pair(x, x, size=2), r"pair\(\) got an unexpected keyword argument 'size'"),
        (lambda x: pair(x, b=1, **{"b": 2}), r"pair\(\) got multiple values for keyword argument 'b'"),
        (lambda x: pair(x, x, a=1), r"pair\(\) got multiple values for argument 'a'"),
        (lambda x: pair(x), r"pair\(\) missing 1 required positional argument: 'b'"),
        (lambda x: everything(x), r"everything\(\) missing 1 required keyword-only argument: 'd'"),
        (lambda x: x(), "'int' object is not callable"),
    ],
)
def test_bad_calls_raise_pythons_type_error(call, words):
    for function in call, af.jit(call):
        with pytest.raises(TypeError, match=words):
            function(1)


def test_the_compiled_function_takes_keywords_and_reports_bad_calls():
    compiled = af.jit(pair)
    assert (compiled(1, b=2), compiled(b=2, a=1, scale=3), compiled(1, 2)) == (3, 9, 3)
    with pytest.raises(TypeError, match="missing 1 required positional argument: 'b'"):
        compiled(1)


def twice(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(function(*args, **kwargs))

    return wrapper


@twice
def grown(x):
    return x * 3


@cases((V,))
def test_decorators(v):
    @twice
    def shifted(x):
        return x + 1

    return grown(shifted(v)), af.on("CPU")(grown)(v)


def apply_all(functions, x):
    for function in functions:
        x = function(x)
    return x


def test_functions_as_arguments():
    check(apply_all, ([np.exp, grown, lambda x: x - 1], V), ((np.negative, functools.partial(pair, 2.0)), 3))


def test_a_fresh_closure_does_not_compile_again():
    compiled = af.jit(apply_all)
    with af.Runtime(ray=None) as rt:
        assert [compiled((lambda x, k=k: x + k,), 1) for k in range(4)] == [1, 2, 3, 4]
        assert rt.stats()["compiles"] == 1


def test_a_closure_can_be_returned_to_the_caller():
    advance = af.jit(make_counter)(2)
    assert (advance(), advance(3)) == (2, 8)


def test_a_jitted_function_is_inlined_in_another():
    inner = af.jit(pair)
    assert af.jit(lambda x: inner(x, x, scale=2) + 1)(3) == 13


def test_several_lambdas_on_one_line():
    double, square, nested = (lambda x: x * 2), (lambda x: x * x), (lambda x: lambda y: x - y)
    assert (af.jit(double)(5), af.jit(square)(5), af.jit(nested(9))(5)) == (10, 25, 4)


@cases((V, 0), (V, None))
def test_argument_that_must_be_known(v, axis):
    return np.outer(v, v[:2]).sum(axis=axis)


def test_a_known_argument_is_not_stale():
    check(
        lambda a, axis: a.sum(axis=axis),
        *[(np.arange(6).reshape(2, 3), axis) for axis in (0, 1, 0, 2)],
        some_raise=[np.exceptions.AxisError],
    )

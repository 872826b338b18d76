"""What cannot be compiled is refused at its line, with something to try."""

import importlib
import linecache
import time

import numpy as np
import pytest
from oracle import refused

import anfray as af


def generator(n):
    for i in range(n):  # noqa: UP028
        yield i  # here


def catches(n):
    try:  # here
        return 1 / n
    except ZeroDivisionError:
        return 0


def makes_a_set(n):
    return {n, 1}  # here


def opens_a_file(n):
    with open("numbers.txt") as file:  # here
        return file


def reads_the_clock(n):
    return time.time()  # here


def keeps_a_generator(n):
    squares = (i * i for i in range(n))  # here
    return sum(squares)


def reuses_an_iterator(n):
    pairs = zip((1, 2), (3, n), strict=True)
    first = list(pairs)
    return first, list(pairs)  # here


def grows_a_tuple(n):
    items = ()
    while n > len(items):  # here
        items += (1,)
    return items


def grows_a_dict(n):
    seen = {}
    while n > 1:
        seen[n] = 1  # here
        n //= 2


def changes_a_stored_dict(n):
    rows = []
    while n > len(rows):
        rows.append({"n": n})
    rows[0]["n"] = 5  # here


def picks_an_axis_from_data(n):
    return np.ones((2, 2)).sum(axis=int(np.ones(n).sum()))  # here


def names_no_device(n):
    with af.on("TPU"):  # here
        return n


def saves_a_file(n):
    np.save("numbers.npy", np.ones(n))  # here


def traps_errors(n):
    with np.errstate(divide="raise"):  # here
        return n


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (generator, "generator"),
        (catches, "`try`"),
        (makes_a_set, "set"),
        (opens_a_file, "open"),
        (reads_the_clock, "time.time"),
        (keeps_a_generator, "generator expression"),
        (reuses_an_iterator, "used again"),
        (grows_a_tuple, "keeps changing"),
        (grows_a_dict, "key of a dict"),
        (changes_a_stored_dict, "growing list"),
        (picks_an_axis_from_data, "an axis must be known"),
        (names_no_device, "CPU, GPU and Ascend"),
        (saves_a_file, "save"),
        (traps_errors, "floating-point errors"),
    ],
)
def test_refused(function, words):
    refused(function, 1, match=words)


@pytest.mark.parametrize(
    "value", [np.array(["a"]), np.ma.masked_array([1.0]), np.ones(2, ">f8"), np.array([None]), np.ones(2, "M8[s]")]
)
def test_unsupported_arrays(value):
    def double(a):
        return a * 2  # here

    refused(double, value, match="cannot be used in compiled code")


def test_a_refusal_names_the_calls_that_led_to_it():
    def outer(n):
        return makes_a_set(n)

    with pytest.raises(af.CompileError, match=f"called from .*:{outer.__code__.co_firstlineno + 1}"):
        af.jit(outer)(1)


def test_code_that_never_runs_is_not_refused():
    def maybe(n, verbose=None):
        if verbose:
            open("log")  # noqa: SIM115
        return n

    assert af.jit(maybe)(1) == 1


def test_a_function_without_source():
    scope = {}
    exec("def f(x):\n    return x", scope)
    with pytest.raises(af.CompileError, match="source of f"):
        af.jit(scope["f"])(1)


def test_a_file_edited_after_import_is_not_compiled(tmp_path, monkeypatch):
    path = tmp_path / "edited_module.py"
    path.write_text("def f(x):\n    return x + 1\n")
    monkeypatch.syspath_prepend(tmp_path)
    module = importlib.import_module("edited_module")
    path.write_text("def f(x):\n    return x + 20\n")
    linecache.checkcache()
    with pytest.raises(af.CompileError, match="source has changed"):
        af.jit(module.f)(1)


def test_unknown_options():
    with pytest.raises(ValueError, match="'native' and 'reference'"):
        af.jit(generator, backend="llvm")
    with pytest.raises(ValueError, match="CPU, GPU and Ascend"):
        af.jit(generator, target="TPU")

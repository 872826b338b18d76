"""What cannot be compiled is refused at its line, with something to try."""

import collections
import importlib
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


def makes_bytes(n):
    return bytearray(n)  # here


def opens_a_file(n):
    with open("numbers.txt") as file:  # here
        return file


def reads_the_clock(n):
    return time.time()  # here


def resumes_a_generator(n):
    squares = (i * i for i in range(n))
    first = next(squares)
    return first + sum(squares)  # here


def reuses_an_iterator(n):
    pairs = zip((1, 2), (3, n), strict=True)
    first = list(pairs)
    return first, list(pairs)  # here


def grows_a_tuple(n):
    items = ()
    while n > len(items):  # here
        items += (1,)
    return items


def asks_for_an_iterators_class(n):
    return isinstance((i for i in range(n)), map)  # here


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


RECENT, OPTIONS = collections.deque([1.0]), collections.OrderedDict(scale=2)


def gives_numpy_a_deque(n):
    return np.mean(RECENT)  # here


def spreads_an_ordered_dict(n):
    return dict(**OPTIONS)  # here


def intersects_keys(n):
    return {"a": n}.keys() & {"b": n}.keys()  # here


class Clamped:
    def __set__(self, owner, value):
        vars(owner)["level"] = min(value, 0)


class Counting(type):
    def __instancecheck__(cls, value):
        return value > 0

    @property
    def count(cls):
        return len(RECENT)


class Hooked(metaclass=Counting):
    level = Clamped()

    def __delattr__(self, name):
        pass


class Shouting(str):
    def upper(self):
        return str(len(RECENT))


WORD = Shouting("a")


def sets_through_a_descriptor(n):
    Hooked().level = n  # here


def deletes_through_a_hook(n):
    del Hooked().level  # here


def reads_from_a_metaclass(n):
    return Hooked.count  # here


def asks_a_metaclass(n):
    return isinstance(n, (str, Hooked))  # here


def calls_a_subclass_of_str(n):
    return WORD.upper()  # here


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (generator, "generator"),
        (catches, "`try`"),
        (makes_bytes, "bytearray"),
        (opens_a_file, "open"),
        (reads_the_clock, "time.time"),
        (resumes_a_generator, "used again"),
        (reuses_an_iterator, "used again"),
        (grows_a_tuple, "keeps changing"),
        (asks_for_an_iterators_class, "class of an iterator"),
        (picks_an_axis_from_data, "an axis must be known"),
        (names_no_device, "CPU, GPU and Ascend"),
        (saves_a_file, "save"),
        (traps_errors, "floating-point errors"),
        (gives_numpy_a_deque, "other than numbers"),
        (spreads_an_ordered_dict, "OrderedDict"),
        (intersects_keys, "&"),
        (sets_through_a_descriptor, "descriptor"),
        (deletes_through_a_hook, "__delattr__"),
        (reads_from_a_metaclass, "metaclass"),
        (asks_a_metaclass, "metaclass"),
        (calls_a_subclass_of_str, "Shouting"),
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
        return makes_bytes(n)

    with pytest.raises(af.CompileError, match=f"called from .*:{outer.__code__.co_firstlineno + 1}"):
        af.jit(outer, strict=True)(1)


def test_code_that_never_runs_is_not_refused():
    def maybe(n, verbose=None):
        if verbose:
            open("log")  # noqa: SIM115
        return n

    assert af.jit(maybe, strict=True)(1) == 1


def test_a_function_without_source():
    scope = {}
    exec("def f(x):\n    return x", scope)
    with pytest.raises(af.CompileError, match="source of f"):
        af.jit(scope["f"], strict=True)(1)


def test_a_module_whose_name_starts_like_a_librarys_is_the_users(tmp_path, monkeypatch):
    (tmp_path / "mathematics.py").write_text("import functools\ndouble = functools.cache(lambda x: 2 * x)\n")
    monkeypatch.syspath_prepend(tmp_path)
    module = importlib.import_module("mathematics")

    def calls(n):
        return module.double(n)  # here

    refused(calls, 1, match="cannot be compiled")


def test_unknown_options():
    with pytest.raises(ValueError, match="'native' and 'reference'"):
        af.jit(generator, backend="llvm")
    with pytest.raises(ValueError, match="CPU, GPU and Ascend"):
        af.jit(generator, target="TPU")

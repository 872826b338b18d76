"""Whatever CPython runs, `af.jit` runs alike: ordinary programs, and the standard library's own Python."""

import contextlib
import copy
import importlib.util
import inspect
import io
import random
import sys
from unittest import mock

import hypothesis
import numpy as np
import pytest
from hypothesis import strategies as st
from oracle import assert_same
from prerequisites import need_module

import anfray as af
from tests.pieces import every_piece_pays

pytestmark = [pytest.mark.with_python, pytest.mark.filterwarnings("ignore::anfray.PerformanceWarning")]
sparse, _, _ = (need_module(name) for name in ("scipy.sparse", "tqdm", "matplotlib"))
CASES = importlib.import_module("tests.outline.ordinary_programs").CASES


def comparable(value):
    if sparse.issparse(value):
        return type(value), value.toarray()
    if isinstance(value, np.ndarray | np.generic) and (value.dtype.kind not in "fc" or np.ma.isMaskedArray(value)):
        return type(value), value.dtype, value.tolist()
    if isinstance(value, tuple | list):
        return type(value), *map(comparable, value)
    return comparable(list(vars(value).items())) if type(value).__module__.startswith("tests") else value


def observed(function, make_args):
    np.random.seed(0)
    random.seed(0)
    args = make_args()
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        try:
            result = function(*args)
        except FloatingPointError as error:
            result = type(error).__name__
    return comparable([result, args, printed.getvalue(), np.random.rand(), random.random()])


@pytest.fixture(scope="module", params=["in process", "every piece", "on Ray"])
def setting(request):
    ways = {"every piece": every_piece_pays, "on Ray": lambda: af.Runtime(["CPU", "CPU"])}
    with mock.patch.dict("os.environ", MPLBACKEND="Agg"), ways.get(request.param, contextlib.nullcontext)():
        yield


@pytest.mark.parametrize("function", CASES, ids=lambda function: function.__name__)
def test_an_ordinary_program(function, setting):
    compiled, expected = af.jit(function), observed(function, CASES[function])
    for _ in range(2):
        assert_same(observed(compiled, CASES[function]), expected, rtol=1e-9)


def in_pure_python(name):
    """A copy of a module of the standard library, without the functions that C replaces."""
    spec = importlib.util.find_spec(name)
    with mock.patch.dict(sys.modules, {f"_{name}": None}):
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


numbers = st.integers(-50, 50) | st.floats(-50, 50)
items = st.one_of(*(st.lists(each, max_size=12) for each in (st.integers(-9, 9), numbers, st.tuples(numbers, numbers))))
text = st.text(" \t\nab-.,", max_size=40)
count, fraction = st.integers(0, 5), st.floats(0, 1) | st.sampled_from([0, 1])
PARAMETERS = {
    **dict.fromkeys(["heap", "iterable"], items),
    **dict.fromkeys(["item", "x"], numbers),
    **dict.fromkeys(["n", "pos", "startpos", "lo"], count),
    **dict.fromkeys([*"rgbyiqhlsv", "m1", "m2", "hue"], fraction),
    **dict.fromkeys(["text", "prefix"], text),
    "a": st.lists(numbers, max_size=12).map(sorted),
    "iterables": st.lists(st.lists(numbers, max_size=4).map(sorted), max_size=3),
    "key": st.sampled_from([None, abs]),
    "width": st.integers(0, 20),
}
LIBRARY_FUNCTIONS = [
    pytest.param(function, id=f"{name}.{function.__name__}")
    for name in ("heapq", "bisect", "colorsys", "textwrap")
    for function in dict.fromkeys(filter(inspect.isfunction, vars(in_pure_python(name)).values()))
]


@pytest.mark.parametrize("function", LIBRARY_FUNCTIONS)
def test_a_function_of_the_standard_library(function):
    compiled, parameters = af.jit(function), inspect.signature(function).parameters

    def outcome(version, call):
        call = copy.deepcopy(call)
        try:
            result = version(*call.args, **call.kwargs)
            result = list(result) if inspect.isgenerator(result) else result
        except Exception as error:
            result = type(error)
        return repr((result, call.args))

    @hypothesis.settings(max_examples=25, derandomize=True, database=None, deadline=None)
    @hypothesis.given(st.data())
    def agrees(data):
        call = inspect.signature(function).bind_partial()
        for name in filter(PARAMETERS.__contains__, parameters):
            is_list = name == "x" and "heapify" in function.__name__
            call.arguments[name] = data.draw(items if is_list else PARAMETERS[name], name)
        with every_piece_pays():
            assert outcome(compiled, call) == outcome(function, call)

    agrees()

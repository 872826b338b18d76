"""Views that show one element in several places. Only NumPy writes them."""

import numpy as np
import pytest
from against_numpy import define, difference, outcome
from numpy.lib.stride_tricks import as_strided, sliding_window_view

import anfray as af

pytestmark = [pytest.mark.with_python, pytest.mark.filterwarnings("ignore::anfray.PerformanceWarning")]

VIEWS = [
    "sliding_window_view(x, 3, writeable=True)",
    "as_strided(x, (12, 3), (16, 8))",
    "as_strided(x, (30,), (0,))",
    "np.moveaxis(as_strided(x, (3, 9), (0, 8)), 0, 1).view()",
    "np.broadcast_arrays(x, np.ones((2, 1)))[0]",
    "np.meshgrid(x, x[:2], copy=False)[0]",
]
WRITES = [
    "w += 1",
    "w[...] = np.arange(w.size).reshape(w.shape)",
    "w[::-1] *= w",
    "np.add(w, 2, out=w)",
    "w[w > 3] -= 1",
    "np.add.at(w, [0, 1, 1], 1)",
    "for i in range(len(w)): w[i] += 1",
]


def functions(*statements):
    source = "def f(x):\n" + "".join(f"    {each}\n" for each in statements)
    plain = define(source, as_strided=as_strided, sliding_window_view=sliding_window_view)
    return af.jit(plain), plain


@pytest.mark.parametrize("view", VIEWS)
def test_a_write_between_two_reads(view):
    for write in WRITES:
        pair = functions(f"w = {view}", "before = w.sum()", write, "return before, w.sum()")
        got, expected = (outcome(each, {"x": np.arange(30.0)}) for each in pair)
        assert not isinstance(expected[0], Exception)
        assert difference(got, expected) is None, write


@pytest.mark.parametrize("strides", [(16, 8), (32, 16), (8, 8), (0, 8)])
def test_an_argument_that_overlaps_itself_after_one_that_did_not(strides):
    compiled, plain = functions("before = x.sum()", "x += 1", "return before")
    for each in [(64, strides[1])] * 4 + [strides] * 3:
        mine, theirs = np.arange(200.0), np.arange(200.0)
        assert compiled(as_strided(mine, (20, 3), each)) == plain(as_strided(theirs, (20, 3), each))
        assert np.array_equal(mine, theirs)


def test_a_long_list_that_gains_a_vector_of_one_repeated_element():
    compiled, plain = functions("for row in x: row += 1")
    mine, theirs = ([np.zeros(40)[::2] for _ in range(600)] for _ in range(2))
    for call in range(4):
        for function, rows in (compiled, mine), (plain, theirs):
            rows[0] = as_strided(np.zeros(1), (20,), (0,)) if call == 3 else rows[0]
            function(rows)
        assert np.array_equal(mine, theirs)


def test_reading_one_compiles_whole():
    def smooth(x, windows):
        x[1:-1] = windows.mean(axis=1) + as_strided(x, (28, 3), (8, 8)).max(axis=1)

    mine, theirs = np.arange(30.0) ** 2, np.arange(30.0) ** 2
    af.jit(smooth, strict=True)(mine, sliding_window_view(mine, 3, writeable=True))
    smooth(theirs, sliding_window_view(theirs, 3, writeable=True))
    np.testing.assert_allclose(mine, theirs)

"""Views, reductions, products and writes against the reference backend, over layouts and kinds of dimension."""

import itertools

import numpy as np
import pytest
from sunk_units import census, check, check_unit, runner, unit_of

from anfray.ir.indices import RUN_TIME, WHOLE, Slice
from anfray.ops import arrays, elementwise, linalg, reductions, searching, views


def numbers(*shape, dtype="f8"):
    """Small whole numbers, so that sums are exact in any order."""
    values = np.random.default_rng(sum(shape)).integers(-4, 5, (2, *shape))
    return (values[0] + 1j * values[1] if np.dtype(dtype).kind == "c" else values[0]).astype(dtype)


LAYOUTS = {
    "c": numbers,
    "fortran": lambda *shape, **kw: np.asfortranarray(numbers(*shape, **kw)),
    "strided": lambda *shape, **kw: numbers(*shape[:-1], 2 * shape[-1], **kw)[::-1, ..., ::2],
}


@pytest.mark.parametrize("length", [0, 1, 7])
def test_constant_slices(length):
    bounds = (None, 0, 2, -2, 9, -9, 2**70)
    slices = [Slice(*parts) for parts in itertools.product(bounds, bounds, (1, 3, -1, -2))]
    check(lambda s, x: [s(views.view, x, index=(entry,)) for entry in slices], lambda: [np.arange(length)])


def test_run_time_slices():
    indices = [(Slice(RUN_TIME, RUN_TIME, RUN_TIME),), (Slice(None, None, RUN_TIME),), (Slice(2, -1, RUN_TIME),)]

    def build(s, x, start, stop, step):
        whole = s(views.view, x, start, stop, step, index=indices[0])
        return [whole, *(s(views.view, x, step, index=index) for index in indices[1:])]

    bounds = (0, 1, -1, 4, -6, 6, 2**63 - 1, -(2**63))
    cases = itertools.product((0, 5), bounds, bounds, bounds)
    unit = unit_of(build, [np.arange(5), 0, 0, 0], run_time_dims=True)
    check_unit(unit, *(lambda case=case: [np.arange(case[0]), *case[1:]] for case in cases))


@pytest.mark.parametrize("run_time_dims", [False, True])
def test_items_are_checked(run_time_dims):
    def build(s, x, i, j):
        value = s(views.item, x, i, index=(RUN_TIME, -1))
        s(views.set_item, x, value, j, index=(0, RUN_TIME))
        return [value, s(views.view, x, j, index=(RUN_TIME, None, WHOLE))]

    unit = unit_of(build, [numbers(3, 4), 0, 0], run_time_dims)
    places = (0, 2, 3, 4, -1, -3, -4, -5, 2**63 - 1, -(2**63))
    check_unit(unit, *(lambda at=at: [numbers(3, 4), *at] for at in itertools.product(places, places)))
    assert str(runner("native", unit)(numbers(3, 4), -4, 0).error) == "index -4 is out of bounds for axis 0 with size 3"


@pytest.mark.parametrize("layout", LAYOUTS)
def test_reshape_is_a_view_just_where_numpy_makes_one(layout):
    shapes = [(-1,), (4, 30), (24, 5), (2, 2, 6, 5), (1, 4, 1, -1, 5), (5, 6, 4), (4, 2, 3, 5)]

    def build(s, x):
        narrow = s(views.view, x, index=(WHOLE, Slice(None, 6), WHOLE))
        results = [s(views.reshape, narrow, shape=shape) for shape in shapes]
        s(views.assign, x, np.float64(9))
        return results

    check(build, lambda: [LAYOUTS[layout](4, 7, 5)])


def test_reshape_to_run_time_dims():
    unit = unit_of(lambda s, x, m, n: [s(views.reshape, x, m, n, shape=(None, None))], [numbers(3, 4).T, 0, 0], True)
    cases = itertools.product((4, 0), (-1, 0, 1, 2, 5, 6, 2**62), (-1, 0, 2, 4, 12))
    check_unit(unit, *(lambda c=c: [numbers(3, c[0]).T, *c[1:]] for c in cases))


@pytest.mark.parametrize("size", [2, 9])
def test_other_views(size):
    def build(s, x):
        y = s(np.negative, x)
        seen = [
            s(views.transpose, y, axes=(1, 0)),
            s(views.diagonal, y, writable=False),
            s(views.part, y, name="imag"),
            s(views.broadcast_to, y, shape=(2, size, 3)),
            s(views.reshape, s(views.transpose, y, axes=(1, 0)), shape=(-1,)),
        ]
        return [*seen, *(s(np.add, view, view) for view in seen)]

    check(build, lambda: [numbers(size, 3, dtype="c16")])


def test_run_time_broadcasting():
    def build(s, x, y, z):
        return [s(np.add, s(np.multiply, s(np.negative, x), y), z), s(np.subtract, z, x)]

    unit = unit_of(build, [numbers(2, 2), numbers(2), numbers(2, 2)], run_time_dims=True)
    shapes = [(1, 1), (5, 1), (1, 19), (5, 19), (0, 19), (5, 3)]
    cases = itertools.product(shapes, (1, 19), shapes)
    check_unit(unit, *(lambda c=c: [numbers(*c[0]), numbers(c[1]), numbers(*c[2])] for c in cases))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("shape", [(5, 6, 19), (2, 2, 3), (37, 1, 3), (3, 0, 6)])
def test_reductions_over_any_axes(layout, shape):
    subsets = [axes for count in (1, 2, 3) for axes in itertools.combinations(range(3), count)]

    def build(s, x):
        return [s(reductions.reduce, x, combine="add", axes=axes, keepdims=len(axes) == 2) for axes in subsets]

    check(build, lambda: [LAYOUTS[layout](*shape)])


@pytest.mark.parametrize("dtype", ["?", "i1", "u4", "i8", "f4", "c8"])
def test_combiners(dtype):
    combiners = reductions.COMBINERS if dtype == "?" else list(reductions.COMBINERS)[:4]

    def build(s, x):
        results = [s(reductions.scan, x, combine=combine, axis=0) for combine in combiners]
        for combine, axes in itertools.product(combiners, ((0,), (1,), (0, 1))):
            results.append(s(reductions.reduce, x, combine=combine, axes=axes, keepdims=False))
        return results

    values = np.sign(numbers(6, 7, dtype=dtype).real.astype(int)).astype(dtype)
    check_unit(unit_of(build, [values]), lambda: [values], ulps=1)


def test_empty_extremes_raise():
    for op, attrs in [
        (reductions.reduce, {"combine": "maximum", "axes": (1,), "keepdims": False}),
        (searching.arg_reduce, {"function": "argmin"}),
    ]:
        unit = unit_of(lambda s, x, op=op, attrs=attrs: [s(op, x, **attrs)], [numbers(2, 2)], run_time_dims=True)
        check_unit(unit, lambda: [numbers(3, 0)], lambda: [numbers(0, 3)], lambda: [numbers(9, 30)])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_sorting_and_searching(layout):
    def build(s, x):
        row = s(views.view, x, index=(1, WHOLE))
        results = [s(op, x, axis=axis) for op in (searching.sort, searching.argsort) for axis in (0, 1)]
        results += [s(searching.arg_reduce, array, function="argmax") for array in (x, row)]
        return [*results, s(arrays.nonzero, s(np.greater, row, np.float64(0)))]

    check(build, lambda: [LAYOUTS[layout](5, 23)])


@pytest.mark.parametrize("dtype", ["?", "i4", "f8", "c16"])
@pytest.mark.parametrize(("m", "k", "n"), [(2, 3, 2), (7, 33, 5), (2, 0, 3)])
def test_products(dtype, m, k, n):
    def build(s, a, b, v, batch, other):
        pairs = [(a, b), (a, v), (v, b), (v, v), (batch, b), (batch, v), (v, other), (batch, other)]
        return [s(linalg.matmul, *pair) for pair in pairs]

    shapes = [(m, k), (k, n), (k,), (2, 1, m, k), (2, k, n)]
    check(build, lambda: [numbers(*shape, dtype=dtype) for shape in shapes], ulps=1)


@pytest.mark.parametrize("dtype", ["f2", "i2", "c8"])
@pytest.mark.parametrize("size", [2, 11])
def test_making_and_joining(dtype, size):
    def build(s, x, n):
        one = np.dtype(dtype).type(1)
        made = s(arrays.full, one, n, shape=(None, 3), order=(1, 0))
        counted = s(arrays.iota, n, shape=(None,))
        chosen = s(elementwise.where, s(np.less, s(arrays.iota, shape=(3,)), np.int64(1)), x, one)
        return [
            *(s(arrays.concatenate, x, made, chosen, axis=axis) for axis in (0, 1)),
            s(arrays.concatenate, x, x, axis=0),
            s(arrays.copy, x, order=(1, 0)),
            s(np.add, counted, np.int64(2)),
            s(arrays.pack, *[one, s(views.item, x, index=(1, 2))] * size, dtype=np.dtype(dtype), shape=(2, size)),
        ]

    check(build, lambda: [numbers(size, 3, dtype=dtype), size])
    check(build, lambda: [numbers(size, 3, dtype=dtype), size + 1])


def test_impossible_sizes_raise():
    unit = unit_of(lambda s, m, n: [s(arrays.full, np.int64(1), m, n, shape=(None, None), order=(0, 1))], [0, 0])
    check_unit(
        unit, *(lambda dims=dims: dims for dims in [(-1, 2), (2**40, 2**40), (2, 2**60), (0, 2**63 - 1), (0, 3)])
    )


@pytest.mark.parametrize("dtype", ["f2", "f8", "c16"])
@pytest.mark.parametrize("count", [0, 3, 40])
def test_gather_and_scatter(dtype, count):
    def build(s, x, rows, columns):
        taken, picked = s(arrays.gather, x, rows), s(arrays.gather, x, rows, columns)
        s(arrays.scatter, x, s(views.view, x, index=(0, WHOLE)), rows, combine=None)
        s(arrays.scatter, x, picked, rows, columns, combine="add")
        s(arrays.scatter, x, np.dtype(dtype).type(3), columns, combine=None)
        return [taken, picked]

    for shift in (0, 3, -3):
        check(
            build, lambda shift=shift: [numbers(5, 6, dtype=dtype), numbers(count, dtype="i8") + shift, np.array([-2])]
        )


WINDOWS = [Slice(None, 20), Slice(1, 21), Slice(20, 40), Slice(19, None, -1), Slice(None, None, 2), Slice(3, 4)]


@pytest.mark.parametrize("destination", WINDOWS[:-1], ids=str)
def test_overlapping_assignment_reads_first(destination):
    def build(s, x):
        for window in WINDOWS:
            to, source = (s(views.view, x, index=(entry,)) for entry in (destination, window))
            s(views.assign, to, s(np.add, source, to))
            s(views.assign, to, source)
        return []

    check(build, lambda: [np.arange(40.0)])


def test_rows_and_columns_that_may_be_the_same():
    def build(s, x, i, k):
        for index in ((RUN_TIME, WHOLE), (WHOLE, RUN_TIME)):
            to, source = (s(views.view, x, at, index=index) for at in (i, k))
            s(views.assign, to, s(np.subtract, to, s(np.multiply, source, np.float64(2))))
        s(views.assign, s(views.view, x, i, index=(RUN_TIME, WHOLE)), s(views.view, x, k, index=(WHOLE, RUN_TIME)))
        s(views.assign, x, s(np.subtract, x, s(views.transpose, x, axes=(1, 0))))
        return []

    for pair in ((3, 3), (3, 4), (19, 0)):
        check(build, lambda pair=pair: [numbers(20, 20), *pair])


def test_a_write_is_not_moved_past_a_check():
    def build(s, x, i):
        s(views.assign, x, s(np.add, x, x))
        value = s(views.item, s(arrays.iota, shape=(3,)), i, index=(RUN_TIME,))
        s(views.assign, x, s(np.add, x, x))
        return [value]

    check(build, lambda: [numbers(50), 3])


@pytest.mark.parametrize("run_time_dims", [False, True])
def test_softmax_is_one_kernel(run_time_dims):
    def build(s, x):
        g = s(np.tanh, x)
        e = s(np.exp, s(np.subtract, g, s(reductions.reduce, g, combine="maximum", axes=(1,), keepdims=True)))
        total = s(reductions.reduce, e, combine="add", axes=(1,), keepdims=True)
        return [s(np.divide, e, s(np.sqrt, total))]

    unit = unit_of(build, [numbers(30, 50)], run_time_dims)
    check_unit(unit, lambda: [numbers(30, 50)], ulps=16)
    counts = census(unit)
    assert (counts["Launch"], counts["Allocate"], counts["Reserve"]) == (1, 1, 0)


def test_a_sum_over_several_axes_is_as_accurate_as_numpys():
    def build(s, x):
        return [s(reductions.reduce, x, combine="add", axes=(1, 2), keepdims=False)]

    for length in (3, 5):
        check(build, lambda length=length: [np.full((2, 100_000, length), 0.1, np.float32)], ulps=8)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_whole_reductions_with_a_short_axis(layout):
    def build(s, points, centre):
        offsets = s(np.subtract, points, centre)
        return [
            s(reductions.reduce, offsets, combine=name, axes=(0, 1, 2), keepdims=False) for name in ("add", "minimum")
        ]

    check(build, lambda: [LAYOUTS[layout](30, 2, 3), numbers(3)])
    check(
        lambda s, x: [s(reductions.reduce, x, combine="add", axes=(0, 1), keepdims=False)],
        lambda: [LAYOUTS[layout](40, 3)],
    )

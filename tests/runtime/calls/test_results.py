"""Results, their layout, and what moves to make them."""

import itertools

import numpy as np
import pytest

import anfray as af
from calls.support import counting, floats, relax


@pytest.mark.parametrize("options", [{}, {"sink": False}, {"backend": "reference"}])
def test_a_loop_across_devices(rt, options):
    result, expected = af.jit(relax, **options)(floats(3, 4).T, 1e-3), relax(floats(3, 4).T, 1e-3)
    assert np.array_equal(result[0], expected[0]) and result[0].flags.f_contiguous and result[0].flags.writeable
    assert [(type(item), item) for item in result[1:]] == [(type(item), item) for item in expected[1:]]


def test_a_sunk_loop_is_one_external_and_a_program_is_loaded_once(rt):
    @af.jit(target="Ascend")
    def halve(x):
        while x.max() > 1:
            x = x / 2
        return x

    with counting(rt) as change:
        assert halve(floats(5)).max() == halve(floats(5) * 1024).max() == 1
    assert (change["externals"], change["compiles"], change["bytes_moved"]) == (2, 1, 4 * 20)
    assert change["Ascend:0.simulated_seconds"] > 0


@pytest.mark.parametrize("sink", [False, True])
def test_an_unchanged_value_goes_to_a_device_once(rt, sink):
    @af.jit(sink=sink)
    def accumulate(big, count):
        total = np.float32(0)
        for _ in range(count):
            with af.on("Ascend"):
                part = (big * total).max() * 0 + 1
            with af.on("CPU", 1):
                total = total + np.full(2, part).max()
        return total

    with counting(rt) as change:
        assert accumulate(floats(10_000), 20) == 20
    assert change["bytes_moved"] == 40_000 + sink * 20 * 8  # Exchanges count scalars too: two float32 on each trip.


def shift(destination, source):
    for i in range(len(destination)):
        destination[i] = source[i] + 1
    return destination[::-2], source


@pytest.mark.parametrize("target", ["CPU:1", "Ascend"])
def test_overlapping_arguments_are_written_back_and_returned_as_views(rt, target):
    memory, expected = floats(20), floats(20)
    source = memory[:-2:2]
    view, same = af.jit(shift, target=target)(memory[2::2], source)
    shift(expected[2::2], expected[:-2:2])
    assert np.array_equal(memory, expected) and same is source
    assert view.__array_interface__ == memory[2::2][::-2].__array_interface__


@pytest.mark.parametrize("target", ["CPU:1", "Ascend"])
def test_results_share_memory_as_in_numpy(rt, target):
    @af.jit(target=target)
    def views(x):
        y = x + 1
        return x[1:, ::-1].T, y, y, y[0], x * 2

    x = floats(4, 8)[:, 1::2]
    of_input, y, again, row, apart = views(x)
    assert of_input.__array_interface__ == x[1:, ::-1].T.__array_interface__
    assert y is again and np.array_equal(y, x + 1) and np.array_equal(row, y[0])
    assert np.shares_memory(row, y) and not np.shares_memory(apart, y)


@pytest.mark.parametrize("target", ["CPU:1", "Ascend"])
def test_a_result_is_a_copy_or_read_only_where_numpys_is(rt, target):
    def views(x):
        return np.ascontiguousarray(x), x[0].ravel(), np.broadcast_to(x, x.shape), (x + 1).diagonal(), x[1:]

    x = floats(4, 8)[:, 1::2]
    for found, expected in zip(af.jit(views, target=target)(x), views(x), strict=True):
        assert np.array_equal(found, expected) and found.flags.writeable == expected.flags.writeable
        assert np.shares_memory(found, x) == np.shares_memory(expected, x)
    assert x.flags.writeable


def reshaped_and_sliced(x):
    return x.ravel()[::2], x.reshape(-1)[:1], x[0].reshape(2, 2).T


def reshaped_by_the_library(x):
    return (x.ravel("K")[:1], np.require(x, requirements="C")[0])


def reshaped_far_from_its_slice(x):
    with af.on("CPU", 0):
        gaps = (x + 1)[:, :3]
    with af.on("Ascend"):
        return gaps[1:], gaps.ravel()[3:]


def reshaped_in_a_loop(x):
    row = x[0]
    while row.size > 1:
        row = row.ravel()[1:]
    return (row,)


def viewed_on_another_device(x):
    with af.on("CPU", 0):
        doubled, rest = x * 2, x[1:]
    return doubled, doubled.T, rest.T


def sliced_in_a_loop_on_another_device(x):
    with af.on("CPU", 0):
        part = doubled = x * 2
    while len(part) > 2:
        part = part[1:]
    return doubled, part


@pytest.mark.parametrize("target", ["CPU:1", "Ascend"])
@pytest.mark.parametrize(
    "function",
    [
        reshaped_and_sliced,
        reshaped_by_the_library,
        reshaped_far_from_its_slice,
        reshaped_in_a_loop,
        viewed_on_another_device,
        sliced_in_a_loop_on_another_device,
    ],
)
def test_results_share_memory_where_numpys_do(rt, function, target):
    def sharing(arrays):
        return [np.shares_memory(first, second) for first, second in itertools.combinations(arrays, 2)]

    x = floats(4, 9)[:, 1::2]
    found, expected = af.jit(function, target=target)(x), function(x)
    assert all(map(np.array_equal, found, expected))
    assert sharing([x, *found]) == sharing([x, *expected])


def test_whether_arguments_overlap_can_be_asked(rt):
    def overlaps(a, b):
        return np.shares_memory(a, b), np.may_share_memory(a, b), np.shares_memory(a[1:], a[:2])

    compiled, x = af.jit(overlaps, target="CPU:1"), floats(8)
    for pair in ((x[::2], x[2::2]), (x[::2], x[1::2]), (x[:4], x[4:])):
        assert compiled(*pair) == overlaps(*pair)


def test_a_library_call_that_looks_at_strides_sees_the_callers(rt):
    def looks(x):
        between = np.lib.stride_tricks.as_strided(x, (3,), (x.itemsize,)).sum()
        return between, x[::-1].T.ravel("K") * 1, np.isfortran(x.T), x.T.flatten("A")

    x = floats(4, 8)[:, ::2]
    assert all(map(np.array_equal, af.jit(looks, target="CPU:1")(x), looks(x)))


def test_a_list_of_arrays_that_grows(rt):
    def powers(x, count):
        found = []
        for _ in range(count):
            with af.on("CPU", 1):
                x = x * 2
            found.append(x)
        return found

    assert np.array_equal(af.jit(powers)(floats(2), 4), powers(floats(2), 4))


def test_an_order_of_axes_that_the_run_time_decides_crosses_devices(rt):
    def product(a, w, k):
        with af.on("Ascend"):
            scaled = a.T * w[:k]
        with af.on("CPU", 1):
            return scaled[1:] + 1

    compiled = af.jit(product)
    for k in 1, 4:
        found, expected = (each(floats(3, 4), floats(4, 3), k) for each in (compiled, product))
        assert np.array_equal(found, expected) and found.strides == expected.strides

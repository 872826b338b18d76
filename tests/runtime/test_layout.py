"""Views and overlaps survive a copy to other memory."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from anfray.runtime.calls.transit import Fresh, pack, rejoin
from anfray.runtime.layout import dense_copy, order_of, rebase, view_at, window_of
from anfray.runtime.ordering import Use, conflict


def some_view(data, array):
    index = data.draw(hnp.basic_indices(array.shape, min_dims=1, allow_newaxis=True))
    view = array[index]
    return view.transpose(data.draw(st.permutations(range(view.ndim))))


@settings(max_examples=300, deadline=None, derandomize=True)
@given(st.data())
def test_a_view_of_a_dense_copy_maps_back_to_the_original(data):
    original = some_view(data, np.arange(120.0).reshape(4, 5, 6) * (1 + 2j))
    copy = dense_copy(original)
    view = some_view(data, copy)
    view = data.draw(st.sampled_from([view, view.real, view.imag]))
    if view.size:
        window = rebase(window_of(view).counted_from(window_of(copy).offset), order_of(copy), window_of(original))
        mapped = view_at(window, original, writable=True)
        assert mapped.dtype == view.dtype and np.array_equal(mapped, view) and np.shares_memory(mapped, original)


def test_a_reshape_maps_back_only_where_numpy_would_give_a_view():
    matrix = np.arange(24.0).reshape(4, 6)
    flat = window_of(np.empty(12), 0)
    assert rebase(flat, (0, 1), window_of(matrix[:, :3])) is None
    assert rebase(flat, (0, 1), window_of(matrix[:, ::2])) == window_of(matrix[:, ::2].reshape(-1))


@settings(max_examples=200, deadline=None, derandomize=True)
@given(st.data())
def test_parcels_and_results_keep_their_overlaps(data):
    base = np.arange(60, dtype=np.int32).reshape(3, 4, 5)
    views = dict(enumerate(some_view(data, base) for _ in range(3)))
    packed = {}
    for parcel in pack(views):
        block = dense_copy(parcel.block)
        packed.update({key: window.over(block) for key, window in parcel.windows.items() if views[key].size})
    joined = rejoin({key: Fresh(view.copy(), window_of(view)) for key, view in views.items()})
    for copies in (packed, joined):
        for key, copy in copies.items():
            assert np.array_equal(copy, views[key]) and not np.shares_memory(copy, base)
            for other in copies:
                assert np.shares_memory(copy, copies[other]) == np.shares_memory(views[key], views[other])


def test_a_parcel_of_mixed_dtypes_keeps_them_aligned():
    base = np.arange(8.0)
    (parcel,) = pack({0: base.view(np.uint8)[3:20], 1: base[1:]})
    copy = parcel.windows[1].over(dense_copy(parcel.block))
    assert copy.flags.aligned and np.array_equal(copy, base[1:])


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (Use(0, 8, False), Use(0, 8, False), False),
        (Use(0, 8, True), Use(7, 9, False), True),
        (Use(0, 8, False), Use(7, 9, True), True),
        (Use(0, 8, True), Use(8, 9, True), False),
    ],
)
def test_calls_conflict_where_one_writes_what_the_other_uses(first, second, expected):
    assert conflict([first], [second]) is expected

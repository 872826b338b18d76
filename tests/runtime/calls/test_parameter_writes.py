"""A write to a Parameter lands or raises, wherever it lies and by whatever route."""

import os
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.ndimage

import anfray as af

START = np.arange(8, dtype=np.float32).reshape(4, 2)


def summed(w):
    return w.sum()


def placed(device):
    weight = af.Parameter(START, device=device)
    af.jit(summed)(weight)
    return weight


# Each with where it lands: everywhere, in this process's memory, or nowhere. Elsewhere it raises.
WRITES = {
    "w += 1": "everywhere",
    "w[1:, 0] *= 2": "here",
    "w[[0, 2]] += 1": "everywhere",
    "w.flat = 3": "everywhere",
    "w.real = 3": "everywhere",
    "w.fill(2)": "everywhere",
    "np.negative(w, out=w)": "everywhere",
    "np.add.at(w, [0, 0], 1)": "everywhere",
    "w[0] = w[1]; w[1] = w[0]": "everywhere",
    "w[0], w[1] = w[1], w[0].copy()": "everywhere",
    "w[...] = np.random.default_rng(0).permutation(w)": "everywhere",
    "w[0][1] = 9": "here",
    "w.T[0] = 9": "here",
    "np.add.at(w[0], [0, 0], 1); w.sum()": "here",
    "np.negative.at(w.T[1][1:], [0]); af.jit(summed)(w)": "here",
    "w.flat[2] = 9": "here",
    "w.reshape(-1)[3] = 9": "here",
    "for row in w: row += 1": "here",
    "np.dot(START, START[:2], w)": "here",
    "w.byteswap(True)": "here",
    "np.asarray(w)[0] = 9": "nowhere",
    "np.ascontiguousarray(w)[0] = 9": "nowhere",
    "scipy.ndimage.gaussian_filter(np.ones((4, 2)), 1, output=w)": "nowhere",
    "w.shape = 2, 4": "nowhere",
    "w.resize(2, 4)": "nowhere",
    "w.data = np.ones((4, 2))": "nowhere",
}


@pytest.mark.parametrize("device", ["CPU:1", "Ascend"])
def test_a_write_by_uncompiled_code_lands_or_raises(rt, device):
    for statement, lands in WRITES.items():
        weight, expected = placed(device), START.copy()
        if lands == "everywhere" or (lands == "here" and weight[0].flags.writeable):
            for each in (weight, expected):
                exec(statement, globals(), {"w": each})
        else:
            with pytest.raises((ValueError, AttributeError, RuntimeError)):
                exec(statement, globals(), {"w": weight})
                pytest.fail(statement)
        np.testing.assert_array_equal(np.array(weight), expected, statement, strict=True)


@pytest.mark.filterwarnings("ignore:you are shuffling")
@pytest.mark.parametrize("source", [np.random.default_rng, np.random.RandomState])
def test_shuffling_loses_no_row(source):
    weight, vector, expected = af.Parameter(START), af.Parameter(START[:, 0]), START[:, 0].copy()
    with pytest.raises(ValueError, match="permutation"):
        source(0).shuffle(weight)
    assert np.array_equal(weight, START)
    source(0).shuffle(vector)
    source(0).shuffle(expected)
    assert np.array_equal(vector, expected)


def test_a_library_cannot_write_a_copy_of_a_device_array(rt):
    array = rt.put(START, "CPU:1")
    with pytest.raises((ValueError, RuntimeError)):
        scipy.ndimage.gaussian_filter(START, 1, output=array)
    assert np.asarray(array).flags.writeable and np.array(placed("CPU:1")).flags.writeable


@pytest.mark.parametrize("backend", ["native", "reference"])
@pytest.mark.parametrize(
    ("lies", "used"),
    [(None, "CPU:0"), ("CPU:1", "CPU:0"), ("Ascend", "Ascend"), ("CPU:1", "Ascend"), ("Ascend", "CPU:1")],
)
def test_a_returned_parameter_is_itself_and_its_views_lose_no_write(rt, lies, used, backend):
    def step(written, read):
        with af.on(used):
            written -= 1
            return written, read, written[1], read.T, read * 1

    weights = af.Parameter(START, device=lies), af.Parameter(START, device=lies)
    *same, row, turned, fresh = af.jit(step, backend=backend)(*weights)
    assert same[0] is weights[0] and same[1] is weights[1]
    expected = [START - 1, START.copy()]
    for got, view in (row, expected[0][1]), (turned, expected[1].T):
        assert np.array_equal(got, view)
        if got.flags.writeable:
            got += 5
            view += 5
    fresh += 1
    np.testing.assert_array_equal(np.array(weights), expected)


def tie(model):
    model.bias = model.weight[-1]


def nudge(model):
    before = model.weight.sum()
    model.bias += 1
    return before, model.weight.sum()


def test_a_view_that_a_call_stores_writes_through_or_is_read_only(rt):
    model = SimpleNamespace(weight=af.Parameter(START), bias=None)
    af.jit(tie, strict=True)(model)
    if rt.devices[0].pid == os.getpid():
        assert [af.jit(nudge, strict=True)(model) for _ in range(2)] == [(28, 30), (30, 32)]
    else:
        with pytest.raises(ValueError, match="read-only"):
            af.jit(nudge)(model)


@pytest.mark.parametrize("device", ["CPU:1", "Ascend"])
def test_a_parameter_moves_only_once_its_views_are_gone(rt, device):
    model = SimpleNamespace(weight=af.Parameter(START), bias=None)
    tie(model)
    assert af.jit(nudge, target=device)(model) == (28, 30)
    total = af.jit(lambda w: w.sum(), target=device)
    assert total(model.weight) == 30 and model.weight.device is None
    model.bias += 1
    assert total(model.weight) == 32
    model.bias = None
    assert total(model.weight) == 32 and model.weight.device.startswith(device)

"""Summaries, read back by TensorBoard's own reader, which also verifies each record's checksum."""

import io
import os
import subprocess
import sys
import threading

import numpy as np
import pytest
from prerequisites import need_module

import anfray as af
from anfray import summary
from anfray.ir.types import DTYPES


@pytest.fixture
def logs(tmp_path, monkeypatch):
    monkeypatch.setenv("ANFRAY_LOG_DIR", str(tmp_path / "logs"))
    return tmp_path / "logs"


def read(directory):
    reader = need_module("tensorboard.backend.event_processing.event_accumulator")
    return reader.EventAccumulator(str(directory), size_guidance=reader.STORE_EVERYTHING_SIZE_GUIDANCE).Reload()


def scalars(directory, tag):
    return [(event.step, event.value) for event in read(directory).Scalars(tag)]


def tensors(directory, tag):
    decode = need_module("tensorboard.util.tensor_util").make_ndarray
    return [decode(event.tensor_proto) for event in read(directory).Tensors(tag)]


def pictures(directory, tag):
    decode = need_module("PIL.Image").open
    return [np.asarray(decode(io.BytesIO(event.encoded_image_string))) for event in read(directory).Images(tag)]


def test_steps_count_up_per_tag_and_follow_a_given_one(logs):
    summary.scalar("loss", 4)
    summary.scalar("größe/é", np.float32(0.5))
    assert scalars(logs, "loss") == [(0, 4.0)]
    summary.scalar("loss", np.array([2.0]))
    summary.scalar("loss", True, step=np.int64(2**40))
    summary.scalar("loss", 1e300)
    summary.scalar("early", 1, step=-3)
    assert scalars(logs, "loss") == [(0, 4.0), (1, 2.0), (2**40, 1.0), (2**40 + 1, np.inf)]
    assert scalars(logs, "größe/é") == [(0, 0.5)]
    assert scalars(logs, "early") == [(-3, 1.0)]


@pytest.mark.parametrize("dtype", [*DTYPES, np.dtype(">f4")], ids=str)
def test_a_tensor_keeps_its_values_dtype_and_shape(logs, dtype):
    grid = np.arange(12).reshape(3, 4).astype(dtype)
    arrays = [grid, grid.T[::-1], grid[1, 1, ...]]
    if dtype not in (np.uint32, np.uint64):  # TensorBoard's reader cannot decode an empty tensor of these.
        arrays.append(grid[:0])
    for array in arrays:
        summary.tensor("t", array)
    for found, array in zip(tensors(logs, "t"), arrays, strict=True):
        np.testing.assert_array_equal(found, array.astype(dtype.name), strict=True)


@pytest.mark.parametrize("size", [2**14 - 100, 2**14, 300_007])
def test_a_long_record_has_the_right_checksum(logs, size):
    array = np.random.default_rng(size).integers(0, 256, size, np.uint8)
    summary.tensor("t", array)
    np.testing.assert_array_equal(tensors(logs, "t"), [array])


@pytest.mark.parametrize("shape", [(3, 5), (3, 5, 1), (3, 5, 3), (3, 5, 4)])
def test_an_image_decodes_to_its_pixels(logs, shape):
    pixels = np.random.default_rng(0).integers(0, 256, shape)
    summary.image("i", pixels)
    summary.image("i", np.asfortranarray(pixels / 255))
    np.testing.assert_array_equal(pictures(logs, "i"), [pixels.squeeze()] * 2)


def test_an_image_is_clipped(logs):
    summary.image("i", [[-1.0, np.nan, 0.5, 7.0, np.inf]])
    summary.image("i", [[-1, 0, 128, 255, 300]])
    np.testing.assert_array_equal(pictures(logs, "i"), [[[0, 0, 128, 255, 255]]] * 2)


def test_a_histogram_counts_the_finite_elements(logs):
    values = np.random.default_rng(0).normal(size=1000)
    summary.histogram("h", np.append(values, [np.nan, np.inf]))
    (event,) = read(logs).Histograms("h")
    found, (counts, edges) = event.histogram_value, np.histogram(values, 30)
    assert (found.min, found.max, found.num, found.bucket) == (values.min(), values.max(), 1000, list(counts))
    np.testing.assert_allclose([found.sum, found.sum_squares], [values.sum(), values @ values])
    np.testing.assert_allclose(found.bucket_limit, edges[1:])


@pytest.mark.parametrize("values", [[], [3, 3], [1.0, 1 + 2e-16], [-1e300, 1e300], [True, False]], ids=str)
def test_a_histogram_of_an_awkward_range(logs, values):
    summary.histogram("h", values)
    assert sum(read(logs).Histograms("h")[0].histogram_value.bucket) == len(values)


def test_the_dashboards_find_each_kind(logs):
    summary.scalar("s", 1.0)
    summary.image("i", np.eye(2))
    summary.histogram("h", np.eye(2))
    summary.tensor("t", np.eye(2))
    served = need_module("tensorboard.backend.event_processing.plugin_event_accumulator").EventAccumulator(str(logs))
    served.Reload()
    plugins = {tag: served.SummaryMetadata(tag).plugin_data.plugin_name for tag in "siht"}
    assert plugins == {"s": "scalars", "i": "images", "h": "histograms", "t": "tensor"}


@pytest.mark.parametrize(
    ("function", "args", "error", "words"),
    [
        (summary.scalar, ("t", np.ones(2)), ValueError, "one number"),
        (summary.scalar, ("t", 1j), TypeError, "real numbers"),
        (summary.scalar, (3, 1.0), TypeError, "tag is a string"),
        (summary.scalar, ("", 1.0), ValueError, "empty"),
        (summary.scalar, ("t", 1.0, 0.5), TypeError, "integer"),
        (summary.scalar, ("t", 1.0, 2**63), OverflowError, "64 bits"),
        (summary.tensor, ("t", "text"), TypeError, "numbers"),
        (summary.image, ("t", np.ones((3, 8, 8))), ValueError, r"\(3, 8, 8\)"),
        (summary.image, ("t", np.ones((0, 8))), ValueError, "shape"),
        (summary.histogram, ("t", None), TypeError, "real numbers"),
    ],
)
def test_bad_input_records_nothing(logs, function, args, error, words):
    with pytest.raises(error, match=words):
        function(*args)
    assert not logs.exists()


def test_threads_share_one_count(logs):
    threads = [threading.Thread(target=lambda: [summary.scalar("n", 1) for _ in range(50)]) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert scalars(logs, "n") == [(step, 1.0) for step in range(200)]


def test_a_deleted_directory_is_made_again(logs):
    summary.scalar("n", 1)
    logs.rename(logs.with_name("old"))
    summary.scalar("n", 2)
    assert scalars(logs, "n") == [(1, 2.0)]


def test_the_default_directory_a_fork_and_an_abrupt_exit(tmp_path):
    script = """
import os, sys
from anfray import summary
assert not any(name.startswith(("tensorboard", "google.protobuf")) for name in sys.modules)
summary.scalar("n", 1)
if os.fork() == 0:
    summary.scalar("child", 2)
    os._exit(0)
os.wait()
os._exit(0)
"""
    environment = {**os.environ, "ANFRAY_LOG_DIR": "", "PYTHONPATH": os.path.dirname(af.__path__[0])}
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, check=True)
    assert len(list((tmp_path / "runs").iterdir())) == 2
    assert (scalars(tmp_path / "runs", "n"), scalars(tmp_path / "runs", "child")) == ([(0, 1.0)], [(0, 2.0)])


def train(w, steps):
    for step in range(steps):
        af.summary.tensor("w", w)
        w *= 0.5
        af.summary.scalar("loss", (w * w).sum())
        if step % 2:
            af.summary.histogram("spread", w, step=10 * step)
            af.summary.image(f"picture/{step}", w, step)
    return w


@pytest.mark.parametrize(
    "options", [None, {}, {"sink": False}, {"target": "Ascend"}, {"backend": "reference"}], ids=str
)
def test_a_training_loop_records_the_same_compiled_or_not(logs, options):
    start = np.array([[2, 0], [0, 4]], np.float32)
    (train if options is None else af.jit(train, strict=True, **options))(start.copy(), 4)
    assert scalars(logs, "loss") == [(step, 5 / 4**step) for step in range(4)]
    np.testing.assert_array_equal(tensors(logs, "w"), [start / 2**step for step in range(4)])
    assert [(e.step, e.histogram_value.max) for e in read(logs).Histograms("spread")] == [(10, 1.0), (30, 0.25)]
    np.testing.assert_array_equal(pictures(logs, "picture/3"), [[[32, 0], [0, 64]]])

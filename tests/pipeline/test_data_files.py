"""Each format reads back what was written, and refuses what it would change or cannot trust."""

import os

import numpy as np
import pytest

from anfray.api.errors import Refusal
from anfray.pipeline.data.inputs import read_input
from anfray.pipeline.data.outputs import Output, OutputError, write_outputs
from anfray.pipeline.problems import PipelineError, Place

MATRIX = np.asfortranarray([[0.1, -1e-300, np.nan], [np.inf, 1 / 3, 7.0]])


def write(folder, values):
    write_outputs([Output(name, folder / name, Place("p.yaml", 1)) for name in values], lambda _: values, None)


@pytest.mark.parametrize("name", ["m.npy", "m.json", "m.csv", "m.tsv"])
def test_array_round_trip(tmp_path, name):
    write(tmp_path / "new" / "folder", {name: MATRIX})
    np.testing.assert_array_equal(read_input(tmp_path / "new" / "folder" / name), MATRIX, strict=True)


@pytest.mark.parametrize("name", ["d.npz", "d.safetensors", "d.json"])
def test_dict_round_trip(tmp_path, name):
    arrays = {"file": MATRIX, "every other": np.arange(6)[::2]}
    write(tmp_path, {name: arrays})
    got = read_input(tmp_path / name)
    assert got.keys() == arrays.keys()
    for key, array in got.items():
        np.testing.assert_array_equal(array, arrays[key], strict=True)
        assert array.flags.writeable


def test_json_output_is_the_bare_value(tmp_path):
    write(tmp_path, {"n.json": np.int64(3), "pair.json": (1.5, np.array([True]))})
    assert (tmp_path / "n.json").read_text() == "3\n"
    assert (tmp_path / "pair.json").read_text() == "[1.5, [true]]\n"


def test_failed_write_leaves_every_earlier_output_whole(tmp_path):
    write(tmp_path, {"a.json": 1, "b.csv": np.ones(1)})
    with pytest.raises(OutputError, match="two axes"):
        write(tmp_path, {"a.json": 2, "b.csv": np.ones((2, 2, 2))})
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"a.json": "1\n", "b.csv": "1.0\n"}


def test_rewriting_keeps_links_and_permissions(tmp_path):
    (tmp_path / "real.json").touch(mode=0o600)
    (tmp_path / "link.json").symlink_to("real.json")
    write(tmp_path, {"link.json": 5})
    assert (tmp_path / "real.json").read_text() == "5\n"
    assert (tmp_path / "real.json").stat().st_mode & 0o777 == 0o600


class MakesFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.mark.parametrize(("name", "save"), [("o.npy", np.save), ("o.npz", np.savez)])
def test_nothing_is_unpickled(tmp_path, name, save):
    save(tmp_path / name, np.array([MakesFolder(tmp_path / "ran")]))
    with pytest.raises(Refusal, match="pickled"):
        read_input(tmp_path / name)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", ["d.npy", "d.npz", "d.safetensors"])
def test_truncated_file_is_refused(tmp_path, name):
    write(tmp_path, {name: MATRIX if name == "d.npy" else {"m": MATRIX}})
    whole = (tmp_path / name).read_bytes()
    for length in range(0, len(whole), 7):
        (tmp_path / name).write_bytes(whole[:length])
        with pytest.raises(Refusal, match="cannot read"):
            read_input(tmp_path / name)


def test_other_byte_order_becomes_native(tmp_path):
    np.save(tmp_path / "big.npy", np.array([1.5], ">f8"))
    np.testing.assert_array_equal(read_input(tmp_path / "big.npy"), np.array([1.5]), strict=True)


@pytest.mark.parametrize(
    ("value", "dtype"),
    [(1.5, "int64"), (np.nan, "int32"), (-1, "uint64"), (2, "bool"), (1e39, "float32"), (1j, "float64")],
)
def test_dtype_changes_no_value(tmp_path, value, dtype):
    np.save(tmp_path / "v.npy", np.array([0, value]))
    with pytest.raises(Refusal, match=f"does not fit in {dtype}"):
        read_input(tmp_path / "v.npy", dtype)


@pytest.mark.parametrize(("value", "dtype"), [(2**53 + 1, "float64"), (2**63 - 1, "complex128"), (2049, "float16")])
def test_dtype_rounds_no_integer(tmp_path, value, dtype):
    np.save(tmp_path / "v.npy", np.array([0, 2048, value]))
    with pytest.raises(Refusal, match=f"{value} would be rounded in {dtype}"):
        read_input(tmp_path / "v.npy", dtype)


def test_list_that_is_not_all_numbers_stays_a_list(tmp_path):
    (tmp_path / "v.json").write_text('[["relu", 3], [null, null], ["1", "2"]]')
    assert read_input(tmp_path / "v.json") == [["relu", 3], [None, None], ["1", "2"]]


def test_dtype_applies_to_every_number_of_a_json_file(tmp_path):
    (tmp_path / "v.json").write_text('{"rate": 0.1, "rows": [[1], [2, 3]], "label": "x"}')
    got = read_input(tmp_path / "v.json", "float32")
    assert got["label"] == "x" and type(got["rate"]) is np.float32
    np.testing.assert_array_equal(got["rows"][1], np.float32([2, 3]), strict=True)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("[1,\n2,,]", r"v\.json:2: invalid JSON"),
        (" \n", "empty"),
        ('{"a": 1, "a": 2}', "repeated"),
        ('{"a": [[1, 2], [3, null]]}', r"\['a'\]\[1\]\[1\] of a list of numbers is null"),
        ('[1.5, "2"]', "is the text '2'"),
        ('["n/a", 2]', "is the text 'n/a'"),
        ("[" * 40 + "]" * 40, "nested"),
        ("[" * 100_000, "nested"),
        (f"[{2**63}]", "64 bits"),
        (f"[{2**53 + 1}, 0.5]", "would be rounded"),
        (f"[[0.5], [{2**53 + 1}]]", "would be rounded"),
        ("9" * 5000, "digits"),
    ],
    ids=lambda text: text[:12],
)
def test_bad_json_is_refused(tmp_path, content, cause):
    (tmp_path / "v.json").write_text(content)
    with pytest.raises(PipelineError, match=cause):
        read_input(tmp_path / "v.json")

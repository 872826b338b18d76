"""Parquet, HDF5 and Zarr, against their own libraries, and the entries of a file that no stage uses."""

import os

import numpy as np
import pytest
from prerequisites import need_module
from safetensors.numpy import save_file

import anfray as af
from anfray.api.errors import Refusal
from anfray.pipeline.data.inputs import read_input
from anfray.pipeline.data.outputs import Output, OutputError, write_outputs
from anfray.pipeline.data.tables import TableKeys
from anfray.pipeline.problems import PipelineError, Place

h5py, pd, zarr = map(need_module, ("h5py", "pandas", "zarr"))
need_module("pyarrow")
FIELD = np.arange(24, dtype=np.float32).reshape(4, 3, 2)


def write(path, value):
    write_outputs([Output("x", path, Place("p.yaml", 1))], lambda _: {"x": value}, None)


def test_parquet_columns_are_chosen_by_name(tmp_path):
    frame = pd.DataFrame({"Day": pd.date_range("2026-01-01", periods=2), "East": [1, 2], "north": [0.5, None]})
    frame.to_parquet(path := tmp_path / "t.parquet")
    got = read_input(path, None, TableKeys(columns=("NORTH", "east"), missing=("",)))
    np.testing.assert_array_equal(got, np.array([[0.5, 1], [np.nan, 2]]), strict=True)
    np.testing.assert_array_equal(read_input(path, "int8", TableKeys(columns=("east",))), np.int8([1, 2]), strict=True)
    for columns, message in (
        ((), "'Day' holds timestamp"),
        (("north",), "row 2, column 'north'"),
        (("up",), "no column"),
    ):
        with pytest.raises(Refusal, match=message):
            read_input(path, None, TableKeys(columns=columns))


@pytest.mark.parametrize(("name", "read"), [("t.parquet", pd.read_parquet), ("t.csv", pd.read_csv)])
def test_tables_with_names_are_written_with_them(tmp_path, name, read):
    columns = {"site": ["a, b", 'the "c"'], "depth": [0.1, 2.0]}
    for value in columns, pd.DataFrame(columns), pd.DataFrame(columns).set_index("site"):
        write(tmp_path / name, value)
        assert read(tmp_path / name).to_dict("list") == columns


@pytest.mark.parametrize(("name", "opened"), [("f.h5", h5py.File), ("f.zarr", zarr.open)])
def test_stores_are_written_and_replaced_whole(tmp_path, name, opened):
    write(path := tmp_path / name, {"old": 1.5})
    assert read_input(path) == {"old": 1.5}
    write(path, {"run/u": FIELD, "n": np.arange(3)})
    with pytest.raises(OutputError, match="cannot name an array"):
        write(path, {"../u": FIELD})
    assert os.listdir(tmp_path) == [name] and set(read_input(path)) == {"run/u", "n"}
    np.testing.assert_array_equal(opened(path, mode="r")["run"]["u"][...], FIELD, strict=True)
    np.testing.assert_array_equal(read_input(path, member="/run/u"), FIELD, strict=True)
    with pytest.raises(Refusal, match=r"has no array 'run/v'.*'run/u'"):
        read_input(path, member="run/v")


def test_a_folder_that_is_no_store_is_not_replaced(tmp_path):
    (tmp_path / "mine.zarr").mkdir()
    (tmp_path / "mine.zarr/notes.txt").write_text("keep")
    with pytest.raises(OutputError, match="Zarr did not write"):
        write(tmp_path / "mine.zarr", FIELD)


def test_some_rows_are_read_from_every_format(tmp_path):
    np.save(tmp_path / "c.npy", FIELD.astype(">f4"))
    np.save(tmp_path / "f.npy", np.asfortranarray(FIELD))
    np.savez_compressed(tmp_path / "f.npz", x=np.asfortranarray(FIELD))
    save_file({"x": FIELD}, tmp_path / "f.safetensors")
    write(tmp_path / "f.h5", FIELD)
    write(tmp_path / "f.zarr", FIELD)
    for path in tmp_path.iterdir():
        for rows in slice(1, 3), slice(4, 4):
            got = read_input(path, member=None if path.suffix in (".npy", ".zarr") else "x", rows=rows)
            np.testing.assert_array_equal(got, FIELD[rows], strict=True, err_msg=path.name)


def test_unused_entries_do_no_harm(tmp_path):
    np.savez(tmp_path / "d.npz", u=FIELD, units=np.array("m"), notes=np.array({"by": "me"}))
    data = read_input(tmp_path / "d.npz", "float64")
    assert af.jit(lambda data: data["u"].sum(), strict=True)(data) == FIELD.sum() and data["units"] == "m"
    with pytest.raises(PipelineError, match=r"d\.npz: the entry 'notes' is used, but .* pickled"):
        data["notes"].item()


def test_a_missing_library_is_named_with_its_extra(tmp_path, monkeypatch):
    monkeypatch.setattr("anfray.pipeline.data.extras.find_spec", lambda name: None)
    (tmp_path / "f.h5").touch()
    with pytest.raises(Refusal, match=r"need h5py.*anfray\[hdf5\]"):
        read_input(tmp_path / "f.h5")

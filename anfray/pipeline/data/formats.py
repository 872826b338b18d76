"""Writing a value in the format that a file's suffix names."""

from __future__ import annotations

import csv
import io
import json
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from anfray.api.errors import Refusal
from anfray.api.resident import Resident
from anfray.pipeline.data import parquet
from anfray.pipeline.data.array_files import HDF5
from anfray.pipeline.data.extras import library_for
from anfray.pipeline.data.inputs import TABLES
from anfray.pipeline.problems import brief


def write_value(path: Path, value: Any, suffix: str, name: str) -> None:
    """`name` is for a bare array in a format that has only named ones."""
    if suffix in HDF5:
        with library_for(suffix).File(path, "w") as file:
            for key, array in _named_arrays(value if isinstance(value, dict) else {name: value}):
                file[key] = array
    elif suffix == ".zarr":
        zarr = library_for(suffix)
        store = zarr.storage.LocalStore(path)
        if isinstance(value, dict):
            zarr.create_group(store, overwrite=True)
        for key, array in _named_arrays(value) if isinstance(value, dict) else [("", as_array(value))]:
            zarr.create_array(store, name=key, shape=array.shape, dtype=array.dtype, overwrite=True)[...] = array
    else:
        with path.open("wb") as stream:
            _write(stream, value, suffix)


def _named_arrays(value: dict[Any, Any]) -> Iterator[tuple[str, NDArray[Any]]]:
    for key, item in value.items():
        if {"", ".", ".."}.intersection(str(key).replace("\\", "/").split("/")):
            raise Refusal(f"{brief(str(key))!r} cannot name an array there", "another key.")
        yield str(key), as_array(item)


def _write(stream: IO[bytes], value: Any, suffix: str) -> None:
    if suffix == ".npy":
        np.save(stream, as_array(value), allow_pickle=False)
    elif suffix == ".json":
        stream.write(json.dumps(value, default=_plain, ensure_ascii=False).encode() + b"\n")
    elif suffix == parquet.SUFFIX:
        numbered = () if isinstance(value, dict) or _is_frame(value) else _table(value).T
        parquet.write_columns(stream, {str(at): each for at, each in enumerate(numbered)} or _columns(value))
    elif suffix in TABLES:
        _write_table(stream, value, "," if suffix == ".csv" else "\t")
    elif not isinstance(value, dict):
        raise Refusal(f"{suffix} holds a dict of arrays, and this value is none", "a name that ends in .npy.")
    elif suffix == ".npz":
        # Not np.savez, which would take the keys "file" and "allow_pickle" for its own arguments.
        with zipfile.ZipFile(stream, "w") as archive:
            for key, item in value.items():
                with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                    _write(member, item, ".npy")
    else:
        from safetensors import SafetensorError
        from safetensors.numpy import save

        try:
            stream.write(save({str(key): np.asarray(as_array(item), order="C") for key, item in value.items()}))
        except SafetensorError as error:
            raise Refusal(str(error), "a name that ends in .npz.") from None


def _write_table(stream: IO[bytes], value: Any, delimiter: str) -> None:
    if isinstance(value, dict) or _is_frame(value):
        columns, text = _columns(value), io.StringIO()
        cells = [each.astype(str) if each.dtype.kind in "mM" else each.tolist() for each in columns.values()]
        csv.writer(text, delimiter=delimiter, lineterminator="\n").writerows([columns, *zip(*cells, strict=True)])
        stream.write(text.getvalue().encode())
        return
    table = _table(value)
    for row in table.astype(np.uint8) if table.dtype.kind == "b" else table:
        stream.write(delimiter.join(map(str, row.tolist())).encode() + b"\n")


def _is_frame(value: Any) -> bool:
    return any(cls.__name__ == "DataFrame" and cls.__module__.startswith("pandas") for cls in type(value).__mro__)


def _columns(value: Any) -> dict[str, NDArray[Any]]:
    """Of a dict or a DataFrame. The latter's index is one too, unless it only numbers the rows."""
    if _is_frame(value) and (any(value.index.names) or value.index.dtype.kind not in "iu"):
        value = value.reset_index()
    pairs = [(str(name), np.atleast_1d(column)) for name, column in value.items()]
    if len(dict(pairs)) != len(pairs) or len({x.shape for _, x in pairs}) > 1 or any(x.ndim > 1 for _, x in pairs):
        raise Refusal(
            "a table's columns are vectors of one length, each with its own name", "a name that ends in .npz."
        )
    return dict(pairs)


def _table(value: Any) -> NDArray[Any]:
    table = as_array(value)
    if table.ndim > 2 or table.dtype.kind == "c":
        raise Refusal("a table holds real numbers on at most two axes", "a name that ends in .npy.")
    return table if table.ndim == 2 else table.reshape(-1, 1)


def as_array(value: Any) -> NDArray[Any]:
    try:
        array = np.asarray(value)
    except ValueError:
        raise Refusal("its parts differ in shape", "a name for each part under `returns`, or .json.") from None
    if array.dtype.kind not in "biufc":
        advice = "a name that ends in .json, or in .npz for a dict of arrays."
        raise Refusal(f"it is a {type(value).__name__}, not an array of numbers", advice)
    return array


def _plain(value: Any) -> Any:
    value = np.asarray(value) if isinstance(value, Resident) else value
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
        return value.tolist()
    raise Refusal(f"JSON has no form for {getattr(value, 'dtype', type(value).__name__)}", "a name that ends in .npy.")

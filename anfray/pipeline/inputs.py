"""Reading a pipeline's inputs. Each is a copy in memory, so no program can change a file; nothing is unpickled."""

from __future__ import annotations

import json
import os
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.typing import NDArray

from anfray.errors import Refusal
from anfray.pipeline.document import MAX_DEPTH
from anfray.pipeline.files import Text, read_text, require_file
from anfray.pipeline.problems import PipelineError, Place, brief, suggest
from anfray.pipeline.tables import read_table

MAX_TEXT_BYTES = 100_000_000
TABLES = (".csv", ".tsv")
SUFFIXES = (".npy", ".npz", ".safetensors", ".json", *TABLES)


def names_a_data_file(text: str) -> bool:
    return text.lower().endswith(SUFFIXES)


def suffix_of(path: Path) -> str:
    if (suffix := path.suffix.lower()) not in SUFFIXES:
        raise Refusal(f"the name {path.name!r} does not end in a known format", suggest(suffix, SUFFIXES))
    return suffix


def read_input(path: Path, dtype: str | None = None, decimal: str | None = None) -> object:
    suffix = suffix_of(require_file(path))
    if suffix in TABLES:
        return read_table(_text(path, any_encoding=True), np.dtype(dtype or "float64"), decimal)
    if decimal is not None:
        raise Refusal("`decimal` applies only to CSV files", "removing it.")
    value = _read_json(_text(path)) if suffix == ".json" else _read_arrays(path, suffix)
    return value if dtype is None else _each_number(value, lambda number: _converted(number, np.dtype(dtype)))


def _text(path: Path, *, any_encoding: bool = False) -> Text:
    return read_text(path, MAX_TEXT_BYTES, "saving it as .npy, which has no limit.", any_encoding=any_encoding)


def with_arrays(value: Any, depth: int = 0) -> Any:
    """YAML or JSON data, in which each rectangular list of numbers has become an array."""
    if depth > MAX_DEPTH:
        raise Refusal(f"values are nested more than {MAX_DEPTH} deep", "a flatter structure.")
    if isinstance(value, dict):
        return {key: with_arrays(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list):
        items = [with_arrays(item, depth + 1) for item in value]
        numeric = all(isinstance(item, int | float | np.ndarray) for item in items)
        return np.array(items) if numeric and len({getattr(item, "shape", ()) for item in items}) <= 1 else items
    if isinstance(value, int) and not -(2**63) <= value < 2**63:
        raise Refusal(f"the integer {brief(str(value))} does not fit in 64 bits", "writing it as a float: 1e20.")
    return value


def _read_json(text: Text) -> object:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        for key, value in pairs:
            if key in mapping:
                raise Refusal(f"the key {brief(key)!r} is repeated in one object", "keeping one of the two.")
            mapping[key] = value
        return mapping

    try:
        return with_arrays(json.loads(str(text), object_pairs_hook=without_repeats))
    except json.JSONDecodeError as error:
        advice = "double quotes around text, and no comments or trailing commas."
        raise PipelineError(f"invalid JSON: {error.msg}", advice, text.place(error.lineno)) from None
    except RecursionError:
        problem, advice = f"values are nested more than {MAX_DEPTH} deep", "a flatter structure."
    except ValueError:
        problem, advice = "a number has too many digits", "a shorter one."
    except Refusal as refusal:
        problem, advice = refusal.args
    raise PipelineError(problem, advice, Place(text.name))


def _read_arrays(path: Path, suffix: str) -> object:
    from safetensors import SafetensorError
    from safetensors.numpy import load_file

    damage = (OSError, ValueError, TypeError, EOFError, TokenError, zipfile.BadZipFile, zlib.error, SafetensorError)
    try:
        if suffix == ".safetensors":
            arrays: Any = load_file(path)
        elif suffix == ".npz":
            arrays = _read_archive(path)
        else:
            with path.open("rb") as stream:
                arrays = np.lib.format.read_array(stream, allow_pickle=False)
    except MemoryError:
        raise Refusal(f"{str(path)!r} does not fit in this machine's memory", "a smaller file.") from None
    except damage as error:
        if "allow_pickle" in str(error):
            problem = f"{str(path)!r} holds pickled Python objects, which could run code as they load"
            raise Refusal(problem, "saving arrays of numbers.") from None
        raise Refusal(f"cannot read {str(path)!r} as {suffix}: {brief(str(error), 200)}", "saving it again.") from None
    return _each_number(arrays, _native)


def _read_archive(path: Path) -> dict[str, NDArray[Any]]:
    arrays = {}
    with zipfile.ZipFile(path) as archive:
        members = archive.infolist()
        if sum(member.file_size for member in members) > os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"):
            raise MemoryError
        for member in members:
            with archive.open(member) as stream:
                arrays[member.filename.removesuffix(".npy")] = np.lib.format.read_array(stream, allow_pickle=False)
    return arrays


def _each_number(value: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(value, dict):
        return {key: _each_number(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [_each_number(item, change) for item in value]
    return change(value) if isinstance(value, int | float | np.ndarray) else value


def _native(array: NDArray[Any]) -> NDArray[Any]:
    if array.dtype.kind not in "biufc":
        raise Refusal(f"the file holds {brief(str(array.dtype))}, not numbers", "saving arrays of numbers.")
    return np.require(array, array.dtype.newbyteorder("="), "W")


def _converted(value: Any, dtype: np.dtype[Any]) -> Any:
    """A float may be rounded to `dtype`. Any other change of a value is refused."""
    array = np.asarray(value)
    source = array if dtype.kind == "c" else array.real
    with np.errstate(all="ignore"):
        result = source.astype(dtype, copy=False)
    lost = (np.isinf(result) & np.isfinite(source) if dtype.kind in "fc" else result != source) | (
        array.imag != 0 if source.dtype != array.dtype else False
    )
    if np.any(lost):
        raise Refusal(f"the value {array[lost][0]} does not fit in {dtype}", "a wider dtype, or none.")
    return result if isinstance(value, np.ndarray) else result[()]

"""Reading a pipeline's inputs. Each is a copy in memory, so no program can change a file."""

from __future__ import annotations

import hashlib
import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from anfray.api.errors import Refusal
from anfray.pipeline.data import parquet
from anfray.pipeline.data.array_files import ARRAY_FILES, read_arrays
from anfray.pipeline.data.extras import EXTRA_SUFFIXES
from anfray.pipeline.data.numerals import NO_VALUE, is_number
from anfray.pipeline.data.tables import TableKeys, read_table
from anfray.pipeline.document import MAX_DEPTH, Keys
from anfray.pipeline.files import TextFile, read_text, require_file
from anfray.pipeline.problems import PipelineError, Place, brief, suggest

MAX_TEXT_BYTES = 100_000_000
TABLES = (".csv", ".tsv")
SUFFIXES = (*ARRAY_FILES, ".json", *TABLES, parquet.SUFFIX)
NO_KEYS = TableKeys()

_IN_YAML = {
    "none": "null", "yes": "true", "on": "true", "no": "false", "off": "false",
    "nan": ".nan", "inf": ".inf", "-inf": "-.inf",
}  # fmt: skip


def names_a_data_file(text: str, *, surely: bool = True) -> bool:
    """A format that needs an extra is not `surely` one to read: the stage may be meant to open it."""
    name = text.lower().rstrip("/")
    return name.endswith(SUFFIXES) and not (surely and name.endswith(EXTRA_SUFFIXES))


def suffix_of(path: Path) -> str:
    if (suffix := path.suffix.lower()) not in SUFFIXES:
        raise Refusal(f"the name {path.name!r} does not end in a known format", suggest(suffix, SUFFIXES))
    return suffix


def show_remark(remark: str) -> None:
    print(remark, file=sys.stderr)


class Source(NamedTuple):
    """A file, and how to read it."""

    path: Path
    dtype: str | None = None
    keys: TableKeys = NO_KEYS
    member: str | None = None

    def read(self, remark: Callable[[str], object] = show_remark, rows: slice | None = None) -> Any:
        return read_input(*self, remark, rows)


def contents_digest(path: Path) -> str:
    """Of a file, or of all the files in a folder."""
    hashed = hashlib.sha256()
    try:
        for file in sorted(filter(Path.is_file, path.rglob("*"))) if path.is_dir() else [path]:
            with file.open("rb") as stream:
                hashed.update(bytes(file.relative_to(path)) + hashlib.file_digest(stream, "sha256").digest())
    except OSError as error:
        raise PipelineError(
            f"cannot read it: {error.strerror}", "checking its permissions.", Place(str(path))
        ) from None
    return hashed.hexdigest()


def read_input(
    path: Path,
    dtype: str | None = None,
    keys: TableKeys = NO_KEYS,
    member: str | None = None,
    remark: Callable[[str], object] = show_remark,
    rows: slice | None = None,
) -> object:
    """`member` chooses one of the arrays of a file that holds several. Of an array file, only the `rows` are read."""
    suffix = suffix_of(require_file(path))
    if member is not None and suffix not in ARRAY_FILES:
        raise Refusal("`key` applies only to files that hold arrays by name", "removing it, or `columns` for a table.")
    value: Any
    if suffix in TABLES:
        value = read_table(_text(path, any_encoding=True), np.dtype(dtype or "float64"), keys, remark)
    elif suffix == parquet.SUFFIX:
        columns = [_converted(each, np.dtype(dtype or "float64")) for each in parquet.read_columns(path, keys)]
        value = np.stack(columns, axis=1) if len(columns) > 1 else columns[0].copy()
    elif given := keys.given():
        raise Refusal(f"`{given[0]}` applies only to {'tables' if keys.columns else 'CSV files'}", "removing it.")
    elif suffix == ".json":
        value = _read_json(_text(path))
    else:
        arrays, rows = read_arrays(path, suffix, member, rows), None
        value = arrays.get(member or "", arrays)
    if rows is not None and isinstance(value, np.ndarray):
        value = value[rows].copy()
    return value if dtype is None else _each_number(value, lambda number: _converted(number, np.dtype(dtype)))


def _text(path: Path, *, any_encoding: bool = False) -> TextFile:
    return read_text(path, MAX_TEXT_BYTES, "saving it as .npy, which has no limit.", any_encoding=any_encoding)


def with_arrays(value: Any, keys: Keys = ()) -> Any:
    """YAML or JSON data, in which each rectangular list of numbers has become an array."""
    if len(keys) > MAX_DEPTH:
        raise Refusal(f"values are nested more than {MAX_DEPTH} deep", "a flatter structure.")
    if isinstance(value, dict):
        return {key: with_arrays(item, (*keys, key)) for key, item in value.items()}
    if isinstance(value, list):
        if set(map(type, value)) == {float}:  # The bulk of a large file.
            return np.array(value)
        items = [with_arrays(item, (*keys, index)) for index, item in enumerate(value)]
        if not all(isinstance(item, int | float | np.ndarray) for item in items):
            _check_no_gap(items, keys)
        elif len({getattr(item, "shape", ()) for item in items}) <= 1:
            array = np.array(items)
            for item in items if array.dtype.kind == "f" else ():
                if isinstance(item, np.ndarray) or abs(item) > 2**53:  # Integers among floats must keep their values.
                    _converted(item, array.dtype)
            return array
        return items
    if isinstance(value, int) and not -(2**63) <= value < 2**63:
        raise Refusal(f"the integer {brief(str(value))} does not fit in 64 bits", "writing it as a float: 1e20.")
    return value


def _check_no_gap(items: list[Any], keys: Keys) -> None:
    """Numbers with a gap among them would stay a list, which `* 2` repeats and `+` joins."""
    others = {index: item for index, item in enumerate(items) if not isinstance(item, int | float)}
    if len(others) < len(items) and all(map(_stands_for_a_number, others.values())):
        index, item = next(iter(others.items()))
        where = "".join(f"[{brief(repr(key))}]" for key in (*keys, index))
        problem = f"the item {where} of a list of numbers is {'null' if item is None else f'the text {brief(item)!r}'}"
        raise Refusal(problem, "a number without quotes or, for a missing one, .nan in YAML and NaN in JSON.")


def _stands_for_a_number(item: object) -> bool:
    return not item or is_number(item) or bool(NO_VALUE.fullmatch(item)) if isinstance(item, str) else item is None


def doubtful_text(value: object) -> str | None:
    """A remark on the first text in an input that was perhaps not meant as text."""
    if isinstance(value, dict | list):
        return next(filter(None, map(doubtful_text, value.values() if isinstance(value, dict) else value)), None)
    if not isinstance(value, str):
        return None
    if meant := _IN_YAML.get(value.lower()):
        return f"{value!r} is text: YAML has {meant} for that"
    return f'quotes make "{brief(value)}" text, not a number' if is_number(value) else None


def _read_json(text: TextFile) -> object:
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
        place = text.place(error.lineno)
        if not error.doc.strip():
            raise PipelineError("the file is empty", "saving it again.", place) from None
        advice = "double quotes around text, and no comments, trailing commas or Markdown fences."
        raise PipelineError(f"invalid JSON: {error.msg}", advice, place) from None
    except RecursionError:
        problem, advice = f"values are nested more than {MAX_DEPTH} deep", "a flatter structure."
    except ValueError:
        problem, advice = "a number has too many digits", "a shorter one."
    except Refusal as refusal:
        problem, advice = refusal.args
    raise PipelineError(problem, advice, Place(text.name))


def _each_number(value: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(value, dict):
        return {key: _each_number(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [_each_number(item, change) for item in value]
    is_numeric = isinstance(value, int | float) or (isinstance(value, np.ndarray) and value.dtype.kind in "biufc")
    return change(value) if is_numeric else value


def _converted(value: Any, dtype: np.dtype[Any]) -> Any:
    """A float may be rounded to `dtype`. Any other change of a value is refused."""
    array = np.asarray(value)
    if array.dtype == dtype and isinstance(value, np.ndarray):
        return value
    source = array if dtype.kind == "c" else array.real
    with np.errstate(all="ignore"):
        result = source.astype(dtype, copy=False)
    lost = (np.isinf(result) & np.isfinite(source) if dtype.kind in "fc" else result != source) | (
        array.imag != 0 if source.dtype != array.dtype else False
    )
    if source.dtype.kind in "iu" and dtype.kind in "fc" and np.any(rounded := _is_rounded(source, result.real)):
        advice = "a wider dtype, or int64 with no floats beside it. To have it rounded, write it as a float."
        raise Refusal(f"the integer {array[rounded][0]} would be rounded in {dtype}", advice)
    if np.any(lost):
        raise Refusal(f"the value {array[lost][0]} does not fit in {dtype}", "a wider dtype, or none.")
    return result if isinstance(value, np.ndarray) else result[()]


def _is_rounded(integers: NDArray[Any], floats: NDArray[Any]) -> Any:
    """NumPy would compare the two as floats. Just past the largest integer, the way back may give that integer."""
    with np.errstate(all="ignore"):
        return (floats.astype(integers.dtype) != integers) | (floats >= np.float64(np.iinfo(integers.dtype).max + 1))

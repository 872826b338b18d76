"""Reading a pipeline's inputs. Each is a copy in memory, so no program can change a file."""

from __future__ import annotations

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from anfray.errors import Refusal
from anfray.pipeline.array_files import ARRAY_FILES, BUNDLES, read_arrays
from anfray.pipeline.document import MAX_DEPTH
from anfray.pipeline.files import Text, read_text, require_file
from anfray.pipeline.problems import PipelineError, Place, brief, suggest
from anfray.pipeline.tables import read_table

MAX_TEXT_BYTES = 100_000_000
TABLES = (".csv", ".tsv")
SUFFIXES = (*ARRAY_FILES, ".json", *TABLES)


def names_a_data_file(text: str) -> bool:
    return text.lower().endswith(SUFFIXES)


def suffix_of(path: Path) -> str:
    if (suffix := path.suffix.lower()) not in SUFFIXES:
        raise Refusal(f"the name {path.name!r} does not end in a known format", suggest(suffix, SUFFIXES))
    return suffix


def read_input(path: Path, dtype: str | None = None, decimal: str | None = None, member: str | None = None) -> object:
    """`member` chooses one of the arrays of a file that holds several."""
    suffix = suffix_of(require_file(path))
    if suffix in TABLES:
        return read_table(_text(path, any_encoding=True), np.dtype(dtype or "float64"), decimal)
    if decimal is not None:
        raise Refusal("`decimal` applies only to CSV files", "removing it.")
    if suffix == ".json":
        value = _read_json(_text(path))
    else:
        arrays = read_arrays(path, suffix, member)
        value = arrays if suffix in BUNDLES and member is None else arrays[member or ""]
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


def _each_number(value: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(value, dict):
        return {key: _each_number(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [_each_number(item, change) for item in value]
    return change(value) if isinstance(value, int | float | np.ndarray) else value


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
    if np.any(lost):
        raise Refusal(f"the value {array[lost][0]} does not fit in {dtype}", "a wider dtype, or none.")
    return result if isinstance(value, np.ndarray) else result[()]

"""The pipeline format. The published JSON Schema is made from these models, and their docstrings describe it."""

from __future__ import annotations

import json
import re
from typing import Annotated, Any, Literal

import pydantic
from pydantic import BaseModel, Field
from pydantic_core import ErrorDetails

from anfray.api.targets import KINDS, parse_target
from anfray.pipeline.data.inputs import names_a_data_file
from anfray.pipeline.data.tables import TableKeys
from anfray.pipeline.document import Document
from anfray.pipeline.functions import is_saved_program
from anfray.pipeline.problems import PipelineError, brief, suggest

VERSION = 1

DType = Literal[
    "bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64",
    "float16", "float32", "float64", "complex64", "complex128",
]  # fmt: skip


class _Invalid(ValueError):
    """A problem, its advice, and the keys that lead to it from the value under validation."""


def _check_target(name: str) -> str:
    try:
        parse_target(name, may_be_every=True)
    except ValueError as error:
        kind = re.split(r"[^A-Za-z]", name)[0]
        known = kind.lower() in map(str.lower, KINDS)
        raise _Invalid(str(error), f"'{kind}' or '{kind}:1'." if known else suggest(kind, KINDS)) from None
    return name


def is_every(name: str | None) -> bool:
    """Whether it is such as `CPU:*`."""
    return name is not None and parse_target(name, may_be_every=True).is_every


def _check_call(call: str) -> str:
    if is_saved_program(call):
        return call
    where, _, name = (part.strip() for part in call.rpartition(":"))
    dotted = [name] if where.endswith(".py") else [where, name]
    if not all(part.isidentifier() for names in dotted for part in names.split(".")):
        advice = "file.py:function, package.module:function, or file.anfray for a saved program."
        raise _Invalid(f"{brief(call)!r} does not name a function", advice)
    return call


def _check_ray(ray: str) -> str | None:
    if (word := ray.lower()) in ("local", "auto", "none"):
        return None if word == "none" else word
    if not re.fullmatch(r"\S+:\d+", ray):
        advice = suggest(ray, ("local", "auto", "none", "HOST:PORT"))
        raise _Invalid(f"{brief(ray)!r} is neither a way to start Ray nor its address", advice)
    return ray


def _check_value(value: Any) -> Any:
    if isinstance(value, str) and names_a_data_file(value):
        raise _Invalid(f"{brief(value)!r} would be passed as text, not read", f"{{file: {brief(value)}}}.")
    return value


def _form(value: Any) -> str:
    """Choosing a union's member by the value's form gives one error, and not one for each member."""
    return "<mapping>" if isinstance(value, dict | BaseModel) else "<other>"


def _lowercase(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value


def _listed(value: Any) -> Any:
    if isinstance(value, str) and "," in value:
        raise _Invalid(f"{brief(value)!r} is one text, not a list", f"[{brief(value)}].")
    return [value] if isinstance(value, str) else value


def _also_text(schema: dict[str, Any]) -> None:
    schema["anyOf"] = [{"type": schema.pop("type"), "items": schema.pop("items")}, {"type": "string"}]


Name = Annotated[str, Field(min_length=1)]
Names = Annotated[list[Name], pydantic.BeforeValidator(_listed), Field(json_schema_extra=_also_text)]
Paths = Annotated[
    list[Name],
    pydantic.BeforeValidator(lambda x: [x] if isinstance(x, str) else x),
    Field(json_schema_extra=_also_text),
]
TargetName = Annotated[str, pydantic.AfterValidator(_check_target)]
_BY_FORM = pydantic.Discriminator(_form)
_MAPPING, _OTHER = pydantic.Tag("<mapping>"), pydantic.Tag("<other>")


class _Section(BaseModel):
    model_config = pydantic.ConfigDict(extra="forbid", strict=True, frozen=True, use_attribute_docstrings=True)

    @pydantic.model_validator(mode="before")
    @classmethod
    def _check_keys(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        fields = cls.model_fields
        for key in data:
            if key not in fields:
                raise _Invalid(f"unknown key {brief(key)!r}", suggest(key, fields), key)
        # A list or mapping whose items are all commented out reads as null.
        return {key: value for key, value in data.items() if value is not None or not fields[key].default_factory}


class RuntimeSection(_Section):
    """The arguments of af.Runtime."""

    ray: Annotated[str, pydantic.AfterValidator(_check_ray)] | None = "local"
    """`local` starts Ray, `auto` or HOST:PORT joins it, and `none` stays in this process."""
    devices: list[Annotated[Annotated[dict[str, Any], _MAPPING] | Annotated[TargetName, _OTHER], _BY_FORM]] | None = (
        None
    )
    """Names such as CPU, or mappings with `kind` and options. By default, those that the stages name."""
    remap: dict[TargetName, TargetName] = Field(default_factory=dict)
    """Runs the work of one kind of device on another."""
    checkpoints: Name | None = None
    """A folder for checkpoints. A run that was cut short resumes from there."""
    start_timeout: Annotated[float, Field(gt=0)] | None = None
    """The seconds that Ray gets to start a device, or to replace a lost one: by default 60."""
    metrics_port: int | None = None
    """The port on which Prometheus's metrics are served while the pipeline runs."""
    metrics_host: Name | None = None
    """The address that they are served on: by default 127.0.0.1."""
    metrics_file: Name | None = None
    """A .prom file that is left holding them."""


class InputFile(_Section):
    model_config = pydantic.ConfigDict(json_schema_extra={"oneOf": [{"required": ["file"]}, {"required": ["files"]}]})

    file: Name | None = None
    """A .npy, .npz, .safetensors, .json, .csv, .tsv, .parquet, .h5 or .zarr file."""
    files: Paths = Field(default_factory=list)
    """Patterns such as data/*.csv. The input is a list with an item for each file, sorted by name."""
    columns: Names = Field(default_factory=list)
    """The columns of a table to read, by their names in any letter case. The others may hold anything."""
    key: Name | None = None
    """The one array to read, from a file that holds several by name."""
    dtype: Annotated[DType, pydantic.BeforeValidator(_lowercase)] | None = None
    """Converts the file's numbers. Without it, a table gives float64."""
    decimal: Literal[".", ","] | None = None
    """A table's decimal mark. Needed only where its cells leave that in doubt."""
    thousands: Literal[".", ","] | None = None
    """The mark between a table's thousands. The other is then its decimal mark."""
    header_lines: Annotated[int, Field(ge=0)] | None = None
    """How many lines of a table stand above its data: 0 for none. Needed only where the file leaves that in doubt."""
    missing: Annotated[list[str], pydantic.BeforeValidator(_listed), Field(json_schema_extra=_also_text)] = Field(
        default_factory=list
    )
    """The cells of a table that are read as NaN, as they are written: "" for an empty one."""
    skip_empty_rows: bool = False
    """Leaves out a table's rows whose cells are all empty."""
    device: TargetName | None = None
    """The device whose own process reads the file and keeps the data. With CPU:*, each reads its own rows."""

    @pydantic.model_validator(mode="after")
    def _check_together(self) -> InputFile:
        if self.file is None and not self.files:
            raise _Invalid("`file` is missing", "adding `file: PATH`, or `files: PATTERN` for a list.")
        if self.file is not None and self.files:
            raise _Invalid("an input has both `file` and `files`", "keeping one of the two.", "files")
        if self.thousands is not None and self.thousands == self.decimal:
            raise _Invalid("`decimal` and `thousands` name the same mark", "keeping one of the two.", "thousands")
        return self

    def table_keys(self) -> TableKeys:
        missing, columns = tuple(self.missing), tuple(self.columns)
        return TableKeys(self.decimal, self.thousands, self.header_lines, missing, self.skip_empty_rows, columns)


class OutputFile(_Section):
    file: Name
    """A file of any format that inputs have. With {name} or {index}, one for each item of a list."""
    device: TargetName | None = None
    """The device whose own process writes the file, on its own node. With CPU:*, each writes its part."""


class StageSection(_Section):
    name: Name
    call: Annotated[str, pydantic.AfterValidator(_check_call)]
    """file.py:function, package.module:function, or a saved program: file.anfray."""
    target: TargetName | None = None
    """CPU, GPU or Ascend, with an optional index: GPU:1. CPU:* is all of a kind."""
    args: Annotated[Annotated[dict[str, Name], _MAPPING] | Annotated[Names, _OTHER], _BY_FORM] = Field(
        default_factory=list
    )
    """Names of inputs and of other stages' results: a list, or a mapping from parameter to name."""
    returns: Names = Field(default_factory=list)
    """One name for the whole result, or one for each of its items."""
    each: Names = Field(default_factory=list)
    """Lists among `args`. The function is called for each of their items, and its results are lists."""
    cache: bool = False
    """Skips the stage if its code, the globals that it reads, its arguments and the libraries are unchanged."""
    depends: Paths = Field(default_factory=list)
    """The files, folders or patterns that the function opens by itself, which `cache` must watch too."""


Value = Annotated[bool | int | float | str | list[Any] | None, pydantic.BeforeValidator(_check_value)]


class PipelineModel(_Section):
    """Stages of plain Python that anfray links into one program."""

    model_config = pydantic.ConfigDict(title="anfray pipeline")

    version: Literal[1]
    runtime: RuntimeSection | None = None
    """Left out, the pipeline runs in this process."""
    inputs: dict[Name, Annotated[Annotated[InputFile, _MAPPING] | Annotated[Value, _OTHER], _BY_FORM]] = Field(
        default_factory=dict
    )
    """Named values, each given in place, as {file: PATH} or as {files: PATTERN}."""
    stages: Annotated[list[StageSection], Field(min_length=1)]
    outputs: dict[Name, Annotated[Annotated[OutputFile, _MAPPING] | Annotated[Name, _OTHER], _BY_FORM]] = Field(
        default_factory=dict
    )
    """The file that each named value is written to."""


def json_schema() -> str:
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return json.dumps(dialect | PipelineModel.model_json_schema(), indent=2)


def validate(document: Document) -> PipelineModel:
    # A newer format may have keys that this one would call misspelt.
    version = document.data.get("version", VERSION)
    if str(version) not in (str(VERSION), f"{VERSION}.0"):
        problem = f"this anfray reads pipelines of version {VERSION}, not {brief(repr(version))}"
        raise PipelineError(problem, f"`version: {VERSION}`, or a newer anfray.", document.place("version"))
    try:
        version = {"version": VERSION} if "version" in document.data else {}
        return PipelineModel.model_validate(document.data | version)
    except pydantic.ValidationError as error:
        errors = [_explained(details, document) for details in error.errors()]
        raise min(errors, key=lambda each: each.place.line or 0) from None


_EXAMPLES = {"version": f"version: {VERSION}", "name": "name: solve", "call": "call: file.py:function"}
_EXPECTED: dict[str, tuple[str, str]] = {
    "string_type": ("text", "a name here, in quotes if it looks like a number; values go under `inputs`."),
    "int_type": ("a whole number", "digits alone, without quotes."),
    "bool_type": ("true or false", "one of those two words, without quotes."),
    "greater_than_equal": ("0 or more", "a count."),
    "list_type": ("a list", "items in [brackets], or each on a line that starts with a dash."),
    "dict_type": ("a mapping", "lines of the form `key: value`, indented under it, with no dashes."),
    "model_type": ("a mapping", "lines of the form `key: value`, with a space after each colon."),
}


def _explained(details: ErrorDetails, document: Document) -> PipelineError:
    keys = [key for key in details["loc"] if key not in ("<mapping>", "<other>", "[key]")]
    path = ".".join(map(str, keys))
    cause, given = details.get("ctx", {}).get("error"), details["input"]
    if isinstance(cause, _Invalid):
        problem, advice, *further = cause.args
        keys += further
    elif details["type"] == "missing":
        problem, advice = f"{path} is missing", f"adding `{_EXAMPLES.get(str(keys[-1]), f'{keys[-1]}: ...')}`."
    elif details["type"] == "literal_error":
        choices = re.findall("'(.+?)'", details["ctx"]["expected"])
        problem, advice = f"{path} cannot be {brief(repr(given))}", suggest(str(given), choices)
    elif details["type"] in _EXPECTED:
        expected, advice = _EXPECTED[details["type"]]
        problem = f"{path} should be {expected}, not {'empty' if given is None else brief(repr(given))}"
    else:
        problem, advice = f"{path}: {details['msg']}", "filling it in."
    return PipelineError(problem, advice, document.place(*keys))

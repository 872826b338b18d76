"""Lists whose items have names: the files of an input, and the results of a stage with `each`."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from anfray.api.errors import Refusal
from anfray.api.resident import Resident
from anfray.pipeline.data.inputs import Source
from anfray.pipeline.files import resolve
from anfray.pipeline.problems import PipelineError, Place, brief

_FIELD = re.compile(r"\{(?:name|index(?::(0\d)d?)?)\}")


class Failed(NamedTuple):
    """In place of an item that could not be read or computed."""

    error: BaseException


class Items(NamedTuple):
    values: list[Any]  # A Source stands for a file that is yet to be read.
    files: Sequence[Path] = ()  # Those that the items come from, if any.
    are_on_devices: bool = False  # Whether the devices can read those.

    def label(self, index: int) -> str:
        return brief(str(self.files[index]), 400) if self.files else f"item {index}"

    def whole(self) -> list[Any]:
        """The list itself, with its files read, so that later stages see what one writes to it."""
        self.values[:] = map(read_item, self.values)
        return self.values


def as_items(name: str, value: Any, place: Place) -> Items:
    if isinstance(value, Items):
        return value if len(value.files) == len(value.values) else Items(value.values)  # A stage may have added some.
    if isinstance(value, list | tuple | range):
        return Items(list(value))
    if isinstance(value, np.ndarray | Resident) and value.shape:
        return Items(list(np.asarray(value)))
    problem = f"{name!r} should have items, but is a {type(value).__name__}"
    raise PipelineError(problem, "an input with `files`, a list, or an array.", place)


def read_item(value: Any) -> Any:
    """Among many files, a mistake is laid at the file itself rather than at the pipeline's line."""
    try:
        return value.read() if isinstance(value, Source) else value
    except Refusal as refusal:
        raise PipelineError(refusal.problem, refusal.advice, Place(str(value.path))) from None


class Template(NamedTuple):
    """The path of an output that has a file for each item."""

    folder: Path
    parts: tuple[str, ...]

    @classmethod
    def read(cls, written: str, folder: Path) -> Template | None:
        """None if it has no field. Variables are expanded now, so that nothing in a file's name is taken for one."""
        path = resolve(written, Path())
        if unknown := re.search(r"\{[^}]*\}", _FIELD.sub("", str(path))):
            raise Refusal(
                f"{brief(unknown[0])} stands for nothing", "{name} for an item's file, or {index} for its position."
            )
        return cls(folder, path.parts) if _FIELD.search(str(path)) else None

    def path(self, index: int, file: Path | None) -> Path:
        def field(match: re.Match[str]) -> str:
            return file.stem if file and match[0] == "{name}" else format(index, match[1] or "")

        parts = [_FIELD.sub(field, part) for part in self.parts]
        if any(new != old and new in (os.curdir, os.pardir) for new, old in zip(parts, self.parts, strict=True)):
            raise Refusal(f"the name of {str(file)!r} would lead to another folder", "renaming that file.")
        return self.folder.joinpath(*parts)

"""The public `read_checkpoint`."""

from __future__ import annotations

import os
from collections.abc import Iterator
from types import CellType
from typing import Any, NamedTuple

from anfray.boundary.structure import entry_of
from anfray.runtime.calls.objects import KEYED, Contents, Reader
from anfray.runtime.layout import Window


class Stored(NamedTuple):
    """Stands for one of a checkpoint's values or, if it has none of this number, for an input."""

    number: int


class InputPart(NamedTuple):
    """A view of an input's memory. The offset and the strides are in bytes."""

    number: int
    dtype: str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


def read_checkpoint(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Every value that a checkpoint holds, whether or not it can be resumed. A damaged file raises ValueError."""
    from anfray.runtime.checkpoints import files

    try:
        with open(path, "rb") as file:
            content = files.read(file)
        with files.as_unusable():
            read = _of_version_1 if "machine" in content else _of_a_loop if "stops" in content else dict
            return read(content) | {"content": content}
    except files.Unusable as why:
        raise ValueError(f"{os.fspath(path)} cannot be read as a checkpoint: {why}") from None


def _of_a_loop(content: dict[str, Any]) -> dict[str, Any]:
    from anfray.runtime.checkpoints.state import StateReader, arrays_in, elements_in

    changed: dict[int, Any] = {number: elements_in(saved) for number, saved in content["changed_arrays"].items()}
    arrays = arrays_in(content, lambda number, window: InputPart(number, *window))
    read = StateReader(content, lambda number: changed.get(number, Stored(number)), arrays).read
    # An object's parts may refer to another, so all are made before any is filled.
    objects = content["changed_objects"]
    changed |= {n: [] if kind in ("list", "deque") else {} for n, (kind, _, _) in objects.items()}
    for number, (kind, detail, spelt) in objects.items():
        found = Contents(kind, detail, read(spelt))
        if kind in ("list", "deque"):
            changed[number] += found.parts
        else:
            is_keyed = kind in KEYED and kind != "set"
            changed[number] |= zip(found.keys, found.parts, strict=True) if is_keyed else {"state": detail}
    frames = [
        {"function": function, "line": line, "variables": {name: _unwrapped(read(x)) for name, x in held.items()}}
        for (function, line, *_), held in content["stops"]
    ]
    inputs = {name: changed[number] for number, name in content["names"].items()}
    return {**frames[-1], "callers": frames[:-1], "inputs": inputs}


def _unwrapped(value: Any) -> Any:
    return entry_of(value, 0) if type(value) is CellType else value


def _of_version_1(content: dict[str, Any]) -> dict[str, Any]:
    """It is of compiled code, so values have numbers and not names."""
    values, devices, written = dict[int, Any](), dict[int, str](), content["written"]
    inputs = {number: array for number, array in written.items() if number >= 0}  # The others lie inside these.
    for device, snapshot in content["memories"].items():
        arrays = [
            InputPart(source[0], *window) if type(source) is tuple else Window(*window).over(snapshot["blocks"][source])
            for source, window in snapshot["views"]
        ]
        read = Reader(lambda n: written.get(n, Stored(n)), arrays, snapshot["objects"], snapshot["written"]).read
        values |= {number: read(spelt) for number, spelt in snapshot["values"].items()}
        inputs |= {number: read(("input", number)) for number in snapshot["written"] if number >= 0}
        devices |= dict.fromkeys(snapshot["values"], device)
    stack = [item for spelt in content["machine"]["stack"] for item in _data_in(spelt)]
    return {"values": values, "devices": devices, "inputs": inputs, "stack": stack, "effects": content["host"]["count"]}


def _data_in(spelt: tuple[Any, ...]) -> Iterator[Any]:
    """Of an item of the VM's stack, as version 1 spells it. Addresses in the code mean nothing without that code."""
    form, *parts = spelt
    if form == "value" or (form == "scalar" and parts[0] is not None):
        yield Stored(parts[0]) if form == "value" else parts[0]
    for part in parts if form in ("tuple", "closure") else ():
        if type(part) is tuple:
            yield from _data_in(part)

"""The public `read_checkpoint`."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import Any, NamedTuple, TypedDict

from anfray.runtime.layout import Window


class Checkpoint(TypedDict):
    """All that a checkpoint file holds. Inputs are numbered in the order of the arguments' arrays and numbers.

    Values have numbers and not names, since the file is of compiled code.
    """

    values: dict[int, Any]  # The arrays, numbers and lists that the call had made and still needed.
    devices: dict[int, str]  # Where each of them lay.
    inputs: dict[int, Any]  # The inputs that the call writes, as it had left them: arrays, lists and generators.
    stack: list[Any]  # The numbers of the control flow, such as a loop's counter. A `Stored` stands for each value.
    effects: int  # How many prints, summaries and assignments to the caller's variables had happened.
    content: dict[str, Any]  # The file's own record, from which the other entries come.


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


def read_checkpoint(path: str | os.PathLike[str]) -> Checkpoint:
    """What a checkpoint holds, whether or not it can be resumed. A damaged file raises ValueError."""
    from anfray.runtime.calls.objects import Reader
    from anfray.runtime.checkpoints import files

    try:
        with open(path, "rb") as file:
            content = files.read(file)
    except files.Unusable as why:
        raise ValueError(f"{os.fspath(path)} cannot be read as a checkpoint: {why}") from None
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
    effects = content["host"]["count"]
    return Checkpoint(values=values, devices=devices, inputs=inputs, stack=stack, effects=effects, content=content)


def _data_in(spelt: tuple[Any, ...]) -> Iterator[Any]:
    """Of an item of the VM's stack, as `machine` spells it. Addresses in the code mean nothing without that code."""
    form, *parts = spelt
    if form == "value" or (form == "scalar" and parts[0] is not None):
        yield Stored(parts[0]) if form == "value" else parts[0]
    for part in parts if form in ("tuple", "closure") else ():
        if type(part) is tuple:
            yield from _data_in(part)

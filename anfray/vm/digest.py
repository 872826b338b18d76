"""A name for what a linked program computes, which is the same in every process that compiles the same source."""

from __future__ import annotations

import dataclasses
import enum
import hashlib
from collections.abc import Callable, Iterable, Mapping
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from anfray.api.errors import Location
from anfray.ir.primitive import Primitive
from anfray.vm.program import Program
from anfray.vm.sunk import Register, Unit

# These have no effect on what a program computes.
_IGNORED = {(Program, "key"), (Register, "name"), (Unit, "usual_shapes")}


def digest(program: Program, meet_class: Callable[[type], object] = id) -> str:
    """It covers the code, the types and the devices. It leaves out file names and lines, and so comments too.

    What only the caller knows, such as the text that is printed and the values of the inputs, is no part of a program.
    """
    hasher = hashlib.sha256()
    met: dict[int, tuple[int, Any]] = {}  # What is more than its contents, such as a register, is described once.
    pending: list[Any] = [program]
    while pending:
        value = pending.pop()
        label, parts = (f"#{met[id(value)][0]}", ()) if id(value) in met else _described(value)
        cls: Any = type(value)
        if isinstance(value, type | enum.Enum):
            meet_class(value if isinstance(value, type) else cls)
        if parts and cls.__eq__ is object.__eq__:
            met[id(value)] = len(met), value
        before = len(pending)
        pending += parts
        hasher.update(repr((cls.__qualname__, label, len(pending) - before)).encode())
    return hasher.hexdigest()


def _described(value: Any) -> tuple[str, Iterable[Any]]:
    """A value's own text, and its parts."""
    if isinstance(value, Location) or (isinstance(value, frozenset) and all(isinstance(x, Location) for x in value)):
        return "", ()
    if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
        return f"{value.dtype}{value.shape}{hashlib.sha256(value.tobytes()).hexdigest()}", ()
    if isinstance(value, int | float | complex | str | bytes | enum.Enum | np.dtype | Primitive | None):
        return repr(value), ()
    if isinstance(value, type | FunctionType | ModuleType):
        return f"{getattr(value, '__module__', '')}.{getattr(value, '__qualname__', value.__name__)}", ()
    if isinstance(value, set | frozenset):
        return "", sorted(value, key=repr)
    if isinstance(value, tuple | list):
        return "", value
    if isinstance(value, Mapping):
        return "", value.items()
    if dataclasses.is_dataclass(value):
        names = (field.name for field in dataclasses.fields(value))
        return "", [getattr(value, name) for name in names if (type(value), name) not in _IGNORED]
    # An argument of a library call, which can be pickled.
    reduced = value.__name__ if isinstance(value, np.ufunc) else value.__reduce_ex__(4)
    return (reduced, ()) if isinstance(reduced, str) else ("", reduced[:3])

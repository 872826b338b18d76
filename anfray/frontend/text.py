"""Strings with run-time parts. They stay as their ingredients until the caller's process prints or raises them."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

from anfray.frontend import numeric
from anfray.frontend.attributes import is_plain_data
from anfray.frontend.builder import Builder
from anfray.frontend.control import cases
from anfray.frontend.library import call_python
from anfray.frontend.values import (
    Ref,
    Struct,
    Text,
    Union,
    Value,
    is_array,
    is_runtime_list,
    is_scalar,
    scalar_type,
    with_keywords,
)
from anfray.ir.nodes import Node
from anfray.ir.types import Flavor

_CONVERSIONS: dict[int, Callable[[Any], str]] = {ord("s"): str, ord("r"): repr, ord("a"): ascii}


# The methods of a string that give another.
METHODS = ("format", "join", "center", "ljust", "rjust", "zfill", "lower", "upper", "replace", "strip")


def formatted(value: Any, conversion: int, spec: str) -> str:
    return format(_CONVERSIONS[conversion](value) if conversion in _CONVERSIONS else value, spec)


def joined(*parts: str) -> str:
    return "".join(parts)


def text(b: Builder, function: Callable[..., str], /, *args: Value, **kwargs: Value) -> Value:
    """The string that `function` would make of the arguments as they are now."""
    values = (*args, *kwargs.values())
    if is_plain_data(values):
        return b.evaluate(function, *args, **kwargs)
    if is_plain_data(examples := _example(values)):  # A format that does not fit fails even if it is never shown.
        b.evaluate(with_keywords, function, tuple(kwargs), examples)
    return Struct(Text, (function, *snapshot(b, values)), tuple(kwargs))


def _example(value: Value) -> Value:
    """With a number of its type for each run-time scalar."""
    if type(value) is tuple:
        return tuple(map(_example, value))
    is_variable = isinstance(value, Node) and is_scalar(value) and numeric.flavor(value) is not Flavor.EITHER
    return scalar_type(value).cls(1) if is_variable else value


def snapshot(b: Builder, value: Value) -> Value:
    """A copy that later writes do not change."""
    value = b.narrow(value)
    if isinstance(value, Ref):
        return snapshot(b, b.contents(value))
    if isinstance(value, Union):
        return cases(b, value, lambda option: snapshot(b, option))
    if type(value) is tuple:
        return tuple(snapshot(b, item) for item in value)
    if isinstance(value, Struct) and value.cls is not Text:
        return value.with_items(snapshot(b, value.items))
    if is_runtime_list(value):
        return call_python(b, "deepcopy", copy.deepcopy, [value], forms=[value.type])
    if is_array(value):
        with b.placed(None):
            return numeric.copy(b, value)
    return value

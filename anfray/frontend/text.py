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
from anfray.frontend.values import Ref, Struct, Text, Union, Value, is_array, is_runtime_list

_CONVERSIONS: dict[int, Callable[[Any], str]] = {ord("s"): str, ord("r"): repr, ord("a"): ascii}


def formatted(value: Any, conversion: int, spec: str) -> str:
    return format(_CONVERSIONS[conversion](value) if conversion in _CONVERSIONS else value, spec)


def joined(*parts: str) -> str:
    return "".join(parts)


def text(b: Builder, function: Callable[..., str], /, *args: Value, **kwargs: Value) -> Value:
    """The string that `function` would make of the arguments as they are now."""
    values = (*args, *kwargs.values())
    if is_plain_data(values):
        return b.evaluate(function, *args, **kwargs)
    return Struct(Text, (function, *snapshot(b, values)), tuple(kwargs))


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

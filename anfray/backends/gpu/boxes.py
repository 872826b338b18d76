"""Python's values to and from the machine values that a kernel's words hold."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from anfray.backends.gpu.card import array_at
from anfray.ir.types import ScalarType
from anfray.kernels.form import Boxed, Const, Value, View


def unbox(boxed: Boxed, value: Any, owner: int, dead: int, words: dict[Value, Any]) -> None:
    """Adds the parts of `value` to `words`. `dead` is the address that a dead array is given."""
    parts = boxed.parts
    if not isinstance(parts, View):
        value = 0 if value is None else value
        words.update(zip(parts, (value.real, value.imag) if len(parts) == 2 else (value,), strict=True))
    elif value is None:
        words.update(dict.fromkeys((parts.owner, *parts.shape, *parts.strides), 0))
        words[parts.pointer] = dead
    else:
        words[parts.owner], words[parts.pointer] = owner, value.data.ptr
        words.update(zip(parts.shape, value.shape, strict=True))
        words.update(zip(parts.strides, value.strides, strict=True))


def read(values: tuple[Value, ...], words: Mapping[Value, Any]) -> tuple[Any, ...]:
    return tuple([value.value if isinstance(value, Const) else words[value] for value in values])


def box(boxed: Boxed, words: Mapping[Value, Any], memory_of: Callable[[int], Any]) -> Any:
    parts = boxed.parts
    if not isinstance(parts, View):
        assert isinstance(boxed.type, ScalarType)
        numbers = read(parts, words)
        return boxed.type.cls(complex(*numbers) if len(numbers) == 2 else numbers[0])
    owner, address = read((parts.owner, parts.pointer), words)
    if not owner:
        return None
    return array_at(memory_of(owner), address, parts.dtype, read(parts.shape, words), read(parts.strides, words))

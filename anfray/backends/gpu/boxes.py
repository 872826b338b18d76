"""Python's values to and from the words of a message. Positions are worked out once, as every call pays for this."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from operator import itemgetter
from typing import Any

from anfray.backends.gpu.card import array_at
from anfray.ir.types import ScalarType
from anfray.kernels.loop_ir import Boxed, Const, Value, View

Numbers = Sequence[Any]


def _parts(parts: View | tuple[Value, ...]) -> tuple[Value, ...]:
    return (parts.owner, parts.pointer, *parts.shape, *parts.strides) if isinstance(parts, View) else parts


def picker(wanted: Sequence[Value], held: Sequence[Value]) -> Callable[[tuple[Any, ...]], tuple[Any, ...]]:
    """From the numbers of the `held` values to those of the `wanted` ones, among which may be constants."""
    constants = tuple(value for value in wanted if isinstance(value, Const))
    places = {value: place for place, value in enumerate((*held, *constants))}
    known, count = tuple(constant.value for constant in constants), len(wanted)
    if count < 2:  # itemgetter would not give a tuple.
        start = places[wanted[0]] if wanted else 0
        return lambda numbers: (numbers + known)[start : start + count]
    pick = itemgetter(*(places[value] for value in wanted))
    return lambda numbers: pick(numbers + known)


def unboxer(items: Sequence[Boxed], sent: Sequence[Value], dead: int) -> Callable[[Numbers, Iterable[int]], Numbers]:
    """From Python's values, and an owner for each, to the numbers of `sent`. `dead` is a dead array's address."""
    pick = picker(sent, [part for boxed in items for part in _parts(boxed.parts)])
    forms = [(isinstance(boxed.parts, View), len(_parts(boxed.parts))) for boxed in items]

    def unbox(values: Numbers, owners: Iterable[int]) -> Numbers:
        numbers: list[Any] = []
        for (is_array, count), value, owner in zip(forms, values, owners, strict=False):
            if value is None:
                numbers += (0, dead, *[0] * (count - 2)) if is_array else [0] * count
            elif is_array:
                numbers += (owner, value.data.ptr, *value.shape, *value.strides)
            else:
                numbers += (value.real, value.imag) if count == 2 else (value,)
        return pick(tuple(numbers))

    return unbox


def boxer(boxed: Boxed, received: Sequence[Value]) -> Callable[[tuple[Any, ...], Callable[[int], Any]], Any]:
    """From the numbers of `received`, and a way to find an owner's memory, to Python's value."""
    parts, pick = boxed.parts, picker(_parts(boxed.parts), received)
    if not isinstance(parts, View):
        assert isinstance(boxed.type, ScalarType)
        cls, join = boxed.type.cls, len(parts) == 2
        return lambda numbers, _: cls(complex(*pick(numbers)) if join else pick(numbers)[0])
    dtype, end = parts.dtype, 2 + len(parts.shape)

    def box(numbers: tuple[Any, ...], memory_of: Callable[[int], Any]) -> Any:
        own = pick(numbers)
        return array_at(memory_of(own[0]), own[1], dtype, own[2:end], own[end:]) if own[0] else None

    return box

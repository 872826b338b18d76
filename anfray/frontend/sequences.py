"""Everything that can be looped over, seen as a length and an element at each position."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass

from anfray.errors import Refusal
from anfray.frontend import indexing, numeric, runtime_lists
from anfray.frontend.attributes import is_instance
from anfray.frontend.builder import Builder
from anfray.frontend.control import cases, impossible, switch
from anfray.frontend.operators import operate, select
from anfray.frontend.values import (
    SPENT,
    Ref,
    Struct,
    Union,
    Value,
    class_name,
    class_of,
    is_array,
    is_known,
    is_runtime_list,
    is_tuple,
)
from anfray.ops import python

ITERATORS = (zip, enumerate, reversed, map)


class DictView:
    """Detail: "keys", "values" or "items". Item: the dict."""

    def __len__(self) -> int:
        raise NotImplementedError


@dataclass(frozen=True)
class Generator:
    """A generator expression on its way into the built-in that consumes it. `run` calls back with each item."""

    run: Callable[[Callable[[Value], object], tuple[str, ...]], None]


def opened(b: Builder, value: Value) -> Value:
    """Like `iter(value)`, but the result is immutable. An iterator can be opened only once."""
    value = b.narrow(value)
    if isinstance(value, Union):
        return cases(b, value, lambda option: opened(b, option))
    numeric.refuse_unsupported(value)
    if isinstance(value, Struct) and value.cls in ITERATORS:
        return value
    if isinstance(value, Ref) and value.cls in ITERATORS:
        contents = b.contents(value)
        if not isinstance(contents, Struct):
            raise Refusal(f"a {class_name(value)} object is used again after a loop over it", "make a list of it")
        b.heap[value.id] = SPENT
        return contents
    if isinstance(value, Ref) and value.cls is dict:
        return Struct(DictView, (value,), "keys")
    if isinstance(value, str | bytes | frozenset):
        return tuple(value)
    if is_array(value) and numeric.ndim(value) == 0:
        b.fail(TypeError("iteration over a 0-d array"))
    if is_array(value) or is_tuple(value) or class_of(value) in (list, range, DictView):
        return value
    if hasattr(class_of(value), "__iter__") or (is_instance(value) and hasattr(value.cls, "__getitem__")):
        raise Refusal(
            f"looping over a {class_name(value)} is not supported", "use a list, a tuple, a range or an array"
        )
    if is_known(value) and isinstance(value, type):
        raise Refusal("looping over a class is not supported", "use a tuple of its members")
    b.fail(TypeError(f"'{class_name(value)}' object is not iterable"))


def _over_options(function: Callable[..., Value]) -> Callable[..., Value]:
    @functools.wraps(function)
    def resolved(b: Builder, value: Value, *args: Value) -> Value:
        value = b.contents(value) if isinstance(value, Ref) else value
        if isinstance(value, Union):
            return cases(b, value, lambda option: resolved(b, option, *args))
        return function(b, value, *args)

    return resolved


@_over_options
def length(b: Builder, value: Value) -> Value:
    if type(value) is tuple:
        return len(value)
    if is_array(value):
        return numeric.dim(b, value, 0)
    if is_runtime_list(value):
        return runtime_lists.length(b, value)
    with b.placed(None):
        if value.cls is range:
            return b.emit(python.range_length, *value.items)
        if value.cls is reversed:
            return value.items[1]
        if value.cls not in (*ITERATORS, DictView):
            return len(value.items)
        lengths = [length(b, source) for source in _sources(value)] or [0]
        if value.cls is zip and value.detail:
            for other in lengths[1:]:
                b.check(b.emit(python.eq, other, lengths[0]), ValueError, "zip() arguments have different lengths")
        return functools.reduce(lambda x, y: select(b, b.emit(python.lt, y, x), y, x), lengths)


def _sources(value: Struct) -> tuple[Value, ...]:
    return value.items if value.cls is zip else value.items[1:] if value.cls is map else value.items[:1]


@_over_options
def element(b: Builder, value: Value, position: Value) -> Value:
    """The position is a Python int below the length, and is known unless `most_elements` is None."""
    if is_array(value):
        with b.placed(None):
            return indexing.read(b, value, position)
    if is_runtime_list(value):
        return runtime_lists.call(b, value, "__getitem__", position, forms=runtime_lists.element_forms(b, value.type))
    cls = tuple if type(value) is tuple else value.cls
    if cls is map:
        return b.call(value.items[0], *(element(b, source, position) for source in _sources(value)))
    if cls is zip:
        return tuple(element(b, source, position) for source in value.items)
    with b.placed(None):
        if cls is range:
            return operate(b, "+", operate(b, "*", position, value.items[2]), value.items[0])
        if cls is enumerate:
            count = operate(b, "+", position, value.items[1])
        if cls is reversed:
            position = operate(b, "-", operate(b, "-", value.items[1], 1), position)
    if cls is enumerate:
        return count, element(b, value.items[0], position)
    if cls is reversed:
        return element(b, value.items[0], position)
    if cls is DictView:
        pair = element(b, value.items[0], position)
        return pair if value.detail == "items" else _part(b, pair, value.detail == "values")
    items = value if cls is tuple else tuple(value.as_dict().items()) if cls is dict else value.items
    if isinstance(position, int):
        return items[position] if position < len(items) else impossible(b)
    return pick(b, items, position)


@_over_options
def _part(b: Builder, pair: Value, which: int) -> Value:
    return pair[which]


def pick(b: Builder, items: tuple[Value, ...], position: Value) -> Value:
    """The item at a run-time position, which is in range."""
    return (
        switch(b, position, [functools.partial(lambda item: item, item) for item in items]) if items else impossible(b)
    )


def most_elements(b: Builder, value: Value) -> int | None:
    """A bound on the length if the structure is fixed, in which case a loop over it is expanded."""
    value = b.narrow(b.contents(value) if isinstance(value, Ref) else value)
    if isinstance(value, Union):
        bounds = [most_elements(b, option) for option in b.possible(value).values()]
        return None if None in bounds else max(bound or 0 for bound in bounds)
    if type(value) is tuple:
        return len(value)
    if not isinstance(value, Struct) or value.cls is range:
        return None
    if value.cls not in (*ITERATORS, DictView):
        return len(value.items)
    return min((n for source in _sources(value) if (n := most_elements(b, source)) is not None), default=None)


def may_change_length(value: Value) -> bool:
    if isinstance(value, Union):
        return any(map(may_change_length, value.options))
    if isinstance(value, Struct) and value.cls in (zip, enumerate, map):
        return any(map(may_change_length, _sources(value)))
    return class_of(value) is list

"""Everything that can be looped over, seen as a length and an element at each position."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import EnumType
from itertools import chain

import numpy as np

from anfray.api.errors import Refusal
from anfray.frontend import indexing, numeric, runtime_lists, stand_ins
from anfray.frontend.attributes import is_instance, is_plain_data
from anfray.frontend.builder import Builder
from anfray.frontend.control import branch, cases, impossible, switch
from anfray.frontend.operators import operate, select
from anfray.frontend.values import (
    SPENT,
    DictView,
    Ref,
    Struct,
    Union,
    Value,
    class_name,
    class_of,
    is_array,
    is_library_object,
    is_runtime_list,
    is_tuple,
)
from anfray.ops import python

ITERATORS = (zip, enumerate, reversed, map, chain)  # A chain's one item is a source of iterables.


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
            raise Refusal("an iterator is used again after a loop or a next() over it", "make a list of it")
        b.heap[value.id] = SPENT
        return contents
    if isinstance(value, Ref) and value.cls is dict:
        value = Struct(DictView, (value,), "keys")
    if isinstance(value, Struct) and value.cls is DictView:
        entries = value.items[0]
        return value.with_items((entries, length(b, entries), most_elements(b, entries)))
    if isinstance(value, Struct) and value.cls is np.flatiter:
        return opened(b, b.call(stand_ins.flat_items, *value.items))
    if type(value) is set or (isinstance(value, str | bytes | frozenset | EnumType) and is_plain_data(value)):
        return tuple(value)
    if is_library_object(value) and issubclass(value.type.cls, tuple):
        return tuple(b.call(operator.getitem, value, i) for i in range(len(b.hints.samples[value.type.detail])))
    if is_array(value) and numeric.ndim(value) == 0:
        b.fail(TypeError("iteration over a 0-d array"))
    if is_array(value) or is_tuple(value) or class_of(value) in (list, range, DictView):
        return value
    if hasattr(class_of(value), "__iter__") or (is_instance(value) and hasattr(value.cls, "__getitem__")):
        raise Refusal(
            f"looping over a {class_name(value)} is not supported", "use a list, a tuple, a range or an array"
        )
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
        if value.cls is chain:
            raise Refusal("a filtered or nested iterator has no length, which is needed here", "make a list of it")
        if value.cls not in (*ITERATORS, DictView):
            return len(value.items)
        lengths = [length(b, source) for source in _sources(value)] or [0]
        for before in value.items[1:2] if value.cls is DictView else ():
            b.check(b.emit(python.eq, before, lengths[0]), RuntimeError, "dictionary changed size during iteration")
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
            if may_change_length(value.items[0]):
                is_there = b.emit(python.lt, position, length(b, value.items[0]))
                b.check(is_there, RuntimeError, "the list has shrunk too fast for reversed(): loop over a copy")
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
    if not isinstance(value, Struct) or value.cls in (range, chain):
        return None
    if value.cls not in (*ITERATORS, DictView):
        return len(value.items)
    if value.cls is reversed:  # As it was at the start: the loop may shorten the list behind it.
        return value.detail if isinstance(value.detail, int) else None
    if value.cls is DictView and isinstance(most := value.items[-1], int):  # A dict that grows ends the loop.
        return most
    return min((n for source in _sources(value) if (n := most_elements(b, source)) is not None), default=None)


def may_change_length(value: Value) -> bool:
    if isinstance(value, Union):
        return any(map(may_change_length, value.options))
    if isinstance(value, Struct) and value.cls in (zip, enumerate, map):
        return any(map(may_change_length, _sources(value)))
    return class_of(value) is list


def is_chain(source: Value) -> bool:
    """Whether its items have no positions, so that only a loop can reach them."""
    return isinstance(source, Struct) and source.cls is chain


def lenient(source: Value) -> Value:
    """The source without the check of a strict `zip`, which is due only when a loop runs out."""
    if (
        isinstance(source, Struct)
        and source.cls is enumerate
        and (inner := lenient(source.items[0])) is not source.items[0]
    ):
        return source.with_items((inner, source.items[1]))
    return (
        replace(source, detail=False) if isinstance(source, Struct) and source.cls is zip and source.detail else source
    )


def calls_functions(source: Value) -> bool:
    is_iterator = isinstance(source, Struct) and source.cls in ITERATORS
    return is_iterator and (source.cls is map or any(map(calls_functions, _sources(source))))


def run_out(b: Builder, source: Value) -> None:
    """What asking for one item too many does. A `zip` takes one more from each source before its shortest."""

    def take(parts: tuple[Value, ...]) -> None:
        if any(map(calls_functions, parts)):
            with b.placed(None):
                has_more = b.emit(python.gt, length(b, parts[0]), count)
            branch(b, has_more, lambda: take_first(parts), lambda: None)

    def take_first(parts: tuple[Value, ...]) -> None:
        element(b, parts[0], count)
        take(parts[1:])

    count = length(b, lenient(source))
    take(_sources(source) if source.cls in (zip, map) and len(_sources(source)) > 1 else ())
    length(b, source)


def acts_at_its_end(source: Value) -> bool:
    is_zip = isinstance(source, Struct) and source.cls in (zip, map)
    return lenient(source) is not source or (is_zip and any(map(calls_functions, _sources(source)[:-1])))

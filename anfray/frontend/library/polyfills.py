"""Plain Python that is compiled in place of some built-in and library functions, as if on the line of the call."""

# mypy: disallow-untyped-defs=False, disallow-untyped-calls=False

from __future__ import annotations

import inspect
import itertools
import operator
import typing
from collections.abc import Callable
from typing import Any

import numpy as np

from anfray.boundary.callbacks import order_of
from anfray.boundary.structure import MISSING, Cell, Function
from anfray.frontend.guesses import NoRule
from anfray.frontend.library.registry import rule
from anfray.frontend.syntax.source import Code, code_of
from anfray.frontend.values.base import structure

_MODULES: set[str] = set()


def is_polyfill(code: Code) -> bool:
    return code.namespace.get("__name__") in _MODULES


def polyfill(*originals: Any) -> Callable[[Any], Any]:
    """Rules may also call the function itself, with `b.call`."""

    def register(function: Any) -> Any:
        defaults = (function.__defaults__ or (), tuple((function.__kwdefaults__ or {}).items()))
        code = code_of(function.__code__, function.__globals__)
        captured = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        _MODULES.add(function.__module__)

        @rule(function, *originals)
        def call(b: Any, /, *args: Any, **kwargs: Any) -> Any:
            try:
                inspect.signature(function).bind(*args, **kwargs)
            except TypeError:  # The original may take these.
                raise NoRule from None
            cells = (b.heap.allocate(structure(Cell, (captured[name].cell_contents,))) for name in code.free_names)
            return b.call(structure(Function, (*defaults, *cells), code), *args, **kwargs)

        return function

    return register


# Iterators


@polyfill(iter)
def _iter(iterable, /):
    return (item for item in iterable)


@polyfill(next)
def _next(iterator, default=MISSING, /):
    if not hasattr(iterator, "__next__"):
        raise TypeError("next() takes an iterator")
    for item in iterator:
        return item
    if default is MISSING:
        raise StopIteration
    return default


@polyfill(filter)
def _filter(test, iterable, /):
    return (item for item in iterable if (item if test is None else test(item)))


@polyfill()
def numbered(iterable, start):
    """`enumerate`, of an iterator whose items have no positions."""

    def with_number(item):
        nonlocal start
        start += 1
        return start - 1, item

    return map(with_number, iterable)


@polyfill(itertools.chain)
def _chain(*iterables):
    return itertools.chain.from_iterable(iterables)


@polyfill(itertools.count)
def _count(start=0, step=1):
    return (start + step * trip for trip in range(2**63 - 1)) if type(start + step) is int else _sums(start, step)


@polyfill()
def _sums(total, step):
    def advance(_):
        nonlocal total
        before, total = total, total + step
        return before

    return map(advance, range(2**63 - 1))


@polyfill(itertools.pairwise)
def _pairwise(iterable, /):
    if isinstance(iterable, (range, tuple)):
        return ((iterable[position], iterable[position + 1]) for position in range(len(iterable) - 1))
    last: tuple[Any, ...] = ()

    def pairs_ending_in(item):
        nonlocal last
        before, last = last, (item,)
        return ((before[0], item),) if before else ()

    return itertools.chain.from_iterable(map(pairs_ending_in, iterable))


@polyfill()
def _pool(iterable):
    return iterable if isinstance(iterable, (range, tuple)) else list(iterable)


@polyfill(itertools.product)
def _product(*iterables, repeat=1):
    if repeat < 0:
        raise ValueError("repeat argument cannot be negative")
    return _tuples(tuple(map(_pool, iterables)) * repeat)


@polyfill()
def _tuples(pools):
    if len(pools) < 2:
        return ((item,) for item in pools[0]) if pools else iter([()])
    return ((item, *rest) for item in pools[0] for rest in _tuples(pools[1:]))


@polyfill(itertools.combinations)
def _combinations(iterable, r):
    if r < 0:
        raise ValueError("r must be non-negative")
    return _choices(_pool(iterable), 0, (None,) * r)


@polyfill()
def _choices(pool, start, places):
    if len(places) < 2:
        return ((pool[i],) for i in range(start, len(pool))) if places else iter([()])
    return ((pool[i], *rest) for i in range(start, len(pool)) for rest in _choices(pool, i + 1, places[1:]))


# Containers and functions


@polyfill()
def sort_by_key(items, key, reverse):
    items[:] = [items[position] for position in order_of([key(item) for item in items], reverse)]


@polyfill()
def itself(item):
    return item


@polyfill()
def repr_of_list(items):
    return "[" + ", ".join([repr(item) for item in items]) + "]"


@polyfill()
def remove_item(items, item):
    del items[items.index(item)]


@polyfill(dict.fromkeys)
def _fromkeys(keys, value=None, /):
    return {key: value for key in keys}  # noqa: C420


@polyfill(operator.itemgetter)
def _itemgetter(first, /, *others):
    return lambda owner: tuple(owner[key] for key in (first, *others)) if others else owner[first]


@polyfill(typing.cast)
def _cast(typ, val):
    return val


# NumPy


@polyfill()
def as_arrays(rows):
    return [np.asarray(row) for row in rows]


@polyfill()
def _flat_position(array, position):
    if not -array.size <= position < array.size:
        raise IndexError(f"index {position} is out of bounds for size {array.size}")
    index: tuple[int, ...] = ()
    for size in array.shape[::-1]:
        position, remainder = divmod(position, size)
        index = (remainder, *index)
    return index


@polyfill()
def read_flat(array, index):
    if isinstance(index, (int, np.integer)):
        return array[_flat_position(array, int(index))]
    return array.ravel()[index].copy()


@polyfill()
def write_flat(array, index, value):
    if isinstance(index, (int, np.integer)):
        array[_flat_position(array, int(index))] = value
    elif np.size(value):
        np.put(array, np.arange(array.size)[index], value)


@polyfill()
def flat_items(array):
    return (array[index] for index in np.ndindex(array.shape))


@polyfill(np.fromiter)
def _fromiter(iter, dtype, count=-1):
    items = list(iter) if count < 0 else [item for _, item in zip(range(count), iter, strict=False)]
    if len(items) < count:
        raise ValueError("iterator too short")
    return np.array(items, dtype).reshape(len(items))


@polyfill(np.apply_along_axis)
def _apply_along_axis(func1d, axis, arr, *args, **kwargs):
    rows = np.moveaxis(np.asarray(arr), axis, -1)
    outer = rows.shape[:-1]
    if 0 in outer:
        raise ValueError("Cannot apply_along_axis when any iteration dimensions are 0")
    first = np.asarray(func1d(rows[(0,) * len(outer)], *args, **kwargs))
    results = np.empty(outer + first.shape, first.dtype)
    for number, index in enumerate(np.ndindex(outer)):
        results[index] = np.asarray(func1d(rows[index], *args, **kwargs)) if number else first
    place, axes = axis % rows.ndim, tuple(range(results.ndim))
    return results.transpose(axes[:place] + axes[len(outer) :] + axes[place : len(outer)])

"""Ranges, slices, and iterators over other sequences."""

from __future__ import annotations

import functools
import sys
from itertools import chain

from anfray.boundary.classes import defines, has_own
from anfray.boundary.structure import MISSING
from anfray.frontend.builder import Builder
from anfray.frontend.constants import require_known
from anfray.frontend.guesses import NoRule
from anfray.frontend.library import polyfills
from anfray.frontend.library.numeric import as_index
from anfray.frontend.library.registry import attribute, rule
from anfray.frontend.values.base import Value, refuse_unsupported, structure
from anfray.frontend.values.iterators import ITERATORS, Chain
from anfray.frontend.values.protocols import length, most_elements, opened, special_method
from anfray.frontend.values.queries import is_array
from anfray.frontend.values.run_time_containers import Container
from anfray.frontend.values.types import class_name, class_of
from anfray.frontend.values.unchanging import OverUnchanging


@rule(len)
def _len(b: Builder, value: Value, /) -> Value:
    if (method := special_method(b, value, "__len__")) is not MISSING:
        count = as_index(b, b.call(method))
        b.check(count >= 0, ValueError, "__len__() should return >= 0")
        return count
    refuse_unsupported(value)
    if not defines(class_of(value), "__len__") or (is_array(value) and value.ndim == 0):
        b.fail(TypeError(f"object of type '{class_name(value)}' has no len()"))
    if has_own(class_of(value), "__len__"):
        raise NoRule
    count = length(b, value if isinstance(value, Container) else opened(b, value))
    if class_of(value) is range:
        b.check(count <= sys.maxsize, OverflowError, "Python int too large to convert to C ssize_t")
    return count


@rule(range)
def _range(b: Builder, first: Value, stop: Value = MISSING, step: Value = 1, /) -> Value:
    with b.placed(None):
        bounds = tuple(as_index(b, bound) for bound in ((0, first, step) if stop is MISSING else (first, stop, step)))
        b.check(bounds[2] != 0, ValueError, "range() arg 3 must not be zero")
    return structure(range, bounds)


@rule(slice)
def _slice(b: Builder, first: Value, stop: Value = MISSING, step: Value = None, /) -> Value:
    return structure(slice, (None, first, None) if stop is MISSING else (first, stop, step))


@rule(enumerate)
def _enumerate(b: Builder, iterable: Value, start: Value = 0) -> Value:
    source = opened(b, iterable)
    if isinstance(source, Chain):
        return b.call(polyfills.numbered, source, as_index(b, start))
    return b.heap.allocate(structure(enumerate, (source, as_index(b, start))))


@rule(zip)
def _zip(b: Builder, /, *iterables: Value, strict: Value = False) -> Value:
    sources = tuple(opened(b, iterable) for iterable in iterables)
    return b.heap.allocate(structure(zip, sources, bool(require_known(b, strict, "zip's strict"))))


@rule(map)
def _map(b: Builder, function: Value, first: Value, /, *others: Value) -> Value:
    sources = [opened(b, iterable) for iterable in (first, *others)]
    if not others and isinstance(sources[0], Chain):
        return _chain(b, _map(b, structure(functools.partial, (map, function), ()), sources[0].items[0]))
    return b.heap.allocate(structure(map, (function, *sources)))


@rule(chain.from_iterable)
def _chain(b: Builder, iterables: Value, /) -> Value:
    return b.heap.allocate(structure(chain, (opened(b, iterables),)))


@rule(reversed)
def _reversed(b: Builder, sequence: Value, /) -> Value:
    if has_own(class_of(sequence), "__reversed__"):
        raise NoRule
    if class_of(sequence) in (*ITERATORS, set, frozenset):
        b.fail(TypeError(f"'{class_name(sequence)}' object is not reversible"))
    if isinstance(source := opened(b, sequence), OverUnchanging):  # A dict finds only its next entry quickly.
        source = source.with_parts((b.call(list, source), *source.items[1:]))
    return b.heap.allocate(structure(reversed, (source, length(b, source)), most_elements(b, source)))


for _place, _name in enumerate(("start", "stop", "step")):
    for _cls in range, slice:
        attribute(_cls, _name)(lambda b, owner, place=_place: owner.items[place])

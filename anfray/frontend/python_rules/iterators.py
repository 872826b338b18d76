"""Ranges, slices, and iterators over other sequences."""

from __future__ import annotations

import functools
from itertools import chain

from anfray.frontend import numeric, sequences, stand_ins
from anfray.frontend.attributes import special_method
from anfray.frontend.builder import Builder
from anfray.frontend.numeric import as_index
from anfray.frontend.registry import attribute, rule
from anfray.frontend.values import MISSING, Struct, Value, class_name, class_of, is_array
from anfray.ops import python


@rule(len)
def _len(b: Builder, value: Value, /) -> Value:
    if (method := special_method(b, value, "__len__")) is not MISSING:
        count = as_index(b, b.call(method))
        b.check(b.emit(python.ge, count, 0), ValueError, "__len__() should return >= 0")
        return count
    numeric.refuse_unsupported(value)
    if not hasattr(class_of(value), "__len__") or (is_array(value) and numeric.ndim(value) == 0):
        b.fail(TypeError(f"object of type '{class_name(value)}' has no len()"))
    return sequences.length(b, sequences.opened(b, value))


@rule(range)
def _range(b: Builder, first: Value, stop: Value = MISSING, step: Value = 1, /) -> Value:
    with b.placed(None):
        bounds = tuple(as_index(b, bound) for bound in ((0, first, step) if stop is MISSING else (first, stop, step)))
        b.check(b.emit(python.ne, bounds[2], 0), ValueError, "range() arg 3 must not be zero")
    return Struct(range, bounds)


@rule(slice)
def _slice(b: Builder, first: Value, stop: Value = MISSING, step: Value = None, /) -> Value:
    return Struct(slice, (None, first, None) if stop is MISSING else (first, stop, step))


@rule(enumerate)
def _enumerate(b: Builder, iterable: Value, start: Value = 0) -> Value:
    source = sequences.opened(b, iterable)
    if sequences.is_chain(source):
        return b.call(stand_ins.numbered, source, as_index(b, start))
    return b.allocate(Struct(enumerate, (source, as_index(b, start))))


@rule(zip)
def _zip(b: Builder, /, *iterables: Value, strict: Value = False) -> Value:
    sources = tuple(sequences.opened(b, iterable) for iterable in iterables)
    return b.allocate(Struct(zip, sources, bool(b.require_known(strict, "zip's strict"))))


@rule(map)
def _map(b: Builder, function: Value, first: Value, /, *others: Value) -> Value:
    sources = [sequences.opened(b, iterable) for iterable in (first, *others)]
    if not others and sequences.is_chain(sources[0]):
        return _chain(b, _map(b, Struct(functools.partial, (map, function), ()), sources[0].items[0]))
    return b.allocate(Struct(map, (function, *sources)))


@rule(chain.from_iterable)
def _chain(b: Builder, iterables: Value, /) -> Value:
    return b.allocate(Struct(chain, (sequences.opened(b, iterables),)))


@rule(reversed)
def _reversed(b: Builder, sequence: Value, /) -> Value:
    if class_of(sequence) in sequences.ITERATORS:
        b.fail(TypeError(f"'{class_name(sequence)}' object is not reversible"))
    source = sequences.opened(b, sequence)
    return b.allocate(Struct(reversed, (source, sequences.length(b, source)), sequences.most_elements(b, source)))


for _place, _name in enumerate(("start", "stop", "step")):
    for _cls in range, slice:
        attribute(_cls, _name)(lambda b, owner, place=_place: owner.items[place])

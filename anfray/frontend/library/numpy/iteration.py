"""Arrays as Python's lists and iterators."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from anfray.boundary.schema import Form
from anfray.frontend.builder import Builder
from anfray.frontend.fallback.python_calls import call_python
from anfray.frontend.library import indexing, numeric
from anfray.frontend.library.kinds import learn_forms
from anfray.frontend.library.numeric import as_array
from anfray.frontend.library.numpy.common import as_length, on_sizes
from anfray.frontend.library.numpy.creation import python_scalar
from anfray.frontend.library.registry import attribute, method, rule
from anfray.frontend.library.runtime_lists import new_list
from anfray.frontend.values.base import Value, structure
from anfray.frontend.values.types import array_type_of, dtype_of, ndim
from anfray.ir.terms import Int, Term, size_of
from anfray.ir.types import DType, ObjectType, python_type_of

MAX_LISTED = 16  # A longer vector becomes a run-time list, rather than a value per element.


@method(np.ndarray, "tolist")
def _tolist(b: Builder, a: Value) -> Value:
    if ndim(a) == 0:
        return python_scalar(b, a)
    size = array_type_of(a).size
    if ndim(a) == 1 and size is not None and size <= MAX_LISTED:
        return new_list(b, tuple(python_scalar(b, a, position) for position in range(size)))
    return call_python(b, "ndarray.tolist", np.ndarray.tolist, [a], forms=[_listed(b, dtype_of(a), ndim(a))])


def _listed(b: Builder, dtype: DType, depth: int) -> Form:
    """The type of lists that nest so deep."""
    if depth == 0:
        return python_type_of(dtype)
    site = (b.site, dtype, depth)
    type_ = ObjectType(list, b.guesses.kinds.kind(site))
    learn_forms(b, type_, [_listed(b, dtype, depth - 1)])
    return type_


def _over_positions(b: Builder, function: Any, argument: Value, dims: Sequence[Int]) -> Value:
    return b.call(map, structure(functools.partial, (function, argument), ()), b.call(range, size_of(dims)))


def index_at(dims: tuple[int, ...], position: int) -> tuple[int, ...]:
    """Stands for a step of `np.ndindex` in the table of rules."""
    return tuple(map(int, np.unravel_index(position, dims)))


def entry_at(array: Any, position: int) -> tuple[tuple[int, ...], Any]:
    """Likewise for `np.ndenumerate`."""
    return index_at(array.shape, position), array.flat[position]


@rule(index_at)
def _index_at(b: Builder, dims: Sequence[Int], position: Value) -> Value:
    index = []
    for dim in reversed(dims[1:]):
        position, remainder = on_sizes(b, divmod, position, dim)
        index.append(remainder)
    return (position, *reversed(index)) if dims else ()


@rule(entry_at)
def _entry_at(b: Builder, array: Term, position: Value) -> Value:
    index = _index_at(b, array.shape, position)
    return index, indexing.read(b, array, index)


@rule(np.ndindex)
def _ndindex(b: Builder, /, *shape: Value) -> Value:
    dims = tuple(as_length(b, dim) for dim in numeric.as_dims(b, shape[0] if len(shape) == 1 else shape))
    return _over_positions(b, index_at, dims, dims)


@rule(np.ndenumerate)
def _ndenumerate(b: Builder, arr: Value) -> Value:
    array = as_array(b, arr)
    return _over_positions(b, entry_at, array, array.shape)


attribute(np.ndarray, "flat")(lambda b, a: structure(np.flatiter, (as_array(b, a),)))

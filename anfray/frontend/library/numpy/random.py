"""Turning the sequences that NumPy's generators are given into arrays, from which the CPU draws natively."""

from __future__ import annotations

from typing import Any

import numpy as np

from anfray.frontend.builder import Builder
from anfray.frontend.guesses import NoRule
from anfray.frontend.library.kinds import classes_in
from anfray.frontend.library.numeric import as_array, items_of
from anfray.frontend.library.polyfills import polyfill
from anfray.frontend.library.registry import Rule
from anfray.frontend.values.base import Ref, Value
from anfray.frontend.values.protocols import get_attribute
from anfray.frontend.values.queries import is_runtime_list, is_scalar, is_structure
from anfray.frontend.values.types import dtype_of, object_type


def _is_numbers(b: Builder, value: Value) -> bool:
    """Whether it is a sequence that is no array, and that the compiler turns into one just as NumPy would."""
    if is_runtime_list(value) or is_structure(value, range):
        return True
    items = items_of(b, value)
    return items is not None and all(is_scalar(item) and (type(item) is not int or abs(item) < 2**63) for item in items)


def _choice(
    b: Builder, generator: Value, a: Value, size: Value = None, replace: Value = True, p: Value = None
) -> Value:
    if not _is_numbers(b, a) and not _is_numbers(b, p):
        raise NoRule
    if _is_numbers(b, p):
        p = as_array(b, p)
        if dtype_of(p) != np.float64:  # NumPy asks less of the sum of an array of float32 than of a list's.
            raise NoRule
    return b.call(get_attribute(b, generator, "choice"), as_array(b, a) if _is_numbers(b, a) else a, size, replace, p)


def _permutation(b: Builder, generator: Value, x: Value) -> Value:
    if not _is_numbers(b, x):
        raise NoRule
    return b.call(get_attribute(b, generator, "permutation"), as_array(b, x))


def _shuffle(b: Builder, generator: Value, x: Value) -> None:
    if isinstance(x, Ref) and x.cls is list:
        b.heap.make_growing([x.id])
    if not is_runtime_list(x) or not classes_in(b, object_type(x)) <= {tuple, str, type(None)}:
        raise NoRule  # Compiled code would move copies of records, and not the records.
    b.call(_shuffle_list, generator, x)


@polyfill()
def _shuffle_list(generator: Any, items: list[Any]) -> None:
    """`permutation` makes the same swaps as `shuffle`."""
    order, before = generator.permutation(len(items)), []
    for place in range(len(items)):
        before.append(items[place])
    for place in range(len(items)):
        items[place] = before[order[place]]


RULES: dict[str, Rule] = {"choice": _choice, "permutation": _permutation, "shuffle": _shuffle}

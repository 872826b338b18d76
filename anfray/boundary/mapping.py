"""What `af.vmap` means: a loop over one axis of the arguments, whose results are stacked.

`call_mapped` is that loop in Python. The front end compiles calls of it, and shares the walk over nested values.
"""

from __future__ import annotations

import copy
import functools
import operator
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from anfray.api.resident import Resident
from anfray.boundary.classes import is_plain_class

UNEQUAL_LENGTHS = "vmap got axes of different lengths to map over: {} and {}"
UNEQUAL_RESULTS = "vmap cannot stack results whose shapes differ: an axis has the lengths {} and {}"
UNEQUAL_FORMS = "vmap cannot stack results that differ in their structure or in their number of axes"
NOTHING_TO_MAP = "vmap needs at least one array to map over"
NO_FIRST_RESULT = "vmap over an empty axis cannot tell what shape these results would have"
NOT_ALL_ALIKE = "out_axes is None for a result that differs along the mapped axis"


class Branches(NamedTuple):
    """The parts of a tuple, a list, a dict or an object, or the axes for those."""

    keys: tuple[Hashable, ...] | None  # None for a tuple or a list.
    items: tuple[Any, ...]


AxisTree: TypeAlias = int | Branches | None


def _read_axes(axes: Any) -> AxisTree:
    if isinstance(axes, dict):
        return Branches(tuple(axes), tuple(map(_read_axes, axes.values())))
    if isinstance(axes, tuple | list):
        return Branches(None, tuple(map(_read_axes, axes)))
    if axes is not None and (isinstance(axes, bool) or not hasattr(axes, "__index__")):
        raise TypeError(f"in_axes and out_axes are made of ints and None, not of {type(axes).__name__}")
    return None if axes is None else operator.index(axes)


@dataclass(frozen=True, slots=True)
class Axes:
    inputs: AxisTree
    outputs: AxisTree

    @staticmethod
    @functools.cache
    def _one(inputs: AxisTree, outputs: AxisTree) -> Axes:
        return Axes(inputs, outputs)

    @staticmethod
    def read(in_axes: Any, out_axes: Any) -> Axes:
        """Equal ones are one object, as values that stand for themselves must be."""
        return Axes._one(_read_axes(in_axes), _read_axes(out_axes))


class Trees:
    """Walks nested values. The front end overrides the first two methods, for values of its own."""

    def branches(self, value: Any) -> Branches | None:
        if isinstance(value, tuple | list):
            return Branches(None, tuple(value))
        if not isinstance(value, dict):
            if isinstance(value, Resident) or not (is_plain_class(type(value)) and hasattr(value, "__dict__")):
                return None
            value = vars(value)
        return Branches(tuple(value), tuple(value.values()))

    def with_items(self, value: Any, keys: tuple[Hashable, ...] | None, items: tuple[Any, ...]) -> Any:
        if keys is None:
            return getattr(type(value), "_make", type(value))(items)
        new = copy.copy(value)
        (new if isinstance(new, dict) else vars(new)).update(dict(zip(keys, items, strict=True)))
        return new

    def map(self, value: Any, axes: AxisTree, action: Callable[[Any, Any], Any], inputs: bool = False) -> Any:
        """A copy with `action(leaf, axis)` for each leaf. Inputs that are not mapped stay the objects that they are."""
        if value is None or (inputs and axes is None):
            return value
        found = self.branches(value)
        if isinstance(axes, Branches):
            own = _axes_for(found, axes, "in_axes" if inputs else "out_axes")
        elif found is None:
            return action(value, axes)
        else:
            own = [axes] * len(found.items)
        assert found is not None
        items = tuple(self.map(item, axis, action, inputs) for item, axis in zip(found.items, own, strict=True))
        return self.with_items(value, found.keys, items)

    def leaves(self, value: Any) -> list[Any]:
        found = self.branches(value)
        if found is None:
            return [] if value is None else [value]
        return [leaf for item in found.items for leaf in self.leaves(item)]

    def outline(self, value: Any) -> Hashable:
        """Equal for values that nest alike."""
        found = self.branches(value)
        return value is None if found is None else (found.keys, *map(self.outline, found.items))


def _axes_for(value: Branches | None, axes: Branches, name: str) -> Sequence[AxisTree]:
    if value is not None and len(value.items) == len(axes.items):
        if axes.keys is None:
            return axes.items
        if value.keys is not None and set(value.keys) == set(axes.keys):
            return [axes.items[axes.keys.index(key)] for key in value.keys]
    entries = len(axes.items) if axes.keys is None else list(axes.keys)
    found = "a single value" if value is None else len(value.items) if value.keys is None else list(value.keys)
    raise ValueError(f"{name} does not fit: it has the entries {entries} where there are {found}")


def checked_axis(axis: int, ndim: int, name: str) -> int:
    if not -ndim <= axis < ndim:
        raise ValueError(f"{name} names axis {axis} of a value that has {ndim} {'axis' if ndim == 1 else 'axes'}")
    return axis % ndim


def call_mapped(function: Callable[..., Any], axes: Axes, /, *args: Any, **kwargs: Any) -> Any:
    trees, lengths = Trees(), []

    def leading(leaf: Any, axis: int) -> Any:
        array = np.asanyarray(leaf)
        array = np.moveaxis(array, checked_axis(axis, array.ndim, "in_axes"), 0)
        lengths.append(len(array))
        if lengths[0] != len(array):
            raise ValueError(UNEQUAL_LENGTHS.format(lengths[0], len(array)))
        return array

    in_axes = Branches(None, (axes.inputs, 0))
    moved = trees.map((args, kwargs), in_axes, leading, inputs=True)
    if not lengths or not lengths[0]:
        raise ValueError(NO_FIRST_RESULT if lengths else NOTHING_TO_MAP)
    first, rows = None, list[list[Any]]()
    for position in range(lengths[0]):
        own, keywords = trees.map(moved, in_axes, lambda array, axis: array[position], inputs=True)  # noqa: B023
        result = function(*own, **keywords)
        first = first if rows else result
        rows.append([np.array(leaf) for leaf in trees.leaves(result)])  # Copies, since a later call may write them.
        _check_alike(trees.outline(first) == trees.outline(result), rows[0], rows[-1])
    stacks = (np.stack(column) for column in zip(*rows, strict=True))
    return trees.map(first, axes.outputs, lambda leaf, axis: _along(next(stacks), axis))


def _check_alike(nest_alike: bool, first: list[Any], other: list[Any]) -> None:
    if not nest_alike or [leaf.ndim for leaf in first] != [leaf.ndim for leaf in other]:
        raise ValueError(UNEQUAL_FORMS)
    for ours, theirs in zip(first, other, strict=True):
        for lengths in zip(ours.shape, theirs.shape, strict=True):
            if lengths[0] != lengths[1]:
                raise ValueError(UNEQUAL_RESULTS.format(*lengths))


def _along(stack: Any, axis: int | None) -> Any:
    if axis is not None:
        return np.moveaxis(stack, 0, checked_axis(axis, stack.ndim, "out_axes"))
    if not np.all((stack == stack[0]) | ((stack != stack) & (stack[0] != stack[0]))):
        raise ValueError(NOT_ALL_ALIKE)
    return stack[0]


MAPPING_MAKERS: list[Callable[..., Any]] = []  # `af.vmap`, which the front end comes before and so cannot import.

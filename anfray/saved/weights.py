"""The values that a program has captured, to and from plain data and buffers."""

from __future__ import annotations

import math
import random
from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from anfray.api.resident import Resident
from anfray.boundary.checks import entry, integer, per_axis, require, row, tag_of, typed, unexpected
from anfray.boundary.classes import is_generator_class
from anfray.boundary.containers import FACTORIES
from anfray.runtime.arrays import Parameter, plain_array
from anfray.runtime.layout import dense_copy, overlapping, window_of
from anfray.saved import values
from anfray.saved.container import Buffer
from anfray.saved.reading import read_target
from anfray.saved.values import CONSTANTS, Constants

_ALIGNMENT = 16
_FACTORIES = {None: None} | {cls.__name__: cls for cls in FACTORIES}


class _Containers(Constants):
    """A weight may also be a container that no constant can be."""

    containers = (*Constants.containers, SimpleNamespace)

    def write_other(self, value: Any) -> Any:
        cls = type(value)
        if cls is set:
            return ["set", self.write(list(value))]
        if cls is deque:
            return ["deque", self.write(list(value)), value.maxlen]
        if cls is Counter:
            return ["Counter", self.write(dict(value))]
        if cls is defaultdict and value.default_factory in _FACTORIES.values():
            return ["defaultdict", self.write(dict(value)), getattr(value.default_factory, "__name__", None)]
        return super().write_other(value)

    def read(self, data: Any, depth: int = 0) -> Any:
        def inner(items: Any, cls: type) -> Any:
            require(tag_of(items) == "make", "a container has no items")  # So each level counts toward the depth.
            return typed(self.read(items, depth), cls)

        match data:
            case ["set", items]:
                try:
                    return set(inner(items, list))
                except TypeError:
                    raise unexpected(items, "the items of a set") from None
            case ["deque", items, limit]:
                return deque(inner(items, list), None if limit is None else integer(limit, 0))
            case ["Counter", entries]:
                return Counter(inner(entries, dict))
            case ["defaultdict", entries, str() | None as factory] if factory in _FACTORIES:
                return defaultdict(_FACTORIES[factory], inner(entries, dict))
        return super().read(data, depth)


_CONTAINERS = _Containers()


def write_weights(weights: Sequence[Any]) -> tuple[list[Any], list[Buffer]]:
    arrays = {number: plain_array(weight) for number, weight in enumerate(weights) if _is_array(weight)}
    groups = [group for group in overlapping({n: window_of(a) for n, a in arrays.items() if a.size}) if len(group) > 1]
    groups += ([number] for number in sorted(arrays.keys() - {number for group in groups for number in group}))
    buffers: list[Buffer] = []
    views: dict[int, Any] = {}
    for group in groups:
        buffer, places = _laid_out([arrays[number] for number in group])
        for number, (offset, strides) in zip(group, places, strict=True):
            array = arrays[number]
            views[number] = ["view", len(buffers), offset, array.dtype.name, list(array.shape), list(strides)]
        buffers.append(buffer)
    return [_write_weight(weight, views.get(number)) for number, weight in enumerate(weights)], buffers


def _is_array(weight: Any) -> bool:
    return isinstance(weight, np.ndarray | Resident) or hasattr(weight, "__cuda_array_interface__")


def _laid_out(arrays: list[Any]) -> tuple[Buffer, list[tuple[int, Sequence[int]]]]:
    """A buffer, and each array's offset and strides in it. Arrays that overlap still do, and gaps hold zeros."""
    if len(arrays) == 1:
        array = arrays[0] if arrays[0].flags.forc else dense_copy(arrays[0])
        return array.ravel("K").view(np.uint8), [(0, array.strides)]
    starts, ends = zip(*(window_of(array).span() for array in arrays), strict=True)
    start = min(starts) // _ALIGNMENT * _ALIGNMENT
    buffer = np.zeros(max(ends) - start, np.uint8)
    places = [(array.ctypes.data - start, array.strides) for array in arrays]
    for array, place in zip(arrays, places, strict=True):
        np.ndarray(array.shape, array.dtype, buffer.data, *place)[...] = array
    return buffer, places


def _write_weight(weight: Any, view: Any) -> Any:
    if isinstance(weight, Resident):
        name, device = (weight.name, weight._asked) if isinstance(weight, Parameter) else (None, weight._target)
        return ["parameter", view, None if name is None else str(name), device and [device.kind, device.index]]
    if view is not None:
        return view
    if weight is np.random.mtrand._rand:
        return ["global generator"]
    if weight is random.random.__self__:  # type: ignore[attr-defined]
        return ["global generator", "random"]
    if is_generator_class(type(weight)):
        return CONSTANTS.write_generator(weight)
    return _CONTAINERS.write(weight)


def read_weights(entries: Sequence[Any], buffers: Sequence[Buffer]) -> list[Any]:
    # Each Parameter is a copy, so without this a small file could fill the memory.
    copied = (_read_view(row(each, 4)[1], buffers) for each in entries if tag_of(each) == "parameter")
    require(sum(view.nbytes for view in copied) <= sum(map(len, buffers)), "its Parameters are larger than its buffers")
    return [_read_weight(each, buffers) for each in entries]


def _read_weight(data: Any, buffers: Sequence[Buffer]) -> Any:
    match data:
        case ["view", *_]:
            return _read_view(data, buffers)
        case ["parameter", view, str() | None as name, device]:
            return Parameter(_read_view(view, buffers), name, None if device is None else str(read_target(device)))
        case ["global generator"]:
            return np.random.mtrand._rand
        case ["global generator", "random"]:
            return random.random.__self__  # type: ignore[attr-defined]
        case ["generator", "numpy.random.Generator" | "numpy.random.RandomState" | "random.Random" as name, state]:
            return CONSTANTS.read_generator(name, state)
    return _CONTAINERS.read(data)


def _read_view(data: Any, buffers: Sequence[Buffer]) -> Any:
    match data:
        case ["view", number, offset, dtype, dims, steps]:
            buffer, dtype = entry(number, buffers), values.read_dtype(dtype)
            shape, strides = [integer(dim, 0) for dim in per_axis(dims)], list(map(integer, per_axis(steps)))
            require(len(shape) == len(strides), "a weight needs a stride for each axis")
            # NumPy's own test of these bounds can overflow.
            reaches = [(dim - 1) * stride for dim, stride in zip(shape, strides, strict=True)]
            low = integer(offset, 0, len(buffer) + 1) + sum(reach for reach in reaches if reach < 0)
            high = offset + sum(reach for reach in reaches if reach > 0) + dtype.itemsize
            require(0 in shape or (low >= 0 and high <= len(buffer)), "a weight lies outside its buffer")
            require(math.prod(filter(None, shape)) < 2**48, "a weight is too large")
            return np.ndarray(shape, dtype, buffer.data, offset, strides)
    raise unexpected(data, "a view of a buffer")

"""The geometry of arrays in memory: which overlap, and how a view of a copy maps back to the original."""

from __future__ import annotations

import bisect
import math
from collections.abc import Mapping, Sequence
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

import numpy as np

from anfray.ir.indices import inverse
from anfray.ir.types import type_of_layout
from anfray.vm.program import Padding

Array: TypeAlias = np.ndarray[Any, Any]
Key = TypeVar("Key")


class Window(NamedTuple):
    """An array's place in some memory. The offset and strides are in bytes."""

    dtype: str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def span(self) -> tuple[int, int]:
        """The first byte and the one past the last."""
        if 0 in self.shape:
            return self.offset, self.offset
        reaches = [stride * (dim - 1) for dim, stride in zip(self.shape, self.strides, strict=True)]
        low = self.offset + sum(reach for reach in reaches if reach < 0)
        return low, low + sum(map(abs, reaches)) + np.dtype(self.dtype).itemsize

    def counted_from(self, origin: int) -> Window:
        return self._replace(offset=self.offset - origin)

    def over(self, block: Array) -> Array:
        """This window on the memory of a dense array."""
        return np.ndarray(self.shape, self.dtype, block.ravel(order="K"), self.offset, self.strides)


def window_of(array: Any, address: int | None = None) -> Window:
    """Where an array lies, counted from address 0. NumPy's arrays know their own address."""
    if address is None:
        address = array.__array_interface__["data"][0]
    return Window(array.dtype.str, address, tuple(array.shape), tuple(array.strides))


def order_of(array: Any) -> tuple[int, ...]:
    """The axes from the slowest in memory to the fastest, for a window or an array of any device."""
    if len(array.shape) < 2 or (type(array) is np.ndarray and array.flags.c_contiguous):
        return tuple(range(len(array.shape)))
    return type_of_layout(np.dtype(array.dtype), array.shape, array.strides).order


def dense(array: Array, order: Sequence[int]) -> Array:
    """`array` itself if it has no gaps and its axes lie in `order`, else such a copy."""
    turned = array.transpose(order)
    return array if turned.flags.c_contiguous else turned.copy().transpose(inverse(order))


def dense_copy(array: Array) -> Array:
    order = order_of(array)
    return array.transpose(order).copy().transpose(inverse(order))


def dense_window(dtype: np.dtype[Any], shape: Sequence[int], order: Sequence[int]) -> Window:
    """The form of an array that need not exist."""
    faster = [order[list(order).index(axis) + 1 :] for axis in range(len(shape))]
    strides = (dtype.itemsize * math.prod(max(shape[axis], 1) for axis in axes) for axes in faster)
    return Window(dtype.str, 0, tuple(shape), tuple(strides))


def padded(shard: Array, padding: Padding, order: Sequence[int]) -> Array:
    """A copy, in the middle of a longer buffer."""
    shape = [padding.length if axis == padding.axis else dim for axis, dim in enumerate(shard.shape)]
    buffer = np.zeros([shape[axis] for axis in order], shard.dtype).transpose(inverse(order))
    buffer[padding.own] = shard
    return buffer


def checksum(array: Array) -> bytes:
    """Of its dtype, shape, axis order and elements."""
    import hashlib  # It loads OpenSSL.

    order = order_of(array)
    whole = hashlib.sha256(repr((array.dtype.str, array.shape, order)).encode())
    whole.update(np.ascontiguousarray(array.transpose(order)).reshape(-1).view("u1").data)
    return whole.digest()


def read_window(fields: Any) -> Window:
    """From a message, where tuples have become lists."""
    dtype, offset, shape, strides = fields
    return Window(dtype, offset, tuple(shape), tuple(strides))


def overlapping(windows: Mapping[int, Window]) -> list[list[int]]:
    """The keys, in groups whose spans overlap."""
    groups: list[list[int]] = []
    empty: list[list[int]] = []
    end = 0
    for (low, high), key in sorted((window.span(), key) for key, window in windows.items()):
        if low == high:
            empty.append([key])
        elif groups and low < end:
            groups[-1].append(key)
            end = max(end, high)
        else:
            groups.append([key])
            end = high
    return groups + empty


class AddressBook(Generic[Key]):
    """Tells in which of many windows an address lies."""

    def __init__(self, windows: Mapping[Key, Window]) -> None:
        self._entries: list[tuple[int, int, Key]] = []
        for key, (low, high) in sorted(((key, each.span()) for key, each in windows.items()), key=lambda x: x[1]):
            if low < high and (not self._entries or high > self._entries[-1][1]):
                self._entries.append((low, high, key))

    def find(self, address: int) -> tuple[Key, int] | None:
        """The window's key, and its first byte."""
        if not (count := bisect.bisect(self._entries, address, key=lambda entry: entry[0])):
            return None
        low, high, key = self._entries[count - 1]
        return (key, low) if address < high else None


def cover(windows: Sequence[Window]) -> Window:
    """One dense vector that holds all the windows, and keeps each aligned."""
    spans = [window.span() for window in windows]
    low, high = min(low for low, _ in spans), max(high for _, high in spans)
    size = max(np.dtype(window.dtype).itemsize for window in windows)
    steps = [step for window in windows for step in (window.offset - low, *window.strides)]
    if len({window.dtype for window in windows}) == 1 and not any(step % size for step in steps):
        return Window(windows[0].dtype, low, ((high - low) // size,), (size,))
    low -= low % size
    return Window("|u1", low, (high - low,), (1,))


class _Memory:
    def __init__(self, window: Window, owner: Any, writable: bool) -> None:
        self.owner = owner
        self.__array_interface__ = {
            "version": 3,
            "typestr": window.dtype,
            "data": (window.offset, not writable),
            "shape": window.shape,
            "strides": window.strides,
        }


def view_at(window: Window, owner: Any, writable: bool) -> Array:
    """The array at an address of this process, in memory that `owner` keeps alive."""
    return np.asarray(_Memory(window, owner, writable))


def rebase(view: Window, order: Sequence[int], original: Window) -> Window | None:
    """The elements of `original` that `view` shows of its dense copy in `order`. None if no strides reach them."""
    # Work in bytes, and join the axes that follow one another in the original as they do in the copy.
    axes = [(np.dtype(original.dtype).itemsize, 1)]
    for axis in reversed(order):
        dim, stride = original.shape[axis], original.strides[axis]
        if stride == axes[-1][0] * axes[-1][1]:
            axes[-1] = (axes[-1][0] * dim, axes[-1][1])
        elif dim != 1:
            axes.append((dim, stride))
    if len(axes) == 1:  # The original is dense too.
        return view.counted_from(-original.offset)
    dims, strides = (np.array(column[::-1]) for column in zip(*axes, strict=True))

    def index(offset: int) -> Array:
        return np.array(np.unravel_index(offset, tuple(dims)))

    first = index(view.offset)
    lengths = (*view.shape, np.dtype(view.dtype).itemsize)
    moves = [
        index(view.offset + step) - first if length > 1 else first * 0
        for length, step in zip(lengths, (*view.strides, 1), strict=True)
    ]
    reaches = np.array([move * (length - 1) for move, length in zip(moves, lengths, strict=True)])
    if (first + reaches.clip(max=0).sum(0) < 0).any() or (first + reaches.clip(min=0).sum(0) >= dims).any():
        return None
    *steps, byte = (int(move @ strides) for move in moves)
    if lengths[-1] > 1 and byte != 1:
        return None
    return Window(view.dtype, original.offset + int(first @ strides), view.shape, tuple(steps))

"""What the caller gets for a result that is a resident input, or a view of one.

For a DeviceArray, that is a copy of its own. A write to a Parameter's must land or raise: so it is the Parameter
itself, a view of its memory if this process has that, and otherwise a read-only copy.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from anfray.runtime.arrays import HeldArray, Holding, Parameter
from anfray.runtime.calls.transit import read_only
from anfray.runtime.layout import AddressBook, Array, window_of


class Viewed(NamedTuple):
    """The resident input that a result shows."""

    owner: HeldArray
    is_whole: bool
    is_copy: bool = True

    @property
    def needs_copying(self) -> bool:
        return not (self.is_copy or isinstance(self.owner, Parameter))

    def result(self, array: Array) -> Any:
        if not isinstance(self.owner, Parameter):
            return array
        if self.is_whole and array.flags.writeable:
            return self.owner
        return read_only(array) if self.is_copy else array


class ResidentsHere:
    """The resident inputs, or the copies that stand for them, that lie in this process's memory."""

    def __init__(self, inputs: Sequence[Any], items: Mapping[int, Any]) -> None:
        self._inputs, self._items = inputs, items

    @cached_property
    def _arrays(self) -> dict[int, Array]:
        items = {n: self._items[n] for n, value in enumerate(self._inputs) if isinstance(value, HeldArray)}
        arrays = {n: item.in_host_memory() if isinstance(item, Holding) else item for n, item in items.items()}
        return {number: array for number, array in arrays.items() if array is not None}

    @cached_property
    def _addresses(self) -> AddressBook[int]:
        return AddressBook({number: window_of(array) for number, array in self._arrays.items()})

    def under(self, array: Any) -> Viewed | None:
        if type(array) is not np.ndarray or not array.size or not self._arrays:
            return None
        if (found := self._addresses.find((window := window_of(array)).offset)) is None:
            return None
        owner, whole = self._inputs[found[0]], self._arrays[found[0]]
        own = owner._holding.in_host_memory()
        return Viewed(owner, window == window_of(whole), is_copy=own is None or not np.may_share_memory(own, whole))

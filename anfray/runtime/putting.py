"""`Runtime.put`: copying the arrays in a value to a device, or spreading them over several."""

from __future__ import annotations

from copy import copy
from typing import Any

import numpy as np

from anfray.api.resident import ResidentSparse, Split
from anfray.api.targets import Target
from anfray.boundary.structure import is_sparse_class, sparse_parts
from anfray.runtime.arrays import AtHome, DeviceArray, HeldArray, jit_disabled, plain_array
from anfray.runtime.calls.transit import is_cupy
from anfray.runtime.calls.transport import Transport
from anfray.runtime.layout import dense_copy
from anfray.runtime.ordering import BORROWS, uses_in
from anfray.runtime.spread_arrays import even_split, sparse_splits, spread_array


class Putting:
    """With an `axis`, arrays are spread over the devices. Without, there is one device."""

    def __init__(self, transport: Transport, devices: tuple[Target, ...], axis: int | None) -> None:
        self._transport, self._devices, self._axis = transport, devices, axis
        self._done: dict[int, Any] = {}

    def put(self, value: Any) -> Any:
        if isinstance(value, dict):
            mapping = copy(value)
            mapping.update({key: self.put(item) for key, item in value.items()})
            return mapping
        if isinstance(value, tuple | list):
            return getattr(type(value), "_make", type(value))(list(map(self.put, value)))
        cls = value._cls if isinstance(value, ResidentSparse) else type(value)
        parts = sparse_parts(value) if is_sparse_class(cls) else None
        if parts is None and not isinstance(value, np.ndarray | HeldArray) and not is_cupy(value):
            return value
        if id(value) not in self._done:
            self._done[id(value)] = self._array(value) if parts is None else self._sparse(cls, *parts)
        return self._done[id(value)]

    def _sparse(self, cls: type, data: Any, indices: Any, indptr: Any, shape: Any) -> Any:
        from anfray.runtime.sparse import DeviceSparse

        if self._axis is None:
            return DeviceSparse(cls, self.put(data), self.put(indices), self.put(indptr), shape)
        if self._axis != 0:
            raise ValueError("a sparse matrix is spread by the rows or columns that it stores, so leave out `axis`")
        splits = sparse_splits(np.asarray(indices), np.asarray(indptr), self._devices)
        data, indices, indptr = map(self._array, (data, indices, indptr), splits)
        return DeviceSparse(cls, data, indices, indptr, shape)

    def _array(self, value: Any, split: Split | None = None) -> DeviceArray:
        with BORROWS.turn(BORROWS.claim(uses_in(value, False))):
            array, target = plain_array(value), self._devices[0]
            for device in self._devices:
                self._transport.spec(device, None)
            if self._axis is not None and array.ndim:
                split = split or even_split(array.shape, self._devices, self._axis)
            if jit_disabled():  # Uncompiled code writes through views, which only this process's memory can give it.
                holding = AtHome(dense_copy(array))
                holding.split = split
                return DeviceArray(array, holding, None if split else target)
            if split is None:
                return DeviceArray(array, self._transport.hold(array, target), target)
            return spread_array(self._transport, array, split)

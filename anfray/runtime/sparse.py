"""Sparse matrices that stay on a device between calls, and how they behave in uncompiled code."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from anfray.api.resident import ResidentSparse
from anfray.boundary.structure import put_together

_CHANGING_METHODS = frozenset(("eliminate_zeros", "prune", "resize", "setdiag", "sort_indices", "sum_duplicates"))
_ARITHMETIC = ("matmul", "mul", "add", "sub", "truediv", "pow")
_OTHER_OPERATORS = ("neg", "abs", "eq", "ne", "lt", "le", "gt", "ge", "getitem")


class DeviceSparse(ResidentSparse):
    """A CSR or CSC matrix on a device, made by `Runtime.put`. A call uses it in place, and `fetch` gives a copy.

    `data`, `indices` and `indptr` are `DeviceArray`s. SciPy's other methods and operators work on a fetched copy, so
    those that would change the matrix raise.
    """

    __array_ufunc__ = None  # So that `x @ matrix` comes here.

    def __init__(self, cls: type, data: Any, indices: Any, indptr: Any, shape: tuple[int, ...]) -> None:
        vars(self).update(_cls=cls, data=data, indices=indices, indptr=indptr, _shape=shape)

    def fetch(self) -> Any:
        """A copy in this process, as SciPy's own class."""
        return put_together(self._cls, None, [*map(np.array, (self.data, self.indices, self.indptr)), self._shape])

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape

    @property
    def dtype(self) -> Any:
        return self.data.dtype

    @property
    def device(self) -> Any:
        return self.data.device

    @property
    def devices(self) -> Any:
        return self.data.devices

    def transpose(self) -> DeviceSparse:
        """It shares the arrays."""
        name = self._cls.__name__
        cls = getattr(sys.modules["scipy.sparse"], {"csr": "csc", "csc": "csr"}[name[:3]] + name[3:])
        return DeviceSparse(cls, self.data, self.indices, self.indptr, self._shape[::-1])

    T = property(transpose)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(self._cls, name):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        return self._cannot_change if name in _CHANGING_METHODS else getattr(self.fetch(), name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in vars(self) or vars(self)[name] is not value:  # `matrix.data *= 2` stores the same array.
            self._cannot_change()

    def _cannot_change(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError("a sparse matrix on a device can only be written through .data: fetch it, and put it again")

    def __imul__(self, factor: Any) -> Any:
        if not np.isscalar(factor):
            return NotImplemented
        self.data *= factor
        return self

    __setitem__ = __itruediv__ = _cannot_change

    def __bool__(self) -> bool:
        return bool(self.fetch())

    def __iter__(self) -> Any:
        return iter(self.fetch())

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError("a library cannot take a sparse matrix that is on a device: give it matrix.fetch()")

    def __repr__(self) -> str:
        return f"DeviceSparse({self._cls.__name__}, shape={self.shape}, dtype={self.dtype}, device={self.device!r})"


def _on_a_copy(function: Callable[..., Any], is_reflected: bool = False) -> Callable[..., Any]:
    def method(*operands: Any) -> Any:
        fetched = [each.fetch() if isinstance(each, DeviceSparse) else each for each in operands]
        return function(*(reversed(fetched) if is_reflected else fetched))

    return method


for _name in (*_ARITHMETIC, *_OTHER_OPERATORS):
    setattr(DeviceSparse, f"__{_name}__", _on_a_copy(getattr(operator, _name)))
for _name in _ARITHMETIC:
    setattr(DeviceSparse, f"__r{_name}__", _on_a_copy(getattr(operator, _name), is_reflected=True))

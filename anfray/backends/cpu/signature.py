"""Tables that tell the support library how Python values lie in slots of eight bytes.

An array's slots are its owner, its pointer, its dimensions and its strides. An object's is its owner. A scalar lies in
its slots as it would in an array.
"""

from __future__ import annotations

import array
from collections.abc import Sequence

import numpy as np

from anfray.ir.types import ArrayType, ScalarType, Type

WORD = 8
ARRAY, OBJECT, NUMPY_SCALAR, BOOL, INT, FLOAT, COMPLEX = range(7)
RUN_TIME = -1
EXACT_STRIDES = -1  # In place of a packing, and less than any.
WRITABLE = 0x400  # NumPy's flag.
_PYTHON_TAGS = {"b": BOOL, "i": INT, "f": FLOAT, "c": COMPLEX}


def slot_bytes(type_: Type) -> int:
    if isinstance(type_, ArrayType):
        return WORD * (2 + 2 * type_.ndim)
    return max(WORD, type_.dtype.itemsize) if isinstance(type_, ScalarType) else WORD


class Signature:
    """The table for a list of types, at `address` for as long as this object lives: a count, then the items."""

    def __init__(self, types: Sequence[Type]) -> None:
        self._words = array.array("q", [len(types), *(word for type_ in types for word in _item(type_))])
        self.address = self._words.buffer_info()[0]


def _item(type_: Type) -> list[int]:
    """The fields of support.boxing._Item."""
    if not isinstance(type_, ArrayType | ScalarType):
        return [OBJECT, WORD, 0, 0, 0, 0]
    dtype = np.dtype(type_.dtype.char)  # NumPy's own instance, which is never freed.
    if isinstance(type_, ScalarType):
        return [_PYTHON_TAGS[dtype.kind] if type_.python else NUMPY_SCALAR, slot_bytes(type_), id(dtype), 0, 0, 0]
    shape = [RUN_TIME if dim is None else dim for dim in type_.shape]
    flags = 0 if type_.writable is False else WRITABLE
    return [ARRAY, slot_bytes(type_), id(dtype), dtype.itemsize, flags, type_.ndim, *shape]

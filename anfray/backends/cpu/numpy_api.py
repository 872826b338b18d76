"""Finds the parts of NumPy's C interface that native code calls."""

from __future__ import annotations

import ctypes
import functools
import importlib

import numpy as np

from anfray.ir.types import DType

# Places in NumPy's table, which are fixed for all of NumPy 2.
_PLACES = {
    "PyArray_Type": 2,
    "PyArray_Scalar": 60,
    "PyArray_Pack": 65,
    "PyArray_NewFromDescr": 94,
    "PyArray_EquivTypes": 182,
    "PyArray_SetBaseObject": 282,
}
NAMES = (*_PLACES, "byte_dtype")
_GET_ARRAY_FUNCTIONS = 365
# Places in a PyArray_ArrFuncs, of `int sort(items, count, NULL)` and `int argsort(items, indices, count, NULL)`.
_SORTERS = {"sort": 33, "argsort": 36, "stable_argsort": 38}


def address(name: str) -> int:
    if name == "byte_dtype":
        return id(np.dtype(np.uint8))
    return _table_entry(_PLACES[name])


def sorter_symbol(kind: str, dtype: DType) -> str:
    return f"anfray.numpy.{kind}.{dtype.name}"


def sorter(symbol: str) -> int:
    """The address of NumPy's function, which needs no GIL, or else 0."""
    *_, kind, dtype = symbol.split(".")
    functions_of = ctypes.PYFUNCTYPE(ctypes.POINTER(ctypes.c_size_t), ctypes.py_object)
    return int(functions_of(_table_entry(_GET_ARRAY_FUNCTIONS))(np.dtype(dtype))[_SORTERS[kind]])


@functools.cache
def has_sorter(kind: str, dtype: DType) -> bool:
    address = sorter(sorter_symbol(kind, dtype))
    if not address or kind != "argsort":
        return bool(address)
    # A release may give `np.argsort` other code than this table's, which the order of ties would show.
    ties, order = (np.arange(600) ** 2 % 7).astype(dtype), np.arange(600)
    argsort = ctypes.PYFUNCTYPE(ctypes.c_int, *[ctypes.c_size_t] * 4)(address)
    return argsort(ties.ctypes.data, order.ctypes.data, len(ties), 0) == 0 and np.array_equal(order, ties.argsort())


def _table_entry(place: int) -> int:
    prototype = ctypes.PYFUNCTYPE(ctypes.POINTER(ctypes.c_void_p), ctypes.py_object, ctypes.c_char_p)
    capsule = importlib.import_module("numpy._core._multiarray_umath")._ARRAY_API
    return int(prototype(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, None)[place])

"""Finds the parts of NumPy's C interface that native code calls."""

from __future__ import annotations

import ctypes
import importlib

import numpy as np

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
_QUICKSORT = 33  # Its place in a PyArray_ArrFuncs.


def address(name: str) -> int:
    if name == "byte_dtype":
        return id(np.dtype(np.uint8))
    return _table_entry(_PLACES[name])


def sorter(symbol: str) -> int:
    """For a name that ends in a dtype's: NumPy's `int sort(items, count, NULL)`, which needs no GIL, or else 0."""
    functions_of = ctypes.PYFUNCTYPE(ctypes.POINTER(ctypes.c_size_t), ctypes.py_object)
    return int(functions_of(_table_entry(_GET_ARRAY_FUNCTIONS))(np.dtype(symbol.rpartition(".")[2]))[_QUICKSORT])


def _table_entry(place: int) -> int:
    prototype = ctypes.PYFUNCTYPE(ctypes.POINTER(ctypes.c_void_p), ctypes.py_object, ctypes.c_char_p)
    capsule = importlib.import_module("numpy._core._multiarray_umath")._ARRAY_API
    return int(prototype(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, None)[place])

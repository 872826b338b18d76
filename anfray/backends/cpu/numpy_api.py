"""Finds the parts of NumPy's C interface that the support library calls."""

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


def address(name: str) -> int:
    if name == "byte_dtype":
        return id(np.dtype(np.uint8))
    prototype = ctypes.PYFUNCTYPE(ctypes.POINTER(ctypes.c_void_p), ctypes.py_object, ctypes.c_char_p)
    capsule = importlib.import_module("numpy._core._multiarray_umath")._ARRAY_API
    return int(prototype(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, None)[_PLACES[name]])

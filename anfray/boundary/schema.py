"""Forms: descriptions whose leaves are types. Each is what the compiler knows of a run-time value."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from anfray.boundary.classes import is_named_tuple
from anfray.boundary.structure import Compound, Fixed, take_apart
from anfray.ir.types import DTYPES, SCALAR_TYPES, ArrayType, ObjectType, Packing, ScalarType, conform, type_of_array
from anfray.ops.python import fit_int

MAX_FORMS = 16  # Of the items of one list.
MAX_WORDS = 4  # Strings in a list of the caller's that are compiled in. Any others are run-time values.


# A run-time leaf of some type, always one value, or a structure.
Form: TypeAlias = ScalarType | ArrayType | ObjectType | Fixed | Compound


def of_any_size(array: ArrayType) -> ArrayType:
    """The form of an array in a list."""
    packing = Packing.STRIDED if array.ndim else Packing.DENSE
    return replace(array, shape=(None,) * array.ndim, packing=packing, repeated=())


class Formless(Exception):
    """A list holds something that a run-time list cannot."""


class ListSurvey:
    """What one of the caller's lists holds. Lists inside it have the form `ObjectType(list, depth)`."""

    def __init__(self, items: list[Any]) -> None:
        self.levels: list[frozenset[Form]] = []  # The forms of its items, of its lists' items, and so on.
        self.depths = {id(items): 0}  # Of every mutable container in it.
        self.arrays: list[Any] = []
        self._words: set[str | None] = set()
        self._has_lists = True
        while self._has_lists:
            self._deeper: list[Any] = []
            self._has_lists = False
            self.levels.append(self._forms(items))
            items = self._deeper

    def _forms(self, items: Iterable[Any]) -> frozenset[Form]:
        classes = set(map(type, items))
        if classes <= SCALAR_TYPES.keys():
            return frozenset(SCALAR_TYPES[cls] for cls in classes)
        forms = frozenset(map(self._form, items))
        if len(forms) > MAX_FORMS:
            raise Formless
        return forms

    def _form(self, item: Any) -> Form:
        cls, depth = type(item), len(self.levels) + 1
        if cls in SCALAR_TYPES:
            return SCALAR_TYPES[cls]
        if cls is str and item not in self._words and len(self._words) >= MAX_WORDS:
            return ObjectType(str)
        if item is None or cls is str:
            self._words.add(item)
            return Fixed(item)
        if cls is np.ndarray and item.dtype in DTYPES:
            self.arrays.append(item)
            return of_any_size(type_of_array(item))
        if cls is tuple or is_named_tuple(cls):
            return Compound(cls, None, tuple(map(self._form, item)))
        if cls not in (list, dict) or self.depths.setdefault(id(item), depth) != depth:
            raise Formless
        if cls is list:
            self._has_lists = True
            self._deeper += item
            return ObjectType(list, depth)
        if not all(type(key) is str and type(value) is not dict for key, value in item.items()):
            raise Formless
        return Compound(dict, tuple(item), tuple(map(self._form, item.values())))


def has_form(form: Form, value: Any, leaves: list[Any]) -> bool:
    """Whether `value` has this form. Its leaves are appended."""
    if isinstance(form, Fixed):
        return value is form.value or (type(value) is type(form.value) and bool(value == form.value))
    if isinstance(form, Compound):
        if type(value) is not form.cls:
            return False
        detail, items = take_apart(value)
        is_alike = (detail, len(items)) == (form.detail, len(form.items))
        return is_alike and all(map(has_form, form.items, items, [leaves] * len(items)))
    if isinstance(form, ArrayType):
        if type(value) is not np.ndarray or value.dtype != form.dtype or value.ndim != form.ndim:
            return False
        if any(dim not in (None, actual) for dim, actual in zip(form.shape, value.shape, strict=True)):
            return False
        if form.writable and not value.flags.writeable:
            return False
        value = conform(value, form)
    elif isinstance(form, ScalarType):
        found = SCALAR_TYPES.get(type(value))
        if found is None or found.cls is not form.cls:
            return False
        value = fit_int(value if type(value) is form.cls else form.cls(value))
    elif not isinstance(value, form.cls):
        return False
    leaves.append(value)
    return True

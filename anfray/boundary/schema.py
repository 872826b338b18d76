"""Forms: descriptions whose leaves are types. Each is what the compiler knows of a run-time value."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from anfray.boundary.containers import is_container
from anfray.boundary.structure import Compound, Fixed, take_apart
from anfray.ir.types import SCALAR_TYPES, ArrayType, ObjectType, Packing, ScalarType, conform

MAX_FORMS = 16  # Of the items of one container.


# A run-time leaf of some type, always one value, or a structure.
Form: TypeAlias = ScalarType | ArrayType | ObjectType | Fixed | Compound


def of_any_size(array: ArrayType) -> ArrayType:
    """The form of an array in a container."""
    packing = Packing.STRIDED if array.ndim else Packing.DENSE
    return replace(array, shape=(None,) * array.ndim, packing=packing, repeated=())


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
        value = value if type(value) is form.cls else form.cls(value)
    elif not (type(value) is form.cls if is_container(form) else isinstance(value, form.cls)):
        return False
    leaves.append(value)
    return True

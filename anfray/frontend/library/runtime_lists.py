"""Making lists, and making arrays of run-time lists."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from anfray.boundary.schema import MAX_FORMS, Form
from anfray.boundary.structure import Compound
from anfray.frontend.builder import Builder
from anfray.frontend.fallback.python_calls import call_python
from anfray.frontend.guesses import NoRule, Unconverted
from anfray.frontend.library import polyfills
from anfray.frontend.library.kinds import element_forms, type_at
from anfray.frontend.values.base import Value, structure
from anfray.frontend.values.types import object_type
from anfray.ir.terms import Handle, Term
from anfray.ir.types import ArrayType, DType, ObjectType, ScalarType, array_type


def new_list(b: Builder, items: tuple[Value, ...]) -> Any:
    """A list of fixed structure, unless those made at this place have been seen to grow."""
    return new_runtime_list(b, items) if b.site in b.guesses.kinds.by_site else b.heap.allocate(structure(list, items))


def new_runtime_list(b: Builder, items: tuple[Value, ...] = (), purpose: str = "") -> Any:
    """`purpose` tells a list of the compiler's own from others that are made at this place."""
    type_ = type_at(b, list, (b.site, purpose) if purpose else b.site)
    made = call_python(b, "list", list, [()], forms=[type_], aliases=True)
    for item in items:
        made.append(b, item)
    return made


def array_forms(b: Builder, form: Form, depth: int = 0) -> list[tuple[DType, int]]:
    """Each dtype and number of axes that NumPy may find in a value of this form."""
    if isinstance(form, ScalarType | ArrayType):
        return [(form.dtype, form.ndim)]
    found: dict[tuple[DType, int], None] = {}
    if isinstance(form, ObjectType) and form.cls is list and depth < MAX_FORMS:
        for dtype, count in (each for item in element_forms(b, form) for each in array_forms(b, item, depth + 1)):
            alike = [other for other, axes in found if axes == count + 1]
            found |= {(np.result_type(dtype, other), count + 1): None for other in (dtype, *alike)}
        return list(found | {(np.dtype("float64"), 1): None})
    if not isinstance(form, Compound) or not issubclass(form.cls, tuple) or not form.items:
        raise NoRule
    choices = itertools.product(*(array_forms(b, item, depth + 1) for item in form.items))
    return list(dict.fromkeys((np.result_type(*(dtype for dtype, _ in each)), each[0][1] + 1) for each in choices))


def to_array(b: Builder, owner: Handle, dtype: DType | None) -> Term:
    """`np.array(owner)`. Its type depends on which elements are there, and on whether there are any."""
    key = owner, str(dtype)
    if key in b.memo.converted:
        return b.memo.converted[key]
    found = array_forms(b, object_type(owner))
    forms = dict.fromkeys(array_type(each if dtype is None else dtype, [None] * count) for each, count in found)

    def convert() -> Any:
        # A gradient follows the rows only if they are all arrays, or none is.
        is_mixed = len({isinstance(form, ArrayType) for form in element_forms(b, object_type(owner))}) > 1
        rows = b.call(polyfills.as_arrays, owner) if b.gradients and is_mixed else owner
        return call_python(b, "np.array", np.array, [rows], {"dtype": dtype, "order": "C"}, forms=list(forms))

    if len(forms) > 1:
        raise Unconverted(key, convert)
    array: Term = convert()
    return array

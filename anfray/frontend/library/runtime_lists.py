"""The forms that the items of run-time lists may have, which are learnt as the lists are filled."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np

from anfray.api.errors import Refusal
from anfray.boundary.schema import MAX_FORMS, Form
from anfray.boundary.structure import Compound, Fixed, leaves_of
from anfray.frontend.builder import Builder
from anfray.frontend.fallback.python_calls import call_python
from anfray.frontend.flow.control import without_unions
from anfray.frontend.guesses import NoRule, Unconverted
from anfray.frontend.values.base import Value, kind_of, structure
from anfray.frontend.values.types import object_type
from anfray.ir.terms import Handle, Term
from anfray.ir.types import ArrayType, DType, ObjectType, ScalarType, array_type


def element_forms(b: Builder, type_: ObjectType) -> list[Form]:
    b.guesses.lists.read.add(type_.detail)
    return b.guesses.lists.forms[type_.detail]


def classes_in(b: Builder, type_: ObjectType) -> set[Any]:
    """Those of the structures and the constants that such a list may hold, at any depth."""
    classes, lists, pending = set(), {type_}, list(element_forms(b, type_))
    for form in pending:
        if isinstance(form, Compound):
            classes.add(form.cls)
            pending += form.items
        elif isinstance(form, Fixed):
            classes.add(type(form.value))
        elif isinstance(form, ObjectType) and form.cls is list and form not in lists:
            lists.add(form)
            pending += element_forms(b, form)
    return classes


def new_list(b: Builder, items: tuple[Value, ...]) -> Any:
    """A list of fixed structure, unless those made at this place have been seen to grow."""
    return new_runtime_list(b, items) if b.site in b.guesses.lists.by_site else b.heap.allocate(structure(list, items))


def new_runtime_list(b: Builder, items: tuple[Value, ...] = (), purpose: str = "") -> Value:
    """`purpose` tells a list of the compiler's own from others that are made at this place."""
    type_ = ObjectType(list, b.guesses.lists.kind((b.site, purpose) if purpose else b.site))
    for item in items:
        admit(b, type_, item)
    return call_python(b, "list", list, [items], forms=[type_], aliases=True)


def admit(b: Builder, type_: ObjectType, item: Value) -> None:
    """Make sure that lists of this type may hold `item`."""
    without_unions(b, [item], lambda: learn_forms(b, type_, [kind_of(b.narrow(item)).item_form(b)]))


def learn_forms(b: Builder, type_: ObjectType, forms: Iterable[Form]) -> None:
    lists = b.guesses.lists
    known = lists.forms[type_.detail]
    new = [form for form in dict.fromkeys(forms) if form not in known]
    if len(known) + len(new) > MAX_FORMS:
        raise Refusal("this list holds too many kinds of item", "keep items of one type and structure in it")
    known += new
    # A real list does not say which kind it is, so all that one list holds must be of one kind.
    inner = [leaf for form in known for leaf in leaves_of(form) if isinstance(leaf, ObjectType) and leaf.cls is list]
    if len(kinds := {leaf.detail for leaf in inner}) > 1:
        lists.alike.append(kinds)
    b.guesses.is_draft |= len(kinds) > 1 or (bool(new) and type_.detail in lists.read)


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
        return call_python(b, "np.array", np.array, [owner], {"dtype": dtype, "order": "C"}, forms=list(forms))

    if len(forms) > 1:
        raise Unconverted(key, convert)
    array: Term = convert()
    return array

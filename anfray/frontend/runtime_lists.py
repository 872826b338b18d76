"""Lists whose length only the run time knows. Each is a real Python list, worked on by calls to Python.

The forms that its elements may have are learnt by compiling again.
"""

from __future__ import annotations

import functools
from dataclasses import replace
from typing import Any

import numpy as np

from anfray.errors import Refusal
from anfray.frontend.builder import Builder
from anfray.frontend.control import without_unions
from anfray.frontend.hints import NoRule, Retry
from anfray.frontend.inputs import Unsupported
from anfray.frontend.library import Compound, Fixed, Form, call_method, call_python
from anfray.frontend.values import Ref, Struct, Value, class_name, type_of
from anfray.ir.nodes import Node
from anfray.ir.types import INT, SCALAR_TYPES, ArrayType, DType, ObjectType, Packing, ScalarType, array_type

MAX_FORMS = 16
NO_RESULT: list[Form] = [Fixed(None)]


def is_runtime_list(value: Value) -> bool:
    return isinstance(value, Node) and isinstance(value.type, ObjectType) and value.type.cls is list


def element_forms(b: Builder, type_: ObjectType) -> list[Form]:
    if isinstance(type_.detail, frozenset):  # A long list of the caller's.
        return sorted({SCALAR_TYPES[cls] for cls in type_.detail}, key=str)
    return list(b.hints.growing.values())[type_.detail]


def new_list(b: Builder, items: tuple[Value, ...]) -> Value:
    """A list of fixed structure, unless those made at this place have been seen to grow."""
    if b.site not in b.hints.growing:
        return b.allocate(Struct(list, items))
    type_ = ObjectType(list, list(b.hints.growing).index(b.site))
    for item in items:
        admit(b, type_, item)
    return call_python(b, "list", list, [items], forms=[type_], aliases=True)


def admit(b: Builder, type_: ObjectType, item: Value) -> None:
    """Make sure that lists of this type may hold `item`."""
    without_unions(b, [item], lambda: admit_forms(b, type_, [_form_of(b, item)]))


def admit_forms(b: Builder, type_: ObjectType, forms: list[Form]) -> None:
    known = element_forms(b, type_)
    new = [form for form in forms if form not in known]
    if len(known) + len(new) > MAX_FORMS:
        raise Refusal("this list holds too many kinds of item", "keep items of one type and structure in it")
    if new:
        check_own(type_)
        known += new
        raise Retry


def _form_of(b: Builder, value: Value) -> Form:
    value = b.narrow(value)
    type_ = type_of(value)
    if isinstance(type_, ArrayType):
        return replace(type_, shape=(None,) * type_.ndim, packing=Packing.STRIDED if type_.ndim else Packing.DENSE)
    if isinstance(type_, ScalarType | ObjectType):
        return type_
    if isinstance(value, Ref) and value.cls in (list, dict):
        b.freeze(value)
        value = b.contents(value)
    if type(value) is tuple:
        return Compound(tuple, None, tuple(_form_of(b, item) for item in value))
    if isinstance(value, Struct) and issubclass(value.cls, tuple | list | dict):
        return Compound(value.cls, value.detail, tuple(_form_of(b, item) for item in value.items))
    if isinstance(value, Struct | Ref | Unsupported):
        raise Refusal(
            f"a list that grows in a loop cannot hold a {class_name(value)} made at run time",
            "keep numbers, arrays, tuples or dicts of them in it",
        )
    return Fixed(value)


def check_own(type_: ObjectType) -> None:
    if isinstance(type_.detail, frozenset):
        raise Refusal("a long list of the caller's cannot be changed in compiled code", "pass an array instead")


def call(
    b: Builder,
    owner: Node,
    name: str,
    *args: Value,
    forms: list[Form],
    changes: bool = False,
    keywords: dict[str, Value] | None = None,
) -> Value:
    assert isinstance(owner.type, ObjectType)
    if changes:
        check_own(owner.type)
    return call_python(
        b,
        f"list.{name}",
        functools.partial(call_method, name),
        [owner, *args],
        keywords,
        forms=forms,
        writes=lambda node: changes and node is owner,
        aliases=True,
        copies=True,
    )


def length(b: Builder, owner: Node) -> Value:
    return call(b, owner, "__len__", forms=[INT])


def _array_form(form: Form) -> tuple[DType, int]:
    """The dtype and number of axes that NumPy would find in an element."""
    if isinstance(form, ScalarType | ArrayType):
        return form.dtype, form.ndim
    if not isinstance(form, Compound) or form.cls is dict or not form.items:
        raise NoRule
    dtypes, counts = zip(*map(_array_form, form.items), strict=True)
    return np.result_type(*dtypes), 1 + counts[0]


def to_array(b: Builder, owner: Node, dtype: DType | None) -> Value:
    """`np.array(owner)`. Its type depends on which elements are there, and on whether there are any."""
    assert isinstance(owner.type, ObjectType)
    found: dict[tuple[Any, int], None] = {}
    for element, count in map(_array_form, element_forms(b, owner.type)):
        found |= {(np.result_type(element, other), n): None for other, n in [(element, count), *found] if n == count}
    found[np.dtype("float64"), 0] = None
    forms = dict.fromkeys(array_type(each if dtype is None else dtype, [None] * (count + 1)) for each, count in found)
    return call_python(b, "np.array", np.array, [owner], {"dtype": dtype, "order": "C"}, forms=list(forms))

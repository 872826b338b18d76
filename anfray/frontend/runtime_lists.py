"""Lists whose length only the run time knows. Each is a real Python list, worked on by calls to Python.

The forms that its elements may have are learnt by compiling again.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable

import numpy as np

from anfray.api.errors import Refusal
from anfray.frontend.builder import Builder
from anfray.frontend.control import without_unions
from anfray.frontend.forms import MAX_FORMS, Compound, Fixed, Form, leaf_types, of_any_size
from anfray.frontend.hints import NoRule, Retry, Unconverted
from anfray.frontend.inputs import Unsupported, is_plain_class
from anfray.frontend.library import call_method, call_python
from anfray.frontend.values import Ref, Struct, Text, Value, class_name, class_of, is_tuple, type_of
from anfray.ir.nodes import Node
from anfray.ir.types import INT, ArrayType, DType, ObjectType, ScalarType, array_type

NO_RESULT: list[Form] = [Fixed(None)]


def element_forms(b: Builder, type_: ObjectType) -> list[Form]:
    return b.hints.lists.forms[type_.detail]


def new_list(b: Builder, items: tuple[Value, ...]) -> Value:
    """A list of fixed structure, unless those made at this place have been seen to grow."""
    return new_runtime_list(b, items) if b.site in b.hints.lists.by_site else b.allocate(Struct(list, items))


def new_runtime_list(b: Builder, items: tuple[Value, ...] = (), purpose: str = "") -> Value:
    """`purpose` tells a list of the compiler's own from others that are made at this place."""
    type_ = ObjectType(list, b.hints.lists.kind((b.site, purpose) if purpose else b.site))
    for item in items:
        admit(b, type_, item)
    return call_python(b, "list", list, [items], forms=[type_], aliases=True)


def admit(b: Builder, type_: ObjectType, item: Value) -> None:
    """Make sure that lists of this type may hold `item`."""
    without_unions(b, [item], lambda: admit_forms(b, type_, [_form_of(b, item)]))


def admit_forms(b: Builder, type_: ObjectType, forms: Iterable[Form]) -> None:
    if learn_forms(b, type_, forms):
        raise Retry


def learn_forms(b: Builder, type_: ObjectType, forms: Iterable[Form]) -> bool:
    """Whether any is new."""
    known = element_forms(b, type_)
    new = [form for form in forms if form not in known]
    if len(known) + len(new) > MAX_FORMS:
        raise Refusal("this list holds too many kinds of item", "keep items of one type and structure in it")
    known += new
    # A real list does not say which kind it is, so all that one list holds must be of one kind.
    inner = [leaf for form in known for leaf in leaf_types(form) if isinstance(leaf, ObjectType) and leaf.cls is list]
    if len(kinds := {leaf.detail for leaf in inner}) > 1:
        b.hints.lists.unite(kinds)
        raise Retry
    return bool(new)


def _form_of(b: Builder, value: Value) -> Form:
    value = b.narrow(value)
    type_ = type_of(value)
    if isinstance(type_, ArrayType):
        return of_any_size(type_)
    if isinstance(type_, ScalarType | ObjectType):
        return type_
    if isinstance(value, Struct) and value.cls is Text:
        return ObjectType(str)
    if isinstance(value, Ref) and value.cls is list:
        b.make_growing([value.id])
    if isinstance(value, Ref) and (value.cls is dict or is_plain_class(value.cls)):
        if value.id < 0:
            raise Refusal(
                f"a list that grows in a loop cannot hold a {class_name(value)} of the caller's",
                "put its index, or a copy of it, in the list",
            )
        b.freeze(value)
        contents = b.contents(value)
        return Compound(value.cls, contents.detail, tuple(_form_of(b, item) for item in contents.items))
    if is_tuple(value):
        items = value if type(value) is tuple else value.items
        return Compound(class_of(value), None, tuple(_form_of(b, item) for item in items))
    if isinstance(value, Struct | Ref | Unsupported):
        raise Refusal(
            f"a list that grows in a loop cannot hold a {class_name(value)} made at run time",
            "keep numbers, strings, arrays, and tuples, lists, dicts or objects of them in it",
        )
    return Fixed(value)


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


def _array_forms(b: Builder, form: Form, depth: int = 0) -> list[tuple[DType, int]]:
    """Each dtype and number of axes that NumPy may find in a value of this form."""
    if isinstance(form, ScalarType | ArrayType):
        return [(form.dtype, form.ndim)]
    found: dict[tuple[DType, int], None] = {}
    if isinstance(form, ObjectType) and form.cls is list and depth < MAX_FORMS:
        for dtype, count in (each for item in element_forms(b, form) for each in _array_forms(b, item, depth + 1)):
            alike = [other for other, axes in found if axes == count + 1]
            found |= {(np.result_type(dtype, other), count + 1): None for other in (dtype, *alike)}
        return list(found | {(np.dtype("float64"), 1): None})
    if not isinstance(form, Compound) or not issubclass(form.cls, tuple) or not form.items:
        raise NoRule
    choices = itertools.product(*(_array_forms(b, item, depth + 1) for item in form.items))
    return list(dict.fromkeys((np.result_type(*(dtype for dtype, _ in each)), each[0][1] + 1) for each in choices))


def to_array(b: Builder, owner: Node, dtype: DType | None) -> Value:
    """`np.array(owner)`. Its type depends on which elements are there, and on whether there are any."""
    assert isinstance(owner.type, ObjectType)
    key = owner, str(dtype)
    if key in b.tables.converted:
        return b.tables.converted[key]
    found = _array_forms(b, owner.type)
    forms = dict.fromkeys(array_type(each if dtype is None else dtype, [None] * count) for each, count in found)

    def convert() -> Value:
        return call_python(b, "np.array", np.array, [owner], {"dtype": dtype, "order": "C"}, forms=list(forms))

    if len(forms) > 1:
        raise Unconverted(key, convert)
    return convert()

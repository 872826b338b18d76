"""The forms that the items of run-time containers may have, which are learnt as the containers are filled."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable
from typing import Any

from anfray.api.errors import Refusal
from anfray.boundary.containers import CONTAINERS, containers_in, pairs_in
from anfray.boundary.schema import MAX_FORMS, Form
from anfray.boundary.structure import Compound, Fixed, leaves_of
from anfray.boundary.survey import MAX_ATTRIBUTES
from anfray.frontend.builder import Builder
from anfray.frontend.flow.control import without_unions
from anfray.frontend.values.base import Value, kind_of
from anfray.ir.types import Flavor, ObjectType, ScalarType


def type_at(b: Builder, cls: type, site: Hashable) -> ObjectType:
    """Of the containers that are made at a site. All the objects of one of the user's classes are of one kind."""
    return ObjectType(cls, b.guesses.kinds.kind(site if cls in CONTAINERS else (cls, "objects")))


def element_forms(b: Builder, type_: ObjectType) -> list[Form]:
    b.guesses.kinds.read.add(type_.detail)
    return b.guesses.kinds.forms[type_.detail]


def kinds_in(b: Builder, type_: ObjectType) -> list[ObjectType]:
    """Itself, and the containers that it may hold at any depth."""
    found = [type_]
    for each in found:
        found += (inner for inner in dict.fromkeys(containers_in(element_forms(b, each))) if inner not in found)
    return found


def classes_in(b: Builder, type_: ObjectType) -> set[Any]:
    """Those of the structures, the constants and the containers that such a container may hold, at any depth."""
    classes, pending = set(), [form for each in kinds_in(b, type_) for form in element_forms(b, each)]
    for form in pending:
        if isinstance(form, Compound):
            pending += form.items
        if isinstance(form, Fixed | Compound | ObjectType):
            classes.add(type(form.value) if isinstance(form, Fixed) else form.cls)
    return classes


def form_of(b: Builder, item: Value) -> Form:
    """Where paths have been parted so that no Union is left in it."""
    form = kind_of(b.narrow(item)).item_form(b)
    if any(isinstance(leaf, ScalarType) and leaf.flavor is Flavor.EITHER for leaf in leaves_of(form)):
        b.guesses.keep_apart()  # Python may see the container, and would find NumPy's number for its own.
    return form


def admit(b: Builder, type_: ObjectType, item: Value) -> None:
    """Make sure that containers of this type may hold `item`."""
    without_unions(b, [item], lambda: learn_forms(b, type_, [form_of(b, item)]))


def learn_forms(b: Builder, type_: ObjectType, forms: Iterable[Form]) -> None:
    kinds = b.guesses.kinds
    known = kinds.forms[type_.detail]
    new = [form for form in dict.fromkeys(forms) if form not in known]
    if len(known) + len(new) > (MAX_FORMS if type_.cls in CONTAINERS else MAX_ATTRIBUTES):
        problem = f"this {type_.cls.__name__} holds too many kinds of item"
        raise Refusal(problem, "keep items of one type and structure in it")
    known += new
    # A real container does not say which kind it is, so those of one class that one place holds must be of one kind.
    alike = [set(numbers) for numbers in by_place(type_.cls, known).values() if len(set(numbers)) > 1]
    kinds.alike += alike
    b.guesses.is_draft |= bool(alike) or (bool(new) and type_.detail in kinds.read)


def by_place(cls: type, forms: Iterable[Form]) -> dict[tuple[Any, type], list[int]]:
    """The kinds that a container holds directly, by their class and, in an object, their attribute."""
    inner = defaultdict(list)
    for place, form in [(None, form) for form in forms] if cls in CONTAINERS else pairs_in(forms):
        for each in containers_in([form]):
            inner[place, each.cls].append(each.detail)
    return inner

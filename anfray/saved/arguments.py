"""Matching what a saved program is given with what it was compiled for."""

from __future__ import annotations

import inspect
import keyword
from collections.abc import Sequence
from dataclasses import replace
from types import SimpleNamespace
from typing import Any, NoReturn, cast

from anfray.api.errors import Refusal
from anfray.boundary.containers import is_container
from anfray.boundary.schema import Form
from anfray.boundary.structure import (
    SPARSE_PARTS,
    Compound,
    Fixed,
    fingerprint,
    is_mutable,
    is_sparse_class,
    with_leaves,
)
from anfray.frontend.builder import Args, Builder, Kwargs
from anfray.frontend.constants import require_known
from anfray.frontend.guesses import Retry
from anfray.frontend.library import kinds
from anfray.frontend.values.base import Ref, Structure, Value, refuse_unsupported, structure
from anfray.frontend.values.queries import is_array, is_known, is_scalar
from anfray.frontend.values.sets import as_runtime_set
from anfray.frontend.values.types import array_type_of, class_name, class_of, type_of
from anfray.ir.terms import Handle, Term
from anfray.ir.types import ArrayType, Flavor, ObjectType, Packing, ScalarType, array_type, covers
from anfray.saved.model import Stored


def signature_of(stored: Stored) -> inspect.Signature:
    kinds = inspect.Parameter
    shown, others = [], []
    names = [each.name for each in stored.parameters]
    for position, each in enumerate(stored.parameters):
        is_plain = each.name.isidentifier() and not keyword.iskeyword(each.name) and names.count(each.name) == 1
        if not each.by_keyword:
            shown.append(kinds(each.name if is_plain else _unused(f"arg{position}", names), kinds.POSITIONAL_ONLY))
        elif is_plain:
            shown.append(kinds(each.name, kinds.POSITIONAL_OR_KEYWORD if each.by_position else kinds.KEYWORD_ONLY))
        else:
            others = [kinds(_unused("others", names), kinds.VAR_KEYWORD)]
    return inspect.Signature([*shown, *others])


def _unused(name: str, names: Sequence[str]) -> str:
    return _unused(f"{name}_", names) if name in names else name


def _describe(form: Any) -> str:
    if isinstance(form, ArrayType):
        return f"an array of {form.dtype} with shape ({', '.join('any' if d is None else str(d) for d in form.shape)})"
    if isinstance(form, Compound) and is_sparse_class(form.cls):
        return f"a {form.cls.__name__}"
    if isinstance(form, Compound):
        keys = f"the keys {list(form.detail)}" if form.detail is not None else f"{len(form.items)} items"
        return f"a {form.cls.__name__} with {keys}"
    return f"{form.value!r:.80}" if isinstance(form, Fixed) else f"of type {form}"


class Matching:
    """Gives the values that the program's first graph takes. A mismatch becomes the call's TypeError."""

    def __init__(self, b: Builder, stored: Stored) -> None:
        self.b, self.stored, self.site = b, stored, b.site
        self.leaves: list[Value] = []
        self.containers: list[Ref] = []
        self.lie_alike = True  # Whether all the matrices have their examples' order of axes, and no gaps.
        self.list_kinds: dict[int, int] = {}  # From those of the file to those of this compilation.

    def reject(self, problem: str) -> NoReturn:
        self.b.fail(TypeError(f"{self.stored.location.function}() {problem}"))

    def bind(self, args: Args, kwargs: Kwargs) -> None:
        parameters, left = self.stored.parameters, dict(kwargs)
        takes = f"was compiled to take {signature_of(self.stored)}"
        if len(args) > sum(each.by_position for each in parameters):
            self.reject(f"{takes}, but was given {len(args)} positional arguments")
        given = list(args)
        for each in parameters[len(args) :]:
            if not each.by_keyword or each.name not in left:
                self.reject(f"{takes}, and {repr(each.name) if each.name else 'an argument'} is missing")
            given.append(left.pop(each.name))
        for name in left:
            is_taken = any(each.by_keyword and each.name == name for each in parameters)
            self.reject(f"{takes}, but was given {name!r}{' twice' if is_taken else ''}")
        for position, (each, value) in enumerate(zip(parameters, given, strict=True)):
            self.match(each.form, value, each.name or f"argument {position + 1}")

    def assume_arguments(self) -> None:
        """Instead of `bind`: new inputs of the program that is being compiled."""

        def assumed(form: Form) -> Value:
            if isinstance(form, Compound):
                contents = structure(form.cls, tuple(map(assumed, form.items)), form.detail)
                if is_mutable(form.cls):
                    return self.b.heap.allocate(contents)
                return contents.items if form.cls is tuple else contents
            if isinstance(form, Fixed):
                return form.value
            type_ = replace(form, writable=True) if isinstance(form, ArrayType) else form
            return self.b.term(self.b.root.add_parameter(type_))

        for each in self.stored.parameters:
            self.match(each.form, assumed(self.form(each.form)), each.name)

    def match(self, form: Form, value: Value, place: str) -> None:
        b = self.b
        value = b.narrow(value)
        refuse_unsupported(value)
        type_ = type_of(value)
        if isinstance(type_, ScalarType) and type_.flavor is Flavor.EITHER and not b.guesses.is_apart:
            b.guesses.keep_apart()
        if isinstance(form, Compound):
            fits = self.match_items(form, value, place)
        elif isinstance(form, Fixed):
            if is_scalar(value) and type_of(form.value) == type_:
                value = require_known(b, value, place)
            fits = is_known(value) and fingerprint(value) == fingerprint(form.value)
        else:
            if isinstance(form, ArrayType):
                fits = is_array(value) and self.match_array(form, value, array_type_of(value), place)
            elif is_container(form):
                fits = class_of(value) is form.cls and self.match_container(form, value, place)
            else:
                fits = type_ is not None and not isinstance(type_, ArrayType) and class_of(value) is form.cls
            self.leaves.append(value)
        if not fits:
            self.reject(f"was compiled for {place} to be {_describe(form)}, but it is {self.found(value)}")

    def found(self, value: Value) -> str:
        contents = self.b.heap.contents(value) if isinstance(value, Ref) else value
        if type(contents) is tuple:
            contents = structure(tuple, contents)
        if isinstance(contents, Structure) and contents.cls in (tuple, list, dict, SimpleNamespace):
            return _describe(Compound(contents.cls, contents.detail, contents.items))
        if isinstance(value, Handle):
            return _describe(value.node.type)
        return _describe(Fixed(value)) if is_known(value) else f"of type {class_name(value)}"

    def match_items(self, form: Compound, value: Value, place: str) -> bool:
        if isinstance(value, Ref):
            self.containers.append(value)
            value = self.b.heap.contents(value)
        contents = structure(tuple, value) if type(value) is tuple else value
        if not isinstance(contents, Structure) or (contents.cls, len(contents.items)) != (form.cls, len(form.items)):
            return False
        if fingerprint(contents.detail or ()) != fingerprint(form.detail or ()):
            return False
        has_attributes = form.cls is SimpleNamespace or is_sparse_class(form.cls)
        keys = SPARSE_PARTS if is_sparse_class(form.cls) else form.detail or range(len(form.items))
        for key, inner, item in zip(keys, form.items, contents.items, strict=True):
            self.match(inner, item, f"{place}.{key}" if has_attributes else f"{place}[{key!r}]")
        return True

    def match_array(self, form: ArrayType, array: Term, given: ArrayType, place: str) -> bool:
        if (given.dtype, given.ndim) != (form.dtype, form.ndim):
            return False
        for axis, (wanted, found) in enumerate(zip(form.shape, given.shape, strict=True)):
            if wanted is not None and found is None:
                message = f"the saved program was compiled for axis {axis} of an argument to have size {wanted}"
                size = array.dim(axis)
                self.b.check(size == wanted, TypeError, message + ", not {}", size)
            elif wanted not in (None, found):
                return False
        # Whether a write through `ravel` or `ascontiguousarray` reaches the array was decided for the layout compiled.
        in_order = given.size == 0 or array_type(given.dtype, given.shape, form.order).order == given.order
        is_alike = in_order and covers(replace(form, shape=(None,) * form.ndim), given)
        self.lie_alike &= form.ndim < 2 or (in_order and given.packing is Packing.DENSE)
        if not is_alike and (form.writable or not self.stored.any_layout):
            if self.b.takes_any_size():
                # It is compiled again for the sizes at hand, where an axis of length 1 fits any order.
                raise Refusal(f"the layout of {place} depends on its sizes", "compile the program for this layout")
            cause = f"may write {place}" if form.writable else "depends on how arrays lie in memory"
            layout = "without gaps and " * (form.packing is Packing.DENSE) + f"with its axes in the order {form.order}"
            self.reject(
                f"{cause}, so {place} must lie in memory like the array that it was compiled for: {layout}."
                " Pass such a copy, or compile it for this layout"
            )
        return True

    def match_container(self, form: ObjectType, value: Value, place: str) -> bool:
        if isinstance(value, Ref):
            self.b.heap.make_growing([value.id])
        if form.cls is set:
            value = as_runtime_set(self.b, value)
        if not is_container(given := type_of(value)):
            return False
        self.match_kind(form.detail, given, place)
        return True

    def match_kind(self, kind: int, given: ObjectType, place: str) -> None:
        b = self.b
        if kind in self.list_kinds:
            if self.list_kinds[kind] != given.detail:
                b.guesses.kinds.alike.append({self.list_kinds[kind], given.detail})
                raise Retry
            return
        self.list_kinds[kind] = given.detail
        held = kinds.element_forms(b, given)
        inside = kinds.by_place(given.cls, held)
        for where, (inner, *_) in kinds.by_place(given.cls, self.stored.lists[kind]).items():
            if where in inside:
                self.match_kind(inner, ObjectType(where[1], inside[where][0]), place)
        allowed = list(map(self.form, self.stored.lists[kind]))
        for form in held:
            if form not in allowed:
                self.reject(f"was not compiled for {place} to hold an item that is {_describe(form)}")
        kinds.learn_forms(b, given, allowed)

    def form(self, form: Form) -> Form:
        """A form of the file, with the kinds of container that this compilation has."""
        if isinstance(form, Compound):
            return cast(Form, with_leaves(form, self.form))
        if not is_container(form):
            return form
        if form.detail not in self.list_kinds:
            type_ = kinds.type_at(self.b, form.cls, (self.site, "saved", form.detail))
            self.list_kinds[form.detail] = type_.detail
            kinds.learn_forms(self.b, type_, map(self.form, self.stored.lists[form.detail]))
        return ObjectType(form.cls, self.list_kinds[form.detail])

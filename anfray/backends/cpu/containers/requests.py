"""Recognising the library calls that work on run-time containers."""

from __future__ import annotations

import operator
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from anfray.backends.cpu.codegen.emitter import LlvmFunction, LlvmValue
from anfray.backends.cpu.natives.step import Parts, part_types
from anfray.boundary.callbacks import PythonCall, order_of
from anfray.boundary.containers import ABSENT, family_of, is_container, new_object
from anfray.boundary.reconstruct import FromValues, Reconstruction, Shared
from anfray.boundary.schema import Form, of_any_size
from anfray.boundary.structure import Compound, Fixed, is_mutable, with_leaves
from anfray.ir.types import INT, SCALAR_TYPES, ArrayType, ObjectType, ScalarType, Type
from anfray.kernels.loop_ir import is_own_word
from anfray.vm.sunk import Step

_FUNCTIONS: dict[Any, str] = {np.array: "array", operator.is_: "is", order_of: "order"}
_FUNCTIONS |= dict.fromkeys((list, deque, dict, defaultdict, Counter, set, new_object), "new")


class Request(NamedTuple):
    name: str  # Of the method. Or "new", "array", "order" or "is".
    subject: ObjectType
    args: tuple[Reconstruction, ...]  # After the subject.
    keywords: dict[str, Reconstruction]
    types: Sequence[Type]  # Of the step's arguments.
    forms: tuple[Form, ...]  # Of the result.

    def form_of(self, item: Reconstruction) -> Form | None:
        """None if only Python can make it."""
        match item:
            case FromValues(position):
                type_: Any = self.types[position]
                return of_any_size(type_) if isinstance(type_, ArrayType) else normal_form(type_)
            case Fixed(value):
                is_number = type(value) in SCALAR_TYPES and (type(value) is not int or is_own_word(value))
                return SCALAR_TYPES[type(value)] if is_number else None if type(value) is int else item
            case Shared(_, Compound() as contents) if contents.cls is not list:
                return self.form_of(contents)
            case Compound(cls, _, items) if issubclass(cls, tuple) or is_mutable(cls):
                forms = list(map(self.form_of, items))
                return None if None in forms else item.with_items(forms)
        return None

    def is_like(self, takes: str, gives: Form | None) -> bool:
        """`takes` has a letter for each argument. `gives` is the form of the result, or None for any."""
        tests: dict[str, Callable[[int], object]] = {
            "i": lambda at: self.form_of(self.args[at]) == INT,
            "s": self.slice_at,
            "r": lambda at: (bounds := self.slice_at(at)) and bounds[2] == Fixed(None),  # A run of items.
            "c": self.container_at,
            "v": lambda at: self.form_of(self.args[at]) is not None,
            "n": lambda at: isinstance(name := self.args[at], Fixed) and type(name.value) is str,
            "a": lambda at: self.args[at] == Fixed(ABSENT),
            "x": lambda at: True,
        }
        fits = len(takes) == len(self.args) and all(tests[letter](at) for at, letter in enumerate(takes))
        return fits and not self.keywords and (gives is None or self.forms == (gives,))

    def slice_at(self, position: int) -> tuple[Reconstruction, ...] | None:
        """The bounds, if that argument is a slice of ints."""
        given = self.args[position] if position < len(self.args) else None
        if not isinstance(given, Compound) or given.cls is not slice:
            return None
        return given.items if all(self.form_of(bound) in (INT, Fixed(None)) for bound in given.items) else None

    def container_at(self, position: int) -> ObjectType | None:
        form = self.form_of(self.args[position]) if position < len(self.args) else None
        return form if is_container(form) else None


def normal_form(form: Form) -> Form:
    """Only the front end tells a scalar that may be Python's from NumPy's."""
    normal: Form = with_leaves(form, lambda leaf: SCALAR_TYPES[leaf.cls] if isinstance(leaf, ScalarType) else leaf)
    return normal


def request_of(step: Step) -> Request | None:
    if not isinstance(call := step.attrs.get("call"), PythonCall) or call.listed:
        return None
    (args, keywords), types = call.split_arguments(), [arg.type for arg in step.args]
    family, _, name = call.name.rpartition(".")
    function = next((own for each, own in _FUNCTIONS.items() if each is call.function), None)
    if function == "new":
        cls, args = (
            (getattr(args[0], "value", None), ()) if call.function is new_object and args else (call.function, args)
        )
        made = call.forms[0] if len(call.forms) == 1 else None
        return (
            Request(function, made, args, keywords, types, call.forms)
            if is_container(made) and made.cls is cls
            else None
        )
    if not args or type(args[0]) is not FromValues or args[0].position or not is_container(subject := types[0]):
        return None
    if function is None and family != family_of(subject.cls):
        return None
    return Request(function or name, subject, args[1:], keywords, types, call.forms)


def leaves_in(f: LlvmFunction, item: Reconstruction, values: Sequence[Parts]) -> list[Parts]:
    """One for each leaf of the item's form."""
    match item:
        case FromValues(position):
            return [values[position]]
        case Shared(_, contents):
            return leaves_in(f, contents, values)
        case Compound(_, _, items):
            return [leaf for part in items for leaf in leaves_in(f, part, values)]
        case Fixed(value) if type(value) in SCALAR_TYPES:
            type_ = SCALAR_TYPES[type(value)]
            numbers = [value.view("u2")] if type(value) is np.float16 else [value.real, value.imag]
            return [Parts(type_, tuple(map(f.const, part_types(type_), numbers)))]
    return []


def int_in(f: LlvmFunction, item: Reconstruction, values: Sequence[Parts]) -> LlvmValue:
    return leaves_in(f, item, values)[0].value

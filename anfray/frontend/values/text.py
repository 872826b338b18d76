"""Strings with run-time parts. They stay as their ingredients until the caller's process prints or raises them."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from typing import Any

from anfray.api.errors import Refusal
from anfray.boundary.reconstruct import Invoke, Reconstruction
from anfray.boundary.schema import Form
from anfray.boundary.structure import Text, with_keywords
from anfray.frontend.builder import Builder
from anfray.frontend.fallback.python_calls import call_python
from anfray.frontend.flow.control import cases
from anfray.frontend.reconstruct import Reconstructor
from anfray.frontend.values.base import Kind, Precedence, Ref, Structure, Union, Value, kind_of_class, structure
from anfray.frontend.values.operators import Operator
from anfray.frontend.values.queries import is_array, is_plain_data, is_runtime_list, is_scalar
from anfray.frontend.values.types import class_of, flavor, object_type, scalar_type
from anfray.ir.terms import Int, Term
from anfray.ir.types import BOOL, Flavor, ObjectType


class AnyString(Kind):
    precedence = Precedence.CONTAINER

    def contains(self, b: Builder, item: Value) -> Value:
        raise Refusal("searching a string that is made at run time is not supported", "test a number or a flag")

    def operate(self, b: Builder, op: Operator, operands: Sequence[Value]) -> Value:
        are_strings = [class_of(x) is str for x in operands]
        if op.is_comparison and all(are_strings):
            return call_python(b, f"str.__{op.name}__", op.function, operands, forms=[BOOL])
        makes_text = {"%": are_strings[0], "+": all(are_strings), "*": any(map(is_scalar, operands))}
        return text(b, op.function, *operands) if makes_text.get(op.symbol) else super().operate(b, op, operands)


@kind_of_class(Text)
class TextValue(AnyString, Structure):
    """Items: the function that makes it, then its arguments. Detail: the keywords of the last ones."""

    @property
    def python_class(self) -> Any:
        return str

    def truth(self, b: Builder) -> Int:
        raise Refusal("the truth of this str is not supported", "test a number or a flag")

    def describe(self, to: Reconstructor) -> Reconstruction:
        return Invoke(to.describe(self.items[0]), tuple(map(to.describe, self.items[1:])), self.detail)

    def item_form(self, b: Builder) -> Form:
        return ObjectType(str)


def text(b: Builder, function: Callable[..., str], /, *args: Value, **kwargs: Value) -> Value:
    """The string that `function` would make of the arguments as they are now."""
    values = (*args, *kwargs.values())
    if is_plain_data(values):
        return b.evaluate(function, *args, **kwargs)
    if is_plain_data(examples := _example(values)):  # A format that does not fit fails even if it is never shown.
        b.evaluate(with_keywords, function, tuple(kwargs), examples)
    return structure(Text, (function, *snapshot(b, values)), tuple(kwargs))


def _example(value: Value) -> Any:
    """With a number of its type for each run-time scalar."""
    if type(value) is tuple:
        return tuple(map(_example, value))
    is_variable = isinstance(value, Term) and is_scalar(value) and flavor(value) is not Flavor.EITHER
    return scalar_type(value).cls(1) if is_variable else value


def snapshot(b: Builder, value: Value) -> Any:
    """A copy that later writes do not change."""
    value = b.narrow(value)
    if isinstance(value, Ref):
        return snapshot(b, b.heap.contents(value))
    if isinstance(value, Union):
        return cases(b, value, lambda option: snapshot(b, option))
    if type(value) is tuple:
        return tuple(snapshot(b, item) for item in value)
    if isinstance(value, Structure) and value.cls is not Text:
        return value.with_parts(snapshot(b, value.items))
    if is_runtime_list(value):
        return call_python(b, "deepcopy", copy.deepcopy, [value], forms=[object_type(value)])
    if is_array(value):
        with b.placed(None):
            return value.copy()
    return value

"""Python's protocols for attributes, subscripts, truth and iteration. Each parts Unions, then asks the value's kind."""

from __future__ import annotations

import operator
from collections.abc import Callable
from enum import Enum
from types import ModuleType
from typing import Any

from anfray.api.errors import Refusal
from anfray.boundary.classes import may_pose
from anfray.boundary.structure import MISSING
from anfray.frontend.builder import Builder
from anfray.frontend.flow.control import cases, each
from anfray.frontend.library.registry import rule
from anfray.frontend.values.base import Kind, Ref, Structure, Union, Value, kind_of, refuse_unsupported
from anfray.frontend.values.queries import is_plain_data
from anfray.frontend.values.types import class_name, class_of
from anfray.ir.terms import Int


def usable(value: Value) -> Kind:
    refuse_unsupported(value)
    return kind_of(value)


def with_contents(b: Builder, owner: Value, action: Callable[[Any], Value]) -> Any:
    return each(b, [b.heap.contents(owner) if isinstance(owner, Ref) else owner], action)


def special_method(b: Builder, value: Value, name: str) -> Value:
    return kind_of(value).special_method(b, name)


def get_attribute(b: Builder, owner: Value, name: str, default: Value = MISSING) -> Any:
    def lookup(owner: Value) -> Value:
        known = len(b.actions)
        try:
            is_its_class = name == "__class__" and not may_pose(class_of(owner))
            found = b.call(type, owner) if is_its_class else usable(owner).attribute(b, name)
        finally:
            if default is not MISSING and any(map(_may_be_attribute_error, b.actions[known:])):
                raise Refusal(f"the property {name} may raise AttributeError, which cannot be caught", "test a flag")
        if found is MISSING and default is MISSING:
            what = f"module '{owner.__name__}'" if isinstance(owner, ModuleType) else f"'{class_name(owner)}' object"
            b.fail(AttributeError(f"{what} has no attribute '{name}'"))
        return default if found is MISSING else found

    return each(b, [owner], lookup)


def _may_be_attribute_error(action: Any) -> bool:
    cls = getattr(action, "cls", type(action))
    return issubclass(cls, AttributeError)


def set_attribute(b: Builder, owner: Value, name: str, value: Value) -> None:
    each(b, [owner], lambda owner: kind_of(owner).set_attribute(b, name, value))


@rule(operator.getitem)
def get_item(b: Builder, owner: Value, index: Value) -> Any:
    def get(owner: Value, index: Value) -> Value:
        refuse_unsupported(owner, index)
        getter = special_method(b, owner, "__getitem__")
        return kind_of(owner).get_item(b, index) if getter is MISSING else b.call(getter, index)

    return each(b, (owner, index), get)


@rule(operator.setitem)
def set_item(b: Builder, owner: Value, index: Value, value: Value) -> None:
    def store(owner: Value, index: Value) -> None:
        refuse_unsupported(owner, index)
        if (setter := special_method(b, owner, "__setitem__")) is MISSING:
            kind_of(owner).set_item(b, index, value)
        else:
            b.call(setter, index, value)

    each(b, (owner, index), store)


def truth(b: Builder, value: Value) -> Int:
    """`bool(value)`."""

    def test(value: Value) -> Int:
        if (method := usable(value).special_method(b, "__bool__")) is not MISSING:
            return truth(b, result_of(b, method, "__bool__", bool))
        return bool(value) if is_plain_data(value) and not isinstance(value, Enum) else kind_of(value).truth(b)

    found: Int = each(b, [value], test)
    return found


def result_of(b: Builder, method: Value, name: str, cls: type, *args: Value) -> Value:
    """The result of a conversion method, which Python wants to be of one class."""
    result = b.call(method, *args)
    b.check(b.call(isinstance, result, cls), TypeError, f"{name} should return {cls.__name__}")
    return result


# Everything that can be looped over is seen as a length, and an element at each position.


def opened(b: Builder, value: Value) -> Value:
    return each(b, [value], lambda option: usable(option).open(b))


def _ask_source(b: Builder, source: Value, question: Callable[[Kind], Value]) -> Any:
    source = b.narrow(source) if b.guesses.is_draft else source
    source = b.heap.contents(source) if isinstance(source, Ref) else source
    if isinstance(source, Union):
        return cases(b, source, lambda option: _ask_source(b, option, question))
    return question(kind_of(source))


def length(b: Builder, source: Value) -> Int:
    count: Int = _ask_source(b, source, lambda kind: kind.length(b))
    return count


def element(b: Builder, source: Value, position: Int) -> Value:
    return _ask_source(b, source, lambda kind: kind.element(b, position))


def goes_on(b: Builder, source: Value, position: Int, is_inside: Int) -> Int:
    """Whether a loop takes the element at `position`, given whether that is below the length."""
    if is_inside is False or not any(isinstance(each, Structure) for each in getattr(source, "options", [source])):
        return is_inside
    answer: Int = _ask_source(b, source, lambda kind: kind.goes_on(b, position))
    return is_inside if answer is True else answer if answer is False or is_inside is True else is_inside & answer


def most_elements(b: Builder, source: Value) -> int | None:
    source = b.narrow(source)
    source = b.heap.contents(source) if isinstance(source, Ref) else source
    if isinstance(source, Union):
        bounds = [most_elements(b, option) for option in b.possible(source).values()]
        return None if None in bounds else max(bound or 0 for bound in bounds)
    return kind_of(source).most_elements(b)

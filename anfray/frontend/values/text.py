"""Strings with run-time parts. They stay as their ingredients until the caller's process prints or raises them.

Only Python's and NumPy's own code may run that late, so the user's `__str__`, `__repr__` and `__format__` are compiled.
"""

from __future__ import annotations

import copy
import dataclasses
import functools
import itertools
import operator
import re
import string
import warnings
from collections.abc import Callable, Iterator, Sequence
from enum import Enum
from types import SimpleNamespace
from typing import Any

import numpy as np

from anfray.api.errors import Refusal
from anfray.boundary.callbacks import CONVERSIONS, Verbatim, formatted, joined
from anfray.boundary.classes import has_own, is_plain_class, is_users
from anfray.boundary.reconstruct import Invoke, Reconstruction
from anfray.boundary.schema import Form
from anfray.boundary.structure import MISSING, Function, Itself, Text, with_keywords
from anfray.frontend.builder import PROGRAM_ERRORS, Builder, Kwargs
from anfray.frontend.constants import require_known
from anfray.frontend.fallback.python_calls import call_python
from anfray.frontend.flow.control import cases, each
from anfray.frontend.library import polyfills
from anfray.frontend.library.kinds import classes_in
from anfray.frontend.reconstruct import Reconstructor
from anfray.frontend.values import either
from anfray.frontend.values.base import (
    Kind,
    Precedence,
    Ref,
    Structure,
    Union,
    Value,
    kind_of,
    kind_of_class,
    structure,
)
from anfray.frontend.values.operators import Operator, class_attribute
from anfray.frontend.values.protocols import get_attribute, result_of
from anfray.frontend.values.queries import (
    is_array,
    is_instance,
    is_known,
    is_plain_data,
    is_scalar,
    is_structure,
    is_tuple,
    parts_of,
)
from anfray.frontend.values.run_time_containers import Container, require_real_factories
from anfray.frontend.values.types import class_of, flavor, scalar_type
from anfray.ir.terms import Int, Term
from anfray.ir.types import BOOL, Flavor, ObjectType

_SHOWING = ("__str__", "__repr__", "__format__")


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
    if b.maps.inputs:
        is_plain = function in (str, format) or (function is formatted and args[1] not in (ord("r"), ord("a")))
        b.maps.note_shown(b.heap.nodes_in(values[is_plain and is_array(values[0]) :]), b.location)
    if has_users_objects(b, values):
        return each(b, args, lambda *each: _with_users_objects(b, function, each, kwargs))
    if is_plain_data(values):
        return b.evaluate(function, *args, **kwargs)
    _try_on_examples(b, function, values, tuple(kwargs))
    return _later(function, *_snapshot(b, values), keywords=tuple(kwargs))


def _later(function: Callable[..., Any], *args: Value, keywords: tuple[str, ...] = ()) -> Value:
    return structure(Text, (function, *args), keywords)


def _try_on_examples(b: Builder, function: Any, values: tuple[Value, ...], keywords: tuple[str, ...]) -> None:
    """A format that does not fit its operands' types fails in its turn, even if the string is never shown."""
    unknown, errors = [], list(PROGRAM_ERRORS)

    def example(value: Value, depth: int = 0) -> Any:
        contents = b.heap.contents(value) if isinstance(value, Ref) else None
        if type(value) is tuple:
            return tuple(example(item, depth) for item in value)
        if isinstance(value, Term) and is_scalar(value) and flavor(value) is not Flavor.EITHER:
            return scalar_type(value).cls(1)
        if is_array(value) or (is_structure(contents, list) and not depth):
            errors[:] = [TypeError]  # Others may come of the example's own size.
            return np.ones([1] * value.ndim, value.dtype) if is_array(value) else list(example(parts_of(contents), 1))
        unknown.extend([value] * (not is_plain_data(value)))
        return value

    examples = example(values)
    try:
        with warnings.catch_warnings(action="ignore"):
            if not unknown:
                with_keywords(function, keywords, examples)
    except PROGRAM_ERRORS as error:
        if isinstance(error, tuple(errors)):
            b.fail(error)


def _snapshot(b: Builder, value: Value) -> Any:
    """A copy that later writes do not change, and whose `repr` runs no code of the user's."""
    value = b.narrow(value)
    if isinstance(value, Union):
        return cases(b, value, lambda option: _snapshot(b, option))
    if either.is_either(value):
        return either.apart(b, value)
    if type(value) is tuple:
        return tuple(_snapshot(b, item) for item in value)
    if (method := _own_method(b, value, "__repr__")) is not MISSING:
        return _later(Verbatim, result_of(b, method, "__repr__", str))
    if isinstance(value, Container):
        return _snapshot_of_container(b, value)
    if (
        isinstance(value, Ref) and is_plain_class(value.cls) and value.cls.__repr__ is object.__repr__
    ):  # It shows the address, and nothing else.
        return itself(value) if value.is_callers else structure(value.cls, (), ())
    if isinstance(value, Ref):
        return each(b, [b.heap.contents(value)], lambda contents: _snapshot_of_contents(b, contents))
    if isinstance(value, Structure) and value.cls not in (Text, Function):
        return value.with_parts(_snapshot(b, value.items))
    if is_array(value):
        with b.placed(None):
            return value.copy()
    return value


def _snapshot_of_container(b: Builder, container: Container) -> Value:
    has_objects = has_users_objects(b, container)
    if has_objects and container.python_class is list:
        return _later(Verbatim, b.call(polyfills.repr_of_list, container))
    if has_objects or set in {container.python_class, *classes_in(b, container.type)}:  # A copy has another order.
        raise Refusal(f"this {container.name} cannot be made into a string", "show its items one by one")
    require_real_factories(b, container)
    return call_python(b, "deepcopy", copy.deepcopy, [container], forms=[container.type])


def _snapshot_of_contents(b: Builder, contents: Structure) -> Value:
    if contents.cls is dict and has_users_objects(b, contents.detail):
        raise Refusal("a dict whose keys have their own __repr__ cannot be shown", "show its items one by one")
    if not dataclasses.is_dataclass(contents.cls):
        return contents.with_parts(_snapshot(b, contents.items))
    hidden = {field.name for field in dataclasses.fields(contents.cls) if not field.repr}
    shown = {field.name for field in dataclasses.fields(contents.cls)} - hidden
    return contents.with_parts(_snapshot(b, x) if name in shown else None for name, x in contents.as_dict().items())


@kind_of_class(Itself)
class _Itself(Structure):
    def describe(self, to: Reconstructor) -> Reconstruction:
        if (original := to.original(self.detail)) is None:
            raise Refusal("a string with an object's address can only be shown", "give its class a __repr__")
        return original


def itself(ref: Ref) -> Value:
    """One of the caller's objects, for the caller's process, which is otherwise given a copy."""
    return structure(Itself, (), ref)


# The user's own methods


def _own_method(b: Builder, value: Value, name: str) -> Value:
    """Bound, or MISSING if Python's own code would do the work."""
    kind = kind_of(value)
    if kind.has_special_methods:
        class_attribute(b, kind.python_class, name)  # Each call checks that it has not changed.
    if not has_own(kind.python_class, name):
        return MISSING
    if not kind.has_special_methods or (method := kind.special_method(b, name)) is MISSING:
        raise Refusal(f"the {name} of a {kind.name} cannot be compiled", "show its parts instead")
    return method


def has_users_objects(b: Builder, value: Value, seen: frozenset[Value] = frozenset()) -> bool:
    """Whether turning it into a string may involve a class of the user's."""
    value = b.narrow(value)
    if is_instance(value) and value.python_class is not SimpleNamespace:
        return True
    if not isinstance(value, Union) and any(_own_method(b, value, name) is not MISSING for name in _SHOWING):
        return True
    if isinstance(value, Container):
        return any(map(is_users, classes_in(b, value.type)))
    if isinstance(value, Ref):
        return value not in seen and has_users_objects(b, b.heap.contents(value), seen | {value})
    if is_structure(value, Text) or is_structure(value, Function):
        return False
    keys = value.detail if is_structure(value, dict) else ()
    return any(has_users_objects(b, part, seen) for part in (*keys, *parts_of(value)))


def _converted(b: Builder, convert: Callable[[Any], str], value: Value) -> Value:
    """`str(value)`, `repr(value)` or `ascii(value)`."""
    if convert is str and (method := _own_method(b, value, "__str__")) is not MISSING:
        return result_of(b, method, "__str__", str)
    if convert is str and isinstance(value, Enum):  # It does not fall back on `repr`.
        return b.evaluate(str, value)
    if issubclass(class_of(value), BaseException) and has_users_objects(b, parts_of(value)):
        raise Refusal("an exception that holds one of your objects cannot be shown", "show the object itself")
    copied = _snapshot(b, value)
    if is_structure(copied, Text) and copied.items[0] is Verbatim and convert is not ascii:
        return copied.items[1]
    return _later(convert, copied)


def _formatted(b: Builder, value: Value, conversion: int = -1, spec: Value = "") -> Value:
    if conversion in CONVERSIONS:
        return text(b, format, _converted(b, CONVERSIONS[conversion], value), spec)
    if (method := _own_method(b, value, "__format__")) is not MISSING:
        return result_of(b, method, "__format__", str, spec)
    inherited = class_of(value).__format__
    if inherited is object.__format__:
        if require_known(b, spec, "the format of an object"):
            b.fail(TypeError(f"unsupported format string passed to {class_of(value).__name__}.__format__"))
        return _converted(b, str, value)
    if inherited is Enum.__format__:
        return text(b, format, _converted(b, str, value), spec)
    return _later(format, value if is_known(value) else _snapshot(b, value), spec)


def _with_users_objects(b: Builder, function: Any, args: Sequence[Value], kwargs: dict[str, Value]) -> Value:
    first, *others = args
    if function is str.format:
        template = require_known(b, first, "the template of str.format")
        return _filled_in(b, template, others, kwargs, itertools.count())
    if function in (str, repr) and not others:
        return _converted(b, function, first)
    if function in (format, formatted):
        return _formatted(b, first, *([-1, *others] if function is format else others))  # type: ignore[arg-type]
    if function is operator.mod:
        template, operands = require_known(b, first, "the template of %"), others[0]
        operands = parts_of(operands) if is_tuple(operands) else (operands,)
        codes = [code for code in re.findall(r"%[-+ #0-9.]*(.)", template) if code != "%"]
        if len(codes) == len(operands) and not {"*", "("} & set(codes):
            ready = (each(b, [x], functools.partial(_for_code, b, c)) for c, x in zip(codes, operands, strict=True))
            return _later(function, template, tuple(ready))
    raise Refusal("one of your objects cannot be made into a string this way", "use an f-string")


def _for_code(b: Builder, code: str, value: Value) -> Value:
    """An operand of `%`, for a field that ends in `code`."""
    if not has_users_objects(b, value):
        return _snapshot(b, value)
    if ord(code) not in CONVERSIONS:
        raise Refusal(f"%{code} of one of your objects cannot be compiled", "convert it to a number first")
    return _later(Verbatim, _converted(b, CONVERSIONS[ord(code)], value))


def _filled_in(b: Builder, template: str, args: Sequence[Value], kwargs: Kwargs, numbers: Iterator[int]) -> Value:
    """`template.format(*args, **kwargs)`."""
    parts: list[Value] = []
    for literal, field, spec, conversion in b.evaluate(lambda: list(string.Formatter().parse(template))):
        parts.append(literal)
        if field is not None:
            if "[" in field or conversion not in (None, "s", "r", "a"):
                raise Refusal(f"the field {field} cannot be compiled for one of your objects", "use an f-string")
            name, *attributes = field.split(".")
            key = int(name) if name.isdigit() else name or next(numbers)
            value = b.evaluate(operator.getitem, kwargs if isinstance(key, str) else args, key)
            value = functools.reduce(functools.partial(get_attribute, b), attributes, value)
            inner = _filled_in(b, spec or "", args, kwargs, numbers)
            parts.append(text(b, formatted, value, ord(conversion) if conversion else -1, inner))
    return text(b, joined, *parts)

"""Objects that stand for themselves, other than numbers and tuples: modules, classes, enums, strings and the rest."""

from __future__ import annotations

import functools
import logging
import operator
from collections.abc import Sequence
from enum import Enum, EnumType, IntEnum
from types import MethodType, ModuleType
from typing import Any

import numpy as np

from anfray.api.errors import Refusal
from anfray.api.targets import on
from anfray.boundary.classes import is_generator_class, is_in, is_library, is_users
from anfray.boundary.structure import MISSING, UNBOUND, BuiltinMethod, Function, Method, Placed
from anfray.frontend.builder import Args, Builder, Kwargs
from anfray.frontend.fallback.probe import call_on_object
from anfray.frontend.flow.control import pick
from anfray.frontend.library.calls import call_known
from anfray.frontend.library.numpy.ufuncs import call_ufunc_method
from anfray.frontend.library.registry import FUNCTIONS, Rule
from anfray.frontend.values.base import Kind, Plain, Precedence, Structure, Value, kind_of_class, structure
from anfray.frontend.values.containers import known_slice
from anfray.frontend.values.iterators import checked_position
from anfray.frontend.values.objects import bound, instantiate
from anfray.frontend.values.operators import Operator, class_attribute, operate
from anfray.frontend.values.queries import is_numeric, is_plain_data, is_structure
from anfray.frontend.values.text import AnyString
from anfray.frontend.values.types import class_name, flavor
from anfray.ir.terms import Int
from anfray.ir.types import SCALAR_TYPES, Flavor


@kind_of_class(where=lambda cls: cls is not tuple and cls not in SCALAR_TYPES)
class Known(Plain):
    @property
    def is_of_a_library(self) -> bool:
        return not isinstance(self.value, type | np.dtype) and is_in(type(self.value).__module__, "numpy", "scipy")

    @property
    def precedence(self) -> Precedence:  # type: ignore[override]
        return Precedence.LIBRARY if self.is_of_a_library else Precedence.NONE

    def attribute(self, b: Builder, name: str) -> Value:
        owner = self.value
        if not hasattr(owner, name):
            return MISSING
        found = getattr(owner, name)
        if isinstance(owner, np.ufunc) or (isinstance(owner, str | bytes | frozenset) and is_plain_data(owner)):
            return structure(BuiltinMethod, (owner,), name) if callable(found) else found
        if isinstance(owner, logging.Logger) and isinstance(found, MethodType):
            return structure(Method, (found.__func__, owner))
        if is_generator_class(type(getattr(found, "__self__", None))):
            return b.capture(owner, name)
        from_library = isinstance(owner, ModuleType) or is_library(getattr(owner, "__module__", None))
        if (from_library or is_plain_data(owner)) and not isinstance(found, np.ndarray | list | dict | set):
            return found
        problem = f"the attribute {name} of a {class_name(owner)} is not supported"
        raise Refusal(problem, "read it outside the compiled function, and pass it as an argument")

    def method_rule(self, name: str) -> tuple[Rule | None, str]:
        if isinstance(self.value, np.ufunc):
            return functools.partial(call_ufunc_method, name), f"numpy.{self.value.__name__}"
        return super().method_rule(name)

    @property
    def is_callable(self) -> bool:
        return callable(self.value)

    def call(self, b: Builder, args: Args, kwargs: Kwargs) -> Value:
        if not callable(self.value):
            return super().call(b, args, kwargs)
        if isinstance(self.value, on) and len(args) == 1:
            return structure(Placed, (args[0], self.value._target))
        return call_known(b, self.value, args, kwargs)

    def get_item(self, b: Builder, index: Value) -> Value:
        if isinstance(self.value, str):
            if is_structure(index, slice):
                return b.evaluate(operator.getitem, self.value, known_slice(b, index))
            return pick(b, self.value, checked_position(b, index, len(self.value), self.name))
        if self.value is np.s_:
            return index
        if is_in(type(self.value).__module__, "numpy"):
            return b.call(type(self.value).__getitem__, self.value, index)
        return super().get_item(b, index)

    def open(self, b: Builder) -> Value:
        is_fixed = isinstance(self.value, str | bytes | frozenset | EnumType) and is_plain_data(self.value)
        return tuple(self.value) if is_fixed or type(self.value) is set else super().open(b)

    def truth(self, b: Builder) -> Int:
        if not callable(self.value):
            raise Refusal(f"the truth of this {self.name} is not supported", "test a number or a flag")
        return super().truth(b)

    def operate(self, b: Builder, op: Operator, operands: Sequence[Value]) -> Value:
        return call_on_object(b, op.function, *operands) if self.is_of_a_library else NotImplemented

    def operate_in_place(self, b: Builder, op: Operator, operand: Value) -> Value:
        in_place = getattr(operator, f"i{op.name}")
        return call_on_object(b, in_place, self.value, operand) if self.is_of_a_library else NotImplemented


@kind_of_class(str)
class KnownString(AnyString, Known):
    pass


@kind_of_class(where=lambda cls: issubclass(cls, ModuleType))
class KnownModule(Known):
    def attribute(self, b: Builder, name: str) -> Value:
        if is_library(self.value.__name__):
            return super().attribute(b, name)
        return MISSING if (found := b.capture(self.value, name)) is UNBOUND else found


@kind_of_class(where=lambda cls: issubclass(cls, type))
class KnownClass(Known):
    def attribute(self, b: Builder, name: str) -> Value:
        cls = self.value
        if has_users_metaclass(cls, name, "__getattr__", "__getattribute__"):
            raise Refusal(f"the attribute {name} comes from a metaclass", "read it outside, and pass it as an argument")
        if isinstance(cls, EnumType):
            found = _enum_method(b, cls, name, MISSING)
        elif (found := class_attribute(b, cls, name)) is not MISSING:
            found = bound(b, found, MISSING, cls)
        return super().attribute(b, name) if found is MISSING else found

    def call(self, b: Builder, args: Args, kwargs: Kwargs) -> Value:
        made = None if self.value in FUNCTIONS else instantiate(b, self.value, args, kwargs)
        return super().call(b, args, kwargs) if made is None else made


@kind_of_class(where=lambda cls: issubclass(cls, Enum))
class EnumMember(Known):
    precedence = Precedence.ENUM
    has_special_methods = True

    def special_method(self, b: Builder, name: str) -> Value:
        return _enum_method(b, self.python_class, name, self.value)

    def attribute(self, b: Builder, name: str) -> Value:
        if (found := self.special_method(b, name)) is not MISSING:
            return found
        return b.capture(self.value, name) if name in vars(self.value) else super().attribute(b, name)

    def call(self, b: Builder, args: Args, kwargs: Kwargs) -> Value:
        return Kind.call(self, b, args, kwargs)

    def operate(self, b: Builder, op: Operator, operands: Sequence[Value]) -> Value:
        if not all(isinstance(x, IntEnum) or is_numeric(x) for x in operands):
            return NotImplemented
        # NumPy lets only Python's own int take its partner's dtype, and not a subclass.
        is_weak = op.is_comparison or all(flavor(x) is Flavor.PYTHON for x in filter(is_numeric, operands))
        return operate(b, op, *((int if is_weak else np.int64)(x) if isinstance(x, IntEnum) else x for x in operands))


def _enum_method(b: Builder, cls: type, name: str, member: Value) -> Value:
    """A method or a property that the user wrote, bound, or MISSING. `enum` puts much else in the class."""
    found = class_attribute(b, cls, name)
    is_method = isinstance(found, Structure) and found.cls in (Function, Placed, property, classmethod, staticmethod)
    return bound(b, found, member, cls) if is_method else MISSING


def has_users_metaclass(cls: Any, *names: str) -> bool:
    """Whether a metaclass of the user's defines one of these."""
    return any(is_users(meta) and name in vars(meta) for meta in type(cls).__mro__ for name in names)

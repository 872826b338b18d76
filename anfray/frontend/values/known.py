"""Objects that stand for themselves, other than numbers and tuples: modules, classes, enums, strings and the rest."""

from __future__ import annotations

import functools
import inspect
import logging
import operator
import sys
import threading
import weakref
from collections.abc import Sequence
from enum import Enum, EnumType, IntEnum
from types import FunctionType, GenericAlias, MethodType, ModuleType
from typing import Any

import numpy as np

from anfray.api.errors import Refusal
from anfray.api.targets import on
from anfray.boundary.classes import (
    defines,
    has_own,
    is_generator_class,
    is_in,
    is_installed,
    is_library,
    is_standard,
    is_users,
)
from anfray.boundary.structure import MISSING, UNBOUND, BuiltinMethod, Function, Method, Placed
from anfray.frontend.builder import Args, Builder, Kwargs
from anfray.frontend.flow.control import pick
from anfray.frontend.library import polyfills
from anfray.frontend.library.calls import call_known
from anfray.frontend.library.numpy.ufuncs import call_ufunc_method
from anfray.frontend.library.registry import FUNCTIONS, Rule
from anfray.frontend.syntax.interpreter import Interpreter
from anfray.frontend.values.base import Kind, Plain, Precedence, Structure, Value, kind_of_class, structure
from anfray.frontend.values.containers import known_slice, require_hashable
from anfray.frontend.values.iterators import checked_position
from anfray.frontend.values.objects import bound, instantiate
from anfray.frontend.values.opaque import CallersMethod
from anfray.frontend.values.operators import Operator, class_attribute, operate
from anfray.frontend.values.queries import is_numeric, is_plain_data, is_structure
from anfray.frontend.values.text import AnyString
from anfray.frontend.values.types import flavor
from anfray.ir.patches import original
from anfray.ir.terms import Int
from anfray.ir.types import SCALAR_TYPES, Flavor

_HEAP_TYPE = 1 << 9  # The flag of a class that was made at run time.
# Their instances answer with the attributes of something else.
_FORWARDING = (weakref.ProxyType, weakref.CallableProxyType, GenericAlias, threading.local, super)


def _module_of(value: Any) -> str | None:
    """Where it comes from, found without running its code. A built-in class's instance comes from nowhere."""
    cls = type(value)
    asks_itself = not is_users(cls) and not defines(cls, "__getattr__") and cls not in _FORWARDING
    return getattr(value if asks_itself else cls, "__module__", None)


def is_immutable(value: Any) -> bool:
    """Whether it can stand for itself, though no call checks it."""
    if type(value) is tuple:
        return all(map(is_immutable, value))
    if type(value) is FunctionType or isinstance(value, MethodType):
        return is_standard(value.__module__ or "?") or is_library(value.__module__)
    return is_plain_data(value) or isinstance(value, type | Enum) or (callable(value) and not is_users(type(value)))


@kind_of_class(where=lambda cls: cls is not tuple and cls not in SCALAR_TYPES)
class Known(Plain):
    def attribute(self, b: Builder, name: str) -> Value:
        owner, cls = self.value, self.python_class
        from_library = is_library(_module_of(owner))
        if not (from_library or isinstance(owner, np.ufunc | Enum | type) or is_plain_data(owner)):
            return self._attribute_of_another(b, name)
        if has_own(cls, name, "__getattr__", "__getattribute__"):
            raise self._unreadable(name)
        if not hasattr(owner, name):
            return MISSING
        found = getattr(owner, name)
        if isinstance(owner, np.ufunc) or (isinstance(owner, str | bytes | frozenset) and is_plain_data(owner)):
            return structure(BuiltinMethod, (owner,), name) if callable(found) else found
        if is_generator_class(type(getattr(found, "__self__", None))):
            return b.capture(owner, name)
        if isinstance(found, np.ndarray | list | dict | set) or not (from_library or is_immutable(found)):
            raise self._unreadable(name)
        return found

    def _attribute_of_another(self, b: Builder, name: str) -> Value:
        """Of an object that the compiler knows nothing of, and whose code it must not run."""
        owner, cls = self.value, self.python_class
        if defines(cls, "__getattr__") or has_own(cls, "__getattribute__") or cls in _FORWARDING:
            raise self._unreadable(name)
        holders = [owner] * bool(cls.__dictoffset__) + [base for base in cls.__mro__ if base.__flags__ & _HEAP_TYPE]
        for holder in holders:
            b.rely_on(holder, name)
        found = inspect.getattr_static(owner, name, MISSING)
        if isinstance(owner, logging.Logger) and type(found) is FunctionType and name not in vars(owner):
            return structure(Method, (found, owner))
        is_librarys = inspect.isroutine(found) and (not is_users(cls) or is_installed(cls.__module__))
        if b.gradients and b.gradients_call_python and is_librarys:
            return structure(CallersMethod, (owner,), name)
        if found is not MISSING:
            raise self._unreadable(name)
        return MISSING

    def _unreadable(self, name: str) -> Refusal:
        problem = f"the attribute {name} of a {self.name} is not supported"
        return Refusal(problem, "read it outside the compiled function, and pass it as an argument")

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
        if has_own(self.python_class, "__call__", "__hash__", "__getattr__") and not isinstance(self.value, type):
            raise Refusal(f"calling a {self.name} is not supported", "use a function, or a plain class with __call__")
        if isinstance(self.value, on) and len(args) == 1:
            return structure(Placed, (args[0], self.value._target))
        result = call_known(b, self.value, args, kwargs)
        if b.maps.inputs and is_in(_module_of(self.value) or "", "numpy", "scipy"):
            given = b.heap.nodes_in((*args, *kwargs.values()))
            b.maps.note_call(self.value, getattr(self.value, "__name__", ""), given, b.heap.nodes_in(result))
        return result

    def get_item(self, b: Builder, index: Value) -> Value:
        if isinstance(self.value, str) and is_plain_data(self.value):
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

    def contains(self, b: Builder, item: Value) -> Value:
        if type(self.value) in (set, frozenset):
            require_hashable(b, item)
        elif defines(self.python_class, "__contains__") and not (type(self.value) is bytes and is_numeric(item)):
            raise Refusal(f"searching a {self.name} is not supported", "search a tuple, a list or an array")
        return NotImplemented

    def truth(self, b: Builder) -> Int:
        if not callable(self.value) or defines(self.python_class, "__bool__"):
            raise Refusal(f"the truth of this {self.name} is not supported", "test a number or a flag")
        return super().truth(b)


@kind_of_class(str)
class KnownString(AnyString, Known):
    pass


@kind_of_class(where=lambda cls: issubclass(cls, ModuleType))
class KnownModule(Known):
    def attribute(self, b: Builder, name: str) -> Value:
        module, cls = self.value, self.python_class
        if (name not in ("__doc__", "__name__") and defines(cls, name)) or has_own(
            cls, "__getattr__", "__getattribute__"
        ):
            raise self._unreadable(name)
        if is_library(module.__name__):
            return self._of_a_library(b, name)
        if (found := b.capture(module, name)) is not UNBOUND:
            return found
        return MISSING if (fallback := b.capture(module, "__getattr__")) is UNBOUND else b.call(fallback, name)

    def _of_a_library(self, b: Builder, name: str) -> Value:
        module = self.value
        if isinstance(b, Interpreter) and b.frames and polyfills.is_polyfill(b.code):
            return original(module, name, MISSING)
        found = vars(module)[name] if name in vars(module) else getattr(module, name, MISSING)  # It may load lazily.
        if isinstance(found, np.ndarray | list | dict | set):
            raise self._unreadable(name)
        is_input = type(found) in SCALAR_TYPES or is_generator_class(type(getattr(found, "__self__", None)))
        if name in vars(module) and (is_input or _is_users_own(found)):
            return b.capture(module, name)
        b.rely_on(module, name)
        return found


def _is_users_own(value: Any) -> bool:
    """Whether a program has put this in a library."""
    module = value.__globals__.get("__name__") if type(value) is FunctionType else type(value).__module__
    return module is not None and module in sys.modules and not (is_library(module) or is_standard(module))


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

    def get_item(self, b: Builder, index: Value) -> Value:
        if self.value is type or defines(self.value, "__class_getitem__"):
            raise Refusal(f"a subscript of the class {self.value.__name__} is not supported", "name it outside")
        return super().get_item(b, index)

    def call(self, b: Builder, args: Args, kwargs: Kwargs) -> Value:
        if has_users_metaclass(self.value, "__call__", "__hash__", "__eq__"):
            raise Refusal(f"{self.value.__name__} has its own metaclass", "make the object outside, and pass it")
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

    def truth(self, b: Builder) -> Int:
        return Kind.truth(self, b) if has_own(self.python_class, "__len__") else bool(self.value)

    def operate(self, b: Builder, op: Operator, operands: Sequence[Value]) -> Value:
        if all(isinstance(x, Enum) or is_plain_data(x) for x in operands) and not any(
            has_own(type(x), *op.method_names) for x in operands
        ):
            return b.evaluate(op.function, *operands)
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

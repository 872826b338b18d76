"""Reading and writing attributes, and finding the special methods of the user's classes."""

from __future__ import annotations

import dataclasses
import enum
import inspect
import logging
import operator
from types import MemberDescriptorType, MethodType, ModuleType, UnionType
from typing import Any

import numpy as np

from anfray.api.errors import Refusal
from anfray.frontend import samples
from anfray.frontend.builder import Builder
from anfray.frontend.control import each
from anfray.frontend.inputs import Derivative, is_generator_class, is_library, is_plain_class, is_users
from anfray.frontend.numeric import flavor, refuse_unsupported
from anfray.frontend.probe import call_on_object
from anfray.frontend.registry import ATTRIBUTES
from anfray.frontend.source import Code
from anfray.frontend.values import (
    MISSING,
    UNBOUND,
    BuiltinMethod,
    Function,
    Method,
    Placed,
    Ref,
    Struct,
    Value,
    class_name,
    class_of,
    is_array,
    is_known,
    is_library_object,
    is_scalar,
    is_tuple,
)
from anfray.ir.types import SCALAR_TYPES, Flavor

_PLAIN_CLASSES = {*SCALAR_TYPES, str, np.str_, bytes, frozenset, UnionType, type(None), type(...), np.finfo, np.iinfo}


def is_plain_data(value: Value) -> bool:
    """Whether it is known and immutable, so that Python can work on it while compiling."""
    if type(value) is tuple:
        return all(map(is_plain_data, value))
    return type(value) in _PLAIN_CLASSES or isinstance(value, np.dtype | enum.Enum | type)


def is_instance(value: Value) -> bool:
    """Whether it is an object of one of the user's classes."""
    return isinstance(value, Ref) and is_plain_class(value.cls)


def is_generated(method: Value) -> bool:
    """Whether it is a bound method that `dataclass` wrote, which has no source."""
    if not isinstance(method, Struct) or method.cls is not Method:
        return False
    function, owner = method.items
    code = getattr(function, "detail", None)
    return isinstance(code, Code) and code.filename == "<string>" and dataclasses.is_dataclass(class_of(owner))


def class_attribute(b: Builder, cls: type, name: str, after: type | None = None) -> Value:
    """The attribute as the user's classes define it, before any binding, or MISSING. `super` skips to `after`."""
    for base in cls.__mro__[cls.__mro__.index(after) + 1 if after else 0 :]:
        if is_users(base):
            found = b.capture(base, name)
            if found is not UNBOUND:
                return found
    return MISSING


def _bound(b: Builder, found: Value, owner: Value, cls: type) -> Value:
    """Python's descriptor protocol. `owner` is MISSING for a lookup on the class."""
    if isinstance(found, Struct):
        if found.cls is staticmethod:
            return found.items[0]
        if found.cls is classmethod:
            return Struct(Method, (found.items[0], cls))
        if found.cls is property and owner is not MISSING:
            return b.call(found.items[0], owner)
        if found.cls in (Function, Placed, Derivative) and owner is not MISSING:
            return Struct(Method, (found, owner))
    elif hasattr(class_of(found), "__get__") and not isinstance(found, type):
        raise Refusal(f"a {class_name(found)} attribute is not supported", "use a plain attribute, method or property")
    return found


def _enum_method(b: Builder, cls: type, name: str, member: Value) -> Value:
    """A method or a property that the user wrote, bound, or MISSING. `enum` puts much else in the class."""
    found = class_attribute(b, cls, name)
    is_method = isinstance(found, Struct) and found.cls in (Function, Placed, property, classmethod, staticmethod)
    return _bound(b, found, member, cls) if is_method else MISSING


def has_users_metaclass(cls: Any, *names: str) -> bool:
    """Whether a metaclass of the user's defines one of these."""
    return any(is_users(meta) and name in vars(meta) for meta in type(cls).__mro__ for name in names)


def special_method(b: Builder, value: Value, name: str) -> Value:
    """A method such as `__add__` that the user's class gives `value`, bound, or MISSING."""
    if isinstance(value, enum.Enum):
        return _enum_method(b, type(value), name, value)
    if not (is_instance(value) or (isinstance(value, Struct) and is_tuple(value))):
        return MISSING
    found = class_attribute(b, value.cls, name)
    return found if found is MISSING else _bound(b, found, value, value.cls)


def get_attribute(b: Builder, owner: Value, name: str, default: Value = MISSING) -> Value:
    def lookup(owner: Value) -> Value:
        known = len(b.actions)
        try:
            found = _lookup(b, owner, name)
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


def _lookup(b: Builder, owner: Value, name: str) -> Value:
    refuse_unsupported(owner)
    if isinstance(owner, ModuleType) and not is_library(owner.__name__):
        found = b.capture(owner, name)
        return MISSING if found is UNBOUND else found
    if isinstance(owner, type) and has_users_metaclass(owner, name, "__getattr__", "__getattribute__"):
        raise Refusal(f"the attribute {name} comes from a metaclass", "read it outside, and pass it as an argument")
    if isinstance(owner, enum.Enum | enum.EnumType):
        cls, member = (owner, MISSING) if isinstance(owner, type) else (type(owner), owner)
        if (found := _enum_method(b, cls, name, member)) is not MISSING:
            return found
        if member is not MISSING and name in vars(member):
            return b.capture(member, name)
    elif isinstance(owner, type):
        if (found := class_attribute(b, owner, name)) is not MISSING:
            return _bound(b, found, MISSING, owner)
    elif is_instance(owner):
        return each(b, [b.contents(owner)], lambda contents: _of_instance(b, owner, contents, name))
    elif isinstance(owner, Struct) and owner.cls is super:
        return _inherited(b, owner, name)
    elif is_library_object(owner):
        if callable(getattr(owner.type.cls, name, None)):
            return Struct(BuiltinMethod, (owner,), name)
        return call_on_object(b, getattr, owner, name) if hasattr(samples.of_object(b, owner.type), name) else MISSING
    elif isinstance(owner, Struct) and is_tuple(owner):
        if name in owner.cls._fields:
            return owner.items[owner.cls._fields.index(name)]
        if name not in ("_replace", "_asdict") and (found := class_attribute(b, owner.cls, name)) is not MISSING:
            return _bound(b, found, owner, owner.cls)
    elif isinstance(owner, Struct) and isinstance(owner.detail, Code):
        raise Refusal("the attributes of a function are not supported", "keep the value in a variable")
    if is_known(owner) and not is_scalar(owner) and type(owner) is not tuple:
        return _of_known(b, owner, name)
    return _of_builtin(b, owner, name)


def _inherited(b: Builder, proxy: Struct, name: str) -> Value:
    after, owner = proxy.items
    cls = owner if isinstance(owner, type) else class_of(owner)
    if (found := class_attribute(b, cls, name, after)) is not MISSING:
        return _bound(b, found, MISSING if owner is cls else owner, cls)
    if name == "__init__":
        return Struct(Method, (object.__init__, owner))
    if hasattr(object, name) or not is_plain_class(cls):
        raise Refusal(f"super().{name} is not one of your own methods", "do without it, or call it outside")
    return MISSING


def _intercepts(cls: type, name: str) -> bool:
    """Whether the class has a descriptor, other than a slot, that goes before an instance's own attribute."""
    found = inspect.getattr_static(cls, name, None)
    return inspect.isdatadescriptor(found) and not isinstance(found, MemberDescriptorType)


def _of_instance(b: Builder, owner: Ref, contents: Struct, name: str) -> Value:
    if name in contents.keys and not _intercepts(owner.cls, name):
        return contents.as_dict()[name]
    if name == "__class__":
        return owner.cls
    found = class_attribute(b, owner.cls, name)
    if found is not MISSING and not isinstance(found, MemberDescriptorType):
        return _bound(b, found, owner, owner.cls)
    if hasattr(owner.cls, "__getattr__") or (found is MISSING and (hasattr(owner.cls, name) or name == "__dict__")):
        raise Refusal(f"the attribute {name} of a {class_name(owner)} is not supported", "use a plain attribute")
    return MISSING


def _of_known(b: Builder, owner: Any, name: str) -> Value:
    if not hasattr(owner, name):
        return MISSING
    found = getattr(owner, name)
    if isinstance(owner, np.ufunc) or (isinstance(owner, str | bytes | frozenset) and is_plain_data(owner)):
        return Struct(BuiltinMethod, (owner,), name) if callable(found) else found
    if isinstance(owner, logging.Logger) and isinstance(found, MethodType):
        return Struct(Method, (found.__func__, owner))
    if is_generator_class(type(getattr(found, "__self__", None))):
        return b.capture(owner, name)
    from_library = isinstance(owner, ModuleType) or is_library(getattr(owner, "__module__", None))
    if (from_library or is_plain_data(owner)) and not isinstance(found, np.ndarray | list | dict | set):
        return found
    raise Refusal(
        f"the attribute {name} of a {class_name(owner)} is not supported",
        "read it outside the compiled function, and pass it as an argument",
    )


def _of_builtin(b: Builder, owner: Value, name: str) -> Value:
    cls = class_of(owner)
    if is_scalar(owner) and flavor(owner) is Flavor.EITHER and not hasattr(cls(0).item(), name):
        b.keep_apart()
    if not hasattr(cls, name):
        return MISSING
    if (rule := ATTRIBUTES.get((np.ndarray if is_scalar(owner) else cls, name))) is not None:
        return rule(b, owner)
    if callable(getattr(cls, name)):
        return Struct(BuiltinMethod, (owner,), name)
    raise Refusal(f"the attribute {name} of a {class_name(owner)} is not supported", "read it outside compiled code")


def set_attribute(b: Builder, owner: Value, name: str, value: Value, *, initialising: bool = False) -> None:
    """With the value UNBOUND, delete it."""

    def store(owner: Value) -> None:
        if is_array(owner) and name in ("real", "imag") and owner.type.dtype.kind == "c" and value is not UNBOUND:
            b.call(operator.setitem, get_attribute(b, owner, name), ..., value)
            return
        if not is_instance(owner):
            raise Refusal(
                f"an attribute of a {class_name(owner)} cannot be set in compiled code",
                "keep the value in a variable, or in an object of your own class",
            )
        cls = owner.cls
        found = class_attribute(b, cls, name)
        if isinstance(found, Struct) and found.cls is property:
            if value is UNBOUND:
                raise Refusal("deleting a property is not supported", "call a method")
            if found.items[1] is None:
                b.fail(AttributeError(f"property '{name}' of '{cls.__name__}' object has no setter"))
            b.call(found.items[1], owner, value)
            return
        is_frozen = getattr(getattr(cls, "__dataclass_params__", None), "frozen", False)
        if is_frozen and not initialising:
            b.fail(dataclasses.FrozenInstanceError(f"cannot assign to field '{name}'"))
        hook = "__delattr__" if value is UNBOUND else "__setattr__"
        if not is_frozen and class_attribute(b, cls, hook) is not MISSING:
            raise Refusal(f"{cls.__name__} has its own {hook}", "use a plain class or a dataclass")
        if _intercepts(cls, name):
            raise Refusal(f"the attribute {name} has a descriptor", "use a plain attribute or a property")
        if not cls.__dictoffset__ and not isinstance(found, MemberDescriptorType):
            b.fail(AttributeError(f"'{cls.__name__}' object has no attribute '{name}'"))
        each(b, [b.contents(owner)], lambda contents: _store(b, owner, contents, name, value))

    each(b, [owner], store)


def _store(b: Builder, owner: Ref, contents: Struct, name: str, value: Value) -> None:
    attributes = contents.as_dict()
    if value is UNBOUND:
        if attributes.pop(name, MISSING) is MISSING:
            b.fail(AttributeError(name))
    elif attributes.get(name, MISSING) is value:
        return
    else:
        attributes[name] = value
    b.update(owner, contents, Struct(owner.cls, tuple(attributes.values()), tuple(attributes)))

"""Questions about objects, and making functions and objects from others."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import types
from typing import Any

import numpy as np

from anfray.api.errors import MOVE_IT_OUT, Refusal
from anfray.boundary.classes import has_own, is_in, is_users, may_pose
from anfray.boundary.structure import MISSING, UNBOUND, Function
from anfray.frontend.builder import Builder
from anfray.frontend.constants import require_known
from anfray.frontend.flow.control import each
from anfray.frontend.guesses import NoRule
from anfray.frontend.library.registry import rule, takes_unions
from anfray.frontend.values.base import Value, refuse_unsupported, structure
from anfray.frontend.values.known import has_users_metaclass
from anfray.frontend.values.protocols import get_attribute, set_attribute, usable
from anfray.frontend.values.queries import is_array, is_instance, is_plain_data, is_scalar, is_structure
from anfray.frontend.values.types import class_name, class_of, flavor
from anfray.ir.types import Flavor

_ANY_ITERATOR = (map, itertools.chain, reversed)  # Generator expressions and other iterators are compiled as these.


@rule(type)
def _type(b: Builder, value: Value, /) -> Value:
    if is_array(value):
        b.maps.note_shown([value.node], b.location)
    return _class(b, value)


def _class(b: Builder, value: Value) -> Value:
    refuse_unsupported(value)
    if is_scalar(value) and flavor(value) is Flavor.EITHER:
        b.guesses.keep_apart()
    cls = class_of(value)
    if is_in(cls.__module__, "anfray.frontend", "anfray.boundary") or cls in _ANY_ITERATOR:
        raise NoRule
    return cls


@rule(isinstance)
def _isinstance(b: Builder, value: Value, classes: Value, /) -> Value:
    if may_pose(class_of(value)):
        raise Refusal(f"a {class_name(value)} may pose as another class", MOVE_IT_OUT)
    if is_array(value) and _issubclass(b, np.memmap, classes) != _issubclass(b, np.ndarray, classes):
        b.maps.note_shown([value.node], b.location)
    if class_of(value) not in _ANY_ITERATOR:
        return _issubclass(b, _class(b, value), classes)
    answer, *others = {_issubclass(b, cls, classes) for cls in (*_ANY_ITERATOR, filter, types.GeneratorType)}
    if others:
        raise Refusal("the exact class of an iterator is not known", "test for collections.abc.Iterator")
    return answer


@rule(issubclass)
def _issubclass(b: Builder, cls: Value, classes: Value, /) -> Value:
    cls, classes = require_known(b, (cls, classes), "a class")
    if _has_its_own_test(classes):
        raise Refusal("a test for a protocol, or by a metaclass, is not supported", "use hasattr(), or a base class")
    return b.evaluate(issubclass, cls, classes)


def _has_its_own_test(classes: Any) -> bool:
    if isinstance(classes, tuple | types.UnionType):
        return any(map(_has_its_own_test, classes if isinstance(classes, tuple) else classes.__args__))
    if not isinstance(classes, type):
        return not is_plain_data(classes) and type(classes).__module__ != "typing"
    is_protocol = getattr(classes, "_is_protocol", False) and is_users(classes)
    return (
        is_protocol
        or has_own(classes, "__subclasshook__")
        or has_users_metaclass(classes, "__instancecheck__", "__subclasscheck__")
    )


rule(callable)(lambda b, value, /: usable(value).is_callable)


def _as_name(b: Builder, name: Value) -> Any:
    if not issubclass(class_of(name), str):
        b.fail(TypeError(f"attribute name must be string, not '{class_name(name)}'"))
    return require_known(b, name, "an attribute's name")


@rule(getattr)
def _getattr(b: Builder, owner: Value, name: Value, default: Value = MISSING, /) -> Value:
    return get_attribute(b, owner, _as_name(b, name), default)


@rule(hasattr)
def _hasattr(b: Builder, owner: Value, name: Value, /) -> Value:
    return each(b, [_getattr(b, owner, name, UNBOUND)], lambda found: found is not UNBOUND)


@rule(setattr)
def _setattr(b: Builder, owner: Value, name: Value, value: Value, /) -> None:
    set_attribute(b, owner, _as_name(b, name), value)


@rule(super)
def _super(b: Builder, cls: Value, owner: Value, /) -> Value:
    if not b.evaluate(issubclass, owner if isinstance(owner, type) else class_of(owner), cls):
        b.fail(TypeError("super(type, obj): obj must be an instance or subtype of type"))
    return structure(super, (cls, owner))


rule(object.__init__)(lambda b, owner, /: None)


@rule(functools.partial)
@takes_unions
def _partial(b: Builder, function: Value, /, *args: Value, **kwargs: Value) -> Value:
    return structure(functools.partial, (function, *args, *kwargs.values()), tuple(kwargs))


@rule(functools.update_wrapper)
def _update_wrapper(b: Builder, wrapper: Value, wrapped: Value) -> Value:
    """Compiled code cannot read a function's attributes, so it cannot miss them. The caller could."""
    if not is_structure(wrapper, Function) or wrapper.detail.tree is None:
        raise NoRule
    wrapper.detail.lacks.add("the attributes of the function that it wraps")
    return wrapper


rule(functools.wraps)(lambda b, wrapped: _partial(b, functools.update_wrapper, wrapped=wrapped))


@rule(dataclasses.replace)
def _replace(b: Builder, instance: Value, /, **changes: Value) -> Value:
    if not is_instance(instance) or not dataclasses.is_dataclass(instance.python_class):
        raise NoRule
    names = [field.name for field in dataclasses.fields(instance.python_class) if field.init]
    if not changes.keys() <= set(names):
        raise NoRule
    return b.call(instance.python_class, **{name: get_attribute(b, instance, name) for name in names} | changes)

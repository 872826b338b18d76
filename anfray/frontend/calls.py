"""Calling any value: a function of the user's, a class, a function that has a rule, or one of the library's."""

from __future__ import annotations

import dataclasses
import enum
import functools
import inspect
from collections.abc import Hashable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from anfray.api.custom_gradients import custom_vjp
from anfray.api.errors import Refusal
from anfray.api.targets import Target, on
from anfray.frontend import numeric, text
from anfray.frontend.attributes import class_attribute, is_generated, is_plain_data, set_attribute, special_method
from anfray.frontend.control import each, without_unions
from anfray.frontend.derivatives import call_custom, call_derivative
from anfray.frontend.functions import call_function
from anfray.frontend.hints import NoRule
from anfray.frontend.inputs import Derivative, is_generator_class, is_in, is_plain_class
from anfray.frontend.interpreter import Interpreter
from anfray.frontend.library import call_method
from anfray.frontend.numpy_rules.ufuncs import call_ufunc, call_ufunc_method
from anfray.frontend.probe import call_library
from anfray.frontend.registry import FUNCTIONS, METHODS, TAKE_UNIONS, Rule, apply_rule
from anfray.frontend.values import (
    MISSING,
    BuiltinMethod,
    Function,
    Method,
    Placed,
    Struct,
    Value,
    class_name,
    class_of,
    is_known,
    is_library_object,
    is_numeric,
    is_scalar,
    is_tuple,
)

_CALLABLE_LIBRARIES = ("numpy", "scipy", "math", "cmath")


def call(it: Interpreter, function: Value, args: Sequence[Value], kwargs: dict[str, Value]) -> Value:
    return each(it, [function], lambda function: _call(it, function, args, kwargs))


def _call(it: Interpreter, function: Value, args: Sequence[Value], kwargs: dict[str, Value]) -> Value:
    numeric.refuse_unsupported(function)
    if isinstance(function, Struct):
        if function.cls is Function and (cls := _initialised_by(function, args)) is not None:
            _initialise_dataclass(it, cls, args, kwargs)
            return None
        if function.cls is Function:
            return each(it, function.items, lambda *items: call_function(it, function.with_items(items), args, kwargs))
        if function.cls is Method:
            return call(it, function.items[0], (function.items[1], *args), kwargs)
        if function.cls is Placed:
            return each(it, function.items, lambda inner, target: _call_on(it, target, inner, args, kwargs))
        if function.cls is Derivative:
            return each(it, function.items, lambda fn, request: call_derivative(it, fn, request, args, kwargs))
        if function.cls is custom_vjp:
            return each(it, function.items, lambda *parts: call_custom(it, parts, args, kwargs))
        if function.cls is functools.partial:
            inner, *given = function.items
            count = len(given) - len(function.keys)
            keywords = dict(zip(function.keys, given[count:], strict=True))
            return call(it, inner, (*given[:count], *args), keywords | kwargs)
        if function.cls is BuiltinMethod:
            return each(it, function.items, lambda owner: _call_method(it, owner, str(function.detail), args, kwargs))
    if is_library_object(function):
        return _call_method(it, function, "__call__", args, kwargs)
    if (method := special_method(it, function, "__call__")) is not MISSING:
        return call(it, method, args, kwargs)
    if not is_known(function) or not callable(function):
        it.fail(TypeError(f"'{class_name(function)}' object is not callable"))
    if isinstance(function, on) and len(args) == 1:
        return Struct(Placed, (args[0], function._target))
    return _call_known(it, function, args, kwargs)


def _call_on(
    it: Interpreter, target: Target, function: Value, args: Sequence[Value], kwargs: dict[str, Value]
) -> Value:
    with it.placed(target):
        return call(it, function, args, kwargs)


def _name_of(function: Any) -> str:
    owner = getattr(function, "__objclass__", None)
    module = getattr(owner or function, "__module__", None) or ("numpy" if isinstance(function, np.ufunc) else "")
    name = getattr(function, "__qualname__", None) or getattr(function, "__name__", type(function).__name__)
    return f"{module.lstrip('_')}.{name}" if module not in ("", "__main__") else str(name)


def _by_rule(
    it: Interpreter, rule: Rule | None, name: str, fallback: Any, args: Sequence[Value], kwargs: dict[str, Value]
) -> Value:
    """Apply the rule, or else call `fallback` in the library."""
    values = (*args, *kwargs.values())
    is_numpy = is_in(name, *_CALLABLE_LIBRARIES, "ndarray")

    def apply(*narrowed: Value) -> Value:
        positional, keywords = narrowed[: len(args)], dict(zip(kwargs, narrowed[len(args) :], strict=True))
        try:
            if rule is None:
                raise NoRule
            return apply_rule(rule, it, *positional, **keywords)
        except NoRule:
            if is_numpy:
                return call_library(it, name, fallback, positional, keywords)
        what = f"{name.removeprefix('builtins.')}()" + (" with these arguments" if rule else "")
        raise Refusal(f"{what} cannot be compiled", "call it outside the compiled function, or use NumPy")

    if rule in TAKE_UNIONS:
        return apply(*values)
    if is_numpy:
        return without_unions(it, values, lambda: apply(*map(it.narrow, values)))
    return each(it, values, apply)


def _call_known(it: Interpreter, function: Any, args: Sequence[Value], kwargs: dict[str, Value]) -> Value:
    rule = FUNCTIONS.get(function) if isinstance(function, Hashable) else None
    if rule is None and isinstance(function, np.ufunc):
        rule = functools.partial(call_ufunc, function)
    if rule is None and inspect.isclass(function) and (made := _instantiate(it, function, args, kwargs)) is not None:
        return made
    owner = getattr(function, "__self__", None)
    if isinstance(owner, np.ufunc):
        return _call_method(it, owner, function.__name__, args, kwargs)
    name = getattr(function, "__name__", "")
    if args and is_generator_class(cls := class_of(args[0])) and getattr(cls, name, None) is function:
        return _call_method(it, args[0], name, args[1:], kwargs)
    return _by_rule(it, rule, _name_of(function), function, args, kwargs)


def _instantiate(it: Interpreter, cls: Any, args: Sequence[Value], kwargs: dict[str, Value]) -> Value:
    """None if it is no class whose instances the interpreter knows."""
    if issubclass(cls, BaseException):
        return Struct(cls, text.snapshot(it, (*args, *kwargs.values())), tuple(kwargs))
    if issubclass(cls, enum.Enum) and len(args) == 1 and not kwargs:
        return it.evaluate(cls, it.require_known(args[0], f"the value of a {cls.__name__}"))
    if issubclass(cls, tuple) and hasattr(cls, "_fields"):
        if any("__new__" in vars(base) and "_fields" not in vars(base) for base in cls.__mro__[:-2]):
            raise Refusal(f"{cls.__name__} has its own __new__", "use a plain named tuple")
        return Struct(cls, tuple(it.evaluate(cls, *args, **kwargs)))
    return _construct(it, cls, args, kwargs) if is_plain_class(cls) else None


def _call_method(it: Interpreter, owner: Value, name: str, args: Sequence[Value], kwargs: dict[str, Value]) -> Value:
    cls = class_of(owner)
    if cls is str and name in text.METHODS:
        return text.text(it, getattr(str, name), owner, *args, **kwargs)
    if is_plain_data((owner, *args, *kwargs.values())) and not is_scalar(owner):
        result = it.evaluate(getattr(owner, name), *args, **kwargs)
        return it.call(list, tuple(result)) if type(result) is list else result
    rule: Rule | None
    if cls is np.ufunc:
        rule, label = functools.partial(call_ufunc_method, name), f"numpy.{owner.__name__}"
    elif is_numeric(owner):
        rule, label = METHODS.get((np.ndarray, name)), "ndarray"
    else:
        rule = METHODS.get((tuple if is_tuple(owner) else cls, name))
        label = f"{'numpy.random' if is_generator_class(cls) else cls.__module__}.{cls.__name__}"
    return _by_rule(it, rule, f"{label}.{name}", functools.partial(call_method, name), (owner, *args), kwargs)


def _construct(it: Interpreter, cls: type, args: Sequence[Value], kwargs: dict[str, Value]) -> Value:
    if cls is SimpleNamespace and not args:
        return it.allocate(Struct(cls, tuple(kwargs.values()), tuple(kwargs)))
    if class_attribute(it, cls, "__new__") is not MISSING or type(cls).__call__ is not type.__call__:
        raise Refusal(f"{cls.__name__} has its own __new__ or metaclass", "make the object outside, and pass it")
    if inspect.isabstract(cls):
        it.evaluate(object.__new__, cls)
    instance = it.allocate(Struct(cls, (), ()))
    initialiser = special_method(it, instance, "__init__")
    if initialiser is not MISSING:
        call(it, initialiser, args, kwargs)
    elif args or kwargs:
        it.fail(TypeError(f"{cls.__name__}() takes no arguments"))
    return instance


def _initialised_by(function: Struct, args: Sequence[Value]) -> Any:
    """The dataclass whose generated `__init__` this is, if any."""
    if not args or not is_generated(Struct(Method, (function, args[0]))):
        return None
    code = getattr(function.detail, "compiled", None)
    bases = class_of(args[0]).__mro__
    return next((base for base in bases if getattr(vars(base).get("__init__"), "__code__", None) is code), None)


def _initialise_dataclass(it: Interpreter, cls: Any, args: Sequence[Value], kwargs: dict[str, Value]) -> None:
    """The generated `__init__` has no source."""
    instance, signature = args[0], inspect.signature(cls.__init__)
    given = it.evaluate(signature.bind, *args, **kwargs).arguments
    fields = dataclasses.fields(cls)
    if set(list(signature.parameters)[1:]) - {field.name for field in fields}:
        raise Refusal(f"{cls.__name__} has an InitVar", "make the object outside, and pass it")
    for field in fields:
        if field.name in given:
            value = given[field.name]
        elif field.default is not dataclasses.MISSING:
            value = it.capture(_defaults(field), "default")
        elif field.default_factory is not dataclasses.MISSING:
            value = it.call(it.capture(_defaults(field), "default_factory"))
        else:
            continue
        set_attribute(it, instance, field.name, value, initialising=True)
    if hasattr(cls, "__post_init__"):
        it.call(special_method(it, instance, "__post_init__"))


@functools.lru_cache(maxsize=1024)
def _defaults(field: dataclasses.Field[Any]) -> SimpleNamespace:
    """A dataclass field's defaults, as the variables of a namespace."""
    return SimpleNamespace(default=field.default, default_factory=field.default_factory)

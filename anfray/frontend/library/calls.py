"""Calling a built-in or a library's function or method: by its rule, or else in the library itself."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from anfray.api.errors import MOVE_IT_OUT, Refusal
from anfray.boundary.callbacks import call_method
from anfray.boundary.classes import is_generator_class, is_in
from anfray.frontend.builder import Args, Builder, Kwargs
from anfray.frontend.fallback import library_calls
from anfray.frontend.flow.control import each, without_unions
from anfray.frontend.guesses import NoRule
from anfray.frontend.library import sparse
from anfray.frontend.library.numpy.ufuncs import call_ufunc
from anfray.frontend.library.probes import require_as_tested
from anfray.frontend.library.registry import TAKE_UNIONS, Rule, apply_rule, rule_for
from anfray.frontend.values.base import Value, kind_of
from anfray.frontend.values.queries import is_plain_data, is_scalar
from anfray.frontend.values.types import class_of

_CALLABLE_LIBRARIES = ("numpy", "scipy", "math", "cmath")


def name_of(function: Any) -> str:
    owner = getattr(function, "__objclass__", None)
    module = getattr(owner or function, "__module__", None) or ("numpy" if isinstance(function, np.ufunc) else "")
    name = getattr(function, "__qualname__", None) or getattr(function, "__name__", type(function).__name__)
    return f"{module.lstrip('_')}.{name}" if module not in ("", "__main__") else str(name)


def _by_rule(b: Builder, rule: Rule | None, name: str, in_library: Rule, args: Args, kwargs: Kwargs) -> Value:
    """Apply the rule, or else have the library do the work."""
    require_as_tested(name)
    values = (*args, *kwargs.values())
    is_numpy = is_in(name, *_CALLABLE_LIBRARIES, "ndarray")

    def apply(*narrowed: Value) -> Value:
        positional, keywords = narrowed[: len(args)], dict(zip(kwargs, narrowed[len(args) :], strict=True))
        try:
            if rule is None:
                raise NoRule
            return apply_rule(rule, b, *positional, **keywords)
        except NoRule:
            if is_numpy:
                return in_library(positional, keywords)
        what = f"{name.removeprefix('builtins.')}()" + (" with these arguments" if rule else "")
        raise Refusal(f"{what} cannot be compiled", MOVE_IT_OUT)

    if rule in TAKE_UNIONS:
        return apply(*values)
    if is_numpy:
        return without_unions(b, values, lambda: apply(*map(b.narrow, values)))
    return each(b, values, apply)


def call_known(b: Builder, function: Any, args: Args, kwargs: Kwargs) -> Value:
    rule = rule_for(function)
    if rule is None and isinstance(function, np.ufunc):
        rule = functools.partial(call_ufunc, function)
    rule = rule or sparse.rule_for(function)
    name = getattr(function, "__name__", "")
    if isinstance(owner := getattr(function, "__self__", None), np.ufunc):
        return call_builtin_method(b, owner, name, args, kwargs)
    if args and is_generator_class(cls := class_of(args[0])) and getattr(cls, name, None) is function:
        return call_builtin_method(b, args[0], name, args[1:], kwargs)
    name = name_of(function)
    return _by_rule(b, rule, name, functools.partial(library_calls.call_function, b, name, function), args, kwargs)


def call_builtin_method(b: Builder, owner: Value, name: str, args: Args, kwargs: Kwargs) -> Value:
    if is_plain_data((owner, *args, *kwargs.values())) and not is_scalar(owner):
        result = b.evaluate(getattr(owner, name), *args, **kwargs)
        return b.call(list, tuple(result)) if type(result) is list else result
    rule, label = kind_of(owner).method_rule(name)
    in_library = functools.partial(
        library_calls.call_method, b, f"{label}.{name}", functools.partial(call_method, name)
    )
    return _by_rule(b, rule, f"{label}.{name}", in_library, (owner, *args), kwargs)

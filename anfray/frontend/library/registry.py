"""The rules by which built-in and NumPy functions, methods and attributes are compiled.

A rule takes the builder and then the function's own arguments, as abstract values that are not Unions.
"""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import numpy as np

from anfray.boundary.classes import is_in
from anfray.frontend.guesses import NoRule

Rule = Callable[..., Any]
R = TypeVar("R", bound=Rule)

FUNCTIONS: dict[Hashable, Rule] = {}
METHODS: dict[tuple[type, str], Rule] = {}
ATTRIBUTES: dict[tuple[type, str], Rule] = {}
_SCIPY_FUNCTIONS: dict[tuple[str, str], Rule] = {}
TAKE_UNIONS: set[Rule] = set()


def takes_unions(function: R) -> R:
    """For a rule that only passes its arguments on, so that splitting the paths would be a waste."""
    TAKE_UNIONS.add(function)
    return function


def _register(table: dict[Any, Rule], keys: Any) -> Callable[[R], R]:
    def register(function: R) -> R:
        table.update(dict.fromkeys(keys, function))
        return function

    return register


def rule(*functions: Any) -> Callable[[R], R]:
    return _register(FUNCTIONS, functions)


def scipy_rule(module: str, name: str) -> Callable[[R], R]:
    """The function is given by its name, so that SciPy need not be imported."""
    return _register(_SCIPY_FUNCTIONS, [(module, name)])


def rule_for(function: Any) -> Rule | None:
    if isinstance(function, Hashable) and function in FUNCTIONS:
        return FUNCTIONS[function]
    for (module, name), found in _SCIPY_FUNCTIONS.items():
        if getattr(sys.modules.get(module), name, None) is function:  # It may have been patched.
            return found if is_in(getattr(function, "__module__", None) or "", "scipy") else None
    return None


def method(cls: type, *names: str) -> Callable[[R], R]:
    return _register(METHODS, [(cls, name) for name in names])


def attribute(cls: type, *names: str) -> Callable[[R], R]:
    return _register(ATTRIBUTES, [(cls, name) for name in names])


_signature = functools.cache(inspect.signature)


def apply_rule(function: Rule, /, *args: Any, **kwargs: Any) -> Any:
    """Raises NoRule if the rule has no such parameters."""
    try:
        _signature(function).bind(*args, **kwargs)
    except TypeError:
        raise NoRule from None
    with np.errstate(all="ignore"):  # Rules compute with known numbers directly.
        return function(*args, **kwargs)

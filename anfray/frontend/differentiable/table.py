"""Entering stand-ins, and compiling one in place of a call."""

from __future__ import annotations

import functools
import pkgutil
import sys
from collections import defaultdict
from collections.abc import Callable
from importlib import import_module
from typing import Any

from anfray.api.errors import CompileError, Refusal
from anfray.boundary.classes import is_in
from anfray.frontend.builder import Args, Builder, Kwargs
from anfray.frontend.flow.paths import undo
from anfray.frontend.guesses import NoRule
from anfray.frontend.library.polyfills import polyfill
from anfray.frontend.library.registry import FUNCTIONS
from anfray.frontend.values.base import Value
from anfray.ir.terms import Handle
from anfray.ir.types import ArrayType, ObjectType, ScalarType

# By name and then by owner, which is a module, or for a method the name of a class.
_TABLE: dict[str, dict[str, Callable[..., Any]]] = defaultdict(dict)


def stand_in(owners: str, names: str) -> Callable[[Any], Any]:
    """Owners are given by their names, so that SciPy's packages need not be imported."""

    def register(function: Any) -> Any:
        for name in names.split():
            _TABLE[name].update(dict.fromkeys(owners.split(), function))
        return function if function in FUNCTIONS else polyfill()(function)

    return register


@functools.cache
def _load(with_scipy: bool) -> None:
    package = import_module(__package__)
    for module in pkgutil.iter_modules(package.__path__):
        if with_scipy or not module.name.startswith("scipy"):
            import_module(f"{__package__}.{module.name}")


def _entries(name: str) -> dict[str, Callable[..., Any]]:
    _load(sys.modules.get("scipy") is not None)
    return _TABLE.get(name, {})


def of_function(function: Any) -> Callable[..., Any] | None:
    name = getattr(function, "__name__", "")
    if not is_in(getattr(function, "__module__", None) or "numpy", "numpy", "scipy"):
        return None  # It is the user's, which has been patched in.
    owned = _entries(name).items()
    return next((found for owner, found in owned if getattr(sys.modules.get(owner), name, None) is function), None)


def of_method(cls: type, name: str) -> Callable[..., Any] | None:
    """Its first argument is the owner."""
    return _entries(name).get(cls.__name__) if is_in(cls.__module__, "numpy", "scipy") else None


def of_sparse_matrices(name: str) -> Callable[..., Any] | None:
    """A method, or an operator by its symbol."""
    return _entries(name).get("sparse")


def of_distributions() -> Callable[..., Any]:
    """Calling one of SciPy's, to fix its parameters."""
    return _entries("__call__")["distribution"]


def holds_floats(b: Builder, args: Args, kwargs: Kwargs) -> bool:
    """Whether anything in the arguments could depend on what a gradient is taken by."""
    types = [part.node.type for part in b.heap.parts_in((*args, *kwargs.values())) if isinstance(part, Handle)]
    is_list = any(isinstance(each, ObjectType) and each.cls is list for each in types)
    return is_list or any(isinstance(each, ScalarType | ArrayType) and each.dtype.kind in "fc" for each in types)


def call(b: Builder, found: Callable[..., Any] | None, args: Args, kwargs: Kwargs) -> Value:
    """Gives NotImplemented if the arguments are not covered. The library's own call may yet be off the path."""
    if found is None:
        return NotImplemented
    take_back, location, site = undo(b), b.location, b.site
    try:
        return FUNCTIONS[found](b, *args, **kwargs)
    except (NoRule, Refusal, CompileError):
        if b.budget.is_spent:
            raise
        take_back()
        return NotImplemented
    finally:
        b.location, b.site = location, site

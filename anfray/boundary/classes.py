"""Telling the user's classes and modules from those of libraries."""

from __future__ import annotations

import builtins
import functools
import sys
import sysconfig
from types import SimpleNamespace
from typing import Any

_LIBRARY_FOLDERS = tuple({sysconfig.get_path(name) for name in ("stdlib", "platstdlib")})
LIBRARIES = ("numpy", "scipy", "math", "cmath", "builtins", "operator", "_operator", "functools", "anfray")


def is_in(name: str, *packages: str) -> bool:
    """Whether a dotted name is in one of the packages. `numpy_helpers` is not in `numpy`."""
    return f"{name}.".startswith(tuple(f"{package}." for package in packages))


def is_library(module: str | None) -> bool:
    """Whether a module's functions are known by rule or called as they are, rather than compiled from source."""
    module = module or ""
    return module.partition(".")[0] in LIBRARIES and not module.startswith("anfray.pipeline")


@functools.cache
def is_standard(module: str) -> bool:
    filename = getattr(sys.modules.get(module), "__file__", None) or ""
    in_folder = filename.startswith(_LIBRARY_FOLDERS) and "site-packages" not in filename
    return in_folder or (module in sys.builtin_module_names and module != "__main__")


def is_users(cls: type) -> bool:
    return not (is_standard(cls.__module__) or is_library(cls.__module__))


def builtin(name: str) -> Any:
    """Once an actor has logged a line, Ray replaces `print` with a wrapper of its own. This sees through it."""
    found = getattr(builtins, name)
    wrapped = getattr(found, "__module__", None) == "ray.experimental.tqdm_ray"
    return found.__globals__["_print"] if wrapped else found


def is_plain_class(cls: type) -> bool:
    """Whether its instances are nothing but their attributes."""
    if cls is SimpleNamespace:
        return True
    bases = [base for base in cls.__mro__ if base.__module__ not in ("typing", "abc")][:-1]
    return bool(bases) and all(is_users(base) and "__getattribute__" not in vars(base) for base in bases)


def is_generator_class(cls: type) -> bool:
    return cls.__module__.startswith("numpy.random") and cls.__name__ in ("Generator", "RandomState")


def is_named_tuple(cls: type) -> bool:
    return issubclass(cls, tuple) and hasattr(cls, "_fields")

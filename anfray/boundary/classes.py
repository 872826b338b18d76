"""Telling the user's classes and modules from those of libraries."""

from __future__ import annotations

import builtins
import functools
import sys
import sysconfig
import weakref
from collections.abc import Mapping
from types import BuiltinFunctionType, FunctionType, MethodDescriptorType, SimpleNamespace, WrapperDescriptorType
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
    return module != "__main__" and (in_folder or module in sys.builtin_module_names)  # The prompt has a file there.


def is_installed(module: str) -> bool:
    """Whether it belongs to a package that pip or its like has installed."""
    filename = getattr(sys.modules.get(module), "__file__", None) or ""
    return module != "__main__" and ("site-packages" in filename or "dist-packages" in filename)


def is_users(cls: type) -> bool:
    return not (is_standard(cls.__module__) or is_library(cls.__module__))


def has_own(cls: type, *names: str) -> bool:
    """Whether one of these methods may be code of the user's, rather than one that `enum`, say, put in their class."""

    def is_own(method: Any) -> bool:
        if type(method) is FunctionType:
            return not is_standard(method.__globals__.get("__name__", "?"))
        return method is not None and type(method) not in (WrapperDescriptorType, MethodDescriptorType)

    return any(is_own(vars(base).get(name)) for base in cls.__mro__ if is_users(base) for name in names)


def defines(cls: type, *names: str) -> bool:
    """Whether its instances have one of these. `hasattr` would look in its metaclass too."""
    return any(name in vars(base) for base in cls.__mro__ for name in names)


def may_pose(cls: type) -> bool:
    """Whether its instances may give another class as their `__class__`, as a proxy or a mock does."""
    return cls in weakref.ProxyTypes or any("__class__" in vars(base) for base in cls.__mro__[:-1])


def builtin(name: str) -> Any:
    """Once an actor has logged a line, Ray replaces `print` with a wrapper of its own. This sees through it."""
    found = getattr(builtins, name)
    wrapped = type(found) is FunctionType and found.__module__ == "ray.experimental.tqdm_ray"
    return found.__globals__["_print"] if wrapped else found


def is_plain_class(cls: type) -> bool:
    """Whether its instances are nothing but their attributes."""
    if cls is SimpleNamespace or (cls.__module__, cls.__name__) == ("argparse", "Namespace"):
        return True
    bases = [base for base in cls.__mro__ if base.__module__ not in ("typing", "abc")][:-1]
    return bool(bases) and all(is_users(base) and _is_only_python(vars(base)) for base in bases)


def _is_only_python(members: Mapping[str, Any]) -> bool:
    return "__getattribute__" not in members and type(members.get("__new__")) is not BuiltinFunctionType


def is_standard_generator(cls: type) -> bool:
    """Whether it is `random.Random` itself, which is found without importing that."""
    return cls.__module__ == "random" and cls is getattr(sys.modules.get("random"), "Random", None)


def is_generator_class(cls: type) -> bool:
    is_numpys = cls.__module__.startswith("numpy.random") and cls.__name__ in ("Generator", "RandomState")
    return is_numpys or is_standard_generator(cls)


def is_named_tuple(cls: type) -> bool:
    return issubclass(cls, tuple) and hasattr(cls, "_fields") and cls.__iter__ is tuple.__iter__


def is_stock_distribution(value: Any) -> bool:
    """Whether it is `scipy.stats.norm` or one of its like, which hold no data of the caller's."""
    name = getattr(value, "name", None) if is_in(type(value).__module__, "scipy.stats") else None
    name = "multivariate_normal" if type(value).__name__ == "multivariate_normal_gen" else name
    return isinstance(name, str) and getattr(sys.modules.get("scipy.stats"), name, None) is value

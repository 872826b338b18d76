"""A digest of a value that is the same in every process. A function's covers all that it can reach.

The user's functions count by their code, without its lines or comments, and by the variables that it names. An
installed library's count by their names.
"""

from __future__ import annotations

import copyreg
import dis
import functools
import hashlib
import importlib.util
import os
import site
import sys
import sysconfig
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import takewhile
from types import BuiltinFunctionType, CodeType, FunctionType, MappingProxyType, ModuleType
from typing import Any

import numpy as np

from anfray.api.resident import Resident
from anfray.boundary.classes import is_generator_class, is_in
from anfray.boundary.scan import JitWrapper

_ATOMS = frozenset((type(None), type(...), type(NotImplemented), bool, float, complex, str, bytes, range))
_LOCKS = type(threading.Lock()), type(threading.RLock())
_LOADS = frozenset(("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"))
_ATTRIBUTES = frozenset(("LOAD_ATTR", "LOAD_METHOD"))
_REACH_ANY_GLOBAL = frozenset(("globals", "eval", "exec", "modules"))
_PYTHONS_OWN = frozenset(("_abc_impl", "_value2member_map_"))  # In a class. They fill up as it is used.


class Indescribable(Exception):
    """Nothing tells whether another process has the same value: an open file, say."""


@functools.cache
def _installed() -> tuple[str, ...]:
    folders = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    return tuple(folder + os.sep for folder in folders)


def _is_users_file(name: str, file: object) -> bool:
    if not isinstance(file, str) or is_in(name, "anfray") or not file.endswith(".py"):
        return False
    return not (file.startswith(_installed()) or f"{os.sep}site-packages{os.sep}" in file)


def is_users_module(name: str | None) -> bool:
    """Whether it is Python that the user may edit, rather than part of an installed package."""
    if name == "__main__" or (module := sys.modules.get(name or "")) is None:
        return not is_in(name or "", "anfray")
    namespace = getattr(module, "__dict__", {})
    folders = [os.path.join(folder, "__init__.py") for folder in namespace.get("__path__", ())]
    return _is_users_file(name or "", namespace.get("__file__") or next(iter(folders), None))


def digest(value: object) -> bytes:
    hashed = hashlib.sha256()
    for word in _Walk(value):
        if isinstance(word, np.ndarray):
            hashed.update(np.ascontiguousarray(word).reshape(-1).view("u1").data)
        else:
            hashed.update(repr(word).encode())
    return hashed.digest()


def generators_of(function: object) -> list[Any]:
    """The random generators that it may draw from, without being given them."""
    walk = _Walk(function, is_shallow=True)
    deque(walk, maxlen=0)
    return [each for each in walk.met if is_generator_class(type(each))]


class _Walk:
    """Gives a word for each value in turn: an array of bytes, or what has an exact `repr`."""

    def __init__(self, root: object, *, is_shallow: bool = False) -> None:
        self.met: list[Any] = []  # It keeps them alive, so that no `id` is used twice.
        self._numbers: dict[int, int] = {}
        self._pending: list[Any] = [root]
        self._is_shallow = is_shallow  # Whether to pass over data and imports that only libraries know.

    def __iter__(self) -> Iterator[Any]:
        while self._pending:
            value = self._pending.pop()
            if type(value) in _ATOMS:
                yield (value,)
            elif type(value) is int:
                yield f"{value:x}"
            elif id(value) in self._numbers:
                yield [self._numbers[id(value)]]
            else:
                # Which of two equal values that cannot change are one object depends on how they were made.
                if not isinstance(value, tuple | frozenset | np.generic | np.dtype | CodeType):
                    self._numbers[id(value)] = len(self.met)
                    self.met.append(value)
                if type(value) in (np.ndarray, np.memmap) and not value.dtype.hasobject and value.dtype.kind != "T":
                    yield str(value.dtype), value.shape, value.flags.f_contiguous
                    yield value
                    continue
                kind, parts = self._open(value)
                parts = list(parts)
                yield kind, len(parts)
                self._pending += reversed(parts)

    def _open(self, value: Any) -> tuple[str, Iterable[Any]]:
        cls = type(value)
        if cls in (tuple, list):
            return cls.__name__, value
        if cls in (dict, MappingProxyType):
            return "dict", [*value, *value.values()]
        if cls in (set, frozenset):  # The order of text in one differs between processes.
            return cls.__name__, value if self._is_shallow else sorted(value, key=digest)
        if cls is CodeType:
            counts = value.co_argcount, value.co_posonlyargcount, value.co_kwonlyargcount, value.co_flags
            names = value.co_names, value.co_varnames, value.co_freevars
            return "code", (value.co_code, value.co_exceptiontable, value.co_consts, counts, names)
        if cls is FunctionType:
            return "function", self._of_function(value)
        if isinstance(value, JitWrapper) and not hasattr(value, "_document"):  # A saved program says what it is.
            return "jit", (value._function, str(value._asked_target))
        if isinstance(value, ModuleType):
            return "module", self._of_module(value)
        if isinstance(value, type):
            return "class", self._of_class(value)
        if cls in (staticmethod, classmethod, property, functools.cached_property):
            return cls.__name__, [getattr(value, name, None) for name in ("__func__", "func", "fget", "fset")]
        if cls is functools._lru_cache_wrapper:
            return "cached", [value.__wrapped__]
        if cls in _LOCKS:
            return "lock", ()
        if self._is_shallow and cls is not functools.partial and not is_users_module(cls.__module__):
            is_method = cls is BuiltinFunctionType or hasattr(cls, "__func__")
            return "", [value.__self__, getattr(value, "__func__", None)] if is_method else ()
        if isinstance(value, Resident):
            return "resident", [np.asarray(value)]
        return "object", self._as_pickled(value)

    def _of_module(self, module: ModuleType) -> list[Any]:
        if not is_users_module(module.__name__):
            return [module.__name__, ""]
        return [_variables(vars(module))]

    def _of_class(self, cls: type) -> list[Any]:
        if not is_users_module(cls.__module__):
            return [cls.__module__, cls.__qualname__]
        members = {name: each for name, each in _variables(vars(cls)).items() if name not in _PYTHONS_OWN}
        return [cls.__qualname__, type(cls), cls.__bases__, {k: v for k, v in members.items() if not _is_slot(v)}]

    def _of_function(self, function: FunctionType) -> list[Any]:
        module, cells = function.__globals__.get("__name__"), []
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # It is empty.
                cells.append(cell.cell_contents)
        if not is_users_module(module):
            name = [str(module), function.__code__.co_qualname]
            if not is_users_module(function.__module__) and "<locals>" not in function.__qualname__:
                return name
            # A library's wrapper of the user's function. Of `singledispatch`, the closure is only a cache.
            return [name, getattr(function, "registry", cells)]
        named = list(self._named_by(function.__code__, function.__globals__))
        return [function.__code__, function.__defaults__, function.__kwdefaults__, cells, vars(function), named]

    def _named_by(self, code: CodeType, namespace: dict[str, Any]) -> Iterator[Any]:
        steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
        for at, step in enumerate(steps):
            if step.opname in _LOADS and step.argval in namespace:
                value = namespace[step.argval]
                # Of `helpers.scale`, the rest of the module does not count.
                for attribute in takewhile(lambda each: each.opname in _ATTRIBUTES, steps[at + 1 : at + 9]):
                    is_users = isinstance(value, ModuleType) and is_users_module(value.__name__)
                    if not is_users or attribute.argval not in vars(value):
                        break
                    value = vars(value)[attribute.argval]
                yield value
            elif step.opname == "IMPORT_NAME" and not self._is_shallow:
                level, names = (each.argval for each in steps[at - 2 : at])
                yield self._imported(step.argval, namespace, names, level)
        if _REACH_ANY_GLOBAL.intersection(code.co_names):
            yield _variables(namespace)
        if {"environ", "getenv"}.intersection(code.co_names):
            yield [os.environ.get(text) for text in code.co_consts if type(text) is str and text.isidentifier()]
        for inner in code.co_consts:
            if type(inner) is CodeType:
                yield from self._named_by(inner, namespace)

    def _imported(self, name: str, namespace: dict[str, Any], names: Any, level: int) -> Any:
        """What an import inside a function gives. A library is not imported for it."""
        package = name.partition(".")[0]
        with suppress(ImportError, ValueError):
            spec = None if level else importlib.util.find_spec(package)
            folders = [os.path.join(each, "__init__.py") for each in (spec and spec.submodule_search_locations) or ()]
            if level or (spec and _is_users_file(package, spec.origin or next(iter(folders), None))):
                return __import__(name, namespace, None, names, level)
        return [package, ""]

    def _as_pickled(self, value: Any) -> list[Any]:
        reduce = copyreg.dispatch_table.get(type(value))
        try:
            reduced = reduce(value) if reduce else value.__reduce_ex__(4)
            if isinstance(reduced, str):
                return [getattr(value, "__module__", None) or type(value).__module__, reduced]
            return [list(part) if isinstance(part, Iterator) else part for part in reduced]
        except Exception:
            if self._is_shallow:
                return []
            raise Indescribable(f"a {type(value).__name__} cannot be compared with that of another run") from None


def _variables(namespace: Any) -> dict[str, Any]:
    """Without what Python notes about a module or a class."""
    return {
        name: value
        for name, value in namespace.items()
        if not (name.startswith("__") and name.endswith("__"))
        or type(value) in (FunctionType, staticmethod, classmethod)
    }


def _is_slot(member: object) -> bool:
    return type(member).__name__ in ("member_descriptor", "getset_descriptor")

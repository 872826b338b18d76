"""Versions kept on disk, so that a new process need not read, translate and link a function again.

A version is valid while the variables that it read hold the same objects. Objects do not outlive their process, so
the stored form says where each variable lives and *describes* its value: a function by its code, a number by its bits.
A function that depends on anything else, such as a class of the user's, is not stored. Its native code still is.
"""

from __future__ import annotations

import copy
import dis
import functools
import io
import marshal
import pickle
import sys
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from anfray.api.targets import Target
from anfray.backends import cache
from anfray.boundary.classes import LIBRARIES, is_library
from anfray.boundary.guards import Guards
from anfray.boundary.scan import Again, Leaf, SameArray, Scan, Unsupported
from anfray.boundary.structure import UNBOUND, Compound, ExactKeys, Fixed, Global, Identity, fingerprint
from anfray.driver.settings import Settings
from anfray.driver.version import Version
from anfray.ir.patches import original
from anfray.ir.types import SCALAR_TYPES
from anfray.runtime.invocation import Remap
from anfray.vm.program import new_key

_VERSIONED = frozenset(LIBRARIES) - {"scipy"}  # The cache's keys cover their versions.
_IMPORT = dis.opmap["IMPORT_NAME"]
_Place = tuple[str | None, str]  # A module and a name in it. No module: the compiled function itself.


class _Unstorable(Exception):
    """Another process could not tell whether it has the same value."""


class StoredVersion:
    """The cache's entry for one function and one kind of arguments."""

    def __init__(self, settings: Settings, arguments: Scan, remap: Remap, run_time_dims: bool) -> None:
        self._function, self._arguments = settings.function, arguments
        self._key: str | None = None
        with suppress(_Unstorable):
            options = (
                settings.target,
                settings.sink,
                settings.backend,
                settings.strict,
                settings.follows_data,
                settings.resident,
                settings.is_profiled,
                remap,
                run_time_dims,
            )
            described = _Describer().all([Scan().describe(settings.function), *arguments.described])
            self._key = cache.key_of(cache.software_key(), repr((options, described)))

    def load(self) -> tuple[Version, Scan] | None:
        """The version, if one is stored that suits the call, and the scan of its inputs."""
        entry = self._key and cache.read(self._key)
        return self._revive(*entry) if entry else None

    def save(self, version: Version) -> tuple[Version, Scan] | None:
        """Gives what `load` will. Using that from the start makes every process look for the same native code."""
        if not self._key or version.rebinds:
            return None
        bare = copy.copy(version)
        guards = version.guards
        bare.guards = Guards(
            constants=guards.constants, wanted=guards.wanted, apart=guards.apart, not_all_nan=guards.not_all_nan
        )
        try:
            fixed = [_place(variable) for variable, _ in guards.fixed]
            scanned = list(map(_place, guards.scanned))
            entry = fixed, scanned, _description(guards), _pickled(bare)
        except _Unstorable:
            return None
        cache.write(self._key, entry)
        return self._revive(*entry)

    def _variable(self, module: str | None, name: str) -> Global:
        if module is None:
            return Global({name: self._function}, name, (id(self._function), name))
        if not isinstance(sys.modules.get(module), ModuleType):
            raise _Unstorable
        namespace = vars(sys.modules[module])
        return Global(namespace, name, (id(namespace), name))

    def _revive(
        self, fixed: list[_Place], scanned: list[_Place], description: str, pickled: bytes
    ) -> tuple[Version, Scan] | None:
        try:
            version: Version = pickle.loads(pickled)
        except (ImportError, AttributeError, TypeError, KeyError):  # It holds an error that cannot be made again, say.
            return None
        guards, scan = version.guards, self._arguments.continued()
        try:
            guards.fixed = [(variable := self._variable(*place), variable.get()) for place in fixed]
            guards.scanned = [self._variable(*place) for place in scanned]
            for variable in guards.scanned:
                scan.add_variable(variable)
            guards.arguments, guards.variables = self._arguments.described, scan.described
            if _description(guards) != description:
                return None
        except _Unstorable:
            return None
        guards.functions = [(value, value.__code__) for *_, value in guards.fixed if _is_users_function(value)]
        version.program = replace(version.program, key=new_key())
        admitted = version.admit(self._arguments)
        return None if admitted is None else (version, admitted)


def _description(guards: Guards) -> str:
    return repr(_Describer().all([*(value for _, value in guards.fixed), *guards.arguments, *guards.variables]))


def _place(variable: Global) -> _Place:
    return (_module_name(variable.namespace) if variable.name else None), variable.name


def _module_name(namespace: Any) -> str:
    name = namespace.get("__name__")
    if not isinstance(name, str) or getattr(sys.modules.get(name), "__dict__", None) is not namespace:
        raise _Unstorable
    return name


def _is_users_function(value: Any) -> bool:
    return type(value) is FunctionType and not is_library(value.__globals__.get("__name__"))


def _is_versioned(module: Any) -> bool:
    return isinstance(module, str) and is_library(module) and module.partition(".")[0] in _VERSIONED


class _Describer:
    """Describes values and scans, in terms whose `repr` is exact and the same in every process."""

    def __init__(self) -> None:
        self._functions: dict[Any, int] = {}  # Two with the same code are still told apart by `is`.

    def all(self, values: Iterable[Any]) -> list[Any]:
        return list(map(self._one, values))

    def _one(self, value: Any) -> Any:
        cls: Any = type(value)
        if cls in (tuple, Compound, ExactKeys):
            return self.all(value)
        if cls in SCALAR_TYPES or cls in (str, bytes):
            return fingerprint(value)
        if any(value is each for each in (None, UNBOUND, NotImplemented, ..., functools.reduce)) or cls is Target:
            return value
        if cls is Leaf:
            return value.type, value.device, value.is_big, value.split
        if cls in (Again, SameArray, Unsupported):
            return value
        if cls is Fixed:
            return "known", self._one(value.value)
        if cls is Identity and type(value.value) is CodeType:
            return "code", _code(value.value)
        if cls is Identity and type(value.value) is dict:
            return "globals", _module_name(value.value)
        if issubclass(cls, ModuleType) and (_is_versioned(value.__name__) or not is_library(value.__name__)):
            return "module", _module_name(vars(value))
        if cls is np.ufunc or cls.__module__ == "numpy.lib._index_tricks_impl":  # They do not say where they live.
            return "numpy", _name_in_numpy(value)
        if _is_users_function(value):
            if value.__closure__ or value.__defaults__ or value.__kwdefaults__:
                raise _Unstorable
            number = self._functions.setdefault(value, len(self._functions))
            return "function", number, _code(value.__code__), _module_name(value.__globals__)
        if isinstance(value, np.dtype) and value.isbuiltin:
            return "dtype", value.char
        module, name = getattr(value, "__module__", ""), getattr(value, "__name__", "")
        if _is_versioned(module) and module in sys.modules and original(sys.modules[module], name, None) is value:
            return "library", module, name
        raise _Unstorable


def _name_in_numpy(value: Any) -> str:
    for name in list(vars(np)):
        if original(np, name, None) is value:
            return name
    raise _Unstorable


def _code(code: CodeType) -> str:
    """It covers the file's name and the lines, which errors show."""
    pending = [code]
    for each in pending:
        if _IMPORT in each.co_code[::2]:  # What it imports is no variable, so nothing would check it.
            raise _Unstorable
        if any(type(x) is frozenset and list(frozenset(list(x))) != list(x) for x in each.co_consts):
            raise _Unstorable  # Pickling would change the order of a set's literal.
        pending += (constant for constant in each.co_consts if type(constant) is CodeType)
    try:
        return cache.key_of(marshal.dumps(code, 2))  # Later formats depend on reference counts.
    except ValueError:
        raise _Unstorable from None


class _Pickler(pickle.Pickler):
    """Refuses whatever would bring back a copy of one of the caller's objects, or an object that was not checked."""

    def reducer_override(self, value: Any) -> Any:
        named = value if isinstance(value, type | FunctionType | BuiltinFunctionType | np.ufunc) else type(value)
        holds_callers = isinstance(value, Identity) or hasattr(value, "namespace")  # As variables and functions do.
        if holds_callers or not _is_versioned(getattr(named, "__module__", None) or "builtins"):
            raise _Unstorable
        if isinstance(value, BaseException):  # Whatever a library has registered with `copyreg`.
            return value.__reduce__()
        # NumPy's own way makes a new dtype, which is equal but slower to compare.
        return (np.dtype, (value.char,)) if isinstance(value, np.dtype) and value.isbuiltin else NotImplemented


def _pickled(version: Version) -> bytes:
    file = io.BytesIO()
    try:
        _Pickler(file).dump(version)
    except (pickle.PicklingError, TypeError, AttributeError, RecursionError):
        raise _Unstorable from None
    return file.getvalue()

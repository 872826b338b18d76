"""Pickling a jitted function, for the user's own Ray tasks, joblib, Dask or multiprocessing.

Other processes cannot import a script or a notebook. So cloudpickle sends its functions by value, and their source must
go with them. Plain pickle sends only names, and a decorator has given the function's name to the jitted one.
"""

from __future__ import annotations

import functools
import linecache
import sys
from collections.abc import Iterator
from dataclasses import replace
from types import CodeType, FunctionType
from typing import Any

from anfray.api.custom_gradients import Derivative
from anfray.boundary.scan import JitWrapper
from anfray.driver.settings import Settings

_ATTRIBUTE = "_function_to_pickle"


def _under_name(module: Any, qualified_name: str) -> Any:
    return functools.reduce(lambda owner, name: getattr(owner, name, None), qualified_name.split("."), module)


def reduced(jitted: Any) -> tuple[Any, ...] | str:
    settings: Settings = jitted._settings
    module, name = getattr(jitted, "__module__", ""), getattr(jitted, "__qualname__", "")
    if _under_name(sys.modules.get(module), name) is jitted:
        if module != "__main__" or type(settings.function) is not FunctionType:
            return name
        settings = replace(settings, function=getattr(jitted, _ATTRIBUTE))
    return with_sources(jitted, settings)


def with_sources(jitted: Any, settings: Settings) -> tuple[Any, ...]:
    files = {_place(each): each.__code__.co_filename for each in _script_functions(jitted._function, set())}
    return _unpickled, (type(jitted), settings, files, {file: linecache.getlines(file) for file in files.values()})


def _place(function: FunctionType) -> tuple[str, int]:
    return function.__code__.co_qualname, function.__code__.co_firstlineno


def _from_file(code: CodeType, file: str) -> CodeType:
    constants = tuple(_from_file(each, file) if type(each) is CodeType else each for each in code.co_consts)
    return code.replace(co_filename=file, co_consts=constants)


def function_to_pickle(function: Any) -> FunctionType:
    """A copy that is named after the attribute of the jitted function that holds it, so that plain pickle finds it."""
    copy = FunctionType(function.__code__, function.__globals__, None, function.__defaults__, function.__closure__)
    copy.__kwdefaults__ = function.__kwdefaults__
    vars(copy).update(vars(function))
    copy.__name__, copy.__module__, copy.__doc__ = function.__name__, function.__module__, function.__doc__
    copy.__qualname__ = f"{function.__qualname__}.{_ATTRIBUTE}"
    return copy


def _unpickled(cls: Any, settings: Settings, files: dict[tuple[str, int], str], sources: dict[str, list[str]]) -> Any:
    name = getattr(settings.function, "__qualname__", "").removesuffix(f".{_ATTRIBUTE}")
    own = _under_name(sys.modules["__main__"], name)
    if isinstance(own, JitWrapper) and vars(own).get(_ATTRIBUTE) is settings.function:
        return own
    for file, lines in sources.items():
        if lines and linecache.getlines(file) != lines:
            linecache.cache[file] = (sum(map(len, lines)), None, lines, file)
    for function in _script_functions(settings.function, set()):  # Some releases of cloudpickle drop the file's name.
        if (file := files.get(_place(function), function.__code__.co_filename)) != function.__code__.co_filename:
            function.__code__ = _from_file(function.__code__, file)
    return cls(settings)


def _script_functions(value: Any, seen: set[int]) -> Iterator[FunctionType]:
    """The script's functions and methods that `value` may call."""
    if id(value) in seen:
        return
    seen.add(id(value))
    parts: list[Any] = []
    if isinstance(value, JitWrapper | functools.partial | staticmethod | classmethod | property):
        parts = [getattr(value, name, None) for name in ("_function", "func", "__func__", "fget")]
        parts += value.args if isinstance(value, functools.partial) else ()
    elif isinstance(value, Derivative):
        parts = list(value.parts)
    elif isinstance(value, type) and value.__module__ == "__main__":
        parts = [*vars(value).values(), *value.__bases__]
    elif type(value) is FunctionType and value.__module__ == "__main__":
        yield value
        codes = [value.__code__]
        for code in codes:
            codes += (each for each in code.co_consts if type(each) is CodeType)
        parts = [value.__globals__.get(name) for code in codes for name in code.co_names]
        parts.append(getattr(value, "__wrapped__", None))
    elif type(value).__module__ == "__main__":
        parts = [type(value)]
    for part in parts:
        yield from _script_functions(part, seen)

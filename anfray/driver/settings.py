"""A function and the options that `jit` was given for it."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from anfray.api.errors import Location
from anfray.api.targets import Target


@dataclass(frozen=True)
class Settings:
    function: Callable[..., Any]
    target: Target
    sink: bool
    backend: str
    strict: bool  # Whether what does not compile is an error, rather than left to Python.

    @property
    def where(self) -> Location:
        """The line that defines the function, for errors that have no better one."""
        function: Any = inspect.unwrap(self.function)
        while isinstance(function, functools.partial):
            function = inspect.unwrap(function.func)
        code = getattr(function, "__code__", None) or getattr(type(function).__call__, "__code__", None)
        if code is None:
            return Location("<built-in>", 0, getattr(function, "__name__", "function"))
        return Location(code.co_filename, code.co_firstlineno, code.co_name)

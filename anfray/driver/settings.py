"""A function and the options that `jit` was given for it."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from anfray import runtime
from anfray.api.errors import Location
from anfray.api.targets import CPU0, Target
from anfray.boundary.scan import UNLIMITED
from anfray.ir.nodes import Graph

_ROOM = 1500
PROFILE_ALL = ContextVar("PROFILE_ALL", default=False)  # For the functions that are jitted from now on.


@dataclass(frozen=True)
class Settings:
    function: Callable[..., Any]
    target: Target
    sink: bool
    backend: str
    strict: bool  # Whether what does not compile is an error, rather than left to Python.
    _: KW_ONLY
    follows_data: bool = False  # No target was given, so spread and resident arguments decide it.
    resident: bool = False
    is_profiled: bool = field(default_factory=PROFILE_ALL.get)
    # For a gradient, which cannot stop for Python, but can call it. See `frontend.values.opaque`.
    is_strict_only_on_the_path: bool = False

    @property
    def is_placed(self) -> bool:
        """Whether the options ask for compiled code, however long that takes to make or to run."""
        return (self.target, self.sink, self.backend, self.resident) != (CPU0, True, "native", False)

    @property
    def weighs_cost(self) -> bool:
        """Whether a function that compiles may still be left to Python. Not in a Runtime, whose devices should work."""
        return not (self.strict or self.is_placed) and runtime.current() is None

    @property
    def room(self) -> int:
        """For the scan of a call."""
        return UNLIMITED if self.strict or self.is_placed else _ROOM

    def check_aliases(self, root: Graph, inputs: Sequence[Any]) -> None:
        """May refuse the graph, once its alias classes are known."""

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

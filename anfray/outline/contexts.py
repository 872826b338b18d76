"""What a twin's `with` means for the pieces inside it: their device, and whether it may catch their errors."""

from __future__ import annotations

import ast
import contextlib
import dis
import functools
import inspect
import io
import itertools
import threading
from collections.abc import Callable
from contextvars import ContextVar
from types import CodeType, FunctionType
from typing import Any

from anfray.api.errors import Refusal
from anfray.api.targets import Target, on
from anfray.frontend.syntax.source import code_of

PLACEMENT: ContextVar[Target | None] = ContextVar("placement", default=None)


class Placing:
    """`af.on`, for a twin. A generator may leave it in another context than it entered it in, so it keeps no token."""

    def __init__(self, target: Target) -> None:
        self._target = target

    def __enter__(self) -> None:
        self._outer = PLACEMENT.get()
        PLACEMENT.set(self._target)

    def __exit__(self, *exception: object) -> None:
        PLACEMENT.set(self._outer)


class WithSite:
    def __init__(self, on_change: Callable[[], None]) -> None:
        self.may_catch = False  # Whether any manager so far might have.
        self._on_change = on_change

    def manager(self, manager: Any) -> Any:
        if type(manager) is on:
            return Placing(manager._target)
        if not self.may_catch and _may_catch(manager):
            self.may_catch = True
            self._on_change()
        return manager


def _may_catch(manager: Any) -> bool:
    if type(manager) is contextlib._GeneratorContextManager and inspect.isgenerator(manager.gen):
        return _generator_may_catch(manager.gen.gi_code)
    return _exit_may_catch(type(manager))  # type: ignore[arg-type]


@functools.lru_cache(maxsize=256)
def _generator_may_catch(code: CodeType) -> bool:
    """Not if it has only `finally` clauses, and nothing that could jump out of one."""
    try:
        body = code_of(code, {}).definition.body
    except Refusal:
        return True
    catching = ast.ExceptHandler | ast.With | ast.Return | ast.Break | ast.Continue | ast.YieldFrom
    return any(isinstance(node, catching) for top in body for node in ast.walk(top))


@functools.lru_cache(maxsize=256)
def _exit_may_catch(cls: type) -> bool:
    """Only an `__exit__` that gives something true does."""
    method = getattr(cls, "__exit__", None)
    if type(method) is not FunctionType:
        return not issubclass(cls, io.IOBase | type(threading.Lock()) | type(threading.RLock()))
    steps = itertools.pairwise(dis.get_instructions(method))
    returns = ((before, step) for before, step in steps if step.opname.startswith("RETURN"))
    given = (before if step.opname == "RETURN_VALUE" and not step.is_jump_target else step for before, step in returns)
    return any(not step.opname.endswith("_CONST") or step.argval for step in given)

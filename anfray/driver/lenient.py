"""Compiled functions that Python can stand in for. What a strict one refuses, these answer with LeftToPython."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable
from typing import Any, ParamSpec, TypeVar

import numpy as np

from anfray import runtime
from anfray.api.errors import (
    CompileError,
    LeftToPython,
    Location,
    Refusal,
    StartedOver,
    TooLittleWork,
    located,
    may_start_over,
)
from anfray.backends.cpu.big_ints import operations_on_objects
from anfray.boundary.containers import CONTAINERS
from anfray.boundary.pauses import SLICE, is_resumed
from anfray.boundary.scan import Scan
from anfray.driver.function import ERROR_STATE, CompiledFunction
from anfray.driver.settings import Settings
from anfray.driver.surveys import work_so_far
from anfray.driver.version import Version
from anfray.runtime.invocation import Invocation, Remap

P = ParamSpec("P")
R = TypeVar("R")
T = TypeVar("T")

_SMALL = 4096
# Native code has CPython work on very large ints. Each such operation loses what so many units of other work save.
_FEW_OPERATIONS, _WORK_TO_PAY_FOR_ONE = 50, 32


def rough_types(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
    """Quick to find, however large the arguments are. Calls that agree in it are most likely refused alike."""
    every = (*args, *(value for name, value in kwargs.items() if name != SLICE)) if kwargs else args
    return tuple([(x.dtype, x.ndim, x.size > _SMALL) if type(x) is np.ndarray else _rough_type(x) for x in every])


def _rough_type(value: Any) -> Any:
    return (type(value), len(value) > _SMALL) if type(value) in CONTAINERS else type(value)


@functools.lru_cache(maxsize=8)
def _traps(state: object) -> bool:
    """Whether NumPy's error state, which is this object, asks for more than the warnings that it issues by default."""
    settings = np.geterr()
    return settings["under"] != "ignore" or not {"ignore", "warn"}.issuperset(settings.values())


def or_refusal(action: Callable[[], T], where: Location) -> T | CompileError:
    try:
        return action()
    except (Refusal, CompileError) as refusal:
        return located(refusal, where).with_traceback(None)
    except RecursionError:
        return CompileError("this function or its data nests too deeply", "flatten it", where)
    except LeftToPython:
        raise
    except Exception as error:  # A fault of the compiler's is no reason for the function not to run.
        _log_failure(where)
        return CompileError(f"the compiler failed with {error!r}", "report it, with this function", where)


def _log_failure(where: Location) -> None:
    import logging

    logging.getLogger("anfray").warning("%s: the compiler failed, so Python runs this", where, exc_info=True)


class Lenient(CompiledFunction[P, R]):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._refused: dict[Hashable, CompileError] = {}  # By `rough_types`.

    def _may_compile(self, versions: int) -> bool:
        """Whether another version is worth its time, after this many."""
        raise NotImplementedError

    def _call_slowly(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        try:
            return super()._call_slowly(args, kwargs)
        except Exception as error:
            if self._settings.strict or not may_start_over(error):
                raise
            reason = StartedOver(str(error), "avoid such values", self._where)
        self._give_back(self._key(args, kwargs), reason)
        raise LeftToPython(reason, is_new=False)

    def _give_back(self, key: Hashable, reason: CompileError) -> None:
        """Python runs such calls from now on, though they have been compiled."""
        self._refused[key], self._entries = reason, ()
        self._forget_calls()

    def _run_here(self, invocation: Invocation, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self._settings.strict or self._settings.is_placed:
            return super()._run_here(invocation, args, kwargs)
        work, operations = work_so_far(), operations_on_objects()
        result = super()._run_here(invocation, args, kwargs)
        operations = operations_on_objects() - operations
        if operations > _FEW_OPERATIONS and work_so_far() - work < operations * _WORK_TO_PAY_FOR_ONE:
            problem = "most of its work is on ints of over 126 bits, which Python itself does faster"
            self._give_back(self._key(args, kwargs), TooLittleWork(problem, "leave this to Python", self._where))
        return result

    def _prepare(self, args: tuple[Any, ...], kwargs: dict[str, Any], remap: Remap) -> Invocation:
        if self._runs_uncompiled and _traps(ERROR_STATE.get()):
            problem = "compiled code cannot trap floating-point errors, as np.errstate or np.seterr asks here"
            refusal = CompileError(problem, "test the result with np.isfinite instead", self._settings.where)
            raise refusal if self._settings.strict else LeftToPython(refusal, is_new=False)
        return super()._prepare(args, kwargs, remap)

    def _find(self, args: tuple[Any, ...], kwargs: dict[str, Any], remap: Remap) -> tuple[Version, Scan]:
        if self._settings.strict or is_resumed(kwargs):  # Python cannot take over in the middle.
            return super()._find(args, kwargs, remap)
        if self._refused and (reason := self._refused.get(self._key(args, kwargs))) is not None:
            raise LeftToPython(reason, is_new=False)
        found = or_refusal(functools.partial(super()._find, args, kwargs, remap), self._where)
        if isinstance(found, CompileError):
            self._refused[self._key(args, kwargs)] = found = type(found)(*found.args)  # It must keep no frames alive.
            raise LeftToPython(found, is_new=True)
        return found

    @functools.cached_property
    def _where(self) -> Location:
        return self._settings.where

    def _key(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Hashable:
        opened = runtime.current()
        return rough_types(args, kwargs), opened and opened._checkpoints is not None

    def _compile(
        self, arguments: Scan, args: tuple[Any, ...], kwargs: dict[str, Any], remap: Remap
    ) -> tuple[Version, Scan]:
        if not self._settings.strict and not is_resumed(kwargs) and not self._may_compile(len(self._versions)):
            problem = "this was compiled again for too many strings, lengths or keys"
            raise Refusal(problem, "pass what changes as numbers or arrays")
        return super()._compile(arguments, args, kwargs, remap)

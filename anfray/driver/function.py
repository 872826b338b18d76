"""A compiled function: finding the version that suits a call, or making one."""

from __future__ import annotations

import functools
import importlib
import threading
from collections.abc import Callable, Hashable
from contextvars import ContextVar
from dataclasses import dataclass, replace
from types import MethodType
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, TypeVar, cast

from anfray import runtime
from anfray.api.errors import CompileError
from anfray.api.targets import CPU0
from anfray.boundary.scan import UNLIMITED, JitWrapper, Scan, plain_key
from anfray.driver.settings import Settings
from anfray.driver.surveys import survey_quickly
from anfray.driver.version import Version
from anfray.ir.compiling import compiling
from anfray.runtime.arrays import jit_disabled
from anfray.runtime.invocation import Invocation, Remap

# The compiler is imported when it is needed, which it is not if the cache has every version that a process calls.
if TYPE_CHECKING:
    from anfray.backends.cpu.entry import Entry
    from anfray.observe.plan import Plan
    from anfray.runtime.checkpoints.inputs import Origin

P = ParamSpec("P")
R = TypeVar("R")

MAX_VERSIONS = 128  # Per function. The oldest is dropped.
MAX_REMEMBERED_CALLS = 1024
_MOST_FOR_POSITIONS = 8  # Versions of a spread function, after which an index that changes is no longer compiled in.
MAX_ENTRIES = 8  # Per function. A call tries them in turn.
# Writing an entry takes longer than a slow call, and may be in vain. So after a version's first slow calls, few try.
_EAGER_CALLS, _CALLS_BETWEEN_TRIES = 16, 256
_CALLS_WORTH_LLVM = 1 << 15  # Slow calls that take about as long as compiling the entries' library from a warm start.

ERROR_STATE: ContextVar[Any] = importlib.import_module("numpy._core.umath")._extobj_contextvar


class _Entered:
    """Its `__call__` is replaced by native code, which does the same unless an entry admits the call."""

    __slots__ = ("_entries",)
    _entries: tuple[Entry, ...]
    _call_slowly: Callable[..., Any]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._call_slowly(args, kwargs)


@dataclass(slots=True)
class _SlowCalls:
    """Those that have led to one version."""

    error_state: list[Any]  # NumPy's at the latest, which is the only one that the version's entries admit.
    count: int = 0


class CompiledFunction(_Entered, JitWrapper, Generic[P, R]):
    """A function that is compiled when it is called, once for each kind of arguments."""

    _ignores_runtimes = False  # Whether it runs in this process even while a Runtime is open.
    _runs_uncompiled = True  # Whether there is a function for ANFRAY_DISABLE_JIT to run instead.

    def __init__(self, settings: Settings) -> None:
        functools.update_wrapper(self, settings.function, updated=())
        self._settings = settings
        self._function = settings.function
        self._asked_target = None if settings.target == CPU0 else settings.target
        self._versions: list[Version] = []
        self._candidates: dict[Hashable, list[Version]] = {}  # By the exact descriptions of the arguments.
        self._last_used: dict[Hashable, Version] = {}  # By `plain_key`, where the arguments are all of its inputs.
        self._varying: set[Hashable] = set()
        self._growing: set[Hashable] = set()
        self._wanted: set[str] | None = None if settings.room == UNLIMITED else set()
        self._slow_calls: dict[Version, _SlowCalls] = {}
        self._entries = ()  # The latest first.
        self._lock = threading.RLock()

    if TYPE_CHECKING:

        def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R: ...

    def _call_slowly(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Every call that no entry admits. Subclasses override this, and never `__call__`."""
        if self._runs_uncompiled and jit_disabled():
            return self._function(*args, **kwargs)
        if not self._ignores_runtimes and (opened := runtime.current()) is not None:
            return opened._call(self, args, kwargs)
        invocation = self._prepare(args, kwargs, ())
        version = cast(Version, invocation.reconstructions)
        calls = self._slow_calls.get(version) or self._slow_calls.setdefault(version, _SlowCalls([None]))
        calls.error_state[0] = ERROR_STATE.get()
        calls.count += 1
        if 1 < calls.count <= _EAGER_CALLS or calls.count % _CALLS_BETWEEN_TRIES == 0:
            self._add_entry(version, args, kwargs, calls)
        return self._run_here(invocation, args, kwargs)

    def _run_here(self, invocation: Invocation, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return runtime.run_here(invocation)

    def _add_entry(self, version: Version, args: tuple[Any, ...], kwargs: dict[str, Any], calls: _SlowCalls) -> None:
        from anfray.backends.cpu.entry import native_call
        from anfray.driver.entry import write_entry

        entry = write_entry(
            version,
            args,
            kwargs,
            context=(ERROR_STATE, calls.error_state),
            heeds_runtimes=not self._ignores_runtimes,
            heeds_switch=self._runs_uncompiled,
            may_import_llvm=calls.count >= _CALLS_WORTH_LLVM,
        )
        if entry is None:
            return
        others = [each for each in self._entries if each.checks != entry.checks]
        self._entries = (entry, *others[: MAX_ENTRIES - 1])
        if _Entered.__call__ is not (native := native_call(_Entered, "_call_slowly")):
            _Entered.__call__ = native  # type: ignore[method-assign]

    @functools.cached_property
    def _origin(self) -> Origin:
        from anfray.outline.origins import origin_of

        return origin_of(self._function, self._settings.where.function)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __repr__(self) -> str:
        return f"<anfray.jit of {self._function!r}>"

    def explain(self, *args: P.args, **kwargs: P.kwargs) -> Plan:
        """How a call with these arguments would be split over devices. Nothing runs, and no device is needed."""
        from anfray.driver.explaining import explain_call

        return explain_call(self._settings, args, kwargs, runtime.current_remap())

    def _prepare(self, args: tuple[Any, ...], kwargs: dict[str, Any], remap: Remap) -> Invocation:
        key = None if kwargs else plain_key(args, remap)
        if (version := self._last_used.get(key)) is not None and version.guards.hold(args):
            return version.invocation(args, ())
        version, scan = self._find(args, kwargs, remap)
        if (
            key is not None
            and not version.guards.scanned
            and len(scan.leaves) == len(args)
            and not version.depends_on_runtime
        ):
            self._last_used[key] = version
        return version.invocation(scan.leaves, scan.objects)

    def _find(self, args: tuple[Any, ...], kwargs: dict[str, Any], remap: Remap) -> tuple[Version, Scan]:
        arguments = Scan(self._growing, self._settings.room, self._wanted, survey_quickly)
        arguments.add_arguments(args, kwargs)
        key = (remap, *arguments.described)
        for version in self._candidates.get(key, ()):
            if (scan := version.admit(arguments)) is not None:
                return version, scan
        with self._lock:
            if len(self._candidates) >= MAX_REMEMBERED_CALLS:
                self._forget_calls()
            self._candidates[key] = [v for v in reversed(self._versions) if v.takes_arguments(arguments, remap)]
            for version in self._candidates[key]:
                if (scan := version.admit(arguments)) is not None:
                    return version, scan
            version, scan = self._compile(arguments, args, kwargs, remap)
            self._versions = [*self._versions[1 - MAX_VERSIONS :], version]
            self._forget_calls()
            # The new version may suit calls better that an older one has entries for.
            self._entries, self._slow_calls = (), {}
        return version, scan

    def _forget_calls(self) -> None:
        self._candidates.clear()
        self._last_used.clear()

    def _compile(
        self, arguments: Scan, args: tuple[Any, ...], kwargs: dict[str, Any], remap: Remap
    ) -> tuple[Version, Scan]:
        """The first sizes seen are compiled in as constants. Any other size makes all of them run-time values."""
        from anfray.driver.stored import StoredVersion

        def compiled(run_time_dims: bool) -> tuple[Version, Scan]:
            if self._varying or self._growing:  # Another process has not seen what this one has.
                return self._translate(args, kwargs, remap, run_time_dims, similar)
            stored = StoredVersion(self._settings, arguments, remap, run_time_dims)
            if (found := stored.load()) is not None:
                return found
            fresh = self._translate(args, kwargs, remap, run_time_dims, similar)
            return stored.save(fresh[0]) or fresh

        similar = [version for version in self._versions if version.takes_arguments(arguments, remap, any_size=True)]
        self._varying.update(key for version in similar for key in version.guards.changed_variables())
        if _differs_only_in_size(arguments, similar):
            try:
                return compiled(run_time_dims=True)
            except CompileError:
                pass  # It needs some size to be known.
        return compiled(run_time_dims=False)

    @compiling()  # Here already, so that it covers importing the compiler.
    def _translate(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], remap: Remap, run_time_dims: bool, similar: list[Version]
    ) -> tuple[Version, Scan]:
        from anfray.driver.compiler import compile_call
        from anfray.frontend.caller import Options

        options = Options(
            run_time_dims, self._varying, self._growing, frozenset(self._wanted or ()), survey=survey_quickly
        )
        options = replace(options, fixes_positions=len(similar) < _MOST_FOR_POSITIONS)
        compilation = compile_call(self._settings, args, kwargs, remap, options)
        version = Version(compilation, remap, run_time_dims)
        if run_time_dims and similar:
            version.favour_shapes_like(similar[-1])
        # The compiler's graphs are cycles, which would keep the arguments alive until the next collection.
        used = compilation.translation.scan
        self._growing.update(used.places)
        if self._wanted is not None:
            self._wanted.update(version.guards.wanted or ())
        scan = used.continued()
        used.leaves, used.objects, used.growing = [], [], ()
        return version, scan


def _differs_only_in_size(arguments: Scan, versions: list[Version]) -> bool:
    return any(version.admit(arguments, any_size=True) for version in versions)

"""The public `jit` and `load`. Saved programs are imported only when they are used."""

from __future__ import annotations

import functools
import os
import weakref
from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar, overload

from anfray import runtime
from anfray.api.errors import CompileError, LeftToPython
from anfray.api.targets import CPU0, parse_target
from anfray.backends import check_backend
from anfray.boundary.scan import Scan
from anfray.driver.lenient import Lenient, rough_types
from anfray.driver.settings import Settings
from anfray.driver.surveys import Balance, work_so_far
from anfray.driver.version import Version
from anfray.runtime.arrays import jit_disabled
from anfray.runtime.invocation import Invocation, Remap

if TYPE_CHECKING:
    from anfray.driver.outlined import Outlined
    from anfray.driver.program import SavedProgram
    from anfray.observe.plan import Plan
    from anfray.observe.profile import Profile

P = ParamSpec("P")
R = TypeVar("R")

_MOST_VERSIONS = 24  # After so many, only pieces are compiled, which seldom need what keeps changing.
_MOST_OUTLINES = 16


class Jitted(Lenient[P, R]):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._outlined: dict[Hashable, Outlined] = {}  # By `_key`.
        self._warned: set[str] = set()
        self._last_plan: tuple[object, Plan] | None = None  # Of a profile, with what its call was like.
        self._surveying = 0.0  # For the call at hand.
        self._balances: dict[Hashable, Balance] = {}  # By `_key`.

    def compile(self, /, *args: P.args, **kwargs: P.kwargs) -> Any:
        """A linked program for arguments like these, with arrays of any size. It can be called, and has `save`."""
        from anfray.driver.program import compile_program

        return compile_program(replace(self._settings, strict=True, is_strict_only_on_the_path=False), args, kwargs)

    def profile(self, /, *args: P.args, **kwargs: P.kwargs) -> Profile:
        """Make the call, and give its plan with the time that each line took. The first one compiles the code again."""
        from anfray.observe.profile import Recording

        profiled = self._profiled
        with Recording(self._settings.function) as recording:
            result = profiled(*args, **kwargs)
        opened, shapes = runtime.current(), [getattr(arg, "shape", None) for arg in (*args, *kwargs.values())]
        key = rough_types(args, kwargs), shapes, opened and weakref.ref(opened)
        if self._last_plan is None or self._last_plan[0] != key:  # Explaining takes as long as compiling.
            self._last_plan = key, self.explain(*args, **kwargs)
        return recording.profile(self._where, self._last_plan[1], result)

    @functools.cached_property
    def _profiled(self) -> Jitted[P, R]:
        return type(self)(replace(self._settings, is_profiled=True))

    def __reduce__(self) -> tuple[Any, ...] | str:
        from anfray.driver.pickling import reduced

        return reduced(self)

    @functools.cached_property
    def _function_to_pickle(self) -> Any:
        from anfray.driver.pickling import function_to_pickle

        return function_to_pickle(self._function)

    def _may_compile(self, versions: int) -> bool:
        return versions < _MOST_VERSIONS or not self._settings.weighs_cost

    def _call_slowly(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        outlined = self._outlined.get(self._key(args, kwargs)) if self._outlined and not jit_disabled() else None
        if outlined is None:
            try:
                return super()._call_slowly(args, kwargs)
            except LeftToPython as left:
                outlined = self._outline(self._key(args, kwargs), left.reason)
        result = outlined.call_and_save(args, kwargs) if outlined.saves else outlined.twin()(*args, **kwargs)
        if outlined.is_on_trial:
            outlined.end_trial(result)
        return result

    def _find(self, args: tuple[Any, ...], kwargs: dict[str, Any], remap: Remap) -> tuple[Version, Scan]:
        versions = self._versions
        version, scan = super()._find(args, kwargs, remap)
        self._surveying = scan.surveying if self._versions is versions else 0
        return version, scan

    def _run_here(self, invocation: Invocation, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        surveying, self._surveying = self._surveying, 0
        if not surveying or not self._settings.weighs_cost:
            return super()._run_here(invocation, args, kwargs)
        key, before = self._key(args, kwargs), work_so_far()
        result = super()._run_here(invocation, args, kwargs)
        if self._balances.setdefault(key, Balance()).has_run_out_with(surveying, work_so_far() - before):
            problem = "looking through its containers at each call takes longer than compiling saves"
            advice = "put jit on the loop that calls it, or use arrays"
            self._give_back(key, CompileError(problem, advice, self._where))
        return result

    def _outline(self, key: Hashable, reason: CompileError) -> Outlined:
        from anfray.driver.outlined import Outlined

        # NumPy's error state is no lasting reason. Every piece declines while it holds.
        key = key if key in self._refused else None
        with self._lock:
            self._is_left_to_python |= key is not None
            if key not in self._outlined:
                is_full = len(self._outlined) >= _MOST_OUTLINES
                last = next(reversed(self._outlined.values()), None) if is_full else None
                self._outlined[key] = last or Outlined(self._settings, reason, self._warned)
            return self._outlined[key]


@overload
def jit(
    fn: Callable[P, R],
    *,
    target: str | None = ...,
    sink: bool = ...,
    backend: str = ...,
    strict: bool = ...,
    resident: bool = ...,
) -> Jitted[P, R]: ...
@overload
def jit(
    *, target: str | None = ..., sink: bool = ..., backend: str = ..., strict: bool = ..., resident: bool = ...
) -> Callable[[Callable[P, R]], Jitted[P, R]]: ...
def jit(
    fn: Any = None,
    *,
    target: str | None = None,
    sink: bool = True,
    backend: str = "native",
    strict: bool = False,
    resident: bool = False,
) -> Any:
    """Compile a Python function, control flow included. A call or a decorator.

    What cannot be compiled, Python runs, with the loops around and inside it compiled. `strict=True` refuses instead.

    `target` is the device for work that `af.on` does not place, or `"CPU:*"` to spread it over all of a kind. Without
    one, that work follows spread and resident arguments. With `resident=True`, array results stay on their devices.
    `sink=False` leaves all control flow to the VM.
    `backend="reference"` runs each operation in NumPy. With ANFRAY_DISABLE_JIT=1 the function itself runs.
    """
    check_backend(backend)
    default = CPU0 if target is None else parse_target(target, may_be_every=True)

    def wrap(function: Any) -> Any:
        if not callable(function):
            raise TypeError(f"jit takes a function, not {type(function).__name__}; options go by keyword")
        options = default, bool(sink), backend, bool(strict)
        return Jitted(Settings(function, *options, follows_data=target is None, resident=bool(resident)))

    return wrap if fn is None else wrap(fn)


def load(path: str | os.PathLike[str]) -> SavedProgram:
    """The program that `f.compile(...).save(path)` wrote. A file that is damaged or too new raises ValueError."""
    from anfray.driver.program import load_program

    return load_program(path)

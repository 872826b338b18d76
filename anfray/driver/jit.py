"""The public `jit` and `load`. Saved programs are imported only when they are used."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar, overload

from anfray.api.targets import parse_target
from anfray.backends import check_backend
from anfray.driver.function import CompiledFunction
from anfray.driver.settings import Settings

if TYPE_CHECKING:
    from anfray.driver.program import SavedProgram

P = ParamSpec("P")
R = TypeVar("R")


class Jitted(CompiledFunction[P, R]):
    def compile(self, /, *args: P.args, **kwargs: P.kwargs) -> Any:
        """A linked program for arguments like these, with arrays of any size. It can be called, and has `save`."""
        from anfray.driver.program import compile_program

        return compile_program(self._settings, args, kwargs)


@overload
def jit(
    fn: Callable[P, R], *, target: str = ..., sink: bool = ..., backend: str = ..., strict: bool = ...
) -> Jitted[P, R]: ...
@overload
def jit(
    *, target: str = ..., sink: bool = ..., backend: str = ..., strict: bool = ...
) -> Callable[[Callable[P, R]], Jitted[P, R]]: ...
def jit(
    fn: Any = None, *, target: str = "CPU", sink: bool = True, backend: str = "native", strict: bool = False
) -> Any:
    """Compile a plain Python and NumPy function, control flow included. A call or a decorator.

    `target` is the device for work that `af.on` does not place. `sink=False` leaves all control flow to the VM.
    `backend="reference"` runs each operation in NumPy. With ANFRAY_DISABLE_JIT=1 the function itself runs.
    """
    check_backend(backend)
    default = parse_target(target)

    def wrap(function: Any) -> Any:
        if not callable(function):
            raise TypeError(f"jit takes a function, not {type(function).__name__}; options go by keyword")
        return Jitted(Settings(function, default, bool(sink), backend, bool(strict)))

    return wrap if fn is None else wrap(fn)


def load(path: str | os.PathLike[str]) -> SavedProgram:
    """The program that `f.compile(...).save(path)` wrote. A file that is damaged or too new raises ValueError."""
    from anfray.driver.program import load_program

    return load_program(path)

"""The public `grad`, `value_and_grad`, `jacobian` and `hessian`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any

from anfray.api.custom_gradients import Derivative, Request, makes_derivatives
from anfray.api.targets import CPU0
from anfray.driver.function import CompiledFunction
from anfray.driver.jit import Jitted
from anfray.driver.settings import Settings


class Differentiated(Jitted[..., Any]):
    _runs_uncompiled = False

    def __reduce__(self) -> tuple[Any, ...]:
        from anfray.driver.pickling import with_sources

        return with_sources(self, self._settings)


@makes_derivatives({})
def grad(fn: Callable[..., Any], argnums: int | Sequence[int] = 0, *, has_aux: bool = False) -> Jitted[..., Any]:
    """The gradient of `fn`, which gives a real scalar, with respect to the positional arguments `argnums`.

    With `has_aux`, `fn` gives `(scalar, aux)`, and the result is `(gradient, aux)`. The gradient is compiled, with the
    options of `fn` if that is.
    """
    return _differentiated(fn, Request.read(argnums, has_aux))


@makes_derivatives({"with_value": True})
def value_and_grad(
    fn: Callable[..., Any], argnums: int | Sequence[int] = 0, *, has_aux: bool = False
) -> Jitted[..., Any]:
    """Like `grad`, but the result is `(value, gradient)`, or with `has_aux`, `((value, aux), gradient)`."""
    return _differentiated(fn, Request.read(argnums, has_aux, with_value=True))


@makes_derivatives({"of_arrays": True})
def jacobian(fn: Callable[..., Any], argnums: int | Sequence[int] = 0, *, has_aux: bool = False) -> Jitted[..., Any]:
    """Like `grad`, for a function that gives real arrays. The result's axes come first, and then the argument's."""
    return _differentiated(fn, Request.read(argnums, has_aux, of_arrays=True))


@makes_derivatives({"of_arrays": True}, {"of_arrays": True})
def hessian(fn: Callable[..., Any], argnums: int | Sequence[int] = 0, *, has_aux: bool = False) -> Jitted[..., Any]:
    """The Jacobian of the Jacobian."""
    return jacobian(jacobian(fn, argnums, has_aux=has_aux), argnums, has_aux=has_aux)


def _differentiated(fn: Any, request: Request) -> Differentiated:
    if not callable(fn):
        raise TypeError(f"a gradient is taken of a function, not of {type(fn).__name__}")
    return (_remembered if isinstance(fn, Hashable) else _new)(fn, request)


def _new(fn: Any, request: Request) -> Differentiated:
    settings = (
        fn._settings
        if isinstance(fn, CompiledFunction)
        else Settings(fn, CPU0, True, "native", False, follows_data=True)
    )
    is_lenient = not settings.strict or settings.is_strict_only_on_the_path
    function = Derivative(settings.function, request)
    return Differentiated(replace(settings, function=function, strict=True, is_strict_only_on_the_path=is_lenient))


_remembered = functools.lru_cache(maxsize=32)(_new)  # So that `grad(f)(x)` in a Python loop compiles once.

"""What users' code calls to steer a gradient. Outside one, neither changes a value."""

from __future__ import annotations

import copy
import functools
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, ParamSpec, TypeVar

import numpy as np

from anfray.api.resident import Resident

P = ParamSpec("P")
R = TypeVar("R")


def stop_gradient(value: Any) -> Any:
    """The same value, through which no gradient passes. Arrays, in nested tuples, lists and dicts too, are copied."""
    if isinstance(value, dict):
        mapping = copy.copy(value)
        mapping.update({key: stop_gradient(item) for key, item in value.items()})
        return mapping
    if isinstance(value, tuple | list):
        return getattr(type(value), "_make", type(value))(map(stop_gradient, value))
    return np.array(value, order="K") if isinstance(value, np.ndarray | Resident) else value


class custom_vjp(Generic[P, R]):
    """A decorator for a function whose gradient comes from a rule of your own, given with `defvjp`."""

    def __init__(self, function: Callable[P, R]) -> None:
        functools.update_wrapper(self, function, updated=())
        self._parts: tuple[Any, Any, Any] = (function, None, None)

    def defvjp(self, forward: Callable[P, tuple[R, Any]], backward: Callable[[Any, Any], Any]) -> None:
        """`forward(*args)` gives `(result, saved)`. `backward(saved, g)` gives each argument's gradient, or None."""
        self._parts = (self._parts[0], forward, backward)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        result: R = self._parts[0](*args, **kwargs)
        return result


@dataclass(frozen=True, slots=True)
class Request:
    """What a call to a gradient gives."""

    argnums: int | tuple[int, ...]
    has_aux: bool
    with_value: bool
    of_arrays: bool  # Whether the function may give more than one number.

    @staticmethod
    @functools.cache
    def _one(*fields: Any) -> Request:
        return Request(*fields)

    @staticmethod
    def read(argnums: Any, has_aux: Any, *, with_value: bool = False, of_arrays: bool = False) -> Request:
        """Equal requests are one object, as values that stand for themselves must be."""
        numbers = tuple(map(operator.index, argnums)) if isinstance(argnums, tuple | list) else operator.index(argnums)
        return Request._one(numbers, bool(has_aux), with_value, of_arrays)


class Derivative:
    """Stands for the gradient of a function, which only compiled code can call. Items: that and a Request."""

    def __init__(self, function: Any, request: Request) -> None:
        functools.update_wrapper(self, function, updated=())
        self.parts = function, request

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        raise TypeError("a gradient runs only compiled")


# `grad` and its like, which the front end comes before and so cannot import. For each, the options of the requests
# that it nests.
DERIVATIVE_MAKERS: dict[Callable[..., Any], tuple[dict[str, bool], ...]] = {}


def makes_derivatives(*steps: dict[str, bool]) -> Callable[[Callable[P, R]], Callable[P, R]]:
    def register(function: Callable[P, R]) -> Callable[P, R]:
        DERIVATIVE_MAKERS[function] = steps
        return function

    return register

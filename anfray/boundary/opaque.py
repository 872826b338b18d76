"""What Python runs in the middle of a gradient, which cannot stop and let it go on as other compiled code does."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Sized
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True, eq=False)
class Opaque:
    """An object that compiled code holds without knowing anything of it."""

    value: Any


def contents_of(box: Opaque) -> Any:
    return box.value


@dataclass(frozen=True)
class InPython:
    """The function of such a call. Its first argument is what to call."""

    problem: str  # Why it is not compiled.
    is_boxed: bool  # Or else the program knows the type of the result.

    def __call__(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        lent: list[tuple[Any, list[Any]]] = []
        function, args, keywords = _lend((function, args, tuple(kwargs.values())), lent)
        result = function(*args, **dict(zip(kwargs, keywords, strict=True)))
        if any(list(map(id, _items(copy))) != list(map(id, items)) for copy, items in lent):
            raise RuntimeError("inside a gradient, Python is given a copy of a list or a dict, and must not change it")
        return Opaque(result) if self.is_boxed else result


@dataclass(frozen=True)
class Own:
    """An argument that is Python's already, and so is passed as it is."""

    value: Any


def own(box: Opaque) -> Own:
    return Own(box.value)


def _items(container: Any) -> list[Any]:
    return [*container, *container.values()] if isinstance(container, dict) else list(container)


def _lend(value: Any, lent: list[tuple[Any, list[Any]]]) -> Any:
    """Python may keep what it is given, but no write of its could reach the program."""
    if isinstance(value, Own | CallersObject):
        return value.value
    if isinstance(value, np.ndarray):
        (value := value.copy("K")).flags.writeable = False
    elif type(value) is tuple:
        value = tuple(_lend(item, lent) for item in value)
    elif type(value) in (list, dict):
        value = (
            [_lend(x, lent) for x in value] if type(value) is list else {k: _lend(x, lent) for k, x in value.items()}
        )
        lent.append((value, _items(value)))
    return value


@dataclass(frozen=True)
class CallersObject:
    """Such as an open file. What was written to a copy of it in another process would be lost."""

    value: Any

    def __reduce__(self) -> tuple[Any, ...]:
        for name in "stdout", "stderr":
            if self.value is getattr(sys, name):
                return _stream, (name,)
        raise TypeError(f"inside a gradient on Ray, a {type(self.value).__name__} cannot be handed to a library")


def _stream(name: str) -> CallersObject:
    return CallersObject(getattr(sys, name))


def as_numbers(value: Any, most_axes: int) -> Any:
    array = np.asarray(value)
    if array.dtype.kind not in "biuf" or array.ndim > most_axes:
        what = f"an array of {array.dtype} with {array.ndim} axes" if array.ndim else f"a {type(value).__name__}"
        raise TypeError(f"inside a gradient, Python gave {what} here. Compute it outside, and pass it as an argument")
    return np.array(array, float, order="C") if array.ndim else float(array)


def items_of(value: Any) -> tuple[Any, ...]:
    """They are all taken before the loop begins, which only an iterator could tell."""
    if not isinstance(value, Sized):
        raise TypeError(f"inside a gradient, a loop cannot go over a {type(value).__name__}. Make a list of it first")
    return tuple(value)  # type: ignore[arg-type]


class Entered:
    """A context manager. If the program fails inside it, it is left when the program lets go of it."""

    def __init__(self, manager: Any) -> None:
        self._stack = contextlib.ExitStack()
        self.target = self._stack.enter_context(manager)

    def leave(self) -> None:
        self._stack.close()

    __del__ = leave


class Ticker:
    """Moves a progress bar along with a compiled loop, as iterating over the bar would."""

    def __init__(self, bar: Any) -> None:
        self._bar, self._begun = bar, 0

    def begin_trip(self) -> None:
        if self._begun:
            self._bar.update()
        self._begun += 1

    def __del__(self) -> None:
        if self._begun and self._bar.total in (None, self._begun):
            self._bar.update()
        self._bar.close()

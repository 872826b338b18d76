"""The kinds of device, their names, and the `on` marker that places work on them."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ParamSpec, TypeVar
from weakref import WeakKeyDictionary


@dataclass(frozen=True)
class DeviceKind:
    """All that anfray knows of a kind of device outside its package."""

    name: str
    package: str  # It has `ABILITIES` and `open_device`, and is imported when a program first names the kind.
    hue: int  # Of its first device, in drawn plans.
    is_host: bool = False  # It computes in the host's memory, and takes the option `cores`.
    is_simulated: bool = False
    cards: str | None = None  # For real cards, Ray's resource. Such a device takes a `share`, and is told its `card`.


KINDS = {
    kind.name: kind
    for kind in (
        DeviceKind("CPU", "anfray.backends.cpu", hue=255, is_host=True),
        DeviceKind("GPU", "anfray.backends.gpu", hue=150, cards="GPU"),
        DeviceKind("Ascend", "anfray.backends.ascend", hue=55, is_simulated=True),
    )
}

P = ParamSpec("P")
R = TypeVar("R")


EVERY = -1  # As an index.


@dataclass(frozen=True, order=True, slots=True)
class Target:
    kind: str
    index: int = 0

    def __str__(self) -> str:
        return f"{self.kind}:{'*' if self.is_every else self.index}"

    @property
    def is_every(self) -> bool:
        """Whether it stands for all of the runtime's devices of its kind."""
        return self.index == EVERY

    @property
    def traits(self) -> DeviceKind:
        return KINDS[self.kind]


CPU0 = Target("CPU")


def parse_target(name: str, index: int = 0, *, may_be_every: bool = False) -> Target:
    """Read `"GPU"`, `"GPU:1"` or `"GPU:*"`, in any case."""
    if not isinstance(name, str):
        raise TypeError(f"a target is a string such as 'CPU' or 'GPU:1', not {type(name).__name__}")
    spelt, colon, digits = name.strip().partition(":")
    kind = next((kind for kind in KINDS if kind.lower() == spelt.lower()), None)
    if kind is not None and digits == "*":
        if not may_be_every or index:
            raise ValueError(f"one device is needed here, and {name!r} stands for all of a kind")
        return Target(kind, EVERY)
    if kind is None or (colon and not digits.isdecimal()):
        *others, last = KINDS
        kinds = f"{', '.join(others)} and {last}"
        raise ValueError(f"unknown target {name!r}: the kinds are {kinds}, with an optional index ('GPU:1')")
    index = operator.index(index)
    if index < 0:
        raise ValueError(f"a device index cannot be negative, got {index}")
    if colon and index not in (0, int(digits)):
        raise ValueError(f"target {name!r} already has an index, and it is not {index}")
    return Target(kind, int(digits) if colon else index)


# Wrappers made by `on` as a decorator. Not an attribute, which `functools.wraps` would copy to other wrappers.
PLACED: WeakKeyDictionary[Callable[..., Any], tuple[Callable[..., Any], Target]] = WeakKeyDictionary()


class on:
    """Place the work of a `with` block, or of a decorated function, on a device.

    Callees inherit the target and the innermost wins. In uncompiled code it does nothing.
    """

    def __init__(self, target: str, index: int = 0) -> None:
        self._target = parse_target(target, index, may_be_every=True)

    def __enter__(self) -> None:
        return None

    def __exit__(self, *exception: object) -> None:
        return None

    def __call__(self, function: Callable[P, R]) -> Callable[P, R]:
        @functools.wraps(function)
        def placed(*args: P.args, **kwargs: P.kwargs) -> R:
            return function(*args, **kwargs)

        PLACED[placed] = (function, self._target)
        return placed

"""Guesses from two calls at different sizes what later calls' shapes will be like."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from anfray.ir.types import Dim, Shape
from anfray.vm.sunk import UsualShape

_SHORT_AXIS = 64  # Beyond this, code gains little by knowing a length.


def usual_shapes(now: Sequence[Shape], before: Sequence[Shape]) -> tuple[UsualShape, ...]:
    """A short axis that kept its length holds coordinates or channels, and axes that changed together will again.

    Gives nothing where that says too little to be worth code of its own.
    """
    if list(map(len, now)) != list(map(len, before)):
        return ()
    shapes = tuple(tuple(map(_usual, *pair)) for pair in zip(now, before, strict=True))
    arrays_with = Counter(dim for shape in shapes for dim in set(shape) - {None})
    return shapes if any(isinstance(dim, int) or count > 1 for dim, count in arrays_with.items()) else ()


def _usual(now: Dim, before: Dim) -> int | str | None:
    if not now or not before:
        return None
    if now == before <= _SHORT_AXIS:
        return now
    return f"{before} then {now}" if now > 1 else None

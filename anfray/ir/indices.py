"""Shapes and indices as attributes. An entry that only the run time knows stands for the operation's next argument."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any

from anfray.ir.types import Dim, Shape


class _RunTime(Enum):
    RUN_TIME = "?"

    def __repr__(self) -> str:
        return "?"


RUN_TIME = _RunTime.RUN_TIME
Bound = int | _RunTime


@dataclass(frozen=True, slots=True)
class Slice:
    start: Bound | None = None
    stop: Bound | None = None
    step: Bound = 1

    def __repr__(self) -> str:
        bounds = ":".join("" if bound is None else repr(bound) for bound in (self.start, self.stop))
        return bounds if self.step == 1 else f"{bounds}:{self.step!r}"

    def length(self, dim: Dim) -> Dim:
        if dim is None or self.start is RUN_TIME or self.stop is RUN_TIME or self.step is RUN_TIME:
            return None
        return len(range(dim)[self.start : self.stop : self.step])


WHOLE = Slice()
# One entry per axis of the array, and None wherever an axis is added.
Index = tuple[Bound | Slice | None, ...]


def numpy_index(index: Index, values: Iterable[Any]) -> tuple[Any, ...]:
    remaining = iter(values)

    def resolved(entry: Any) -> Any:
        if isinstance(entry, Slice):
            return slice(resolved(entry.start), resolved(entry.stop), resolved(entry.step))
        return next(remaining) if entry is RUN_TIME else entry

    return tuple(map(resolved, index))


def fill(template: Iterable[Any], values: Iterable[Any]) -> tuple[Any, ...]:
    """A shape or an index, with its run-time entries taken from `values`."""
    remaining = iter(values)
    return tuple(next(remaining) if entry is None or entry is RUN_TIME else entry for entry in template)


def split_shape(dims: Sequence[Any]) -> tuple[Shape, list[Any]]:
    """The inverse of `fill`: a shape attribute, and the dimensions that are no ints."""
    return tuple(dim if isinstance(dim, int) else None for dim in dims), [d for d in dims if not isinstance(d, int)]


def split_index(index: Sequence[Any]) -> tuple[Index, list[Any]]:
    """The inverse of `numpy_index`: an index attribute, and the bounds that are no ints."""
    values: list[Any] = []

    def entry(value: Any) -> Any:
        if isinstance(value, slice):
            return Slice(entry(value.start), entry(value.stop), 1 if value.step is None else entry(value.step))
        if isinstance(value, int):
            return max(1 - 2**63, min(value, 2**63 - 1))
        if value is None:
            return None
        values.append(value)
        return RUN_TIME

    return tuple(map(entry, index)), values


def inverse(permutation: Sequence[int]) -> list[int]:
    return sorted(range(len(permutation)), key=permutation.__getitem__)


def run_time_entries(attributes: Mapping[str, Any]) -> int:
    bounds = [(e.start, e.stop, e.step) if isinstance(e, Slice) else (e,) for e in attributes.get("index", ())]
    return sum(each.count(RUN_TIME) for each in bounds) + int(attributes.get("shape", ()).count(None))

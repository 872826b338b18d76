"""Which of a call's inputs share memory."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from anfray.boundary.schema import ListSurvey
from anfray.ir.types import SCALAR_TYPES


def _span(value: Any) -> tuple[int, int]:
    """The addresses that an array covers. Anything else covers only itself."""
    if isinstance(value, np.ndarray):
        start = value.__array_interface__["data"][0]
    elif hasattr(type(value), "__cuda_array_interface__"):
        start = value.data.ptr
    else:
        return id(value), id(value) + 1
    if not value.size:
        return 0, 0
    reaches = [(dim - 1) * stride for dim, stride in zip(value.shape, value.strides, strict=True)]
    return start + sum(r for r in reaches if r < 0), start + sum(r for r in reaches if r > 0) + value.itemsize


def _spans(value: Any) -> list[tuple[int, int]]:
    """A run-time list covers the arrays in it too."""
    return [_span(each) for each in (value, *(ListSurvey(value).arrays if type(value) is list else ()))]


def overlap(first: Any, second: Any) -> bool:
    if type(first) is np.ndarray and type(second) is np.ndarray:
        return np.may_share_memory(first, second)
    return bool(overlapping_groups((first, second)))


def overlapping_groups(inputs: Sequence[Any]) -> list[list[int]]:
    """An input may be in several groups."""
    groups: list[set[int]] = []
    reach = 0
    for (start, end), position in sorted(
        (span, i) for i, x in enumerate(inputs) if type(x) not in SCALAR_TYPES for span in _spans(x)
    ):
        if start >= reach:
            groups.append(set())
        groups[-1].add(position)
        reach = max(reach, end)
    return [sorted(group) for group in groups if len(group) > 1]

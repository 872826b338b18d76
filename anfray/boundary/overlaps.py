"""Which of a call's inputs share memory."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from anfray.api.resident import Resident
from anfray.boundary.classes import is_generator_class, is_plain_class
from anfray.boundary.containers import SEQUENCES
from anfray.boundary.structure import attributes_of
from anfray.ir.types import SCALAR_TYPES

_ATOMS = frozenset((type(None), str, *SCALAR_TYPES))
(_ONE_HOLDER,) = map(sys.getrefcount, [object()])


def parts_of(value: Any) -> Collection[Any]:
    """What a run-time object holds directly. A generator holds its source of bits, and that its seed sequence."""
    if isinstance(value, (tuple, set, *SEQUENCES)):
        return value
    if isinstance(value, dict):
        return value.values()
    if is_plain_class(type(value)):
        return attributes_of(value).values()
    if type(value).__module__.startswith("numpy.random"):
        if is_generator_class(type(value)):
            return (value._bit_generator,)
        if type(seeds := getattr(value, "seed_seq", None)) is np.random.SeedSequence:
            return (seeds,)
    return ()


def _span(value: Any) -> tuple[int, int]:
    """The addresses that an array covers. Anything else covers only itself."""
    if isinstance(value, np.ndarray):
        # The address follows the object's header. NumPy's own ways of asking for it take five times as long.
        start = ctypes.c_size_t.from_address(id(value) + object.__basicsize__).value
        if value.flags.forc and value.size:
            return start, start + value.nbytes
    elif hasattr(type(value), "__cuda_array_interface__"):
        start = value.data.ptr
    else:
        return id(value), id(value) + 1
    if not value.size:
        return 0, 0
    reaches = [(dim - 1) * stride for dim, stride in zip(value.shape, value.strides, strict=True)]
    return start + sum(r for r in reaches if r < 0), start + sum(r for r in reaches if r > 0) + value.itemsize


def spans(value: Any) -> list[tuple[int, int]]:
    """The addresses of a value, and of all inside it that can change and that anything else might reach."""
    if type(value) is np.ndarray:
        return [_span(value)]
    found, arrays, seen = [value], list[Any](), {id(value)}
    for each in found:  # It grows meanwhile.
        if issubclass(type(each), Resident):
            if (memory := each._shared_memory()) is not None:
                arrays.append(memory)
        elif (parts := parts_of(each)) and not _ATOMS.issuperset(map(type, parts)):
            for references, part in zip(list(map(sys.getrefcount, parts)), parts, strict=True):
                if type(part) is np.ndarray:
                    # Any view of it would refer to it. A tuple, though, may be in other inputs too.
                    if references > _ONE_HOLDER or not part.flags.owndata or isinstance(each, tuple):
                        arrays.append(part)
                elif type(part) not in _ATOMS and id(part) not in seen:
                    seen.add(id(part))
                    found.append(part)
    return [_span(each) for each in (*found, *arrays) if not isinstance(each, tuple)]


class Claim(NamedTuple):
    """What a program assumes of an input: that it overlaps none of another group, unless neither is written."""

    position: int
    group: int
    written: bool


def worth_checking(claims: Sequence[Claim]) -> bool:
    return any(claim.written for claim in claims) and len({claim.group for claim in claims}) > 1


def are_apart(claims: Sequence[Claim], inputs: Sequence[Any]) -> bool:
    """Whether the claims hold. The native entry's step of this name makes the same sweep."""
    if len(claims) == 2:  # The usual case, which NumPy answers sooner than the spans could be found.
        first, second = inputs[claims[0].position], inputs[claims[1].position]
        if type(first) is np.ndarray and type(second) is np.ndarray and not np.may_share_memory(first, second):
            return True
    reach = written_reach = mixed_reach = 0  # How far the spans so far go: any, written ones, and those of two groups.
    leader = writer = -1  # The groups that go furthest.
    claimed = [(*span, group, written) for position, group, written in claims for span in spans(inputs[position])]
    for start, end, group, written in sorted(claimed):
        if start == end:
            continue
        if start < written_reach and group != writer:
            return False
        if group != leader:
            mixed_reach = max(mixed_reach, min(end, reach))
        if written and start < mixed_reach:
            return False
        if end > reach:
            reach, leader = end, group
        if written and end > written_reach:
            written_reach, writer = end, group
    return True


def overlapping_groups(inputs: Sequence[Any]) -> list[list[int]]:
    """An input may be in several groups."""
    groups: list[set[int]] = []
    reach = 0
    for (start, end), position in sorted(
        (span, i) for i, x in enumerate(inputs) if type(x) not in SCALAR_TYPES for span in spans(x)
    ):
        if start >= reach:
            groups.append(set())
        groups[-1].add(position)
        reach = max(reach, end)
    return [sorted(group) for group in groups if len(group) > 1]

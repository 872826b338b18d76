"""Which of a call's inputs share memory."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from anfray.boundary.classes import is_generator_class
from anfray.ir.types import SCALAR_TYPES

_ATOMS = frozenset((type(None), str, *SCALAR_TYPES))


def parts_of(value: Any) -> Collection[Any]:
    """What a run-time object holds directly. A generator holds its source of bits, and that its seed sequence."""
    if isinstance(value, list | tuple):
        return value
    if type(value) is dict:
        return value.values()
    if type(value).__module__.startswith("numpy.random"):
        if is_generator_class(type(value)):
            return (value._bit_generator,)
        if type(seeds := getattr(value, "seed_seq", None)) is np.random.SeedSequence:
            return (seeds,)
    return ()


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


def spans(value: Any) -> list[tuple[int, int]]:
    """The addresses of a value, and of all inside it that can change."""
    if type(value) is np.ndarray:
        return [_span(value)]
    found, seen = [value], {id(value)}
    for each in found:  # It grows meanwhile.
        if (parts := parts_of(each)) and not _ATOMS.issuperset(map(type, parts)):
            new = {id(part): part for part in parts if type(part) not in _ATOMS and id(part) not in seen}
            seen.update(new)
            found += new.values()
    return [_span(each) for each in found if not isinstance(each, tuple)]


class Claim(NamedTuple):
    """What a program assumes of an input: that it overlaps none of another group, unless neither is written."""

    position: int
    group: int
    written: bool


def are_apart(claims: Sequence[Claim], inputs: Sequence[Any]) -> bool:
    """Whether the claims hold. The native entry's step of this name makes the same sweep."""
    reach = written_reach = mixed_reach = 0  # How far the spans so far go: any, written ones, and those of two groups.
    leader = writer = -1  # The groups that go furthest.
    for start, end, group, written in sorted(_claimed_spans(claims, inputs)):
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


def _claimed_spans(claims: Sequence[Claim], inputs: Sequence[Any]) -> Iterator[tuple[int, int, int, bool]]:
    """Finding an array's address is slow, and needless if it is the only input in the memory that it owns."""
    values = [inputs[claim.position] for claim in claims]
    owners = list(map(_owner_of, values))
    if None not in owners and len(set(owners)) == len(owners):
        return
    for (_, group, written), value in zip(claims, values, strict=True):
        yield from ((start, end, group, written) for start, end in spans(value) if start < end)


def _owner_of(value: Any) -> int | None:
    """The id of the array that allocated an array's memory, if one did."""
    if type(value) is not np.ndarray:
        return None
    owner = value if value.base is None else value.base
    return id(owner) if type(owner) is np.ndarray and owner.flags.owndata else None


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

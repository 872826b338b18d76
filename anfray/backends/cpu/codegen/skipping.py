"""Finds the stretches of a kernel's elements that only serve one side of a select.

A vector skips such a stretch if none of its lanes takes that side. So work under a sparse mask costs no more vectors
than the mask has true elements.
"""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterator
from typing import NamedTuple, TypeAlias

from anfray.backends.cpu.codegen import scalars
from anfray.backends.cpu.codegen.schedule import known, operands
from anfray.kernels import loop_ir
from anfray.kernels.nests import defines

Guard: TypeAlias = tuple[loop_ir.Value, bool] | None  # A condition, and the value at which the work is needed.

# In cycles. Less is not worth a branch, which is often mispredicted.
_WORTH_SKIPPING = 16
_COSTS = {loop_ir.Read: 3, loop_ir.Gather: 6, loop_ir.Write: 8}


class Stretch(NamedTuple):
    elements: list[loop_ir.Element]
    guard: Guard = None
    results: tuple[loop_ir.Value, ...] = ()  # What later elements use of a guarded one.


def stretches(body: list[loop_ir.Element], always_needed: Collection[loop_ir.Value]) -> Iterator[Stretch]:
    """The body, in order."""
    guards, done = _guards(body, always_needed), 0
    places = {value: place for place, element in enumerate(body) for value in defines(element)}
    skipped: set[Guard] = set()
    for guard, group in itertools.groupby(body, guards.__getitem__):
        elements = list(group)
        is_known = guard is not None and places.get(guard[0], -1) < done
        done += len(elements)
        # What a write would put back may have been skipped, and then the write must be too.
        must = guard in skipped and any(isinstance(each, loop_ir.Write) for each in elements)
        if guard is None or not is_known or not (must or _is_worth_skipping(elements, guard[0], body)):
            yield Stretch(elements)
            continue
        skipped.add(guard)
        used = {value for element in body[done:] for value in operands(element)}
        yield Stretch(elements, guard, tuple(value for each in elements for value in defines(each) if value in used))


def while_busy(body: list[loop_ir.Element]) -> Guard:
    """For a kernel in order: a guard that all its writes have, and that only they can change.

    Positions where it fails on one trip therefore do nothing on any later one.
    """
    guard, *others = set(_where_writes_change(body).values()) or [None]
    moving: set[loop_ir.Value] = set()
    for each in body:
        counts = isinstance(each, loop_ir.Position) and each.axis == 0
        walks = isinstance(each, loop_ir.Read) and known(each.access.strides[0]) != 0
        if counts or walks or not moving.isdisjoint(operands(each)):
            moving.update(defines(each))
    return None if others or guard is None or guard[0] in moving else guard


def _is_worth_skipping(elements: list[loop_ir.Element], condition: loop_ir.Value, body: list[loop_ir.Element]) -> bool:
    """Under a mask that lies in memory, a total or an update would otherwise fetch many times the mask's bytes."""
    is_stored = any(isinstance(each, loop_ir.Read) and each.result is condition for each in body)
    has_total = any(isinstance(each, loop_ir.Reduce) for each in body)
    fetches = any(isinstance(each, loop_ir.Read if has_total else loop_ir.Write) for each in elements)
    return (is_stored and fetches) or sum(map(_cost, elements)) >= _WORTH_SKIPPING


def _cost(element: loop_ir.Element) -> int:
    return scalars.cycles(element.op) if isinstance(element, loop_ir.Compute) else _COSTS.get(type(element), 0)


def _guards(body: list[loop_ir.Element], always_needed: Collection[loop_ir.Value]) -> dict[loop_ir.Element, Guard]:
    writes = _where_writes_change(body)
    needed: dict[loop_ir.Value, Guard] = dict.fromkeys(always_needed)
    guards: dict[loop_ir.Element, Guard] = {}
    for element in reversed(body):
        guard = None
        if isinstance(element, loop_ir.Write):
            guard = writes[element]
        elif isinstance(element, loop_ir.Compute | loop_ir.Read | loop_ir.Gather):
            guard = needed.get(element.result)
        guards[element], args = guard, operands(element)
        wanted: list[Guard] = [guard] * len(args)
        if isinstance(element, loop_ir.Compute) and element.op == "select":
            if guard is None:
                wanted = [None, (args[0], True), (args[0], False)]
            elif guard[0] is args[0]:
                wanted[0] = None
        for arg, when in zip(args, wanted, strict=True):
            needed[arg] = when if needed.get(arg, when) == when else None
    return guards


def _where_writes_change(body: list[loop_ir.Element]) -> dict[loop_ir.Write, Guard]:
    """A write has a guard if on one side of a select it puts back what is there.

    Any write since that was read may be to the same memory, so it must have the same guard.
    """
    places = {value: place for place, element in enumerate(body) for value in defines(element)}
    guards: dict[loop_ir.Write, Guard] = {}
    for place, write in enumerate(body):
        if not isinstance(write, loop_ir.Write):
            continue
        guards[write], select = None, body[places.get(write.value, place)]
        if write.combine or not isinstance(select, loop_ir.Compute) or select.op != "select":
            continue
        for kept, holds in (select.args[2], True), (select.args[1], False):
            old, *since = body[places.get(kept, place) : place + 1]
            if isinstance(old, loop_ir.Read) and _are_alike(old.access, write.access):
                earlier = {guards[each] for each in since[:-1] if isinstance(each, loop_ir.Write)}
                guards[write] = (select.args[0], holds) if earlier <= {(select.args[0], holds)} else None
    return guards


def _are_alike(x: loop_ir.Access, y: loop_ir.Access) -> bool:
    return (x.pointer, x.strides) == (y.pointer, y.strides)

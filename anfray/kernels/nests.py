"""Buffers, and loop nests that are still open to fusion. The last pass closes each nest into a Kernel."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from anfray.errors import Location
from anfray.ir.types import DType
from anfray.kernels import form
from anfray.kernels.form import Block, Value
from anfray.vm.sunk import Memory


class Layout(NamedTuple):
    dtype: DType
    shape: tuple[Value, ...]
    strides: tuple[Value, ...]
    order: tuple[int, ...]


@dataclass(eq=False, slots=True)
class Buffer:
    """What a pointer points into: an allocation if `fresh`, else whatever arrived as one array."""

    owner: Value
    root: Value
    memory: Memory
    fresh: bool
    age: int
    whole: Layout | None = None  # Of the array that fills it, if that is dense.

    def may_overlap(self, other: Buffer) -> bool:
        """Buffers that are only read count as apart."""
        if self is other:
            return True
        younger = self if self.age > other.age else other
        return self.memory.written and self.memory.number == other.memory.number and not younger.fresh


class Footprint(NamedTuple):
    pointer: Value
    strides: tuple[Value, ...]  # Along the nest's axes.
    itemsize: int
    unrolled: tuple[tuple[Value, Value], ...] = ()  # The extent and stride of each axis that one position covers.


class Touch(NamedTuple):
    """A statement's use of one array."""

    buffer: Buffer
    writes: bool
    # Equal for uses of the same elements at each position of a nest. None for gathers, combining writes and the like.
    footprint: Footprint | None = None

    def conflicts(self, other: Touch) -> bool:
        return (self.writes or other.writes) and self.buffer.may_overlap(other.buffer)

    def aligned(self, other: Touch) -> bool:
        return self.footprint is not None and self.footprint == other.footprint


@dataclass(eq=False, slots=True)
class Nest:
    """A kernel in the place of its launch, which uses the values around it directly."""

    extents: tuple[Value, ...]
    location: Location
    sweeps: list[form.Sweep] = field(default_factory=lambda: [form.Sweep([])])
    touches: list[Touch] = field(default_factory=list)

    def elements(self) -> Iterator[form.Element]:
        for sweep in self.sweeps:
            yield from sweep.body
            yield from sweep.after

    @property
    def results(self) -> tuple[Value, ...]:
        return tuple(e.result for e in self.elements() if isinstance(e, form.Reduce) and not e.per_row)


def values_of(box: form.Boxed | form.View) -> tuple[Value, ...]:
    parts = box.parts if isinstance(box, form.Boxed) else box
    return (parts.owner, parts.pointer, *parts.shape, *parts.strides) if isinstance(parts, form.View) else parts


def uses(item: Any) -> tuple[Value, ...]:
    """What a statement or an element reads itself, without the blocks or elements inside it."""
    match item:
        case form.Compute() | form.Loop() | form.Call() | form.Launch():
            return item.args
        case form.Load():
            return (item.pointer,)
        case form.Store():
            return item.pointer, item.value
        case form.Check():
            return item.failed, *item.details
        case form.Read():
            return item.access.pointer, *item.access.strides
        case form.Write():
            return item.access.pointer, *item.access.strides, item.value
        case form.Allocate():
            return (item.size,)
        case Nest():
            return item.extents
        case form.If():
            return (item.condition,)
        case form.Gather():
            return item.pointer, item.offset
        case form.Reduce():
            return (item.value,)
        case form.Routine():
            return tuple(value for view in item.views for value in (view.pointer, *view.shape, *view.strides))
        case form.Callback():
            return tuple(value for box in item.args for value in values_of(box))
    return ()


def defines(item: Any) -> tuple[Value, ...]:
    if hasattr(item, "result"):
        return (item.result,)
    if isinstance(item, form.Allocate):
        return item.owner, item.pointer
    if isinstance(item, form.Callback):
        return tuple(v for box in item.results for v in values_of(box) if not isinstance(v, form.Const))
    return getattr(item, "results", ())


def written_pointer(item: Any) -> Value | None:
    if isinstance(item, form.Store):
        return item.pointer
    if isinstance(item, form.Write):
        return item.access.pointer
    return item.views[0].pointer if isinstance(item, form.Routine) else None


def may_move(compute: form.Compute) -> bool:
    """A divisor or a shift count may be safe only because of a test or a check above it."""
    return compute.op not in ("quot", "rem", "shl", "shr") or isinstance(compute.args[1], form.Const)


def substitute(element: form.Element, replace: Any) -> form.Element:
    """A copy of the element, with `replace` applied to every value, results included."""
    match element:
        case form.Compute():
            args = tuple(map(replace, element.args))
            return form.Compute(replace(element.result), element.op, args)
        case form.Position():
            return form.Position(replace(element.result), element.axis)
        case form.Gather():
            return form.Gather(replace(element.result), replace(element.pointer), replace(element.offset))
        case form.Reduce():
            return form.Reduce(replace(element.result), element.combine, replace(element.value), element.per_row)
    access = form.Access(replace(element.access.pointer), tuple(map(replace, element.access.strides)))
    if isinstance(element, form.Read):
        return form.Read(replace(element.result), access)
    return form.Write(access, replace(element.value), element.combine)


def inner_blocks(statement: Any) -> tuple[Block, ...]:
    if isinstance(statement, form.If):
        return statement.then, statement.otherwise
    return (statement.body,) if isinstance(statement, form.Loop) else ()


def all_blocks(block: Block) -> list[Block]:
    """The block and all those inside it, each before its own inner ones."""
    blocks = [block]
    for found in blocks:
        for statement in found.statements:
            blocks += inner_blocks(statement)
    return blocks

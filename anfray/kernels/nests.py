"""Buffers, and loop nests that are still open to fusion. The last pass closes each nest into a Kernel."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple

from anfray.api.errors import Location
from anfray.ir.nodes import AliasClass
from anfray.ir.types import DType
from anfray.kernels import loop_ir
from anfray.kernels.loop_ir import Block, Value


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
    memory: AliasClass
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
    sweeps: list[loop_ir.Sweep] = field(default_factory=lambda: [loop_ir.Sweep([])])
    touches: list[Touch] = field(default_factory=list)
    in_order: bool = False

    def elements(self) -> Iterator[loop_ir.Element]:
        for sweep in self.sweeps:
            yield from sweep.body
            yield from sweep.after

    @property
    def results(self) -> tuple[Value, ...]:
        return tuple(each.result for each in reductions_in(self.elements()) if not each.per_row)


def parts_of(item: Any) -> list[Any]:
    """The elements directly inside an element."""
    if isinstance(item, loop_ir.Fold):
        return [*item.bounding, *item.checking, *item.body]
    return item.reports if isinstance(item, loop_ir.Break) else []


def reductions_in(elements: Iterable[Any]) -> Iterator[loop_ir.Reduce]:
    for element in elements:
        yield from [element] if isinstance(element, loop_ir.Reduce) else reductions_in(parts_of(element))


def values_of(box: loop_ir.Boxed | loop_ir.View) -> tuple[Value, ...]:
    parts = box.parts if isinstance(box, loop_ir.Boxed) else box
    return (parts.owner, parts.pointer, *parts.shape, *parts.strides) if isinstance(parts, loop_ir.View) else parts


def uses(item: Any) -> tuple[Value, ...]:
    """What a statement or an element reads itself, without the blocks or elements inside it."""
    match item:
        case loop_ir.Compute() | loop_ir.Call() | loop_ir.Launch():
            return item.args
        case loop_ir.Loop():
            return *item.args, *conditions_of(item)
        case loop_ir.Exact():
            return item.needed, *item.args, *item.usual
        case loop_ir.Load():
            return (item.pointer,)
        case loop_ir.Store():
            return item.pointer, item.value
        case loop_ir.Check():
            return item.failed, *item.details
        case loop_ir.Read():
            return item.access.pointer, *item.access.strides
        case loop_ir.Write():
            return item.access.pointer, *item.access.strides, item.value
        case loop_ir.Allocate():
            return (item.size,)
        case Nest():
            return item.extents
        case loop_ir.If():
            return (item.condition,)
        case loop_ir.Gather():
            return item.pointer, item.offset
        case loop_ir.Reduce():
            return (item.value,)
        case loop_ir.Tally():
            return item.pointer, item.offset, item.value, item.shift, item.pitch
        case loop_ir.Break():
            return item.condition, *(report.value for report in item.reports)
        case loop_ir.Fold():
            used, own = [value for part in parts_of(item) for value in uses(part)], local_values(item)
            return tuple(value for value in (item.trips, item.bound, *item.terms, *used) if value not in own)
        case loop_ir.Routine():
            return tuple(value for view in item.views for value in (view.pointer, *view.shape, *view.strides))
        case loop_ir.Callback():
            return tuple(value for box in item.args for value in values_of(box))
    return ()


def conditions_of(loop: loop_ir.Loop) -> tuple[Value, ...]:
    """Those under which its trips may run at once."""
    shared = (loop.sharing.on_threads, loop.sharing.on_lanes, loop.sharing.is_brief) if loop.sharing else ()
    return (loop.independence.holds, *shared) if loop.independence else shared


def defines(item: Any) -> tuple[Value, ...]:
    if hasattr(item, "result"):
        return (item.result,)
    if isinstance(item, loop_ir.Allocate):
        return item.owner, item.pointer
    if isinstance(item, loop_ir.Callback):
        return tuple(v for box in item.results for v in values_of(box) if not isinstance(v, loop_ir.Const))
    if isinstance(item, loop_ir.Fold):
        return *item.totals, *(report.result for report in reductions_in([item]))
    return getattr(item, "results", ())


def local_values(item: Any) -> tuple[Value, ...]:
    """Those that exist only inside an element."""
    if not isinstance(item, loop_ir.Fold):
        return ()
    return (
        item.position,
        item.start,
        item.stop,
        item.index,
        *(value for part in parts_of(item) for value in defines(part)),
    )


def written_pointer(item: Any) -> Value | None:
    if isinstance(item, loop_ir.Store | loop_ir.Tally):
        return item.pointer
    if isinstance(item, loop_ir.Write):
        return item.access.pointer
    return item.views[0].pointer if isinstance(item, loop_ir.Routine) else None


def has_no_bits(value: Value) -> bool:
    """Whether it is a constant whose bytes are all zero, which -0.0 is not."""
    return isinstance(value, loop_ir.Const) and value.value == 0 and math.copysign(1, value.value) > 0


def may_move(statement: loop_ir.Compute | loop_ir.Exact) -> bool:
    """A divisor, a shift count or an exponent may be safe only because of a test or a check above it."""
    if isinstance(statement, loop_ir.Exact):
        return statement.op not in ("floordiv", "mod", "truediv", "lshift", "rshift", "pow", "int")
    return statement.op not in ("quot", "rem", "shl", "shr") or isinstance(statement.args[1], loop_ir.Const)


def substitute(element: loop_ir.Element | loop_ir.Break, replace: Any) -> Any:
    """A copy of the element, with `replace` applied to every value, results included."""
    match element:
        case loop_ir.Compute():
            args = tuple(map(replace, element.args))
            return loop_ir.Compute(replace(element.result), element.op, args)
        case loop_ir.Position():
            return loop_ir.Position(replace(element.result), element.axis)
        case loop_ir.Gather():
            return loop_ir.Gather(replace(element.result), replace(element.pointer), replace(element.offset))
        case loop_ir.Reduce():
            return loop_ir.Reduce(replace(element.result), element.combine, replace(element.value), element.per_row)
        case loop_ir.Break():
            return loop_ir.Break(replace(element.condition), [substitute(each, replace) for each in element.reports])
        case loop_ir.Fold() | loop_ir.Tally():
            return type(element)(*(_substitute_in(getattr(element, each.name), replace) for each in fields(element)))
    access = loop_ir.Access(replace(element.access.pointer), tuple(map(replace, element.access.strides)))
    if isinstance(element, loop_ir.Read):
        return loop_ir.Read(replace(element.result), access)
    return loop_ir.Write(access, replace(element.value), element.combine)


def _substitute_in(part: Any, replace: Any) -> Any:
    if isinstance(part, list):
        return [substitute(element, replace) for element in part]
    if isinstance(part, tuple):
        return tuple(map(replace, part))
    return replace(part) if isinstance(part, Value) else part


def inner_blocks(statement: Any) -> tuple[Block, ...]:
    if isinstance(statement, loop_ir.If):
        return statement.then, statement.otherwise
    return (statement.body,) if isinstance(statement, loop_ir.Loop) else ()


def all_blocks(block: Block) -> list[Block]:
    """The block and all those inside it, each before its own inner ones."""
    blocks = [block]
    for found in blocks:
        for statement in found.statements:
            blocks += inner_blocks(statement)
    return blocks


def all_statements(block: Block) -> list[loop_ir.Statement]:
    """Those of `all_blocks`, in its order."""
    return [statement for inner in all_blocks(block) for statement in inner.statements]

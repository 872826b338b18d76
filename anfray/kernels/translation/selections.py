"""Rewrites work on the elements that a mask selects as work on whole arrays, so that nothing is compressed.

`y[m] = f(x[m])` becomes `y[...] = where(m, f(x), y)`, and `x[m].sum()` becomes `where(m, x, 0).sum()`. That needs every
use of the mask's positions, and of what they select, to be of such a kind. No scalar form raises, so computing the
other elements does no harm.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from anfray.ir.operation import Operation, Role, never
from anfray.ir.types import INT, ArrayType, ScalarType
from anfray.kernels.arrays import TEMPORARY, memory_of
from anfray.kernels.facts import INT64
from anfray.kernels.translation import lowering_for
from anfray.kernels.translation.indexing import array_type_of
from anfray.kernels.translation.lowerings import OperationUse, has_scalar_form
from anfray.kernels.translation.reductions import identity_of
from anfray.kernels.translation.survey import Survey
from anfray.ops import arrays, elementwise, host, linalg, python, reductions, views
from anfray.vm import sunk
from anfray.vm.sunk import Literal, Operand, Register, Step

_MOST_REDUCTIONS = 8  # Each may be a pass over the whole array, however little is selected.


@dataclass
class Rewritten:
    unit: sunk.Unit
    # Checks that an array has its mask's shape, each with its `nonzero` step. They must all fold away.
    hopes: dict[Step, Step] = field(default_factory=dict)

    @functools.cached_property
    def survey(self) -> Survey:
        return Survey(self.unit)


def without_selections(unit: sunk.Unit, excluded: Collection[Step]) -> Rewritten:
    """`excluded` are `nonzero` steps to leave as they are."""
    candidates = [s for s in unit.statements() if isinstance(s, Step) and s.op is arrays.nonzero and s not in excluded]
    rewritten = Rewritten(unit)
    if not candidates or unit.callees:
        return rewritten
    flow, edits = _Flow(unit.entry.body), dict[Step, list[Step]]()
    for nonzero in candidates:
        with suppress(_NeedsPositions):
            selection = _Selection(flow, nonzero)
            edits |= selection.edits
            rewritten.hopes |= dict.fromkeys(selection.hopes, nonzero)
    if edits:
        rewritten.unit = replace(unit, entry=replace(unit.entry, body=_edited(unit.entry.body, edits)))
    return rewritten


def _edited(block: sunk.Block, edits: dict[Step, list[Step]]) -> sunk.Block:
    def replacements(statement: sunk.Statement) -> Iterator[sunk.Statement]:
        inner = [_edited(each, edits) for each in sunk.blocks_of(statement)]
        match statement:
            case Step():
                yield from edits.get(statement, [statement])
            case sunk.If():
                yield replace(statement, then=inner[0], otherwise=inner[1])
            case sunk.Switch():
                yield replace(statement, arms=tuple(inner))
            case sunk.Loop():
                yield replace(statement, body=inner[0])
            case _:
                yield statement

    return sunk.Block([new for old in block.statements for new in replacements(old)], block.exit)


class _NeedsPositions(Exception):
    """Some use of the selection cannot do without them."""


class _Flow:
    """Who uses each register, and where each statement stands."""

    def __init__(self, body: sunk.Block) -> None:
        self.order = list(sunk.walk(body))
        self.places = {statement: place for place, statement in enumerate(self.order)}
        self.definitions: dict[Operand, sunk.Statement] = {result: s for s in self.order for result in s.results}
        self.users: dict[Operand, list[Any]] = defaultdict(list)
        self.blocks: dict[sunk.Statement, sunk.Block] = {}
        self.loops: dict[sunk.Statement, sunk.Loop | None] = {}
        self._visit(body, None)

    def _visit(self, block: sunk.Block, loop: sunk.Loop | None) -> None:
        for statement in block.statements:
            self.blocks[statement], self.loops[statement] = block, loop
            for arg in dict.fromkeys(getattr(statement, "args", ())):
                self.users[arg].append(statement)
            for inner in sunk.blocks_of(statement):
                self._visit(inner, statement if isinstance(statement, sunk.Loop) else loop)
        for value in block.exit.values if block.exit else ():
            self.users[value].append(block.exit)

    def may_change(self, array: Register, after: Step, before: Step) -> bool:
        def writes(statement: sunk.Statement) -> bool:
            if not isinstance(statement, Step) or statement.op.role in (Role.COMPUTE, Role.VIEW, Role.SHAPE):
                return False
            target = statement.args[0] if statement.op.role is Role.WRITE else None
            return not isinstance(target, Register) or memory_of(target).number == memory_of(array).number

        between = self.order[self.places[after] + 1 : self.places[before]]
        return memory_of(array).written and any(map(writes, between))


class _Selection:
    def __init__(self, flow: _Flow, nonzero: Step) -> None:
        self.flow, self.nonzero, self.step = flow, nonzero, nonzero
        self.edits: dict[Step, list[Step]] = {nonzero: []}
        self.hopes: list[Step] = []
        self.whole: dict[Operand, Operand] = {}  # For each array of selected elements, the one of the mask's shape.
        mask, self.positions = self._unravelled()
        steps = self._users()
        is_given = mask not in flow.definitions or flow.loops[flow.definitions[mask]] is not flow.loops[nonzero]
        totals = sum(step.op in (reductions.reduce, linalg.matmul) for step in steps)
        if not steps or totals > (1 if is_given else _MOST_REDUCTIONS):
            raise _NeedsPositions
        self.mask = self._as_it_is_now(mask, until=steps[-1])
        if any(step.op is views.dim or step.attrs.get("combine") in _EXTREMES for step in steps):
            ones = self._emit(elementwise.cast, self.mask, dtype=INT64)
            self.count = self._emit(python.convert, self._total(ones, "add"), to=INT)
        for self.step in steps:
            self.edits[self.step] = []
            _RULES.get(self.step.op, _Selection._elementwise)(self, *self.step.args)

    def _unravelled(self) -> tuple[Register, tuple[Operand, ...]]:
        """The mask as it was before it was flattened, and the positions along each of its axes."""
        flow, (mask,), (flat,) = self.flow, self.nonzero.args, self.nonzero.results
        if not isinstance(mask, Register):
            raise _NeedsPositions
        reshape = flow.definitions.get(mask)
        if not isinstance(reshape, Step) or reshape.op is not views.reshape or not self._divisions(flat):
            return mask, (flat,)
        source, positions = reshape.args[0], list[Operand]()
        if not isinstance(source, Register) or flow.may_change(source, reshape, self.nonzero):
            raise _NeedsPositions
        if flow.users[mask] == [self.nonzero] and reshape.attrs["shape"] == (-1,):
            self.edits[reshape] = []
        for axis in range(array_type_of(source).ndim - 1, 0, -1):
            if not (divisions := self._divisions(flat)):
                raise _NeedsPositions
            for self.step in divisions:
                self.edits[self.step] = []
                self._hope(self._emit(python.convert, self.step.args[1], to=INT), source, axis)
            positions.insert(0, divisions[0].results[0])
            (flat,) = divisions[1].results
        self.step = self.nonzero
        return source, (flat, *positions)

    def _divisions(self, flat: Register) -> list[Step]:
        """Its remainder and its quotient by a number, if those are its only uses."""
        users, ops = self.flow.users[flat], [elementwise.UFUNCS[each] for each in (np.remainder, np.floor_divide)]
        found = [each for op in ops for each in users if getattr(each, "op", None) is op]
        are_by_numbers = all(each.args[0] is flat and isinstance(each.args[1].type, ScalarType) for each in found)
        return found if len(users) == 2 and [each.op for each in found] == ops and are_by_numbers else []

    def _users(self) -> list[Step]:
        """The steps that use the positions, or arrays that come of them, in order."""
        flow, found, pending = self.flow, set[Step](), list(self.positions)
        while pending:
            for user in flow.users[pending.pop()]:
                # In an inner loop, the positions would serve many trips.
                if not isinstance(user, Step) or flow.loops[user] is not flow.loops[self.nonzero]:
                    raise _NeedsPositions
                if user not in found:
                    found.add(user)
                    pending += (result for result in user.results if isinstance(result.type, ArrayType))
        return sorted(found, key=flow.places.__getitem__)

    # New steps, in place of the current one

    def _emit(self, op: Operation, *args: Operand, gives: tuple[Register, ...] | None = None, **attrs: Any) -> Any:
        if gives is None:
            type_ = op.infer(*(arg.type for arg in args), **attrs)
            gives = (Register(type_, TEMPORARY if isinstance(type_, ArrayType) else None),)
        self.edits[self.step].append(replace(self.step, op=op, args=args, attrs=attrs, results=gives))
        return gives[0] if gives else None

    def _hope(self, length: Operand, mask: Operand, axis: int) -> None:
        is_equal = self._emit(python.eq, length, self._emit(views.dim, mask, axis=axis))
        self._emit(host.check, is_equal, gives=(), error=IndexError, message="")
        self.hopes.append(self.edits[self.step][-1])

    def _copy(self, array: Operand) -> Any:
        return self._emit(arrays.copy, array, order=array_type_of(array).copy_order)

    def _as_it_is_now(self, array: Register, until: Step) -> Any:
        return self._copy(array) if self.flow.may_change(array, self.step, until) else array

    def _total(self, array: Operand, combine: str, gives: tuple[Register, ...] | None = None) -> Any:
        axes = tuple(range(array_type_of(array).ndim))
        return self._emit(reductions.reduce, array, gives=gives, combine=combine, axes=axes, keepdims=False)

    def _where(self, chosen: Operand, otherwise: Operand | float) -> Any:
        if not isinstance(otherwise, Register | Literal):
            dtype = array_type_of(chosen).dtype
            otherwise = Literal(dtype.type(otherwise), ScalarType(dtype))
        return self._emit(elementwise.where, self.mask, chosen, otherwise)

    def _of(self, operand: Operand) -> Operand:
        if operand not in self.whole and not isinstance(operand.type, ScalarType):
            raise _NeedsPositions
        return self.whole.get(operand, operand)

    def _indexed(self, array: Operand, positions: tuple[Operand, ...]) -> Register:
        """The array, if the mask selects single elements of it."""
        if positions != self.positions or array in (*self.whole, *positions) or not isinstance(array, Register):
            raise _NeedsPositions
        given, wanted = array_type_of(array).shape, array_type_of(self.mask).shape
        if len(given) != len(wanted) or any(None not in (x, y) and x != y for x, y in zip(given, wanted, strict=True)):
            raise _NeedsPositions
        for axis in range(len(given)):
            self._hope(self._emit(views.dim, array, axis=axis), self.mask, axis)
        return array

    @property
    def _use(self) -> OperationUse:
        step = self.step
        return OperationUse(step.op, [arg.type for arg in step.args], step.result_type, step.attrs)

    # A rule for each operation

    def _gather(self, array: Operand, *positions: Operand) -> None:
        (picked,) = self.step.results
        last = max(self.flow.users[picked], key=self.flow.places.__getitem__, default=self.step)
        self.whole[picked] = self._as_it_is_now(self._indexed(array, positions), until=last)

    def _scatter(self, array: Operand, values: Operand, *positions: Operand) -> None:
        target = self._indexed(array, positions)
        if self.step.attrs["combine"] is not None:
            raise _NeedsPositions
        self._emit(views.assign, target, self._where(self._of(values), target), gives=())

    def _assign(self, target: Operand, source: Operand) -> None:
        """As in `a[m] += 1`. Nothing else can see the target, so it need not be written."""
        flow = self.flow
        if (
            not self.whole.keys() >= {target, source}
            or flow.blocks[flow.definitions[target]] is not flow.blocks[self.step]
        ):
            raise _NeedsPositions
        new = self.whole[source]
        self.whole[target] = self._copy(new) if isinstance(new, Register) and memory_of(new).written else new

    def _part(self, array: Operand) -> None:
        if not isinstance(array, Register) or memory_of(array).written:
            raise _NeedsPositions
        whole = self._of(array)
        whole = self._copy(whole) if isinstance(whole, Register) and memory_of(whole).written else whole
        self.whole[self.step.results[0]] = self._emit(views.part, whole, **self.step.attrs)

    def _elementwise(self, *operands: Operand) -> None:
        if not has_scalar_form(self._use):
            raise _NeedsPositions
        (result,) = self.step.results
        computed = self._emit(self.step.op, *map(self._of, operands), **self.step.attrs)
        # One with several readers may be stored. The select lets a backend skip the work where nothing is selected.
        self.whole[result] = self._where(computed, 0) if len(self.flow.users[result]) > 1 else computed

    def _dim(self, array: Operand) -> None:
        self._emit(python.convert, self.count, gives=self.step.results, to=INT)

    def _reduce(self, array: Operand) -> None:
        combine = self.step.attrs["combine"]
        if not isinstance(self.step.result_type, ScalarType) or lowering_for(self._use, never) is None:
            raise _NeedsPositions
        neutral = identity_of(combine, array_type_of(array).dtype)
        self._total(self._where(self._of(array), neutral), combine, self.step.results)
        if combine in _EXTREMES:
            message = f"zero-size array to reduction operation {combine} which has no identity"
            has_any = self._emit(python.ne, self.count, Literal(0, INT))
            self._emit(host.check, has_any, gives=(), error=ValueError, message=message)

    def _matmul(self, left: Operand, right: Operand) -> None:
        if not self._use.is_computable:
            raise _NeedsPositions
        products = self._emit(elementwise.UFUNCS[np.multiply], self._of(left), self._of(right))
        self._total(self._where(products, 0), "add", self.step.results)


_EXTREMES = ("minimum", "maximum")
_RULES: dict[Operation, Callable[..., None]] = {
    arrays.gather: _Selection._gather,
    arrays.scatter: _Selection._scatter,
    views.assign: _Selection._assign,
    views.part: _Selection._part,
    views.dim: _Selection._dim,
    reductions.reduce: _Selection._reduce,
    linalg.matmul: _Selection._matmul,
}

"""Runs several trips of an independent loop at once, one in each lane of the vectors.

Where lanes part at a branch, both arms run, each under a *mask* of its lanes. A loop goes on until its last lane
has left. Each lane does just the arithmetic that its trip would do alone, so no result changes.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import TypeAlias

from anfray.backends.cpu import math
from anfray.backends.cpu.codegen import scalars
from anfray.backends.cpu.codegen.emitter import LlvmFunction, LlvmValue, StackSlot
from anfray.backends.cpu.codegen.types import BOOL, I64, Type
from anfray.backends.cpu.codegen.variation import Variation
from anfray.kernels import loop_ir
from anfray.kernels.loop_ir import Block, Value
from anfray.kernels.nests import all_blocks, may_move
from anfray.kernels.ranges import back_edges

Mask: TypeAlias = LlvmValue | None  # None for all lanes. Code under a mask runs only if some lane is in it.
Arrival: TypeAlias = Callable[[Sequence[Value], Mask], None]  # Takes the lanes that yield or repeat, and their values.
_MOST_UNGUARDED = 4


def _may_run_on(statement: loop_ir.Statement) -> bool:
    """Whether it is harmless after a check that has failed."""
    if isinstance(statement, loop_ir.Compute):
        return may_move(statement) and statement.op != "ipow"
    return isinstance(statement, loop_ir.Check | loop_ir.Exact)


class LaneWriter:
    def __init__(
        self,
        f: LlvmFunction,
        variation: Variation,
        lanes: int,
        outer: Callable[[Value], LlvmValue],
        burn: Callable[[int], None],
        mark: Callable[[loop_ir.Statement], None],
        give_up: str,
    ) -> None:
        """`outer` gives the values from before the loop. Code jumps to `give_up` if any lane needs more than this."""
        self.f, self.variation, self.lanes = f, variation, lanes
        self.outer, self.burn, self.mark, self.give_up = outer, burn, mark, give_up
        self.values: dict[Value, LlvmValue] = {}  # A line has that of its first lane.
        self.repeat: Arrival = lambda values, mask: None
        self.repeats_at_once = False  # Whether a back edge is a jump, as all lanes take it.
        self.troubles: list[LlvmValue] = []  # Lanes that must give up. One test serves several checks.

    def write(self, counter: Value, first: LlvmValue) -> None:
        self.values[counter] = first
        self._block(self.variation.trip, None, self.repeat)
        self.burn(self._work(self.variation.trip))

    def _work(self, block: Block) -> int:
        return sum(len(inner.statements) for inner in all_blocks(block)) * max(1, self.lanes // 4)

    # Values

    def _get(self, value: Value) -> LlvmValue:
        return self.values[value] if value in self.values else self.outer(value)

    def _vector(self, value: Value) -> LlvmValue:
        if (slope := self.variation.slopes.get(value)) is None:
            return self._get(value).splat(self.lanes)
        return self._get(value) + self.f.lanes_of(I64, [lane * slope for lane in range(self.lanes)])

    def _type(self, value: Value) -> Type:
        return scalars.type_of_kind(value.kind).vector(self.lanes if value in self.variation.varying else 1)

    def _variables(self, values: Sequence[Value]) -> list[StackSlot]:
        return [self.f.variable(self._type(value), 0) for value in values]

    def _assign(self, variables: Sequence[StackSlot], values: Sequence[Value], only: Mask = None) -> None:
        for variable, value in zip(variables, values, strict=True):
            if variable.type.lanes == 1:
                variable.set(self._get(value))
            else:
                variable.set(self._vector(value) if only is None else only.select(self._vector(value), variable.get()))

    def _bind(self, values: Sequence[Value], variables: Sequence[StackSlot]) -> None:
        self.values.update(zip(values, (variable.get() for variable in variables), strict=True))

    def _full(self, mask: Mask) -> LlvmValue:
        return self.f.const(BOOL.vector(self.lanes), True) if mask is None else mask

    @staticmethod
    def _among(mask: Mask, condition: LlvmValue) -> LlvmValue:
        """A select, since the condition may be poison in the other lanes."""
        return condition if mask is None else mask.select(condition, False)

    # Statements

    def _block(self, block: Block, mask: Mask, arrive: Arrival) -> None:
        with ExitStack() as guards:
            for statement in block.statements:
                self.mark(statement)
                if not _may_run_on(statement):
                    self._test_troubles()
                if isinstance(statement, loop_ir.Callback):
                    self.f.jump(self.give_up)
                    return
                if not isinstance(statement, loop_ir.If):
                    getattr(self, f"_{type(statement).__name__.lower()}")(statement, mask)
                elif (left := self._if(statement, mask)) is not None:
                    mask = left
                    if statement is not block.statements[-1] or self._needs_a_lane(Block([], block.exit)):
                        guards.enter_context(self.f.when(left.any()))
            self._test_troubles()
            if block.exit is not None:
                (self.repeat if isinstance(block.exit, loop_ir.Repeat) else arrive)(block.exit.values, mask)

    def _needs_a_lane(self, block: Block) -> bool:
        """Whether it is worth a test to skip the block if its mask is empty, or it would then be wrong to run it."""
        is_harmless = all(isinstance(x, loop_ir.Compute) and scalars.cycles(x.op) == 1 for x in block.statements)
        sets_values = isinstance(block.exit, loop_ir.Yield) and bool(block.exit.values)
        return not is_harmless or len(block.statements) > _MOST_UNGUARDED or sets_values

    def _if(self, statement: loop_ir.If, mask: Mask) -> Mask:
        """Returns the lanes that come out of it, unless those are all that went in."""
        f, results = self.f, self._variables(statement.results)
        is_split = self.variation.differs(statement.condition)
        loses_lanes = not self.repeats_at_once and bool(back_edges(Block([statement])))
        left = f.variable(BOOL.vector(self.lanes), False)

        def arrive(values: Sequence[Value], own: Mask) -> None:
            self._assign(results, values, own if is_split else None)
            left.set(left.get() | self._full(own))

        if is_split:
            condition = self._vector(statement.condition)
            for arm, taken in ((statement.then, condition), (statement.otherwise, ~condition)):
                own = self._among(mask, taken)
                with f.when(own.any()) if self._needs_a_lane(arm) else ExitStack():
                    self._block(arm, own, arrive)
        else:
            with f.when(self._get(statement.condition)) as otherwise:
                self._block(statement.then, mask, arrive)
                otherwise()
                self._block(statement.otherwise, mask, arrive)
        self._bind(statement.results, results)
        return left.get() if loses_lanes else None

    def _loop(self, loop: loop_ir.Loop, mask: Mask) -> None:
        f, parameters, results = self.f, self._variables(loop.parameters), self._variables(loop.results)
        diverges, has_one_edge = loop in self.variation.divergent, len(back_edges(loop.body)) == 1
        going_on = f.variable(BOOL.vector(self.lanes), self._full(mask))

        def carry(values: Sequence[Value], own: Mask, only: Mask) -> None:
            self._assign(parameters, values, only)
            for parameter, value in zip(loop.parameters, values, strict=True):
                if isinstance(parameter, loop_ir.Excess):
                    f.jump_if(self._among(self._full(own), self._vector(value).ne(0)).any(), self.give_up, likely=False)

        carry(loop.args, mask, None)
        outer = self.repeat, self.repeats_at_once
        with f.loop() as trips:

            def repeat(values: Sequence[Value], own: Mask) -> None:
                carry(values, own, own if diverges and not has_one_edge else None)
                if diverges:
                    going_on.set(going_on.get() | self._full(own))
                else:
                    self.burn(self._work(loop.body))
                    f.jump(trips.again)

            self.repeat, self.repeats_at_once = repeat, not diverges
            self._bind(loop.parameters, parameters)
            self.values |= {x: f.const(self._type(x), 0) for x in loop.parameters if isinstance(x, loop_ir.Excess)}
            if diverges:
                mask = going_on.get()
                going_on.set(False)
            self._block(loop.body, mask, lambda values, own: self._assign(results, values, own if diverges else None))
            if diverges:
                f.jump_if(~going_on.get().any(), trips.done)
                self.burn(self._work(loop.body))
            else:
                f.jump(trips.done)
        self.repeat, self.repeats_at_once = outer
        self._bind(loop.results, results)

    def _give_up_if(self, condition: Value, mask: Mask) -> None:
        if self.variation.differs(condition):
            self.troubles.append(self._among(mask, self._vector(condition)))
        else:
            self.f.jump_if(self._get(condition), self.give_up, likely=False)

    def _test_troubles(self) -> None:
        if self.troubles:
            found = functools.reduce(lambda earlier, later: earlier.select(True, later), self.troubles)
            self.f.jump_if(found.any(), self.give_up, likely=False)
            self.troubles = []

    def _check(self, check: loop_ir.Check, mask: Mask) -> None:
        self._give_up_if(check.failed, mask)

    def _exact(self, statement: loop_ir.Exact, mask: Mask) -> None:
        self._give_up_if(statement.needed, mask)
        for result, usual in zip(statement.results, statement.usual, strict=True):
            self.values[result] = self._vector(usual) if result in self.variation.varying else self._get(usual)

    def _compute(self, statement: loop_ir.Compute, mask: Mask) -> None:
        op, type_ = statement.op, self._type(statement.result)
        args = list(map(self._get if type_.lanes == 1 else self._vector, statement.args))
        if type_.lanes > 1 and op in math.OPS:
            self.values[statement.result] = self._lane_by_lane(op, args, self._full(mask))
            return
        if type_.lanes > 1 and mask is not None and op in ("quot", "rem", "ipow") and args[1].constant is None:
            args[1] = mask.select(args[1], 1)
        self.values[statement.result] = scalars.compute(self.f, op, args, type_.scalar)

    def _lane_by_lane(self, op: str, args: Sequence[LlvmValue], mask: LlvmValue) -> LlvmValue:
        """The vector forms of the C library's functions may differ from those in the last bits."""
        type_ = args[0].type

        def write(f: LlvmFunction, chosen: LlvmValue, *vectors: LlvmValue) -> LlvmValue:
            places, left = [f.stack(type_.size * type_.lanes) for _ in vectors], f.variable(I64, chosen)
            for place, vector in zip(places, vectors, strict=True):
                f.store(place, vector)
            with f.loop() as loop:
                f.jump_if(left.get().eq(0), loop.done)
                offset = f.call("llvm.cttz.i64", I64, left.get(), f.const(BOOL, True)) * type_.size
                f.store(places[0] + offset, math.call(f, op, [f.load(type_.scalar, x + offset) for x in places]))
                left.set(left.get() & (left.get() - 1))
            return f.load(type_, places[0])

        function = self.f.module.shared(f"lanes.{op}.{type_.suffix}", type_, [I64, *[type_] * len(args)], write)
        return self.f.call(function, type_, mask.bitcast(Type("u", self.lanes)).to(I64), *args)

    def _load(self, load: loop_ir.Load, mask: Mask) -> None:
        type_ = self._type(load.result)
        pointer = (
            self._get(load.pointer)
            if type_.lanes == 1 or self.variation.is_adjacent(load)
            else self._vector(load.pointer)
        )
        self.values[load.result] = self.f.load(type_, pointer, mask if type_.lanes > 1 else None)

    def _store(self, store: loop_ir.Store, mask: Mask) -> None:
        pointer = self._get(store.pointer) if self.variation.is_adjacent(store) else self._vector(store.pointer)
        self.f.store(pointer, self._vector(store.value), mask)

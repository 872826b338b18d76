"""The ground on which statements are rendered: one LLVM function's values, jumps, failures and fuel."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from anfray.api.errors import Location
from anfray.backends.cpu.codegen import scalars
from anfray.backends.cpu.codegen.counting_loops import tell
from anfray.backends.cpu.codegen.emitter import LlvmFunction, LlvmValue, Operand, StackSlot
from anfray.backends.cpu.codegen.pieces import PieceFrame
from anfray.backends.cpu.codegen.rendering import Rendering
from anfray.backends.cpu.codegen.types import I32, I64, PTR
from anfray.backends.cpu.failures import FIRST_SITE, Site, out_of_memory
from anfray.backends.cpu.signature import WORD
from anfray.backends.cpu.support.records import PARALLEL_WORK, State, call
from anfray.backends.cpu.support.zeros import BYTES_PER_CYCLE
from anfray.kernels import loop_ir

SIZE = np.dtype(np.int64)


@dataclass
class Target:
    """Where a Yield or a Repeat goes."""

    label: str
    variables: list[StackSlot]
    work_before: int = 0


class WriterBase:
    def __init__(self, rendering: Rendering, f: LlvmFunction, frame: PieceFrame) -> None:
        self.rendering = rendering
        self.f = f
        self.frame = frame
        self.state = f.args[0]
        self.values: dict[loop_ir.Value, LlvmValue] = {}
        self.loops: list[Target] = []
        self.work = 0  # Rough cycles of the statements so far, not counting those that spend fuel themselves.
        self.fuel: StackSlot | None = None  # The state's fuel, while a loop of scalar work keeps it in a register.
        self.may_poll = True
        self.progress: tuple[LlvmValue, ...] = ()  # What to tell of the outermost loop at a poll.
        self.areas: dict[int, LlvmValue] = {}
        self.marks = None if rendering.marks is None else State.marks.get(self.state)

    # Values

    def _get(self, value: loop_ir.Value) -> LlvmValue:
        if isinstance(value, loop_ir.Const):
            return scalars.constant(self.f, value)
        return self.values[value] if value in self.values else self.frame.fetch(self.f, value)

    def _all(self, values: Sequence[loop_ir.Value]) -> list[LlvmValue]:
        return [self._get(value) for value in values]

    def area(self, size: int) -> LlvmValue:
        """Stack memory for passing values, which is free again after each statement."""
        size = max(64, 1 << (size - 1).bit_length())
        if size not in self.areas:
            self.areas[size] = self.f.stack(size, WORD)
        return self.areas[size]

    def _load_all(self, values: Sequence[loop_ir.Value], slots: LlvmValue) -> None:
        for number, value in enumerate(values):
            self.values[value] = self.f.load(scalars.type_of_kind(value.kind), slots + number * WORD)

    def constant(self, value: Any) -> int:
        return self.rendering.callbacks.place_of(value)

    def zeroed(self, size: int) -> LlvmValue:
        return self.frame.zeroed(self.f, size)

    def new_buffer(self, size: LlvmValue, location: Location, zeroed: bool = False) -> LlvmValue:
        if zeroed:
            self.spend(size >> BYTES_PER_CYCLE.bit_length() - 1)
        owner = call(self.f, "anfray.allocate_zeros" if zeroed else "anfray.allocate", PTR, self.state, size)
        self.fail_if(owner.eq(0), Site(out_of_memory, (SIZE,), location), [size])
        return owner

    def _mark(self, statement: loop_ir.Statement) -> None:
        if self.rendering.marks is not None and self.marks is not None:
            self.rendering.marks.write(statement, self.marks)

    # Jumps

    def _target(self, kinds: Sequence[loop_ir.Kind]) -> Target:
        return Target(self.f.label(), [self.f.variable(scalars.type_of_kind(kind)) for kind in kinds], self.work)

    def _go(self, target: Target, values: Sequence[LlvmValue]) -> None:
        for variable, value in zip(target.variables, values, strict=True):
            variable.set(value)
        self.f.jump(target.label)

    def _arrive(self, target: Target, values: Sequence[loop_ir.Value]) -> None:
        self.f.place(target.label)
        self.values.update(zip(values, (variable.get() for variable in target.variables), strict=True))

    # Failure. Nothing is freed on the way out: the entry frees whatever is in the state's ring.

    def fail_if(self, failed: LlvmValue, site: Site, details: Sequence[LlvmValue] = ()) -> None:
        with self.f.when(failed, likely=False):
            self._fail(site, details)

    def _fail(self, site: Site, details: Sequence[LlvmValue]) -> None:
        for number, detail in enumerate(details):
            self.f.store(self.state + (State.DETAILS + number * WORD), detail)
        self.f.ret(FIRST_SITE + len(self.rendering.sites))
        self.rendering.sites.append(site)

    def pass_on(self, status: LlvmValue) -> None:
        with self.f.when(status.ne(0), likely=False):
            self.f.ret(status)

    # Fuel

    def use_fuel(self, work: Operand) -> None:
        """Count work that the next back edge will make up for."""
        if not isinstance(work, LlvmValue):
            self.work += int(work)
        elif self.fuel is None:
            State.fuel.add(self.state, -work)
        else:
            self.fuel.set(self.fuel.get() - work)

    def _burn(self, work: int) -> None:
        """Count work against the fuel, and poll when there is none left."""
        f = self.f
        self.use_fuel(f.const(I64, work))
        if not self.may_poll:
            return
        with f.when((State.fuel.get(self.state) if self.fuel is None else self.fuel.get()) < 0, likely=False):
            self.pass_on(call(f, "anfray.poll", I32, self.state))
            if self.progress:
                tell(self.state, *self.progress)
            if self.fuel is not None:
                self.fuel.set(State.fuel.get(self.state))

    @staticmethod
    def _is_small(work: LlvmValue) -> bool:
        return work.constant is not None and work.constant < PARALLEL_WORK

    def spend(self, work: LlvmValue, run: Callable[[bool], None] = lambda shared: None) -> None:
        """Count the work, and `run` it, saying whether it may be large enough for threads to share."""

        def large() -> None:
            if self.may_poll:
                self.pass_on(call(self.f, "anfray.spend", I32, self.state, work))
            if self.fuel is not None or not self.may_poll:
                self.use_fuel(work)
            run(True)

        if self._is_small(work):
            self.work += int(work.constant or 0)
            run(False)
        elif work.constant is None and self.loops:  # A back edge will poll, so small work needs no library call.
            with self.f.when(work < PARALLEL_WORK) as otherwise:
                self.use_fuel(work)
                run(False)
                otherwise()
                large()
        else:
            large()

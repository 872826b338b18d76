"""The marks by which profiled code tells the sampler what it is doing: see `sampling.py`.

A mark is one store, made where the line changes. A loop that is all one line has none inside it.
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from typing import Any

from anfray.api.errors import Location
from anfray.backends.cpu.codegen import scalars
from anfray.backends.cpu.codegen.emitter import LlvmValue
from anfray.backends.cpu.codegen.types import I64
from anfray.backends.cpu.sampling import MOST_MARKS
from anfray.backends.timings import Mark
from anfray.kernels import loop_ir
from anfray.kernels.loop_ir import Block, Value
from anfray.kernels.nests import all_blocks, all_statements, defines, inner_blocks
from anfray.ops.exchange import exchange

_LIGHT = 2  # A line of so few operations on ints, as a `for` has, counts with the one before it.


class Marks:
    def __init__(self, module: loop_ir.Module, lines: Mapping[Value, Location]) -> None:
        self.table = [Mark(())]  # By number. The sampler ignores the first.
        self._lines = lines
        self._numbers: dict[Mark, int] = {}
        self._own: dict[Any, int] = {}  # Of the first statement of each line.
        self._needed: dict[Any, int] = {}  # Of those that may come after another mark.
        for body in (module.body, *(function.body for function in module.functions)):
            for block in all_blocks(body):
                self._name(block)
            self._place(body, None)

    def write(self, statement: Any, place: LlvmValue) -> None:
        if statement in self._needed:
            f = place.function
            f.do(f"store volatile {f.const(I64, self._needed[statement])}, {place}")

    def note_python(self, callback: loop_ir.Callback) -> None:
        """The step has turned out to have no native code."""
        if (number := self._own.get(callback)) is not None:
            self.table[number] = self.table[number]._replace(kind="python")

    def _name(self, block: Block) -> None:
        for mark, group in itertools.groupby(block.statements, self._mark_of):
            statements = list(group)
            if isinstance(mark, loop_ir.Callback):
                self._name_callback(mark)
            elif mark is not None and sum(map(_weight, statements)) > _LIGHT and len(self.table) < MOST_MARKS:
                if mark not in self._numbers:
                    self._numbers[mark] = len(self.table)
                    self.table.append(mark)
                self._own.update(dict.fromkeys(statements, self._numbers[mark]))

    def _name_callback(self, callback: loop_ir.Callback) -> None:
        """An exchange has a mark for each peer after its own, and says which one it waits for by an offset."""
        step, marks = callback.step, [Mark(((callback.step.location, 1.0),))]
        if step.op is exchange:
            ranks = range(int(step.attrs["route"].moves[:, [0, 2]].max(initial=0)) + 1)
            marks = [Mark(marks[0].shares, "transfer"), *(Mark(marks[0].shares, "waiting", rank) for rank in ranks)]
        if len(self.table) + len(marks) <= MOST_MARKS:
            self._own[callback] = len(self.table)
            self.table += marks

    def _mark_of(self, statement: Any) -> Mark | loop_ir.Callback | None:
        if isinstance(statement, loop_ir.Callback):
            return statement
        if isinstance(statement, loop_ir.Launch) and statement.shares:
            return Mark(statement.shares)
        if isinstance(statement, loop_ir.If | loop_ir.Loop):
            return None
        values = (statement.pointer,) if isinstance(statement, loop_ir.Store) else defines(statement)
        line = getattr(statement, "location", None) or next(filter(None, map(self._lines.get, values)), None)
        return line and Mark(((line, 1.0),))

    def _place(self, block: Block, current: int | None) -> None:
        for statement in block.statements:
            inside = [x for inner in inner_blocks(statement) for x in all_statements(inner)]
            numbers = {self._own[each] for each in (statement, *inside) if each in self._own}
            calls = any(isinstance(each, loop_ir.Call) for each in inside)
            if not inside or (isinstance(statement, loop_ir.Loop) and len(numbers) == 1 and not calls):
                if numbers and numbers != {current}:
                    (current,) = numbers
                    self._needed[statement] = current
            elif calls or not numbers <= {current}:
                for inner in inner_blocks(statement):
                    self._place(inner, current if isinstance(statement, loop_ir.If) else None)
                current = None
            current = None if isinstance(statement, loop_ir.Call) else current


def _weight(statement: Any) -> int:
    if isinstance(statement, loop_ir.Compute):
        if statement.result.kind == "bool":
            return 0
        is_float = getattr(statement.args[0].kind, "kind", "") == "f"
        return scalars.cycles(statement.op) * (_LIGHT + 1 if is_float else 1)
    return 0 if isinstance(statement, loop_ir.Check | loop_ir.Exact | loop_ir.Reserve) else _LIGHT + 1

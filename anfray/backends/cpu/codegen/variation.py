"""How the values of a loop's trips differ from lane to lane, and whether lanes would be faster."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from anfray.backends.cpu import host, math
from anfray.kernels import loop_ir
from anfray.kernels.loop_ir import Block, Compute, Const, Value
from anfray.kernels.nests import all_statements, defines, uses
from anfray.kernels.passes.loops import trip_statements
from anfray.kernels.ranges import back_edges

_LIBRARY_CALL, _DIVISION, _MOVE = 30, 8, 2  # Rough cycles. The last is to take a lane out and put one back.
_WITHOUT_MASK_REGISTERS = 5  # For a use of a vector of bools, which LLVM then packs and unpacks.
_IDLE_LANES = 1.5  # What waiting for the slowest lane usually costs.
_LEAST_GAIN = 1.25


class Variation:
    """A value is the same in all lanes, or a line whose slope is in `slopes`, or else `varying`."""

    def __init__(self, counter: Value, trip: Block) -> None:
        self.trip = trip
        self.slopes: dict[Value, int] = {counter: 1}
        self.varying: set[Value] = set()
        self.divergent: set[loop_ir.Loop] = set()  # The inner loops that lanes may leave at different times.
        known = None
        while known != (len(self.varying), len(self.divergent)):
            known = len(self.varying), len(self.divergent)
            self._block(trip, None, is_split=False)

    def differs(self, *values: Value) -> bool:
        return any(value in self.varying or value in self.slopes for value in values)

    def _flow(self, sources: Iterable[Sequence[Value]], targets: Sequence[Value], is_split: bool) -> None:
        """With `is_split`, lanes may come from different sources."""
        for target, *options in zip(targets, *sources, strict=False):
            if self.differs(*options) or (is_split and len(set(options)) > 1):
                self.varying.add(target)

    def _block(self, block: Block, loop: loop_ir.Loop | None, is_split: bool) -> None:
        for statement in block.statements:
            if isinstance(statement, loop_ir.If):
                arms, differs = (statement.then, statement.otherwise), self.differs(statement.condition)
                for arm in arms:
                    self._block(arm, loop, is_split or differs)
                self._flow(
                    (arm.exit.values for arm in arms if isinstance(arm.exit, loop_ir.Yield)), statement.results, differs
                )
            elif isinstance(statement, loop_ir.Loop):
                self._loop(statement)
            elif isinstance(statement, loop_ir.Exact):
                self._flow([statement.usual], statement.results, is_split=False)
            elif isinstance(statement, loop_ir.Load) and self.differs(statement.pointer):
                self.varying.add(statement.result)
            elif isinstance(statement, Compute) and self.differs(*statement.args):
                self._compute(statement)
        if isinstance(block.exit, loop_ir.Repeat) and is_split and loop is not None:
            self.divergent.add(loop)

    def _loop(self, loop: loop_ir.Loop) -> None:
        self._flow([loop.args], loop.parameters, is_split=False)
        self._block(loop.body, loop, is_split=False)
        self._flow((edge.values for edge in back_edges(loop.body)), loop.parameters, loop in self.divergent)
        if loop in self.divergent:
            self.varying.update(loop.results)
        elif loop.body.exit is not None:
            self._flow([loop.body.exit.values], loop.results, is_split=False)

    def _compute(self, statement: Compute) -> None:
        op, args, slope = statement.op, statement.args, None
        if self.varying.isdisjoint(args):
            if op in ("add", "offset", "sub"):
                slope = self.slopes.get(args[0], 0) + (-1 if op == "sub" else 1) * self.slopes.get(args[1], 0)
            elif op == "mul" and isinstance(args[1], Const):
                slope = self.slopes[args[0]] * args[1].value
        if slope is None:
            self.slopes.pop(statement.result, None)
            self.varying.add(statement.result)
        else:
            self.slopes[statement.result] = slope

    def is_adjacent(self, access: loop_ir.Load | loop_ir.Store) -> bool:
        kind: Any = (access.result if isinstance(access, loop_ir.Load) else access.value).kind
        return bool(self.slopes.get(access.pointer) == kind.itemsize)

    def lanes(self) -> int:
        """How many trips to run at once, which is 1 if more would not pay. Only the innermost loops count."""
        width = host.processor().vector_bytes // 8
        loops = [x for x in all_statements(self.trip) if isinstance(x, loop_ir.Loop)]
        bodies = [[each for _, each in trip_statements(body)] for body in (self.trip, *(loop.body for loop in loops))]
        hot = [each for body in bodies if not any(isinstance(x, loop_ir.Loop) for x in body) for each in body]
        alone, together = sum(map(_cycles, hot)), sum(self._cycles(statement, width) for statement in hot)
        has_masks = bool(self.divergent) or any(isinstance(x, loop_ir.If) and self.differs(x.condition) for x in hot)
        if together * (_IDLE_LANES if has_masks else 1) * _LEAST_GAIN > alone * width or (has_masks and width < 4):
            return 1
        # Several vectors hide the wait for each trip's last result, as far as there are registers for them.
        carried = max((len(self.varying.intersection(loop.parameters)) for loop in loops), default=0)
        return width * (1 if not loops else 4 if carried <= 2 and len(hot) < 40 and not has_masks else 2)

    def _cycles(self, statement: Any, width: int) -> int:
        if isinstance(statement, loop_ir.Load | loop_ir.Store):
            is_whole = self.is_adjacent(statement) or not self.differs(statement.pointer)
            return 1 if is_whole else width * (1 + _MOVE)
        has_mask_registers = "avx512f" in host.processor().features
        if not has_mask_registers and any(x.kind == "bool" and x in self.varying for x in uses(statement)):
            return _WITHOUT_MASK_REGISTERS
        if not isinstance(statement, Compute) or self.varying.isdisjoint(defines(statement)):
            return _cycles(statement)
        op, kinds = statement.op, {str(value.kind) for value in (statement.result, statement.args[0])}
        lacks_int64 = "avx512dq" not in host.processor().features and not kinds.isdisjoint(("int64", "uint64"))
        converts = op == "cast" and not kinds.isdisjoint(("float32", "float64"))
        if op in math.OPS or op in ("quot", "rem", "ipow", "mul_overflows") or (lacks_int64 and converts):
            return width * (_cycles(statement) + _MOVE)
        return 4 if lacks_int64 and op == "mul" else _cycles(statement)


def _cycles(statement: Any) -> int:
    op = statement.op if isinstance(statement, Compute) else ""
    return _LIBRARY_CALL if op in math.OPS else _DIVISION if op in ("quot", "rem", "ipow", "div", "sqrt") else 1

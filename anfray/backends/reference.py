"""The reference backend: walks the sunk form and runs each operation's NumPy meaning."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import CancelledError
from typing import Any

import numpy as np

from anfray.api.errors import Fault
from anfray.backends.device import Context, HostMemoryDevice, Runner
from anfray.ir.indices import fill
from anfray.ir.operation import Role
from anfray.ir.types import ArrayType, conform
from anfray.ops.exchange import exchange
from anfray.partition.abilities import Abilities
from anfray.vm.sunk import Block, Call, If, Literal, Loop, Operand, Procedure, Register, Repeat, Step, Unit

ABILITIES = Abilities(
    calls_numpy=lambda op, args, result, attrs: any(isinstance(type_, ArrayType) for type_ in (*args, result))
)


class ReferenceDevice(HostMemoryDevice):
    def compile(self, unit: Unit) -> Runner:
        def run(context: Context, *inputs: Any) -> tuple[Any, ...]:
            with np.errstate(all="ignore"):
                return _Frame(context, 0).call(unit.entry, inputs)

        return run


def open_device(index: int, **options: Any) -> ReferenceDevice:
    return ReferenceDevice()


def run_step(step: Step, args: Sequence[Any], context: Context) -> tuple[Any, ...]:
    """The results of one step, on NumPy values."""
    try:
        if step.op.role is Role.HOST:
            context.host(step.attrs["action"], tuple(args))
            return ()
        if step.op.role is Role.LIBRARY:
            results: tuple[Any, ...] = step.attrs["call"](*args, location=step.location)
            return results
        result = _exchange(step, args, context) if step.op is exchange else step.op.run(*args, **step.attrs)
    except Exception as error:
        raise Fault(error, step.location) from None
    return result if type(result) is tuple else (result,)


def _exchange(step: Step, args: Sequence[Any], context: Context) -> Any:
    assert context.endpoint is not None
    outgoing, *dims = args
    result = np.zeros(fill(step.attrs["shape"], dims), outgoing.dtype)
    context.endpoint.exchange(step.attrs["route"], outgoing, result, context.cancelled)
    return result


class _Frame:
    def __init__(self, context: Context, depth: int) -> None:
        self.context = context
        self.depth = depth
        self.values: dict[Register, Any] = {}

    def call(self, procedure: Procedure, args: Sequence[Any]) -> tuple[Any, ...]:
        self.values.update(zip(procedure.parameters, args, strict=True))
        return self.block(procedure.body)[1]

    def read(self, operands: Sequence[Operand]) -> tuple[Any, ...]:
        return tuple(item.value if isinstance(item, Literal) else self.values[item] for item in operands)

    def poll(self) -> None:
        if self.context.cancelled.value:
            raise CancelledError

    def block(self, block: Block) -> tuple[bool, tuple[Any, ...]]:
        """Whether the block ends in a back edge, and the values that it gives."""
        for statement in block.statements:
            repeats = False
            if isinstance(statement, Step):
                results = self.step(statement)
            elif isinstance(statement, Call):
                results = self.recurse(statement)
            elif isinstance(statement, Loop):
                again, results = True, self.read(statement.args)
                while again:
                    self.poll()
                    self.values.update(zip(statement.parameters, results, strict=True))
                    again, results = self.block(statement.body)
            elif isinstance(statement, If):
                (condition,) = self.read([statement.condition])
                repeats, results = self.block(statement.then if condition else statement.otherwise)
            else:
                repeats, results = self.block(statement.arms[self.read([statement.selector])[0]])
            if repeats:
                return True, results
            self.values.update(zip(statement.results, results, strict=True))
        assert block.exit is not None, "control reached the end of a block that has no exit"
        return isinstance(block.exit, Repeat), self.read(block.exit.values)

    def step(self, step: Step) -> tuple[Any, ...]:
        results = run_step(step, self.read(step.args), self.context)
        # The type decides the order of a result's axes, as it does in native code.
        if step.op.role is Role.COMPUTE:
            pairs = zip(results, (register.type for register in step.results), strict=True)
            return tuple(conform(each, type_) if isinstance(type_, ArrayType) else each for each, type_ in pairs)
        return results

    def recurse(self, call: Call) -> tuple[Any, ...]:
        self.poll()
        try:
            if self.depth >= self.context.depth_limit:
                raise RecursionError("maximum recursion depth exceeded")
            return _Frame(self.context, self.depth + 1).call(call.procedure, self.read(call.args))
        except RecursionError as error:
            raise Fault(error, call.location) from None

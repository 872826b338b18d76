"""The VM: it runs the control flow that crosses devices, and hands everything else to them."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from anfray.api.errors import Fault
from anfray.ir.operation import Operation
from anfray.ops.host import clock
from anfray.vm import instructions as i
from anfray.vm.program import Program, Segment


class Devices(Protocol):
    """All that the VM knows of devices, for one call. It never looks into the values that they give it."""

    def external(self, segment: Segment, inputs: list[Any]) -> Sequence[Any]:
        """Start a segment and return its outputs, which may be pending. The VM drops each after its last use."""

    def scalar(self, value: Any) -> Any:
        """Wait for a scalar. A constant, or the result of a Prim, is given back as it is."""

    def finish(self) -> None:
        """Wait for every External so far, and raise the Fault of the earliest that failed."""

    def poll(self) -> None:
        """Called at back edges and calls: raise if the call is cancelled or has failed."""


@dataclass(frozen=True, slots=True)
class Closure:
    address: int
    bound: tuple[Any, ...]


def closure_of(function: i.Address | Closure, more: Sequence[Any] = ()) -> Closure:
    """Closures of closures flatten."""
    if isinstance(function, Closure):
        return Closure(function.address, (*function.bound, *more))
    return Closure(function.value, tuple(more))


class Machine:
    """The stack and the jumps, which running and the link-time simulation share. Each call has its own."""

    def __init__(self, code: Sequence[i.Instruction], args: Sequence[Any]) -> None:
        self.code = code
        self.stack: list[Any] = list(reversed(args))
        self.returns: list[Any] = []
        self.pc: int | None = 0
        self.executed = 0

    def execute(self) -> Any:
        code, handlers = self.code, self.handlers()
        while self.pc is not None:
            instruction = code[self.pc]
            self.pc += 1
            self.executed += 1
            handlers[type(instruction)](self, instruction)
        return self.stack.pop()

    @classmethod
    @functools.cache
    def handlers(cls) -> dict[type[i.Instruction], Any]:
        """Each instruction has a method of its name, as `tail_call` is TailCall's and `return_` is Return's."""
        methods = {name.replace("_", ""): getattr(cls, name) for name in dir(cls)}
        return {kind: methods.get(kind.__name__.lower()) for kind in i.Instruction.__subclasses__()}

    def pad_stack(self, instruction: i.PadStack) -> None:
        """A Python list grows by itself."""

    def push(self, instruction: i.Push) -> None:
        self.stack.append(instruction.value)

    def input(self, instruction: i.Input) -> None:
        self.stack.append(self.stack[instruction.slot])

    def tuple_(self, instruction: i.Tuple) -> None:
        self.stack.append(tuple(self.take(instruction, instruction.items)))

    def take(self, instruction: i.Instruction, slots: Sequence[int]) -> list[Any]:
        stack = self.stack
        values = [stack[slot] for slot in slots]
        for slot in instruction.release:
            stack[slot] = None
        return values

    def partial(self, instruction: i.Partial) -> None:
        function = self.stack[instruction.function]
        self.stack.append(closure_of(function, self.take(instruction, instruction.args)))

    def jump(self, function: i.Address | Closure) -> None:
        if isinstance(function, Closure):
            self.stack.extend(reversed(function.bound))
            self.pc = function.address
        else:
            self.pc = function.value

    def drop_frame(self, height: int, keep: int) -> None:
        top = len(self.stack)
        del self.stack[top - height : top - keep]


class Run(Machine):
    """One call. Between two instructions, its state is `pc`, `stack`, `returns` and `calls_left`."""

    def __init__(self, program: Program, inputs: Sequence[Any], devices: Devices, depth_limit: int) -> None:
        super().__init__(program.code, inputs)
        self.segments = program.segments
        self.devices = devices
        self.calls_left = depth_limit

    def execute(self) -> tuple[Any, ...]:
        """Run to the end, and return the outputs as `devices` gave them."""
        with np.errstate(all="ignore"):
            outputs: tuple[Any, ...] = super().execute()
        return outputs

    def call(self, instruction: i.Call) -> None:
        if instruction.counted:
            self.devices.poll()
            self.calls_left -= 1
            if self.calls_left < 0:
                raise Fault(RecursionError("maximum recursion depth exceeded"), instruction.location)
        self.returns.append((self.pc, instruction.counted))
        self.jump(*self.take(instruction, (instruction.function,)))

    def tail_call(self, instruction: i.TailCall) -> None:
        self.devices.poll()
        function = self.stack[instruction.function]
        self.drop_frame(instruction.height, instruction.count)
        self.jump(function)

    def return_(self, instruction: i.Return) -> None:
        value = self.stack[instruction.value]
        if value is None:  # The graph ends in a `raise`, which a device may not have reported yet.
            self.devices.finish()
            raise SystemError("the VM got past the end of a path that always raises")
        self.drop_frame(instruction.height, 0)
        self.stack.append(value)
        self.pc, counted = self.returns.pop() if self.returns else (None, False)
        self.calls_left += counted

    def switch(self, instruction: i.Switch) -> None:
        condition, *arms = self.take(instruction, (instruction.condition, instruction.then, instruction.otherwise))
        self.stack.append(arms[0 if self.devices.scalar(condition) else 1])

    def switch_layer(self, instruction: i.SwitchLayer) -> None:
        index, branches = self.take(instruction, (instruction.index, instruction.branches))
        self.stack.append(branches[self.devices.scalar(index)])

    def external(self, instruction: i.External) -> None:
        outputs = self.devices.external(self.segments[instruction.segment], self.take(instruction, instruction.inputs))
        self.stack.extend(outputs)

    def prim(self, instruction: i.Prim) -> None:
        args = self.take(instruction, instruction.args)
        primitive = instruction.primitive
        if not isinstance(primitive, Operation):  # tuple_getitem
            self.stack.append(args[0][args[1]])
            return
        if primitive is clock:  # It is to tell how long the work so far has taken.
            self.devices.finish()
        scalars = [self.devices.scalar(arg) for arg in args]
        try:
            self.stack.append(primitive.run(*scalars, **instruction.attrs))
        except Exception as error:
            self.devices.finish()  # An External before it may have failed first.
            raise Fault(error, instruction.location) from None

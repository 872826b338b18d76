"""Steps that have no lowering: native code where there is any, and a call of the step's meaning wherever needed."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Sequence
from typing import Any, TypeAlias

from anfray.backends.cpu import natives
from anfray.backends.cpu.codegen.emitter import LlvmValue
from anfray.backends.cpu.codegen.types import I32, I64
from anfray.backends.cpu.constants import Made
from anfray.backends.cpu.natives.registry import Writer
from anfray.backends.cpu.natives.step import (
    NativeStep,
    Parts,
    Surroundings,
    load_parts,
    owners_among,
    part_types,
    store_parts,
)
from anfray.backends.cpu.signature import WORD, slot_bytes
from anfray.backends.cpu.support import counting, ints
from anfray.backends.cpu.support.records import FAIL, Deferred, Owner, State, call
from anfray.boundary.callbacks import PythonCall
from anfray.ir.types import INT, Type
from anfray.kernels import OperationUse
from anfray.vm.sunk import Step

_Types: TypeAlias = tuple[Type, ...]
_NATIVE_WORK = 8  # Cycles, unless the step spends more itself.


def _on_int64s(writer: Writer, s: NativeStep, *args: Parts, **attrs: Any) -> list[Parts]:
    """The natives compute with a Python int as with an int64, where containers only keep its word."""
    for arg in args:
        if arg.type == INT:
            s.python_if(ints.looks_like_a_handle(arg.value))
    results = writer(s, *args, **attrs)
    return [Parts(INT, (ints.word_of_int64(s.state, x.value),)) if x.type == INT else x for x in results]


class Callbacks:
    """Those of one program."""

    def __init__(self, steps: Sequence[Step], inputs: Sequence[Type], outputs: Sequence[Type]) -> None:
        self.in_python: list[tuple[Step, _Types, _Types]] = []  # By number, after FAIL. With arguments and results.
        self.constants: dict[Hashable, tuple[int, Any]] = {}  # Each with its place in their table.
        self._containers = None
        if any("call" in step.attrs for step in steps):  # Each use of a container is a call.
            from anfray.backends.cpu.containers.steps import ContainerSteps

            self._containers = ContainerSteps(steps, inputs, outputs, self.place_of)
        self._deferred: dict[Step, int] = {}  # The offset of each one's record.
        self._deferred_bytes = 0
        for step in dict.fromkeys(step for step in steps if step.attrs.get("overwrites")):
            self._deferred[step] = self._deferred_bytes
            self._deferred_bytes += Deferred.SLOTS + sum(slot_bytes(arg.type) for arg in step.args)

    def place_of(self, constant: Any) -> int:
        key = constant if type(constant) is Made else id(constant)
        return self.constants.setdefault(key, (len(self.constants), constant))[0]

    def export(self, state: LlvmValue, value: Parts) -> None:
        """Gives a container in native memory its real object."""
        if self._containers is not None:
            self._containers.export(state, value)

    def begin(self, around: Surroundings) -> None:
        """At the start of the program."""
        if not self._deferred:
            return
        f, location = around.f, next(iter(self._deferred)).location
        records = around.new_buffer(f.const(I64, self._deferred_bytes + WORD), location) + Owner.BYTES
        State.deferred.set(around.state, records)
        for (step, offset), end in zip(
            self._deferred.items(), [*self._deferred.values(), self._deferred_bytes][1:], strict=True
        ):
            Deferred.size.set(records + offset, end - offset)
            Deferred.number.set(records + offset, self._number(step, [arg.type for arg in step.args], ()))
            Deferred.time.set(records + offset, 0)
        Deferred.size.set(records + self._deferred_bytes, 0)

    def write(self, around: Surroundings, step: Step, args: Sequence[Parts], results: Sequence[Type]) -> list[Parts]:
        f, s = around.f, NativeStep(around, step, results)
        if step in self._deferred:
            self._defer(s, args)
            return []
        if (writer := self._writer_for(step, args)) is None:
            return self._call_python(s, args)
        around.use_fuel(_NATIVE_WORK)
        given = list(writer(s, *args, **step.attrs))
        if s.in_python is None:
            return given
        variables, end = [list(map(f.variable, part_types(type_))) for type_ in results], f.label()

        def finish(given: Sequence[Parts]) -> None:
            for own, result in zip(variables, given, strict=True):
                for variable, value in zip(own, result.values, strict=True):
                    variable.set(value)
            f.jump(end)

        finish(given)
        f.place(s.in_python)
        finish(self._call_python(s, args))
        f.place(end)
        return [Parts(type_, tuple(each.get() for each in own)) for type_, own in zip(results, variables, strict=True)]

    def runs_python(self, step: Step, args: Sequence[Parts]) -> bool:
        from anfray.backends.cpu.interop.library_calls import write_call

        return self._writer_for(step, args) in (None, write_call)

    def _writer_for(self, step: Step, args: Sequence[Parts]) -> Writer | None:
        from anfray.backends.cpu.interop.library_calls import write_call
        from anfray.backends.cpu.interop.making import can_make

        if self._containers is not None and (writer := self._containers.writer_for(step)):
            return writer
        if writer := natives.writer_for(OperationUse(step.op, [x.type for x in args], step.result_type, step.attrs)):
            return functools.partial(_on_int64s, writer)
        is_callable = isinstance(called := step.attrs.get("call"), PythonCall) and can_make(called.arguments)
        return write_call if is_callable else None

    def _number(self, step: Step, args: Sequence[Type], results: Sequence[Type]) -> int:
        self.in_python.append((step, tuple(args), tuple(results)))
        return FAIL + len(self.in_python)

    def _call_python(self, s: NativeStep, args: Sequence[Parts]) -> list[Parts]:
        taken, results = [arg.type for arg in args], s.result_types
        slots = s.around.area(max(sum(map(slot_bytes, taken)), sum(map(slot_bytes, results))))
        store_parts(slots, args)
        s.around.pass_on(call(s.f, "anfray.callback", I32, s.state, self._number(s.step, taken, results), slots))
        return load_parts(slots, results)

    def _defer(self, s: NativeStep, args: Sequence[Parts]) -> None:
        """Note the arguments. The step runs before Python next does anything for the call, or within 50 ms."""
        record = State.deferred.get(s.state) + self._deferred[s.step]
        if owners := owners_among(args):
            for owner in owners:
                counting.retain(owner)
            with s.f.when(Deferred.time.get(record).ne(0)):
                for owner in owners_among(load_parts(record + Deferred.SLOTS, [arg.type for arg in args])):
                    s.release(owner)
        store_parts(record + Deferred.SLOTS, args)
        Deferred.time.set(record, State.clock.add(s.state, 1))

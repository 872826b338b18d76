"""The simulated device: it copies arrays in and out, and runs task lists by itself."""

from __future__ import annotations

import math
from collections.abc import Sequence
from concurrent.futures import CancelledError
from dataclasses import replace
from typing import Any

import numpy as np

from anfray.api.errors import CompileError, DeviceError, Fault
from anfray.backends.ascend.clock import Clock, Costs
from anfray.backends.ascend.memory import AscendArray, Pool
from anfray.backends.ascend.table import STORED, lacks
from anfray.backends.ascend.tasks import Assign, Branch, Finish, Free, Jump, Label, reads, task_list
from anfray.backends.device import Context, Device, Runner
from anfray.backends.reference import run_step
from anfray.ir.indices import fill
from anfray.ir.operation import Role
from anfray.ir.types import ArrayType, TupleType, conform
from anfray.ops import host, linalg, views
from anfray.ops.exchange import exchange
from anfray.vm.sunk import Call, Literal, Operand, Step, Unit

_USE_THE_CPU = 'place this line with af.on("CPU")'


class Simulator(Device):
    def __init__(self, name: str, memory: int, costs: Costs) -> None:
        self._name = name
        self._pool = Pool(name, memory)
        self._clock = Clock(costs)

    def upload(self, array: Any) -> AscendArray:
        self._check_dtype(array.dtype)
        buffer = self._pool.allocate(array.nbytes)
        self._clock.transfer(array.nbytes)
        return AscendArray(np.array(array, order="K"), buffer)

    def download(self, array: Any) -> Any:
        elements = self._elements(array)
        self._clock.transfer(elements.nbytes)
        return np.array(elements, order="K")

    def alias(self, array: Any, dtype: Any, offset: int, shape: tuple[int, ...], strides: tuple[int, ...]) -> Any:
        self._check_dtype(np.dtype(dtype))
        memory = self._elements(array).ravel(order="K")
        return AscendArray(np.ndarray(shape, dtype, memory, offset, strides), array.buffer)

    def address(self, array: Any) -> int:
        return int(self._elements(array).__array_interface__["data"][0])

    def stats(self) -> dict[str, float]:
        memory = {"simulated_memory_bytes": self._pool.used, "simulated_peak_memory_bytes": self._pool.peak}
        return {**self._clock.stats(), **memory}

    def memory_in_use(self) -> int:
        return self._pool.used

    def compile(self, unit: Unit) -> Runner:
        _check_supported(unit)
        program = task_list(unit)
        tasks = program.tasks
        places = {task: place for place, task in enumerate(tasks) if isinstance(task, Label)}
        literals: dict[Operand, Any] = {
            operand: operand.value for task in tasks for operand in reads(task) if isinstance(operand, Literal)
        }

        def run(context: Context, *inputs: Any) -> tuple[Any, ...]:
            self._clock.launch()
            values = dict(literals)
            values.update(zip(program.parameters, inputs, strict=True))
            del inputs
            try:
                with np.errstate(all="ignore"):
                    return run_tasks(values, context)
            finally:
                values.clear()  # A traceback keeps this frame alive, and must not keep the card's memory.

        def run_tasks(values: dict[Operand, Any], context: Context) -> tuple[Any, ...]:
            place = 0
            while True:
                task = tasks[place]
                place += 1
                if isinstance(task, Step):
                    self._run_step(task, values, context)
                elif isinstance(task, Free):
                    for register in task.registers:
                        del values[register]
                elif isinstance(task, Assign):
                    values.update(zip(task.results, [values[arg] for arg in task.args], strict=True))
                elif isinstance(task, Branch):
                    place = places[task.labels[values[task.selector]]]
                elif isinstance(task, Jump):
                    if context.cancelled.value:
                        raise CancelledError
                    place = places[task.label]
                elif isinstance(task, Finish):
                    return tuple(values[arg] for arg in task.args)
                else:
                    assert isinstance(task, Label), "control reached the end of a block that has no exit"

        return run

    def _check_dtype(self, dtype: Any) -> None:
        if dtype not in STORED:
            raise DeviceError(f"{self._name} (simulator) has no {dtype} arrays: it has {', '.join(map(str, STORED))}")

    def _elements(self, array: Any) -> Any:
        if not isinstance(array, AscendArray) or array.buffer.pool is not self._pool:
            raise TypeError(f"{self._name} (simulator) can only reach arrays in its own memory: upload this one first")
        return array.elements

    def _run_step(self, step: Step, values: dict[Operand, Any], context: Context) -> None:
        fetch = self.download if step.op in (host.on_host, host.fail) else self._elements
        args = [
            fetch(values[arg]) if isinstance(arg.type, ArrayType) and values[arg] is not None else values[arg]
            for arg in step.args
        ]
        if step.op is host.on_host:
            context.note_copies(step, self, [values[arg] for arg in step.args], args)
        declared = step.results[0].type if step.results else None
        if not isinstance(declared, ArrayType):
            results = run_step(step, args, context)
            values.update(zip(step.results, results, strict=True))
            self._charge(step, args, results)
            return
        try:
            values[step.results[0]] = self._make_array(step, args, declared, values, context)
        except DeviceError as error:
            raise Fault(error.with_traceback(None), step.location) from None

    def _make_array(
        self, step: Step, args: Sequence[Any], declared: ArrayType, values: dict[Operand, Any], context: Context
    ) -> AscendArray:
        if step.op.role is Role.VIEW:
            (result,) = run_step(step, args, context)
            if step.op is not views.reshape or not result.size or np.may_share_memory(result, args[0]):
                return AscendArray(result, values[step.args[0]].buffer)
            self._clock.kernel(result.size)
            return AscendArray(result, self._pool.allocate(result.nbytes))
        # Room is found first, so that an array too large for the card is never made in the host's memory.
        buffer = self._pool.allocate(_result_size(step, args, declared) * declared.dtype.itemsize)
        try:
            (result,) = run_step(step, args, context)
        except Fault:
            del buffer
            raise
        self._charge(step, args, (result,))
        return AscendArray(conform(result, declared) if result.ndim > 1 else result, buffer)

    def _charge(self, step: Step, args: Sequence[Any], results: Sequence[Any]) -> None:
        """One operation for each element of the largest array that the step goes through. Scalars are free."""
        sizes = [value.size for value in (*args, *results) if isinstance(value, np.ndarray)]
        if not sizes or step.op.role in (Role.SHAPE, Role.HOST):
            return
        if step.op is exchange:
            self._clock.transfer(args[0].nbytes + results[0].nbytes)
        elif step.op is linalg.matmul:
            self._clock.kernel(2 * results[0].size * args[0].shape[-1])
        else:
            indexes = "index" in step.attrs or step.op.name in ("gather", "scatter")
            self._clock.kernel(max(sizes[1:], default=1) if indexes else max(sizes))


def _check_supported(unit: Unit) -> None:
    """The partitioner has cut out what the card lacks. Like the card, the simulator does not take its word for it."""
    for statement in unit.statements():
        if isinstance(statement, Call):
            raise CompileError("the Ascend simulator has no call stack for recursion", _USE_THE_CPU, statement.location)
        if isinstance(statement, Step):
            types = tuple(result.type for result in statement.results)
            result = types[0] if len(types) == 1 else TupleType(types)
            if reason := lacks(statement.op, [arg.type for arg in statement.args], result, statement.attrs):
                raise CompileError(reason, _USE_THE_CPU, statement.location)


def _result_size(step: Step, args: Sequence[Any], declared: ArrayType) -> int:
    """The number of elements that the step will make: its type rule, given the dimensions of this run."""
    if declared.size is not None:
        return declared.size
    if "shape" in step.attrs:
        shape = step.attrs["shape"]
        return math.prod(max(dim, 0) for dim in fill(shape, args[len(args) - shape.count(None) :]))
    types = [
        replace(operand.type, shape=value.shape) if isinstance(operand.type, ArrayType) else operand.type
        for operand, value in zip(step.args, args, strict=True)
    ]
    try:
        exact = step.op.infer(*types, **step.attrs)
    except (ValueError, IndexError):
        return 0  # Running the step raises it in NumPy's words.
    assert isinstance(exact, ArrayType) and exact.size is not None
    return exact.size

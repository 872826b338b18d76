"""The native entry to a version, by which calls like an earlier one run no Python code."""

from __future__ import annotations

import posix
from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any

from anfray.api.errors import Fault, may_start_over
from anfray.backends.cpu.entry import ABSENT, Entry, Inexpressible, Register, Steps, is_native, load_library
from anfray.backends.device import Context
from anfray.boundary.reconstruct import FromInputs, FromObjects, FromValues, Pick, Reconstruction
from anfray.boundary.structure import Compound, Fixed
from anfray.driver.checks import Checks
from anfray.driver.version import Call, Version
from anfray.runtime.arrays import DISABLE_JIT, jit_disabled
from anfray.runtime.local.wiring import Wiring
from anfray.runtime.runtime import context_here, open_runtimes, wiring_here


def write_entry(
    version: Version,
    args: Sequence[Any],
    kwargs: dict[str, Any],
    *,
    context: tuple[ContextVar[Any], list[Any]],
    heeds_runtimes: bool,
    heeds_switch: bool,
    may_import_llvm: bool,
) -> Entry | None:
    """For calls like this one, while the variable in `context` holds the list's item. None if there can be none."""
    wiring = wiring_here(version.program)
    if wiring is None or (wiring.runner and not is_native(wiring.runner)) or not load_library(may_import_llvm):
        return None
    try:
        steps = Steps(len(args) + len(kwargs))
        if heeds_runtimes:
            steps.is_empty(open_runtimes())
        checks = Checks(steps, version.run_time_dims)
        checks.write(version.guards, args, kwargs)
        steps.context_holds(*context)
        if heeds_switch:
            steps.holds([(posix.environ, DISABLE_JIT, posix.environ.get(DISABLE_JIT, ABSENT))])
            if jit_disabled():
                return None
        steps.end_checks()
        leaves, objects = ([each.register for each in held] for held in (checks.leaves, checks.objects))
        return steps.finish(_Run(version, leaves, objects).write(steps, wiring))
    except (Inexpressible, RecursionError):
        return None


class _Run:
    """The steps after the checks, and the Python that they call when they must. That is given the registers."""

    def __init__(self, version: Version, leaves: list[Register], objects: list[Register]) -> None:
        self._version, self._leaves, self._objects = version, leaves, objects

    def write(self, steps: Steps, wiring: Wiring) -> Register:
        values, result = [*self._leaves, *map(steps.load_object, wiring.constants)], self._version.result
        if wiring.runner is None:
            self._context = steps.load_object(None)
        else:
            taken, python = [values[at] for at in wiring.taken], (self._make_context, self._fail)
            self._context, computed = steps.run_program(wiring.runner, taken, wiring.computed, *python)
            values += computed
        self._values = [values[at] for at in wiring.outputs]
        return self._build(steps, result) if _needs_no_python(result) else steps.call_python(self._result)

    def _build(self, steps: Steps, part: Any) -> Register:
        if type(part) is Fixed:
            return steps.load_object(part.value)
        if type(part) is Compound:
            return steps.make_tuple([self._build(steps, item) for item in part.items])
        if type(part) is Pick:
            return steps.choose(self._build(steps, part.tag), [self._build(steps, each) for each in part.options])
        sources = {FromValues: self._values, FromInputs: self._leaves, FromObjects: self._objects}
        register: Register = sources[type(part)][part.position]
        return register

    def _call(self, registers: Sequence[Any]) -> Call:
        return Call(self._version, [registers[at] for at in self._leaves], [registers[at] for at in self._objects])

    def _make_context(self, *registers: Any) -> Context:
        return context_here(self._call(registers).host)

    def _call_so_far(self, registers: Sequence[Any]) -> Call:
        context = registers[self._context]
        return self._call(registers) if context is None else context.host.__self__

    def _fail(self, fault: Fault, registers: Sequence[Any]) -> None:
        """If it returns, the call is made again the slow way."""
        if not may_start_over(error := self._call_so_far(registers).error(fault)):
            raise error

    def _result(self, *registers: Any) -> Any:
        return self._call_so_far(registers).result(tuple([registers[at] for at in self._values]))


def _needs_no_python(result: Reconstruction) -> bool:
    if type(result) is Compound:
        return result.cls is tuple and all(map(_needs_no_python, result.items))
    if type(result) is Pick:
        return all(map(_needs_no_python, (result.tag, *result.options)))
    return type(result) in (Fixed, FromValues, FromInputs, FromObjects)

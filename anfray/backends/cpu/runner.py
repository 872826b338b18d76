"""Makes a Runner: its loaded code, the tables that the entry reads, and the Python that native code calls.

This is all that a call with a warm cache goes through, so it imports neither LLVM nor the lowering until it must.
"""

from __future__ import annotations

import array
import ctypes
import functools
import pickle
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

import numpy as np

from anfray.api.errors import Fault
from anfray.backends import cache, loop_counts
from anfray.backends.cpu import big_ints, constants, has_routine, host, linker
from anfray.backends.cpu.failures import CANCELLED, FIRST_SITE
from anfray.backends.cpu.signature import Signature, slot_bytes
from anfray.backends.cpu.stack import stack_floor
from anfray.backends.device import Context, Runner
from anfray.backends.reference import run_step
from anfray.backends.timings import Mark
from anfray.ir.conventions import MAX_DETAILS
from anfray.ir.types import INT, ArrayType, ScalarType, Type, conform
from anfray.vm.sunk import Statement, Step, Unit

if TYPE_CHECKING:
    from anfray.kernels import loop_ir

_Callback = Callable[[Context, tuple[Any, ...]], tuple[Any, ...]]
_Types = tuple[Type, ...]


class _Interface(NamedTuple):
    """What Python has to know of compiled code."""

    inputs: _Types
    outputs: _Types
    failure: _Types
    callbacks: list[tuple[Step | int, _Types, _Types]]  # A step of the unit is its number there, rather than a copy.
    constants: list[Any]
    loops: list[str]
    sites: bytes  # Pickled by itself, as reading it imports the lowering.
    marks: list[Mark]  # Empty unless the unit is profiled.


def compile_unit(unit: Unit, threads: int) -> Runner:
    described = cache.pickled(unit)
    key = cache.key_of(host.compiler_key(), described or b"")
    code, interface = linker.load_cached(key) if described else (None, None)
    statements = list(unit.statements())
    if code is None or not isinstance(interface, _Interface):
        from anfray.backends.cpu import support

        support.start_compiling()
        from anfray.kernels import lower

        image, interface = _compile(lower(unit, unit.usual_shapes, has_routine, allocator_zeroes=True), statements)
        code = linker.load(image)
        if described:
            cache.write(key, (image, interface))
    runner = _new_runner(code, interface, statements, threads)
    if not unit.is_profiled:
        return runner
    from anfray.backends.cpu.sampling import SampledRunner

    return SampledRunner(runner, interface.marks)


def _compile(source: loop_ir.Module, statements: Sequence[Statement]) -> tuple[linker.Image, _Interface]:
    from anfray.backends.cpu import engine
    from anfray.backends.cpu.codegen.render import render
    from anfray.kernels.loop_ir import Boxed, Value

    def types(boxes: Sequence[loop_ir.Boxed]) -> _Types:
        return tuple(boxed.type for boxed in boxes)

    if source.lines is not None:  # The address for its marks.
        source.inputs += (Boxed(ScalarType(INT.dtype), (Value(INT.dtype),)),)
    rendering = render(source)
    marks = [] if rendering.marks is None else rendering.marks.table
    numbers = {statement: number for number, statement in enumerate(statements)}
    callbacks = [(numbers.get(step, step), args, results) for step, args, results in rendering.callbacks.in_python]
    used = constants.for_storing([value for _, value in rendering.callbacks.constants.values()], statements)
    failure, sites = (ScalarType(INT.dtype),) * (1 + MAX_DETAILS), pickle.dumps(rendering.sites)
    interface = _Interface(
        types(source.inputs), types(source.outputs), failure, callbacks, used, rendering.loops, sites, marks
    )
    return engine.build(rendering.module), interface


def _new_runner(code: linker.LoadedCode, interface: _Interface, statements: Sequence[Any], threads: int) -> Runner:
    callbacks: list[tuple[_Callback, _Types, _Types]] = [
        (functools.partial(_limits, interface.loops), (), (INT,) * 7),
        (_rest, (), ()),
        (lambda context, args: (big_ints.address(),), (), (INT,)),
        (functools.partial(_fail, interface.sites), interface.failure, ()),
    ]
    for step, args, results in interface.callbacks:
        own = statements[step] if isinstance(step, int) else step
        callbacks.append((functools.partial(_run, own, results), args, results))
    used = constants.loaded(interface.constants, statements)
    addresses = array.array("q", map(constants.address_of, used))
    kept: list[object] = [code, callbacks, used, addresses]

    def table(types: _Types) -> int:
        signature = Signature(types)
        kept.append(signature)
        return signature.address

    # The fields of support.calls.Plan, then those of each support.calls.Callback.
    inputs, outputs = interface.inputs, interface.outputs
    plan = array.array("q", [code["main"], threads, table(inputs), table(outputs)])
    plan.extend([sum(map(slot_bytes, inputs)), sum(map(slot_bytes, inputs + outputs)), addresses.buffer_info()[0]])
    for function, arg_types, result_types in callbacks:
        plan.extend([id(function), table(arg_types), table(result_types)])
    new_runner = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object)(linker.library("support")["anfray.new_runner"])
    runner: Runner = new_runner((plan.buffer_info()[0], plan, kept))
    return runner


def _limits(loops: Sequence[str], context: Context, args: tuple[()]) -> tuple[int, ...]:
    count = loop_counts.THREAD.count
    count.words[0], count.names = 0, loops
    handles_signals = threading.get_ident() == threading.main_thread().ident
    is_crowded = 0 if context.sharing is None else ctypes.addressof(context.sharing.is_crowded)
    cancelled, endpoint = ctypes.addressof(context.cancelled), context.endpoint.address if context.endpoint else 0
    return (
        cancelled,
        int(handles_signals),
        context.depth_limit,
        stack_floor(),
        is_crowded,
        endpoint,
        ctypes.addressof(count.words),
    )


def _rest(context: Context, args: tuple[()]) -> tuple[()]:
    assert context.sharing is not None
    context.sharing.rest()
    return ()


def _fail(sites: bytes, context: Context, args: tuple[int, ...]) -> NoReturn:
    status, *slots = args
    if status == CANCELLED:
        raise CancelledError
    raise pickle.loads(sites)[status - FIRST_SITE].fault(slots)


def _run(step: Step, types: Sequence[Type], context: Context, args: tuple[Any, ...]) -> tuple[Any, ...]:
    if context.cancelled.value:
        raise CancelledError
    with np.errstate(all="ignore"):
        results = run_step(step, args, context)
    try:
        return tuple(map(_as_declared, results, types))
    except MemoryError as error:
        raise Fault(error, step.location) from None


def _as_declared(value: Any, type_: Type) -> Any:
    if isinstance(type_, ArrayType) and value is not None:
        return conform(np.asanyarray(value), type_)
    return value

"""Makes the Runner of a Module: its code, the tables that the entry reads, and the Python that native code calls."""

from __future__ import annotations

import array
import ctypes
import functools
import struct
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from typing import Any, NoReturn

import numpy as np

from anfray.backends.cpu import engine, support
from anfray.backends.cpu.render import Site, bytes_of, render
from anfray.backends.cpu.stack import stack_floor
from anfray.backends.cpu.support.boxing import Signature
from anfray.backends.cpu.support.records import CANCELLED, FIRST_CHECK
from anfray.backends.device import Context, Runner
from anfray.backends.reference import run_step
from anfray.errors import Fault
from anfray.ir.types import INT, ArrayType, Type, conform
from anfray.kernels import form
from anfray.vm.sunk import Step

_Callback = Callable[[Context, tuple[Any, ...]], tuple[Any, ...]]
_INT64 = range(-(2**63), 2**63)


def compile_module(source: form.Module, threads: int) -> Runner:
    rendering = render(source)
    code = engine.load(rendering.module)
    callbacks: list[tuple[_Callback, Sequence[Type], Sequence[Type]]] = [
        (_limits, [], [INT] * 4),
        (functools.partial(_fail, rendering.sites), [INT] * (1 + form.MAX_DETAILS), []),
    ]
    for callback in rendering.callbacks:
        results = _types(callback.results)
        callbacks.append((functools.partial(_run, callback.step, results), _types(callback.args), results))

    kept: list[object] = [code, callbacks]

    def table(types: Sequence[Type]) -> int:
        signature = Signature(types)
        kept.append(signature)
        return signature.address

    # The fields of support.calls.Plan, then those of each support.calls.Callback.
    plan = array.array("q", [code["main"], threads, table(_types(source.inputs)), table(_types(source.outputs))])
    plan.extend([bytes_of(source.inputs), bytes_of(source.inputs + source.outputs)])
    for function, arg_types, result_types in callbacks:
        plan.extend([id(function), table(arg_types), table(result_types)])
    return support.new_runner(plan.buffer_info()[0], (plan, kept))


def _types(boxes: Sequence[form.Boxed]) -> list[Type]:
    return [boxed.type for boxed in boxes]


def _limits(context: Context, args: tuple[()]) -> tuple[int, ...]:
    handles_signals = threading.get_ident() == threading.main_thread().ident
    return ctypes.addressof(context.cancelled), int(handles_signals), context.depth_limit, stack_floor()


def _fail(sites: Sequence[Site], context: Context, args: tuple[int, ...]) -> NoReturn:
    status, *slots = args
    if status == CANCELLED:
        raise CancelledError
    site = sites[status - FIRST_CHECK]
    details = [
        np.frombuffer(struct.pack("q", slot), np.int64 if isinstance(kind, form.Handle) else kind)[0].item()
        for slot, kind in zip(slots, site.details, strict=False)
    ]
    raise Fault(site.error(*details), site.location)


def _run(step: Step, types: Sequence[Type], context: Context, args: tuple[Any, ...]) -> tuple[Any, ...]:
    if context.cancelled.value:
        raise CancelledError
    with np.errstate(all="ignore"):
        results = run_step(step, args, context)
    try:
        return tuple(map(_as_declared, results, types))
    except (OverflowError, MemoryError) as error:
        raise Fault(error, step.location) from None


def _as_declared(value: Any, type_: Type) -> Any:
    if isinstance(type_, ArrayType) and value is not None:
        value = np.asanyarray(value)
        return value if value.flags.c_contiguous and type_.c_contiguous else conform(value, type_)
    if type(value) is int and value not in _INT64 and type_ == INT:
        raise OverflowError("Python int too large for 64 bits")
    return value

"""Calling a library from native code, for little more than the interpreter would pay."""

from __future__ import annotations

import functools
import sys

import numpy as np

from anfray.backends.cpu.codegen.emitter import LlvmFunction, LlvmValue
from anfray.backends.cpu.codegen.types import I32, PTR, VOID
from anfray.backends.cpu.constants import Made
from anfray.backends.cpu.failures import CANCELLED, RAISED
from anfray.backends.cpu.interop import slow_paths
from anfray.backends.cpu.interop.making import Maker
from anfray.backends.cpu.interop.matching import match
from anfray.backends.cpu.interop.outcome import Outcome
from anfray.backends.cpu.natives.step import NativeStep, Parts, load_parts
from anfray.backends.cpu.signature import WORD, Signature, slot_bytes
from anfray.backends.cpu.support.objects import Object, new_reference, raised_if
from anfray.backends.cpu.support.records import FUEL, Field, State
from anfray.backends.cpu.support.records import call as c_call
from anfray.boundary.callbacks import PythonCall, call_method, frame_at

# Nothing tells how long a library takes, so a loop polls after every few calls.
_WORK_OF_A_LIBRARY, _WORK_OF_THE_LANGUAGE = FUEL // 4, 200


def write_call(s: NativeStep, *values: Parts, call: PythonCall) -> list[Parts]:
    f, maker = s.f, Maker(s.state, s.around.constant)
    s.around.use_fuel(_WORK_OF_A_LIBRARY if call.listed else _WORK_OF_THE_LANGUAGE)
    if call.listed:
        _stop_if_cancelled(s)
    s.take_gil()
    positional, named = call.split_arguments()
    args = [maker.make(each, values) for each in (*positional, *named.values())]
    is_method = type(call.function) is functools.partial and call.function.func is call_method
    method = maker.constant(Made(sys.intern, call.function.args)) if is_method else None  # type: ignore[attr-defined]
    if call.listed or call.function is np.array:
        _ignore_floating_point_errors(maker)
    if call.listed:
        result = _from_the_users_line(s, maker, call, method, args, tuple(named))
    elif method is not None and not named:
        result = c_call(f, "PyObject_VectorcallMethod", PTR, method, maker.in_a_row(args), len(args), f.const(PTR, 0))
    else:
        result = maker.call(maker.constant(call.function), args, list(named))
    error = _caught(f, result)
    maker.drop(*args)
    location = maker.constant(s.step.location)
    with f.when(result.eq(0), likely=False):
        maker.called(maker.constant(slow_paths.raise_at), [error, new_reference(f, location)])
        f.ret(RAISED)
    outcome = Outcome(s)
    match(s, result, outcome, lambda: maker.drop(result))
    given = [new_reference(f, each) for each in (maker.constant(call), location)]
    leaves = maker.called(maker.constant(slow_paths.results_of), [*given, result])
    slots, signature = f.stack(sum(map(slot_bytes, s.result_types)), WORD), Made(Signature, (tuple(s.result_types),))
    items = leaves + Object.TUPLE_ITEMS, len(s.result_types), f.const(PTR, 0)
    failed = c_call(f, "anfray.unbox", I32, s.state, maker.constant(signature), slots, *items).ne(0)
    maker.drop(leaves)
    raised_if(failed)
    outcome.give_all(load_parts(slots, s.result_types))
    return outcome.results()


def _stop_if_cancelled(s: NativeStep) -> None:
    with s.f.when((flag := State.cancelled.get(s.state)).ne(0)), s.f.when(Field(0, I32).get_atomic(flag).ne(0), False):
        s.f.ret(CANCELLED)


def _ignore_floating_point_errors(maker: Maker) -> None:
    """Until the caller's own Python next runs: see `support.calls`. Setting it for each call would double the cost."""
    with maker.f.when(State.error_token.get(maker.state).eq(0), likely=False):
        variable = maker.constant(Made(slow_paths.error_state_variable))
        token = maker.new("PyContextVar_Set", variable, maker.constant(Made(slow_paths.ignoring_errors)))
        State.error_variable.set(maker.state, variable)
        State.error_token.set(maker.state, token)


def _from_the_users_line(
    s: NativeStep,
    maker: Maker,
    call: PythonCall,
    method: LlvmValue | None,
    args: list[LlvmValue],
    keywords: tuple[str, ...],
) -> LlvmValue:
    """Through a frame of that line, which is the one that the library's warnings name."""
    if method is None:
        function = new_reference(s.f, maker.constant(call.function))
    else:
        function, args = maker.new("PyObject_GetAttr", args[0], method), args[1:]
    frame = maker.constant(Made(frame_at, (*s.step.location[:3], len(args), keywords)))
    result = maker.call(frame, [function, *args])
    maker.drop(function)
    return result


def _caught(f: LlvmFunction, result: LlvmValue) -> LlvmValue:
    """If there is no result: the exception, which is then no longer set."""

    def catch(g: LlvmFunction) -> LlvmValue:
        saved = g.stack(3 * WORD, WORD)
        parts = [saved + WORD * part for part in range(3)]
        c_call(g, "PyErr_Fetch", VOID, *parts)
        c_call(g, "PyErr_NormalizeException", VOID, *parts)
        for other in parts[::2]:
            c_call(g, "Py_DecRef", VOID, g.load(PTR, other))
        return g.load(PTR, parts[1])

    error = f.variable(PTR, 0)
    with f.when(result.eq(0), likely=False):
        error.set(f.call(f.module.shared("catch", PTR, [], catch, "cold"), PTR))
    return error.get()

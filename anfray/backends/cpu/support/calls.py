"""The life of a call: the entry from Python, the GIL, polls, and callbacks to Python.

A call starts with the GIL and gives it up once it has done enough work to be worth that, so a short one never does.
It takes it back whenever it needs Python, and keeps it until the next poll or large kernel.
"""

from __future__ import annotations

import time

from anfray.backends.cpu.codegen.emitter import LlvmFunction, LlvmModule, LlvmValue
from anfray.backends.cpu.codegen.types import I32, I64, PTR, VOID
from anfray.backends.cpu.failures import CANCELLED, RAISED
from anfray.backends.cpu.signature import WORD
from anfray.backends.cpu.support.buffers import IDLE_BYTES
from anfray.backends.cpu.support.records import FAIL, FUEL, LIMITS, PARALLEL_WORK, Field, Owner, State, call, export

_SIGNAL_NANOSECONDS = 50_000_000  # Taking the GIL from a busy thread costs 5 ms, so not much more often than this.
_OVERDRAFT = 1 << 24  # Work after which code polls between kernels, without waiting for a back edge.
_FASTCALL = 0x80


class CallPlan:
    """What the entry knows of a program. The slots of its outputs follow those of its inputs."""

    main = Field(0, PTR)
    threads = Field(8)
    inputs = Field(16, PTR)
    outputs = Field(24, PTR)
    input_bytes = Field(32)
    slot_bytes = Field(40)
    CALLBACKS = 48


class CallbackRecord:
    function = Field(0, PTR)  # Takes the context and a tuple, and returns a tuple.
    args = Field(8, PTR)
    results = Field(16, PTR)
    BYTES = 24


def _enter(f: LlvmFunction, closure: LlvmValue, args: LlvmValue, count: LlvmValue) -> None:
    """The built-in function `run(context, *inputs)`. Its closure is a tuple that starts with its plan's address."""
    plan = call(f, "PyLong_AsVoidPtr", PTR, call(f, "PyTuple_GetItem", PTR, closure, 0))
    state, failed = f.stack(State.BYTES, WORD), f.label()
    Owner.next.set(state, state)
    Owner.previous.set(state, state)
    State.fuel.set(state, FUEL)
    State.threads.set(state, CallPlan.threads.get(plan))
    State.callbacks.set(state, plan + CallPlan.CALLBACKS)
    for field in (State.thread_state, State.next_signal_check, State.cancelled):
        field.set(state, 0)
    frame = call(f, "anfray.allocate", PTR, state, CallPlan.slot_bytes.get(plan))
    with f.when(frame.eq(0)):
        f.ret(call(f, "PyErr_NoMemory", PTR))
    inputs = frame + Owner.BYTES
    outputs = inputs + CallPlan.input_bytes.get(plan)
    f.jump_if(
        call(f, "anfray.unbox", I32, state, CallPlan.inputs.get(plan), inputs, args + WORD, count - 1).ne(0), failed
    )
    State.context.set(state, f.load(PTR, args))
    status = f.call(CallPlan.main.get(plan), I32, state, inputs)
    call(f, "anfray.take_gil", VOID, state)
    with f.when(status.ne(0)):
        f.jump_if(status.eq(RAISED), failed)
        State.status.set(state, status.to(I64))
        call(f, "anfray.callback", I32, state, FAIL, state + State.status.offset)
        f.jump(failed)
    values = call(f, "anfray.box", PTR, CallPlan.outputs.get(plan), outputs)
    call(f, "anfray.release_slots", VOID, state, CallPlan.outputs.get(plan), outputs)
    call(f, "anfray.release_slots", VOID, state, CallPlan.inputs.get(plan), inputs)
    call(f, "anfray.release", VOID, state, frame)
    call(f, "anfray.trim", VOID, IDLE_BYTES)
    f.ret(values)
    f.place(failed)
    call(f, "anfray.release_all", VOID, state)
    call(f, "anfray.trim", VOID, IDLE_BYTES)
    f.ret(0)


def _now(f: LlvmFunction) -> LlvmValue:
    clock = f.stack(2 * WORD, WORD)
    call(f, "clock_gettime", I32, f.const(I32, time.CLOCK_MONOTONIC), clock)
    return f.load(I64, clock) * 10**9 + f.load(I64, clock + WORD)


def write_calls(module: LlvmModule) -> None:
    module.shared("enter", PTR, [PTR, PTR, I64], _enter)

    @export(module, "new_runner", PTR, PTR)
    def new_runner(f: LlvmFunction, closure: LlvmValue) -> LlvmValue:
        method = f.symbol(module.zeros("method", 4 * WORD))  # A PyMethodDef.
        f.store(method, f.symbol(module.string("method_name", "run")))
        f.store(method + WORD, f.symbol("enter"))
        f.store(method + 2 * WORD, f.const(I32, _FASTCALL))
        return call(f, "PyCFunction_NewEx", PTR, method, closure, f.const(PTR, 0))

    @export(module, "take_gil", VOID, PTR)
    def take_gil(f: LlvmFunction, state: LlvmValue) -> None:
        saved = State.thread_state.get(state)
        with f.when(saved.ne(0)):
            call(f, "PyEval_RestoreThread", VOID, saved)
            State.thread_state.set(state, 0)

    @export(module, "drop_gil", VOID, PTR)
    def drop_gil(f: LlvmFunction, state: LlvmValue) -> None:
        with f.when(State.thread_state.get(state).eq(0)):
            State.thread_state.set(state, call(f, "PyEval_SaveThread", PTR))

    @export(module, "spend", I32, PTR, I64)
    def spend(f: LlvmFunction, state: LlvmValue, work: LlvmValue) -> None:
        """Comes before work whose amount is large, or known only now. Returns a status."""
        with f.when(State.fuel.get(state) < -_OVERDRAFT):
            status = call(f, "anfray.poll", I32, state)
            with f.when(status.ne(0)):
                f.ret(status)
        State.fuel.add(state, -work)
        with f.when(work >= PARALLEL_WORK):
            call(f, "anfray.drop_gil", VOID, state)
        f.ret(0)

    @export(module, "callback", I32, PTR, I64, PTR)
    def callback(f: LlvmFunction, state: LlvmValue, number: LlvmValue, slots: LlvmValue) -> LlvmValue:
        """The results take the place of the arguments. Returns a status."""
        call(f, "anfray.take_gil", VOID, state)
        record = State.callbacks.get(state) + number * CallbackRecord.BYTES
        args = call(f, "anfray.box", PTR, CallbackRecord.args.get(record), slots)
        with f.when(args.eq(0)):
            f.ret(RAISED)
        pair = f.stack(2 * WORD, WORD)
        f.store(pair, State.context.get(state))
        f.store(pair + WORD, args)
        results = call(f, "PyObject_VectorcallDict", PTR, CallbackRecord.function.get(record), pair, 2, f.const(PTR, 0))
        call(f, "Py_DecRef", VOID, args)
        with f.when(results.eq(0)):
            f.ret(RAISED)
        items, count = results + tuple.__basicsize__, call(f, "PyTuple_Size", I64, results)
        failed = call(f, "anfray.unbox", I32, state, CallbackRecord.results.get(record), slots, items, count).ne(0)
        call(f, "Py_DecRef", VOID, results)
        return failed.select(f.const(I32, RAISED), 0)

    @export(module, "fetch_limits", I32, PTR)
    def fetch_limits(f: LlvmFunction, state: LlvmValue) -> LlvmValue:
        with f.when(State.cancelled.get(state).ne(0)):
            f.ret(0)
        return call(f, "anfray.callback", I32, state, LIMITS, state + State.cancelled.offset)

    @export(module, "poll", I32, PTR)
    def poll(f: LlvmFunction, state: LlvmValue) -> None:
        """Called when the fuel has run out. Returns a status."""
        State.fuel.set(state, FUEL)
        with f.when(call(f, "anfray.fetch_limits", I32, state).ne(0)):
            f.ret(RAISED)
        with f.when(Field(0, I32).get_atomic(State.cancelled.get(state)).ne(0)):
            f.ret(CANCELLED)
        with f.when(State.handles_signals.get(state).ne(0)):
            now, due = _now(f), State.next_signal_check.get(state)
            with f.when(now >= due):
                State.next_signal_check.set(state, now + _SIGNAL_NANOSECONDS)
                with f.when(due.ne(0)):
                    call(f, "anfray.take_gil", VOID, state)
                    with f.when(call(f, "PyErr_CheckSignals", I32).ne(0)):
                        f.ret(RAISED)
        call(f, "anfray.drop_gil", VOID, state)
        f.ret(0)

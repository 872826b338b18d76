"""The life of a call: the entry from Python, the GIL, polls, and callbacks to Python.

A call starts with the GIL and gives it up once it has done enough work to be worth that, so a short one never does.
It takes it back whenever it needs Python, and keeps it until the next poll or large kernel.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from anfray.backends.cpu.codegen.emitter import LlvmFunction, LlvmModule, LlvmValue
from anfray.backends.cpu.codegen.types import BOOL, I32, I64, PTR, U64, VOID
from anfray.backends.cpu.failures import CANCELLED, RAISED
from anfray.backends.cpu.signature import WORD
from anfray.backends.cpu.support.buffers import IDLE_BYTES
from anfray.backends.cpu.support.ints import exactly
from anfray.backends.cpu.support.objects import Object, drop_references, new_tuple
from anfray.backends.cpu.support.records import (
    FAIL,
    FUEL,
    LIMITS,
    PARALLEL_WORK,
    POOLED_WORK,
    REST,
    Deferred,
    Field,
    Owner,
    State,
    call,
    export,
)

_SIGNAL_NANOSECONDS = 50_000_000  # Taking the GIL from a busy thread costs 5 ms, so not much more often than this.
# A call that needs the GIL so soon after giving it up keeps it for as long as the interpreter would. Otherwise each
# poll would wait that long for a busy thread.
_SOON_NANOSECONDS, _SWITCH_NANOSECONDS = 100_000, 5_000_000
_WORK_DONE = Field(0)  # By all calls so far, in the units of fuel. Threads may lose one another's counts.
_OVERDRAFT = 1 << 24  # Work after which code polls between kernels, without waiting for a back edge.
_FASTCALL = 0x80
_LARGEST_ON_STACK = 4096  # Bytes, of the slots and owners of inputs and outputs.


class CallPlan:
    """What the entry knows of a program. The slots of its outputs follow those of its inputs."""

    main = Field(0, PTR)
    threads = Field(8)
    inputs = Field(16, PTR)
    outputs = Field(24, PTR)
    input_bytes = Field(32)
    slot_bytes = Field(40)
    constants = Field(48, PTR)
    CALLBACKS = 56


class CallbackRecord:
    function = Field(0, PTR)  # Takes the context and a tuple, and returns a tuple.
    args = Field(8, PTR)
    results = Field(16, PTR)
    BYTES = 24


class LazyContext:
    """A call's Context. If there is none when a callback needs it, `maker(*args)` gives it, and it must be dropped."""

    made = Field(0, PTR)
    maker = Field(8, PTR)
    args = Field(16, PTR)
    count = Field(24)
    BYTES = 32


def _run(
    f: LlvmFunction, plan: LlvmValue, context: LlvmValue, args: LlvmValue, count: LlvmValue, results: LlvmValue
) -> None:
    """Fills `results` with references and returns 0, or returns -1 with an exception set."""
    state, failed = f.stack(State.BYTES, WORD), f.label()
    Owner.next.set(state, state)
    Owner.previous.set(state, state)
    State.fuel.set(state, FUEL)
    State.threads.set(state, CallPlan.threads.get(plan))
    State.callbacks.set(state, plan + CallPlan.CALLBACKS)
    for field in (State.thread_state, State.next_signal_check, State.cancelled, State.spare_owners, State.big_ints):
        field.set(state, 0)
    for field in (State.gil_dropped_at, State.keeps_gil_until, State.clock, State.scipy_errors, State.error_token):
        field.set(state, 0)
    for field in (State.deferred, State.burnt, State.pooled, State.crew):
        field.set(state, 0)
    State.context.set(state, context)
    State.marks.set(state, state + State.UNWATCHED)
    State.loop_count.set(state, state + State.UNREAD)
    State.constants.set(state, CallPlan.constants.get(plan))
    size = CallPlan.slot_bytes.get(plan) + count * Owner.BYTES
    frame, block = f.variable(PTR, f.stack_of_size(f.intrinsic("smin", size, _LARGEST_ON_STACK))), f.variable(PTR, 0)
    with f.when(size > _LARGEST_ON_STACK):
        block.set(call(f, "anfray.take", PTR, size))
        with f.when(block.get().eq(0)):
            call(f, "PyErr_NoMemory", PTR)
            f.ret(-1)
        frame.set(block.get() + Owner.BYTES)
    inputs, boxed = frame.get(), f.variable(I32, -1)
    outputs, lenders = inputs + CallPlan.input_bytes.get(plan), inputs + CallPlan.slot_bytes.get(plan)
    State.slots.set(state, inputs)
    State.slot_bytes.set(state, CallPlan.slot_bytes.get(plan))
    f.jump_if(
        call(f, "anfray.unbox", I32, state, CallPlan.inputs.get(plan), inputs, args, count, lenders).ne(0), failed
    )
    status = f.call(CallPlan.main.get(plan), I32, state, inputs)
    call(f, "anfray.take_gil", VOID, state)
    _restore_error_state(state)
    _WORK_DONE.add(f.symbol("anfray.work_done"), FUEL - State.fuel.get(state))
    with f.when(State.clock.get(state).ne(0)):
        with _error_set_aside(f) as raised:
            f.jump_if(call(f, "anfray.run_deferred", I32, state).ne(0), raised)
        f.jump_if(call(f, "PyErr_Occurred", PTR).ne(0), failed)
    with f.when(status.ne(0)):
        f.jump_if(status.eq(RAISED), failed)
        State.status.set(state, status.to(I64))
        call(f, "anfray.callback", I32, state, FAIL, state + State.status.offset)
        f.jump(failed)
    boxed.set(call(f, "anfray.box", I32, state, CallPlan.outputs.get(plan), outputs, results))
    f.place(failed)
    call(f, "anfray.release_all", VOID, state)
    with f.when(State.big_ints.get(state).ne(0)):
        exactly(state, "free")
    with f.when(block.get().ne(0)):
        call(f, "anfray.give", VOID, block.get())
    call(f, "anfray.trim", VOID, IDLE_BYTES)
    f.ret(boxed.get())


@contextmanager
def _error_set_aside(f: LlvmFunction) -> Iterator[str]:
    """Any exception is set again afterwards, unless the block has raised one, and jumps to the label it is given."""
    saved, raised, done = f.stack(3 * WORD, WORD), f.label(), f.label()
    call(f, "PyErr_Fetch", VOID, saved, saved + WORD, saved + 2 * WORD)
    yield raised
    call(f, "PyErr_Restore", VOID, *(f.load(PTR, saved + part * WORD) for part in range(3)))
    f.jump(done)
    f.place(raised)
    drop_references(f, saved, f.const(I64, 3 * WORD))
    f.place(done)


def _restore_error_state(state: LlvmValue) -> None:
    """With the GIL, before a callback, a signal handler or the caller goes on. Library calls leave it ignoring all."""
    f = state.function
    with f.when((token := State.error_token.get(state)).ne(0)), _error_set_aside(f) as raised:
        State.error_token.set(state, 0)
        failed = call(f, "PyContextVar_Reset", I32, State.error_variable.get(state), token).ne(0)
        call(f, "Py_DecRef", VOID, token)
        f.jump_if(failed, raised)


def _as_tuple(f: LlvmFunction, signature: LlvmValue, fill: Callable[[LlvmValue], LlvmValue]) -> LlvmValue:
    """`fill` boxes the signature's values at the address that it is given, and returns a status. Null if it fails."""
    count, values = f.load(I64, signature), f.variable(PTR, 0)
    objects = f.stack_of_size(count * WORD)
    with f.when(fill(objects).eq(0)):
        values.set(new_tuple(f, objects, count))
        drop_references(f, objects, count * WORD)
    return values.get()


def _enter(f: LlvmFunction, closure: LlvmValue, args: LlvmValue, count: LlvmValue) -> LlvmValue:
    """The built-in function `run(context, *inputs)`. Its closure is a tuple that starts with its plan's address."""
    plan = call(f, "PyLong_AsVoidPtr", PTR, call(f, "PyTuple_GetItem", PTR, closure, 0))
    context = f.stack(LazyContext.BYTES, WORD)
    LazyContext.made.set(context, f.load(PTR, args))
    given = plan, context, args + WORD, count - 1
    return _as_tuple(f, CallPlan.outputs.get(plan), lambda objects: call(f, "anfray.run", I32, *given, objects))


def now_in_nanoseconds(f: LlvmFunction) -> LlvmValue:
    clock = f.stack(2 * WORD, WORD)
    call(f, "clock_gettime", I32, f.const(I32, time.CLOCK_MONOTONIC), clock)
    return f.load(I64, clock) * 10**9 + f.load(I64, clock + WORD)


def run_deferred_if(state: LlvmValue, is_time: LlvmValue) -> None:
    f = state.function
    with f.when(is_time & State.clock.get(state).ne(0)), f.when(call(f, "anfray.run_deferred", I32, state).ne(0)):
        f.ret(RAISED)


def write_calls(module: LlvmModule) -> None:
    module.zeros("anfray.work_done", WORD, exported=True)
    export(module, "run", I32, PTR, PTR, PTR, I64, PTR)(_run)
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
            dropped_at = State.gil_dropped_at.get(state)
            is_soon = f.variable(BOOL, False)
            with f.when(dropped_at.ne(0)):
                is_soon.set(now_in_nanoseconds(f) - dropped_at < _SOON_NANOSECONDS)
            call(f, "PyEval_RestoreThread", VOID, saved)
            with f.when(is_soon.get()):
                State.keeps_gil_until.set(state, now_in_nanoseconds(f) + _SWITCH_NANOSECONDS)
            State.thread_state.set(state, 0)
            State.gil_dropped_at.set(state, 0)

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
            State.pooled.add(state, (work >= POOLED_WORK).select(work, 0))
            call(f, "anfray.drop_gil", VOID, state)
        f.ret(0)

    @export(module, "callback", I32, PTR, I64, PTR)
    def callback(f: LlvmFunction, state: LlvmValue, number: LlvmValue, slots: LlvmValue) -> LlvmValue:
        """The results take the place of the arguments. Returns a status."""
        call(f, "anfray.take_gil", VOID, state)
        _restore_error_state(state)
        run_deferred_if(state, number > FAIL)
        record = State.callbacks.get(state) + number * CallbackRecord.BYTES
        context, signature = State.context.get(state), CallbackRecord.args.get(record)
        with f.when(LazyContext.made.get(context).eq(0)):
            making = (field.get(context) for field in (LazyContext.maker, LazyContext.args, LazyContext.count))
            LazyContext.made.set(context, call(f, "PyObject_VectorcallDict", PTR, *making, f.const(PTR, 0)))
            with f.when(LazyContext.made.get(context).eq(0)):
                f.ret(RAISED)
        args = _as_tuple(f, signature, lambda objects: call(f, "anfray.box", I32, state, signature, slots, objects))
        with f.when(args.eq(0)):
            f.ret(RAISED)
        pair = f.stack(2 * WORD, WORD)
        f.store(pair, LazyContext.made.get(context))
        f.store(pair + WORD, args)
        results = call(f, "PyObject_VectorcallDict", PTR, CallbackRecord.function.get(record), pair, 2, f.const(PTR, 0))
        call(f, "Py_DecRef", VOID, args)
        with f.when(results.eq(0)):
            f.ret(RAISED)
        items = results + Object.TUPLE_ITEMS, call(f, "PyTuple_Size", I64, results), f.const(PTR, 0)
        failed = call(f, "anfray.unbox", I32, state, CallbackRecord.results.get(record), slots, *items).ne(0)
        call(f, "Py_DecRef", VOID, results)
        return failed.select(f.const(I32, RAISED), 0)

    @export(module, "run_deferred", I32, PTR)
    def run_deferred(f: LlvmFunction, state: LlvmValue) -> None:
        """Make the calls that are due, in the order in which they were last reached. Returns a status."""
        State.clock.set(state, 0)
        with f.loop() as calls:
            record, first = f.variable(PTR, State.deferred.get(state)), f.variable(PTR, 0)
            earliest = f.variable(U64, -1)
            with f.loop() as search:
                f.jump_if(Deferred.size.get(record.get()).eq(0), search.done)
                with f.when((rank := (Deferred.time.get(record.get()) - 1).to(U64)) < earliest.get()):
                    first.set(record.get())
                    earliest.set(rank)
                record.set(record.get() + Deferred.size.get(record.get()))
            f.jump_if(first.get().eq(0), calls.done)
            number, slots = Deferred.number.get(first.get()), first.get() + Deferred.SLOTS
            Deferred.time.set(first.get(), 0)
            with f.when(call(f, "anfray.callback", I32, state, number, slots).ne(0)):
                f.ret(RAISED)
            signature = CallbackRecord.args.get(State.callbacks.get(state) + number * CallbackRecord.BYTES)
            call(f, "anfray.release_slots", VOID, state, signature, slots)
        f.ret(0)

    @export(module, "fetch_limits", I32, PTR)
    def fetch_limits(f: LlvmFunction, state: LlvmValue) -> LlvmValue:
        with f.when(State.cancelled.get(state).ne(0)):
            f.ret(0)
        return call(f, "anfray.callback", I32, state, LIMITS, state + State.cancelled.offset)

    @export(module, "poll", I32, PTR)
    def poll(f: LlvmFunction, state: LlvmValue) -> None:
        """Called when the fuel has run out. Returns a status."""
        _WORK_DONE.add(f.symbol("anfray.work_done"), FUEL)
        State.burnt.add(state, FUEL - State.fuel.get(state))
        State.fuel.set(state, FUEL)
        with f.when(State.crew.get(state).ne(0)):
            f.ret(call(f, "anfray.poll_crew", I32, state))
        with f.when(call(f, "anfray.fetch_limits", I32, state).ne(0)):
            f.ret(RAISED)
        with f.when(Field(0, I32).get_atomic(State.cancelled.get(state)).ne(0)):
            f.ret(CANCELLED)
        now, due = now_in_nanoseconds(f), State.next_signal_check.get(state)
        keeps_gil = now < State.keeps_gil_until.get(state)
        State.gil_dropped_at.set(state, 0)  # What the poll itself needs the GIL for is no reason to keep it.
        with f.when(now >= due):
            State.next_signal_check.set(state, now + _SIGNAL_NANOSECONDS)
            run_deferred_if(state, due.ne(0))
            with f.when(due.ne(0) & State.handles_signals.get(state).ne(0)):
                call(f, "anfray.take_gil", VOID, state)
                _restore_error_state(state)
                with f.when(call(f, "PyErr_CheckSignals", I32).ne(0)):
                    f.ret(RAISED)
            with (
                f.when((crowded := State.is_crowded.get(state)).ne(0)),
                f.when(Field(0, I32).get_atomic(crowded).ne(0)),
                f.when(call(f, "anfray.callback", I32, state, REST, state + State.status.offset).ne(0)),
            ):
                f.ret(RAISED)
        with f.when(~keeps_gil & State.thread_state.get(state).eq(0)):
            call(f, "anfray.drop_gil", VOID, state)
            State.gil_dropped_at.set(state, now)
        f.ret(0)

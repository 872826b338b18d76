"""The thread pool.

The pool runs one job at a time, and a caller that finds it busy does its tasks alone until it is free. Each thread
starts on its own share of the tasks, so that it meets the same data on every trip of a loop, and then helps the others.
Every other job goes through a share backwards, and so starts on what the job before left in the core's cache.
The caller is one of the threads, and never waits for one that has not begun.
"""

from __future__ import annotations

from anfray.backends.cpu.codegen.emitter import LlvmFunction, LlvmModule, LlvmValue
from anfray.backends.cpu.codegen.types import I32, I64, PTR, VOID
from anfray.backends.cpu.signature import WORD
from anfray.backends.cpu.support.records import CACHE_LINE, Field, call, export, pause

MAX_THREADS = 128
_SPINS, _YIELDS = 1000, 300  # Before an idle thread sleeps: about a tenth of a millisecond in all.

# The gate is one word, so that a late worker can never enter a job that is being replaced.
_INSIDE, _OPEN, _GENERATION = 0xFFFF, 1 << 16, 1 << 17


class _Team:
    gate = Field(0)
    function = Field(8, PTR)
    environment = Field(16, PTR)
    threads = Field(24)
    busy = Field(CACHE_LINE)
    workers = Field(CACHE_LINE + 8)
    sleepers = Field(CACHE_LINE + 16)
    MUTEX, CONDITION, SHARES = 2 * CACHE_LINE, 4 * CACHE_LINE, 6 * CACHE_LINE
    BYTES = SHARES + MAX_THREADS * CACHE_LINE


class _Share:
    next = Field(0)
    start = Field(8)
    stop = Field(16)


def _share(f: LlvmFunction, thread: LlvmValue) -> LlvmValue:
    return f.symbol("team") + _Team.SHARES + thread * CACHE_LINE


def _drain(f: LlvmFunction, thread: LlvmValue) -> None:
    team = f.symbol("team")
    threads, backwards = _Team.threads.get(team), (_Team.gate.get_atomic(team) & _GENERATION).ne(0)
    with f.range(thread, thread + threads) as turn:
        share = _share(f, (turn < threads).select(turn, turn - threads))
        with f.loop() as loop:
            task = _Share.next.update_atomic(share, "add", 1)
            f.jump_if(task >= _Share.stop.get(share), loop.done)
            task = backwards.select(_Share.start.get(share) + _Share.stop.get(share) - 1 - task, task)
            f.call(_Team.function.get(team), VOID, _Team.environment.get(team), task)


def _idle(f: LlvmFunction, waited: LlvmValue) -> None:
    with f.when(waited < _SPINS) as otherwise:
        pause(f)
        otherwise()
        call(f, "sched_yield", I32)


def _work(f: LlvmFunction, number: LlvmValue) -> None:
    team, thread = f.symbol("team"), number.to(I64)
    mutex = team + _Team.MUTEX
    seen, waited = f.variable(I64, 0), f.variable(I64, 0)

    def unchanged() -> LlvmValue:
        return (_Team.gate.get_atomic(team) & -_GENERATION).eq(seen.get())

    with f.loop() as loop:
        with f.when(unchanged()):
            waited.set(waited.get() + 1)
            with f.when(waited.get() < _SPINS + _YIELDS):
                _idle(f, waited.get())
                f.jump(loop.again)
            call(f, "pthread_mutex_lock", I32, mutex)
            _Team.sleepers.update_atomic(team, "add", 1)
            with f.when(unchanged()):
                call(f, "pthread_cond_wait", I32, team + _Team.CONDITION, mutex)
            _Team.sleepers.update_atomic(team, "add", -1)
            call(f, "pthread_mutex_unlock", I32, mutex)
            waited.set(0)
            f.jump(loop.again)
        gate = _Team.gate.update_atomic(team, "add", 1)
        seen.set(gate & -_GENERATION)
        with f.when((gate & _OPEN).ne(0)), f.when(thread < _Team.threads.get(team)):
            f.call("drain", VOID, thread)
            waited.set(0)
        _Team.gate.update_atomic(team, "add", -1)


def _hire(f: LlvmFunction, threads: LlvmValue) -> None:
    """Start workers until there are enough. If the system refuses, the others take their shares."""
    team, handle = f.symbol("team"), f.stack(WORD, WORD)
    with f.range(_Team.workers.get(team) + 1, threads) as thread:
        refused = call(f, "pthread_create", I32, handle, f.const(PTR, 0), f.symbol("work"), thread.to(PTR))
        with f.when(refused.ne(0)):
            f.ret()
        _Team.workers.set(team, thread)


def write_threads(module: LlvmModule) -> None:
    module.zeros("team", _Team.BYTES)
    module.shared("drain", VOID, [I64], _drain)
    module.shared("work", PTR, [PTR], _work)
    module.shared("hire", VOID, [I64], _hire)

    @export(module, "reset_threads", VOID)
    def reset_threads(f: LlvmFunction) -> None:
        """At the start, and after a fork, which leaves no workers."""
        team = f.symbol("team")
        call(f, "memset", PTR, team, f.const(I32, 0), _Team.BYTES)
        call(f, "pthread_mutex_init", I32, team + _Team.MUTEX, f.const(PTR, 0))
        call(f, "pthread_cond_init", I32, team + _Team.CONDITION, f.const(PTR, 0))

    @export(module, "parallel", VOID, I64, I64, PTR, PTR)
    def parallel(
        f: LlvmFunction, threads: LlvmValue, tasks: LlvmValue, function: LlvmValue, environment: LlvmValue
    ) -> None:
        team, next_task = f.symbol("team"), f.variable(I64, 0)
        threads = f.intrinsic("smin", f.intrinsic("smin", threads, tasks), MAX_THREADS)
        with f.loop() as alone:
            first = next_task.get()
            with f.when(first >= tasks):
                f.ret()
            with f.when(threads > 1), f.when(_Team.busy.get_atomic(team).eq(0)):
                f.jump_if(_Team.busy.update_atomic(team, "xchg", 1).eq(0), alone.done)
            f.call(function, VOID, environment, first)
            next_task.set(first + 1)
        left = tasks - first
        f.call("hire", VOID, threads)
        _Team.function.set(team, function)
        _Team.environment.set(team, environment)
        _Team.threads.set(team, threads)
        with f.range(0, threads) as thread:
            for field in (_Share.next, _Share.start):
                field.set(_share(f, thread), first + left * thread // threads)
            _Share.stop.set(_share(f, thread), first + left * (thread + 1) // threads)
        _Team.gate.update_atomic(team, "add", _GENERATION + _OPEN)
        with f.when(_Team.sleepers.get_atomic(team).ne(0)):
            call(f, "pthread_mutex_lock", I32, team + _Team.MUTEX)
            call(f, "pthread_mutex_unlock", I32, team + _Team.MUTEX)
            call(f, "pthread_cond_broadcast", I32, team + _Team.CONDITION)
        call(f, "drain", VOID, 0)
        _Team.gate.update_atomic(team, "and", ~_OPEN)
        waited = f.variable(I64, 0)
        with f.loop() as loop:
            f.jump_if((_Team.gate.get_atomic(team) & _INSIDE).eq(0), loop.done)
            _idle(f, waited.get())
            waited.set(waited.get() + 1)
        _Team.busy.unlock(team)

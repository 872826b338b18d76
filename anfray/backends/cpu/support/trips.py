"""The trips of an independent loop, shared among the threads.

The loop is a function, `status = trips(state, environment, start, stop, until)`, which leaves off once the call's work
has passed `until`. A *crew* of threads takes runs of trips, each thread with a state of its own. Such a state has no
Python: a trip that would need it ends with CANCELLED, and the caller goes on alone from there. The caller takes its
runs in ascending order, so an error is found even if later trips would never end.
"""

from __future__ import annotations

from anfray.backends.cpu.codegen.emitter import LlvmFunction, LlvmModule, LlvmValue
from anfray.backends.cpu.codegen.types import BOOL, I32, I64, PTR, VOID
from anfray.backends.cpu.failures import CANCELLED
from anfray.backends.cpu.signature import WORD
from anfray.backends.cpu.support.calls import now_in_nanoseconds, run_deferred_if
from anfray.backends.cpu.support.records import (
    CACHE_LINE,
    FUEL,
    PARALLEL_WORK,
    Field,
    Owner,
    State,
    call,
    export,
    pause,
)
from anfray.backends.cpu.support.threads import MAX_THREADS
from anfray.ir.conventions import MAX_DETAILS

WORTH_SHARING = 2 * PARALLEL_WORK
NEVER = 2**63 - 1
_RUNS_PER_THREAD = 8
_LONGEST_IN_SHARES = 1 << 24  # In work: some milliseconds.
_LONGEST_RUN = 16 * WORTH_SHARING  # In work, if a trip is shorter.
_GRACE, _LONGEST_GRACE_NANOSECONDS = 1 << 28, 10 * 10**9  # The first is work: about a tenth of a second.
_STACK_ROOM = 256 << 10  # For recursion on a thread of the pool. A deeper one is left to the caller.
_SPINS, _YIELDS, _NAP_MICROSECONDS = 1000, 300, 100


class Job:
    """What a loop tells of itself."""

    function = Field(0, PTR)
    environment = Field(8, PTR)
    stop = Field(16)
    grain = Field(24)  # Runs are multiples of this many trips.
    is_seen = Field(32)  # Whether the caller could see its writes after Ctrl-C.
    memory = Field(40, PTR)  # Of a word that lasts: the work of a trip, if the loop was worth sharing last time.
    # Before it ran its first trips alone: the counter, the call's work, and the pooled part of that.
    start = Field(48)
    work = Field(56)
    pooled = Field(64)
    is_regular = Field(72)  # Whether the work of its first trips tells that of the rest.
    BYTES = 80


class _Crew:
    job = Field(0, PTR)
    state = Field(8, PTR)
    caller = Field(16)  # Its thread.
    run = Field(24)  # In trips.
    has_caller = Field(CACHE_LINE + 8)
    shares = Field(32)
    interrupted = Field(40, I32)  # The status of the caller's poll.
    deadline = Field(48)
    trouble = Field(56)  # The start of the earliest run that has ended early. Later ones need not go on.
    busy = Field(CACHE_LINE)  # Threads.
    work = Field(CACHE_LINE + 16)
    pooled = Field(CACHE_LINE + 24)
    lock = Field(CACHE_LINE + 32)  # For `trouble`, its status and its details.
    status = Field(CACHE_LINE + 40, I32)
    DETAILS, SHARES = 2 * CACHE_LINE, 2 * CACHE_LINE + MAX_DETAILS * WORD
    BYTES = SHARES + MAX_THREADS * CACHE_LINE


class _Share:
    next = Field(0)
    stop = Field(8)


# These follow the state of each thread.
_RUN_START, _GRACE_ENDS = Field(State.BYTES), Field(State.BYTES + WORD)


def work_done(state: LlvmValue, fuel: LlvmValue | None = None) -> LlvmValue:
    """By the call so far, give or take a constant."""
    return State.burnt.get(state) - (State.fuel.get(state) if fuel is None else fuel)


def _share(crew: LlvmValue, number: LlvmValue) -> LlvmValue:
    return crew + _Crew.SHARES + number * CACHE_LINE


def _is_too_late(f: LlvmFunction, state: LlvmValue) -> LlvmValue:
    """Whether this thread's grace after Ctrl-C is over. That is counted in work, since it may be short of a core."""
    crew, is_late = State.crew.get(state), f.variable(BOOL, False)
    with f.when(_Crew.interrupted.get_atomic(crew).ne(0)):
        with f.when(_GRACE_ENDS.get(state).eq(NEVER)):
            _GRACE_ENDS.set(state, work_done(state) + Job.is_seen.get(_Crew.job.get(crew)) * _GRACE)
        is_late.set((work_done(state) >= _GRACE_ENDS.get(state)) | (now_in_nanoseconds(f) >= _Crew.deadline.get(crew)))
    return is_late.get()


def _is_caller(f: LlvmFunction, crew: LlvmValue) -> LlvmValue:
    return _Crew.caller.get(crew).eq(call(f, "pthread_self", I64))


def _poll_for_all(f: LlvmFunction, crew: LlvmValue) -> None:
    """Only in the caller's thread. After Ctrl-C, runs get a moment to end, so that what is written has no gaps."""
    state = _Crew.state.get(crew)
    with f.when(_Crew.interrupted.get_atomic(crew).eq(0)):
        State.fuel.set(state, FUEL)
        status = call(f, "anfray.poll", I32, state)
        call(f, "anfray.drop_gil", VOID, state)
        with f.when(status.ne(0)):
            _Crew.deadline.set(crew, now_in_nanoseconds(f) + _LONGEST_GRACE_NANOSECONDS)
            _Crew.interrupted.update_atomic(crew, "xchg", status)


def _own_state(f: LlvmFunction, crew: LlvmValue) -> LlvmValue:
    state = f.stack(State.BYTES + 2 * WORD, WORD)
    _GRACE_ENDS.set(state, NEVER)
    call(f, "memset", PTR, state, f.const(I32, 0), State.BYTES)
    Owner.next.set(state, state)
    Owner.previous.set(state, state)
    State.fuel.set(state, FUEL)
    State.threads.set(state, 1)
    State.thread_state.set(state, crew)  # Any address says that it has no GIL to give up.
    State.crew.set(state, crew)
    # The caller's thread stands for all in a profile.
    State.marks.set(state, _is_caller(f, crew).select(State.marks.get(_Crew.state.get(crew)), state + State.UNWATCHED))
    floor = State.stack_floor.get(_Crew.state.get(crew))
    State.stack_floor.set(state, _is_caller(f, crew).select(floor, state.to(I64) - _STACK_ROOM))
    return state


def _report(f: LlvmFunction, crew: LlvmValue, state: LlvmValue, status: LlvmValue) -> None:
    with f.loop() as loop:
        f.jump_if(_Crew.lock.update_atomic(crew, "xchg", 1).eq(0), loop.done)
        call(f, "sched_yield", I32)
    with f.when(_RUN_START.get(state) < _Crew.trouble.get(crew)):
        _Crew.trouble.update_atomic(crew, "xchg", _RUN_START.get(state))
        _Crew.status.set(crew, status)
        call(f, "memcpy", PTR, crew + _Crew.DETAILS, state + State.DETAILS, MAX_DETAILS * WORD)
    _Crew.lock.unlock(crew)


def _take_runs(f: LlvmFunction, crew: LlvmValue, task: LlvmValue) -> None:
    state, job, is_caller = _own_state(f, crew), _Crew.job.get(crew), _is_caller(f, crew)
    with f.when(is_caller):
        _Crew.has_caller.update_atomic(crew, "xchg", 1)
    _Crew.busy.update_atomic(crew, "add", 1)
    shares, done = _Crew.shares.get(crew), f.label()
    with f.range(task, task + shares) as turn, f.loop() as loop:
        f.jump_if(_is_too_late(f, state) | (_Crew.interrupted.get_atomic(crew).ne(0) & shares.eq(1)), done)
        share = _share(crew, turn % shares)
        start = _Share.next.update_atomic(share, "add", _Crew.run.get(crew))
        f.jump_if(start >= f.intrinsic("smin", _Share.stop.get(share), _Crew.trouble.get_atomic(crew)), loop.done)
        _RUN_START.set(state, start)
        stop = f.intrinsic("smin", start + _Crew.run.get(crew), _Share.stop.get(share))
        status = f.call(Job.function.get(job), I32, state, Job.environment.get(job), start, stop, f.const(I64, NEVER))
        with f.when(status.ne(0)):
            _report(f, crew, state, status)
            f.jump(done)
    f.place(done)
    call(f, "anfray.release_all", VOID, state)
    _Crew.work.update_atomic(crew, "add", work_done(state) + FUEL)
    _Crew.pooled.update_atomic(crew, "add", State.pooled.get(state))
    _Crew.busy.update_atomic(crew, "add", -1)
    # Only the caller can see Ctrl-C. So it waits here, where it can poll, and nobody takes its task before it has come.
    waited = f.variable(I64, 0)
    with f.loop() as loop:
        f.jump_if(
            is_caller.select(_Crew.busy.get_atomic(crew).eq(0), _Crew.has_caller.get_atomic(crew).ne(0)), loop.done
        )
        waited.set(waited.get() + 1)
        with f.when(waited.get() < _SPINS):
            pause(f)
            f.jump(loop.again)
        with f.when(waited.get() < _SPINS + _YIELDS):
            call(f, "sched_yield", I32)
            f.jump(loop.again)
        call(f, "usleep", I32, f.const(I32, _NAP_MICROSECONDS))
        with f.when(is_caller):
            _poll_for_all(f, crew)


def _work_of_a_trip(f: LlvmFunction, work: LlvmValue, pooled: LlvmValue, trips: LlvmValue) -> LlvmValue:
    """0 if most of it is in kernels that use the threads themselves."""
    return (2 * pooled > work).select(f.const(I64, 0), work // f.intrinsic("smax", trips, 1) + 1)


def write_trips(module: LlvmModule) -> None:
    module.shared("take_runs", VOID, [PTR, I64], _take_runs)

    @export(module, "poll_crew", I32, PTR)
    def poll_crew(f: LlvmFunction, state: LlvmValue) -> LlvmValue:
        crew = State.crew.get(state)
        with f.when(_is_caller(f, crew)):
            _poll_for_all(f, crew)
        with f.when(_is_too_late(f, state)):
            f.ret(CANCELLED)
        return (_Crew.trouble.get_atomic(crew) < _RUN_START.get(state)).select(f.const(I32, CANCELLED), 0)

    @export(module, "share_trips", I32, PTR, PTR)
    def share_trips(f: LlvmFunction, state: LlvmValue, job: LlvmValue) -> None:
        """Run the job's trips from the one that the state has reached. Returns a status."""
        start, stop, memory = f.variable(I64, State.reached.get(state)), Job.stop.get(job), Job.memory.get(job)
        first, alone = start.get(), f.label()
        done, left, threads = first - Job.start.get(job), stop - first, State.threads.get(state)
        so_far = work_done(state) - Job.work.get(job), State.pooled.get(state) - Job.pooled.get(job)
        each = (done > 0).select(_work_of_a_trip(f, *so_far, done), f.load(I64, memory))
        f.store(memory, f.const(I64, 0))
        # A range of nearly 2**63 trips never ends anyway, and counting its runs would overflow.
        f.jump_if((each <= 0) | (left < 0) | (stop > NEVER // 2), alone)
        f.jump_if((left < each.like(WORTH_SHARING) // each) | (left < 2), alone)

        # A daemon thread may be ended when it takes the GIL, so it does that before others rely on its stack.
        run_deferred_if(state, left > 0)
        with f.when((status := call(f, "anfray.poll", I32, state)).ne(0)):
            f.ret(status)
        call(f, "anfray.drop_gil", VOID, state)
        crew, grain = f.stack(_Crew.BYTES), Job.grain.get(job)
        call(f, "memset", PTR, crew, f.const(I32, 0), _Crew.DETAILS)
        wanted = f.intrinsic("smin", left // (threads * _RUNS_PER_THREAD), each.like(_LONGEST_RUN) // each)
        wanted = f.intrinsic("smax", wanted, each.like(WORTH_SHARING // 4) // each)
        grain = (left >= threads * grain).select(grain, 1)
        _Crew.run.set(crew, (wanted // grain + 1) * grain)
        _Crew.job.set(crew, job)
        _Crew.state.set(crew, state)
        _Crew.caller.set(crew, call(f, "pthread_self", I64))
        # A short loop may come again, so each thread begins on its own share, whose data it still has in its cache.
        threads = f.intrinsic("smin", f.intrinsic("smin", threads, left), MAX_THREADS)
        # If the caller could see the gaps that Ctrl-C would leave, it must be sure to end within the grace.
        is_seen, is_sure = Job.is_seen.get(job).ne(0), Job.is_regular.get(job).ne(0) & (done > 0)
        shares = ((left < each.like(_LONGEST_IN_SHARES) // each) & (is_sure | ~is_seen)).select(threads, 1)
        size = ((left - 1) // (shares * grain) + 1) * grain
        _Crew.shares.set(crew, shares)
        with f.range(0, shares) as number:
            _Share.next.set(_share(crew, number), first + number * size)
            _Share.stop.set(_share(crew, number), f.intrinsic("smin", first + (number + 1) * size, stop))
        _Crew.trouble.set(crew, stop)
        call(f, "anfray.parallel", VOID, threads, threads, f.symbol("take_runs"), crew)

        with f.when(_Crew.interrupted.get(crew).ne(0)):
            f.ret(_Crew.interrupted.get(crew))
        work, status = _Crew.work.get(crew), _Crew.status.get(crew)
        with f.when(status.eq(0)):
            is_long = work >= is_seen.select(work.like(_LONGEST_IN_SHARES), 2 * WORTH_SHARING)
            State.burnt.add(state, work)
            State.pooled.add(state, work)
            f.store(memory, is_long.select(_work_of_a_trip(f, work, _Crew.pooled.get(crew), left), 0))
            f.ret(0)
        with f.when(status.ne(CANCELLED)):
            call(f, "memcpy", PTR, state + State.DETAILS, crew + _Crew.DETAILS, MAX_DETAILS * WORD)
            f.ret(status)
        start.set(_Crew.trouble.get(crew))
        f.place(alone)
        f.ret(
            f.call(Job.function.get(job), I32, state, Job.environment.get(job), start.get(), stop, f.const(I64, NEVER))
        )

"""The launch of a large kernel: in pieces that threads share, and with polls between them if it is long.

The pieces depend on the work alone, and their results are merged in a fixed tree, so the number of threads changes no
result.
"""

from __future__ import annotations

from anfray.backends.cpu.codegen.emitter import LlvmFunction, LlvmModule, LlvmValue
from anfray.backends.cpu.codegen.types import BOOL, I32, I64, PTR, VOID
from anfray.backends.cpu.signature import WORD
from anfray.backends.cpu.support.calls import run_deferred_if
from anfray.backends.cpu.support.records import PARALLEL_WORK, Field, State, call, export

MAX_PIECES = 128  # At a time.
OUT_OF_MEMORY = -1  # A launch's status, beside those of a poll.
_LONG_WORK = 1 << 26  # Some tens of milliseconds. A launch with more polls, and cuts its pieces down to about this.


class Span:
    """The part of an axis that a kernel is to do. There is one among its arguments for each axis that may be cut."""

    start = Field(0)
    stop = Field(8)
    BYTES = 16


class _Launch:
    state = Field(0, PTR)
    kernel = Field(8, PTR)
    merge = Field(16, PTR)
    arguments = Field(24, PTR)
    result_bytes = Field(32)
    grain = Field(40)
    spans = Field(48, PTR)
    span_bytes = Field(56)
    poller = Field(64)  # The calling thread, or 0 if it need not poll.
    status = Field(72, I32)  # Of its latest poll. Once that is not 0, no more pieces begin.
    lacked_memory = Field(76, I32)
    # Of the pieces that are being shared.
    start = Field(80)
    stop = Field(88)
    step = Field(96)
    partials = Field(104, PTR)
    BYTES = 112


def _poll(f: LlvmFunction, state: LlvmValue) -> LlvmValue:
    status = call(f, "anfray.poll", I32, state)
    call(f, "anfray.drop_gil", VOID, state)
    return status


def _run_piece(f: LlvmFunction, launch: LlvmValue, piece: LlvmValue) -> None:
    with f.when(_Launch.status.get_atomic(launch).ne(0)):
        f.ret()
    step, poller = _Launch.step.get(launch), _Launch.poller.get(launch)
    start = _Launch.start.get(launch) + piece * step
    stop = f.intrinsic("smin", start + step, _Launch.stop.get(launch))
    results = _Launch.partials.get(launch) + piece * _Launch.result_bytes.get(launch)
    with f.when(f.call(_Launch.kernel.get(launch), BOOL, _Launch.arguments.get(launch), results, start, stop)):
        _Launch.lacked_memory.update_atomic(launch, "xchg", 1)
    with f.when(poller.ne(0)), f.when(poller.eq(call(f, "pthread_self", I64))):
        _Launch.status.update_atomic(launch, "xchg", _poll(f, _Launch.state.get(launch)))


def _share(
    f: LlvmFunction, launch: LlvmValue, results: LlvmValue, start: LlvmValue, stop: LlvmValue, work: LlvmValue
) -> None:
    """Run range(start, stop) of the split axis on the threads."""
    grain, result_bytes, merge = (field.get(launch) for field in (_Launch.grain, _Launch.result_bytes, _Launch.merge))
    most = f.intrinsic("smin", work // (PARALLEL_WORK // 2), MAX_PIECES)
    wanted = 1 + (most - 2 | 1)  # An even number.
    last = f.intrinsic("smax", stop - start - 1, 0)
    step = (last // (wanted * grain) + 1) * grain
    pieces = last // step + 1
    partials = f.stack_of_size(pieces * result_bytes)
    _Launch.start.set(launch, start)
    _Launch.stop.set(launch, stop)
    _Launch.step.set(launch, step)
    _Launch.partials.set(launch, partials)
    call(f, "anfray.parallel", VOID, State.threads.get(_Launch.state.get(launch)), pieces, f.symbol("piece"), launch)
    gap = f.variable(I64, 1)
    with f.when(merge.ne(0)), f.loop() as loop:
        f.jump_if(gap.get() >= pieces, loop.done)
        with f.range(gap.get(), pieces, gap.get() * 2) as right:
            f.call(merge, VOID, partials + (right - gap.get()) * result_bytes, partials + right * result_bytes)
        gap.set(gap.get() * 2)
    call(f, "memcpy", PTR, results, partials, result_bytes)


def _halve(
    f: LlvmFunction, launch: LlvmValue, results: LlvmValue, start: LlvmValue, stop: LlvmValue, work: LlvmValue
) -> None:
    """Like `_share`, but while its pieces would be long, do one half of the longest axis and then the other."""
    with f.when(_Launch.status.get(launch).ne(0)):
        f.ret()
    split, grain = f.stack(Span.BYTES, WORD), _Launch.grain.get(launch)
    Span.start.set(split, start)
    Span.stop.set(split, stop)
    grains = f.intrinsic("smax", stop - start - 1, 0) // grain + 1
    # The split axis must keep enough for all the threads.
    chosen, longest = f.variable(PTR, split), f.variable(I64, grains // MAX_PIECES)
    with f.range(0, _Launch.span_bytes.get(launch), Span.BYTES) as offset:
        span = _Launch.spans.get(launch) + offset
        with f.when((length := Span.stop.get(span) - Span.start.get(span)) > longest.get()):
            chosen.set(span)
            longest.set(length)
    with f.when((work // f.intrinsic("smin", grains, MAX_PIECES) <= _LONG_WORK) | (longest.get() < 2)):
        f.call("share", VOID, launch, results, start, stop, work)
        f.ret()
    span, more = chosen.get(), f.stack_of_size(_Launch.result_bytes.get(launch))
    first, last = Span.start.get(span), Span.stop.get(span)
    middle = first + span.eq(split).select(grains // 2 * grain, longest.get() // 2)
    for into, lower, upper in ((results, first, middle), (more, middle, last)):
        Span.start.set(span, lower)
        Span.stop.set(span, upper)
        f.call("halve", VOID, launch, into, Span.start.get(split), Span.stop.get(split), work // 2)
    Span.start.set(span, first)
    with f.when(_Launch.merge.get(launch).ne(0)):
        f.call(_Launch.merge.get(launch), VOID, results, more)


def write_launches(module: LlvmModule) -> None:
    module.shared("piece", VOID, [PTR, I64], _run_piece)
    module.shared("share", VOID, [PTR, PTR, I64, I64, I64], _share)
    module.shared("halve", VOID, [PTR, PTR, I64, I64, I64], _halve)

    @export(module, "launch", I32, PTR, PTR, PTR, PTR, PTR, PTR, I64, I64, I64, I64, BOOL)
    def launch(f: LlvmFunction, *args: LlvmValue) -> LlvmValue:
        """Run `kernel(arguments, results, start, stop)` over range(extent), in pieces that are multiples of `grain`.

        The Spans lie between `spans` and `results`. Returns a status.
        """
        state, kernel, merge, arguments, spans, results, result_bytes, extent, grain, work, may_stop = args
        zero, is_long = f.const(I64, 0), may_stop & (work > _LONG_WORK)
        with f.when(~is_long & ((work < PARALLEL_WORK) | (extent <= grain))):
            f.ret(f.call(kernel, BOOL, arguments, results, zero, extent).select(f.const(I32, OUT_OF_MEMORY), 0))
        record = f.stack(_Launch.BYTES, WORD)
        _Launch.state.set(record, state)
        _Launch.kernel.set(record, kernel)
        _Launch.merge.set(record, merge)
        _Launch.arguments.set(record, arguments)
        _Launch.result_bytes.set(record, result_bytes)
        _Launch.grain.set(record, grain)
        _Launch.lacked_memory.set(record, 0)
        with f.when(is_long) as otherwise:
            # A daemon thread may be ended when it takes the GIL, so it does that before others rely on its stack.
            run_deferred_if(state, is_long)
            _Launch.status.set(record, _poll(f, state))
            _Launch.spans.set(record, spans)
            _Launch.span_bytes.set(record, results.to(I64) - spans.to(I64))
            _Launch.poller.set(record, call(f, "pthread_self", I64))
            f.call("halve", VOID, record, results, zero, extent, work)
            otherwise()
            _Launch.status.set(record, 0)
            _Launch.poller.set(record, 0)
            f.call("share", VOID, record, results, zero, extent, work)
        status = _Launch.status.get(record)
        return (status.eq(0) & _Launch.lacked_memory.get(record).ne(0)).select(f.const(I32, OUT_OF_MEMORY), status)

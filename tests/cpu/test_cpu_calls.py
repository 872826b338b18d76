"""The boundary between Python and native code: values, memory, errors, recursion and interruption."""

import gc
import signal
import sys
import threading
import weakref
from concurrent.futures import CancelledError, ThreadPoolExecutor

import numpy as np
import pytest
from hand_written_ir import BOOL, F64, HERE, I64, array_input, const, emit, read, reduce, runner, scalar
from native_memory import live_buffers, pooled_bytes

from anfray.api.errors import Fault
from anfray.backends.cpu.support.buffers import IDLE_BYTES
from anfray.backends.device import Context
from anfray.ir.types import DTYPES, INT, SCALAR_TYPES, ObjectType, array_type
from anfray.kernels import loop_ir
from anfray.kernels.loop_ir import Handle, Value
from anfray.ops.host import library
from anfray.vm.sunk import Step


@pytest.fixture(autouse=True)
def nothing_leaks():
    gc.collect()
    before = live_buffers()
    yield
    gc.collect()
    assert live_buffers() == before


def allocate(statements, size):
    statements.append(loop_ir.Allocate(Value(Handle.OWNER), Value(Handle.POINTER), size, HERE))
    return statements[-1].owner, statements[-1].pointer


def vector(owner, pointer, length, writable=True):
    view = loop_ir.View(owner, pointer, F64, (length,), (const(8),))
    return loop_ir.Boxed(array_type(F64, [None], writable=writable), view)


def callback(function, args, results):
    attrs = {"call": lambda *values, location: function(*values)}
    return loop_ir.Callback(Step(library, (), attrs, (), HERE), tuple(args), tuple(results))


def endless():
    return runner([], [loop_ir.Loop((), (), loop_ir.Block([], loop_ir.Repeat(())), (), HERE)], [])


def test_scalars_come_back_with_their_own_types():
    values = [True, -(2**63), 0.1, 1 - 2j, *(dtype.type(3) for dtype in DTYPES), np.complex64(1 + 2j)]
    boxes = []
    for type_ in (SCALAR_TYPES[type(value)] for value in values):
        parts = [np.finfo(type_.dtype).dtype] * 2 if type_.dtype.kind == "c" else [type_.dtype]
        boxes.append(loop_ir.Boxed(type_, tuple(map(Value, parts))))
    results = runner(boxes, [], boxes)(*values)
    assert [(type(value), value) for value in results] == [(type(value), value) for value in values]


def test_bad_inputs_raise():
    run = runner([array_input("f8", 1), scalar(INT)], [], [])
    for args in [(), (np.ones(3),), ([1.0], 1), (np.ones((3, 1)), 1), (np.ones(3, "f4"), 1), (np.ones(3, ">f8"), 1)]:
        with pytest.raises(TypeError):
            run(*args)


def test_views_of_an_input_share_it_and_keep_it_alive():
    x = array_input("f8", 1)
    owner, pointer = x.parts.owner, x.parts.pointer
    outputs = [x, vector(owner, pointer, const(2)), vector(owner, pointer, const(2), writable=False)]
    run = runner([x], [loop_ir.Retain(owner)] * 3, outputs)
    given = np.arange(4.0)
    references = sys.getrefcount(given)
    same, part, frozen = run(given)
    assert same is given and part.base is given and frozen.base is given
    assert part.flags.writeable and not frozen.flags.writeable
    del same, part, frozen
    assert sys.getrefcount(given) == references
    given.flags.writeable = False
    assert not run(given)[1].flags.writeable
    assert run(None) == (None, None, None)


@pytest.mark.parametrize("order", [1, -1])
def test_outputs_on_one_buffer_share_it_and_outlive_the_program(order):
    statements = []
    owner, pointer = allocate(statements, const(32))
    outputs = [
        vector(owner, pointer, const(4)),
        vector(owner, emit(statements, "offset", pointer, const(8), kind=Handle.POINTER), const(2)),
    ]
    whole, part = runner([], [*statements, loop_ir.Retain(owner)], outputs[::order])()[::order]
    gc.collect()
    runner([], [], [])  # Unloads the first program.
    whole[:] = 1, 2, 3, 4
    holder = [part]
    del whole, part
    assert holder[0].tolist() == [2, 3]
    with ThreadPoolExecutor(1) as other:
        other.submit(holder.clear).result()


def fresh_runner():
    statements, length = [], scalar(INT)
    owner, pointer = allocate(statements, emit(statements, "mul", length.parts[0], const(8)))
    return runner([length], statements, [vector(owner, pointer, length.parts[0])])


def test_a_fresh_result_is_an_ordinary_array():
    (result,) = fresh_runner()(3)
    assert result.base is None and result.flags.owndata and result.ctypes.data % 64 == 0
    result[:] = 5
    result.flags.writeable = False
    result.flags.writeable = True
    result.resize(1000, refcheck=False)
    assert result.tolist() == [5] * 3 + [0] * 997


def test_the_pool_reuses_blocks_and_stays_bounded():
    run = fresh_runner()
    assert len({run(5000)[0].ctypes.data for _ in range(10)}) == 1
    results = [run(length) for length in range(0, 30_000_000, 1_000_003)]
    del results
    assert pooled_bytes() <= IDLE_BYTES
    for length in (2**50, 2**58, -1):
        with pytest.raises(Fault) as caught:
            run(length)
        assert isinstance(caught.value.error, MemoryError) and caught.value.location == HERE


def test_a_failed_check_reports_its_details_and_frees_everything():
    statements = []
    allocate(statements, const(100))
    details = const(-3, np.dtype("i1")), const(0.5, np.dtype("f4")), const(True, BOOL), const(2**63, np.dtype("u8"))
    statements.append(loop_ir.Check(const(True, BOOL), ValueError, details, HERE))
    with pytest.raises(Fault) as caught:
        runner([array_input("f8", 1)], statements, [])(np.ones(2))
    assert repr(caught.value.error) == repr(ValueError(-3, 0.5, True, 2**63)) and caught.value.location == HERE


def test_python_may_keep_what_a_callback_gave_it_and_objects_are_let_go():
    class Thing:
        pass

    kept, things = [], []

    def keep(array):
        array[:] = 7
        kept.append(array)
        thing = Thing()
        things.append(weakref.ref(thing))
        return thing, np.arange(6.0)[::2]

    statements = []
    owner, pointer = allocate(statements, const(16))
    thing = loop_ir.Boxed(ObjectType(Thing), (Value(Handle.OWNER),))
    result = vector(Value(Handle.OWNER), Value(Handle.POINTER), Value(I64))
    statements.append(callback(keep, [vector(owner, pointer, const(2))], [thing, result]))
    run = runner([], [*statements, loop_ir.Release(owner), loop_ir.Release(thing.parts[0])], [result])
    assert run()[0].tolist() == [0, 2, 4]  # Made dense, as its type says.
    run()[0][:] = 0
    assert [array.tolist() for array in kept] == [[7, 7]] * 2 and not np.shares_memory(*kept)
    assert [thing() for thing in things] == [None, None]
    kept.clear()


@pytest.mark.parametrize(("error", "expected"), [(ValueError, Fault), (KeyboardInterrupt, KeyboardInterrupt)])
def test_a_callbacks_exception_ends_the_call(error, expected):
    def fail(array):
        raise error

    statements = []
    statements.append(callback(fail, [vector(*allocate(statements, const(16)), const(2))], []))
    with pytest.raises(expected):
        runner([], statements, [])()


def countdown():
    """Recurses n calls deep, each with a slot and a buffer of its own."""
    n, result, inner, body, deeper = Value(I64), Value(I64), Value(I64), [], []
    function = loop_ir.Function("countdown", (n,), (I64,), loop_ir.Block(body, loop_ir.Yield((result,))))
    owner, _ = allocate(body, const(8))
    deeper.append(loop_ir.Call(function, (emit(deeper, "sub", n, const(1)),), (inner,), HERE))
    otherwise = loop_ir.Block(deeper, loop_ir.Yield((emit(deeper, "add", inner, const(1)),)))
    last = emit(body, "eq", n, const(1), kind=BOOL)
    body += [loop_ir.If(last, loop_ir.Block([], loop_ir.Yield((n,))), otherwise, (result,)), loop_ir.Release(owner)]
    given, out = scalar(INT), scalar(INT)
    return runner([given], [loop_ir.Call(function, given.parts, out.parts, HERE)], [out], [function])


def test_recursion_stops_at_the_limit():
    run = countdown()
    assert run(50, context=Context(print, 50)) == (50,)
    with pytest.raises(Fault) as caught:
        run(51, context=Context(print, 50))
    assert isinstance(caught.value.error, RecursionError)


@pytest.mark.parametrize("stack_bytes", [None, 128 << 10])
def test_recursion_stops_before_the_end_of_the_stack(stack_bytes):
    run = countdown()

    def overflow():
        assert run(100) == (100,)
        with pytest.raises(Fault) as caught:
            run(10**9, context=Context(print, 10**9))
        assert isinstance(caught.value.error, RecursionError)

    if stack_bytes is None:
        overflow()
        return
    before = threading.stack_size(stack_bytes)
    try:
        with ThreadPoolExecutor(1) as other:
            other.submit(overflow).result()
    finally:
        threading.stack_size(before)


def test_another_thread_can_cancel_an_endless_loop():
    run, context = endless(), Context(print, 10)
    threading.Timer(0.05, setattr, (context.cancelled, "value", 1)).start()
    with pytest.raises(CancelledError):
        run(context=context)


def test_straight_code_polls_between_large_kernels():
    x = array_input("f8", 1)
    body = []
    total = reduce(body, "add", read(body, loop_ir.Access(x.parts.pointer, x.parts.strides), "f8"))
    parameters = (x.parts.pointer, *x.parts.shape, *x.parts.strides)
    kernel = loop_ir.Kernel(parameters, x.parts.shape, (loop_ir.Sweep(body),), (total,))
    run = runner([x], [loop_ir.Launch(kernel, parameters, (Value(F64),), HERE) for _ in range(20)], [])
    context = Context(print, 10)
    context.cancelled.value = 1
    with pytest.raises(CancelledError):
        run(np.broadcast_to(1.0, 10**7), context=context)


def test_signal_handlers_run_during_an_endless_loop_and_can_end_it():
    run, calls = endless(), []

    def handler(number, frame):
        calls.append(number)
        if len(calls) == 3:
            raise KeyboardInterrupt

    before = signal.signal(signal.SIGVTALRM, handler)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.01, 0.01)
    try:
        with pytest.raises(KeyboardInterrupt):
            run()
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)

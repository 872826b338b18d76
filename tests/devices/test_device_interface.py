"""Conformance, part one: what every device does behind the `Device` interface."""

import pickle
import threading
from concurrent.futures import CancelledError, ThreadPoolExecutor

import numpy as np
import pytest
from hand_built import ADD, F32, LESS, MULTIPLY, VECTOR, WRITTEN, context, line, operands, register, step, unit
from hand_built import swapping_loop as loop

from anfray.api.errors import Fault, UserRaise
from anfray.api.targets import Target
from anfray.backends import open_device
from anfray.ir.indices import RUN_TIME, Slice
from anfray.ir.types import BOOL, FLOAT, INT, ScalarType, array_type, type_of_array
from anfray.ops import arrays, elementwise, host, python, reductions, searching, views
from anfray.vm.sunk import Block, If, Literal, Switch, Yield

same = np.testing.assert_array_equal


@pytest.fixture(
    scope="module",
    params=[
        pytest.param(("reference", "CPU"), id="reference"),
        pytest.param(("native", "CPU"), id="CPU"),
        pytest.param(("native", "Ascend"), id="Ascend"),
        pytest.param(("native", "GPU"), id="GPU", marks=pytest.mark.gpu),
    ],
)
def device(request):
    backend, kind = request.param
    opened = open_device(backend, Target(kind))
    yield opened
    opened.close()


def count(size):
    return np.arange(size, dtype=F32)


GRID = count(24).reshape(2, 3, 4)
LAYOUTS = {
    "C": GRID,
    "Fortran": np.asfortranarray(GRID),
    "permuted": GRID.transpose(1, 2, 0),
    "strided": GRID[::-1, :, ::2],
    "empty": GRID[:, :0],
    "no axes": GRID[1, 1, 1, ...],
    "bool": GRID > 5,
    "float16": GRID.astype(np.float16),
    "int64": GRID.astype(np.int64),
}


@pytest.mark.parametrize("array", LAYOUTS.values(), ids=LAYOUTS)
def test_an_upload_is_a_dense_copy_in_the_same_axis_order(device, array):
    source = array.copy(order="K") if array.flags.forc else array
    uploaded = device.upload(source)
    assert (uploaded.dtype, uploaded.shape) == (array.dtype, array.shape)
    if array.size:
        assert uploaded.strides == array.copy(order="K").strides
    downloaded = device.download(uploaded)
    assert type(downloaded) is np.ndarray and not np.shares_memory(downloaded, source)
    assert type_of_array(downloaded) == type_of_array(array.copy(order="K"))
    same(downloaded, array, strict=True)


def test_a_download_is_a_copy_unless_memory_is_shared(device):
    uploaded = device.upload(count(3))
    device.download(uploaded)[0] = 9
    assert device.download(uploaded)[0] == (9 if device.shares_host_memory else 0)


def test_aliases_overlap_and_have_addresses(device):
    whole = device.upload(count(6))
    backwards = device.alias(whole, F32, 20, (3,), (-8,))
    assert device.address(backwards) - device.address(whole) == 20
    same(device.download(backwards), [5, 3, 1])

    to, source, body = register(VECTOR, WRITTEN), register(VECTOR, WRITTEN), Block()
    step(body, views.assign, to, source)
    shifted = [device.alias(whole, F32, offset, (5,), (4,)) for offset in (4, 0)]
    assert device.compile(unit([to, source], body))(context(), *shifted) == ()
    same(device.download(whole), [0, 0, 1, 2, 3, 4])


def test_scalars_have_exactly_their_types(device):
    x, scale, body = register(VECTOR), register(FLOAT), Block()
    narrow = step(body, python.convert, scale, to=ScalarType(F32))
    total = step(body, reductions.reduce, step(body, MULTIPLY, x, narrow), combine="add", axes=(0,), keepdims=False)
    less = step(body, LESS, total, narrow)
    outputs = (
        total,
        less,
        step(body, python.convert, less, to=BOOL),
        step(body, python.add, scale, 1e-12),
        step(body, views.dim, x, axis=0),
        step(body, searching.arg_reduce, x, function="argmax"),
    )
    found = device.compile(unit([x, scale], body, *outputs))(context(), device.upload(count(4)), 0.5)
    assert repr(found) == repr((np.float32(3), np.False_, False, 0.5 + 1e-12, 4, np.int64(3)))


def test_results_are_laid_out_as_their_types_say(device):
    x, body = register(array_type(F32, (None, None), (1, 0))), Block()
    outputs = step(body, ADD, x, x), step(body, arrays.copy, x, order=(0, 1))
    fortran = np.asfortranarray(GRID[0])
    added, copied = device.compile(unit([x], body, *outputs))(context(), device.upload(fortran))
    assert (added.strides, copied.strides) == ((4, 12), (16, 4))
    same([device.download(added), device.download(copied)], [fortran * 2, fortran])


def test_a_view_that_is_returned_shares_its_inputs_memory(device):
    x, start, body = register(VECTOR, WRITTEN), register(INT), Block()
    tail = step(body, views.view, x, start, index=(Slice(RUN_TIME, None, 2),))
    step(body, views.assign, tail, np.float32(-1))
    uploaded = device.upload(count(6))
    (found,) = device.compile(unit([x, start], body, tail))(context(), uploaded, 3)
    assert (device.address(found) - device.address(uploaded), found.shape, found.strides) == (12, (2,), (8,))
    same(device.download(uploaded), [0, 1, 2, -1, 4, -1])


def fibonacci(a, b, trips):
    for _ in range(trips):
        a, b = b, a + b
    return a


@pytest.mark.parametrize(("size", "trips"), [(3, 0), (3, 1), (0, 4), (1000, 9)])
def test_a_back_edge_assigns_simultaneously_and_leaves_its_inputs_alone(device, size, trips):
    a, b = device.upload(count(size)), device.upload(count(size) + 1)
    (found,) = device.compile(pickle.loads(pickle.dumps(loop())))(context(), a, b, trips)
    same(device.download(found), fibonacci(count(size), count(size) + 1, trips), strict=True)
    same([device.download(a), device.download(b)], [count(size), count(size) + 1])


def test_threads_share_a_runner_and_outputs_outlive_later_runs(device):
    run, x = device.compile(loop()), device.upload(count(50))
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda trips: run(context(), x, x, trips)[0], range(20)))
    same([device.download(array) for array in found], [fibonacci(count(50), count(50), n) for n in range(20)])


def test_a_switch_runs_one_arm_and_passes_dead_values(device):
    x, selector = register(VECTOR), register(INT)
    arms = Block([], Yield((x, Literal(None, INT)))), Block(), Block()
    arms[1].exit = Yield((Literal(None, VECTOR), step(arms[1], python.mul, selector, 7)))
    step(arms[2], host.fail, x, selector, action=5, at=9)
    results = register(VECTOR), register(INT)
    run = device.compile(unit([x, selector], Block([Switch(selector, arms, results, line(1))]), *results))
    uploaded = device.upload(count(2))
    same(device.download(run(context(), uploaded, 0)[0]), count(2))
    assert run(context(), uploaded, 1) == (None, 7)
    with pytest.raises(Fault) as raised:
        run(context(), uploaded, 2)
    error = raised.value.error
    assert (type(error), error.action, error.values[1], raised.value.location) == (UserRaise, 5, 2, line(9))
    assert type(error.values[0]) is np.ndarray
    same(error.values[0], count(2))


def test_an_arm_that_raises_defines_no_result(device):
    x, wanted, body = register(VECTOR), register(BOOL), Block()
    then, otherwise, result = Block(), Block(), register(VECTOR)
    then.exit = Yield((step(then, ADD, x, x),))
    step(otherwise, host.fail, action=0)
    body.statements.append(If(wanted, then, otherwise, (result,), line(1)))
    (found,) = device.compile(unit([x, wanted], body, result))(context(), device.upload(count(3)), True)
    same(device.download(found), count(3) * 2)


@pytest.mark.parametrize(
    ("position", "size", "error", "at", "written"),
    [(4, 3, IndexError, 2, 1), (-1, 3, ValueError, 3, 1), (0, 2, ValueError, 4, 1), (2, 3, ZeroDivisionError, 5, 1)],
)
def test_the_first_error_is_a_fault_at_its_line_after_earlier_writes(device, position, size, error, at, written):
    x, y, i, body = register(VECTOR, WRITTEN), register(VECTOR), register(INT), Block()
    step(body, views.set_item, x, np.float32(written), index=(0,), at=1)
    item = step(body, views.item, x, i, index=(RUN_TIME,), at=2)
    step(body, host.check, step(body, python.ge, i, 0), i, error=ValueError, message="{} is negative", at=3)
    outputs = item, step(body, ADD, x, y, at=4), step(body, python.mod, i, 0, at=5)
    step(body, views.set_item, x, np.float32(-1), index=(0,), at=6)
    uploaded = device.upload(count(3))
    with pytest.raises(Fault) as raised:
        device.compile(unit([x, y, i], body, *outputs))(context(), uploaded, device.upload(count(size)), position)
    fault = pickle.loads(pickle.dumps(raised.value))
    assert (type(fault.error), fault.location) == (error, line(at))
    same(device.download(uploaded), [written, 1, 2])


def test_host_actions_get_numpy_values_in_order(device):
    x, body, seen = register(VECTOR, WRITTEN), Block(), []
    step(body, host.on_host, x, action=0)
    step(body, views.assign, x, np.float32(7))
    step(body, host.on_host, step(body, elementwise.cast, x, dtype=np.dtype("float16")), *operands(2.5), action=1)
    run = device.compile(unit([x], body))
    run(context(lambda action, values: seen.append(repr((action, values)))), device.upload(count(2)))
    assert seen == [repr((0, (count(2),))), repr((1, (np.full(2, 7, np.float16), 2.5)))]


def test_an_endless_loop_can_be_cancelled_and_the_device_used_again(device):
    run, x, call = device.compile(loop()), device.upload(count(2)), context()
    threading.Timer(0.05, setattr, (call.cancelled, "value", 1)).start()
    with pytest.raises(CancelledError):
        run(call, x, x, -1)
    same(device.download(run(context(), x, x, 2)[0]), [0, 2])

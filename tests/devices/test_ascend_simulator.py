"""What is the Ascend simulator's own: its memory, its table, its task list and its clock."""

import pickle
import re
from pathlib import Path

import numpy as np
import pytest
from hand_built import ADD, F32, VECTOR, context, line, register, step, swapping_loop, unit

from anfray.api.errors import CompileError, DeviceError, Fault
from anfray.backends import ascend
from anfray.backends.ascend.table import TABLE
from anfray.ir.primitive import PRIMITIVES
from anfray.ir.types import BOOL, COMPLEX, FLOAT, INT, ObjectType, array_type
from anfray.ops import arrays, elementwise, linalg, python, reductions, views
from anfray.vm.sunk import Block, Call, If, Yield

MANUAL = Path(__file__).parents[2] / "docs" / "reference" / "ascend.md"


def in_use(device):
    return device.stats()["simulated_memory_bytes"]


def test_its_arrays_are_reached_only_by_copies():
    device, other = ascend.open_device(0), ascend.open_device(1)
    array = device.upload(np.ones(3, F32))
    for read in (np.asarray, np.sum, bool, pickle.dumps, other.download):
        with pytest.raises(TypeError, match="simulator"):
            read(array)
    with pytest.raises(TypeError, match="upload"):
        device.compile(swapping_loop())(context(), np.ones(3, F32), array, 1)
    with pytest.raises(DeviceError, match="no float64 arrays"):
        device.upload(np.ones(3))


def test_a_view_keeps_its_buffer_and_the_last_one_frees_it():
    device = ascend.open_device(2, memory=100)
    array = device.upload(np.ones(20, F32))
    view = device.alias(array, F32, 0, (1,), (4,))
    del array
    with pytest.raises(DeviceError, match=r"Ascend:2 \(simulator\).* 40 bytes are needed, and 20 of its 100 bytes"):
        device.upload(np.ones(10, F32))
    del view
    assert in_use(device) == 0


def test_a_loop_needs_only_its_live_arrays():
    device = ascend.open_device(0, memory=4 * 400)
    x = device.upload(np.zeros(100, F32))
    outputs = device.compile(swapping_loop())(context(), x, x, 50)
    assert (in_use(device), device.stats()["simulated_peak_memory_bytes"]) == (2 * 400, 4 * 400)
    del outputs, x
    assert in_use(device) == 0


def test_running_out_names_the_line_and_keeps_nothing():
    device = ascend.open_device(0, memory=4 * 400 - 1)
    x = device.upload(np.zeros(100, F32))
    with pytest.raises(Fault) as raised:
        device.compile(swapping_loop())(context(), x, x, 50)
    assert (type(raised.value.error), raised.value.location) == (DeviceError, line(3))
    assert "400 bytes are needed, and 399" in str(raised.value.error)
    assert in_use(device) == 400


def test_an_array_too_large_for_the_host_too_is_never_made():
    n, body = register(INT), Block()
    column = step(body, arrays.full, np.float32(0), n, shape=(None, 1), order=(0, 1), at=1)
    square = step(body, ADD, column, step(body, views.transpose, column, axes=(1, 0)), at=2)
    run = ascend.open_device(0).compile(unit([n], body, square))
    for size, at, needed in [(10**15, 1, 4 * 10**15), (10**6, 2, 4 * 10**12)]:
        with pytest.raises(Fault) as raised:
            run(context(), size)
        assert raised.value.location == line(at) and f"{needed} bytes" in str(raised.value.error)


def test_an_arm_frees_what_only_the_other_needs():
    x, keep, body = register(VECTOR), register(BOOL), Block()
    doubled, otherwise, result = step(body, ADD, x, x), Block(), register(VECTOR)
    otherwise.exit = Yield((step(otherwise, arrays.copy, x, order=(0,)),))
    body.statements.append(If(keep, Block([], Yield((doubled,))), otherwise, (result,), line(1)))
    device = ascend.open_device(0, memory=80)
    (found,) = device.compile(unit([x, keep], body, result))(context(), device.upload(np.ones(10, F32)), False)
    assert device.download(found).tolist() == [1] * 10


def test_a_reshape_takes_memory_only_if_it_copies():
    device = ascend.open_device(0)
    for order, expected in [((0, 1), 24), ((1, 0), 48)]:
        x, body = register(array_type(F32, (2, 3), order)), Block()
        run = device.compile(unit([x], body, step(body, views.reshape, x, shape=(-1,))))
        uploaded = device.upload(np.ones((2, 3), F32, order="CF"[order[0]]))
        outputs = run(context(), uploaded)
        assert in_use(device) == expected
        del outputs


@pytest.mark.parametrize(
    ("op", "types", "attrs", "reason"),
    [
        (ADD, [array_type(np.dtype("f8"), (2,))] * 2, {}, "no float64 arrays"),
        (elementwise.cast, [VECTOR], {"dtype": np.dtype("c8")}, "no complex64 arrays"),
        (python.add, [COMPLEX, COMPLEX], {}, "no complex numbers"),
        (elementwise.UFUNCS[np.sin], [VECTOR], {}, "no sin"),
        (reductions.scan, [VECTOR], {"combine": "add", "axis": 0}, "no cumsum"),
        (reductions.reduce, [VECTOR], {"combine": "multiply", "axes": (0,), "keepdims": False}, "no prod"),
        (linalg.matmul, [array_type(np.dtype("i4"), (2,))] * 2, {}, "no matmul for int32 arrays"),
    ],
)
def test_it_refuses_what_the_table_lacks(op, types, attrs, reason):
    assert ascend.ABILITIES.lacks(op, types, op.infer(*types, **attrs), attrs) == f"the Ascend simulator has {reason}"
    inputs, body = [register(type_) for type_ in types], Block()
    with pytest.raises(CompileError, match=reason) as raised:
        ascend.open_device(0).compile(unit(inputs, body, step(body, op, *inputs, at=7, **attrs)))
    assert raised.value.lineno == 7


def test_it_has_no_call_stack_and_holds_no_objects():
    endless = unit([], Block())
    endless.entry.body.statements.append(Call(endless.entry, (), (), line(2)))
    with pytest.raises(CompileError, match="no call stack"):
        ascend.open_device(0).compile(endless)
    assert not ascend.ABILITIES.recursion
    assert list(map(ascend.ABILITIES.holds, [VECTOR, FLOAT, ObjectType(list)])) == [True, True, False]


def test_the_manual_has_the_table():
    reductions = {"sum", "max", "min", "any", "all", "argmax", "argmin"}
    for row in TABLE:
        assert set(row.operations.split()) <= {*PRIMITIVES, *reductions}
        names = ", ".join(f"`{name}`" for name in row.operations.split())
        assert f"| {row.title} | {names} | {', '.join(map(str, row.dtypes))} |" in MANUAL.read_text()


def test_the_task_list_is_flat():
    assert re.sub("  # .*", "", str(ascend.task_list(swapping_loop()))).splitlines() == [
        "Ascend simulator task list program(%0: float32[?], %1: float32[?], %2: int)",
        "    assign %3, %4, %5 <- %0, %1, %2",
        "    free %0, %1",
        "loop0:",
        "    %6 = py_ne(%5, 0)",
        "    branch %6 [0: else1, 1: then1]",
        "then1:",
        "    %7 = add(%3, %4)",
        "    free %3",
        "    %8 = py_sub(%5, 1)",
        "    assign %3, %4, %5 <- %4, %7, %8",
        "    free %7",
        "    jump loop0",
        "else1:",
        "    free %4",
        "    assign %9 <- %3",
        "    free %3",
        "end1:",
        "    assign %10 <- %9",
        "    free %9",
        "end0:",
        "    finish %10",
    ]


def test_deep_nesting_needs_no_deep_stack():
    x, wanted = register(VECTOR), register(BOOL)
    block, result = Block([], Yield((x,))), x
    for _ in range(3000):
        result = register(VECTOR)
        block = Block([If(wanted, block, Block([], Yield((x,))), (result,), line(1))], Yield((result,)))
    device = ascend.open_device(0)
    (found,) = device.compile(unit([x, wanted], block, result))(context(), device.upload(np.ones(1, F32)), True)
    assert device.download(found).tolist() == [1]


def test_the_clock_adds_up_the_configured_costs():
    device = ascend.open_device(
        0, launch_seconds=1000, kernel_seconds=100, transfer_seconds=10, transfer_bytes_per_second=8, flops_per_second=2
    )
    a, body = register(array_type(F32, (None, None))), Block()
    product = step(body, linalg.matmul, a, step(body, views.transpose, a, axes=(1, 0)))
    run = device.compile(unit([a], body, step(body, ADD, product, product), step(body, views.item, a, index=(0, 0))))
    device.download(run(context(), device.upload(np.ones((2, 3), F32)))[0])
    compute, transfer = 3 * 100 + (2 * 2 * 2 * 3 + 4 + 1) / 2, 2 * 10 + (24 + 16) / 8
    assert device.stats() == {
        "simulated_seconds": 1000 + compute + transfer,
        "simulated_launch_seconds": 1000,
        "simulated_compute_seconds": compute,
        "simulated_transfer_seconds": transfer,
        "simulated_memory_bytes": 0,
        "simulated_peak_memory_bytes": 24 + 16 + 16,
    }


@pytest.mark.parametrize(
    "options",
    [{"memory": 0}, {"memory": "1G"}, {"memory": 1.5}, {"launch_seconds": -1}, {"flops_per_second": 0}, {"speed": 1}],
    ids=str,
)
def test_a_bad_option_is_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        ascend.open_device(0, **options)

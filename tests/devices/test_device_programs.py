"""Conformance, part two: whole programs give CPython's outcome on every device, sunk and on the VM."""

import time
from concurrent.futures import CancelledError

import numpy as np
import pytest
from generated.oracle import difference, observe
from sunk_programs import PROGRAMS, start

import anfray as af


@pytest.fixture(
    params=[
        pytest.param({"target": "CPU", "backend": "reference"}, id="reference"),
        pytest.param({"target": "CPU"}, id="CPU"),
        pytest.param({"target": "Ascend"}, id="Ascend"),
        pytest.param({"target": "GPU"}, id="GPU", marks=pytest.mark.gpu),
    ]
)
def options(request):
    return request.param


both_ways = pytest.mark.parametrize("sink", [True, False], ids=["sunk", "vm"])


def assert_agrees(function, compiled, size, n):
    expected, found = (observe(each, (start(size), n)) for each in (function, compiled))
    assert difference(expected, found) is None
    return found


@both_ways
@pytest.mark.parametrize("program", PROGRAMS)
def test_control_flow_agrees_with_cpython(program, options, sink):
    compiled = af.jit(program, strict=True, sink=sink, **options)
    for size, n in [(4, 0), (4, 3), (4, 20), (9, 7), (1, 4)]:
        assert assert_agrees(program, compiled, size, n).error is None


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_program_on_one_device_is_one_external(program, options, capsys):
    compiled = af.jit(program, strict=True, **options)
    assert [(s.device, s.sunk) for s in compiled.explain(start(4), 9).segments] == [(f"{options['target']}:0", True)]
    assert capsys.readouterr().out == ""
    with af.Runtime([options["target"]], ray=None) as runtime:
        compiled(start(4), 9)
        assert runtime.stats()["externals"] == 1


class Diverged(Exception):
    pass


def fails(x, n):
    for i in range(4):
        x[0] += 1
        print(i)
        if i < 2:
            continue
        x[1] = x[n]  # IndexError
        x[2] = 6 // n  # ZeroDivisionError
        x[:n] += x[1:]  # ValueError
        assert n != -1, "minus one"  # AssertionError
        if x.sum() < 100:
            raise Diverged("at", i)  # Diverged


@both_ways
def test_an_error_has_its_type_and_line_and_follows_earlier_effects(options, sink):
    compiled = af.jit(fails, strict=True, sink=sink, **options)
    for n, error in [(4, IndexError), (0, ZeroDivisionError), (2, ValueError), (-1, AssertionError), (3, Diverged)]:
        raised = assert_agrees(fails, compiled, 4, n).error
        frame = pytest.ExceptionInfo.from_exception(raised).traceback[-1]
        assert type(raised) is error
        assert str(frame.statement).endswith(f"# {error.__name__}")
    assert raised.args == ("at", 2)


def descend(x, n):
    return x if n == 0 else descend(x + 1, n - 1) - descend(x, n // 4)


@both_ways
def test_recursion(options, sink):
    assert_agrees(descend, af.jit(descend, strict=True, sink=sink, **options), 3, 6)


def bottomless(x, n):
    return x if n < 0 else bottomless(x + 1, n + 1) + 1


def test_runaway_recursion(options):
    with pytest.raises(RecursionError):
        af.jit(bottomless, strict=True, **options)(start(3), 0)


def spins(x, n):
    print("started")
    while n != 0:
        x = -x
        n -= 1
    return x


@both_ways
def test_an_endless_loop_is_cancelled_and_the_device_goes_on(options, sink, capsys):
    compiled = af.jit(spins, strict=True, sink=sink, **options)
    with af.Runtime([options["target"]], ray=None) as runtime:
        future = runtime.submit(compiled, start(3), -1)
        while "started" not in capsys.readouterr().out:
            assert not future.done()
            time.sleep(0.01)
        assert future.cancel()
        with pytest.raises(CancelledError):
            future.result()
        np.testing.assert_array_equal(compiled(start(3), 3), -start(3))

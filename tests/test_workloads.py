"""The benchmark programs compile unchanged, give NumPy's results, and leave no line to NumPy itself."""

import copy

import numpy as np
import pytest

import anfray as af
from benchmarks import programs
from benchmarks.cases import MORE_WORKLOADS, WORKLOADS, check, resized


def kinds(result):
    return [kinds(part) for part in result] if isinstance(result, tuple) else type(result)


def assert_agrees(name, compiled, function, args):
    before = copy.deepcopy(args)
    got = compiled(*args)
    np.testing.assert_equal(args, before)
    expected = function(*args)
    check(name, got, expected)
    assert kinds(got) == kinds(expected)


@pytest.mark.parametrize("name", WORKLOADS)
def test_workload_is_one_native_region_at_every_size(name):
    function, args = WORKLOADS[name]()
    compiled = af.jit(function)
    plan = compiled.explain(*args)
    assert not plan.numpy_calls
    assert [segment.device for segment in plan.segments] == ["CPU:0"]
    assert_agrees(name, compiled, function, args)
    # The second size makes the dimensions run-time values, and the third uses that code again.
    for factor in (0.13, 0.011):
        assert_agrees(name, compiled, *resized(name, factor))


@pytest.mark.parametrize("options", [{"sink": False}, {"backend": "reference"}], ids=["vm", "reference"])
@pytest.mark.parametrize("name", WORKLOADS)
def test_workload_agrees_without_sinking_or_native_code(name, options):
    function, args = resized(name, 0.01)
    assert_agrees(name, af.jit(function, **options), function, args)


@pytest.mark.parametrize("name", MORE_WORKLOADS)
def test_further_workload_is_native_at_two_sizes(name):
    function, args = MORE_WORKLOADS[name](37)
    compiled = af.jit(function)
    assert not compiled.explain(*args).numpy_calls
    assert_agrees(name, compiled, function, args)
    assert_agrees(name, compiled, *MORE_WORKLOADS[name](22))


def test_the_check_notices_a_wrong_result():
    function, args = resized("heat", 0.01)
    field, steps = function(*args)
    for wrong in ((field * (1 + 1e-7), steps), (field, steps + 1), (field.astype(np.float32), steps)):
        with pytest.raises(AssertionError):
            check("heat", wrong, (field, steps))


@pytest.mark.parametrize("function", programs.PROGRAMS, ids=lambda function: function.__name__)
def test_whole_program_gives_cpythons_answer(function):
    make_args = programs.PROGRAMS[function]
    compiled = af.jit(function, strict=True)
    programs.check(function, compiled(*make_args(0.02)), function(*make_args(0.02)))
    assert not compiled.explain(*make_args(0.02)).numpy_calls

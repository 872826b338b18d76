"""Whole programs: what they lower to, and that they still do what Python does."""

import itertools
import linecache
import os
from collections import Counter

import numpy as np
import pytest
import random_array_programs
import random_integer_programs
from loop_ir_text import format_module
from native_memory import live_buffers
from sunk_units import assert_same

import anfray as af
from anfray.driver.compiler import compile_call
from anfray.frontend.caller import Options
from anfray.kernels import loop_ir, lower
from anfray.kernels.nests import all_blocks
from benchmarks import workloads

SEEDS = range(*map(int, os.environ.get("KERNEL_TEST_SEEDS", "0:30").split(":")))


def outcome(function, args):
    try:
        with np.errstate(all="ignore"):
            result = function(*args)
    except (IndexError, ValueError, ArithmeticError) as error:
        result = type(error).__name__
    return result, tuple(args)


def agree(function, *makers, ulps=0):
    compiled = af.jit(function)
    for make in makers:
        before = live_buffers()
        assert_same(outcome(compiled, make()), outcome(function, make()), ulps)
        assert live_buffers() <= before


def defined_by(source):
    print(source)
    name, scope = f"<random program {hash(source)}>", {"np": np}
    linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
    exec(compile(source, name, "exec"), scope)
    return scope["program"]


@pytest.mark.parametrize("seed", SEEDS)
def test_random_array_programs(seed):
    agree(defined_by(random_array_programs.Writer(seed).source), *random_array_programs.arguments(seed))


class Indexed(np.ndarray):
    """NumPy's error for an index from 2**63 to 2**64 is an OverflowError, and for all that are larger an IndexError."""

    @staticmethod
    def clamped(index):
        return min(index, 2**63 - 1) if type(index) is int else index

    def __getitem__(self, index):
        return super().__getitem__(self.clamped(index))

    def __setitem__(self, index, value):
        super().__setitem__(self.clamped(index), value)


@pytest.mark.parametrize("seed", SEEDS)
def test_random_integer_programs(seed):
    program = defined_by(random_integer_programs.Writer(seed).source)
    native = af.jit(program, strict=True)
    for *numbers, length, first in random_integer_programs.arguments(seed, 40):
        x, expected_x = (np.array([first, *range(1, length)]) for _ in range(2))
        expected, _ = outcome(program, (*numbers, expected_x.view(Indexed)))
        assert_same(outcome(native, (*numbers, x)), (expected, (*numbers, expected_x)), label=str(numbers))


def lowered(function, *args, run_time_dims=False):
    settings = af.jit(function)._settings
    (segment,) = compile_call(settings, args, {}, (), Options(run_time_dims, ())).program.segments
    return lower(segment.unit)


def in_loops(module):
    """How many statements of each class lie inside loops."""
    loops = [s for block in all_blocks(module.body) for s in block.statements if isinstance(s, loop_ir.Loop)]
    inside = {s for loop in loops for block in all_blocks(loop.body) for s in block.statements}
    return Counter(type(statement).__name__ for statement in inside)


def grid(*shape):
    return np.random.default_rng(0).integers(-9, 10, shape).astype(float)


both_kinds_of_dimension = pytest.mark.parametrize("run_time_dims", [False, True])


@both_kinds_of_dimension
def test_a_stencil_and_its_maximum_are_one_pass_with_no_allocation(run_time_dims):
    counts = in_loops(lowered(workloads.heat, grid(40, 50), 0.1, run_time_dims=run_time_dims))
    assert (counts["Launch"], counts["Allocate"], counts["Reserve"]) == (1, 0, 0)


@both_kinds_of_dimension
def test_updates_and_their_dot_product_are_one_pass(run_time_dims):
    module = lowered(workloads.conjugate_gradient, grid(40, 40), grid(40), 0.1, run_time_dims=run_time_dims)
    assert (in_loops(module)["Launch"], in_loops(module)["Routine"]) == (3, 1)


def test_results_that_are_laid_out_at_run_time_still_fuse():
    def scaled(a, w):
        return np.sqrt(a.T * w + 1) * w

    module = lowered(scaled, grid(40, 50), grid(50, 40), run_time_dims=True)
    counts = Counter(type(statement).__name__ for block in all_blocks(module.body) for statement in block.statements)
    assert (counts["Launch"], counts["Allocate"]) == (1, 1)


def test_small_arrays_stay_in_registers():
    assert set(in_loops(lowered(workloads.adaptive_ode, np.ones(3), 1.0, 1e-6))) == {"Compute", "Check", "If"}


def test_a_short_branch_becomes_a_select():
    counts = in_loops(lowered(workloads.collatz, 10))
    assert counts["If"] == 2  # The two loops' own tests.


@both_kinds_of_dimension
def test_a_range_over_a_length_needs_no_check(run_time_dims):
    def differences(x):
        total = 0.0
        for i in range(1, len(x) - 1):
            for j in range(i):
                total += x[i + 1] - x[i - 1] * x[j]
        return total

    assert "Check" not in in_loops(lowered(differences, grid(30), run_time_dims=run_time_dims))


def test_an_input_that_comes_back_is_the_input():
    def halve(y, times):
        for _ in range(times):
            y = y / 2
        return y

    def row_or_sum(m, i):
        return m[i] if i >= 0 else m[0] + m[1]

    y, m = np.ones(3), grid(2, 3)
    assert af.jit(halve)(y, 0) is y
    assert not np.shares_memory(af.jit(halve)(y, 1), y)
    assert np.shares_memory(af.jit(row_or_sum)(m, 1), m)
    agree(row_or_sum, lambda: (m, 1), lambda: (m, -1))


def test_shapes_like_the_first_two_get_code_of_their_own_and_others_still_work():
    def pull(points, mass, scale):
        offsets = points - points[0]
        points[-1] *= scale
        return np.sum(offsets * (mass * np.sum(offsets * offsets, axis=1))[:, None], axis=0), points[1:], mass

    compiled = af.jit(pull)
    shapes = [(30, 3, 30), (20, 3, 20), (41, 3, 41), (1, 3, 1), (9, 5, 9), (9, 3, 1), (9, 3, 8), (0, 3, 0)]
    for rows, columns, masses in shapes:
        calls = (outcome(each, (grid(rows, columns), grid(masses), grid(1))) for each in (compiled, pull))
        assert_same(*calls)
    _, for_any_size = compiled._versions
    (segment,) = for_any_size.program.segments
    module = lower(segment.unit, segment.unit.usual_shapes)
    (test,) = (statement for statement in module.body.statements if isinstance(statement, loop_ir.If))
    launches = [s for block in all_blocks(test.then) for s in block.statements if isinstance(s, loop_ir.Launch)]
    assert [len(launch.kernel.extents) for launch in launches] == [1] * len(launches)  # The short axis is unrolled.


def test_counts_and_totals_of_bools():
    def counts(x, flags):
        high = x > 2
        rows = (flags & high).sum(axis=1, keepdims=True)
        return np.count_nonzero(flags), high.sum(), x * rows, flags[:, ::2].sum(1), flags.any(1), high.all(), x[flags]

    def arguments(*shape):
        return lambda: (grid(*shape).astype("f4"), (grid(*shape) % 3).astype("u1").astype(bool))

    agree(counts, arguments(70, 331), arguments(3, 67), arguments(400, 1000), arguments(5, 2), arguments(0, 4))


def relax(u, steps, limit):
    for step in range(steps):
        u[0] = step
        u[1:-1, 1:-1] = u[:-2, 1:-1] + u[2:, 1:-1] - u[1:-1, 2:]
        u[3, 3] += 12 // (limit - step)
        if u[2, 2] > 500:
            break
    return u[1]


@both_kinds_of_dimension
def test_a_swapped_argument_comes_home_even_on_an_error(run_time_dims):
    assert "Allocate" not in in_loops(lowered(relax, grid(60, 50), 1, 1, run_time_dims=run_time_dims))
    cases = itertools.product([(60, 50), (9, 7), (2, 2)][: 1 + 2 * run_time_dims], (0, 1, 2, 3, 30), (1, 2, -1))
    agree(relax, *(lambda case=case: (grid(*case[0]), *case[1:]) for case in cases))


def test_a_swap_leaves_a_dead_array_alone():
    def maybe_relax(wanted, steps):
        u = np.ones((600, 600)) if wanted else None
        for _ in range(steps):
            if u is not None:
                u[1:-1, 1:-1] = u[:-2, 1:-1] + u[2:, 1:-1]
        return np.float64(0) if u is None else u.sum()

    agree(maybe_relax, lambda: (False, 3), lambda: (True, 3))


def shift_and_scale(x, y, start, stop, lag):
    for i in range(start, stop):
        x[i] = 2 * x[i - lag] + y[i] * i
        y[i] = x[i] + 1


def test_a_counted_loop_becomes_a_kernel_only_where_that_is_the_same():
    assert "kernel0" in format_module(lowered(shift_and_scale, grid(40), grid(40), 0, 0, 0))
    cases = itertools.product((40, 35), (-20, 0, 20), (3, 20, 36, 41), (0, 1, -1, 20))
    agree(shift_and_scale, *(lambda case=case: (grid(40), grid(case[0]), *case[1:]) for case in cases))


def test_invariant_work_is_done_on_one_trip_and_only_if_reached():
    def iterate(a, b, x, steps):
        for step in range(steps):
            if step > 0:
                x = ((a.T @ a) @ x) % 7 + (a * b).max()
        return x

    module = lowered(iterate, grid(20, 20), grid(20), grid(20), 3)
    first_trips = [
        s.otherwise for block in all_blocks(module.body) for s in block.statements if isinstance(s, loop_ir.If)
    ]
    assert sum(isinstance(s, loop_ir.Launch | loop_ir.Routine) for arm in first_trips for s in arm.statements) == 2
    cases = itertools.product((20, 19), (0, 1, 4))
    agree(iterate, *(lambda case=case: (grid(20, 20), grid(case[0]), grid(20), case[1]) for case in cases))


def test_a_short_last_axis_is_unrolled_so_that_it_fuses():
    def pull(position, mass):
        offset = position - position[0]
        weight = mass * np.sum(offset * offset, axis=1)
        return np.sum(offset * weight[:, None], axis=0)

    assert format_module(lowered(pull, grid(50, 3), grid(50))).count("launch") == 1
    agree(pull, lambda: (grid(50, 3), grid(50)), lambda: (grid(9, 5), grid(9)))


def test_recursion_frees_every_buffer():
    def build(x, depth, fail_at):
        if depth == 0:
            return x
        left = build(x + 1 // (depth - fail_at), depth - 1, fail_at)
        return left if depth % 2 else left[::-1] * build(x, depth - 1, fail_at)

    cases = itertools.product((3, 30), (0, 3, 4), (-1, 1))
    agree(build, *(lambda case=case: (grid(case[0]), *case[1:]) for case in cases))


def test_arrays_pass_through_a_switch():
    def choose(x, which):
        return (lambda: x, lambda: x + 1, lambda: x[::-1], lambda: x * x)[which]() + 1

    agree(choose, *(lambda case=case: (grid(case[0]), case[1]) for case in itertools.product((3, 30), range(5))))


def test_a_recurrence_loads_only_on_its_first_trip():
    def recur(x, total, start):
        for i in range(1, len(x)):
            x[i] = 2 * x[i - 1] - x[i]
        for i in range(len(x)):
            total[0] += x[i]
        for i in range(start, 10):  # A negative index makes the address jump.
            x[i] = x[i - 1] + 1

    module = lowered(recur, grid(20), grid(20), 0)
    branches = [s for block in all_blocks(module.body) for s in block.statements if isinstance(s, loop_ir.If)]
    assert sum([type(s) for s in branch.then.statements] == [loop_ir.Load] for branch in branches) == 2
    cases = itertools.product((20, 12, 0), (-3, 0, 2))
    agree(recur, *(lambda case=case: (grid(case[0]), grid(case[0]), case[1]) for case in cases))


@both_kinds_of_dimension
def test_results_overwrite_dying_temporaries(run_time_dims):
    def normalise(a):
        product = a @ a
        shifted = product - product.max()
        return shifted * shifted.sum()

    def mirror(a):
        product = a @ a
        return product[::-1] + product, product.T - a

    def keep(a):
        product = a @ a
        return product, product - a

    assert format_module(lowered(normalise, grid(60, 60), run_time_dims=run_time_dims)).count("allocate") == 1
    for function in (normalise, mirror, keep):
        agree(function, lambda: (grid(60, 60),), lambda: (grid(9, 9),))


def test_ints_that_may_be_big_leave_a_loop_its_vectors():
    def fill(a, block, size, shift):
        for i in range(block * size, (block + 1) * size):
            a[i] = (i * 3 + shift) * 0.5

    module = lowered(fill, np.zeros(100), 1, 50, 3)
    assert any(isinstance(s, loop_ir.Launch) for block in all_blocks(module.body) for s in block.statements)
    agree(fill, *(lambda shift=shift: [np.zeros(100), 1, 50, shift] for shift in (3, 2**63 - 200)))


def test_a_masked_hash_needs_no_big_ints_in_its_loop():
    def digest(data, h):
        for byte in data:
            h = ((h ^ int(byte)) * 0xBF58476D1CE4E5B9) % 2**64
        return h

    assert "Exact" not in in_loops(lowered(digest, np.zeros(9, np.uint8), 1))

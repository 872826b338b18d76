"""Compiling, saving and loading in one process."""

import inspect
import logging
import pickle
import re

import numpy as np
import pytest
import scipy.special
from oracle import assert_same, marked_line, observe
from saved_files import sample, unpacked

import anfray as af
from anfray.ir.operation import Operation
from anfray.ir.primitive import PRIMITIVES
from anfray.ops import exchange, host, markers
from anfray.saved import operations


@pytest.fixture
def path(tmp_path):
    return tmp_path / "program.anfray"


@pytest.fixture
def reloaded(path):
    """Most of this file is about the front end, for which NumPy is backend enough."""

    def reload(function, *args, **kwargs):
        compiled = function if hasattr(function, "compile") else af.jit(function, backend="reference")
        compiled.compile(*args, **kwargs).save(path)
        return af.load(path)

    return reload


def relax(u, tol):
    steps = 0
    while True:
        new = 0.5 * (u[:-2] + u[2:])
        change = np.abs(new - u[1:-1]).max()
        u[1:-1] = new
        steps += 1
        if change < tol:
            return u.sum(), steps


def test_every_operation_has_a_place_in_the_format():
    own_steps = {host.clock, host.library, host.on_host, host.fail, exchange.exchange, exchange.rows, *markers.ALL}
    native = {name for name, op in PRIMITIVES.items() if isinstance(op, Operation) and op not in own_steps}
    assert native == set(operations.SAVED)


@pytest.mark.parametrize("options", [{}, {"sink": False}, {"backend": "reference"}], ids=str)
def test_other_sizes_and_writes_to_arguments(reloaded, options):
    program = reloaded(af.jit(relax, **options), sample(5), 0.1)
    for size in (9, 30, 3):
        ours, theirs = sample(size), sample(size)
        assert_same((program(ours, tol=1e-3), ours), (relax(theirs, 1e-3), theirs))


def test_saving_is_repeatable_and_a_loaded_program_saves_the_same_file(reloaded, path):
    program, first = reloaded(relax, sample(5), 0.1), path.read_bytes()
    program.save(path)
    assert path.read_bytes() == first
    reloaded(relax, sample(5), 0.1)
    assert path.read_bytes() == first
    assert "procedure relax(" in unpacked(path)["program"]["code"]


def test_a_program_looks_like_its_function_and_can_be_pickled(reloaded):
    program = reloaded(relax, sample(5), 0.1)
    assert (program.__name__, str(inspect.signature(program))) == ("relax", "(u, tol)")
    assert_same(pickle.loads(pickle.dumps(program))(sample(6), 0.1), relax(sample(6), 0.1))


def test_an_error_names_the_line_but_no_folder(reloaded, path):
    def pick(x, i):
        return x[i]  # here

    with pytest.raises(IndexError, match=rf"size 4 \(<test_saved_programs.py>:{marked_line(pick)}\)"):
        reloaded(pick, sample(9), 0)(sample(4), 7)
    assert __file__.encode() not in path.read_bytes()


@pytest.mark.parametrize(
    ("args", "kwargs", "message"),
    [
        ((np.ones(4, "f4"), 0.1), {}, "u to be an array of float64 with shape (any), but it is an array of float32"),
        ((np.ones((4, 4)), 0.1), {}, "but it is an array of float64 with shape (4, 4)"),
        ((np.ones(4), 1), {}, "tol to be of type float, but it is of type int"),
        ((np.ones(8)[::2], 0.1), {}, "may write u, so u must lie in memory like"),
        ((np.ones(4),), {}, "'tol' is missing"),
        ((np.ones(4), 0.1, 3), {}, "given 3 positional arguments"),
        ((np.ones(4), 0.1), {"tol": 0.1}, "given 'tol' twice"),
    ],
)
def test_other_kinds_of_argument_are_refused(reloaded, args, kwargs, message):
    with pytest.raises(TypeError, match=re.escape(message)):
        reloaded(relax, sample(5), 0.1)(*args, **kwargs)


def test_what_was_compiled_in_must_be_given_again(reloaded):
    def total(x, axis, mode):
        return x.sum(axis) if mode == "sum" else x.max(axis)

    program = reloaded(total, sample(2, 3), 1, "sum")
    assert_same(program(sample(4, 5).T, 1, "sum"), sample(4, 5).T.sum(1))
    with pytest.raises(TypeError, match="axis to be 1, but it is 0"):
        program(sample(2, 3), 0, "sum")
    with pytest.raises(TypeError, match="mode to be 'sum', but it is 'max'"):
        program(sample(2, 3), 1, "max")


def test_a_size_that_the_function_needs_is_kept(reloaded):
    program = reloaded(lambda x: x.reshape((1,) * len(x) + (-1,)), sample(1, 3))
    assert_same(program(sample(1, 3)), sample(1, 3))
    with pytest.raises(TypeError, match="axis 0 of an argument to have size 1, not 2"):
        program(sample(2, 3))


def test_a_program_that_depends_on_a_layout_refuses_another(reloaded):
    def first_cleared(a):
        b = a * 2
        b.reshape(-1)[0] = 0
        return b

    program = reloaded(first_cleared, sample(2, 3))
    assert_same(program(sample(4, 6)[:, ::2]), first_cleared(sample(4, 6)[:, ::2]))
    with pytest.raises(TypeError, match="depends on how arrays lie in memory"):
        program(sample(4, 2).T)
    is_dense = reloaded(lambda x: np.shares_memory(np.ascontiguousarray(x), x), sample(3))
    with pytest.raises(TypeError, match="without gaps"):
        is_dense(sample(8)[::2])


def test_a_single_row_lies_in_any_order(reloaded):
    def first_cleared(a):
        both = np.concatenate([a, a])
        both.ravel()[0] = 0
        return both

    program = reloaded(first_cleared, sample(3, 4).T)
    for rows in (4, 1, 5, 6, 1):
        assert_same(program(sample(3, rows).T), first_cleared(sample(3, rows).T))
    with pytest.raises(TypeError, match="depends on how arrays lie in memory"):
        program(sample(2, 3))


def test_making_an_array_of_a_list_does_not_depend_on_a_layout(reloaded):
    def totals(x, count):
        return np.array([(x * i).max() for i in range(count)])

    assert_same(reloaded(totals, sample(4, 6), 2)(sample(6, 4).T, 3), totals(sample(6, 4).T, 3))


def test_a_list_may_hold_broadcast_arrays(reloaded):
    def extended(arrays, x):
        while len(arrays) < x.size:
            arrays.append(x)
        return len(arrays)

    x = np.broadcast_to(sample(3), (2, 3))
    assert reloaded(extended, [x], x)([x], x) == 6


def test_arguments_may_overlap_though_the_examples_did_not(reloaded):
    def add_twice(x, y):
        x += y
        x += y

    ours, theirs = sample(4), sample(4)
    reloaded(add_twice, sample(3), sample(3))(ours, ours)
    add_twice(theirs, theirs)
    assert_same(ours, theirs)


def test_weights_are_saved_as_they_are_at_the_time(path):
    weight = af.Parameter(np.zeros(3), "weight")

    def accumulate(x):
        weight[:] += x
        return weight.sum()

    program = af.jit(accumulate, backend="reference").compile(np.ones(3))
    assert [program(np.ones(3)), program(np.ones(3))] == [3, 6]
    program.save(path)
    first, second = af.load(path), af.load(path)
    assert [first(np.ones(3)), first(np.ones(3)), second(np.ones(3))] == [9, 12, 9]
    assert np.asarray(weight).tolist() == [2, 2, 2]


def test_a_weight_is_saved_without_what_lies_in_its_gaps(reloaded, path):
    table = np.array([[1.0, 987.654], [2.0, 987.654]])
    column = table[:, 0]
    assert reloaded(lambda: column.sum())() == 3
    assert table[0, 1].tobytes() not in path.read_bytes()


def test_a_weight_may_span_several_chunks(reloaded, path, monkeypatch):
    monkeypatch.setattr("anfray.saved.container.CHUNK_BYTES", 100)
    weight = sample(6, 7)
    assert_same(reloaded(lambda x: weight * x, 2.0)(3.0), weight * 3)
    assert [list(map(len, chunks)) for chunks in unpacked(path)["buffers"]] == [[100, 100, 100, 36]]


def test_a_loaded_program_is_part_of_a_larger_one_which_can_be_saved(reloaded):
    inner = reloaded(relax, sample(5), 0.1)

    def outer(u, solve=inner):
        return [solve(u * k, 0.01) for k in (1, 2)]

    assert_same(reloaded(outer, sample(4))(sample(8)), outer(sample(8), relax))


def test_a_program_keeps_its_devices(reloaded):
    def two_targets(x):
        with af.on("Ascend"):
            y = np.tanh(x)
        with af.on("GPU"):
            return y * y

    with af.Runtime(["CPU", "Ascend"], ray=None, remap={"GPU": "CPU"}):
        program = reloaded(two_targets, np.ones(3, np.float32))
        np.testing.assert_allclose(program(np.ones(5, np.float32)), np.full(5, np.tanh(1) ** 2), rtol=1e-6)
    assert [segment.device for segment in program.explain(np.ones(5, np.float32)).segments] == ["Ascend:0", "GPU:0"]


def test_scipy_and_generators_are_called(reloaded):
    def draw(x, rng):
        return scipy.special.softmax(x) + scipy.special.erfinv(rng.random(len(x)))

    program = reloaded(draw, sample(2), np.random.default_rng(0))
    assert_same(program(sample(5), np.random.default_rng(1)), draw(sample(5), np.random.default_rng(1)))


def test_a_program_runs_with_jit_disabled(reloaded, monkeypatch):
    program = reloaded(relax, sample(5), 0.1)
    monkeypatch.setenv("ANFRAY_DISABLE_JIT", "1")
    assert_same(program(sample(6), 0.1), relax(sample(6), 0.1))


# Gradients


def power_sum(x, n):
    y = x
    for _ in range(n - 1):
        y = y * x
    return y.sum()


def test_a_saved_gradient_takes_other_sizes_and_trip_counts(reloaded):
    program, x = reloaded(af.grad(power_sum), sample(3), 2), sample(6)
    assert_same(program(x, 5), 5 * x**4)
    with pytest.raises(af.CompileError, match="cannot be differentiated"):
        af.grad(lambda x: program(x, 3).sum())(x)


def test_a_loaded_program_can_be_differentiated(reloaded):
    x = sample(6)
    assert_same(af.grad(reloaded(power_sum, sample(3), 2))(x, 4), 4 * x**3)


def test_a_gradient_compiled_for_one_array_twice_takes_two(reloaded):
    x, y = sample(3), sample(3) + 1
    program = reloaded(af.grad(af.jit(lambda a, b: a @ (b * b), backend="reference"), (0, 1)), x, x)
    assert_same(program(x, y), (y * y, 2 * x * y))


# Refusals

COUNT = 0
LOG = logging.getLogger("saved")


class Private(Exception):
    pass


def calls_an_unlisted_function(x):
    return np.nanmax(x) + np.polynomial.hermite.hermval(x, [1, 2])  # here


def helper(x):
    return np.polynomial.laguerre.lagval(x, [1, 2])  # here


def calls_one_in_a_helper(x):
    return helper(x) + 1


def changes_a_global(x):
    global COUNT
    COUNT += 1  # here
    return x


def raises_its_own_class(x):
    if x[0] < 0:
        raise Private(x[0])  # here
    return x


def logs(x):
    LOG.debug("sum %s", x.sum())  # here
    return x


def returns_a_closure(x):  # here
    return lambda factor: x * factor


def formats_an_attribute(x):
    print("{x.real}".format(x=x[0]))  # here  # noqa: UP032
    return x


def writes_an_argument(x, y):
    x *= y  # here
    return x.sum()


@pytest.mark.parametrize(
    ("function", "blamed", "message"),
    [
        (calls_an_unlisted_function, None, r"hermval\(\) is not among the functions that a saved program may call"),
        (calls_one_in_a_helper, helper, r"lagval\(\) is not among(.|\n)*called from"),
        (changes_a_global, None, "cannot change a global"),
        (raises_its_own_class, None, "cannot hold a Private"),
        (returns_a_closure, None, "cannot hold a function"),
        (logs, None, "cannot warn, log or write to a file"),
        (formats_an_attribute, None, "str.format cannot read attributes"),
    ],
)
def test_save_refuses_at_the_line_though_the_program_runs(function, blamed, message, path):
    path.write_bytes(b"earlier")
    program = af.jit(function, backend="reference").compile(sample(3))
    assert_same(observe(program, [sample(4)]).result, observe(function, [sample(4)]).result)
    with pytest.raises(af.CompileError, match=message) as caught:
        program.save(path)
    assert (caught.value.filename, caught.value.lineno) == (__file__, marked_line(blamed or function))
    assert [file.read_bytes() for file in path.parent.iterdir()] == [b"earlier"]


def test_a_gradient_that_writes_an_argument_is_refused(reloaded):
    with pytest.raises(af.CompileError, match="cannot write into an argument") as caught:
        reloaded(af.grad(af.jit(writes_an_argument, backend="reference"), 1), sample(3), sample(3))
    assert caught.value.lineno == marked_line(writes_an_argument)


def test_a_function_as_an_argument_is_refused(reloaded):
    with pytest.raises(af.CompileError, match=r"cannot take a function(.|\n)*functools.partial"):
        reloaded(lambda f, x: f(x), helper, sample(3))

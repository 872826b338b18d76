"""Results lie in memory as NumPy's do, also where only the run time knows how that is."""

import itertools
import random

import numpy as np
import pytest
from against_numpy import axis_order, check, define, difference, numbers
from layout_programs import complaint_about, complaint_about_saved
from oracle import MODES

import anfray as af
from anfray.frontend.arranging import voted
from anfray.ir.types import memory_order

TABLE = np.arange(12.0).reshape(3, 4)


def zeroed_if_in_c_order(a, w):
    b = a.T * w
    b.ravel()[::2] = 0
    return (b * b).sum()


def is_arranged(function, *args):
    return "arrange" in af.jit(function, strict=True).explain(*args).ir


@pytest.mark.parametrize("seed", range(40))
def test_random_programs(seed):
    assert complaint_about(seed, backend="reference" if seed % 10 else "native") is None


@pytest.mark.parametrize("seed", [*range(10), 16, 91])
def test_random_saved_programs(seed):
    assert complaint_about_saved(seed) is None


def test_the_sort_of_axes_at_run_time_is_that_of_the_types():
    choices = random.Random(0)
    for ndim, count, _ in itertools.product(range(1, 6), range(1, 4), range(60)):
        operands = [choices.choices(range(4), k=ndim) for _ in range(count)]
        places = voted(operands)
        assert tuple(sorted(range(ndim), key=lambda axis: -places[axis])) == memory_order(ndim, operands)


def test_lengths_from_data_and_from_arguments():
    cases = """
    t = a.T * w[np.arange(4) < k]; t.ravel()[::2] = 0; t
    t = a.T * np.broadcast_to(w[:k], (4, 3)); t.reshape(-1)[0] = 99; t
    t = a.T + w[:k]; u = np.ascontiguousarray(t); u[0] = 0; t
    t = a.T[:k, :1] + w[0]; t.ravel()[0] = 0; t
    (a.T + w[:k]).ravel("K"), np.isfortran(a.T + w[:k]), np.zeros_like(a.T + w[:k]), np.stack([a.T, a.T], 1)
    """
    check(cases, [{"a": TABLE, "w": numbers((4, 3)), "k": k} for k in (1, 4)], native=False)


def test_a_cast_has_strides_of_its_own():
    cases = """
    t = np.round(a.astype("f4"), 3); t.ravel()[0] = 9; t
    t = a.T[:, ::2].astype("f4"); t.reshape(-1)[0] = 9; t
    t = a.T.astype("f4"); np.ascontiguousarray(t)[0] = 9; t
    """
    check(cases, [{"a": numbers(shape).T} for shape in ((6, 4), (7, 5))], native=False)


def test_a_reshape_that_joins_axes_of_an_array_with_gaps():
    calls = [{"c": numbers((6, 4, 5))[::2].transpose(1, 2, 0)}]
    check("t = c.reshape(-1, 3) * 2; t.ravel()[0] = 0; t", calls)


@pytest.mark.parametrize(
    "options", [*MODES, {"target": "Ascend"}, pytest.param({"target": "GPU"}, marks=pytest.mark.gpu)]
)
def test_the_order_is_carried_round_a_loop(options):
    def scaled(a, w, k, trips):
        b = a.T * w[:k]
        for _ in range(trips):
            b = b * a.T + 1
        return b

    compiled = af.jit(scaled, strict=True, **options)
    for k, trips in itertools.product((1, 4), (0, 2)):
        args = TABLE.astype("f4"), np.ones((4, 3), "f4"), k, trips
        assert compiled(*args).strides == scaled(*args).strides
        assert np.array_equal(compiled(*args), scaled(*args))


def test_arrays_of_both_orders_in_a_list_that_grows():
    def doubled(a, k):
        kept = []
        while len(kept) < k:
            kept.append(a.copy("F") if len(kept) % 2 else a.copy())
        return 2 * kept[-1]

    compiled = af.jit(doubled, strict=True)
    assert [axis_order(compiled(TABLE, k)) for k in (1, 2)] == [[0, 1], [1, 0]]


@pytest.mark.with_python
def test_python_sees_the_same_flags_and_strides():
    def described(a, w, k):
        b = a.T + w[:k]
        for _ in range(3000):
            b = np.sqrt(b * b)
        return b.strides, b.flags.f_contiguous

    compiled = af.jit(described)
    for k in 1, 4:
        assert compiled(TABLE, np.ones((4, 3)), k) == described(TABLE, np.ones((4, 3)), k)


def test_one_version_takes_every_size_and_can_be_saved(tmp_path):
    calls = [
        (numbers(shape), numbers(other)) for shape, other in [((5, 6), (6, 5)), ((7, 6), (6, 7)), ((3, 4), (1, 3))]
    ]
    calls += [(TABLE, np.broadcast_to(np.ones(3), (4, 3)))]
    compiled = af.jit(zeroed_if_in_c_order, strict=True)
    compiled.compile(*calls[0]).save(tmp_path / "zeroed.anfray")
    for function, count in (compiled, 3), (af.load(tmp_path / "zeroed.anfray"), 4):
        assert [function(*call) for call in calls[:count]] == pytest.approx(
            [zeroed_if_in_c_order(*call) for call in calls[:count]]
        )
    assert len(compiled._versions) == 2


def test_a_saved_copy_follows_a_broadcast_argument():
    def first_zeroed(w):
        b = w.copy("K")
        b.ravel()[0] = 0
        return b.sum()

    program, repeated = af.jit(first_zeroed).compile(TABLE), np.broadcast_to(np.ones(4), (3, 4))
    assert (program(repeated), program(TABLE + 1)) == (first_zeroed(repeated), first_zeroed(TABLE + 1)) == (12, 77)


def test_a_saved_programs_results_follow_its_arguments(tmp_path):
    results = "np.zeros_like(a), np.array(a), a.astype('f4') + 1, np.round(a, 1), np.ascontiguousarray(a * 2), a.dot(2)"
    function = define(f"def f(a):\n    return {results}\n")
    af.jit(function).compile(TABLE).save(tmp_path / "results.anfray")
    program = af.load(tmp_path / "results.anfray")
    assert "arrange" not in program.explain(TABLE).ir
    for table in TABLE, TABLE.T, np.broadcast_to(np.ones(4), (3, 4)):
        assert difference(program(table), function(table)) is None


@pytest.mark.parametrize("backend", ["native", "reference"])
def test_a_reshape_of_a_read_only_array_is_writable_just_if_it_is_a_copy(backend):
    calls = [{"x": numbers(shape), "n": n} for shape, n in [((2, 3), 2), ((3, 2), 1), ((1, 1), 3), ((2, 2), 2)]]
    for case in (
        "y.reshape(n, -1), y.T.reshape(-1, n, order='F')",
        "y.ravel(), np.asfortranarray(y)",
        "y[0] if n > 1 else x",
    ):
        check([f"y = np.broadcast_to(x, (n, *x.shape)); ({case})"], calls, backend, native=False)
    check(["t = np.broadcast_to(x, (n, *x.shape)).reshape(-1); t[0] = 9; t"], calls, backend, native=False)


def test_gradients_at_other_sizes():
    function = af.value_and_grad(zeroed_if_in_c_order)
    for shape, other in ((5, 6), (6, 5)), ((7, 6), (6, 7)):
        function(np.ones(shape), np.ones(other))
    value, gradient = function(TABLE, np.ones((1, 3)))
    assert value == 506 and np.array_equal(gradient, 2 * TABLE)

    def with_the_product(a, w, k):
        b = a.T * w[:k]
        return (b * b).sum(), b

    gradient, product = af.grad(with_the_product, has_aux=True)(TABLE, np.ones((4, 3)), 1)
    assert np.array_equal(gradient, 2 * TABLE) and product.flags.f_contiguous


@pytest.mark.parametrize(
    ("result", "expected"),
    [
        ("a.T + w[:k]", True),
        ("(a.T + w[:k]).sum(0)", False),  # Its order does not show.
        ("(a.T + w[:k]) @ a", False),
        ("(a.T + w[:k]).copy()", False),
        ("w + w[:k]", False),  # Its order is C's at any length.
        ("a.T[:k] * 2", False),
        ("a.T[:k] + w[0]", False),
        ("a.T + w", False),
    ],
)
def test_only_a_doubt_that_shows_costs_anything(result, expected):
    assert is_arranged(define(f"def f(a, w, k):\n    return {result}\n"), TABLE, np.ones((4, 3)), 1) == expected

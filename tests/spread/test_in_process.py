"""Spread programs on the devices of one process: what they give, and what they move."""

import copy
import os
import signal
import threading

import numpy as np
import pytest
import scipy.sparse
from oracle import assert_same, marked_line, observe, users_line

import anfray as af
from anfray.ops.exchange import exchange
from benchmarks.spread_workloads import SPREAD, heat
from spread import generated

THREE = ["CPU:0", "CPU:1", "CPU:2"]


@pytest.fixture(scope="module")
def rt():
    with af.Runtime([{"kind": "CPU", "cores": 1}] * 16 + ["Ascend"] * 2, ray=None) as runtime:
        yield runtime


def numbers(*shape, dtype=float):
    return np.random.default_rng(shape).integers(-8, 9, shape).astype(dtype) / 4


def purposes(compiled, *args):
    """Of its exchanges. None if it is not spread."""
    program = compiled.explain(*args)._program
    steps = program.segments[0].unit.statements()
    return {x.attrs["purpose"] for x in steps if getattr(x, "op", None) is exchange} if program.mesh else None


def fetched(value):
    if isinstance(value, tuple | list):
        return type(value)(map(fetched, value))
    return np.asarray(value) if isinstance(value, af.DeviceArray) else value


def agree(rt, function, *args, spread=(0,), devices=THREE, **options):
    """Gives the purposes of its exchanges."""
    compiled = af.jit(function, **{"strict": True, "backend": "reference"} | options)
    given = [rt.put(x, devices) if at in spread else copy.deepcopy(x) for at, x in enumerate(args)]
    found, actual, expected = purposes(compiled, *given), observe(compiled, given), observe(function, args)
    assert type(actual.error) is type(expected.error), actual.error
    assert expected.error is None or users_line(actual.error, function) == users_line(expected.error, function)
    assert_same(fetched(actual.result), expected.result, rtol=1e-6)
    arrays = [at for at, x in enumerate(args) if isinstance(x, np.ndarray | list)]
    assert_same([fetched(given[at]) for at in arrays], [args[at] for at in arrays], rtol=1e-6)
    assert actual.printed == expected.printed
    return found


@pytest.mark.parametrize("backend", ["reference", "native"])
def test_generated_programs(rt, backend):
    seeds = range(50) if backend == "reference" else range(1000, 1006)
    assert sum(generated.check(rt, seed, backend) > 0 for seed in seeds) > len(seeds) // 2


@pytest.mark.parametrize("name", SPREAD)
def test_no_workload_gathers_an_argument(rt, name):
    function, args, positions = SPREAD[name](0.02)
    found = agree(rt, function, *args[:-1], 3, spread=positions, devices="CPU:*")
    assert found <= ({"gather", "reduction"} if name == "power_iteration" else {"halo", "shift", "reduction"})


def test_sixteen_devices_make_progress_and_runs_agree_bit_for_bit(rt):
    def sums(u):
        for _ in range(200):
            u[1:] += np.sin(u[:-1]) / u.sum()
        return u.sum()

    compiled, start = af.jit(sums), np.random.default_rng(0).random(37)
    first, second = (compiled(rt.put(start, "CPU:*")) for _ in range(2))
    assert first == second == pytest.approx(sums(start), rel=1e-12)


def test_a_halo_may_be_wider_than_a_shard_and_given_as_an_argument(rt):
    def wide(u, width):
        u[width:-width] = u[: -2 * width] - u[2 * width :]

    for rows, width in (40, 3), (9, 4), (2, 1):
        assert agree(rt, wide, numbers(rows, 2), width, devices=[f"CPU:{i}" for i in range(5)]) <= {"halo", "shift"}


@pytest.mark.parametrize("mode", ["edge", "wrap", "reflect"])
def test_padding_moves_only_the_edges(rt, mode):
    assert "gather" not in agree(rt, lambda u: np.pad(u, 2, mode)[:-4, 1:], numbers(20, 3))


def test_masks_feed_reductions_without_a_gather(rt):
    def masked(x, y):
        x[y > 0] *= 2
        return x[y < 0].mean(axis=0), x[x > 1].max(), np.count_nonzero(y), x[y > 0].T @ y[y > 0]

    assert agree(rt, masked, numbers(11, 3), numbers(11), spread=(0, 1)) == {"reduction"}


@pytest.mark.parametrize("rows", [2, 30])
def test_a_sparse_matrix_is_spread_by_rows(rt, rows):
    def solve(a, b):
        x = np.zeros(len(b))
        for _ in range(3):
            x += 0.1 * (a.T @ (b - a @ x))
        return x

    a = scipy.sparse.random_array((rows, rows), density=0.3, format="csr", rng=0)
    assert agree(rt, solve, a, numbers(rows), spread=(0, 1)) <= {"halo", "shift", "broadcast", "reduction"}
    banded = scipy.sparse.diags_array([1.0, -2, 1], offsets=[-1, 0, 1], shape=(rows, rows), format="csr")
    assert agree(rt, lambda a, x: a @ (a @ x), banded, numbers(rows), spread=(0, 1), backend="native") == {"halo"}
    assert (rt.put(a, THREE).fetch() != a).nnz == 0


def test_gradients_give_data_parallel_training(rt):
    def loss(weights, x, labels):
        scores = np.tanh(x @ weights[0]) @ weights[1]
        return np.mean(np.log(np.exp(scores).sum(axis=1)) - scores[np.arange(len(x)), labels])

    def train(x, labels, weights):
        for _ in range(3):
            for w, g in zip(weights, af.grad(loss)(weights, x, labels), strict=True):
                w -= 0.1 * g

    found = agree(rt, train, numbers(40, 4), np.arange(40) % 3, [numbers(4, 5), numbers(5, 3)], spread=(0, 1))
    assert found == {"reduction", "test"}  # The test is whether a product's gradient has met a NaN.


def test_a_large_partial_result_is_combined_in_stretches(rt):
    assert agree(rt, lambda x: x.T @ x, numbers(200, 101)) == {"reduction"}


def test_an_error_keeps_the_writes_before_it_and_none_after(rt):
    def look_up(u, table):
        u += 1
        found = table[u.astype(int)]
        u += found

    for last in 0.0, 9.0:
        assert agree(rt, look_up, np.array([0.0, 1, 0, 1, last]), np.ones(3), backend="native") == {"reduction"}


def test_an_error_in_what_is_printed_or_stored_keeps_the_writes_before_it(rt):
    def printed(u, count):
        u += 1
        print(1 // count)
        u += 1

    def stored(u, totals, count):
        u += 1
        totals[0] //= count

    assert agree(rt, printed, numbers(7), 0) is not None
    assert agree(rt, stored, numbers(7), [1], 0) is not None


def test_no_indices_at_all_are_in_bounds(rt):
    agree(rt, lambda i, j, table: table[i, j], np.zeros(0, int), np.zeros(0, int), numbers(3, 3))
    agree(rt, lambda i, table, n: table[:n][i[i > 9]], np.arange(7), numbers(4), 3, backend="native")


def test_partial_results_of_float16_do_not_overflow(rt):
    x = np.array([6e4, 6e4, -6e4, -6e4, 1, 1], "f2")
    assert agree(rt, lambda x, y: (x.sum(), x @ y, x.max()), x, np.ones_like(x)) == {"reduction"}


def test_adding_at_positions_leaves_the_other_elements_as_they_are(rt):
    def signs(at, totals):
        np.add.at(totals, at, 1)
        return np.signbit(totals)

    assert agree(rt, signs, np.array([0, 0, 1]), -np.zeros(4), backend="native") == {"reduction"}


def test_prints_draws_and_the_callers_objects_are_as_on_one_device(rt):
    def noisy(u, rng, history):
        for trip in range(2):
            u += rng.random(len(u))
            history.append(float(u.max()))
            print(trip, u > 1)
        return rng.random()

    assert agree(rt, noisy, numbers(7), np.random.default_rng(1), [0.5], backend="native") == {"gather", "reduction"}


def test_a_generator_with_no_seed_is_not_made_on_each_device(rt):
    def noisy(u):
        return u + np.random.default_rng().random()

    u = rt.put(np.zeros(6), THREE)
    assert len(set(af.jit(noisy)(u))) == 1 and "give the generator a seed" in str(af.jit(noisy).explain(u))


def test_a_test_that_devices_could_round_differently_is_made_by_one(rt):
    def until(u, w):
        while np.exp(w).sum() < 50:
            w = w + u.max()
        return w

    assert agree(rt, until, numbers(9), np.zeros(2)) == {"reduction", "test"}


def test_what_has_no_rule_is_gathered_and_the_plan_says_so(rt):
    def ranked(u):
        return np.sort(u)  # here

    lines = str(af.jit(ranked).explain(rt.put(numbers(30), THREE))).splitlines()
    at = next(at for at, line in enumerate(lines) if line.split()[:1] == [str(marked_line(ranked))])
    assert [line.split("^ ")[1] for line in lines[at + 1 :]] == [
        "gathering moves 480 bytes",
        "u is gathered: this sort needs all of it",
    ]


def test_the_plan_and_its_page_show_splits_halos_and_reductions(rt):
    plan = af.jit(heat).explain(rt.put(np.zeros((9, 10)), THREE), 0.1, 5)
    assert [(each.device, each.sunk) for each in plan.segments] == [(device, True) for device in THREE]
    for text in (
        "u is split along axis 0, with halos of 1",
        "halos move 320 bytes on each trip",
        "moves 48 bytes on each",
    ):
        assert text in str(plan) and text in plan.html


def test_a_wildcard_spreads_large_arrays_whether_passed_or_made(rt):
    def made(n):
        u = np.zeros((n, n))
        u[0] = 1
        return u, heat(u, 0.0, 3)

    def block(u):
        with af.on("CPU:*"):
            return heat(u, 0.0, 3), u

    assert agree(rt, made, 200, spread=(), target="CPU:*") == {"halo", "reduction"}
    assert agree(rt, made, 20, spread=(), target="CPU:*") is None
    assert agree(rt, block, numbers(200, 400)[:, ::2], spread=()) == {"halo", "reduction"}
    u = numbers(200, 200)
    assert af.jit(block, backend="reference")(u)[1] is u


def test_a_wildcard_follows_the_runtime(rt):
    total, x = af.jit(lambda x: x.sum(), target="CPU:*", backend="reference"), np.ones(1 << 14)
    with af.Runtime(["CPU"] * 2, ray=None) as small:
        assert total(x) == rt.submit(total, x).result() == len(x)
        assert small.stats()["externals"] == 2


def test_resident_results_stay_where_they_lie(rt):
    step = af.jit(lambda u, w: ({"u": u[1:] * w.sum()}, w + 1, u, 3), resident=True, backend="reference")
    u = rt.put(numbers(10, 2), THREE)
    shorter, w, same, three = step(u, np.ones(2))
    assert (shorter["u"].devices, shorter["u"].axis, w.devices, w.axis) == (THREE, 0, ["CPU:0"], None)
    assert same is u and three == 3 and np.array_equal(shorter["u"], 2 * numbers(10, 2)[1:])


def test_unplaced_work_follows_arrays_on_one_cpu_device(rt):
    def double(x):
        return 2 * x

    x = rt.put(np.ones(3), "CPU:2")
    assert af.jit(double, resident=True)(x).device == "CPU:2"
    assert [each.device for each in af.jit(double, target="CPU").explain(x).segments] == ["CPU:0"]


@pytest.mark.parametrize("options", [{"sink": False}, {"target": "CPU:1"}], ids=str)
def test_options_that_rule_out_spreading_give_the_same_results(rt, options):
    assert agree(rt, heat, numbers(9, 5), 0.0, 3, **options) is None


@pytest.mark.with_python
def test_the_compiled_parts_of_a_function_that_python_runs_are_spread(rt):
    def watched(u):
        seen = set()
        for name in "ab":
            try:
                seen.add((name, heat(u, 0.0, 3)))
            finally:
                seen.add(id(seen) * 0)
        return len(seen)

    u, before = rt.put(expected := numbers(300, 300), THREE), rt.stats()["exchanges"]
    assert af.jit(watched)(u) == watched(expected) and np.array_equal(u, expected)
    assert rt.stats()["exchanges"] > before


def test_simulated_ascends_take_part_unless_they_lack_an_operation(rt):
    devices = ["Ascend:0", "CPU:0", "Ascend:1"]
    assert agree(rt, heat, numbers(9, 5, dtype="f4"), 0.0, 3, devices=devices, backend="native") == {
        "halo",
        "reduction",
    }
    u = rt.put(numbers(9, dtype="f4"), devices)
    assert "the Ascend simulator has no sin" in str(af.jit(lambda u: np.sin(u)).explain(u))


def test_ctrl_c_ends_every_device(rt):
    @af.jit
    def endless(u):
        while u.sum() > 0:
            u[1:] += 1e-9 * u[:-1]

    u = rt.put(-np.ones(9), THREE)
    endless(u)
    u *= -1
    threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        endless(u)
    assert np.array_equal(u, np.ones(9))


@pytest.mark.parametrize(
    ("devices", "axis", "message"),
    [([], 0, "one or more different"), (["CPU:0", "CPU"], 0, "one or more different"), (THREE, 1, "out of bounds")],
)
def test_a_wrong_put_is_refused(rt, devices, axis, message):
    with pytest.raises(ValueError, match=message):
        rt.put(np.ones(4), devices, axis)


def test_an_array_of_no_axes_lies_whole_on_the_first_device(rt):
    x, scale = rt.put((np.arange(6.0), np.array(2.0)), THREE)
    assert len(x.devices) == 3 and len(scale.devices) == 1
    assert af.jit(lambda x, scale: (x * scale).sum(), strict=True)(x, scale) == 30

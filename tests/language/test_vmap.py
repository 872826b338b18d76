"""`af.vmap`, against the loop that it stands for."""

import pickle
from collections import namedtuple

import numpy as np
import pytest

import anfray as af
from anfray.boundary.mapping import Axes, call_mapped
from benchmarks.workloads import adaptive_ode

RNG = np.random.default_rng(0)
Pair = namedtuple("Pair", "low high")


def strictly(fn, *axes, **options):
    return af.jit(af.vmap(fn, *axes), strict=True, **options)


def in_python(fn, in_axes=0, out_axes=0):
    return lambda *args, **kwargs: call_mapped(fn, Axes.read(in_axes, out_axes), *args, **kwargs)


def assert_same(found, wanted):
    assert type(found) is type(wanted)
    if isinstance(wanted, dict):
        assert list(found) == list(wanted)
        found, wanted = list(found.values()), list(wanted.values())
    if isinstance(wanted, tuple | list):
        for pair in zip(found, wanted, strict=True):
            assert_same(*pair)
    elif wanted is not None:
        np.testing.assert_allclose(found, wanted, rtol=1e-12, atol=1e-14, strict=True)


both_ways = pytest.mark.parametrize("mapped", [strictly, in_python])


def test_each_item_takes_its_own_steps_for_any_number_of_items():
    mapped = af.vmap(adaptive_ode, (0, None, None))
    for count in (37, 5, 1):
        starts = RNG.random((count, 3))
        ends, steps = zip(*(adaptive_ode(start, 0.1, 1e-5) for start in starts), strict=True)
        assert_same(mapped(starts, 0.1, 1e-5), (np.stack(ends), np.array(steps)))


def nested_values(point, scale, *, shift):
    total = point["x"] * scale + point["y"].sum() + shift
    return {"pair": Pair(total.min(), total), "none": None, "scale": [scale]}


@both_ways
def test_axes_nest_as_the_values_do(mapped):
    x, y, shift = RNG.random((3, 5)), RNG.random(2), RNG.random(5)
    out_axes = {"scale": None, "pair": (0, -1), "none": 0}
    found = mapped(nested_values, ({"y": None, "x": 1}, None), out_axes)({"x": x, "y": y}, 2.0, shift=shift)
    total = x * 2.0 + y.sum() + shift
    assert_same(found, {"pair": Pair(total.min(axis=0), total), "none": None, "scale": [np.float64(2)]})


def depth(n):
    return 0 if n <= 1 else 1 + depth(n // 2)


def rectified(x):
    return 0 if x < 0 else x


def distances(points):
    between = af.vmap(af.vmap(lambda p, q: np.sqrt(np.sum((p - q) ** 2)), (None, 0)), (0, None))
    return between(points, points), af.vmap(depth)(np.arange(len(points))), af.vmap(rectified)(points[:, 0])


@pytest.mark.parametrize("options", [{}, {"backend": "reference"}, {"target": "Ascend"}])
def test_inside_jit_nested_and_recursive(options):
    compiled = af.jit(distances, strict=True, **options)
    for count in (6, 9):
        points = RNG.standard_normal((count, 20))
        wanted = np.sqrt(((points[:, None] - points) ** 2).sum(axis=2))
        assert_same(compiled(points), (wanted, np.array(list(map(depth, range(count)))), np.maximum(points[:, 0], 0)))


def loss(w, x):
    return np.sum(np.tanh(w * x))


def test_gradients_inside_and_outside():
    w, xs = RNG.random(4), RNG.random((7, 4))
    each = xs / np.cosh(w * xs) ** 2
    assert_same(af.vmap(af.grad(loss), (None, 0))(w, xs), each)
    assert_same(af.grad(lambda w, xs: af.vmap(loss, (None, 0))(w, xs).sum())(w, xs), each.sum(axis=0))


def noisy(row, total, rng):
    row += rng.random()
    total += row
    return total


def test_shared_writes_and_draws_happen_in_order():
    def run(mapped):
        rows, total = np.ones((50, 20)), np.zeros(20)
        return mapped(noisy, (0, None, None))(rows, total, np.random.default_rng(1)), rows, total

    assert_same(run(strictly), run(in_python))


def slow_root(x, rounds):
    guess = 1.0
    for _ in range(rounds):
        guess = (guess + abs(x) / guess) / 2
    if x < 0:
        raise ValueError(f"no root of {x}")
    return guess


def test_the_error_of_the_lowest_index_wins():
    mapped, xs = strictly(slow_root, (0, None)), np.arange(1.0, 2001)
    assert_same(mapped(xs, 300), np.sqrt(xs))
    for first in (1900, 1001, 998, 3):
        xs[first] *= -1
        with pytest.raises(ValueError, match=f"no root of -{first + 1}.0"):
            mapped(xs, 300)


def test_an_empty_axis_gives_empty_results():
    mapped = strictly(lambda row: (np.tanh(row), len(row)))
    for shape in ((0, 3), (2, 5), (0, 4)):
        assert_same(mapped(np.zeros(shape)), (np.zeros(shape), np.full(shape[0], shape[1])))


def added(x, y):
    return x + y


def positives(row):
    return row[row > 0]


@both_ways
@pytest.mark.parametrize(
    ("fn", "axes", "args", "message"),
    [
        (added, (0,), (np.ones(3), np.ones(4)), "different lengths to map over: 3 and 4"),
        (added, (0,), (np.ones(3), 1.0), "in_axes names axis 0 of a value that has 0 axes"),
        (added, (None,), (np.ones(3), 1.0), "at least one array"),
        (added, ((0, 0, 0),), (np.ones(3), np.ones(3)), "in_axes does not fit"),
        (added, (0, 1), (np.ones(3), np.ones(3)), "out_axes names axis 1"),
        (added, (0, None), (np.arange(3), np.ones(3)), "differs along the mapped axis"),
        (positives, (0,), (np.array([[1, 1], [1, 0]]),), "has the lengths 2 and 1"),
        (positives, (0,), (np.ones((0, 2)),), "empty axis"),
    ],
)
def test_mistakes_are_named(mapped, fn, axes, args, message):
    with pytest.raises(ValueError, match=message):
        mapped(fn, *axes)(*args)


def parsed(x):
    return eval("x * 2")


@pytest.mark.with_python
def test_python_runs_what_does_not_compile():
    with pytest.warns(af.PerformanceWarning):
        assert_same(af.vmap(parsed)(np.arange(3.0)), np.arange(3.0) * 2)


def test_it_can_be_pickled_and_saved(tmp_path):
    mapped, x = af.vmap(added, (0, None)), RNG.random((4, 3))
    assert_same(pickle.loads(pickle.dumps(mapped))(x, x[0]), x + x[0])
    mapped.compile(x, x[0]).save(tmp_path / "mapped.anfray")
    assert_same(af.load(tmp_path / "mapped.anfray")(x[1:], x[0]), x[1:] + x[0])


@pytest.mark.gpu
def test_on_a_gpu():
    xs = RNG.random((9, 20))
    assert_same(strictly(loss, (None, 0), target="GPU")(xs[0], xs), np.tanh(xs[0] * xs).sum(axis=1))

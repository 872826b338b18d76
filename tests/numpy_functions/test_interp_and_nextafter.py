"""The two operations that docs/internals/operations.md takes as its examples: values, gradients and saved forms."""

import numpy as np
import pytest
from oracle import check, raises

import anfray as af
from anfray.api.errors import Location
from anfray.backends import abilities
from anfray.frontend.caller import Options
from anfray.frontend.translate import translate


def interpolate(x, xp, fp):
    return np.interp(x, xp, fp)


def tables(seed):
    """Sorted or not, with ties, infinities and NaN, and of the lengths at which the search changes its ways."""
    rng = np.random.default_rng(seed)
    for count in 1, 2, 4, 5, 6, 12, 40, 300:
        for style in range(4):
            xp, fp = rng.normal(size=count).round(1 if style else 6), rng.normal(size=count).round(style % 2)
            if style == 3:
                xp[rng.integers(count)], fp[rng.integers(count, size=3)] = rng.choice([np.nan, np.inf]), np.inf
            x = np.concatenate([rng.normal(size=60), xp[:9], np.linspace(-4, 4, 90), [np.nan, np.inf, -np.inf]])
            yield x, xp if style == 2 else np.sort(xp), fp


def neighbours(dtype):
    limits = np.finfo(dtype)
    values = np.array([0, limits.smallest_subnormal, limits.tiny, 1, 1.5, limits.max, np.inf, np.nan], dtype)
    return np.concatenate([values, -values])[:, None], np.concatenate([values, -values])


def assert_same_bits(found, expected):
    assert found.dtype == expected.dtype
    np.testing.assert_array_equal(found, expected)
    assert np.array_equal(np.signbit(found[expected == 0]), np.signbit(expected[expected == 0]))


@pytest.fixture(params=["CPU", pytest.param("GPU", marks=pytest.mark.gpu)])
def target(request):
    return request.param


def test_interp_gives_numpys_bits(target):
    compiled = af.jit(interpolate, target=target)
    for args in tables(0):
        assert_same_bits(compiled(*args), np.interp(*args))


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_nextafter_gives_numpys_bits(target, dtype):
    x, y = neighbours(dtype)
    with np.errstate(all="ignore"):
        expected = np.nextafter(x, y)
    found, is_number = af.jit(lambda x, y: np.nextafter(x, y), target=target)(x, y), ~np.isnan(expected)
    assert np.isnan(found[~is_number]).all()
    assert found[is_number].tobytes() == expected[is_number].tobytes()


@pytest.mark.parametrize("kind", ["CPU", "GPU"])
def test_neither_is_left_to_numpy(kind):
    def both(x):
        return np.interp(np.nextafter(x, 0), x, x, left=x[1])

    root = translate(both, [np.arange(5.0)], {}, Location("both", 1), Options(False, ())).graph
    steps = {node.primitive.name: node for node in root.body}
    for node in steps["interp"], steps["nextafter"]:
        use = node.primitive, [arg.type for arg in node.args], node.type, node.attrs
        assert not abilities("native", kind).lacks(*use) and not abilities("native", kind).calls_numpy(*use)


def test_interp_takes_what_numpy_takes():
    def variants(x, xp, fp):
        return (
            np.interp(x, xp, fp, -1, right=np.float32(0.1)),
            np.interp(0.7, [0, 1, 3], (2.0, 5, 1)),
            np.interp(x.T, xp[::-1] * -1, fp=fp[::-1], left=None),
            np.interp(x, xp, fp * 1j),
            np.interp(x, xp, fp, period=2),
        )

    x, xp = np.linspace(-1, 5, 12, dtype="f4").reshape(3, 4), np.arange(4)
    check(variants, (x, xp, xp**2), (x[:0], xp, xp > 1), (np.array(1.5), xp[:1], xp[:1]))
    errors = (xp[:0], xp[:0]), (xp, xp[1:]), (xp[None], xp[None])
    check(interpolate, (x, xp, xp), *(raises(ValueError, x, *table) for table in errors))


def test_the_gradient_of_interp_matches_finite_differences(target):
    def loss(x, xp, fp, left):
        return np.sum(np.interp(x, xp, fp, left) ** 2 * np.arange(1, 1 + x.size))

    args = [np.array([-1, 0.3, 0.4, 1.7, 2.9, 8]), np.array([0, 1, 1.5, 3]), np.array([2.0, -1, 4, 3]), np.array(0.5)]
    for arg, found in zip(args, af.grad(af.jit(loss, target=target), (0, 1, 2, 3))(*args), strict=True):
        for index in np.ndindex(arg.shape):
            values = []
            for change in 1e-6, -2e-6:
                arg[index] += change
                values.append(loss(*args))
            arg[index] += 1e-6
            assert found[index] == pytest.approx((values[0] - values[1]) / 2e-6, rel=1e-5, abs=1e-6)


def test_the_gradient_of_interp_at_knots_and_beside_distant_ones():
    slopes = af.grad(lambda x, xp, fp: np.interp(x, xp, fp).sum())
    xp, fp = np.array([-1e20, 0, 1, 2]), np.array([1e20, 0, 3, 8])
    assert slopes(np.array([-1.0, 0, 1, 2, np.inf]), xp, fp).tolist() == [-1, 3, 5, 5, 0]
    assert slopes(np.array([-1.0, 0, 1]), xp[1:2], fp[1:2]).tolist() == [0, 0, 0]


def test_the_gradient_of_nextafter_is_one_in_its_first_argument():
    by_x, by_y = af.grad(lambda x, y: np.sum(3 * np.nextafter(x, y)), (0, 1))(np.ones(2), np.zeros(2))
    assert (by_x.tolist(), by_y.tolist()) == ([3, 3], [0, 0])


def test_both_are_saved_as_operations_and_keep_their_gradients(tmp_path):
    def both(x, xp, fp):
        return np.interp(np.nextafter(x, 9), xp, fp).sum()

    small, large = ((np.linspace(0, 2, n), np.arange(n / 1.0), np.arange(n / 1.0) ** 2) for n in (4, 9))
    af.jit(both).compile(*small).save(tmp_path / "both.anfray")
    loaded = af.load(tmp_path / "both.anfray")
    assert {"interp", "nextafter"} <= {step["op"] for graph in loaded._document["graphs"] for step in graph["steps"]}
    assert loaded(*large) == pytest.approx(both(*large))
    assert np.array_equal(af.grad(loaded)(*large), af.grad(both)(*large))

"""Each idiom gets its transformation, at fixed and at run-time sizes, and the number of threads changes no bit."""

import copy
from collections import Counter

import numpy as np
import pytest

import anfray as af
from anfray.backends.cpu import has_routine
from anfray.kernels import loop_ir, lower
from anfray.kernels.nests import all_blocks
from tests.generated.idioms import in_small_bands
from tests.oracle import assert_same


def masked_totals(a, b):
    chosen = a[b > 0.5]
    return chosen.mean(), chosen.std(), chosen.max(), np.log(chosen).sum()


def masked_update(a, b):
    z = a + 1j * b
    for _ in range(3):
        inside = abs(z) < 1
        z[inside] = z[inside] ** 2 + b[inside]
        a[inside] += 1
    return z.real + 9, z.imag + 9


def histograms(a, b):
    return np.histogram(a, 50, weights=b), np.bincount((a * 9).astype(np.int64).ravel(), b.ravel())


def descent(a, b):
    w, loss = np.ones(a.shape[1]), 0.0
    for _ in range(2):
        error = a @ w - b[:, 0]
        loss += (error * error).sum()
        w -= a.T @ error / a.size
    return w, loss


def blended(a, b):
    a[:] = 2 * a + 3 * (b[:, :9] @ b[1:10])


def filtered(a, b):
    level = b[:, 0] * 2
    for j in range(1, a.shape[1]):
        level = np.tanh(level + b[:, j])
        a[:, j] += a[:, j - 1] / 2 + level
    return level


def compounded(a, b):
    for j in range(1, a.shape[1]):
        a[:, j] = a[:, j - 1] * (1 + b[:, j] / 99)


def escaping(a, b):
    z, last = a + 1j * b, np.zeros(a.shape)
    for step in range(12):
        inside = abs(z) < 1.1
        z[inside] = z[inside] * 1.0625
        last[inside] = step
    return z, last


def waking(a, b):
    for step in range(12):
        a[b < step * 0.125 - 0.5] += 1


def softened(a, b):
    e = np.exp(np.tanh(a) - b.max(axis=1, keepdims=True))
    return e / e.sum(axis=1, keepdims=True)


def waves(a, b):
    now, before = a[:, :9].copy(), b[:, :9].copy()
    for step in range(20):
        later = now.copy()
        later[1:-1] = (now[2:] + now[:-2] + before[1:-1]) / 3
        later[7, 3] += step
        before, now = now, later
    return now, before


def ping_pong(a, b):
    for _ in range(19):
        b[1:-1, 1:-1] = (a[2:, 1:-1] + a[:-2, 1:-1]) / 2
        a, b = b, a


def stretched(a, b):
    return (np.repeat(b[:, :1], a.shape[1], axis=1) * a).T.reshape(-1)


def parts_of(unit):
    """How often each class of statement and element, each routine and each special loop comes, at the usual shapes."""
    found, body = Counter(), lower(unit, unit.usual_shapes, has_routine).body
    if unit.usual_shapes:
        body = next(statement.then for statement in body.statements if isinstance(statement, loop_ir.If))
    for statement in (statement for block in all_blocks(body) for statement in block.statements):
        found.update([type(statement).__name__, getattr(statement, "name", None)])
        if isinstance(statement, loop_ir.Launch):
            found.update(type(element).__name__ for sweep in statement.kernel.sweeps for element in sweep.body)
            found["in order"] += statement.kernel.in_order
            found["recurrences"] += len(statement.kernel.recurrences)
        found["bands"] += isinstance(statement, loop_ir.Loop) and statement.runs_to_end
    return found


EXPECTED = {
    masked_totals: lambda parts: not parts["nonzero"],
    masked_update: lambda parts: not parts["nonzero"] and not parts["scatter"],
    histograms: lambda parts: parts["Tally"] >= 2,
    descent: lambda parts: parts["SharedPass"] and not parts["matmul"],
    blended: lambda parts: parts["add_product"],
    filtered: lambda parts: parts["in order"],
    compounded: lambda parts: parts["recurrences"],
    escaping: lambda parts: parts["in order"],
    softened: lambda parts: parts["Launch"] <= 2,
    waking: lambda parts: parts["in order"],
    waves: lambda parts: parts["bands"],
    ping_pong: lambda parts: parts["bands"],
    stretched: lambda parts: parts["Launch"] == 1,
}


@pytest.mark.parametrize("function", EXPECTED, ids=lambda function: function.__name__)
def test_an_idiom_is_transformed_and_threads_change_nothing(function):
    compiled, outcomes = af.jit(function, strict=True), []
    with in_small_bands():
        for cores, shape in (2, (515, 256)), (1, (777, 301)), (3, (777, 301)):
            args = tuple(np.random.default_rng(0).random((2, *shape)))
            args, plain = copy.deepcopy(args), copy.deepcopy(args)
            with af.Runtime([{"kind": "CPU", "cores": cores}], ray=None):
                outcomes.append((compiled(*args), args))
            assert_same(outcomes[-1], (function(*plain), plain), rtol=1e-11)
        for version in compiled._versions:
            (segment,) = version.program.segments
            parts = parts_of(segment.unit)
            assert EXPECTED[function](parts), parts
    if function is not blended:  # BLAS rounds by its own threads, for NumPy too.
        np.testing.assert_equal(outcomes[1], outcomes[2])


def totalled_and_updated(a, mask):
    doubled = a[mask] * 2
    total = doubled.sum()
    a[mask] = doubled + a[mask]
    return total


def test_a_sparse_mask_leaves_the_other_elements_as_they_are():
    got, expected, mask = np.arange(1, 301), np.arange(1, 301), np.arange(300) % 70 == 0
    assert af.jit(totalled_and_updated, strict=True)(got, mask) == totalled_and_updated(expected, mask)
    np.testing.assert_array_equal(got, expected)


def scaled(c, a, b, x, y):
    c[:] = x * (a @ b) + y * c


def test_a_factor_of_zero_hides_no_nan():
    compiled = af.jit(scaled, strict=True)
    for factors in (0.0, 1.0), (1.0, 0.0), (np.inf, 1.0), (2.0, -1.0):
        c, a, b = np.ones((300, 300)), np.ones((300, 8)), np.ones((8, 300))
        c[1, 2] = a[5, 5] = np.nan
        expected = c.copy()
        with np.errstate(all="ignore"):
            scaled(expected, a, b, *factors)
        compiled(c, a, b, *factors)
        np.testing.assert_array_equal(c, expected)


def converted(floats, ints):
    return floats.astype(np.int64), ints.astype(np.float64)


def test_vectors_convert_between_int64_and_float64_exactly():
    draw = np.random.default_rng(0)
    ints = draw.integers(-(2**63), 2**63, 2000) >> draw.integers(0, 64, 2000)
    ints[:6] = -(2**63), 2**63 - 1, 2**53 + 1, -(2**53) - 3, 0, -1
    floats = np.concatenate([draw.normal(size=99) * 9, [2.0**51 - 0.5, 0.5 - 2.0**51, -0.0, 0.5], ints[6:] * 0.99])
    for got, expected in zip(af.jit(converted, strict=True)(floats, ints), converted(floats, ints), strict=True):
        assert got.tobytes() == expected.tobytes()


def order_of_rows(a):
    return np.argsort(a, axis=1)


@pytest.mark.parametrize("dtype", ["float64", "int32"])
def test_rows_with_and_without_ties_get_numpys_order(dtype):
    compiled, draw = af.jit(order_of_rows, strict=True), np.random.default_rng(0)
    for length in 33, 2048, 2500:
        a = (draw.permuted(np.tile(np.arange(length), (140, 1)), axis=1) - 20).astype(dtype)
        a[3, 0] = a[100, 5] = 2**30  # So that the others' leading bits are equal.
        a[70, 7] = a[70, 9]
        a[20:30] *= 1001
        if a.dtype.kind == "f":
            a[40, 3], a[80, :2], a[90, :2] = np.nan, np.nan, (0.0, -0.0)
        np.testing.assert_array_equal(compiled(a), order_of_rows(a))


def put_back(a, b, x):
    for i in range(len(a)):
        old, new = a[i], x[i] * x[i] * x[i] + x[i] * 3 - 1
        b[i] = 5.0
        a[i] = new if old > 0 else old


def test_a_write_of_the_old_value_is_not_skipped_after_another_write():
    a, x = -np.ones(100), np.ones(100)
    af.jit(put_back, strict=True)(a, a, x)
    assert (a == -1).all()


def within(z):
    return abs(z) < 1.1, abs(z.conj()) <= 1.1, abs(-z)


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_a_radius_that_is_only_compared_agrees_with_one_that_is_kept(dtype):
    radii = 1.1 + (np.arange(999) % 5 - 2) * float(np.finfo(dtype).eps)
    z = (radii * np.exp(1j * np.linspace(0, 6, 999))).astype(dtype)
    z[:5] = np.nan, complex(np.inf, np.nan), 1e30, 1e-30, 0
    under, at_most, radius = af.jit(within, strict=True)(z)
    np.testing.assert_array_equal(under, radius < 1.1)
    np.testing.assert_array_equal(at_most, radius <= 1.1)
    assert 2 < under.sum() < at_most.sum() < len(z) - 3

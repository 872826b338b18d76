"""A call with numbers and arrays like the last one's skips the scan, and must still notice whatever has changed."""

import numpy as np
import pytest

import anfray as af

OFFSET = 1


def shifted(x):
    return x + OFFSET


def shift_into(out, x):
    out[:] = 0
    out += x


def test_each_kind_of_argument_keeps_its_own_code():
    grid = np.arange(9.0).reshape(3, 3)
    kinds = [1, 1.0, True, np.float32(1), np.array(1.0), grid, grid.T, grid[::-1], grid[:2], grid.astype("i8")]
    compiled = af.jit(shifted)
    for x in kinds * 3:
        got, expected = compiled(x), shifted(x)
        assert type(got) is type(expected)
        np.testing.assert_array_equal(got, expected, strict=True)


def test_an_int_that_does_not_fit_is_told_from_ones_that_do():
    compiled = af.jit(shifted)
    for x in (1, 2, 2**64, 2**65, 3, -(2**64)):
        assert compiled(x) == x + 1


def test_a_changed_global_is_seen(monkeypatch):
    compiled = af.jit(shifted)
    for offset in (1, 1, 2, 2, 3, 0.5, 0.5, 1):
        monkeypatch.setitem(globals(), "OFFSET", offset)
        assert compiled(10) == 10 + offset


def test_arrays_that_now_overlap_or_cannot_be_written():
    compiled, out, x = af.jit(shift_into), np.zeros(5), np.arange(5.0)
    for _ in range(2):
        compiled(out, x)
        np.testing.assert_array_equal(out, x)
        compiled(out, out)
        np.testing.assert_array_equal(out, np.zeros(5))
    compiled(out, x)
    out.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        compiled(out, x)


def test_the_switch_for_debuggers_works_between_calls(monkeypatch):
    compiled = af.jit(shifted)
    assert compiled(1) == compiled(1) == 2
    monkeypatch.setenv("ANFRAY_DISABLE_JIT", "1")
    assert compiled(2**63 - 1) == 2**63  # Compiled, it would overflow.

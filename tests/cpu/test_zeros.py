"""Arrays of zeros take up memory only where they are used, and are zeros whatever their block held before."""

import numpy as np
import psutil
import pytest

import anfray as af

GIGABYTE = 1 << 30


def vector(n):
    a = np.zeros(n // 8)
    a[5] = 1
    return a


def untouched(n):
    return np.zeros(n, bool), np.zeros((n // 2**14, 2**10), complex, order="F")


def short_rows(n):
    a = np.zeros((n // 12, 3), np.float32)
    a[7, 1] += 1
    return a


def of_constant_size(n):
    a = np.zeros(2**27, np.int64)
    a[n % 9] = n
    return a


def counts(n):
    return np.bincount(np.array([1, n // 8]))


def many_small(n):
    return [np.zeros(n // 2**13) for _ in range(n // 2**20)]


def anew_on_each_trip(n):
    a = np.zeros(1)
    for trip in range(4):
        a = np.zeros(n // 8)
        a[trip] = a[::512].sum() + 1  # Reading a page maps it, yet takes no memory.
    return a


@pytest.mark.parametrize(
    "function", [vector, untouched, short_rows, of_constant_size, counts, many_small, anew_on_each_trip]
)
def test_what_is_not_written_takes_no_memory(function):
    compiled, process = af.jit(function, strict=True), psutil.Process()
    if function is not of_constant_size:
        np.testing.assert_equal(compiled(1 << 20), function(1 << 20))
    before = process.memory_info().rss
    kept = compiled(GIGABYTE)
    assert process.memory_info().rss - before < GIGABYTE / 4, len(kept)


@af.jit(strict=True)
def dirty_and_take_again(size, step, ballast_size):
    ballast, found = np.zeros(ballast_size), 0
    for trip in range(3):
        a = np.zeros(size - trip, np.uint8)
        found += np.count_nonzero(a)
        a[::-step] = 255
        a[:1] = 1
        found += a[np.argmax(a[:2])] == 0
    return found, ballast


@pytest.mark.parametrize("ballast", [1, 2**24], ids=["small pool", "large pool"])
def test_a_block_that_is_used_again_is_cleared(ballast):
    for size in (5, 5000, 2**17 + 2, 2**20, 2**23 + 4099, 3 * 2**24):
        for step in (1, 2**18 - 1, 2**30):
            assert dirty_and_take_again(size, step, ballast)[0] == 0


def test_negative_zeros_keep_their_sign():
    assert np.signbit(af.jit(lambda n: np.full(n, -0.0), strict=True)(5000)).all()

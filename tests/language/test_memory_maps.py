"""A memory-mapped array compiles wherever its class cannot show, and is refused elsewhere."""

import numpy as np
import pytest
from oracle import assert_same

import anfray as af
from anfray.frontend.memory_maps import GIVE_PLAIN_ARRAYS


@pytest.fixture
def mapped(tmp_path):
    array = np.memmap(tmp_path / "data", np.float64, "w+", shape=(2, 3))
    array[:] = [[1, 2, 3], [4, 5, 6]]
    return array


def test_reading_and_writing(mapped):
    def work(m, plain):
        for row in m:
            row[1:] += row[:-1].copy().sum()
        print(m, f"{m[0]}")
        return m * 2, m.sum(axis=0), m @ m.T, m[0, 1], isinstance(m, np.ndarray), plain[1:], hasattr(plain, "flush")

    copy = np.array(mapped)
    assert_same(af.jit(work, strict=True)(mapped, np.ones(2)), work(copy, np.ones(2)))
    assert mapped.tolist() == copy.tolist()


def last_row(m):
    row = np.zeros(3)
    for i in range(len(m)):
        row = m[i]
    return row


@pytest.mark.parametrize(
    "function",
    [
        last_row,
        lambda m: m,
        lambda m: m.T[1:],
        lambda m: m.copy(),
        lambda m: np.zeros_like(m),
        lambda m: [m[i] for i in range(int(m[0, 1]))],
        lambda m: isinstance(m[0], np.memmap),
        lambda m: type(m) is np.ndarray,
        lambda m: hasattr(m, "flush"),
        lambda m: m.flush(),
        lambda m: f"{m!r}",
        lambda m: print([m]),
    ],
)
def test_its_class_never_shows(mapped, function):
    with pytest.raises(af.CompileError, match="memmap"):
        af.jit(function, strict=True)(mapped)


@pytest.mark.parametrize("name", sorted(GIVE_PLAIN_ARRAYS))
def test_what_is_taken_to_give_plain_arrays_does(mapped, name):
    others = {"clip": (0, 1), "where": (mapped, mapped), "array": (), "asarray": (), "diff": ()}.get(name, (0,))
    assert type(getattr(np, name)(mapped, *others)) is np.ndarray
    if hasattr(mapped, name):
        assert type(getattr(mapped, name)(*others)) is np.ndarray

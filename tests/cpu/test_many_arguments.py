"""Overlaps among many arrays are found by sorting them, in Python and in the native entry alike."""

import itertools

import numpy as np
import pytest

import anfray as af
from anfray.backends.cpu.entry import load_library
from anfray.boundary.overlaps import Claim, are_apart


def random_views(rng, count, room):
    memory = np.zeros(room + 8)
    return [
        memory[start : start + rng.integers(0, 8)][:: rng.choice([1, -1])] for start in rng.integers(0, room, count)
    ]


def in_pairs(claims, arrays):
    pairs = ((x, y) for x, y in itertools.combinations(claims, 2) if x.group != y.group and (x.written or y.written))
    return not any(np.may_share_memory(arrays[x.position], arrays[y.position]) for x, y in pairs)


def test_the_sweep_agrees_with_comparing_in_pairs():
    rng, answers = np.random.default_rng(0), []
    for _ in range(3000):
        arrays = random_views(rng, rng.integers(2, 8), 25)
        claims = [Claim(position, int(rng.integers(-1, 2)), rng.random() < 0.3) for position in range(len(arrays))]
        answers.append(are_apart(claims, arrays))
        assert answers[-1] == in_pairs(claims, arrays)
    assert 0.2 < np.mean(answers) < 0.8


def test_an_array_that_owns_its_memory_clashes_with_every_kind_of_view():
    owner, claims = np.zeros(4), [Claim(0, 0, True), Claim(1, 1, False)]
    views = owner, owner[1:], np.asarray(memoryview(owner)), np.lib.stride_tricks.as_strided(owner, (2,), (8,))
    assert [are_apart(claims, [owner, other]) for other in (*views, owner.copy())] == [False] * 4 + [True]


def accumulate(totals, parts):
    for total, part in zip(totals, parts, strict=False):
        total += part


def first_two(totals, parts):
    totals[0] += parts[0]
    totals[-1] += parts[-1]


def entered(function, *args):
    """Once it has an entry, a call that this does not admit says so."""
    assert load_library(may_import_llvm=True)
    compiled = af.jit(function, strict=True)
    for _ in range(3):
        compiled(*args)
    compiled._call_slowly = lambda args, kwargs: "missed"
    return compiled


@pytest.mark.parametrize(("written", "read", "room"), [(2, 4, 25), (14, 14, 1500)])
def test_the_entry_admits_exactly_the_calls_without_a_clash(written, read, room):
    rng, memory, answers = np.random.default_rng(0), np.zeros(room + 3), []
    compiled = entered(accumulate, *([np.zeros(3) for _ in range(count)] for count in (written, read)))
    claims = [Claim(position, position, position < written) for position in range(written + read)]
    for _ in range(300):
        arrays = [memory[start : start + 3] for start in rng.integers(0, room, written + read)]
        answers.append(compiled(arrays[:written], arrays[written:]) is None)
        assert answers[-1] == in_pairs(claims, arrays)
    assert 0.05 < np.mean(answers) < 0.95


def test_thousands_of_arrays_have_an_entry():
    totals, parts = ([np.ones(2) for _ in range(1500)] for _ in range(2))
    compiled = entered(first_two, totals, parts)
    assert compiled(totals, parts) is None and totals[-1].tolist() == [5, 5]
    assert compiled(totals, [*parts[:700], totals[0][:], *parts[701:]]) == "missed"


def test_a_clash_gives_pythons_answer():
    def arguments():
        memory = np.arange(40.0)
        return [memory[2 * n : 2 * n + 3] for n in range(8)], [memory[5 + 3 * n : 8 + 3 * n] for n in range(8)], memory

    compiled, (*ours, found), (*theirs, expected) = af.jit(accumulate, strict=True), arguments(), arguments()
    for _ in range(3):
        compiled(*([np.zeros(3) for _ in range(8)] for _ in range(2)))
    compiled(*ours)
    accumulate(*theirs)
    np.testing.assert_equal(found, expected)
